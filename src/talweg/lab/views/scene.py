"""All that a picture of paths on a landscape shows, prepared once for any renderer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle
from typing import Any

import numpy as np

from talweg.lab.runs.terrain import Terrain, read_box
from talweg.lab.runs.timed_runs import Lap, best_of
from talweg.lab.views.plane import Plane, Variables, frame, principal_plane, slice_plane
from talweg.lab.views.relief import Relief
from talweg.methods.options import numbers
from talweg.native.kernel import Floats, Integers
from talweg.plotting.colours import MARKERS
from talweg.plotting.thinning import thin

SIDE = 361
"""Points along a side of the grid."""
ZOOM = 30.0
"""How much the end of a path is magnified by default."""
MOMENTS = 90
"""The most steps at which a replay stops."""

_FAR = 50.0  # In widths of the picture. Renderers cannot draw to a point at 1e300.
_FIRST_STEPS = 4
_SURROUNDINGS = 0.25
_DOTTED = 150
_DRAPED = 600  # The most points that are added to lay a path on the surface.
_ZOOM = numbers("a number from 1 to 1e12", lambda zoom: 1 <= zoom <= 1e12)


@dataclass(frozen=True)
class Track:
    """A thinned path. With one variable, the second coordinate of its `points` is the value."""

    label: str
    outcome: str
    colour: str
    marker: str
    points: Floats
    steps: Integers
    is_dotted: bool
    """Whether the steps are few enough for each to get a marker."""
    ran_away: bool

    def until(self, step: int) -> int:
        """Return how many of the points had been reached after this many steps."""
        return int(np.searchsorted(self.steps, step, "right"))


@dataclass(frozen=True)
class Scene:
    """A landscape on a grid, and the paths on it.

    Attributes:
        note: Which plane this is, if the function has more than two variables.
        window: The (low, high) of both axes of the picture.
        x, y, values: The grid, with a row for each y, or a single row for one variable.
        beyond: Like `values`, and positive where a bound or an inequality is broken.
        equalities: Like `values`, and each zero where its constraint holds.
        minima: The known minima that lie in the plane.
        moments: The steps at which a replay stops. Every track has a point at each.
    """

    title: str
    note: str
    names: tuple[str, ...]
    window: Floats
    x: Floats
    y: Floats
    values: Floats
    relief: Relief
    beyond: Floats | None
    equalities: Sequence[Floats]
    minima: Floats
    tracks: Sequence[Track]
    moments: Integers

    @property
    def is_curve(self) -> bool:
        return len(self.y) == 1

    @property
    def start(self) -> Floats:
        """The start as one row, or no row if a zoom has cut it from every path."""
        return np.concatenate([track.points[track.steps == 0] for track in self.tracks])[:1]

    @cached_property
    def heights(self) -> Floats:
        return self.relief.height(self.values)

    @property
    def is_to_scale(self) -> bool:
        """Whether both axes get one scale, so that angles are true."""
        width, height = np.diff(self.window).ravel()
        return not self.is_curve and bool(0.4 < width / height < 2.5)

    @property
    def order(self) -> list[int]:
        """The positions of the tracks in the order of drawing, with the direct ones on top."""
        clutter = [
            np.inf if t.ran_away else (not t.is_dotted) * self._length(t) for t in self.tracks
        ]
        return sorted(range(len(clutter)), key=lambda i: (-clutter[i], -len(self.tracks[i].steps)))

    def _length(self, track: Track) -> float:
        return float(np.abs(np.diff(track.points, axis=0) / np.diff(self.window).ravel()).sum())

    def for_surface(self) -> "Scene":
        """Return the scene on a gentler scale, on which a valley is not too deep to see into."""
        return replace(self, relief=Relief.of(self.values, median_height=0.36))

    def contains(self, points: Floats) -> Any:
        return ((self.window[:, 0] <= points) & (points <= self.window[:, 1])).all(axis=-1)

    def lifted(self, points: Floats) -> Floats:
        """Return points with the heights of the ground, and NaN for those out of the picture."""
        share = (points - self.window[:, 0]) / np.diff(self.window).ravel()
        cells, (u, v) = np.divmod(np.clip(share, 0, 1 - 1e-12).T * (len(self.x) - 1), 1)
        i, j = cells.astype(int)
        corners = [self.heights[j + up, i + across] for up, across in np.ndindex(2, 2)]
        weights = [(1 - u) * (1 - v), u * (1 - v), (1 - u) * v, u * v]
        heights = np.clip(np.sum(np.multiply(corners, weights), axis=0), 0, 1)
        return np.where(self.contains(points)[:, None], np.column_stack([points, heights]), np.nan)

    def on_surface(self, track: Track) -> tuple[Floats, Integers]:
        """Return a `lifted` path whose long steps follow the ground, and its steps."""
        size = np.diff(self.window).ravel()
        lengths = np.abs(np.diff(track.points, axis=0) / size).max(axis=1, initial=0)
        pieces = np.ceil(lengths * min(100, _DRAPED / (lengths.sum() + 1))).clip(1).astype(int)
        knots = np.concatenate([[0], np.cumsum(pieces)])[: len(track.points)]
        along = np.arange(knots[-1] + 1)
        points = np.column_stack([np.interp(along, knots, column) for column in track.points.T])
        return self.lifted(points), track.steps[np.searchsorted(knots, along)]


def prepare(
    terrain: Terrain,
    laps: list[Lap],
    *,
    box: Any = None,
    variables: Variables | None = None,
    zoom: float | None = None,
    side: int = SIDE,
    most: int = 4000,
) -> Scene:
    """Return the scene of recorded `laps`, whose paths keep at `most` so many points.

    `box` has the limits of the picture, `variables` choose a slice, and `zoom` magnifies the end
    of the best path.
    """
    variables = terrain.variables if variables is None else variables
    best = best_of(laps)
    centre = _centre(best)
    if terrain.size > 2 and variables is None:
        plane = principal_plane([_framed_part(lap) for lap in laps if _counts(lap, best)], centre)
    else:
        plane = slice_plane(terrain.names, centre, variables)
    window = _window(terrain, laps, plane) if box is None else read_box(box, len(plane.axes))
    if zoom is not None:
        half = np.diff(window) / 2 / _ZOOM.check("zoom", zoom)
        middle = plane.project(centre)[:, None]
        window = middle + np.maximum(half, 1e-12 * np.abs(middle)) * [-1, 1]

    is_curve = len(plane.axes) == 1
    is_costly = terrain.size >= 1000 or terrain.constraints  # Those are evaluated from Python.
    side = terrain.affordable(side // 2 if is_costly else side)
    x = np.linspace(window[0, 0], window[0, 1], min(side * side, 1201) if is_curve else side)
    y = np.zeros(1) if is_curve else np.linspace(window[1, 0], window[1, 1], side)
    grid = np.stack(np.meshgrid(x, y), axis=-1)[..., : len(plane.axes)]
    values = _values_at(terrain, plane, grid.reshape(-1, len(plane.axes))).reshape(len(y), len(x))
    outside = _outside_bounds(terrain, plane, grid)
    if outside is not None and (outside <= 0).any():
        # The values there are those on the bounds. Two cells of them let contours reach the edge.
        cell = np.abs(np.diff(window).ravel() @ np.abs(plane.axes)).max() / len(x)
        values[outside > 2 * cell] = np.nan
    beyond, equalities = _limits(terrain, plane, grid, outside)
    minima = plane.project(terrain.minima)
    off_plane = np.abs(plane.embed(minima) - terrain.minima).max(axis=1, initial=0)
    minima = minima[off_plane <= 1e-2 * np.diff(window).max()]
    if is_curve:
        window = np.array([window[0], _range_of(values[0], laps, zoom is None)])
        minima = np.column_stack([minima, terrain.values(terrain.minima)])

    longest = max(lap.result.nit for lap in laps)
    later = np.geomspace(1, longest, MOMENTS).round().astype(int) if longest else ()
    moments = np.unique([0, *later])
    tracks = [
        _track(lap, marker, plane, window, moments, most, is_zoomed=zoom is not None)
        for lap, marker in zip(laps, cycle(MARKERS))
    ]
    title = f"{terrain.title}, {plane.note}" if plane.note else terrain.title
    names = (*plane.names, "value")[:2]
    ground = (window, x, y, values, Relief.of(values), beyond, equalities, minima)
    return Scene(title, plane.note, names, *ground, tracks, moments)


def _centre(best: Lap) -> Floats:
    return _framed_part(best)[0 if best.ran_away else -1]


def _counts(lap: Lap, best: Lap) -> bool:
    """Whether the whole of a lap has a say in what the picture shows."""
    return lap.result.success or not (lap.ran_away or best.result.success) or best.ran_away


def _framed_part(lap: Lap) -> Floats:
    """Return the points of a path that deserve to be seen."""
    path = lap.result.history.x
    path = path[: _FIRST_STEPS + 1] if lap.ran_away else path
    is_seen = np.maximum(path.max(axis=1), -path.min(axis=1)) < 1e150
    is_seen[0] = True
    return path if is_seen.all() else path[is_seen]  # A wide path is too large to copy idly.


def _window(terrain: Terrain, laps: list[Lap], plane: Plane) -> Floats:
    """Return limits that hold the paths, but for those that run away."""
    if terrain.box is not None and plane.is_slice and np.diff(plane.project(terrain.box.T).T).all():
        return plane.project(terrain.box.T).T
    best = best_of(laps)
    paths = [plane.project(_framed_part(lap)) for lap in laps]
    ends = [path[-1:] for lap, path in zip(laps, paths) if _counts(lap, best) and not lap.ran_away]
    needed = np.concatenate([*(path[:1] for path in paths), *ends])
    wanted = [path for lap, path in zip(laps, paths) if not (lap.ran_away and best.result.success)]
    if not ends:  # Show where the first step overshot, or the lowest point before it did.
        steps = [path[:2] for path in paths]
        needed = np.concatenate([min(steps, key=lambda step: np.ptp(step, axis=0).max()), needed])
    minima = plane.project(terrain.minima)
    if terrain.landscape is not None:
        needed = np.concatenate([needed, minima])
    # The ground beyond the best end shows what kind of place it is.
    around = _SURROUNDINGS * np.ptp(needed, axis=0) * [[-1], [1]] + plane.project(_centre(best))
    return frame(needed, np.concatenate([*wanted, minima, around]))


def _range_of(curve: Floats, laps: list[Lap], with_paths: bool) -> tuple[float, float]:
    """Return the limits of the values that a picture of one variable shows."""
    relief = Relief.of(curve)
    low, high = relief.low, relief.low + relief.knee * np.expm1(relief.span)
    if with_paths:  # Steep walls would flatten all that the paths have seen.
        values = np.concatenate(
            [lap.result.history.fun[: 1 if lap.ran_away else None] for lap in laps]
        )
        seen = max(np.nanmax(values), np.median(np.nan_to_num(curve, nan=low)))
        high = min(high, low + 2 * (seen - low)) if seen > low else high
    return low - 0.06 * (high - low), high + 0.06 * (high - low)


def _values_at(terrain: Terrain, plane: Plane, coordinates: Floats) -> Floats:
    pieces = np.array_split(coordinates, 1 + len(coordinates) * terrain.size // 2**20)
    return np.concatenate([terrain.values(plane.embed(piece)) for piece in pieces])


def _outside_bounds(terrain: Terrain, plane: Plane, grid: Floats) -> Floats | None:
    """Return how far each point of the grid lies outside the bounds, if there are any."""
    if terrain.bounds is None:
        return None
    lower, upper = terrain.bounds
    gaps = (np.maximum(lower - x, x - upper)[:, lower < upper] for x in map(plane.embed, grid))
    return np.array([gap.max(axis=1, initial=-1e300) for gap in gaps])


def _limits(
    terrain: Terrain, plane: Plane, grid: Floats, outside: Floats | None
) -> tuple[Floats | None, list[Floats]]:
    """Return how far each point of the grid lies beyond all limits, and off each equality."""
    excesses, equalities = [] if outside is None else [outside], []
    if terrain.constraints:
        margins = [terrain.margins(plane.embed(row)) for row in grid]
        beyond_each, off_each = (np.moveaxis(np.array(part), 2, 0) for part in zip(*margins))
        excesses, equalities = [*excesses, *beyond_each], list(off_each)
    if not excesses:
        return None, equalities
    # On one scale, the limits meet in sharp corners. An undefined constraint is a broken one.
    scaled = [np.nan_to_num(excess / _typical_size(excess), nan=1.0) for excess in excesses]
    worst = np.clip(np.max(scaled, axis=0), -1e6, 1e6) - 1e-9
    return worst if (worst > 0).any() else None, equalities


def _typical_size(values: Floats) -> float:
    return float(np.median(np.nan_to_num(np.abs(values), nan=1.0))) or 1.0


def _track(
    lap: Lap,
    marker: str,
    plane: Plane,
    window: Floats,
    moments: Integers,
    most: int,
    is_zoomed: bool,
) -> Track:
    history = lap.result.history
    points = plane.project(history.x)
    if len(plane.axes) == 1:
        points = np.column_stack([points, history.fun])
    middle, size = window.mean(axis=1), np.diff(window).ravel()
    with np.errstate(all="ignore"):
        place = (points - middle) / size
    rows = np.flatnonzero(np.isfinite(place).all(axis=1))
    distance = np.abs(place[rows]).max(axis=1)
    if lap.ran_away and (distance <= 0.5).any():  # Its later swings would only cross the picture.
        rows = rows[: np.flatnonzero(distance <= 0.5)[-1] + 2]
    elif is_zoomed:  # So would its earlier swings.
        entry = np.flatnonzero(distance > 0.5).max(initial=0)
        rows, distance = rows[entry:], distance[entry:]
    distance = distance[: len(rows), None]
    place = place[rows] * (_FAR / np.maximum(distance, _FAR))
    at_moments = np.maximum(np.searchsorted(history.nit[rows], moments, "right") - 1, 0)
    kept = np.union1d(thin(place, most), at_moments) if len(rows) else rows
    rows, is_near = rows[kept], distance[kept] <= _FAR
    points = np.where(is_near, points[rows], middle + size * place[kept])
    is_dotted = int(np.count_nonzero(distance <= 0.5)) <= _DOTTED and len(rows) == len(distance)
    steps = history.nit[rows]
    return Track(lap.label, lap.outcome, lap.colour, marker, points, steps, is_dotted, lap.ran_away)
