"""One thread of a batch with constraints, which has its own copies of their programs."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from talweg.batch.constrained.assessment import Assessment
from talweg.batch.problems import NativeStrategy, ProblemSet
from talweg.batch.worker import Worker
from talweg.methods.constrained.sqp import SQP
from talweg.methods.runner import Runner
from talweg.native.kernel import Floats
from talweg.problem.constraints.blocks import Constraints
from talweg.problem.function import Function
from talweg.problem.objective import Request
from talweg.problem.traced.path import Path

_OF_ROWS = (Request.VALUES, Request.JACOBIAN_TIMES, Request.TIMES_JACOBIAN)
_ENDLESS = 1 << 62


def bind_programs(constraints: Constraints) -> None:
    """Build all programs that kernels will ask of traced constraints, or raise Untraceable."""
    for evaluator in constraints.evaluators:
        evaluator.path.binding(Request.TIMES_JACOBIAN)
        if evaluator.size > evaluator.function.layout.size:  # See `objective.jacobian`.
            evaluator.path.binding(Request.JACOBIAN_TIMES)


class ConstrainedWorker(Worker):
    """A worker that runs SQP. The `constraints` are traced, and `bind_programs` has seen them.

    Each keeps to its one path: a problem at which a guard of theirs fails is left to Python.
    """

    def __init__(
        self,
        constraints: Constraints,
        batch: ProblemSet,
        strategy: NativeStrategy,
        paths: Sequence[Path],
        poll: Callable[[int], None],
    ) -> None:
        self._constraints = constraints.clone()
        for evaluator in self._constraints.evaluators:
            # Its own server would call the user's function, with the data of another problem.
            evaluator.objective.server, evaluator.objective.credit = id(self), _ENDLESS
        super().__init__(batch, strategy, paths, poll)

    def _new_linker(self, n: int) -> Assessment:
        method = SQP().under(self._constraints.table())
        return Assessment(Runner(method, np.zeros(n), self.strategy.tolerances), self._objective)

    def _add_request(self, request: int) -> bool:
        return request not in _OF_ROWS and super()._add_request(request)

    def _link(self) -> None:
        super()._link()
        n, m = len(self._x0), self._constraints.size
        step_cost: float = n * n * (n + m)  # That of the quadratic subproblem.
        for evaluator in self._constraints.evaluators:
            bindings = evaluator.path.bindings.values()
            self._programs += [binding.program for binding in bindings]
            step_cost += min(n, evaluator.size) * evaluator.work
            if evaluator.function.varying:
                self._frames = np.append(self._frames, [binding.address for binding in bindings])
        evaluation_cost = self._objective.cost + n * n
        share = evaluation_cost / (evaluation_cost + step_cost)
        self._slice.poll_interval = max(1, int(share * self._slice.poll_interval))

    def _agrees_at(self, function: Function, x: Floats) -> bool:
        for evaluator in self._constraints.evaluators:
            path, own = evaluator.path, evaluator.function
            args = [function.args[i] if i in own.varying else a for i, a in enumerate(own.args)]
            path.function = replace(own, args=tuple(args))
            if (values := path.compiled(x)) is not None and not path.agrees(x, values):
                return False
        return super()._agrees_at(function, x)
