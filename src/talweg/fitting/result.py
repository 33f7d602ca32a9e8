"""The result of `fit`. The report, the JSON and the plot are all views of it."""

import math
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from html import escape
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from talweg.fitting.formulas import Labels
from talweg.fitting.model import try_misfits, try_model
from talweg.fitting.observations import as_floats
from talweg.fitting.poisson import PoissonLoss, null_deviance
from talweg.fitting.predictors import Predictors
from talweg.fitting.problem import FitProblem, Solution
from talweg.fitting.report import FitReport
from talweg.fitting.signature import call_by_name
from talweg.fitting.stored import FIT_PROBLEM
from talweg.fitting.uncertainty import CovarianceFactors, unpack_covariance
from talweg.methods.stored import HISTORY
from talweg.native.kernel import Floats
from talweg.problem.evaluator import Evaluator
from talweg.problem.function import Function
from talweg.problem.masks import nan_filled
from talweg.results import BaseResult, as_json
from talweg.storage.schema import Data, record
from talweg.trace.snapshot import Snapshot
from talweg.verdict.verdict import Verdict

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_COPIED = 1_000_000
"""Points. Up to so many, a fit keeps a copy of its data, which the user is then free to change."""
_MODEL_BYTES, _BYTES_PER_POINT = 1 << 20, 256
"""How much a fit copies of what its model reads. Many fits may each read a row of one array."""
_SAME_RTOL = 1e-6  # A model in float32 rounds to a tenth of this.
_CURVE_POINTS = 1000


