"""Learning curves of several methods side by side, each with a band over seeds."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from talweg.errors import unknown_name
from talweg.lab.runs.solvers import list_methods, make_label, split_options
from talweg.lab.studies.study import Study
from talweg.lab.views.table import Column, Table
from talweg.learn.config import read_method
from talweg.learn.result import Training
from talweg.learn.train import train
from talweg.methods.options import whole
from talweg.native.kernel import Floats
from talweg.plotting.colours import assign_colours
from talweg.plotting.formatting import count, digits, duration, unit_of_time
from talweg.progress import ProgressLog
from talweg.storage.schema import Schema
from talweg.types import DataLike, MethodSpecs, PointLike
from talweg.verdict.verdict import Verdict

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DEFAULT_METHODS = ("sgd", "momentum", "rmsprop", "adam")


def compare_training(
    loss: Callable[..., Any],
    params: PointLike | Callable[[int], PointLike],
    data: DataLike,
    methods: MethodSpecs = _DEFAULT_METHODS,
    seeds: int | Iterable[int] = 5,
    *,
    title: str = "Learning curves",
    progress: bool | None = None,
    **options: Any,
) -> "LearningCurves":
    """Train with each method and each seed, to see how fast and how reliably the loss falls.

    Parameters
    ----------
    loss : callable
        As for `train`.
    params : array_like, dict or callable
        The start, or a function that makes one from a seed.
    data : array_like or tuple of array_like
        As for `train`.
    methods : list or dict, optional
        Names, method objects or `(name, options)` pairs; or a dict of them by label. The options
        may be any of `train`'s, such as `batch_size` or `replace`.
    seeds : int or iterable of int, default 5
        How many, or which. A share that is held out for validation differs with the seed.
    title : str, optional
        The title of the table and the figures.
    progress : bool, optional
        Whether to say what is running once that takes long. By default, at a terminal or in a
        notebook.
    **options
        Those of `train` that hold for all methods.

    Returns
    -------
    LearningCurves
        The trainings, to print, plot or save.

    Examples
    --------
    >>> import numpy as np, talweg as tw
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> def loss(w, X, y):
    ...     return np.mean((X @ w - y) ** 2)
    >>> methods = [("sgd", {"lr": 0.1}), "adam"]
    >>> curves = tw.compare_training(loss, np.zeros(2), (X, X @ [3, -1]), methods)
    >>> [(row["method"], row["loss"] < 1e-6) for row in curves.table.rows]
    [('gd (lr=0.1)', True), ('adam', False)]
    """
    chosen = list(seeds if isinstance(seeds, Iterable) else range(whole(1).check("seeds", seeds)))
    entries = _read_entries(methods)
    if not chosen:
        raise ValueError("seeds is empty: there is nothing to compare.")
    for name in {"seed", "checkpoint", "method"}.intersection(options):
        raise ValueError(f"The option {name} is for a single training, and not for a comparison.")
    display = ProgressLog(progress)

    def run(method: Any, seed: int, **own: Any) -> Training:
        start = params(seed) if callable(params) else params
        own = {"progress": False} | options | own
        return train(loss, start, data, method, seed=seed, **own)

    # One epoch of what promises to be a long run finds bad options, and compiles off the clock.
    warm_up = {"epochs": 10**9, "patience": None, "callback": lambda report: True}
    for method, own in entries.values():
        run(method, chosen[0], **own | warm_up)
    runs: dict[str, list[Training]] = {label: [] for label in entries}
    for seed in chosen:
        for label, (method, own) in entries.items():
            display.say(f"{label}, seed {seed}")
            runs[label].append(run(method, seed, **own))
            runs[label][-1].continuation = None
    return LearningCurves(title, runs)


def _read_entries(methods: MethodSpecs) -> dict[str, tuple[Any, dict[str, Any]]]:
    """Return each method and its own options, by its label."""
    entries: dict[str, tuple[Any, dict[str, Any]]] = {}
    for label, spec in list_methods(methods):
        asked, own = split_options(spec)
        if label is None:
            name, given = read_method(asked, {})[0].name, getattr(asked, "options", {})
            changed = {key: at for key, at in given.items() if at != asked.defaults()[key]}
            shown = {key: at for key, at in {**changed, **own}.items() if not callable(at)}
            label = make_label(name, shown)
        label = f"{label} #{len(entries) + 1}" if label in entries else label
        entries[label] = asked, dict(own)
    return entries


@dataclass(repr=False)
class LearningCurves(Study):
    """The result of `compare_training`.

    Attributes
    ----------
    title : str
        The title of the table and the figures.
    runs : dict
        For each label, a list with the `Training` of each seed.

    Examples
    --------
    >>> import numpy as np, talweg as tw
    >>> def loss(w, y):
    ...     return np.mean((y - w) ** 2)
    >>> curves = tw.compare_training(loss, [0.0], np.ones(8), ["adam", "rmsprop"], epochs=3)
    >>> list(curves.runs), curves.runs["adam"][0].epochs
    (['adam', 'rmsprop'], 3)
    """

    title: str
    runs: Mapping[str, Sequence[Training]]

    _kind = "LearningCurves"
    _schema = Schema("title runs")

    figures = ("epochs", "time")

    @property
    def table(self) -> Table:
        columns = [Column("method", "method"), Column("loss", "loss", digits(4))]
        columns += [Column(key, key, digits(4)) for key in ("lowest", "highest")]
        rows = [_summarise(label, runs) for label, runs in self.runs.items()]
        if any(row["validation_loss"] is not None for row in rows):
            columns.append(Column("validation_loss", "validation", digits(4)))
        columns += [Column("epochs", "epochs", count), Column("seconds", "time", duration)]
        if any(row["failures"] for row in rows):
            columns.append(Column("failures", "failures", count))
        return Table(columns, rows)

    @property
    def colours(self) -> Sequence[str]:
        return assign_colours(runs[0].method for runs in self.runs.values())

    @property
    def notes(self) -> list[str]:
        seeds = len(next(iter(self.runs.values())))
        notes = [f"Medians over {seeds} seeds. A band runs from the lowest to the highest."]
        for label, runs in self.runs.items():
            notes += [f"{label}: {run.message}" for run in runs if not run.completed][:1]
        return notes[seeds == 1 :]

    def plot_epochs(self, ax: "Axes | None" = None, quantity: str = "loss") -> "Axes":
        """Draw the "loss" or the "validation_loss" by epoch, and return the axes."""
        return self._plot(ax, quantity, by_time=False)

    def plot_time(self, ax: "Axes | None" = None, quantity: str = "loss") -> "Axes":
        """Draw the same by the median time at which each epoch ended."""
        return self._plot(ax, quantity, by_time=True)

    def _plot(self, ax: "Axes | None", quantity: str, by_time: bool) -> "Axes":
        from talweg.learn.plot import QUANTITIES, Band, draw_bands

        if quantity not in QUANTITIES:
            raise unknown_name("quantity", quantity, QUANTITIES)
        if any(getattr(runs[0].history, quantity) is None for runs in self.runs.values()):
            raise ValueError("There is no validation loss: give compare_training validation.")
        clocks = [
            np.median(_stacked([np.append(0, run.history.seconds) for run in runs]), axis=0)[1:]
            for runs in self.runs.values()
        ]
        unit, size = unit_of_time(max(clock.max(initial=0) for clock in clocks))
        bands = []
        for (label, runs), colour, clock in zip(self.runs.items(), self.colours, clocks):
            curves = [_continued(run, quantity, len(clock)) for run in runs]
            across = clock / size if by_time else np.arange(1, len(clock) + 1)
            bands.append(Band(label, colour, across, np.array(curves), [r.completed for r in runs]))
        names = f"time ({unit})" if by_time else "epoch", QUANTITIES[quantity]
        return draw_bands(ax, self.title, names, bands)


def _summarise(label: str, runs: Sequence[Training]) -> dict[str, Any]:
    losses = np.where(np.isnan([run.fun for run in runs]), np.inf, [run.fun for run in runs])
    held_out = [run.validation_loss for run in runs if run.validation_loss is not None]
    return {
        "method": label,
        "loss": float(np.median(losses)),
        "lowest": float(losses.min()),
        "highest": float(losses.max()),
        "validation_loss": float(np.median(held_out)) if held_out else None,
        "epochs": float(np.median([run.epochs for run in runs])),
        "seconds": float(np.median([run.history.seconds.max(initial=0) for run in runs])),
        "failures": sum(not run.completed for run in runs),
    }


def _stacked(curves: Sequence[Floats]) -> Floats:
    """Return curves as rows. One that has ended stays where it was."""
    length = max(map(len, curves))
    return np.array([np.pad(curve, (0, length - len(curve)), "edge") for curve in curves])


def _continued(run: Training, quantity: str, epochs: int) -> Floats:
    """Return a curve of so many `epochs`, past whose end a run keeps its loss, unless it failed."""
    curve = getattr(run.history, quantity)
    has_failed = not len(curve) or run.verdict in (Verdict.DIVERGED, Verdict.UNDEFINED)
    return np.append(curve, np.full(epochs - len(curve), np.inf if has_failed else curve[-1]))
