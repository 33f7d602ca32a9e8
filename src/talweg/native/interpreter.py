"""A vectorised bytecode interpreter, so that a new function starts without a JIT compile.

Loops are strip-mined, which amortises the dispatch of each instruction. The interpreter is built
from the definitions in `instructions`, once per installation, and kept in Numba's cache.
"""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.extending import intrinsic

from talweg.native.instructions import (
    END,
    FIELDS,
    LOOP_INSTRUCTIONS,
    NEXT,
    OPCODES,
    ROW,
    SCALAR_INSTRUCTIONS,
    VECTOR,
    AccessPattern,
    Emitters,
    Machine,
)
from talweg.native.kernel import address_of_function
from talweg.native.lanes import DOUBLE, HALF_WORD, WIDTH, WORD, Lanes, counted_loop, stack, word
from talweg.native.tables import MAX_REGISTERS, Frame

STRIP = 8
"""The vectors in a strip: an instruction processes so many before the next is dispatched."""


class _Variable:
    """A word that changes as the interpreter runs. LLVM will keep it in a register."""

    def __init__(self, first: Lanes) -> None:
        self._builder = first.builder
        with self._builder.goto_entry_block():
            self._slot = self._builder.alloca(WORD)
        self.set(first)

    def get(self) -> Lanes:
        return Lanes(self._builder, self._builder.load(self._slot))

    def set(self, value: Lanes) -> None:
        self._builder.store(value.value, self._slot)


class _Interpreter(Machine):
    """Scalar registers are the floats of the workspace. Those of a loop are strips on the stack."""

    def __init__(self, builder: Any, arguments: Any, vectors: bool) -> None:
        super().__init__(builder, arguments)
        self._kind, self._size = (VECTOR, 8 * WIDTH * STRIP) if vectors else (DOUBLE, 8)
        self._registers = self._first = (
            stack(builder, MAX_REGISTERS * self._size) if vectors else self.base(Frame.WORK.value)
        )
        self._sums: dict[Any, Lanes] = {}  # An accumulator, kept in an SSA value along the strip.

    def get(self, register: Any) -> Lanes:
        if id(register) in self._sums:
            return self._sums[id(register)]
        return (self._registers + register * self._size).load(self._kind)

    def set(self, register: Any, value: Lanes) -> None:
        if id(register) in self._sums:
            self._sums[id(register)] = value
        else:
            (self._registers + register * self._size).store(value)

    def _emit_along_strip(
        self, emit: Callable[..., None], fields: list[Lanes], strip: Lanes, is_sum: bool
    ) -> None:
        first, left = self.column, self.columns - self.column
        if is_sum:
            self._sums = {id(fields[0]): self.get(fields[0])}
        with counted_loop(_least(left, strip), WIDTH, self._sums) as offset:
            self._registers, self.column = self._first + 8 * offset, first + offset
            self.count = _least(left - offset, WIDTH)
            emit(self, *fields)
        self._registers, sums, self._sums = self._first, self._sums, {}
        for value in sums.values():
            self.set(fields[0], value)

    def emit(self, instructions: Emitters) -> None:
        builder, zero = self.builder, word(self.builder, 0)
        position, row_code = _Variable(self.code), _Variable(self.code)
        row, column, strip = _Variable(zero), _Variable(zero), _Variable(zero + WIDTH * STRIP)
        dispatch, done = builder.append_basic_block(), builder.append_basic_block()
        builder.branch(dispatch)
        builder.position_at_end(dispatch)
        here = position.get()
        position.set(here + 4 * FIELDS)
        switch = builder.switch(here.load(HALF_WORD).value, done)

        def case(opcode: int) -> list[Lanes]:
            block = builder.append_basic_block()
            switch.add_case(HALF_WORD(opcode), block)
            builder.position_at_end(block)
            self.row, self.column = row.get(), column.get()
            return [(here + 4 * i).load(HALF_WORD).convert("sext", WORD) for i in range(1, FIELDS)]

        for key, emit in instructions.items():
            fields = case(OPCODES[key])
            if self._kind is DOUBLE or _is_once_a_row(key):
                emit(self, *fields)
            else:
                self._emit_along_strip(emit, fields, strip.get(), key[0] == "accumulate")
            builder.branch(dispatch)

        strip.set(case(ROW)[1])
        row_code.set(position.get())
        builder.branch(dispatch)

        case(NEXT)
        with builder.if_then((self.column + strip.get() < self.columns).value):
            column.set(self.column + strip.get())
            position.set(row_code.get())
        builder.branch(dispatch)

        case(END)
        row.set(self.row + 1)
        column.set(zero)
        position.set(self.code)
        builder.cbranch((row.get() < self.rows).value, dispatch, done)
        builder.position_at_end(done)


def _least(a: Lanes, b: Lanes | int) -> Lanes:
    return (a < b).select(a, b)


def _is_once_a_row(key: Any) -> bool:
    return key[0] in ("begin", "fold") or (key[0] == "store" and key[-1] is AccessPattern.BROADCAST)


_SIGNATURE = types.int64(*[types.int64] * 6)


def _interpreter(instructions: Emitters) -> Callable[..., int]:
    @intrinsic
    def interpret(typing: Any, words: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            arguments = [builder.extract_value(args[0], i) for i in range(len(words))]
            _Interpreter(builder, arguments, instructions is LOOP_INSTRUCTIONS).emit(instructions)
            return WORD(0)

        return types.int64(words), build

    return interpret


_interpret_scalars = _interpreter(SCALAR_INSTRUCTIONS)
_interpret_loop = _interpreter(LOOP_INSTRUCTIONS)


def _scalars(code: int, frame: int, accesses: int, pointers: int, rows: int, columns: int) -> int:
    return _interpret_scalars((code, frame, accesses, pointers, rows, columns))


def _loop(code: int, frame: int, accesses: int, pointers: int, rows: int, columns: int) -> int:
    return _interpret_loop((code, frame, accesses, pointers, rows, columns))


def address_of_interpreter(loops: bool) -> int:
    return address_of_function(_loop if loops else _scalars, _SIGNATURE)
