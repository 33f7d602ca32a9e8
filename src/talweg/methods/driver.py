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
        if progress.xrtol > 0:  # As in SciPy's BFGS.
            progress.xtol = progress.xrtol * (progress.xrtol + norm(search.x))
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
    if not may_skip or is_bounded(search.objective) or search.progress.norm < 0:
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
    """Return a norm of the projected gradient, without overflow. The order -inf is the least."""
    is_usual, has_bounds = order == 2 or order == math.inf, is_bounded(objective)
    if is_usual and not has_bounds:
        return norm(g) if order == 2 else largest(g)
    lower, upper = bounds(objective, len(x))
    top, total, least, p = 0.0, 0.0, math.inf, order if math.isfinite(order) else 2.0
    for i in range(len(x)):
        if has_bounds and is_bound_active(x[i], g[i], lower[i], upper[i]):
            continue
        size = abs(g[i])
        least = min(least, size)
        if size > top:
            top, total = size, 1 + total * _power(top / size, p)
        elif size != 0:
            total += _power(size / top, p)
    if math.isnan(total):
        return math.nan
    if math.isinf(order):
        return top if order > 0 else min(least, top)
    return top * (math.sqrt(total) if order == 2 else total ** (1 / order))


@helper
def _power(base: float, p: float) -> float:
    return base * base if p == 2 else base**p  # A call of `pow` takes ten times as long.


@helper
def is_bound_active(x: float, g: float, lower: float, upper: float) -> bool:
    """Whether a variable is fixed, or lies on a bound that its derivative g pushes against."""
    return (x <= lower and g > 0) or (x >= upper and g < 0) or lower == upper
