"""Scenes and charts, drawn with Matplotlib."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LightSource, LinearSegmentedColormap, Normalize, to_rgba
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.patheffects import withStroke

from talweg.lab.views.convergence import Chart
from talweg.lab.views.height_scale import BANDS
from talweg.lab.views.scene import Polyline, Scene
from talweg.plotting.colours import CONTOUR, HEIGHT_COLOURS, INFEASIBLE, INK, MUTED, RULE, UNDEFINED
from talweg.plotting.style import (
    SIZE,
    SMALL,
    add_legend,
    add_scale,
    literal,
    name_axes,
    new_axes,
    new_figure,
    widened,
)

_HEIGHT_MAP = LinearSegmentedColormap.from_list("height", HEIGHT_COLOURS)
_LEVELS = np.linspace(0, 1, BANDS + 1)
_START = {"marker": "o", "ms": 10, "mfc": "white", "mec": INK, "mew": 1.6, "ls": ""}
_MINIMUM = {"marker": "*", "ms": 13, "mfc": "white", "mec": INK, "mew": 1.0, "ls": ""}
_ZERO = {"color": MUTED, "lw": 0.8, "ls": ":", "zorder": 1.5}
_ZERO_LABEL = {"color": MUTED, "size": SMALL, "va": "bottom"}
_SHADE = to_rgba(INFEASIBLE, 0.35)
_SHADOW = np.array([0.3, 0.24, 0.16])  # A bluish one.
_LABEL = 36  # Characters.


def draw_paths(scene: Scene, ax: Axes | None, legend: bool = True) -> Axes:
    """Draw the paths on the contours, or on the curve of a function of one variable."""
    ax = scene_axes(scene, ax)
    draw_background(scene, ax)
    for i in scene.order:
        draw_polyline(scene.polylines[i], ax)
    draw_start_and_minima(scene, ax)
    if legend:
        add_key(scene, ax)
    return ax


def scene_axes(scene: Scene, ax: Axes | None = None) -> Axes:
    lines = (
        line for polyline in scene.polylines for line in (polyline.label[:_LABEL], polyline.outcome)
    )
    return new_axes(ax, widened(SIZE, lines), grid=scene.is_curve)


def draw_background(scene: Scene, ax: Axes) -> None:
    """Draw all but the paths, and fix the limits."""
    x, y = scene.x, scene.y
    ax.set(xlim=scene.window[0], ylim=scene.window[1])
    name_axes(ax, scene.title, *scene.names)
    ax.locator_params(nbins=6)
    if scene.is_curve:
        ax.plot(x, scene.values[0], color=CONTOUR, lw=2.2)
        if scene.violation is not None:
            across = ax.get_xaxis_transform()
            ax.fill_between(x, 0, 1, scene.violation[0] > 0, fc=_SHADE, transform=across)
        return
    if scene.is_to_scale:
        ax.set_aspect("equal")
    ax.set_facecolor(UNDEFINED)
    heights = np.clip(scene.heights, -1, 2)
    if np.isfinite(heights).any():
        ax.contourf(
            x, y, heights, [-2, *_LEVELS[1:-1], 3], colors=_HEIGHT_MAP(_LEVELS[:-1] + 0.5 / BANDS)
        )
        if np.nanmax(heights) > np.nanmin(heights):
            ax.contour(x, y, heights, _LEVELS[1:-1], colors=CONTOUR, linewidths=0.45, alpha=0.6)
    if scene.violation is not None:
        ax.contourf(x, y, scene.violation, [0, np.inf], colors=[_SHADE])
    for field, dashes in [
        (scene.violation, "solid"),
        *((off, "dashed") for off in scene.equalities),
    ]:
        if field is not None and (field < 0).any() and (field > 0).any():
            ax.contour(x, y, field, [0], colors=INFEASIBLE, linewidths=1.3, linestyles=dashes)


def draw_polyline(polyline: Polyline, ax: Axes) -> tuple[Line2D, Line2D]:
    """Draw a path, and return its line and the marker at its end."""
    (line,) = ax.plot(*polyline.points.T, **_line_style(polyline), zorder=3)
    (end,) = ax.plot(*polyline.points[-1:].T, **_end_marker_style(polyline), zorder=4)
    return line, end


def draw_start_and_minima(scene: Scene, ax: Axes) -> list[Line2D]:
    return ax.plot(*scene.start.T, **_START, zorder=3.5) + ax.plot(
        *scene.minima.T, **_MINIMUM, zorder=5
    )


def add_key(scene: Scene, ax: Axes, with_scale: bool = True) -> None:
    """Add the scale of the contours, and a legend."""
    handles: list[Any] = [Line2D([], [], **_line_style(polyline)) for polyline in scene.polylines]
    between = "\n" if len(scene.polylines) <= 7 else ": "
    labels = [
        f"{literal(polyline.label, _LABEL)}{between}{polyline.outcome}"
        for polyline in scene.polylines
    ]
    others = {
        "start": scene.contains(scene.start).any() and Line2D([], [], **_START),
        "known minimum": scene.contains(scene.minima).any() and Line2D([], [], **_MINIMUM),
        "not allowed": scene.violation is not None and Patch(fc=_SHADE),
        "equality": bool(scene.equalities)
        and ax.name != "3d"
        and Line2D([], [], color=INFEASIBLE, ls="--"),
    }
    shown = {label: handle for label, handle in others.items() if handle}
    if with_scale and not scene.is_curve:
        _add_scale(scene, ax)
    add_legend(ax, [*handles, *shown.values()], [*labels, *shown])


def draw_surface(scene: Scene, ax: Any, legend: bool = True) -> Any:
    """Draw the paths on the surface, whose height has the scale of the contours."""
    if scene.is_curve:
        raise ValueError("A function of one variable has no surface. Its paths lie on a curve.")
    if ax is None:
        ax = new_figure((8.4, 5.8)).add_subplot(projection="3d")
    elif getattr(ax, "name", "") != "3d":
        raise TypeError("A surface needs 3-D axes, as from `figure.add_subplot(projection='3d')`.")
    ax.computed_zorder = False  # Matplotlib would hide whole paths behind the surface.
    colours, scene = _hillshaded(scene), scene.for_surface()
    heights = np.clip(scene.heights, 0, 1)
    if scene.violation is not None:
        colours[scene.violation > 0] += _SHADE[3] * (_SHADE[:3] - colours[scene.violation > 0])
    x, y = np.meshgrid(scene.x, scene.y)
    if np.isfinite(heights).any():
        ax.plot_surface(
            *(x, y, heights),
            facecolors=colours,
            shade=False,
            rcount=180,
            ccount=180,
            linewidth=0.3,
            rasterized=True,
        )
    for polyline in (scene.polylines[i] for i in scene.order):
        line, _ = scene.on_surface(polyline)
        ax.plot(*line.T, **_line_style(polyline) | {"marker": ""}, zorder=3)
        dots = scene.lifted(polyline.points)
        ax.plot(*dots[-1:].T, **_end_marker_style(polyline), zorder=4)
        if polyline.is_dotted:
            ax.plot(*dots.T, **_line_style(polyline) | {"ls": "", "path_effects": []}, zorder=3)
    ax.plot(*scene.lifted(scene.start).T, **_START, zorder=3.5)
    ax.plot(*scene.lifted(scene.minima).T, **_MINIMUM, zorder=5)
    ax.set(xlim=scene.window[0], ylim=scene.window[1], zlim=(0, 1))
    ax.set_zticks(*scene.scale.ticks(4))
    name_axes(ax, scene.title, *scene.names)
    ax.set_zlabel("value", color=INK, labelpad=6)
    ax.view_init(elev=52, azim=-72)
    ax.set_box_aspect((1, 1, 0.45), zoom=0.98)
    ax.tick_params(labelsize=SMALL - 1, labelcolor=MUTED, color=RULE)
    for axis in (ax.xaxis, ax.yaxis, ax.zaxis):
        axis.set_pane_color("white", 0)
        axis.line.set_color(MUTED)
    ax.locator_params(axis="x", nbins=5)
    ax.locator_params(axis="y", nbins=5)
    ax.grid(False)
    if legend:
        add_key(scene, ax, with_scale=False)
        ax.get_legend().set_bbox_to_anchor((1.08, 0.95))
    return ax


def draw_chart(chart: Chart, ax: Axes | None, legend: bool = True, steps: bool = False) -> Axes:
    """Draw curves, as staircases if `steps`."""
    ax = new_axes(ax, widened((7.6, 4.4), (curve.label for curve in chart.curves)))
    across, up = chart.x, chart.y
    ax.set_xscale("log" if across.is_log else "linear")
    ax.set_yscale("log" if up.is_log else "linear")
    ax.set(xlim=across.limits, ylim=up.limits)
    name_axes(ax, chart.title, across.name, up.name)
    if across.is_count and not across.is_log:
        ax.locator_params(axis="x", integer=True, nbins=7)
    lines = []
    for curve in chart.curves:
        look: dict[str, Any] = {"lw": 1.1, "ls": (0, (4, 2))} if curve.is_theory else {"lw": 1.7}
        if steps:
            look["drawstyle"] = "steps-post"
        if curve.marker:  # Open, so that those in one place do not hide each other.
            look |= {"marker": curve.marker, "mfc": "none", "mew": 1.4, "markevery": [-1]}
        lines += ax.plot(across.placed(curve.x), up.placed(curve.y), color=curve.colour, **look)
    if across.zero is not None:
        ax.vlines(across.zero, *up.limits, **_ZERO)
        ax.annotate(" 0", (across.zero, 0.5), xycoords=ax.get_xaxis_transform(), **_ZERO_LABEL)
    if up.zero is not None:
        ax.hlines(up.zero, *across.limits, **_ZERO)
        ax.annotate("0", (0.98, up.zero), xycoords=ax.get_yaxis_transform(), **_ZERO_LABEL)
    if legend and lines:
        add_legend(ax, lines, [literal(curve.label, _LABEL + 12) for curve in chart.curves])
    return ax


def _line_style(polyline: Polyline) -> dict[str, Any]:
    halo = withStroke(linewidth=2.6, foreground="white", alpha=0.65)
    return {
        "color": polyline.colour,
        "lw": 1.5,
        "marker": polyline.marker if polyline.is_dotted else "",
        "ms": 3.4,
        "solid_joinstyle": "round",
        "path_effects": [halo],
    }


def _end_marker_style(polyline: Polyline) -> dict[str, Any]:
    return {"marker": polyline.marker, "ms": 7.5, "mfc": polyline.colour, "mec": "white", "ls": ""}


def _hillshaded(scene: Scene) -> Any:
    """Return the colours of the map's contours, with a light from one side."""
    bands = _HEIGHT_MAP.resampled(BANDS)(np.nan_to_num(scene.heights, nan=1.0))[..., :3]
    heights = np.nan_to_num(np.clip(scene.for_surface().heights, 0, 1), nan=1.0)
    cell = 2 / len(heights)
    shadow = 1 - LightSource(azdeg=240, altdeg=60).hillshade(heights, dx=cell, dy=cell)
    return bands * (1 - shadow[..., None] * _SHADOW)


def _add_scale(scene: Scene, ax: Axes) -> None:
    colours = ScalarMappable(Normalize(0, 1), _HEIGHT_MAP.resampled(BANDS))
    heights, labels = scene.scale.ticks()
    add_scale(ax, colours, "value").set_ticks(heights, labels=labels)
