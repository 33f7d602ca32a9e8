"""The JIT compiler: LLVM code for single steps or a whole program, to replace the interpreter."""

import weakref
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

import llvmlite.binding as llvm
from llvmlite import ir

from talweg.native.instructions import (
    ARITHMETIC,
    FLOAT,
    IN_REGISTER,
    LOOP_INSTRUCTIONS,
    NEXT,
    OPCODES,
    ROW,
    SCALAR_INSTRUCTIONS,
    SUM_INTO,
    UNROLL,
    AccessPattern,
    Machine,
    Schedule,
)
from talweg.native.internals.numba_core import compiler_lock, target
from talweg.native.lanes import DOUBLE, WIDTH, WORD, Lanes, concatenate, counted_loop, word
from talweg.native.tables import MAX_REGISTERS, Access, Frame, Kind, Slot, Step

Instruction: TypeAlias = tuple[int, int, int, int, int, int]
Code: TypeAlias = tuple[Instruction, ...]

_EMITTERS = {OPCODES[key]: emit for key, emit in (SCALAR_INSTRUCTIONS | LOOP_INSTRUCTIONS).items()}
_ARITHMETIC = {OPCODES[key]: function for key, function in ARITHMETIC.items()}
_SERIES = {OPCODES[name] for name in "exp expm1 log log1p sin cos tanh".split()}
_LOAD = LOOP_INSTRUCTIONS["load", FLOAT, AccessPattern.CONTIGUOUS]
_STORE = LOOP_INSTRUCTIONS["store", FLOAT, "set", AccessPattern.CONTIGUOUS]


def _is_in_register(instruction: Instruction) -> bool:
    return instruction[0] == SUM_INTO and instruction[3] == IN_REGISTER


class _Body(NamedTuple):
    """The code of a loop: a row's prologue, the body for each vector, and the row's epilogue."""

    before: Code
    inner: Code
    after: Code


