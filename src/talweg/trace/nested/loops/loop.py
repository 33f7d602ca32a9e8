"""Runs a loop of the user's: turn by turn, or once for all turns, as a scan.

The code that `sandbox.loop_conversion` generates iterates over a `LoopTracer`. Its first turns run
as they are, under watch. If it proves long, or holds a solver, or runs to convergence, the trace
starts again with a plan of what the loop changes. Where the plan fails, the loop is unrolled.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from talweg.trace.nested import rules
from talweg.trace.nested.loops import sequences
from talweg.trace.nested.loops.indices import LoopScope
from talweg.trace.nested.loops.series import Growing, SlidingWindow
from talweg.trace.nested.loops.state import Carried, ScanValues, StatePart, Temporary, leaves_of
from talweg.trace.nested.reachable import Changes, Location, Reachable, on_writes
from talweg.trace.nested.scope import Static, record_node
from talweg.trace.record import tracers
from talweg.trace.record.long_lists import LongList
from talweg.trace.record.predication import merge
from talweg.trace.strategy import Address
from talweg.trace.tape import LONG_TAPE, TAPE, refuse, trace_again

MAX_TURNS = 10_000_000
"""Of a `while` loop. Where it takes more, the point is undefined."""
_MIN_TURNS, _MIN_TURNS_OF_SOLVERS = 12, 3
"""A scan and its derivatives cost about as much to build as so many turns unrolled."""
_LONG_INNER_LOOP = 200
"""Entries. Within another loop, each is compiled several times over, for the derivatives."""
_MAX_CARRIED = 50_000_000
"""Floats in all turns of the arrays that are carried whole, which reverse mode must keep."""


class Exit(IntEnum):
    """How a loop was left."""

    NONE = 0
    BREAK = 1
    RETURN = 2
    TEST = 3  # of a `while`


class Names(NamedTuple):
    """What the source says of a loop's variables."""

    assigned: tuple[str, ...] = ()
    temporary: tuple[str, ...] = ()
    """Those assigned that no turn reads before it has set them."""
    needed: tuple[str, ...] = ()
    """Those assigned that may be read after the loop."""
    has_exits: bool = False
    only_repeats: bool = False
    """Whether no turn reads the item that it is for."""


