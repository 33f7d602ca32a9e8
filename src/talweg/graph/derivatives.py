"""Gradients, and products with Jacobians and Hessians.

Jacobian-vector and Hessian-vector products apply the reverse sweep twice. Through loops and
solvers they use forward mode, which needs no record of the steps.
"""

from talweg.graph.forward import push_forward
from talweg.graph.movement import reshape
from talweg.graph.nested.bodies import without_repeats
from talweg.graph.node import Node
from talweg.graph.reverse import pull_back


def times_jacobian(y: Node, x: Node, weights: Node) -> Node:
    """Return the vector-Jacobian product `weights @ dy/dx`. `weights` is shaped like y."""
    return pull_back([(y, weights)], [x])[0] or x.graph.constant(0.0, x.shape)


def gradient(y: Node, x: Node) -> Node:
    """Return the gradient of the scalar y."""
    return times_jacobian(y, x, y.graph.constant(1.0))


def jacobian_times(y: Node, x: Node, v: Node) -> Node:
    """Return the Jacobian-vector product `dy/dx @ v`."""
    if y.graph.is_nested:
        (tangent,) = push_forward([y], {x: reshape(v, (1, *x.shape))})
        return reshape(tangent, y.shape) if tangent else y.graph.constant(0.0, y.shape)
    weights = y.graph.input(("weights", y), y.shape)  # The result no longer depends on them.
    return times_jacobian(times_jacobian(y, x, weights), weights, v)


def hessian_times(y: Node, x: Node, v: Node) -> Node:
    """Return the Hessian of the scalar y times v."""
    if y.graph.is_nested:
        return jacobian_times(without_repeats([gradient(y, x)])[0], x, v)
    return times_jacobian(gradient(y, x), x, v)
