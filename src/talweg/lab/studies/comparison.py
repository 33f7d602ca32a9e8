"""Methods side by side on one problem."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from talweg.errors import unknown_name
from talweg.files import FilePath, write_text
from talweg.lab.plane import Variables
from talweg.lab.report.pages import Summary, comparison_page
from talweg.lab.runs.benchmark import Benchmark
from talweg.lab.runs.solvers import STOPPING_RULE, Solver, is_same_run
from talweg.lab.runs.stopwatch import rescale_clock
from talweg.lab.runs.timed_runs import TimedRun
from talweg.lab.runs.tuning import tuned
from talweg.lab.studies.study import Study
from talweg.lab.views.convergence import Work, convergence
from talweg.lab.views.run_table import columns_for, run_row
from talweg.lab.views.scene import ZOOM, build_scene
from talweg.lab.views.table import Table
from talweg.methods.options import FLAG
from talweg.native.kernel import Floats
from talweg.plotting.colours import assign_colours
from talweg.plotting.formatting import format_point
from talweg.progress import ProgressLog
from talweg.results import plain_data
from talweg.solve.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Comparison(Study):
    """The runs of several methods from one start. Index it by a label or a position for a `Result`.

    Each `plot_` method draws on `ax`, or on new axes, and returns them. `box` gives the limits
    of a picture of the paths. With more than two variables that shows the paths' principal
    plane, or else the slice along two `variables`, through the best point found.

    Attributes
    ----------
    title : str
        The function and the start.
    start : ndarray
        The start, as a flat array.
    results : dict
        The `Result` of each method, by its label.
    table : Table
        The work, value and verdict of each method. `pandas.DataFrame` takes its `rows`.

    Examples
    --------
    >>> import talweg as tw
    >>> comparison = tw.compare("x^2 + 5y^2", [5, 5], ["newton", "bfgs"])
    >>> [(row["method"], row["verdict"]) for row in comparison.table.rows]
    [('newton', 'minimum'), ('bfgs', 'minimum')]
    """

    figures = ("paths", "surface", "zoom", "value", "gradient")
    formats = (*Study.formats, ".gif")

    def __init__(
        self,
        benchmark: Benchmark,
        start: Floats,
        solvers: Sequence[Solver],
        progress: ProgressLog,
        record: bool = True,
    ) -> None:
        self.benchmark, self.start, self._progress = benchmark, start, progress
        self.title = f"{benchmark.title} from {format_point(start)}"
        self.runs: list[TimedRun] = []
        colours = assign_colours(solver.name for solver in solvers)
        for i, (solver, colour) in enumerate(zip(solvers, colours), 1):
            work = "tuning and running" if solver.needs_tuning else "running"
            progress.say(f"{benchmark.title:.40}: {work} {solver.label} ({i} of {len(solvers)})")
            solver = tuned(solver, benchmark, start)
            self.runs.append(TimedRun(solver, *solver.timed(benchmark, start, record), colour))

    @property
    def recorded(self) -> list[TimedRun]:
        """The runs with their histories. Those that kept none are run again."""
        return [self._with_history(run) if run.result.history is None else run for run in self.runs]

    def _with_history(self, run: TimedRun) -> TimedRun:
        result, _ = run.solver.clocked(self.benchmark, self.start, record=True)
        if not is_same_run(result, run.result):
            raise ValueError(
                f"The run of {run.label} cannot be drawn: it kept no history, and a second run "
                "ends elsewhere, as with noise or a maxtime. Compare on this problem alone."
            )
        rescale_clock(result, run.seconds)
        return replace(run, result=result)

    @property
    def results(self) -> Mapping[str, Result]:
        """The result of each method, by its label."""
        return {run.label: run.result for run in self.runs}

    def __getitem__(self, which: str | int) -> Result:
        if not isinstance(which, str):
            return self.runs[which].result
        named = [run.result for run in self.runs if run.solver.name == which]
        if which not in self.results and len(named) != 1:
            raise KeyError(str(unknown_name("label", which, self.results)))
        return self.results[which] if which in self.results else named[0]

    def __iter__(self) -> Iterator[Result]:
        return (run.result for run in self.runs)

    def __len__(self) -> int:
        return len(self.runs)

    @property
    def table(self) -> Table:
        rows = [run_row(self.benchmark, run) for run in self.runs]
        return Table(columns_for(rows), rows)

    @property
    def colours(self) -> list[str]:
        return [run.colour for run in self.runs]

    @property
    def notes(self) -> list[str]:
        failures = [run for run in self.runs if not run.result.success]
        return [*self.rules, *(f"{run.label}: {run.result.message}" for run in failures)]

    @property
    def rules(self) -> list[str]:
        """How the methods were stopped, tuned and timed, in words."""
        solvers = [run.solver for run in self.runs]
        words = []
        tolerances = {run.result.settings.tolerances.gtol for run in self.runs} - {0.0}
        if len(tolerances) == 1 and all(
            e.options["norm"] == STOPPING_RULE["norm"] for e in solvers
        ):
            words.append(
                f"A method that uses the gradient stops when its norm is below {min(tolerances):g}."
            )
        if any(solver.is_tuned for solver in solvers):
            words.append("A tuned rate is the best of those tried.")
        falling = [e.label for e in solvers if e.is_tuned and getattr(e.method, "usual_rate", None)]
        if falling:
            words.append(f"That of {' and '.join(falling)} then falls by its schedule.")
        return [" ".join([*words, "Times leave out compiling and tuning."])]

    def to_json(self) -> dict[str, Any]:
        data: dict[str, Any] = super().to_json() | {
            "variables": list(self.benchmark.names),
            "start": plain_data(self.start),
        }
        for row, run in zip(data["rows"], self.runs):
            row |= {"x": plain_data(run.result.run.x), "message": run.result.message}
        return data

    def to_html(self, live: bool = True) -> str:
        """Return a whole page, which needs no network.

        If it is `live`, it holds the methods and the function, with the data that this reads, so
        that the start and the settings can be changed there. Otherwise it is a recording.
        """
        summary = Summary(self.title, self.overview, self.colours, self.rules)
        live = FLAG.check("live", live)
        return comparison_page(summary, self.benchmark, self.recorded, live, self._progress)

    def save(self, path: FilePath, figure: str | None = None, **options: Any) -> None:
        """Write a file of the kind that `path` ends with: as `Study.save` does, or a .gif.

        A report takes the option `live`, as `to_html` does.
        """
        suffix = self.check_save(path, figure)
        if suffix == ".html" and figure is None and options.keys() == {"live"}:
            write_text(path, self.to_html(**options))
            return
        if suffix != ".gif":
            super().save(path, figure, **options)
            return
        if figure not in (None, "paths", "zoom"):
            raise ValueError(f"A .gif replays the figure paths or zoom, not {figure}.")
        from talweg.lab.figures.animation import save_animation

        options = {"zoom": ZOOM} | options if figure == "zoom" else options
        save_animation(build_scene(self.benchmark, self.recorded, **options), path)

    def plot_paths(
        self,
        ax: "Axes | None" = None,
        *,
        box: ArrayLike | None = None,
        variables: Variables | None = None,
        legend: bool = True,
    ) -> "Axes":
        """Draw the paths on the contours, or on the curve of a function of one variable."""
        from talweg.lab.figures.drawing import draw_paths

        scene = build_scene(self.benchmark, self.recorded, box=box, variables=variables)
        return draw_paths(scene, ax, legend)

    def plot_zoom(
        self,
        ax: "Axes | None" = None,
        *,
        zoom: float = ZOOM,
        variables: Variables | None = None,
        legend: bool = True,
    ) -> "Axes":
        """Draw the surroundings of the best end point, `zoom` times as large as `plot_paths`."""
        from talweg.lab.figures.drawing import draw_paths

        scene = build_scene(self.benchmark, self.recorded, variables=variables, zoom=zoom)
        return draw_paths(scene, ax, legend)

    def plot_surface(
        self,
        ax: "Axes | None" = None,
        *,
        box: ArrayLike | None = None,
        variables: Variables | None = None,
        legend: bool = True,
    ) -> "Axes":
        """Draw the paths on the surface. An `ax` must have `projection="3d"`."""
        from talweg.lab.figures.drawing import draw_surface

        scene = build_scene(self.benchmark, self.recorded, box=box, variables=variables)
        return draw_surface(scene, ax, legend)

    def plot_value(
        self, ax: "Axes | None" = None, *, against: Work = "iterations", **options: Any
    ) -> "Axes":
        """Draw the value against "iterations", "evaluations" or "time".

        `theory=False` leaves out the predicted rates, `log` sets the scale of the work, and
        `legend=False` leaves out the legend.
        """
        return self._plot_chart(ax, "value", against, **options)

    def plot_gradient(
        self, ax: "Axes | None" = None, *, against: Work = "iterations", **options: Any
    ) -> "Axes":
        """Draw the gradient norm of the methods that compute it, as `plot_value` does the value."""
        return self._plot_chart(ax, "gradient", against, **options)

    def _plot_chart(
        self,
        ax: "Axes | None",
        quantity: str,
        against: Work,
        theory: bool = True,
        log: bool | None = None,
        legend: bool = True,
    ) -> "Axes":
        from talweg.lab.figures.drawing import draw_chart

        chart = convergence(self.benchmark, self.recorded, quantity, against, theory, log)
        return draw_chart(chart, ax, legend)
