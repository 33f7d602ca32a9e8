"""The evaluator for nonlinear least squares, given the function that returns the residuals r.

Kernels and the verdict see the scalar r·r. The `SQUARES` requests give the normal equations.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from talweg.native.kernel import Floats
from talweg.problem.blackbox.calls import BlackBox, dense, is_sparse_or_operator
from talweg.problem.blackbox.squares import SquaresBlackBox
from talweg.problem.blackbox.stencils import CENTRAL, derivative_along
from talweg.problem.budget import Budget
from talweg.problem.evaluator import Evaluator
from talweg.problem.function import Function
from talweg.problem.objective import Objective
from talweg.problem.server import SQUARES, SQUARES_IN_BASIS
from talweg.problem.traced.path import Path
from talweg.problem.traced.reused_tapes import SquaresPath, reused_path, sampled_path
from talweg.problem.traced.separability import RowAxes
from talweg.problem.traced.tall_jacobian import tall_jacobian


class SquaresEvaluator(Evaluator):
    """Evaluates the sum of the squares of the vector function `residuals`.

    `rows` names those of its args that hold a row for each residual. With them, a function of
    large data may be traced on a sample, so that it is never called on all of them at once.
    `model` is all else that it reads. Given that, later calls on new data reuse the trace.
    """

    blackbox: SquaresBlackBox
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
        super().__init__(self._total(), x0, trace)
        if not self.residual_count:
            self.blackbox.values(x0)  # This raises if the residuals are invalid.

    def _total(self) -> Function:
        """Return the scalar function that is minimised."""
        return squares_of(self.residuals)

    def _vector(self) -> Function:
        """Return the vector function whose Jacobian is taken, where the sums are not fused."""
        return self.residuals

    def _open(self) -> None:
        super()._open()
        self._traced_rows, self._stored = None, (b"", None)

    def _new_blackbox(self) -> SquaresBlackBox:
        return SquaresBlackBox(self.function, self.objective, self._vector())

    def _path_at(self, x: Floats) -> Path:
        path, function = None, self.function
        if self._rows is not None:
            path = sampled_path(function, x, self._rows, self._model)
        elif self._model is not None:
            path = reused_path(function, x, self._model)
        return path or SquaresPath(function, x)

    def _cached_kind(self) -> type[Path] | None:
        return SquaresPath if self._rows is None and self._model is None else None

    def solved_residuals(self, x: Floats) -> tuple[Floats, Floats] | None:
        """Return the residuals and their Jacobian if the solve that has found x has better ones.

        Those are its own differences, which suit the noise and are paid for, or the values of a
        trace that holds a loop or a solver, for which the user's function would be slow.
        """
        if not (self._paths or self.function.gives_gradient or self.blackbox.is_provisional):
            point, found = self._stored
            if point == x.tobytes():
                return found
            # The last step may have been too short to need a Jacobian of its own.
            if point and np.allclose(np.frombuffer(point), x, rtol=1e-7, atol=0):
                with np.errstate(all="ignore"):
                    return BlackBox(self.residuals, Objective()).values(x), found[1]
        if not self.residual_count or (program := self.path.translation.linearization) is None:
            return None
        out = np.empty((1 + len(x), self.path.translation.replay.squared.size))  # type: ignore[union-attr]
        return None if self.path.bind(program)(x, x, out.ravel()) is None else (out[0], out[1:].T)

    def called_residuals(self, x: Floats) -> tuple[Floats, Any]:
        """Return the residuals of a black box and their Jacobian, after a solve has ended at x.

        What the solve has paid for is reused, and any further calls are counted afresh.
        """
        self.begin(Budget(math.inf, math.inf, progress=False))
        if x.tobytes() == self._stored[0]:
            return self._stored[1]
        return self.blackbox.final_values(x), self.blackbox.linearize(x)

    def follow_change(self, x: Floats) -> None:
        self._traced_rows, self._stored = None, (b"", None)
        self.blackbox.vector.forget_values()
        super().follow_change(x)

    def confirm(self, x: Floats, value: float = math.nan) -> bool:
        """Reject a run that ended on forward differences, whose error hides rank deficiency."""
        blackbox = self.blackbox
        if self._paths or not blackbox.may_use_forward:
            return super().confirm(x, value)
        blackbox.may_use_forward = False
        return not blackbox.is_provisional

    @property
    def noise(self) -> float:
        """The noise in the sum of squares at the last Jacobian, or 0 if none has been found."""
        return 0.0 if self._paths or self.blackbox.vector.measured is None else self.objective.noise

    @property
    def is_random(self) -> bool:
        """Whether the residuals have been found to differ from call to call."""
        measured = None if self._paths else self.blackbox.vector.measured
        return measured is not None and not measured.length

    def average(self, count: int) -> None:
        """Make a black box's residuals, for the rest of the solve, the mean of so many calls."""
        self._stored = (b"", None)
        self.blackbox.forget_residuals()
        self.blackbox.vector.average(count)

    def is_jacobian_right(self, x: Floats, x0: Floats) -> bool:
        """Check a given `jac` by a central difference, with all columns weighted equally."""
        if self.function.jac is None:
            return True
        if (point := self._stored[0]) and np.allclose(np.frombuffer(point), x, rtol=1e-6, atol=0):
            x = np.frombuffer(point)  # The last step was too short to need a Jacobian of its own.
        J = dense(self._linearize_vector(x)[1])
        sizes = np.maximum(np.abs(x), np.abs(x0)) + ((x == 0) & (x0 == 0))
        with self.probing():
            v = np.cos(np.arange(len(x))) + 2  # Not constant, or opposite errors would cancel.
            v /= np.sqrt(np.einsum("ij,ij->j", J, J))
            if not np.isfinite(v).all():
                return False
            box, values = self.function.box, self.blackbox.values
            error = derivative_along(values, x, v, CENTRAL * sizes, box) - J @ v
            return float(np.einsum("i,i", error, error)) < 1e-12

    def expect_noise(self, x: Floats) -> None:
        """Measure the noise at x unless it is known, so that differences allow for it."""
        if not self._paths and self.blackbox.vector.measured is None:
            self.blackbox.examine(x)

    def answer(self, request: int, x: Floats, v: Floats, out: Floats) -> float:
        if request < SQUARES or self.residual_count or not self._paths:
            return super().answer(request, x, v, out)
        # It is traced, but has too many variables to form J'J in one fused pass.
        self._poll()
        self._count(request)
        return self._sum_stored(request, x, v, out)

    def _answer_off_path(self, request: int, x: Floats, v: Floats, out: Floats) -> float:
        if (residuals := self.path.translation.replay.squared) is not None:
            self.blackbox.vector.size = residuals.size  # Then a domain error means NaN.
        return super()._answer_off_path(request, x, v, out)

    def _answer_from_blackbox(self, request: int, x: Floats, v: Floats, out: Floats) -> float:
        if request < SQUARES:
            return super()._answer_from_blackbox(request, x, v, out)
        if request == SQUARES and self.blackbox.is_provisional:
            self._stored = (b"", None)
        return self._sum_stored(request, x, v, out)

    def linearize(self, x: Floats) -> tuple[Floats, Any]:
        """Return the residuals and their Jacobian, which is sparse if `jac` gives it so."""
        return self._linearize_vector(x)

    def probe(self, x: Floats, z: Floats) -> tuple[Floats, float]:
        """Return a black box's change from x to z, in the residuals and in the value."""
        before, blackbox = self._linearize_vector(x)[0], self.blackbox
        after = blackbox.values(z)
        return after - before, blackbox.total(after) - blackbox.total(before)

    def _linearize_vector(self, x: Floats) -> tuple[Floats, Any]:
        """The result is cached, since `SQUARES_IN_BASIS` may follow at the same point."""
        if (point := x.tobytes()) != self._stored[0]:
            self._stored = (b"", None)
            if self._paths and not self.residual_count:
                rows = self._traced_rows = self._traced_rows or Evaluator(self._vector(), x, None)
                self._stored = point, (rows.values(x), tall_jacobian(rows, x))
            else:
                self._stored = point, (self.blackbox.values(x), self.blackbox.linearize(x))
        return self._stored[1]

    def has_sparse_jacobian(self, x: Floats) -> bool:
        is_given = not self._paths and self.function.gives_gradient
        return is_given and is_sparse_or_operator(self.linearize(x)[1])

    def _sum_stored(self, request: int, x: Floats, v: Floats, out: Floats) -> float:
        """Answer a `SQUARES` request from an explicit Jacobian."""
        n, (r, J) = len(x), self.linearize(x)
        sums, J = out.reshape(n + 1, n + 1), dense(J)
        with np.errstate(all="ignore"):
            if request == SQUARES_IN_BASIS:
                if (box := self.function.box) is not None:
                    J = np.where(box.lower == box.upper, 0.0, J)
                J = J @ v.reshape(n, n)
            sums[:n, :n], sums[:n, n], sums[n] = np.triu(J.T @ J), r @ J, 0.0
            sums[n, n] = value = self.blackbox.total(self._linearize_vector(x)[0])
        return value


