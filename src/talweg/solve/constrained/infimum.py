"""Whether a search that heads for infinity under constraints has a finite, unattained infimum.

The usual tests take their scales from the point. Those say nothing once the variables have left
the range of the methods, or the objective has decayed to zero along with all of its slopes.
"""

import numpy as np
from numpy.typing import NDArray

from talweg.methods.constrained.interior.iteration import ACCEPTABLE
from talweg.native.vectors import EPS
from talweg.solve.constrained.feasible import judge_at_scale
from talweg.solve.moves import LEVELLING_OFF
from talweg.verdict.finding import Finding
from talweg.verdict.iterate import FEASIBLE, Iterate
from talweg.verdict.local_problem import sizes_of, unit
from talweg.verdict.thresholds import SIGNIFICANT
from talweg.verdict.verdict import Test, Verdict


def judge_far_point(iterate: Iterate) -> Finding | None:
    """Return a plateau if the objective levels off where the search has left the range.

    The Lagrangian's slope is that of the objective along the constraints. Times the variables,
    it is the decrease that is left for each further factor of e in them.
    """
    run, x, box = iterate.run, iterate.run.x, iterate.evaluator.function.box
    if run.value == -np.inf:  # Beside an infinite descent, any slope would seem to level off.
        return None
    with iterate.evaluator.probing():
        slopes = iterate.evaluator.gradient(x)
        slopes = slopes - iterate.constraints.weighted_gradient(x, iterate.multipliers)
        height = _initial_height(iterate)
    room = np.inf if box is None else np.where(slopes > 0, x - box.lower, box.upper - x)
    decrease = np.abs(slopes) @ np.minimum(np.abs(x), room)
    # Once the terms are this large, the slopes may only seem to cancel.
    if not decrease + EPS * iterate.leverage <= LEVELLING_OFF * height:
        return None
    return levelling_off(iterate, Test.KKT)


def levelling_off(iterate: Iterate, test: Test) -> Finding:
    """Return the finding that the objective has an asymptote in the direction of the search."""
    finding = Finding(Verdict.PLATEAU, iterate.run)
    finding.is_fading, finding.tests = True, [test]
    finding.direction = unit(iterate.run.x - iterate.x0)
    return finding


def is_feasible_far_out(iterate: Iterate) -> bool:
    """Whether the constraints hold at a point that has left the range.

    The usual tolerances allow for an error in each variable. But in a product with a huge one, that
    error hides any violation. So either the constraints hold to the size of their own terms, or
    they do so once what is left of a variable that belongs at zero has been set to zero.
    """
    constraints, x, x0 = iterate.constraints, iterate.run.x, iterate.x0
    sizes = sizes_of(x0, x0)
    rounded = iterate.inside(np.where(np.abs(x) <= FEASIBLE * sizes, 0.0, x))
    for z, least in ((x, 0.0), (rounded, constraints.reaches(x0, sizes[None])[0])):
        terms = constraints.reaches(z, np.abs(z)[None])[0] + least
        allowed = ACCEPTABLE * np.nan_to_num(terms) + SIGNIFICANT * constraints.noise
        if (np.abs(constraints.excess(constraints.values(z))) <= allowed).all():
            return True
    return False


def judge_decayed_point(iterate: Iterate) -> Finding | None:
    """Return a plateau if an objective or its slopes have decayed to zero along an asymptote.

    Near zero the values keep all their digits down to underflow, so the profiles would end before
    they had shown their shape. They are followed in the units of the start instead.
    """
    if not _is_outward_bound(iterate).any():
        return None
    with iterate.evaluator.probing():
        height = _initial_height(iterate)
    if not min(abs(iterate.run.value), iterate.leverage) <= EPS * height:
        return None
    finding = judge_at_scale(iterate, height)
    return finding if finding.is_fading else None


def _is_outward_bound(iterate: Iterate) -> NDArray[np.bool_]:
    """Return which variables have grown, in a direction in which they have no bound."""
    x, box = iterate.run.x, iterate.evaluator.function.box
    has_room = True if box is None else np.isinf(np.where(x > 0, box.upper, box.lower))
    return (np.abs(x) > np.abs(iterate.x0)) & has_room


def _initial_height(iterate: Iterate) -> float:
    """Return the total reduction, or the objective's unit at the start, which may be infeasible."""
    x0, gradient = iterate.x0, np.empty_like(iterate.x0)
    descent = abs(iterate.evaluator.value_and_gradient(x0, gradient) - iterate.run.value)
    heights = np.array([descent, np.abs(gradient) @ sizes_of(x0, x0)])
    return float(heights[np.isfinite(heights)].max(initial=0.0))
