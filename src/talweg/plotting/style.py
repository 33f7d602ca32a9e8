"""The look of all Matplotlib figures. It is set on each one, and never on Matplotlib itself."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import matplotlib
from matplotlib.axes import Axes
from matplotlib.colorbar import Colorbar
from matplotlib.figure import Figure
from matplotlib.transforms import ScaledTranslation

from talweg.files import FilePath, replacing
from talweg.plotting.colours import INK, MUTED, RULE
from talweg.plotting.formatting import shortened
from talweg.progress import in_notebook

DPI = 150
SIZE = (8.6, 5.6)
"""In inches."""
SMALL = 9
"""The size of the type for ticks and legends."""

RENDERING = threading.RLock()
"""All threads share Matplotlib's parser of mathematical text."""

_is_off_screen = ContextVar("is_off_screen", default=False)


@contextmanager
def off_screen() -> Iterator[None]:
    """Keep the figures that this thread makes out of pyplot, as those bound for files should be."""
    token = _is_off_screen.set(True)
    try:
        yield
    finally:
        _is_off_screen.reset(token)


def new_figure(size: tuple[float, float] = SIZE) -> Figure:
    if _is_off_screen.get():
        return Figure(size, layout="compressed")
    from matplotlib import pyplot

    return _shown_once(pyplot.figure(figsize=size, layout="compressed"))


def _shown_once(figure: Figure) -> Figure:
    """Keep a notebook from drawing a figure both as the value of a cell and at the cell's end.

    IPython calls this hook when it shows the figure, and the inline backend draws only open ones.
    """
    if in_notebook() and "inline" in matplotlib.get_backend():
        figure._repr_mimebundle_ = partial(_close, figure)
    return figure


def _close(figure: Figure, **_: Any) -> None:
    from matplotlib import pyplot

    pyplot.close(figure)


def new_axes(ax: Axes | None = None, size: tuple[float, float] = SIZE, grid: bool = True) -> Axes:
    """Return `ax` in our look, or else the axes of a new figure."""
    if ax is None:
        ax = new_figure(size).add_subplot()
    elif not isinstance(ax, Axes) or ax.name == "3d":
        raise TypeError(f"ax must be flat Matplotlib axes, not {ax!r:.80}.")
    ax.spines[:].set_color(MUTED if grid else RULE)
    ax.spines[["top", "right"]].set_visible(not grid)
    ax.tick_params(which="both", color=MUTED, labelcolor=MUTED, labelsize=SMALL)
    ax.grid(False)
    if grid:
        ax.grid(color=RULE, linewidth=0.6, alpha=0.7)
        ax.set_axisbelow(True)
    return ax


def widened(size: tuple[float, float], labels: Iterable[str]) -> tuple[float, float]:
    """Return the size of a figure in which a legend with long `labels` leaves the axes theirs."""
    longest = min(48, max(map(len, labels), default=0))
    return size[0] + 0.07 * max(0, longest - 18), size[1]


def literal(text: str, most: int = 60) -> str:
    """Return users' text, shortened to `most` characters, as Matplotlib will show it unchanged."""
    return shortened(text, most).replace("$", r"\$")


def name_axes(ax: Axes, title: str, x: str, y: str) -> None:
    ax.set_title(literal(title, 72), loc="left", color=INK, fontsize=11)
    ax.set_xlabel(literal(x), color=INK)
    ax.set_ylabel(literal(y), color=INK)


def add_scale(ax: Axes, colours: Any, label: str) -> Colorbar:
    """Put a colour bar beside the axes, as tall as they are."""
    bar = ax.figure.colorbar(colours, cax=ax.inset_axes((1.025, 0, 0.03, 1), label="scale"))
    bar.ax.set_title(label, loc="left", color=MUTED, fontsize=SMALL)
    bar.ax.spines[:].set_edgecolor(RULE)
    bar.ax.tick_params(which="both", color=MUTED, labelcolor=MUTED, labelsize=SMALL - 1)
    return bar


def add_legend(ax: Axes, handles: Sequence[Any], labels: Sequence[str]) -> Any:
    """Put a legend beside the axes and their colour bar, where it hides nothing."""
    ticks = [
        tick.get_text()
        for bar in ax.child_axes
        for tick in bar.get_yticklabels()
        if min(bar.get_ylim()) <= tick.get_position()[1] <= max(bar.get_ylim())
    ]
    inches = 0.15 + 0.075 * max(map(len, ticks)) if ticks else 0.0
    aside = ax.transAxes + ScaledTranslation(inches, 0, ax.figure.dpi_scale_trans)
    return ax.legend(
        handles,
        labels,
        loc="upper left",
        bbox_to_anchor=(1.07 if ticks else 1.02, 1),
        bbox_transform=aside,
        borderaxespad=0,
        frameon=False,
        fontsize=SMALL,
        labelcolor=INK,
        labelspacing=0.8 if len(labels) < 12 else 0.3,
        ncols=1 + len(labels) // 25,
    )


def render(figure: Figure, file: BinaryIO, kind: str) -> None:
    with RENDERING:
        figure.savefig(
            file, format=kind, dpi=DPI, facecolor="white", bbox_inches="tight", pad_inches=0.12
        )


def save_figure(figure: Figure, path: FilePath) -> None:
    """Write `figure` in the format that the name ends with, whole or not at all."""
    with replacing(path) as file:
        render(figure, file, Path(path).suffix[1:].lower())


def figure_of(ax: Axes) -> Figure:
    """Return the whole figure, even if the axes are in a part of it."""
    figure = ax.get_figure(root=True)
    assert figure is not None
    return _shown_once(figure)
