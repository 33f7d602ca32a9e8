"""The calling convention by which kernels evaluate a nonlinear program (NLP).

It is one vector function, whose row 0 is the objective and whose others are the constraints.
Three requests apply. VALUES gives the rows, JACOBIAN their sparse derivatives, and HESSIAN the
lower triangle of the second derivatives of `v @ rows`.
"""

from collections.abc import Sequence
from ctypes import Structure, addressof, c_int64
from typing import Any, NamedTuple

import numpy as np

from talweg.native.internals.numba_calls import address_of_kernel
from talweg.native.kernel import Floats, Integers, kernel
from talweg.native.pointers import floats_at, record_at
from talweg.problem.objective import Objective, Request, ask, objective_at
from talweg.problem.sparse.sweeps import schedule_at, sweep

VALUES, JACOBIAN, HESSIAN = int(Request.VALUES), int(Request.JACOBIAN), int(Request.HESSIAN)


class Derivative(Structure):
    """A derivative whose program gives the weights for sweeps. All but the counts are addresses."""

    _fields_ = tuple(
        (name, c_int64)
        for name in "schedule weight_count weights adjoints entries is_known".split()
    )


class Calls(Structure):
    """What `evaluate` needs. Without a `Derivative`, the server gives the entries themselves."""

    _fields_ = (("objective", c_int64), ("jacobian", c_int64), ("hessian", c_int64))


_calls_at, _derivative_at = record_at(Calls), record_at(Derivative)


class Pattern(NamedTuple):
    """The rows and the columns of a sparse matrix's entries."""

    rows: Integers
    columns: Integers


class PatternGrew(Exception):
    """A derivative had an entry outside its pattern, which now includes it."""


class NonlinearProgram:
    """A program in the user's n variables and in any further ones that follow them.

    `bounds` and `limits` have the lower and the upper ones of all variables and all constraints.
    """

    jacobian_pattern: Pattern
    hessian_pattern: Pattern
    is_lifted = False
    """If so, VALUES returns the user's objective, from which row 0 may differ."""
    parts: Sequence[slice] = ()
    """The arrays of further variables, each of which has its own units."""
    splits: Integers = np.empty((2, 0), int)
    """For each lifted kink, which variables are its positive and its negative part."""
    radii: Integers = np.empty(0, int)
    """The variables that stand for norms. The rows are undefined where one is zero."""
    has_ties = False
    """Whether the user's function may jump where several kinks are met exactly, as a mask does."""
    shared: dict[str, Any]
    """For what a method derives from the patterns, as long as they hold."""
    accuracy = 0.0
    """The relative error of the derivatives, if it exceeds rounding."""

    def __init__(self, n: int, bounds: Floats, limits: Floats) -> None:
        self.n, self.bounds, self.limits = n, bounds, limits
        self.objective = Objective(server=id(self))
        self.calls = Calls(addressof(self.objective))

    def start_from(self, x: Floats) -> Floats:
        """Return all variables, given the user's."""
        return x.copy()

    def report_counts(self) -> None:
        """Add to the objective's counts any evaluations that have bypassed it."""

    def agrees(self, x: Floats, value: float, values: Floats) -> bool:
        """Whether the program is still that of the functions, which have these values at x."""
        return True

    def values(self, z: Floats) -> Floats:
        return self._ask(VALUES, z, z, self.limits.shape[1] + 1)

    def jacobian(self, z: Floats) -> Floats:
        return self._ask(JACOBIAN, z, z, len(self.jacobian_pattern.rows))

    def hessian(self, z: Floats, weights: Floats) -> Floats:
        return self._ask(HESSIAN, z, weights, len(self.hessian_pattern.rows))

    def _ask(self, request: int, z: Floats, v: Floats, length: int) -> Floats:
        out = np.empty(length + 1)
        evaluate(addressof(self.calls), request, z, v, out)
        return out[:length]


def address_of_evaluate() -> int:
    floats = np.empty(0)
    return address_of_kernel(evaluate, 0, 0, floats, floats, floats)


@kernel
def evaluate(address: int, request: int, x: Floats, v: Floats, out: Floats) -> int:
    """Fill `out`, whose last element is spare: VALUES puts there the value that it returns."""
    calls = _calls_at(address)
    objective, entries = objective_at(calls.objective), out[:-1]
    derivative_address = calls.jacobian if request == JACOBIAN else calls.hessian
    if request == VALUES or not derivative_address:
        out[-1] = ask(objective, request, x, v, entries)
        return 0
    derivative = _derivative_at(derivative_address)
    schedule = schedule_at(derivative.schedule)
    weights = floats_at(derivative.weights, (2, derivative.weight_count))
    new, known = weights[0], floats_at(derivative.entries, len(entries))
    ask(objective, request, x, v, new)
    changes = 0  # With the same weights, as in a linear or a quadratic program, no sweep is needed.
    for i in range(len(new)):
        changes += new[i] != weights[1, i]
        weights[1, i] = new[i]
    if changes or not derivative.is_known:
        sweep(schedule, new, floats_at(derivative.adjoints, schedule.vertex_count), known)
        derivative.is_known = 1
    for i in range(len(entries)):
        entries[i] = known[i]
    return 0
