"""The problems of `minimize_many` and `multistart`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from talweg.batch import policy
from talweg.batch.outcomes import Outcomes
from talweg.batch.problems import NativeStrategy, ProblemSet
from talweg.batch.result import BatchResult
from talweg.batch.rows import Shape
from talweg.batch.state import BatchState
from talweg.methods.registry import SOLO
from talweg.native.kernel import Floats
from talweg.problem.function import Function
from talweg.problem.traced.path import Path
from talweg.solve import sizes
from talweg.solve.minimize import solve_function
from talweg.solve.result import Result
from talweg.solve.sizes import Attempt
from talweg.trace.tape import Untraceable


class Minimizations(ProblemSet):
    """Problems for `minimize`."""

    constraints: Sequence[Any] = ()

    def require_native(self) -> None:
        super().require_native()
        if (method := self.settings.method) is not None and method.name in SOLO:
            raise Untraceable(f"is to be solved by {method.name}, which takes one at a time")
        if self.settings.f_target is not None:
            raise Untraceable("is given an f_target")
        if self.function.layout.size > sizes.MAX_NATIVE:
            raise Untraceable(f"has more than {sizes.MAX_NATIVE} variables")

    def strategy(self, path: Path) -> NativeStrategy:
        settings, n = self.settings, self.function.layout.size
        residuals, named = path.translation.residual_count, settings.method
        attempts = sizes.attempts(n, residuals, True)
        if named is not None:
            attempts = (Attempt(named, sizes.UNLIMITED),)
        is_default, is_squares = named is None, residuals > 2 * n
        return NativeStrategy(attempts, settings.tolerances, is_default, is_squares, policy.run)

    def posed(self, problem: int) -> tuple[Function, Floats, Any]:
        """Return the function, the start and the constraints of a problem, for a single solve."""
        function, x = self.problem(problem)
        function.varying = ()
        return function, x, ()

    def values_at(self, problem: int, x: Floats) -> Floats:
        function = self.posed(problem)[0]
        value = function.fun(function.layout.build(x.copy()), *function.args)
        return np.ravel(value[0] if function.jac is True else value)

    def result_of(self, problem: int, seconds: float) -> Result:
        function, x, constraints = self.posed(problem)
        settings = replace(self.settings, maxtime=seconds, progress=False, disp=False)
        return solve_function(function, x, constraints, settings, None)

    def result(self, state: BatchState, shape: Shape) -> BatchResult:
        return BatchResult(state, shape, self.function.layout)

    def solve_alone(self, problem: int, seconds: float, outcomes: Outcomes) -> None:
        outcomes.record(problem, self.result_of(problem, seconds))
