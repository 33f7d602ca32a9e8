"""`fit_likelihood`, and its result."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from talweg.errors import DomainError
from talweg.fitting.likelihood_problem import LIKELIHOOD_PROBLEM, LikelihoodProblem, read_problem
from talweg.inference.deviance import Deviance, Refitter, quiet, writable_box
from talweg.inference.estimate import Estimate
from talweg.inference.hessian import covariance_factors
from talweg.inference.parametrisation import ExpressionLike, Parametrisation
from talweg.inference.report import Facts
from talweg.methods.options import whole
from talweg.native.kernel import Floats
from talweg.problem.bounds import Box
from talweg.problem.evaluator import Evaluator
from talweg.solve import sizes
from talweg.solve.policy import find_minimum
from talweg.solve.problem import Structured
from talweg.solve.result import Result
from talweg.solve.settings import Settings, read_settings
from talweg.solve.solving import Solve
from talweg.storage.schema import Data
from talweg.trace.reach import is_constant
from talweg.trace.snapshot import Snapshot
from talweg.types import Args, BoundsLike, Callback, FunctionLike, JacobianLike, Options, PointLike
from talweg.verdict.thresholds import VISIBLE

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_COPIED = 1 << 24
"""Bytes, or two million numbers. Up to so many, a fit keeps a copy of what its function reads."""
_SAME = 1e-6
"""The relative change in the value that float32, or a solver's tolerance, may explain."""


def fit_likelihood(
    nll: FunctionLike,
    p0: PointLike,
    args: Args = (),
    bounds: BoundsLike | None = None,
    fixed: Mapping[str, Any] | Iterable[str] | None = None,
    tied: Mapping[str, ExpressionLike] | None = None,
    *,
    jac: JacobianLike | None = None,
    points: int | None = None,
    callback: Callback | None = None,
    options: Options | None = None,
) -> "LikelihoodFit":
    """Fit by maximum likelihood, with standard errors, profile intervals and a report.

    Parameters
    ----------
    nll : callable or str
        The negative log-likelihood, `nll(p, *args) -> float`, or a formula, as for `minimize`.
        For a chi-square, return half of it.
    p0 : dict, array_like or tuple
        The start. `nll` gets the parameters in this structure, and a dict names them.
    args : tuple, optional
        Further arguments of `nll`, such as the data.
    bounds : dict, sequence or scipy.optimize.Bounds, optional
        `(low, high)` pairs by name or in order, as for `minimize`.
    fixed : dict or iterable of str, optional
        Values by name, or the names of parameters that stay at their start.
    tied : dict, optional
        For some parameters, the formula or the function of others that gives them, as for `fit`.
    jac : callable or bool, optional
        The gradient of `nll`, or True if it returns that too. By default Talweg differentiates.
    points : int, optional
        The number of observations, which `bic` needs.
    callback : callable, optional
        Called after each iteration, as for `minimize`.
    options : dict, optional
        As for `minimize`. Limits apply to each search of a profile too.

    Returns
    -------
    LikelihoodFit
        The parameters with their uncertainties. Check its `success`.

    Raises
    ------
    DomainError
        If `nll` is not finite at the start.

    See Also
    --------
    fit : A curve through data, also through counts.

    Examples
    --------
    >>> import numpy as np, talweg as tw
    >>> t = np.array([0.3, 1.1, 2.4, 0.7, 5.0, 1.9])
    >>> fit = tw.fit_likelihood(lambda p: np.sum(np.log(p["tau"]) + t / p["tau"]), {"tau": 1})
    >>> print(round(fit.params["tau"], 3), round(fit.errors["tau"], 3))
    1.9 0.776
    >>> np.round(fit.intervals(0.95, profile=True)["tau"], 2)
    array([0.94, 4.78])
    """
    settings = read_settings(None, None, options)
    problem, start = read_problem(
        nll,
        p0,
        args,
        bounds,
        fixed,
        tied,
        jac,
        replace(settings, disp=False) if settings.disp else settings,
    )
    count = None if points is None else whole(1).check("points", points)
    try:
        found = LikelihoodFit(problem, start, count, callback)
    except DomainError as error:
        text = str(error).replace("The objective", "The negative log-likelihood", 1)
        raise DomainError(text) from None
    if settings.disp:
        print(found)
    return found


