"""Sorts rows of floats by a bitonic network (Batcher, 1968), a vector of comparisons at a time.

It makes O(n log² n) comparisons, but has no branches on the data and needs no GIL. In this form
every comparison puts the larger key last, so those with a place beyond the end can be left out.
"""

from collections.abc import Callable
from ctypes import Structure, c_int64
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from talweg.native.kernel import Integers, address_of_function, helper, inlined
from talweg.native.lanes import WIDTH, WORD, Lanes
from talweg.native.pointers import floats_at, integers_at, record_at

_WIDE = 8 * WIDTH
"""Lanes of a vector in long rows. LLVM splits it into registers, so most shuffles are free."""
_MAGNITUDE = np.iinfo(np.int64).max  # All bits but the sign. As a key, it is a NaN's.
_INFINITY = int(np.float64(np.inf).view(np.int64))


class _Rows(Structure):
    _fields_ = (("count", c_int64), ("length", c_int64), ("padded", c_int64))


_rows_at = record_at(_Rows)


def describe(count: int, length: int) -> tuple[Integers, int]:
    """Return the record that a call takes first, and the words of each scratch array."""
    width = _WIDE if length > _WIDE // 2 else WIDTH
    rows = _Rows(count, length, -(-length // width) * width)
    return np.frombuffer(bytes(rows), np.int64), rows.padded


def _comparators(emit: Callable[..., None]) -> Callable[..., None]:
    """Let kernels apply `emit` to some vectors of `arrays`: the keys, and what moves with them."""

    @intrinsic(prefer_literal=True)
    def apply(typing: Any, arrays: Any, vectors: Any, width: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
            starts, numbers = (
                [Lanes(builder, builder.extract_value(words, i)) for i in range(len(kind))]
                for words, kind in zip(args, (arrays, vectors))
            )
            lanes = width.literal_value
            places = [[start + 8 * lanes * number for start in starts] for number in numbers]
            loaded = [[at.load(ir.VectorType(WORD, lanes)) for at in vector] for vector in places]
            emit(*loaded)
            for vector, values in zip(places, loaded):
                for at, value in zip(vector, values):
                    at.store(value)

        return types.void(arrays, vectors, width), build

    return apply


def _across(low: list[Lanes], high: list[Lanes]) -> None:
    """Compare each lane of one vector with the same of the other."""
    swaps = low[0] > high[0]
    for i, (a, b) in enumerate(zip(low, high)):
        low[i], high[i] = swaps.select(b, a), swaps.select(a, b)


def _mirrored(low: list[Lanes], high: list[Lanes]) -> None:
    """Compare each lane of one vector with the opposite of the other."""
    last = _width(low) - 1
    high[:] = _partners(high, last)
    _across(low, high)
    high[:] = _partners(high, last)


def _within(vector: list[Lanes], mask: int) -> None:
    """Compare each lane with the one whose number differs in the bits of `mask`."""
    high, width = _partners(vector, mask), _width(vector)
    _across(vector, high)
    picks = [width + (lane ^ mask) if lane > lane ^ mask else lane for lane in range(width)]
    vector[:] = [a.shuffle(picks, b) for a, b in zip(vector, high)]


def _split(vector: list[Lanes], length: int = 0) -> None:
    """Sort each bitonic run of so many lanes, by default of all."""
    gap = length or _width(vector)
    while gap := gap // 2:
        _within(vector, gap)


def _sort_within(vector: list[Lanes]) -> None:
    run = 1
    while run < _width(vector):
        _within(vector, 2 * run - 1)
        _split(vector, run)
        run *= 2


def _partners(vector: list[Lanes], mask: int) -> list[Lanes]:
    return [part.shuffle([lane ^ mask for lane in range(_width(vector))]) for part in vector]


def _width(vector: list[Lanes]) -> int:
    return vector[0].value.type.count


_compare, _compare_mirrored = _comparators(_across), _comparators(_mirrored)
_sort_lanes, _split_lanes = _comparators(_sort_within), _comparators(_split)


@helper
def _network(arrays: tuple[int, ...], length: int) -> None:
    if length % _WIDE == 0:
        _network_of_vectors(arrays, length // _WIDE, _WIDE)
    else:
        _network_of_vectors(arrays, length // WIDTH, WIDTH)


@inlined
def _network_of_vectors(arrays: tuple[int, ...], count: int, width: int) -> None:
    for i in range(count):
        _sort_lanes(arrays, (i,), width)
    run = 1
    while run < count:
        for middle in range(run, count, 2 * run):  # Merge the sorted runs on either side.
            end = min(middle + run, count)
            for j in range(middle, end):
                _compare_mirrored(arrays, (2 * middle - 1 - j, j), width)
            # Each half is bitonic, and is split depth first so that the parts stay in the cache.
            for i in range(middle - run, end):
                gap = ((i | run) & -(i | run)) >> 1
                while gap:
                    for j in range(i + gap, min(i + 2 * gap, end)):
                        _compare(arrays, (j - gap, j), width)
                    gap >>= 1
                _split_lanes(arrays, (i,), width)
        run *= 2


@helper
def _key(bits: int) -> int:
    """Map the bits of a float to an integer in the same order, or back."""
    return bits ^ ((bits >> 63) & _MAGNITUDE)


@helper
def _load_keys(bits: Integers, keys: Integers) -> None:
    """Set the keys of a row, with NaNs last as in NumPy. The padding is never moved."""
    for i in range(len(bits)):
        keys[i] = _key(bits[i]) if bits[i] & _MAGNITUDE <= _INFINITY else _MAGNITUDE
    for i in range(len(bits), len(keys)):
        keys[i] = _MAGNITUDE


def _sort(record: int, values: int, out: int, at_keys: int) -> int:
    rows = _rows_at(record)
    shape, keys = (rows.count, rows.length), integers_at(at_keys, rows.padded)
    for row in range(rows.count):
        _load_keys(integers_at(values, shape)[row], keys)
        _network((at_keys,), rows.padded)
        bits = integers_at(out, shape)[row]
        for i in range(len(bits)):
            bits[i] = _key(keys[i])
    return 0


def _order(record: int, values: int, out: int, at_keys: int, at_places: int) -> int:
    rows = _rows_at(record)
    shape, places = (rows.count, rows.length), integers_at(at_places, rows.padded)
    for row in range(rows.count):
        _load_keys(integers_at(values, shape)[row], integers_at(at_keys, rows.padded))
        for i in range(len(places)):
            places[i] = i
        _network((at_keys, at_places), rows.padded)
        order = floats_at(out, shape)[row]
        for i in range(len(order)):
            order[i] = row * len(order) + places[i]
    return 0


def address_of_sort(wants_order: bool) -> int:
    """Return the address of `sort(record, values, out, scratch)`. Order takes more scratch."""
    function, arguments = (_order, 5) if wants_order else (_sort, 4)
    return address_of_function(function, types.int64(*[types.int64] * arguments))
