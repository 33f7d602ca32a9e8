"""Many fits of one model, as a batch."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from talweg.batch.fitting.assessment import assess
from talweg.batch.outcomes import CODES, Outcomes, Pending
from talweg.batch.problems import NativeStrategy, ProblemSet
from talweg.batch.rows import BatchedArray, as_slice
from talweg.errors import DomainError
from talweg.fitting.covariance import covariance
from talweg.fitting.model import probe_of
from talweg.fitting.observations import Observations, read_data
from talweg.fitting.padding import MAX_UNPADDED_LENGTHS, can_pad, pad
from talweg.fitting.predictors import has_points
from talweg.fitting.problem import FitProblem
from talweg.fitting.starts import find_start
from talweg.fitting.uncertainty import scale_covariance
from talweg.native.kernel import Floats, Integers
from talweg.problem.bounds import Box
from talweg.problem.traced.path import Path
from talweg.problem.traced.reused_tapes import SquaresPath
from talweg.solve.sizes import squares_attempts
from talweg.trace.tape import Untraceable
from talweg.verdict.verdict import Verdict

DOF, CHI_SQUARE = -2, -1
"""Where these lie in a fit's `extra` outcome, after its covariance."""

_UNDEFINED = CODES[Verdict.UNDEFINED]


class FitProblems(ProblemSet):
    """Problems for `fit`. The function is the sum of squares, and its args x, y and any weights.

    `template` has all that the fits share. `unknown` marks the parameters that have no start.
    """

    template: FitProblem
    unknown: np.ndarray
    omit: bool
    is_padded = False

    @property
    def extra(self) -> int:  # type: ignore[override]
        return self.function.layout.size**2 + 2

    def require_native(self) -> None:
        super().require_native()
        if self.template.loss is not None:
            raise Untraceable("has a robust loss")

    def trace(self, problem: int, x: Floats) -> Path:
        path = SquaresPath(self.problem(problem)[0], x)
        if path.translation.residual_count != np.size(path.function.args[1]):
            raise Untraceable("has too many parameters, or not one value for each point")
        return path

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
        codes[dof < 0] = _UNDEFINED
        inverses = extra[:, :DOF].reshape(-1, n, n)
        scaled = scale_covariance(inverses, squares, dof, self.template.absolute_sigma)[0]
        extra[:, :DOF] = scaled.reshape(-1, n * n)
        extra[:, DOF], extra[:, CHI_SQUARE] = dof, squares
        if rows is which:
            outcomes.extra[rows], outcomes.codes[rows] = extra, codes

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

    def fit_problem(self, problem: int) -> FitProblem:
        args = (
            arg[problem] if isinstance(arg, BatchedArray) else arg for arg in self.function.args
        )
        box = None if self.boxes is None else Box(*self.boxes[problem])
        return replace(self.template, data=self._data(*args), box=box)

    def values_at(self, problem: int, x: Floats) -> Any:
        return self.template.model(self.fit_problem(problem).data.x, *x)

    def solve_alone(self, problem: int, seconds: float, outcomes: Outcomes) -> None:
        single, start = self.fit_problem(problem), self.starts_of(np.array([problem]))[0].copy()
        settings = replace(self.settings, maxtime=seconds, progress=False, disp=False)
        single.settings = single.settings._replace(common=settings)
        if self.unknown.any():
            start = find_start(single, np.where(self.unknown, np.nan, start))
        solution = single.solve(start)
        outcomes.record(problem, solution.result)
        extra, squares = outcomes.extra[problem], solution.result.fun
        if single.loss is not None:
            squares = np.sum(single.data.weigh(single.misfits(solution.result.run.x)) ** 2)
        extra[:DOF] = solution.covariance.ravel()
        extra[DOF], extra[CHI_SQUARE] = solution.dof, squares

    def _data(self, x: Any, y: Floats, weights: Floats | None = None) -> Observations:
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
