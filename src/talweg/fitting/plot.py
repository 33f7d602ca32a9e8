"""The figure of a fit: the data, the model with its confidence band, and the residuals."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from talweg.native.kernel import Floats
from talweg.plotting.colours import INK, MUTED
from talweg.plotting.style import SMALL, figure_of, name_axes, new_axes, new_figure

MAX_POINTS = 20_000
"""Of a larger data set, a random sample of this size is drawn."""

_COLOURS = ("#0072B2", "#D55E00")
_WIDE = 1000  # Complex data over more than three decades are a spectrum, for a logarithmic axis.


class Series(NamedTuple):
    """Points, and the model's `curve`: a grid, its values and the edges of its band.

    Without a curve, x holds the fitted values. A `name` tells one series from another.
    """

    x: Floats
    y: Floats
    residuals: Floats
    weights: Floats | None
    curve: Sequence[Floats] | None
    sigma_x: Floats | None = None
    name: str = ""


def plot_fit(
    series: Sequence[Series], level: float, names: tuple[str, str, str], ax: Axes | None
) -> Figure:
    """Draw each series above its residuals, or alone in `ax`. `names` are the title, x and y."""
    panels = [ax] if ax is not None else new_figure().subplots(2, sharex=True, height_ratios=(3, 1))
    top, *below = panels = list(map(new_axes, panels))
    if len(series) > 1 and series[0].curve and 0 < _WIDE * series[0].x.min() < series[0].x.max():
        top.set_xscale("log")
    for own, colour in zip(series, _COLOURS):
        _draw_points(panels, own, colour if own.name else MUTED)
    for own, colour in zip(series, _COLOURS):
        _draw_curve(top, own, level, colour, is_labelled=own is series[0])
    top.legend(frameon=False, fontsize=SMALL, labelcolor=INK)

    title, along, response = names
    name_axes(top, title, "" if below else along, response)
    for bottom in below:
        bottom.axhline(0, color=_COLOURS[0], linewidth=1)
        name_axes(bottom, "", along, "residual")
    return figure_of(top)


def _draw_points(panels: Sequence[Axes], series: Series, colour: str) -> None:
    count, name = len(series.y), series.name or "data"
    shown: slice | np.ndarray = slice(None)
    if count > MAX_POINTS:
        shown = np.random.default_rng(0).choice(count, MAX_POINTS, replace=False)
        name = f"{series.name} {MAX_POINTS:,} of {count:,} points".strip()
    is_crowded, sigma = count > 1000, None
    if series.weights is not None and not is_crowded:
        with np.errstate(divide="ignore"):
            sigma = np.nan_to_num(1 / series.weights.ravel(), posinf=0)
    for ax, y in zip(panels, (series.y, series.residuals)):
        ax.errorbar(
            series.x[shown], y[shown], sigma, None if is_crowded else series.sigma_x, fmt="o",
            color=colour, elinewidth=0.8, label=name, markersize=1.5 if is_crowded else 3.5,
            markeredgewidth=0, rasterized=is_crowded,
        )  # fmt: skip


def _draw_curve(ax: Axes, series: Series, level: float, colour: str, is_labelled: bool) -> None:
    name = "fit" if is_labelled else None
    if series.curve is None:
        ax.plot(*[[series.x.min(), series.x.max()]] * 2, color=colour, label=name)
        return
    grid, values, low, high = series.curve
    ax.plot(grid, values, color=colour, label=name, zorder=3)
    if np.isfinite(high - low).any():
        limits, name = ax.get_ylim(), name and f"{100 * level:g}% confidence band"
        ax.fill_between(grid, low, high, color=colour, alpha=0.25, linewidth=0, label=name)
        ax.set_ylim(limits)
