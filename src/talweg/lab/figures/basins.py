"""The map of basins of attraction."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgb
from matplotlib.patches import Patch

from talweg.lab.plane import has_equal_aspect
from talweg.lab.views.maps import BasinMap
from talweg.plotting.colours import INK, RULE
from talweg.plotting.style import add_legend, add_scale, name_axes, new_axes

_MOST_MARKED = 300
_OUTSIDE = "#ffffff"


def draw_basins(basins: BasinMap, ax: Axes | None, legend: bool) -> Axes:
    ax = new_axes(ax, grid=False)
    name_axes(ax, basins.title, *basins.names)
    labels, found, number = basins.labels, basins.labels >= 0, len(basins.values)
    is_by_value = number > 0 and not basins.colours
    by_value = ScalarMappable(Normalize(), colormaps["viridis"])
    if is_by_value:
        hues = by_value.to_rgba(basins.values)[:, :3]
    else:
        hues = np.reshape([to_rgb(colour) for colour in basins.colours], (-1, 3))
    image = np.full((*labels.shape, 3), to_rgb(_OUTSIDE))
    if number:
        # Shading would pass for a change in value.
        plain = hues[labels[found]]
        image[found] = plain if is_by_value else _shaded(plain, basins.iterations[found])
    for colour, mask in basins.failures:
        image[mask] = to_rgb(colour)
    aspect = "equal" if has_equal_aspect(basins.window) else "auto"
    ax.imshow(image, origin="lower", extent=tuple(basins.window.ravel()), aspect=aspect)
    if number <= _MOST_MARKED:
        look = {"ms": 3 if is_by_value else 7, "mew": 0.5 if is_by_value else 1.3, "ls": ""}
        ax.plot(*basins.minima.T, "o", mfc="white", mec=INK, **look)
    ax.set(xlim=basins.window[0], ylim=basins.window[1])
    if legend:
        if is_by_value:
            add_scale(ax, by_value, "value reached")
        _add_legend(basins, ax)
    return ax


def _shaded(colours: Any, steps: Any) -> Any:
    """Return `colours`, paler for few steps and darker for many."""
    effort = np.log1p(steps)
    low, high = np.quantile(effort, [0.002, 0.998])
    share = np.clip((effort - low) / (high - low), 0, 1) if high > low else np.full(len(steps), 0.5)
    white, black = np.maximum(0.6 - share, 0)[:, None], np.maximum(share - 0.6, 0)[:, None]
    return (colours + white * (1 - colours)) * (1 - 1.2 * black)


def _add_legend(basins: BasinMap, ax: Axes) -> None:
    entries = [(Patch(fc=colour, ec=RULE), text) for colour, text in basins.legend]
    if basins.has_infeasible_starts:
        entries.append((Patch(fc=_OUTSIDE, ec=RULE), "not allowed"))
    if basins.colours:
        entries.append((Patch(visible=False), "darker: more steps"))
    if entries:
        add_legend(ax, *zip(*entries))
