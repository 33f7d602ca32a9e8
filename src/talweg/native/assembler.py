"""Lowers tiled statements to the tables that the runtime executes.

Here sums are privatised, axes are coalesced and ordered, and each loop is vectorised and given a
schedule.
"""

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
    END,
    FIELDS,
    IN_REGISTER,
    NEUTRAL,
    NEXT,
    OPCODES,
    ROW,
    SUM_INTO,
    UNROLL,
    AccessPattern,
    Schedule,
)
from talweg.native.internals.numba_core import target
from talweg.native.interpreter import STRIP, address_of_interpreter
from talweg.native.lanes import WIDTH
from talweg.native.pool import THREADS
from talweg.native.statements import Buffer, Loop, Region, Routine, Scalars, Statement, Use
from talweg.native.tables import MAX_AXES, Access, Kind, Stage, Step
from talweg.native.tiling import LoopGroup, form_groups

_LARGE_FILL = 1 << 16
_SHORT_ROW = 64
_LIGHT, _LARGE_PRODUCT = 8, 1 << 18  # Instructions on each element, and elements.
_HEAVY = 1e6  # Simple instructions on single elements. Fewer take less than a solve's Python does.
_MAX_INTERLEAVED = 128
"""Instructions. A longer loop has independent chains of its own, and four copies of it could exceed
what is compiled at all (`MAX_COMPILED`)."""


@dataclass
class _Axis:
    extent: int
    strides: list[int]  # One for each use of the loop, in elements.
    blocked: bool = False
    """If so, `extent` is per row of the group."""


