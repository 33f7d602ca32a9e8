"""Discontinuities in a right-hand side, turned into the modes of a hybrid system.

Each comparison or rounding of something that changes with time is replaced by a *mode*, which the
integrator holds fixed during a step, so that it sees a smooth function. A mode is right for as
long as its *switching function* is not negative.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from talweg.graph.elementwise import where
from talweg.graph.nested.bodies import substitute, with_operands
from talweg.graph.node import CONSTANT, Node, dependents


class Switch(NamedTuple):
    """The placeholder of a mode, its right value, and its switching function."""

    mode: Node
    value: Node
    margin: Node


def _between(x: Node, low: Node, high: Node) -> Node:
    return (x - low) * (high - x)


_MARGINS: dict[str, Callable[..., Node]] = {
    "less": lambda mode, a, b: where(mode, b - a, a - b),
    "less_equal": lambda mode, a, b: where(mode, b - a, a - b),
    "sign": lambda mode, x: where(np.equal(mode, 0), -abs(x), mode * x),
    "floor": lambda mode, x: _between(x, mode, mode + 1),
    "ceil": lambda mode, x: _between(x, mode - 1, mode),
    "rint": lambda mode, x: _between(x, mode - 0.5, mode + 0.5),
    "trunc": lambda mode, x: _between(x, mode - (mode <= 0), mode + (mode >= 0)),
}
_COMPOSED: dict[str, Callable[..., Node]] = {
    "floor_divide": lambda a, b: np.floor(a / b),
    "remainder": lambda a, b: a - b * np.floor(a / b),
    "fmod": lambda a, b: a - b * np.trunc(a / b),
    "absolute": lambda x: where(x < 0, -x, x),
    "maximum": lambda a, b: where(a < b, b, a),
    "minimum": lambda a, b: where(b < a, b, a),
    "copysign": lambda a, b: where(np.equal(a < 0, b < 0), a, -a),
}
"""The other operations that jump, and those whose derivatives do, in terms of those above."""


def with_modes(
    slope: Node, status: Node, variables: Sequence[Node]
) -> tuple[Node, Node, list[Switch]]:
    """Return `slope` and `status` with a mode for each jump in `variables`, and the switches."""
    if composed := set(_jumps(slope, variables, _COMPOSED)):
        plain: dict[Node, Node] = {}
        for node in dependents([slope], composed):
            operands = [plain.get(a, a) for a in node.operands]
            build = _COMPOSED[node.op.name] if node in composed else None
            plain[node] = build(*operands) if build else with_operands(node, operands)
        slope, status = plain[slope], *substitute([status], plain)
    jumps = _jumps(slope, variables, _MARGINS)
    modes = {node: slope.graph.placeholder(node.shape) for node in jumps}
    margins = [_MARGINS[node.op.name](modes[node], *node.operands) for node in jumps]
    slope, status, *margins = substitute([slope, status, *margins], modes)
    return slope, status, list(map(Switch, modes.values(), jumps, margins))


def event_switch(event: Node, direction: float) -> Switch:
    """Return the switch whose mode says that `event` is above zero.

    Zero itself counts as the side from which a crossing in this `direction` sets out.
    """
    mode = event.graph.placeholder()
    return Switch(mode, event >= 0 if direction < 0 else event > 0, where(mode, event, -event))


def _jumps(slope: Node, variables: Sequence[Node], table: dict[str, Any]) -> list[Node]:
    order, read = dependents([slope], variables), {slope}
    for node in reversed(order):
        if node in read:  # A value operand may branch, but stands for a smooth function.
            read.update(node.operands[: -1 if node.op.has_value_operand else None])
    return [node for node in order if node in read and node.op.name in table and _can_flip(node)]


def _can_flip(node: Node) -> bool:
    return not any(a.op is CONSTANT and math.isinf(a.detail) for a in node.operands)
