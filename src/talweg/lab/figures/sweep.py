"""The figures of a sweep."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import median
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.ticker import (
    LogLocator,
    MaxNLocator,
    NullFormatter,
    NullLocator,
    StrMethodFormatter,
)

from talweg.lab.figures.drawing import draw_paths
from talweg.lab.runs.solvers import format_setting
from talweg.lab.runs.timed_runs import DIVERGENT
from talweg.lab.views.height_scale import round_numbers
from talweg.lab.views.maps import SweepMap
from talweg.lab.views.scene import Scene
from talweg.plotting.colours import INK, MUTED
from talweg.plotting.formatting import count
from talweg.plotting.style import (
    SMALL,
    add_legend,
    add_scale,
    literal,
    name_axes,
    new_axes,
    new_figure,
)

_PANEL = 2.9  # Inches.
_ALARM, _NO_MINIMUM = "#b91c1c", "#f1f1f3"
_STEPS = "steps to a minimum"


def draw_overview(sweep: SweepMap, scene: Scene, shape: tuple[int, ...]) -> Axes:
    rows, columns = _arrangement(shape)
    heights = [rows * _panel_height(scene), 2.8 if len(shape) == 1 else 4.6]
    figure = new_figure((_PANEL * max(columns, 2.5), sum(heights) + 0.4))
    above, below = figure.subfigures(2, height_ratios=heights)
    draw_panels(sweep.title, scene, shape, _grid(above, shape))
    _add_title(figure, sweep.title)
    ax = draw_map(sweep, below.add_subplot())
    ax.set_title("", loc="left")
    return ax


def draw_panels(title: str, scene: Scene, shape: tuple[int, ...], axes: Any) -> Any:
    if axes is None:
        rows, columns = _arrangement(shape)
        figure = new_figure((_PANEL * max(columns, 1.5), rows * _panel_height(scene) + 0.4))
        axes = _grid(figure, shape)
        _add_title(figure, title)
    elif np.size(axes) != len(scene.polylines):
        raise ValueError(f"The paths need {len(scene.polylines)} axes, not {np.size(axes)}.")
    for ax, polyline in zip(np.ravel(axes), scene.polylines):
        draw_paths(replace(scene, polylines=[replace(polyline, marker="o")]), ax, legend=False)
        colour = _ALARM if polyline.has_diverged else INK
        ax.set_title(
            f"{literal(polyline.label, 34)}\n{polyline.outcome}", loc="left", size=10, c=colour
        )
        ax.locator_params(nbins=4)
        if ax.get_subplotspec() is not None:
            ax.label_outer()
    return axes


def draw_map(sweep: SweepMap, ax: Axes | None) -> Axes:
    return _draw_line(sweep, ax) if len(sweep.values) == 1 else _draw_cells(sweep, ax)


def _draw_line(sweep: SweepMap, ax: Axes | None) -> Axes:
    ((name, values),) = sweep.values.items()
    ax = new_axes(ax, (7.6, 4.0))
    name_axes(ax, sweep.title, name, _STEPS)
    is_range = _are_numbers(values) and len(values) > 8
    x = np.array(values if is_range else range(len(values)), dtype=float)
    if not is_range:
        ax.set_xticks(*_ticks(values))
    elif _spans_decades(values):
        ax.set_xscale("log")
    order, steps = np.argsort(x), sweep.iterations
    ax.plot(x[order], steps[order], "o-", color=sweep.colour, ms=5 if len(x) < 40 else 2.5)
    low, high = _limits(steps)
    if low > 0:
        ax.set(yscale="log", ylim=(low / 1.5, high * 1.5 * (high / low) ** 0.15))
    else:
        ax.set_ylim(-0.05 * high, 1.2 * high)
    _label_counts(ax.yaxis, low, high)
    if np.isnan(steps).all():
        ax.yaxis.set(major_locator=NullLocator(), minor_locator=NullLocator())
        ax.text(0.5, 0.45, "No run reached a minimum", c=MUTED, ha="center", transform=ax.transAxes)
    margin = 0.04 * np.ptp(x) or 0.5
    if ax.get_xscale() == "linear":
        ax.set_xlim(x.min() - margin, x.max() + margin)
    if np.isnan(steps).any():  # A band of their own, so that they are not read off the scale.
        across = ax.transAxes
        ax.fill_between([0, 1], 0.92, 1, color=_NO_MINIMUM, transform=across, zorder=1.8)
    _mark_failures(sweep, ax, x, np.full(len(x), 0.96), 7, transform=ax.get_xaxis_transform())
    return ax


def _draw_cells(sweep: SweepMap, ax: Axes | None) -> Axes:
    (across, columns), (up, rows) = sweep.values.items()
    ax = new_axes(ax, grid=False)
    name_axes(ax, sweep.title, across, up)
    steps = sweep.iterations
    low, high = _limits(steps)
    scale = (LogNorm if low > 0 else Normalize)(low, high)
    colours = colormaps["viridis_r"].with_extremes(bad=_NO_MINIMUM)
    cells = ax.imshow(steps.T, colours, scale, aspect="auto", interpolation="none", origin="lower")
    ax.set_xticks(*_ticks(columns))
    ax.set_yticks(*_ticks(rows))
    if np.isfinite(steps).any():
        _label_counts(add_scale(ax, cells, "steps").ax.yaxis, low, high)
    if len(columns) <= 12 and len(rows) <= 14:
        for i, j in np.argwhere(np.isfinite(steps)):
            ink = "white" if scale(steps[i, j]) > 0.45 else INK
            ax.text(i, j, count(steps[i, j]), ha="center", va="center", c=ink, size=SMALL)
    x, y = np.indices(steps.shape)
    _mark_failures(sweep, ax, x, y, min(8, 130 / max(steps.shape)))
    return ax


def _mark_failures(sweep: SweepMap, ax: Axes, x: Any, y: Any, size: float, **place: Any) -> None:
    """Mark the runs that reached no minimum, with a sign for each verdict."""
    signs, marks = iter("os^vDp<>h"), {}
    for verdict in np.unique(sweep.verdicts[sweep.verdicts != "minimum"]).tolist():
        sign = {"diverged": "x", "unbounded": "+"}.get(verdict) or next(signs)
        colour, here = _ALARM if verdict in DIVERGENT else MUTED, sweep.verdicts == verdict
        look = {"color": colour, "mfc": "none", "ms": size, "mew": 0.4 + size / 7, "ls": ""}
        (marks[verdict],) = ax.plot(x[here], y[here], marker=sign, **look, **place)
    if marks:
        add_legend(ax, list(marks.values()), list(marks))


def _limits(steps: Any) -> tuple[float, float]:
    known = steps[np.isfinite(steps)]
    return (known.min(), max(known.max(), 2 * known.min(), 1)) if len(known) else (1.0, 10.0)


def _label_counts(axis: Any, low: float, high: float) -> None:
    digits = (1,) if high > 200 * low else (1, 2, 5) if high > 5 * low else (1, 2, 3, 4, 6, 8)
    axis.set_major_locator(LogLocator(subs=digits) if low > 0 else MaxNLocator(integer=True))
    axis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    axis.set_minor_formatter(NullFormatter())


def _ticks(values: Sequence[Any]) -> tuple[Any, list[str]]:
    """Return places among evenly spaced `values`, and their labels."""
    if len(values) > 10 and _are_numbers(values) and (np.diff(values) > 0).all():
        numbers = round_numbers(values[0], values[-1], 7, _spans_decades(values))
        return np.interp(numbers, values, range(len(values))), list(map(format_setting, numbers))
    at = range(0, len(values), math.ceil(len(values) / 10))
    return at, [literal(format_setting(values[i], digits=3), 14) for i in at]


def _are_numbers(values: Sequence[Any]) -> bool:
    return all(type(value) in (int, float) and math.isfinite(value) for value in values)


def _spans_decades(values: Sequence[float]) -> bool:
    """Whether numbers are spaced for a logarithmic axis."""
    return 0 < 30 * min(values) < max(values) and median(values) < max(values) / 4


def _arrangement(shape: tuple[int, ...]) -> tuple[int, int]:
    """Return the rows and columns of the panels."""
    if len(shape) == 2:
        return shape
    rows = math.ceil(shape[0] / 4)
    return rows, math.ceil(shape[0] / rows)


def _grid(figure: Any, shape: tuple[int, ...]) -> Any:
    rows, columns = _arrangement(shape)
    axes = [figure.add_subplot(rows, columns, i + 1) for i in range(math.prod(shape))]
    return np.reshape(axes, shape)


def _panel_height(scene: Scene) -> float:
    width, height = np.diff(scene.window).ravel()
    return 0.95 + (_PANEL - 0.35) * (height / width if scene.is_to_scale else 0.8)


def _add_title(figure: Any, title: str) -> None:
    figure.suptitle(literal(title, 90), x=0.01, ha="left", color=INK, size=12)
    figure.get_layout_engine().set(h_pad=0.1)
