"""Methods side by side on one problem."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from talweg.errors import unknown_name
from talweg.files import FilePath
from talweg.lab.runs.entrants import RULES, Entrant, is_same_run
from talweg.lab.runs.stopwatch import rescale_clock
from talweg.lab.runs.terrain import Terrain
from talweg.lab.runs.timed_runs import Lap, columns_for
from talweg.lab.runs.tuning import tuned
from talweg.lab.studies.study import Study
from talweg.lab.views.convergence import convergence
from talweg.lab.views.plane import Variables
from talweg.lab.views.scene import ZOOM, prepare
from talweg.lab.views.table import Table
from talweg.native.kernel import Floats
from talweg.plotting.colours import assign_colours
from talweg.plotting.formatting import spell_point
from talweg.progress import Progress
from talweg.solve.result import Result, plain_data


class Comparison(Study):
    """A race of methods from one start. Index it by a label or a position for a `Result`.

    Each `plot_` method draws on `ax`, or on new axes, and returns them. `box` gives the limits
    of a picture of the paths. With more than two variables that shows the paths' principal
    plane, or else the slice along two `variables`, through the best point found.
    """

    figures = ("paths", "surface", "zoom", "value", "gradient")
    formats = (*Study.formats, ".gif")

    def __init__(
        self,
        terrain: Terrain,
        start: Floats,
        entrants: Sequence[Entrant],
        progress: Progress,
        record: bool = True,
    ) -> None:
        self.terrain, self.start = terrain, start
        self.title = f"{terrain.title} from {spell_point(start)}"
        self.laps: list[Lap] = []
        colours = assign_colours(entrant.name for entrant in entrants)
        for i, (entrant, colour) in enumerate(zip(entrants, colours), 1):
            work = "tuning and running" if entrant.lacks_rate else "running"
            progress.say(f"{terrain.title:.40}: {work} {entrant.label} ({i} of {len(entrants)})")
            entrant = tuned(entrant, terrain, start)
            self.laps.append(Lap(entrant, *entrant.timed(terrain, start, record), colour))

    @property
    def recorded(self) -> list[Lap]:
        """The laps with their histories. Those that kept none are run again."""
        return [self._replayed(lap) if lap.result.history is None else lap for lap in self.laps]

    def _replayed(self, lap: Lap) -> Lap:
        result, _ = lap.entrant.clocked(self.terrain, self.start, record=True)
        if not is_same_run(result, lap.result):
            raise ValueError(
                f"The run of {lap.label} cannot be drawn: it kept no history, and a second run "
                "ends elsewhere, as with noise or a maxtime. Compare on this problem alone."
            )
        rescale_clock(result, lap.seconds)
        return replace(lap, result=result)

    @property
    def results(self) -> Mapping[str, Result]:
        """The result of each method, by its label."""
        return {lap.label: lap.result for lap in self.laps}

    def __getitem__(self, which: str | int) -> Result:
        if not isinstance(which, str):
            return self.laps[which].result
        named = [lap.result for lap in self.laps if lap.entrant.name == which]
        if which not in self.results and len(named) != 1:
            raise KeyError(str(unknown_name("label", which, self.results)))
        return self.results[which] if which in self.results else named[0]

    def __iter__(self) -> Iterator[Result]:
        return (lap.result for lap in self.laps)

    def __len__(self) -> int:
        return len(self.laps)

    @property
    def table(self) -> Table:
        rows = [lap.row(self.terrain) for lap in self.laps]
        return Table(columns_for(rows), rows)

    @property
    def colours(self) -> list[str]:
        return [lap.colour for lap in self.laps]

    @property
    def notes(self) -> list[str]:
        failures = [lap for lap in self.laps if not lap.result.success]
        return [*self.rules, *(f"{lap.label}: {lap.result.message}" for lap in failures)]

    @property
    def rules(self) -> list[str]:
        """How the race was run, in words."""
        entrants = [lap.entrant for lap in self.laps]
        words = []
        tolerances = {lap.result.settings.tolerances.gtol for lap in self.laps} - {0.0}
        if len(tolerances) == 1 and all(e.options["norm"] == RULES["norm"] for e in entrants):
            words.append(
                f"A method that uses the gradient stops when its norm is below {min(tolerances):g}."
            )
        if any(entrant.is_tuned for entrant in entrants):
            words.append("A tuned rate is the best of those tried.")
        falling = [
            e.label for e in entrants if e.is_tuned and getattr(e.method, "usual_rate", None)
        ]
        if falling:
            words.append(f"That of {' and '.join(falling)} then falls by its schedule.")
        return [" ".join([*words, "Times leave out compiling and tuning."])]

    def to_json(self) -> dict[str, Any]:
        data: dict[str, Any] = super().to_json() | {
            "variables": list(self.terrain.names),
            "start": plain_data(self.start),
        }
        for row, lap in zip(data["rows"], self.laps):
            row |= {"x": plain_data(lap.result.run.x), "message": lap.result.message}
        return data

    def to_html(self) -> str:
        from talweg.lab.report.pages import race_page

        return race_page(self)

    def save(self, path: FilePath, figure: str | None = None, **options: Any) -> None:
        """Write a file of the kind that `path` ends with: as `Study.save` does, or a .gif."""
        if self.check_save(path, figure) != ".gif":
            super().save(path, figure, **options)
            return
        if figure not in (None, "paths", "zoom"):
            raise ValueError(f"A .gif replays the figure paths or zoom, not {figure}.")
        from talweg.lab.figures.animation import save_animation

        options = {"zoom": ZOOM} | options if figure == "zoom" else options
        save_animation(prepare(self.terrain, self.recorded, **options), path)

    def plot_paths(
        self,
        ax: Any = None,
        *,
        box: Any = None,
        variables: Variables | None = None,
        legend: bool = True,
    ) -> Any:
        """Draw the paths on the contours, or on the curve of a function of one variable."""
        from talweg.lab.figures.drawing import draw_paths

        scene = prepare(self.terrain, self.recorded, box=box, variables=variables)
        return draw_paths(scene, ax, legend)

    def plot_zoom(
        self,
        ax: Any = None,
        *,
        zoom: float = ZOOM,
        variables: Variables | None = None,
        legend: bool = True,
    ) -> Any:
        """Draw the surroundings of the best end point, `zoom` times as large as `plot_paths`."""
        from talweg.lab.figures.drawing import draw_paths

        scene = prepare(self.terrain, self.recorded, variables=variables, zoom=zoom)
        return draw_paths(scene, ax, legend)

    def plot_surface(
        self,
        ax: Any = None,
        *,
        box: Any = None,
        variables: Variables | None = None,
        legend: bool = True,
    ) -> Any:
        """Draw the paths on the surface. An `ax` must have `projection="3d"`."""
        from talweg.lab.figures.drawing import draw_surface

        scene = prepare(self.terrain, self.recorded, box=box, variables=variables)
        return draw_surface(scene, ax, legend)

    def plot_value(self, ax: Any = None, *, against: str = "iterations", **options: Any) -> Any:
        """Draw the value against "iterations", "evaluations" or "time".

        `theory=False` leaves out the predicted rates, `log` sets the scale of the work, and
        `legend=False` leaves out the legend.
        """
        return self._plot_chart(ax, "value", against, **options)

    def plot_gradient(self, ax: Any = None, *, against: str = "iterations", **options: Any) -> Any:
        """Draw the gradient norm of the methods that compute it, as `plot_value` does the value."""
        return self._plot_chart(ax, "gradient", against, **options)

    def _plot_chart(
        self,
        ax: Any,
        quantity: str,
        against: str,
        theory: bool = True,
        log: bool | None = None,
        legend: bool = True,
    ) -> Any:
        from talweg.lab.figures.drawing import draw_chart

        chart = convergence(self.terrain, self.recorded, quantity, against, theory, log)
        return draw_chart(chart, ax, legend)
