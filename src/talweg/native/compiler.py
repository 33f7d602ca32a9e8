"""Machine code for one particular block or loop, which replaces the interpreter once it pays."""

import weakref
from collections.abc import Sequence
from typing import Any, TypeAlias

import llvmlite.binding as llvm
from llvmlite import ir
from numba.core.compiler_lock import global_compiler_lock

from talweg.native.instructions import (
    LOOP_INSTRUCTIONS,
    NEXT,
    OPCODES,
    ROW,
    SCALAR_INSTRUCTIONS,
    Machine,
)
from talweg.native.lanes import DOUBLE, WIDTH, WORD, Lanes, counting, target
from talweg.native.tables import Frame

Instruction: TypeAlias = tuple[int, int, int, int, int, int]
Code: TypeAlias = tuple[Instruction, ...]

_EMITTERS = {OPCODES[key]: emit for key, emit in (SCALAR_INSTRUCTIONS | LOOP_INSTRUCTIONS).items()}


class _Compiler(Machine):
    """Registers are LLVM's values, so no optimiser pass is needed to make the code good."""

    def __init__(self, builder: Any, arguments: Any) -> None:
        super().__init__(builder, arguments)
        self.values: dict[int, Lanes] = {}
        self._known: dict[Any, Lanes] = {}
        self._entry = builder.block
        body = builder.append_basic_block()
        builder.branch(body)
        builder.position_at_end(body)

    def get(self, register: int) -> Lanes:
        return self.values[register]

    def set(self, register: int, value: Lanes) -> None:
        self.values[register] = value

    def run(self, code: Sequence[Instruction]) -> None:
        for opcode, *fields in code:
            _EMITTERS[opcode](self, *fields)

    def _once(self, read: Any, *args: int) -> Lanes:
        """Read a word that never changes, ahead of all loops."""
        if (read, args) not in self._known:
            with self.builder.goto_block(self._entry):
                self._known[read, args] = read(self, *args)
        return self._known[read, args]

    def base(self, index: int) -> Lanes:
        return self._once(Machine.base, index)

    def origin(self, access: int) -> Lanes:
        return self._once(Machine.origin, access)

    def stride(self, access: int, axis: int) -> Lanes:
        return self._once(Machine.stride, access, axis)

    def emit(self, code: Code) -> None:
        opcodes = [instruction[0] for instruction in code]
        first, last = opcodes.index(ROW), opcodes.index(NEXT)
        whole = self.columns & -WIDTH
        with counting(self.rows) as self.row:
            self.run(code[:first])
            with counting(whole, WIDTH, self.values) as self.column:
                self.count = None
                self.run(code[first + 1 : last])
            with counting(self.columns - whole, WIDTH, self._outliving(code[:first])):
                self.column, self.count = whole, self.columns - whole
                self.run(code[first + 1 : last])
            self.run(code[last + 1 : -1])

    def _outliving(self, prologue: Code) -> dict[int, Lanes]:
        """Forget the registers of the vector just done."""
        self.values = {d: self.values[d] for _, d, *_ in prologue}
        return self.values


class _ScalarCompiler(_Compiler):
    """Scalar registers are the floats of the workspace, where other steps read them."""

    def _slot(self, register: int) -> Lanes:
        return self.base(Frame.WORK.value) + 8 * register

    def get(self, register: int) -> Lanes:
        if register not in self.values:
            self.values[register] = self._slot(register).load(DOUBLE)
        return self.values[register]

    def set(self, register: int, value: Lanes) -> None:
        self.values[register] = value
        self._slot(register).store(value)

    def emit(self, code: Code) -> None:
        self.run(code[:-1])


def build_module(codes: Sequence[Code]) -> str:
    """Return LLVM's text for a function `step<i>` for each of `codes`."""
    module = ir.Module()
    for i, code in enumerate(codes):
        function = ir.Function(module, ir.FunctionType(WORD, [WORD] * 6), f"step{i}")
        function.attributes.add("nounwind")
        builder = ir.IRBuilder(function.append_basic_block())
        is_loop = any(instruction[0] == ROW for instruction in code)
        (_Compiler if is_loop else _ScalarCompiler)(builder, function.args).emit(code)
        builder.ret(WORD(0))
    return str(module)


class MachineCode:
    """Compiled steps. Their `addresses` are good for as long as this object lives."""

    def __init__(self, codes: Sequence[Code]) -> None:
        text = build_module(codes)
        triple, cpu, features = target()
        with global_compiler_lock:
            machine = llvm.Target.from_triple(triple).create_target_machine(
                cpu=cpu, features=features, opt=2, jit=True
            )
            context = llvm.create_context()  # Of its own, or its constants would never be freed.
            module = llvm.parse_assembly(text, context)
            module.triple, module.data_layout = triple, str(machine.target_data)
            engine = llvm.create_mcjit_compiler(module, machine)
            engine.finalize_object()
            self.addresses = [engine.get_function_address(f"step{i}") for i in range(len(codes))]
        weakref.finalize(self, _release, engine, context).atexit = False


def _release(engine: Any, context: Any) -> None:
    engine.close()
    context.close()
