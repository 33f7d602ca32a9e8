"""A column of text, in which each different text is looked at once."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from talweg.native.kernel import Integers


class Words(NamedTuple):
    """Row i holds `distinct[codes[i]]`."""

    distinct: list[str]
    codes: Integers

    @staticmethod
    def of(texts: Iterable[str]) -> "Words":
        seen: dict[str, int] = {}
        codes = np.array([seen.setdefault(text, len(seen)) for text in texts], np.int64)
        return Words(list(seen), codes)

    def counts(self) -> list[int]:
        """Return how many rows hold each text."""
        return np.bincount(self.codes, minlength=len(self.distinct)).tolist()

    def each(self, function: Callable[[str], Any], kind: type) -> Any:
        """Return an array with `function` of each row's text."""
        return np.fromiter(map(function, self.distinct), kind)[self.codes]

    def respelt(self, spell: Callable[[str], str]) -> "Words":
        """Return the column with `spell` of each text, which may make several the same."""
        if (texts := list(map(spell, self.distinct))) == self.distinct:
            return self
        spelt = Words.of(texts)
        return Words(spelt.distinct, spelt.codes[self.codes])

    def at(self, rows: Any) -> "Words":
        """Return some rows, and only the texts that they hold."""
        codes = self.codes[rows]
        is_used = np.bincount(codes, minlength=len(self.distinct)) > 0
        distinct = [text for text, used in zip(self.distinct, is_used.tolist()) if used]
        return Words(distinct, (np.cumsum(is_used) - 1)[codes])
