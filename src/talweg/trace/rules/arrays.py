"""NumPy's functions that choose, look up, difference and interpolate."""

import cmath
import math
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.polynomial import polynomial

from talweg.graph.elementwise import where
from talweg.graph.movement import (
    Place,
    broadcast_to,
    interlace,
    reshape,
    scatter,
    sliced,
    take,
    view,
)
from talweg.graph.node import UFUNCS, Node, Unsupported
from talweg.trace.rules.complexes import Complex, Value, linear, parts_of
from talweg.trace.rules.order import count_below
from talweg.trace.rules.picking import from_the_front
from talweg.trace.rules.reductions import along, every, scan, total
from talweg.trace.rules.table import PIECEWISE, as_real, as_truth, computes

_HUGE = float(np.finfo(float).max)


def join(axis: int, *pieces: Node) -> Node:
    """Return `np.concatenate(pieces, axis)`."""
    ends = np.cumsum([piece.shape[axis] for piece in pieces]).tolist()
    return interlace(axis, [(slice(e - p.shape[axis], e), p) for p, e in zip(pieces, ends)])


def element(a: Value, index: int) -> Any:
    """Return `a[index]`."""
    return linear(lambda part: reshape(sliced(part, 0, index, index + 1 or None), part.shape[1:]))(
        a
    )


@computes(np.where, takes_complex=True)
def _where(condition: Node, x: Value, y: Value) -> Value:
    choose: Any = partial(where, as_truth(condition))
    if Complex in (type(x), type(y)):
        return Complex(*map(choose, parts_of(x), parts_of(y)))
    return choose(x, y)


@computes(np.select, stacks=False)
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Node:
    graph = next(item.graph for item in [*condlist, *choicelist, default] if type(item) is Node)
    for condition, choice in zip(condlist[::-1], choicelist[::-1]):
        default = where(graph.node(condition), choice, default)
    return default


@computes(np.clip)
def _clip(
    a: Node,
    a_min: Node | None = None,
    a_max: Node | None = None,
    *,
    min: Node | None = None,
    max: Node | None = None,
) -> Node:
    low, high = a_min or min, a_max or max
    a = a if low is None else np.maximum(a, low)
    return a if high is None else np.minimum(a, high)


@computes(np.round, np.around)
def _round(a: Node, decimals: int = 0) -> Node:
    return np.rint(a * 10.0**decimals) / 10.0**decimals


