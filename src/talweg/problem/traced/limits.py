"""Derivatives at the edges of a trace (see `graph.edges`), as limits from the points around."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from talweg.native.kernel import Floats, kernel
from talweg.native.program import Binding, Program
from talweg.problem.blackbox.stencils import typical_sizes
from talweg.problem.bounds import Box
from talweg.problem.traced.path import Path, shares

Derivative = Callable[[Floats], Any]
"""Returns a derivative of any order at a point, or the value."""

_DISTANCES = (2.0**-26, 2.0**-19, 2.0**-12)
"""As shares of the variables' sizes. Terms of the order 1 / distance, or its square, may cancel
beside an edge, so these are the square, cube and fourth roots of the rounding."""
_AGREEMENT = 1e-5
"""Well above the error of an extrapolation from any of these distances, and far below a jump."""


class Limits:
    """Tells whether a point lies at an edge of a path, and takes limits there."""

    def __init__(self, start: Floats, box: Box | None) -> None:
        self._start, self._box = start, box
        self._bound: dict[Program, tuple[Path, Binding]] = {}
        self._everywhere: dict[Program, float] = {}  # Edges that never move, as in sqrt(0 * x).

    def is_at_edge(self, path: Path, counter: Program, x: Floats) -> bool:
        """Return whether the program that counts edges finds more at x than beside it."""
        count_at = self._binding(path, counter)
        if not (count := count_at(x, x, x)) or count == self._everywhere.get(counter):
            return False
        if count_at(x + _DISTANCES[0] * next(self._directions(x)), x, x) != count:
            return True
        self._everywhere[counter] = count
        return False

    def gradient_off_edges(self, path: Path, x: Floats, out: Floats) -> float | None:
        """Return the value and fill in the gradient in one pass, or return None at any edge."""
        if self._everywhere:
            return None
        return self._binding(path, path.translation.gradient_off_edges())(x, x, out)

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
        a kink or a jump the plain derivative stays, and an infinite slope stays infinite.
        """
        with np.errstate(all="ignore"):
            ways = [
                way
                for way in self._directions(x)
                if np.isfinite(value(x + _DISTANCES[0] * way)).all()
            ]
            if not ways or not all(_is_continuous(value, x, way) for way in ways):
                return plain
            ways.append(
                ways[0] * np.resize([1.0, 0.25, 0.5], len(x))
            )  # In a corner, it may differ.
            found = np.full_like(plain, np.nan)
            # Close by, the rounding of a second derivative can pass for a limit.
            for distances in (_DISTANCES[::-1], _DISTANCES)[order == 1 :]:
                limits = np.array([_limit(derivative, x, way, distances) for way in ways])
                limit, error = limits.mean(axis=0), _AGREEMENT * _size(limits)
                limit = np.where(abs(limit - plain) <= error, plain, limit)
                found = np.where(np.isnan(found) & (np.ptp(limits, axis=0) <= error), limit, found)
                if not np.isnan(found).any():
                    break
            return np.where(np.isnan(found), plain, found)

    def _directions(self, x: Floats) -> Iterator[Floats]:
        """Yield steps to several sides that differ in every variable and stay within the bounds."""
        sizes = np.maximum(np.abs(x), typical_sizes(self._start)) * np.resize(
            shares(997, 1.0), len(x)
        )
        alternating = np.resize([1.0, -1.0], len(x))
        # The domain is unknown, but the start lies in it.
        for signs in (np.where(self._start < x, -1.0, 1.0), 1.0, -1.0, alternating):
            way = signs * sizes
            if self._box is not None:
                for other in (-way, 0.0):
                    end = x + 4 * _DISTANCES[-1] * way
                    way = np.where(np.clip(end, *self._box) == end, way, other)
            yield way


@kernel
def touches(x: Floats, lower: Floats, upper: Floats) -> bool:
    """Whether any variable lies on a bound."""
    found = False
    for i in range(len(x)):
        found |= (x[i] == lower[i]) | (x[i] == upper[i])
    return found


@kernel
def holds_nan(values: Floats) -> bool:
    found = False
    for value in values:
        found |= value != value
    return found


def _is_continuous(value: Derivative, x: Floats, way: Floats) -> bool:
    """A jump stays as high from any distance, where even a root's rise shrinks."""
    here = value(x)
    near, far = (np.abs(value(x + k * _DISTANCES[0] * way) - here).max() for k in (1, 256))
    return bool(near <= far / 2 or near <= _DISTANCES[0] * np.abs(here).max())


def _limit(derivative: Derivative, x: Floats, way: Floats, distances: tuple[float, ...]) -> Floats:
    """Return the limit along `way`, with NaN where there is none."""
    limit: Any = np.nan
    for distance in distances:
        near, middle, far = (derivative(x + k * distance * way) for k in (1, 2, 4))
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
    """Return the size of each element, but no less than a share of that of the others."""
    sizes = np.nan_to_num(np.abs(estimates), posinf=0.0).max(axis=0)
    return np.maximum(sizes, _DISTANCES[-1] * sizes.max(initial=0.0))
