"""The loop that runs every method, and the stopping rules that they share."""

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

    Any evaluation may raise, and `start` or `step` is then called again if the search is taken
    up later. So a step changes x, g and what it has learnt only after its last evaluation.
    """
    progress = search.progress
    if progress.reserved > len(search.memory):
        return Stop.NOT_YET.value  # The caller only wants to learn how much memory is needed.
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
        # The value is then known even if a limit cuts the differences short.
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
    progress = search.progress
    if not math.isfinite(progress.value):
        return Stop.UNBOUNDED if progress.value < 0 else Stop.UNDEFINED
    if not progress.gradient_free:
        if not is_plainly_steep(search):
            slope = gradient_norm(search.objective, search.x, search.g, progress.norm)
            progress.slope = slope
            if not math.isfinite(slope):
                return Stop.UNDEFINED
            if slope < progress.gtol or slope == 0:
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
def is_plainly_steep(search: Search) -> bool:
    """Whether the first few derivatives of very many already fail the gradient test.

    Every 16th step still looks at all of them, for NaN and for the progress line.
    """
    may_skip = len(search.g) >= WIDE and search.progress.nit % 16 != 0
    if not may_skip or is_bounded(search.objective):
        return False
    return search.progress.gtol < largest(search.g[:64]) < math.inf


@helper
def starts_on_plateau(search: Search) -> bool:
    """Whether the first gradient is too slight for a step of any plausible length to show."""
    if search.progress.nit > 0:
        return False
    return norm(search.g) * max(largest(search.x), 1.0) < EPS * abs(search.progress.value) / 2


@helper
def gradient_norm(objective: Objective, x: Floats, g: Floats, order: float) -> float:
    """Return the 2-norm or the largest magnitude of g, without the parts that bounds block."""
    if not is_bounded(objective):
        return norm(g) if order == 2 else largest(g)
    lower, upper = bounds(objective, len(x))
    top = square = 0.0
    for i in range(len(x)):
        size = 0.0 if is_blocked(x[i], g[i], lower[i], upper[i]) else abs(g[i])
        if size > top:
            top, square = size, 1 + square * (top / size) ** 2
        elif size != 0:
            square += (size / top) ** 2
    if math.isnan(square):
        return math.nan
    return top * math.sqrt(square) if order == 2 else top


@helper
def is_blocked(x: float, g: float, lower: float, upper: float) -> bool:
    """Whether a bound keeps a variable at x, with the derivative g, from going downhill."""
    return (x <= lower and g > 0) or (x >= upper and g < 0) or lower == upper
