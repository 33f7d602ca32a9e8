"""Methods side by side on several problems."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from talweg.lab.report.pages import Summary, tournament_page
from talweg.lab.runs.timed_runs import TimedRun
from talweg.lab.studies.comparison import Comparison
from talweg.lab.studies.study import Study
from talweg.lab.views.convergence import WORK, Axis, Chart, ConvergenceCurve, Work, check_work
from talweg.lab.views.run_table import columns_for
from talweg.lab.views.table import Column, Table
from talweg.native.kernel import Floats
from talweg.plotting.formatting import count, duration
from talweg.wording import counted

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class _CallableTable(Table):
    """A table that can also be called, as the `summary` of every other result is."""

    facts: Callable[[], list[tuple[str, str]]] = field(repr=False, compare=False)

    _transient = ("facts",)

    def __call__(self) -> list[tuple[str, str]]:
        return self.facts()


class Tournament(Study):
    """The runs of the same methods on several problems.

    It prints as a `summary` by method. Its `table` and its files have every run.

    Attributes
    ----------
    races : list of Comparison
        The comparison on each problem.
    table, summary : Table
        A row for each run, and a row for each method.

    Examples
    --------
    >>> import talweg as tw
    >>> tournament = tw.compare(["bowl", "booth"], methods=["newton", "bfgs"])
    >>> len(tournament.table.rows), [int(row["solved"]) for row in tournament.summary.rows]
    (4, [2, 2])
    """

    figures = ("profile",)

    def __init__(self, comparisons: Sequence[Comparison]) -> None:
        self.races = list(comparisons)
        self._runs = comparisons[0].runs
        self.title = f"{counted(len(self._runs), 'method')} on {len(comparisons)} problems"

    @property
    def table(self) -> Table:
        rows = [
            {"problem": comparison.title} | dict(row)
            for comparison in self.races
            for row in comparison.table.rows
        ]
        return Table([Column("problem", "problem"), *columns_for(rows)], rows)

    @property
    def overview(self) -> Table:
        """How often each method found a minimum, and its median work where it did."""
        formats = {"iterations": count, "evaluations": count, "time": duration}
        costs = {cost: self._costs(cost) for cost in WORK}
        ratios, rows = self.ratios(), []
        for i, run in enumerate(self._runs):
            solved = np.isfinite(ratios[:, i])
            row = {"method": run.label, "solved": solved.sum(), "best": np.sum(ratios[:, i] == 1)}
            for cost, spent in costs.items():
                row[cost] = np.median(spent[solved, i]) if solved.any() else None
            rows.append(row)
        columns = [Column("method", "method"), Column("solved", "solved", count)]
        columns.append(Column("best", "fewest evaluations", count))
        return Table(columns + [Column(c, f"median {c}", formats[c]) for c in costs], rows)

    @property
    def summary(self) -> _CallableTable:
        """The `overview`. Calling it gives the main facts, as for any result."""
        table = self.overview
        return _CallableTable(table.columns, table.rows, super().summary)

    @property
    def colours(self) -> list[str]:
        return [run.colour for run in self._runs]

    @property
    def notes(self) -> list[str]:
        solved = "A problem is solved if the verdict is a minimum, which may be a local one."
        return [*self.races[0].rules, f"{solved} Medians are over the solved problems."]

    def ratios(self, against: Work = "evaluations") -> Floats:
        """Return each method's work (columns) over the least on each problem (rows).

        It is infinite where a method found no minimum.
        """
        costs = np.maximum(self._costs(against), 1e-9 if against == "time" else 1)
        with np.errstate(invalid="ignore"):
            return np.where(np.isfinite(costs), costs / costs.min(axis=1, keepdims=True), math.inf)

    def profile(self, against: Work = "evaluations") -> Chart:
        """Return the performance profile of Dolan and Moré (2002)."""
        ratios = self.ratios(against)
        widest = 1.5 * ratios[np.isfinite(ratios)].max(initial=2.0)
        curves = []
        for run, own in zip(self._runs, ratios.T):
            x = np.unique([1.0, *own[np.isfinite(own)], widest])
            shares = np.searchsorted(np.sort(own), x, "right") / len(own)
            curves.append(ConvergenceCurve(run.label, run.colour, x, shares))
        across = Axis(f"{against}, as a multiple of the best method's", (1.0, widest), is_log=True)
        up = Axis("share of problems solved", (-0.02, 1.02), is_log=False)
        return Chart(f"Performance profile: {self.title}", across, up, curves)

    def plot_profile(
        self, ax: "Axes | None" = None, *, against: Work = "evaluations", legend: bool = True
    ) -> "Axes":
        """Draw the share of problems that each method solves within a multiple of the least work.

        The work is in "iterations", "evaluations" or "time".
        """
        from talweg.lab.figures.drawing import draw_chart

        return draw_chart(self.profile(against), ax, legend, steps=True)

    def to_html(self) -> str:
        summary = Summary(self.title, self.overview, self.colours, self.notes)
        return tournament_page(summary, self.table, {work: self.profile(work) for work in WORK})

    def _costs(self, against: Work) -> Floats:
        """Return the work of each method (columns) on each problem, or infinity if it failed."""
        check_work(against)

        def cost(run: TimedRun) -> float:
            spent = run.seconds if against == "time" else run.result[WORK[against]]
            return spent if run.result.success else math.inf

        return np.array([list(map(cost, comparison.runs)) for comparison in self.races])
