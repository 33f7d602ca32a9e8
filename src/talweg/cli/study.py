"""What `compare`, `sweep` and `basins` share: their options, their files and their output."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from talweg.cli.options import combine, option
from talweg.cli.output import bold, redirect_prints, show, show_json, show_note, show_table, wrapped
from talweg.cli.parsing import read_bounds, read_settings

if TYPE_CHECKING:
    from talweg.lab.studies.study import Study

OUT = option(
    "--out",
    "FILE",
    "A report (.html), a figure (.png, .svg, .pdf) or the table (.csv, .json, .md, .tex).",
    multiple=True,
)
STUDY_OPTIONS = combine(
    option("--box", "RANGES", "The plotted region: -2:2,-1:3, or -5:5 for all."),
    option("--slice variables", "NAMES", "The two variables to plot, as x1,x3."),
    option("--tol", "X", "The stopping tolerance. By default 1e-6.", type=float),
    option("--maxiter", "N", "Maximum iterations per run.", type=float),
    option("--option others", "NAME=VALUE", "An option for all runs, as maxtime=5.", multiple=True),
)


def read_study_options(
    box: str | None, variables: str | None, others: Sequence[str], **limits: float | None
) -> dict[str, Any]:
    """Return the `STUDY_OPTIONS` as the keywords of a study."""
    ranges = None if box is None else read_bounds([box], "--box")
    if isinstance(ranges, dict):
        raise ValueError("--box takes ranges in the order of the axes, without names: -2:2,-1:3.")
    return {
        "box": ranges,
        "variables": None if variables is None else [name.strip() for name in variables.split(",")],
        "options": read_settings(others, **limits),
        "progress": True,
    }


def check_files(kind: "type[Study]", paths: Sequence[str], figure: str | None = None) -> None:
    """Raise now any error that saving would raise after the work."""
    from talweg.lab.studies.study import is_picture

    for path in paths:
        kind.check_save(path, figure if is_picture(path) else None)
    if figure is not None and not any(map(is_picture, paths)):
        raise ValueError(f"--figure needs a file to draw in, as in --out {figure}.png.")


def finish(
    study: "Study",
    as_json: bool,
    paths: Sequence[str],
    report: Mapping[str, Any] = {},
    **drawing: Any,
) -> None:
    """Show `study` and save it.

    The `report` options go to HTML files, and those of `drawing` that are set to the pictures.
    """
    from talweg.lab.studies.study import is_picture

    if as_json:
        show_json(study.to_json())
    else:
        _show(study)
    drawing = {key: setting for key, setting in drawing.items() if setting is not None}
    for path in paths:
        with redirect_prints(as_json):
            is_report = path.lower().endswith(".html")
            study.save(path, **drawing if is_picture(path) else report if is_report else {})
        show_note(f"Wrote {path}")


def _show(study: "Study") -> None:
    from talweg.plotting.formatting import one_line

    show(f"{bold(one_line(study.title))}\n")
    show_table(study.overview.to_text())
    for note in study.notes:
        show("\n".join(["", *wrapped(one_line(note))]))
