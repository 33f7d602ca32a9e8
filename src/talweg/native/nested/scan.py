"""The driver of a loop."""

from talweg.native.nested.callees import open_callee, pointers_at, run_callee
from talweg.native.nested.records import OK, ScanRecord
from talweg.native.pointers import floats_at, integers_at, record_at
from talweg.native.tables import Frame
from talweg.native.vectors import copy

_record_at = record_at(ScanRecord)


def drive(arguments: int) -> int:
    pointers = pointers_at(arguments)
    loop = _record_at(pointers.record)
    n, status = loop.carried, OK
    strides = integers_at(loop.strides, (2, 2, loop.moving))
    now, following = floats_at(pointers.scratch, n), floats_at(pointers.scratch + 8 * n, n)
    copy(floats_at(pointers.inputs, n), now)
    for stage in range(2):
        callee, calls = (loop.body, loop.turns) if stage else (loop.block, loop.blocks)
        if not calls:
            continue
        frame, firsts, steps = open_callee(callee, arguments), strides[stage, 0], strides[stage, 1]
        arrays = integers_at(frame + 8 * Frame.DATA.value, loop.moving)
        for j in range(len(arrays)):
            arrays[j] += firsts[j]
        for _ in range(calls):
            status = run_callee(frame, now, now, following)
            now, following = following, now
            if status != OK:
                break
            for j in range(len(arrays)):
                arrays[j] += steps[j]
    outputs = floats_at(pointers.outputs, 1 + n)
    outputs[0] = status
    copy(now, outputs[1:])
    return 0
