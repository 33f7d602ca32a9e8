"""A graph as one function of scalar code, for a target that gives each problem a single thread.

The statements, their layout and the arithmetic are those of a `Program`. Only the loops differ:
they take one element at a time, so sums are taken in another order, and are never tiled.
"""

from array import array
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from ctypes import Structure, addressof
from typing import Any

import numpy as np

from talweg.graph import linalg, sorting
from talweg.graph.node import Node, Op, Unsupported
from talweg.graph.unrolled import PROPAGATE
from talweg.linking.functions import Emitter, Function, routine
from talweg.linking.mathematics import BEYOND_RANGE, FUNCTIONS
from talweg.linking.memory import Block
from talweg.native import propagation, routines
from talweg.native.assembler import Assembly
from talweg.native.compiler import Code
from talweg.native.fusion import FusionPlan
from talweg.native.instructions import (
    COMBINE,
    ELEMENTS,
    FLOAT,
    NEUTRAL,
    NEXT,
    OPCODES,
    ROW,
    SCALAR_INSTRUCTIONS,
    update,
)
from talweg.native.interface import Interface
from talweg.native.lanes import BYTE, DOUBLE, WORD, Lanes, call_intrinsic, counted_loop
from talweg.native.nested import lowering
from talweg.native.nested.records import DECLINED, Callee
from talweg.native.program import plan_program
from talweg.native.statements import Routine
from talweg.native.tables import MAX_COMPILED, Access, Frame, Header, Kind, Slot, Step

_KEYS = {opcode: key for key, opcode in OPCODES.items()}
_LIBRARY_CALLS = {
    linalg.MATMUL: "a product of matrices (BLAS)",
    linalg.CHOLESKY: "a Cholesky factorisation (LAPACK)",
    linalg.LU: "a linear solve, an inverse or a determinant (LAPACK)",
    linalg.EIGENPAIRS: "an eigendecomposition (LAPACK)",
    linalg.SOLVE_LOWER: "a triangular solve (BLAS)",
    sorting.ORDER: "a sort",
}


class LinkedProgram:
    """The `function(frame, x, v, out)` that does the work of a `Program` with these arguments.

    Its intermediate results are on its own stack. The frame ends with the `literals`, and then the
    address of the numbers. The frame's workspace needs room only for the value.

    Raises Unsupported, with the name of an operation that has no self-contained form.
    """

    is_nested = False

    def __init__(self, value: Node, off_path: Node, out: Node | None, interface: Interface) -> None:
        # Between two loops, each thread would keep whole arrays on its stack.
        plan = plan_program(value, off_path, out, interface, _RULES)
        for op in plan.ufuncs:
            if op.name not in FUNCTIONS:
                name = op.name.partition(".")[0].lstrip("_")
                raise Unsupported(f"it needs {name}, which only a loop of NumPy or SciPy computes")
        assembly = Assembly(plan, may_tile=False)
        self.cost, self.literals = assembly.cost, _literals(plan)
        self.words = Frame.DATA + len(interface.dtypes) + len(self.literals)
        machine = _Machine(plan)
        numbers = machine.results + 8 * Slot.NUMBERS if self.is_nested else machine.base(self.words)
        machine.copy_numbers(numbers, interface.numbers)
        calls = (statement for statement in plan.statements if isinstance(statement, Routine))
        for step, code in assembly.only_stage:
            machine.emit(step, code, calls)
        self.function = machine.finish(self.is_nested)


class _Subprogram(LinkedProgram):
    """The body of a nested node, with what `native.nested.lowering` reads of a `Program`.

    Its driver puts the numbers in the workspace. Its value is a status, and it has no guard.
    """

    is_nested = True
    constants = np.empty(0, int), np.empty(0)

    def __init__(self, value: Node, off_path: Node, out: Node | None, interface: Interface) -> None:
        super().__init__(value, off_path, out, interface)
        self.entry, self.work_size = self.function.address, Slot.NUMBERS + interface.numbers
        self.frame = array("q", [0] * self.words)

    def frame_block(self) -> Block:
        words: list[int | Block] = [0] * (self.words - len(self.literals))
        words[Frame.PROGRAM] = Block(Header())
        return Block.of_words([*words, *self.literals])


