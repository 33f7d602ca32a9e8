"""The quick test of the KKT and second-order conditions after SQP, on the augmented Lagrangian.

With the right multipliers λ, a feasible point is a strict constrained minimum if it is a strict
minimum of f - λ'e + e'Pe/2, where e holds the residuals of the strongly active constraints and the
penalty parameters P are large enough. So the tests for bounds serve for constraints too. Weakly
active constraints are left out, which can only make the test harder to pass.
"""

import math
from ctypes import Structure, c_double, c_int64, sizeof

from talweg.methods.constrained.sqp_model import leverage, reserve_state
from talweg.methods.search import open_search
from talweg.native.internals.numba_calls import call_kernel
from talweg.native.kernel import Floats, kernel
from talweg.native.pointers import address_of, floats_at, record_at
from talweg.native.vectors import EPS, add_scaled, copy, fill
from talweg.problem.constraints.rows import HEADER, add_row_gradients, excess, open_rows, row_values
from talweg.verdict.local_model import Outcome, begin, info_at, typical
from talweg.verdict.thresholds import CLEAR, FD_STEP, VISIBLE

STIFFNESS = VISIBLE
"""The penalties' curvature relative to the objective's. Any doubt goes to the thorough test."""


class Terms(Structure):
    """Followed by rows of multipliers, penalties, targets and scratch, and three of n floats."""

    _fields_ = (("value", c_double), ("table", c_int64), ("m", c_int64))


_terms_at, _TERMS = record_at(Terms), sizeof(Terms) // 8


def terms_length(n: int, m: int) -> int:
    return _TERMS + 4 * m + 3 * n


@kernel
def add_terms(address: int, z: Floats, g: Floats, wants_gradient: int) -> int:
    """Set the `value` of the terms at z, and add their gradient to g if that is wanted."""
    terms = _terms_at(address)
    rows = open_rows(floats_at(terms.table, HEADER))
    each = floats_at(address + 8 * _TERMS, (4, terms.m))
    multipliers, penalties, targets, c = each[0], each[1], each[2], each[3]
    row_values(rows, z, c)
    terms.value = 0.0
    for j in range(len(c)):
        gap = c[j] - targets[j] if penalties[j] else 0.0
        terms.value += (penalties[j] * gap / 2 - multipliers[j]) * gap
        c[j] = penalties[j] * gap - multipliers[j]
    if wants_gradient:
        add_row_gradients(rows, z, c, g, floats_at(address_of(each) + 32 * terms.m, len(z)))
    return 0


@kernel
def run(
    objective: int,
    progress: int,
    memory: Floats,
    table: Floats,
    x0: Floats,
    work: Floats,
    space: Floats,
    quadratic: int,
    penalty: int,
    slack: float,
) -> int:
    """Return whether a run of SQP has ended within `slack` of a strict minimum.

    `space` has `terms_length` floats, and the last two addresses are those of `quadratic.run` and
    `add_terms`.
    """
    n = len(x0)
    search = open_search(objective, progress, memory, n)
    state, x, terms = reserve_state(search, table), search.x, _terms_at(address_of(space))
    terms.table, terms.m = address_of(table), len(state.c)
    each = floats_at(address_of(space) + 8 * _TERMS, (4, terms.m))
    vectors = floats_at(address_of(each) + 32 * terms.m, (3, n))
    sizes, g = vectors[1], vectors[2]
    for i in range(n):
        sizes[i] = max(abs(x[i]), typical(x0[i]))
    height, f = leverage(search.g, sizes), search.progress.value
    scale = height + state.status.height
    copy(search.g, g)
    multipliers, penalties, targets = each[0], each[1], each[2]
    fill(multipliers, 0.0)
    fill(penalties, 0.0)
    for j in range(terms.m):
        span, multiplier = leverage(state.J[j], sizes), state.multipliers[j]
        lower, upper = state.rows.lower[j], state.rows.upper[j]
        rounding = CLEAR * EPS * (span + abs(state.c[j]))
        if not abs(excess(state.rows, j, state.c[j])) <= rounding:
            return False  # Primal feasibility fails.
        if lower == upper or abs(multiplier) * span > math.sqrt(EPS) * scale:
            targets[j] = lower if multiplier > 0 else upper
            if not abs(state.c[j] - targets[j]) <= rounding:
                return False  # Complementarity fails.
            multipliers[j], penalties[j] = multiplier, STIFFNESS * scale / span**2
            gap = state.c[j] - targets[j]
            f += (penalties[j] * gap / 2 - multiplier) * gap
            add_scaled(g, penalties[j] * gap - multiplier, state.J[j], g)

    info = info_at(address_of(work))
    begin(info, f, n, n, True, slack)
    info.noise += EPS * height
    info.penalty, info.multipliers = penalty, address_of(space)
    outcome = call_kernel(quadratic, (objective, x, g, x0, work))
    is_near = outcome == Outcome.NEWTON.value and info.newton_length <= min(slack / FD_STEP, 1.0)
    return outcome == Outcome.STRICT.value or is_near
