"""An executable graph, with tiered execution: interpreted at first, JIT-compiled once hot."""

import threading
from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from ctypes import addressof
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from talweg.graph.nested.bodies import without_repeats
from talweg.graph.node import Node, Op, Unsupported
from talweg.native import compiler, pool, routines, runtime
from talweg.native.assembler import Assembly
from talweg.native.fusion import FusionPlan
from talweg.native.interface import Interface
from talweg.native.kernel import Floats, kernel
from talweg.native.memory import aligned_empty
from talweg.native.nested import lowering
from talweg.native.pointers import address_of, call, floats_at
from talweg.native.statements import Buffer
from talweg.native.tables import MAX_COMPILED, Frame, Header, Slot

MAX_WORKSPACE = 1 << 29
"""Floats of intermediate results (4 GiB)."""

_MAX_WHOLE = 1000
"""The longest code that is compiled as one function, which bounds the time that LLVM takes."""
_SUBPROGRAM_SCALE = 4  # A subprogram runs thousands of times as often, and may compile longer.
_SMALL_WORK = 256
_COMPILE_COST = 2e6  # Nanoseconds, beside those for the code.
_UNSPILLED = 0.3  # The share of that time for one block, whose registers need not be stored.
_NEGLIGIBLE = 1e-3  # The share of a run below which a step is never worth its compile.

_compiled = WeakValueDictionary[compiler.Code, compiler.MachineCode]()
"""Compiled steps, shared by all living programs. They serve arrays of any length."""


def plan_program(
    value: Node,
    off_path: Node,
    out: Node | None,
    interface: Interface,
    rules: Mapping[Op, Callable[..., None]],
) -> FusionPlan:
    """Return the statements of a `Program`, lowered by these `rules`. See `FusionPlan`."""
    dtype, arrays = interface.dtype, len(interface.dtypes)
    outputs = [(value, Buffer(1, start=Slot.VALUE)), (off_path, Buffer(1, start=Slot.OFF_PATH))]
    if out is not None:
        outputs.append((out, Buffer(out.size, Frame.OUT, 0, dtype)))
    nodes, buffers = zip(*outputs, *interface.more_outputs)
    outputs = list(zip(without_repeats(nodes), buffers))
    first_free, first_word = Slot.NUMBERS + interface.numbers, Frame.DATA + arrays
    return FusionPlan(outputs, interface.buffer_of, first_free, first_word, dtype, rules)


