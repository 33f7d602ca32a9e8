"""The columns of a table, as the features and the target of a network."""

from collections import Counter
from collections.abc import Container, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from talweg.cli.output import remark
from talweg.cli.tables.column import map_distinct
from talweg.cli.tables.labels import essence
from talweg.cli.tables.numbers import is_missing
from talweg.cli.tables.table import Table
from talweg.learn.model import Variable
from talweg.native.kernel import Floats

MOST_CLASSES = 1000
"""Of a column of text."""
_FEW = 20  # A target with at most so many different whole numbers is taken for classes.


def choose_target(table: Table, name: str, task: str | None) -> Variable:
    name = table.find(name)
    if task != "classify" and (task == "regress" or table.column(name).is_numeric):
        numbers = table[name][~np.isnan(table[name])]
        is_whole = np.array_equal(numbers, numbers.round())
        is_few = is_whole and len(np.unique(numbers)) <= min(_FEW, len(numbers) / 3)
        if task == "regress" or not is_few:
            return Variable(name)
    categories = _categories(table, name)
    if not 2 <= len(categories) <= MOST_CLASSES:
        raise ValueError(
            f"{table.source}: the column {name!r} has {len(categories):,} different values, "
            f"and classes must number from 2 to {MOST_CLASSES:,}."
        )
    counts = _labels(table, name).value_counts(sort=False)
    if lone := [text for text, rows in counts.items() if text and rows == 1]:
        remark(f"Note: in the column {name!r}, only one row has each of {str(lone)[1:-1]:.200}.")
    return Variable(name, categories)


def choose_features(
    table: Table, target: str, ignored: Sequence[str]
) -> tuple[list[Variable], list[str]]:
    """Return the features, and the columns that are of no use: mostly empty, or of names."""
    unwanted = {target, *(table.find(name) for name in ignored)}
    features, useless = [], []
    for name in (name for name in table if name not in unwanted):
        column, most = table.column(name), min(MOST_CLASSES, len(table.rows) / 2)
        is_few = (
            not column.is_numeric and pd.Series(table.select(column.cells)).nunique() <= 2 * most
        )
        categories = _categories(table, name) if is_few else ()
        is_filled = ~np.isnan(column.numbers) if column.is_numeric else column.is_filled
        is_full = table.select(is_filled).mean() >= 0.5
        if is_full and (column.is_numeric or 0 < len(categories) <= most):
            features.append(Variable(name, categories))
        else:
            useless.append(name)
    if not features:
        raise ValueError(f"{table.source} has no column to predict {target!r} from.")
    return features, useless


def read_values(table: Table, variables: Sequence[Variable]) -> Floats:
    """Return a column of numbers or of positions of categories for each, with NaN in the gaps."""
    values = np.empty((len(table.rows), len(variables)))
    for i, (name, categories, *_) in enumerate(variables):
        name = table.find(name)
        values[:, i] = _positions(table, name, categories) if categories else table[name]
    return values


def _positions(table: Table, name: str, categories: Sequence[str]) -> Floats:
    """Return where each label stands among `categories`, in one of its spellings."""
    essences = Counter(map(essence, categories))
    alike = {essence(text): i for i, text in enumerate(categories) if essences[essence(text)] == 1}
    exact = {"": np.nan} | {text: i for i, text in enumerate(categories)}
    labels = _labels(table, name, exact)
    positions = map_distinct(
        labels, lambda text: exact.get(text, alike.get(essence(text), -1)), float
    )
    if (positions < 0).any():
        row = positions.lt(0).idxmax()
        raise table.error_at(row, name, f"the model was not trained on {labels[row]!r:.60}.")
    return positions.to_numpy()


def _labels(table: Table, name: str, known: Container[str] = ()) -> Any:
    """Return a column as text, which is empty for a gap, and in which 1 and 1.0 are alike."""
    if table.column(name).is_numeric:
        with suppress(ValueError):  # Labels such as 1, 2 and 3a.
            numbers = pd.Series(table[name], table.rows)
            return map_distinct(numbers, lambda x: "" if np.isnan(x) else f"{x:.15g}")
    return map_distinct(
        table.labels(name, known),
        lambda text: "" if is_missing(text) and text.casefold() != "none" else text,
    )


def _categories(table: Table, name: str) -> tuple[str, ...]:
    found = set(_labels(table, name).unique()) - {""}
    return tuple(sorted(found, key=lambda label: (label.isdecimal() and len(label), label)))
