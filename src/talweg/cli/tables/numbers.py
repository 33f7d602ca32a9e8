"""The cells of a table as numbers, with a decimal point or a decimal comma."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from talweg.native.kernel import Floats

_MISSING = frozenset(["", "-", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "missing"])


def _grammar(mark: str, grouping: str) -> re.Pattern[str]:
    whole = rf"[0-9]+|[1-9][0-9]{{0,2}}(?:[{grouping} '\u00a0\u202f][0-9]{{3}})+"
    return re.compile(
        rf"[-+−]?(?:(?:{whole})(?:[{mark}][0-9]*)?|[{mark}][0-9]+)([eEdD][-+−]?[0-9]+)?"
    )


_GRAMMARS = {".": _grammar(".", ","), ",": _grammar(",", ".")}
_SPELLINGS = {"−": "-", "d": "e", "D": "e", **dict.fromkeys(" '\u00a0\u202f", "")}
_PLAIN = {
    ".": str.maketrans(_SPELLINGS | {",": ""}),
    ",": str.maketrans(_SPELLINGS | {".": "", ",": "."}),
}


class CellError(ValueError):
    def __init__(self, index: int, problem: str) -> None:
        super().__init__(problem)
        self.index = index


def is_missing(cell: str) -> bool:
    return cell.casefold() in _MISSING


def is_number(cell: str) -> bool:
    return bool(_GRAMMARS["."].fullmatch(cell) or _GRAMMARS[","].fullmatch(cell))


def decimal_mark(cells: Iterable[str]) -> str:
    """Return the mark that most of the telling cells have, or nothing if none tells."""
    marked = (cell for cell in cells if "." in cell or "," in cell)
    point, comma = _GRAMMARS["."].fullmatch, _GRAMMARS[","].fullmatch
    votes = sum(bool(point(cell)) - bool(comma(cell)) for cell in marked)
    return "." if votes > 0 else "," if votes else ""


def read_numbers(cells: list[str], usual_mark: str) -> Floats:
    """Return a column as numbers, with NaN for what is missing.

    `usual_mark` is the decimal mark of the rest of the table, if that is known. It settles a
    column such as `1,250`.
    """
    if usual_mark != "," and "_" not in "".join(cells):
        with suppress(ValueError):
            numbers = np.array([float(cell or "nan") for cell in cells])
            if not np.isinf(numbers).any():
                return numbers
    mark = decimal_mark(cells)
    if not mark:
        marked = [i for i, cell in enumerate(cells) if is_number(cell) and re.search("[.,]", cell)]
        # Only a mark that agrees with the rest of the table is sure to be a decimal one.
        if doubtful := [i for i in marked if (usual_mark or ".") not in cells[i]]:
            raise CellError(
                doubtful[0],
                f"it is unclear whether {cells[doubtful[0]]!r} has decimals or thousands. "
                "Save the numbers without separators of thousands, and with one decimal mark.",
            )
    mark = mark or usual_mark or "."
    return np.array([_number(cell, mark, i) for i, cell in enumerate(cells)])


def _number(cell: str, mark: str, index: int) -> float:
    if _GRAMMARS[mark].fullmatch(cell) and math.isfinite(
        number := float(cell.translate(_PLAIN[mark]))
    ):
        return number
    if is_missing(cell):
        return math.nan
    hint = f" with the decimal mark {mark!r} of the others" if is_number(cell) else ""
    raise CellError(index, f"{cell!r:.60} is not a number{hint}.")
