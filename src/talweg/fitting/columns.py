"""Finds the columns of a table by name, tolerating differences of case, spaces and units."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from talweg.errors import unknown_name
from talweg.fitting.observations import as_floats
from talweg.native.kernel import Floats
from talweg.problem.masks import is_masked, with_masks
from talweg.trace.formula.tokens import plain

_UNIT = re.compile(r"(?<=\S)\s{0,9}(\(.*\)|\[.*\]|\s/.*)$")


def stack_columns(
    table: Any, columns: Sequence[Any], read: Callable[[Any, str], Floats] = as_floats
) -> Floats:
    """Return one column as it is, and several as the rows of an array."""
    arrays = [read(table[column], f"The column {column!r}") for column in columns]
    for column, array in zip(columns, arrays):
        if array.shape != arrays[0].shape:
            raise ValueError(
                f"The columns {columns[0]!r} and {column!r} have different lengths: "
                f"{len(arrays[0]):,} and {len(array):,}."
            )
    if any(is_masked(table[column]) for column in columns):  # So that messages can say so.
        masks = [np.ma.getmaskarray(with_masks(table[column])) for column in columns]
        return np.ma.array(arrays, mask=masks)[0 if len(arrays) == 1 else ...]
    return arrays[0] if len(arrays) == 1 else np.array(arrays)


def find_column(name: str, columns: Sequence[Any]) -> Any:
    """Return the column that `name` means, or raise an error that lists the columns."""
    if (column := column_for(name.strip().strip("`"), columns)) is None:
        raise unknown_name("column", name, map(str, columns))
    return column


def column_for(name: str, columns: Sequence[Any]) -> Any:
    """Return the column with this name: exactly, or but for case, a unit, or `_` for a space."""
    exact, folded = plain(name), plain(name).casefold()
    for wanted, spell in zip(
        (exact, exact, folded, folded), (plain, _without_unit, _folded, loosely)
    ):
        found = [column for column in columns if spell(str(column).strip()) == wanted]
        if len(found) > 1:
            listed = " and ".join(f"`{column}`" for column in found)
            raise ValueError(f"The name {name!r} fits several columns: {listed}.")
        if found:
            return found[0]
    return None


def _without_unit(name: str) -> str:
    return re.sub(r"\s+", "_", _UNIT.sub("", plain(name)))


def _folded(name: str) -> str:
    return plain(name).casefold()


def loosely(name: str) -> str:
    """Return the simplest spelling of a column: `wave_length` for `Wave length (nm)`."""
    return _without_unit(name).casefold()
