"""What a page must know of a method to run its kernel, and the methods that it can add."""

from dataclasses import replace
from typing import Any

import numpy as np

from talweg.lab.live.modules import recorder, search_kernel
from talweg.lab.runs.benchmark import Benchmark
from talweg.lab.runs.sliders import sliders_of, with_slider
from talweg.lab.runs.solvers import Solver, read_solver
from talweg.lab.runs.tuning import with_rate
from talweg.methods.first_order.base import FirstOrder
from talweg.methods.first_order.oscillation import may_oscillate
from talweg.methods.method import Method
from talweg.methods.registry import METHODS
from talweg.methods.search import Progress
from talweg.native.kernel import Floats
from talweg.solve.settings import read_settings
from talweg.types import Options

NAMES = [name for name in METHODS if name != "sqp"]
"""The methods that are one kernel. Python drives SQP, SciPy's methods and the default."""

_MOMENTA = np.append(np.arange(100) / 100, 1 - 1e-9).tolist()


def runs_in_page(solver: Solver) -> bool:
    """Whether nothing but a kernel takes the solver's steps, and decides when they end."""
    if solver.name not in NAMES or type(solver.method) is not METHODS[solver.name]:
        return False
    settings = read_settings(solver.method, None, solver.options)
    return settings.trace is not False and settings.f_target is None


def addable_solvers(benchmark: Benchmark, options: Options, points: Floats) -> list[Solver]:
    """Return each method with those shared `options` that it takes, and with a rate to start from.

    That is 1/L, by the curvature at these points, for a method with a stability limit. Others have
    their defaults. To tune them would mean compiling every method for this machine too.
    """
    with np.errstate(all="ignore"):
        hessians = np.nan_to_num([*map(benchmark.problem.hessian, points)], posinf=0, neginf=0)
        curvature = np.linalg.norm(hessians, 2, axis=(1, 2)).max()
    solvers = []
    for name in NAMES:
        try:
            solver = read_solver(name, options)
        except ValueError:  # An option is for the methods that were compared.
            solver = read_solver(name, None)
        if solver.needs_tuning:
            method = with_rate(solver, 1.0).method
            assert method is not None and isinstance(solver.method, FirstOrder)
            is_limited = method.largest_safe_rate(1.0) and 1e-300 < curvature < 1e300
            rate = float(f"{1 / curvature:.2g}") if is_limited else solver.method.rate or 1e-3
            solver = replace(with_rate(solver, rate), is_tuned=False)
        solvers.append(solver)
    return list(filter(runs_in_page, solvers))


def kernel_data(solver: Solver, benchmark: Benchmark) -> dict[str, Any]:
    """Return the module of a solver, its options, and the `fields` of the records that it sets."""
    method, function = solver.method, search_kernel(solver.method)  # type: ignore[arg-type]
    assert method is not None
    settings = read_settings(method, None, solver.options_for(benchmark))
    blank = Progress.from_buffer_copy(settings.tolerances.progress)
    blank.gradient_free, blank.recorder = not method.uses_gradient, recorder().address
    limits = _reciprocal_limits(method)
    fields = {
        **{
            f"blank.{name}": getattr(blank, name)
            for name, *_ in blank._fields_
            if name != "logbook"
        },
        "solver.kernel": function.address,
        "solver.option_count": len(method.packed),
        "session.maxfev": min(settings.maxfev, 2**52),
        "session.decay": getattr(method, "weight_decay", 0.0),
        "session.has_limit": int(limits is not None),
        "session.may_oscillate": int(may_oscillate(method)),
    }
    return {
        "module": function.name,
        "fields": fields,
        "options": method.packed,
        "sliders": {slider.name: _dependence(method, slider.name) for slider in sliders_of(method)},
        "rate": solver.rate,
        "reciprocalLimits": limits,
    }


def _dependence(method: Method, slider: str) -> list[tuple[int, float, float]]:
    """Return the place, intercept and slope of each packed option that follows a slider.

    Each is the slider's number or one minus it, so two exact numbers find the line exactly.
    """
    quarter, half = (with_slider(method, slider, value).packed for value in (0.25, 0.5))
    slopes = 4 * (half - quarter)
    return [(i, half[i] - slopes[i] / 2, slopes[i]) for i in np.flatnonzero(slopes).tolist()]


def _reciprocal_limits(method: Method) -> Any:
    """Return 1 over the stability limit at unit curvature, for momenta from 0 to 1 if it has one.

    Unlike the limit, that is smooth enough to interpolate.
    """
    if not isinstance(method, FirstOrder) or method.largest_safe_rate(1.0) is None:
        return None
    has_momentum = "momentum" in method.options
    variants = (
        [with_slider(method, "momentum", at) for at in _MOMENTA] if has_momentum else [method]
    )
    return 1 / np.array([variant.largest_safe_rate(1.0) for variant in variants])
