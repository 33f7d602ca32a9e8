"""Dormand and Prince's explicit Runge-Kutta pair of order 8, with SciPy's table of coefficients.

The method's rows are its stages: twelve, the slope at the end, and three for the interpolant.
"""

import math

import numpy as np
from scipy.integrate import DOP853

from talweg.native.kernel import Floats, helper
from talweg.native.nested.ode.state import (
    ERROR,
    NEW,
    POINT,
    SPARE,
    STAGES,
    ZEROS,
    Integration,
    Y,
    combine,
    evaluate,
    mean_square,
    row,
    set_weights,
)
from talweg.native.pointers import address_of

ORDER = 8
END = 12
"""The stage at the end of a step, which is the first of the next."""


def _tableau() -> tuple[Floats, Floats, Floats]:
    A = np.zeros((STAGES, STAGES))
    A[:END, :END], A[END, :END], A[END + 1 :] = DOP853.A, DOP853.B, DOP853.A_EXTRA
    first, last, b = np.eye(STAGES)[0], np.eye(STAGES)[END], A[END]
    dense = np.vstack(
        [b, first - b, 2 * b - first - last, DOP853.D]
    )  # It starts as Hermite's cubic.
    return A, np.concatenate([DOP853.C, [1.0], DOP853.C_EXTRA]), dense


_A, _C, _DENSE = _tableau()
_E5, _E3 = np.array(DOP853.E5), np.array(DOP853.E3)


@helper
def _stage(run: Integration, i: int, point: int) -> None:
    combine(run, point, Y, run.h, _A[i, :i], 0)
    evaluate(run, run.slope, run.t + _C[i] * run.h, row(run, point), row(run, i))


@helper
def attempt(run: Integration) -> float:
    """Step from Y, whose slope is the first stage, to NEW. Returns the error in tolerances."""
    for i in range(1, END + 1):
        _stage(run, i, NEW if i == END else POINT)
    set_weights(run)
    combine(run, ERROR, ZEROS, run.h, _E5, 0)
    combine(run, SPARE, ZEROS, run.h, _E3, 0)
    fifth, third = mean_square(run, ERROR), mean_square(run, SPARE)
    return 0.0 if fifth == 0 else fifth / math.sqrt(fifth + 0.01 * third)


@helper
def stiffness(run: Integration) -> float:
    """Estimate |hλ| for the dominant eigenvalue, from the two stages at the end of the step."""
    slopes = points = 0.0
    for i in range(run.states):
        slopes += (row(run, END)[i] - row(run, END - 1)[i]) ** 2
        points += (row(run, NEW)[i] - row(run, POINT)[i]) ** 2
    return abs(run.h) * math.sqrt(slopes / points) if points > 0 else 0.0


@helper
def prepare_interpolant(run: Integration) -> None:
    for i in range(END + 1, STAGES):
        _stage(run, i, POINT)
    run.table, run.terms, run.scale = address_of(_DENSE), STAGES, run.h
