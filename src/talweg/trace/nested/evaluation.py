"""Runs the tape so far, for the values of a loop or a solver that a branch depends on."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from talweg.graph.movement import flat
from talweg.graph.nested.bodies import substitute
from talweg.graph.node import Unsupported
from talweg.native.interface import Interface
from talweg.native.program import Program
from talweg.trace.replay.translate import Replay, Untranslatable
from talweg.trace.rules.table import Rule
from talweg.trace.tape import Tape, refuse

_JOINED = Rule("a loop or a solver", lambda *results: flat(*results), stacks=False)


def evaluate(tape: Tape, refs: Sequence[int]) -> np.ndarray:
    """Return the elements of these results. Placeholders have the values that they stand for."""
    try:
        program, offsets, size = _program((*tape.entries, (_JOINED, *refs)), len(tape.numbers))
    except Untranslatable as error:
        refuse(error.reason)
    except Unsupported as error:
        refuse(f"is too large to compile: {error}")
    addresses = [array.ctypes.data + offset for array, offset in zip(tape.data, offsets)]
    out = np.empty(size)
    program.bind(tape.numbers, addresses)(tape.point, tape.point, out)
    return out


@lru_cache(maxsize=32)
def _program(entries: tuple[Any, ...], numbers: int) -> tuple[Program, list[int], int]:
    replay = Replay(entries, numbers)
    result = replay.result
    for placeholder, value in reversed(replay.placeholders.items()):
        (result,) = substitute([result], {placeholder: value})
    zero = replay.graph.constant(0.0)
    return (
        Program(zero, zero, result, Interface(numbers, replay.dtypes)),
        replay.offsets,
        result.size,
    )
