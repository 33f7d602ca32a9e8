"""The optimality test for least squares, from the Gauss-Newton model and without evaluations.

The steps have converged, so their predicted reduction is lost in the noise. They converge only
where J'J outweighs the rest of the Hessian, unless a symmetry keeps them on the ridge of a saddle;
the method perturbs its first step to break those. It remains to check that J'J determines every
variable.
"""

import math

from talweg.methods.least_squares.gauss_newton import reserve_state, squares_rounding, trace_of
from talweg.methods.least_squares.linear_model import fix_active_bounds
from talweg.methods.least_squares.triangular import invert, solve_damped
from talweg.methods.search import open_search
from talweg.native.kernel import Floats, kernel
from talweg.native.pointers import address_of, floats_at
from talweg.native.vectors import EPS, dot
from talweg.verdict.local_model import typical
from talweg.verdict.thresholds import FAR, TINY, VISIBLE


@kernel
def run(objective: int, progress: int, memory: Floats, n: int) -> int:
    """Return whether a run of `GaussNewton` has converged to a strict minimum.

    Only the method's scratch space is written to.
    """
    search = open_search(objective, progress, memory, n)
    state = reserve_state(search, memory)
    x, x0, model = search.x, state.x0, state.model
    if not state.status.has_converged:
        return 0
    fix_active_bounds(search.objective, x, state.sums, model, state.p)
    solve_damped(model.R, model.damping, state.p, model.W, model.E)
    T = floats_at(address_of(state.other), (n, n))
    invert(model.W, T)
    visible = VISIBLE * squares_rounding(state, search)
    is_linear = abs(trace_of(state) / state.status.first_trace - 1) <= math.sqrt(EPS)
    for j in range(n):
        if model.damping[j] == math.inf:
            continue
        # How far the variable can go, with the others following, before the squares visibly rise.
        variance, size = dot(T[j], T[j]), max(abs(x[j]), typical(x0[j]))
        spread = math.sqrt(visible * variance)
        if not (model.W[j, j] ** 2 > TINY and spread <= FAR**2 * size):
            return 0
        if not spread < abs(x[j] - x0[j]):  # One that has not moved was not perturbed either.
            return 0
        # Where variables diverge, their terms cancel, which hides their rounding.
        is_collinear = variance * model.lengths[j] ** 2 * math.sqrt(EPS) > 1
        if is_collinear and not is_linear and FAR * size > typical(x0[j]):
            return 0
    return 1
