"""The Python side of an objective: it answers what no compiled program does."""

from enum import StrEnum

import numpy as np

from talweg.native.kernel import Floats
from talweg.problem.blackbox import BlackBox
from talweg.problem.function import Function
from talweg.problem.objective import Objective, Request
from talweg.problem.watch import Watch


class Derivatives(StrEnum):
    """Where the derivatives came from."""

    EXACT = "exact"
    GIVEN = "given"
    DIFFERENCES = "finite differences"


class Evaluator:
    """Evaluates one function for one solve at a time. Kernels are handed its `objective`."""

    def __init__(self, function: Function, x0: Floats, trace: bool | None) -> None:
        self.function = function
        self.why_not_exact = ""
        self.objective = Objective(server=id(self))
        self.blackbox = BlackBox(function, self.objective)
        if function.box is not None:
            self.objective.lower = function.box.lower.ctypes.data
            self.objective.upper = function.box.upper.ctypes.data
        self.watch: Watch | None = None

    @property
    def derivatives(self) -> Derivatives:
        return Derivatives.GIVEN if self.function.gives_gradient else Derivatives.DIFFERENCES

    def begin(self, watch: Watch) -> None:
        """Start a solve: count from zero, under the limits of `watch`."""
        self.watch = watch
        self.blackbox.nfev = self.blackbox.njev = self.blackbox.nhev = 0
        self.blackbox.forget()
        self.blackbox.before_call = lambda: watch.check(self.blackbox.nfev)

    def counts(self) -> tuple[int, int, int]:
        """Return how many values, gradients and Hessians (or products) this solve has used."""
        return self.blackbox.nfev, self.blackbox.njev, self.blackbox.nhev

    def confirm(self, x: Floats, value: float) -> bool:
        """Return whether a search that ended at x with `value` saw the real function.

        If not, the evaluator has changed its ways, and the search must be run again from x.
        """
        return True

    def explain_undefined(self, x: Floats) -> str:
        """Return the line and operation that first makes NaN or infinity at x, if it is known."""
        return ""

    def value(self, x: Floats) -> float:
        return self.answer(Request.VALUE, x, x, x)

    def value_and_gradient(self, x: Floats, out: Floats) -> float:
        return self.answer(Request.GRADIENT, x, x, out)

    def hessian_times(self, x: Floats, v: Floats) -> Floats:
        out = np.empty_like(x)
        self.answer(Request.HESSIAN_TIMES, x, v, out)
        return out

    def hessian(self, x: Floats) -> Floats:
        return self.blackbox.hessian(x)

    def __call__(self, request: int, x: memoryview, v: memoryview, out: memoryview) -> float:
        """Serve a kernel."""
        return self.answer(request, np.frombuffer(x), np.frombuffer(v), np.frombuffer(out))

    def answer(self, request: int, x: Floats, v: Floats, out: Floats) -> float:
        if request == Request.VALUE:
            return self.blackbox.value(x)
        if request == Request.GRADIENT:
            return self.blackbox.value_and_gradient(x, out)
        if request == Request.HESSIAN_TIMES:
            out[:] = self.blackbox.hessian_times(x, v)
        elif request == Request.HESSIAN:
            out[:] = self.blackbox.hessian(x).ravel()
        return 0.0
