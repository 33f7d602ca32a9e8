"""`talweg train`."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from talweg.cli.command import Status
from talweg.cli.output import console, show_fields, show_json
from talweg.cli.readers import read_method, read_options
from talweg.cli.study import studying
from talweg.cli.task import JsonOption

if TYPE_CHECKING:
    from talweg.learn.model import Model
    from talweg.learn.result import Training

TableArgument = Annotated[
    str, typer.Argument(metavar="FILE", help="CSV, TSV, text or xlsx; - for standard input.")
]
SheetOption = Annotated[str | None, typer.Option(metavar="NAME", help="In an xlsx file.")]

_FEWEST_ROWS = 10
_LEVELS, _CURVE_WIDTH = "▁▂▃▄▅▆▇█", 50


def train(
    data: TableArgument,
    target: Annotated[str, typer.Option(metavar="COLUMN", help="What to predict.")],
    hidden: Annotated[
        str, typer.Option(metavar="SIZES", help="Of the hidden layers, as 64,32. 0 for none.")
    ] = "64",
    activation: Annotated[
        str, typer.Option(metavar="NAME", help="relu, tanh, logistic or identity.")
    ] = "relu",
    task: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="classify or regress. By default, text and a few whole numbers are classes.",
        ),
    ] = None,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Not a feature. May be repeated.")
    ] = None,
    method: Annotated[
        str, typer.Option(metavar="NAME", help="As l-bfgs or nesterov:lr=0.01.")
    ] = "adam:lr=0.003",
    epochs: Annotated[int, typer.Option(metavar="N", help="The most passes over the data.")] = 500,
    batch_size: Annotated[
        int | None, typer.Option(metavar="N", help="Rows in a step. By default 32.")
    ] = None,
    holdout: Annotated[
        float, typer.Option(metavar="SHARE", help="Of the rows, kept apart for the score.")
    ] = 0.2,
    seed: Annotated[int, typer.Option(metavar="N", help="For the split, start and order.")] = 0,
    option: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="Any other option of talweg.train, as patience=5."),
    ] = None,
    sheet: SheetOption = None,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Keep the model, for 'talweg predict'.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the curves: .png, .svg or .pdf.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Train a small network to predict one column of a table from the others.

    For example: talweg train data.csv --target label --hidden 64 --save model.npz

    Exits with 0 on success, 1 without it and 2 on bad input.
    """
    import numpy as np

    from talweg.cli import variables
    from talweg.cli.tables import read_table
    from talweg.learn.model import fit_model
    from talweg.learn.network import ACTIVATIONS
    from talweg.methods.options import FRACTION, one_of, whole

    check_outputs({"--save": save, "--plot": plot}, [data])
    name, options = read_method(method)
    options |= {"method": name, "epochs": epochs, "batch_size": batch_size}
    for text in option or ():
        options |= read_options(text, "--option")
    sizes, activation = _read_sizes(hidden), one_of(*ACTIVATIONS).check("activation", activation)
    task = task and one_of("classify", "regress").check("task", task)
    table = read_table(data, " ".join([target, *(ignore or ())]), sheet)
    goal = variables.choose_target(table, target, task)
    features, useless = variables.choose_features(table, goal.name, ignore or ())
    values = variables.read_values(table, [*features, goal])
    is_complete = ~(np.isnan(values).any(axis=1) | variables.is_summary(table))
    random = np.random.default_rng(whole(0).check("seed", seed))
    rows = random.permutation(values[is_complete])
    held = math.ceil(FRACTION.check("holdout", holdout) * len(rows))
    if len(rows) - held < _FEWEST_ROWS:
        gaps = np.isnan(values).sum(axis=0)
        worst = [*features, goal][gaps.argmax()].name
        raise ValueError(
            f"{table.source} leaves {len(rows) - held} complete rows to train on, and at least "
            f"{_FEWEST_ROWS} are needed."
            + f" The column {worst!r} has most gaps."
            * bool(gaps.any())
        )
    with studying(as_json):
        model, result = fit_model(features, goal, rows[held:], sizes, activation, seed, options)
    facts = {"version": 1, "success": result.success, "verdict": result.verdict}
    facts |= {"message": result.message, "method": result.method, "epochs": result.epochs}
    facts |= {"target": goal.name, "classes": goal.categories or None}
    facts |= {"features": [feature.name for feature in features], "unused_columns": useless}
    facts |= {"training_rows": len(rows) - held, "held_out_rows": held}
    facts |= {"omitted_rows": table.rows[~is_complete].tolist()}
    facts |= {"score": model.score(rows[:held])}
    _show(facts, model, result, as_json)
    _write(model, result, save, plot)
    raise typer.Exit(Status.SUCCESS if result.success else Status.NO_SUCCESS)


