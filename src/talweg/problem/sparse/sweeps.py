"""The entries of a sparse Jacobian, by a reverse sweep from each output over what it can reach.

The sweeps run on a `Linearisation`. A row costs as much as its own subgraph, so dense rows and
columns need no care, and no colouring.
"""

from ctypes import Structure, addressof, c_int64

import numpy as np

from talweg.graph.linearisation import Linearisation
from talweg.graph.node import Unsupported
from talweg.native.kernel import Floats, Integers, helper, kernel
from talweg.native.pointers import integers_at, record_at

MAX_VISITS = 200_000_000
"""The most vertices and entries in all sweeps together, which then take 1.6 GB."""
MAX_WORK = 2e10
"""The most edges that they may follow, in about half a minute."""

_UNSEEN, _DEAD = -1, -2


class Schedule(Structure):
    """What a kernel needs of `Sweeps`. All but the counts are addresses."""

    _fields_ = (
        *((name, c_int64) for name in "vertex_count edge_count row_count is_lower".split()),
        *((name, c_int64) for name in "starts sources places ends visits".split()),
    )


schedule_at = record_at(Schedule)


class Sweeps:
    """The `rows` and `columns` of a Jacobian by n variables, or of its lower triangle."""

    def __init__(self, linearisation: Linearisation, n: int, is_lower: bool = False) -> None:
        _, (targets, *rest), outputs, count = linearisation
        order = np.argsort(targets, kind="stable")
        starts = np.concatenate([[0], np.cumsum(np.bincount(targets, minlength=count))])
        edges = np.column_stack([part[order] for part in rest])
        ends, marks = np.zeros((len(outputs) + 1, 2), int), np.empty((4, count), int)
        marks[0], done, visits = _UNSEEN, 0, np.empty(4 * (count + n), int)
        work = np.zeros(1)
        while True:
            done = _plan(starts, edges, outputs, n, is_lower, marks, ends, visits, done, work)
            if done == len(outputs):
                break
            if len(visits) > MAX_VISITS or work[0] > MAX_WORK:
                raise Unsupported("its derivatives are too dense")
            visits = np.concatenate([visits, np.empty_like(visits)])
        visits = visits[: ends[-1, 1]].copy()
        self.rows = np.repeat(np.arange(len(outputs)), ends[1:, 1] - ends[1:, 0])
        self.columns = visits[visits < n]
        numbers, local = np.full(count, -1), np.empty((2, len(edges)), int)
        numbers[:n], local_starts = np.arange(n), np.zeros(count + 1, int)
        count = _renumber(starts, edges, n, visits, numbers, local_starts, local)
        sources, places = local[:, : local_starts[count]].copy()
        self._arrays = local_starts[: count + 1].copy(), sources, places, ends, visits
        addresses = (array.ctypes.data for array in self._arrays)
        self.record = Schedule(count, len(sources), len(outputs), is_lower, *addresses)
        self.address = addressof(self.record)


