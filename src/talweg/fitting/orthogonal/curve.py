"""A pointwise model at any x, with its derivatives by x and by the parameters."""

from collections.abc import Callable
from typing import Any

import numpy as np

from talweg.fitting.model import try_model
from talweg.fitting.orthogonal.points import form_of, in_form, rows_of
from talweg.fitting.problem import FitProblem
from talweg.fitting.signature import Model
from talweg.graph.node import Unsupported
from talweg.native.kernel import Floats
from talweg.native.program import Binding
from talweg.problem.blackbox.calls import dense
from talweg.problem.blackbox.domain_errors import is_domain_error
from talweg.problem.blackbox.squares import ResidualBlackBox
from talweg.problem.blackbox.stencils import CENTRAL
from talweg.problem.bounds import Box
from talweg.problem.function import Function
from talweg.problem.masks import nan_filled
from talweg.problem.objective import Objective
from talweg.problem.parameters import Layout, real_numbers
from talweg.problem.traced.path import Path
from talweg.problem.traced.paths import DISAGREES, checked_near, demanded_error
from talweg.problem.traced.reused_tapes import reused_path
from talweg.trace.tape import Untraceable

_BLOCK = 1024  # Points, whose searches then stay in the second-level cache.
_SOLVER_RTOL = 1e-6  # Of the range of the values. A solver of all points at once errs by less.
_ROUNDING = 1e-12  # Of their magnitude. Vector instructions may round otherwise than scalar ones.


