"""Reformulations that make a nonlinear program smooth and sparse, by further variables and rows.

- A kink at u = 0 is split: u = p - n with p, n >= 0, so that |u| = p + n and max(u, 0) = p.
- A maximum over an axis becomes its epigraph, a variable t above all its elements.
- A Euclidean norm |u| is the least value of (|u|²/t + t)/2 over a radius t > 0, which is convex.
- A long sum that would fill the derivatives becomes a variable, defined by an equation.

The first three relax the problem. That is exact where the objective or a constraint pushes the
result down, as it does a convex kink. `pressures` measures this.
"""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from talweg.graph.elementwise import is_sum_of_squares
from talweg.graph.movement import (
    ASSEMBLE,
    LARGEST,
    SCATTER,
    TAKE,
    VIEW,
    broadcast_to,
    differences,
    flat,
    join,
    sliced,
    sum_to,
    view,
)
from talweg.graph.nested.bodies import substitute, with_operands
from talweg.graph.node import INPUT, Node, dependents
from talweg.graph.reverse import differentiated, pull_back

LONG_RUNNING_SUM, LONG_SUM = 48, 600
"""From so many terms, the triangle or square that a sum fills costs more than a variable for it."""

_LINEAR = ("add", "subtract", "negative")


class Lifted(NamedTuple):
    """The rows y after lifting, with the further rows at the end: first equations, then margins.

    The further `variables` are inputs that follow x in memory. `start` gives their tight values at
    x, and `is_signed` says for each whether it must not be negative. `splits` has each
    pair of p and n.
    """

    y: Node
    margins: int
    variables: list[Node]
    is_signed: list[bool]
    start: Node
    splits: list[tuple[Node, Node]]
    radii: list[Node]


class Switch(NamedTuple):
    """`where(gap > 0, above, below)`, whose branches depend on x only through one `argument`."""

    argument: Node
    threshold: Node
    above: Node
    below: Node

    def branch(self, branch: Node, at: Node) -> Node:
        return substitute([branch], {self.argument: at})[0]


def with_equal_numbers(y: Node, numbers: Sequence[float]) -> tuple[Node, tuple[int, ...]]:
    """Return y with one input for equal numbers, so that a kink written twice is one node.

    The result holds for all numbers with the same key, which is returned too.
    """
    inputs = [a for a in y.graph.nodes.values() if a.op is INPUT and a.detail[0] == "numbers"]
    firsts: dict[Hashable, Node] = {((), (0.0,)): y.graph.constant(0.0)}
    same = {
        a: firsts.setdefault((a.shape, tuple(numbers[a.detail[1] : a.detail[1] + a.size])), a)
        for a in inputs
    }
    merged = {a: first for a, first in same.items() if first is not a}
    sums = list(y.graph.running_sums.items())
    y, *new = substitute([y, *(a for total, (terms, _) in sums for a in (total, terms))], merged)
    for total, terms, (_, (_, axis)) in zip(new[::2], new[1::2], sums):
        y.graph.running_sums[total] = terms, axis
    return y, tuple(first.index for first in same.values())


def find_kinks(y: Node, x: Node) -> list[Node]:
    """Return the nodes of y that can be lifted, but for those that are only squared."""
    active, order = set(dependents([y], [x])), _reached(y, x, ())
    exposed = {a for node in order if node.op.name != "square" for a in node.operands} | {y}
    return [node for node in order if node in exposed and _is_kink(node, active)]


def find_sums(y: Node, x: Node, kinks: Collection[Node]) -> list[Node]:
    """Return the long running sums, and the long sums that are broadcast or used nonlinearly."""
    found, spreading, active = [], set[Node](), set(dependents([y], [x]))
    for node in reversed(_reached(y, x, node_sums := y.graph.running_sums)):
        operands = [a for a in differentiated(node) if a in active]
        terms = sum(a.size for a in operands) / node.size if node.op is ASSEMBLE else 0
        if node in node_sums:
            found += [node] * (node.shape[node_sums[node][1]] >= LONG_RUNNING_SUM)
        elif node in spreading and min(terms, x.size) >= LONG_SUM:
            found.append(node)
        elif node not in kinks:
            is_product = node.op.name in ("multiply", "chain")
            is_quotient = node.op.name == "divide" and node.operands[1] not in active
            is_affine = node.op.name in _LINEAR or is_product or is_quotient
            is_curved = node.op.elementwise and not is_affine
            is_wider = node.op.elementwise or node.op is VIEW
            spreading.update(
                a for a in operands
                if is_curved or node in spreading or (is_wider and a.size < node.size)
            )  # fmt: skip
    return found


