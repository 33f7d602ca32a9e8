"""`OrthogonalProblem`: a fit whose residuals are the distances of the points from the curve."""

from dataclasses import dataclass, fields
from math import nan
from typing import Self

import numpy as np

from talweg.errors import DomainError
from talweg.fitting.losses import RobustLoss
from talweg.fitting.model import residual_function
from talweg.fitting.orthogonal.distances import Distances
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

    def __init__(self, distances: Distances, p: Floats, loss: RobustLoss | None) -> None:
        self.distances, problem = distances, distances.curve.problem
        how = problem.layout, (), 1.0, problem.box, distances.jacobian
        residuals = Function(distances.values, *how, vector=True)
        super().__init__(residuals if loss is None else loss.apply(residuals), p, False)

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

    def evaluator(self, p: Floats, loss: RobustLoss | None = None) -> SquaresEvaluator:
        return DistanceEvaluator(self.distances(p), p, loss)

    def solve(self, p0: Floats, callback: Callback | None = None) -> Solution:
        return self.solve_from_best([p0], callback)

    def solve_from_best(self, starts: list[Floats], callback: Callback | None) -> Solution:
        """Fit from the start at which the curve is nearest to the points.

        The distances are local minima, until a scan at the end of a run finds a nearer point.
        """
        dof, loss, p0 = self.check_size()[1], self.loss, starts[-1]
        distances = self.distances(p0)
        distances.curve.require_pointwise(p0)
        distances.scans = False
        evaluator = DistanceEvaluator(distances, p0, loss)
        if len(starts) > 1:
            values = [evaluator.value(start) for start in reversed(starts)]
            p0 = starts[-1 - int(np.argmin(np.nan_to_num(values, nan=np.inf)))]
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
            counts = slice(None) if self.data.weights is None else self.data.weights != 0
            squares = loss.effective_squares(distances.values(p)[counts], self.free)
        if curve.is_exact:
            result.derivatives = Derivatives.EXACT
        elif self.jac is None:
            result.derivatives = Derivatives.DIFFERENCES
        return self.solution(result, unscaled, squares, dof)
