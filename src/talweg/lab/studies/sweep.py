"""One method under many settings of one or two options."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice, product
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from talweg.lab.plane import Variables
from talweg.lab.runs.benchmark import Benchmark
from talweg.lab.runs.solvers import (
    Solver,
    check_supports,
    format_options,
    format_setting,
    read_solver,
)
from talweg.lab.runs.timed_runs import TimedRun
from talweg.lab.runs.tuning import tuned
from talweg.lab.studies.study import Study
from talweg.lab.views.maps import SweepMap
from talweg.lab.views.run_table import columns_for, run_row
from talweg.lab.views.scene import Scene, build_scene
from talweg.lab.views.table import Column, Table
from talweg.methods.first_order.adam import Adam
from talweg.native.kernel import Floats
from talweg.plotting.colours import assign_colours
from talweg.plotting.formatting import format_point
from talweg.progress import ProgressLog
from talweg.solve.settings import SYNONYMS
from talweg.types import FunctionLike, MethodSpec, Options, PointLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_SETTINGS = 40_000

_BETAS = ("beta1", "beta2")
_SETTING_THE_RATE = ("lr", "step", "l")
_PANELS = {1: 8, 2: 4}
"""The most values of each option whose paths are drawn, by the number of options."""
_LISTED = 40


def sweep(
    fun: FunctionLike,
    x0: PointLike | None = None,
    method: MethodSpec = "gd",
    *,
    vary: Mapping[str, Iterable[Any]],
    options: Options | None = None,
    progress: bool | None = None,
    **keywords: Any,
) -> "Sweep":
    """Run one method with every combination of the values of one or two options.

    A learning rate that is neither given nor varied is tuned for the method as given, and then
    kept for all settings.

    Parameters
    ----------
    fun : callable, str or TestFunction
        A function, a formula, or a test function or its name.
    x0 : array_like or dict, optional
        The start. A test function has a usual one.
    method : str, Method or tuple, default "gd"
        A name, a method object or a pair `(name, options)`.
    vary : dict
        The values of each option. "beta1" and "beta2" stand for the parts of `betas`.
    options : dict, optional
        Options for all runs, such as `tol`, `maxiter` and `maxtime`.
    progress : bool, optional
        Whether to say what is running once that takes long. By default, at a terminal or in a
        notebook.
    **keywords
        As for `compare`.

    Returns
    -------
    Sweep
        The runs, in arrays with an axis for each option.

    Examples
    --------
    >>> import talweg as tw
    >>> rates = tw.sweep("bowl", method="gd", vary={"lr": [0.01, 0.1, 0.21]})
    >>> rates.iterations
    array([798.,  73.,  nan])
    """
    display = ProgressLog(progress)
    solver, values = read_solver(method, options), _read_values(vary)
    settings = [dict(zip(values, at)) for at in product(*values.values())]
    _changed(solver, settings[0])  # A misspelt option is refused before any work.
    benchmark = Benchmark(fun, x0, **keywords)
    check_supports(solver, benchmark)
    if solver.needs_tuning and not values.keys() & _SETTING_THE_RATE:
        display.say(f"tuning the rate of {solver.name}")
        solver = tuned(solver, benchmark, benchmark.start)
    solvers = [_changed(solver, setting) for setting in settings]
    return Sweep(benchmark, solver, values, solvers, display)


class Sweep(Study):
    """The runs of a sweep.

    Attributes
    ----------
    values : dict
        The values of each option that was varied.
    results, verdicts : ndarray
        The `Result` and the verdict of each run, with an axis for each of those options.
    iterations : ndarray
        Likewise the iterations that it took to reach a minimum, or NaN if none was reached.

    Examples
    --------
    >>> import talweg as tw
    >>> rates = tw.sweep("bowl", method="gd", vary={"lr": [0.01, 0.1, 0.21]})
    >>> rates.best
    {'lr': 0.1}
    """

    figures = ("overview", "paths", "map")

    def __init__(
        self,
        benchmark: Benchmark,
        solver: Solver,
        values: Mapping[str, Sequence[Any]],
        solvers: Sequence[Solver],
        progress: ProgressLog,
    ) -> None:
        self.benchmark, self.solver, self.values = benchmark, solver, values
        self.shape = tuple(map(len, values.values()))
        self.title = f"{solver.title} on {benchmark.title} from {format_point(benchmark.start)}"
        (self.colour,) = assign_colours([solver.name])
        shown = [_spread(length, _PANELS[len(values)]) for length in self.shape]
        self._shown = np.arange(len(solvers)).reshape(self.shape)[np.ix_(*shown)]
        self.runs = []
        for i, each in enumerate(solvers):
            progress.say(f"running {each.label} ({i + 1:,} of {len(solvers):,})")
            result, seconds = each.clocked(benchmark, benchmark.start, record=i in self._shown)
            self.runs.append(TimedRun(each, result, seconds, self.colour))
        self.results = np.fromiter((run.result for run in self.runs), object).reshape(self.shape)
        self.verdicts = np.reshape([str(run.result.verdict) for run in self.runs], self.shape)
        steps = [run.result.nit if run.result.success else math.nan for run in self.runs]
        self.iterations: Floats = np.array(steps, dtype=float).reshape(self.shape)

    @property
    def best(self) -> dict[str, Any] | None:
        """The setting that reached a minimum in the fewest steps, if any did."""
        if np.isnan(self.iterations).all():
            return None
        at = np.unravel_index(np.nanargmin(self.iterations), self.shape)
        return {name: values[int(i)] for (name, values), i in zip(self.values.items(), at)}

    @property
    def table(self) -> Table:
        rows = [run_row(self.benchmark, run) for run in self.runs]
        skipped = ("method", "seconds", "tuned", "rate" if "lr" in self.values else "")
        columns = [column for column in columns_for(rows) if column.key not in skipped]
        rows = [
            dict(zip(self.values, setting)) | {column.key: row[column.key] for column in columns}
            for setting, row in zip(product(*self.values.values()), rows)
        ]
        return Table(
            [*(Column(name, name, format_setting) for name in self.values), *columns], rows
        )

    @property
    def overview(self) -> Table:
        table = self.table
        if len(table.rows) <= _LISTED:
            return table
        fastest = np.argsort(self.iterations, axis=None, kind="stable")[:10]
        return replace(table, rows=[table.rows[i] for i in fastest])

    @property
    def notes(self) -> list[str]:
        if (best := self.best) is None:
            return ["No setting reached a minimum."]
        notes = [f"Fewest steps to a minimum: {format_options(best)}."]
        if len(self.runs) > _LISTED:
            counts = (f"{n:,} {word}" for word, n in zip(*np.unique_counts(self.verdicts)))
            notes.append(f"These are the fastest of {len(self.runs):,} runs: {', '.join(counts)}.")
        return notes

    def plot(self, ax: "Axes | None" = None, **options: Any) -> "Axes":
        """Draw the map on `ax`, or else the overview in a new figure. Return the map's axes."""
        return self.plot_overview(**options) if ax is None else self.plot_map(ax, **options)

    def plot_overview(
        self, *, box: ArrayLike | None = None, variables: Variables | None = None
    ) -> "Axes":
        """Draw the paths and the map in a new figure, and return the map's axes."""
        from talweg.lab.figures.sweep import draw_overview

        return draw_overview(self._map(), self._scene(box, variables), self._shown.shape)

    def plot_paths(
        self,
        axes: "Sequence[Axes] | NDArray[Any] | None" = None,
        *,
        box: ArrayLike | None = None,
        variables: Variables | None = None,
    ) -> NDArray[Any]:
        """Draw the paths side by side, each on its own axes, and return the array of those.

        Of a long list of values, a few that span it are drawn: 8 of one option, or 4 by 4 of two.
        """
        from talweg.lab.figures.sweep import draw_panels

        return draw_panels(self.title, self._scene(box, variables), self._shown.shape, axes)

    def plot_map(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the steps that each setting needs, and mark those that reach no minimum."""
        from talweg.lab.figures.sweep import draw_map

        return draw_map(self._map(), ax)

    def _map(self) -> SweepMap:
        return SweepMap(self.title, self.colour, self.values, self.iterations, self.verdicts)

    def _scene(self, box: ArrayLike | None, variables: Variables | None) -> Scene:
        runs = [self.runs[i] for i in self._shown.flat]
        return build_scene(self.benchmark, runs, box=box, variables=variables, side=161)


def _spread(length: int, most: int) -> list[int]:
    """Return at most so many positions in a list, evenly from its first to its last."""
    return np.linspace(0, length - 1, min(length, most)).round().astype(int).tolist()


def _read_values(vary: Any) -> dict[str, list[Any]]:
    if not isinstance(vary, Mapping) or len(vary) not in (1, 2):
        raise ValueError("vary must hold one or two options, as in {'lr': [0.01, 0.1]}.")
    values = {}
    for name, given in vary.items():
        if isinstance(given, str) or not np.iterable(given):
            raise TypeError(f"The values of {name} must be a list, not {given!r:.80}.")
        name = str(name).lower()
        listed = [
            item.tolist() if hasattr(item, "tolist") else item
            for item in islice(given, MAX_SETTINGS + 1)
        ]
        if not listed:
            raise ValueError(f"The list of values of {name} is empty.")
        values[SYNONYMS.get(name, name)] = [tuple(v) if isinstance(v, list) else v for v in listed]
    if math.prod(map(len, values.values())) > MAX_SETTINGS:
        raise ValueError(f"A sweep has at most {MAX_SETTINGS:,} settings.")
    return values


def _changed(solver: Solver, setting: dict[str, Any]) -> Solver:
    options = dict(setting)
    if isinstance(solver.method, Adam) and options.keys() & _BETAS:
        options["betas"] = tuple(map(options.pop, _BETAS, solver.method.betas))
    changed = read_solver((solver.method, options), solver.options)
    return replace(changed, label=format_options(setting, digits=3))
