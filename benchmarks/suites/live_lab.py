"""The live report in Chromium: its size, its speed, and its agreement with Python."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from playwright.sync_api import sync_playwright

import talweg as tw
from benchmarks.harness import Table, duration, once
from talweg.lab.functions import FUNCTIONS, rosenbrock
from talweg.lab.live.kernels import NAMES
from tests.support.browser import FLAGS, Report, chromium

STARTS = 4
_SAME_PATH = 1e-6  # Of the size of the path: far less than a pixel.

# Moves the start in each frame. The time to the next frame includes the browser's painting.
_DRAG = """async (moves) => {
  const { state, update } = await import("base/state.js");
  const frame = () => new Promise(requestAnimationFrame);
  const [first, times] = [state.start, []];
  await frame();
  for (let k = 1; k <= moves; k++) {
    const began = performance.now();
    update({ start: first.map((x, i) => x + 0.004 * k * (i % 2 ? -1 : 1)) });
    await frame();
    const drawn = performance.now();
    while (document.body.ariaBusy === "true") await frame();
    times.push([drawn - began, performance.now() - began]);
  }
  return times;
}"""


def run() -> Iterator[Table]:
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as folder:
        browser = playwright.chromium.launch(executable_path=chromium(), args=FLAGS)
        tab = browser.new_page(offline=True, viewport={"width": 1280, "height": 900})
        path = Path(folder, "report.html")
        yield Table(
            "The live report",
            "Headless Chromium, without a GPU. The start moves 60 times, once a frame, and a frame "
            "takes at least 16.7 ms. Times are the median and the 90th percentile.",
            ("Comparison", "File", "To write", "To redraw", "Until every run has ended"),
            [*drags(tab, path)],
        )
        yield Table(
            "The live report against Python",
            f"Every method from {STARTS} random starts in the box. A path is the same if it has "
            f"as many steps, and each lies within {_SAME_PATH:g} of the path's size from Python's.",
            ("Function", "Runs", "Same verdict", "Same path", "Other verdicts"),
            [*agreement(tab, path)],
        )


def _opened(tab: Any, path: Path) -> Report:
    tab.goto(path.as_uri())
    tab.locator("body[data-ready]").wait_for()
    return Report(tab)


def drags(tab: Any, path: Path) -> Iterator[list[str]]:
    tw.compare("booth").save(path)  # The first one may compile the kernels.
    for fun in ("bowl", "himmelblau", "rosenbrock", rosenbrock.using(n=10)):
        comparison = tw.compare(fun)
        writing = once(lambda comparison=comparison: comparison.save(path))  # type: ignore[misc]
        times = np.array(_opened(tab, path).settled().evaluate(_DRAG, 60))
        spans = [f"{a:.0f} ms, {b:.0f} ms" for a, b in np.quantile(times, [0.5, 0.9], axis=0).T]
        yield [
            comparison.benchmark.title,
            f"{path.stat().st_size / 1e6:.2f} MB",
            duration(writing),
            *spans,
        ]


def agreement(tab: Any, path: Path) -> Iterator[list[str]]:
    random = np.random.default_rng(0)
    for function in FUNCTIONS.values():
        recorded = tw.compare(function, methods=NAMES, options={"maxiter": 3000})
        recorded.save(path)
        report, paths, others = _opened(tab, path), 0, []
        for start in random.uniform(*np.transpose(function.box), (STARTS, 2)).round(3):
            report.enter("#start", ", ".join(map(str, start)))
            for shown, own in zip(report.runs(), recorded.runs):
                result = own.solver.solve(recorded.benchmark, start, record=True)
                drawn, x = (
                    np.column_stack([shown["trace"][name] for name in "uv"]),
                    result.history.x,
                )
                paths += (
                    drawn.shape == x.shape
                    and np.abs(drawn - x).max() <= _SAME_PATH * np.abs(x).max()
                )
                if shown["verdict"] != result.verdict:
                    others.append(f"{own.label}: {shown['verdict']} for {result.verdict}")
        count = STARTS * len(NAMES)
        yield [function.name, str(count), str(count - len(others)), str(paths), "; ".join(others)]
