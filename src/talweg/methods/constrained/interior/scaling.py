"""The scaling of a program's variables and rows, so that the method's constants mean the same.

Only what lies outside the usual range is scaled, by a power of two. So a problem that is well
scaled takes the steps of the paper, and the units of any other do not matter.
"""

import math
from typing import NamedTuple

import numpy as np

from talweg.native.kernel import Floats
from talweg.problem.nlp.program import NonlinearProgram

LEAST, MOST = 1e-2, 1e2
"""The usual range. MOST is the paper's limit on gradients (section 3.8)."""
_SHORTENINGS = 3  # One suits a quadratic. The others are for rows that grow more slowly.
_LEFT_OVER = 1e-7  # Relative to the largest, a size below this is what a solver leaves of a zero.


class Scaling(NamedTuple):
    """What divides each variable and multiplies each row. The rest is in the scaled units."""

    variables: Floats
    rows: Floats
    typical_sizes: Floats
    slope: float
    """The objective's change over the size of a typical variable, to second order."""


def scaling_at(nlp: NonlinearProgram, z: Floats, values: Floats, jacobian: Floats) -> Scaling:
    (rows, columns), (a, b) = nlp.jacobian_pattern, nlp.hessian_pattern
    hessian = finite(nlp.hessian(z, np.eye(1, len(values))[0]))
    curvatures = np.bincount(a, (a == b) * np.abs(hessian), len(z))
    typical = _typical_sizes(nlp, z, values, jacobian, curvatures.astype(float))
    jacobian = np.abs(jacobian)
    scales = np.where((typical > 0) & ((typical < LEAST) | (typical > MOST)), typical, 1.0)
    scales = _power_of_two(scales)

    slopes = np.zeros(len(values))
    np.maximum.at(slopes, rows, jacobian * (scales * (typical > 0))[columns])
    # A slope may be small by chance, or as one of many. So all of a row must be, to be raised.
    distances = finite(np.abs(values[1:] - nlp.limits).min(axis=0))
    extents = np.append(curvatures @ typical**2, distances)
    extents += np.bincount(rows, jacobian * typical[columns], len(values))
    is_small = (extents > 0) & (np.maximum(extents, slopes) < LEAST)
    row_scales = np.where(is_small, 1 / extents, MOST / np.maximum(slopes, MOST))
    # One steep term, such as an outlier's, must not push all the others below the tolerances.
    changes = np.bincount(columns, (rows == 0) * jacobian, len(z)) * typical
    changes = (changes + curvatures * typical**2)[typical > 0]
    median = float(np.median(changes[changes > 0])) if changes.any() else 1.0
    row_scales[0] = max(row_scales[0], min(LEAST / median, 1.0))
    row_scales = _power_of_two(row_scales)
    slope = min(extents[0] / len(z), median) * row_scales[0] if extents[0] else 1.0
    return Scaling(scales, row_scales, typical / scales, float(slope))


def finite(values: Floats) -> Floats:
    return np.where(np.isfinite(values), values, 0.0)


def _power_of_two(values: Floats) -> Floats:
    return np.exp2(np.rint(np.log2(values)))


def _typical_sizes(
    nlp: NonlinearProgram,
    z: Floats,
    values: Floats,
    signed_jacobian: Floats,
    curvatures: Floats,
) -> Floats:
    """Return a magnitude for each variable. One that is small by chance gets that of its kind."""
    (rows, columns), magnitudes = nlp.jacobian_pattern, np.abs(z)
    jacobian, needs = np.abs(signed_jacobian), np.clip(values[1:], *nlp.limits) - values[1:]
    widths, reaches = nlp.bounds[1] - nlp.bounds[0], np.bincount(rows, jacobian, len(values))[1:]
    slopes = np.bincount(columns, (rows == 0) * jacobian, len(z))
    usual, needed = _usual(magnitudes[: nlp.n]), _usual(np.abs(needs) / reaches)
    if needed > MOST * max(usual, 1.0):
        pulls = signed_jacobian * np.append(0.0, np.sign(needs))[rows]
        direction = np.sign(np.bincount(columns, pulls, len(z)))
        needed = _without_overshoot(nlp, z, values, needs, direction, needed)
    usual = max(usual, needed)
    usual = usual or _usual(slopes / curvatures)  # The length of a Newton step.
    room = _usual(np.abs(values[1:] - nlp.limits).min(axis=0) / reaches)
    width = min(_usual(widths), MOST * room or math.inf)  # Bounds may be far wider than needed.
    sizes = np.maximum(magnitudes, usual or max(room, width) or 1.0)
    if nlp.parts:  # A lifted variable has the size of the terms that it stands beside in its rows.
        terms = np.bincount(rows, jacobian * sizes[columns] * (columns < nlp.n), len(values))
        is_own = (rows > 0) & (jacobian > 0) & (terms[rows] > 0)
        beside = np.full(len(z), math.inf)
        np.minimum.at(beside, columns[is_own], terms[rows[is_own]] / jacobian[is_own])
        for part in nlp.parts:
            own = max(_usual(magnitudes[part]), _usual(beside[part]) / 2)
            sizes[part] = np.maximum(
                magnitudes[part], own if own > _LEFT_OVER * usual else sizes[part]
            )
    return np.minimum(sizes, widths)


def _without_overshoot(
    nlp: NonlinearProgram,
    z: Floats,
    values: Floats,
    needs: Floats,
    direction: Floats,
    length: float,
) -> float:
    """Shorten the step that the linearised constraints ask for, if they grow far faster than that.

    From ones, x*y = 1e8 seems to need variables of 1e8. Each pass is exact for such a quadratic.
    """
    for _ in range(_SHORTENINGS):
        changes = nlp.values(np.clip(z + length * direction, *nlp.bounds))[1:] - values[1:]
        overshoot = _usual(changes / needs)
        if not overshoot > MOST:
            break
        length /= math.sqrt(overshoot)
    return max(length, 1.0)


def _usual(values: Floats) -> float:
    """Return the size nearest to 1 that the positive values allow, or 0 if there are none.

    It is large only if most are, and small only if all are. So neither an outlier nor what a solver
    has left of a zero misleads it.
    """
    kept = values[(values > 0) & (values < math.inf)]
    if not len(kept):
        return 0.0
    return float(min(max(np.partition(kept, len(kept) // 4)[len(kept) // 4], 1.0), kept.max()))
