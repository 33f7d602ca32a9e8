"""`Estimate`: what a curve fit and a likelihood fit share. Every view of them comes from it."""

import math
import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from html import escape
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from talweg.errors import unknown_name
from talweg.inference import quantiles
from talweg.inference.deviance import BetterFit, Deviance, Refitter
from talweg.inference.parametrisation import ExpressionLike, Parametrisation
from talweg.inference.profiles import DerivedProfile, Ending, Limit, Profile
from talweg.inference.propagation import CovarianceFactors, extended_covariance, linearised
from talweg.inference.report import Facts, FitReport, Row
from talweg.methods.stored import HISTORY
from talweg.native.kernel import Floats
from talweg.problem.bounds import Box
from talweg.problem.parameters import real_numbers
from talweg.results import BaseResult, as_json
from talweg.solve.result import Result
from talweg.storage.schema import record
from talweg.types import PointLike
from talweg.verdict.verdict import Verdict

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

T = TypeVar("T")
Limits = tuple[Limit, Limit]

_MISLEADING = 0.15
"""The relative error of a limit that a report speaks of. It turns a tail of 2.5% into 4.8%."""
_MOST_CHECKED = 1e7
"""Points times the square of the parameters, up to which that check takes milliseconds."""
_MOST_MOVES = 10
_PLOTTED = 41  # Points of a profile.


