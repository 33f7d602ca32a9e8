"""The first runs in a new environment: from the release wheel, and from a clone."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Table, duration, once
from talweg.native import precompiled

ROOT = Path(__file__).parents[2]
PAGE = "wheel.md"
LIMIT = 2.0

_ROSENBROCK = "lambda x: np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)"
_SOLVES = {
    "A solve": f"r = tw.minimize({_ROSENBROCK}, np.zeros(5))",
    "A fit": "t = np.linspace(0, 9, 50); y = 5 * t / (2 + t) + 0.01 * np.sin(9 * t)\n"
    "r = tw.fit(lambda t, v, k: v * t / (k + t), t, y, [1, 1]); str(r)",
    "A constrained solve": "r = tw.minimize('x * y', [1, -2], constraints=['x^2 + 4*y^2 <= 8'])",
    "The same with 5,000 variables and constraints": "y = np.cos(np.arange(5000) ** 2.0)\n"
    "y += np.linspace(0, 3, 5000); rising = {'type': 'ineq', 'fun': np.diff}\n"
    "r = tw.minimize(lambda x: np.sum((x - y) ** 2), y, constraints=rising)\n"
    "assert r.method == 'interior-point'",
}
SCRIPTS = {
    name: f"import numpy as np, talweg as tw\n{script}\nassert r.success"
    for name, script in _SOLVES.items()
}
REPORT = "from talweg.cli import main; main(['compare', 'himmelblau', '--out', 'report.html'])"


def newest_wheel() -> Path:
    if not any((ROOT / "dist").glob("*.whl")):
        subprocess.run([sys.executable, "-m", "release"], cwd=ROOT, check=True)
    return max((ROOT / "dist").glob("*.whl"), key=lambda path: path.stat().st_mtime)


def first_and_second(script: str, site: Path) -> list[float]:
    """Return the times of two processes that run the script, the first with empty caches."""
    with tempfile.TemporaryDirectory() as empty:
        folders = {"PYTHONPATH": str(site), "NUMBA_CACHE_DIR": empty, "TALWEG_CACHE_DIR": empty}
        command, environment = [sys.executable, "-c", script], os.environ | folders

        def process() -> None:
            subprocess.run(command, cwd=empty, env=environment, check=True, capture_output=True)

        return [once(process), once(process)]


def run() -> Iterator[Table]:
    scripts = SCRIPTS | {"`talweg compare`, with a live report": REPORT}
    with tempfile.TemporaryDirectory() as site:
        install = ["pip", "install", "--quiet", "--no-deps", "--target", site, newest_wheel()]
        subprocess.run([sys.executable, "-m", *install], check=True)
        folder, columns = Path(site, "talweg", precompiled.FOLDER.name), []
        for removed in ([], [folder / own.name for own in precompiled.BASELINES], [folder]):
            for path in removed:
                shutil.rmtree(path)
            columns.append([first_and_second(script, Path(site)) for script in scripts.values()])
    rows = []
    for name, (wheel, again), (modules, _), (clone, warm) in zip(scripts, *columns):
        missed = " **missed**" * (name in SCRIPTS and wheel > LIMIT)
        rows.append([name, duration(wheel) + missed, *map(duration, (modules, clone, again, warm))])
    yield Table(
        "First runs",
        "Each time is that of a whole process, imports included, with the newest wheel in `dist/`. "
        "A first run has empty caches. Without its object code, the wheel is as on macOS; without "
        f"any of its kernels, as a clone. The target for the wheel is {LIMIT:g} s, but for the "
        "report.",
        ("Work", "Wheel", "Without object code", "Clone", "Wheel, again", "Clone, again"),
        rows,
    )
