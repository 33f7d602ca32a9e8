"""What the attempts to trace one call have learnt, for the next attempt to go by."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, TypeAlias

from talweg.trace.tape import Untraceable

Address: TypeAlias = tuple[Any, ...]
"""The name of a variable, and then the keys that lead from it to a value."""
FAILED_INTEGRATION = "The integration of this ODE fails. "
"""Starts the refusal that ends a call with the solvers `AS_GIVEN`, before SciPy's own message."""


@dataclass
class LoopPlan:
    """How to trace the loop at one place in the source."""

    entries_per_turn: float = math.nan
    is_wanted: bool = False
    """Whether it is to become a scan, wherever it is long."""
    is_needed: bool = False
    """And wherever it is short, because it holds a solver or runs to convergence."""
    failure: Untraceable | None = None
    """Why it must be unrolled after all."""
    head: int = 0
    tail: int = 0
    """How many turns are peeled off each end."""
    capacity: int = 1024
    """Turns of a `while` loop that appends to a list."""
    rebound: set[Address] = field(default_factory=set)
    written: set[Address] = field(default_factory=set)
    grown: set[Address] = field(default_factory=set)
    has_windows: bool = False
    whole: set[Address] = field(default_factory=set)
    """The `written` arrays that are carried whole, and not as a window around the index."""
    types: dict[Address, type] = field(default_factory=dict)
    """Of numbers that start as one type and become a wider one."""
    counters: dict[Address, int] = field(default_factory=dict)
    """Integers that seem to grow by the same step in each turn."""

    def relax(self) -> bool:
        """Change to a more general way, if one is left, after the body could not be traced."""
        if self.has_windows:
            self.whole, self.has_windows = self.whole | self.written, False
        elif not self.head:  # The first turn may define what later ones read.
            self.head, self.whole = 1, set()
        else:
            return False
        return True


class Solvers(Enum):
    """What a call of one of SciPy's solvers does. Where SciPy runs it, nothing is traced."""

    TRACED = auto()
    AS_GIVEN = auto()
    TIGHT = auto()


@dataclass
class Strategy:
    """Attempts start with the quickest way, and give it up where it fails."""

    may_predicate: bool = True
    evaluates: bool = False
    """Whether the results of loops and solvers get their real values, which branches need."""
    solvers: Solvers = Solvers.TRACED
    loops: dict[Any, LoopPlan] = field(default_factory=lambda: defaultdict(LoopPlan))
