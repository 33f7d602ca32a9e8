"""The Radau IIA collocation method of five stages and order 9, for stiff problems.

The stage increments Z solve A⁻¹Z/h = f(t + ch, y + Z) by simplified Newton iterations, in the
eigenbasis of A⁻¹, where they fall into three complex systems (λ/h - J). J is that of the states
alone, and serves each block of sensitivities as well.
"""

import math
from typing import Any

import numpy as np
from numpy.polynomial import legendre

from talweg.native.kernel import Floats, Integers, helper
from talweg.native.nested import lu
from talweg.native.nested.ode.state import (
    DEGREE,
    ERROR,
    MORE,
    NEW,
    POINT,
    SPARE,
    STAGES,
    ZEROS,
    Integration,
    Y,
    combine,
    evaluate,
    interpolation_weights,
    mean_square,
    row,
    set_weights,
)
from talweg.native.pointers import address_of, complexes_at, floats_at, integers_at
from talweg.native.vectors import add_scaled, copy, fill

ORDER = 6
"""Of the local error that is estimated, which is the interpolant's."""
S, SYSTEMS = 5, 3
_F, _PARTS, _PREVIOUS = S, MORE, MORE + 2 * SYSTEMS
"""Rows: after Z, the slopes; real and imaginary parts for each system; the last step's Z."""

_MAX_ITERATIONS = 10
"""Of the simplified Newton method. Then the Jacobian is renewed, or else the step is shortened."""
_NEWTON_TOLERANCE = 0.01
"""Its errors add up over the steps, unlike those of the interpolant."""
_SLOW_RATE = 0.03
"""A contraction that calls for a new Jacobian in the next step."""


def _basis(theta: Any) -> Floats:
    return np.cumprod([1 - theta if k % 2 else theta for k in range(S)], axis=0).T


_C = (np.sort(legendre.legroots([0] * (S - 1) + [-1, 1]).real) + 1) / 2
_C[-1] = 1.0
_POWERS = np.arange(1, S + 1)
_MONOMIALS = np.linalg.inv(_C[:, None] ** _POWERS)  # From Z to the coefficients of θ, θ²...
_INVERSE_A = (_POWERS * _C[:, None] ** (_POWERS - 1)) @ _MONOMIALS
_DENSE = np.zeros((DEGREE, STAGES))
_DENSE[:S, :S] = np.linalg.inv(_basis(_C))
_PROBE = (_C[1] + _C[2]) / 2  # In the widest gap between the nodes.
_AT_PROBE = _PROBE**_POWERS @ _MONOMIALS
_SLOPE_AT_PROBE = _POWERS * _PROBE ** (_POWERS - 1) @ _MONOMIALS


