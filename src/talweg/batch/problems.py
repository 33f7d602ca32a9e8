"""Problems that share a function, and the interface through which the engine solves them."""

import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from hashlib import blake2b
from itertools import cycle
from typing import Any, NamedTuple, Self

import numpy as np

from talweg.batch.outcomes import Outcomes
from talweg.batch.rows import BatchedArray
from talweg.methods.least_squares.gauss_newton import GaussNewton
from talweg.methods.run import Tolerances
from talweg.native.kernel import Floats, Integers
from talweg.problem.bounds import Box
from talweg.problem.function import Function
from talweg.problem.objective import Request
from talweg.problem.traced.path import Path
from talweg.solve.settings import Settings
from talweg.solve.sizes import Attempt
from talweg.trace.tape import Untraceable


class NativeStrategy(NamedTuple):
    """How to solve one problem without Python.

    `assess(workspace, x0, stop, extra)` is a kernel that continues after the first attempt, returns
    the code of a verdict, and leaves the problem's `extra` outcome at the beginning of that array.
    """

    attempts: tuple[Attempt, ...]
    tolerances: Tolerances
    may_move: bool  # whether the method is the default
    is_squares: bool
    assess: Callable[..., int]
    covariance: Callable[..., int] | None = None  # the kernel, for fits
    extra_length: int = 0

    @property
    def first_request(self) -> int:
        is_squares = type(self.attempts[0].method) is GaussNewton
        return (Request.SQUARES if is_squares else Request.GRADIENT).value


class ProblemSet(ABC):
    """`count` problems. A `BatchedArray` in the `args` of `function` has an item for each.

    `boxes` holds a row of lower and a row of upper bounds, and replaces the function's own box.
    """

    extra = 0
    """The width of `Outcomes.extra`."""
    staged_solver: Callable[..., None] | None = None
    """Takes an engine, the batch and its state, and solves it through other batches."""

    def __init__(
        self,
        function: Function,
        count: int,
        starts: BatchedArray,
        boxes: BatchedArray | None,
        settings: Settings,
    ) -> None:
        self.function, self.count, self.settings = function, count, settings
        self.starts, self.boxes = starts, boxes

    def require_native(self) -> None:
        """Raise Untraceable if the problems must be solved one by one, whatever a trace shows."""
        if self.settings.trace is False:
            raise Untraceable("is not to be traced")
        if self.function.jac is not None and not self.settings.trace:
            raise Untraceable("comes with its own jac, without which it could be compiled")
        if not all(rows.is_numeric for rows in self.data.values()):
            raise Untraceable("is given items that are not arrays of real numbers")

    def trace(self, problem: int, x: Floats) -> Path:
        return Path(self.problem(problem)[0], x)

    @abstractmethod
    def strategy(self, path: Path) -> NativeStrategy:
        """Return how to solve these problems natively, given a first path."""

    def finish(self, which: Integers, data: Sequence[Any], outcomes: Outcomes) -> None:  # noqa: B027
        """Complete the outcomes that the kernel has left, given these problems' `data`."""

    def follow_up(  # noqa: B027
        self, outcomes: Outcomes, block: range, solve: "Callable[[ProblemSet], Outcomes]"
    ) -> None:
        """Complete a block that kernels have solved, by a batch of a second function if need be."""

    @abstractmethod
    def solve_alone(self, problem: int, seconds: float, outcomes: Outcomes) -> None:
        """Solve one problem by the call for a single one, within a time, and record the outcome."""

    @abstractmethod
    def values_at(self, problem: int, x: Floats) -> Any:
        """Return what the user's functions give for one problem at x, without tracing."""

    def by_priority(self, inconclusive: Integers, outcomes: Outcomes) -> Integers:
        """Return inconclusive problems in the order in which to examine them."""
        return inconclusive[np.argsort(outcomes.fun[inconclusive], kind="stable")]

    @property
    def data(self) -> dict[int, BatchedArray]:
        """The arguments that differ between problems, by position."""
        return {i: arg for i, arg in enumerate(self.function.args) if isinstance(arg, BatchedArray)}

    @property
    def is_ragged(self) -> bool:
        """Whether the data differ in shape between the problems."""
        return any(rows.is_ragged for rows in self.data.values())

    def starts_of(self, which: Integers) -> Floats:
        """Return the starts of these problems, moved within their bounds."""
        starts = self.starts.take(which)
        if self.boxes is not None:
            boxes = self.boxes.take(which)
            starts = np.clip(starts, boxes[:, 0], boxes[:, 1])
        return np.broadcast_to(starts, (len(which), starts.shape[1]))

    def box_of(self, problem: int) -> Box | None:
        return None if self.boxes is None else Box(*self.boxes[problem])

    def problem(self, i: int) -> tuple[Function, Floats]:
        """Return the function and the start of one problem."""
        function, data = self.function, self.data
        args = tuple(data[j][i] if j in data else arg for j, arg in enumerate(function.args))
        start = self.starts_of(np.array([i]))[0].copy()
        return replace(function, args=args, box=self.box_of(i), varying=tuple(data)), start

    @property
    def inputs(self) -> list[BatchedArray | None]:
        """All that may differ between problems: the starts, the boxes, and then the data."""
        return [self.starts, self.boxes, *self.data.values()]

    def digest(self, problem: int) -> bytes:
        """Return a hash that only problems with the same inputs share."""
        digest = blake2b()
        for rows in self.inputs:
            if rows and not rows.is_shared:
                item = rows[problem] if rows.is_numeric or rows.is_ragged else problem
                digest.update(pickle.dumps(item))
        return digest.digest()

    def with_inputs(self, count: int, inputs: Sequence[Any]) -> Self:
        """Return a batch of other problems for the same function."""
        other, data = copy(self), dict(zip(self.data, inputs[2:]))
        other.count, other.starts, other.boxes = count, inputs[0], inputs[1]
        if data:
            args = tuple(data.get(i, arg) for i, arg in enumerate(self.function.args))
            other.function = replace(self.function, args=args)
        return other

    def inputs_of(self, which: Integers) -> list[BatchedArray | None]:
        return [None if rows is None else rows.part(which) for rows in self.inputs]

    def by_shape(self) -> "Iterator[tuple[Integers, Self]]":
        """If the data are arrays of unequal shapes, yield the problems of each and their batch."""
        ragged = [rows for rows in self.inputs if rows and rows.is_ragged]
        classes: dict[Any, list[int]] = {}
        shapes = (cycle([item.shape for item in rows.items()]) for rows in ragged)
        for i, own in zip(range(self.count), zip(*shapes)):
            classes.setdefault(own, []).append(i)
        for which in map(np.array, classes.values()):
            inputs = [rows and rows.stacked() for rows in self.inputs_of(which)]
            yield which, self.with_inputs(len(which), inputs)

    def count_within(self, size: int) -> int:
        """Return how many problems have about `size` bytes of inputs and outputs, or 1."""
        own = sum(rows.item_bytes for rows in self.inputs if rows and not rows.is_shared)
        return size // (own + 8 * (self.function.layout.size + self.extra + 3)) + 1
