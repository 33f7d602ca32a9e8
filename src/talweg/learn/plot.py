"""Plots of learning curves: of one training, or the median and range of several."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from talweg.native.kernel import Floats
from talweg.plotting.colours import assign_colours
from talweg.plotting.formatting import LARGEST
from talweg.plotting.style import add_legend, literal, name_axes, new_axes

QUANTITIES = {"loss": "training loss", "validation_loss": "validation loss"}
_SIZE = (7.6, 4.4)


class Band(NamedTuple):
    """Learning curves of one method as `rows`, and whether the run of each was `completed`."""

    label: str
    colour: str
    x: Any
    rows: Floats
    completed: Sequence[bool]


def plot_training(
    ax: Any, title: str, loss: Floats, validation_loss: Floats | None, completed: bool
) -> Any:
    """Draw the training loss and the validation loss of one training, by epoch."""
    epochs, colours = np.arange(1, len(loss) + 1), assign_colours(["bfgs", "gd"])
    curves = [
        Band(name, colour, epochs, values[None], [completed])
        for name, colour, values in zip(QUANTITIES.values(), colours, (loss, validation_loss))
        if values is not None
    ]
    return draw_bands(ax, title, ("epoch", "loss"), curves)


def draw_bands(ax: Any, title: str, names: tuple[str, str], bands: Sequence[Band]) -> Any:
    """Draw the median and the range of each band."""
    ax = new_axes(ax, _SIZE)
    name_axes(ax, title, *names)
    values = np.concatenate([band.rows.ravel() for band in bands])
    values = values[np.isfinite(values)]
    if len(values) and values.min() >= 0 and values.max() > 5 * values.min():
        ax.set_yscale("log")
    ceiling, far = _ceiling(bands), LARGEST
    if not all((band.rows <= ceiling).all() for band in bands):
        # Let a diverging run leave the axes, so that it does not flatten the others.
        framed = np.minimum(values, ceiling)
        ax.update_datalim(np.column_stack([framed, framed]), updatex=False)
        ax.autoscale_view(scalex=False)
        bottom, top = ax.set_ylim(ax.get_ylim())
        if ax.get_yscale() == "linear":  # Renderers clip a line to the figure, but not an area.
            far = top + 100 * (top - bottom)
    lines = []
    for _, colour, x, rows, _ in bands:
        rows = np.where(np.isnan(rows), np.inf, rows)  # As in the table.
        edges = np.minimum([rows.min(axis=0), rows.max(axis=0)], far)
        ax.fill_between(x, *edges, color=colour, alpha=0.2, lw=0)
        median = np.median(rows, axis=0)
        is_lone = np.isfinite(median).sum() == 1
        lines += ax.plot(x, median, color=colour, lw=1.7, marker="o" if is_lone else "")
    if names[0] == "epoch":
        ax.xaxis.get_major_locator().set_params(integer=True)
    add_legend(ax, lines, [literal(band.label, 44) for band in bands])
    return ax


def _ceiling(bands: Sequence[Band]) -> float:
    """Return a top for the loss axis: above all completed runs, and 100 times the initial loss."""
    completed = np.concatenate([band.rows[list(band.completed)].ravel() for band in bands])
    firsts = np.abs(np.concatenate([band.rows[:, :1].ravel() for band in bands]))
    start = firsts[firsts > 0].min(initial=np.inf)
    highest = completed[np.isfinite(completed)].max(initial=-np.inf)
    return min(max(float(highest), 100 * float(start)), LARGEST)
