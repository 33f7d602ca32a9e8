"""Rules for pandas and the smaller parts of SciPy, each added once the user has imported it."""

import sys
from typing import Any

import numpy as np

from talweg.graph.movement import fall_back_where, reshape, sliced, take
from talweg.graph.node import Node, Unsupported
from talweg.graph.unrolled import Edges, propagate
from talweg.trace.rules import fourier
from talweg.trace.rules.arrays import element
from talweg.trace.rules.reductions import total
from talweg.trace.rules.samples import convolve, cumulative_trapezoid, spacings, trapezoid
from talweg.trace.rules.table import computes, moves


def _rosenbrock(x: Node) -> Node:
    head, tail = sliced(x, 0, 0, -1), sliced(x, 0, 1, None)
    return total(100 * (tail - head**2) ** 2 + (1 - head) ** 2, 0)


def _length(offsets: Node, metric: str) -> Node:
    if metric not in ("euclidean", "sqeuclidean", "cityblock"):
        raise Unsupported(f"the metric {metric!r} is not traced")
    distances = total(abs(offsets) if metric == "cityblock" else offsets**2, -1)
    return np.sqrt(distances) if metric == "euclidean" else distances


def _euclidean(u: Node, v: Node) -> Node:
    return _length(u - v, "euclidean")


def _cdist(XA: Node, XB: Node, metric: str = "euclidean") -> Node:
    return _length(reshape(XA, (XA.shape[0], 1, XA.shape[1])) - XB, metric)


def _pdist(X: Node, metric: str = "euclidean") -> Node:
    count, width = X.shape
    first, second = (
        take(X, X.graph.node(rows[:, None] * width + np.arange(width)))
        for rows in np.triu_indices(count, 1)
    )
    return _length(first - second, metric)


def _square_form(distances: np.ndarray) -> np.ndarray:
    if distances.ndim != 1:
        raise Unsupported("that is traced from a vector to a matrix only")
    return sys.modules["scipy.spatial.distance"].squareform(distances)


def _convolve(in1: Node, in2: Node, mode: str = "full", method: str = "auto") -> Node:
    if method == "auto":
        choose = sys.modules["scipy.signal"].choose_conv_method
        method = choose(np.empty(in1.shape), np.empty(in2.shape), mode)
    if method == "fft":
        return fourier.convolve(in1, in2, mode)
    if in1.ndim != 1:
        raise Unsupported("that is traced for one signal at a time")
    if mode != "same":
        return convolve(in1, in2, mode)
    first = (in2.size - 1) // 2
    return sliced(convolve(in1, in2), 0, first, first + in1.size)


def _linear_filter(b: Node, a: Node, x: Node) -> Node:
    if x.ndim != 1:
        raise Unsupported("that is traced for one signal at a time")
    b, a = reshape(b, (b.size,)), reshape(a, (a.size,))
    forced = sliced(convolve(x, b), 0, 0, x.size) / element(a, 0)
    times, lags = np.nonzero(np.arange(x.size)[:, None] > np.arange(a.size - 1))
    if not len(times):
        return forced
    edges = np.column_stack([np.arange(len(times)), times - lags - 1, times])
    return propagate(take(-a / element(a, 0), x.graph.node(lags + 1)), forced, Edges(edges))


def _simpson(y: Node, x: Node | None = None, *, dx: Any = 1.0) -> Node:
    if y.ndim != 1 or y.size < 3:
        raise Unsupported("that is traced for a vector of three values or more")
    h = spacings(y, x, dx, 0)
    fall_back_where(np.equal(h, 0))
    end = (y.size - 1) // 2 * 2
    p, q = sliced(h, 0, 0, end, 2), sliced(h, 0, 1, end, 2)
    left, middle, right = (sliced(y, 0, i, end + i - 1, 2) for i in range(3))
    area = total(
        (p + q) / 6 * (left * (2 - q / p) + middle * (p + q) ** 2 / (p * q) + right * (2 - p / q))
    )
    if y.size % 2:
        return area
    p, q = element(h, -2), element(h, -1)
    left, middle, right = (element(y, i) for i in (-3, -2, -1))
    last = (
        right * (2 * q + 3 * p) / (p + q) + middle * (q + 3 * p) / p - left * q * q / (p * (p + q))
    )
    return area + q / 6 * last  # The parabola through the last three points covers the odd panel.


_RULES: dict[str, dict[str, Any]] = {
    "scipy.optimize": {"rosen": _rosenbrock},
    "scipy.signal": {
        "lfilter": _linear_filter,
        "convolve": _convolve,
        "fftconvolve": fourier.convolve,
    },
    "scipy.integrate": {
        "simpson": _simpson,
        "trapezoid": trapezoid,
        "cumulative_trapezoid": cumulative_trapezoid,
    },
    "scipy.spatial.distance": {"euclidean": _euclidean, "cdist": _cdist, "pdist": _pdist},
}


def add_rules(library: str) -> None:
    if library == "pandas":
        moves(sys.modules[library].Series, build=lambda data: np.array(data))
    if library == "scipy.spatial.distance":
        moves(sys.modules[library].squareform, build=_square_form)
    for name, rule in _RULES.get(library, {}).items():
        computes(getattr(sys.modules[library], name))(rule)
