"""The figure of a fit: the data, the model with its confidence band, and the residuals."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from talweg.native.kernel import Floats
from talweg.plotting.colours import INK, MUTED
from talweg.plotting.style import SMALL, name_axes, new_axes, new_figure

MAX_POINTS = 20_000
"""Of a larger data set, a random sample of this size is drawn."""

_MODEL = "#0072B2"


def plot_fit(
    x: Floats,
    y: Floats,
    residuals: Floats,
    weights: Floats | None,
    curve: Sequence[Floats] | None,
    level: float,
    names: tuple[str, str, str],
) -> Figure:
    """Draw the points, and the model's `curve`: a grid, its values and the edges of its band.

    Without a curve, x holds the fitted values. `names` are the title, and those of x and y.
    """
    shown: slice | np.ndarray = slice(None)
    if len(y) > MAX_POINTS:
        shown = np.random.default_rng(0).choice(len(y), MAX_POINTS, replace=False)
    sigma = None
    if weights is not None:
        with np.errstate(divide="ignore"):
            sigma = np.nan_to_num(1 / weights.ravel()[shown], posinf=0)

    figure = new_figure()
    top, bottom = map(new_axes, figure.subplots(2, sharex=True, height_ratios=(3, 1)))
    name = "data" if len(y) <= MAX_POINTS else f"{MAX_POINTS:,} of {len(y):,} points"
    _draw_points(top, x[shown], y[shown], sigma, name)
    _draw_points(bottom, x[shown], residuals[shown], sigma, name)
    bottom.axhline(0, color=_MODEL, linewidth=1)
    if curve is not None:
        _draw_curve(top, curve, level)
    else:
        top.plot(*[[x.min(), x.max()]] * 2, color=_MODEL, label="fit")
    top.legend(frameon=False, fontsize=SMALL, labelcolor=INK)

    title, along, response = names
    name_axes(top, title, "", response)
    name_axes(bottom, "", along, "residual")
    return figure


def _draw_points(ax: Axes, x: Floats, y: Floats, sigma: Floats | None, name: str) -> None:
    is_crowded = len(x) > 1000
    ax.errorbar(
        x, y, None if is_crowded else sigma, fmt="o", color=MUTED, elinewidth=0.8, label=name,
        markersize=1.5 if is_crowded else 3.5, markeredgewidth=0, rasterized=is_crowded,
    )  # fmt: skip


def _draw_curve(ax: Axes, curve: Sequence[Floats], level: float) -> None:
    grid, values, low, high = curve
    ax.plot(grid, values, color=_MODEL, label="fit", zorder=3)
    if np.isfinite(high - low).any():
        limits, name = ax.get_ylim(), f"{100 * level:g}% confidence band"
        ax.fill_between(grid, low, high, color=_MODEL, alpha=0.25, linewidth=0, label=name)
        ax.set_ylim(limits)
