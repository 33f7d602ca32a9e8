"""The paths of a comparison, replayed as an animated GIF."""

from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

from talweg.files import FilePath, replacing
from talweg.lab.figures.drawing import (
    add_key,
    draw_background,
    draw_polyline,
    draw_start_and_minima,
    scene_axes,
)
from talweg.lab.views.scene import Scene
from talweg.plotting.colours import INK
from talweg.plotting.style import RENDERING, off_screen

_DPI = 100
_EXACT = 64
_MILLISECONDS, _LAST_MILLISECONDS = 7000, 2500  # For the replay, and for a look at its end.


def save_animation(scene: Scene, path: FilePath) -> None:
    """Write a GIF whose clock runs ever faster, so that quick and slow methods are both seen."""
    with RENDERING:
        frames = _frames(scene)
    # One palette for all frames keeps colours from flickering, and lets each store only changes.
    # The large areas keep their exact colours, and the rest of the palette covers the others.
    counts: list[Any] = sorted(frames[-1].getcolors(2**24) or [], reverse=True)
    common = [channel for _, colour in counts[:_EXACT] for channel in colour]
    palette = frames[-1].quantize(255 - _EXACT, Image.Quantize.MAXCOVERAGE)
    entries = np.reshape(common + (palette.getpalette() or [])[: 3 * (255 - _EXACT)], (-1, 3))
    entries[entries.min(axis=1) >= 245] = 255  # Pillow would take one of these for white.
    palette.putpalette(entries.ravel().tolist())
    first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    pauses = [min(500, _MILLISECONDS // len(frames))] * len(rest) + [_LAST_MILLISECONDS]
    with replacing(path) as file:
        first.save(file, "GIF", save_all=True, append_images=rest, duration=pauses, loop=0)


def _frames(scene: Scene) -> list[Image.Image]:
    with off_screen():
        ax = scene_axes(scene)
    draw_background(scene, ax)
    add_key(scene, ax)
    figure = ax.figure
    figure.set(dpi=_DPI, facecolor="white")
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    background = canvas.copy_from_bbox(figure.bbox)
    left, bottom, right, top = map(int, _DPI * figure.get_tightbbox().padded(0.1).extents)
    width, height = canvas.get_width_height()
    crop = (max(left, 0), max(height - top, 0), min(right, width), min(height - bottom, height))

    drawn = [(scene.polylines[i], *draw_polyline(scene.polylines[i], ax)) for i in scene.order]
    plate = {"facecolor": "white", "edgecolor": "none", "alpha": 0.85, "boxstyle": "round"}
    clock = ax.text(0.025, 0.97, "", transform=ax.transAxes, va="top", color=INK, bbox=plate)
    artists = [line for _, *lines in drawn for line in lines] + draw_start_and_minima(scene, ax)
    artists.sort(key=lambda artist: artist.zorder)
    frames = []
    for step in scene.frames:
        for polyline, line, head in drawn:
            reached = polyline.points[: polyline.until(step)]
            line.set_data(*reached.T)
            head.set_data(*reached[-1:].T)
        clock.set_text(f"step {step:,}")
        canvas.restore_region(background)
        for artist in (*artists, clock):
            ax.draw_artist(artist)
        frames.append(Image.fromarray(np.asarray(canvas.buffer_rgba())).crop(crop).convert("RGB"))
    return frames
