"""Definite integrals, differentiated under the integral sign.

Each is first mapped to the unit interval. Limits that move are then parameters of the integrand,
and Leibniz's rule has no boundary terms, which would be infinite at a singular end.
"""

import math
from dataclasses import dataclass

import numpy as np

from talweg.graph.elementwise import chain, where
from talweg.graph.forward import Tangents, pull_by_pushing, push_forward
from talweg.graph.movement import flat, reshape, sliced
from talweg.graph.nested import ode
from talweg.graph.nested.bodies import (
    ADAPTIVE_PRECISION,
    Body,
    close,
    extend,
    nest,
    report,
    substitute,
)
from talweg.graph.nested.switches import with_modes
from talweg.graph.node import INPUT, Node, Op, Shape, ancestors

_ENDS = 1e-20, 1 - 1e-8
"""Of an ODE in s, where u = s²(3 - 2s). It stays off the ends, where the integrand may be NaN."""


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
    """Return the integral over the placeholder x."""
    u = x.graph.placeholder()
    place, stretch = _from_unit_interval(u, low, high)
    status, values = substitute([status, flat(integrand)], {x: place})
    values *= stretch
    margins = [switch.margin for switch in with_modes(values, status, [u])[2]]
    if any(a.op is INPUT and a.varies and a.index < u.index for a in ancestors(margins)):
        total = _as_ode(u, status, values)
    else:
        body, captured = close([u], [status, values])
        status, total = nest(INTEGRAL, captured, Integral(body, values.size))
        report(status)
        u.graph.precision = ADAPTIVE_PRECISION
    return reshape(total, integrand.shape)


def _as_ode(u: Node, status: Node, values: Node) -> Node:
    """A jump that moves adds a term to the derivative, which an ODE's switches account for."""
    graph, s = u.graph, u.graph.placeholder()
    status, values = substitute([status, values], {u: s * s * (3 - 2 * s)})
    settings = graph.node([ode.TOLERANCE / 10, ode.TOLERANCE / 1000, math.inf])
    span = (graph.constant(end, (1,)) for end in _ENDS)
    operands = graph.constant(0.0, values.shape), *span, settings
    state = graph.placeholder(values.shape)
    return ode.integrate(s, state, status, values * (6 * s * (1 - s)), operands).states


def _from_unit_interval(u: Node, low: Node, high: Node) -> tuple[Node, Node]:
    """Return x(u), and the factor that turns an integral over u into one from `low` to `high`.

    A finite end beside an infinite one lies at u = 0, where floats are dense enough for a pole.
    """
    down, up = (np.isinf(limit) * np.sign(limit) for limit in (low, high))
    is_below, is_above = np.isinf(low), np.isinf(high)
    origin = where(is_below, where(is_above, 0.0, high), low)
    width = where(np.logical_or(is_below, is_above), 0.0, high - low)
    far, near = where(is_above, up, down), is_below * up
    sign = where(is_below, where(is_above, np.not_equal(up, down), -1.0), 1.0)
    to_end, to_start = 1 / (1 - u), 1 / u
    x = origin + u * (width + chain(far, to_end)) - chain(near, to_start - 1)
    return x, sign * width + chain(sign * far, to_end**2) + chain(sign * near, to_start**2)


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
