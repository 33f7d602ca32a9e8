"""The figure of a fit: the data, the model with its confidence band, and the residuals."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from talweg.fitting.model import try_model
from talweg.fitting.result import Fit
from talweg.native.kernel import Floats
from talweg.plotting.colours import INK, MUTED
from talweg.plotting.style import SMALL, name_axes, new_axes, new_figure

MAX_POINTS = 20_000
"""Of more, a random sample is drawn."""

_MODEL = "#0072B2"
_SMOOTH = 1000  # Points of the curve.


def plot_fit(fit: Fit, level: float) -> Figure:
    """Draw against the predictor if there is just one, and otherwise against the fitted values."""
    data, labels = fit.task.data, fit.labels
    y, residuals = data.y.ravel(), fit.residuals.ravel()
    is_curve = np.shape(data.x) == y.shape if hasattr(data.x, "__array__") else False
    x = np.asarray(data.x, dtype=float) if is_curve else y - residuals
    shown: Any = slice(None)
    if len(y) > MAX_POINTS:
        shown = np.random.default_rng(0).choice(len(y), MAX_POINTS, replace=False)
    sigma = None
    if data.weights is not None:
        with np.errstate(divide="ignore"):
            sigma = np.nan_to_num(1 / data.weights.ravel()[shown], posinf=0)

    figure = new_figure()
    top, bottom = map(new_axes, figure.subplots(2, sharex=True, height_ratios=(3, 1)))
    name = "data" if len(y) <= MAX_POINTS else f"{MAX_POINTS:,} of {len(y):,} points"
    _draw_points(top, x[shown], y[shown], sigma, name)
    _draw_points(bottom, x[shown], residuals[shown], sigma, name)
    bottom.axhline(0, color=_MODEL, linewidth=1)
    if is_curve:
        _draw_curve(top, fit, x, level)
    else:
        top.plot(*[[x.min(), x.max()]] * 2, color=_MODEL, label="fit")
    top.legend(frameon=False, fontsize=SMALL, labelcolor=INK)

    title = fit.title if fit.success else f"No fit: {fit.title}"
    along = str(labels.predictors[0]) if labels.predictors else "x"
    name_axes(top, title, "", labels.response)
    name_axes(bottom, "", along if is_curve else f"fitted {labels.response}", "residual")
    return figure


def _draw_points(ax: Axes, x: Floats, y: Floats, sigma: Floats | None, name: str) -> None:
    is_crowded = len(x) > 1000
    ax.errorbar(
        x, y, None if is_crowded else sigma, fmt="o", color=MUTED, elinewidth=0.8, label=name,
        markersize=1.5 if is_crowded else 3.5, markeredgewidth=0, rasterized=is_crowded,
    )  # fmt: skip


def _draw_curve(ax: Axes, fit: Fit, x: Floats, level: float) -> None:
    grid, values, (low, high) = _curve(fit, x, level)
    ax.plot(grid, values, color=_MODEL, label="fit", zorder=3)
    if np.isfinite(high - low).any():
        limits, name = ax.get_ylim(), f"{100 * level:g}% confidence band"
        ax.fill_between(grid, low, high, color=_MODEL, alpha=0.25, linewidth=0, label=name)
        ax.set_ylim(limits)


def _curve(fit: Fit, x: Floats, level: float) -> tuple[Floats, Floats, tuple[Floats, Floats]]:
    """Return the model on a fine grid if it takes one, and otherwise at the data."""
    fitted, order = fit.task.data.y - fit.residuals, np.argsort(x)
    some = order[np.linspace(0, len(x) - 1, min(len(x), _SMOOTH)).astype(int)]
    grid = np.union1d(np.linspace(x.min(), x.max(), _SMOOTH), x[some])
    # It may hold data of its own, or depend on the spacing.
    values = try_model(fit.task.model, grid, np.array(list(fit.params.values())))
    if values is not None and values.shape in (grid.shape, ()):
        values = np.resize(values, grid.shape)
        if np.allclose(
            values[np.searchsorted(grid, x[some])], fitted[some], 1e-6, 1e-9 * np.ptp(fitted)
        ):
            return grid, values, fit.band(grid, level)
    low, high = fit.band(level=level)
    return x[order], fitted[order], (low[order], high[order])
