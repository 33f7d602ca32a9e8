"""Rows that sum up others: totals, subtotals and statistics."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from talweg.cli.tables.column import Column, each, where

_SD = partial(np.std, ddof=1)
_RARE = {  # These titles are rare as labels, and count among other words too.
    r"(?:grand |sub[- ]?)?totals?|sum": np.sum,
    r"mean|average|avg": np.mean,
    r"median": np.median,
    r"st(?:andar)?d?[ ._]*(?:dev(?:iation)?|err(?:or)?)|variance": _SD,
}
_SPREADS = r"s\.?d|std|s\.?e\.?m?|range|cv|rsd|var|mode|iqr|q[13]|(?:25|50|75)%"
_COMMON = {_SPREADS: _SD, r"min(?:imum)?": np.min, r"max(?:imum)?": np.max, r"n|count": len}
_STATISTICS = [*_RARE.values(), *_COMMON.values()]
_TITLE: Any = re.compile(
    rf"(?:\W*|.*\s)(?:({')|('.join(_RARE)}))\b[.:]?|(?:({')|('.join(_COMMON)}))[.:]?$", re.I
)
_CHECKED = 3  # Of rows of one kind, so many of the first and the last are recalculated.
_ROUNDING = 1e-3  # Numbers are often shown to three digits, and summed with all of theirs.


def find_summaries(
    columns: Sequence[Column], is_data: Any, named: Sequence[Column]
) -> Iterator[tuple[Any, str]]:
    """Yield rows that sum up others, with a sentence if that is in doubt.

    A title proves little, as `average` is a grade and `Max` a name, so rows are recalculated.
    `is_data` marks the rows with numbers, and `named` are the columns that the command mentions.
    """
    numbers = [column.numbers.to_numpy() for column in columns if column.is_numeric]
    titles = [column.words[where(column.words, _TITLE.match)] for column in columns]
    is_plain = is_data & ~is_data.index.isin(np.concatenate([found.index for found in titles]))
    end, taken, groups = is_plain[::-1].idxmax(), is_data.index[:0], list[Any]()
    for column, found in zip(columns, (found[is_data[found.index]] for found in titles)):
        if len(found):  # A title that first appears after the data is judged on its own.
            kinds = each(found, lambda text: _TITLE.match(text).lastindex - 1, int)
            is_last = (found.index > end) & ~found.duplicated(keep=False)
            groups += [(*key, column, some) for key, some in found.groupby([kinds, is_last])]
    for kind, is_last, column, found in sorted(groups, key=lambda group: group[0]):
        rows, title, is_rare = found.index, found.iloc[0], kind < len(_RARE)
        is_group, is_bare = column in named and not column.is_numeric, _TITLE.fullmatch(title)
        agree = [_agrees(numbers, is_plain, i, _STATISTICS[kind]) for i in _ends(rows)]
        is_placed = column.is_numeric or (is_last and not (is_group and kind > 0))
        is_proved = all(agree) and (found.is_unique or not is_group)
        is_apart = not is_group and (np.diff(rows) > _CHECKED).all()  # Unlike the rows of a class.
        if is_proved or (is_rare and is_bare and is_placed) or (is_last and (taken > end).any()):
            taken = taken.union(rows)
            yield rows, ""
        elif np.median(agree) or (is_rare and is_apart and (is_bare or is_last)):
            yield rows, f"{title!r:.40} may be a label, or the title of a summary"
    rest = is_data & ~is_data.index.isin(taken)
    if len(taken):  # What follows the last summary, or stands alone between two, may be another.
        after = rest.index[rest & (rest.index > taken[0])]
        block = taken.searchsorted(after)
        is_odd = (block == len(taken)) | (np.bincount(block)[block] == 1)
        yield after[is_odd], f"after the summary in row {taken[0]}, that may be data or not"
    # A row without a known title is suspect where data break off, or where its label is missing.
    is_edge = ~(np.roll(rest, 1) & np.append(rest.iloc[1:], False))
    for column in (column for column in columns if not column.is_numeric):
        is_edge |= ~column.is_filled & np.roll(column.is_filled, 1)
    for i in _ends(rest.index[rest & is_edge]).union(range(end - _CHECKED + 1, end + 1)):
        for statistic in (np.sum, np.mean):
            if rest.get(i) and _agrees(numbers, rest, i, statistic, is_titled=False):
                yield [i], f"each number is the {statistic.__name__} of those above it"


def _ends(rows: Any) -> Any:
    return rows[:_CHECKED].union(rows[-_CHECKED:])


def _agrees(numbers: Any, is_plain: Any, i: int, statistic: Any, is_titled: bool = True) -> bool:
    """Whether most of a row's numbers are a statistic: of all rows above, or of the last block."""
    at = is_plain.index.get_loc(i)
    above, filled = is_plain.to_numpy()[:at], [x for x in numbers if not np.isnan(x[at])]
    starts = np.flatnonzero(np.diff(above, prepend=False) & above)
    for start in {*starts[:1], *starts[-1:]}:
        agreed: list[bool] = []
        for column in filled:
            if agreed.count(False) >= len(filled) / 2:
                break
            x, value = column[start:at][above[start:] & ~np.isnan(column[start:at])], column[at]
            if len(x) > 1 and not x.min() == value == x.max():  # That agrees with anything.
                digits = len(np.format_float_positional(value).partition(".")[2])
                slack = max(_ROUNDING * abs(value), 0.5 * 10.0**-digits * (is_titled or digits > 0))
                # 0, 1, 2, 3 and 1, 2, 4, 8 are series, whose last terms are all but sums.
                is_series = not is_titled and (np.count_nonzero(x) < 3 or value == 2 * x[-1])
                agreed.append(abs(statistic(x) - value) <= slack and not is_series)
        if sum(agreed) > max(len(agreed) / 2, not is_titled):  # One may agree by chance.
            return True
    return False
