"""Rules for selection, comparison, rounding, gather and scatter."""

import cmath
import math
from functools import partial, reduce
from typing import Any

import numpy as np

from talweg.graph.elementwise import where
from talweg.graph.movement import broadcast_to, reshape, scatter, sliced, take
from talweg.graph.node import UFUNCS, Node, Unsupported
from talweg.trace.rules.complexes import Complex, Value, linear, parts_of
from talweg.trace.rules.elementwise import as_real, as_truth
from talweg.trace.rules.picking import wrap_negative
from talweg.trace.rules.reductions import every, total
from talweg.trace.rules.table import computes

_HUGE = float(np.finfo(float).max)


def element(a: Value, index: int) -> Any:
    """Return `a[index]`."""
    stop = index + 1 or None
    return linear(lambda part: reshape(sliced(part, 0, index, stop), part.shape[1:]))(a)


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
    scale = 10.0 ** abs(decimals)
    return np.rint(a * scale) / scale if decimals >= 0 else np.rint(a / scale) * scale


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
    series = 1 - y**2 / 6 * (1 - y**2 / 20 * (1 - y**2 / 42))  # The ratio's derivative cancels.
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
    step = (stop - start) / max(num - bool(endpoint), 1)
    counts = step.graph.node(np.arange(num).reshape(num, *[1] * step.ndim))
    points = counts * step + start
    return where(counts < num - 1, points, stop) if endpoint and num > 1 else points


@computes(np.take, takes_complex=True)
def _take(a: Value, indices: Node, axis: int | None = None) -> Value:
    before, length, after = (), a.size, ()
    if axis is not None:
        axis %= a.ndim
        before, length, after = a.shape[:axis], a.shape[axis], a.shape[axis + 1 :]  # type: ignore[assignment]
    chosen = wrap_negative(indices, length)
    outer, inner = math.prod(before), math.prod(after)
    if outer * inner != 1:
        starts = indices.graph.node(np.arange(outer).reshape(outer, 1, 1) * length)
        chosen = (starts + reshape(chosen, (chosen.size, 1))) * inner + np.arange(inner)
    return linear(take)(a, reshape(chosen, (*before, *indices.shape, *after)))


@computes(np.add.at, static=(1,), writes=True)
def _add_at(a: Node, indices: Any, b: Node) -> Node:
    positions = a.graph.node(np.arange(a.size).reshape(a.shape)[indices])
    return a + scatter(broadcast_to(b, positions.shape), positions, a.shape)


@computes(np.bincount, static=(0, "x"))
def _bincount(x: Any, weights: Node, minlength: int = 0) -> Node:
    return scatter(weights, weights.graph.node(x), (max(int(np.max(x)) + 1, minlength),))
