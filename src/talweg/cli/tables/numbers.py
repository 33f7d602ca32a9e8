"""Text as numbers, with a decimal point or a decimal comma."""

import math
import re
from collections.abc import Iterable, Sequence
from itertools import islice

_MISSING = frozenset(["", "-", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "missing"])
_VOTES = 25  # Enough for a slip to be outvoted, so that the error names it and not the others.
_GROUPING = " '’\u00a0\u2009\u202f"

UNSAVED = "=?"  # Stands for a formula whose value the workbook does not hold.
AMBIGUOUS = re.compile(r"[-+−]?[1-9][0-9]{0,2}[.,][0-9]{3}")


def _grammar(mark: str, grouping: str) -> str:
    whole = rf"[0-9]+|[1-9][0-9]{{0,2}}(?:[{grouping}{_GROUPING}][0-9]{{3}})+"
    return rf"[-+−]?(?:(?:{whole})(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eEdD][-+−]?[0-9]+)?"


_GRAMMARS = {".": re.compile(_grammar(".", ",")), ",": re.compile(_grammar(",", "."))}
_SPELLINGS = {"−": "-", "d": "e", "D": "e", **dict.fromkeys(_GROUPING, "")}
_PLAIN = {
    ".": str.maketrans(_SPELLINGS | {",": ""}),
    ",": str.maketrans(_SPELLINGS | {".": "", ",": "."}),
}


def is_missing(cell: str) -> bool:
    return cell.casefold() in _MISSING


def is_number(cell: str) -> bool:
    return bool(_GRAMMARS["."].fullmatch(cell) or _GRAMMARS[","].fullmatch(cell)) or cell == UNSAVED


def are_numbers(cells: Iterable[str]) -> bool:
    """Whether most of the cells that hold anything are numbers."""
    filled = (cell for cell in map(str.strip, cells) if not is_missing(cell))
    return sum(1 if is_number(cell) else -1 for cell in filled) > 0


def decimal_mark(cells: Iterable[str]) -> str:
    """Return the mark of the cells that can be read in one way only, or nothing without any."""
    point, comma = _GRAMMARS["."].fullmatch, _GRAMMARS[","].fullmatch
    votes = (bool(point(c)) - bool(comma(c)) for c in cells if "." in c or "," in c)
    telling = list(islice(filter(None, votes), _VOTES))
    return "" if not telling else "." if sum(telling) >= 0 else ","


def in_doubt(cells: Sequence[str], shown: set[str], separator: str) -> str | None:
    """Return a cell like `1,250`, unless its mark is the decimal one that others have `shown`."""
    marked = list(filter(AMBIGUOUS.fullmatch, cells))
    has_whole = any(cell.lstrip("-+−0").isdecimal() for cell in cells)
    if not shown and (separator == "," or (separator != ";" and not has_whole)):
        shown = {"."}
    # What writes 1.250 with its last zero would write 750 as 750.000.
    return next((c for c in marked if {c[-4]} != shown or (has_whole and c[-1] == "0")), None)


def read_number(cell: str, mark: str) -> float:
    """Return the number, or NaN for what is no finite number with this decimal mark."""
    try:
        number = float(cell if mark == "." and "_" not in cell else "")
    except ValueError:
        number = float(cell.translate(_PLAIN[mark]) if _GRAMMARS[mark].fullmatch(cell) else "nan")
    return number if math.isfinite(number) else math.nan
