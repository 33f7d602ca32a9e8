"""Proofs that a point is no minimum, for the clear cases that a batch settles in machine code.

Each needs exact gradients, and takes the `work` of the bowl for its scratch space.
"""

import math
from enum import IntEnum

from talweg.methods.linear_systems import solve_any, solve_shifted
from talweg.methods.search import Search, Stop
from talweg.native.kernel import Floats, helper
from talweg.native.vectors import EPS, add_scaled, copy, dot, largest
from talweg.problem.objective import project
from talweg.verdict.bowl import MISFIT, WIDTH, evaluate, open_work, size_of
from talweg.verdict.tolerance import allowed_slack, is_out_of_range

_DOWNHILL, _ORIGIN, _START = -1, 0, 1  # Where a walk may lead.


class Summit(IntEnum):
    UNKNOWN = 0
    SADDLE = 1
    MAXIMUM = 2


@helper
def kind_of_summit(search: Search, stop: int, x0: Floats, work: Floats) -> int:
    """Return which `Summit` a smooth stationary point is, if it clearly curves down."""
    objective, x, f, n = search.objective, search.x, search.progress.value, len(x0)
    _, step, widths, H, L, slopes, behind_gradient, point, gradient = open_work(work, n)
    for i in range(n):
        widths[i] = WIDTH * size_of(x[i], x0[i])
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
        return Summit.UNKNOWN.value
    for i in range(n):
        add_scaled(H[i], -2.0, H[i], H[i])
    is_top = solve_shifted(H, -margin, slopes, L, step)
    if not is_top and solve_shifted(H, margin, slopes, L, step):
        return Summit.UNKNOWN.value
    slack = allowed_slack(search.progress, stop)
    if not (solve_any(H, slopes, step) and WIDTH * largest(step) <= slack / 2):
        return Summit.UNKNOWN.value
    return Summit.MAXIMUM.value if is_top else Summit.SADDLE.value


@helper
def _aim(search: Search, x0: Floats, way: Floats, target: int) -> float:
    """Point `way` at a target, and return the share of it that moves a variable by 1%, or NaN."""
    x, steepest, reach = search.x, largest(search.g), 0.0
    for i in range(len(x)):
        way[i] = -search.g[i] / steepest if target == _DOWNHILL else target * x0[i] - x[i]
        reach = max(abs(way[i]) / size_of(x[i], x0[i]), reach)
    return 0.01 / reach if reach > 0 else math.nan


@helper
def _fall(search: Search, t: float, way: Floats, work: Floats) -> float:
    """Return how much lower the value is at x + t*way, which stays in the work's `point`."""
    scratch = open_work(work, len(way))
    add_scaled(search.x, t, way, scratch.point)
    project(search.objective, scratch.point)
    return search.progress.value - evaluate(search.objective, scratch.point, scratch.gradient, True)


@helper
def keeps_falling(search: Search, x0: Floats, work: Floats, mend: bool) -> bool:
    """Whether to believe a method that saw no bottom. The default must get out of all range."""
    scratch, f = open_work(work, len(x0)), search.progress.value
    if is_out_of_range(f, largest(search.x), largest(x0)):
        return True
    for target in (_DOWNHILL, _START):
        t, deepest = _aim(search, x0, scratch.step, target), 1e-9 * abs(f)
        if target == _START:
            t = -t
        while True:
            fall = _fall(search, t, scratch.step, work)
            if not fall > deepest:
                break
            if not mend or is_out_of_range(f - fall, largest(scratch.point), largest(x0)):
                return True
            t, deepest = 1e4 * t, fall
    return False


@helper
def is_plateau(search: Search, stop: int, x0: Floats, work: Floats) -> bool:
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
