"""`FitProblem`: a model with its data, bounds and settings, which `curve_fit` and `fit` solve."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from talweg.errors import DomainError
from talweg.fitting.losses import Loss, RobustLoss, effective_squares
from talweg.fitting.model import (
    named_layout,
    require_matching,
    residual_function,
    row_axes,
    without_labels,
)
from talweg.fitting.observations import Observations
from talweg.fitting.padding import pad_if_lengths_vary
from talweg.fitting.poisson import (
    BARRIER_COUNTS,
    FISHER,
    HELD_AT_ZERO,
    PoissonLoss,
    is_at_edge,
    require_means,
    with_barrier,
)
from talweg.fitting.poisson_evaluator import PoissonEvaluator
from talweg.fitting.settings import FitSettings
from talweg.fitting.signature import Model, parameter_names
from talweg.fitting.strategy import solve_squares
from talweg.fitting.uncertainty import scale_covariance, unscaled_covariance
from talweg.inference.parametrisation import Parametrisation
from talweg.methods.least_squares.gauss_newton import MAX_VARIABLES
from talweg.methods.run import Run, Tolerances
from talweg.native.kernel import Floats
from talweg.problem.bounds import Box
from talweg.problem.function import Function
from talweg.problem.masks import nan_filled
from talweg.problem.parameters import Layout
from talweg.problem.residuals import SquaresEvaluator
from talweg.problem.traced.reused_tapes import LARGE
from talweg.solve.result import Result
from talweg.solve.sizes import PROFILE_STEPS, SQUARES
from talweg.trace.strategy import FAILED_INTEGRATION
from talweg.types import Callback
from talweg.verdict.verdict import Verdict

STUCK = (Verdict.STALLED, Verdict.UNDEFINED, Verdict.UNVERIFIED)
"""The verdicts of a fit that may have run into the edge of the domain of its loss."""


class Solution(NamedTuple):
    """The result of a solve, with the output of `unscaled_covariance` and `scale_covariance`."""

    result: Result
    unscaled: Floats
    covariance: Floats
    variance: float
    dof: int

    def why_infinite(self, names: Sequence[str]) -> str:
        """Return why some errors are infinite, as a clause."""
        n, stepped = self.result.run.n, self.result.finding.stepped
        undetermined = np.flatnonzero(np.isinf(self.unscaled[: n * n : n + 1])).tolist()
        reasons = {
            "the data do not determine {}": [j for j in undetermined if j not in stepped],
            "the model depends on {} only in steps": [j for j in undetermined if j in stepped],
        }
        clauses = (why.format(", ".join(names[j] for j in js)) for why, js in reasons.items() if js)
        return ", and ".join(clauses) or "no scatter is left to judge by"


@dataclass(slots=True)
class FitProblem:
    model: Model
    data: Observations
    layout: Layout
    box: Box | None
    settings: FitSettings
    absolute_sigma: bool = False
    loss: Loss | None = None
    jac: Model | None = None
    parametrisation: Parametrisation | None = None
    """All the parameters, if there are ties or arrays. The model takes the `own` ones."""

    @property
    def free(self) -> int:
        """How many parameters are not fixed."""
        box = self.box
        return self.layout.size if box is None else int(np.count_nonzero(box.lower < box.upper))

    @property
    def information(self) -> Loss | None:
        """The loss whose Gauss-Newton matrix gives the covariance."""
        if isinstance(self.loss, PoissonLoss):
            return FISHER
        return self.loss if self.absolute_sigma else None

    def check_size(self) -> tuple[int, int]:
        """Return the numbers of points and of degrees of freedom, or raise if they do not suit."""
        points, free = self.data.points, self.free
        if points < free:
            raise ValueError(
                f"There are fewer points than parameters: {points} cannot determine {free}."
            )
        if self.layout.size > MAX_VARIABLES:
            raise ValueError(
                f"A fit takes at most {MAX_VARIABLES:,} parameters, not {self.layout.size:,}. "
                "For more, use least_squares."
            )
        return points, points - free

    def evaluator(self, p: Floats, loss: Loss | None = None) -> SquaresEvaluator:
        data, model, rows = self.data, None, row_axes(self.data)
        is_plain = type(data.x) is np.ndarray and data.x.dtype.char == "d" and data.whitener is None
        if is_plain and (rows or data.y.size < LARGE):
            model = self.model if loss is None else (self.model, *loss)
            is_traced = self.jac is None and self.settings.common.trace is not False
            if loss is None and is_traced and not rows:
                data = pad_if_lengths_vary(self.model, data, p)
        residuals = residual_function(self.model, data, self.layout, self.box, self.jac)
        residuals = residuals.with_steps(self.settings.common.steps)
        if isinstance(loss, PoissonLoss):
            return PoissonEvaluator(loss, residuals, p, self.settings.common.trace, rows, model)
        if loss is not None:
            residuals = loss.apply(residuals)
        return SquaresEvaluator(residuals, p, self.settings.common.trace, rows, model)

    def solve(self, p0: Floats, callback: Callback | None = None) -> Solution:
        """Fit from p0, which lies within the bounds."""
        points, loss = self.check_size()[0], self.loss
        if points >= LARGE:
            self.data = without_labels(self.model, self.data, p0)
        try:
            evaluator = self.evaluator(p0, loss)
            is_one = getattr(self.data.x, "size", 0) == 1  # It would broadcast against any y.
            if is_one or evaluator.residual_count != evaluator.function.args[1].size:
                require_matching(self.model, self.data, p0)
            result = solve_squares(evaluator, p0, self.settings, callback)
        except (ValueError, TypeError) as error:
            self._explain(error, p0)
            raise
        if isinstance(loss, PoissonLoss) and (result.finding.cliffs or result.verdict in STUCK):
            if (inside := self._by_barrier(evaluator, result.run, p0)) is not None:
                inside.nit, inside.nfev = inside.nit + result.nit, inside.nfev + result.nfev
                result = inside
        return self.with_errors(evaluator, result)

    def solve_again(self, evaluator: SquaresEvaluator, p: Floats) -> Result:
        """Fit from p for a profile, whose `evaluator` has this problem's box. Give no errors."""
        if isinstance(self.loss, PoissonLoss) and not self.data.y.all():
            run = Run(SQUARES, p, Tolerances(maxiter=PROFILE_STEPS))
            run.advance(evaluator)  # It shows an edge far sooner than the tests of a solve do.
            if (inside := self._by_barrier(evaluator, run, p)) is not None:
                return inside
        return solve_squares(evaluator, p, self.settings)

    def barriers(self, p: Floats) -> list[Function]:
        """Return the deviance under each barrier, if a Poisson fit has a mean of zero at p."""
        if isinstance(self.loss, PoissonLoss) and is_at_edge(self.model, self.data, self.box, p):
            return [self._with_barrier(count, p).function for count in BARRIER_COUNTS]
        return []

    def _with_barrier(self, count: float, p: Floats) -> SquaresEvaluator:
        data = self.data._replace(y=with_barrier(self.data.y, count))
        return replace(self, data=data).evaluator(p, self.loss)

    def _by_barrier(self, evaluator: SquaresEvaluator, stuck: Run, p: Floats) -> Result | None:
        """Solve a Poisson fit again from p, if it is stuck where a mean would turn negative."""
        data, nit, nfev = self.data, 0, 0
        if not is_at_edge(self.model, data, self.box, stuck.x):
            return None
        for count in BARRIER_COUNTS:
            try:
                result = solve_squares(self._with_barrier(count, p), p, self.settings)
            except DomainError:
                return None
            p, nit, nfev = result.run.x.copy(), nit + result.nit, nfev + result.nfev
        with evaluator.probing():
            value = evaluator.value(p)
        if not (result.success and value <= stuck.value + 2 * count * data.points):
            return None
        result.run.progress.value, result.nit, result.nfev = value, nit, nfev
        result.message += HELD_AT_ZERO
        return result

    def with_errors(self, evaluator: SquaresEvaluator, result: Result) -> Solution:
        """Return the solution for the `result` of a solve of this problem's `evaluator`."""
        p, squares, loss, data = result.run.x, result.run.value, self.loss, self.data
        is_own = self.information is loss
        evaluator = evaluator if is_own else self.evaluator(p, self.information)
        unscaled = unscaled_covariance(evaluator, result, is_own)
        if isinstance(loss, RobustLoss) and not is_own:
            squares = float(effective_squares(self.moments(p), self.free))
        return self.solution(result, unscaled, squares, data.points - self.free)

    def moments(self, p: Floats) -> Floats:
        """Return those of a robust loss, over the weighted misfits at p."""
        assert isinstance(self.loss, RobustLoss)
        is_used = True if self.data.weights is None else self.data.weights.ravel() != 0
        return self.loss.moments(self._weighted_misfits(p), is_used)

    def _weighted_misfits(self, p: Floats) -> Floats:
        return self.data.weigh(self.misfits(p))

    def chi_square(self, result: Result) -> float:
        """Return the weighted sum of squares without any robust loss, or the Poisson deviance."""
        if isinstance(self.loss, RobustLoss):
            return float(np.sum(self._weighted_misfits(result.run.x) ** 2))
        return result.fun

    def solution(self, result: Result, unscaled: Floats, squares: float, dof: int) -> Solution:
        """Return the solution of a fit whose sum of `squares` has `dof` degrees of freedom."""
        n = self.layout.size
        inverse = unscaled[: n * n].reshape(n, n)
        scaled = scale_covariance(inverse, squares, dof, self.absolute_sigma, result.success)
        return Solution(result, unscaled, *scaled, dof)

    def misfits(self, p: Floats) -> Floats:
        """Return the model less the data."""
        with np.errstate(all="ignore"):
            return nan_filled(self.model(self.data.x, *p)) - self.data.y

    def _explain(self, error: Exception, p0: Floats) -> None:
        """Raise a clearer error than `error`, if the input is the cause of it."""
        names = self.layout.labels or parameter_names(self.model, len(p0))
        if not isinstance(error, DomainError):
            symptoms = "broadcast", "shaped like", "NoneType", "masked", "real numbers"
            if any(symptom in str(error) for symptom in symptoms):
                require_matching(self.model, self.data, p0)
            return
        start = ", ".join(f"{n} = {p:.6g}" for n, p in zip(named_layout(names).names(), p0))
        cause = str(error).partition("\n")[2]
        if isinstance(self.loss, PoissonLoss) and FAILED_INTEGRATION not in cause:
            require_means(self.model, self.data, names, p0, DomainError)
        # A failed integration returns too few values, or wrong ones.
        if FAILED_INTEGRATION not in cause and np.isfinite(self.misfits(p0)).all():
            fault, cause = "is so far from the data that its squares overflow", ""
        else:
            fault, cause = "is not finite", "" if cause.startswith("There, ") else f"\n{cause}"
        raise DomainError(
            f"The model {fault} at the start, where {start:.200}. Give a better start.{cause}"
        ) from None