class LikelihoodFit(Estimate):
    """A maximum-likelihood fit: an `Estimate` whose covariance is the inverse Hessian.

    Attributes
    ----------
    fun : float
        The least negative log-likelihood.
    points : int or None
        The number of observations, if it was given. Without it `bic` is NaN.

    Examples
    --------
    >>> import talweg as tw
    >>> fit = tw.fit_likelihood("mu - 9*log(mu)", {"mu": 5})
    >>> print(round(fit.params["mu"], 6), round(fit.errors["mu"], 6))
    9.0 3.0
    """

    fun: float

    _kind = "LikelihoodFit"
    _transient = ("_problem", "_copy", "_result")
    _schema = Estimate._schema.extended("noise=_noise")
    _copy: tuple[Callable[..., Any], tuple[Any, ...]] | None = None

    def __init__(
        self,
        problem: LikelihoodProblem,
        start: Floats,
        points: int | None,
        callback: Callback | None,
    ) -> None:
        self._problem, self.points = problem, points
        evaluator = problem.evaluator(start)
        self._take(
            evaluator, Solve(evaluator, problem.settings, callback).carry_out(find_minimum, start)
        )
        self._copy = _copy_of(problem.nll, problem.args)

    def _take(self, evaluator: Evaluator, result: Result) -> None:
        parametrisation, finding = self._parametrisation, result.finding
        self.names, self.fun = parametrisation.own_labels, result.fun
        self._noise = finding.noise if finding.is_noisy else 0.0
        factors = covariance_factors(evaluator, result)
        self._set(result, factors, factors.inverse.copy(), 1.0)
        result.hessian_source, self._result = None, result  # It would keep the data alive.
        if parametrisation.tied:
            self._add_ties()

    @cached_property
    def message(self) -> str:  # type: ignore[override]
        """It is put into words only when it is read, which takes as long as a small fit."""
        names = ", ".join(self.undetermined)
        return self._result.message + f" The data do not determine {names}." * bool(names)

    def _store(self) -> Data:
        task = LIKELIHOOD_PROBLEM.store(self._current())
        return super()._store() | {"task": task, "message": self.message}

    def _restore(self, data: Data) -> None:
        super()._restore(data)
        self._problem = LIKELIHOOD_PROBLEM.restore(data["task"])

    @property
    def title(self) -> str:
        return self._problem.title

    @property
    def log_likelihood(self) -> float:
        return -self.fun

    @property
    def x(self) -> Structured:
        return self._parametrisation.layout.build(self._values.copy())

    @property
    def stderr(self) -> Structured:
        return self._parametrisation.layout.build(self._errors)

    def plot(self, level: float = 0.95, ax: "Axes | None" = None) -> "Figure":
        """Draw the profile of each parameter, as `plot_profile` does.

        Parameters
        ----------
        level : float, optional
            The confidence level to mark.
        ax : matplotlib.axes.Axes, optional
            Where to draw, if there is one parameter.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return self.plot_profile(level=level, ax=ax)

    @property
    def _parametrisation(self) -> Parametrisation:
        return self._problem.parametrisation

    @property
    def _box(self) -> Box | None:
        return self._problem.box

    @property
    def _trace(self) -> bool | None:
        return False if self._problem.settings.trace is False else None

    def _current(self) -> LikelihoodProblem:
        """Return the problem with the copy of its args. Pickle finds a function by its name."""
        return self._problem if self._copy is None else replace(self._problem, args=self._copy[1])

    def _refitter(self, box: Box | None) -> Refitter:
        problem, settings = self._problem, quiet(self._problem.settings)
        nll, args = self._copy or (problem.nll, problem.args)
        evaluator = replace(problem, nll=nll, args=args, box=box).evaluator(self._p)
        solve = partial(_solve, evaluator, settings)
        return Refitter(evaluator, solve, sizes.default_method(len(self._p)), settings)

    def _deviance(self) -> Deviance:
        deviance = self._deviance_of(self._refitter(writable_box(self._box, len(self._p))), 0.5)
        if (
            not abs(deviance.least - self.fun)
            <= _SAME * (1 + abs(self.fun)) + VISIBLE * self._noise
        ):
            raise ValueError(
                "The likelihood or its data have changed since the fit, which keeps no copy of "
                f"more than {_MAX_COPIED >> 20} MiB. Restore them, or fit again."
            )
        deviance.least, deviance.noise = self.fun, 2 * self._noise
        return deviance

    def _refit(self, p: Floats) -> bool:
        refitter = self._refitter(self._box)
        if (result := refitter.solve(p)).success:
            self._take(refitter.evaluator, result)
        return result.success

    def _facts(self) -> Facts:
        heading = [f"{self.points:,} points"] if self.points else []
        notes = []
        if np.isnan(self._errors).any():
            notes.append(
                "The Hessian gives no standard error for some parameters. Use profile intervals."
            )
        return Facts(heading, [("negative log-likelihood", f"{self.fun:.10g}")], notes)

    def _json_fields(self, level: float = 0.95, profile: bool = False) -> dict[str, Any]:
        return super()._json_fields(level, profile) | {"fun": self.fun}


def _copy_of(nll: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    """Return copies of both that later changes do not reach, or None if there can be none."""
    are_plain = all(type(item) is np.ndarray and not item.dtype.hasobject for item in args)
    if are_plain and is_constant(nll) and sum(item.nbytes for item in args) <= _MAX_COPIED:
        return nll, tuple(item.copy("K") for item in args)  # In a fifth of a snapshot's time.
    snapshot = Snapshot((nll, args), _MAX_COPIED)
    return snapshot.copy if snapshot.is_whole and snapshot.is_complete else None


def _solve(evaluator: Evaluator, settings: Settings, p: Floats) -> Result:
    return Solve(evaluator, settings, None).carry_out(find_minimum, p)