class Program:
    """Computes a `value` and an array `out`. Its guard fails where `off_path` is not zero.

    Like x, v and `out`, large intermediates are stored as `dtype`, but arithmetic outside BLAS is
    always in float64. See `Interface` for the inputs.
    """

    def __init__(self, value: Node, off_path: Node, out: Node | None, interface: Interface) -> None:
        plan = plan_program(value, off_path, out, interface, _RULES)
        self._subprograms: list[Program] = plan.subprograms
        self._assembly = assembly = Assembly(plan)
        if plan.work_size > MAX_WORKSPACE:
            raise Unsupported(f"its intermediate results need over {MAX_WORKSPACE >> 27} GiB")
        self.is_threaded: bool = assembly.is_threaded or any(
            p.is_threaded for p in self._subprograms
        )
        self.work_size, self.cost = plan.work_size, assembly.cost
        self.constants = np.array([*plan.constants], int), np.array([*plan.constants.values()])
        self._small_work: Any = None  # To copy this is quicker than to set up an array of NumPy's.
        if self.work_size <= _SMALL_WORK:
            self._small_work = array("d", self._new_work().tobytes())
        stages = assembly.stages
        self._header = Header(addressof(stages), len(stages), addressof(pool.POOL))
        if assembly.is_tiled:
            self._header.run_chunk = runtime.address_of_run_chunk()
        self.frame = array("q", [0] * (Frame.DATA + len(interface.dtypes)) + plan.words)
        self.frame[Frame.PROGRAM] = addressof(self._header)
        self.entry = runtime.address_of_execute()

        self._machine_code: list[compiler.MachineCode] = []
        self._compiling = threading.Lock()

        scale = _SUBPROGRAM_SCALE if interface.places else 1
        self._max_whole, most = scale * _MAX_WHOLE, scale * MAX_COMPILED
        # The steps that save most for their length are compiled, up to the limit.
        self._codes, length = list[compiler.Code](), 0
        lengths = {code: compiler.length_of(code) for code in self._link(assembly.codes)}
        ranked = sorted(lengths, key=lambda code: -assembly.savings[code] / (lengths[code] or 1))
        for code in ranked:
            matters = assembly.savings[code] > _NEGLIGIBLE * self.cost
            if matters and length + lengths[code] <= most:
                self._codes.append(code)
                length += lengths[code]
        saved = sum(assembly.savings[code] for code in self._codes) + 1
        time = sum(map(compiler.time_to_compile, self._codes))
        runs = (_COMPILE_COST + time * (_UNSPILLED if len(assembly.only_stage) == 1 else 1)) / saved
        self._compile_threshold = runs - 10  # Ten runs are sure to come.

    def _link(self, codes: Iterable[compiler.Code]) -> list[compiler.Code]:
        """Give the steps whatever machine code exists for `codes`, and return those without."""
        missing = []
        for code in codes:
            if (machine_code := _compiled.get(code)) is None:
                missing.append(code)
                continue
            self._machine_code.append(machine_code)
            for step in self._assembly.codes[code]:
                step.function = machine_code.addresses[code]
        return missing

    def compile(self, eagerly: bool = True) -> None:
        """JIT-compile the program. No result changes, so this is safe even within a solve.

        Unless it is done `eagerly`, subprograms wait until they are hot themselves.
        """
        for subprogram in self._subprograms if eagerly else ():
            subprogram.compile()
        if not self._compiling.acquire(blocking=False):  # It is never released.
            return
        self._compile_threshold, self._header.runs, steps = np.inf, -1, self._assembly.only_stage
        is_short = 0 < sum(compiler.length_of(code or ()) for _, code in steps) <= self._max_whole
        if is_short and all(compiler.can_be_one_function(*step) for step in steps):
            whole = compiler.MachineCode(compiler.module_of_program(steps), ["whole"])
            self._machine_code.append(whole)
            self._header.whole = whole.addresses["whole"]
        elif missing := self._link(self._codes):
            fresh = compiler.MachineCode(compiler.module_of_steps(missing), missing)
            _compiled.update(dict.fromkeys(missing, fresh))
            self._link(missing)

    def compile_if_hot(self, coming: float = 0) -> None:
        """Compile once the runs so far and those `coming` cost about as much as that does."""
        for subprogram in self._subprograms:
            subprogram.compile_if_hot(coming * subprogram.runs / max(self.runs, 1))
        if self._header.runs + coming > self._compile_threshold:
            self.compile(eagerly=False)

    @property
    def runs(self) -> int:
        """How often the interpreter has run it, or 0 once it is compiled."""
        return max(self._header.runs, 0)

    def _new_work(self) -> Floats:
        work = aligned_empty(self.work_size)
        work[self.constants[0]] = self.constants[1]
        return work

    def bind(self, numbers: Sequence[float], addresses: Sequence[int]) -> "Binding":
        """Return the program with these numbers, and the data at these addresses."""
        self.compile_if_hot()
        if self.is_threaded:
            pool.start_workers()
        frame, work = self.frame[:], self._small_work and self._small_work[:]
        if work:
            work[2 : 2 + len(numbers)], frame[0] = array("d", numbers), work.buffer_info()[0]
        else:
            work = self._new_work()
            work[2 : 2 + len(numbers)], frame[0] = numbers, work.ctypes.data
        if addresses:
            frame[_DATA : _DATA + len(addresses)] = array("q", addresses)
        return Binding(self, frame, work)


_DATA = int(Frame.DATA)
_RULES = routines.RULES | lowering.rules(Program)


class Binding:
    """A program with its data and a workspace, for one thread at a time."""

    __slots__ = ("_frame", "_work", "address", "program")

    def __init__(self, program: Program, frame: "array[int]", work: object) -> None:
        self.program, self._frame, self._work = program, frame, work
        self.address = frame.buffer_info()[0]

    def __call__(self, x: Floats, v: Floats, out: Floats) -> float | None:
        """Return the value, having filled `out`, or None if a guard fails."""
        answered, value = _run(self.program.entry, self.address, x, v, out)
        return value if answered else None


@kernel
def _run(entry: int, frame: int, x: Floats, v: Floats, out: Floats) -> tuple[bool, float]:
    answer = call(entry, (frame, address_of(x), address_of(v), address_of(out)))
    return answer != 0, floats_at(answer, 1)[0] if answer else np.nan
