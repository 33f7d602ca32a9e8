"""The result of `fit`. The report, the JSON and the plot are all views of it."""

import math
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from talweg.fitting.complex_data import in_parts
from talweg.fitting.formulas import Labels
from talweg.fitting.losses import RobustLoss
from talweg.fitting.model import try_misfits, try_model
from talweg.fitting.observations import as_floats
from talweg.fitting.poisson import PoissonLoss, null_deviance, saturated_log_likelihood
from talweg.fitting.predictors import Predictors
from talweg.fitting.problem import FitProblem, Solution
from talweg.fitting.signature import call_by_name
from talweg.fitting.stored import FIT_PROBLEM
from talweg.fitting.strategy import solve_squares
from talweg.fitting.uncertainty import unpack_covariance
from talweg.inference.deviance import Deviance, Refitter, quiet, writable_box
from talweg.inference.estimate import Estimate
from talweg.inference.parametrisation import (
    Parametrisation,
    call_parametrised,
    untied,
)
from talweg.inference.propagation import linearised
from talweg.inference.report import Facts
from talweg.native.kernel import Floats
from talweg.problem.bounds import Box
from talweg.problem.masks import nan_filled
from talweg.solve.sizes import SQUARES
from talweg.storage.schema import Data, record
from talweg.trace.snapshot import Snapshot

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from talweg.fitting.plot import Series

_MAX_COPIED = 1_000_000
"""Points. Up to so many, a fit keeps a copy of its data, which the user is then free to change."""
_MODEL_BYTES, _BYTES_PER_POINT = 1 << 20, 256
"""How much a fit copies of what its model reads. Many fits may each read a row of one array."""
_SAME_RTOL = 1e-6  # A model in float32 rounds to a tenth of this.
_CURVE_POINTS = 1000


