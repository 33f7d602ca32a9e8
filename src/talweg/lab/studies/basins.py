"""Which minimum a method reaches from each start in a plane."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from talweg.batch.executor import Executor
from talweg.batch.minimize import minimize_many
from talweg.global_search.grouping import group
from talweg.lab.plane import Plane, Variables, slice_plane
from talweg.lab.runs.benchmark import Benchmark, as_test_function, read_box
from talweg.lab.runs.solvers import Solver, check_supports, read_solver
from talweg.lab.runs.tuning import tuned_for_starts
from talweg.lab.studies.study import Study
from talweg.lab.views.maps import BasinMap
from talweg.lab.views.table import Column, Table
from talweg.methods.first_order.base import FirstOrder
from talweg.methods.options import whole
from talweg.native.kernel import Floats, Integers
from talweg.plotting.colours import PALETTE
from talweg.plotting.formatting import count, format_point, format_tuple, format_value
from talweg.progress import ProgressLog
from talweg.trace.formula import Formula
from talweg.types import FunctionLike, MethodSpec, Options, PointLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_SIZE = 4096
DISTINCT = 8
"""So many minima get a colour each. More are coloured by their value."""

_DEFAULT_BOX = (-5.0, 5.0)
_MERGE_RADIUS = 2e-3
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
    fun: FunctionLike,
    x0: PointLike | None = None,
    method: MethodSpec = "bfgs",
    *,
    box: ArrayLike | None = None,
    size: int | None = None,
    variables: Variables | None = None,
    options: Options | None = None,
    progress: bool | None = None,
    device: str | None = None,
    **keywords: Any,
) -> "Basins":
    """Start a method from every point of a grid, and map where it ends.

    A first-order method gets 10,000 iterations, and others 200 for each variable. A learning rate
    that is not given is tuned at the corners.

    Parameters
    ----------
    fun : callable, str or TestFunction
        A function, a formula, or a test function or its name.
    x0 : array_like or dict, optional
        Needed only to show the structure of the variables, or to place a slice.
    method : str, Method or tuple, default "bfgs"
        A name, a method object or a pair `(name, options)`.
    box : array_like, optional
        The (low, high) of both axes. By default the bounds, a test function's usual box, or
        (-5, 5).
    size : int, optional
        The starts along a side: 512, or 48 if they cannot be solved as one compiled batch.
        Above 10 variables it falls in proportion.
    variables : pair of str or int, optional
        With more than two, those that the grid varies. The others start as in `x0`.
    options : dict, optional
        Options for all runs, such as `tol`, `maxiter` and `maxtime`.
    progress : bool, optional
        Whether to say what is running once that takes long. By default, at a terminal or in a
        notebook.
    device : str, optional
        A GPU on which to run the searches, as for `minimize_many`.
    **keywords
        As for `compare`.

    Returns
    -------
    Basins
        The distinct minima, and the basin of attraction of each.

    Examples
    --------
    >>> import talweg as tw
    >>> tw.basins("himmelblau", method="newton", size=32).minima.round(2).tolist()
    [[-3.78, -3.28], [-2.81, 3.13], [3.0, 2.0], [3.58, -1.85]]
    """
    display, device = ProgressLog(progress), Executor(device=device).device
    if box is None and keywords.get("bounds") is None and as_test_function(fun) is None:
        box = _DEFAULT_BOX
    if x0 is None and as_test_function(fun) is None:
        n = len(Formula(fun).names) if isinstance(fun, str) else 2
        x0 = np.resize(read_box((0, 1) if box is None else box, 2) @ [0.4, 0.6], n)
    benchmark = Benchmark(fun, x0, box=box, variables=variables, **keywords)
    if benchmark.size < 2:
        raise ValueError("A map of basins needs two variables or more, and this function has one.")
    is_first_order = isinstance(read_solver(method, options).method, FirstOrder)
    limits = {"maxiter": 10_000 if is_first_order else 200 * benchmark.size}
    solver = read_solver(method, {**limits, **(options or {})})
    check_supports(solver, benchmark)
    plane = slice_plane(benchmark.names, benchmark.start, variables)
    window = read_box(plane.project(benchmark.region().T).T, 2)
    side = _default_size(benchmark) if size is None else whole(2, MAX_SIZE).check("size", size)
    if side * side * benchmark.size > _MOST_NUMBERS:
        raise ValueError(f"The size {side} is too large for a map of {benchmark.size:,} variables.")
    # The starts are the centres of the pixels.
    across, up = (low + (high - low) * (np.arange(side) + 0.5) / side for low, high in window)
    starts = np.empty((side, side, benchmark.size))
    for row, y in zip(starts, up):
        row[:] = plane.embed(np.column_stack([across, np.full(side, y)]))
    if solver.needs_tuning:
        display.say(f"tuning the rate of {solver.name}")
        corners = benchmark.inside(starts[:: side - 1, :: side - 1].reshape(4, -1))
        defined = corners[np.isfinite(benchmark.values(corners))]
        trials = defined if len(defined) else benchmark.start[None]
        solver = tuned_for_starts(solver, benchmark, trials)
    display.say(f"running {solver.label} from {side * side:,} starts")
    return Basins(benchmark, solver, plane, window, starts, progress is not False, device)


def _default_size(benchmark: Benchmark) -> int:
    """Return a side that keeps the wait short: a search costs about the square of its size."""
    is_compiled = benchmark.problem.derivatives == "exact" and not benchmark.constraints
    side = 512 if is_compiled else 48
    return max(_COARSEST, side * _FEW_VARIABLES // max(benchmark.size, _FEW_VARIABLES))


class Basins(Study):
    """Where the searches from a grid of starts end. Arrays have a row for each y, from the lowest.

    Attributes
    ----------
    minima, values : ndarray
        The distinct minima that were reached, and the value at each.
    labels : ndarray
        For each start, the row of `minima` that it leads to, or -1 for none.
    iterations, verdicts : ndarray
        The iterations and the verdict for each start.
    window : ndarray
        The (low, high) of both axes.

    Examples
    --------
    >>> import talweg as tw
    >>> basins = tw.basins("himmelblau", method="newton", size=8)
    >>> len(basins.minima), basins.labels.shape
    (4, (8, 8))
    """

    figures = ("map",)

    def __init__(
        self,
        benchmark: Benchmark,
        solver: Solver,
        plane: Plane,
        window: Floats,
        starts: Floats,
        progress: bool,
        device: str | None = None,
    ) -> None:
        self.benchmark, self.plane, self.window = benchmark, plane, window
        self.title = f"Basins of {solver.title} on {benchmark.title}"
        self.is_allowed = np.array([(benchmark.inside(row) == row).all(axis=1) for row in starts])
        """Whether each start lies within the bounds. The others count in no share."""
        batch = minimize_many(
            benchmark.problem,
            starts,
            method=solver.method,
            constraints=benchmark.constraints,
            examine=_EXAMINED,
            device=device,
            options={"progress": progress, **solver.options},
        )
        self.iterations, self._batch = batch.nit, batch
        found = batch.success & self.is_allowed
        ends = _flat(batch.x, found.shape)[found]
        scale = np.diff(window).ravel() @ plane.axes
        scale[scale == 0] = scale.max()
        members, first = _distinct(ends, batch.fun[found], _MERGE_RADIUS * scale)
        self.minima, self.values = ends[first], batch.fun[found][first]
        self.labels: Integers = np.full(found.shape, -1)
        self.labels[found] = members

    @property
    def verdicts(self) -> NDArray[Any]:
        return self._batch.verdict

    @property
    def failures(self) -> dict[str, NDArray[np.bool_]]:
        """For each verdict but a minimum, which starts it was the verdict of."""
        masks = {
            str(verdict): (self.verdicts == verdict) & self.is_allowed
            for verdict in self._batch.counts
            if verdict != "minimum"
        }
        return {verdict: mask for verdict, mask in masks.items() if mask.any()}

    @property
    def table(self) -> Table:
        outcomes, names = self._outcomes(), self.benchmark.names
        keys = [f"at {name}" for name in names]
        rows = []
        for row in outcomes.rows:
            place = dict(zip(keys, row["x"] or [None] * len(keys)))
            rows.append(place | {key: row[key] for key in row if key != "x"})
        verdict, _, *rest = outcomes.columns
        places = [Column(key, name, format_value) for key, name in zip(keys, names)]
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
            Column("x", format_tuple(self.benchmark.names), self.spell_minimum),
            Column("value", "value", format_value),
            Column("share", "share of starts", _format_share),
            Column("steps", "mean steps", count),
        ]
        return Table(columns, rows)

    @property
    def overview(self) -> Table:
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
        return hues[: len(self.minima)] + list(map(_grey, self.failures))

    def spell_minimum(self, x: ArrayLike) -> str:
        """Return a point without the digits that only rounding and tolerances put there."""
        places = 5 - math.floor(math.log10(np.diff(self.window).max()))
        return format_point(np.round(np.asarray(x), places))

    def plot_map(self, ax: "Axes | None" = None, *, legend: bool = True) -> "Axes":
        """Colour each start by the minimum that it leads to, darker for more steps."""
        from talweg.lab.figures.basins import draw_basins

        return draw_basins(self._map(), ax, legend)

    def _map(self) -> BasinMap:
        failures = [(_grey(verdict), mask) for verdict, mask in self.failures.items()]
        colours = self.colours[: len(self.minima)]
        # The overview lists the minima and then the failures. Those with a colour get an entry.
        shown = [*colours, *(grey for grey, _ in failures)]
        lines = self.overview.cells()[1:]
        texts = [f"{place or verdict}: {share}" for verdict, place, _, share, _ in lines]
        return BasinMap(
            title=self.title,
            names=self.plane.names,
            window=self.window,
            labels=self.labels,
            iterations=self.iterations,
            values=self.values,
            minima=self.plane.project(self.minima if self.benchmark.size == 2 else self.minima[:0]),
            colours=colours,
            failures=failures,
            legend=list(zip(shown, texts[len(texts) - len(shown) :])),
            has_infeasible_starts=not self.is_allowed.all(),
        )


def _grey(verdict: str) -> str:
    """Return the colour of the starts that end with this verdict, which is not a minimum."""
    return _GREYS.get(verdict, "#a1a1aa")


def _format_share(share: float) -> str:
    return f"{share:.1%}" if share >= 5e-4 else "< 0.1%"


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
