"""Derivatives as limits, by Richardson extrapolation from neighbouring points.

At a singularity of the graph, a partial derivative is infinite or jumps, so the chain rule can
miss a derivative that exists.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from talweg.native.kernel import Floats, kernel
from talweg.native.program import Binding, Program
from talweg.problem.blackbox.stencils import typical_sizes
from talweg.problem.bounds import Box
from talweg.problem.traced.path import Path, factors_near

Derivative = Callable[[Floats], Any]
"""Returns a derivative of any order at a point, or the value."""

_DISTANCES = (2.0**-26, 2.0**-19, 2.0**-12)
"""Relative to the variables' magnitudes. Terms of the order 1 / distance, or its square, may cancel
near a singularity, so these are the square, cube and fourth roots of machine epsilon."""
_AGREEMENT = 1e-5
"""Well above the error of an extrapolation from any of these distances, and far below a jump."""
_SLOWEST = 1 / (2**0.5 - 1)
"""The error of an extrapolation over its change, if a term goes as the root of the distance."""


class Limits:
    """Detects whether a point lies at a singularity of a path, and takes limits there."""

    def __init__(self, start: Floats, box: Box | None) -> None:
        self._start, self._box = start, box
        self._bound: dict[Program, tuple[Path, Binding]] = {}
        # Counts of singularities that do not depend on x, as in sqrt(0 * x).
        self._everywhere: dict[Program, float] = {}

    def is_singular(self, path: Path, counter: Program, x: Floats) -> bool:
        """Return whether the program that counts singularities finds more at x than beside it."""
        count_at = self._binding(path, counter)
        if not (count := count_at(x, x, x)) or count == self._everywhere.get(counter):
            return False
        if count_at(x + _DISTANCES[0] * next(self._directions(x)), x, x) != count:
            return True
        self._everywhere[counter] = count
        return False

    def regular_gradient(self, path: Path, x: Floats, out: Floats) -> float | None:
        """Return the value and fill in the gradient in one pass, or None at any singularity."""
        if self._everywhere:
            return None
        return self._binding(path, path.translation.regular_gradient())(x, x, out)

    def _binding(self, path: Path, program: Program) -> Binding:
        if self._bound.get(program, (None,))[0] is not path:
            self._bound[program] = path, path.bind(program)
            self._everywhere.pop(program, None)
        program.compile_if_hot()
        return self._bound[program][1]

    def corrected(
        self, value: Derivative, derivative: Derivative, x: Floats, plain: Floats, order: int = 2
    ) -> Floats:
        """Return the limit of `derivative` at x, or its `plain` value where there is none.

        A limit must be the same from all sides on which the function, `value`, is defined. So at
        a kink or a jump the chain rule's value stays, and an infinite derivative stays infinite.
        """
        with np.errstate(all="ignore"):
            near = _DISTANCES[0]
            directions = [d for d in self._directions(x) if np.isfinite(value(x + near * d)).all()]
            if not directions or not all(_is_continuous(value, x, d) for d in directions):
                return plain
            # In a corner of the domain, the limit may depend on the direction.
            directions.append(directions[0] * np.resize([1.0, 0.25, 0.5], len(x)))
            found = np.full_like(plain, np.nan)
            # At short distances, rounding error in a second derivative can pass for a limit.
            for distances in (_DISTANCES[::-1], _DISTANCES)[order == 1 :]:
                limits = np.array([_limit(derivative, x, d, distances) for d in directions])
                limit, error = limits.mean(axis=0), _AGREEMENT * _size(limits)
                limit = np.where(abs(limit - plain) <= _SLOWEST * error, plain, limit)
                found = np.where(np.isnan(found) & (np.ptp(limits, axis=0) <= error), limit, found)
                if not np.isnan(found).any():
                    break
            return np.where(np.isnan(found), plain, found)

    def _directions(self, x: Floats) -> Iterator[Floats]:
        """Yield several directions that move every variable and stay within the bounds."""
        factors = np.resize(factors_near(997, 1.0), len(x))
        sizes = np.maximum(np.abs(x), typical_sizes(self._start)) * factors
        alternating = np.resize([1.0, -1.0], len(x))
        # The domain is unknown, but the start lies in it.
        for signs in (np.where(self._start < x, -1.0, 1.0), 1.0, -1.0, alternating, -alternating):
            direction = signs * sizes
            if self._box is not None:
                for other in (-direction, 0.0):
                    end = x + 4 * _DISTANCES[-1] * direction
                    direction = np.where(np.clip(end, *self._box) == end, direction, other)
            yield direction


@kernel
def is_on_bound(x: Floats, lower: Floats, upper: Floats) -> bool:
    """Whether any variable lies on a bound."""
    found = False
    for i in range(len(x)):
        found |= (x[i] == lower[i]) | (x[i] == upper[i])
    return found


@kernel
def has_nan(values: Floats) -> bool:
    found = False
    for value in values:
        found |= value != value
    return found


def _is_continuous(value: Derivative, x: Floats, direction: Floats) -> bool:
    """Test continuity: a jump does not shrink with the distance, but even a square root does."""
    here = value(x)
    near, far = (np.abs(value(x + k * _DISTANCES[0] * direction) - here).max() for k in (1, 256))
    return bool(near <= far / 2 or near <= _DISTANCES[0] * np.abs(here).max())


def _limit(
    derivative: Derivative, x: Floats, direction: Floats, distances: tuple[float, ...]
) -> Floats:
    """Return the limit along `direction`, with NaN where there is none."""
    limit: Any = np.nan
    for distance in distances:
        near, middle, far = (derivative(x + k * distance * direction) for k in (1, 2, 4))
        first, second = 2 * near - middle, 2 * middle - far  # Richardson's extrapolation.
        is_settled = abs(first - second) <= _AGREEMENT * abs(first)
        least = _AGREEMENT * _size(np.where(is_settled, first, 0.0)[None])
        is_noise = np.maximum(abs(first), abs(second)) <= least
        is_proportional = np.maximum(abs(far - 4 * near), abs(first)) <= _AGREEMENT * abs(far)
        vanishes = is_noise | is_proportional | (abs(near) < abs(far) / 8)
        found = np.where(is_settled, first, np.where(vanishes, 0.0, np.nan))
        limit = np.where(np.isnan(limit), found, limit)
        if not np.isnan(limit).any():
            break
    return limit


def _size(estimates: Floats) -> Floats:
    """Return each element's magnitude, with a floor relative to the largest element."""
    sizes = np.nan_to_num(np.abs(estimates), posinf=0.0).max(axis=0)
    return np.maximum(sizes, _DISTANCES[-1] * sizes.max(initial=0.0))
