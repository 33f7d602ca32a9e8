"""The figures of profiles and of joint confidence regions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from talweg.native.kernel import Floats
from talweg.plotting.colours import INK, MUTED
from talweg.plotting.style import SMALL, figure_of, name_axes, new_axes, new_figure

_COLOUR = "#0072B2"
_COLUMNS = 3


class ProfileCurve(NamedTuple):
    """The deviance along a parameter, its parabola from the standard error, and the interval."""

    name: str
    values: Floats
    deviances: Floats
    parabola: Floats
    limits: Floats


def plot_profiles(
    curves: Sequence[ProfileCurve], threshold: float, level: float, ax: Axes | None
) -> Figure:
    """Draw a panel for each curve, or the only one into `ax`."""
    if ax is None:
        columns, rows = min(len(curves), _COLUMNS), -(-len(curves) // _COLUMNS)
        figure = new_figure((1.2 + 3.2 * columns, 0.6 + 2.8 * rows))
        panels = [figure.add_subplot(rows, columns, k + 1) for k in range(len(curves))]
    elif len(curves) > 1:
        raise ValueError("One ax holds one profile: name its parameter.")
    else:
        panels = [ax]
    for k, (panel, curve) in enumerate(zip(map(new_axes, panels), curves)):
        panel.plot(curve.values, curve.deviances, color=_COLOUR, label="profile")
        panel.plot(curve.values, curve.parabola, "--", color=MUTED, label="standard error")
        panel.axhline(threshold, color=INK, linewidth=0.8, label=f"{100 * level:g}% level")
        ends = np.clip(curve.limits, curve.values[0], curve.values[-1])
        panel.axvspan(*ends, color=_COLOUR, alpha=0.12, linewidth=0)
        panel.set_ylim(0, 2 * threshold)
        panel.locator_params("x", nbins=4)
        name_axes(panel, "", curve.name, "rise in deviance" * (k % _COLUMNS == 0))
    panels[0].legend(frameon=False, fontsize=SMALL, labelcolor=INK, loc="upper center")
    return figure_of(panels[0])


def plot_regions(
    regions: dict[float, Floats], best: Sequence[float], names: Sequence[str], ax: Axes | None
) -> Figure:
    """Draw the closed curve of each confidence level around the `best` point."""
    ax = new_axes(ax, (6.4, 5.2))
    for k, (level, points) in enumerate(sorted(regions.items())):
        ax.fill(*points.T, color=_COLOUR, alpha=0.15, linewidth=0)
        style = ("-", "--", ":")[k % 3]
        ax.plot(*points.T, style, color=_COLOUR, label=f"{100 * level:g}% region")
    ax.plot(*best, "o", color=INK, markersize=4, label="fit")
    ax.legend(frameon=False, fontsize=SMALL, labelcolor=INK)
    name_axes(ax, "", *names)
    return figure_of(ax)
