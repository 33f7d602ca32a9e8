"""The numerical factorisation S A S = L D L', front by front, and solves with it.

S equilibrates A. A pivot that would be unstable is delayed to the parent front, so the fronts'
unknowns are listed anew each time (Duff and Reid, 1983). In the real workspace, L grows from the
bottom, with the current front at its end, and the stack of contribution blocks from the top.
"""

import math
from ctypes import Structure, addressof, c_double, c_int64

import numpy as np

from talweg.methods.ldl.analysis import Analysis
from talweg.methods.ldl.front import PANEL, Pivoting, clear, eliminate, subtract_multiple, tail
from talweg.native.internals.cpython import call_python
from talweg.native.internals.numba_calls import address_of_kernel
from talweg.native.kernel import Floats, Integers, helper, kernel
from talweg.native.pointers import address_of, floats_at, integers_at, record_at
from talweg.native.vectors import copy, dot, fill, largest

THRESHOLD, MAX_THRESHOLD = 1e-6, 0.1
"""The first pivot threshold, which is Ipopt's for MUMPS, and how far it may be raised."""
ACCURATE, INACCURATE = 1e-11, 1e-8
"""The backward errors at which iterative refinement ends, and above which it has failed."""
_MAX_REFINEMENTS = 10  # As Ipopt's `max_refinement_steps`.
_RUIZ_PASSES = 2  # Of equilibration. The pivot tests need the rows only roughly balanced.
_BLAS_ROWS = 256  # Updated in one product. Strips skip most of the symmetric front's other half.

# For each front: what `Analysis.fronts` holds, and then what the factorisation has made of it.
_PIVOT_END, _ENTRY_END, _CHILDREN, _LISTED_AT, _STORED_AT, _SIZE, _SUMMED, _DONE, _FIELDS = range(9)


class Factors(Structure):
    """What kernels need of a `Factorisation`. All but the counts and `error` are addresses."""

    _fields_ = (
        ("pivoting", c_int64),
        ("error", c_double),  # the backward error of the last solve
        *((name, c_int64) for name in ("size", "entry_count", "front_count")),
        *((name, c_int64) for name in ("order", "entries", "fronts")),
        *((name, c_int64) for name in ("scaled", "vectors", "inverse", "positions")),
        *((name, c_int64) for name in ("reals", "real_count", "lists", "list_count")),
        *((name, c_int64) for name in ("factorise", "solve")),
    )


factors_at, pivoting_at = record_at(Factors), record_at(Pivoting)


class Factorisation:
    """Owns the workspace for matrices of one pattern, for one thread at a time."""

    def __init__(self, analysis: Analysis) -> None:
        self.analysis = order, entries, fronts, _, space = analysis
        size, self.pivoting = len(order), Pivoting(THRESHOLD, owner=id(self))
        self._fronts = np.zeros((len(fronts), _FIELDS), int)
        self._fronts[:, : fronts.shape[1]] = fronts
        self._arrays = np.empty(entries.shape[1]), np.empty((5, size)), np.empty((size, 2))
        self._positions = np.zeros((2, size), int)
        arrays = order, entries, self._fronts, *self._arrays, self._positions
        self.record = Factors(
            *(addressof(self.pivoting), 0.0, size, entries.shape[1], len(fronts)),
            *(array.ctypes.data for array in arrays),
            *(0, 0, 0, 0, *addresses_of_kernels()),
        )
        self.address = addressof(self.record)
        self._reserve(2 * space + (PANEL + 2) * min(size, 1000), 5 * size)

    def _reserve(self, reals: int, integers: int) -> None:
        self._reals, self._lists, record = np.empty(reals), np.empty(integers, int), self.record
        record.reals, record.real_count = self._reals.ctypes.data, reals
        record.lists, record.list_count = self._lists.ctypes.data, integers

    def __call__(self, width: int, front: memoryview, panel: memoryview) -> float:
        """Serve a kernel: update a front of this width by a panel, or for 0 grow the workspace."""
        if not width:
            self._reserve(2 * len(self._reals), 2 * len(self._lists))
            return 0.0
        F, W = (np.frombuffer(memory).reshape(-1, width) for memory in (front, panel))
        L, first = F[: len(W)], width - len(F)
        with np.errstate(all="ignore"):
            for i in range(first + len(W), width, _BLAS_ROWS):
                F[i - first : i - first + _BLAS_ROWS, i:] -= W[:, i : i + _BLAS_ROWS].T @ L[:, i:]
        return 0.0


def addresses_of_kernels() -> tuple[int, int]:
    """Return those of `factorise` and `solve`."""
    floats = np.empty(0)
    return address_of_kernel(factorise, 0, floats), address_of_kernel(solve, 0, floats, floats)


