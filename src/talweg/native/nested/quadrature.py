"""The driver of an integral over (0, 1): adaptive bisection with the 21-point Gauss-Kronrod rule.

If bisection closes in on an end, it starts again in the variable s, where u = s²(3 - 2s). That
removes an inverse square root there, and weakens other singularities.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from talweg.native.kernel import Floats, helper
from talweg.native.nested.callees import open_callee, pointers_at, run_callee
from talweg.native.nested.records import DECLINED, OK, IntegralRecord
from talweg.native.pointers import floats_at, record_at
from talweg.native.vectors import add_scaled, fill, largest

_record_at = record_at(IntegralRecord)

_TOLERANCE, _DERIVATIVE_TOLERANCE = 1e-11, 1e-9
"""Of each interval, as a share of the integral of the magnitude over all of them."""
_MAX_INTERVALS = 20_000  # Bounds the time for one integral, which is then declined.
_MAX_DEPTH = 600  # As deep as floats go near zero, in the variable s.
_END_DEPTH = 8  # An end that has needed so many halvings is taken to be singular.
_POINTS = 21  # The Gauss-Kronrod rule of QUADPACK's QAGS, which SciPy's `quad` calls.


def _gauss_kronrod(n: int) -> tuple[Floats, Floats, Floats]:
    """Return the 2n + 1 nodes on (0, 1), their weights, and those of the n Gauss nodes among them.

    The added nodes are the zeros of the Stieltjes polynomial, of degree n + 1, whose product with
    the Legendre polynomial of degree n is orthogonal to all of degree n or less.
    """
    x, w = legendre.leggauss(2 * n + 2)
    P = legendre.legvander(x, n + 1)
    products = P[:, : n + 1].T @ (P * (w * P[:, n])[:, None])
    stieltjes = np.append(np.linalg.solve(products[:, :-1], -products[:, -1]), 1.0)
    added = legendre.legroots(stieltjes).real  # From NumPy 2.5 on, their type is complex.
    added -= legendre.legval(added, stieltjes) / legendre.legval(added, legendre.legder(stieltjes))
    gauss, gauss_weights = legendre.leggauss(n)
    nodes = np.concatenate([gauss, added])
    weights = np.linalg.solve(legendre.legvander(nodes, 2 * n).T, np.eye(2 * n + 1)[0])
    return (nodes + 1) / 2, weights, np.append(gauss_weights / 2, np.zeros(n + 1))


_NODES, _KRONROD, _GAUSS = _gauss_kronrod(_POINTS // 2)


class _QuadratureWork(NamedTuple):
    integrand: int
    values: int
    samples: Floats
    parts: Floats  # The integrals over the interval at hand.
    magnitudes: Floats  # The largest integrals of |f| over an interval so far.
    ends: Floats  # Of the intervals that wait.
    u: Floats


def scratch_length(size: int) -> int:
    return (_POINTS + 2) * size + _MAX_DEPTH + 1


def drive(arguments: int) -> int:
    pointers = pointers_at(arguments)
    integral = _record_at(pointers.record)
    rows = floats_at(pointers.scratch, (_POINTS + 2, integral.size))
    rest = floats_at(pointers.scratch + 8 * rows.size, _MAX_DEPTH + 1)
    frame = open_callee(integral.integrand, arguments)
    work = _QuadratureWork(frame, integral.values, rows[2:], rows[0], rows[1], rest[1:], rest[:1])
    outputs = floats_at(pointers.outputs, 1 + integral.size)
    status = _bisect(work, False, outputs[1:])
    outputs[0] = _bisect(work, True, outputs[1:]) if status == DECLINED else status
    if outputs[0] != OK:
        fill(outputs[1:], math.nan)
    return 0


@helper
def _bisect(work: _QuadratureWork, is_stretched: bool, total: Floats) -> float:
    fill(total, 0.0)
    fill(work.magnitudes, 0.0)
    a, waiting, work.ends[0] = 0.0, 1, 1.0
    for _ in range(_MAX_INTERVALS):
        b = work.ends[waiting - 1]
        status = _sample(work, a, b, is_stretched)
        if status != OK:
            return status
        error = _apply_rule(work, b - a)
        if error <= 1:
            add_scaled(total, 1.0, work.parts, total)
            a, waiting = b, waiting - 1
            if not waiting:
                return OK
            continue
        is_singular = not is_stretched and (a == 0 or b == 1) and b - a <= 0.5**_END_DEPTH
        if is_singular or waiting == _MAX_DEPTH or not error < math.inf:
            break
        work.ends[waiting], waiting = (a + b) / 2, waiting + 1
    return DECLINED


@helper
def _sample(work: _QuadratureWork, a: float, b: float, is_stretched: bool) -> float:
    for i in range(_POINTS):
        s, row = a + (b - a) * _NODES[i], work.samples[i]
        work.u[0] = s * s * (3 - 2 * s) if is_stretched else s
        status = run_callee(work.integrand, work.u, work.u, row)
        if status != OK:
            return status
        if is_stretched:
            for j in range(len(row)):
                row[j] *= 6 * s * (1 - s)
    return OK


@helper
def _apply_rule(work: _QuadratureWork, width: float) -> float:
    """Set the integrals over an interval, and return their largest error in tolerances."""
    worst, f = 0.0, work.samples
    for j in range(len(work.parts)):
        kronrod = gauss = magnitude = spread = 0.0
        for i in range(_POINTS):
            kronrod += _KRONROD[i] * f[i, j]
            gauss += _GAUSS[i] * f[i, j]
            magnitude += _KRONROD[i] * abs(f[i, j])
        for i in range(_POINTS):
            spread += _KRONROD[i] * abs(f[i, j] - kronrod)
        if not magnitude < math.inf:
            return math.inf
        work.parts[j] = width * kronrod
        work.magnitudes[j] = max(work.magnitudes[j], width * magnitude)
        allowed = _TOLERANCE * work.magnitudes[j]
        if j >= work.values:  # A derivative may be all rounding error, on the scale of the values.
            noise = _TOLERANCE * _TOLERANCE**0.5 * largest(work.magnitudes[: work.values])
            allowed = _DERIVATIVE_TOLERANCE * work.magnitudes[j] + noise
        if spread > 0:
            # QUADPACK's estimate: the difference is the error of the Gauss rule, of lower order.
            ratio = min(1.0, 200 * abs(kronrod - gauss) / spread)
            worst = max(worst, width * spread * ratio * math.sqrt(ratio) / allowed)
    return worst
