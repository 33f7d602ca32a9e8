"""Reuse of the tape of a sum of squares for other data than it was recorded on.

The data are active in such a trace, so every operation on them is recorded, `x.mean()` too. If
the function has no guards, its tape is valid for any data of the same shape, and is cached for
the next call. If it is also proved separable by rows, the tape of a sample is valid for any
number of rows, and large data need never pass through NumPy all at once.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from talweg.native.kernel import Floats
from talweg.problem.function import Function
from talweg.problem.objective import Request
from talweg.problem.traced.path import Path, real_value, record
from talweg.problem.traced.separability import (
    RowAxes,
    count_rows,
    is_plain_sum,
    on_rows,
    sample_of,
    trace_rows,
)
from talweg.problem.traced.trace_cache import TraceCache, code_key
from talweg.trace.fingerprint import fingerprint
from talweg.trace.tape import DATA, GUARD, Tape, Untraceable

LARGE = 10_000
"""From this many rows on, a sample is quicker than a call on all of them."""

_BLOCK = 1 << 14  # Rows, whose intermediate arrays then stay in the cache.
_MOST_BYTES = 1 << 16  # Of the data that a model reads, for its fingerprint.
_LONGEST_KEPT = 400  # Entries. A longer tape loops over its data, which are best left inactive.
_SQUARES = int(Request.SQUARES)

_tapes = TraceCache[tuple[Tape | None]](128)


class SquaresPath(Path):
    """A path that is first asked for the normal equations, not for a gradient."""

    __slots__ = ()

    def _first_request(self) -> int:
        return _SQUARES if self.translation.residual_count else super()._first_request()


class _ReusedPath(SquaresPath):
    """Its cached tape has been validated near a start. Each solution is still checked."""

    __slots__ = ()

    def agrees_near(self, x: Floats) -> bool:
        return True


class _SampledPath(SquaresPath):
    """Traced on a sample. At a solution it is checked against the user's function on all rows."""

    __slots__ = ("rows", "sample")

    rows: RowAxes
    sample: Path | None  # None if its tape is from the cache, and so has been validated.

    def agrees_near(self, x: Floats) -> bool:
        return self.sample is None or self.sample.agrees_near(x)

    def agrees(self, x: Floats, ours: Any, real: Any = None) -> bool:
        function, rows = self.function, self.rows
        if real is None:
            starts = range(0, count_rows(function, rows), _BLOCK)
            blocks = (on_rows(function, rows, slice(i, i + _BLOCK)) for i in starts)
            real = sum(real_value(block, x) for block in blocks)
        return super().agrees(x, ours, real)


def model_fingerprint(model: Any) -> list[Any] | None:
    """Return the fingerprint of a model, or None if it reads too much data to be cached."""
    return fingerprint(model, _MOST_BYTES)


def reused_path(function: Function, x: Floats, model: Any) -> Path | None:
    """Return a path from the tape of an earlier call, or from one that later calls can use.

    `model` is all that the function reads beside its `args`, which must be float64 arrays.
    """
    tape = _cached_tape(function, x, model, None)
    return None if tape is None else _ReusedPath(function, x, _with_data(tape, function.args))


def _cached_tape(function: Function, x: Floats, model: Any, rows: RowAxes | None) -> Tape | None:
    shapes = [(array.shape, array.strides) for array in function.args]
    slot = (code_key(model), len(x), rows and rows[0], *shapes)
    if (found := _tapes.get(slot, model)) is None:
        if (digest := model_fingerprint(model)) is None:
            return None
        _tapes.put(slot, digest, _MOST_BYTES, found := (_general_tape(function, x, rows),))
    return found[0]


def _general_tape(function: Function, x: Floats, rows: RowAxes | None) -> Tape | None:
    """Return a validated tape in which all `args` are active, with no reference to user data.

    Given the `rows` of a sample, it is also valid for any number of them.
    """
    count = len(function.args)
    with suppress(Untraceable):
        active = replace(function, varying=tuple(range(count)))
        tape = record(active, x) if rows is None else _separable_tape(active, x, rows)
        others = tape.data[count:]
        other_bytes = sum(array.nbytes for array in others)
        is_small = len(tape.entries) <= _LONGEST_KEPT and other_bytes < _MOST_BYTES
        if is_small and not _branches(tape) and SquaresPath(function, x, tape).agrees_near(x):
            copies = [array.copy("K") for array in others]
            if all(a.strides == b.strides for a, b in zip(others, copies)):
                return _with_data(tape, [np.empty(0)] * count + copies)
    return None


def _separable_tape(sample: Function, x: Floats, rows: RowAxes) -> Tape:
    tape = trace_rows(sample, rows, x)
    if tape.holds_length or not is_plain_sum(tape.outcome()):
        raise Untraceable("is no plain sum over its rows")
    return tape


def sampled_path(function: Function, x: Floats, rows: RowAxes, model: Any = None) -> Path | None:
    """Return a path that was traced on a sample, or None if only a trace of all rows will do.

    Given the `model`, as for `reused_path`, the tape may be that of an earlier call.
    """
    few = sample_of(function, rows)
    try:
        kept = None if model is None else _cached_tape(few, x, model, rows)
        tape = _separable_tape(few, x, rows) if kept is None else _with_data(kept, few.args)
        arrays = [function.args[position] for position in rows]
        whole = _with_data(tape, arrays)
        whole.entries = tape.entries.copy()
        places = [i for i, entry in enumerate(tape.entries) if entry[0] is DATA]
        for place, array in zip(places, arrays):  # The active data come first.
            whole.entries[place] = (DATA, array.dtype, array.shape, array.strides, True)
        path = _SampledPath(function, x, whole)
        path.rows, path.sample = rows, SquaresPath(few, x, tape) if kept is None else None
    except Untraceable:
        return None
    return path


def _branches(tape: Tape) -> bool:
    return any(entry[0] is GUARD for entry in tape.entries)


def _with_data(tape: Tape, arrays: Sequence[Floats]) -> Tape:
    """Return what a path needs of `tape`, with these `arrays` as its first data."""
    other = Tape()
    other.entries, other.numbers, other.has_low_precision = (
        tape.entries,
        tape.numbers,
        tape.has_low_precision,
    )
    other.tolerance, other.ode_tolerances = tape.tolerance, tape.ode_tolerances
    other.data = [*arrays, *tape.data[len(arrays) :]]
    return other
