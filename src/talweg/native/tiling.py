"""Loop tiling: groups large loops, which then go through their rows a block at a time.

Loops share a group when each row of one depends only on the same row of the others. The data then
pass through the cache once for value and gradient, intermediate arrays contract to one block, and
threads can take different chunks of rows. Blocks and chunks depend on shapes alone, so the result
does not depend on the number of threads.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field

from talweg.graph.node import Shape
from talweg.native.lanes import WIDTH
from talweg.native.statements import Buffer, Loop, Region, Scalars, Statement

_LARGE = 100_000  # Simple instructions on single elements, of which 25 take a nanosecond.
_WORTH_THREADS = 800_000  # About 30 µs, to repay the handing of work to the pool.
_FEWEST_ROWS = 64
_BLOCK_BYTES = 1 << 17
_MOST_CHUNKS = 64  # Two for each thread of the largest pool.
_LONG_RUN = 512
"""The fewest rows in a block of a matrix in Fortran order. Memory is slow in shorter runs."""


@dataclass(eq=False)
class LoopGroup:
    """Statements that run in order on each block of `rows`. With one row, they are not tiled."""

    rows: int = 1
    statements: list[Statement] = field(default_factory=list)
    block: int = 1
    chunk: int = 1
    waves: int = 1
    local: set[Buffer] = field(default_factory=set)
    """Intermediates of which each thread keeps only one block."""

    @property
    def chunks(self) -> int:
        return -(-self.rows // self.chunk)

    def axis(self, loop: Statement) -> int:
        assert isinstance(loop, Loop)
        return loop.shape.index(self.rows)

    def is_shared(self, loop: Statement, region: Region) -> bool:
        """Whether all rows write to the same elements, so that each chunk needs its own."""
        return region.strides is None or region.strides[self.axis(loop)] == 0


def form_groups(statements: list[Statement]) -> list[LoopGroup]:
    """Partition `statements` into groups, in an order that respects their dependencies."""
    loops = [statement for statement in statements if isinstance(statement, Loop)]
    lengths = {max(loop.shape) for loop in loops if _work(loop) >= _LARGE}
    lengths = {length for length in lengths if length >= _FEWEST_ROWS}
    if not lengths:
        return [LoopGroup(statements=statements)]
    rows = dict.fromkeys(statements, 1) | {
        loop: max(lengths.intersection(loop.shape), default=1) for loop in loops
    }
    by_row: dict[tuple[Statement, Buffer], bool] = defaultdict(lambda: True)
    for statement in statements:
        for region, _ in statement.uses:
            by_row[statement, region.buffer] &= _is_by_row(statement, region, rows[statement])

    # In each phase, the small statements run first and then a group for each number of rows.
    phases: dict[Statement, int] = {}
    groups: dict[tuple[int, int], LoopGroup] = {}
    scalars_phase = 0  # Scalar blocks hand each other registers, which are not among their uses.
    for statement in statements:
        phase = scalars_phase if isinstance(statement, Scalars) else 0
        for (buffer, *_), mode in statement.uses:
            depends = mode == "read" or not isinstance(statement, Loop)
            for writer in buffer.writers if depends else ():
                if writer in phases:
                    together = by_row[statement, buffer] and by_row[writer, buffer]
                    waits = rows[writer] > 1 and not (together and rows[writer] == rows[statement])
                    phase = max(phase, phases[writer] + waits)
        phases[statement] = phase
        scalars_phase = phase if isinstance(statement, Scalars) else scalars_phase
        group = groups.setdefault((phase, rows[statement]), LoopGroup(rows[statement]))
        group.statements.append(statement)

    users: dict[Buffer, set[tuple[int, int] | None]] = defaultdict(set)
    for statement in statements:
        for (buffer, *_), _ in statement.uses:
            place = phases[statement], rows[statement]
            users[buffer].add(place if by_row[statement, buffer] else None)
    for buffer, (key, *others) in users.items():
        if key is not None and not others and buffer.start is None:
            groups[key].local.add(buffer)
    for group in groups.values():
        if group.rows > 1:
            _choose_tiles(group)
    return [groups[key] for key in sorted(groups)]


def _work(statement: Statement) -> int:
    return math.prod(statement.shape) * statement.cost if isinstance(statement, Loop) else 0


def _reach(region: Region, shape: Shape, axis: int) -> tuple[int, int]:
    """Return the lowest and the highest element of the first row of a region."""
    spans = [s * (n - 1) for i, (s, n) in enumerate(zip(region.strides or (), shape)) if i != axis]
    lowest = region.offset + sum(span for span in spans if span < 0)
    return lowest, lowest + sum(map(abs, spans))


def _is_by_row(statement: Statement, region: Region, rows: int) -> bool:
    """Whether row i of a statement touches only part i of a buffer cut into `rows` parts."""
    if rows == 1 or not isinstance(statement, Loop) or region.strides is None:
        return False
    axis = statement.shape.index(rows)
    stride = region.strides[axis]
    lowest, highest = _reach(region, statement.shape, axis)
    return stride * rows == region.buffer.size and lowest >= 0 and highest < stride


def _choose_tiles(group: LoopGroup) -> None:
    """Choose the sizes of blocks and chunks, and the waves that prevent write conflicts."""
    row_bytes: dict[Buffer, int] = defaultdict(int)
    shared_size, by_columns = 1, False
    written: dict[Buffer, list[tuple[int, int, int]]] = defaultdict(list)
    for loop in group.statements:
        assert isinstance(loop, Loop)
        for region, mode in loop.uses:
            buffer, _, strides = region
            size = buffer.size
            if strides:
                size = math.prod(n for n, s in zip(loop.shape, strides) if s)
            if group.is_shared(loop, region):
                shared_size += size if mode != "read" else 0
                continue
            by_columns |= size > 4 * group.rows and abs((strides or ())[group.axis(loop)]) <= 2
            row_bytes[buffer] = max(row_bytes[buffer], size // group.rows * buffer.dtype.itemsize)
            if mode != "read" and not buffer.written_once and strides:
                axis = group.axis(loop)
                written[buffer].append((strides[axis], *_reach(region, loop.shape, axis)))

    work = sum(map(_work, group.statements))
    chunks = min(_MOST_CHUNKS, 4 * work // _WORTH_THREADS, max(2, work // (64 * shared_size)))
    chunks = 1 if work < _WORTH_THREADS else chunks - chunks % 2
    if by_columns and chunks > 2:
        chunks = max(2, min(chunks, group.rows // _LONG_RUN // 2 * 2))
    chunk = -(-group.rows // chunks)
    blocks = -(-chunk * max(1, sum(row_bytes.values())) // _BLOCK_BYTES)
    if by_columns:
        blocks = min(blocks, max(1, chunk // _LONG_RUN))
    group.block = -(-chunk // (blocks * WIDTH)) * WIDTH
    group.chunk = -(-chunk // WIDTH) * WIDTH
    for writes in written.values():
        strides, lowest, highest = zip(*writes)
        overhang = (max(highest) - min(lowest)) // abs(strides[0])  # In rows.
        if len(set(strides)) > 1 or overhang >= group.chunk:
            group.waves = group.chunks
        elif overhang:  # Only neighbouring chunks touch the same elements.
            group.waves = min(max(group.waves, 2), group.chunks)
