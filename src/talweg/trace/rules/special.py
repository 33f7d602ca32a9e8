"""The functions of `scipy.special` that are not ufuncs."""

from typing import Any

import numpy as np

from talweg.graph import scipy_ufuncs as sp
from talweg.graph.node import Node
from talweg.graph.special import hurwitz_zeta
from talweg.trace.rules.reductions import Axis, exponent_shift, log_sum_exp, total
from talweg.trace.rules.table import computes

computes(sp.logsumexp)(log_sum_exp)


@computes(sp.log_softmax)
def _log_softmax(x: Node, axis: Axis = None) -> Node:
    return x - log_sum_exp(x, axis, keepdims=True)


@computes(sp.softmax)
def _softmax(x: Node, axis: Axis = None) -> Node:
    terms = np.exp(x - exponent_shift(x, axis))
    return terms / total(terms, axis, keepdims=True)


@computes(sp.softplus)
def _softplus(x: Node) -> Node:
    return np.logaddexp(0.0, x)


@computes(sp.zeta)
def _zeta(x: Node, q: Node) -> Node:
    return hurwitz_zeta(x, q)


@computes(sp.polygamma, static=(0, "n"))
def _polygamma(n: Any, x: Node) -> Node:
    return sp.psi(x) if n == 0 else -((-1.0) ** n) * sp.gamma(n + 1) * hurwitz_zeta(n + 1.0, x)