class Curve:
    """The model of a fit, for a block of points that the caller writes into `x`.

    `x` has a row for each predictor. `refusal` says why the model is not traced, if it was tried.
    """

    refusal: Untraceable | None = None
    _path: Path | None = None
    _has_left_path = False

    def __init__(self, problem: FitProblem, deviations: Floats, p: Floats) -> None:
        x, count = problem.data.x, len(problem.data.y)
        self.problem, self._form, self._rows = problem, form_of(x, count), rows_of(x, count)
        self.x = self._sample(self._rows).copy()
        k, width = self.x.shape
        self._deviations, self._step_limits = deviations, np.empty(0)
        self._found, self._variables = np.empty((1 + k, width)), np.zeros(len(p) + k)
        trace = problem.settings.common.trace
        if trace or (trace is None and problem.jac is None):
            try:
                self._trace(p)
            except Untraceable as refusal:
                self._fall_back(refusal)

    @property
    def is_exact(self) -> bool:
        """Whether the trace has given all derivatives since the parameters were last set."""
        return self._path is not None and not self._has_left_path

    def at(self, p: Floats) -> None:
        """Set the parameters."""
        self._p, self._variables[: len(p)], self._has_left_path = p, p, False

    def values_and_slopes(self, stages: np.ndarray) -> Floats:
        """Return a row of values and one of slopes for each predictor, where `stages` is not 0."""
        if self._path is None or not self._run(self._by_x, self._found):
            is_used = stages != 0
            self._found[:, is_used] = self._differences_in_x(self.x[:, is_used])
        return self._found

    def gradients(self, rows: Floats, is_wanted: np.ndarray) -> Floats:
        """Return the derivatives by each parameter, as a row, at those points that are wanted."""
        n, count, width = len(self._p), rows.shape[1], self.x.shape[1]
        out = np.empty((n, count))
        if self._path is not None:
            found = np.empty((1 + n, width))
            for first in (*range(0, count - width, width), count - width):
                self.x[:] = rows[:, first : first + width]
                if not self._run(self._by_p, found):
                    break
                out[:, first : first + width] = found[1:]
            else:
                return out
        if is_wanted.any():
            out[:, is_wanted] = self._untraced_jacobian(rows[:, is_wanted]).T
        return out

    def differences(self, function: Callable[[Floats], Floats], values: Floats) -> Floats:
        """Return the Jacobian of a function of the parameters, which has these `values` now."""
        problem = self.problem
        vector = Function(function, problem.layout, box=problem.box, vector=True)
        blackbox = ResidualBlackBox(vector.with_steps(problem.settings.common.steps), Objective())
        blackbox.size = len(values)  # Then a domain error means NaN.
        return blackbox.linearize_at(self._p, values)

    def confirm(self, rows: Floats) -> bool:
        """Return whether the trace matches the model on a sample of `rows`. If not, drop it."""
        if self._path is None:
            return True
        self.x[:], z = self._sample(rows), self._variables
        if (ours := self._path.compiled(z)) is None or self._path.agrees(z, ours):
            return True
        self._fall_back(Untraceable(DISAGREES))
        return False

    def require_pointwise(self, p: Floats) -> None:
        """Raise unless each half of the points, taken backwards, has the values it has among all.

        Unlike the proof of separability, that test serves a black box too.
        """
        p = np.where(p == 0, 0.7, p)  # So that no term vanishes.
        rows, count = self._rows, self._rows.shape[1]
        whole = self._values(rows, p)
        finite = whole[np.isfinite(whole)]
        if count < 2 or not len(finite):
            return
        low, high = finite.min(), finite.max()
        tolerance = _SOLVER_RTOL * (high - low) + _ROUNDING * max(-low, high)
        for last in (count - 1, count - 2):
            is_defined = np.isfinite(whole[last::-2])
            x, expected = rows[:, last::-2][:, is_defined], whole[last::-2][is_defined]
            own = try_model(self.problem.model, in_form(x, self._form), p) if x.size else expected
            is_shaped = own is not None and own.shape in (expected.shape, ())
            if not (is_shaped and (abs(own - expected) <= tolerance).all()):  # type: ignore[operator]
                raise ValueError(
                    "With sigma_x, the model must compute each point from that point's x alone, "
                    "but it fails or gives other values when it gets only some of the points. A "
                    "cumulative sum, a convolution or an ODE over x cannot be fitted so. If it "
                    "reads other data for each point, make them a predictor with a sigma_x of 0."
                )

    def _sample(self, rows: Floats) -> Floats:
        count = rows.shape[1]
        return rows if count <= _BLOCK else rows[:, np.arange(_BLOCK) * count // _BLOCK]

    def _trace(self, p: Floats) -> None:
        """Trace the model as a function of p and of a shift that all points share."""
        n, z, model = len(p), self._variables, self.problem.model
        z[:n], free = p, np.full(len(z) - n, np.inf)
        box = self.problem.box
        box = box and Box(np.append(box.lower, -free), np.append(box.upper, free))
        shifted, layout = _shifted(model, n, self._form), Layout(len(z), z.shape)
        function = Function(shifted, layout, (self.x,), box=box, vector=True, varying=(0,))
        path = reused_path(function, z, shifted) or checked_near(Path(function, z), z)
        try:
            self._by_p = path.bind(path.translation.with_partials(0, n))
            self._by_x = path.bind(path.translation.with_partials(n, len(z)))
        except Unsupported as error:
            raise Untraceable(f"is too large to compile: {error}") from None
        self._path = path

    def _fall_back(self, refusal: Untraceable) -> None:
        if self.problem.settings.common.trace:
            raise demanded_error(refusal) from None
        self._path, self.refusal = None, Untraceable(refusal.reason, refusal.line)

    def _run(self, binding: Binding, out: Floats) -> bool:
        """Run a program, and return whether the model takes the branches that were traced."""
        binding.program.compile_if_hot()
        holds = binding(self._variables, self._variables, out.ravel()) is not None
        self._has_left_path |= not holds
        return holds

    def _values(self, rows: Floats, p: Floats) -> Floats:
        """Call the model. If it raises a domain error, find the points at fault by halving."""
        count = rows.shape[1]
        try:
            with np.errstate(all="ignore"):
                values = self.problem.model(in_form(rows.copy(), self._form), *p)
        except Exception as error:
            if not is_domain_error(error):
                raise
            if count == 1:
                return np.full(1, np.nan)
            return np.concatenate([self._values(half, p) for half in np.array_split(rows, 2, 1)])
        values = nan_filled(values)
        return values if values.shape == (count,) else np.broadcast_to(values, count)

    def _differences_in_x(self, rows: Floats) -> Floats:
        """Return the values and central differences, or one-sided ones at the domain's edge.

        A step is relative to x, but to no less than its least deviation nor more than its range.
        """
        (k, count), limits = rows.shape, self._step_limits
        if not limits.size:
            least = np.where(self._deviations > 0, self._deviations, np.inf).min(axis=1)
            limits = np.column_stack([least, np.maximum(least, np.ptp(self._rows, axis=1))])
            self._step_limits = limits
        moving = np.flatnonzero(limits[:, 0] < np.inf).tolist()
        stencil = np.repeat(rows[:, None], 1 + 2 * len(moving), axis=1)
        for i, j in enumerate(moving):
            size = abs(rows[j])
            step = CENTRAL * np.minimum(np.maximum(size, limits[j, 0]), limits[j, 1])
            step = np.maximum(step, np.spacing(size))
            stencil[j, 1 + 2 * i] -= step
            stencil[j, 2 + 2 * i] += step
        f = self._values(stencil.reshape(k, -1), self._p).reshape(-1, count)
        found = np.zeros((1 + k, count))
        found[0] = f[0]
        with np.errstate(all="ignore"):
            for i, j in enumerate(moving):
                x, sides = stencil[j, 1 + 2 * i : 3 + 2 * i], f[1 + 2 * i : 3 + 2 * i]
                if not (is_defined := np.isfinite(sides)).all():
                    x, sides = np.where(is_defined, x, rows[j]), np.where(is_defined, sides, f[0])
                found[1 + j] = (sides[1] - sides[0]) / (x[1] - x[0])
        return found

    def _untraced_jacobian(self, rows: Floats) -> Floats:
        p, jac, count = self._p, self.problem.jac, rows.shape[1]
        if jac is None:
            return self.differences(lambda q: self._values(rows, q), self._values(rows, p))
        J = real_numbers(dense(jac(in_form(rows, self._form), *p)), "The Jacobian from jac")
        if J.size != count * len(p) or (len(p) > 1 and J.shape[-1] != len(p)):
            raise ValueError(
                f"jac must return a row for each of the {count} points and a column for each of "
                f"the {len(p)} parameters, but returned an array of shape {J.shape}."
            )
        return J.reshape(count, len(p))


def _shifted(model: Model, n: int, form: str) -> Model:
    def shifted(z: Any, rows: Any) -> Any:
        values = model(in_form(rows + z[n:, None], form), *[z[j] for j in range(n)])
        return np.broadcast_to(values, rows.shape[1:])

    return shifted