def _eigenbasis() -> tuple[Any, Floats, Floats]:
    """Return an eigenvalue for each system, the real one first, and the changes of basis."""
    values, vectors = np.linalg.eig(_INVERSE_A)
    chosen = np.argsort(values.imag)[S // 2 :]
    into = np.linalg.inv(vectors)[chosen]
    back = (vectors[:, chosen] * [1, 2, 2]).conj()  # Each pair adds up to twice its real part.
    parts = [np.stack([m.real, m.imag], axis=1).reshape(2 * SYSTEMS, S) for m in (into, back.T)]
    return values[chosen], parts[0], parts[1].T.copy()


_EIGENVALUES, _INTO, _BACK = _eigenbasis()
_INTO_SLOPES = _INTO @ _INVERSE_A


def matrices_length(n: int) -> int:
    return n * n + SYSTEMS * (2 * n * n + 3 * n) + 2 * n


@helper
def _system(run: Integration, k: int) -> tuple[Any, Integers]:
    n = run.states
    start = run.matrices + 8 * (n * n + k * (2 * n * n + 3 * n))
    return complexes_at(start, (n, n)), integers_at(start + 16 * n * n, (3, n))


@helper
def _update_jacobian(run: Integration) -> None:
    n = run.states
    transposed = floats_at(run.matrices, (n, n))
    evaluate(run, run.jacobian, run.t, row(run, Y), floats_at(run.matrices, n * n))
    run.jacobian_age, run.factored, run.jacobian_norm = 0, 0.0, 0.0
    for j in range(n):
        total = 0.0
        for i in range(n):
            if (
                not abs(transposed[j, i]) < math.inf
            ):  # As for a root at zero. It only guides Newton.
                transposed[j, i] = 0.0
            total += abs(transposed[j, i])
        run.jacobian_norm = max(run.jacobian_norm, total)


@helper
def _factorise(run: Integration) -> bool:
    n = run.states
    transposed, run.factored = floats_at(run.matrices, (n, n)), 0.0
    for k in range(SYSTEMS):
        matrix, profile = _system(run, k)
        for i in range(n):
            for j in range(n):
                matrix[i, j] = -transposed[j, i]
            matrix[i, i] += _EIGENVALUES[k] * (1 / run.h)
        if not lu.factorise(matrix, profile):
            return False
    run.factored = run.h
    return True


@helper
def _solve(run: Integration, k: int, real: Floats, imaginary: Floats) -> None:
    """Apply the inverse of system k to each block of a complex vector."""
    n, (matrix, profile) = run.states, _system(run, k)
    block = complexes_at(address_of(_system(run, SYSTEMS)[0]), n)
    for first in range(0, run.size, n):
        for i in range(n):
            block[i] = complex(real[first + i], imaginary[first + i])
        lu.solve(matrix, profile, block)
        for i in range(n):
            real[first + i], imaginary[first + i] = block[i].real, block[i].imag


@helper
def _predict(run: Integration) -> None:
    """Start Z from the last step's polynomial, continued."""
    prepare_interpolant(run)
    for i in range(S):
        if run.previous:
            weights = interpolation_weights(run, 1 + _C[i] * run.h / run.previous)
            weights[S - 1] -= 1
            combine(run, i, ZEROS, 1.0, weights, _PREVIOUS)
        else:
            fill(row(run, i), 0.0)


@helper
def _newton_iteration(run: Integration) -> float:
    """Correct Z and NEW, and return the size of the correction in tolerances."""
    for i in range(S):
        add_scaled(row(run, Y), 1.0, row(run, i), row(run, POINT))
        evaluate(run, run.slope, run.t + _C[i] * run.h, row(run, POINT), row(run, _F + i))
    for k in range(2 * SYSTEMS):
        combine(run, _PARTS + k, ZEROS, 1.0, _INTO[k], _F)
        combine(run, _PARTS + k, _PARTS + k, -1 / run.h, _INTO_SLOPES[k], 0)
    for k in range(SYSTEMS):
        _solve(run, k, row(run, _PARTS + 2 * k), row(run, _PARTS + 2 * k + 1))
    for i in range(S):
        combine(run, _F + i, ZEROS, 1.0, _BACK[i], _PARTS)
        add_scaled(row(run, i), 1.0, row(run, _F + i), row(run, i))
    add_scaled(row(run, Y), 1.0, row(run, S - 1), row(run, NEW))
    set_weights(run)
    total = 0.0
    for i in range(S):
        total += mean_square(run, _F + i)
    return math.sqrt(total / S)


@helper
def _converge(run: Integration) -> float:
    """Return the iteration's rate of contraction, which is 1 or NaN if it has failed."""
    _predict(run)
    before = math.inf
    for iteration in range(_MAX_ITERATIONS):
        size = _newton_iteration(run)
        rate = size / before
        if math.isnan(size):
            return math.nan
        if size <= _NEWTON_TOLERANCE * min(1.0, (1 - rate) / rate if iteration else 0.1):
            return rate
        if 0 < rate < 1 and size * rate / (1 - rate) <= _NEWTON_TOLERANCE:
            return rate
        if rate >= 1 and iteration > 2:  # Sensitivities trail the states by an iteration an order.
            return 0.5 if size <= 1 and before <= 1 else 1.0  # Rounding may be all that is left.
        before = size
    return 1.0


@helper
def attempt(run: Integration) -> float:
    """Step from Y to NEW, and return the error in tolerances.

    That is the collocation polynomial's defect between two nodes, filtered by (λ/h - J)⁻¹. For a
    stiff component it is the error of interpolation, which an estimate at an end would miss.
    """
    rate = 1.0
    for is_retry in (False, True):
        if run.jacobian_age < 0 or is_retry:
            _update_jacobian(run)
        rate = _converge(run) if run.factored == run.h or _factorise(run) else 1.0
        if rate < 1 or run.jacobian_age == 0:
            break
    if not rate < 1:
        return rate * 2.0**ORDER  # So that the step is halved.
    run.jacobian_age = -1 if rate > _SLOW_RATE else run.jacobian_age + 1
    combine(run, POINT, Y, 1.0, _AT_PROBE, 0)
    evaluate(run, run.slope, run.t + _PROBE * run.h, row(run, POINT), row(run, ERROR))
    combine(run, ERROR, ERROR, -1 / run.h, _SLOPE_AT_PROBE, 0)
    fill(row(run, SPARE), 0.0)
    _solve(run, 0, row(run, ERROR), row(run, SPARE))
    return math.sqrt(mean_square(run, ERROR))


@helper
def accept(run: Integration) -> None:
    for i in range(S):
        copy(row(run, i), row(run, _PREVIOUS + i))
    run.previous = run.h


@helper
def prepare_interpolant(run: Integration) -> None:
    run.table, run.terms, run.scale = address_of(_DENSE), S, 1.0