@kernel
def _plan(
    starts: Integers,
    edges: Integers,
    outputs: Integers,
    n: int,
    is_lower: bool,
    marks: Integers,
    ends: Integers,
    visits: Integers,
    first: int,
    work: Floats,
) -> int:
    """List for each row, from the `first`, the vertices in topological order and then the columns.

    Return how many rows are done, which is fewer than all if `visits` is full. The search is depth
    first. A vertex from which no variable can be reached is left out, once and for all.
    """
    seen, path, next_edge, found = marks[0], marks[1], marks[2], marks[3]
    for row in range(first, len(outputs)):
        begin = at = ends[row, 1]
        if begin + len(seen) > len(visits) or work[0] > MAX_WORK:
            return row
        depth, columns, path[0], next_edge[0] = 0, 0, outputs[row], starts[outputs[row]]
        while depth >= 0:
            vertex, edge = path[depth], next_edge[depth]
            last = starts[vertex + 1]
            while edge < last:
                source = edges[edge, 0]
                if seen[source] != row and seen[source] != _DEAD:
                    seen[source] = row
                    if source >= n:
                        break
                    if source <= row or not is_lower:
                        found[columns], columns = source, columns + 1
                edge += 1
            if edge < last:
                next_edge[depth], depth = edge + 1, depth + 1
                path[depth], next_edge[depth] = edges[edge, 0], starts[edges[edge, 0]]
                continue
            depth, seen[vertex] = depth - 1, _DEAD
            work[0] += last - starts[vertex]
            for edge in range(starts[vertex], last):
                if seen[edges[edge, 0]] != _DEAD:
                    seen[vertex], visits[at], at = row, vertex, at + 1
                    break
        for k in range((at - begin) // 2):
            visits[begin + k], visits[at - 1 - k] = visits[at - 1 - k], visits[begin + k]
        at = at if columns else begin
        for k in range(columns):
            visits[at + k] = found[k]
        ends[row + 1, 0], ends[row + 1, 1] = at, at + columns
    return len(outputs)


@kernel
def _renumber(
    starts: Integers,
    edges: Integers,
    n: int,
    visits: Integers,
    numbers: Integers,
    new_starts: Integers,
    new_edges: Integers,
) -> int:
    """Number the visited vertices in the order of their first visits, and return their count.

    Those of one row then lie together in memory, which is what a sweep waits for.
    """
    count = n
    for vertex in visits:
        if numbers[vertex] < 0:
            numbers[vertex], count = count, count + 1
    done, at = n, 0
    for k in range(len(visits)):
        vertex, visits[k] = visits[k], numbers[visits[k]]
        if visits[k] == done:
            for edge in range(starts[vertex], starts[vertex + 1]):
                if numbers[edges[edge, 0]] >= 0:
                    new_edges[0, at], new_edges[1, at] = numbers[edges[edge, 0]], edges[edge, 1]
                    at += 1
            done += 1
            new_starts[done] = at
    return count


@helper
def gather(schedule: Schedule, weights: Floats, of_edges: Floats) -> bool:
    """Give each edge its weight, and return whether any has changed."""
    places, changes = integers_at(schedule.places, schedule.edge_count), 0
    for e in range(len(places)):
        weight = weights[np.uint64(places[e])]
        changes += weight != of_edges[e]
        of_edges[e] = weight
    return changes > 0


@helper
def sweep(schedule: Schedule, weights: Floats, adjoints: Floats, entries: Floats) -> None:
    """Set the `entries`, given the edges' `weights`. `adjoints` has one for each vertex.

    As in the graph's chain rule, zero times anything is zero.
    """
    starts = integers_at(schedule.starts, schedule.vertex_count + 1)
    sources = integers_at(schedule.sources, schedule.edge_count)
    ends = integers_at(schedule.ends, (schedule.row_count + 1, 2))
    visits, at = integers_at(schedule.visits, ends[schedule.row_count, 1]), 0
    for row in range(schedule.row_count):
        begin, middle, end = ends[row, 1], ends[row + 1, 0], ends[row + 1, 1]
        if schedule.is_lower:
            adjoints[row] = 0.0  # Earlier rows have left their upper triangle here.
        if begin < middle:
            adjoints[visits[begin]] = 1.0
        for k in range(begin, middle):
            vertex = np.uint64(visits[np.uint64(k)])
            adjoint, adjoints[vertex] = adjoints[vertex], 0.0
            if adjoint != 0:
                for e in range(starts[vertex], starts[vertex + np.uint64(1)]):
                    weight, source = weights[np.uint64(e)], np.uint64(sources[np.uint64(e)])
                    adjoints[source] += adjoint * weight if weight != 0 else 0.0
        for k in range(middle, end):
            column = np.uint64(visits[np.uint64(k)])
            entries[np.uint64(at)], adjoints[column], at = adjoints[column], 0.0, at + 1
