"""`talweg train`."""

import math
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from talweg.cli.command import Command, exit_with
from talweg.cli.destinations import check_outputs
from talweg.cli.options import FILE_HELP, JSON, TABLE, option
from talweg.cli.output import show_fields, show_json, show_note
from talweg.cli.parsing import read_method, read_settings

if TYPE_CHECKING:
    from talweg.learn.model import SavedModel
    from talweg.learn.result import Training

_FEWEST_ROWS = 10
_LEVELS, _CURVE_WIDTH = "▁▂▃▄▅▆▇█", 40


@click.command(cls=Command, epilog=FILE_HELP)
@click.argument("file")
@option("--target", "COLUMN", "The column to predict.", required=True)
@option("--hidden", "SIZES", "Hidden layer sizes, as 64,32. 0 for none.", default="64")
@option("--activation", "NAME", "relu, tanh, logistic or identity.", default="relu")
@option(
    "--task", "NAME", "classify or regress. By default, text and a few whole numbers are classes."
)
@option("--ignore", "COLUMN", "A column that is no feature.", multiple=True)
@option(
    "--method", "NAME", "The optimiser, as l-bfgs or nesterov:lr=0.01.", default="adam:lr=0.003"
)
@option("--epochs", "N", "Maximum number of epochs.", default=500)
@option("--batch-size", "N", "Rows per minibatch. By default 32.", type=int)
@option("--holdout", "SHARE", "The fraction of rows held out for testing.", default=0.2)
@option("--seed", "N", "Seeds the split, initial weights and shuffling.", default=0)
@option(
    "--option others", "NAME=VALUE", "Another option of talweg.train, as patience=5.", multiple=True
)
@TABLE
@option("--save", "FILE", "Save the model, for 'talweg predict'.")
@option("--plot", "FILE", "Draw the learning curves: .png, .svg or .pdf.")
@JSON
def train(
    file: str,
    target: str,
    hidden: str,
    activation: str,
    task: str | None,
    ignore: Sequence[str],
    method: str,
    epochs: int,
    batch_size: int | None,
    holdout: float,
    seed: int,
    others: Sequence[str],
    table_options: dict[str, Any],
    save: str | None,
    plot: str | None,
    as_json: bool,
) -> None:
    """Train a small network to predict one column of a table from the others.

    For example: talweg train data.csv --target label --hidden 64 --save model.npz

    Exits with 0 if the training ran its course, 1 if it failed and 2 on bad input.
    """
    import numpy as np

    from talweg.cli import variables
    from talweg.cli.tables import ReadOptions, read_table
    from talweg.learn.model import fit_model
    from talweg.learn.network import ACTIVATIONS
    from talweg.methods.options import FRACTION, one_of, whole

    check_outputs({"--save": save, "--plot": plot}, [file])
    name, options = read_method(method)
    options |= {"method": name, "epochs": epochs, "batch_size": batch_size}
    options |= read_settings(others)
    sizes, activation = _read_sizes(hidden), one_of(*ACTIVATIONS).check("activation", activation)
    task = task and one_of("classify", "regress").check("task", task)
    table = read_table(file, ReadOptions(" ".join([target, *ignore]), ignore, **table_options))
    response = variables.choose_target(table, target, task)
    features, unused = variables.choose_features(table, response.name, ignore)
    names = [feature.name for feature in features]
    features.sort(key=lambda feature: feature.name.casefold())  # Their order must not matter.
    values = variables.read_values(table, [*features, response])
    has_gap = np.isnan(values).any(axis=1)
    rows_report = table.report_rows(has_gap)
    random = np.random.default_rng(whole(0).check("seed", seed))
    rows = values[random.permutation(np.flatnonzero(~has_gap))]
    n_test = math.ceil(FRACTION.check("holdout", holdout) * len(rows))
    if len(rows) - n_test < _FEWEST_ROWS:
        gaps = np.isnan(values).sum(axis=0)
        worst = f" The column {[*features, response][gaps.argmax()].name!r} has most gaps."
        raise ValueError(
            f"{table.source} leaves {len(rows) - n_test} complete rows to train on, and at least "
            f"{_FEWEST_ROWS} are needed.{worst if gaps.any() else ''}"
        )
    model, result = fit_model(features, response, rows[n_test:], sizes, activation, seed, options)
    report = {"version": 1, "success": result.success, "verdict": result.verdict}
    report |= {"completed": result.completed, "message": result.message}
    report |= {"method": result.method, "epochs": result.epochs}
    report |= {"target": response.name, "classes": response.categories or None}
    report |= {"features": names, "unused_columns": unused}
    report |= {"training_rows": len(rows) - n_test, "held_out_rows": n_test}
    report |= rows_report | {"score": model.score(rows[:n_test])}
    _show(report, model, result, as_json)
    _write(model, result, save, plot)
    exit_with(result.completed)


