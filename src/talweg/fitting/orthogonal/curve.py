"""A pointwise model at any x, with its derivatives by x and by the parameters."""

import math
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
from talweg.problem.server import VALUES
from talweg.problem.traced.path import Path
from talweg.problem.traced.paths import DISAGREES, checked_near, demanded_error
from talweg.problem.traced.reused_tapes import reused_path
from talweg.trace.tape import Untraceable

_BLOCK = 4096  # The most points, whose arrays then stay in the second-level cache.
_SOLVER_RTOL = 1e-6  # Of the range of the values. A solver of all points at once errs by less.
_ROUNDING = 1e-12  # Of their magnitude. Vector instructions may round otherwise than scalar ones.
_BENT = 1e-3  # Second difference over first. A central difference errs by about its square.
_SIDES = np.array([[-1.0], [1.0]])


class Curve:
    """The model of a fit, for a block of points that the caller writes into the rows of `x`."""

    _path: Path | None = None
    _has_left_path = False

    def __init__(self, problem: FitProblem, deviations: Floats, p: Floats) -> None:
        x, count = problem.data.x, len(problem.data.y)
        self.problem, self._form, self._rows = problem, form_of(x, count), rows_of(x, count)
        k, width = len(deviations), math.ceil(count / math.ceil(count / _BLOCK))
        self.blocks = [*range(0, count - width, width), count - width]
        """Where the blocks of the data start. The last overlaps the one before it."""
        self.moving = [j for j in range(k) if deviations[j].any()]
        """The predictors that are not exact."""
        self.x = np.empty((k, width))
        self._load_sample(self._rows)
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

    def values(self) -> Floats:
        if self._path is None or not self._run(self._alone, self._found[0]):
            self._found[0] = self._values(self.x, self._p)
        return self._found[0]

    def values_and_slopes(self, stages: np.ndarray | None = None) -> Floats:
        """Return a row of values and one of slopes for each predictor, where `stages` is not 0."""
        if self._path is None or not self._run(self._by_x, self._found):
            is_used = slice(None) if stages is None else np.flatnonzero(stages)
            self._found[:, is_used] = self._differences_in_x(self.x[:, is_used])
        return self._found

    def gradients(self, rows: Floats, factors: Floats) -> Floats:
        """Return a row of derivatives by each parameter, times `factors`. Some may be NaN."""
        n, count, width = len(self._p), rows.shape[1], self.x.shape[1]
        out = np.empty((n, count))
        if self._path is not None:
            found = np.empty((1 + n, width))
            for block in (slice(first, first + width) for first in self.blocks):
                self.x[:] = rows[:, block]
                if not self._run(self._by_p, found):
                    break
                np.multiply(found[1:], factors[block], out=out[:, block])
            else:
                return out
        factors = np.where(self._is_resolved(rows), factors, np.nan)
        if (is_wanted := factors == factors).any():
            out[:, is_wanted] = self._untraced_jacobian(rows[:, is_wanted]).T
        return out * factors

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
        self._load_sample(rows)
        z = self._variables
        if (ours := self._path.compiled(z)) is None or self._path.agrees(z, ours):
            return True
        self._fall_back(Untraceable(DISAGREES))
        return False

    def require_pointwise(self, p: Floats) -> None:
        """Raise unless two samples of the points, taken backwards, keep the values they had.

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
            sample = np.arange(last, -1, -2 * len(self.blocks))
            sample = sample[np.isfinite(whole[sample])]
            x, expected = rows[:, sample], whole[sample]
            own = try_model(self.problem.model, in_form(x, self._form), p) if x.size else expected
            is_shaped = own is not None and own.shape in (expected.shape, ())
            if not (is_shaped and (abs(own - expected) <= tolerance).all()):  # type: ignore[operator]
                raise ValueError(
                    "With sigma_x, the model must compute each point from that point's x alone, "
                    "but it fails or gives other values when it gets only some of the points. A "
                    "cumulative sum, a convolution or an ODE over x cannot be fitted so. If it "
                    "reads other data for each point, make them a predictor with a sigma_x of 0."
                )

    def _load_sample(self, rows: Floats) -> None:
        count, width = rows.shape[1], self.x.shape[1]
        self.x[:] = rows if count == width else rows[:, np.arange(width) * count // width]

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
            self._alone = path.binding(VALUES)
            self._by_p = path.bind(path.translation.with_partials(0, n))
            self._by_x = path.bind(path.translation.with_partials(n, len(z)))
        except Unsupported as error:
            raise Untraceable(f"is too large to compile: {error}") from None
        self._path = path

    def _fall_back(self, refusal: Untraceable) -> None:
        if self.problem.settings.common.trace:
            raise demanded_error(refusal) from None
        self._path = None

    def _run(self, binding: Binding, out: Floats) -> bool:
        """Run a program, and return whether the model takes the branches that were traced."""
        binding.program.compile_if_hot()
        holds = binding(self._variables, self._variables, out.ravel()) is not None
        self._has_left_path |= not holds
        return holds

    def _values(self, rows: Floats, p: Floats) -> Floats:
        return values_where_defined(self.problem.model, rows, self._form, p)

    def _stencils(self, rows: Floats) -> tuple[Floats, list[tuple[Floats, Floats]]]:
        """Return the values, and for each moving predictor two neighbours with their values.

        A step is relative to x, but to no less than its least deviation nor more than its range.
        """
        (k, count), limits = rows.shape, self._step_limits
        if not limits.size:
            least = np.where(self._deviations > 0, self._deviations, np.inf).min(axis=1)
            limits = np.column_stack([least, np.maximum(least, np.ptp(self._rows, axis=1))])
            self._step_limits = limits
        points = np.repeat(rows[:, None], 1 + 2 * len(self.moving), axis=1)
        pairs = [(j, slice(1 + 2 * i, 3 + 2 * i)) for i, j in enumerate(self.moving)]
        for j, pair in pairs:
            size = abs(rows[j])
            step = CENTRAL * np.minimum(np.maximum(size, limits[j, 0]), limits[j, 1])
            points[j, pair] += _SIDES * np.maximum(step, np.spacing(size))
        f = self._values(points.reshape(k, -1), self._p).reshape(-1, count)
        return f[0], [(points[j, pair], f[pair]) for j, pair in pairs]

    def _differences_in_x(self, rows: Floats) -> Floats:
        """Return the values and central differences, or one-sided ones at the domain's edge."""
        found = np.zeros((1 + len(rows), rows.shape[1]))
        found[0], stencils = self._stencils(rows)
        with np.errstate(all="ignore"):
            for j, (x, f) in zip(self.moving, stencils):
                if not (is_defined := np.isfinite(f)).all():
                    x, f = np.where(is_defined, x, rows[j]), np.where(is_defined, f, found[0])
                found[1 + j] = (f[1] - f[0]) / (x[1] - x[0])
        return found

    def _is_resolved(self, rows: Floats) -> np.ndarray:
        """Return where differences are accurate, as they are not beside a kink or an edge."""
        centre, stencils = self._stencils(rows)
        is_resolved, rounding = np.ones(len(centre), bool), _ROUNDING * abs(centre)
        for _, (below, above) in stencils:
            is_resolved &= abs(above - 2 * centre + below) <= _BENT * abs(above - below) + rounding
        return is_resolved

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


def values_where_defined(model: Model, rows: Floats, form: str, p: Floats) -> Floats:
    """Call the model. If it rejects some x, find the points at fault, and give them NaN."""
    count = rows.shape[1]
    try:
        with np.errstate(all="ignore"):
            values = model(in_form(rows.copy(), form), *p)
    except Exception as error:
        # A table or an interpolator may object to an x that the user never chose.
        if not isinstance(error, ValueError | IndexError) and not is_domain_error(error):
            raise
        if count == 1:
            return np.full(1, np.nan)
        halves = np.array_split(rows, 2, axis=1)
        return np.concatenate([values_where_defined(model, half, form, p) for half in halves])
    values = nan_filled(values)
    return values if values.shape == (count,) else np.broadcast_to(values, count)


def _shifted(model: Model, n: int, form: str) -> Model:
    def shifted(z: Any, rows: Any) -> Any:
        values = model(in_form(rows + z[n:, None], form), *[z[j] for j in range(n)])
        return np.broadcast_to(values, rows.shape[1:])

    return shifted
