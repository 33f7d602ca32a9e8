"""Compares a traced function with the real one, and with differences, at the edges of its domain.

Each check returns its complaints, so that one failure lists all the points at which a rule errs.
"""

import math
import warnings
from contextlib import contextmanager

import mpmath
import numpy as np

import talweg as tw
from talweg.problem.function import Function
from talweg.problem.parameters import read_start
from talweg.problem.traced.path import Path

INF, NAN = math.inf, math.nan

# The weights of one-sided differences over six points, for the first and the second derivative.
FIRST, SECOND = (-137, 300, -300, 200, -75, 12), (225, -770, 1070, -780, 305, -50)


def shown(point):
    """Return a point in short: a long one by its first elements and its last."""
    numbers = point.tolist() if len(point) < 6 else point[[0, 1, 3, 5, -1]].round(1).tolist()
    return "(" + ", ".join(f"{number:.10g}" for number in numbers) + ")"


@contextmanager
def quietly():
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        yield


def wrong_values(fun, start, points, signed_zeros=False, floor=0.0, any_infinity=False):
    """Return where the trace at `start` gives an answer that the real function does not.

    With `any_infinity`, NaN, infinities and errors pass for each other, as the order of a sum or
    of a product decides among those.
    """
    layout, flat = read_start(start)
    with quietly():
        path, complaints = Path(Function(fun, layout, vector=True), flat), []
        for point in map(np.array, points):
            if (ours := path.compiled(point)) is None:  # It falls back on the real function.
                continue
            try:
                real = np.asarray(fun(point.copy()), float).ravel()
            except (ArithmeticError, ValueError, IndexError, TypeError) as error:
                if np.isfinite(ours).all() or not any_infinity:
                    complaints.append(f"{shown(point)}: {ours[:3]}, but it raises {error!r}")
                continue
            size = np.abs(real[np.isfinite(real)]).max(initial=1.0)
            is_same = np.isclose(ours, real, 1e-10, floor * size + 1e-300, equal_nan=True)
            if any_infinity:
                is_same |= ~np.isfinite(ours) & ~np.isfinite(real)
            if signed_zeros:
                is_same &= (real != 0) | (np.signbit(ours) == np.signbit(real))
            if not is_same.all():
                complaints.append(f"{shown(point)}: {ours[~is_same][:3]}, not {real[~is_same][:3]}")
    return complaints


def wrong_derivatives(fun, start, points, exact=None, directions=None, tolerance=1e-5):
    """Return where a first or second derivative exists, if only one-sided, and ours differs.

    `exact` is the function in mpmath. Without it, the differences are of `fun` itself.
    """
    problem, complaints = tw.Problem(fun, start), []
    assert problem.derivatives == "exact"
    if directions is None:
        directions = [*np.eye(len(start)), *[np.ones(len(start))] * (len(start) > 1)]
    for point in map(np.array, points):
        with quietly():
            if not np.isfinite(point).all() or not math.isfinite(_float_value(fun, point)):
                continue
            gradient, hessian = problem.gradient(point), None
            for v in directions:
                slope, curvature = _derivatives(fun, exact, point, v)
                moved = np.flatnonzero(v)
                ours = gradient[moved] @ v[moved]
                if len(moved) == 1 and _differs(ours, slope, tolerance):
                    complaints.append(f"{shown(point)} along {moved}: slope {ours}, not {slope}")
                if curvature is None or not np.isfinite(ours):
                    continue
                hessian = problem.hessian(point) if hessian is None else hessian
                block = hessian[np.ix_(moved, moved)]
                if len(moved) > 1 and not _is_smooth(fun, exact, point, v):
                    continue
                if _differs(ours := v[moved] @ block @ v[moved], curvature, 30 * tolerance):
                    complaints.append(
                        f"{shown(point)} along {moved}: curvature {ours}, not {curvature}"
                    )
    return complaints


def _differs(ours, reference, tolerance):
    if reference is None:
        return False
    return not abs(ours - reference) <= tolerance * (abs(reference) + 0.01)


def _is_smooth(fun, exact, point, v):
    """Whether second derivatives exist along the axes, and add up as those of a Hessian do."""
    i = np.flatnonzero(v)[0]
    head, tail = v * (np.arange(len(v)) == i), v * (np.arange(len(v)) != i)
    ways = [head, tail, v, head - tail, *np.eye(len(v))[:4]]
    found = [_derivatives(fun, exact, point, way)[1] for way in ways]
    return None not in found and not _differs(found[2] + found[3], 2 * (found[0] + found[1]), 1e-4)


def _derivatives(fun, exact, point, v):
    """Return the two derivatives along v, each None unless all sides that exist agree on it."""
    sides = [_one_sided(fun, exact, point, v, sign) for sign in (1, -1)]
    sides = [side for side in sides if side is not None]
    found = []
    for order, precision in enumerate((1e-7, 1e-5)):
        estimates = [estimate[order] for side in sides for estimate in side]
        if not estimates or any(_differs(e, estimates[0], precision) for e in estimates):
            break
        found.append(estimates[0])
    return (*found, None, None)[:2]


def _one_sided(fun, exact, point, v, sign):
    """Return both derivatives from each of two steps, or None if that side is off the domain."""
    if not math.isfinite(_float_value(fun, point + sign * 1e-4 * v)):
        return None
    estimates = []
    with mpmath.workdps(60):
        for h in (1e-3, 4e-4) if exact is None else (mpmath.mpf(2) ** -40, mpmath.mpf(2) ** -44):
            places = [point + sign * k * h * v for k in range(6)]
            if exact is None:
                values = [_float_value(fun, place) for place in places]
            else:
                values = [_exact_value(exact, place) for place in places]
                if not abs(values[0] - _float_value(fun, point)) <= 1e-9 * (1 + abs(values[0])):
                    values[0] = _float_value(fun, point)  # SciPy has a convention at this point.
            first, second = (sum(w * y for w, y in zip(ws, values)) / 60 for ws in (FIRST, SECOND))
            estimates.append((float(sign * first / h), float(second / h**2)))
    return estimates


def _float_value(fun, point):
    try:
        return float(fun(point.copy()))
    except (ArithmeticError, ValueError, IndexError):
        return NAN


def _exact_value(exact, place):
    try:
        value = mpmath.mpmathify(exact(*map(mpmath.mpf, place)))
    except (ArithmeticError, ValueError, TypeError):  # The last is from ordering complex numbers.
        return mpmath.nan
    return value.real if abs(value.imag) <= 1e-50 * (1 + abs(value.real)) else mpmath.nan
