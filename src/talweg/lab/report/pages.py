"""Reports: single HTML files that need no network.

Python prepares the scenes and charts, and `page/report.js` hands them to Plotly.
"""

from dataclasses import asdict
from html import escape
from importlib.resources import files
from string import Template
from typing import TYPE_CHECKING, Any

import numpy as np

from talweg.lab.report.serialising import serialise
from talweg.lab.studies.study import Study
from talweg.lab.views.convergence import WORK, Chart, convergence
from talweg.lab.views.relief import BANDS
from talweg.lab.views.scene import ZOOM, Scene, prepare
from talweg.plotting import colours
from talweg.plotting.formatting import one_line
from talweg.version import __version__

if TYPE_CHECKING:
    from talweg.lab.studies.comparison import Comparison
    from talweg.lab.studies.tournament import Tournament

# Plotly itself takes 4.7 MB. All methods share these numbers of points, to keep a file small.
_PATH_POINTS, _CURVE_POINTS = 4500, 4200
_MAIN_SIDE, _ZOOM_SIDE = 201, 101
_SYMBOLS = dict(
    zip(
        colours.MARKERS, ("circle", "square", "triangle-up", "diamond", "triangle-down", "pentagon")
    )
)


def page(study: Study, body: str, data: Any = None) -> str:
    """Return a page with the table of `study` above `body`, in which the script draws `data`."""
    scripts = ""
    if data is not None:
        from plotly.offline import get_plotlyjs

        palette = {name: getattr(colours, name.upper()) for name in ("ink", "muted", "rule")}
        palette |= {"contour": colours.CONTOUR, "forbidden": colours.FORBIDDEN}
        data = data | {"colours": palette, "ground": colours.GROUND, "bands": BANDS}
        scripts = (
            f'<script type="application/json" id="data">{serialise(data)}</script>\n'
            f"<script>{get_plotlyjs()}</script>\n<script>{_read('report.js')}</script>"
        )
    notes = getattr(study, "rules", study.notes)
    return Template(_read("report.html")).substitute(
        title=escape(one_line(study.title)),
        style=_read("report.css"),
        table=study.summary.to_html(study.colours),
        notes="".join(f'<p class="note">{escape(note)}</p>' for note in notes),
        body=body,
        version=__version__,
        scripts=scripts,
    )


def race_page(race: "Comparison") -> str:
    terrain, laps = race.terrain, race.recorded
    most = max(50, _PATH_POINTS // len(laps))
    whole = prepare(terrain, laps, side=_MAIN_SIDE, most=most)
    end = prepare(terrain, laps, side=_ZOOM_SIDE, most=most // 2, zoom=ZOOM)
    most = max(30, _CURVE_POINTS // len(laps))
    charts = {
        quantity: {
            against: _chart(convergence(terrain, laps, quantity, against, most=most))
            for against in WORK
        }
        for quantity in ("value", "gradient")
    }
    if terrain.constraints or not charts["gradient"]["iterations"]["curves"]:
        del charts["gradient"]  # At a constrained minimum, the gradient does not vanish.
    verdicts = "".join(
        f'<dt><span style="color:{lap.colour}">●</span> {escape(lap.label)}</dt>'
        f"<dd>{escape(lap.result.message)}</dd>"
        for lap in laps
    )
    where = f"The pictures show {whole.note} through the best point found. " if whole.note else ""
    body = Template(_read("race.html")).substitute(verdicts=verdicts, where=where)
    scenes = {"whole": _scene(whole, with_surface=not whole.is_curve), "end": _scene(end, False)}
    return page(race, body, {"scenes": scenes, "charts": charts, "moments": whole.moments})


def tournament_page(tournament: "Tournament") -> str:
    body = Template(_read("tournament.html")).substitute(table=tournament.table.to_html())
    profiles = {against: _chart(tournament.profile(against)) for against in WORK}
    return page(tournament, body, {"charts": {"profile": profiles}})


def _scene(scene: Scene, with_surface: bool) -> dict[str, Any]:
    tracks, gentle = [], scene.for_surface()
    for track in scene.tracks:
        line = None
        if with_surface:
            draped, steps = gentle.on_surface(track)
            # In the unit square, as single precision and Plotly's WebGL need it.
            draped[:, :2] = (draped[:, :2] - scene.window[:, 0]) / np.diff(scene.window).ravel()
            line = {"xyz": list(draped.T.astype(np.float32)), "steps": steps}
        tracks.append(
            {
                "label": _text(track.label),
                "colour": track.colour,
                "symbol": _SYMBOLS[track.marker],
                "dotted": track.is_dotted,
                "x": track.points[:, 0],
                "y": track.points[:, 1],
                "steps": track.steps,
                "draped": line,
            }
        )
    limits = [field for field in (scene.beyond, *scene.equalities) if field is not None]
    stride = 2 if len(limits) > 1 and not scene.is_curve else 1
    coarse = [
        np.clip(field[::stride, ::stride], -1e30, 1e30).astype(np.float32) for field in limits
    ]
    return {
        "names": list(map(_text, scene.names)),
        "window": scene.window,
        "toScale": scene.is_to_scale,
        "x": scene.x,
        "y": scene.y,
        "curve": scene.values[0] if scene.is_curve else None,
        "values": None if scene.is_curve else scene.values,
        "relief": asdict(scene.relief),
        "ticks": scene.relief.ticks(),
        "surface": {"relief": asdict(gentle.relief), "ticks": gentle.relief.ticks(4)},
        "stride": stride,
        "beyond": None if scene.beyond is None else coarse.pop(0),
        "equalities": coarse,
        "start": list(scene.start.T),
        "minima": list(scene.minima.T),
        "tracks": tracks,
        "order": scene.order,
    }


def _chart(chart: Chart) -> dict[str, Any]:
    data = asdict(chart)
    for curve in data["curves"]:
        curve |= {"label": _text(curve["label"]), "marker": _SYMBOLS.get(curve["marker"])}
    return data


def _text(text: str) -> str:
    """Return users' text as Plotly will show it unchanged: it reads tags, and %{...} in hovers."""
    text = one_line(text if len(text) <= 48 else text[:47] + "…")
    return escape(text, quote=False).replace("%", "&#37;").replace("$", "&#36;")


def _read(name: str) -> str:
    return files("talweg.lab.report").joinpath("page", name).read_text("utf-8")
