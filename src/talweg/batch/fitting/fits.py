"""Many fits of one model, as a batch."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from talweg.batch.fitting.assessment import assess
from talweg.batch.fitting.base import ModelProblems
from talweg.batch.fitting.linearizations import Linearizations, LinearModels
from talweg.batch.outcomes import CODES, Outcomes, Pending
from talweg.batch.problems import NativeStrategy, ProblemSet
from talweg.batch.rows import BatchedArray, as_slice
from talweg.fitting.covariance import covariance
from talweg.fitting.losses import RobustLoss, effective_squares
from talweg.fitting.observations import Observations
from talweg.fitting.padding import MAX_UNPADDED_LENGTHS, can_pad, pad
from talweg.fitting.poisson import PoissonLoss, require_counts, require_means
from talweg.fitting.problem import STUCK
from talweg.fitting.starts import find_start
from talweg.fitting.uncertainty import scale_covariance
from talweg.native.kernel import Floats, Integers
from talweg.problem.traced.path import Path
from talweg.solve.sizes import squares_attempts
from talweg.verdict.verdict import Verdict

DOF, CHI_SQUARE = -2, -1
"""Where these lie in a fit's `extra` outcome, after its covariance."""

_UNDEFINED = CODES[Verdict.UNDEFINED]
_FOLLOWED_BYTES = 1 << 24


class FitProblems(ModelProblems):
    """Problems for `fit`. `unknown` marks the parameters that have no start."""

    unknown: np.ndarray
    needs_errors = True
    """If not, compiled code leaves the covariance and the sum of squares of the steps."""

    @property
    def extra(self) -> int:  # type: ignore[override]
        return self.function.layout.size**2 + 2

    def strategy(self, path: Path) -> NativeStrategy:
        n, attempts = self.function.layout.size, squares_attempts(self.template.settings.method)
        return NativeStrategy(
            attempts, self.settings.tolerances, True, True, assess, covariance, 2 * n * n + n
        )

    def finish(self, which: Integers, data: Sequence[Any], outcomes: Outcomes) -> None:
        """Scale the covariances."""
        n, has_weights = self.function.layout.size, len(self.function.args) > 2
        weights_or_y = data[-1].reshape(len(data[-1]), -1)
        points = np.count_nonzero(weights_or_y, axis=1) if has_weights else weights_or_y.shape[1]
        boxes = None if self.boxes is None else self.boxes.take(which)
        dof = points - (n if boxes is None else np.sum(boxes[:, 0] < boxes[:, 1], axis=1))
        rows = as_slice(which)
        codes, squares, extra = outcomes.codes[rows], outcomes.fun[rows], outcomes.extra[rows]
        dof = np.broadcast_to(dof, codes.shape)
        if self.omit:  # What is not finite may be at a point that is to be left out.
            codes[codes == _UNDEFINED] = Pending.INCONCLUSIVE
        for verdict in STUCK if self._is_poisson else ():  # A single fit goes on, or says why not.
            codes[codes == CODES[verdict]] = Pending.INCONCLUSIVE
        codes[dof < 0] = _UNDEFINED
        inverses = extra[:, :DOF].reshape(-1, n, n)
        scaled = scale_covariance(inverses, squares, dof, self.template.absolute_sigma)[0]
        extra[:, :DOF] = np.nan if self._has_second_pass else scaled.reshape(-1, n * n)
        extra[:, DOF], extra[:, CHI_SQUARE] = dof, squares
        if rows is which:
            outcomes.extra[rows], outcomes.codes[rows] = extra, codes

    def follow_up(
        self, outcomes: Outcomes, block: range, solve: Callable[[ProblemSet], Outcomes]
    ) -> None:
        """Give the fits under a loss their errors and sums of squares, as a single fit has them."""
        if self.loss is None or not self.needs_errors:
            return
        solved = outcomes.find(block, *CODES.values(), Pending.INCONCLUSIVE)
        solved, most = solved[np.isfinite(outcomes.fun[solved])], self.count_within(_FOLLOWED_BYTES)
        for first in range(0, len(solved), most):
            which = solved[first : first + most]
            rows, squares = as_slice(which), 1.0
            x, dof = outcomes.x[rows], outcomes.extra[rows, DOF]
            if isinstance(self.loss, RobustLoss):
                outcomes.extra[rows, CHI_SQUARE], moments = self.robust_sums(self.loss, which, x)
                squares = effective_squares(moments, moments[:, 0] - dof)
            if self._has_second_pass:
                part, template = self.with_inputs(len(which), self.inputs_of(which)), self.template
                inverses = LinearModels.of(
                    solve(Linearizations(part, template.information, x))
                ).inverses
                scaled = scale_covariance(inverses, squares, dof, template.absolute_sigma)[0]
                outcomes.extra[rows, :DOF] = scaled.reshape(len(which), -1)

    def by_priority(self, inconclusive: Integers, outcomes: Outcomes) -> Integers:
        """Put the worst fits first, which are the likeliest to have missed a signal."""
        return super().by_priority(inconclusive, outcomes)[::-1]

    def pad_lengths(self) -> None:
        """Pad data sets of many lengths to a few, if that leaves the model's values as they are."""
        lengths = [len(y) for y in self.function.args[1].items()]
        if len(set(lengths)) <= MAX_UNPADDED_LENGTHS:
            return
        function, p = self.problem(int(np.argmax(lengths)))
        x, y = function.args[:2]
        if x.shape[-1] != len(y):  # Complex data have two values for each point.
            return
        is_finite = np.isfinite(y) & np.isfinite(x).reshape(-1, len(y)).all(axis=0)
        example, p = Observations(x[..., is_finite], y[is_finite]), np.nan_to_num(p, nan=1.0)
        if is_finite.any() and can_pad(self.template.model, example, p):
            items = zip(*(rows.items() for rows in self.function.args))
            padded = zip(*(pad(Observations(*own))[:3] for own in items))
            self.function = replace(self.function, args=tuple(map(BatchedArray.of_items, padded)))
            self.is_padded = True

    def starting_at(self, which: Integers, starts: Floats) -> Self:
        """Return the batch of these fits from these starts."""
        inputs = [BatchedArray(starts, 1, (len(which),)), *self.inputs_of(which)[1:]]
        started = self.with_inputs(len(which), inputs)
        started.unknown, started.staged_solver = np.zeros_like(self.unknown), None
        return started

    def solve_alone(self, problem: int, seconds: float, outcomes: Outcomes) -> None:
        start, is_poisson = self.starts_of(np.array([problem]))[0].copy(), self._is_poisson
        if is_poisson:
            require_counts(self.observations(problem).y)
        single = self.fit_problem(problem)
        settings = replace(self.settings, maxtime=seconds, progress=False, disp=False)
        single.settings = single.settings._replace(common=settings)
        if self.unknown.any():
            start = find_start(single, np.where(self.unknown, np.nan, start))
        if is_poisson:  # A DomainError would not be kept.
            require_means(single.model, single.data, single.layout.labels, start, ValueError)
        solution = single.solve(start)
        outcomes.record(problem, solution.result)
        extra = outcomes.extra[problem]
        extra[:DOF] = solution.covariance.ravel()
        extra[DOF], extra[CHI_SQUARE] = solution.dof, single.chi_square(solution.result)

    @property
    def _is_poisson(self) -> bool:
        return isinstance(self.loss, PoissonLoss)

    @property
    def _has_second_pass(self) -> bool:
        return self.needs_errors and self.template.information is not self.loss
