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
from talweg.problem.general_tapes import RowAxes, SquaresPath, kept_path, sampled_path
from talweg.problem.objective import Objective
from talweg.problem.path import Path
from talweg.problem.squares_box import SquaresBox


class SquaresEvaluator(Evaluator):
    """Evaluates the sum of the squares of the vector function `residuals`.

    `rows` names those of its args that hold a row for each residual. With them, a function of
    large data is traced and checked on a sample, so it is never called on all of them.
    A `model`, which is all else that it sees, lets later calls on new data use the same trace.
    """

    _traced_rows: Evaluator | None
    _stored: tuple[bytes, Any]

    def __init__(
        self,
        residuals: Function,
        x0: Floats,
        trace: bool | None,
        rows: RowAxes | None = None,
        model: Any = None,
    ) -> None:
        self.residuals, self._rows, self._model = residuals, rows, model
        super().__init__(squares_of(residuals), x0, trace)
        if not self.residual_count:
            self.blackbox.values(x0)  # This says what is wrong with them, if anything is.

    def _open(self) -> None:
        super()._open()
        self.blackbox: SquaresBox = SquaresBox(self.function, self.objective, self.residuals)
        self._traced_rows, self._stored = None, (b"", None)

    def _path_at(self, x: Floats) -> Path:
        path, function = None, self.function
        if self._rows is not None:
            path = sampled_path(function, x, self._rows)
        elif self._model is not None:
            path = kept_path(function, x, self._model)
        return path or SquaresPath(function, x)

    def confirm(self, x: Floats, value: float = math.nan) -> bool:
        """A search must not end on forward differences, which would hide dependent columns."""
        blackbox = self.blackbox
        if self._paths or not blackbox.may_hurry:
            return super().confirm(x, value)
        blackbox.may_hurry = False
        if blackbox.vector.has_hurried:
            self._stored = (b"", None)
        return not blackbox.vector.has_hurried

    def expect_noise(self) -> None:
        """From now on, take differences over steps that are long enough for noisy residuals."""
        self.blackbox.vector.is_noisy, self._stored = True, (b"", None)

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
        # Not a dot product, for which BLAS would wake threads that then compete with ours.
        return np.square(np.asarray(fun(*args))).sum()

    gradient = _gradient_from(residuals) if callable(jac) else None
    return Function(
        squares, layout, residuals.args, 1.0, residuals.box, gradient, varying=residuals.varying
    )


def _gradient_from(residuals: Function) -> Callable[..., Floats]:
    def gradient(parameters: Any, *args: Any) -> Floats:
        r, J = call_with_jacobian(residuals, parameters, args)
        return 2 * (J.T @ r)

    return gradient


def call_with_jacobian(residuals: Function, parameters: Any, args: Any) -> tuple[Floats, Any]:
    """Return the residuals and their Jacobian from plain calls, checked. It may be sparse."""
    x = residuals.layout.flatten(parameters, "x")
    plain = BlackBox(replace(residuals, args=args), Objective())
    return plain.values(x), plain.linearize(x)