@computes(np.nan_to_num)
def _nan_to_num(
    x: Node, copy: bool, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Node:
    below_top = where(x > _HUGE, _HUGE if posinf is None else posinf, where(np.isnan(x), nan, x))
    return where(x < -_HUGE, -_HUGE if neginf is None else neginf, below_top)


@computes(np.isclose)
def _is_close(a: Node, b: Node, rtol: Any = 1e-5, atol: Any = 1e-8) -> Node:
    return np.logical_or((abs(a - b) <= atol + rtol * abs(b)) * np.isfinite(b), np.equal(a, b))


@computes(np.allclose)
def _all_close(a: Node, b: Node, rtol: Any = 1e-5, atol: Any = 1e-8) -> Node:
    return every(_is_close(a, b, rtol, atol))


@computes(math.isclose)
def _math_is_close(a: Node, b: Node, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Node:
    near = abs(a - b) <= np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
    return np.logical_or(near * np.isfinite(a - b), np.equal(a, b))


@computes(math.log)
def _log_to_base(x: Node, base: Node) -> Node:
    result = np.log(x) / np.log(base)
    x.graph.failures.append(result - result)
    return result


@computes(math.hypot, stacks=False)
def _hypot(*sides: Any) -> Node:
    graph = next(side.graph for side in sides if type(side) is Node)
    return abs(reduce(UFUNCS[np.hypot], map(graph.node, sides)))


@computes(math.dist)
def _distance(p: Node, q: Node) -> Node:
    return np.sqrt(total((p - q) ** 2))


@computes(np.sinc)
def _sinc(x: Node) -> Node:
    y = math.pi * x
    series = 1 - y**2 / 6 * (1 - y**2 / 20 * (1 - y**2 / 42))  # The ratio's slope cancels near 0.
    return where(abs(y) < 0.02, series, np.sin(y) / y)


@computes(complex, takes_complex=True)
def _complex(real: Value, imag: Node | None = None) -> Complex:
    a, b = parts_of(real)
    return Complex(a, b if imag is None else b + imag)


computes(np.real, takes_complex=True)(as_real)
computes(np.imag, takes_complex=True)(lambda z: parts_of(z)[1])


@computes(np.angle, cmath.phase, takes_complex=True)
def _angle(z: Value, deg: bool = False) -> Node:
    return np.arctan2(*parts_of(z)[::-1]) * (180 / math.pi if deg else 1.0)


@computes(np.linspace)
def _linspace(
    start: Node, stop: Node, num: int = 50, endpoint: bool = True, *, axis: int = 0
) -> Node:
    if axis:
        raise Unsupported("that is traced along the first axis only")
    span = stop - start
    return start + np.linspace(0, 1, num, endpoint).reshape(num, *[1] * span.ndim) * span


@computes(np.take, takes_complex=True)
def _take(a: Value, indices: Node, axis: int | None = None) -> Value:
    before, length, after = (), a.size, ()
    if axis is not None:
        axis %= a.ndim
        before, length, after = a.shape[:axis], a.shape[axis], a.shape[axis + 1 :]  # type: ignore[assignment]
    chosen = from_the_front(indices, length)
    outer, inner = math.prod(before), math.prod(after)
    if outer * inner != 1:
        starts = indices.graph.node(np.arange(outer).reshape(outer, 1, 1) * length)
        chosen = (starts + reshape(chosen, (chosen.size, 1))) * inner + np.arange(inner)
    return linear(take)(a, reshape(chosen, (*before, *indices.shape, *after)))


@computes(np.add.at, steers=(1,), writes=True)
def _add_at(a: Node, indices: Any, b: Node) -> Node:
    positions = a.graph.node(np.arange(a.size).reshape(a.shape)[indices])
    return a + scatter(broadcast_to(b, positions.shape), positions, a.shape)


@computes(np.bincount, steers=(0, "x"))
def _bincount(x: Any, weights: Node, minlength: int = 0) -> Node:
    return scatter(weights, weights.graph.node(x), (max(int(np.max(x)) + 1, minlength),))


def _differences(a: Node, axis: int) -> Node:
    return sliced(a, axis, 1, None) - sliced(a, axis, 0, -1)


@computes(np.diff)
def _diff(
    a: Node, n: int = 1, axis: int = -1, prepend: Node | None = None, append: Node | None = None
) -> Node:
    axis %= a.ndim
    edge = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
    pieces = [p if p.ndim else broadcast_to(p, edge) for p in (prepend, a, append) if p is not None]
    return reduce(_differences, [axis] * n, join(axis, *pieces))


@computes(np.ediff1d)
def _flat_diff(ary: Node) -> Node:
    return _differences(reshape(ary, (ary.size,)), 0)


@computes(np.gradient)
def _gradient(f: Node, spacing: Node | None = None, *, axis: int | None = None) -> Any:
    if axis is None and f.ndim > 1:
        return tuple(_gradient(f, spacing, axis=i) for i in range(f.ndim))
    axis = (axis or 0) % f.ndim
    steps = _steps(f, spacing if spacing and spacing.ndim else None, spacing or 1.0, axis)
    slopes = _differences(f, axis) / steps
    (left, right), (before, after) = (
        (sliced(a, axis, 0, -1), sliced(a, axis, 1, None)) for a in (slopes, steps)
    )
    middle = (left * after + right * before) / (before + after)
    return join(axis, sliced(slopes, axis, 0, 1), middle, sliced(slopes, axis, -1, None))


def _steps(y: Node, x: Node | None, dx: Any, axis: int) -> Node:
    if x is None:
        return along(broadcast_to(y.graph.node(dx), (y.shape[axis] - 1,)), y, axis)
    return _differences(along(x, y, axis) if x.ndim == 1 else x, axis)


def _panels(y: Node, x: Node | None, dx: Any, axis: int) -> Node:
    axis %= y.ndim
    return _steps(y, x, dx, axis) * (sliced(y, axis, 1, None) + sliced(y, axis, 0, -1)) / 2


@computes(np.trapezoid, *([np.trapz] if hasattr(np, "trapz") else []))
def trapezoid(y: Node, x: Node | None = None, dx: Any = 1.0, axis: int = -1) -> Node:
    return total(_panels(y, x, dx, axis), axis)


def running_trapezoid(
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
        x.graph.failures.append(total(_differences(xp, 0) < 0))
    i = _interval(xp, x)
    x0, y0, x1, y1 = take(xp, i), take(fp, i), take(xp, i + 1), take(fp, i + 1)
    inside = where(np.equal(x, x1), y1, y0) + where(
        np.equal(x0, x1), 0.0, (y1 - y0) / (x1 - x0)
    ) * (x - where(np.equal(x, x1), x1, x0))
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
    first, count = {"full": (0, n + k - 1), "same": ((k - 1) // 2, n), "valid": (k - 1, n - k + 1)}[
        mode
    ]
    zeros = a.graph.constant(0.0, (k - 1,))
    return total(view(join(0, zeros, a, zeros), (count, k), Place(first + k - 1, (1, -1))) * v, 1)


@computes(np.correlate)
def _correlate(a: Node, v: Node, mode: str = "valid") -> Node:
    if a.size < v.size:
        return sliced(_correlate(v, a, mode), 0, None, None, -1)
    return convolve(a, sliced(v, 0, None, None, -1), mode)