class Fit(Estimate):
    """A fitted model: an `Estimate` that also predicts. Print it for a report.

    Attributes
    ----------
    x, stderr : dict or ndarray
        The values and the standard errors: dicts if `p0` had names, and otherwise arrays.
    chi_square, reduced_chi_square : float
        The weighted sum of squares or the Poisson deviance, and the same per degree of freedom.
    dof : int
        The degrees of freedom.
    r_squared : float
        The fraction of the weighted variation about the mean that the model explains.
    points, omitted : int
        How many points were used, and how many were left out as NaN or masked.

    Examples
    --------
    >>> import talweg as tw
    >>> line = tw.fit("a + b*x", [0, 1, 2, 3], [1.1, 2.9, 5.1, 6.9])
    >>> line.names, line.dof, line.predict([10]).round(2)
    (('a', 'b'), 2, array([20.66]))
    """

    _kind = "Fit"
    _transient = ("_problem", "_given_model")
    _schema = Estimate._schema.extended(
        """by_name=_is_named labels chi_square reduced_chi_square r_squared dof omitted
        witness=_check_squares""",
        labels=record(Labels, "predictors response formula columns"),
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
        self._problem, self.labels, self._is_named = problem, labels, by_name
        self.names = problem.layout.labels
        self.points, self.omitted, self.dof = data.points, data.omitted, solution.dof
        factors = unpack_covariance(solution.unscaled, n)
        self._set(result, factors, solution.covariance, solution.variance)
        self.message = result.message
        if self.undetermined:
            why = solution.why_infinite(self.names)
            self.message += f" {why[0].upper()}{why[1:]}."
        if problem.parametrisation is not None and problem.parametrisation.tied:
            self._add_ties()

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
        model: Any = self._given_model
        while getattr(model, "func", None) in (call_by_name, call_parametrised, in_parts):
            model = model.args[0]
        name = getattr(model, "__name__", "")
        return self.labels.formula or (name if name.isidentifier() else "the model")

    @property
    def x(self) -> dict[str, Any] | Floats:
        return self.params if self._is_named else self._values.copy()

    @property
    def stderr(self) -> dict[str, Any] | Floats:
        return self.errors if self._is_named else self._errors

    @cached_property
    def log_likelihood(self) -> float:
        """That of normal errors or of counts. A robust loss has none, and gives NaN."""
        problem, m = self._problem, self.points
        if isinstance(problem.loss, PoissonLoss):
            return saturated_log_likelihood(problem.data) - self.chi_square / 2
        if problem.loss is not None:
            return math.nan
        constant = self._log_determinant() - m / 2 * math.log(2 * math.pi)
        if problem.absolute_sigma:
            return constant - self.chi_square / 2
        return (
            constant - m / 2 * (1 + math.log(self.chi_square / m)) if self.chi_square else math.inf
        )

    def _log_determinant(self) -> float:
        """Return that of the matrix that weighs the misfits."""
        _, _, weights, whitener, _ = self._problem.data
        if whitener is not None:
            return float(np.linalg.slogdet(whitener).logabsdet)
        return 0.0 if weights is None else float(np.log(weights[weights > 0]).sum())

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
        x, model = self._predictors(x), self._problem.model
        centre = self._predict(x)
        J = linearised(lambda p, x: model(x, *p), self._p, self._box, self._trace, x)
        with np.errstate(all="ignore"):
            variance = np.resize(self._variances(J), centre.shape)
            variance = variance + np.square(0.0 if sigma is None else sigma) * self._variance
            half_width = self._half_width(level) * np.sqrt(variance)
        return centre - half_width, centre + half_width

    def plot(self, level: float = 0.95, ax: "Axes | None" = None) -> "Figure":
        """Draw the data, the fit with its confidence band, and the residuals.

        Parameters
        ----------
        level : float, optional
            The confidence level of the band.
        ax : matplotlib.axes.Axes, optional
            Where to draw the data and the fit, without the residuals.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from talweg.fitting.plot import plot_fit

        series, labels = self._series(level), self.labels
        along = (
            str((*labels.predictors, "x")[0]) if series[0].curve else f"fitted {labels.response}"
        )
        names = self.title if self.success else f"No fit: {self.title}", along, labels.response
        return plot_fit(series, level, names, ax)

    def _json_fields(self, level: float = 0.95, profile: bool = False) -> dict[str, Any]:
        fields = super()._json_fields(level, profile)
        return fields | self._pick("chi_square reduced_chi_square r_squared dof omitted")

    def _facts(self) -> Facts:
        problem, is_poisson = self._problem, isinstance(self._problem.loss, PoissonLoss)
        left_out = f", {self.omitted:,} left out for missing values" if self.omitted else ""
        heading = [f"{self.points:,} points{left_out}; {self.dof:,} degrees of freedom"]
        if self.labels.columns:
            heading.append(f"Columns: {', '.join(map(str, self.labels.columns))}")
        name, notes = "deviance" if is_poisson else "chi-square", []
        statistics = [
            (name, f"{self.chi_square:.7g}"),
            (f"reduced {name}", f"{self.reduced_chi_square:.7g}"),
            ("R²", f"{self.r_squared:.8g}"),
        ]
        if is_poisson:
            notes = ["The errors are those of Poisson counts, from the Fisher information."]
        elif problem.absolute_sigma:
            notes = ["The errors take sigma as it was given."]
        elif not self.dof:
            notes = ["With as many parameters as points, no scatter is left to give errors."]
        elif problem.data.weights is not None or problem.data.whitener is not None:
            notes = ["The errors take sigma as relative weights, and their size from the scatter."]
        return Facts(heading, statistics, notes)

    @property
    def _parametrisation(self) -> Parametrisation:
        return self._problem.parametrisation or untied(self._problem.layout)

    @property
    def _box(self) -> Box | None:
        return self._problem.box

    @property
    def _trace(self) -> bool | None:
        return False if self._problem.settings.common.trace is False else None

    @property
    def _variance_dof(self) -> float:
        return math.inf if self._problem.absolute_sigma else max(self.dof, 1)

    def _deviance(self) -> Deviance:
        """A robust loss is scaled so that its curvature gives Huber's covariance."""
        self._predictors(None)  # It raises if anything has changed.
        given, scale = self._problem, self._variance
        common = quiet(given.settings.common)
        settings = given.settings._replace(common=common)
        problem = replace(given, box=writable_box(given.box, len(self._p)), settings=settings)
        if isinstance(problem.loss, RobustLoss) and not problem.absolute_sigma:
            count, curvatures = problem.moments(self._p)[:2]
            scale *= curvatures / count
        evaluator = problem.evaluator(self._p, problem.loss)
        solve = partial(solve_squares, evaluator, settings=settings)
        return self._deviance_of(Refitter(evaluator, solve, SQUARES, common), scale)

    def _refit(self, p: Floats) -> bool:
        solution, given = self._problem.solve(p), self._given_model
        if solution.result.success:
            type(self).__init__(self, self._problem, solution, self._is_named, self.labels)
            self._given_model = given
        return solution.result.success

    def _series(self, level: float) -> "list[Series]":
        from talweg.fitting.plot import Series

        data = self._problem.data
        y, residuals = data.y.ravel(), self.residuals.ravel()
        is_one_predictor = hasattr(data.x, "__array__") and np.shape(data.x) == y.shape
        if not is_one_predictor or np.iscomplexobj(data.x):
            return [Series(y - residuals, y, residuals, data.weights, None)]
        x = np.asarray(data.x, dtype=float)
        return [Series(x, y, residuals, data.weights, self._curve(x, level))]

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
            if np.allclose(on_grid, fitted[some], 1e-6, 1e-9 * np.ptp(np.nan_to_num(fitted)), True):
                return grid, values, *self.band(grid, level)
        low, high = self.band(level=level)
        return x[order], fitted[order], low[order], high[order]

    def _squares(self, misfits: Floats) -> float:
        return float(np.sum(self._problem.data.weigh(misfits) ** 2))

    def _predictors(self, x: Any) -> Any:
        if self._check_squares is not None:
            self._misfits()  # It raises if anything has changed.
        if x is None:
            return self._problem.data.x
        if self.labels.formula and (isinstance(x, Mapping) or hasattr(x, "columns")):
            return self.labels.predictors_in(x)
        own = self._problem.data.x
        if isinstance(own, np.ndarray) and own.dtype.kind == "c":
            return np.atleast_1d(x)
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
