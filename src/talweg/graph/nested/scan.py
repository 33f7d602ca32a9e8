"""Loops with a carried state. Both modes of differentiation turn a scan into other scans."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from talweg.graph.forward import Tangents, lanes_of, or_zero, pull_by_pushing, push_forward
from talweg.graph.movement import transpose
from talweg.graph.nested.bodies import UNBOUND, Body, Bound, close, extend, nest
from talweg.graph.node import Node, Op, Shape, ancestors
from talweg.graph.reverse import pull_back, reached_by


class Carry(NamedTuple):
    """A loop-carried value: its placeholder, what it is at first, and what a turn makes of it."""

    placeholder: Node
    first: Node
    next: Node


class Item(NamedTuple):
    """A placeholder that is one of the `rows` in each turn."""

    placeholder: Node
    rows: Node


class Scanned(NamedTuple):
    """The results of a scan: the last carries, and a row of each emitted value for every turn."""

    status: Node
    finals: list[Node]
    stacks: list[Node]


@dataclass(eq=False, frozen=True)
class Scan:
    """The body takes the carries and the items, and gives a status, carries and emitted values.

    The node's operands are the first carries and the items' rows. The loop ends at any status but
    OK. If it `exits` by FINISHED, `turns` is only a limit, and nothing is itemised or emitted.
    """

    body: Body
    carries: int
    turns: int
    backwards: bool = False
    exits: bool = False
    settles: Callable[[Carry, Sequence[Carry]], Carry] | None = None
    """Adapts the last carry to the tangents that join the loop. See `convergence`."""

    @property
    def shapes(self) -> list[Shape]:
        kept, emitted = self.split(self.body.results)[1:]
        return [(), *(a.shape for a in kept), *((self.turns, *a.shape) for a in emitted)]

    def split(self, results: Sequence[Any]) -> tuple[Any, list[Any], list[Any]]:
        return results[0], list(results[1 : 1 + self.carries]), list(results[1 + self.carries :])


def scan(
    turns: int,
    status: Node,
    carries: Sequence[Carry],
    items: Sequence[Item],
    emitted: Sequence[Node],
    bound: Bound = UNBOUND,
    **kind: Any,
) -> Scanned:
    """Return the results of a loop. `kind` holds the last fields of `Scan`."""
    results = [status, *(carry.next for carry in carries), *emitted]
    arguments = [a for a, *_ in (*carries, *items)] or [status.graph.placeholder()]
    body, captured = close(arguments, results, bound)
    used = set(ancestors(body.results))
    items = [item for item in items if item.placeholder in used]
    body = replace(body, arguments=tuple(a for a, *_ in (*carries, *items)))
    operands = [*(carry.first for carry in carries), *(item.rows for item in items), *captured]
    loop = Scan(body, len(carries), turns, **kind)
    return Scanned(*loop.split(nest(SCAN, operands, loop)))


def _parts(node: Node) -> tuple[list[Carry], list[Item]]:
    loop: Scan = node.detail
    count, arguments = loop.carries, loop.body.arguments
    carries = map(Carry, arguments[:count], node.operands, loop.body.results[1:])
    return list(carries), list(map(Item, arguments[count:], node.operands[count:]))


def reached_by_derivatives(
    active: set[Node], order: list[Node], carries: Sequence[Carry]
) -> set[Node]:
    """Return `active` with the nodes of a body, in `order`, that derivatives reach in any turn."""
    while True:
        active = reached_by(active, order)
        if not (more := {c.placeholder for c in carries if c.next in active} - active):
            return active
        active |= more


def moved_by_parameters(
    inside: list[Node], carries: Sequence[Carry], starting: Sequence[Carry] = ()
) -> set[Node]:
    """Return the nodes that derivatives reach from outside a body, or through `starting`."""
    outside = {a for node in inside for a in node.operands if a.varies}.difference(inside)
    return reached_by_derivatives(outside | {c.placeholder for c in starting}, inside, carries)


def _active(node: Node, is_active: Sequence[bool]) -> set[Node]:
    body = node.detail.body
    active = {a for a, flag in zip((*body.arguments, *body.captured), is_active) if flag}
    return reached_by_derivatives(active, ancestors(body.results), _parts(node)[0])


def _swapped(a: Node) -> Node:
    """Exchange the axes of turns and of lanes."""
    return transpose(a, (1, 0, *range(2, a.ndim)))


def _push(node: Node, tangents: Tangents) -> Tangents:
    loop, graph, lanes = node.detail, node.graph, lanes_of(tangents)
    (carries, items), (status, _, emitted) = _parts(node), loop.split(loop.body.results)
    active = _active(node, [tangent is not None for tangent in tangents])
    own = [a for a in loop.body.arguments if a in active]
    seeds = {a: graph.placeholder((lanes, *a.shape)) for a in own}
    pushed = push_forward(loop.body.results, loop.body.captures(tangents) | seeds)
    _, of_next, of_emitted = loop.split(pushed)
    more_carries = [
        Carry(seeds[a], or_zero(first, a, lanes), or_zero(following, a, lanes))
        for (a, *_), first, following in zip(carries, tangents, of_next)
        if a in active
    ]
    of_rows = zip(items, tangents[len(carries) :])
    more_items = [Item(seeds[item.placeholder], _swapped(t)) for item, t in of_rows if t]
    place = len(carries) - (loop.settles is not None)
    last = [loop.settles(carries[-1], more_carries)] if loop.settles else []
    both = scan(
        loop.turns,
        status,
        carries[:place] + more_carries + last,
        items + more_items,
        emitted + [tangent for tangent in of_emitted if tangent],
        loop.body.captures(node.operands),
        backwards=loop.backwards,
        exits=loop.exits,
        settles=loop.settles,
    )
    count, finals, stacks = len(emitted), both.finals, both.stacks
    own_finals = finals[:place] + finals[place + len(more_carries) :]
    extend(node, both.status, [both.status, *own_finals, *stacks[:count]])
    more_finals, more_stacks = iter(finals[place:]), iter(stacks[count:])
    return [
        None,
        *(next(more_finals) if carry.placeholder in active else None for carry in carries),
        *(tangent and _swapped(next(more_stacks)) for tangent in of_emitted),
    ]


def _pull(
    node: Node, cotangents: Mapping[int, Node], is_active: Sequence[bool], inputs: Sequence[Node]
) -> list[tuple[Node, Node]]:
    """Run the adjoint of each turn, last first. It computes the turn again from its carries."""
    loop, graph = node.detail, node.graph
    if loop.exits:  # The number of turns is unknown, so there is no room for their carries.
        return pull_by_pushing(node, cotangents, is_active, inputs)
    body, (carries, items), active = loop.body, _parts(node), _active(node, is_active)
    operand_of = dict(zip((*body.arguments, *body.captured), node.operands))
    adjoints = {i: graph.placeholder(body.results[i].shape) for i in cotangents if i > len(carries)}
    more_items = [Item(adjoint, cotangents[i]) for i, adjoint in adjoints.items()]
    carried = {c.placeholder: i for i, c in enumerate(carries, 1) if c.placeholder in active}
    adjoints |= {i: graph.placeholder(a.shape) for a, i in carried.items()}
    sources = [a for a in operand_of if a in active]
    seeds = [(body.results[i], adjoint) for i, adjoint in adjoints.items()]
    terms = dict(zip(sources, pull_back(seeds, sources)))

    def zero(a: Node) -> Node:
        return graph.constant(0.0, a.shape)

    back = {
        a: Carry(adjoints[i], cotangents.get(i, zero(a)), terms[a] or zero(a))
        for a, i in carried.items()
    }
    for a in body.captured:
        if term := terms.get(a):
            back[a] = Carry(total := graph.placeholder(a.shape), zero(a), total + term)
    per_turn = {a: term for a, _ in items if (term := terms.get(a))}
    outputs = [*(carry.next for carry in back.values()), *per_turn.values()]
    if not outputs:
        return []
    read = set(ancestors(outputs))
    history = _history(node, [a for a, *_ in carries if a in read])
    _, finals, stacks = scan(
        loop.turns,
        graph.constant(0.0),
        list(back.values()),
        history + items + more_items,
        list(per_turn.values()),
        body.captures(node.operands),
        backwards=not loop.backwards,
    )
    return [(operand_of[a], term) for a, term in zip([*back, *per_turn], finals + stacks)]


def _history(node: Node, carries: list[Node]) -> list[Item]:
    """Return the values that these carries have in each turn, from an extension of the scan."""
    results = node.detail.body.results
    longer = (*results, *(a for a in carries if a not in results[1 + node.detail.carries :]))
    loop = node.detail
    if len(longer) > len(results):
        if (key := ("history", loop, longer)) not in node.graph.memo:
            node.graph.memo[key] = replace(loop, body=replace(loop.body, results=longer))
        loop = node.graph.memo[key]
    outputs = nest(SCAN, node.operands, loop)
    if loop is not node.detail:
        extend(node, outputs[0], outputs[: len(results)])
    return [Item(a, outputs[longer.index(a, 1 + loop.carries)]) for a in carries]


SCAN = Op("scan", push=_push, pull=_pull)
