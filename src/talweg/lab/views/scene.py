"""All that a picture of paths on a landscape shows, prepared once for any renderer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from talweg.lab.plane import Plane, Variables, frame, has_equal_aspect, principal_plane, slice_plane
from talweg.lab.runs.benchmark import Benchmark, read_box
from talweg.lab.runs.timed_runs import TimedRun, best_of
from talweg.lab.views.height_scale import HeightScale
from talweg.methods.options import numbers
from talweg.native.kernel import Floats, Integers
from talweg.plotting.colours import MARKERS
from talweg.plotting.thinning import thin

SIDE = 361
"""Points along a side of the grid."""
ZOOM = 30.0
"""How much the end of a path is magnified by default."""
FRAMES = 90
"""The most frames of a replay."""

_FAR = 50.0  # In widths of the picture. Renderers cannot draw to a point at 1e300.
_FIRST_STEPS = 4
_SURROUNDINGS = 0.25
_DOTTED = 150
_SURFACE_POINTS = 600  # The most that are added to lay a path on the surface.
_ZOOM = numbers("a number from 1 to 1e12", lambda zoom: 1 <= zoom <= 1e12)


@dataclass(frozen=True)
class Polyline:
    """The thinned path of a run. With one variable, the second coordinate is the value."""

    label: str
    outcome: str
    colour: str
    marker: str
    points: Floats
    steps: Integers
    is_dotted: bool
    """Whether the steps are few enough for each to get a marker."""
    has_diverged: bool

    def until(self, step: int) -> int:
        """Return how many of the points had been reached after this many steps."""
        return int(np.searchsorted(self.steps, step, "right"))


@dataclass(frozen=True)
class Scene:
    """A landscape on a grid, and the paths on it.

    Attributes
    ----------
    plane
        The plane through the space of the variables that it shows.
    window
        The (low, high) of both axes of the picture.
    x, y, values
        The grid, with a row for each y, or a single row for one variable.
    violation
        Like `values`, and positive where a bound or an inequality is violated.
    equalities
        Like `values`, and each zero where its constraint holds.
    minima
        The known minima that lie in the plane.
    frames
        The iteration that each frame of a replay shows. Every polyline has a point at each.
    """

    title: str
    plane: Plane
    names: tuple[str, ...]
    window: Floats
    x: Floats
    y: Floats
    values: Floats
    scale: HeightScale
    violation: Floats | None
    equalities: Sequence[Floats]
    minima: Floats
    polylines: Sequence[Polyline]
    frames: Integers

    @property
    def is_curve(self) -> bool:
        return len(self.y) == 1

    @property
    def start(self) -> Floats:
        """The start as one row, or no row if a zoom has cut it from every path."""
        return np.concatenate(
            [polyline.points[polyline.steps == 0] for polyline in self.polylines]
        )[:1]

    @cached_property
    def heights(self) -> Floats:
        return self.scale.height(self.values)

    @property
    def is_to_scale(self) -> bool:
        """Whether both axes get one scale, so that angles are true."""
        return not self.is_curve and has_equal_aspect(self.window)

    @property
    def order(self) -> list[int]:
        """The positions of the polylines in the order of drawing, with the direct ones on top."""
        clutter = [
            np.inf if t.has_diverged else (not t.is_dotted) * self._length(t)
            for t in self.polylines
        ]
        return sorted(
            range(len(clutter)), key=lambda i: (-clutter[i], -len(self.polylines[i].steps))
        )

    def _length(self, polyline: Polyline) -> float:
        return float(np.abs(np.diff(polyline.points, axis=0) / np.diff(self.window).ravel()).sum())

    def for_surface(self) -> "Scene":
        """Return the scene on a gentler scale, on which a valley is not too deep to see into."""
        return replace(self, scale=HeightScale.of(self.values, median_height=0.36))

    def contains(self, points: Floats) -> Any:
        return ((self.window[:, 0] <= points) & (points <= self.window[:, 1])).all(axis=-1)

    def lifted(self, points: Floats) -> Floats:
        """Return points with the heights of the surface, and NaN for those out of the picture."""
        share = (points - self.window[:, 0]) / np.diff(self.window).ravel()
        cells, (u, v) = np.divmod(np.clip(share, 0, 1 - 1e-12).T * (len(self.x) - 1), 1)
        i, j = cells.astype(int)
        corners = [self.heights[j + up, i + across] for up, across in np.ndindex(2, 2)]
        weights = [(1 - u) * (1 - v), u * (1 - v), (1 - u) * v, u * v]
        heights = np.clip(np.sum(np.multiply(corners, weights), axis=0), 0, 1)
        return np.where(self.contains(points)[:, None], np.column_stack([points, heights]), np.nan)

    def on_surface(self, polyline: Polyline) -> tuple[Floats, Integers]:
        """Return a `lifted` path whose long steps follow the surface, and its steps."""
        size = np.diff(self.window).ravel()
        lengths = np.abs(np.diff(polyline.points, axis=0) / size).max(axis=1, initial=0)
        pieces = (
            np.ceil(lengths * min(100, _SURFACE_POINTS / (lengths.sum() + 1))).clip(1).astype(int)
        )
        knots = np.concatenate([[0], np.cumsum(pieces)])[: len(polyline.points)]
        along = np.arange(knots[-1] + 1)
        points = np.column_stack([np.interp(along, knots, column) for column in polyline.points.T])
        return self.lifted(points), polyline.steps[np.searchsorted(knots, along)]


def build_scene(
    benchmark: Benchmark,
    runs: list[TimedRun],
    *,
    box: ArrayLike | None = None,
    variables: Variables | None = None,
    zoom: float | None = None,
    side: int = SIDE,
    most: int = 4000,
) -> Scene:
    """Return the scene of recorded `runs`, whose paths keep at `most` so many points.

    `box` has the limits of the picture, `variables` choose a slice, and `zoom` magnifies the end
    of the best path.
    """
    variables = benchmark.variables if variables is None else variables
    best = best_of(runs)
    centre = _centre(best)
    if benchmark.size > 2 and variables is None:
        plane = principal_plane(
            [_visible_part(run) for run in runs if _sets_limits(run, best)], centre
        )
    else:
        plane = slice_plane(benchmark.names, centre, variables)
    window = _window(benchmark, runs, plane) if box is None else read_box(box, len(plane.axes))
    if zoom is not None:
        half = np.diff(window) / 2 / _ZOOM.check("zoom", zoom)
        middle = plane.project(centre)[:, None]
        window = middle + np.maximum(half, 1e-12 * np.abs(middle)) * [-1, 1]

    is_curve = len(plane.axes) == 1
    is_costly = benchmark.size >= 1000 or benchmark.constraints  # Those are evaluated from Python.
    side = benchmark.grid_side(side // 2 if is_costly else side)
    x = np.linspace(window[0, 0], window[0, 1], min(side * side, 1201) if is_curve else side)
    y = np.zeros(1) if is_curve else np.linspace(window[1, 0], window[1, 1], side)
    grid = np.stack(np.meshgrid(x, y), axis=-1)[..., : len(plane.axes)]
    values = _values_at(benchmark, plane, grid.reshape(-1, len(plane.axes))).reshape(len(y), len(x))
    outside = _outside_bounds(benchmark, plane, grid)
    if outside is not None and (outside <= 0).any():
        # The values there are those on the bounds. Two cells of them let contours reach the edge.
        cell = np.abs(np.diff(window).ravel() @ np.abs(plane.axes)).max() / len(x)
        values[outside > 2 * cell] = np.nan
    violation, equalities = _violations(benchmark, plane, grid, outside)
    minima = plane.project(benchmark.minima)
    off_plane = np.abs(plane.embed(minima) - benchmark.minima).max(axis=1, initial=0)
    minima = minima[off_plane <= 1e-2 * np.diff(window).max()]
    if is_curve:
        window = np.array([window[0], _range_of(values[0], runs, zoom is None)])
        minima = np.column_stack([minima, benchmark.values(benchmark.minima)])

    longest = max(run.result.nit for run in runs)
    later = np.geomspace(1, longest, FRAMES).round().astype(int) if longest else ()
    frames = np.unique([0, *later])
    polylines = [
        _polyline(run, marker, plane, window, frames, most, is_zoomed=zoom is not None)
        for run, marker in zip(runs, cycle(MARKERS))
    ]
    title = f"{benchmark.title}, {plane.note}" if plane.note else benchmark.title
    names = (*plane.names, "value")[:2]
    background = (window, x, y, values, HeightScale.of(values), violation, equalities, minima)
    return Scene(title, plane, names, *background, polylines, frames)


def _centre(best: TimedRun) -> Floats:
    return _visible_part(best)[0 if best.has_diverged else -1]


def _sets_limits(run: TimedRun, best: TimedRun) -> bool:
    """Whether the whole path of a run must fit in the picture."""
    return run.result.success or not (run.has_diverged or best.result.success) or best.has_diverged


def _visible_part(run: TimedRun) -> Floats:
    """Return the points of a path that are worth drawing."""
    path = run.result.history.x
    path = path[: _FIRST_STEPS + 1] if run.has_diverged else path
    is_seen = np.maximum(path.max(axis=1), -path.min(axis=1)) < 1e150
    is_seen[0] = True
    return path if is_seen.all() else path[is_seen]  # A wide path is too large to copy idly.


def _window(benchmark: Benchmark, runs: list[TimedRun], plane: Plane) -> Floats:
    """Return limits that hold the paths, but for those that diverge."""
    if (
        benchmark.box is not None
        and plane.is_slice
        and np.diff(plane.project(benchmark.box.T).T).all()
    ):
        return plane.project(benchmark.box.T).T
    best = best_of(runs)
    paths = [plane.project(_visible_part(run)) for run in runs]
    ends = [
        path[-1:]
        for run, path in zip(runs, paths)
        if _sets_limits(run, best) and not run.has_diverged
    ]
    needed = np.concatenate([*(path[:1] for path in paths), *ends])
    wanted = [
        path for run, path in zip(runs, paths) if not (run.has_diverged and best.result.success)
    ]
    if not ends:  # Show where the first step overshot, or the lowest point before it did.
        steps = [path[:2] for path in paths]
        needed = np.concatenate([min(steps, key=lambda step: np.ptp(step, axis=0).max()), needed])
    minima = plane.project(benchmark.minima)
    if benchmark.test_function is not None:
        needed = np.concatenate([needed, minima])
    # The contours beyond the best end show what kind of place it is.
    around = _SURROUNDINGS * np.ptp(needed, axis=0) * [[-1], [1]] + plane.project(_centre(best))
    return frame(needed, np.concatenate([*wanted, minima, around]))


def _range_of(curve: Floats, runs: list[TimedRun], with_paths: bool) -> tuple[float, float]:
    """Return the limits of the values that a picture of one variable shows."""
    scale = HeightScale.of(curve)
    low, high = scale.low, scale.low + scale.knee * np.expm1(scale.span)
    if with_paths:  # Steep walls would flatten all that the paths have seen.
        values = np.concatenate(
            [run.result.history.fun[: 1 if run.has_diverged else None] for run in runs]
        )
        seen = max(np.nanmax(values), np.median(np.nan_to_num(curve, nan=low)))
        high = min(high, low + 2 * (seen - low)) if seen > low else high
    return low - 0.06 * (high - low), high + 0.06 * (high - low)


def _values_at(benchmark: Benchmark, plane: Plane, coordinates: Floats) -> Floats:
    pieces = np.array_split(coordinates, 1 + len(coordinates) * benchmark.size // 2**20)
    return np.concatenate([benchmark.values(plane.embed(piece)) for piece in pieces])


def _outside_bounds(benchmark: Benchmark, plane: Plane, grid: Floats) -> Floats | None:
    """Return how far each point of the grid lies outside the bounds, if there are any."""
    if benchmark.bounds is None:
        return None
    lower, upper = benchmark.bounds
    gaps = (np.maximum(lower - x, x - upper)[:, lower < upper] for x in map(plane.embed, grid))
    return np.array([gap.max(axis=1, initial=-1e300) for gap in gaps])


def _violations(
    benchmark: Benchmark, plane: Plane, grid: Floats, outside: Floats | None
) -> tuple[Floats | None, list[Floats]]:
    """Return the worst violation at each point of the grid, and the residual of each equality."""
    excesses, equalities = [] if outside is None else [outside], []
    if benchmark.constraints:
        by_row = [benchmark.violations(plane.embed(row)) for row in grid]
        inequalities, residuals = (np.moveaxis(np.array(part), 2, 0) for part in zip(*by_row))
        excesses, equalities = [*excesses, *inequalities], list(residuals)
    if not excesses:
        return None, equalities
    # On one scale, the limits meet in sharp corners. An undefined constraint is a violated one.
    scaled = [np.nan_to_num(excess / _typical_size(excess), nan=1.0) for excess in excesses]
    worst = np.clip(np.max(scaled, axis=0), -1e6, 1e6) - 1e-9
    return worst if (worst > 0).any() else None, equalities


def _typical_size(values: Floats) -> float:
    return float(np.median(np.nan_to_num(np.abs(values), nan=1.0))) or 1.0


def _polyline(
    run: TimedRun,
    marker: str,
    plane: Plane,
    window: Floats,
    frames: Integers,
    most: int,
    is_zoomed: bool,
) -> Polyline:
    history = run.result.history
    points = plane.project(history.x)
    if len(plane.axes) == 1:
        points = np.column_stack([points, history.fun])
    middle, size = window.mean(axis=1), np.diff(window).ravel()
    with np.errstate(all="ignore"):
        place = (points - middle) / size
    rows = np.flatnonzero(np.isfinite(place).all(axis=1))
    distance = np.abs(place[rows]).max(axis=1)
    if (
        run.has_diverged and (distance <= 0.5).any()
    ):  # Its later oscillations would only cross the picture.
        rows = rows[: np.flatnonzero(distance <= 0.5)[-1] + 2]
    elif is_zoomed:  # So would its earlier oscillations.
        entry = np.flatnonzero(distance > 0.5).max(initial=0)
        rows, distance = rows[entry:], distance[entry:]
    distance = distance[: len(rows), None]
    place = place[rows] * (_FAR / np.maximum(distance, _FAR))
    at_frames = np.maximum(np.searchsorted(history.nit[rows], frames, "right") - 1, 0)
    kept = np.union1d(thin(place, most), at_frames) if len(rows) else rows
    rows, is_near = rows[kept], distance[kept] <= _FAR
    points = np.where(is_near, points[rows], middle + size * place[kept])
    is_dotted = int(np.count_nonzero(distance <= 0.5)) <= _DOTTED and len(rows) == len(distance)
    steps = history.nit[rows]
    return Polyline(
        run.label, run.outcome, run.colour, marker, points, steps, is_dotted, run.has_diverged
    )
