"""Loops that run until something is small, and whose start may already pass that test.

The value is then right without a turn, but its derivative is that of the first guess: Kepler's
equation from E = M at an eccentricity of 0 would not depend on the eccentricity. So the test is
made to fail in the first turn, which changes the value by no more than the tolerance.
"""

import math
from collections.abc import Sequence

import numpy as np

from talweg.graph.elementwise import where
from talweg.graph.nested.bodies import BodyStatus, substitute, with_operands
from talweg.graph.nested.scan import Carry, moved_by_parameters
from talweg.graph.node import Node, ancestors, dependents

_LOOSEST = 1e-4
"""A larger bound is taken for a threshold of the model, and not for a tolerance."""
_FIRST, _AFTER_FORCED, _LATER = 0.0, 1.0, 2.0


def with_one_turn(
    carries: Sequence[Carry], status: Node, has_left: Node
) -> tuple[list[Carry], Node, Node]:
    """Return a loop that makes a turn before it counts as converged. It may have one more carry."""
    placeholders = [carry.placeholder for carry in carries]
    inside = dependents([has_left, *(carry.next for carry in carries)], placeholders)
    moved = moved_by_parameters(inside, carries, [c for c in carries if c.first.varies])
    graph, errors = status.graph, moved.intersection(inside)
    phase, failing = graph.placeholder(), {}
    for test in ancestors([has_left], min(a.index for a in placeholders)):
        if test.op.name not in ("less", "less_equal") or errors.isdisjoint(test.operands):
            continue
        error, bound = sorted(test.operands, key=lambda a: a not in errors)
        if not bound.varies and not bound.shape:
            is_forced = np.equal(phase, _FIRST) * (bound > 0) * (bound <= _LOOSEST) * (error >= 0)
            forced = where(is_forced, math.inf, error)
            failing[test] = with_operands(
                test, [forced if a is error else a for a in test.operands]
            )
    if not failing:
        return list(carries), status, has_left
    leaves, *nexts = substitute([has_left, *(carry.next for carry in carries)], failing)
    forced_carries = [  # A counter must not count the turn.
        carry._replace(next=following) if carry.next in moved else carry
        for carry, following in zip(carries, nexts)
    ]
    following = where(has_left > leaves, _AFTER_FORCED, _LATER)
    was_no_tolerance = np.equal(phase, _AFTER_FORCED) > has_left
    status = where(was_no_tolerance, BodyStatus.DECLINED.value, status)
    return [*forced_carries, Carry(phase, graph.constant(_FIRST), following)], status, leaves
