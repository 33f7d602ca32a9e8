"""The second-order test on the critical cone, where strict complementarity fails.

At weakly active bounds the Hessian need only be copositive: u'Su > 0 for u ≥ 0, where S is its
Schur complement in the variables on those bounds. Deciding that is NP-hard, so a direction of
negative curvature is sought by coordinate descent from each edge of the cone.
"""

import math

from talweg.native.kernel import Floats, helper
from talweg.native.vectors import add_scaled, copy, dot, fill
from talweg.verdict.conjugate import conjugate, count_free
from talweg.verdict.local_model import LocalModel, has_decreased, reach, rescale, rise_beyond, room
from talweg.verdict.sections import CONVEX, MOST_PROBES, descend
from talweg.verdict.thresholds import CLEAR, FAR, MISFIT


@helper
def search_critical_cone(model: LocalModel, u: Floats, Su: Floats, v: Floats) -> None:
    """Seek a lower point in the critical cone. The three arrays are scratch space.

    The directions of the variables on bounds become the cone's edges, and their rows of Y hold S.
    """
    first, n = count_free(model), len(model.x)
    _find_edges(model, first)
    for k in range(first, n):
        _measure_row(model, k, first, u)
    for start in range(first, n):
        for weight in (0.0, 1.0):  # From the edge itself, and from the middle of the cone.
            curvature = _coordinate_descent(model, first, start, weight, u, Su)
            if curvature < 0 and not has_decreased(model):
                fill(v, 0.0)
                for k in range(first, n):
                    add_scaled(v, u[k], model.V[int(model.order[k])], v)
                descend(model, min(1.0, FAR / reach(model, v)), v)


@helper
def _find_edges(model: LocalModel, first: int) -> None:
    """Set each edge to a conjugate direction off its bound, scaled to a common curvature."""
    least = math.inf
    for k in range(first, len(model.x)):
        i = int(model.order[k])
        section = conjugate(model, i, first)
        curvature = section.ahead + section.behind
        model.curvatures[i] = curvature if section.shape == CONVEX else math.nan
        least = min(least, model.curvatures[i])
    for k in range(first, len(model.x)):
        i = int(model.order[k])
        factor = math.sqrt(max(least, CLEAR * model.info.noise) / model.curvatures[i])
        factor = min(FAR / reach(model, model.V[i]), factor if factor > 0 else 1.0)
        rescale(model.V[i], factor if room(model, i)[1] else -factor)
        rescale(model.Y[i], factor if room(model, i)[1] else -factor)
        add_scaled(model.x, 1.0, model.V[i], model.point)
        model.rises[i] = rise_beyond(model, model.gradient, False)


@helper
def _measure_row(model: LocalModel, k: int, first: int, row: Floats) -> None:
    """Measure row k of the Schur complement S, and store it in Y."""
    i = int(model.order[k])
    for other in range(first, len(model.x)):
        j = int(model.order[other])
        if other < k:
            row[other] = model.Y[j, k]
        elif other == k:
            row[other] = 2 * model.rises[i]
        elif model.info.uses_gradient and model.curvatures[i] > 0:
            row[other] = dot(model.Y[i], model.V[j])
        else:
            add_scaled(model.x, 1.0, model.V[i], model.point)
            add_scaled(model.point, 1.0, model.V[j], model.point)
            row[other] = rise_beyond(model, model.gradient, False) - model.rises[i] - model.rises[j]
    copy(row, model.Y[i])


@helper
def _coordinate_descent(
    model: LocalModel, first: int, start: int, weight: float, u: Floats, Su: Floats
) -> float:
    """Lower u'Su by coordinate descent, with u[start] = 1 and u ≥ 0, and return its value."""
    n, value = len(u), 0.0
    fill(u, 0.0)
    fill(Su, 0.0)
    for sweep in range(MOST_PROBES):
        before = value
        for k in range(first, n):
            S = model.Y[int(model.order[k])]
            change = (1.0 if k == start else weight) if sweep == 0 else 0.0
            if sweep and k != start:
                change = max(-Su[k] / max(S[k], model.info.noise), -u[k])
            if change:
                value += change * (2 * Su[k] + change * S[k])
                u[k] += change
                add_scaled(Su[first:], change, S[first:], Su[first:])
        if value < -model.info.noise or (sweep and before - value <= MISFIT**2 * abs(value)):
            break
    return value
