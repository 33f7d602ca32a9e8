"""Summary rows: totals, subtotals and statistics of the data.

A row is a summary if it has the title of a statistic and its numbers are that statistic of the
rows above. A row that is only unlike the others is reported with a question for the user.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from talweg.cli.tables.column import SAMPLE_SIZE, DataColumn, map_distinct
from talweg.cli.tables.numbers import is_missing
from talweg.native.kernel import Floats

Statistics = Sequence[Callable[[Any], Any]]
Labels = dict[DataColumn, bool]  # The columns with text, and whether the command names each.

_SD = partial(np.std, ddof=1)
_STATISTICS: dict[str, Statistics] = {  # The words of titles, and the formulas that they may mean.
    r"s\.?e\.?m?|st(andar)?d?[ ._]*err(or)?": [lambda x: _SD(x) / len(x) ** 0.5],
    r"s\.?d|std|st(andar)?d?[ ._]*dev(iation|\.?[ps])?|σ": [_SD, np.std],
    r"var(iance)?": [partial(np.var, ddof=1), np.var],
    r"cv|rsd": [lambda x: 100 * _SD(x) / x.mean(), lambda x: _SD(x) / x.mean()],
    r"n|count": [len],
    r"min(imum)?": [np.min],
    r"max(imum)?": [np.max],
    r"range": [np.ptp],
    r"median": [np.median],
    r"mean|average|avg": [np.mean],
    r"(sub)?totals?|sum|overall": [np.sum, np.mean],  # A row of totals may average some columns.
    r"all|ci|iqr|mode|geomean|lowest|highest|slope|intercept": [],
}
_TITLES = {
    re.compile(rf"(?<![\w/.])({words})(?![\w/]|\.\w)"): how for words, how in _STATISTICS.items()
}
_KEYWORDS = ("total", "sum", "mean", "average", "avg", "median")  # Rare as labels, unlike Max or N.
_ENDS_IN_KEYWORD = re.compile(rf"\b(sub)?({'|'.join(_KEYWORDS)})s?\W*$")
_LONGEST_BLOCK = 16  # Of summary rows: Excel's descriptive statistics have up to so many.
_LONGEST_TITLE = 5  # Words, as in "Standard error of the mean". More make a remark.
_ROUNDING = 1e-3  # Numbers are often shown to three digits, and summed with all of theirs.


def find_summaries(
    numbers: Sequence[Floats], labels: Labels, is_row: Any, is_blank: Any, is_kept: Any
) -> Iterator[tuple[Any, str]]:
    """Yield the positions of summaries with "", and of possible ones with the reason for doubt.

    `numbers` are the columns in use. `is_row` marks the rows with numbers, and `is_kept` those
    that the user calls data.
    """
    is_complete = np.all([~np.isnan(x) for x in numbers], axis=0)
    is_plain = is_row.copy()
    titles = _titled_rows(numbers, labels, is_row, is_kept)
    for _, rows in titles:
        is_plain[rows] = False
    matches, doubtful = _checker(numbers, is_plain, is_row), dict[int, str]()
    for title, rows in titles:
        # A row that lacks one of its numbers cannot be used, whatever it is.
        if all(matches(i, title) for i in rows if is_complete[i]):
            yield rows, ""
        else:
            doubtful |= dict.fromkeys(rows, title)
    if rows := sorted(doubtful):
        yield rows, f"{doubtful[rows[0]]!r:.40} may be a label, or the title of a summary"
    summaries, plain = np.flatnonzero(is_row & ~is_plain), np.flatnonzero(is_plain & is_complete)
    if len(summaries):  # What follows the last summary, or stands alone between two.
        after = plain[plain > summaries[0]]
        block = summaries.searchsorted(after)
        is_odd = (block == len(summaries)) | (np.bincount(block)[block] == 1)
        yield after[is_odd], "after a summary, that may be data or a further summary"
    if len(plain) > 2:
        yield from _untitled_rows(numbers, labels, plain, is_blank)


def _statistics(title: str) -> list[Statistics]:
    """Return the formulas for each word of a title, and nothing for any other text."""
    is_short = len(title.split()) <= _LONGEST_TITLE
    return [how for word, how in _TITLES.items() if is_short and word.search(title.lower())]


def _pattern(label: str) -> str:
    """Return what the labels of a series share: `s0` for `s1` and `s12`."""
    return re.sub(r"\d+", "0", label.strip())


def _titled_rows(
    numbers: Sequence[Floats], labels: Labels, is_row: Any, is_kept: Any
) -> list[tuple[str, Any]]:
    """Return each title with its rows. The same word as a name or a class is no title."""
    is_plain, found = is_row.copy(), []
    for column, is_named in labels.items():
        for rows in _candidates(column, is_row & ~is_kept):
            title, spacing = column[rows[0]], np.diff(rows).min(initial=len(is_row))
            has_data_between = spacing > 2  # A summary is of two rows or more.
            if has_data_between and _statistics(title):
                has_keyword = any(word in title.lower() for word in _KEYWORDS)
                is_total = np.sum in chain(*_statistics(title))
                # A class of the data may have such a name too, as in "low, average, high".
                is_one_of_three = spacing == 3
                recurs_as_class = len(rows) > 1 and (is_named or is_one_of_three or not has_keyword)
                may_be_class = recurs_as_class or (is_named and not is_total)
                found.append((title, rows, may_be_class, has_keyword))
                is_plain[rows] = False
    matches, body = _checker(numbers, is_plain, is_row), np.flatnonzero(is_plain)

    def is_title(title: str, rows: Any, may_be_class: bool, has_keyword: bool) -> bool:
        """Whether its place or its wording proves a title, or else the numbers in its row do."""
        is_among_data = len(body) and body[0] < rows[0] and rows[-1] < body[-1]
        reads_as_title = _ENDS_IN_KEYWORD.search(title.lower())  # As "North total" does.
        if not may_be_class and (reads_as_title or not is_among_data):
            return True
        is_likely_name = not (has_keyword or may_be_class)  # A lone "Max" among the data.
        return not is_likely_name and matches(rows[0], title)

    return [group[:2] for group in found if is_title(*group)]


def _candidates(column: DataColumn, is_row: Any) -> Iterator[Any]:
    """Yield the rows of each label with a keyword, or near either end with any word for a title."""
    rows, is_found = np.flatnonzero(is_row), np.zeros_like(is_row)
    is_found[column.containing(_KEYWORDS)] = True
    ends = [*rows[:_LONGEST_BLOCK], *rows[-_LONGEST_BLOCK:]]
    for cell in {column.cells[i] for i in ends if _statistics(column[i])}:
        is_found |= column.cells == cell
    found = np.flatnonzero(is_found & is_row)
    patterns = map_distinct(pd.Series(column.cells[found], dtype=object), _pattern)
    yield from (found[at] for at in patterns.groupby(patterns).indices.values())


def _checker(numbers: Sequence[Floats], is_plain: Any, is_row: Any) -> Callable[[int, str], bool]:
    """Return the test of whether a row sums up the block above it, or at the end all blocks."""
    plain = np.flatnonzero(is_plain)
    starts = np.append(0, plain.searchsorted(np.flatnonzero(is_row & ~is_plain)))

    def matches(row: int, title: str) -> bool:
        stop, statistics = plain.searchsorted(row), [*chain(*_statistics(title))]
        block = plain[starts[starts.searchsorted(stop) - 1] : stop]
        candidates = [block, plain] if stop == len(plain) else [block]
        return any(_is_statistic(numbers, row, rows, statistics) for rows in candidates)

    return matches


def _is_statistic(numbers: Sequence[Floats], row: int, of: Any, statistics: Statistics) -> bool:
    """Whether each number in `row` is one of the `statistics` of those rows, to its digits."""
    varies = False  # A constant column equals its own mean, and so proves nothing.
    for column in (column for column in numbers if not np.isnan(column[row])):
        x, value = column[of][~np.isnan(column[of])], column[row]
        decimals = len(np.format_float_positional(value).partition(".")[2])
        # Half a unit of the last digit, but two digits at least must agree, or chance would do.
        slack = np.clip(0.5 * 10.0**-decimals, _ROUNDING * abs(value), 0.05 * abs(value))
        with np.errstate(all="ignore"):
            if len(x) < 2 or not any(abs(f(x) - value) <= slack for f in statistics):
                return False
        varies |= not x.min() == value == x.max()
    return varies


def _untitled_rows(
    numbers: Sequence[Floats], labels: Labels, rows: Any, is_blank: Any
) -> Iterator[tuple[Any, str]]:
    """Yield those of the `rows` that are unlike the others, and in what way."""
    first, last = rows[:SAMPLE_SIZE], rows[-SAMPLE_SIZE:]
    for column in (column for column, is_named in labels.items() if not is_named):
        texts = [column[i] if column.is_word[i] and not is_missing(column[i]) else "" for i in last]
        counts = Counter(map(_pattern, texts))
        # Two labels, such as Q1 and Q3, are too few for a series of their own.
        is_odd = [counts[_pattern(text)] <= 2 and texts.count(text) == 1 for text in texts]
        size = [*is_odd[::-1], False].index(False)
        is_new = size and texts[-1] and np.sum(column.cells == column.cells[last[-1]]) == 1
        is_next_series = "0" in _pattern(texts[-1]) and len(counts) > 2  # As C1 is after A12, B12.
        if is_new and not is_next_series and 2 * size < len(texts) and not any(is_odd[1:-size]):
            yield last[-size:], f"{texts[-size]!r:.40} is unlike the rest of its column"
        # Among names, which have no pattern, only the numbers can tell.
        suspects = [(i, rows[rows < i]) for i in last[len(last) - min(size, _LONGEST_BLOCK) :]]
        if sum(_pattern(column[i]) == _pattern(column[first[0]]) for i in first) == 1:
            suspects.append((rows[0], rows[1:]))
        for i, others in suspects if len(numbers) > 1 else ():  # One column may agree by chance.
            if _is_statistic(numbers, i, others, [np.sum, np.mean]):
                yield [i], "its numbers are the sums or means of other rows"
    blocks = np.diff(np.unique([0, *rows.searchsorted(np.flatnonzero(is_blank)), len(rows)]))
    if len(blocks) > 1 and blocks[-1] <= _LONGEST_BLOCK and 2 * blocks[-1] < np.median(blocks[:-1]):
        yield rows[-blocks[-1] :], "set apart by a blank row, that may be data or a summary"
    if len(numbers) > 1:
        yield _running_totals(numbers, rows), "its numbers are the sums of the rows above"


def _running_totals(numbers: Sequence[Floats], rows: Any) -> Any:
    """Return the rows that are the sum of all above them, and over twice the largest of those.

    Terms of a series such as 1, 2, 3, 6, 12 are such sums too, but at most double.
    """
    is_total = np.ones(len(rows) - 1, bool)
    for x in (column[rows] for column in numbers):
        is_total &= abs(x[1:]) > 2 * np.maximum.accumulate(abs(x[:-1]))
        if not is_total.any():
            break
        is_total &= abs(x[:-1].cumsum() - x[1:]) <= _ROUNDING * abs(x[1:])
    return rows[1:][is_total]
