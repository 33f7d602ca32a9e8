"""The outcomes of a batch, and how they came about."""

from copy import copy
from typing import Any

import numpy as np

from talweg.batch.outcomes import CODES, Open, Outcomes
from talweg.batch.problems import ProblemSet
from talweg.native.kernel import Integers
from talweg.verdict.verdict import Verdict

MAX_ERRORS = 100
"""How many of the function's own errors are kept."""


class Report:
    """What has become of the problems of a batch so far."""

    def __init__(self, batch: ProblemSet) -> None:
        self.outcomes = Outcomes.blank(batch.count, batch.function.layout.size, batch.extra)
        self.alone = 0
        """How many problems were solved one by one, in Python."""
        self.unexamined = 0
        self.why_slow = ""
        self.errors: dict[int, Exception] = {}
        self.has_answered = False
        """Whether the function has worked on any problem."""

    def describe(self) -> str:
        codes = self.outcomes.codes
        return f"{np.count_nonzero(codes < Open.WAITING):,} of {len(codes):,} problems"

    def absorb(self, which: Integers, part: "Report") -> None:
        """Take in the report on some of the problems."""
        ours: Any
        for ours, theirs in zip(self.outcomes, part.outcomes):
            ours[which] = theirs
        for problem, error in list(part.errors.items())[: MAX_ERRORS - len(self.errors)]:
            self.errors[int(which[problem])] = error
        self.alone += part.alone
        self.why_slow = self.why_slow or part.why_slow
        self.has_answered |= part.has_answered

    def part(self, which: Integers) -> "Report":
        """Return the report on some of the problems, without their errors."""
        part = copy(self)
        part.outcomes, part.errors = Outcomes._make(column[which] for column in self.outcomes), {}
        part.alone = min(self.alone, len(part.outcomes.codes))
        return part

    def close(self, batch: ProblemSet, verdict: Verdict) -> None:
        """Give this verdict to every problem that has none."""
        outcomes = self.outcomes
        for block in outcomes.blocks():
            unsolved = outcomes.find(block, Open.WAITING, Open.OFF_PATH)
            outcomes.give_up(unsolved, batch.starts_of(unsolved), verdict)
            outcomes.codes[outcomes.find(block, Open.DOUBTFUL)] = CODES[verdict]

    def raise_if_broken(self) -> None:
        """Raise the function's first error if it never worked, which is no fault of the data."""
        if self.errors and not self.has_answered:
            raise self.errors[min(self.errors)]
