"""A body that is traced on placeholders, along each of its control-flow paths.

A guard is of no use in a body, whose branches differ from call to call. So the body is run again
with each outcome of each branch, and the paths' results are merged by `where`.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from talweg.trace.cpython import is_raised_by_statement
from talweg.trace.nested.evaluation import evaluate
from talweg.trace.nested.reachable import Reachable
from talweg.trace.record import arguments, calls, storage, tracers
from talweg.trace.record.predication import UNSET, merge
from talweg.trace.rules.table import Rule
from talweg.trace.tape import CLOSE, FIXED, OPEN, PLACEHOLDER, TAPE, Tape, refuse, refuse_error

MAX_PATHS = 200
"""Through one body. All of them are computed in each call."""
MAX_EVALUATIONS = 100
"""Each replays the tape so far, so that their cost grows as the square of their number."""


class _Path(NamedTuple):
    decisions: list[tuple[Any, bool]]
    status: Any


class Scope:
    """The body being traced. The recording functions reach it as `tape.scope`."""

    def __init__(self, locates_jumps: bool = False) -> None:
        self.tape = tape = TAPE.get()
        if tape.follows_rows:
            refuse("calls a solver")
        if tape.predicate is not None:
            refuse("runs a loop or a solver on a side of a branch")
        self.outer: Scope | None = tape.scope
        self.locates_jumps = locates_jumps
        """Whether its solver must see each branch, so that none may be hidden in a scan."""
        self.first, self._first_number = tape.add((OPEN, ())), len(tape.numbers)
        self._paths: list[_Path] = []
        self._forced: list[bool] = []
        self._decisions: list[tuple[Any, bool]] = []
        self._arrays: dict[int, tuple[Any, Any]] = {}
        self._invariant: set[int] = set()
        self.has_raised = False
        """Whether the path at hand has ended at a `raise` statement."""
        tape.scope = self

    def placeholder(self, source: Any, value: Any, is_row: bool = False) -> Any:
        """Return a tracer with this value, which is that of `source` or of its first row."""
        entry = (PLACEHOLDER, arguments.operand(self.tape, source), is_row)
        is_array = isinstance(value, np.ndarray)
        value = storage.read_only(value.copy()) if is_array else value
        return tracers.record(self.tape, entry, value)

    def paths(self) -> Iterator[None]:
        """Yield once for each path, depth first. The caller runs the body each time."""
        tape = self.tape
        while True:
            self._decisions, self.has_raised = [], False
            tape.add((OPEN, ()))
            yield
            status = tracers.record(tape, (CLOSE,), np.float64(0))
            self._paths.append(_Path(self._decisions, 1.0 if self.has_raised else status))
            self._forced = [truth for _, truth in self._decisions]
            while self._forced and not self._forced[-1]:
                self._forced.pop()
            if not self._forced:
                return
            self._forced[-1] = False

    def decide(self, test: Any) -> bool:
        """Return the outcome of a branch on the path at hand."""
        depth = len(self._decisions)
        if depth + len(self._paths) > MAX_PATHS:
            refuse(f"has more than {MAX_PATHS} ways through the body of a loop or a callback")
        truth = self._forced[depth] if depth < len(self._forced) else True
        if type(test) is not tracers.Scalar:
            test = calls.call(np.array, test).reshape(())[()]
        self._decisions.append((test != 0, truth))
        return truth

    def absorb(self, error: Exception) -> None:
        """End the path at an error that the user's code raises on purpose, or else the trace."""
        if self.tape.refusal or not self._decisions or not is_raised_by_statement(error):
            refuse_error(error)
        self.has_raised = True

    def merged(self, values: Sequence[Any]) -> Any:
        """Return the value that is `values[i]` on path i."""

        def from_depth(depth: int, chosen: list[int]) -> Any:
            if len(chosen) == 1:
                return values[chosen[0]]
            sides = [
                [i for i in chosen if self._paths[i].decisions[depth][1] is t]
                for t in (True, False)
            ]
            test = self._paths[chosen[0]].decisions[depth][0]
            return merge(test, *(from_depth(depth + 1, side) for side in sides))

        return from_depth(0, list(range(len(self._paths))))

    def status(self) -> Any:
        return self.merged([path.status for path in self._paths])

    def close(self) -> None:
        """End the body. Equal numbers in it become one, so that paths share what they repeat."""
        tape = self.tape
        tape.add((CLOSE,))
        tape.scope = self.outer
        if self.outer is None:
            firsts: dict[str, int] = {}
            numbers = enumerate(tape.numbers[self._first_number :], self._first_number)
            pairs = [(i, firsts.setdefault(float(number).hex(), i)) for i, number in numbers]
            tape.entries[self.first] = (OPEN, tuple(pair for pair in pairs if pair[0] != pair[1]))

    def require_invariant(self, tracer: Any) -> None:
        """Refuse to make a plain number of what may differ from call to call."""
        if self.outer is not None:
            self.outer.require_invariant(tracer)
        elif tracer.ref >= self.first:
            refuse("needs a plain integer that changes within a loop or a callback")

    def note_arithmetic(self, ufunc: np.ufunc, operands: tuple[Any, Any], result: Any) -> None:
        """Follow arithmetic on integers (see `loops.indices`)."""
        if self.outer is not None:
            self.outer.note_arithmetic(ufunc, operands, result)

    def resolve(self, array: Any, key: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...]]:
        """Return an array and a key for the same elements, with no index of a loop in the key."""
        return (array, key) if self.outer is None else self.outer.resolve(array, key)

    def is_invariant(self, array: Any) -> bool:
        """Whether an array is known to be the same in each call of the body."""
        return not array.is_live or array.ref < self.first or id(array) in self._invariant

    def as_array(self, items: Any) -> Any:
        """Return a list of numbers, or of equal arrays, as an array."""
        if id(items) not in self._arrays:
            live: list[Any] = []
            tracers.unwrap(items, live)
            array = calls.call(np.array, items)
            if any(part.ref >= self.first for part in live):
                return array
            self._arrays[id(items)] = items, array
            self._invariant.add(id(array))
        return self._arrays[id(items)][1]

    def trace_calls(self, call: Callable[[], tuple[Any, ...]], *callbacks: Any) -> list[Any]:
        """Return the merged results of `call`, whose `callbacks` must change nothing."""
        outcomes: list[Any] = []
        with Reachable.of(callbacks).watching(_refuse_change) as reachable:
            for _ in self.paths():
                try:
                    outcomes.append(call())
                except Exception as error:
                    self.absorb(error)
                    outcomes.append(UNSET)
                if any(reachable.changes()):
                    _refuse_change()
        if (results := self.merged(outcomes)) is UNSET:
            refuse("gives a solver a function that always raises")
        return list(results)


