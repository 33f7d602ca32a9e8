"""The root x of G(x, p) = 0, differentiated by the implicit function theorem.

dx = -(∂G/∂x)⁻¹ ∂G/∂p dp, whatever iteration has found x.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum

from talweg.graph import linalg
from talweg.graph.forward import Tangents, or_zero, push_forward, unit_tangents
from talweg.graph.movement import VIEW, reshape, strides_of
from talweg.graph.nested.bodies import Body, Bound, close, nest, report, substitute
from talweg.graph.node import Node, Op, Shape, dependents, results_of
from talweg.graph.reverse import pull_back


class RootMethod(IntEnum):
    """How to search. It follows the user's solver, so as to find the same one of several roots."""

    BRENT = 0  # from the two ends of a bracket
    DAMPED = 1  # Newton's method with backtracking
    NEWTON = 2
    SECANT = 3  # from two starts


@dataclass(eq=False, frozen=True)
class Root:
    """The body takes the vector x, and gives a status, G, and ∂G/∂x transposed or as a diagonal.

    The node's first operand holds the points from which the method starts.
    """

    body: Body
    method: RootMethod

    @property
    def shapes(self) -> list[Shape]:
        return [(), self.body.arguments[0].shape]


def find_root(x: Node, status: Node, residual: Node, start: Node, method: RootMethod) -> Node:
    """Return the value of the placeholder x, a vector, at which `residual` is zero."""
    n = x.size
    if all(_keeps_elements_apart(node, n) for node in dependents([residual], [x])[1:]):
        (slopes,) = push_forward([residual], {x: x.graph.constant(1.0, (1, n))})
        jacobian = reshape(or_zero(slopes, residual, 1), (n,))
    else:
        jacobian = or_zero(push_forward([residual], {x: unit_tangents([x])[0]})[0], residual, n)
    body, captured = close([x], [status, residual, jacobian])
    status, root = nest(ROOT, [start, *captured], Root(body, method))
    report(status)
    return root


def _keeps_elements_apart(node: Node, n: int) -> bool:
    is_reshape = node.op is VIEW and node.detail == (0, strides_of(node.shape))
    return n == 1 or (node.size == n and (node.op.elementwise or is_reshape))


def _at_root(node: Node) -> Bound:
    body = node.detail.body
    return body.captures(node.operands) | {body.arguments[0]: results_of(node)[1]}


def _solve(node: Node, rows: Node, transposed: bool) -> Node:
    (jacobian,) = substitute(node.detail.body.results[2:], _at_root(node))
    return rows / jacobian if jacobian.ndim == 1 else linalg.solve(jacobian, rows, not transposed)


def _push(node: Node, tangents: Tangents) -> Tangents:
    body = node.detail.body
    (change,) = push_forward(body.results[1:2], body.captures(tangents))
    return [None, change and -_solve(node, substitute([change], _at_root(node))[0], False)]


def _pull(
    node: Node, cotangents: Mapping[int, Node], is_active: Sequence[bool], inputs: Sequence[Node]
) -> list[tuple[Node, Node]]:
    body, bound = node.detail.body, _at_root(node)
    residual, sources = body.results[1], [a for a, on in body.captures(is_active).items() if on]
    if not sources:
        return []
    rows = -_solve(node, reshape(cotangents[1], (1, residual.size)), True)
    terms = pull_back([(residual, reshape(rows, residual.shape))], sources)
    return [(bound[a], *substitute([term], bound)) for a, term in zip(sources, terms) if term]  # type: ignore[misc]


ROOT = Op("root", push=_push, pull=_pull)
