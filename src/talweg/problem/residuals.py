"""The evaluator of a function that returns residuals, whose squares are to be minimised.

To kernels and to the verdict it is the scalar r·r, which also answers the `SQUARES` requests.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from talweg.native.kernel import Floats
from talweg.problem.blackbox import BlackBox
from talweg.problem.evaluator import SQUARES, SQUARES_IN_BASIS, Evaluator
from talweg.problem.function import Function
from talweg.problem.objective import Objective
from talweg.problem.path import Path
from talweg.problem.samples import RowAxes, Sample, trace_sample


class SquaresEvaluator(Evaluator):
    """Evaluates the sum of the squares of the vector function `residuals`.

    `rows` names those of its args that hold a row for each residual. With them, a function of
    large data is traced and checked on a sample, so it is never called on all of them.
    """

    _traced_rows: Evaluator | None = None
    _stored: tuple[bytes, Any] = (b"", None)

    def __init__(
        self, residuals: Function, x0: Floats, trace: bool | None, rows: RowAxes | None = None
    ) -> None:
        self.residuals, self._rows = residuals, rows
        super().__init__(squares_of(residuals), x0, trace)

    def _open(self) -> None:
        super()._open()
        self.blackbox: _SquaresBox = _SquaresBox(self.function, self.objective, self.residuals)
        self._traced_rows = None

    def _path_at(self, x: Floats) -> Path:
        sample = self._rows and trace_sample(self.function, x, self._rows)
        return _SampledPath(self.function, x, sample) if sample else _SquaresPath(self.function, x)

    def answer(self, request: int, x: Floats, v: Floats, out: Floats) -> float:
        if request < SQUARES or self.residual_count or not self._paths:
            return super().answer(request, x, v, out)
        # It is traced, but too wide for one pass.
        if self._traced_rows is None:
            self._traced_rows = Evaluator(self.residuals, x, None)
        self._poll()
        self._count(request)
        return self._sum_stored(self._traced_rows, request, x, v, out)

    def _answer_plainly(self, request: int, x: Floats, v: Floats, out: Floats) -> float:
        if request < SQUARES:
            return super()._answer_plainly(request, x, v, out)
        self.objective.differenced = not self.function.gives_gradient
        return self._sum_stored(self.blackbox, request, x, v, out)

    def _sum_stored(self, source: Any, request: int, x: Floats, v: Floats, out: Floats) -> float:
        """Answer from the whole Jacobian, which is kept in case a basis for it comes next."""
        n, point = len(x), x.tobytes()
        if point != self._stored[0]:
            self._stored = (b"", None)
            self._stored = (point, (source.values(x), source.jacobian(x)))
        r, J = self._stored[1]
        sums = out.reshape(n + 1, n + 1)
        with np.errstate(all="ignore"):
            if request == SQUARES_IN_BASIS:
                if (box := self.function.box) is not None:
                    J = np.where(box.lower == box.upper, 0.0, J)
                J = J @ v.reshape(n, n)
            sums[:n, :n], sums[:n, n], sums[n] = np.triu(J.T @ J), r @ J, 0.0
            sums[n, n] = value = float(r @ r)
        return value


def squares_of(residuals: Function) -> Function:
    """Return the scalar function r·r, with the same args."""
    fun, jac, layout = residuals.fun, residuals.jac, residuals.layout

    def squares(*args: Any) -> Any:
        r = fun(*args)
        return np.vdot(r, r)

    gradient = _gradient_from(residuals) if callable(jac) else None
    return Function(
        squares, layout, residuals.args, 1.0, residuals.box, gradient, varying=residuals.varying
    )


def _gradient_from(residuals: Function) -> Callable[..., Floats]:
    def gradient(parameters: Any, *args: Any) -> Floats:
        x = residuals.layout.flatten(parameters, "x")
        plain = BlackBox(replace(residuals, args=args), Objective())
        return 2 * plain.values(x) @ plain.jacobian(x)

    return gradient


class _SquaresBox(BlackBox):
    """Gets the value from the residuals, and keeps those for the Jacobian at the same point."""

    _vector: BlackBox | None = None
    _latest: tuple[bytes, Any] = (b"", None)

    def __init__(self, function: Function, objective: Objective, residuals: Function) -> None:
        super().__init__(function, objective)
        self._residuals = residuals

    def values(self, x: Floats) -> Floats:
        if x.tobytes() != self._latest[0]:
            self._call(x)
        return self._latest[1]

    def jacobian(self, x: Floats) -> Floats:
        self.njev += 1
        return self._counted(BlackBox.jacobian, x)

    def _call(self, x: Floats) -> float:
        r = self._counted(BlackBox.values, x)
        self._latest = x.tobytes(), r
        return float(np.vdot(r, r)) if len(r) else math.nan

    def _counted(self, call: Callable[[BlackBox, Floats], Floats], x: Floats) -> Floats:
        if self._vector is None:
            self._vector = BlackBox(self._residuals, Objective())
        self._vector.before_call = self._count
        try:
            with np.errstate(all="ignore"):
                return call(self._vector, x)
        finally:
            self._vector.before_call = None

    def _count(self) -> None:
        if self.before_call is not None:
            self.before_call()
        self.nfev += 1


class _SquaresPath(Path):
    __slots__ = ()

    def _first_request(self) -> int:
        return SQUARES if self.translation.residual_count else super()._first_request()


class _SampledPath(_SquaresPath):
    """A path over all rows, which meets the real function only on a sample of them."""

    __slots__ = ("_sample",)

    def __init__(self, function: Function, x: Floats, sample: Sample) -> None:
        super().__init__(function, x, sample.whole)
        self._sample = _SquaresPath(sample.function, x, sample.tape)

    def agrees_near(self, x: Floats) -> bool:
        return self._sample.agrees_near(x)

    def agrees(self, x: Floats, ours: Any, real: Any = None) -> bool:
        return self._sample.agrees(x, self._sample.compiled(x))
