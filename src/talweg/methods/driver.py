"""The iteration loop that runs every method, and the stopping tests that they share."""

import math
from collections.abc import Callable
from typing import Any

from talweg.methods.search import WIDE, Search, Stop, search_in
from talweg.native.kernel import Floats, helper, inlined
from talweg.native.pointers import address_of, call
from talweg.native.vectors import EPS, fill, largest, norm
from talweg.problem.objective import Objective, bounds, is_bounded, value, value_and_gradient


@inlined
def drive(
    start: Callable[[Any, Search], None],
    step: Callable[[Any, Search], Stop],
    state: Any,
    search: Search,
) -> int:
    """Take steps until there is a reason to stop or to pause, and return that `Stop`.

    `start(state, search)` prepares the method. `step(state, search)` moves `search.x`, brings
    `search.g`, `progress.value` and `progress.step_length` up to date and returns NOT_YET, or
    leaves them alone and returns why it cannot go on.

    Any evaluation may raise, and `start` or `step` is then called again if the run is resumed.
    So a step must not change x, g or its own state before its last evaluation.
    """
    progress = search.progress
    if progress.reserved > len(search.memory):
        return Stop.NOT_YET.value  # A query for the size of the memory.
    if not progress.started:
        evaluate_start(search)
        record(search)
        if not math.isfinite(progress.value):
            return (Stop.UNBOUNDED if progress.value < 0 else Stop.UNDEFINED).value
        start(state, search)
        progress.started = 1
    while progress.nit != progress.pause:
        stop = reason_to_stop(search)
        before = progress.value
        if stop == Stop.NOT_YET:
            stop = step(state, search)
        if stop != Stop.NOT_YET:
            return stop.value
        search = search_in(search.objective, progress, search.memory, len(search.x))
        progress.nit += 1
        progress.change = progress.value - before
        record(search)
    return Stop.NOT_YET.value


@helper
def evaluate_start(search: Search) -> None:
    objective, progress = search.objective, search.progress
    fill(search.g, math.nan)
    if progress.gradient_free or not objective.traced:
        # The value is then known even if a limit interrupts the finite differences.
        progress.value = value(objective, search.x)
    if not progress.gradient_free:
        progress.value = value_and_gradient(objective, search.x, search.g)


@helper
def record(search: Search) -> None:
    progress = search.progress
    if progress.recorder:
        call(progress.recorder, (progress.logbook, address_of(search.x), address_of(search.g)))


@helper
def reason_to_stop(search: Search) -> Stop:
    """Apply the tests of `gtol`, `xtol`, `ftol` and `maxiter`, in that order."""
    progress = search.progress
    if not math.isfinite(progress.value):
        return Stop.UNBOUNDED if progress.value < 0 else Stop.UNDEFINED
    if not progress.gradient_free:
        if not prefix_exceeds_gtol(search):
            g_norm = gradient_norm(search.objective, search.x, search.g, progress.norm)
            progress.slope = g_norm
            if not math.isfinite(g_norm):
                return Stop.UNDEFINED
            if g_norm < progress.gtol or g_norm == 0:
                return Stop.GRADIENT
        if progress.nit > 0 and progress.step_length < progress.xtol:
            return Stop.STEP
        scale = max(abs(progress.value), 1.0)
        if progress.nit > 0 and abs(progress.change) < progress.ftol * scale:
            return Stop.VALUE
    if progress.nit >= progress.maxiter:
        return Stop.ITERATIONS
    return Stop.NOT_YET


@helper
def prefix_exceeds_gtol(search: Search) -> bool:
    """Whether the first 64 entries of a long gradient already fail the `gtol` test.

    Every 16th iteration still takes the full norm, to detect NaN and for the progress display.
    """
    may_skip = len(search.g) >= WIDE and search.progress.nit % 16 != 0
    if not may_skip or is_bounded(search.objective):
        return False
    return search.progress.gtol < largest(search.g[:64]) < math.inf


@helper
def starts_on_plateau(search: Search) -> bool:
    """Whether the first gradient predicts a change below rounding, for a step as long as x."""
    if search.progress.nit > 0:
        return False
    return norm(search.g) * max(largest(search.x), 1.0) < EPS * abs(search.progress.value) / 2


@helper
def gradient_norm(objective: Objective, x: Floats, g: Floats, order: float) -> float:
    """Return the 2-norm or the infinity norm of the projected gradient, without overflow."""
    if not is_bounded(objective):
        return norm(g) if order == 2 else largest(g)
    lower, upper = bounds(objective, len(x))
    top = square = 0.0
    for i in range(len(x)):
        size = 0.0 if is_bound_active(x[i], g[i], lower[i], upper[i]) else abs(g[i])
        if size > top:
            top, square = size, 1 + square * (top / size) ** 2
        elif size != 0:
            square += (size / top) ** 2
    if math.isnan(square):
        return math.nan
    return top * math.sqrt(square) if order == 2 else top


@helper
def is_bound_active(x: float, g: float, lower: float, upper: float) -> bool:
    """Whether a variable is fixed, or lies on a bound that its derivative g pushes against."""
    return (x <= lower and g > 0) or (x >= upper and g < 0) or lower == upper
