"""Traces a function of large data on a few rows, where that tells what it does with them all.

The data are live in such a trace, so all that is done to them is on the tape, `x.mean()` too. If
the function never asks for a length, takes no branch, and leaves the same tape for samples of two
sizes, that tape holds for any size.
"""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from talweg.native.kernel import Floats
from talweg.problem.function import Function
from talweg.problem.path import record
from talweg.trace.tape import DATA, GUARD, Tape, Untraceable

RowAxes = Mapping[int, int]
"""For some positions in `args`, which hold float64 arrays, the axis that runs over the rows."""

LARGE = 10_000
"""From this many rows on, a sample is the quicker."""
_SIZES = (61, 96)


class Sample(NamedTuple):
    """The `function` on a few rows, its `tape`, and the same tape over the `whole` of the data."""

    function: Function
    tape: Tape
    whole: Tape


def trace_sample(function: Function, x: Floats, rows: RowAxes) -> Sample | None:
    """Return the trace at x from a sample, or None if only a trace of all rows will do."""
    few, more = (_on_rows(function, rows, size) for size in _SIZES)
    try:
        tape, other = record(few, x), record(more, x)
    except Untraceable:
        return None
    count = len(rows)  # The entries are the parameters, these arrays, and then the work.
    is_general = (
        not (tape.has_measured or any(entry[0] is GUARD for entry in tape.entries))
        and tape.entries[1 + count :] == other.entries[1 + count :]
        and tape.numbers == other.numbers
        and all(map(np.array_equal, tape.data[count:], other.data[count:]))
    )
    if not is_general:
        return None
    whole, arrays = copy(tape), [function.args[position] for position in rows]
    whole.data = arrays + tape.data[count:]
    whole.entries = tape.entries.copy()
    whole.entries[1 : 1 + count] = [(DATA, a.dtype, a.shape, a.strides, True) for a in arrays]
    return Sample(few, tape, whole)


def _on_rows(function: Function, rows: RowAxes, size: int) -> Function:
    args = list(function.args)
    for position, axis in rows.items():
        stride = args[position].shape[axis] // size
        chosen = (slice(None),) * axis + (slice(0, stride * size, stride),)
        args[position] = args[position][chosen].copy()
    return replace(function, args=tuple(args), varying=tuple(rows))
