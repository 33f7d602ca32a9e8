"""Confidence limits from the profile likelihood, by continuation from the fit.

The root of the deviance is nearly linear in a parameter, so the secant method finds a limit in
about three searches (Bates and Watts, "Nonlinear regression analysis", 1988, chapter 6).
"""

import math
from collections.abc import Callable, Iterator
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np

from talweg.inference.deviance import Deviance, Slice, Unfinished
from talweg.native.kernel import Floats
from talweg.native.vectors import EPS

_ACCURACY = 1e-3
"""Of the last root, relative to its target. The secant step from there gains as much again."""
_GROWTH = 4.0
"""The most by which the distance grows at first, so that each search starts near its answer."""
_SURPRISE = 0.25
"""The share of the target by which a root may differ from its prediction along a smooth profile."""
_FURTHEST = 1e12
"""In first steps. A profile that stays below its target so far is open."""
_NARROWEST = 1e-9
"""The relative width of a bracket that holds a jump, or the edge of the function's domain."""
_MOST_SLICES = 200
_SHOWN = 10.0
"""How far a picture follows an open side, in half-widths of the interval."""


class Ending(StrEnum):
    """What ends one side of a confidence interval."""

    LEVEL = "level"  # The deviance reaches the level's quantile.
    BOUND = "bound"  # A bound, or the edge of the function's domain, comes first.
    OPEN = "open"
    UNKNOWN = "unknown"


class Limit(NamedTuple):
    """One end of an interval."""

    value: float
    ending: Ending


class _Step(NamedTuple):
    t: float
    slice: Slice


