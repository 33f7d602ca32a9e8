"""Turns sweeps of statements into the tables that the runtime walks."""

import math
from collections import defaultdict
from ctypes import addressof
from dataclasses import dataclass
from typing import Any

import numpy as np

from talweg.graph.movement import strides_of
from talweg.graph.node import Unsupported
from talweg.native.compiler import Code
from talweg.native.fusion import FusionPlan
from talweg.native.instructions import (
    BAND,
    END,
    FIELDS,
    HELD,
    NEUTRAL,
    NEXT,
    OPCODES,
    ROW,
    SUM_INTO,
    Route,
    Stepping,
)
from talweg.native.internals.numba_core import target
from talweg.native.interpreter import STRIP, address_of_interpreter
from talweg.native.lanes import WIDTH
from talweg.native.pool import THREADS
from talweg.native.statements import Buffer, Loop, Region, Routine, Scalars, Statement, Use
from talweg.native.sweeps import Sweep, form_sweeps
from talweg.native.tables import MAX_AXES, Access, Kind, Stage, Step

_LARGE_FILL = 1 << 16
_SHORT_ROW = 64
_LIGHT, _LARGE_PRODUCT = 8, 1 << 18  # Instructions on each element, and elements.
_HEAVY = 2e7  # Simple instructions on single elements, which pay for a longer compile.


@dataclass
class _Axis:
    extent: int
    strides: list[int]  # One for each use of the loop, in elements.
    blocked: bool = False
    """If so, `extent` is per row of the sweep."""