class _Compiler(Machine):
    """Maps virtual registers to SSA values, so LLVM needs no optimisation pass, only codegen."""

    def __init__(self, builder: Any, arguments: Any) -> None:
        super().__init__(builder, arguments)
        self.values: dict[int, Lanes] = {}
        self._in_loop, self._bank = False, 0
        self.spills = True
        """Whether scalar registers are stored, for other steps to read."""
        self._known: dict[Any, Lanes] = {}
        self._entry = builder.block
        body = builder.append_basic_block()
        builder.branch(body)
        builder.position_at_end(body)

    def get(self, register: int) -> Lanes:
        if self._bank + register not in self.values:
            self.values[register] = self._slot(register).load(DOUBLE)
        return self.values[self._bank + register]

    def set(self, register: int, value: Lanes) -> None:
        self.values[self._bank + register] = value
        if self.spills and not self._in_loop:
            self._slot(register).store(value)

    def _slot(self, register: int) -> Lanes:
        """Scalar registers are the floats of the workspace, where other steps read them."""
        return self.base(Frame.WORK.value) + 8 * register

    def _hoisted(self, read: Any, *args: int) -> Lanes:
        """Hoist the load of an invariant word to the entry block."""
        if (read, args) not in self._known:
            with self.builder.goto_block(self._entry):
                self._known[read, args] = read(self, *args)
        return self._known[read, args]

    def base(self, index: int) -> Lanes:
        return self._hoisted(Machine.base, index)

    def origin(self, access: int) -> Lanes:
        return self._hoisted(Machine.origin, access)

    def stride(self, access: int, axis: int) -> Lanes:
        return self._hoisted(Machine.stride, access, axis)

    def emit(self, code: Code, rows: Lanes | int, columns: Any) -> None:
        opcodes = [instruction[0] for instruction in code]
        self.values, self._in_loop = {}, ROW in opcodes
        if not self._in_loop:
            self._run(code[:-1])
            return
        first, last = opcodes.index(ROW), opcodes.index(NEXT)
        body = _Body(code[:first], code[first + 1 : last], code[last + 1 : -1])
        schedule, done = Schedule(code[first][1]), word(self.builder, 0)
        if schedule is Schedule.BY_COLUMNS:
            self._emit_by_columns(body, rows, columns)
            return
        if schedule is Schedule.INTERLEAVED:
            for row in self._counted_loop(rows, 1, {}):
                self._emit_interleaved(body, row, columns)
            return
        if schedule is Schedule.UNROLL_AND_JAM:
            whole = rows & -UNROLL
            for row in self._counted_loop(whole, UNROLL, {}):
                self._emit_rows(body, [row + i for i in range(UNROLL)], columns)
            rows, done = rows - whole, done.like(whole)
        for row in self._counted_loop(rows, 1, {}):
            self._emit_rows(body, [done + row], columns)

    def _emit_rows(self, body: _Body, rows: list[Lanes], columns: Any) -> None:
        """Emit one loop along several rows (unroll and jam), each with its own registers."""

        def run(code: Code) -> None:
            for i, row in enumerate(rows):
                self.row, self._bank = row, i * MAX_REGISTERS
                self._run_accumulating(code)
            self._bank = 0

        self.values = {}
        run(body.before)
        for _ in self._vectors(columns):
            with self._accumulators(body.inner):
                run(body.inner)
        run(body.after)

    def _emit_interleaved(self, body: _Body, row: Lanes, columns: Any) -> None:
        self.row, self.values = row, {}
        self._run(body.before)
        whole = columns & -(UNROLL * WIDTH)
        for column in self._counted_loop(whole, UNROLL * WIDTH, self.values):
            self._run_interleaved(body.inner, column)
        for column in self._counted_loop(columns - whole, WIDTH, self.values):
            self.column = column + whole
            left = columns - self.column
            self.count = (left < WIDTH).select(left, WIDTH)
            self._run(body.inner)
        self._run(body.after)

    def _run_interleaved(self, code: Code, column: Lanes) -> None:
        """Emit arithmetic on UNROLL vectors as one wide vector, and all else on each in turn."""
        live_in = set(self.values)
        wide = {register: concatenate([value] * UNROLL) for register, value in self.values.items()}
        for opcode, d, *fields in code:
            if (function := _ARITHMETIC.get(opcode)) is not None:
                wide[d] = function(*(wide[r] for r in fields[: function.__code__.co_argcount]))
                continue
            parts = []
            for first in range(0, UNROLL * WIDTH, WIDTH):
                self.column, self.count = column + first, None
                for register in wide.keys() & {d, *fields} - live_in:
                    self.values[register] = wide[register].shuffle([*range(first, first + WIDTH)])
                _EMITTERS[opcode](self, d, *fields)
                parts.append(self.values[d])
            if d not in wide:
                wide[d] = concatenate(parts)
        for register in self.values.keys() - live_in:
            del self.values[register]

    def _emit_by_columns(self, body: _Body, rows: Lanes | int, columns: Any) -> None:
        for _ in self._vectors(columns):
            with self._accumulators(body.inner):
                for row in self._counted_loop(rows, 1, self.values):
                    self.row = row
                    self._run_accumulating(body.before + body.inner)

    @contextmanager
    def _accumulators(self, code: Code) -> Iterator[None]:
        """Scalar replacement: keep sums over rows in registers, so none waits for a store."""
        accesses = [step[2] for step in code if _is_in_register(step)]
        self.row = word(self.builder, 0)
        for access in accesses:
            _LOAD(self, -1 - access, access)
        yield
        self.row = word(self.builder, 0)
        for access in accesses:
            _STORE(self, -1 - access, access)

    def _run_accumulating(self, code: Code) -> None:
        for step in code:
            if _is_in_register(step):
                self.values[-1 - step[2]] += self.get(step[1])
            else:
                self._run([step])

    def _vectors(self, columns: Any) -> Iterator[None]:
        """Yield within the loop over whole vectors, and again within the masked remainder."""
        whole, live_in = columns & -WIDTH, list(self.values)
        for column in self._counted_loop(whole, WIDTH, self.values):
            self.column, self.count = column, None
            yield
        self.values = {register: self.values[register] for register in live_in}
        for _ in self._counted_loop(columns - whole, WIDTH, self.values):
            self.column, self.count = self.rows.like(whole), self.rows.like(columns - whole)
            yield

    def _counted_loop(
        self, stop: Lanes | int, step: int, carried: dict[int, Lanes]
    ) -> Iterator[Lanes]:
        """Yield the counter of a loop. One that is known to run at most once needs none."""
        if isinstance(stop, Lanes) or stop > step:
            with counted_loop(self.rows.like(stop), step, carried) as counter:
                yield counter
        elif stop:
            yield word(self.builder, 0)

    def _run(self, code: Sequence[Instruction]) -> None:
        for opcode, *fields in code:
            _EMITTERS[opcode](self, *fields)