class Profile:
    """The deviance along one parameter from an `origin`, while any `others` stay as they are."""

    def __init__(
        self, deviance: Deviance, j: int, origin: Slice | None = None, others: tuple[int, ...] = ()
    ) -> None:
        self._deviance, self._j, self._held = deviance, j, (*others, j)
        self.origin, column = origin or deviance.best, deviance.covariance[j]
        with np.errstate(all="ignore"):
            for i in others:
                column = column - deviance.covariance[i] * (column[i] / deviance.covariance[i, i])
        self._set_course(self.origin.p.item(j), column.item(j), column)
        self._bounds = deviance.limits.lower.item(j), deviance.limits.upper.item(j)
        self._tangent[list(others)] = 0.0

    def _set_course(self, centre: float, variance: float, covariances: Floats) -> None:
        """Set the standard error, or a guess at it, and how the others move with this one."""
        self.centre = centre
        if 0 < variance < math.inf and math.isfinite(covariances.sum()):
            self.error, self._tangent = math.sqrt(variance), covariances / variance
        else:
            self.error, self._tangent = 0.01 * (abs(centre) or 1.0), np.zeros(len(covariances))

    def limit(self, side: int, target: float) -> Limit:
        """Return where the root of the deviance first reaches `target`, on the side 1 or -1."""
        self._deviance.forget()
        try:
            found = self._search(side, target, False)
            is_sound = self._deviance.confirm(self._held)
            return found if is_sound else self._search(side, target, True)
        except Unfinished:
            return Limit(math.nan, Ending.UNKNOWN)

    def slices(self, values: Floats) -> list[Slice]:
        """Return the slice at each of the sorted values, by going outwards from the origin."""
        below, above = values[values < self.centre][::-1], values[values >= self.centre]
        return [*reversed(list(self._march(below))), *self._march(above)]

    def shown_range(self, limits: Floats, target: float) -> Floats:
        """Return the limits, with a finite stand-in for a side that is open."""
        reaches = np.abs(limits - self.centre)
        reach = _SHOWN * max(target * self.error, reaches[reaches < math.inf].max(initial=0.0))
        return np.where(np.isfinite(limits), limits, self.centre + np.array([-reach, reach]))

    def plotted_values(self, limits: Floats, target: float, count: int) -> Floats:
        """Return a grid that reaches beyond the limits, to about twice their deviance."""
        ends = self.centre + math.sqrt(2) * (self.shown_range(limits, target) - self.centre)
        fractions = np.linspace(0, 1, count // 2) ** 1.5  # Closer where the profile turns.
        sides = (self.centre + (end - self.centre) * fractions for end in ends)
        return np.unique(np.clip(list(sides), *self._bounds))

    def wald_slice(self, side: int, target: float) -> float:
        """Return the root at the end of the symmetric interval. A black box gets no search."""
        value = self.centre + side * target * self.error
        if not self._bounds[0] <= value <= self._bounds[1]:
            return target  # The interval is cut off there.
        start = self.origin.p + (value - self.centre) * self._tangent
        if self._deviance.is_traced:
            return self._slice_at(value, [start, self.origin.p], False).root
        return math.sqrt(max(self._deviance.at(self._deviance.inside(start)), 0.0))

    def _march(self, values: Floats) -> Iterator[Slice]:
        at, last, tangent = self.centre, self.origin, self._tangent
        for value in values.tolist():
            starts = [last.p + (value - at) * tangent, last.p]
            found = self._slice_at(value, starts, False)
            if not self._deviance.confirm(self._held):
                found = self._slice_at(value, starts, True)
            if found.root < math.inf and value != at:
                at, last, tangent = value, found, (found.p - last.p) / (value - at)
            yield found

    def _search(self, side: int, target: float, is_careful: bool) -> Limit:
        """Extrapolate until the target is bracketed, and then close in. t is the distance."""
        room = abs(self._bounds[side > 0] - self.centre)
        if not room:
            return Limit(self.centre, Ending.BOUND)
        first = self.error * math.sqrt(max(target**2 - self.origin.root**2, EPS))
        inner = last = _Step(0.0, self.origin)
        tangent, slope = side * self._tangent, (target - self.origin.root) / first
        t, outer = min(first, room), None
        for _ in range(_MOST_SLICES):
            value = self._bounds[side > 0] if t == room else self.centre + side * t
            starts = [inner.slice.p + (t - inner.t) * tangent, inner.slice.p]
            step = _Step(t, self._slice_at(value, starts, is_careful))
            root, guess = step.slice.root, _secant(last, step, target)
            is_expected = abs(root - inner.slice.root - slope * (t - inner.t)) < target * _SURPRISE
            if root < target and not is_expected and t > (safe := self._safe(side, inner.t, first)):
                t = safe  # The step may have leapt a ridge.
                continue
            if abs(root - target) <= _ACCURACY * target + self._deviance.noise / target:
                t = guess if abs(guess - t) < t / 10 else t
                return Limit(self.centre + side * min(t, room), Ending.LEVEL)
            is_repeated = outer is not None and t == outer.t
            if root < target:
                if t == room or t > _FURTHEST * first:
                    return Limit(value, Ending.BOUND) if t == room else _open(side)
                tangent = (step.slice.p - inner.slice.p) / (t - inner.t)
                inner, slope = step, (root - inner.slice.root) / (t - inner.t)
                outer = None if is_repeated else outer  # Its first search had lost the profile.
            elif is_repeated:  # The deviance jumps here, or the function's domain ends.
                ending = Ending.LEVEL if root < math.inf else Ending.BOUND
                return Limit(self.centre + side * inner.t, ending)
            else:
                outer = step
            is_slow, last = not abs(root - target) < abs(last.slice.root - target) / 2, step
            if outer is None:
                most = t * max(_GROWTH, math.sqrt(t / first))
                t = min(guess if t < guess < most else most, room)
            elif outer.t - inner.t <= _NARROWEST * max(outer.t, first):
                t = outer.t
            else:
                t = guess if inner.t < guess < outer.t and not is_slow else (inner.t + outer.t) / 2
        return Limit(math.nan, Ending.UNKNOWN)

    def _safe(self, side: int, t: float, first: float) -> float:
        """Return how far a step from t may go, whatever it finds.

        It at most doubles the distance, and nears zero by stages, since many models break there.
        """
        to_zero = -side * self.centre - t
        step = max(t, first * _SURPRISE)
        return t + (min(step, to_zero / 2) if to_zero > _ACCURACY * abs(self.centre) else step)

    def _slice_at(self, value: float, starts: list[Floats], is_careful: bool) -> Slice:
        """Return the slice from the first of the starts at which the function is defined."""
        for start in starts:
            found = self._search_from(value, self._deviance.inside(start), is_careful)
            if found.root < math.inf:
                break
        return found

    def _search_from(self, value: float, p: Floats, is_careful: bool) -> Slice:
        p[self._j] = value
        return self._deviance.holding(self._held, p, is_careful)


class DerivedProfile(Profile):
    """The deviance along a function of the parameters, which has this `gradient` at the fit."""

    def __init__(
        self, deviance: Deviance, function: Callable[[Floats], Any], gradient: Floats
    ) -> None:
        self._deviance, self._function, self._held = deviance, function, ()
        self.origin, self._bounds = deviance.best, (-math.inf, math.inf)
        with np.errstate(all="ignore"):
            covariances = deviance.covariance @ gradient
            variance = float(gradient @ covariances)
        self._set_course(float(function(self.origin.p)), variance, covariances)
        if not gradient[deviance.limits.lower < deviance.limits.upper].any():
            self._bounds = self.centre, self.centre  # It follows from fixed parameters.

    def _search_from(self, value: float, p: Floats, is_careful: bool) -> Slice:
        return self._deviance.constrained(self._function, value, p)


def _open(side: int) -> Limit:
    return Limit(side * math.inf, Ending.OPEN)


def _secant(one: _Step, other: _Step, target: float) -> float:
    """Return the distance at which the line through two slices reaches the target, or NaN."""
    rise = other.slice.root - one.slice.root
    return other.t + (target - other.slice.root) * (other.t - one.t) / rise if rise else math.nan
