"""A *listing*: a straight-line scalar program (Wengert list) from an unrolled loop, as one node.

A node for each operation would cost microseconds to make, differentiate and schedule. Here they are
rows of an integer array. Their partial derivatives are array code, one group for each kind of
operation, and the reverse sweep is then a sparse triangular solve.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from talweg.graph.elementwise import chain
from talweg.graph.movement import broadcast_to, interleave, sliced, take
from talweg.graph.node import Node, Op


@dataclass(eq=False)
class Listing:
    """Row i computes register `inputs + i` by `ops[kinds[i]]`, from the registers `operands[i]`."""

    ops: list[Op]
    kinds: np.ndarray
    operands: np.ndarray
    is_number: np.ndarray
    """For each register, whether it is an input with respect to which no derivative is wanted."""


@dataclass(eq=False)
class Edges:
    """The edges `(weight, source, target)` of `out[target] += weights[weight] * out[source]`."""

    rows: np.ndarray

    @cached_property
    def transposed(self) -> "Edges":
        return Edges(self.rows[::-1, [0, 2, 1]].copy())


def unrolled(listing: Listing, inputs: Node) -> Node:
    """Return all the registers of `listing`, of which the first are `inputs`."""
    return inputs.graph.make(UNROLLED, (inputs,), (inputs.size + len(listing.kinds),), listing)


def propagate(weights: Node, seeds: Node, edges: Edges) -> Node:
    """Return `seeds` after each of `edges` has been applied in turn."""
    return seeds.graph.make(PROPAGATE, (weights, seeds), seeds.shape, edges)


def local_partials(registers: Node) -> tuple[Node, np.ndarray] | None:
    """Return the partial derivatives in a listing, and for each its result and operand register."""
    listing, first = registers.detail, registers.operands[0].size
    graph, partials, links, count = registers.graph, [], [], 0
    for kind, op in enumerate(listing.ops):
        of_kind = np.flatnonzero(listing.kinds == kind)
        for position, rule in enumerate(op.rules):
            rows = of_kind[~listing.is_number[listing.operands[of_kind, position]]]
            if rule is None or not len(rows):
                continue
            places = [*listing.operands[rows, : len(op.rules)].T, first + rows]
            partial = rule(*(take(registers, graph.node(place)) for place in places))
            partials.append(
                (slice(count, count + len(rows)), broadcast_to(graph.node(partial), rows.shape))
            )
            links.append(np.column_stack([places[-1], places[position]]))
            count += len(rows)
    return (interleave(0, partials), np.concatenate(links)) if links else None


def _unrolled_rule(registers: Node, cotangent: Node) -> Node:
    if (local := local_partials(registers)) is not None:
        partials, links = local
        edges = np.column_stack([np.arange(len(links)), links])
        last_first = np.argsort(-edges[:, 1], kind="stable")
        cotangent = propagate(partials, cotangent, Edges(edges[last_first]))
    return sliced(cotangent, 0, 0, registers.operands[0].size)


def _seeds_rule(node: Node, cotangent: Node) -> Node:
    return propagate(node.operands[0], cotangent, node.detail.transposed)


def _weights_rule(node: Node, cotangent: Node) -> Node:
    rows = node.detail.rows
    sources, targets = map(node.graph.node, rows[np.argsort(rows[:, 0]), 1:].T)
    return chain(take(_seeds_rule(node, cotangent), targets), take(node, sources))


UNROLLED = Op("unrolled", (_unrolled_rule,))
PROPAGATE = Op("propagate", (_weights_rule, _seeds_rule))
