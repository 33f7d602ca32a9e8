"""The state of a batch while it is solved."""

from copy import copy
from typing import Any

import numpy as np

from talweg.batch.outcomes import CODES, Outcomes, Pending
from talweg.batch.problems import ProblemSet
from talweg.native.kernel import Integers
from talweg.verdict.verdict import Verdict

MAX_ERRORS = 100
"""How many of the function's own errors are kept."""


class BatchState:
    """The outcomes so far, the exceptions raised, and how many problems fell back to Python."""

    def __init__(self, batch: ProblemSet) -> None:
        self.outcomes = Outcomes.blank(batch.count, batch.function.layout.size, batch.extra)
        self.alone = 0
        """How many problems were solved one by one, in Python."""
        self.on_device = np.zeros(batch.count, bool)
        """Which problems a device has solved."""
        self.has_device = False
        self.unexamined = 0
        self.fallback_reason = ""
        self.errors: dict[int, Exception] = {}
        self.has_evaluated = False
        """Whether the function has been evaluated without error for any problem."""

    def describe(self) -> str:
        codes = self.outcomes.codes
        return f"{np.count_nonzero(codes < Pending.WAITING):,} of {len(codes):,} problems"

    def merge(self, which: Integers, part: "BatchState") -> None:
        """Copy in the state of a part of the batch, which consists of the problems `which`."""
        ours: Any
        for ours, theirs in zip(self.outcomes, part.outcomes):
            ours[which] = theirs
        for problem, error in list(part.errors.items())[: MAX_ERRORS - len(self.errors)]:
            self.errors[int(which[problem])] = error
        self.alone += part.alone
        self.on_device[which] = part.on_device
        self.fallback_reason = self.fallback_reason or part.fallback_reason
        self.has_evaluated |= part.has_evaluated

    def part(self, which: Integers) -> "BatchState":
        """Return the state of some of the problems, without their errors."""
        part = copy(self)
        part.outcomes, part.errors = Outcomes._make(column[which] for column in self.outcomes), {}
        part.on_device = self.on_device[which]
        part.alone = min(self.alone, len(part.outcomes.codes))
        return part

    def close(self, batch: ProblemSet, verdict: Verdict) -> None:
        """Give this verdict to every problem that has none."""
        outcomes = self.outcomes
        for block in outcomes.blocks():
            unsolved = outcomes.find(block, Pending.WAITING, Pending.OFF_PATH, Pending.UNLINKED)
            outcomes.mark_unsolved(unsolved, batch.starts_of(unsolved), verdict)
            outcomes.codes[outcomes.find(block, Pending.INCONCLUSIVE)] = CODES[verdict]

    def raise_if_broken(self) -> None:
        """Raise the function's first error if it never worked, which is no fault of the data."""
        if self.errors and not self.has_evaluated:
            raise self.errors[min(self.errors)]
