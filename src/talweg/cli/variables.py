"""The columns of a table, as the features and the target of a network."""

from collections import Counter
from collections.abc import Container, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from talweg.cli.output import show_note
from talweg.cli.tables.column import map_distinct
from talweg.cli.tables.labels import normalize_label
from talweg.cli.tables.numbers import is_missing
from talweg.cli.tables.table import DataTable
from talweg.learn.model import Variable
from talweg.native.kernel import Floats

MOST_CLASSES = 1000  # The limit on the categories of a column of text.
_MOST_INTEGER_CLASSES = 20  # A target with more distinct integers means regression.


def choose_target(table: DataTable, name: str, task: str | None) -> Variable:
    name = table.find(name)
    if task != "classify" and (task == "regress" or table.column(name).is_numeric):
        numbers = table[name][~np.isnan(table[name])]
        is_whole = np.array_equal(numbers, numbers.round())
        most = min(_MOST_INTEGER_CLASSES, len(numbers) / 3)
        if task == "regress" or not is_whole or len(np.unique(numbers)) > most:
            return Variable(name)
    categories = _categories(table, name)
    if not 2 <= len(categories) <= MOST_CLASSES:
        raise ValueError(
            f"{table.source}: the column {name!r} has {len(categories):,} different values, "
            f"and classes must number from 2 to {MOST_CLASSES:,}."
        )
    counts = _labels(table, name).value_counts(sort=False)
    if singletons := [text for text, rows in counts.items() if text and rows == 1]:
        show_note(
            f"Note: in the column {name!r}, only one row has each of {str(singletons)[1:-1]:.200}."
        )
    return Variable(name, categories)


def choose_features(
    table: DataTable, target: str, ignored: Sequence[str]
) -> tuple[list[Variable], list[str]]:
    """Return the features, and the unused columns: those mostly empty, and identifiers."""
    unwanted = {target, *(table.find(name) for name in ignored)}
    features, unused = [], []
    for name in (name for name in table if name not in unwanted):
        column, most = table.column(name), min(MOST_CLASSES, len(table.rows) / 2)
        # A quick count spares identifiers the comparison of spellings, which may merge half.
        is_few = not column.is_numeric and len(pd.unique(table.select(column.cells))) <= 2 * most
        categories = _categories(table, name) if is_few else ()
        is_filled = ~np.isnan(column.numbers) if column.is_numeric else column.is_filled
        is_full = table.select(is_filled).mean() >= 0.5
        if is_full and (column.is_numeric or 0 < len(categories) <= most):
            features.append(Variable(name, categories))
        else:
            unused.append(name)
    if not features:
        raise ValueError(f"{table.source} has no column to predict {target!r} from.")
    return features, unused


def read_values(table: DataTable, variables: Sequence[Variable]) -> Floats:
    """Return a column for each variable: its numbers or category codes, and NaN where missing."""
    values = np.empty((len(table.rows), len(variables)))
    for i, (name, categories, *_) in enumerate(variables):
        name = table.find(name)
        values[:, i] = _encode(table, name, categories) if categories else table[name]
    return values


def _encode(table: DataTable, name: str, categories: Sequence[str]) -> Floats:
    """Return the index of each label in `categories`, allowing for its spelling."""
    keys = [normalize_label(text) for text in categories]
    counts = Counter(keys)
    alike = {key: i for i, key in enumerate(keys) if counts[key] == 1}
    exact = {"": np.nan} | {text: i for i, text in enumerate(categories)}
    labels = _labels(table, name, exact)
    codes = map_distinct(
        labels, lambda text: exact.get(text, alike.get(normalize_label(text), -1)), float
    )
    if (codes < 0).any():
        row = codes.lt(0).idxmax()
        raise table.error_at(row, name, f"the model was not trained on {labels[row]!r:.60}.")
    return codes.to_numpy()


def _labels(table: DataTable, name: str, known: Container[str] = ()) -> Any:
    """Return a column as text, which is empty for a gap, and in which 1 and 1.0 are alike."""
    if table.column(name).is_numeric:
        with suppress(ValueError):  # Labels such as 1, 2 and 3a.
            numbers = pd.Series(table[name], table.rows)
            return map_distinct(numbers, lambda x: "" if np.isnan(x) else f"{x:.15g}")
    return map_distinct(
        table.labels(name, known),
        lambda text: "" if is_missing(text) and text.casefold() != "none" else text,
    )


def _categories(table: DataTable, name: str) -> tuple[str, ...]:
    found = set(_labels(table, name).unique()) - {""}
    return tuple(sorted(found, key=lambda label: (label.isdecimal() and len(label), label)))