class Estimate(BaseResult):
    """Fitted parameters with their uncertainties: the base of `Fit` and `LikelihoodFit`.

    Attributes
    ----------
    params, errors : dict
        Each parameter's value and standard error, by name. Those of an array are arrays.
    x, stderr : dict or ndarray
        The same in the form of `p0`.
    names : tuple of str
        The parameters in the order of `covariance` and `correlation`, with one for each element of
        an array, such as `w[0]`.
    covariance : ndarray
        Zero for a fixed parameter, infinite for an undetermined one, and NaN if the fit failed.
    undetermined, fixed, tied, at_bound : tuple of str
        The names of those parameters.
    log_likelihood, aic, bic : float
        The greatest log-likelihood, and Akaike's and the Bayesian information criterion. Of two
        models of the same data, these prefer that with the lower value.
    success, verdict, message, derivatives, nit, nfev, history
        As for `minimize`.

    Examples
    --------
    >>> import talweg as tw
    >>> line = tw.fit("a + b*x", [0, 1, 2, 3], [1.1, 2.9, 5.1, 6.9])
    >>> isinstance(line, tw.Estimate), [round(part, 3) for part in line.derive("a + 2*b")]
    (True, [4.98, 0.069])
    """

    success: bool
    verdict: Verdict
    nit: int
    nfev: int
    points: Any
    tied: tuple[str, ...] = ()

    _schema = BaseResult._schema.extended(
        """names parameters=_p all=_all covariance variance=_variance spread=_factors fixed tied
        at_bound undetermined points history""",
        spread=record(CovarianceFactors, "inverse directions counted=is_in_range"),
        history=HISTORY,
    )
    _all: Floats | None = None
    """The values of all the parameters, if some are tied. `_p` has the others."""

    @property
    @abstractmethod
    def stderr(self) -> PointLike:
        """The standard errors, in the form of `p0`."""

    def _set(
        self, result: Result, factors: CovarianceFactors, covariance: Floats, variance: float
    ) -> None:
        """Take the end of a solve, where the covariance is `variance` times that of `factors`."""
        self._p, self._factors, self._variance = result.run.x.copy(), factors, variance
        self.success, self.verdict = result.success, result.verdict
        self.nit, self.nfev, self.history = result.nit, result.nfev, result.history
        self.derivatives, self.covariance, box = result.derivatives, covariance, self._box
        lower, upper = box or (-np.inf, np.inf)
        self.fixed = self._named(lower == upper) if box else ()
        self.at_bound = self._named((self._p == lower) != (self._p == upper)) if box else ()
        self.undetermined = self._named(np.isinf(factors.inverse.diagonal()))

    def _add_ties(self) -> None:
        """Extend the names, the values and the covariance to the tied parameters."""
        parametrisation = self._parametrisation
        function = parametrisation.function_of_all()
        with np.errstate(all="ignore"):
            self._all = real_numbers(function(self._p), "A tie")
        parametrisation.require_within(self._all)
        J = linearised(function, self._p, self._box, self._trace)
        J[:, self.covariance.diagonal() == 0] = 0.0
        self.covariance = extended_covariance(self.covariance, J)
        self.names = parametrisation.labels
        self.tied = tuple(name for name in self.names if name in parametrisation.tied)
        for i in np.flatnonzero(np.isinf(self.covariance.diagonal())):
            if self.names[i] in self.tied:  # As a product of undetermined factors, it may be known.
                self.covariance[i, i] = self._variances(J[i : i + 1]).item()

    # What each kind of fit supplies

    @property
    @abstractmethod
    def title(self) -> str:
        """The formula, or the name of the function."""

    @property
    @abstractmethod
    def log_likelihood(self) -> float:
        """The greatest log-likelihood."""

    @property
    @abstractmethod
    def _parametrisation(self) -> Parametrisation: ...

    @property
    @abstractmethod
    def _box(self) -> Box | None: ...

    @property
    @abstractmethod
    def _trace(self) -> bool | None: ...

    @property
    def _variance_dof(self) -> float:
        """The degrees of freedom of an estimated variance, or infinity if there is none."""
        return math.inf

    @abstractmethod
    def _deviance(self) -> Deviance:
        """Return the rise of the objective, or raise if the function has changed since the fit."""

    @abstractmethod
    def _refit(self, p: Floats) -> bool:
        """Fit again from p, and take on the result if it is a success. Return whether it is."""

    @abstractmethod
    def _facts(self) -> Facts: ...

    # Values

    @property
    def params(self) -> dict[str, Any]:
        return self._by_name(self._values)

    @property
    def errors(self) -> dict[str, Any]:
        return self._by_name(self._errors)

    @cached_property
    def correlation(self) -> Floats:
        """The correlations, which are NaN for a parameter that is fixed or undetermined."""
        inverse = self._factors.inverse if self.success and not self.tied else self.covariance
        with np.errstate(all="ignore"):
            sizes = np.sqrt(inverse.diagonal())
            return np.clip(inverse / sizes / sizes[:, None], -1.0, 1.0)

    @property
    def aic(self) -> float:
        return 2 * self._estimated - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        return self._estimated * math.log(self.points or math.nan) - 2 * self.log_likelihood

    def derive(self, expression: ExpressionLike) -> tuple[Any, Any]:
        """Return a function of the parameters with its standard error, by the delta method.

        Parameters
        ----------
        expression : str or callable
            A formula such as `"c2 - c1"`, or a function that takes parameters by name, such as
            `lambda k: np.log(2) / k`. It may return an array.

        Returns
        -------
        value, error : float or ndarray
            The error is infinite if the data do not determine the value.
        """
        parametrisation = self._parametrisation
        function = parametrisation.function_of(parametrisation.read(expression, "the expression"))
        with np.errstate(all="ignore"):
            value = real_numbers(function(self._p), "What the expression returns")
        J = linearised(function, self._p, self._box, self._trace)
        error = np.where(
            np.isfinite(value), np.sqrt(self._variances(J)).reshape(value.shape), np.nan
        )
        return (value, error) if value.ndim else (value.item(), error.item())

    # Intervals and regions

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

    # Views

    def report(self, level: float = 0.95, *, profile: bool = False) -> str:
        """Return the text that printing shows.

        Parameters
        ----------
        level, profile
            As for `intervals`.
        """
        report = self._report(level, profile)
        if not profile:
            report.facts.notes.extend(self._doubts(level))
        return report.text()

    def to_json(self, level: float = 0.95, *, profile: bool = False) -> dict[str, Any]:
        """Return the fit as plain data for `json.dumps`, with None for NaN and infinity.

        Parameters
        ----------
        level, profile
            As for `intervals`.
        """
        return as_json(self._json_fields(level, profile))

    def to_frame(self, level: float = 0.95, *, profile: bool = False) -> "pd.DataFrame":
        """Return a table with a row for each of the `names`.

        Parameters
        ----------
        level, profile
            As for `intervals`.

        Returns
        -------
        pandas.DataFrame
            The columns `value`, `error`, `low`, `high` and `remark`.
        """
        import pandas as pd

        return pd.DataFrame(self._rows(level, profile)).set_index("name").rename_axis("parameter")

    def plot_profile(
        self, *names: str | Iterable[str], level: float = 0.95, ax: "Axes | None" = None
    ) -> "Figure":
        """Draw the profiles of parameters, beside the parabolas that their standard errors assume.

        Parameters
        ----------
        *names : str or list of str
            The parameters. By default, all that are neither fixed nor tied.
        level : float, optional
            The confidence level to mark.
        ax : matplotlib.axes.Axes, optional
            Where to draw a single profile.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from talweg.inference.plot import ProfileCurve, plot_profiles

        free = [name for name in self.names if name not in (*self.fixed, *self.tied)]
        groups: Any = ([n] if isinstance(n, str) or not np.iterable(n) else n for n in names)
        chosen = self._indices([name for group in groups for name in group] or free)
        target, ends = self._half_width(level), self._ends(level, True, chosen)

        def curve(deviance: Deviance, i: int) -> ProfileCurve:
            profile = self._profile(deviance, i)
            values = profile.plotted_values(ends[:, i], target, _PLOTTED)
            roots = np.array([found.root for found in profile.slices(values)])
            with np.errstate(all="ignore"):
                parabola = ((values - profile.centre) / self._errors[i]) ** 2
            return ProfileCurve(self.names[i], values, roots**2, parabola, ends[:, i])

        curves = self._profiling(lambda deviance: [curve(deviance, i) for i in chosen])
        if curves is None:
            raise ValueError(f"There is no profile, because {self._why_no_profile()}.")
        return plot_profiles(curves, target**2, level, ax)

    def plot_contour(
        self,
        first: str,
        second: str,
        level: float | Sequence[float] = (0.68, 0.95),
        ax: "Axes | None" = None,
    ) -> "Figure":
        """Draw joint confidence regions of two parameters.

        Parameters
        ----------
        first, second : str
            The parameters along the two axes.
        level : float or sequence of float, optional
            The probability of each region.
        ax : matplotlib.axes.Axes, optional
            Where to draw.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from talweg.inference.plot import plot_regions

        levels = sorted(np.ravel(level).tolist(), reverse=True)  # The widest may move the fit.
        regions = {each: self.contour(first, second, each) for each in levels}
        return plot_regions(
            regions, self._values[self._indices([first, second])].tolist(), (first, second), ax
        )

    def summary(self) -> list[tuple[str, str]]:
        return self._report(0.95, False).summary()

    def __repr__(self) -> str:
        return self.report()

    def _repr_html_(self) -> str:
        return f'<pre class="tex2jax_ignore mathjax_ignore">{escape(self.report())}</pre>'

    def _json_fields(self, level: float = 0.95, profile: bool = False) -> dict[str, Any]:
        intervals = self.intervals(level, profile=profile)
        fields: dict[str, Any] = {"x": self.params, "stderr": self.errors, "level": level}
        fields |= {"intervals": intervals, "profile": profile}
        if profile:
            endings = ([end.ending for end in pair] for pair in self._limits(level, None).values())
            fields["endings"] = dict(zip(self.names, endings))
        return fields | self._pick(
            """success verdict message names covariance correlation undetermined fixed tied at_bound
            log_likelihood aic bic points derivatives nit nfev"""
        )

    def _report(self, level: float, profile: bool) -> FitReport:
        rows, kind = self._rows(level, profile), f"{100 * level:g}%{' profile' * profile} interval"
        facts = self._facts()
        criteria = {"AIC": self.aic, "BIC": self.bic} if self.success else {}
        facts.statistics.extend((n, f"{v:.7g}") for n, v in criteria.items() if math.isfinite(v))
        verdict = self.success, self.verdict, self.message
        return FitReport(self.title, *verdict, kind, rows, self.correlation, facts)

    def _rows(self, level: float, profile: bool) -> list[Row]:
        ends, remarks = self._ends(level, profile, None), []
        kinds = {"fixed": self.fixed, "tied": self.tied, "not determined": self.undetermined}
        kinds["at a bound"] = self.at_bound
        for i, name in enumerate(self.names):
            words = [word for word, names in kinds.items() if name in names][:1]
            if profile and self.success and name not in self.fixed:
                pair = zip(self._limits(level, None)[i], ("below", "above"))
                words += [
                    f"{end.ending} {side}" for end, side in pair if end[1] is not Ending.LEVEL
                ]
            remarks.append(", ".join(words))
        columns = self._values.tolist(), self._errors.tolist(), *ends.tolist()
        return list(map(Row, self.names, *columns, remarks))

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

    # Profiles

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

    # Helpers

    @property
    def _values(self) -> Floats:
        return self._p if self._all is None else self._all

    @property
    def _errors(self) -> Floats:
        return np.sqrt(self.covariance.diagonal())

    @property
    def _estimated(self) -> int:
        """How many parameters were estimated, with any variance."""
        return len(self._p) - len(self.fixed) + (self._variance_dof < math.inf)

    def _half_width(self, level: float) -> float:
        return quantiles.half_width(level, self._variance_dof)

    def _variances(self, J: Floats) -> Floats:
        variances = self._factors.variances(J)
        with np.errstate(all="ignore"):
            scaled = np.where(np.isinf(variances), math.inf, variances * self._variance)
        return scaled if self.success else np.full(len(J), math.nan)

    def _by_name(self, values: Floats) -> dict[str, Any]:
        return self._parametrisation.by_name(values)

    def _named(self, chosen: Any) -> tuple[str, ...]:
        return tuple(name for name, is_chosen in zip(self.names, chosen.tolist()) if is_chosen)

    def _indices(self, names: Sequence[str]) -> list[int]:
        for name in names:
            if not isinstance(name, str):
                example = self.names[0]
                raise TypeError(f"Give a parameter by its name, as {example!r}, not {name!r:.80}.")
        labels = self._parametrisation.by_label(names, "")
        for label in labels:
            if label not in self.names:
                raise unknown_name("parameter", label, self.names)
        return [self.names.index(label) for label in labels]
