"""Learning curves: those of one training, and bands over several."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from talweg.lab.colours import assign_colours
from talweg.lab.style import add_legend, literal, name_axes, new_axes
from talweg.learn.result import Training

QUANTITIES = {"loss": "training loss", "validation_loss": "validation loss"}
_SIZE = (7.6, 4.4)


def plot_training(result: Training, ax: Any = None, title: str = "") -> Any:
    """Draw the training loss and the validation loss of one result."""
    curves = []
    for (quantity, name), colour in zip(QUANTITIES.items(), assign_colours(["bfgs", "gd"])):
        if (values := getattr(result.history, quantity)) is not None:
            curves.append((name, colour, np.arange(1, len(values) + 1), values[None]))
    return draw_bands(ax, title or f"Training by {result.method}", ("epoch", "loss"), curves)


def draw_bands(
    ax: Any, title: str, names: tuple[str, str], bands: Sequence[tuple[Any, ...]]
) -> Any:
    """Draw the median and the range of each `(label, colour, x, rows)`."""
    ax = new_axes(ax, _SIZE)
    name_axes(ax, title, *names)
    values = np.concatenate([np.ravel(rows) for *_, rows in bands])
    firsts = np.concatenate([np.ravel(rows[:, :1]) for *_, rows in bands])
    values, firsts = values[np.isfinite(values)], firsts[np.isfinite(firsts)]
    # A run that blows up leaves the figure, rather than flatten the others.
    ceiling = 100 * np.abs(firsts).min() if firsts.all() and len(firsts) else np.inf
    if len(values) and values.min() >= 0 and values.max() > 5 * values.min():
        ax.set_yscale("log")
    lines = []
    for _, colour, x, rows in bands:
        rows = np.minimum(rows, 10 * ceiling)
        ax.fill_between(x, rows.min(axis=0), rows.max(axis=0), color=colour, alpha=0.2, lw=0)
        lines += ax.plot(
            x, np.median(rows, axis=0), color=colour, lw=1.7, marker="o" * (len(x) == 1)
        )
    if len(values) and values.max() > ceiling:
        ax.set_ylim(top=ceiling)
    if names[0] == "epoch":
        ax.xaxis.get_major_locator().set_params(integer=True)
    add_legend(ax, lines, [literal(label, 44) for label, *_ in bands])
    return ax
