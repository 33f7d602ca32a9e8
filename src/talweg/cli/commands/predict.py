"""`talweg predict`."""

import json
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import click

from talweg.cli.command import Command
from talweg.cli.destinations import check_outputs
from talweg.cli.options import FILE_HELP, JSON, TABLE, option
from talweg.files import replacing

if TYPE_CHECKING:
    from talweg.learn.model import SavedModel

_CHUNK_ROWS = 8192

Columns = dict[str, list[Any]]


@click.command(cls=Command, epilog=f"MODEL is from 'talweg train --save'. {FILE_HELP}")
@click.argument("model")
@click.argument("file")
@option("--out", "FILE", "Write to this file instead of standard output.")
@TABLE
@JSON
def predict(
    model: str, file: str, out: str | None, table_options: dict[str, Any], as_json: bool
) -> None:
    """Apply a saved model to a table, whose columns are found by name.

    For example: talweg predict model.npz new.csv --out predictions.csv

    Prints CSV with a line for each row: its number in the file, the prediction and, for classes,
    its probability. A row with gaps gets no prediction.
    """
    import numpy as np

    from talweg.cli.tables import ReadOptions, read_table
    from talweg.cli.variables import read_values
    from talweg.learn.model import SavedModel

    check_outputs({"--out": out}, [model, file])
    network = SavedModel.load(model)
    names = " ".join(feature.name for feature in network.features)
    table = read_table(file, ReadOptions(names, **table_options))
    values = read_values(table, network.features)
    metadata = {"version": 1, "target": network.target.name}
    metadata |= table.report_rows(np.isnan(values).any(axis=1))
    blocks = (slice(i, i + _CHUNK_ROWS) for i in range(0, len(values), _CHUNK_ROWS))
    chunks = (
        {"row": table.rows[at].tolist(), **_predict_chunk(network, values[at])} for at in blocks
    )
    with nullcontext(sys.stdout.buffer) if out is None else replacing(out) as output:
        for text in _as_json(chunks, metadata) if as_json else _as_csv(chunks):
            output.write(text.encode())
        output.flush()


def _predict_chunk(network: "SavedModel", values: Any) -> Columns:
    """Return the predictions for some rows, with None where a row has a gap."""
    import numpy as np

    output, classes = network.predict(np.nan_to_num(values)), network.target.categories
    if classes:
        labels = np.array([_as_integer(label) for label in classes], object)
        columns = {"prediction": labels[output.argmax(axis=1)], "probability": output.max(axis=1)}
    else:
        columns = {"prediction": output[:, 0]}
    is_known = ~np.isnan(values).any(axis=1) & np.isfinite(output).all(axis=1)
    nothing = np.array(None)
    return {key: np.where(is_known, column, nothing).tolist() for key, column in columns.items()}


def _as_integer(label: str) -> str | int:
    """Return a class that is a whole number as one, so that -1 is not taken for a formula."""
    return int(label) if label.removeprefix("-").isdecimal() and str(int(label)) == label else label


def _as_csv(blocks: Iterator[Columns]) -> Iterator[str]:
    from talweg.lab.views.table import csv_lines

    for i, columns in enumerate(blocks):
        if i == 0:
            yield csv_lines([key] for key in columns)
        yield csv_lines(columns.values())


def _as_json(blocks: Iterator[Columns], metadata: dict[str, Any]) -> Iterator[str]:
    rows = [dict(zip(columns, row)) for columns in blocks for row in zip(*columns.values())]
    yield json.dumps(metadata | {"rows": rows}) + "\n"
