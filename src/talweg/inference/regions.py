"""Confidence intervals and joint regions of fitted parameters, by Wald's rule or by profiles."""

import math
import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from talweg.inference import quantiles
from talweg.inference.deviance import BetterFit, Deviance, Refitter
from talweg.inference.fitted import FittedParameters
from talweg.inference.profiles import DerivedProfile, Ending, Limit, Profile
from talweg.inference.propagation import linearised
from talweg.native.kernel import Floats

T = TypeVar("T")
Limits = tuple[Limit, Limit]

_MISLEADING = 0.15
"""The relative error of a limit that a report speaks of. It turns a tail of 2.5% into 4.8%."""
_MOST_CHECKED = 1e7
"""Points times the square of the parameters, up to which that check takes milliseconds."""
_MOST_MOVES = 10
"""To better fits that profiles meet. More suggest an objective that falls without end."""


class ConfidenceRegions(FittedParameters):
    """The interval estimates of an `Estimate`. Each kind of fit supplies its deviance."""

    @abstractmethod
    def _deviance(self) -> Deviance:
        """Return the rise of the objective, or raise if the function has changed since the fit."""

    @abstractmethod
    def _refit(self, p: Floats) -> bool:
        """Fit again from p, and take on the result if it is a success. Return whether it is."""

    def intervals(
        self, level: float = 0.95, *, profile: bool = False, names: Iterable[str] | None = None
    ) -> dict[str, tuple[Any, Any]]:
        """Return a confidence interval for each parameter.

        Parameters
        ----------
        level : float, optional
            The confidence level, between 0 and 1. One standard error is 0.6827.
        profile : bool, optional
            Whether to find the limits from the profile likelihood, as MINOS does. By default they
            are Wald's: a multiple of the standard error to each side.
        names : iterable of str, optional
            The parameters. By default, all.

        Returns
        -------
        dict
            A `(low, high)` pair for each name, cut off at any bounds. A side that the data leave
            open is infinite, and one that could not be found is NaN.

        Warns
        -----
        RuntimeWarning
            If a profile meets a better fit. This result then moves to that.
        """
        names = None if names is None else [names] if isinstance(names, str) else list(names)
        chosen = None if names is None else self._indices(names)
        ends = self._ends(level, profile, chosen)
        lows, highs = map(self._by_name, ends)
        if names is None:
            return {name: (low, highs[name]) for name, low in lows.items()}
        flat = dict(zip(self.names, ends.T.tolist()))
        return {n: (lows[n], highs[n]) if n in lows else (flat[n][0], flat[n][1]) for n in names}

    def contour(self, first: str, second: str, level: float = 0.95, points: int = 48) -> Floats:
        """Return the edge of the joint confidence region of two parameters, from their profile.

        Parameters
        ----------
        first, second : str
            The parameters, which are neither fixed nor tied.
        level : float, optional
            The probability that the region holds both.
        points : int, optional
            About how many points to find.

        Returns
        -------
        ndarray of shape (m, 2)
            A closed curve, whose last point is its first. It follows any bound that cuts in.

        Warns
        -----
        RuntimeWarning
            If the region is open, so that the curve only cuts it off, or as for `intervals`.
        """
        from talweg.inference.contours import contour

        radius, own = quantiles.joint_radius(level, self._variance_dof), self._parametrisation.own
        pair = self._indices([first, second])
        for i in pair:
            if self.names[i] in (*self.fixed, *self.tied):
                raise ValueError(f"{self.names[i]} is fixed or tied, and so has no contour.")
        if len(set(pair)) != 2 or len(pair) != 2 or not points >= 8:
            raise ValueError("A contour takes two different numbers, and at least 8 points.")
        i, j = map(own.index, pair)
        found = self._profiling(lambda deviance: contour(deviance, i, j, radius, int(points)))
        if found is None:
            raise ValueError(f"There is no contour, because {self._why_no_profile()}.")
        if found.open_sides:
            words = (
                f"{'larger' if s > 0 else 'smaller'} {self.names[own[k]]}" for k, s in found[1]
            )
            message = f"The region is open towards {' and '.join(words)}, and is cut off there."
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        return found.points

    def _doubts(self, level: float) -> list[str]:
        """Return a note if the deviance at the ends of the symmetric intervals belies them."""
        own, errors = self._parametrisation.own, self._errors
        checked = [i for i in own if 0 < errors[i] < math.inf]
        if not checked or (self.points or 1000) * len(own) ** 2 > _MOST_CHECKED:
            return []
        target, misled = self._half_width(level), []
        with suppress(Exception):  # Printing must work, whatever has become of the function.
            try:
                deviance = self._deviance()
                for i in checked:
                    roots = (self._profile(deviance, i).wald_slice(s, target) for s in (-1, 1))
                    if not all(abs(root / target - 1) <= _MISLEADING for root in roots):
                        misled.append(self.names[i])
            except BetterFit:
                return ["A better fit lies nearby. Profile intervals go on to it."]
        note = (
            f"The symmetric errors mislead for {', '.join(misled)}: the fit is far from linear "
            "across the interval. Use profile intervals."
        )
        return [note] * bool(misled)

    def _ends(self, level: float, profile: bool, chosen: Sequence[int] | None) -> Floats:
        """Return the lower limits and the upper, as two rows."""
        if profile:
            ends = np.full((2, len(self.names)), math.nan)
            for i, (low, high) in self._limits(level, chosen).items():
                ends[:, i] = low.value, high.value
            return ends
        half_width = self._half_width(level) * self._errors
        ends = np.array([self._values - half_width, self._values + half_width])
        if self._box is not None:
            own = list(self._parametrisation.own)
            ends[:, own] = np.clip(ends[:, own], *self._box)
        return ends

    @cached_property
    def _known_limits(self) -> dict[tuple[float, int], Limits]:
        return {}

    def _limits(self, level: float, chosen: Sequence[int] | None) -> dict[int, Limits]:
        target = self._half_width(level)
        chosen = range(len(self.names)) if chosen is None else chosen

        def find(deviance: Deviance) -> bool:
            with np.errstate(all="ignore"):
                for i in chosen:
                    if (level, i) not in self._known_limits:
                        self._known_limits[level, i] = self._find_limits(deviance, i, target)
            return True

        if any((level, i) not in self._known_limits for i in chosen) and not self._profiling(find):
            # An exact fit has no scatter, and so its limits are its values.
            values = self._values if self.success and not self._variance else self._values * np.nan
            ends = {i: Limit(values.item(i), Ending.UNKNOWN) for i in chosen}
            return {i: self._known_limits.get((level, i), (end, end)) for i, end in ends.items()}
        return {i: self._known_limits[level, i] for i in chosen}

    def _find_limits(self, deviance: Deviance, i: int, target: float) -> Limits:
        own = self._parametrisation.own
        quick = deviance.quick_limits(own.index(i), target) if i in own else [math.nan] * 2
        low, high = (
            self._profile(deviance, i).limit(side, target)
            if math.isnan(end)
            else Limit(end, Ending.LEVEL)
            for side, end in zip((-1, 1), quick)
        )
        return low, high

    def _profile(self, deviance: Deviance, i: int) -> Profile:
        parametrisation = self._parametrisation
        if i in parametrisation.own:
            return Profile(deviance, parametrisation.own.index(i))
        function = parametrisation.function_of(parametrisation.of_label(i))
        gradient = linearised(function, self._p, self._box, self._trace)[0]
        return DerivedProfile(deviance, function, gradient)

    def _profiling(self, find: Callable[[Deviance], T]) -> T | None:
        """Return what `find` does, after moving to any better fit that it meets. Or else None."""
        for _ in range(_MOST_MOVES if self.success and 0 < self._variance < math.inf else 0):
            try:
                return find(self._deviance())
            except BetterFit as better:
                has_moved = self._refit(better.p)
            if not has_moved:
                message = "A profile met a lower point, from which no fit succeeded."
                warnings.warn(message, RuntimeWarning, stacklevel=4)
                break
            for name in list(vars(self)):
                if isinstance(getattr(type(self), name, None), cached_property):
                    del vars(self)[name]
            message = "A profile met a better fit than the first, and this result has moved to it."
            self.message += f" {message}"
            warnings.warn(message, RuntimeWarning, stacklevel=4)
        return None

    def _why_no_profile(self) -> str:
        if not self.success:
            return "the fit has failed"
        is_exact = not 0 < self._variance < math.inf
        return "no scatter is left to judge by" if is_exact else "the fit is not the best one"

    def _deviance_of(self, refitter: Refitter, scale: float) -> Deviance:
        own = self._parametrisation.own
        covariance = self.covariance[np.ix_(own, own)] if self.tied else self.covariance
        return Deviance(refitter, self._p, covariance, scale)