@kernel
def factorise(address: int, values: Floats) -> int:
    """Factorise the matrix with these entries, of which duplicates add up. Return 0."""
    factors = factors_at(address)
    _equilibrate(factors, values)
    while not _factorise_fronts(factors):
        call_python(pivoting_at(factors.pivoting).owner, 0, (values, values))
    return 0


@helper
def _equilibrate(factors: Factors, values: Floats) -> None:
    """Scale each row's largest entry towards 1, by the iteration of Ruiz (2001)."""
    entries = integers_at(factors.entries, (3, factors.entry_count))
    rows, columns, places = entries[0], entries[1], entries[2]
    scaled, vectors = (
        floats_at(factors.scaled, len(rows)),
        floats_at(factors.vectors, (5, factors.size)),
    )
    scales, tops, changes = vectors[0], vectors[1], vectors[2]
    fill(scales, 1.0)
    fill(tops, 0.0)
    fill(changes, 1.0)
    for done in range(_RUIZ_PASSES + 1):
        for e in range(len(rows)):
            i, j = np.uint64(rows[e]), np.uint64(columns[e])
            scaled[e] = entry = (scaled[e] if done else values[places[e]]) * changes[i] * changes[j]
            if done < _RUIZ_PASSES:
                tops[i], tops[j] = max(tops[i], abs(entry)), max(tops[j], abs(entry))
        for k in range(len(scales) if done < _RUIZ_PASSES else 0):
            changes[k] = 1 / math.sqrt(tops[k]) if tops[k] > 0 else 1.0
            scales[k], tops[k] = scales[k] * changes[k], 0.0