class Assembly:
    """The `stages` of a plan, with the memory that they point into.

    `codes` lists each distinct block or loop with the steps that run it. `cost` estimates the
    nanoseconds of a whole run. Unless it `may_tile`, all steps are in the `only_stage`.
    """

    def __init__(self, plan: FusionPlan, may_tile: bool = True) -> None:
        self._plan = plan
        self._kept: list[Any] = [plan.kept]
        self._stages: list[tuple[LoopGroup, list[tuple[Step, Code | None]]]] = []
        self._filled: set[Buffer] = set()
        self._encoded: dict[Code, int] = {}
        self.codes: dict[Code, list[Step]] = {}
        self.savings: dict[Code, float] = defaultdict(float)
        """The nanoseconds of a run that compiling each code would save."""
        self.cost = 0.0
        statements = plan.statements
        for group in form_groups(statements) if may_tile else [LoopGroup(statements=statements)]:
            self._add_group(group)

        self.stages = (Stage * len(self._stages))()
        self.is_tiled = any(group.rows > 1 for group, _ in self._stages)
        self.is_threaded = any(group.chunks > group.waves for group, _ in self._stages)
        self.is_threaded |= any(isinstance(t, Routine) and t.is_threaded for t in plan.statements)
        for i, (group, steps) in enumerate(self._stages):
            table = (Step * len(steps))(*(step for step, _ in steps))
            sizes = (group.rows, group.block, group.chunk, group.waves)
            self.stages[i] = Stage(self._keep(table), len(steps), *sizes)
            for step, (_, code) in zip(table, steps):
                if code is not None:
                    self.codes.setdefault(code, []).append(step)
        self.only_stage = self._stages[0][1] if len(self._stages) == 1 and not self.is_tiled else []
        """The steps and their code, if they simply run one after another."""
        del self._plan, self._stages, self._filled

    def _keep(self, table: Any) -> int:
        self._kept.append(table)
        return addressof(table)

    def _plain_steps(self) -> list[tuple[Step, Code | None]]:
        """Return the steps of the current untiled stage, opening one if need be."""
        if not self._stages or self._stages[-1][0].rows > 1:
            self._stages.append((LoopGroup(), []))
        return self._stages[-1][1]

    def _add_group(self, group: LoopGroup) -> None:
        for buffer in sorted(group.local, key=lambda buffer: buffer.size):
            blocks = Buffer(THREADS * group.block * (buffer.size // group.rows), dtype=buffer.dtype)
            buffer.start = self._plan.pin(blocks)
        totals: list[Statement] = []
        private = {
            statement: self._privatise(group, statement, totals) for statement in group.statements
        }
        axes: dict[Statement, list[_Axis]] = {
            t: self._axes(group, t) for t in group.statements if isinstance(t, Loop)
        }
        steps = self._plain_steps() if group.rows == 1 else []
        for statement in group.statements:
            step, code = self._step(group, statement, axes.get(statement, []), private[statement])
            for (buffer, *_), mode in statement.uses:
                if mode != "read" and buffer.filling is not None and buffer not in self._filled:
                    self._add_fill(group, buffer, steps)
            steps.append((step, code))
        if group.rows > 1:
            self._stages.append((group, steps))
        if totals:
            self._add_group(LoopGroup(statements=totals))

    def _privatise(
        self, group: LoopGroup, loop: Statement, totals: list[Statement]
    ) -> dict[int, int]:
        """Privatise reductions over rows by chunk, and add loops that combine them to `totals`.

        Returns the size of one chunk's sums for each use that was redirected.
        """
        sizes = {}
        for i, (region, mode) in enumerate(loop.uses if group.rows > 1 else ()):
            if mode == "read" or not group.is_shared(loop, region):
                continue
            assert isinstance(loop, Loop)
            shape = tuple(n if s else 1 for n, s in zip(loop.shape, region.strides or ()))
            shape = shape or (region.buffer.size,)
            sizes[i] = -(-math.prod(shape) // WIDTH) * WIDTH  # No two share a cache line.
            sums = Buffer(group.chunks * sizes[i], filling=NEUTRAL[mode], written_once=False)
            loop.uses[i] = Use(Region(sums, 0, region.strides and strides_of(shape)), mode)
            total = Loop(0, shape=(group.chunks, *shape), code=[("load", 0, 0), ("store", 0, 1)])
            total.use(Region(sums, 0, (sizes[i], *strides_of(shape))))
            total.use(Region(region.buffer, region.offset, (0, *(region.strides or (1,)))), mode)
            totals.append(total)
        return sizes

    def _axes(self, group: LoopGroup, loop: Loop) -> list[_Axis]:
        """Return a loop's axes, coalesced where contiguous, with the one to vectorise first."""
        axes: list[_Axis] = []
        for i, extent in enumerate(loop.shape):
            strides = [region.strides[i] if region.strides else 0 for region, _ in loop.uses]
            if group.rows > 1 and i == group.axis(loop):
                axes.append(_Axis(1, strides, blocked=True))
            elif extent > 1 and axes and axes[-1].strides == [s * extent for s in strides]:
                axes[-1] = _Axis(axes[-1].extent * extent, strides, axes[-1].blocked)
            elif extent > 1:
                axes.append(_Axis(extent, strides))
        if len(axes) > MAX_AXES:
            raise Unsupported(f"it needs a loop over more than {MAX_AXES} axes")

        def cost_per_element(axis: _Axis) -> float:
            extent = axis.extent * (group.block if axis.blocked else 1)
            per_vector = loop.cost + 12 * sum(stride not in (0, 1) for stride in axis.strides)
            folds = sum(not s and use.mode != "read" for s, use in zip(axis.strides, loop.uses))
            return (-(-extent // WIDTH) * per_vector + 3 + 6 * folds) / extent

        if len(axes) > 1:
            axes.sort(key=lambda axis: sum(map(abs, axis.strides)))
            axes.insert(0, axes.pop(axes.index(min(axes, key=cost_per_element))))
        return axes + [_Axis(1, [0] * len(loop.uses)) for _ in range(2 - len(axes))]

    def _step(
        self, group: LoopGroup, statement: Statement, axes: list[_Axis], private: dict[int, int]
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
            per_row = 0
            if group.rows > 1 and region.strides:
                per_row = region.strides[group.axis(statement)]
            strides = [axis.strides[i] for axis in axes]
            if isinstance(statement, Routine) and mode == "set":
                strides = [0, 0, statement.stride]
            accesses[i] = self._access(group, region, strides, per_row, private.get(i, 0))
        step = Step(accesses=self._keep(accesses), count=len(accesses), axes=len(axes))
        if isinstance(statement, Routine):
            self.cost += 200 + statement.cost / 20
            step.kind, step.function = statement.kind, statement.address
            step.axes, step.extents, step.blocked = 3, (1, 1, statement.repeats), -1
            return step, None
        assert isinstance(statement, Loop)
        size = math.prod(statement.shape)
        cost = 10 + -(-size // WIDTH) * (len(statement.code) + statement.cost / 3)
        step.kind, step.function = Kind.LOOP, address_of_interpreter(True)
        step.extents = tuple(axis.extent for axis in axes)
        step.blocked = next((i for i, axis in enumerate(axes) if axis.blocked), -1)
        runs = size / (group.block if axes[0].blocked else axes[0].extent or 1)
        vectors = size / WIDTH
        per_instruction = 1.2 * (runs + vectors / STRIP) + 0.4 * vectors
        dispatch = 15 * runs + len(statement.code) * per_instruction
        threads = THREADS if group.chunks > group.waves else 1
        return self._with_code(step, _vectorise(statement, axes), cost, dispatch / threads)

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
        self, group: LoopGroup, region: Region, strides: list[int], per_row: int, per_chunk: int = 0
    ) -> Access:
        buffer = region.buffer
        size = buffer.dtype.itemsize
        offset = (self._plan.pin(buffer) + region.offset) * size
        access = Access(buffer.base, offset, tuple([stride * size for stride in strides]))
        if buffer in group.local:
            access.per_thread = group.block * per_row * size
        else:
            access.per_row, access.per_chunk = per_row * size, per_chunk * size
        return access

    def _add_fill(self, group: LoopGroup, buffer: Buffer, steps: list[Any]) -> None:
        """Initialise a buffer: among the `steps` of a group if it is local to that, or before."""
        self._filled.add(buffer)
        count, is_by_rows = buffer.size, True
        if buffer in group.local:
            count //= group.rows
        elif group.chunks > 1 and count >= _LARGE_FILL:
            part = -(-count // (8 * WIDTH)) * WIDTH
            group, count, steps = LoopGroup(count, block=part, chunk=part), 1, []
            self._stages.append((group, steps))
        else:
            is_by_rows, steps = False, self._plain_steps()
        access = self._access(group, Region(buffer), [], count * is_by_rows)
        kind = Kind.FILL if buffer.dtype == np.float64 else Kind.CLEAR_SINGLES
        step = Step(kind, accesses=self._keep(access), count=1, extents=(count,))
        step.blocked, step.filling = 0 if is_by_rows else -1, buffer.filling
        steps.append((step, None))


def _may_reorder(loop: Loop, axes: list[_Axis]) -> bool:
    """Whether iterations may be reordered without changing the order of any sum's terms."""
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


def _schedule(loop: Loop, axes: list[_Axis]) -> Schedule:
    """Choose the schedule for a loop whose iterations may be reordered."""
    across, down = axes[:2]
    if not (down.blocked or down.extent > 8):
        return Schedule.BY_ROWS
    if not across.blocked and across.extent <= _SHORT_ROW:
        writes = [i for i, use in enumerate(loop.uses) if use.mode != "read"]
        sums_down = not all(down.strides[i] for i in writes)
        sums_down &= all(across.strides[i] for i in writes)
        return Schedule.BY_COLUMNS if sums_down else Schedule.BY_ROWS
    is_product = loop.cost <= _LIGHT and math.prod(loop.shape) >= _LARGE_PRODUCT
    is_unit_stride = set(across.strides) <= {0, 1}
    return Schedule.UNROLL_AND_JAM if is_product and is_unit_stride else Schedule.BY_ROWS


def _is_latency_bound(loop: Loop, axes: list[_Axis]) -> bool:
    """Whether a long loop is mostly dependency chains, on a CPU with registers for several."""
    is_long = axes[0].blocked or axes[0].extent >= 32 * WIDTH
    is_heavy = loop.cost > 1.3 * len(loop.code) and loop.cost * math.prod(loop.shape) > _HEAVY
    calls = any(isinstance(key, tuple) for key, *_ in loop.code)
    fits = len(loop.code) <= _MAX_INTERLEAVED
    return is_long and is_heavy and fits and not calls and "+avx512f" in target()[2]


def _strip(loop: Loop, axes: list[_Axis]) -> int:
    """Return the interpreter's strip length: one vector if two stores may alias."""
    along = zip(loop.uses, axes[0].strides)
    written = [use.region.buffer for use, stride in along if use.mode != "read" and stride]
    return STRIP * WIDTH if len(set(written)) == len(written) else WIDTH


def _vectorise(loop: Loop, axes: list[_Axis]) -> list[tuple[int, ...]]:
    """Return a loop's vector code, with invariant loads hoisted and sums kept in accumulators."""
    before: list[tuple[Any, ...]] = []
    inner: list[tuple[Any, ...]] = []
    after: list[tuple[Any, ...]] = []
    spare = max(len(loop.registers), 1)
    schedule = _schedule(loop, axes) if _may_reorder(loop, axes) else Schedule.BY_ROWS
    for key, d, *fields in loop.code:
        if key not in ("load", "store"):
            inner.append((key, d, *fields))
            continue
        access = fields[0]
        (buffer, *_), mode = loop.uses[access]
        patterns = {0: AccessPattern.BROADCAST, 1: AccessPattern.CONTIGUOUS}
        pattern = patterns.get(axes[0].strides[access], AccessPattern.STRIDED)
        if key == "load":
            section = before if pattern is AccessPattern.BROADCAST else inner
            section.append((("load", buffer.dtype, pattern), d, access))
            continue
        revisits = any(not a.strides[access] and (a.extent > 1 or a.blocked) for a in axes[1:])
        if revisits:
            buffer.filling = NEUTRAL[mode]
        store_mode = mode if revisits or not buffer.written_once else "set"
        store = ("store", buffer.dtype, store_mode, pattern)
        if OPCODES[store] == SUM_INTO and schedule and not axes[1].strides[access]:
            inner.append((store, d, access, IN_REGISTER))
        elif pattern is not AccessPattern.BROADCAST or mode == "set":
            inner.append((store, d, access))
        else:
            before.append((("begin", mode), spare))
            inner.append((("accumulate", mode), spare, d))
            after += [(("fold", mode), spare), (store, spare, access)]
            spare += 1
    code: list[tuple[int, ...]] = []
    strip = _strip(loop, axes)
    if schedule is Schedule.BY_ROWS and strip >= UNROLL * WIDTH and _is_latency_bound(loop, axes):
        schedule = Schedule.INTERLEAVED
    row = (ROW, schedule.value, strip)
    for section, marker in ((before, row), (inner, (NEXT,)), (after, (END,))):
        code += [(OPCODES[key], *fields) for key, *fields in section] + [marker]
    return [instruction + (0,) * (FIELDS - len(instruction)) for instruction in code]
