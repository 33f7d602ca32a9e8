"""Problems that share a function, as the engine sees them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from talweg.many.outcomes import Outcomes
from talweg.many.rows import Rows
from talweg.methods.method import Method
from talweg.native.kernel import Floats, Integers
from talweg.problem.bounds import Box
from talweg.problem.function import Function
from talweg.solve.settings import Settings


class Plan(NamedTuple):
    """How to solve one problem without Python.

    `judge(objective, progress, memory, x0, work, stop, brief)` is a kernel that returns the code
    of a verdict, and leaves the problem's `extra` outcome at the beginning of `work`.
    """

    method: Method
    requests: tuple[int, ...]  # those that are sure to be made
    judge: Callable[..., int]
    brief: Integers
    work_length: int


class Batch(ABC):
    """`count` problems. In the `args` of `function`, each of `Rows` stands for a problem's item.

    `boxes` holds a row of lower and a row of upper bounds, and replaces the function's own box.
    """

    extra = 0
    """How many numbers a problem yields beside those that all do."""

    def __init__(
        self, function: Function, count: int, starts: Rows, boxes: Rows | None, settings: Settings
    ) -> None:
        self.function, self.count, self.settings = function, count, settings
        self.starts, self.boxes = starts, boxes

    @abstractmethod
    def plan(self) -> Plan | None:
        """Return how to solve these problems natively, if that may be tried."""

    @abstractmethod
    def solve_alone(self, problem: int, seconds: float, outcomes: Outcomes) -> None:
        """Solve one problem by the call for a single one, within a time, and note its outcome."""

    def settle_nearby(self, problem: int, doubtful: Integers, outcomes: Outcomes) -> int:
        """Judge what `doubtful` problems a solved one sheds light on, and return how many."""
        return 0

    @property
    def data(self) -> dict[int, Rows]:
        """The arguments that differ between problems, by position."""
        return {i: arg for i, arg in enumerate(self.function.args) if isinstance(arg, Rows)}

    def starts_of(self, which: Integers) -> Floats:
        """Return the starts of these problems, moved within their bounds."""
        starts = self.starts.take(which)
        if self.boxes is not None:
            boxes = self.boxes.take(which)
            starts = np.clip(starts, boxes[:, 0], boxes[:, 1])
        return np.broadcast_to(starts, (len(which), starts.shape[1]))

    def problem(self, i: int) -> tuple[Function, Floats]:
        """Return the function and the start of one problem."""
        function, data = self.function, self.data
        args = tuple(data[j][i] if j in data else arg for j, arg in enumerate(function.args))
        box = None if self.boxes is None else Box(*self.boxes[i])
        start = self.starts_of(np.array([i]))[0].copy()
        return replace(function, args=args, box=box, varying=tuple(data)), start

    @property
    def inputs(self) -> list[Rows | None]:
        """All that may differ between problems: the starts, the boxes, and then the data."""
        return [self.starts, self.boxes, *self.data.values()]

    def with_inputs(self, count: int, inputs: Sequence[Any]) -> Self:
        """Return a batch of other problems for the same function."""
        other, data = copy(self), dict(zip(self.data, inputs[2:]))
        other.count, other.starts, other.boxes = count, inputs[0], inputs[1]
        if data:
            args = tuple(data.get(i, arg) for i, arg in enumerate(self.function.args))
            other.function = replace(self.function, args=args)
        return other

    def inputs_of(self, which: Integers) -> list[Rows | None]:
        return [None if rows is None else rows.part(which) for rows in self.inputs]

    def most_within(self, size: int) -> int:
        """Return how many problems have about `size` bytes of inputs and outputs, or 1."""
        own = sum(rows.item_bytes for rows in self.inputs if rows and not rows.is_shared)
        return size // (own + 8 * (self.function.layout.size + self.extra + 3)) + 1
