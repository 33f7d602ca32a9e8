"""The verdicts of a batch that need no Python: those of `judge`, wherever the case is clear.

A success is always the `bowl` kernel's. A failure needs a method's own report, or proof that the
function falls. Everything else is DOUBTFUL, and left to the verdict of a single solve.
"""

import math
from enum import IntEnum

from talweg.many.calling import call_kernel
from talweg.many.outcomes import CODES, Bytes, Open
from talweg.methods.gauss_newton import Ending
from talweg.methods.linear_systems import solve_any, solve_shifted
from talweg.methods.search import Progress, Search, Stop, progress_at, search_in
from talweg.native.kernel import Floats, Integers, helper, kernel
from talweg.native.pointers import address_of, floats_at
from talweg.native.vectors import EPS, add_scaled, copy, dot, largest
from talweg.problem.objective import objective_at, project, value_and_gradient
from talweg.verdict.bowl import MISFIT, WIDTH, Bowl, Mode, evaluate, open_work
from talweg.verdict.tolerance import DIGITS
from talweg.verdict.verdict import Verdict

_MINIMUM, _SADDLE, _MAXIMUM, _PLATEAU = (CODES[v] for v in list(Verdict)[:4])
_UNBOUNDED, _DIVERGED = CODES[Verdict.UNBOUNDED], CODES[Verdict.DIVERGED]
_BUDGET, _UNDEFINED = CODES[Verdict.BUDGET], CODES[Verdict.UNDEFINED]
_DOUBTFUL, _ROUNDING = Open.DOUBTFUL.value, Stop.ROUNDING.value
_DOWNHILL, _ORIGIN, _START = -1, 0, 1  # Where a walk may lead.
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
        return _UNBOUNDED if _keeps_falling(search, x0, work, mend != 0) else _DOUBTFUL
    if stop == Stop.UNDEFINED.value:
        is_tip = math.isfinite(f) and not math.isfinite(largest(search.g))
        return _DOUBTFUL if is_tip else _UNDEFINED
    if is_spent and len(x0) > brief[Brief.SMALL.value]:
        return _BUDGET

    if math.isnan(search.g[0]):
        value_and_gradient(search.objective, search.x, search.g)
    polish = mend and not is_spent and not _is_early(search.progress, stop)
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
        if _covers(search, stop, x0, scratch.point, scratch.gain[0], scratch.gradient):
            return _MINIMUM
    if mend:
        return _DOUBTFUL
    code = _kind_of_summit(search, stop, x0, work)
    return _PLATEAU if code == _DOUBTFUL and _is_plateau(search, stop, x0, work) else code


@helper
def _size(x: float, x0: float) -> float:
    return max(abs(x), min(abs(x0), 1.0) if x0 != 0 else 1.0)


@helper
def _kind_of_summit(search: Search, stop: int, x0: Floats, work: Floats) -> int:
    """Return SADDLE or MAXIMUM at a smooth stationary point that clearly curves down."""
    objective, x, f, n = search.objective, search.x, search.progress.value, len(x0)
    _, step, widths, H, L, slopes, behind_gradient, point, gradient = open_work(work, n)
    for i in range(n):
        widths[i] = WIDTH * _size(x[i], x0[i])
        slopes[i] = search.g[i] * widths[i]
    top = misfit = cubic = 0.0
    for i in range(n):  # H is the Hessian in units of the widths.
        copy(x, point)
        point[i] = x[i] + widths[i]
        ahead = evaluate(objective, point, gradient, True) - f
        point[i] = x[i] - widths[i]
        behind = evaluate(objective, point, behind_gradient, True) - f
        for j in range(n):
            H[i, j] = (gradient[j] - behind_gradient[j]) / 2 * widths[j]
        misfit += abs(ahead + behind - H[i, i])
        cubic += abs(ahead - behind - 2 * slopes[i])
        top = max(top, largest(H[i]))
    # A curvature that is lost beside the misfit, the rounding or the tolerance proves nothing.
    margin = max(30 * misfit, 300 * EPS * abs(f), search.progress.gtol * largest(widths) / 100)
    if not (margin < top and cubic <= MISFIT * top) or solve_shifted(H, margin, slopes, L, step):
        return _DOUBTFUL
    for i in range(n):
        add_scaled(H[i], -2.0, H[i], H[i])
    is_top = solve_shifted(H, -margin, slopes, L, step)
    if not is_top and solve_shifted(H, margin, slopes, L, step):
        return _DOUBTFUL
    slack = 1e-3 if _is_early(search.progress, stop) else DIGITS
    if not (solve_any(H, slopes, step) and WIDTH * largest(step) <= slack / 2):
        return _DOUBTFUL
    return _MAXIMUM if is_top else _SADDLE


@helper
def _aim(search: Search, x0: Floats, way: Floats, target: int) -> float:
    """Point `way` at a target, and return the share of it that moves a variable by 1%, or NaN."""
    x, steepest, reach = search.x, largest(search.g), 0.0
    for i in range(len(x)):
        way[i] = -search.g[i] / steepest if target == _DOWNHILL else target * x0[i] - x[i]
        reach = max(abs(way[i]) / _size(x[i], x0[i]), reach)
    return 0.01 / reach if reach > 0 else math.nan


