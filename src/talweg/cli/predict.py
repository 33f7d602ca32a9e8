"""`talweg predict`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from talweg.cli.output import console, show_json
from talweg.cli.task import JsonOption
from talweg.cli.train import SheetOption, TableArgument, check_outputs


def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="From 'talweg train --save'.")],
    data: TableArgument,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write here, and not to standard output.")
    ] = None,
    sheet: SheetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Apply a saved model to a table, whose columns are found by name.

    For example: talweg predict model.npz new.csv --out predictions.csv

    Prints CSV with a line for each row: its number in the file, the prediction and, for classes,
    its probability. A row with gaps gets no prediction.
    """
    import json

    import numpy as np

    from talweg.cli.tables import read_table
    from talweg.cli.variables import name_rows, read_values
    from talweg.files import write_text
    from talweg.lab.table import Column, Table
    from talweg.learn.model import Model
    from talweg.solve.result import plain_data

    check_outputs({"--out": out}, [str(model), data])
    network = Model.load(model)
    table = read_table(data, " ".join(feature.name for feature in network.features), sheet)
    values, classes = read_values(table, network.features), network.target.categories
    is_complete = ~np.isnan(values).any(axis=1)
    keys = ["row", "prediction", *["probability"] * bool(classes)]
    rows: list[dict[str, Any]] = [dict.fromkeys(keys) | {"row": n} for n in table.rows.tolist()]
    for i, found in zip(np.flatnonzero(is_complete), network.predict(values[is_complete]).tolist()):
        top = max(found)
        rows[i] |= zip(keys[1:], [_spelt(classes[found.index(top)]), top] if classes else found)
    facts = (
        plain_data({"version": 1, "target": network.target.name, "rows": rows}) if as_json else {}
    )
    text = json.dumps(facts) if as_json else Table([Column(k, k) for k in keys], rows).to_csv()
    if out is not None:
        write_text(out, text)
    elif as_json:
        show_json(facts)
    else:
        sys.stdout.write(text)
    if not is_complete.all():
        gaps = name_rows(table.rows[~is_complete].tolist())
        console(stderr=True).print(f"No prediction for {gaps}, for gaps.", soft_wrap=True)


def _spelt(label: str) -> str | int:
    """Return a class that is a whole number as one, so that -1 is not taken for a formula."""
    return int(label) if label.removeprefix("-").isdecimal() and str(int(label)) == label else label
