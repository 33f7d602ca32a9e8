"""The evaluator of a Poisson fit, which differentiates the model and applies the chain rule.

Differences of the deviance residuals would fail where a mean approaches zero.
"""

from typing import Any

import numpy as np

from talweg.fitting.poisson import PoissonLoss, counts_in, deviances, loss_terms, means_of
from talweg.native.kernel import Floats
from talweg.problem.blackbox.squares import SquaresBlackBox
from talweg.problem.blackbox.vector_noise import VectorNoise
from talweg.problem.function import Function
from talweg.problem.objective import Objective
from talweg.problem.residuals import SquaresEvaluator, scale_rows
from talweg.problem.traced.separability import RowAxes


class _PoissonBlackBox(SquaresBlackBox):
    """Its vector holds the means."""

    def __init__(
        self, function: Function, objective: Objective, means: Function, loss: PoissonLoss
    ) -> None:
        super().__init__(function, objective, means)
        self._data, self._curvature = means.args, loss.curvature

    @property
    def _counts(self) -> Floats:
        return counts_in(*self._data).ravel()

    def total(self, r: Floats) -> float:
        with np.errstate(all="ignore"):
            return float(deviances(r, self._counts).sum())

    def slopes(self, r: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return loss_terms(r, self._counts, self._curvature)[0]

    def weights(self, means: Floats) -> Floats:
        """Return the factors that turn changes of the means into those of working residuals."""
        with np.errstate(all="ignore"):
            return np.sqrt(loss_terms(means, self._counts, self._curvature)[1])

    def noise_in_total(self, noise: VectorNoise, r: Floats) -> float:
        weights = self.weights(r)
        return noise._replace(samples=noise.samples * weights).in_squares(self.slopes(r) / weights)


class PoissonEvaluator(SquaresEvaluator):
    """Evaluates the deviance, given the `misfits`. Its `residuals` are the deviance residuals."""

    blackbox: _PoissonBlackBox

    def __init__(
        self,
        loss: PoissonLoss,
        misfits: Function,
        x0: Floats,
        trace: bool | None,
        rows: RowAxes | None,
        model: Any,
    ) -> None:
        self._loss, self._misfits = loss, misfits
        super().__init__(loss.apply(misfits), x0, trace, rows, model)

    def _total(self) -> Function:
        return self._loss.total(self._misfits)

    def _vector(self) -> Function:
        return means_of(self._misfits)

    def _new_blackbox(self) -> _PoissonBlackBox:
        return _PoissonBlackBox(self.function, self.objective, self._vector(), self._loss)

    def linearize(self, x: Floats) -> tuple[Floats, Any]:
        """Return the working residuals r and their J, which give J'J and J'r, but not the value."""
        means, J = self._linearize_vector(x)
        weights = self.blackbox.weights(means)
        with np.errstate(all="ignore"):
            return self.blackbox.slopes(means) / weights, scale_rows(weights, J)

    def probe(self, x: Floats, z: Floats) -> tuple[Floats, float]:
        change, rise = super().probe(x, z)
        return change * self.blackbox.weights(self._linearize_vector(x)[0]), rise
