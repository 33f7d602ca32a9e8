"""The verdicts of a batch that need no Python: those of `judge`, wherever the case is clear.

A success is always the `bowl` kernel's. A failure needs a method's own report, or proof that the
function falls. Everything else is DOUBTFUL, and left to the verdict of a single solve.
"""

import math
from enum import IntEnum

from talweg.many.calling import call_kernel
from talweg.many.outcomes import CODES, Bytes, Open
from talweg.methods.gauss_newton import Ending
from talweg.methods.search import Progress, Stop, progress_at, search_in
from talweg.native.kernel import Floats, Integers, helper, kernel
from talweg.native.pointers import address_of, floats_at
from talweg.native.vectors import add_scaled, largest
from talweg.problem.objective import objective_at, value_and_gradient
from talweg.verdict.bowl import DIGITS, Bowl, Mode, evaluate, open_work
from talweg.verdict.clear import Summit, is_plateau, keeps_falling, kind_of_summit
from talweg.verdict.tolerance import CLOSE, FAINT, Gap, is_early, is_nearly_down, meets_tolerance
from talweg.verdict.verdict import Verdict

_MINIMUM, _SADDLE = CODES[Verdict.MINIMUM], CODES[Verdict.SADDLE]
_MAXIMUM, _PLATEAU = CODES[Verdict.MAXIMUM], CODES[Verdict.PLATEAU]
_UNBOUNDED, _DIVERGED = CODES[Verdict.UNBOUNDED], CODES[Verdict.DIVERGED]
_BUDGET, _UNDEFINED = CODES[Verdict.BUDGET], CODES[Verdict.UNDEFINED]
_DOUBTFUL, _ROUNDING = Open.DOUBTFUL.value, Stop.ROUNDING.value
_GRADIENTS, _POLISH = Mode.GRADIENTS.value, Mode.POLISH.value


class Brief(IntEnum):
    """What `run` is told."""

    BOWL = 0  # the address of that kernel
    MEND = 1  # whether the method is the default, which goes on from any lower point
    SQUARES = 2  # whether that is `GaussNewton`, which others follow if it loses its way
    MAXITER = 3  # the user's own
    SMALL = 4  # the most variables for which a spent budget may yet prove to be a minimum
    LONG = 5  # the steps after which the default examines a search that has not ended


@kernel
def run(
    objective: int,
    progress: int,
    memory: Floats,
    x0: Floats,
    work: Floats,
    stop: int,
    brief: Integers,
) -> int:
    """Return the code of a search from x0 that has ended. `work` is as for the bowl."""
    search = search_in(objective_at(objective), progress_at(progress), memory, len(x0))
    f, mend = search.progress.value, brief[Brief.MEND.value]
    is_spent = stop == Stop.ITERATIONS.value and search.progress.nit >= brief[Brief.MAXITER.value]
    is_long = mend and search.progress.nit >= brief[Brief.LONG.value]
    if stop == Stop.ITERATIONS.value and (is_long or not is_spent):
        return _DOUBTFUL
    if brief[Brief.SQUARES.value] and not is_spent and stop != Stop.UNDEFINED.value:
        ending = memory[2 * len(x0)]
        is_lost = ending in (Ending.OPEN.value, Ending.DEGENERATE.value) and f != 0
        if stop == Stop.STALLED.value or (is_lost and stop == _ROUNDING):
            return _DOUBTFUL
    if stop == Stop.DIVERGED.value:
        return _DIVERGED
    if stop == Stop.UNBOUNDED.value:
        if not search.progress.started:
            return _UNDEFINED
        return _UNBOUNDED if keeps_falling(search, x0, work, mend != 0) else _DOUBTFUL
    if stop == Stop.UNDEFINED.value:
        is_tip = math.isfinite(f) and not math.isfinite(largest(search.g))
        return _DOUBTFUL if is_tip else _UNDEFINED
    if is_spent and len(x0) > brief[Brief.SMALL.value]:
        return _BUDGET

    if math.isnan(search.g[0]):
        value_and_gradient(search.objective, search.x, search.g)
    polish = mend and not is_spent and not is_early(search.progress, stop)
    mode = _GRADIENTS | _POLISH if polish else _GRADIENTS
    for _ in range(4):
        place = call_kernel(brief[Brief.BOWL.value], (objective, progress, memory, x0, work, mode))
        if place != Bowl.SIDE.value or not polish:
            break
    if place == Bowl.BOTTOM.value and not (is_spent and work[0] != 0):
        return _MINIMUM
    if is_spent:
        return _BUDGET
    scratch = open_work(work, len(x0))
    if place == Bowl.SIDE.value and not polish:
        add_scaled(search.x, 1.0, scratch.step, scratch.point)
        fall, descent = scratch.gain[0], evaluate(search.objective, x0, scratch.gradient, True) - f
        if fall <= FAINT * abs(f) or _is_near(
            search.progress, stop, x0, search.x, f, scratch.point, fall, descent, True
        ):
            return _MINIMUM
    if mend:
        return _DOUBTFUL
    summit = kind_of_summit(search, stop, x0, work)
    if summit != Summit.UNKNOWN.value:
        return _SADDLE if summit == Summit.SADDLE.value else _MAXIMUM
    return _PLATEAU if is_plateau(search, stop, x0, work) else _DOUBTFUL


@helper
def _is_near(
    progress: Progress,
    stop: int,
    x0: Floats,
    x: Floats,
    f: float,
    z: Floats,
    fall: float,
    descent: float,
    is_same_basin: bool,
) -> bool:
    """Whether x, reached by a `descent` in value from x0, is as good as the lower point z."""
    has_digits, is_close = is_nearly_down(f, descent, fall), True
    longest = total = square = 0.0
    for i in range(len(x)):
        distance, size = abs(z[i] - x[i]), abs(z[i])
        has_digits &= distance <= DIGITS * size or size <= distance <= DIGITS * abs(x0[i])
        is_close &= distance <= CLOSE * max(size, abs(x0[i]))
        longest, total, square = max(longest, distance), total + distance, square + distance**2
    gap = Gap(fall, longest, math.sqrt(square) if progress.norm == 2 else total, is_close)
    # That the values are alike says nothing of two points that may lie in different basins.
    return has_digits or meets_tolerance(progress, stop, f, descent if is_same_basin else -1.0, gap)


@kernel
def settle_near(
    progress: int,
    minimum: int,
    descent: float,
    doubtful: Integers,
    starts: Floats,
    x: Floats,
    fun: Floats,
    codes: Bytes,
    stops: Bytes,
) -> int:
    """Give their verdict to the problems that ended at a known `minimum`, and count them."""
    count, n, limits = 0, x.shape[1], progress_at(progress)
    for row in range(len(doubtful)):
        i, x0 = doubtful[row], floats_at(address_of(starts) + 8 * n * row, n)
        fall = abs(fun[i] - fun[minimum])
        if _is_near(limits, stops[i], x0, x[i], fun[i], x[minimum], fall, descent, False):
            codes[i], count = _MINIMUM, count + 1
    return count
