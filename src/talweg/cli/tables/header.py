"""Which row names the columns, among titles, settings and comments."""

import re
from collections import Counter
from typing import Any

from talweg.cli.tables.numbers import is_number
from talweg.cli.tables.sheet import HeaderRow, ReadOptions
from talweg.fitting.columns import loosely

EXAMINED = 400  # The header is among so many first rows.
SPACES = " "  # As a separator, it stands for any run of spaces and tabs.
COMMENT = re.compile(r"\s*(#(?!N/A|[A-Z/0]+[!?])|%|//|```)+\s*")
NO_TABLE = "holds no table: a header that names each column, with rows of data below."


def find_header(head: Any, options: ReadOptions, separator: str = "") -> HeaderRow | None:
    """Return the row above the data that is as wide as they are, and mentioned the most."""
    head, text = head[~options.skip(head.index)], options.mentioned.casefold()
    rows = {i: cells for i, row in zip(head.index, head.to_numpy()) if (cells := _trimmed(row))}
    plain = [i for i, cells in rows.items() if not COMMENT.match(cells[0])]
    patterns = {i: tuple(map(is_number, cells)) for i, cells in rows.items()}
    numeric = [i for i in (plain if len(plain) > 1 else rows) if any(patterns[i])] or plain[1:]
    # Lines of settings may come before the data, so the later rows have the say.
    later = Counter(patterns[i] for i in numeric[len(numeric) // 2 :])
    if (usual := max(later, key=later.__getitem__, default=(False,))) == (False,):
        return None
    start, candidates = next(i for i in numeric if patterns[i] == usual), []
    for i in (i for i in rows if i < start):
        names = _as_names(rows[i], separator)
        mentioned = {name: at for name in names if (at := _find_name(name, text)) >= 0}
        fits = len(names) == len(usual) or (len(names) > len(usual) and separator != SPACES)
        # Of two tables that are mentioned, the first is read, and the second is then an error.
        is_table = len(mentioned) > 1 and i in plain and i + 1 in numeric and not any(patterns[i])
        if is_table or (fits and (mentioned or not any(patterns[i]))):
            rank = len(mentioned), is_table, i in plain, -i if is_table else i
            candidates.append((rank, names, i, mentioned))
    if not candidates:
        return None
    _, names, row, mentioned = max(candidates)
    ignored = {loosely(name) for name in options.ignored or ()}
    used = mentioned if options.ignored is None else (n for n in names if loosely(n) not in ignored)
    return HeaderRow(names, row, mentioned, set(used))


def _find_name(name: str, text: str) -> int:
    """Return where `text` first has this name as a whole word, or -1."""
    spellings = [
        s for s in (loosely(name), name.casefold()) if s and s in text and not is_number(s)
    ]
    found = (re.search(rf"(?<![^\W\d]){re.escape(s)}(?!\w)", text) for s in spellings)
    return min((match.start() for match in found if match), default=-1)


def _trimmed(row: Any) -> list[str]:
    cells = [str(cell).strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _as_names(cells: list[str], separator: str) -> list[str]:
    """Return the names that a row would give, without a comment mark and with their units."""
    first = COMMENT.sub("", cells[0], count=1) if COMMENT.match(cells[0]) else cells[0]
    if separator == SPACES:
        return re.sub(r"\t(?=[(\[])", " ", "\t".join([first, *cells[1:]]).strip()).split("\t")
    return [" ".join(name.split()) for name in (first, *cells[1:])]
