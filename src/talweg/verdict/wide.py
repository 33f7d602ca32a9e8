"""Checks that cost a small share of the solve, where measuring the whole Hessian would not."""

import math
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from talweg.methods.run import Run
from talweg.native.kernel import Floats, kernel
from talweg.native.vectors import EPS, dot
from talweg.problem.evaluator import Evaluator
from talweg.verdict.bowl import CLEAR, MISFIT, WIDTH
from talweg.verdict.finding import Finding
from talweg.verdict.probe import sizes_of
from talweg.verdict.verdict import Verdict

Mask: TypeAlias = NDArray[np.bool_]
Singles: TypeAlias = NDArray[np.float32]

_DIFFERENCE = 1e-6
"""The step of a gradient difference, as a share of the variables' scales."""


class Krylov:
    """Looks for a fall with products of the Hessian and a vector, from gradient differences.

    It needs three and a half vectors of memory, so single precision holds what it can: each
    variable's scale, which is zero on a bound, and the residual r and direction p in those scales.
    """

    def __init__(self, evaluator: Evaluator, run: Run, x0: Floats) -> None:
        self.evaluator, self.x, self.g, self.f = evaluator, run.x, run.gradient, run.value
        self.x0, self.box = x0, evaluator.function.box
        self.z = sizes_of(self.x, x0)
        self.y = np.empty_like(self.z)
        self.scale = np.clip(self.z, 1e-30, 1e30, out=self.z).astype(np.float32)
        self.r, self.p = np.empty((2, run.n), np.float32)
        self.random = np.random.default_rng(0)
        self.products = 0

    def check(self, budget: int, slack: float) -> Finding | None:
        """Return a minimum, if about `budget` gradients show nothing else.

        It may lie `slack` times the variables' sizes away.
        """
        if self.box is not None and not self._hold_at_bounds():
            return None
        finding = Finding(Verdict.MINIMUM)
        if not self.scale.any():
            return finding
        if (is_faint := self._equilibrate()).any():
            self._draw(self.p, is_faint)
            if not self._is_parabola(slack):
                return None
        self._draw(self.p)
        if not self._is_parabola(slack):
            return None
        np.subtract(self.x, self.x0, out=self.y)
        if self._aim(self.y, inverse=True) and not self._is_parabola(slack):
            return None
        for among, iterations in self._suspects(budget):
            self._draw(self.r, among)
            if self._conjugate_gradients(iterations) is None:
                return None
        gain = distance = 0.0
        if size := self._aim(self.g, inverse=False):
            self.r[:] = self.p
            if (solved := self._conjugate_gradients(budget // 2)) is None:
                return None
            gain, distance = solved[0] * size * size, solved[1] * size
        is_lost = gain <= 30 * EPS * abs(self.f)
        finding.remaining, finding.checked = gain, self.products
        finding.is_approximate = not is_lost and distance > 1e-6
        return finding if is_lost or distance <= slack else None

    def directions(self, budget: int) -> list[Floats]:
        """Return a few directions that are likely to show a fall, for `examine`."""
        if self.box is not None:
            # Every variable may take part, unless it is pressed against a bound.
            x, g, (lower, upper) = self.x, self.g, self.box
            is_held = ((x <= lower) & (g > 0)) | ((x >= upper) & (g < 0)) | (lower == upper)
            is_edge = ((x <= lower) | (x >= upper)) & ~is_held
            inward = np.where(is_edge, np.where(x <= lower, 1.0, -1.0) * sizes_of(x, self.x0), 0.0)
            self._hold_at_bounds()
        is_faint, travel = self._equilibrate(), (self.x - self.x0) * (self.scale > 0)
        self._draw(self.p, is_faint)
        found = [travel * is_faint, self.p * sizes_of(self.x, self.x0), travel]
        if self.box is not None:
            found += [inward, inward * (inward * self.g < 0)]
        for among, iterations in self._suspects(budget):
            self._draw(self.r, among)
            found += self._solution_or_fall(iterations)
        if self._aim(self.g, inverse=False):
            self.r[:] = self.p
            found += self._solution_or_fall(budget // 2)
        return independent([v.astype(float) for v in found], sizes_of(self.x, self.x0))

    def _suspects(self, budget: int) -> Iterator[tuple[Mask | None, int]]:
        """Yield the variables among which to seek negative curvature, and for how many steps."""
        # A search is most often caught on a saddle by variables that symmetry kept from moving.
        is_unmoved = (self.x == self.x0) & (self.scale > 0)
        if is_unmoved.any() and not is_unmoved.all():
            yield is_unmoved, max(budget // 2, 10)
        yield None, max(budget // 2, 4)

    def _solution_or_fall(self, iterations: int) -> list[Floats]:
        solution = np.zeros(len(self.x))
        is_convex = self._conjugate_gradients(iterations, solution) is not None
        found: list[np.ndarray] = [solution] if is_convex else [solution, self.p]
        return [np.multiply(v, self.scale, dtype=np.float64) for v in found]

    def _hold_at_bounds(self) -> bool:
        """Keep the probes within the bounds, and return whether all that are on one press on it."""
        assert self.box is not None
        (lower, upper), x, room = self.box, self.x, self.y
        np.minimum(np.subtract(x, lower, out=room), np.subtract(upper, x, out=self.z), out=room)
        room *= 0.01 / WIDTH
        np.minimum(self.scale, room, out=self.scale, casting="same_kind")
        loose = ((x <= lower) & ~(self.g > 0)) | ((x >= upper) & ~(self.g < 0))
        return not (loose & (lower < upper)).any()

    def _equilibrate(self) -> Mask:
        """Lengthen the scales of the variables whose curvature is far below the usual.

        Returns which variables show next to none.
        """
        rows, is_free = self.r, self.scale > 0
        rows[:] = 0.0
        for attempt in range(2):
            self._draw(self.p)
            self._evaluate(_DIFFERENCE)
            y = np.abs(self.y, out=self.y)
            y /= y.mean()
            rows += y
            is_faint = is_free & ~(rows > 1e-8)
            is_even = np.count_nonzero(is_free & (rows < 1e-3)) < len(y) / 100
            if attempt == 0 and is_even and not is_faint.any():
                return is_faint
        np.clip(rows, 0.0, 1e-3, out=rows)
        rows[~(rows > 1e-24)] = 1e-3
        self.scale /= np.sqrt(np.multiply(rows, 1e3, out=rows), out=rows)
        return is_faint

    def _draw(self, out: Singles, among: Mask | None = None) -> None:
        """Fill `out` with a random direction in the free variables, or in some of them."""
        self.random.random(dtype=np.float32, out=out)
        out -= 0.5
        if self.box is not None:
            out *= self.scale > 0
        if among is not None:
            out *= among

    def _aim(self, v: Floats, inverse: bool) -> float:
        """Set p to a step or a gradient v in the scaled variables, over the size returned."""
        (np.divide if inverse else np.multiply)(v, self.scale, out=self.y)
        if self.box is not None:
            self.y[self.scale == 0] = 0.0
        size = max(float(self.y.max()), -float(self.y.min()))
        if not 0 < size < math.inf:
            return 0.0
        np.divide(self.y, size, out=self.p, casting="same_kind")
        return size

    def _evaluate(self, t: float) -> tuple[float, float]:
        """Return the value a step t along p, and the curvature along p that the gradient shows.

        Leaves the product of the scaled Hessian and p in y.
        """
        _displace(self.x, t, self.scale, self.p, self.z)
        if self.box is not None:
            np.clip(self.z, *self.box, out=self.z)
        value = self.evaluator.value_and_gradient(self.z, self.y)
        self.products += 1
        return value, _difference(self.y, self.g, t, self.scale, self.p)

    def _is_parabola(self, slack: float) -> bool:
        """Whether the function is a parabola along p, with its bottom near."""
        self.y[:] = 0.0
        slope, t = -_difference(self.y, self.g, 1.0, self.scale, self.p), WIDTH
        for _ in range(3):
            rises, bends = [], []
            for side in (t, -t):
                value, curvature = self._evaluate(side)
                rises.append(value - self.f - side * slope)
                bends.append(t * t * curvature)
            bend = sum(rises)
            if abs(bend) > CLEAR * abs(self.f):
                misfit = abs(rises[0] - rises[1]) + abs(sum(bends) / 2 - bend)
                # What the gradient's own cubic term leaves of the asymmetry is its error.
                error = abs(rises[0] - rises[1] - (bends[0] - bends[1]) / 3)
                if error > 1e-5 * bend + 1e3 * EPS * abs(self.f):
                    return False
                gain = (t * slope) ** 2 / (2 * bend)
                is_near = abs(t * t * slope) <= slack * bend or gain <= 30 * EPS * abs(self.f)
                return misfit <= MISFIT * bend and is_near
            t *= 10
        return False

    def _conjugate_gradients(
        self, iterations: int, solution: Floats | None = None
    ) -> tuple[float, float] | None:
        """Solve H d = r in part, and return r @ d / 2 and a bound on the largest entry of d.

        Returns None, with the direction in p, on meeting curvature that is not positive.
        """
        r, p = self.r, self.p
        p[:] = r
        square = first = float(r @ r)
        gain = distance = 0.0
        for _ in range(iterations):
            if square <= max(1e-12, 1e-6 / len(r)) * first:
                break
            longest = max(float(p.max()), -float(p.min()))
            curvature = self._evaluate(_DIFFERENCE / longest)[1]
            if not curvature > 0:
                return None
            alpha = square / curvature
            gain += alpha * square / 2
            distance += alpha * longest
            if solution is not None:
                solution += alpha * p.astype(float)
            square = _turn(r, p, self.y, alpha, square)
        return gain, distance


@kernel
def _displace(x: Floats, t: float, scale: Singles, p: Singles, out: Floats) -> None:
    for i in range(len(x)):
        out[i] = x[i] + t * scale[i] * p[i]


@kernel
def _difference(y: Floats, g: Floats, t: float, scale: Singles, p: Singles) -> float:
    """Set y to `scale * (y - g) / t`, whatever g is where the scale is zero, and return y @ p."""
    per_t = 1 / t
    for i in range(len(y)):
        y[i] = (y[i] - g[i]) * per_t * scale[i] if scale[i] != 0 else 0.0
    return dot(y, p)  # type: ignore[arg-type]


@kernel
def _turn(r: Singles, p: Singles, y: Floats, alpha: float, square: float) -> float:
    """Make a step's updates of r and p, where y is H @ p, and return the new r @ r."""
    for i in range(len(r)):
        y[i] = r[i] - alpha * y[i]
    after = dot(y, y)
    for i in range(len(r)):
        r[i], p[i] = y[i], y[i] + after / square * p[i]
    return after


def directions_from_values(evaluator: Evaluator, run: Run, x0: Floats) -> tuple[list[Floats], bool]:
    """Return directions for `examine` on a black box, and whether they can stand for all.

    They can if every variable's own curvature is positive, and the search moved them all and
    met no ravine.
    """
    x, sizes = run.x, sizes_of(run.x, x0)
    g, curvatures = evaluator.blackbox.sharp_gradient(x), evaluator.blackbox.curvatures(x)
    is_free = np.isfinite(g)
    if (box := evaluator.function.box) is not None:
        is_free &= (
            (box.lower < box.upper) & ((x > box.lower) | (g <= 0)) & ((x < box.upper) | (g >= 0))
        )
    is_curved = curvatures * sizes**2 > 1e-8 * abs(run.value)
    widths = np.where(is_curved, np.abs(curvatures) ** -0.5, 0.0)
    found = [g * widths**2, x - x0, widths * np.random.default_rng(0).standard_normal(run.n)]
    doubtful = np.flatnonzero(is_free & ~is_curved)
    if len(doubtful):
        found += [np.where(is_curved, 0.0, v) for v in (x - x0, sizes, g * sizes**2)]
    is_benign = not len(doubtful) and np.isfinite(g).all() and not (is_free & (x == x0)).any()
    estimate = run.method.inverse_hessian(run.memory[2 * run.n :], run.n)
    if isinstance(estimate, np.ndarray):
        is_benign &= (estimate.diagonal() * curvatures).max() < 1e3
    if estimate is not None:
        found[0] = estimate @ np.where(is_free, g, 0.0)
    return independent([np.where(is_free, v, 0.0) for v in found], sizes), bool(is_benign)


def independent(vectors: list[Floats], sizes: Floats) -> list[Floats]:
    """Return those of `vectors` that are finite and add to the span of the ones before them."""
    kept: list[Floats] = []
    basis: list[Floats] = []
    for vector in vectors:
        v = vector / sizes
        if not 0 < (top := np.abs(v).max()) < math.inf:
            continue
        v /= top
        v /= math.sqrt(v @ v)
        for earlier in basis:
            v -= (v @ earlier) * earlier
        if (length := math.sqrt(v @ v)) > 1e-3:
            kept.append(vector / top)
            basis.append(v / length)
    return kept
