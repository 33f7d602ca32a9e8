"""One method under many settings of one or two options."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice, product
from typing import Any

import numpy as np

from talweg.lab.runs.entrants import Entrant, check_suits, describe, read_entrant, spell
from talweg.lab.runs.terrain import Terrain
from talweg.lab.runs.timed_runs import Lap, columns_for
from talweg.lab.runs.tuning import tuned
from talweg.lab.studies.study import Study
from talweg.lab.views.plane import Variables
from talweg.lab.views.scene import prepare
from talweg.lab.views.table import Column, Table
from talweg.methods.first_order.adam import Adam
from talweg.native.kernel import Floats
from talweg.plotting.colours import assign_colours
from talweg.plotting.formatting import spell_point
from talweg.progress import Progress
from talweg.solve.settings import SYNONYMS

MAX_SETTINGS = 40_000

_BETAS = ("beta1", "beta2")
_SETTING_THE_RATE = ("lr", "step", "l")
_PANELS = {1: 8, 2: 4}
"""The most values of each option whose paths are drawn, by the number of options."""
_LISTED = 40


def sweep(
    fun: Any,
    x0: Any = None,
    method: Any = "gd",
    *,
    vary: Mapping[str, Iterable[Any]],
    options: Mapping[str, Any] | None = None,
    progress: bool | None = None,
    **keywords: Any,
) -> "Sweep":
    """Run one method with every combination of the values of one or two options.

    `vary` has the values of each option. "beta1" and "beta2" stand for the parts of `betas`.
    A rate that is neither given nor varied is tuned for the method as given, and then held.
    The other arguments are those of `compare`.

    >>> import talweg as tw
    >>> rates = tw.sweep("bowl", method="gd", vary={"lr": [0.01, 0.1, 0.21]})
    >>> rates.iterations
    array([798.,  73.,  nan])
    """
    display = Progress(progress)
    entrant, values = read_entrant(method, options), _read_values(vary)
    settings = [dict(zip(values, at)) for at in product(*values.values())]
    _changed(entrant, settings[0])  # A misspelt option is refused before any work.
    terrain = Terrain(fun, x0, **keywords)
    check_suits(entrant, terrain)
    if entrant.lacks_rate and not values.keys() & _SETTING_THE_RATE:
        display.say(f"tuning the rate of {entrant.name}")
        entrant = tuned(entrant, terrain, terrain.start)
    entrants = [_changed(entrant, setting) for setting in settings]
    return Sweep(terrain, entrant, values, entrants, display)


class Sweep(Study):
    """The runs of a sweep.

    Attributes:
        values: The values of each option that was varied.
        results, verdicts: Arrays with an axis for each of those options.
        iterations: Likewise the steps that it took to reach a minimum, or NaN if none was reached.
    """

    figures = ("overview", "paths", "map")

    def __init__(
        self,
        terrain: Terrain,
        entrant: Entrant,
        values: Mapping[str, Sequence[Any]],
        entrants: Sequence[Entrant],
        progress: Progress,
    ) -> None:
        self.terrain, self.entrant, self.values = terrain, entrant, values
        self.shape = tuple(map(len, values.values()))
        self.title = f"{entrant.title} on {terrain.title} from {spell_point(terrain.start)}"
        (self.colour,) = assign_colours([entrant.name])
        shown = [_spread(length, _PANELS[len(values)]) for length in self.shape]
        self._shown = np.arange(len(entrants)).reshape(self.shape)[np.ix_(*shown)]
        self.laps = []
        for i, each in enumerate(entrants):
            progress.say(f"running {each.label} ({i + 1:,} of {len(entrants):,})")
            run = each.clocked(terrain, terrain.start, record=i in self._shown)
            self.laps.append(Lap(each, *run, self.colour))
        self.results = np.fromiter((lap.result for lap in self.laps), object).reshape(self.shape)
        self.verdicts = np.reshape([str(lap.result.verdict) for lap in self.laps], self.shape)
        steps = [lap.result.nit if lap.result.success else math.nan for lap in self.laps]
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
        rows = [lap.row(self.terrain) for lap in self.laps]
        skipped = ("method", "seconds", "tuned", "rate" if "lr" in self.values else "")
        columns = [column for column in columns_for(rows) if column.key not in skipped]
        rows = [
            dict(zip(self.values, setting)) | {column.key: row[column.key] for column in columns}
            for setting, row in zip(product(*self.values.values()), rows)
        ]
        return Table([*(Column(name, name, spell) for name in self.values), *columns], rows)

    @property
    def summary(self) -> Table:
        table = self.table
        if len(table.rows) <= _LISTED:
            return table
        fastest = np.argsort(self.iterations, axis=None, kind="stable")[:10]
        return replace(table, rows=[table.rows[i] for i in fastest])

    @property
    def notes(self) -> list[str]:
        if (best := self.best) is None:
            return ["No setting reached a minimum."]
        notes = [f"Fewest steps to a minimum: {describe(best)}."]
        if len(self.laps) > _LISTED:
            counts = (f"{n:,} {word}" for word, n in zip(*np.unique_counts(self.verdicts)))
            notes.append(f"These are the fastest of {len(self.laps):,} runs: {', '.join(counts)}.")
        return notes

    def plot(self, ax: Any = None, **options: Any) -> Any:
        """Draw the map on `ax`, or else the overview in a new figure. Return the map's axes."""
        return self.plot_overview(**options) if ax is None else self.plot_map(ax, **options)

    def plot_overview(self, *, box: Any = None, variables: Variables | None = None) -> Any:
        """Draw the paths and the map in a new figure, and return the map's axes."""
        from talweg.lab.figures.sweep import draw_overview

        return draw_overview(self, self._scene(box, variables), self._shown.shape)

    def plot_paths(
        self, axes: Any = None, *, box: Any = None, variables: Variables | None = None
    ) -> Any:
        """Draw the paths side by side, each on its own axes, and return the array of those.

        Of a long list of values, a few that span it are drawn: 8 of one option, or 4 by 4 of two.
        """
        from talweg.lab.figures.sweep import draw_panels

        return draw_panels(self, self._scene(box, variables), self._shown.shape, axes)

    def plot_map(self, ax: Any = None) -> Any:
        """Draw the steps that each setting needs, and mark those that reach no minimum."""
        from talweg.lab.figures.sweep import draw_map

        return draw_map(self, ax)

    def _scene(self, box: Any, variables: Variables | None) -> Any:
        laps = [self.laps[i] for i in self._shown.flat]
        return prepare(self.terrain, laps, box=box, variables=variables, side=161)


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


def _changed(entrant: Entrant, setting: dict[str, Any]) -> Entrant:
    options = dict(setting)
    if isinstance(entrant.method, Adam) and options.keys() & _BETAS:
        options["betas"] = tuple(map(options.pop, _BETAS, entrant.method.betas))
    changed = read_entrant((entrant.method, options), entrant.options)
    return replace(changed, label=describe(setting, digits=3))
