"""The lab: how long its main command and a map of basins take, and what thinning keeps."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import talweg as tw
from benchmarks.harness import Table, duration, once, seconds
from talweg.lab.views.scene import build_scene

Rows = Iterator[list[str]]


def run() -> Iterator[Table]:
    yield Table(
        "The lab",
        "The command is `talweg compare rosenbrock --out report.html`, in a fresh process. "
        "Warm times are the best of several.",
        ("Work", "Measured", "Target"),
        [*command(), *basin_maps(), *thinning()],
    )


def command() -> Rows:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.html")
        words = [sys.executable, "-m", "talweg", "compare", "rosenbrock", "--out", str(report)]
        caches = {"NUMBA_CACHE_DIR": folder, "TALWEG_CACHE_DIR": folder}
        said: list[str] = []

        def call() -> None:
            done = subprocess.run(words, env=os.environ | caches, check=True, capture_output=True)
            said.extend(line for line in done.stderr.decode().splitlines() if line.startswith("["))

        yield _row("The command, with nothing compiled", once(call), 45)
        yield ["Lines of progress meanwhile", str(len(said)), _target("some", bool(said))]
        yield _row("The command, with caches warm", min(once(call) for _ in range(3)), 3)
        size = report.stat().st_size / 1e6
        yield ["The report", f"{size:.2f} MB", _target("under 6 MB", size < 6)]


def basin_maps() -> Rows:
    for name, limit in (("himmelblau", 1.0), ("rosenbrock", 1.0)):
        assert (tw.basins(name).labels >= 0).mean() > 0.999
        taken = seconds(lambda name=name: tw.basins(name))  # type: ignore[misc]
        yield _row(f"512 x 512 basins of BFGS on {name}", taken, limit)


def thinning() -> Rows:
    method = tw.Momentum(lr=1e-5, momentum=0.9999)
    comparison = tw.compare("bowl", methods=[method], options={"maxiter": 100_000})
    path = comparison[0].history.x
    scene = build_scene(comparison.benchmark, comparison.runs)
    polyline = scene.polylines[0]
    # Each iterate against the segment that stands for it, in widths of the picture.
    segment = np.searchsorted(polyline.steps, np.arange(len(path)), "right").clip(
        1, len(polyline.steps) - 1
    )
    start, along = polyline.points[segment - 1], np.diff(polyline.points, axis=0)[segment - 1]
    share = np.sum((path - start) * along, axis=1) / np.sum(along**2, axis=1)
    gaps = (path - start - share.clip(0, 1)[:, None] * along) / np.diff(scene.window).ravel()
    pixels = 1000 * np.linalg.norm(gaps, axis=1).max()
    kept = f"{len(polyline.points):,} points, off by {pixels:.2f} pixels in 1,000"
    work = f"An orbiting path of {comparison[0].nit:,} steps, thinned"
    yield [work, kept, _target("under 1 pixel", pixels < 1)]


def _row(work: str, taken: float, limit: float) -> list[str]:
    return [work, duration(taken), _target(f"under {limit:g} s", taken < limit)]


def _target(words: str, is_met: bool) -> str:
    return words if is_met else f"{words} **missed**"
