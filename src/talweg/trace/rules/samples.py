"""Differences, integrals, interpolation and convolution of sampled values, and polynomials."""

from functools import reduce
from typing import Any

import numpy as np
from numpy.polynomial import polynomial

from talweg.graph.elementwise import where
from talweg.graph.movement import (
    Place,
    broadcast_to,
    differences,
    fall_back_where,
    join,
    reshape,
    sliced,
    take,
    view,
)
from talweg.graph.node import Node, Unsupported
from talweg.trace.rules.arrays import element
from talweg.trace.rules.complexes import Value, linear
from talweg.trace.rules.order import count_below
from talweg.trace.rules.reductions import along, scan, total
from talweg.trace.rules.table import PIECEWISE, computes


@computes(np.diff)
def _diff(
    a: Node, n: int = 1, axis: int = -1, prepend: Node | None = None, append: Node | None = None
) -> Node:
    axis %= a.ndim
    edge = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
    pieces = [p if p.ndim else broadcast_to(p, edge) for p in (prepend, a, append) if p is not None]
    return reduce(differences, [axis] * n, join(axis, *pieces))


@computes(np.ediff1d)
def _flat_diff(ary: Node) -> Node:
    return differences(reshape(ary, (ary.size,)), 0)


@computes(np.gradient)
def _gradient(f: Node, spacing: Node | None = None, *, axis: int | None = None) -> Any:
    if axis is None and f.ndim > 1:
        return tuple(_gradient(f, spacing, axis=i) for i in range(f.ndim))
    axis = (axis or 0) % f.ndim
    widths = spacings(f, spacing if spacing and spacing.ndim else None, spacing or 1.0, axis)
    slopes = differences(f, axis) / widths
    (left, right), (before, after) = (
        (sliced(a, axis, 0, -1), sliced(a, axis, 1, None)) for a in (slopes, widths)
    )
    middle = (sliced(f, axis, 2, None) - sliced(f, axis, 0, -2)) / (before + after)
    if spacing and spacing.ndim:  # With even spacing, NumPy ignores a NaN at the centre.
        uneven = (left * after + right * before) / (before + after)
        is_even = np.equal(total(np.not_equal(before, after)), 0)
        middle = where(is_even * np.isnan(uneven), middle, uneven)
    return join(axis, sliced(slopes, axis, 0, 1), middle, sliced(slopes, axis, -1, None))


def spacings(y: Node, x: Node | None, dx: Any, axis: int) -> Node:
    if x is None:
        return along(broadcast_to(y.graph.node(dx), (y.shape[axis] - 1,)), y, axis)
    return differences(along(x, y, axis) if x.ndim == 1 else x, axis)


def _panels(y: Node, x: Node | None, dx: Any, axis: int) -> Node:
    axis %= y.ndim
    return spacings(y, x, dx, axis) * (sliced(y, axis, 1, None) + sliced(y, axis, 0, -1)) / 2


@computes(np.trapezoid, *([np.trapz] if hasattr(np, "trapz") else []))
def trapezoid(y: Node, x: Node | None = None, dx: Any = 1.0, axis: int = -1) -> Node:
    return total(_panels(y, x, dx, axis), axis)


def cumulative_trapezoid(
    y: Node, x: Node | None = None, dx: Any = 1.0, axis: int = -1, initial: Node | None = None
) -> Node:
    areas = scan(np.add, _panels(y, x, dx, axis), axis)
    if initial is None:
        return areas
    axis %= y.ndim
    return join(axis, broadcast_to(initial, sliced(areas, axis, 0, 1).shape), areas)


def _horner(coefficients: list[Any], x: Value) -> Any:
    start = linear(broadcast_to)(
        coefficients[0], np.broadcast_shapes(coefficients[0].shape, x.shape)
    )
    return reduce(lambda value, term: value * x + term, coefficients[1:], start)


@computes(np.polyval, takes_complex=True)
def _polyval(p: Value, x: Value) -> Value:
    return _horner([element(p, i) for i in range(p.shape[0])], x)


@computes(polynomial.polyval, takes_complex=True)
def _ascending_polyval(x: Value, c: Value) -> Value:
    if c.ndim != 1:
        raise Unsupported("that is traced for one polynomial at a time")
    return _horner([element(c, i) for i in reversed(range(c.size))], x)


def _interval(knots: Node, x: Node) -> Node:
    return count_below(sliced(knots, 0, 1, -1), x, True)


@computes(np.interp)
def _interp(
    x: Node, xp: Node, fp: Node, left: Node | None = None, right: Node | None = None
) -> Node:
    if xp.varies:  # NumPy's answer for knots out of order depends on how it searches.
        x.graph.failures.append(total(1 - (sliced(xp, 0, 0, -1) <= sliced(xp, 0, 1, None))))
    i = _interval(xp, x)
    x0, y0, x1, y1 = take(xp, i), take(fp, i), take(xp, i + 1), take(fp, i + 1)
    slope = where(np.equal(x0, x1), 0.0, (y1 - y0) / (x1 - x0))
    from_left, from_right = y0 + slope * (x - x0), y1 + slope * (x - x1)
    # With an infinity in the table, NumPy takes the first of these that is a number.
    inside = where(np.isnan(from_right) * np.equal(y0, y1) * np.equal(x, x), y0, from_right)
    inside = where(np.isnan(from_left) + np.equal(x, x1), inside, from_left)
    at_knots = where(np.equal(x, x1), y1, where(np.equal(x, x0), y0, inside))
    inside = where(np.isfinite(slope), inside, at_knots)
    inside = where(x > element(xp, -1), right or element(fp, -1), inside)
    return where(x < element(xp, 0), left or element(fp, 0), inside)


@computes(PIECEWISE)
def _piecewise_polynomial(c: Node, knots: Node, x: Node, outside: str = "", *fills: Any) -> Node:
    """Beyond the knots it may "raise" or "fill" with two values; otherwise the ends extend."""
    i, below, above = _interval(knots, x), x < element(knots, 0), x > element(knots, -1)
    inside = _horner([take(element(c, k), i) for k in range(c.shape[0])], x - take(knots, i))
    if outside == "raise":
        x.graph.failures.append(total(below + above))
    return where(below, fills[0], where(above, fills[1], inside)) if fills else inside


@computes(np.convolve)
def convolve(a: Node, v: Node, mode: str = "full") -> Node:
    a, v = (a, v) if a.size >= v.size else (v, a)
    n, k = a.size, v.size
    if mode != "valid":
        fall_back_where(1 - np.isfinite(v))  # It would turn the zero padding into NaN.
    extents = {"full": (0, n + k - 1), "same": ((k - 1) // 2, n), "valid": (k - 1, n - k + 1)}
    first, count = extents[mode]
    zeros = a.graph.constant(0.0, (k - 1,))
    return total(view(join(0, zeros, a, zeros), (count, k), Place(first + k - 1, (1, -1))) * v, 1)


@computes(np.correlate)
def _correlate(a: Node, v: Node, mode: str = "valid") -> Node:
    if a.size < v.size:
        return sliced(_correlate(v, a, mode), 0, None, None, -1)
    return convolve(a, sliced(v, 0, None, None, -1), mode)
