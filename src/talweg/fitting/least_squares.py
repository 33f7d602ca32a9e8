"""`least_squares`."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from talweg.cluster.workers import opened
from talweg.fitting.complex_data import pattern_in_parts, residuals_in_parts
from talweg.fitting.factors import unscaled_from_jacobian
from talweg.fitting.losses import LossLike, RobustLoss, effective_squares, read_loss
from talweg.fitting.settings import (
    UNBOUNDED,
    FitSettings,
    read_fit_settings,
    read_lower_upper,
    read_options,
)
from talweg.fitting.strategy import solve_squares
from talweg.fitting.uncertainty import mark_unattained, scale_covariance
from talweg.methods.least_squares.gauss_newton import MAX_VARIABLES
from talweg.native.kernel import Floats
from talweg.problem.blackbox.calls import BlackBox, ComplexValues, dense
from talweg.problem.blackbox.prefetching import Prefetcher
from talweg.problem.evaluator import Derivatives, Evaluator
from talweg.problem.function import Function, unpacked_args
from talweg.problem.objective import Objective
from talweg.problem.residuals import SquaresEvaluator
from talweg.results import derived
from talweg.solve.inputs import read_function, read_jacobian
from talweg.solve.result import Result
from talweg.storage.schema import Data
from talweg.types import Args, BoundsLike, Callback, JacobianLike, Options, PointLike, WorkersLike
from talweg.verdict.verdict import Verdict

if TYPE_CHECKING:
    from scipy.sparse import sparray
    from scipy.sparse.linalg import LinearOperator
_MAX_STORED = 1_000_000
"""Entries of a Jacobian. A larger one is computed only if it is asked for."""
_MAX_DENSE = 100_000_000
"""Entries of the Jacobian of a wide problem. A larger one is a linear operator."""
_MIN_GROUPED = 30
"""Variables from which `jac_sparsity` saves enough calls to offset its non-adaptive step sizes."""
_STATUS = {Verdict.MINIMUM: 1, Verdict.BUDGET: 0, Verdict.INTERRUPTED: -2}


class LeastSquaresResult(Result):
    """A `Result` with the fields of SciPy's `least_squares`.

    Attributes
    ----------
    cost : float
        Half the sum of the squares, or of the robust loss.
    fun : ndarray
        The residuals at x, with no loss applied.
    jac : ndarray, sparse array or LinearOperator
        Their Jacobian. It is sparse if the argument `jac` was, and a `LinearOperator` if it is
        exact and too large to store.
    grad : ndarray
        The gradient of the cost.
    optimality : float
        Its largest magnitude, leaving out the components that an active bound blocks.
    active_mask : ndarray of int
        -1 for a variable on its lower bound, 1 on its upper bound, and otherwise 0.
    hess_inv : ndarray or LinearOperator
        As for `minimize`, of the sum of the squares, which is twice the `cost`.
    covariance : ndarray
        Of the variables in their flat order: the inverse of J'J times the residual variance, as for
        `fit`. Zero for a fixed variable, infinite for an undetermined one, and NaN without success.
    stderr : ndarray, dict or tuple
        The standard errors, in the structure of `x0`. Both are computed when they are first read.
    status : int
        1 on success, 0 at a limit, -2 if it was interrupted, and otherwise -1.

    Examples
    --------
    >>> import talweg as tw
    >>> result = tw.least_squares(lambda p: [p[0] - 1, p[0] - 3], [0])
    >>> result.x.round(6), result.fun.round(6), round(result.cost, 6)
    (array([2.]), array([ 1., -1.]), 1.0)
    """

    extras = ("cost", "grad", "optimality", "active_mask")
    fun: Floats  # type: ignore[assignment]

    _kind = "LeastSquaresResult"
    _transient = (*Result._transient, "_residuals", "_trace")
    _schema = Result._schema.extended("is_fixed=_is_fixed moments=_moments")
    _is_fixed: np.ndarray | None = None
    _moments: Floats | None = None
    """Those of a robust loss at the residuals."""
    _residuals: Function | None = None
    """The function, until `jac` has been computed."""

    def __init__(
        self,
        result: Result,
        residuals: Function,
        trace: bool | None,
        known: tuple[Floats, Floats] | None,
        loss: RobustLoss | None = None,
    ) -> None:
        """`known` are the residuals and their Jacobian, unless they are still to be computed."""
        vars(self).update(vars(result))
        vars(self).pop("jac", None)  # That is the gradient.
        x, box = self.run.x, residuals.box
        self._residuals = residuals
        self._trace = trace
        if known is not None:
            vars(self).update(fun=known[0], jac=known[1], _residuals=None)
        else:
            with np.errstate(all="ignore"):
                vars(self)["fun"] = BlackBox(residuals, Objective()).values(x)
        self.cost, self.grad = self.run.value / 2, self.run.gradient / 2
        self.active_mask = np.zeros(len(x), int)
        free = self.grad
        if loss is not None:
            self._moments = loss.moments(np.asarray(self.fun))
        if box is not None:
            self._is_fixed = box.lower == box.upper
            self.active_mask = np.where(x <= box.lower, -1, 1 * (x >= box.upper))
            free = np.where((self.active_mask * free < 0) | self._is_fixed, 0.0, free)
        self.optimality = float(np.abs(free).max())
        if np.size(self.fun) * len(x) <= _MAX_STORED:
            self.jac  # noqa: B018 - now, while the data are as they were

    @cached_property
    def jac(self) -> "Floats | sparray | LinearOperator":
        residuals, x, r = self._residuals, self.run.x, np.asarray(self.fun)
        assert residuals is not None
        with np.errstate(all="ignore"):
            if r.size * len(x) > _MAX_STORED and not self.finding.is_noisy:
                now = BlackBox(residuals, Objective()).values(x)
                if not np.array_equal(now, r, equal_nan=True):
                    raise ValueError(
                        "The function or its data have changed since the solve, so jac cannot be "
                        "computed. Read it before changing them."
                    )
            self._residuals = None
            evaluator = Evaluator(residuals, x, self._trace)
            if evaluator.derivatives is Derivatives.GIVEN:
                return evaluator.blackbox.linearize(x)
            if evaluator.size * len(x) <= _MAX_DENSE or len(x) <= MAX_VARIABLES:
                return evaluator.jacobian(x)
        from scipy.sparse.linalg import LinearOperator

        def flat(product: Callable[[Floats, Floats], Floats]) -> Callable[[Any], Floats]:
            return lambda v: product(x, np.array(v, float).ravel())

        products = flat(evaluator.jacobian_times), flat(evaluator.times_jacobian)
        return LinearOperator((evaluator.size, len(x)), *products, dtype=float)

    @cached_property
    def covariance(self) -> Floats:
        x, r, J = self.run.x, np.asarray(self.fun), self.jac
        if len(x) > MAX_VARIABLES or J is None or hasattr(J, "matvec"):
            raise ValueError(
                f"A covariance needs a Jacobian that is a matrix, of at most {MAX_VARIABLES:,} "
                f"variables. There are {len(x):,}. `hess_inv` gives products with an inverse."
            )
        is_fixed = np.zeros(len(x), bool) if self._is_fixed is None else self._is_fixed
        free, squares = int(np.count_nonzero(~is_fixed)), float(np.einsum("i,i", r, r))
        is_differenced = self.derivatives is Derivatives.DIFFERENCES
        inverse = unscaled_from_jacobian(dense(J), x, squares, is_fixed, is_differenced)
        mark_unattained(inverse, self.finding)
        if self._moments is not None:
            squares = effective_squares(self._moments, free)
        return scale_covariance(inverse, squares, len(r) - free, False, self.success)[0]

    @property
    def stderr(self) -> PointLike:
        return self.layout.build(np.sqrt(self.covariance.diagonal()))

    @derived
    def status(self) -> int:
        return _STATUS.get(self.verdict, -1)

    def _value_row(self) -> tuple[str, str]:
        return "cost", f"{self.cost:.12g}"

    def summary(self) -> list[tuple[str, str]]:
        own = LeastSquaresResult.extras
        rows = super().summary()
        return rows[:3] + [row for row in rows[3:] if row[0] not in own]

    def _json_fields(self) -> dict[str, Any]:
        fields = super()._json_fields()
        return fields if isinstance(self.jac, np.ndarray) else fields | {"jac": None}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        memo[id(self._residuals)] = self._residuals  # The user's data may be vast, or hold a lock.
        return super().__deepcopy__(memo)

    def _store(self) -> Data:
        return super()._store() | {"jac": None if hasattr(self.jac, "matvec") else self.jac}


def least_squares(
    fun: Callable[..., Any],
    x0: PointLike,
    jac: JacobianLike | None = "2-point",
    bounds: BoundsLike | None = UNBOUNDED,
    method: str = "trf",
    ftol: float | None = None,
    xtol: float | None = None,
    gtol: float | None = None,
    x_scale: ArrayLike | None = None,
    loss: LossLike = "linear",
    f_scale: float = 1.0,
    diff_step: ArrayLike | None = None,
    tr_solver: str | None = None,
    tr_options: Options | None = None,
    jac_sparsity: "ArrayLike | sparray | None" = None,
    max_nfev: int | None = None,
    verbose: int = 0,
    args: Args = (),
    kwargs: Mapping[str, Any] | None = None,
    callback: Callback | None = None,
    workers: WorkersLike | None = None,
    *,
    options: Options | None = None,
) -> LeastSquaresResult:
    """Minimise the sum of the squares of the residuals `fun(x, *args, **kwargs)`.

    A replacement for `scipy.optimize.least_squares`. The method is Levenberg-Marquardt, with exact
    Jacobians and automatic scaling.

    Parameters
    ----------
    fun : callable
        Returns the residuals. If they are complex at `x0`, they count as their real parts followed
        by their imaginary parts, in the result too.
    x0 : array_like, dict or tuple
        The start: an array of any shape, or a dict or tuple of arrays and numbers.
    jac : callable or str, optional
        A function that returns the Jacobian, dense or sparse. Otherwise Talweg derives it.
    bounds : tuple, dict or Bounds, optional
        `(lower, upper)`, or pairs by name. Equal bounds fix a variable.
    ftol, xtol, gtol : float, optional
        Relative tolerances at which to stop early. By default there are none.
    loss : str or callable, optional
        "linear", or for less weight on outliers "soft_l1", "huber", "cauchy", "arctan", or a
        function of the squares that returns the loss and its first two derivatives as three rows.
    f_scale : float, optional
        The size of residual beyond which a robust loss reduces the weight.
    diff_step : float or array_like, optional
        The step of finite differences, relative to each variable. One above the default, 1.5e-8,
        is used as it is, even if `fun` could be traced.
    jac_sparsity : array_like or sparse array, optional
        Where the Jacobian is not zero. It saves calls if `fun` cannot be traced.
    max_nfev : int, optional
        The most evaluations, apart from those that make a Jacobian by differences. `nfev` has all.
    verbose : int, optional
        If not 0, the result is printed.
    args : tuple, list or array, optional
        Further arguments of `fun` and `jac`.
    kwargs : dict, optional
        Their keyword arguments.
    callback : callable, optional
        Called after each iteration, as for `minimize`.
    workers : int or callable, optional
        A number of processes (-1 for all cores), or a function like `map`, by which finite
        differences are taken side by side. The result does not depend on it.
    options : dict, optional
        `maxiter`, `maxtime`, `record`, `progress` and `trace`, as for `minimize`.

    Returns
    -------
    LeastSquaresResult
        The solution, with SciPy's fields and a verdict.

    Other Parameters
    ----------------
    method, x_scale, tr_solver, tr_options : object, optional
        Accepted for compatibility with SciPy. They have no effect.

    Examples
    --------
    >>> import numpy as np, talweg as tw
    >>> t, y = np.array([0.0, 1.0, 2.0]), np.array([4.0, 2.0, 1.0])
    >>> result = tw.least_squares(lambda p: p[0] * p[1] ** t - y, [1, 1])
    >>> result.success, result.x.round(9)
    (True, array([4. , 0.5]))
    """
    if not callable(fun):
        raise TypeError(f"fun must be a function that returns the residuals, not {fun!r:.80}.")
    limits: dict[str, Any] = {"ftol": ftol, "xtol": xtol, "gtol": gtol, "max_nfev": max_nfev}
    limits |= {"diff_step": diff_step, "workers": workers, "tr_solver": tr_solver}
    settings = read_fit_settings(method, limits | read_options(options))
    robust, jac = read_loss(loss, f_scale), read_jacobian(jac)
    scalar, x = read_function(fun, x0, unpacked_args(fun, args, kwargs))
    if kwargs:
        fun, jac = partial(fun, **kwargs), jac and partial(jac, **kwargs)
    box = read_lower_upper(bounds, scalar.layout)
    x = x if box is None else np.clip(x, *box)
    residuals = replace(scalar, fun=fun, jac=jac, box=box, vector=True)
    residuals = residuals.with_steps(settings.common.steps)

    trace = settings.common.trace
    try:
        evaluator = SquaresEvaluator(_with_loss(residuals, robust), x, trace)
    except ComplexValues:
        residuals, jac_sparsity = residuals_in_parts(residuals), pattern_in_parts(jac_sparsity)
        evaluator = SquaresEvaluator(_with_loss(residuals, robust), x, trace)
    grouped, why = None, evaluator.why_not_exact
    if (
        jac_sparsity is not None
        and evaluator.derivatives is Derivatives.DIFFERENCES
        and len(x) >= _MIN_GROUPED
    ):
        from talweg.problem.blackbox.sparse_differences import SparseDifferences

        grouped = SparseDifferences(residuals, jac_sparsity, x)
        residuals, trace = replace(residuals, jac=grouped), False
        evaluator = SquaresEvaluator(_with_loss(residuals, robust), x, trace)
    callback = callback and _with_residuals(callback, residuals)
    with nullcontext(settings) if grouped is None else _sharing(grouped.calls, settings) as own:
        found = solve_squares(evaluator, x, own, callback, offers_hessian=True)
    if grouped is not None:
        found.derivatives, found.why_not_exact = Derivatives.DIFFERENCES, why
        found.nfev += grouped.calls.nfev
    known = evaluator.solved_residuals(found.run.x) if robust is None else None
    is_called = robust is None and grouped is None and not evaluator.objective.traced
    if is_called and (jac or evaluator.blackbox.vector.size * len(x) <= _MAX_STORED):
        known = evaluator.called_residuals(found.run.x)
        found.nfev += evaluator.counts()[0]
    result = LeastSquaresResult(found, residuals, trace, known, robust)
    if verbose or settings.disp:
        print(result)
    return result


@contextmanager
def _sharing(calls: BlackBox, settings: FitSettings) -> Iterator[FitSettings]:
    """Let the `calls` of a sparse Jacobian use any workers, and yield settings with the same."""
    with opened(settings.common.workers) as workers:
        calls.use(None if workers is None else Prefetcher(workers, lambda _: np.inf))
        try:
            yield settings._replace(common=replace(settings.common, workers=workers))
        finally:
            calls.use(None)


def _with_loss(residuals: Function, loss: RobustLoss | None) -> Function:
    return residuals if loss is None else loss.apply(residuals)


def _with_residuals(callback: Callback, residuals: Function) -> Callback:
    """Give a callback that takes an `intermediate_result` the `cost` and `fun` that SciPy does."""
    try:
        if list(inspect.signature(callback).parameters) != ["intermediate_result"]:
            return callback
    except (TypeError, ValueError):
        return callback

    def adapted(intermediate_result: Any) -> None:
        now = intermediate_result
        fun = BlackBox(residuals, Objective()).values(residuals.layout.flatten(now.x, "x"))
        del now["jac"]
        now.update(cost=now.fun / 2, fun=fun)
        callback(intermediate_result=now)

    return adapted
