"""The columns of a table, as the features and the target of a network."""

import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from talweg.cli.cells import is_missing
from talweg.cli.tables import Table
from talweg.fitting.columns import find_column
from talweg.learn.model import Variable
from talweg.native.kernel import Floats

MOST_CLASSES = 1000
"""Of a column of text."""
_FEW = 20  # A target with at most so many different whole numbers is taken for classes.
_LISTED = 10
_SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average")


def choose_target(table: Table, name: str, task: str | None) -> Variable:
    name = find_column(name, list(table))
    if task != "classify" and (task == "regress" or table.is_numeric(name)):
        numbers = table[name][~np.isnan(table[name])]
        distinct = np.unique(numbers)
        is_few = len(distinct) <= min(_FEW, len(numbers) / 3) and not np.any(distinct % 1)
        if task == "regress" or not is_few:
            return Variable(name)
    categories = _categories(table, name)
    if not 2 <= len(categories) <= MOST_CLASSES:
        raise ValueError(
            f"{table.source}: the column {name!r} has {len(categories):,} different values, "
            f"and classes must number from 2 to {MOST_CLASSES:,}."
        )
    return Variable(name, categories)


def choose_features(
    table: Table, target: str, ignored: Sequence[str]
) -> tuple[list[Variable], list[str]]:
    """Return the features, and the columns that are of no use: mostly empty, or of names."""
    unwanted = {target, *(find_column(name, list(table)) for name in ignored)}
    features, useless = [], []
    for name in (name for name in table if name not in unwanted):
        filled, half = sum(text is not None for text in table.texts(name)), len(table.rows) / 2
        categories = () if table.is_numeric(name) else _categories(table, name)
        has_values = table.is_numeric(name) or 0 < len(categories) <= min(MOST_CLASSES, half)
        if has_values and filled >= half:
            features.append(Variable(name, categories))
        else:
            useless.append(name)
    if not features:
        raise ValueError(f"{table.source} has no column to predict {target!r} from.")
    return features, useless


def read_values(table: Table, variables: Sequence[Variable]) -> Floats:
    """Return a column of numbers or of positions of categories for each, with NaN in the gaps."""
    columns = []
    for variable in variables:
        name = find_column(variable.name, list(table))
        if not variable.categories:
            columns.append(table[name])
            for i in np.flatnonzero(np.isinf(table[name]))[:1]:
                raise table.error_at(int(i), name, "the number is infinite.")
            continue
        positions: dict[str | None, float] = {None: np.nan}
        positions |= {category: i for i, category in enumerate(variable.categories)}
        labels = _labels(table, name)
        for i, label in enumerate(labels):
            if label not in positions:
                raise table.error_at(i, name, f"the model was not trained on {label!r:.60}.")
        columns.append(np.array([positions[label] for label in labels], float))
    return np.column_stack(columns)


def is_summary(table: Table) -> Any:
    """Return for each row whether it is one of the last, and sums up the others."""
    titles = [(text or "").casefold().rstrip(":") for text in table.texts(next(iter(table)))]
    is_titled = np.isin(titles, _SUMMARIES)
    return is_titled & (not is_titled[:-3].any())


def name_rows(rows: Sequence[int]) -> str:
    listed = ", ".join(map(str, rows[:_LISTED]))
    more = f" and {len(rows) - _LISTED:,} more" if len(rows) > _LISTED else ""
    return f"row{'s' * (len(rows) > 1)} {listed}{more}"


def _labels(table: Table, name: str) -> list[str | None]:
    """Return a column as text, in which 1 and 1.0 are alike."""
    if table.is_numeric(name):
        try:
            return [None if np.isnan(number) else f"{number:.15g}" for number in table[name]]
        except ValueError:  # Labels such as 1, 2 and 3a.
            pass
    texts = [text and unicodedata.normalize("NFC", text) for text in table.texts(name)]
    is_gap = {text: is_missing(text) and text.casefold() != "none" for text in texts if text}
    return [None if not text or is_gap[text] else text for text in texts]


def _categories(table: Table, name: str) -> tuple[str, ...]:
    found = {label for label in _labels(table, name) if label is not None}
    return tuple(sorted(found, key=lambda label: (label.isdecimal() and len(label), label)))