def lift(y: Node, x: Node, chosen: Collection[Node]) -> Lifted:
    """Lift the `chosen` kinks, sums and levels of the vector y."""
    lifter = _Lifter(x)
    rows = flat(lifter.rewrite(y, chosen), *lifter.equations, *lifter.margins)
    starts: dict[Node, Node] = {}
    for variable, start in lifter.starts.items():
        starts[variable] = substitute([start], starts)[0]
    return Lifted(
        rows,
        sum(margin.size for margin in lifter.margins),
        list(starts),
        [variable not in lifter.free for variable in starts],
        flat(*starts.values()),
        list(lifter.splits.values()),
        lifter.radii,
    )


def pressures(y: Node, x: Node, kinks: Sequence[Node], weights: Node) -> tuple[Node, list[range]]:
    """Return how `weights @ y` rises as each element of each kink is loosened, as one vector.

    Then come the jump of each kink, if it is a discontinuous `where`, and the size of its values.
    The ranges say where each kink's elements lie. They are read from zeros that follow x.
    """
    lifter = _Loosener(x)
    loose = lifter.rewrite(y, kinks)
    slacks = list(lifter.starts)
    slopes = pull_back([(loose, weights)], slacks)
    parts = [slope or y.graph.constant(0.0, a.shape) for slope, a in zip(slopes, slacks)]
    active, jumps, sizes = set(dependents([y], [x])), [], []
    for kink in kinks:
        jump = y.graph.constant(0.0)
        if (switch := _as_switch(kink, active)) is not None:
            ends = [
                switch.branch(a, broadcast_to(switch.threshold, switch.argument.shape))
                for a in switch[2:]
            ]
            jump = sum_to(abs(ends[0] - ends[1]), ())
        jumps.append(jump)
        sizes.append(sum_to(abs(kink), ()))
    firsts = [lifter.slack_of[kink].detail[1] - x.size for kink in kinks]
    ranges = [range(at, at + lifter.slack_of[kink].size) for at, kink in zip(firsts, kinks)]
    return flat(*parts, *jumps, *sizes), ranges


def is_split(kink: Node) -> bool:
    """Whether a kink is lifted as a pair p, n, which can be held to one side."""
    return kink.op is not LARGEST and kink.op.name not in ("sqrt", "hypot")


def _is_kink(node: Node, active: set[Node]) -> bool:
    name = node.op.name
    if name == "sqrt":
        return is_sum_of_squares(node.operands[0])
    if name == "hypot":
        return all(a in active for a in node.operands)
    if name == "where":
        return _as_extreme(node) is not None or _as_switch(node, active) is not None
    return node.op is LARGEST or name in ("absolute", "maximum", "minimum")


def bare_condition(mask: Node) -> Node:
    """Return a condition without the tests `!= 0` that have turned it into a truth value."""
    while mask.op.name == "not_equal" and mask.operands[1].detail == 0:
        mask = mask.operands[0]
    return mask


def _compared(node: Node) -> tuple[Node, ...]:
    """Return the smaller and the larger side of the condition of a `where`, if it compares."""
    if node.op.name != "where":
        return ()
    condition = bare_condition(node.operands[0])
    return condition.operands if condition.op.name in ("less", "less_equal") else ()


def _as_extreme(node: Node) -> str | None:
    """Return "maximum" or "minimum" if a `where` picks one of the two sides that it compares."""
    sides, branches = _compared(node), node.operands[1:]
    return "minimum" if branches == sides else "maximum" if branches == sides[::-1] else None


def _as_switch(node: Node, active: set[Node]) -> Switch | None:
    sides = _compared(node)
    if len(sides) != 2 or (sides[0] in active) == (sides[1] in active) or _as_extreme(node):
        return None
    branches = node.operands[1:]
    switch = (
        Switch(*sides, *branches[::-1]) if sides[0] in active else Switch(*sides[::-1], *branches)
    )
    worklist, seen = list(branches), {switch.argument}
    while worklist:
        if (inner := worklist.pop()) in active and inner not in seen:
            if not inner.op.elementwise:
                return None
            seen.add(inner)
            worklist += inner.operands
    return switch if switch.argument.shape == node.shape else None


def _operands(node: Node, active: set[Node], sums: Collection[Node]) -> Sequence[Node]:
    """Return the operands through which lifting goes on.

    Conditions keep their values as they are, and so do the branches that they choose between.
    """
    if node in sums and node in node.graph.running_sums:
        return node.graph.running_sums[node][:1]
    if node.op.name == "where" and node.operands[0] in active and not _as_extreme(node):
        return (switch.argument,) if (switch := _as_switch(node, active)) else ()
    is_plain = node.op.elementwise or node.op in (VIEW, ASSEMBLE, TAKE, SCATTER, LARGEST)
    has_own_value = node.op.has_value_operand
    return (
        differentiated(node) if (is_plain or node.op.name == "matmul") and not has_own_value else ()
    )


def _reached(y: Node, x: Node, sums: Collection[Node]) -> list[Node]:
    """Return the active nodes that lifting reaches from y, operands first."""
    order, found = dependents([y], [x]), {y}
    active = set(order)
    for node in reversed(order):
        if node in found:
            found.update(_operands(node, active, sums))
    return [node for node in order if node in found]


