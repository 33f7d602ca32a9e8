"""A comparison's landscapes and runs, as the plain data that its page draws."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from talweg.lab.plane import Plane
from talweg.lab.runs.benchmark import Benchmark
from talweg.lab.runs.timed_runs import TimedRun
from talweg.lab.views.convergence import MARGIN, SPREAD_FOR_LOG, Chart, convergence
from talweg.lab.views.height_scale import BANDS
from talweg.lab.views.scene import ZOOM, Scene, build_scene
from talweg.native.kernel import Floats
from talweg.plotting.formatting import LARGEST, one_line
from talweg.solve.sizes import MAX_BFGS
from talweg.solve.tolerance import CLOSE

MOST_VARIABLES = MAX_BFGS
"""Up to so many, a page holds whole points. Beyond, kernels also begin to call on LAPACK."""

# All methods share these numbers of rows, at 60 bytes each, to keep a file small.
_FIRST_ROWS, _PATH_ROWS, _CURVE_ROWS = 3000, 4500, 3000
_MAIN_SIDE, _ZOOM_SIDE = 201, 101


def recording(benchmark: Benchmark, runs: list[TimedRun]) -> dict[str, Any]:
    """Return what the page knows of `runs`, which have their histories."""
    most = max(50, _PATH_ROWS // len(runs))
    whole = build_scene(benchmark, runs, side=_MAIN_SIDE, most=most)
    end = build_scene(benchmark, runs, side=_ZOOM_SIDE, most=most // 2, zoom=ZOOM)
    most = max(30, _CURVE_ROWS // len(runs))
    charts = {
        quantity: convergence(benchmark, runs, quantity, "iterations", most=most)
        for quantity in ("value", "gradient")
    }
    plane, recorded = whole.plane, []
    for run, *polylines in zip(runs, whole.polylines, end.polylines):
        steps = [np.arange(_FIRST_ROWS // len(runs)), *(line.steps for line in polylines)]
        recorded.append(run_data(benchmark, run, plane, steps, charts))
    is_whole = benchmark.size <= MOST_VARIABLES
    return {
        "names": list(map(one_line, whole.names)),
        "plane": {
            "origin": plane.origin if is_whole else np.zeros(3),
            "axes": plane.axes if is_whole else np.eye(2, 3),
            "note": plane.note,
        },
        "start": _point(runs[0].start, plane),
        "minima": whole.minima,
        "isToScale": whole.is_to_scale,
        "isConstrained": bool(benchmark.constraints),
        # At a constrained minimum, the gradient does not vanish.
        "hasGradients": bool(charts["gradient"].curves) and not benchmark.constraints,
        "scenes": {"whole": _scene(whole), "end": _scene(end)},
        "surface": None if whole.is_curve else _surface(whole.for_surface()),
        "runs": recorded,
        "bands": BANDS,
        "close": CLOSE,
        "chart": {"margin": MARGIN, "spreadForLog": SPREAD_FOR_LOG, "largest": LARGEST},
    }


def run_data(
    benchmark: Benchmark,
    run: TimedRun,
    plane: Plane,
    steps: Sequence[Any],
    charts: dict[str, Chart],
) -> dict[str, Any]:
    """Return a run, with the rows of its history at these `steps` and at those of its curves."""
    result, theory, steps = run.result, {}, list(steps)
    for quantity, chart in charts.items():
        for curve in (curve for curve in chart.curves if curve.run_label == run.label):
            if curve.is_theory:
                theory[quantity] = {"label": curve.label, "x": curve.x, "y": curve.y}
            else:
                steps.append(curve.x)
    history, remaining = result.history, result.finding.remaining
    rows = np.flatnonzero(np.isin(history.nit, np.concatenate([*steps, [result.nit]])))
    u, *v = plane.project(history.x[rows]).T
    return {
        "verdict": str(result.verdict),
        "message": result.message,
        "hasDiverged": run.has_diverged,
        "usesGradient": result.run.method.uses_gradient,
        "rate": run.solver.rate,
        "isTuned": run.solver.is_tuned,
        "nit": result.nit,
        "nfev": result.nfev,
        "seconds": run.seconds,
        "value": result.fun,
        "remaining": remaining if 0 < remaining < math.inf else 0.0,
        "x": _point(result.run.x, plane),
        "distance": benchmark.distance(result.run.x),
        "theory": theory,
        "trace": {
            "step": history.nit[rows],
            "u": u,
            "v": v[0] if v else history.fun[rows],
            "value": history.fun[rows],
            "gradient": history.gradient_norm[rows],
            "evaluations": history.nfev[rows],
            "seconds": history.seconds[rows],
        },
    }


def _point(x: Floats, plane: Plane) -> Floats:
    """Return x or, if it is too long, its two coordinates and how far it lies from the plane."""
    if len(x) <= MOST_VARIABLES:
        return x
    with np.errstate(all="ignore"):
        at = plane.project(x)
        return np.append(at, np.abs(x - plane.embed(at)).max())


def _scene(scene: Scene) -> dict[str, Any]:
    return {
        "window": scene.window,
        "values": scene.values[0] if scene.is_curve else None,
        "heights": None if scene.is_curve else _grid(scene.heights),
        "scale": asdict(scene.scale),
        "ticks": scene.scale.ticks(),
        "violation": None if scene.violation is None else _grid(scene.violation),
        "equalities": list(map(_grid, scene.equalities)),
    }


def _surface(scene: Scene) -> dict[str, Any]:
    """Return every other height, if the edges are among those. The contours keep their detail."""
    stride = 1 + len(scene.x) % 2
    heights = np.clip(scene.heights[::stride, ::stride], 0, 1)
    return {"heights": _grid(heights), "ticks": scene.scale.ticks(3)}


def _grid(field: Floats) -> Any:
    return np.clip(field, -1e30, 1e30).astype(np.float32).ravel()
