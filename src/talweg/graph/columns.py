"""Sparse forward mode: the columns of a Jacobian as nodes, without the structural zeros."""

import numpy as np

from talweg.graph.derivatives import jacobian_times
from talweg.graph.elementwise import chain
from talweg.graph.forward import lane, push_forward, unit_tangents
from talweg.graph.movement import ASSEMBLE, VIEW, Part, assemble, broadcast_to, view
from talweg.graph.node import Node, dependents

Columns = dict[int, Node]
"""The derivative with respect to each element of x that a node depends on, up to broadcasting."""


def columns(outputs: list[Node], x: Node) -> list[Columns]:
    """Return the columns of the Jacobian of each of `outputs` with respect to the flat vector x."""
    if x.graph.is_nested:  # One solve then serves all columns.
        tangents = push_forward(outputs, {x: unit_tangents([x])[0]})
        return [{j: lane(t, j) for j in range(x.size)} if t else {} for t in tangents]
    order = dependents(outputs, [x])[1:]
    known = {x: {j: x.graph.node(unit) for j, unit in enumerate(np.eye(x.size))}}
    if not all(node.op.elementwise or node.op in (VIEW, ASSEMBLE) for node in order):
        # The other operations have only reverse-mode rules.
        return [{j: jacobian_times(y, x, unit) for j, unit in known[x].items()} for y in outputs]
    for node in order:
        operands = [known.get(operand, {}) for operand in node.operands]
        if node.op is VIEW and node.operands[0] is x:
            known[node] = _of_variables(node)
        elif node.op is VIEW:
            whole = node.operands[0].shape
            known[node] = {
                j: view(broadcast_to(column, whole), node.shape, node.detail)
                for j, column in operands[0].items()
            }
        elif node.op is ASSEMBLE:
            known[node] = _of_assembly(node, operands)
        else:
            known[node] = _of_elementwise(node, operands)
    return [known.get(y, {}) for y in outputs]


def _of_variables(node: Node) -> Columns:
    """Return the columns of a view of x, which are ones and zeros."""
    offset, strides = node.detail
    axes = np.indices(node.shape, sparse=True)
    chosen = np.asarray(
        sum((stride * axis for stride, axis in zip(strides, axes) if stride), offset)
    )
    return {j: node.graph.node(chosen == j) for j in np.unique(chosen).tolist()}


def _of_assembly(node: Node, operands: list[Columns]) -> Columns:
    parts: dict[int, list[Part]] = {}
    for operand, place, own in zip(node.operands, node.detail, operands):
        for j, column in own.items():
            parts.setdefault(j, []).append(Part(broadcast_to(column, operand.shape), place))
    return {j: assemble(node.shape, pieces) for j, pieces in parts.items()}


def _of_elementwise(node: Node, operands: list[Columns]) -> Columns:
    rules, result = node.op.rules, Columns()
    for rule, own in zip(rules, operands):
        if rule is not None and own:
            partial = node.graph.node(rule(*node.operands[: len(rules)], node))
            for j, column in own.items():
                term = chain(column, partial)
                result[j] = result[j] + term if j in result else term
    return result
