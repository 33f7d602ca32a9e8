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
    _fields_ = (("count", c_int64), ("length", c_int64))


_rows_at = record_at(_Rows)


def describe(count: int, length: int) -> tuple[Integers, int]:
    """Return the record that a call takes first, and the words of each scratch array."""
    return np.frombuffer(bytes(_Rows(count, length)), np.int64), -(-length // _WIDE) * _WIDE


def _comparators(emit: Callable[..., list[Lanes]]) -> Callable[..., None]:
    """Let kernels replace some `vectors` of the keys at an address by what `emit` makes of them."""

    @intrinsic(prefer_literal=True)
    def apply(typing: Any, address: Any, vectors: Any, width: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
            start, lanes = Lanes(builder, args[0]), width.literal_value
            numbers = [builder.extract_value(args[1], i) for i in range(len(vectors))]
            places = [start + 8 * lanes * Lanes(builder, number) for number in numbers]
            loaded = [place.load(ir.VectorType(WORD, lanes)) for place in places]
            for place, vector in zip(places, emit(*loaded)):
                place.store(vector)

        return types.void(types.int64, vectors, width), build

    return apply


def _across(a: Lanes, b: Lanes) -> list[Lanes]:
    """Compare each lane of one vector with the same of the other."""
    swaps = a > b
    return [swaps.select(b, a), swaps.select(a, b)]


def _mirrored(a: Lanes, b: Lanes) -> list[Lanes]:
    """Compare each lane of one vector with the opposite of the other."""
    last = _width(a) - 1
    low, high = _across(a, _partners(b, last))
    return [low, _partners(high, last)]


def _within(vector: Lanes, mask: int) -> Lanes:
    """Compare each lane with the one whose number differs in the bits of `mask`."""
    (low, high), width = _across(vector, _partners(vector, mask)), _width(vector)
    return low.shuffle([lane + width * (lane > lane ^ mask) for lane in range(width)], high)


def _split(vector: Lanes, length: int = 0) -> list[Lanes]:
    """Sort each bitonic run of so many lanes, by default of all."""
    gap = length or _width(vector)
    while gap := gap // 2:
        vector = _within(vector, gap)
    return [vector]


def _sort_within(vector: Lanes) -> list[Lanes]:
    run = 1
    while run < _width(vector):
        (vector,) = _split(_within(vector, 2 * run - 1), run)
        run *= 2
    return [vector]


def _partners(vector: Lanes, mask: int) -> Lanes:
    return vector.shuffle([lane ^ mask for lane in range(_width(vector))])


def _width(vector: Lanes) -> int:
    return vector.value.type.count


_compare, _compare_mirrored = _comparators(_across), _comparators(_mirrored)
_sort_lanes, _split_lanes = _comparators(_sort_within), _comparators(_split)


@helper
def _network(keys: int, length: int) -> None:
    """Sort the keys at an address, and overwrite what follows them, up to a whole vector."""
    width = _WIDE if length > _WIDE // 2 else WIDTH
    count = -(-length // width)
    for i in range(length, count * width):
        integers_at(keys, count * width)[i] = _MAGNITUDE
    if width == _WIDE:
        _network_of_vectors(keys, count, _WIDE)
    else:
        _network_of_vectors(keys, count, WIDTH)


@inlined
def _network_of_vectors(keys: int, count: int, width: int) -> None:
    for i in range(count):
        _sort_lanes(keys, (i,), width)
    run = 1
    while run < count:
        for middle in range(run, count, 2 * run):  # Merge the sorted runs on either side.
            end = min(middle + run, count)
            for j in range(middle, end):
                _compare_mirrored(keys, (2 * middle - 1 - j, j), width)
            # Each half is bitonic, and is split depth first so that the parts stay in the cache.
            for i in range(middle - run, end):
                gap = ((i | run) & -(i | run)) >> 1
                while gap:
                    for j in range(i + gap, min(i + 2 * gap, end)):
                        _compare(keys, (j - gap, j), width)
                    gap >>= 1
                _split_lanes(keys, (i,), width)
        run *= 2


@helper
def _key(bits: int) -> int:
    """Map the bits of a float to an integer in the same order, with NaNs last as in NumPy."""
    return bits ^ ((bits >> 63) & _MAGNITUDE) if bits & _MAGNITUDE <= _INFINITY else _MAGNITUDE


def _order(record: int, values: int, out: int, at_keys: int, spare: int) -> int:
    """Sort keys whose last bits hold their places, so that nothing else need move with them."""
    rows = _rows_at(record)
    shape, keys = (rows.count, rows.length), integers_at(at_keys, rows.length)
    shift = 0
    while rows.length > 1 << shift:
        shift += 1
    mask = (1 << shift) - 1
    for row in range(rows.count):
        bits, order = integers_at(values, shape)[row], floats_at(out, shape)[row]
        for i in range(len(keys)):
            keys[i] = _key(bits[i]) & ~mask | i
        _network(at_keys, len(keys))
        _break_ties(bits, keys, shift, spare)
        for i in range(len(keys)):
            order[i] = row * len(keys) + (keys[i] & mask)
    return 0


@helper
def _break_ties(bits: Integers, keys: Integers, shift: int, spare: int) -> None:
    """Sort each run of keys that differ only in their places by the bits that those replaced.

    Both fit in one key, since a workspace has under 2³¹ floats.
    """
    mask, start = (1 << shift) - 1, 0
    for stop in range(1, len(keys) + 1):
        if stop < len(keys) and keys[stop] >> shift == keys[start] >> shift:
            continue
        if stop - start > 1:
            run = integers_at(spare, stop - start)
            for i in range(len(run)):
                place = keys[start + i] & mask
                run[i] = (_key(bits[place]) & mask) << shift | place
            _network(spare, len(run))
            for i in range(len(run)):
                keys[start + i] = run[i]
        start = stop


def address_of_order() -> int:
    """Return the address of `order(record, values, out, scratch, more_scratch)`."""
    return address_of_function(_order, types.int64(*[types.int64] * 5))
