"""Text as numbers, with a decimal point or a decimal comma."""

import math
import re
from collections.abc import Iterable
from itertools import filterfalse, islice

_MISSING = frozenset(["", "-", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "missing"])
_VOTES = 25  # Enough for a typo to be outvoted, so that the error names it and not the others.
_GROUPING = " '’\u00a0\u2009\u202f"

UNSAVED = "=?"  # Stands for a formula whose value the workbook does not hold.
AMBIGUOUS = re.compile(r"[-+−]?[1-9][0-9]{0,2}[.,][0-9]{3}")


def _grammar(mark: str, grouping: str) -> str:
    whole = rf"[0-9]+|[1-9][0-9]{{0,2}}(?:[{grouping}{_GROUPING}][0-9]{{3}})+"
    return rf"[-+−]?(?:(?:{whole})(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eEdD][-+−]?[0-9]+)?"


_GRAMMARS = {".": re.compile(_grammar(".", ",")), ",": re.compile(_grammar(",", "."))}
_EITHER = re.compile("|".join([*(g.pattern for g in _GRAMMARS.values()), re.escape(UNSAVED)]))
_SPELLINGS = {"−": "-", "d": "e", "D": "e", **dict.fromkeys(_GROUPING, "")}
_PLAIN = {
    ".": str.maketrans(_SPELLINGS | {",": ""}),
    ",": str.maketrans(_SPELLINGS | {".": "", ",": "."}),
}


def is_missing(cell: str) -> bool:
    return cell.casefold() in _MISSING


def is_number(cell: str) -> bool:
    return bool(_EITHER.fullmatch(cell))


def are_numbers(cells: Iterable[str]) -> bool:
    """Whether most filled cells are numbers, or numbers take a clear lead among the first."""
    lead = 0
    for cell in filterfalse(is_missing, map(str.strip, cells)):
        lead += 1 if is_number(cell) else -1
        if lead == _VOTES:
            break
    return lead > 0


def decimal_mark(cells: Iterable[str]) -> str:
    """Return the mark of the cells that can be read in one way only, or nothing without any."""
    point, comma = _GRAMMARS["."].fullmatch, _GRAMMARS[","].fullmatch
    votes = (bool(point(c)) - bool(comma(c)) for c in cells if "." in c or "," in c)
    telling = list(islice(filter(None, votes), _VOTES))
    return "" if not telling else "." if sum(telling) >= 0 else ","


def find_ambiguous(
    cells: Iterable[str], has_whole: bool, shown: set[str], separator: str
) -> str | None:
    """Return a cell like `1,250` that may have thousands, in a column that does not show its mark.

    Beside whole numbers it always may. Otherwise it has decimals if its mark is the one that other
    columns have `shown`, or else the usual one: a comma between semicolons, and a point elsewhere.
    """
    marks = shown or {"," if separator == ";" else "."}
    return next(
        (c for c in filter(AMBIGUOUS.fullmatch, cells) if has_whole or {c[-4]} != marks), None
    )


def read_number(cell: str, mark: str) -> float:
    """Return the number, or NaN for what is no finite number with this decimal mark."""
    try:
        number = float(cell if mark == "." and "_" not in cell else "")
    except ValueError:
        number = float(cell.translate(_PLAIN[mark]) if _GRAMMARS[mark].fullmatch(cell) else "nan")
    return number if math.isfinite(number) else math.nan