class _Lifter:
    def __init__(self, x: Node) -> None:
        self.x, self._next = x, x.size
        self.starts: dict[Node, Node] = {}
        self.free: set[Node] = set()
        self.splits: dict[Node, tuple[Node, Node]] = {}
        self.equations: list[Node] = []
        self.margins: list[Node] = []
        self.radii: list[Node] = []

    def rewrite(self, y: Node, chosen: Collection[Node]) -> Node:
        active, new = set(dependents([y], [self.x])), dict[Node, Node]()
        for node in _reached(y, self.x, chosen):
            inner = {a: new.get(a, a) for a in _operands(node, active, chosen)}
            if node in chosen:
                new[node] = broadcast_to(self._lift(node, active, inner), node.shape)
            elif (switch := _as_switch(node, active)) is not None:
                new[node] = switch.branch(node, inner[switch.argument])
            else:
                new[node] = with_operands(node, [inner.get(a, a) for a in node.operands])
        return new.get(y, y)

    def _lift(self, node: Node, active: set[Node], inner: Mapping[Node, Node]) -> Node:
        name, operands = node.op.name, [inner.get(a, a) for a in node.operands]
        if (switch := _as_switch(node, active)) is not None:
            edge = broadcast_to(switch.threshold, node.shape)
            p, n = self.split(node, inner[switch.argument], switch.threshold)
            below = switch.branch(switch.below, edge - n) - switch.branch(switch.below, edge)
            return switch.branch(switch.above, edge + p) + below
        if name == "where":
            name, operands = _as_extreme(node) or "", operands[1:]
        if name == "absolute":
            return np.add(*self.split(node, operands[0], node.graph.constant(0.0)))
        if name in ("maximum", "minimum"):
            a, b = sorted(operands, key=lambda operand: not operand.varies)
            p, n = self.split(node, a, b)
            return b + p if name == "maximum" else b - n
        if node.op is TAKE:  # The level of a tail (see `graph.tails`).
            return self.variable(node, is_free=True)
        if node in node.graph.running_sums:
            terms, axis = node.graph.running_sums[node]
            total = self.variable(node, is_free=True)
            steps = join(axis, sliced(total, axis, 0, 1), differences(total, axis))
            self.equations.append(steps - inner[terms])
            return total
        tight = with_operands(node, operands)
        if node.op is ASSEMBLE:
            self.equations.append((total := self.variable(node, is_free=True)) - tight)
            return total
        return self.epigraph(node, tight)

    def variable(self, start: Node, is_free: bool = False) -> Node:
        variable = start.graph.input(("x", self._next), start.shape)
        self.starts[variable], self._next = start, self._next + start.size
        if is_free:
            self.free.add(variable)
        return variable

    def split(self, kink: Node, a: Node, b: Node) -> tuple[Node, Node]:
        """Return the positive and the negative part of a - b."""
        gap = a - b
        is_negated = gap.op.name == "negative"
        if (gap := gap.operands[0] if is_negated else gap) not in self.splits:
            self.splits[gap] = self.parts(gap)
        p, n = self.splits[gap]
        return (n, p) if is_negated else (p, n)

    def parts(self, gap: Node) -> tuple[Node, Node]:
        p, n = self.variable(np.maximum(gap, 0.0)), self.variable(np.maximum(-gap, 0.0))
        self.equations.append(gap - p + n)
        return p, n

    def epigraph(self, kink: Node, tight: Node) -> Node:
        t, (a, *others) = self.variable(tight, is_free=kink.op is LARGEST), tight.operands
        if kink.op is LARGEST:
            self.margins.append(view(t, a.shape, kink.detail[0]) - a)
            return t
        self.radii.append(t)
        return ((a * a + others[0] * others[0] if others else a) / t + t) / 2


class _Loosener(_Lifter):
    """Lifts each kink to its tight value plus a slack, and adds no rows."""

    def __init__(self, x: Node) -> None:
        super().__init__(x)
        self.slack_of: dict[Node, Node] = {}
        self._slack_of_part: dict[Node, Node] = {}

    def split(self, kink: Node, a: Node, b: Node) -> tuple[Node, Node]:
        p, n = super().split(kink, a, b)
        self.slack_of[kink] = self._slack_of_part[p]
        return p, n

    def parts(self, gap: Node) -> tuple[Node, Node]:
        slack = self.variable(gap)
        p, n = np.maximum(gap, 0.0) + slack, np.maximum(-gap, 0.0) + slack
        self._slack_of_part[p] = self._slack_of_part[n] = slack
        return p, n

    def epigraph(self, kink: Node, tight: Node) -> Node:
        self.slack_of[kink] = self.variable(tight)
        return tight + self.slack_of[kink]