def squares_of(residuals: Function) -> Function:
    """Return the scalar function r·r, with the same args."""
    fun, jac, layout = residuals.fun, residuals.jac, residuals.layout

    def squares(*args: Any) -> Any:
        # Not a dot product, for which BLAS would wake threads that then compete with ours.
        return np.square(np.asarray(fun(*args))).sum()

    gradient = _gradient_from(residuals) if callable(jac) else None
    return Function(
        squares,
        layout,
        residuals.args,
        1.0,
        residuals.box,
        gradient,
        varying=residuals.varying,
        inner=fun,
        steps=residuals.steps,
    )


def _gradient_from(residuals: Function) -> Callable[..., Floats]:
    def gradient(parameters: Any, *args: Any) -> Floats:
        r, J = call_with_jacobian(residuals, parameters, args)
        return 2 * (J.T @ r)

    return gradient


def call_with_jacobian(residuals: Function, parameters: Any, args: Any) -> tuple[Floats, Any]:
    """Return the validated residuals and Jacobian, maybe sparse, from the user's functions."""
    x = residuals.layout.flatten(parameters, "x")
    plain = BlackBox(replace(residuals, args=args), Objective())
    return plain.values(x), plain.linearize(x)


def scale_rows(factors: Floats, J: Any) -> Any:
    """Return diag(factors) @ J, for a dense or sparse J or a linear operator."""
    if isinstance(J, np.ndarray):
        return factors[:, None] * J
    from scipy.sparse import diags_array, issparse
    from scipy.sparse.linalg import aslinearoperator

    return (diags_array(factors) if issparse(J) else aslinearoperator(diags_array(factors))) @ J
