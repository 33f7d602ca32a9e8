"""Rows that sum up others: totals, subtotals and statistics."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from talweg.cli.tables.column import Column, each

# pandas' name for a statistic, and its titles. The first four are rare as labels, unlike Max or SD.
_TITLES = [
    ("sum", r"(?:grand |sub[- ]?)?totals?|sum"),
    ("mean", r"mean|average|avg"),
    ("median", r"median"),
    ("std", r"st(?:andar)?d?[ ._]*(?:dev(?:iation)?|err(?:or)?)|variance"),
    ("std", r"s\.?d|std|s\.?e\.?m?|range|cv|rsd|var|mode|iqr|q[13]|(?:25|50|75)%"),
    ("min", r"min(?:imum)?"),
    ("max", r"max(?:imum)?"),
    ("count", r"n|count"),
]
_TITLE = re.compile(rf"(?:\W*|.*\s)(?:({')|('.join(t for _, t in _TITLES)}))(?![^\W_])[.:]?", re.I)
_CHECKED = 3  # Of rows of one kind, so many of the first and the last are recalculated.
_ROUNDING = 1e-3  # Numbers are often shown to three digits, and summed with all of theirs.


def find_summaries(
    columns: Sequence[Column], is_data: Any, named: Sequence[Column]
) -> Iterator[tuple[Any, str]]:
    """Yield rows that sum up others, with a sentence if that is in doubt.

    A title proves little, as `average` is a grade and `Max` a name, so rows are recalculated.
    The caller clears `is_data` as it leaves rows out. `named` are the columns that it mentions.
    """
    numbers, is_plain, titled = [c.numbers for c in columns if c.is_numeric], is_data.copy(), []
    for column in (column for column in columns if len(column.words)):
        kinds = each(column.words, lambda t: ((m := _TITLE.match(t)) and m.lastindex) or 0, np.int8)
        kinds = kinds[kinds > 0].loc[lambda found: is_data[found.index]]
        titled += [(kind - 1, column, found.index) for kind, found in kinds.groupby(kinds)]
        is_plain.loc[kinds.index] = False
    end, taken = is_plain[::-1].idxmax(), is_data.index[:0]
    for kind, column, rows in sorted(titled, key=lambda group: group[0]):
        title, is_rare, is_single = column.words[rows[0]], kind < 4, column.words[rows].is_unique
        is_last, is_group = is_single and rows[0] > end, column in named and not column.is_numeric
        agree = [_agrees(numbers, is_plain, i, _TITLES[kind][0]) for i in _ends(rows)]
        is_placed = column.is_numeric or (is_last and not (is_group and kind > 0))
        if (
            (all(agree) and (is_single or not is_group))
            or (is_rare and is_placed and _TITLE.fullmatch(title))
            or (is_last and (taken > end).any())
        ):
            taken = taken.union(rows)
            yield rows, ""
        elif np.median(agree) or (is_rare and is_single and not is_group) or rows[0] - 1 in taken:
            yield rows, f"{title!r:.40} may be a label, or the title of a summary"
    # A row without a known title is suspect where data end, or where its label is missing.
    is_end = ~is_data.shift(-1, fill_value=False)
    for column in (column for column in columns if not column.is_numeric):
        is_end |= ~column.is_filled & column.is_filled.shift(fill_value=False)
    last = is_data[::-1].idxmax()
    for i in _ends(is_data.index[is_data & is_end]).union(range(last - _CHECKED + 1, last)):
        for statistic in ("sum", "mean"):
            if is_data.get(i) and _agrees(numbers, is_data, i, statistic, is_titled=False):
                yield [i], f"each number is the {statistic} of those above it"


def _ends(rows: Any) -> Any:
    return rows[:_CHECKED].union(rows[-_CHECKED:])


def _agrees(numbers: Any, is_plain: Any, i: int, statistic: str, is_titled: bool = True) -> bool:
    """Whether most of a row's numbers are a statistic: of all rows above, or of the last block."""
    above = is_plain.loc[: i - 1]
    is_start = above & ~above.shift(fill_value=False)
    for start in {is_start.idxmax(), is_start[::-1].idxmax()} if above.any() else ():
        agreed = []
        for column in (column for column in numbers if not np.isnan(column[i])):
            x, value = column.loc[start : i - 1].where(above.loc[start:]), column[i]
            if x.count() > 1 and not x.min() == value == x.max():  # That agrees with anything.
                digits = len(np.format_float_positional(value).partition(".")[2])
                slack = max(_ROUNDING * abs(value), 0.5 * 10.0**-digits * (is_titled or digits > 0))
                # 0, 1, 2, 3 and 1, 2, 4, 8 are series, whose last terms are all but sums.
                is_series = not is_titled and ((abs(x) > 0).sum() < 3 or value == 2 * x.iloc[-1])
                agreed.append(abs(x.agg(statistic) - value) <= slack and not is_series)
        if sum(agreed) > max(len(agreed) / 2, not is_titled):  # One may agree by chance.
            return True
    return False
