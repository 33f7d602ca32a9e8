"""The loop that runs every method, and the stopping rules that they share."""

import math
from collections.abc import Callable
from typing import Any

from talweg.methods.search import Search, Stop
from talweg.native.kernel import helper, inlined
from talweg.native.vectors import largest, norm
from talweg.problem.objective import value_and_gradient


@inlined
def drive(
    start: Callable[[Any, Search], None],
    step: Callable[[Any, Search], Stop],
    state: Any,
    search: Search,
) -> int:
    """Take steps until there is a reason to stop or to pause, and return that `Stop`.

    `start(state, search)` prepares the method once. `step(state, search)` moves `search.x`,
    brings `search.g`, `progress.value` and `progress.step_length` up to date and returns NOT_YET,
    or leaves them alone and returns why it cannot go on.
    """
    progress = search.progress
    if progress.reserved > len(search.memory):
        return Stop.NOT_YET.value  # The caller only wants to learn how much memory is needed.
    if not progress.started:
        progress.value = value_and_gradient(search.objective, search.x, search.g)
        start(state, search)
        progress.started = 1
    while progress.nit != progress.pause:
        stop = reason_to_stop(search)
        before = progress.value
        if stop == Stop.NOT_YET:
            stop = step(state, search)
        if stop != Stop.NOT_YET:
            return stop.value
        progress.nit += 1
        progress.change = progress.value - before
    return Stop.NOT_YET.value


@helper
def reason_to_stop(search: Search) -> Stop:
    progress = search.progress
    if progress.value == -math.inf:
        return Stop.UNBOUNDED
    slope = norm(search.g) if progress.norm == 2 else largest(search.g)
    if not (math.isfinite(progress.value) and math.isfinite(slope)):
        return Stop.UNDEFINED
    if slope < progress.gtol or slope == 0:
        return Stop.GRADIENT
    if progress.nit > 0 and progress.step_length < progress.xtol:
        return Stop.STEP
    if progress.nit > 0 and abs(progress.change) < progress.ftol * max(abs(progress.value), 1.0):
        return Stop.VALUE
    if progress.nit >= progress.maxiter:
        return Stop.ITERATIONS
    return Stop.NOT_YET
