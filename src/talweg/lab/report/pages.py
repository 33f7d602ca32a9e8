"""Reports: single HTML files that need no network.

Python prepares the data, and the modules in `page/script` draw them.
"""

from collections.abc import Mapping, Sequence
from html import escape
from string import Template
from typing import Any, NamedTuple

from talweg.graph.node import Unsupported
from talweg.lab.report.calls import call_templates, method_parts, shared_options
from talweg.lab.report.liveness import make_live
from talweg.lab.report.recording import recording
from talweg.lab.report.scripts import read_part, scripts
from talweg.lab.report.serialising import serialise
from talweg.lab.runs.benchmark import Benchmark
from talweg.lab.runs.timed_runs import TimedRun
from talweg.lab.views.convergence import Axis, Chart
from talweg.lab.views.table import Table
from talweg.plotting.colours import ON_DARK
from talweg.plotting.formatting import one_line
from talweg.progress import ProgressLog
from talweg.version import __version__


class Summary(NamedTuple):
    """The top of every report: a table with a colour for each row or none, and notes below."""

    title: str
    table: Table
    colours: Sequence[str]
    notes: Sequence[str]


def page(summary: Summary, body: str, script: str = "theme.js", data: Any = None) -> str:
    """Return a page with `summary` above `body`, in which the `script` draws `data`."""
    colours = [f"light-dark({c}, {ON_DARK.get(c, c)})" for c in summary.colours]
    return Template(read_part("report.html")).substitute(
        title=escape(one_line(summary.title)),
        style=read_part("report.css"),
        table=summary.table.to_html(colours),
        notes="".join(f'<p class="note">{escape(note)}</p>' for note in summary.notes),
        body=body,
        version=__version__,
        data=serialise(data and data | {"onDark": ON_DARK}),
        scripts=scripts(script),
    )


def comparison_page(
    summary: Summary, benchmark: Benchmark, runs: list[TimedRun], live: bool, progress: ProgressLog
) -> str:
    """Return the report of `runs`, which have their histories. It is `live` if it can be."""
    data = recording(benchmark, runs)
    shared = shared_options([run.solver for run in runs])
    data["entries"] = [
        _entry(run.label, run.colour)
        | {"hasOwnLabel": run.solver.has_own_label, "run": own}
        | {"method": method_parts(run.solver, shared)}
        for run, own in zip(runs, data.pop("runs"))
    ]
    data["call"] = call_templates(benchmark, shared)
    mode = "This page is a recording."
    try:
        if live:
            make_live(data, benchmark, runs, shared, progress)
    except Unsupported as reason:
        mode = f"This page is a recording. The function cannot run in it, because {reason}."
    projection = ""
    if note := data["plane"]["note"]:
        projection = (
            f"The paths are projected from {benchmark.size:,} variables on to {note} through the "
            "best point found. The contours show the values in that plane, and not those along a "
            "path. An open marker is an end that lies off the plane."
        )
    # For a reader that runs no scripts, as in a preview of mail.
    verdicts = "".join(
        f"<dt>{escape(run.label)}</dt><dd>{escape(run.result.message)}</dd>" for run in runs
    )
    body = Template(read_part("comparison.html")).substitute(
        verdicts=verdicts, projection=projection, mode=escape(mode)
    )
    return page(summary, body, "comparison.js", data)


def tournament_page(summary: Summary, table: Table, profiles: Mapping[str, Chart]) -> str:
    """Return the report with the `table` of all runs, and a profile for each measure of work."""
    body = Template(read_part("tournament.html")).substitute(table=table.to_html())
    curves = next(iter(profiles.values())).curves
    data = {
        "entries": [_entry(curve.label, curve.colour) for curve in curves],
        "profiles": {against: _chart(profile) for against, profile in profiles.items()},
    }
    return page(summary, body, "tournament.js", data)


def _entry(label: str, colour: str) -> dict[str, Any]:
    return {"label": one_line(label), "colour": colour}


def _chart(chart: Chart) -> dict[str, Any]:
    def axis(own: Axis) -> dict[str, Any]:
        return {"name": own.name, "limits": own.limits, "isLog": own.is_log}

    curves = [{"x": curve.x, "y": curve.y} for curve in chart.curves]
    return {"x": axis(chart.x), "y": axis(chart.y), "curves": curves}