class LoopTracer:
    """The loop at `site` over `items`. `mentions` is a closure over all that the loop names."""

    def __init__(self, site: Any, items: Any, mentions: Any, names: Sequence[Any] = ()) -> None:
        self._tape = TAPE.get()
        self._plan, self._names = self._tape.strategy.loops[site], Names(*names)
        self._items, self._mentions = items, mentions
        self._scope: LoopScope | None = None
        self._exit: Any = Exit.NONE
        self._on_exit: Callable[[], None] | None = None
        outer = self._tape.scope
        self._long: float = LONG_TAPE if outer is None else _LONG_INNER_LOOP
        if outer is not None and outer.locates_jumps:
            self._long = math.inf

    def __iter__(self) -> Iterator[Any]:
        plan, tape = self._plan, self._tape
        is_free = not (plan.failure or tape.predicate or tape.follows_rows)
        if not is_free or (source := sequences.indexed(self._items)) is None:
            return iter(self._items)
        length = source.length
        if length is not None:
            inner = length - plan.head - plan.tail
            is_short = inner < _MIN_TURNS or inner * plan.entries_per_turn < self._long
            is_known = not math.isnan(plan.entries_per_turn)
            if inner < _MIN_TURNS_OF_SOLVERS or (is_known and is_short and not plan.is_needed):
                return iter(self._items)
        return self._as_scan(source) if plan.is_wanted else self._under_watch(source)

    # What the generated code calls

    def leaves(self, how: int) -> bool:
        """Note an exit, and return whether to take it. A scan goes on to the next path instead."""
        self._exit = how
        if self._on_exit is not None:
            self._on_exit()
        return self._scope is None

    def left_by(self, how: int) -> bool:
        return bool(self._exit == how)

    def absorbs(self, error: Exception) -> bool:
        if self._scope is not None:
            self._scope.absorb(error)
        return self._scope is not None

    # Turn by turn

    def _variables(self, source: sequences.Indexed) -> dict[Any, Location]:
        cells = zip(self._mentions.__code__.co_freevars, self._mentions.__closure__ or ())
        return {name: Location(cell) for name, cell in cells} | {0: Location((source.read,), 0)}

    def _under_watch(self, source: sequences.Indexed) -> Iterator[Any]:
        tape, plan, length = self._tape, self._plan, source.length
        reachable = Reachable(self._variables(source), self._names.temporary)
        entries, nodes, turns, written = len(tape.entries), tape.nodes, 0, set[Address]()
        branches, selections = tape.branches, tape.selections

        def decide(has_left: bool) -> None:
            plan.entries_per_turn = (len(tape.entries) - entries) / turns
            is_open_ended = has_left or length is None or tape.scope is not None
            converges = self._names.has_exits and tape.branches > branches and is_open_ended
            is_many = (length or turns) >= _MIN_TURNS
            # It may be a bisection, whose unrolled form would have no derivative.
            selects = tape.branches > branches or tape.selections > selections
            may_bisect = is_many and self._names.only_repeats and selects
            plan.is_needed = converges or may_bisect or tape.nodes > nodes
            is_long = is_many and (length or turns) * plan.entries_per_turn >= self._long
            if plan.is_needed or is_long:
                self._plan_from(reachable, written, turns - has_left)

        self._on_exit = lambda: decide(True)
        with reachable.watching(written.update):
            for item in source:
                turns, branches = turns + 1, tape.branches
                yield item
                decide(False)

    def _plan_from(self, reachable: Reachable, written: set[Address], turns: int) -> None:
        """Plan a scan from what so many turns have changed, and start again."""
        plan, changes = self._plan, reachable.changes()
        plan.is_wanted = True
        self._learn(changes._replace(written=changes.written | written))
        for address in changes.rebound:
            before, now = reachable.values[address], reachable.variables[address].get()
            if type(before) is type(now) is int and turns and (now - before) % turns == 0:
                plan.counters[address] = (now - before) // turns
            for i, leaf in enumerate(tracers.unwrap(leaves_of(now) or [], [])):
                if type(leaf) in tracers.REAL_NUMBERS:
                    plan.types[*address, i] = type(leaf)
        trace_again()

    def _learn(self, changes: Changes) -> bool:
        """Add changes to the plan, and return whether any is new."""
        plan = self._plan
        known = len(plan.rebound) + len(plan.grown) + len(plan.written)
        plan.rebound |= changes.rebound
        plan.grown |= changes.grown
        plan.written |= changes.written
        return len(plan.rebound) + len(plan.grown) + len(plan.written) > known

    def _on_changes(self, changes: Changes) -> None:
        if self._learn(changes):
            trace_again()
        name = next(iter(set().union(*changes)))[0]
        refuse(
            f"changes `{name}` in a loop in a way that cannot be traced"
            if name
            else "changes what it loops over"
        )

    # As a scan

    def _as_scan(self, source: sequences.Indexed) -> Iterator[Any]:
        head, tail, length = self._plan.head, self._plan.tail, source.length
        yield from map(source.at, range(head))
        yield from self._paths(source, head, None if length is None else length - head - tail)
        if length is not None and tail and self.left_by(Exit.NONE):
            self._exit = Exit.NONE
            yield from map(source.at, range(length - tail, length))

    def _paths(self, source: sequences.Indexed, head: int, turns: int | None) -> Iterator[Any]:
        """Yield the item of a symbolic turn once for each path, and then record the scan."""
        variables = self._variables(source)
        self._tape.open_loops.append(self._plan)
        reachable = Reachable(variables, self._names.temporary)
        self._scope = scope = LoopScope(self._plan, turns)
        index = scope.placeholder(head, head)
        scope.mark(index, 1)
        (parts, planned), exits = self._parts(scope, variables, reachable), []
        none = Changes(set(), set(), set(), set())

        def on_write(target: np.ndarray) -> None:
            for part in parts:
                if isinstance(part, Carried):
                    part.write_if_given(target)

        with (
            reachable.watching(lambda hit: self._on_changes(none._replace(written=hit))),
            on_writes(on_write),
        ):
            for _ in scope.paths():
                self._exit = Exit.NONE
                for part in parts:
                    part.enter()
                yield source.at(index)
                for part in parts if scope.has_raised else ():
                    part.enter()
                for part in parts:
                    part.leave(self._exit == Exit.NONE and not scope.has_raised)
                exits.append(int(self._exit))
                _require_apart(parts, reachable)
                changes = reachable.changes()
                if any(changes := changes._replace(rebound=changes.rebound - planned)):
                    self._on_changes(changes)
        self._record(scope, index, parts, exits)

    def _parts(
        self, scope: LoopScope, variables: dict[Any, Location], reachable: Reachable
    ) -> tuple[list[StatePart], set[Address]]:
        """Return the parts of the loop's state, and the variables that they stand for."""
        plan, names, parts = self._plan, self._names, list[StatePart]()
        for name in names.temporary:
            parts.append(
                Temporary(scope, (name,), [variables[name]], is_needed=name in names.needed)
            )
        rebound = plan.rebound | {(name,) for name in names.assigned}
        taken: set[Address] = set()
        for address, value in reachable.values.items():
            is_inside = any(address[:i] in taken for i in range(1, len(address) + 1))
            if is_inside or address[0] == 0:
                continue
            is_grown = address in plan.grown and type(value) in (list, LongList)
            is_written = address in plan.written and (
                type(value) is list or address in reachable.arrays
            )
            holders = (a for a, other in reachable.values.items() if other is value)
            shared = list(holders) if is_grown or is_written else [address]
            args = scope, address, [reachable.variables[a] for a in shared]
            if is_grown:
                parts.append(Growing(*args))
            elif is_written:
                parts.append(self._written(args, reachable, shared))
            elif address in rebound:
                parts.append(Carried(*args))
            else:
                continue
            taken.update(shared)
        return parts, taken

    def _written(self, args: Any, reachable: Reachable, shared: list[Address]) -> StatePart:
        scope, address, _ = args
        array = reachable.values[address]
        if type(array) is not list and reachable.overlapping(array.value) - set(shared):
            refuse(f"writes to `{address[0]}` in a loop, and has another view of it")
        size = len(array) if type(array) is list else array.value.size
        if scope.turns and size >= scope.turns and address not in self._plan.whole:
            self._plan.has_windows = True
            return SlidingWindow(*args)
        if type(array) is list or size * (scope.turns or size) > _MAX_CARRIED:
            refuse(f"changes all of `{address[0]}`, which is large, in each turn of a loop")
        return Carried(*args, is_written=True)

    def _record(
        self, scope: LoopScope, index: Any, parts: list[StatePart], exits: list[int]
    ) -> None:
        has_exits, turns = any(exits), scope.turns
        emits = bool(scope.items) or any(
            isinstance(part, SlidingWindow | Growing) for part in parts
        )
        exit_before = scope.placeholder(0, 0) if has_exits else None
        is_masked = has_exits and emits  # Turns after an exit are run, and change nothing.
        for part in parts if is_masked else ():
            part.enter()
            part.leave(False)

        def merged(values: Sequence[Any]) -> Any:
            value = scope.merged(values)
            return merge(exit_before != 0, values[-1], value) if is_masked else value

        columns = ScanValues(merged)
        status = merge(exit_before != 0, 0.0, scope.status()) if is_masked else scope.status()
        exit_after = columns.carry(exit_before, 0, [*exits, exit_before]) if has_exits else None
        for part in parts:
            part.declare(columns)
        has_left = exit_after.value != 0 if exit_after and not is_masked else Static(None)
        carries = [(index, index.value, index + 1)]
        carries += [(c.placeholder, c.first, c.value) for c in columns.carries]
        scope.close()

        count = turns or (self._plan.capacity if is_masked else MAX_TURNS)
        guesses = [_guess(c.placeholder) for c in columns.carries]
        guesses += [np.repeat(np.asarray(_guess(c.value))[None], count, 0) for c in columns.emitted]
        emitted, must_leave = [c.value for c in columns.emitted], turns is None and not is_masked
        args = Static(count), status, carries, scope.items, emitted, has_left, Static(must_leave)
        results = record_node(rules.SCAN, args, guesses, is_exact=turns is None and is_masked)
        for column, result in zip(columns.carries + columns.emitted, results):
            column.result = result
        self._scope, self._exit = None, exit_after.result if exit_after else Exit.NONE
        if turns is None and is_masked:
            self._require_exit()
        if turns is None and len(ways := set(exits) - {Exit.NONE}) == 1:
            self._exit = ways.pop()
        for part in parts:
            part.finish(has_exits)
        self._tape.open_loops.pop()

    def _require_exit(self) -> None:
        """Give a `while` loop that fills a list more room, unless it has ended in time."""
        if not self._exit.value and self._plan.capacity < MAX_TURNS:
            self._plan.capacity *= 4
            trace_again()
        tracers.require(self._exit != 0)


def _guess(item: Any) -> Any:
    value = tracers.unwrap(item, [])
    return value.copy() if isinstance(value, np.ndarray) else value


def _require_apart(parts: list[StatePart], reachable: Reachable) -> None:
    """Refuse if an array that the next turn will write to is also held by something else."""
    for part in parts:
        if isinstance(part, SlidingWindow) or (isinstance(part, Carried) and part.is_written):
            others = [array for other in parts if other is not part for array in other.arrays()]
            for array in part.arrays():
                for other in parts:  # Two buffers may take turns.
                    if isinstance(other, Carried):
                        other.write_if_given(array)
                is_shared = not isinstance(part, SlidingWindow) and any(
                    np.shares_memory(array, a) for a in others
                )
                if is_shared or reachable.overlapping(array) or not array.flags.writeable:
                    refuse("writes to an array in a loop while it keeps another name for it")


def collect(site: Any, function: Callable[[Any], list[Any]], items: Any) -> Any:
    """Return the concatenation of `function(item)` for all items, as a comprehension does."""
    results: Any = []
    loop = LoopTracer(site, items, lambda: (function, results))
    for item in loop:
        try:
            results.extend(function(item))
        except Exception as error:
            if not loop.absorbs(error):
                raise
    return results