def _refuse_change(*_: Any) -> None:
    refuse("gives a solver a function that changes something outside itself")


def as_floats(value: Any, name: str) -> Any:
    """Return what a callback has returned as an array of its own."""
    array = calls.call(np.array, value)
    if array.value.dtype.kind not in "fiub":
        refuse(f"gives {name} something other than real numbers")
    return array if array.value.dtype == np.float64 else calls.call(np.array, array, dtype=float)


def record_node(
    rule: Rule, args: Sequence[Any], guesses: Sequence[Any], is_exact: bool = False
) -> Any:
    """Record the node of a closed body, and return its results.

    Their values are only the `guesses`, unless a branch is known to need better, or `is_exact`.
    """
    tape = TAPE.get()
    numbers: list[float] = []
    entry = (rule, *(_argument(tape, item, numbers) for item in args))
    tape.numbers += numbers
    results = tracers.record(tape, entry, tuple(guesses))
    tape.nodes += 1
    if not (is_exact or (tape.strategy.evaluates and tape.scope is None)) or not results:
        tape.has_guesses |= tape.scope is None
        return results
    if tape.nodes > MAX_EVALUATIONS:
        refuse(f"branches on the results of more than {MAX_EVALUATIONS} loops and solvers")
    values = evaluate(tape, [result.ref for result in results])
    for result in results:
        guess, size = result.value, np.size(result.value)
        if isinstance(guess, np.ndarray):
            guess[...] = values[:size].reshape(guess.shape)
        else:
            result.value = tracers.run(type(guess), values[0])
        values = values[size:]
    return results


class Static(NamedTuple):
    """An argument of a node that is part of its structure."""

    value: Any


def _argument(tape: Tape, item: Any, numbers: list[float]) -> Any:
    if type(item) is Static:
        return FIXED, item.value
    if type(item) in (list, tuple):
        return list, *(_argument(tape, part, numbers) for part in item)
    return arguments.encode_operand(tape, item, numbers)
