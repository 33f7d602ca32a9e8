"""Paths through a sum of squares from tapes that were recorded on other data.

The data are live in such a trace, so all that is done to them is on the tape, `x.mean()` too. If
the function takes no branch, its tape holds for any data of the same shape, and can be kept for
the next call. If it also never asks for a length, and leaves the same tape for samples of two
sizes, then the tape holds for any size, and large data need never pass through NumPy.
"""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from talweg.native.kernel import Floats
from talweg.problem.function import Function
from talweg.problem.objective import Request
from talweg.problem.parameters import Layout
from talweg.problem.path import Path, record
from talweg.trace.fingerprint import fingerprint
from talweg.trace.tape import DATA, GUARD, Tape, Untraceable

RowAxes = Mapping[int, int]
"""For some positions in `args`, which hold float64 arrays, the axis that runs over the rows."""

LARGE = 10_000
"""From this many rows on, a sample is quicker than a call on all of them."""

SAMPLE_SIZES = (61, 96)
_MOST_KEPT = 128
_MOST_BYTES = 1 << 16  # Of what a model sees.
_LONGEST_KEPT = 400  # Entries. A longer function loops over its data, which is best left plain.
_SQUARES = int(Request.SQUARES)

_kept: dict[Hashable, tuple[Any, Tape | None]] = {}


class SquaresPath(Path):
    """A path that is first asked for the sums of a Gauss-Newton step, not for a gradient."""

    __slots__ = ()

    def _first_request(self) -> int:
        return _SQUARES if self.translation.residual_count else super()._first_request()


class _KeptPath(SquaresPath):
    """Its tape has passed the check near a start. The check at each answer remains."""

    __slots__ = ()

    def agrees_near(self, x: Floats) -> bool:
        return True


class _SampledPath(SquaresPath):
    """It runs over all rows, but meets the real function only on a sample of them."""

    __slots__ = ("sample",)

    sample: Path

    def agrees_near(self, x: Floats) -> bool:
        return self.sample.agrees_near(x)

    def agrees(self, x: Floats, ours: Any, real: Any = None) -> bool:
        on_sample = self.sample.compiled(x)
        return on_sample is not None and self.sample.agrees(x, on_sample)


class _Unmeasured(Layout):
    """Hands on a flat array of parameters without asking for its length."""

    def build(self, flat: Any, start: int = 0) -> Any:
        return flat


def marks_of(model: Any) -> list[Any] | None:
    """Return the fingerprint of a model, if it sees little enough for its tapes to be kept."""
    return fingerprint(model, _MOST_BYTES)


def kept_path(function: Function, x: Floats, model: Any) -> Path | None:
    """Return a path from the tape of an earlier call, or from one that later calls can use.

    `model` is all that the function sees beside its `args`, which must be float64 arrays.
    """
    if (marks := marks_of(model)) is None:
        return None
    args, code = function.args, getattr(model, "__code__", None)
    slot = (id(code), len(x), *[(array.shape, array.strides) for array in args])
    known, tape = _kept.get(slot, (None, None))
    if known != marks:
        tape = _general_tape(function, x)
        if len(_kept) >= _MOST_KEPT:
            _kept.clear()
        _kept[slot] = marks, tape
    return None if tape is None else _KeptPath(function, x, _with_data(tape, args))


def _general_tape(function: Function, x: Floats) -> Tape | None:
    """Return a checked tape in which all `args` are live, and which holds none of the user's."""
    count = len(function.args)
    with suppress(Untraceable):
        tape = record(replace(function, varying=tuple(range(count))), x)
        others = tape.data[count:]
        is_small = (
            len(tape.entries) <= _LONGEST_KEPT and sum(a.nbytes for a in others) < _MOST_BYTES
        )
        if is_small and not _branches(tape) and SquaresPath(function, x, tape).agrees_near(x):
            copies = [array.copy("K") for array in others]
            if all(a.strides == b.strides for a, b in zip(others, copies)):
                return _with_data(tape, [np.empty(0)] * count + copies)
    return None


def sampled_path(function: Function, x: Floats, rows: RowAxes) -> Path | None:
    """Return a path that was traced on a sample, or None if only a trace of all rows will do."""
    few, more = (_on_rows(function, rows, size) for size in SAMPLE_SIZES)
    try:
        tape, other = record(few, x), record(more, x)
    except Untraceable:
        return None
    count = len(rows)  # The live data come first.
    places = [i for i, entry in enumerate(tape.entries) if entry[0] is DATA][:count]
    arrays = [function.args[position] for position in rows]
    whole, same = _with_data(tape, arrays), _with_data(other, arrays)
    whole.entries = tape.entries.copy()
    for place, array in zip(places, arrays):
        entry = (DATA, array.dtype, array.shape, array.strides, True)
        whole.entries[place] = same.entries[place] = entry
    is_general = (
        not (tape.has_measured or _branches(tape))
        and (whole.entries, whole.numbers) == (same.entries, same.numbers)
        and all(map(np.array_equal, tape.data[count:], other.data[count:]))
    )
    if not is_general:
        return None
    try:
        path = _SampledPath(function, x, whole)
        path.sample = SquaresPath(few, x, tape)
    except Untraceable:
        return None
    return path


def _branches(tape: Tape) -> bool:
    return any(entry[0] is GUARD for entry in tape.entries)


def _with_data(tape: Tape, arrays: Sequence[Floats]) -> Tape:
    """Return what a path needs of `tape`, with these `arrays` as its first data."""
    twin = Tape()
    twin.entries, twin.numbers, twin.is_coarse = tape.entries, tape.numbers, tape.is_coarse
    twin.data = [*arrays, *tape.data[len(arrays) :]]
    return twin


def _on_rows(function: Function, rows: RowAxes, size: int) -> Function:
    args = list(function.args)
    for position, axis in rows.items():
        stride = args[position].shape[axis] // size
        chosen = (slice(None),) * axis + (slice(0, stride * size, stride),)
        args[position] = args[position][chosen].copy()
    layout = _Unmeasured(function.layout.size, function.layout.shape)
    return replace(function, layout=layout, args=tuple(args), varying=tuple(rows))
