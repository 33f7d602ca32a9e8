"""Reports: single HTML files that need no network.

Python prepares the scenes and charts, and `page/report.js` hands them to Plotly.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from html import escape
from importlib.resources import files
from string import Template
from typing import Any, NamedTuple

import numpy as np

from talweg.lab.report.serialising import serialise
from talweg.lab.runs.benchmark import Benchmark
from talweg.lab.runs.timed_runs import TimedRun
from talweg.lab.views.convergence import WORK, Chart, convergence
from talweg.lab.views.height_scale import BANDS
from talweg.lab.views.scene import ZOOM, Scene, build_scene
from talweg.lab.views.table import Table
from talweg.plotting import colours
from talweg.plotting.formatting import one_line, shortened
from talweg.version import __version__

# Plotly itself takes 4.7 MB. All methods share these numbers of points, to keep a file small.
_PATH_POINTS, _CURVE_POINTS = 4500, 4200
_MAIN_SIDE, _ZOOM_SIDE = 201, 101
_SYMBOLS = dict(
    zip(
        colours.MARKERS, ("circle", "square", "triangle-up", "diamond", "triangle-down", "pentagon")
    )
)


class Summary(NamedTuple):
    """The top of every report: a table with a colour for each row or none, and notes below."""

    title: str
    table: Table
    colours: Sequence[str]
    notes: Sequence[str]


def page(summary: Summary, body: str, data: Any = None) -> str:
    """Return a page with `summary` above `body`, in which the script draws `data`."""
    scripts = ""
    if data is not None:
        from plotly.offline import get_plotlyjs

        names = ("ink", "muted", "rule", "contour", "infeasible", "undefined")
        palette = {name: getattr(colours, name.upper()) for name in names}
        data = data | {"colours": palette, "heightColours": colours.HEIGHT_COLOURS, "bands": BANDS}
        scripts = (
            f'<script type="application/json" id="data">{serialise(data)}</script>\n'
            f"<script>{get_plotlyjs()}</script>\n<script>{_read('report.js')}</script>"
        )
    return Template(_read("report.html")).substitute(
        title=escape(one_line(summary.title)),
        style=_read("report.css"),
        table=summary.table.to_html(summary.colours),
        notes="".join(f'<p class="note">{escape(note)}</p>' for note in summary.notes),
        body=body,
        version=__version__,
        scripts=scripts,
    )


def comparison_page(summary: Summary, benchmark: Benchmark, runs: list[TimedRun]) -> str:
    """Return the report of `runs`, which have their histories."""
    most = max(50, _PATH_POINTS // len(runs))
    whole = build_scene(benchmark, runs, side=_MAIN_SIDE, most=most)
    end = build_scene(benchmark, runs, side=_ZOOM_SIDE, most=most // 2, zoom=ZOOM)
    most = max(30, _CURVE_POINTS // len(runs))
    charts = {
        quantity: {
            against: _chart(convergence(benchmark, runs, quantity, against, most=most))
            for against in WORK
        }
        for quantity in ("value", "gradient")
    }
    if benchmark.constraints or not charts["gradient"]["iterations"]["curves"]:
        del charts["gradient"]  # At a constrained minimum, the gradient does not vanish.
    verdicts = "".join(
        f'<dt><span style="color:{run.colour}">●</span> {escape(run.label)}</dt>'
        f"<dd>{escape(run.result.message)}</dd>"
        for run in runs
    )
    where = f"The pictures show {whole.note} through the best point found. " if whole.note else ""
    body = Template(_read("comparison.html")).substitute(verdicts=verdicts, where=where)
    scenes = {"whole": _scene(whole, with_surface=not whole.is_curve), "end": _scene(end, False)}
    return page(summary, body, {"scenes": scenes, "charts": charts, "frames": whole.frames})


def tournament_page(summary: Summary, table: Table, profiles: Mapping[str, Chart]) -> str:
    """Return the report with the `table` of all runs, and a profile for each measure of work."""
    body = Template(_read("tournament.html")).substitute(table=table.to_html())
    charts = {against: _chart(profile) for against, profile in profiles.items()}
    return page(summary, body, {"charts": {"profile": charts}})


def _scene(scene: Scene, with_surface: bool) -> dict[str, Any]:
    polylines, gentle = [], scene.for_surface()
    for polyline in scene.polylines:
        line = None
        if with_surface:
            lifted, steps = gentle.on_surface(polyline)
            # In the unit square, as single precision and Plotly's WebGL need it.
            lifted[:, :2] = (lifted[:, :2] - scene.window[:, 0]) / np.diff(scene.window).ravel()
            line = {"xyz": list(lifted.T.astype(np.float32)), "steps": steps}
        polylines.append(
            {
                "label": _text(polyline.label),
                "colour": polyline.colour,
                "symbol": _SYMBOLS[polyline.marker],
                "dotted": polyline.is_dotted,
                "x": polyline.points[:, 0],
                "y": polyline.points[:, 1],
                "steps": polyline.steps,
                "lifted": line,
            }
        )
    limits = [field for field in (scene.violation, *scene.equalities) if field is not None]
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
        "scale": asdict(scene.scale),
        "ticks": scene.scale.ticks(),
        "surface": {"scale": asdict(gentle.scale), "ticks": gentle.scale.ticks(4)},
        "stride": stride,
        "violation": None if scene.violation is None else coarse.pop(0),
        "equalities": coarse,
        "start": list(scene.start.T),
        "minima": list(scene.minima.T),
        "polylines": polylines,
        "order": scene.order,
    }


def _chart(chart: Chart) -> dict[str, Any]:
    data = asdict(chart)
    for curve in data["curves"]:
        curve |= {"label": _text(curve["label"]), "marker": _SYMBOLS.get(curve["marker"])}
    return data


def _text(text: str) -> str:
    """Return users' text as Plotly will show it unchanged: it reads tags, and %{...} in hovers."""
    return escape(shortened(text, 48), quote=False).replace("%", "&#37;").replace("$", "&#36;")


def _read(name: str) -> str:
    return files("talweg.lab.report").joinpath("page", name).read_text("utf-8")
