"""Separability: whether a function is a sum over the rows of its data, to be split or padded.

The proof is the abstract interpretation in `trace.rows`. It is made on a sample, but holds for
any number of rows.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from talweg.native.kernel import Floats, Integers
from talweg.problem.function import Function
from talweg.trace.rows.domain import MIXES_ROWS, NUMBER_OF_ROWS, POSITIONS, ZERO, AbstractValue
from talweg.trace.rows.proof import RowTape
from talweg.trace.tape import Untraceable
from talweg.trace.tracing import Call, trace

RowAxes = Mapping[int, int]
"""For some positions in `args`, which hold arrays, the axis that runs over the rows."""

SAMPLE = 61
"""Rows in a sample. Any number above 1 does for the proof; the rest are for checks of values."""


def count_rows(function: Function, rows: RowAxes) -> int:
    position, axis = next(iter(rows.items()))
    return function.args[position].shape[axis]


def on_rows(function: Function, rows: RowAxes, chosen: Integers | slice) -> Function:
    """Return the function of the `chosen` rows."""
    args = list(function.args)
    for position, axis in rows.items():
        args[position] = np.ascontiguousarray(args[position][(*[slice(None)] * axis, chosen)])
    return replace(function, args=tuple(args))


def sample_of(function: Function, rows: RowAxes) -> Function:
    """Return the function of a few evenly spread rows, which are active in its trace."""
    few = on_rows(function, rows, np.arange(SAMPLE) * count_rows(function, rows) // SAMPLE)
    return replace(few, varying=tuple(rows))


def trace_rows(sample: Function, rows: RowAxes, x: Floats) -> RowTape:
    """Return the tape of a sample, with the abstract value of each entry, or raise Untraceable."""
    call = Call(sample.fun, x, sample.layout.build, sample.args, tuple(rows))
    tape: Any = trace(call, partial(RowTape, list(rows.values())))
    return tape


def is_plain_sum(abstract: AbstractValue) -> bool:
    """Whether a value has a term for each row, and nothing else."""
    return abstract.totals == ZERO and not abstract.powers


def prove_rowwise(function: Function, rows: RowAxes, x: Floats) -> RowTape:
    """Return the proof that a vector function has a value for each row, from that row alone.

    Raises Untraceable, with the reason, if there is none.
    """
    tape = trace_rows(sample_of(function, rows), rows, x)
    abstract = tape.outcome()
    if abstract.is_arange:
        raise Untraceable(POSITIONS)
    if (abstract.shape, abstract.axis, abstract.layout) != ((SAMPLE,), 0, None):
        raise Untraceable(MIXES_ROWS)
    if abstract.powers != ZERO:
        raise Untraceable(NUMBER_OF_ROWS.removesuffix(" other than as a factor"))
    return tape
