"""Executes the tables of a program, stage by stage and tile by tile. It allocates nothing."""

from ctypes import sizeof
from typing import Any

from numba import types
from numba.extending import intrinsic

from talweg.native.kernel import address_of_function, helper
from talweg.native.lanes import stack
from talweg.native.pointers import call, floats_at, integers_at, record_at, singles_at
from talweg.native.pool import share
from talweg.native.tables import MAX_REGISTERS, Access, Frame, Header, Kind, Slot, Stage, Step
from talweg.native.vectors import fill

_header_at, _stage_at = record_at(Header), record_at(Stage)
_step_at, _access_at = record_at(Step), record_at(Access)
_STAGE, _STEP, _ACCESS = sizeof(Stage), sizeof(Step), sizeof(Access)
_MAX_ACCESSES = 2 * MAX_REGISTERS


@intrinsic
def _pointer_space(typing: Any) -> Any:
    return types.int64(), lambda _, builder, *__: stack(builder, 8 * _MAX_ACCESSES).value


def _execute(frame: int, x: int, v: int, out: int) -> int:
    """Return the address of the value, or 0 if a guard fails at x."""
    words = integers_at(frame, Frame.DATA.value)
    header = _header_at(words[Frame.PROGRAM.value])
    if header.whole:
        return call(header.whole, (frame, x, v, out))
    words[Frame.X.value], words[Frame.V.value], words[Frame.OUT.value] = x, v, out
    for address in range(header.stages, header.stages + header.count * _STAGE, _STAGE):
        stage = _stage_at(address)
        if stage.rows == 1:
            _run_block(stage, frame, 0, 1, 0, 0)
            continue
        chunks = (stage.rows + stage.chunk - 1) // stage.chunk
        for wave in range(stage.waves):
            count = (chunks - wave + stage.waves - 1) // stage.waves
            share(header.pool, header.run_chunk, (address, frame, wave), count)
    if header.runs >= 0:
        header.runs += 1
    work = words[Frame.WORK.value]
    return work if floats_at(work, 2)[Slot.OFF_PATH.value] == 0 else 0


def _run_chunk(address: int, frame: int, wave: int, number: int, thread: int) -> int:
    stage = _stage_at(address)
    chunk = wave + number * stage.waves
    end = min(stage.rows, (chunk + 1) * stage.chunk)
    for first in range(chunk * stage.chunk, end, stage.block):
        _run_block(stage, frame, first, min(stage.block, end - first), chunk, thread)
    return 0


@helper
def _run_block(stage: Any, frame: int, first: int, rows: int, chunk: int, thread: int) -> None:
    space = _pointer_space()
    p = integers_at(space, _MAX_ACCESSES)
    for number in range(stage.count):
        step = _step_at(stage.steps + number * _STEP)
        for i in range(step.count):
            access = _access_at(step.accesses + i * _ACCESS)
            p[i] = integers_at(frame + 8 * access.base, 1)[0] + access.offset
            if stage.rows > 1:
                p[i] += first * access.per_row + chunk * access.per_chunk
                p[i] += thread * access.per_thread
        if step.kind == Kind.FILL.value:
            fill(floats_at(p[0], _extent(step, 0, rows)), step.filling)
        elif step.kind == Kind.CLEAR_SINGLES.value:
            fill(singles_at(p[0], _extent(step, 0, rows)), 0.0)
        elif step.kind == Kind.DRIVER.value:
            call(step.function, (space,))
        else:
            extents = _extent(step, 1, rows), _extent(step, 0, rows)
            more, plane = True, 0
            while more:
                if step.kind == Kind.ROUTINE.value:
                    # C lets a routine ignore the arguments that it does not expect.
                    early = (p[0], p[1], p[2], p[3], p[4], p[5], p[6])
                    call(step.function, (*early, p[7], p[8], p[9], p[10], p[11], p[12]))
                else:
                    call(step.function, (step.code, frame, step.accesses, space, *extents))
                plane += 1
                more = step.axes > 2 and _advance(step, p, plane, rows)


@helper
def _extent(step: Any, axis: int, rows: int) -> int:
    return step.extents[axis] * (rows if axis == step.blocked else 1)


@helper
def _advance(step: Any, pointers: Any, plane: int, rows: int) -> bool:
    """Move the pointers to the next plane of a loop, like an odometer, unless there is none."""
    for axis in range(2, step.axes):
        extent = _extent(step, axis, rows)
        plane, digit = divmod(plane, extent)
        for i in range(step.count):
            stride = _access_at(step.accesses + i * _ACCESS).strides[axis]
            pointers[i] += stride if digit else (1 - extent) * stride
        if digit:
            return True
    return False


def address_of_execute() -> int:
    return address_of_function(_execute, types.int64(*[types.int64] * 4))


def address_of_run_chunk() -> int:
    return address_of_function(_run_chunk, types.int64(*[types.int64] * 5))
