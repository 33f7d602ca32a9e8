"""A sparse Jacobian from differences in many variables at once (Curtis, Powell and Reid, 1974)."""

from itertools import pairwise
from typing import Any

import numpy as np
from scipy.sparse import csc_array

from talweg.native.kernel import Floats, Integers
from talweg.problem import stencils
from talweg.problem.blackbox import BlackBox
from talweg.problem.function import Function
from talweg.problem.objective import Objective


class SparseDifferences:
    """Stands in for the `jac` of a vector function, whose Jacobian is zero outside a `pattern`."""

    def __init__(self, function: Function, pattern: Any, x0: Floats) -> None:
        self.calls = BlackBox(function, Objective())
        self._pattern = csc_array(csc_array(pattern) != 0)
        if self._pattern.shape != (shape := (len(self.calls.values(x0)), len(x0))):
            raise ValueError(
                f"jac_sparsity must have the Jacobian's shape {shape}, not {self._pattern.shape}."
            )
        self._groups, self._typical = _groups_of(self._pattern), stencils.typical_sizes(x0)

    def __call__(self, parameters: Any, *args: Any) -> Any:
        function, pattern = self.calls.function, self._pattern
        x = function.layout.flatten(parameters, "x")
        steps = stencils.CENTRAL * np.maximum(np.abs(x), self._typical)
        columns = np.repeat(np.arange(len(x)), np.diff(pattern.indptr))
        entries = np.zeros(pattern.nnz)
        for group in range(self._groups.max() + 1):
            is_moved = self._groups == group
            change = stencils.derivative_along(
                self.calls.values, x, is_moved * steps, steps, function.box
            )
            if change.any():
                found = is_moved[columns]
                entries[found] = change[pattern.indices[found]] / steps[columns[found]]
        return csc_array((entries, pattern.indices, pattern.indptr), pattern.shape)


def _groups_of(pattern: Any) -> Integers:
    """Put each column in the first group in which it shares a row with no other."""
    rows, groups = pattern.indices.tolist(), []
    met = [0] * pattern.shape[0]  # For each row, a bit for each group that reaches it.
    for start, end in pairwise(pattern.indptr.tolist()):
        taken = 0
        for row in rows[start:end]:
            taken |= met[row]
        free = ~taken & (taken + 1)
        for row in rows[start:end]:
            met[row] |= free
        groups.append(free.bit_length() - 1)
    return np.array(groups)
