"""Many fits of one model, as a batch."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from talweg.batch import triage
from talweg.batch.outcomes import CODES, Open, Outcomes
from talweg.batch.problems import Batch, Plan
from talweg.batch.rows import Rows, as_slice
from talweg.errors import DomainError
from talweg.fitting.covariance import covariance
from talweg.fitting.data import Data, read_data
from talweg.fitting.model import probe_of
from talweg.fitting.padding import OWN_LENGTHS, can_pad, pad
from talweg.fitting.predictors import has_points
from talweg.fitting.starts import find_start
from talweg.fitting.task import Task
from talweg.methods.runner import advance, handle_at, prepare, search_of
from talweg.methods.search import Stop, progress_at
from talweg.native.calling import call_kernel
from talweg.native.kernel import Floats, Integers, kernel
from talweg.native.pointers import floats_at
from talweg.native.vectors import fill
from talweg.problem.bounds import Box
from talweg.problem.traced.path import Path
from talweg.problem.traced.reused_tapes import SquaresPath
from talweg.solve.sizes import squares_attempts
from talweg.trace.tape import Untraceable
from talweg.verdict.verdict import Verdict

DOF, CHI_SQUARE = -2, -1
"""Where these lie in a fit's `extra` outcome, after its covariance."""

_MINIMUM, _UNDEFINED = CODES[Verdict.MINIMUM], CODES[Verdict.UNDEFINED]


@kernel
def judge(address: int, x0: Floats, stop: int, extra: Floats) -> int:
    """Do as `triage.run` does, and put the inverse of J'J in `extra`."""
    tools, n = triage.tools_at(address), len(x0)
    handle = handle_at(tools.attempts[0])
    search = search_of(handle, tools.objective, n)
    steps, code = search.progress.nit, triage.judge(tools, address, x0, stop)
    if code == _MINIMUM and (stop != Stop.ROUNDING.value or search.progress.nit != steps):
        if not tools.standing:
            return Open.UNLINKED.value
        handle = handle_at(tools.standing)  # The first search no longer has the model at the end.
        prepare(handle, search.x)
        advance(handle, tools.objective, n)
    if code == _MINIMUM and progress_at(handle.progress).started:
        memory = floats_at(handle.memory, handle.length)
        call_kernel(tools.covariance, (tools.objective, handle.progress, memory, n, extra))
    else:
        fill(extra, math.inf)
    return code