def _read_sizes(text: str) -> list[int]:
    items = [item.strip() for item in text.split(",")]
    if items == ["0"]:
        return []
    if not all(item.isdecimal() and 0 < int(item) <= 10_000 for item in items):
        raise ValueError(f"--hidden takes sizes from 1 to 10000, as 64,32, or 0; not {text!r:.60}.")
    return [int(item) for item in items]


def _show(report: dict[str, Any], model: "SavedModel", result: "Training", as_json: bool) -> None:
    from talweg.plotting.formatting import one_line
    from talweg.results import plain_data

    curves = {"loss": result.history.loss, "validation_loss": result.history.validation_loss}
    if as_json:
        show_json(plain_data(report | curves))
        return
    score, classes = report["score"], model.target.categories
    if classes:
        kind = f"one of {len(classes)} classes"
        metrics = (
            f"accuracy {score['accuracy']:.1%}; the majority class has {score['baseline']:.1%}"
        )
    else:
        kind = "a number"
        metrics = f"R² {score['r2']:.4f}, root mean square error {score['rmse']:.4g}"
    sizes = [len(model.layers[0][0]), *(len(biases) for _, biases in model.layers)]
    fields = {
        "target": f"{model.target.name}, {kind}",
        "network": f"{'-'.join(map(str, sizes))}, from {len(model.features)} columns",
        "not used": ", ".join(report["unused_columns"]),
        "training": f"{result.method} on {report['training_rows']:,} rows. {result.message}",
        **{name.replace("_", " "): _sparkline(curve) for name, curve in curves.items()},
        "held out": f"{report['held_out_rows']:,} rows: {metrics}",
    }
    show_fields({label: one_line(text) for label, text in fields.items()})


def _sparkline(curve: Any) -> str:
    """Return a learning curve in one line, on a logarithmic scale."""
    import numpy as np

    if curve is None or not len(curve) or not np.isfinite(curve).all():
        return ""
    parts = np.array_split(np.log(np.maximum(curve, 1e-30)), min(len(curve), _CURVE_WIDTH))
    heights = np.array([part.mean() for part in parts])
    levels = np.interp(heights, [heights.min(), heights.max()], [0, len(_LEVELS) - 1])
    bars = "".join(_LEVELS[round(level)] for level in levels)
    has_bars = sys.stdout.encoding.lower().startswith("utf")
    return f"{curve[0]:.3g} {bars if has_bars else 'to'} {curve[-1]:.3g}"


def _write(model: "SavedModel", result: "Training", save: str | None, plot: str | None) -> None:
    if plot is not None:
        from talweg.learn.plot import plot_training
        from talweg.plotting.style import off_screen, save_figure

        with off_screen():
            title = f"Learning {model.target.name} by {result.method}"
            losses = result.history.loss, result.history.validation_loss
            save_figure(plot_training(None, title, *losses, result.completed).figure, plot)
        show_note(f"Wrote {plot}")
    if save is None:
        show_note("To keep the model, give --save model.npz.")
    elif result.completed:
        model.save(save)
        show_note(f"Wrote {save}")
    else:
        show_note(f"The training failed, so {save} was not written.")
