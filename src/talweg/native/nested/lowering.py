"""Lowers a nested node to a call of its driver, with a subprogram for each function of its body.

The drivers are imported when first needed, since each is compiled or loaded on its own.
"""

from collections.abc import Callable, Sequence
from ctypes import Structure, addressof
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from math import prod
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from talweg.graph.movement import strides_of
from talweg.graph.nested import integrals, ode, roots, scan
from talweg.graph.nested.bodies import substitute
from talweg.graph.node import CONSTANT, Node, Op, Unsupported, dependents
from talweg.native.fusion import FusionPlan
from talweg.native.instructions import FLOAT
from talweg.native.interface import Interface
from talweg.native.lanes import WIDTH
from talweg.native.nested import records
from talweg.native.nested.callees import address_of_driver
from talweg.native.statements import Buffer, Region, Routine, Use
from talweg.native.tables import MAX_REGISTERS, Frame, Kind, Slot

_CALLS = {roots.ROOT: 20, integrals.INTEGRAL: 100, ode.ODE: 1000}
"""A guess at how often a driver runs its first subprogram."""
_LIKELY_TURNS = 30  # Of a loop with an exit.
_UNROLLED = 8  # Turns in one call of a subprogram, which costs about as much as ten operations.
_SHORT_BODY = 100  # Operations.
_LONG_LOOP = 20_000  # Turns, from which a solve regains the time to build the longer code.

_subprograms = WeakKeyDictionary[Any, dict[Any, Any]]()
"""By a node's detail, so that the programs for different requests share their machine code."""


@dataclass(eq=False, slots=True, kw_only=True)
class DriverCall(Routine):
    """A call of a `driver`, with its `record`, and that of each subprogram."""

    driver: Callable[[int], int]
    record: Structure
    callees: list[tuple[records.Callee, Any]]


class _Call:
    """A call of a driver, under construction.

    A subprogram's arrays are the `moving` ones and then those captured. Captured scalars are its
    numbers. The node's `own` operands are copied end to end.
    """

    def __init__(
        self,
        new_program: Callable[..., Any],
        plan: FusionPlan,
        node: Node,
        operands: Sequence[Node],
        own: int,
        moving: Sequence[Use] = (),
    ) -> None:
        self._new_program, self._plan, self._node = new_program, plan, node
        captured = node.detail.body.captures(operands)
        scalars = [a for a in captured if a.size == 1]
        arrays = [a for a in captured if a.size != 1]
        if len(arrays) + len(moving) > MAX_REGISTERS:
            raise Unsupported(f"a loop or a solver reads more than {MAX_REGISTERS} arrays")
        self.places = {a: Buffer(1, Frame.WORK, Slot.NUMBERS + i) for i, a in enumerate(scalars)}
        self.places |= {a: _array(a, i) for i, a in enumerate(arrays, len(moving))}
        numbers, inputs = plan.pack([captured[a] for a in scalars]), plan.pack(operands[:own], 1)
        read = [plan.contiguous(captured[a]) for a in arrays]
        self.level = max(level for _, level in (numbers, inputs, *read))
        self._packed = [Use(Region(numbers[0])), Use(Region(inputs[0]))]
        self._arrays = [*moving, *(Use(region) for region, _ in read)]
        self._numbers = len(scalars)
        self._callees: list[tuple[records.Callee, Any]] = []

    def place(self, base: Frame, arguments: Sequence[Node]) -> None:
        """Have the subprograms find `arguments` end to end in x or v."""
        self.places |= dict(_end_to_end(base, arguments))

    def callee(self, status: Node, outputs: Sequence[tuple[Node, Buffer]], layout: Any = ()) -> int:
        """Add a subprogram, and return the address of its record. It may depend on a `layout`."""
        known = _subprograms.setdefault(self._node.detail, {})
        key = self._new_program, len(self._callees), layout
        if key not in known:
            dtypes = [FLOAT] * len(self._arrays)
            interface = Interface(self._numbers, dtypes, FLOAT, self.places, outputs)
            known[key] = self._new_program(status, status.graph.constant(0.0), None, interface)
        program = known[key]
        slots, values = program.constants
        record = records.Callee(program.entry, *program.frame.buffer_info(), self._numbers)
        record.arrays, record.constants = len(self._arrays), len(slots)
        record.slots, record.values = slots.ctypes.data, values.ctypes.data
        self._callees.append((record, program))
        return addressof(record)

    def function(self, status: Node, result: Node) -> int:
        return self.callee(status, _end_to_end(Frame.OUT, [result]))

    def finish(self, driver: Any, record: Structure, scratch: int, calls: int = 0) -> None:
        """Add the call. The results are packed, except those that lie in moving arrays."""
        plan, shapes = self._plan, self._node.detail.shapes
        for callee, program in self._callees:
            callee.place = 8 * (scratch + 1)
            callee.work = 8 * _padded(scratch + 1 + callee.words)
            scratch = callee.work // 8 + program.work_size
            plan.subprograms.append(program)
            plan.kept.append(_words(callee))
        stacks = [use.region for use in self._arrays if use.mode == "set"]
        packed = shapes[: len(shapes) - len(stacks)]
        *starts, size = accumulate(map(prod, packed), initial=0)
        outputs = Buffer(size)
        cost = int(20 * (calls or _CALLS[self._node.op]) * (self._callees[0][1].cost + 5))
        routine = DriverCall(self.level, driver=driver, record=record, callees=self._callees)
        routine.address, routine.cost, routine.kind = address_of_driver(driver), cost, Kind.DRIVER
        own = Use(Region(plan.literal(_words(record))))
        working = Use(Region(Buffer(_padded(scratch))), "set")
        for use in (own, working, *self._packed, Use(Region(outputs), "set"), *self._arrays):
            routine.use(*use)
        plan.statements.append(routine)
        regions = [
            Region(outputs, start, strides_of(shape)) for start, shape in zip(starts, packed)
        ]
        plan.results[self._node] = regions + stacks, self.level + 1


