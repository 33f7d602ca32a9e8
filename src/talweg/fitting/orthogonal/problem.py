"""`OrthogonalProblem`: a fit whose residuals are the distances of the points from the curve."""

from dataclasses import dataclass, fields
from math import nan
from typing import Any, Self

from talweg.errors import DomainError
from talweg.fitting.losses import Loss, effective_squares
from talweg.fitting.model import residual_function
from talweg.fitting.orthogonal.curve import values_where_defined
from talweg.fitting.orthogonal.distances import Distances
from talweg.fitting.orthogonal.nearest import SAME
from talweg.fitting.orthogonal.points import form_of, rows_of
from talweg.fitting.problem import FitProblem, Solution
from talweg.fitting.strategy import solve_squares
from talweg.fitting.uncertainty import unscaled_covariance
from talweg.native.kernel import Floats
from talweg.problem.evaluator import Derivatives
from talweg.problem.function import Function
from talweg.problem.residuals import SquaresEvaluator
from talweg.problem.traced.path import explain_undefined
from talweg.types import Callback, MapLike


class DistanceEvaluator(SquaresEvaluator):
    """The sum of the squared distances, or of their robust loss."""

    def __init__(self, distances: Distances, p: Floats, loss: Loss | None) -> None:
        self.distances, problem = distances, distances.curve.problem
        how = problem.layout, (), 1.0, problem.box, distances.jacobian
        residuals = Function(distances.values, *how, vector=True)
        self._is_plain = loss is None
        super().__init__(residuals if loss is None else loss.apply(residuals), p, False)

    def linearize(self, x: Floats) -> tuple[Floats, Any]:
        """Spare the Jacobian the checks and copies that one of the user's needs."""
        if self._is_plain and (point := x.tobytes()) != self._stored[0]:
            self._stored = point, (self.blackbox.values(x), self.distances.jacobian(x))
        return super().linearize(x)

    def confirm(self, x: Floats, value: float = nan) -> bool:
        if self.distances.confirm(x):
            return super().confirm(x, value)
        self.follow_change(x)
        self.blackbox.forget_residuals()
        return False

    def is_jacobian_right(self, x: Floats, x0: Floats) -> bool:
        return self.distances.curve.is_exact or super().is_jacobian_right(x, x0)

    def explain_undefined(self, x: Floats) -> str:
        problem = self.distances.curve.problem
        return explain_undefined(residual_function(problem.model, problem.data, problem.layout), x)

    def use_workers(self, workers: MapLike | None) -> None:
        """Use none: the calls of the model depend on each other."""


@dataclass(slots=True, kw_only=True)
class OrthogonalProblem(FitProblem):
    sigma_x: Floats
    """The standard deviations of the predictors, shaped like `data.x`."""

    @classmethod
    def of(cls, problem: FitProblem, sigma_x: Floats) -> Self:
        shared = {field.name: getattr(problem, field.name) for field in fields(FitProblem)}
        return cls(**shared, sigma_x=sigma_x)

    def distances(self, p: Floats) -> Distances:
        return Distances(self, self.sigma_x, p)

    def evaluator(self, p: Floats, loss: Loss | None = None) -> SquaresEvaluator:
        return DistanceEvaluator(self.distances(p), p, loss)

    def misfits(self, p: Floats) -> Floats:
        """Return the model less the data, with NaN where x was measured outside its domain."""
        x, y = self.data.x, self.data.y
        return values_where_defined(self.model, rows_of(x, len(y)), form_of(x, len(y)), p) - y

    def _weighted_misfits(self, p: Floats) -> Floats:
        return self.distances(p).values(p)

    def solve(self, p0: Floats, callback: Callback | None = None) -> Solution:
        return self.solve_from_near(p0, p0, callback)

    def solve_from_near(self, near: Floats, p0: Floats, callback: Callback | None) -> Solution:
        """Fit from a start `near` the answer, and from p0 too if that fails or the curve is hard.

        The distances are local minima until a scan at the end of a run finds a nearer point. By
        then they may have led the run astray, so the second fit scans from the outset.
        """
        distances = self.distances(near)
        distances.curve.require_pointwise(near)
        distances.scans = False
        first = self._solve(distances, near, callback)
        is_easy = first.result.success and not distances.scans
        if is_easy or first.result.verdict in ("budget", "interrupted"):
            return first
        distances.scan_always()
        second = self._solve(distances, p0, callback)
        second.result.nfev += first.result.nfev
        first.result.nfev = second.result.nfev
        gain = (first.result.fun - second.result.fun) / (first.result.fun or 1.0)
        is_better = gain > SAME or (gain > -SAME and second.result.success)
        return second if is_better or second.result.verdict == "interrupted" else first

    def _solve(self, distances: Distances, p0: Floats, callback: Callback | None) -> Solution:
        dof, loss = self.check_size()[1], self.loss
        evaluator = DistanceEvaluator(distances, p0, loss)
        try:
            result = solve_squares(evaluator, p0, self.settings, callback)
        except DomainError as error:
            self._explain(error, p0)
            raise
        p, squares, curve = result.run.x, result.run.value, distances.curve
        if loss is None or self.absolute_sigma:
            unscaled = unscaled_covariance(evaluator, result)
        else:
            unscaled = unscaled_covariance(DistanceEvaluator(distances, p, None), result, False)
            squares = float(effective_squares(self.moments(p), self.free))
        if curve.is_exact:
            result.derivatives = Derivatives.EXACT
        elif self.jac is None:
            result.derivatives = Derivatives.DIFFERENCES
        return self.solution(result, unscaled, squares, dof)
