"""Finite-difference stencils that stay within the bounds and the function's domain."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from talweg.native.kernel import Floats, helper, kernel
from talweg.native.vectors import EPS
from talweg.problem.blackbox.prefetching import Hint
from talweg.problem.bounds import Box

FORWARD, CENTRAL = EPS ** (1 / 2), EPS ** (1 / 3)
"""The default steps, relative to the variable's magnitude. They balance truncation and rounding."""
PROVISIONAL = 2
"""`Objective.differenced` after a Jacobian that a second request at its point would improve."""


class Stencil(NamedTuple):
    """How a function, scalar or vector, changes at the offsets a and b along one variable."""

    a: float
    b: float
    change_a: Any
    change_b: Any

    @property
    def curvature(self) -> Any:
        return 2 * (self.change_a / self.a - self.change_b / self.b) / (self.a - self.b)

    @property
    def slope(self) -> Any:
        """The derivative of the parabola through the three points."""
        return _slope(*self)

    @property
    def second_difference(self) -> Any:
        """The size of the second difference."""
        return _second_difference(*self)


@helper
def _slope(a: float, b: float, change_a: Any, change_b: Any) -> Any:
    return (change_b * (a / b) - change_a * (b / a)) / (a - b)


@helper
def _second_difference(a: float, b: float, change_a: Any, change_b: Any) -> Any:
    return abs(2 * (change_a - change_b * (a / b)) * (a / (a - b)))


def three_points(
    function: Callable[[Floats], Any], x: Floats, f: Any, i: int, h: float, box: Box | None
) -> Stencil | None:
    """Return the changes from f a step h to either side of x[i], or else two to one side.

    Returns None if there are no such points at which the function is defined.
    """
    centre = x.item(i)
    low, high = (-math.inf, math.inf) if box is None else (box.lower.item(i), box.upper.item(i))
    h = min(h, max(high - centre, centre - low) / 2)
    found: list[tuple[float, Any]] = []
    for multiple in (1, -1, 2, -2):
        place = centre + multiple * h
        if abs(multiple) == 2:
            if not found or found[0][0] * multiple < 0:
                continue
            place = min(max(place, low), high)
        offset = place - centre
        if not low <= place <= high or offset == 0 or (found and offset == found[0][0]):
            continue
        point = x.copy()
        point[i] = place
        change = function(point) - f
        if math.isfinite(change) if type(change) is float else np.isfinite(change).all():
            if found:
                return Stencil(found[0][0], offset, found[0][1], change)
            found.append((offset, change))
    return None


def points_of(evaluate: Callable[[Callable[[Floats], Any]], object], f: Any = 0.0) -> list[Floats]:
    """Return the points that `evaluate(function)` asks for, if the value is f at all of them."""
    points: list[Floats] = []

    def note(point: Floats) -> Any:
        points.append(point)
        return f

    evaluate(note)
    return points


def stencil_points(
    x: Floats, steps: Iterable[tuple[int, float]], box: Box | None
) -> Iterator[Floats]:
    """Yield the first points of `three_points`, for each variable i with its step h."""
    for i, h in steps:
        yield from points_of(partial(three_points, x=x, f=0.0, i=i, h=h, box=box))


def with_entry(x: Floats, i: int, place: float) -> Floats:
    point = x.copy()
    point[i] = place
    return point


def derivative_along(
    function: Callable[[Floats], Floats], x: Floats, v: Floats, steps: Floats, box: Box | None
) -> Floats:
    """Return the derivative of a vector `function` at x along v, by a central difference.

    No variable moves further than its entry in `steps`. Next to a bound the centre shifts inward.
    """
    if box is not None:
        width = box.upper - box.lower
        v, steps = np.where(width > 0, v, 0.0), np.where(width > 0, np.minimum(steps, width / 2), 1)
    inverse_step = float(np.max(np.abs(v) / steps))
    if inverse_step == 0:
        return np.zeros_like(x)
    ahead, behind = x + v / inverse_step, x - v / inverse_step
    if box is not None:
        shift = np.clip(ahead, *box) - ahead + np.clip(behind, *box) - behind
        ahead, behind = np.clip(ahead + shift, *box), np.clip(behind + shift, *box)
    front, back = function(ahead), function(behind)
    if not np.isfinite(front).all():
        return (function(x.copy()) - back) * inverse_step
    if not np.isfinite(back).all():
        return (front - function(x.copy())) * inverse_step
    return (front - back) * (inverse_step / 2)


