"""Loops that run until something is small, and whose start may already pass that test.

The value is then right without a turn, but its derivative is that of the first guess: Kepler's
equation from E = M at an eccentricity of 0 would not depend on the eccentricity. So the test is
made to fail in the first turn, and where derivatives are carried, until they have converged too.
That changes the value by about the tolerance. If it does more, the loop declines the point.
"""

import math
from collections.abc import Sequence

import numpy as np

from talweg.graph.elementwise import where
from talweg.graph.movement import max_to, sum_to
from talweg.graph.nested.bodies import ADAPTIVE_PRECISION, BodyStatus, substitute, with_operands
from talweg.graph.nested.scan import Carry, moved_by_parameters
from talweg.graph.node import Node, ancestors, dependents

_LOOSEST = 1e-4
"""A larger bound is taken for a threshold of the model, and not for a tolerance."""
_FIRST, _AFTER_FORCED, _LATER, _SECOND = 0.0, 1.0, 2.0, 3.0
"""The phases. One of -k means that k turns have been forced, and that another is to be."""
_MOST_FORCED = 1000  # An iteration that gains less than 2.5% in a turn would need more.


def with_one_turn(
    carries: Sequence[Carry], status: Node, has_left: Node
) -> tuple[list[Carry], Node, Node]:
    """Return a loop that makes a turn before it counts as converged.

    If that changes anything, it has one more carry, the last, for `until_settled`.
    """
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
            # From an error that starts as 1 or infinity, a loop takes a turn to see that it is 0.
            is_due = (phase <= _FIRST) + np.equal(phase, _SECOND) * np.equal(error, 0)
            is_forced = is_due * (bound > 0) * (bound <= _LOOSEST) * (error >= 0)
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
    was_forced = np.not_equal(phase, _FIRST) * (phase < _LATER)
    declines = (was_forced > has_left) + (phase < -_MOST_FORCED)
    for carry, forced_carry in zip(carries, forced_carries):
        if forced_carry.next is not carry.next:
            declines += _differs(forced_carry.next, carry.next)
    status = where(declines, BodyStatus.DECLINED.value, status)
    unforced = where(np.equal(phase, _FIRST), _SECOND, _LATER)
    following = where(has_left > leaves, _AFTER_FORCED, unforced)
    return [*forced_carries, Carry(phase, graph.constant(_FIRST), following)], status, leaves


def until_settled(phase: Carry, tangents: Sequence[Carry]) -> Carry:
    """Return the phase of a loop that forces turns for as long as these tangents change."""
    changes = phase.next.graph.constant(0.0)
    for now, _, following in tangents:
        change, size = (max_to(abs(a), ()) for a in (following - now, following))
        changes += change > ADAPTIVE_PRECISION * np.maximum(size, 1.0)
    goes_on = np.equal(phase.next, _AFTER_FORCED) * changes
    return phase._replace(
        next=where(goes_on, np.minimum(phase.placeholder, _FIRST) - 1, phase.next)
    )


def _differs(forced: Node, written: Node) -> Node:
    """Count the elements that a forced turn moves by more than any tolerance would."""
    is_near = abs(forced - written) <= _LOOSEST * np.maximum(abs(written), 1.0)
    is_same = np.equal(forced, written) + np.isnan(written)
    return sum_to(np.equal(is_near + is_same, 0), ())
