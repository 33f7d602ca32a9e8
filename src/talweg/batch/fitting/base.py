"""What all batches over the data sets of one model have in common."""

from dataclasses import replace
from typing import Any

import numpy as np

from talweg.batch.evaluation import values_at
from talweg.batch.problems import ProblemSet
from talweg.batch.rows import BatchedArray
from talweg.errors import DomainError
from talweg.fitting.losses import Loss, RobustLoss, total_loss
from talweg.fitting.model import probe_of, residual_function
from talweg.fitting.observations import Observations, read_data
from talweg.fitting.predictors import has_points
from talweg.fitting.problem import FitProblem
from talweg.native.kernel import Floats, Integers
from talweg.problem.function import Function
from talweg.problem.traced.path import Path
from talweg.problem.traced.reused_tapes import SquaresPath
from talweg.solve.settings import Settings
from talweg.trace.tape import Untraceable


class ModelProblems(ProblemSet):
    """The function is the total `loss` of a model, and its args are x, y and any weights.

    `template` has all that the data sets share. To `omit` a point is to give it the weight 0.
    """

    omit = is_padded = False

    def __init__(
        self,
        template: FitProblem,
        loss: Loss | None,
        args: tuple[Any, ...],
        count: int,
        starts: BatchedArray,
        boxes: BatchedArray | None,
        settings: Settings,
    ) -> None:
        self.template, self.loss = template, loss
        super().__init__(total_loss(self._misfits(args), loss), count, starts, boxes, settings)

    def trace(self, problem: int, x: Floats) -> Path:
        path = SquaresPath(self.problem(problem)[0], x)
        if path.translation.residual_count != np.size(path.function.args[1]):
            raise Untraceable("has too many parameters, or not one value for each point")
        return path

    def observations(self, problem: int) -> Observations:
        """Return the data of one problem as they are, with any NaN or padding."""
        args = self.function.args
        return Observations(*(a[problem] if isinstance(a, BatchedArray) else a for a in args))

    def fit_problem(self, problem: int) -> FitProblem:
        data = self._cleaned(self.observations(problem))
        return replace(self.template, data=data, box=self.box_of(problem))

    def values_at(self, problem: int, x: Floats) -> Any:
        return self.template.model(self.fit_problem(problem).data.x, *x)

    def misfits_at(self, which: Integers, x: Floats) -> Floats | list[Floats]:
        """Return the weighted misfits of these problems, as `evaluation.values_at` does."""
        return values_at(self._misfits(self.function.args), which, x, self.settings.trace)

    def robust_sums(self, loss: RobustLoss, which: Integers, x: Floats) -> tuple[Floats, Floats]:
        """Return the plain sum of squares of these problems at x, and the moments of the loss."""
        args, misfits = self.function.args, self.misfits_at(which, x)

        def sums(r: Floats, weights: Any) -> tuple[Floats, Floats]:
            is_used = (weights != 0) & ~np.isnan(r)  # A predictor may be missing.
            return np.square(r).sum(axis=-1, where=is_used), loss.moments(r, is_used)

        weights = args[2].gather(which) if len(args) > 2 else np.ones(1)
        if not isinstance(misfits, list):
            return sums(misfits.reshape(len(which), -1), weights.reshape(len(weights), -1))
        squares, moments = zip(*map(sums, misfits, np.broadcast_to(weights, len(which))))
        return np.array(squares), np.array(moments)

    def _misfits(self, args: tuple[Any, ...]) -> Function:
        example = Observations(None, np.empty((1,) * max(len(args[1].item_shape), 1)))
        template = self.template
        return replace(residual_function(template.model, example, template.layout), args=args)

    def _cleaned(self, data: Observations) -> Observations:
        x, y, weights = data[:3]
        if not np.isfinite(y).all() or (weights is not None and np.isnan(weights).any()):
            raise DomainError
        if self.is_padded and weights is not None and weights.any():
            m = len(weights) - np.argmax(weights[::-1] != 0)
            x, y, weights = x[..., :m], y[:m], weights[:m]
        if self.omit and weights is not None and y.ndim == 1 and has_points(x, len(y)):
            probe = probe_of(self.template.model, np.ones(self.function.layout.size))
            with np.errstate(divide="ignore"):
                return read_data(x, np.where(weights, y, np.nan), 1 / weights, True, probe)
        return Observations(x, y, weights)