@helper
def _fall(search: Search, t: float, way: Floats, work: Floats) -> float:
    """Return how much lower the value is at x + t*way, which stays in the work's `point`."""
    scratch = open_work(work, len(way))
    add_scaled(search.x, t, way, scratch.point)
    project(search.objective, scratch.point)
    return search.progress.value - evaluate(search.objective, scratch.point, scratch.gradient, True)


@helper
def _keeps_falling(search: Search, x0: Floats, work: Floats, mend: bool) -> bool:
    """Whether to believe a method that saw no bottom. The default must get out of all range."""
    scratch, f = open_work(work, len(x0)), search.progress.value
    horizon = 1e100 * max(largest(x0), 1.0)
    if f < -1e300 or largest(search.x) > horizon:
        return True
    for target in (_DOWNHILL, _START):
        t, deepest = _aim(search, x0, scratch.step, target), 1e-9 * abs(f)
        if target == _START:
            t = -t
        while True:
            fall = _fall(search, t, scratch.step, work)
            if not fall > deepest:
                break
            if not mend or fall > 1e300 or largest(scratch.point) > horizon:
                return True
            t, deepest = 1e4 * t, fall
    return False


@helper
def _is_plateau(search: Search, stop: int, x0: Floats, work: Floats) -> bool:
    """Whether the gradient has faded, though some walk that never rises finds a clear fall."""
    f, way = search.progress.value, open_work(work, len(x0)).step
    blur = 100 * EPS * abs(f)
    for target in (_DOWNHILL, _ORIGIN, _START):
        t = _aim(search, x0, way, target)
        ahead, behind = _fall(search, t, way, work), _fall(search, -t, way, work)
        is_level = abs(ahead) < blur and abs(behind) < blur
        if not (is_level or (stop == Stop.GRADIENT.value and behind < 0 < ahead)):
            continue
        for _ in range(12 if target == _DOWNHILL else 54):
            t = 2 * t if target == _DOWNHILL else min(2 * t, (1 + t) / 2)
            fall, length = _fall(search, t, way, work), t * math.sqrt(len(way) * dot(way, way))
            if fall > 1e-6 * abs(f) + 100 * search.progress.gtol * length:
                return True
            if not fall >= -blur:
                break
    return False


@helper
def _is_early(progress: Progress, stop: int) -> bool:
    is_met = stop == Stop.GRADIENT.value and progress.gtol > 0
    return is_met or stop in (Stop.STEP.value, Stop.VALUE.value)


@helper
def _covers(search: Search, stop: int, x0: Floats, z: Floats, fall: float, g: Floats) -> bool:
    """Whether the tolerance of a search covers the point z, which is lower by `fall`."""
    progress, x, f = search.progress, search.x, search.progress.value
    if fall <= 1e-12 * abs(f) or _is_near(progress, stop, x0, x, f, z, fall, 0.0):
        return True
    descent = evaluate(search.objective, x0, g, True) - f
    if _is_met(progress, stop, x, f, z, fall) and fall <= 0.01 * descent:
        return True
    return _is_near(progress, stop, x0, x, f, z, fall, descent)


@helper
def _is_met(progress: Progress, stop: int, x: Floats, f: float, z: Floats, fall: float) -> bool:
    longest = total = square = 0.0
    for i in range(len(x)):
        distance = abs(z[i] - x[i])
        longest, total, square = max(longest, distance), total + distance, square + distance**2
    if stop == Stop.GRADIENT.value:
        return fall <= 2 * progress.gtol * (math.sqrt(square) if progress.norm == 2 else total)
    is_met = longest <= 1e3 * progress.xtol or fall <= 1e3 * progress.ftol * max(abs(f), 1.0)
    return is_met and _is_early(progress, stop)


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
) -> bool:
    """Whether x, reached by a `descent` in value from x0, is as good as the lower point z."""
    small = math.sqrt(progress.gtol) if stop == Stop.GRADIENT.value else 10 * progress.xtol
    has_digits = abs(f - fall) <= 0.01 * fall or fall <= DIGITS * max(abs(f), descent)
    is_close = is_short = True
    for i in range(len(x)):
        distance, size = abs(z[i] - x[i]), abs(z[i])
        has_digits &= distance <= DIGITS * size or size <= distance <= DIGITS * abs(x0[i])
        is_close &= distance <= 0.01 * max(size, abs(x0[i]))
        is_short &= distance <= small
    return has_digits or ((is_close or is_short) and _is_met(progress, stop, x, f, z, fall))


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
    count, n = 0, x.shape[1]
    for row in range(len(doubtful)):
        i, x0 = doubtful[row], floats_at(address_of(starts) + 8 * n * row, n)
        fall = abs(fun[i] - fun[minimum])
        if _is_near(progress_at(progress), stops[i], x0, x[i], fun[i], x[minimum], fall, descent):
            codes[i], count = _MINIMUM, count + 1
    return count
