"""The plane through the space of the variables that a picture shows, and the part of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from talweg.errors import unknown_name
from talweg.native.kernel import Floats

Variables = Sequence[str | int]
"""Two variables, by name or by position."""

_MARGIN = 0.08
_ALIKE = 30
_EXCURSION = 1.0
"""How far a path may stray, in units of the distance that it had to cover, and still be framed."""


@dataclass(frozen=True)
class Plane:
    """The points `origin + coordinates @ axes`. With one variable there is one axis."""

    origin: Floats
    axes: Floats
    names: tuple[str, ...]
    is_slice: bool = True
    """Whether the axes are variables."""

    @property
    def note(self) -> str:
        """How the plane was chosen, where there was a choice."""
        return (
            "" if len(self.origin) <= 2 else "a slice" if self.is_slice else "the principal plane"
        )

    def project(self, points: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return (points - self.origin) @ self.axes.T

    def embed(self, coordinates: Floats) -> Floats:
        return self.origin + coordinates @ self.axes


def slice_plane(names: Sequence[str], through: Floats, variables: Variables | None = None) -> Plane:
    """Return the plane of two `variables`, by default the first, with the rest as in `through`."""
    if variables is None:
        chosen = list(range(min(2, len(names))))
    else:
        chosen = [_position(names, variable) for variable in variables]
        if len(chosen) != 2 or chosen[0] == chosen[1]:
            raise ValueError(f"A slice needs two different variables, not {variables!r:.80}.")
    origin, axes = through.copy(), np.zeros((len(chosen), len(names)))
    origin[chosen], axes[range(len(chosen)), chosen] = 0.0, 1.0
    return Plane(origin, axes, tuple(names[i] for i in chosen))


def principal_plane(paths: Sequence[Floats], through: Floats) -> Plane:
    """Return the plane through a point that lies nearest to the paths, each of equal weight."""
    samples = np.concatenate([_evenly(path) for path in paths]) - through
    # Two slight pulls along the first variables keep the plane defined for a straight path.
    size = np.abs(samples).max() or 1.0
    samples = np.concatenate([samples / size, 1e-9 * np.eye(2, len(through))])
    _, spreads, directions = np.linalg.svd(samples, full_matrices=False)
    axes = directions[:2] * np.where(directions[:2] @ samples[0] > 0, -1, 1)[:, None]
    shares = spreads[:2] ** 2 / np.sum(spreads**2)
    names = (f"principal direction {i + 1} ({share:.0%})" for i, share in enumerate(shares))
    return Plane(through, axes, tuple(names), is_slice=False)


def frame(needed: Floats, wanted: Floats) -> Floats:
    """Return a (low, high) for each axis around all `needed` points, and the nearer `wanted`."""
    low, high = needed.min(0), needed.max(0)
    size = np.abs(needed).max(0)
    if not (high - low > 1e-9 * size).any():  # Nothing has moved.
        half = np.where(size > 0, size, size.max() or 1.0) / 2
        low, high = low - half, high + half
    reach = _EXCURSION * (high - low).max()
    points = np.clip(np.concatenate([wanted, [low, high]]), low - reach, high + reach)
    low, high = points.min(0), points.max(0)
    extent = high - low
    # A variable that has all but kept its value gets the scale of the other.
    extent[(extent < 1e-4 * size) & (extent < extent.max() / _ALIKE)] = 0.0
    if len(extent) == 2 and _are_alike(extent):  # Neither too tall nor too wide for a page.
        extent = np.maximum(extent, [extent[1], extent[0] / 1.4])
    half = (0.5 + _MARGIN) * extent
    return np.column_stack([(low + high) / 2 - half, (low + high) / 2 + half])


def has_equal_aspect(window: Floats) -> bool:
    """Whether a window can be drawn to scale without becoming a strip."""
    width, height = np.diff(window).ravel()
    return bool(0.4 < width / height < 2.5)


def _are_alike(extent: Floats) -> bool:
    """Whether the axes can share one scale."""
    return not extent.all() or extent.max() < _ALIKE * extent.min()


def _position(names: Sequence[str], variable: str | int) -> int:
    if isinstance(variable, Integral) and 0 <= variable < len(names):
        return int(variable)
    if variable not in names:
        raise unknown_name("variable", variable, names[:100])
    return names.index(variable)


def _evenly(path: Floats, count: int = 100) -> Floats:
    """Return points at equal distances along a path, most of whose steps may be tiny."""
    steps = np.diff(path, axis=0)
    distance = np.concatenate([[0], np.cumsum(np.sqrt(np.einsum("ij,ij->i", steps, steps)))])
    at = np.interp(np.linspace(0, distance[-1], count), distance, np.arange(len(path)))
    before, share = at.astype(int), (at % 1)[:, None]
    return (1 - share) * path[before] + share * path[np.minimum(before + 1, len(path) - 1)]
