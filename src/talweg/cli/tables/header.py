"""Which row names the columns, among titles, settings, comments and units."""

import re
from collections import Counter
from typing import NamedTuple

from talweg.cli.tables.grid import Records, trimmed
from talweg.cli.tables.numbers import decimal_mark, is_missing, is_number
from talweg.fitting.columns import loosely

EXAMINED = 400
"""The header is among so many first rows."""
SPACES = " "
"""The separator that stands for any run of spaces and tabs."""
COMMENT = re.compile(r"\s*(#(?!N/A|[A-Z/0]+[!?])|%|//|```)+\s*")

_SAMPLED_CELLS = 4000


class Header(NamedTuple):
    """The names of the columns, and what else the first rows of a file tell.

    Attributes:
        row, end: The row of the names, and the first row after them and any units, from 0.
        mentioned: Those of the names that the user has used.
        sample: The first rows from `end` on.
    """

    names: list[str]
    row: int
    end: int
    mentioned: list[str]
    separator: str
    sample: Records

    @property
    def mark(self) -> str:
        """The decimal mark of the table, or nothing if that is not known."""
        cells = (cell.strip() for row in self.sample for cell in row)
        return decimal_mark(cells) or ("," if self.separator == ";" else "")


def find_header(records: Records, mentioned: str, separator: str = "") -> Header | None:
    """Return the row above the data that is as wide as they are, and mentioned the most."""
    rows = {i: cells for i, row in enumerate(records[:EXAMINED]) if (cells := trimmed(row))}
    plain = [i for i, cells in rows.items() if not COMMENT.match(cells[0])]
    patterns = {i: tuple(map(is_number, cells)) for i, cells in rows.items()}
    numeric = [i for i in (plain if len(plain) > 1 else rows) if any(patterns[i])] or plain[1:]
    if not numeric:
        return None
    # Lines of settings may come before the data, so the later rows have the say.
    usual = Counter(patterns[i] for i in numeric[len(numeric) // 2 :]).most_common(1)[0][0]
    if usual == (False,):
        return None
    start = next(i for i in numeric if patterns[i] == usual)
    candidates = []
    for i in (i for i in rows if i < start):
        names = _as_names(rows[i], separator)
        fits = len(names) == len(usual) or (len(names) > len(usual) and separator != SPACES)
        used = _among(names, mentioned.casefold())
        if fits and (used or not any(patterns[i])):
            candidates.append((len(used), i in plain, i, names, used))
    if not candidates:
        return None
    *_, row, names, used = max(candidates)
    below = [i for i in plain if i > row][:2]
    has_units = len(below) == 2 and _are_units(*(rows[i] for i in below))
    end = 1 + (below[0] if has_units else row)
    sample = records[end:EXAMINED][: max(start - end, 0) + 10 + _SAMPLED_CELLS // len(names)]
    return Header(names, row, end, used, separator, sample)


def _among(names: list[str], text: str) -> list[str]:
    words = set(re.findall(r"\w+", text))
    return [
        name
        for name in names
        if not is_number(name)
        and (loosely(name) in words or (len(name) > 2 and name.casefold() in text))
    ]


def _as_names(cells: list[str], separator: str) -> list[str]:
    """Return the names that a row would give, without a comment mark and with their units."""
    first = COMMENT.sub("", cells[0], count=1) if COMMENT.match(cells[0]) else cells[0]
    if separator != SPACES:
        return [" ".join(name.split()) for name in (first, *cells[1:])]
    names: list[str] = []
    for cell in filter(None, (first, *cells[1:])):
        if names and cell[0] in "([":
            names[-1] += f" {cell}"
        else:
            names.append(cell)
    return names


def _are_units(cells: list[str], below: list[str]) -> bool:
    is_text = not any(map(is_number, cells)) and not all(map(is_missing, cells))
    return is_text and sum(map(is_number, below)) > 1
