"""Rules for `scipy.optimize`, `scipy.integrate` and `scipy.spatial`, each added once imported."""

import sys
from typing import Any

import numpy as np

from talweg.graph.movement import reshape, sliced, take
from talweg.graph.node import Node, Unsupported
from talweg.trace.rules.arrays import running_trapezoid, trapezoid
from talweg.trace.rules.reductions import total
from talweg.trace.rules.table import computes


def _rosenbrock(x: Node) -> Node:
    head, tail = sliced(x, 0, 0, -1), sliced(x, 0, 1, None)
    return total(100 * (tail - head**2) ** 2 + (1 - head) ** 2, 0)


def _length(gaps: Node, metric: str) -> Node:
    if metric not in ("euclidean", "sqeuclidean", "cityblock"):
        raise Unsupported(f"the metric {metric!r} is not traced")
    distances = total(abs(gaps) if metric == "cityblock" else gaps**2, -1)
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


_RULES: dict[str, dict[str, Any]] = {
    "scipy.optimize": {"rosen": _rosenbrock},
    "scipy.integrate": {"trapezoid": trapezoid, "cumulative_trapezoid": running_trapezoid},
    "scipy.spatial.distance": {"euclidean": _euclidean, "cdist": _cdist, "pdist": _pdist},
}


def add_rules(library: str) -> None:
    for name, rule in _RULES[library].items():
        computes(getattr(sys.modules[library], name))(rule)
