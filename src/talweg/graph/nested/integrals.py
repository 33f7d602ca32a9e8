"""Definite integrals, differentiated under the integral sign.

Each is first mapped to the unit interval. Limits that move are then parameters of the integrand,
and Leibniz's rule has no boundary terms, which would be infinite at a singular end.
"""

import math
from dataclasses import dataclass

from talweg.graph.forward import Tangents, pull_by_pushing, push_forward
from talweg.graph.movement import flat, reshape, sliced
from talweg.graph.nested import ode
from talweg.graph.nested.bodies import Body, close, extend, nest, report, substitute
from talweg.graph.nested.switches import with_modes
from talweg.graph.node import CONSTANT, INPUT, Node, Op, Shape, ancestors

_MARGIN = 1e-14
"""Of the unit interval, which an ODE leaves out at each end, where the integrand may be NaN."""


@dataclass(eq=False, frozen=True)
class Integral:
    """The body takes u in (0, 1), and gives a status and a vector.

    Its first `values` elements are the integrand, and the others are derivatives.
    """

    body: Body
    values: int

    @property
    def shapes(self) -> list[Shape]:
        return [(), self.body.results[1].shape]


def integrate(x: Node, status: Node, integrand: Node, low: Node, high: Node) -> Node:
    """Return the integral over the placeholder x. An infinite limit must be a constant."""
    graph, u = x.graph, x.graph.placeholder()
    place, stretch = _from_unit_interval(u, low, high)
    status, values = substitute([status, flat(integrand)], {x: place})
    values *= stretch
    margins = [switch.margin for switch in with_modes(values, status, [u])[2]]
    if any(a.op is INPUT and a.varies and a.index < u.index for a in ancestors(margins)):
        # A jump that moves adds a term to the derivative, which the ODE's switches account for.
        settings = graph.node([ode.TOLERANCE / 10, math.inf, math.inf])
        zeros, end = graph.constant(0.0, values.shape), graph.constant(1 - _MARGIN, (1,))
        operands = zeros, graph.constant(_MARGIN), end, settings
        total = ode.integrate(u, graph.placeholder(values.shape), status, values, operands).states
    else:
        body, captured = close([u], [status, values])
        status, total = nest(INTEGRAL, captured, Integral(body, values.size))
        report(status)
    return reshape(total, integrand.shape)


def _from_unit_interval(u: Node, low: Node, high: Node) -> tuple[Node, Node]:
    """Return x(u), and the factor that turns an integral over u into one from `low` to `high`."""
    down, up = (_infinity(limit) for limit in (low, high))
    if not (down or up):
        return low + (high - low) * u, high - low
    if down and up:
        width = u * (1 - u)
        return (u - 0.5) / width, (up - down) / 2 * (0.5 - width) / width**2
    end, side = (low, up) if up else (high, down)
    return end + side * (1 - u) / u, (up - down) / u**2


def _infinity(limit: Node) -> float:
    is_infinite = limit.op is CONSTANT and math.isinf(limit.detail)
    return math.copysign(1.0, limit.detail) if is_infinite else 0.0


def _push(node: Node, tangents: Tangents) -> Tangents:
    body, (status, values) = node.detail.body, node.detail.body.results
    if (tangent := push_forward([values], body.captures(tangents))[0]) is None:
        return [None, None]
    results = [status, flat(values, tangent)]
    joint, captured = close(body.arguments, results, body.captures(node.operands))
    status, both = nest(INTEGRAL, captured, Integral(joint, node.detail.values))
    extend(node, status, [status, sliced(both, 0, 0, values.size)])
    return [None, reshape(sliced(both, 0, values.size, None), tangent.shape)]


INTEGRAL = Op("integral", push=_push, pull=pull_by_pushing)
