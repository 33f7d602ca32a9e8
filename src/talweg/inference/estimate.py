"""`Estimate`: the reports, tables and figures that a curve fit and a likelihood fit share."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np

from talweg.inference.deviance import Deviance
from talweg.inference.profiles import Ending
from talweg.inference.regions import ConfidenceRegions
from talweg.inference.report import Facts, FitReport, Row
from talweg.results import as_json

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_PLOTTED = 41  # Points of a profile.


class Estimate(ConfidenceRegions):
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

    @property
    @abstractmethod
    def title(self) -> str:
        """The formula, or the name of the function."""

    @abstractmethod
    def _facts(self) -> Facts: ...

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
