"""Which minimum a method reaches from each start in a plane."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from talweg.batch.minimize import minimize_many
from talweg.global_search.grouping import group
from talweg.lab.runs.entrants import Entrant, check_suits, read_entrant
from talweg.lab.runs.terrain import Terrain, as_landscape, read_box
from talweg.lab.runs.tuning import tuned_for_all
from talweg.lab.studies.study import Study
from talweg.lab.views.plane import Plane, Variables, slice_plane
from talweg.lab.views.table import Column, Table
from talweg.methods.first_order.base import FirstOrder
from talweg.methods.options import whole
from talweg.native.kernel import Floats, Integers
from talweg.plotting.colours import PALETTE
from talweg.plotting.formatting import count, spell_point, spell_value
from talweg.progress import Progress
from talweg.trace.formula import Formula

MAX_SIZE = 4096
DISTINCT = 8
"""So many minima get a colour each. More are coloured by their value."""

_USUAL_BOX = (-5.0, 5.0)
_SAME = 2e-3
"""Ends nearer than this share of the box are one minimum."""
_MOST_NUMBERS = 2**27
_FEW_VARIABLES, _COARSEST = 10, 12
_EXAMINED = 200
_LISTED = 12
_GREYS = {
    "plateau": "#f4f4f5",
    "saddle": "#c4c4c9",
    "maximum": "#8b8b94",
    "stalled": "#71717a",
    "budget": "#52525b",
    "undefined": "#3f3f46",
    "unbounded": "#27272a",
    "diverged": "#09090b",
}


def basins(
    fun: Any,
    x0: Any = None,
    method: Any = "bfgs",
    *,
    box: Any = None,
    size: int | None = None,
    variables: Variables | None = None,
    options: Mapping[str, Any] | None = None,
    progress: bool | None = None,
    **keywords: Any,
) -> "Basins":
    """Start a method from every point of a grid, and map where it ends.

    Args:
        fun: A function, a formula, or a test function or its name.
        x0: Needed only to show the structure of the variables, or to place a slice.
        box: The (low, high) of both axes. By default the bounds, a test function's usual box,
            or (-5, 5).
        size: The starts along a side: 512, or 48 if they cannot be solved as one compiled batch.
            Above 10 variables it falls in proportion.
        variables: With more than two, those that the grid varies. The others start as in `x0`.

    The other arguments are those of `compare`. A first-order method gets 10,000 steps, and others
    200 for each variable. A rate that is not given is tuned at the corners.

    >>> import talweg as tw
    >>> tw.basins("himmelblau", method="newton", size=32).minima.round(2).tolist()
    [[-3.78, -3.28], [-2.81, 3.13], [3.0, 2.0], [3.58, -1.85]]
    """
    display = Progress(progress)
    if box is None and keywords.get("bounds") is None and as_landscape(fun) is None:
        box = _USUAL_BOX
    if x0 is None and as_landscape(fun) is None:
        n = len(Formula(fun).names) if isinstance(fun, str) else 2
        x0 = np.resize(read_box((0, 1) if box is None else box, 2) @ [0.4, 0.6], n)
    terrain = Terrain(fun, x0, box=box, variables=variables, **keywords)
    if terrain.size < 2:
        raise ValueError("A map of basins needs two variables or more, and this function has one.")
    is_first_order = isinstance(read_entrant(method, options).method, FirstOrder)
    limits = {"maxiter": 10_000 if is_first_order else 200 * terrain.size}
    entrant = read_entrant(method, {**limits, **(options or {})})
    check_suits(entrant, terrain)
    plane = slice_plane(terrain.names, terrain.start, variables)
    window = read_box(plane.project(terrain.region().T).T, 2)
    side = _usual_size(terrain) if size is None else whole(2, MAX_SIZE).check("size", size)
    if side * side * terrain.size > _MOST_NUMBERS:
        raise ValueError(f"The size {side} is too large for a map of {terrain.size:,} variables.")
    # The starts are the centres of the pixels.
    across, up = (low + (high - low) * (np.arange(side) + 0.5) / side for low, high in window)
    starts = np.empty((side, side, terrain.size))
    for row, y in zip(starts, up):
        row[:] = plane.embed(np.column_stack([across, np.full(side, y)]))
    if entrant.lacks_rate:
        display.say(f"tuning the rate of {entrant.name}")
        corners = terrain.inside(starts[:: side - 1, :: side - 1].reshape(4, -1))
        defined = corners[np.isfinite(terrain.values(corners))]
        trials = defined if len(defined) else terrain.start[None]
        entrant = tuned_for_all(entrant, terrain, trials)
    display.say(f"running {entrant.label} from {side * side:,} starts")
    return Basins(terrain, entrant, plane, window, starts, progress is not False)


def _usual_size(terrain: Terrain) -> int:
    """Return a side that keeps the wait short: a search costs about the square of its size."""
    is_compiled = terrain.problem.derivatives == "exact" and not terrain.constraints
    side = 512 if is_compiled else 48
    return max(_COARSEST, side * _FEW_VARIABLES // max(terrain.size, _FEW_VARIABLES))


class Basins(Study):
    """Where the searches from a grid of starts end. Arrays have a row for each y, from the lowest.

    Attributes:
        minima, values: The distinct minima that were reached, and the value at each.
        labels: For each start, the row of `minima` that it leads to, or -1 for none.
        iterations, verdicts: The steps and the verdict for each start.
        window: The (low, high) of both axes.
    """

    figures = ("map",)

    def __init__(
        self,
        terrain: Terrain,
        entrant: Entrant,
        plane: Plane,
        window: Floats,
        starts: Floats,
        progress: bool,
    ) -> None:
        self.terrain, self.plane, self.window = terrain, plane, window
        self.title = f"Basins of {entrant.title} on {terrain.title}"
        self.is_allowed = np.array([(terrain.inside(row) == row).all(axis=1) for row in starts])
        """Whether each start lies within the bounds. The others count in no share."""
        batch = minimize_many(
            terrain.problem,
            starts,
            method=entrant.method,
            constraints=terrain.constraints,
            examine=_EXAMINED,
            options={"progress": progress, **entrant.options},
        )
        self.iterations, self._batch = batch.nit, batch
        found = batch.success & self.is_allowed
        ends = _flat(batch.x, found.shape)[found]
        scale = np.diff(window).ravel() @ plane.axes
        scale[scale == 0] = scale.max()
        members, first = _distinct(ends, batch.fun[found], _SAME * scale)
        self.minima, self.values = ends[first], batch.fun[found][first]
        self.labels: Integers = np.full(found.shape, -1)
        self.labels[found] = members

    @property
    def verdicts(self) -> Any:
        return self._batch.verdict

    @property
    def failures(self) -> dict[str, Any]:
        """For each verdict but a minimum, which starts it was the verdict of."""
        masks = {
            str(verdict): (self.verdicts == verdict) & self.is_allowed
            for verdict in self._batch.counts
            if verdict != "minimum"
        }
        return {verdict: mask for verdict, mask in masks.items() if mask.any()}

    @property
    def table(self) -> Table:
        outcomes, names = self._outcomes(), self.terrain.names
        keys = [f"at {name}" for name in names]
        rows = []
        for row in outcomes.rows:
            place = dict(zip(keys, row["x"] or [None] * len(keys)))
            rows.append(place | {key: row[key] for key in row if key != "x"})
        verdict, _, *rest = outcomes.columns
        places = [Column(key, name, spell_value) for key, name in zip(keys, names)]
        return Table([verdict, *places, *rest], rows)

    def _outcomes(self) -> Table:
        total, found = max(1, self.is_allowed.sum()), self.labels >= 0
        sizes = np.bincount(self.labels[found], minlength=len(self.minima))
        steps = np.bincount(self.labels[found], self.iterations[found], len(self.minima))
        rows = [
            {"verdict": "minimum", "x": tuple(x), "value": f, "share": n / total, "steps": s / n}
            for x, f, n, s in zip(*(a.tolist() for a in (self.minima, self.values, sizes, steps)))
        ]
        for verdict, mask in self.failures.items():
            share, mean = float(mask.sum() / total), float(self.iterations[mask].mean())
            rows.append(
                {"verdict": verdict, "x": None, "value": None, "share": share, "steps": mean}
            )
        columns = [
            Column("verdict", "verdict"),
            Column("x", spell_names(self.terrain.names), self.spell_minimum),
            Column("value", "value", spell_value),
            Column("share", "share of starts", spell_share),
            Column("steps", "mean steps", count),
        ]
        return Table(columns, rows)

    @property
    def summary(self) -> Table:
        table, listed = self._outcomes(), min(_LISTED, len(self.minima))
        return Table(table.columns, [*table.rows[:listed], *table.rows[len(self.minima) :]])

    @property
    def notes(self) -> list[str]:
        side, found = len(self.labels), len(self.minima)
        note = (
            f"{side} × {side} starts reached {found:,} distinct minim{'um' if found == 1 else 'a'}."
        )
        return [note + f" The lowest {_LISTED} are listed." * (found > _LISTED)]

    @property
    def colours(self) -> list[str]:
        if len(self.minima) > DISTINCT:
            return []
        hues = [colour for colour in PALETTE if colour not in ("#222222", "#777777")]
        return hues[: len(self.minima)] + [self.grey(verdict) for verdict in self.failures]

    @staticmethod
    def grey(verdict: str) -> str:
        """Return the colour of the starts that end with this verdict, which is not a minimum."""
        return _GREYS.get(verdict, "#a1a1aa")

    def spell_minimum(self, x: Any) -> str:
        """Return a point without the digits that only rounding and tolerances put there."""
        places = 5 - math.floor(math.log10(np.diff(self.window).max()))
        return spell_point(np.round(x, places))

    def plot_map(self, ax: Any = None, *, legend: bool = True) -> Any:
        """Colour each start by the minimum that it leads to, darker for more steps."""
        from talweg.lab.figures.basins import draw_basins

        return draw_basins(self, ax, legend)


def spell_share(share: float) -> str:
    return f"{share:.1%}" if share >= 5e-4 else "< 0.1%"


def spell_names(names: tuple[str, ...]) -> str:
    return f"({', '.join(names[:4])}{', ...' * (len(names) > 4)})"


def _flat(x: Any, shape: tuple[int, ...]) -> Floats:
    """Return the points of a batch, in any structure, with the variables along one last axis."""
    if isinstance(x, np.ndarray):
        return x.reshape(*shape, -1)
    parts = x.values() if isinstance(x, dict) else x
    return np.concatenate([_flat(part, shape) for part in parts], axis=-1)


def _distinct(ends: Floats, values: Floats, radius: Floats) -> tuple[Integers, Integers]:
    """Return the minimum that each end belongs to, and the lowest end at each minimum.

    The minima are in the order of their values, and those of like value in that of their places.
    """
    members = group(ends, radius)
    lowest = np.full(members.max(initial=-1) + 1, math.inf)
    np.minimum.at(lowest, members, values)
    first, is_lowest = np.zeros(len(lowest), np.int64), values == lowest[members]
    first[members[is_lowest]] = np.flatnonzero(is_lowest)
    order = np.argsort(np.round(lowest, 8), kind="stable")
    return np.argsort(order)[members], first[order]
