"""The Gauss-Newton model of each data set at a given point, as a batch that takes no steps."""

from collections.abc import Sequence
from ctypes import addressof
from typing import Any, NamedTuple

import numpy as np

from talweg.batch.fitting.assessment import append_factor, keep_factor
from talweg.batch.fitting.base import ModelProblems
from talweg.batch.outcomes import CODES, Outcomes, Pending
from talweg.batch.problems import NativeStrategy
from talweg.batch.rows import BatchedArray
from talweg.fitting.covariance import covariance
from talweg.fitting.losses import Loss
from talweg.fitting.uncertainty import factorised_at
from talweg.native.kernel import Floats, Integers
from talweg.problem.evaluator import Derivatives
from talweg.problem.traced.path import Path
from talweg.solve.settings import Settings
from talweg.solve.sizes import FACTORISE_ONLY, UNLIMITED, Attempt
from talweg.verdict.verdict import Verdict


class LinearModels(NamedTuple):
    """For each data set: the inverse of J'J, the factor [R | z], and the noise in the total loss.

    They are not finite where J is not.
    """

    inverses: Floats
    factors: Floats
    noise: Floats
    is_differenced: bool

    @staticmethod
    def of(outcomes: Outcomes) -> "LinearModels":
        extra, n = outcomes.extra, outcomes.x.shape[1]
        inverses, factors = extra[:, : n * n], extra[:, n * n : -2]
        matrices = inverses.reshape(-1, n, n), factors.reshape(-1, n, n + 1)
        return LinearModels(*matrices, extra[:, -2], bool((extra[:, -1] == 1).any()))


class Linearizations(ModelProblems):
    """The data sets of `fits` under a `loss`, at these `points`. See `LinearModels.of`."""

    def __init__(self, fits: ModelProblems, loss: Loss | None, points: Floats) -> None:
        starts = BatchedArray(points, 1, (fits.count,))
        inputs = fits.function.args, fits.count, starts, fits.boxes
        super().__init__(fits.template, loss, *inputs, Settings(trace=fits.settings.trace))
        self.omit, self.is_padded = fits.omit, fits.is_padded
        self.extra = 2 * (n := points.shape[1]) ** 2 + n + 2

    def strategy(self, path: Path) -> NativeStrategy:
        attempts, tolerances = (Attempt(FACTORISE_ONLY, UNLIMITED),), self.settings.tolerances
        return NativeStrategy(
            attempts, tolerances, False, True, keep_factor, covariance, self.extra
        )

    def finish(self, which: Integers, data: Sequence[Any], outcomes: Outcomes) -> None:
        if self.omit:  # What is not finite may be at a point that is to be left out.
            is_undefined = outcomes.codes[which] == CODES[Verdict.UNDEFINED]
            outcomes.codes[which[is_undefined]] = Pending.WAITING

    def solve_alone(self, problem: int, seconds: float, outcomes: Outcomes) -> None:
        x, out = self.starts[problem], np.full(self.extra, np.inf)
        evaluator = self.fit_problem(problem).evaluator(x, self.loss)
        run = factorised_at(evaluator, x)
        if run.progress.started:
            search = addressof(evaluator.objective), addressof(run.progress), run.memory, run.n
            covariance(*search, out)
            append_factor(*search, out)
            out[-1] = evaluator.derivatives is Derivatives.DIFFERENCES
        outcomes.x[problem], outcomes.extra[problem] = x, out
        outcomes.fun[problem], outcomes.nfev[problem] = run.value, evaluator.counts()[0]
        outcomes.codes[problem] = CODES[Verdict.MINIMUM]
