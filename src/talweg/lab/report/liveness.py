"""Makes the data of a recording live, if its function can go into a page."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from talweg.graph.node import Unsupported
from talweg.lab.plane import Plane
from talweg.lab.report.calls import method_parts
from talweg.lab.report.recording import MOST_VARIABLES
from talweg.lab.runs.benchmark import Benchmark
from talweg.lab.runs.timed_runs import TimedRun
from talweg.native.kernel import Floats
from talweg.plotting.colours import assign_colours
from talweg.progress import ProgressLog
from talweg.types import Options

_SAMPLES = 21  # Along a side of the map and along each path, at which branches are looked for.


def make_live(
    data: dict[str, Any],
    benchmark: Benchmark,
    runs: Sequence[TimedRun],
    shared: Options,
    progress: ProgressLog,
) -> None:
    """Add the code to `data`, and each method's kernel to its entry, or raise Unsupported."""
    if benchmark.size > MOST_VARIABLES:
        raise Unsupported(f"it has over {MOST_VARIABLES} variables")
    from talweg.lab.live.kernels import addable_solvers, kernel_data, runs_in_page
    from talweg.lab.live.payload import payload
    from talweg.lab.live.program import linked_function

    linked = linked_function(benchmark, _points_in_sight(data, benchmark, runs))
    minima = [run.result.run.x for run in runs if run.result.success]
    addable = addable_solvers(benchmark, shared, np.array([runs[0].start, *minima]))
    compared = [run.solver for run in runs if runs_in_page(run.solver)]
    if not addable + compared:
        raise Unsupported("its options need Python")
    live = payload(benchmark, linked, addable + compared, progress)
    live["addable"] = [
        {
            "colour": assign_colours([solver.name])[0],
            "method": method_parts(solver, shared),
            "kernel": kernel_data(solver, benchmark),
        }
        for solver in addable
    ]
    for entry, run in zip(data["entries"], runs):
        entry["kernel"] = kernel_data(run.solver, benchmark) if runs_in_page(run.solver) else None
    data["live"] = live


def _points_in_sight(
    data: dict[str, Any], benchmark: Benchmark, runs: Sequence[TimedRun]
) -> Floats:
    """Return points at which a run in the page is likely to ask for the function."""
    plane = Plane(data["plane"]["origin"], data["plane"]["axes"], ())
    sides = [np.linspace(low, high, _SAMPLES) for low, high in data["scenes"]["whole"]["window"]]
    grid = np.stack(np.meshgrid(*sides[: len(plane.axes)]), axis=-1).reshape(-1, len(plane.axes))
    paths = [run.result.history.x for run in runs]
    samples = [path[np.geomspace(len(path), 1, _SAMPLES).astype(int) - 1] for path in paths]
    points = np.concatenate([*samples, benchmark.inside(plane.embed(grid))])
    return points[np.isfinite(points).all(axis=1)]