def check_outputs(outputs: dict[str, Path | None], inputs: Sequence[str]) -> None:
    """Raise now any error that writing would raise, and refuse to overwrite an input."""
    from talweg.files import check_destination

    taken = [Path(name).expanduser().resolve() for name in inputs]
    for option, path in ((option, path) for option, path in outputs.items() if path is not None):
        if option == "--plot" and path.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise ValueError(
                f"--plot: the name must end in .png, .svg or .pdf, unlike {path.name!r}."
            )
        if (target := check_destination(path)) in taken:
            raise ValueError(f"{option} would overwrite {path}, which this command uses too.")
        taken.append(target)


def _read_sizes(text: str) -> list[int]:
    items = [item.strip() for item in text.split(",")]
    if items == ["0"]:
        return []
    if not all(item.isdecimal() and 0 < int(item) <= 10_000 for item in items):
        raise ValueError(f"--hidden takes sizes from 1 to 10000, as 64,32, or 0; not {text!r:.60}.")
    return [int(item) for item in items]


def _show(facts: dict[str, Any], model: "Model", result: "Training", as_json: bool) -> None:
    from talweg.cli.variables import name_rows
    from talweg.lab.table import one_line
    from talweg.solve.result import plain_data

    curves = {"loss": result.history.loss, "validation_loss": result.history.validation_loss}
    if as_json:
        show_json(plain_data(facts | curves))
        return
    score, classes = facts["score"], model.target.categories
    if classes:
        kind = f"one of {len(classes)} classes"
        said = f"accuracy {score['accuracy']:.1%}; the commonest class has {score['baseline']:.1%}"
    else:
        kind, said = "a number", f"R² {score['r2']:.4f}, root mean square error {score['rmse']:.4g}"
    sizes = [len(model.layers[0][0]), *(len(biases) for _, biases in model.layers)]
    fields = [
        ("target", f"{model.target.name}, {kind}"),
        ("network", f"{'-'.join(map(str, sizes))}, from {len(model.features)} columns"),
        ("not used", ", ".join(facts["unused_columns"])),
        (
            "left out",
            facts["omitted_rows"] and f"{name_rows(facts['omitted_rows'])}, for gaps or totals",
        ),
        ("training", f"{result.method} on {facts['training_rows']:,} rows. {result.message}"),
        *((name.replace("_", " "), _sketch(curve)) for name, curve in curves.items()),
        ("held out", f"{facts['held_out_rows']:,} rows: {said}"),
    ]
    show_fields((label, one_line(text)) for label, text in fields if text)


def _sketch(curve: Any) -> str:
    """Return a learning curve in one line, on a logarithmic scale."""
    import numpy as np

    if curve is None or not len(curve) or not np.isfinite(curve).all():
        return ""
    parts = np.array_split(np.log(np.maximum(curve, 1e-30)), min(len(curve), _CURVE_WIDTH))
    heights = np.array([part.mean() for part in parts])
    levels = np.interp(heights, [heights.min(), heights.max()], [0, len(_LEVELS) - 1])
    bars = "".join(_LEVELS[round(level)] for level in levels)
    return (
        f"{curve[0]:.3g} {bars if console().encoding.startswith('utf') else 'to'} {curve[-1]:.3g}"
    )


def _write(model: "Model", result: "Training", save: Path | None, plot: Path | None) -> None:
    terminal = console(stderr=True)
    if plot is not None:
        from talweg.lab.learning import plot_training
        from talweg.lab.style import off_screen, save_figure

        with off_screen():
            title = f"Learning {model.target.name} by {result.method}"
            save_figure(plot_training(result, title=title).figure, plot)
        terminal.print(f"Wrote {plot}", soft_wrap=True)
    if save is None:
        terminal.print("To keep the model, give --save model.npz.")
    elif result.success:
        model.save(save)
        terminal.print(f"Wrote {save}", soft_wrap=True)
    else:
        terminal.print(f"The training failed, so {save} was not written.", soft_wrap=True)
