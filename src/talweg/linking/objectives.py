"""The `Objective` of a traced function, for the kernels of a linked module."""

from collections.abc import Iterable, Sequence
from ctypes import string_at
from weakref import WeakKeyDictionary

import numpy as np

from talweg.linking.functions import Emitter, Function
from talweg.linking.memory import Block
from talweg.linking.programs import LinkedProgram
from talweg.native.lanes import WORD
from talweg.native.program import Program
from talweg.native.tables import Frame, Slot
from talweg.problem.objective import Objective
from talweg.problem.traced.path import Path

_programs = WeakKeyDictionary[Program, LinkedProgram]()


class LinkedPaths:
    """The programs that answer some `requests` on each of these control-flow `paths`.

    `frames[request]` has a frame for each path, and `entry(frame, x, v, out)` runs any of them. The
    first words of data in a frame, for the function's `varying` arguments, are the caller's to set.
    """

    def __init__(self, paths: Sequence[Path], requests: Iterable[int]) -> None:
        self.frames: dict[int, list[Block]] = {request: [] for request in sorted(requests)}
        self._precision = paths[0].translation.replay.graph.precision
        work, programs = Block.scratch(Slot.NUMBERS), []
        arrays: dict[tuple[int, int], Block] = {}
        for path in paths:
            (numbers, spans), varying = path.inputs, len(path.function.varying)
            for span in set(spans[varying:]) - arrays.keys():
                arrays[span] = Block(string_at(*span))
            data, numbered = (
                [arrays[span] for span in spans[varying:]],
                Block(np.array(numbers, float)),
            )
            for request, frames in self.frames.items():
                programs.append(program := _program(path, request))
                head: list[int | Block] = [0] * (Frame.DATA + varying)
                head[Frame.WORK], head[Frame.PROGRAM] = work, program.function.address
                frames.append(Block.of_words([*head, *data, *program.literals, numbered], True))
        self.entry = _entry([program.function for program in programs])
        self.cost = max(program.cost for program in programs)

    def objective(self, entry: Function, frames: dict[int, Block]) -> Block:
        """Return the record by which kernels call `entry`, with a frame for each request."""
        record = Objective(entry.address, traced=1, cost=self.cost, precision=self._precision)
        block = Block.of_record(record)
        block.links = {Objective.frames.offset // 8 + i: frame for i, frame in frames.items()}
        return block


def _program(path: Path, request: int) -> LinkedProgram:
    if (program := path.binding(request).program) not in _programs:
        _programs[program] = path.translation.lowered(request, LinkedProgram)
    return _programs[program]


def _entry(programs: list[Function]) -> Function:
    """Return the function that runs a frame's program. Kernels call it from dozens of places."""
    emitter = Emitter(4)
    address = (emitter.arguments[0] + 8 * Frame.PROGRAM.value).load(WORD)
    return emitter.finish(emitter.call_address(address, programs, *emitter.arguments), True)
