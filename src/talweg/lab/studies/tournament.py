"""Methods side by side on several problems."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from talweg.errors import unknown_name
from talweg.lab.runs.timed_runs import columns_for
from talweg.lab.studies.comparison import Comparison
from talweg.lab.studies.study import Study
from talweg.lab.views.convergence import Axis, Chart, Curve
from talweg.lab.views.table import Column, Table
from talweg.native.kernel import Floats
from talweg.plotting.formatting import count, duration

_COSTS = {"iterations": "iterations", "evaluations": "evaluations", "time": "seconds"}


class Tournament(Study):
    """The same methods in several `races`, each a `Comparison`.

    It prints as a `summary` by method. Its `table` and its files have every run.
    """

    figures = ("profile",)

    def __init__(self, races: Sequence[Comparison]) -> None:
        self.races = list(races)
        self._laps = races[0].laps
        self.title = (
            f"{len(self._laps)} method{'s' * (len(self._laps) > 1)} on {len(races)} problems"
        )

    @property
    def table(self) -> Table:
        rows = [
            {"problem": race.title} | dict(row) for race in self.races for row in race.table.rows
        ]
        return Table([Column("problem", "problem"), *columns_for(rows)], rows)

    @property
    def summary(self) -> Table:  # type: ignore[override]
        """How often each method found a minimum, and its median work where it did."""
        spells = {"iterations": count, "evaluations": count, "time": duration}
        costs = {cost: self._costs(cost) for cost in _COSTS}
        ratios, rows = self.ratios(), []
        for i, lap in enumerate(self._laps):
            solved = np.isfinite(ratios[:, i])
            row = {"method": lap.label, "solved": solved.sum(), "best": np.sum(ratios[:, i] == 1)}
            for cost, spent in costs.items():
                row[cost] = np.median(spent[solved, i]) if solved.any() else None
            rows.append(row)
        columns = [Column("method", "method"), Column("solved", "solved", count)]
        columns.append(Column("best", "fewest evaluations", count))
        return Table(columns + [Column(c, f"median {c}", spells[c]) for c in costs], rows)

    @property
    def colours(self) -> list[str]:
        return [lap.colour for lap in self._laps]

    @property
    def notes(self) -> list[str]:
        solved = "A problem is solved if the verdict is a minimum, which may be a local one."
        return [*self.races[0].rules, f"{solved} Medians are over the solved problems."]

    def ratios(self, against: str = "evaluations") -> Floats:
        """Return each method's work (columns) over the least on each problem (rows).

        It is infinite where a method found no minimum.
        """
        costs = np.maximum(self._costs(against), 1e-9 if against == "time" else 1)
        with np.errstate(invalid="ignore"):
            return np.where(np.isfinite(costs), costs / costs.min(axis=1, keepdims=True), math.inf)

    def profile(self, against: str = "evaluations") -> Chart:
        """Return the performance profile of Dolan and Moré (2002)."""
        ratios = self.ratios(against)
        widest = 1.5 * ratios[np.isfinite(ratios)].max(initial=2.0)
        curves = []
        for lap, own in zip(self._laps, ratios.T):
            x = np.unique([1.0, *own[np.isfinite(own)], widest])
            shares = np.searchsorted(np.sort(own), x, "right") / len(own)
            curves.append(Curve(lap.label, lap.colour, x, shares))
        across = Axis(f"{against}, as a multiple of the best method's", (1.0, widest), is_log=True)
        up = Axis("share of problems solved", (-0.02, 1.02), is_log=False)
        return Chart(f"Performance profile: {self.title}", across, up, curves)

    def plot_profile(
        self, ax: Any = None, *, against: str = "evaluations", legend: bool = True
    ) -> Any:
        """Draw the share of problems that each method solves within a multiple of the least work.

        The work is in "iterations", "evaluations" or "time".
        """
        from talweg.lab.figures.drawing import draw_chart

        return draw_chart(self.profile(against), ax, legend, steps=True)

    def to_html(self) -> str:
        from talweg.lab.report.pages import tournament_page

        return tournament_page(self)

    def _costs(self, against: str) -> Floats:
        if against not in _COSTS:
            raise unknown_name("measure of work", against, _COSTS)
        return np.array(
            [
                [
                    lap.row(race.terrain)[_COSTS[against]] if lap.result.success else math.inf
                    for lap in race.laps
                ]
                for race in self.races
            ]
        )
