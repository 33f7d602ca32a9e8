"""The summary statistics of `scipy.stats`."""

import numpy as np
from scipy import stats

from talweg.graph import scipy_ufuncs as special
from talweg.graph.elementwise import where
from talweg.graph.node import Node, Unsupported
from talweg.trace.rules.least_squares import EPS
from talweg.trace.rules.reductions import Axis, deviation, mean, total
from talweg.trace.rules.table import computes


@computes(stats.zscore)
def _standardised(a: Node, axis: Axis = 0, ddof: int = 0) -> Node:
    centre, spread = mean(a, axis, keepdims=True), deviation(a, axis, ddof=ddof, keepdims=True)
    return (a - centre) / where(spread <= EPS * abs(centre), np.nan, spread)  # Only rounding error.


@computes(stats.skew)
def _skewness(a: Node, axis: Axis = 0) -> Node:
    return mean(_standardised(a, axis) ** 3, axis)


@computes(stats.kurtosis)
def _kurtosis(a: Node, axis: Axis = 0, fisher: bool = True) -> Node:
    return mean(_standardised(a, axis) ** 4, axis) - 3 * bool(fisher)


@computes(stats.entropy)
def _entropy(pk: Node, qk: Node | None = None, base: Node | None = None, axis: Axis = 0) -> Node:
    if qk is not None and qk.shape != pk.shape:
        raise Unsupported("that is traced for distributions of one shape")
    p = pk / total(pk, axis, keepdims=True)
    terms = (
        special.entr(p) if qk is None else special.rel_entr(p, qk / total(qk, axis, keepdims=True))
    )
    return total(terms, axis) / (1.0 if base is None else np.log(base))