def _words(record: Any) -> np.ndarray:
    return np.frombuffer(record, np.int64)


def _padded(length: int) -> int:
    return -(-length // WIDTH) * WIDTH


def _array(node: Node, i: int) -> Buffer:
    return Buffer(node.size, Frame.DATA + i, 0)


def _end_to_end(base: Frame, nodes: Sequence[Node]) -> list[tuple[Node, Buffer]]:
    starts = accumulate((node.size for node in nodes), initial=0)
    return [(node, Buffer(node.size, base, start)) for node, start in zip(nodes, starts)]


def _rows(plan: FusionPlan, rows: Node) -> tuple[Region, int]:
    """Return an array whose rows are each contiguous, and the first level that can read it."""
    region = plan.region(rows)
    if region.buffer.dtype == FLOAT and (region.strides or ())[1:] == strides_of(rows.shape[1:]):
        return region, plan.ready(rows)
    return plan.contiguous(rows)


def _scan(new_program: Any, plan: FusionPlan, node: Node, *operands: Node) -> None:
    from talweg.native.nested.scan import drive

    loop: scan.Scan = node.detail
    carries, items = loop.body.arguments[: loop.carries], loop.body.arguments[loop.carries :]
    status, nexts, emitted = loop.split(loop.body.results)
    read = [_rows(plan, rows) for rows in operands[len(carries) : len(loop.body.arguments)]]
    stacks = [Region(Buffer(prod(s)), 0, strides_of(s)) for s in loop.split(loop.shapes)[2]]
    moving = [*(Use(region) for region, _ in read), *(Use(region, "set") for region in stacks)]
    call = _Call(new_program, plan, node, operands, len(carries), moving)
    call.level = max([call.level, *(level for _, level in read)])
    call.place(Frame.X, carries)
    call.places |= {a: _array(a, i) for i, a in enumerate(items)}
    written = [(a, _array(a, i)) for i, a in enumerate(emitted, len(items))]
    body = call.callee(status, _end_to_end(Frame.OUT, nexts) + written)
    steps = np.array([(use.region.strides or (0,))[0] for use in moving], np.int64)
    blocks = loop.turns // _UNROLLED if _is_worth_unrolling(loop) and (steps >= 0).all() else 0
    rest = loop.turns - blocks * _UNROLLED
    # For the blocks of turns and then for the rest: the first row, and the rows in a call.
    moves = [0, _UNROLLED, loop.turns - rest, 1]
    if loop.backwards:
        moves = [loop.turns - _UNROLLED, -_UNROLLED, rest - 1, -1]
    plan.kept.append(strides := 8 * np.outer(moves, steps))
    block = _unrolled(call, loop, steps.tolist()) if blocks else 0
    size = sum(a.size for a in carries)
    record = records.ScanRecord(block, blocks, body, rest, size, len(moving), strides.ctypes.data)
    call.finish(drive, record, 2 * size, _LIKELY_TURNS if loop.exits else loop.turns)


def _is_worth_unrolling(loop: scan.Scan) -> bool:
    """Whether a loop is so long, and its body so short, that the calls of that body dominate."""
    if loop.turns < _LONG_LOOP or loop.body.results[0].op is not CONSTANT:
        return False
    nodes = dependents(loop.body.results, loop.body.arguments)
    return sum(node.size for node in nodes) <= _SHORT_BODY and not any(a.op.push for a in nodes)


def _unrolled(call: _Call, loop: scan.Scan, steps: list[int]) -> int:
    """Add a subprogram for several turns, in which the carries stay in registers."""
    carries, items = loop.body.arguments[: loop.carries], loop.body.arguments[loop.carries :]
    status, nexts, emitted = loop.split(loop.body.results)
    values, written = list(carries), list[tuple[Node, Buffer]]()
    for row in range(_UNROLLED)[:: -1 if loop.backwards else 1]:
        rows = [status.graph.placeholder(a.shape) for a in items]
        results = substitute([*nexts, *emitted], dict(zip((*carries, *items), (*values, *rows))))
        values, moving = results[: len(nexts)], enumerate([*rows, *results[len(nexts) :]])
        places = [(a, Buffer(a.size, Frame.DATA + i, row * steps[i])) for i, a in moving]
        call.places |= dict(places[: len(rows)])
        written += places[len(rows) :]
    return call.callee(status, _end_to_end(Frame.OUT, values) + written, tuple(steps))


def _root(new_program: Any, plan: FusionPlan, node: Node, *operands: Node) -> None:
    from talweg.native.nested.roots import drive, scratch_length

    call = _Call(new_program, plan, node, operands, 1)
    status, residual, jacobian = node.detail.body.results
    call.place(Frame.X, node.detail.body.arguments)
    n, is_diagonal = residual.size, jacobian.ndim == 1
    callees = call.function(status, residual), call.function(_ok(node), jacobian)
    record = records.RootRecord(*callees, n, is_diagonal, node.detail.method)
    call.finish(drive, record, scratch_length(n, is_diagonal))


def _integral(new_program: Any, plan: FusionPlan, node: Node, *operands: Node) -> None:
    from talweg.native.nested.quadrature import drive, scratch_length

    call, (status, values) = _Call(new_program, plan, node, operands, 0), node.detail.body.results
    call.place(Frame.X, node.detail.body.arguments)
    record = records.IntegralRecord(call.function(status, values), values.size, node.detail.values)
    call.finish(drive, record, scratch_length(values.size))


def _ode(new_program: Any, plan: FusionPlan, node: Node, *operands: Node) -> None:
    from talweg.native.nested.ode.driver import drive, scratch_length

    system: ode.Ode = node.detail
    call, f = _Call(new_program, plan, node, operands, 4), ode.Functions(*system.body.results)
    call.place(Frame.X, system.body.arguments[:1])
    call.place(Frame.V, system.body.arguments[1:])
    record = records.OdeRecord(call.function(f.status, f.slope))
    for name in ("jacobian", "margins", "right_modes", "jump")[: 4 if system.switches else 1]:
        setattr(record, name, call.function(_ok(node), getattr(f, name)))
    *firsts, record.rows = accumulate((e.kept for e in system.events), initial=system.requests)
    table = np.array([(*event, first) for event, first in zip(system.events, firsts)], np.int64)
    plan.kept.append(table)
    record.states, record.size, record.requests = f.jacobian.shape[0], f.slope.size, system.requests
    record.switches, record.events = system.switches, len(table)
    record.is_forced, record.start_moves = system.is_forced, system.start_moves
    record.event_table = table.ctypes.data
    call.finish(drive, record, scratch_length(record.states, record.size, record.switches))


def _ok(node: Node) -> Node:
    return node.graph.constant(0.0)


def rules(new_program: Callable[..., Any]) -> dict[Op, Callable[..., None]]:
    """Return the lowering rules, which make their subprograms by calling `new_program`."""
    table = {scan.SCAN: _scan, roots.ROOT: _root, integrals.INTEGRAL: _integral, ode.ODE: _ode}
    return {op: partial(rule, new_program) for op, rule in table.items()}