class Fit(BaseResult):
    """A fitted model with its uncertainties. Print it for a report.

    Attributes
    ----------
    params, errors : dict
        Each parameter's value and standard error, by name.
    x, stderr : dict or ndarray
        The same in the form of `p0`: dicts if that had names, and otherwise arrays.
    names : tuple of str
        The parameters in the order of `covariance` and `correlation`.
    covariance : ndarray
        Zero for a fixed parameter, infinite for an undetermined one, and NaN if the fit failed.
    undetermined, fixed, at_bound : tuple of str
        The names of those parameters.
    chi_square, reduced_chi_square : float
        The weighted sum of squares or the Poisson deviance, and the same per degree of freedom.
    dof : int
        The degrees of freedom.
    r_squared : float
        The fraction of the weighted variation about the mean that the model explains.
    points, omitted : int
        How many points were used, and how many were left out as NaN or masked.
    success, verdict, message, derivatives, nit, nfev, history
        As for `minimize`.

    Examples
    --------
    >>> import talweg as tw
    >>> line = tw.fit("a + b*x", [0, 1, 2, 3], [1.1, 2.9, 5.1, 6.9])
    >>> line.names, line.dof, line.predict([10]).round(2)
    (('a', 'b'), 2, array([20.66]))
    """

    success: bool
    verdict: Verdict
    nit: int
    nfev: int

    _kind = "Fit"
    _transient = ("_problem", "_given_model")
    _schema = BaseResult._schema.extended(
        """names parameters=_p by_name=_by_name labels covariance variance=_variance
        spread=_factors fixed at_bound undetermined chi_square reduced_chi_square r_squared dof
        points omitted history witness=_check_squares""",
        labels=record(Labels, "predictors response formula columns"),
        spread=record(CovarianceFactors, "inverse directions counted=is_in_range"),
        history=HISTORY,
    )

    _check_squares: float | None = None
    """The weighted sum of squares, to detect changes in data or variables that were not copied."""

    def __init__(
        self, problem: FitProblem, solution: Solution, by_name: bool, labels: Labels
    ) -> None:
        result, data, n = solution.result, problem.data, problem.layout.size
        model = Snapshot(problem.model, _MODEL_BYTES + _BYTES_PER_POINT * data.y.size)
        self._given_model = problem.model
        if data.y.size <= _MAX_COPIED:
            data = data._replace(x=_own_copy(data.x), y=data.y.copy())
        problem = replace(problem, data=data)
        is_isolated = model.is_whole and model.is_complete
        misfits = None if is_isolated else problem.misfits(result.run.x)
        copied: Any = None if is_isolated else try_misfits(model.copy, data, result.run.x)
        if misfits is None or np.array_equal(misfits, copied):
            problem = replace(problem, model=model.copy)
        self._problem, self.labels, self._by_name = problem, labels, by_name
        self._p, self._variance = result.run.x.copy(), solution.variance
        self._factors = unpack_covariance(solution.unscaled, n)
        self.success, self.verdict = result.success, result.verdict
        self.derivatives = result.derivatives
        self.nit, self.nfev, self.history = result.nit, result.nfev, result.history
        self.names = problem.layout.labels
        self.points, self.omitted, self.dof = data.points, data.omitted, solution.dof

        self.covariance = solution.covariance
        lower, upper = problem.box or (-np.inf, np.inf)
        self.fixed = self._named(lower == upper) if problem.box else ()
        self.at_bound = self._named((self._p == lower) != (self._p == upper))
        self.undetermined = self._named(np.isinf(self._factors.inverse.diagonal()))
        self.message = result.message
        if self.undetermined:
            why = solution.why_infinite(self.names)
            self.message += f" {why[0].upper()}{why[1:]}."

        self.chi_square = problem.chi_square(result)
        self.reduced_chi_square = self.chi_square / self.dof if self.dof else math.nan
        if data.y.size > _MAX_COPIED:
            self.r_squared  # noqa: B018  (Now, while the data are as they were.)
            is_plain = problem.loss is None
            self._check_squares = result.fun if is_plain else self._squares(self._misfits())
        elif misfits is not None:
            self._check_squares = self._squares(misfits)

    def _store(self) -> Data:
        """Pickle finds a function by its name, so it stores the model and not the copy."""
        as_given = replace(self._problem, model=self._given_model)
        data = super()._store() | {"task": FIT_PROBLEM.store(as_given)}
        if self._check_squares is None:
            data["witness"] = self._squares(self._problem.misfits(self._p))
        return data

    def _restore(self, data: Data) -> None:
        super()._restore(data)
        self._problem = FIT_PROBLEM.restore(data["task"])
        self._given_model = self._problem.model

    @cached_property
    def r_squared(self) -> float:
        data, is_poisson = self._problem.data, isinstance(self._problem.loss, PoissonLoss)
        variation = null_deviance(data) if is_poisson else data.variation()
        return 1 - self.chi_square / variation if variation else math.nan

    @property
    def title(self) -> str:
        """The formula, or the name of the function."""
        model: Any = self._problem.model
        is_adapted = getattr(model, "func", None) is call_by_name
        name = getattr(model.args[0] if is_adapted else model, "__name__", "")
        return self.labels.formula or (name if name.isidentifier() else "the model")

    @property
    def params(self) -> dict[str, float]:
        return dict(zip(self.names, self._p.tolist()))

    @property
    def errors(self) -> dict[str, float]:
        return dict(zip(self.names, np.sqrt(self.covariance.diagonal()).tolist()))

    @property
    def x(self) -> dict[str, float] | Floats:
        return self.params if self._by_name else self._p.copy()

    @property
    def stderr(self) -> dict[str, float] | Floats:
        return self.errors if self._by_name else np.sqrt(self.covariance.diagonal())

    @cached_property
    def correlation(self) -> Floats:
        """The correlations, which are NaN for a parameter that is fixed or undetermined."""
        inverse = self._factors.inverse if self.success else self.covariance
        sizes = np.sqrt(inverse.diagonal())
        with np.errstate(all="ignore"):
            return np.clip(inverse / sizes / sizes[:, None], -1.0, 1.0)

    @cached_property
    def residuals(self) -> Floats:
        """The data less the model, without weights."""
        return -self._misfits()

    def _misfits(self) -> Floats:
        misfits = self._problem.misfits(self._p)
        if self._check_squares is None:
            return misfits
        # Each misfit is rounded to the size of y, which matters where the fit is all but exact.
        now, then = math.sqrt(self._squares(misfits)), math.sqrt(self._check_squares)
        rounding = _SAME_RTOL * (math.sqrt(self._squares(self._problem.data.y)) + then)
        has_changed = math.isfinite(then) and not abs(now - then) <= rounding
        if has_changed and np.array_equal(
            misfits, self._problem.misfits(self._p), True
        ):  # Not random.
            raise ValueError(
                "The data have changed since the fit, or something that the model reads. A fit "
                f"keeps no copy of more than {_MAX_COPIED:,} points or of far larger arrays than "
                "its data, and its pickle holds only the model's name. Restore them, or fit again."
            )
        return misfits

    def intervals(self, level: float = 0.95) -> dict[str, tuple[float, float]]:
        """Return a Wald confidence interval for each parameter, cut off at its bounds.

        Parameters
        ----------
        level : float, optional
            The confidence level, between 0 and 1.

        Returns
        -------
        dict
            A `(low, high)` pair for each name.
        """
        half_width = self._quantile(level) * np.sqrt(self.covariance.diagonal())
        ends = np.array([self._p - half_width, self._p + half_width])
        if self._problem.box is not None:
            ends = np.clip(ends, *self._problem.box)
        return {name: (low, high) for name, (low, high) in zip(self.names, ends.T.tolist())}

    def predict(self, x: Predictors | None = None) -> Floats:
        """Evaluate the fitted model.

        Parameters
        ----------
        x : array_like, table or object, optional
            Predictors in the form of `xdata`. By default, those of the fit.

        Returns
        -------
        ndarray
            The model's values.
        """
        return self._predict(self._predictors(x))

    def band(
        self, x: Predictors | None = None, level: float = 0.95, *, sigma: ArrayLike | None = None
    ) -> tuple[Floats, Floats]:
        """Return a pointwise confidence band of the model, by the delta method.

        Parameters
        ----------
        x : array_like, table or object, optional
            Predictors in the form of `xdata`. By default, those of the fit.
        level : float, optional
            The confidence level, between 0 and 1.
        sigma : array_like, optional
            The standard deviation of new measurements, for the wider prediction band in which they
            will fall. It is on the scale of the fit's own `sigma`, which is 1 if there was none.

        Returns
        -------
        lower, upper : ndarray
            The edges of the band.
        """
        x, problem, (_, directions, is_in_range) = self._predictors(x), self._problem, self._factors
        centre, model = self._predict(x), problem.model
        values = Function(
            lambda p, x: model(x, *p), problem.layout, (x,), box=problem.box, vector=True
        )
        with np.errstate(all="ignore"):
            J = Evaluator(values, self._p, problem.settings.common.trace).jacobian(self._p)
            J[:, ~directions.any(axis=1)] = 0.0  # Those that are fixed.
            along, is_null = J @ directions, is_in_range == 0
            is_undetermined = abs(along[:, is_null]) > 1e-6 * abs(J) @ abs(directions[:, is_null])
            leverage = np.resize(np.sum(along[:, ~is_null] ** 2, axis=1), centre.shape)
            variance = (leverage + np.square(0.0 if sigma is None else sigma)) * self._variance
            variance[np.resize(is_undetermined.any(axis=1), centre.shape)] = np.inf
        half_width = self._quantile(level) * np.sqrt(variance if self.success else np.nan)
        return centre - half_width, centre + half_width

    def plot(self, level: float = 0.95) -> "Figure":
        """Draw the data, the fit with its confidence band, and the residuals.

        Parameters
        ----------
        level : float, optional
            The confidence level of the band.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from talweg.fitting.plot import plot_fit

        data, labels = self._problem.data, self.labels
        y, residuals = data.y.ravel(), self.residuals.ravel()
        if hasattr(data.x, "__array__") and np.shape(data.x) == y.shape:  # One predictor.
            x, along = np.asarray(data.x, dtype=float), str((*labels.predictors, "x")[0])
            curve = self._curve(x, level)
        else:
            x, along, curve = y - residuals, f"fitted {labels.response}", None
        names = self.title if self.success else f"No fit: {self.title}", along, labels.response
        return plot_fit(x, y, residuals, data.weights, curve, level, names)

    def report(self, level: float = 0.95) -> str:
        """Return the text that printing shows.

        Parameters
        ----------
        level : float, optional
            The confidence level of the intervals.
        """
        return self._report(level).text()

    def to_json(self, level: float = 0.95) -> dict[str, Any]:
        """Return the fit as plain data for `json.dumps`, with None for NaN and infinity.

        Parameters
        ----------
        level : float, optional
            The confidence level of the intervals.
        """
        return as_json(self._json_fields(level))

    def summary(self) -> list[tuple[str, str]]:
        return self._report(0.95).summary()

    def _json_fields(self, level: float = 0.95) -> dict[str, Any]:
        fields: dict[str, Any] = {"x": self.params, "stderr": self.errors}
        fields |= {"level": level, "intervals": self.intervals(level)}
        return fields | self._pick(
            """success verdict message covariance correlation undetermined fixed at_bound chi_square
            reduced_chi_square r_squared dof points omitted derivatives nit nfev"""
        )

    def _report(self, level: float) -> FitReport:
        data = self._problem.data
        return FitReport(
            level=level,
            intervals=self.intervals(level),
            columns=self.labels.columns,
            absolute_sigma=self._problem.absolute_sigma,
            is_poisson=isinstance(self._problem.loss, PoissonLoss),
            is_weighted=data.weights is not None or data.whitener is not None,
            **self._pick(
                """title success verdict message params errors correlation undetermined fixed
                at_bound chi_square reduced_chi_square r_squared dof points omitted"""
            ),
        )

    def __repr__(self) -> str:
        return self.report()

    def _repr_html_(self) -> str:
        return f'<pre class="tex2jax_ignore mathjax_ignore">{escape(self.report())}</pre>'

    def _curve(self, x: Floats, level: float) -> tuple[Floats, ...]:
        """Return a fine grid if the model takes one, or else x, with the values and the band."""
        fitted, order = self._problem.data.y - self.residuals, np.argsort(x)
        some = order[np.linspace(0, len(x) - 1, min(len(x), _CURVE_POINTS)).astype(int)]
        grid = np.union1d(np.linspace(x.min(), x.max(), _CURVE_POINTS), x[some])
        # The model may hold data of its own, or depend on the spacing.
        values = try_model(self._problem.model, grid, self._p)
        if values is not None and values.shape in (grid.shape, ()):
            values = np.resize(values, grid.shape)
            on_grid = values[np.searchsorted(grid, x[some])]
            if np.allclose(on_grid, fitted[some], 1e-6, 1e-9 * np.ptp(fitted)):
                return grid, values, *self.band(grid, level)
        low, high = self.band(level=level)
        return x[order], fitted[order], low[order], high[order]

    def _squares(self, misfits: Floats) -> float:
        return float(np.sum(self._problem.data.weigh(misfits) ** 2))

    def _named(self, chosen: Any) -> tuple[str, ...]:
        return tuple(name for name, is_chosen in zip(self.names, chosen.tolist()) if is_chosen)

    def _quantile(self, level: float) -> float:
        """Return an interval's half-width in standard errors: a t or a normal quantile."""
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, as 0.95 does, not {level!r}.")
        return _student_quantile(
            math.inf if self._problem.absolute_sigma else max(self.dof, 1), (1 + level) / 2
        )

    def _predictors(self, x: Any) -> Any:
        if self._check_squares is not None:
            self._misfits()  # It raises if anything has changed.
        if x is None:
            return self._problem.data.x
        if self.labels.formula and (isinstance(x, Mapping) or hasattr(x, "columns")):
            return self.labels.predictors_in(x)
        own = self._problem.data.x
        is_array = isinstance(own, np.ndarray) and not own.dtype.names
        if is_array or np.isscalar(x) or type(x) is list:
            return as_floats(x, "x")
        return x

    def _predict(self, x: Any) -> Floats:
        with np.errstate(all="ignore"):
            values = nan_filled(self._problem.model(x, *self._p))
        if values.ndim:
            return values
        return np.full(
            self._problem.data.y.shape if x is self._problem.data.x else np.shape(x), values
        )


def _own_copy(x: Any) -> Any:
    if type(x) is np.ndarray and not x.dtype.hasobject:
        return x.copy()
    try:
        return deepcopy(x)
    except TypeError:  # It holds something that cannot be copied, such as an open file.
        return {key: _own_copy(part) for key, part in x.items()} if isinstance(x, Mapping) else x


def _student_quantile(dof: float, probability: float) -> float:
    """Return a quantile of Student's t. Importing SciPy's takes longer than a large fit does."""
    if dof < 10_000 or probability == 1:
        from scipy.special import stdtrit

        return float(stdtrit(dof, probability))
    z = NormalDist().inv_cdf(
        probability
    )  # Fisher's expansion in 1/dof is now exact but for rounding.
    terms = (
        (z**2 + 1) / 4,
        (5 * z**4 + 16 * z**2 + 3) / 96,
        (3 * z**6 + 19 * z**4 + 17 * z**2 - 15) / 384,
    )
    return z * (1 + sum(term / dof**power for power, term in enumerate(terms, 1)))