def jacobian(
    function: Callable[[Floats], Floats],
    x: Floats,
    f: Floats,
    typical: Floats,
    box: Box | None,
    hint: Hint | None = None,
) -> Floats:
    """Return the Jacobian of `function`, whose value at x is f, by central differences.

    `typical` holds the magnitude that each variable is taken to have when it is near zero. An
    entry that proves wrong by orders of magnitude is corrected in place.
    """
    J, slopes = np.zeros((len(f), len(x)), order="F"), np.empty(len(f))
    if hint is not None:
        hint(stencil_points(x, enumerate(CENTRAL * np.maximum(np.abs(x), typical)), box))
    for i, size in enumerate(np.maximum(np.abs(x), typical).tolist()):
        if box is not None and box.lower[i] == box.upper[i]:
            continue
        factor, is_found = 1.0, False
        for attempt in range(5):
            stencil = three_points(function, x, f, i, CENTRAL * size * factor, box)
            if stencil is None:
                factor /= 1e3
                continue
            too_short, too_long, has_changed = _assess_step(*stencil, f, slopes)
            if attempt == 0 or factor < 1 or not too_long:
                J[:, i], is_found = slopes, True
            if not (too_short or too_long):
                if attempt:
                    typical[i] = size * factor
                break
            unused = attempt >= 2 and not has_changed
            if unused or (too_long and factor > 1) or (too_short and factor < 1):
                break
            factor *= 1e-3 if too_long else 1e3
            if CENTRAL * size * factor < 1e4 * EPS * abs(x[i]):
                break
        if not is_found:
            J[:, i] = math.nan
    return J


@kernel
def _assess_step(
    a: float, b: float, change_a: Floats, change_b: Floats, f: Floats, slopes: Floats
) -> tuple[bool, bool, bool]:
    """Set a stencil's `slopes`. Return whether it is too short, too long, and shows a change."""
    is_clear = is_curved = has_changed = False
    for k in range(len(f)):
        slopes[k] = _slope(a, b, change_a[k], change_b[k])
        second = _second_difference(a, b, change_a[k], change_b[k])
        change = abs(change_a[k]) + abs(change_b[k])
        is_clear |= change > 1e6 * EPS * abs(f[k])
        is_curved |= (second > 1e-2 * change) & (second > 1e-4 * abs(f[k])) & (f[k] != 0)
        has_changed |= change != 0
    return not is_clear, is_curved, has_changed


def forward_jacobian(
    function: Callable[[Floats], Floats],
    x: Floats,
    f: Floats,
    steps: Floats,
    box: Box | None,
    hint: Hint | None = None,
) -> Floats:
    """Return the Jacobian of `function`, whose value at x is f, from one step in each variable."""
    places = x + steps
    if box is not None:
        places = np.where(places <= box.upper, places, np.maximum(x - steps, box.lower))
    J = np.zeros((len(f), len(x)), order="F")
    moving = np.flatnonzero(places != x).tolist()
    if hint is not None:
        hint(with_entry(x, i, places[i]) for i in moving)
    for i in moving:
        np.subtract(function(with_entry(x, i, places[i])), f, out=J[:, i])
        J[:, i] /= places[i] - x[i]
    return J


def fixed_jacobian(
    function: Callable[[Floats], Any], x: Floats, f: Any, steps: Floats, box: Box | None
) -> Floats:
    """Return the Jacobian or gradient of `function`, whose value at x is f, with just these steps.

    The differences are central: forward ones would move a minimum by half a step.
    """
    J = np.zeros((*np.shape(f), len(x)), order="F")
    for i, h in enumerate(steps.tolist()):
        if box is None or box.lower[i] < box.upper[i]:
            stencil = three_points(function, x, f, i, h, box)
            J[..., i] = math.nan if stencil is None else stencil.slope
    return J


def typical_sizes(x: Floats) -> Floats:
    """Return the typical magnitude of each variable, for use near zero, given the start x."""
    return np.minimum(100 * np.abs(x) + (x == 0) + 1e-290, 1.0)