class _WholeCompiler(_Compiler):
    """Emits all the steps of a small program as one function, specialised to their layout."""

    def __init__(self, builder: Any, frame: Any, *points: Any) -> None:
        super().__init__(builder, [frame] * 6)
        for index, address in zip((Frame.X, Frame.V, Frame.OUT), points):
            self._known[Machine.base, (index,)] = Lanes(builder, address)

    def origin(self, access: int) -> Lanes:
        return self.base(self._accesses[access].base) + self._accesses[access].offset

    def stride(self, access: int, axis: int) -> Lanes:
        return word(self.builder, self._accesses[access].strides[axis])

    def emit_step(self, step: Step, code: Code | None) -> None:
        self._accesses = (Access * step.count).from_address(step.accesses)
        if code is not None:
            self.emit(code, step.extents[1], step.extents[0])
            return
        filling = Lanes(self.builder, DOUBLE(step.filling))
        for position in range(step.extents[0]):
            (self.origin(0) + 8 * position).store(filling)

    def result(self) -> Lanes:
        on_path = self._slot(Slot.OFF_PATH.value).load(DOUBLE).equals(0.0)
        return on_path.select(self.base(Frame.WORK.value), 0)


def time_to_compile(code: Code) -> float:
    """Return an estimate in nanoseconds. In a loop, each elementary function is a long series."""
    is_loop = any(instruction[0] == ROW for instruction in code)
    series = sum(instruction[0] in _SERIES for instruction in code) if is_loop else 0
    return length_of(code) * (4e4 if is_loop else 8e4) * (1 + 30 * series / len(code))


def length_of(code: Code) -> int:
    """Return the length of `code`, weighted by how often it is emitted."""
    schedule = next((Schedule(d) for opcode, d, *_ in code if opcode == ROW), None)
    weights = {None: 2, Schedule.UNROLL_AND_JAM: 12, Schedule.INTERLEAVED: 7}
    return len(code) * weights.get(schedule, 4)


def can_be_one_function(step: Step, code: Code | None) -> bool:
    is_short_fill = step.kind == Kind.FILL and step.extents[0] <= 128
    return is_short_fill or (code is not None and step.axes <= 2)


def _function(module: Any, words: int) -> tuple[Any, Any]:
    kind = ir.FunctionType(WORD, [WORD] * words)
    function = ir.Function(module, kind, f"f{len(module.functions)}")
    function.attributes.add("nounwind")
    return ir.IRBuilder(function.append_basic_block()), function.args


def module_of_steps(codes: Sequence[Code]) -> Any:
    """Return a module with a function for each of `codes`, which takes the interpreter's place."""
    module = ir.Module()
    for code in codes:
        builder, arguments = _function(module, 6)
        compiler = _Compiler(builder, arguments)
        compiler.emit(code, compiler.rows, compiler.columns)
        builder.ret(WORD(0))
    return module


def module_of_program(steps: Sequence[tuple[Step, Code | None]]) -> Any:
    """Return a module with one function, which takes the place of the whole runtime."""
    module = ir.Module()
    builder, arguments = _function(module, 4)
    compiler = _WholeCompiler(builder, *arguments)
    compiler.spills = len(steps) > 1
    for step, code in steps:
        compiler.emit_step(step, code)
    builder.ret(compiler.result().value)
    return module


class MachineCode:
    """A module compiled by MCJIT. The functions' `addresses`, by key, hold while this lives."""

    def __init__(self, source: Any, keys: Sequence[Hashable]) -> None:
        text, names = str(source), [f.name for f in source.functions if f.blocks]
        triple, cpu, features = target()
        with compiler_lock:
            machine = llvm.Target.from_triple(triple).create_target_machine(
                cpu=cpu, features=features, opt=2, jit=True
            )
            context = llvm.create_context()  # Of its own, or its constants would never be freed.
            module = llvm.parse_assembly(text, context)
            module.triple, module.data_layout = triple, str(machine.target_data)
            engine = llvm.create_mcjit_compiler(module, machine)
            engine.finalize_object()
            self.addresses = dict(zip(keys, map(engine.get_function_address, names)))
        weakref.finalize(self, _release, engine, context).atexit = False


def _release(engine: Any, context: Any) -> None:
    engine.close()
    context.close()