def _refuse(plan: FusionPlan, node: Node, *operands: Node) -> None:
    raise Unsupported(f"it needs {_LIBRARY_CALLS.get(node.op, node.op.name)}")


_RULES: Mapping[Op, Callable[..., None]] = (
    dict.fromkeys(routines.RULES, _refuse)
    | {PROPAGATE: routines.RULES[PROPAGATE]}
    | lowering.rules(_Subprogram)
)


def _literals(plan: FusionPlan) -> list[int | Block]:
    """Return the plan's own words of the frame, with a block for each array that they point at."""
    blocks = {a.ctypes.data: Block(a) for a in sorted(plan.kept, key=lambda a: a.nbytes)}
    for call in plan.statements:
        if isinstance(call, lowering.DriverCall):
            _link_record(call.record, blocks)
            for callee, subprogram in call.callees:
                blocks[addressof(callee)].links[Callee.frame.offset // 8] = subprogram.frame_block()
    return [blocks.get(address, 0) for address in plan.words]


def _link_record(record: Structure, blocks: dict[int, Block]) -> None:
    """Link a driver's record, whose fields are small counts and the addresses of blocks."""
    block = blocks[addressof(record)]
    block.links = {i: blocks[at] for i, at in enumerate(block.words.tolist()) if at in blocks}


class _Pointer(Lanes):
    """An address as a pointer, so that LLVM can tell which memory it may reach."""

    def __add__(self, offset: Any) -> "_Pointer":
        distance = offset.value if isinstance(offset, Lanes) else WORD(int(offset))
        return _Pointer(self.builder, self.builder.gep(self.value, [distance], source_etype=BYTE))

    def pointer(self) -> Any:
        return self.value

    @staticmethod
    def to(address: Lanes) -> "_Pointer":
        return _Pointer(address.builder, address.pointer())


class _Machine:
    """Emits the steps of a plan. For scalar blocks it serves as an `instructions.Machine`."""

    def __init__(self, plan: FusionPlan) -> None:
        self._emitter = emitter = Emitter(4)
        self.builder, (self._frame, *points) = emitter.builder, emitter.arguments
        self._ufuncs = {word: op.name for op, word in plan.ufuncs.items()}
        self._work, self._is_beyond = self._allocate(plan.work_size), self._allocate(1)
        self._bases = dict(zip((Frame.X, Frame.V, Frame.OUT), map(_Pointer.to, points)))
        self._bases[Frame.WORK] = self._work
        self.results = _Pointer.to(self._frame.load(WORD))
        """The workspace that the frame names."""
        self._registers: dict[int, _Pointer] | None = None  # Those of the loop in hand.
        self._is_beyond.store(emitter.word(0))
        for slot, constant in plan.constants.items():
            self.set(slot, self._number(constant))

    def _allocate(self, words: int) -> _Pointer:
        return _Pointer(self.builder, self._emitter.allocate(words))

    def _number(self, number: float) -> Lanes:
        return Lanes(self.builder, DOUBLE(float(number)))

    def base(self, index: Any) -> _Pointer:
        if index in self._bases:
            return self._bases[index]
        return _Pointer.to((self._frame + 8 * int(index)).load(WORD))

    def _place(self, register: int) -> _Pointer:
        if self._registers is None:
            return self._work + 8 * register
        if register not in self._registers:
            self._registers[register] = self._allocate(1)
        return self._registers[register]

    def get(self, register: int) -> Lanes:
        return self._place(register).load(DOUBLE)

    def set(self, register: int, value: Lanes) -> None:
        self._place(register).store(value)

    def copy_numbers(self, source: _Pointer, count: int) -> None:
        with counted_loop(self._emitter.word(8 * count), 8) as offset:
            (self._work + 8 * Slot.NUMBERS + offset).store((source + offset).load(DOUBLE))

    def emit(self, step: Step, code: Code | None, calls: Iterator[Routine]) -> None:
        """Emit a step. If it is a call, it is the next of these."""
        accesses = (Access * step.count).from_address(step.accesses) if step.count else ()
        origins = [self.base(access.base) + access.offset for access in accesses]
        if step.kind == Kind.FILL:
            with counted_loop(self._emitter.word(8 * step.extents[0]), 8) as offset:
                (origins[0] + offset).store(self._number(step.filling))
        elif step.kind in (Kind.ROUTINE, Kind.DRIVER):
            self._call(next(calls), [origin.convert("ptrtoint", WORD) for origin in origins])
        elif code is None:
            raise Unsupported(f"it has a loop that unrolls to over {MAX_COMPILED:,} operations")
        elif step.kind == Kind.SCALARS:
            self._run(code[:-1], [])
        else:
            self._loop(step, code, origins, [access.strides for access in accesses])

    def _call(self, call: Routine, addresses: list[Lanes]) -> None:
        emitter = self._emitter
        if not isinstance(call, lowering.DriverCall):
            emitter.call(routine(propagation.propagate, len(addresses)), *addresses)
            return
        pointers = emitter.scratch(len(addresses))
        for i, address in enumerate(addresses):
            (pointers + 8 * i).store(address)
        bodies = [subprogram.function for _, subprogram in call.callees]
        emitter.call(routine(call.driver, 1, bodies), pointers)

    def _loop(self, step: Step, code: Code, places: list[_Pointer], strides: list[Any]) -> None:
        def along(axis: int, loops: ExitStack, starts: list[_Pointer]) -> list[_Pointer]:
            i = loops.enter_context(counted_loop(self._emitter.word(step.extents[axis])))
            return [start + i * own[axis] for start, own in zip(starts, strides)]

        opcodes = [instruction[0] for instruction in code]
        first, last, self._registers = opcodes.index(ROW), opcodes.index(NEXT), {}
        with ExitStack() as rows:
            for axis in reversed(range(1, step.axes)):
                places = along(axis, rows, places)
            self._run(code[:first], places)
            with ExitStack() as columns:
                self._run(code[first + 1 : last], along(0, columns, places))
            self._run(code[last + 1 : -1], places)
        self._registers = None

    def _run(self, code: Code, places: list[_Pointer]) -> None:
        """Emit instructions for one element, which each access finds at its place."""
        for opcode, d, a, b, c, e in code:
            match key := _KEYS[opcode]:
                case ("load", dtype, _):
                    element, conversion = ELEMENTS[dtype]
                    self.set(d, places[a].load(element).convert(conversion, DOUBLE))
                case ("store", dtype, mode, _):
                    update(dtype, mode, places[a], self.get(d))
                case ("begin", mode):
                    self.set(d, self._number(NEUTRAL[mode]))
                case ("accumulate", mode):
                    self.set(d, COMBINE[mode](self.get(d), self.get(a)))
                case ("fold", _):
                    pass
                case "gather":
                    self.set(d, self._element(places[a], b).load(DOUBLE))
                case "scatter":
                    update(FLOAT, "add", self._element(places[a], b), self.get(d))
                case ("ufunc", signature):
                    name, operands = self._ufuncs[e], [*map(self.get, (a, b, c)[: len(signature)])]
                    self._check_range(name, a)
                    values = [operand.value for operand in operands]
                    self.set(
                        d, operands[0].wrap(call_intrinsic(self.builder, name, DOUBLE, *values))
                    )
                case _:
                    self._check_range(key, a)
                    SCALAR_INSTRUCTIONS[key](self, d, a, b, c, e)

    def _element(self, table: _Pointer, index: int) -> _Pointer:
        return table + 8 * self.get(index).convert("fptosi", WORD)

    def _check_range(self, name: Any, register: int) -> None:
        if name in BEYOND_RANGE:
            is_beyond = BEYOND_RANGE[name](self.get(register)).convert("zext", WORD)
            self._is_beyond.store(self._is_beyond.load(WORD) | is_beyond)

    def finish(self, is_nested: bool) -> Function:
        holds, value = self._is_beyond.load(WORD).equals(0), self.get(Slot.VALUE)
        address = self.results.convert("ptrtoint", WORD)
        if is_nested:
            self.results.store(holds.select(value, DECLINED))
            return self._emitter.finish(address, is_apart=True)
        self.results.store(value)
        return self._emitter.finish(
            (holds & self.get(Slot.OFF_PATH).equals(0.0)).select(address, 0)
        )