class Assembly:
    """The `stages` of a plan, with the memory that they point into.

    `codes` lists each distinct block or loop with the steps that run it, and `costs` estimates
    the nanoseconds that the interpreter takes over each. `cost` is that of a whole run.
    """

    def __init__(self, plan: FusionPlan) -> None:
        self._plan = plan
        self._kept: list[Any] = [plan.kept]
        self._stages: list[tuple[Sweep, list[tuple[Step, Code | None]]]] = []
        self._filled: set[Buffer] = set()
        self._encoded: dict[Code, int] = {}
        self.codes: dict[Code, list[Step]] = {}
        self.savings: dict[Code, float] = defaultdict(float)
        """The nanoseconds of a run that compiling each code would save."""
        self.cost = 0.0
        for sweep in form_sweeps(plan.statements):
            self._add_sweep(sweep)

        self.stages = (Stage * len(self._stages))()
        self.is_swept = any(sweep.rows > 1 for sweep, _ in self._stages)
        self.is_threaded = any(sweep.chunks > sweep.waves for sweep, _ in self._stages)
        self.is_threaded |= any(isinstance(t, Routine) and t.is_threaded for t in plan.statements)
        for i, (sweep, steps) in enumerate(self._stages):
            table = (Step * len(steps))(*(step for step, _ in steps))
            sizes = (sweep.rows, sweep.block, sweep.chunk, sweep.waves)
            self.stages[i] = Stage(self._keep(table), len(steps), *sizes)
            for step, (_, code) in zip(table, steps):
                if code is not None:
                    self.codes.setdefault(code, []).append(step)
        self.only_stage = self._stages[0][1] if len(self._stages) == 1 and not self.is_swept else []
        """The steps and their code, if they simply run one after another."""
        del self._plan, self._stages, self._filled

    def _keep(self, table: Any) -> int:
        self._kept.append(table)
        return addressof(table)

    def _plain_steps(self) -> list[tuple[Step, Code | None]]:
        """Return the steps of the stage without rows that comes next."""
        if not self._stages or self._stages[-1][0].rows > 1:
            self._stages.append((Sweep(), []))
        return self._stages[-1][1]

    def _add_sweep(self, sweep: Sweep) -> None:
        for buffer in sorted(sweep.local, key=lambda buffer: buffer.size):
            blocks = Buffer(THREADS * sweep.block * (buffer.size // sweep.rows), dtype=buffer.dtype)
            buffer.start = self._plan.pin(blocks)
        totals: list[Statement] = []
        private = {
            statement: self._privatise(sweep, statement, totals) for statement in sweep.statements
        }
        axes: dict[Statement, list[_Axis]] = {
            t: self._axes(sweep, t) for t in sweep.statements if isinstance(t, Loop)
        }
        steps = self._plain_steps() if sweep.rows == 1 else []
        for statement in sweep.statements:
            step, code = self._step(sweep, statement, axes.get(statement, []), private[statement])
            for (buffer, *_), mode in statement.uses:
                if mode != "read" and buffer.filling is not None and buffer not in self._filled:
                    self._add_fill(sweep, buffer, steps)
            steps.append((step, code))
        if sweep.rows > 1:
            self._stages.append((sweep, steps))
        if totals:
            self._add_sweep(Sweep(statements=totals))

    def _privatise(self, sweep: Sweep, loop: Statement, totals: list[Statement]) -> dict[int, int]:
        """Give each chunk its own sums over rows, and add loops that total them to `totals`.

        Returns the size of one chunk's sums for each use that was redirected.
        """
        sizes = {}
        for i, (region, mode) in enumerate(loop.uses if sweep.rows > 1 else ()):
            if mode == "read" or not sweep.is_shared(loop, region):
                continue
            assert isinstance(loop, Loop)
            shape = tuple(n if s else 1 for n, s in zip(loop.shape, region.strides or ()))
            shape = shape or (region.buffer.size,)
            sizes[i] = -(-math.prod(shape) // WIDTH) * WIDTH  # No two share a cache line.
            sums = Buffer(sweep.chunks * sizes[i], filling=NEUTRAL[mode], written_once=False)
            loop.uses[i] = Use(Region(sums, 0, region.strides and strides_of(shape)), mode)
            total = Loop(0, shape=(sweep.chunks, *shape), code=[("load", 0, 0), ("store", 0, 1)])
            total.use(Region(sums, 0, (sizes[i], *strides_of(shape))))
            total.use(Region(region.buffer, region.offset, (0, *(region.strides or (1,)))), mode)
            totals.append(total)
        return sizes

    def _axes(self, sweep: Sweep, loop: Loop) -> list[_Axis]:
        """Return the axes of a loop, merged where memory allows, the one to vectorise first."""
        axes: list[_Axis] = []
        for i, extent in enumerate(loop.shape):
            strides = [region.strides[i] if region.strides else 0 for region, _ in loop.uses]
            if sweep.rows > 1 and i == sweep.axis(loop):
                axes.append(_Axis(1, strides, blocked=True))
            elif extent > 1 and axes and axes[-1].strides == [s * extent for s in strides]:
                axes[-1] = _Axis(axes[-1].extent * extent, strides, axes[-1].blocked)
            elif extent > 1:
                axes.append(_Axis(extent, strides))
        if len(axes) > MAX_AXES:
            raise Unsupported(f"it needs a loop over more than {MAX_AXES} axes")

        def cost_per_element(axis: _Axis) -> float:
            extent = axis.extent * (sweep.block if axis.blocked else 1)
            per_vector = loop.cost + 12 * sum(stride not in (0, 1) for stride in axis.strides)
            folds = sum(not s and use.mode != "read" for s, use in zip(axis.strides, loop.uses))
            return (-(-extent // WIDTH) * per_vector + 3 + 6 * folds) / extent

        if len(axes) > 1:
            axes.sort(key=lambda axis: sum(map(abs, axis.strides)))
            axes.insert(0, axes.pop(axes.index(min(axes, key=cost_per_element))))
        return axes + [_Axis(1, [0] * len(loop.uses)) for _ in range(2 - len(axes))]

    def _step(
        self, sweep: Sweep, statement: Statement, axes: list[_Axis], private: dict[int, int]
    ) -> tuple[Step, Code | None]:
        if isinstance(statement, Scalars):
            step = Step(Kind.SCALARS, address_of_interpreter(False), extents=(1, 1), blocked=-1)
            if statement.table is not None:
                self.cost += 1.5 * len(statement.table)
                self._kept.append(np.vstack([statement.table, np.full(FIELDS, END, np.int32)]))
                step.code = self._kept[-1].ctypes.data
                return step, None
            cost = 1.5 * len(statement.code) + 1
            return self._with_code(step, [*statement.code, (END, 0, 0, 0, 0, 0)], cost, cost)
        accesses = (Access * len(statement.uses))()
        for i, (region, mode) in enumerate(statement.uses):
            per_row = (
                region.strides[sweep.axis(statement)] if sweep.rows > 1 and region.strides else 0
            )
            strides = [axis.strides[i] for axis in axes]
            if isinstance(statement, Routine) and mode == "set":
                strides = [0, 0, statement.stride]
            accesses[i] = self._access(sweep, region, strides, per_row, private.get(i, 0))
        step = Step(accesses=self._keep(accesses), count=len(accesses), axes=len(axes))
        if isinstance(statement, Routine):
            self.cost += 200 + statement.cost / 20
            step.kind, step.function = Kind.ROUTINE, statement.address
            step.axes, step.extents, step.blocked = 3, (1, 1, statement.repeats), -1
            return step, None
        assert isinstance(statement, Loop)
        cost = 10 + -(-math.prod(statement.shape) // WIDTH) * (
            len(statement.code) + statement.cost / 3
        )
        step.kind, step.function = Kind.LOOP, address_of_interpreter(True)
        step.extents = tuple(axis.extent for axis in axes)
        step.blocked = next((i for i, axis in enumerate(axes) if axis.blocked), -1)
        runs = math.prod(statement.shape) / (
            sweep.block if axes[0].blocked else axes[0].extent or 1
        )
        vectors = math.prod(statement.shape) / WIDTH
        looking_up = 15 * runs + len(statement.code) * (
            1.2 * (runs + vectors / STRIP) + 0.4 * vectors
        )
        threads = THREADS if sweep.chunks > sweep.waves else 1
        return self._with_code(step, _vectorise(statement, axes), cost, looking_up / threads)

    def _with_code(
        self, step: Step, instructions: list[Any], cost: float, saving: float
    ) -> tuple[Step, Code]:
        code = tuple(instructions)
        self.savings[code] += saving
        self.cost += cost
        if code not in self._encoded:
            try:
                self._kept.append(np.array(code, dtype=np.int32))
            except OverflowError:
                raise Unsupported("it reads single elements past the 2**31st") from None
            self._encoded[code] = self._kept[-1].ctypes.data
        step.code = self._encoded[code]
        return step, code

    def _access(
        self, sweep: Sweep, region: Region, strides: list[int], per_row: int, per_chunk: int = 0
    ) -> Access:
        buffer = region.buffer
        size = buffer.dtype.itemsize
        offset = (self._plan.pin(buffer) + region.offset) * size
        access = Access(buffer.base, offset, tuple([stride * size for stride in strides]))
        if buffer in sweep.local:
            access.per_thread = sweep.block * per_row * size
        else:
            access.per_row, access.per_chunk = per_row * size, per_chunk * size
        return access

    def _add_fill(self, sweep: Sweep, buffer: Buffer, steps: list[Any]) -> None:
        """Fill a buffer: among the `steps` of a sweep if it is local to that, or else before."""
        self._filled.add(buffer)
        count, is_by_rows = buffer.size, True
        if buffer in sweep.local:
            count //= sweep.rows
        elif sweep.chunks > 1 and count >= _LARGE_FILL:
            part = -(-count // (8 * WIDTH)) * WIDTH
            sweep, count, steps = Sweep(count, block=part, chunk=part), 1, []
            self._stages.append((sweep, steps))
        else:
            is_by_rows, steps = False, self._plain_steps()
        access = self._access(sweep, Region(buffer), [], count * is_by_rows)
        kind = Kind.FILL if buffer.dtype == np.float64 else Kind.CLEAR_SINGLES
        step = Step(kind, accesses=self._keep(access), count=1, extents=(count,))
        step.blocked, step.filling = 0 if is_by_rows else -1, buffer.filling
        steps.append((step, None))


def _is_orderly(loop: Loop, axes: list[_Axis]) -> bool:
    """Whether vectors and rows may be interleaved, with no sum changing the order of its terms."""
    (across, down), buffers = axes[:2], set()
    for (region, mode), sideways, downwards in zip(loop.uses, across.strides, down.strides):
        if mode == "read":
            continue
        rows_overlap = downwards and (across.blocked or abs(downwards) < across.extent)
        is_awkward = sideways and (sideways != 1 or rows_overlap)
        if is_awkward or region.strides is None or region.buffer in buffers:
            return False
        buffers.add(region.buffer)
    return True


def _route(loop: Loop, axes: list[_Axis]) -> Route:
    """Return how compiled code should go through an orderly loop."""
    across, down = axes[:2]
    if not (down.blocked or down.extent > 8):
        return Route.BY_ROWS
    if not across.blocked and across.extent <= _SHORT_ROW:
        writes = [i for i, use in enumerate(loop.uses) if use.mode != "read"]
        sums_down = all(across.strides[i] for i in writes) and not all(
            down.strides[i] for i in writes
        )
        return Route.BY_COLUMNS if sums_down else Route.BY_ROWS
    is_product = loop.cost <= _LIGHT and math.prod(loop.shape) >= _LARGE_PRODUCT
    return Route.IN_BANDS if is_product and set(across.strides) <= {0, 1} else Route.BY_ROWS


def _waits_for_itself(loop: Loop, axes: list[_Axis]) -> bool:
    """Whether a long loop is mostly chains of arithmetic, on a CPU with registers for several."""
    is_long = axes[0].blocked or axes[0].extent >= 32 * WIDTH
    is_heavy = loop.cost > 1.3 * len(loop.code) and loop.cost * math.prod(loop.shape) > _HEAVY
    calls = any(isinstance(key, tuple) for key, *_ in loop.code)
    return is_long and is_heavy and not calls and "+avx512f" in target()[2]


def _strip(loop: Loop, axes: list[_Axis]) -> int:
    """Return how many elements the interpreter may take through each instruction at once."""
    along = zip(loop.uses, axes[0].strides)
    written = [use.region.buffer for use, stride in along if use.mode != "read" and stride]
    return STRIP * WIDTH if len(set(written)) == len(written) else WIDTH


def _vectorise(loop: Loop, axes: list[_Axis]) -> list[tuple[int, ...]]:
    """Return the code of a loop, now that it is known how each access steps along a vector."""
    before: list[tuple[Any, ...]] = []
    inner: list[tuple[Any, ...]] = []
    after: list[tuple[Any, ...]] = []
    spare = max(len(loop.registers), 1)
    route = _route(loop, axes) if _is_orderly(loop, axes) else Route.BY_ROWS
    for key, d, *fields in loop.code:
        if key not in ("load", "store"):
            inner.append((key, d, *fields))
            continue
        access = fields[0]
        (buffer, *_), mode = loop.uses[access]
        stepping = {0: Stepping.SAME, 1: Stepping.ADJACENT}.get(
            axes[0].strides[access], Stepping.APART
        )
        if key == "load":
            section = before if stepping is Stepping.SAME else inner
            section.append((("load", buffer.dtype, stepping), d, access))
            continue
        revisits = any(not a.strides[access] and (a.extent > 1 or a.blocked) for a in axes[1:])
        if revisits:
            buffer.filling = NEUTRAL[mode]
        store = (
            "store",
            buffer.dtype,
            mode if revisits or not buffer.written_once else "set",
            stepping,
        )
        if OPCODES[store] == SUM_INTO and route and not axes[1].strides[access]:
            inner.append((store, d, access, HELD))
        elif stepping is not Stepping.SAME or mode == "set":
            inner.append((store, d, access))
        else:
            before.append((("begin", mode), spare))
            inner.append((("accumulate", mode), spare, d))
            after += [(("fold", mode), spare), (store, spare, access)]
            spare += 1
    code: list[tuple[int, ...]] = []
    strip = _strip(loop, axes)
    if route is Route.BY_ROWS and strip >= BAND * WIDTH and _waits_for_itself(loop, axes):
        route = Route.ABREAST
    row = (ROW, route.value, strip)
    for section, marker in ((before, row), (inner, (NEXT,)), (after, (END,))):
        code += [(OPCODES[key], *fields) for key, *fields in section] + [marker]
    return [instruction + (0,) * (FIELDS - len(instruction)) for instruction in code]
