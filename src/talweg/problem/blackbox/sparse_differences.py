"""A sparse Jacobian by finite differences over groups of columns (see `sparse.patterns`)."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from talweg.native.kernel import Floats
from talweg.problem.blackbox import stencils
from talweg.problem.blackbox.calls import BlackBox
from talweg.problem.function import Function
from talweg.problem.objective import Objective
from talweg.problem.sparse.patterns import Pattern


class SparseDifferences:
    """Stands in for the `jac` of a vector function, whose Jacobian is zero outside a `pattern`."""

    def __init__(self, function: Function, pattern: Any, x0: Floats) -> None:
        self.calls = BlackBox(function, Objective())
        pattern = csr_array(csr_array(pattern) != 0)
        if pattern.shape != (shape := (len(self.calls.values(x0)), len(x0))):
            raise ValueError(
                f"jac_sparsity must have the Jacobian's shape {shape}, not {pattern.shape}."
            )
        self._pattern, self._typical = Pattern(pattern), stencils.typical_sizes(x0)

    def __call__(self, parameters: Any, *args: Any) -> Any:
        calls, box = self.calls, self.calls.function.box
        x = calls.function.layout.flatten(parameters, "x")
        if (steps := calls.long_steps(x)) is None:
            steps = stencils.CENTRAL * np.maximum(np.abs(x), self._typical)

        def measure(values: Callable[[Floats], Floats]) -> Any:
            def times(v: Floats) -> Floats:
                change = stencils.derivative_along(values, x, v, steps, box)
                return change if change.any() else np.zeros(calls.size)

            return self._pattern.measure(times, steps)

        if calls.hint is not None:
            calls.prefetch(stencils.points_of(measure, np.zeros(calls.size)))
        return measure(calls.values)