@helper
def _factorise_fronts(factors: Factors) -> bool:
    """Assemble and factorise each front. Return False if the workspace is too small."""
    pivoting = pivoting_at(factors.pivoting)
    fronts = integers_at(factors.fronts, (factors.front_count, _FIELDS))
    entries = integers_at(factors.entries, (3, factors.entry_count))
    scaled, lists = (
        floats_at(factors.scaled, factors.entry_count),
        integers_at(factors.lists, factors.list_count),
    )
    positions = integers_at(factors.positions, factors.size)
    waiting = integers_at(factors.positions + 8 * factors.size, factors.size)
    pivoting.negatives = pivoting.zeros = 0
    pivot = entry = listed = stored = depth = eliminated = 0
    stack = factors.real_count
    for f in range(len(fronts)):
        front = fronts[f]
        if listed + factors.size - eliminated > len(lists):
            return False
        unknowns, size = integers_at(factors.lists + 8 * listed, factors.size - eliminated), 0
        for j in range(pivot, front[_PIVOT_END]):
            size = _include(unknowns, positions, size, j)
        children = waiting[depth - front[_CHILDREN] : depth]
        for c in children:
            for i in range(fronts[c, _DONE], fronts[c, _SUMMED]):
                size = _include(unknowns, positions, size, lists[fronts[c, _LISTED_AT] + i])
        summed = size
        for e in range(entry, front[_ENTRY_END]):
            size = _include(unknowns, positions, size, entries[1, e])
        for c in children:
            for i in range(fronts[c, _SUMMED], fronts[c, _SIZE]):
                size = _include(unknowns, positions, size, lists[fronts[c, _LISTED_AT] + i])
        if stored + size * (size + max(size // 2, PANEL) + 2) > stack:
            return False

        F = floats_at(factors.reals + 8 * stored, (size, size))
        clear(F)
        for e in range(entry, front[_ENTRY_END]):
            i, j = positions[entries[0, e]], positions[entries[1, e]]
            F[np.uint64(min(i, j)), np.uint64(max(i, j))] += scaled[e]
        for c in children[::-1]:
            first, count = (
                fronts[c, _LISTED_AT] + fronts[c, _DONE],
                fronts[c, _SIZE] - fronts[c, _DONE],
            )
            stack += _extend_add(
                factors, F, factors.lists + 8 * first, count, factors.reals + 8 * stack
            )
        W = floats_at(address_of(F) + 8 * size * size, (PANEL + 2, size))
        inverse = floats_at(factors.inverse + 16 * eliminated, (summed, 2))
        done = eliminate(pivoting, F, W, unknowns, summed, inverse)

        for i in range(size - 1, done - 1, -1):
            stack -= size - i
            copy(tail(F, i, i), floats_at(factors.reals + 8 * stack, size - i))
        front[_LISTED_AT], front[_STORED_AT], front[_SIZE] = listed, stored, size
        front[_SUMMED], front[_DONE] = summed, done
        depth -= len(children)
        waiting[depth] = f
        pivot, entry, depth = front[_PIVOT_END], front[_ENTRY_END], depth + 1
        listed, stored, eliminated = listed + size, stored + done * size, eliminated + done
    pivoting.zeros += factors.size - eliminated  # A root has left them, as it does with NaN.
    return True


@helper
def _include(unknowns: Integers, positions: Integers, size: int, j: int) -> int:
    """Add unknown j to a front's list unless it is there, and return the list's size."""
    at = positions[np.uint64(j)]
    if at < size and unknowns[np.uint64(at)] == j:
        return size
    unknowns[size], positions[np.uint64(j)] = j, size
    return size + 1


@helper
def _extend_add(factors: Factors, F: Floats, listed_at: int, count: int, block_at: int) -> int:
    """Add a child's packed contribution block to F, and return the block's length."""
    unknowns, positions = (
        integers_at(listed_at, count),
        integers_at(factors.positions, factors.size),
    )
    places = integers_at(factors.vectors + 8 * factors.size, count)
    for i in range(count):
        places[i] = positions[unknowns[i]]
    block, at = floats_at(block_at, count * (count + 1) // 2), np.uint64(0)
    for i in range(count):
        for j in range(i, count):
            a, b = places[np.uint64(i)], places[np.uint64(j)]
            F[np.uint64(min(a, b)), np.uint64(max(a, b))] += block[at]
            at += np.uint64(1)
    return len(block)


@kernel
def solve(address: int, b: Floats, x: Floats) -> int:
    """Solve A x = b with iterative refinement, and return whether the solution is accurate."""
    factors = factors_at(address)
    order, vectors = (
        integers_at(factors.order, factors.size),
        floats_at(factors.vectors, (5, factors.size)),
    )
    entries = integers_at(factors.entries, (3, factors.entry_count))
    rows, columns, scaled = entries[0], entries[1], floats_at(factors.scaled, factors.entry_count)
    scales, right, solution, residual = vectors[0], vectors[1], vectors[2], vectors[3]
    for k in range(len(order)):
        residual[k] = right[k] = scales[k] * b[order[k]]
    fill(solution, 0.0)
    factors.error, size = math.inf, largest(right)
    for _ in range(_MAX_REFINEMENTS):
        _substitute(factors, residual, vectors[4])
        subtract_multiple(solution, -1.0, residual)
        copy(right, residual)
        for e in range(len(rows)):
            i, j = np.uint64(rows[e]), np.uint64(columns[e])
            residual[i] -= scaled[e] * solution[j]
            residual[j] -= scaled[e] * solution[i] if i != j else 0.0
        # As in Ipopt, a huge solution is no excuse for a large residual.
        earlier, left = factors.error, largest(residual)
        factors.error = left and left / (min(largest(solution), 1e6 * size) + size)
        if not ACCURATE < factors.error < earlier / 2:
            break
    for k in range(len(order)):
        x[order[k]] = scales[k] * solution[k]
    return int(factors.error <= INACCURATE)


@helper
def _substitute(factors: Factors, x: Floats, local: Floats) -> None:
    """Replace x by (L D L')⁻¹ x. `local` holds the part of it that belongs to one front."""
    fronts = integers_at(factors.fronts, (factors.front_count, _FIELDS))
    inverse, k, count = floats_at(factors.inverse, (factors.size, 2)), 0, len(fronts)
    for visit in range(2 * count):
        f = visit if visit < count else 2 * count - 1 - visit
        size, done = fronts[f, _SIZE], fronts[f, _DONE]
        unknowns = integers_at(factors.lists + 8 * fronts[f, _LISTED_AT], size)
        L = floats_at(factors.reals + 8 * fronts[f, _STORED_AT], (done, size))
        part = floats_at(address_of(local), (1, size))
        for i in range(size):
            local[i] = x[np.uint64(unknowns[i])]
        if visit < count:
            for p in range(done):
                if local[p] != 0:
                    subtract_multiple(tail(part, 0, p + 1), local[p], tail(L, p, p + 1))
            from_left = 0.0
            for p in range(done):
                own, coupling = local[p], inverse[k + p, 1]
                from_right = coupling * local[p + 1] if coupling != 0 else 0.0
                local[p], from_left = (
                    inverse[k + p, 0] * own + from_left + from_right,
                    coupling * own,
                )
            k += done
        else:
            for p in range(done - 1, -1, -1):
                local[p] -= dot(tail(part, 0, p + 1), tail(L, p, p + 1))
        for i in range(size if visit < count else done):
            x[np.uint64(unknowns[i])] = local[i]