class Fits(Batch):
    """Problems for `fit`. The function is the sum of squares, and its args x, y and any weights.

    `task` has all that the fits share. `unknown` marks the parameters that have no start.
    """

    task: Task
    unknown: np.ndarray
    omit: bool
    is_padded = False

    @property
    def extra(self) -> int:  # type: ignore[override]
        return self.function.layout.size**2 + 2

    def require_native(self) -> None:
        super().require_native()
        if self.task.loss is not None:
            raise Untraceable("has a robust loss")

    def trace(self, problem: int, x: Floats) -> Path:
        path = SquaresPath(self.problem(problem)[0], x)
        if path.translation.residual_count != np.size(path.function.args[1]):
            raise Untraceable("has too many parameters, or not one value for each point")
        return path

    def plan(self, path: Path) -> Plan:
        n, attempts = self.function.layout.size, squares_attempts(self.task.tuning.method)
        return Plan(
            attempts, self.settings.tolerances, True, True, judge, covariance, 2 * n * n + n
        )

    def finish(self, which: Integers, data: Sequence[Any], outcomes: Outcomes) -> None:
        """Scale the covariances, as `Solution` does for one fit."""
        n, has_weights = self.function.layout.size, len(self.function.args) > 2
        weights_or_y = data[-1].reshape(len(data[-1]), -1)
        points = np.count_nonzero(weights_or_y, axis=1) if has_weights else weights_or_y.shape[1]
        boxes = None if self.boxes is None else self.boxes.take(which)
        dof = points - (n if boxes is None else np.sum(boxes[:, 0] < boxes[:, 1], axis=1))
        rows = as_slice(which)
        codes, squares, extra = outcomes.codes[rows], outcomes.fun[rows], outcomes.extra[rows]
        dof = np.broadcast_to(dof, codes.shape)
        if self.omit:  # What is not finite may be at a point that is to be left out.
            codes[codes == _UNDEFINED] = Open.DOUBTFUL
        codes[dof < 0] = _UNDEFINED
        if not self.task.absolute_sigma:
            with np.errstate(all="ignore"):
                variances = np.where(dof > 0, squares / dof, np.inf)
                odd = np.flatnonzero((variances == 0) | (variances == np.inf))
                inverses = extra[odd]
                extra *= variances[:, None]
            is_kept = (inverses == 0) | np.isinf(inverses)  # Fixed, or undetermined.
            extra[odd] = np.where(is_kept, inverses, variances[odd, None])
        extra[:, DOF], extra[:, CHI_SQUARE] = dof, squares
        if rows is which:
            outcomes.extra[rows], outcomes.codes[rows] = extra, codes

    def by_urgency(self, doubtful: Integers, outcomes: Outcomes) -> Integers:
        """Put the worst fits first, which are the likeliest to have missed a signal."""
        return super().by_urgency(doubtful, outcomes)[::-1]

    def share_lengths(self) -> None:
        """Pad data sets of many lengths to a few, if that leaves the model's values as they are."""
        lengths = [len(y) for y in self.function.args[1].items()]
        if len(set(lengths)) <= OWN_LENGTHS:
            return
        function, p = self.problem(int(np.argmax(lengths)))
        x, y = function.args[:2]
        is_whole = np.isfinite(y) & np.isfinite(x).reshape(-1, len(y)).all(axis=0)
        example, p = Data(x[..., is_whole], y[is_whole]), np.nan_to_num(p, nan=1.0)
        if is_whole.any() and can_pad(self.task.model, example, p):
            items = zip(*(rows.items() for rows in self.function.args))
            padded = zip(*(pad(Data(*own))[:3] for own in items))
            self.function = replace(self.function, args=tuple(map(Rows.of_items, padded)))
            self.is_padded = True

    def starting_at(self, which: Integers, starts: Floats) -> Self:
        """Return the batch of these fits from these starts."""
        inputs = [Rows(starts, 1, (len(which),)), *self.inputs_of(which)[1:]]
        started = self.with_inputs(len(which), inputs)
        started.unknown, started.in_stages = np.zeros_like(self.unknown), None
        return started

    def task_of(self, problem: int) -> Task:
        args = (arg[problem] if isinstance(arg, Rows) else arg for arg in self.function.args)
        box = None if self.boxes is None else Box(*self.boxes[problem])
        return replace(self.task, data=self._data(*args), box=box)

    def values_at(self, problem: int, x: Floats) -> Any:
        return self.task.model(self.task_of(problem).data.x, *x)

    def solve_alone(self, problem: int, seconds: float, outcomes: Outcomes) -> None:
        task, start = self.task_of(problem), self.starts_of(np.array([problem]))[0].copy()
        settings = replace(self.settings, maxtime=seconds, progress=False)
        task.tuning, data = task.tuning._replace(settings=settings), task.data
        if self.unknown.any():
            start = find_start(task, np.where(self.unknown, np.nan, start))
        solution = task.solve(start)
        outcomes.note(problem, solution.result)
        extra, squares = outcomes.extra[problem], solution.result.fun
        if task.loss is not None:
            squares = np.sum(data.weigh(task.misfits(solution.result.run.x)) ** 2)
        extra[:DOF], extra[DOF], extra[CHI_SQUARE] = (
            solution.covariance.ravel(),
            solution.dof,
            squares,
        )

    def _data(self, x: Any, y: Floats, weights: Floats | None = None) -> Data:
        if not np.isfinite(y).all() or (weights is not None and np.isnan(weights).any()):
            raise DomainError
        if self.is_padded and weights is not None and weights.any():
            m = len(weights) - np.argmax(weights[::-1] != 0)
            x, y, weights = x[..., :m], y[:m], weights[:m]
        if self.omit and weights is not None and y.ndim == 1 and has_points(x, len(y)):
            probe = probe_of(self.task.model, np.ones(self.function.layout.size))
            with np.errstate(divide="ignore"):
                return read_data(x, np.where(weights, y, np.nan), 1 / weights, "omit", probe)
        return Data(x, y, weights)
