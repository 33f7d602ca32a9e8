"""Loop fusion: lowers a graph to fused elementwise loops, scalar blocks and library calls.

Scheduling is as soon as possible: each node joins the statement of lowest level that can compute
it. A result stays in a virtual register, and is stored only if another statement needs it.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from talweg.graph import linalg
from talweg.graph.movement import (
    ASSEMBLE,
    INDEX,
    LARGEST,
    SCATTER,
    TAKE,
    VIEW,
    Place,
    spread,
    strides_of,
)
from talweg.graph.node import CONSTANT, INPUT, LITERAL, OUTPUT, Node, Op, Shape, ancestors
from talweg.graph.sorting import ORDER, SORTED
from talweg.graph.unrolled import UNROLLED
from talweg.native.instructions import ARITHMETIC, FIELDS, FLOAT, NEUTRAL, OPCODES
from talweg.native.internals.numpy_ufuncs import ufunc_loop
from talweg.native.statements import Buffer, Loop, Region, Scalars, Statement
from talweg.native.tables import MAX_COMPILED, MAX_REGISTERS, Frame

_COSTS = {"divide": 4, "sqrt": 6, "exp": 20, "expm1": 20, "log": 30, "log1p": 35, "tanh": 30}
_COSTS |= {"sin": 35, "cos": 35, "gather": 10, "scatter": 15}
_UFUNC_COST = 200  # Nominal, in simple instructions, for an operation that NumPy's loop computes.
_GATHERS = (TAKE, SORTED)
_LONG_LOOP = MAX_REGISTERS // 2
_LONG_ARRAY = 256  # Beyond so many elements, a store that would stall gets its own loop.


class FusionPlan:
    """The statements that compute `outputs` from `inputs`, and what they need in the frame.

    Both map nodes to buffers. `first_free` and `first_word` are the first float of the
    workspace and the first word of the frame that the plan may take for itself. An operation that
    cannot be fused is added by its lowering rule: `rules[op](plan, node, *operands)`.
    """

    def __init__(
        self,
        outputs: Sequence[tuple[Node, Buffer]],
        inputs: Callable[[Node], Buffer],
        first_free: int,
        first_word: int,
        dtype: np.dtype,
        rules: Mapping[Op, Callable[..., None]],
    ) -> None:
        self.subprograms: list[Any] = []
        """The programs of subgraphs, which its statements run."""
        self.results: dict[Node, tuple[list[Region], int]] = {}
        """For a node with several results: where they are, and from which level."""
        self.statements: list[Statement] = []
        self.work_size = first_free
        self.constants: dict[int, float] = {}
        self.words: list[int] = []
        self.kept: list[np.ndarray] = []
        """Arrays whose addresses are among the `words`."""
        self._first_word = first_word
        self._inputs, self._rules = inputs, rules
        self.dtype = dtype
        self._targets = _direct_targets(outputs)
        self._ready: dict[Node, int] = {}  # The first level that can read a node from memory.
        self._regions: dict[Node, Region] = {}
        self._slots: dict[Node, int] = {}
        self._producers: dict[Node, Loop] = {}  # The loop that has a node in a register.
        self._open: dict[tuple[int, Shape], Loop] = {}
        self._blocks: dict[int, Scalars] = {}
        self._scalars: set[Node] = set()  # Results that their own block can use at once.
        self.ufuncs: dict[Op, int] = {}
        """The word of the frame that holds each one's loop."""
        self._same: dict[Node, Node] = {}

        nodes = ancestors(node for node, _ in outputs)
        self._narrow = set() if dtype == FLOAT else _may_be_rounded(nodes)
        for node in nodes:
            self._add(node)
        for node, buffer in outputs:
            if node not in self._regions or self._regions[node].buffer is not buffer:
                self._write(self._same.get(node, node), Region(buffer, 0, strides_of(node.shape)))
        self.statements.sort(key=lambda statement: statement.level)

    def _add(self, node: Node) -> None:
        op, operands = node.op, node.operands
        if self._same:
            operands = tuple([self._same.get(operand, operand) for operand in operands])
        if op.has_value_operand:
            self._same[node] = operands[-1]
        elif op.elementwise and node.size == 1:
            self._add_scalar(node, operands)
        elif op in _GATHERS and node.size == 1:
            self._add_pick(node, *operands)
        elif op.elementwise or op in _GATHERS:
            self._add_to_loop(node, operands)
        elif op in (INPUT, CONSTANT, LITERAL):
            self._ready[node] = 0
        elif op is VIEW:
            self._add_view(node, operands[0])
        elif op in (ASSEMBLE, LARGEST):
            self._add_assembly(node, operands)
        elif op is SCATTER:
            loop = self._loop_for(operands, operands[0].shape)
            values, indices = (self._register(loop, operand) for operand in operands)
            buffer = self.result(node, loop.level + 1)
            buffer.filling, buffer.written_once = 0.0, False
            self._emit(loop, "scatter", values, loop.use(Region(buffer), "add"), indices)
        elif op is OUTPUT:
            regions, level = self.results[operands[0]]
            self.locate(node, regions[node.detail], level)
        elif op is UNROLLED:
            self._add_listing(node, operands[0])
        else:
            self._rules[op](self, node, *operands)

    # Scalars

    def _add_scalar(self, node: Node, operands: tuple[Node, ...]) -> None:
        level, fields = 0, [0, 0, 0]
        for i, operand in enumerate(operands):
            fields[i] = self._slots.get(operand) or self._slot(operand)
            level = max(level, self._ready[operand] - (operand in self._scalars))
        key, word = self._instruction(node.op)
        slot = self._define(node, level)
        self._block(level).code.append((OPCODES[key], slot, *fields, word))

    def _add_pick(self, node: Node, table: Node, index: Node) -> None:
        ((buffer, offset, _), level), position = self.contiguous(table), self._slot(index)
        level = max(level, self._ready[index] - (index in self._scalars))
        self._block(level).use(Region(buffer))
        fields = self._define(node, level), buffer.base, self.pin(buffer) + offset, position, 0
        self._block(level).code.append((OPCODES["pick"], *fields))

    def _add_listing(self, node: Node, inputs: Node) -> None:
        """Add the straight-line code of an unrolled loop (see `graph.unrolled`)."""
        listing, registers = node.detail, Buffer(node.size)
        first, (region, level) = self.pin(registers), self.copy(inputs, registers)
        code = np.zeros((len(listing.kinds), FIELDS), np.int32)
        code[:, 1] = np.arange(inputs.size, node.size) + first
        code[:, 2:5] = listing.operands + first
        for kind, op in enumerate(listing.ops):
            rows = listing.kinds == kind
            key, word = ("maximum", 0) if op.has_value_operand else self._instruction(op)
            code[rows, 0], code[rows, 5] = OPCODES[key], word
            if op.has_value_operand:  # Its value is the larger of its last operand and itself.
                code[rows, 2] = code[rows, 3] = code[rows, 2 + len(op.rules)]
        if len(code) > MAX_COMPILED:
            block = Scalars(level, table=code)
        else:
            block = Scalars(level, code=list(zip(*code.T.tolist())))
        block.use(Region(region.buffer), "add")
        self.call(node, block, registers)

    def _define(self, node: Node, level: int) -> int:
        self._scalars.add(node)
        self._ready[node] = level + 1
        self._slots[node] = self.work_size
        self.work_size += 1
        return self.work_size - 1

    def _block(self, level: int) -> Scalars:
        if level not in self._blocks:
            self._blocks[level] = Scalars(level)
            self.statements.append(self._blocks[level])
        return self._blocks[level]

    def _slot(self, node: Node) -> int:
        """Return the float of the workspace that holds a single number."""
        if node in self._slots:
            return self._slots[node]
        region = self.region(node)
        buffer, level = region.buffer, self._ready[node]
        if buffer.writers:
            self._block(level).use(Region(buffer))
        element = self.pin(buffer) + region.offset
        if buffer.base == Frame.WORK and buffer.dtype == FLOAT:
            self._slots[node] = element
        else:
            fetch, slot = OPCODES["fetch", buffer.dtype], self._define(node, level)
            self._block(level).code.append((fetch, slot, buffer.base, element, 0, 0))
        return self._slots[node]

    # Loops

    def _add_to_loop(self, node: Node, operands: tuple[Node, ...]) -> None:
        if node.op in _GATHERS:
            table, level = self.contiguous(operands[0])
            loop = self._loop_for(operands[1:], node.shape, level)
            key, word = "gather", 0
            access = loop.use(Region(table.buffer, table.offset))
            fields = [access, self._register(loop, operands[1])]
        else:
            loop = self._loop_for(operands, node.shape)
            key, word = self._instruction(node.op)
            fields = [self._register(loop, operand) for operand in operands]
        loop.registers[node] = len(loop.registers)
        self._emit(loop, key, loop.registers[node], *fields, *[0] * (3 - len(fields)), word)
        self._producers[node], self._ready[node] = loop, loop.level + 1

    def _loop_for(self, operands: Sequence[Node], shape: Shape, level: int = 0) -> Loop:
        """Return the earliest loop over `shape` that can have these operands and has room."""
        level = max(level, 1)  # After the scalars that need no loop, so that they split none.
        for operand in operands:
            fuses = operand in self._producers and operand.shape == shape
            level = max(level, self._producers[operand].level if fuses else self._ready[operand])
        loop = self._open.get((level, shape))
        if loop is None or len(loop.code) > _LONG_LOOP:
            loop = self._open[level, shape] = Loop(level, shape=shape)
            self.statements.append(loop)
        return loop

    def _register(self, loop: Loop, node: Node) -> int:
        """Return the register that holds `node` in a loop, emitting a load if there is none."""
        if node not in loop.registers:
            buffer, offset, strides = self.region(node)
            access = loop.use(Region(buffer, offset, spread(strides or (), loop.shape).strides))
            loop.registers[node] = len(loop.registers)
            self._emit(loop, "load", loop.registers[node], access)
        return loop.registers[node]

    def _emit(self, loop: Loop, key: Any, *fields: int) -> None:
        loop.code.append((key, *fields))
        loop.cost += _UFUNC_COST if isinstance(key, tuple) else _COSTS.get(key, 1)

    def _instruction(self, op: Op) -> tuple[Any, int]:
        """Return the key of the instruction for `op`, and the word of the frame that it needs."""
        if op.name in ARITHMETIC:
            return op.name, 0
        signature, addresses = ufunc_loop(op)
        if op not in self.ufuncs:
            self.ufuncs[op] = self._first_word + len(self.words)
            self.words += addresses
        return ("ufunc", signature), self.ufuncs[op]

    # Memory

    def _add_view(self, node: Node, operand: Node) -> None:
        source, self._ready[node] = self.contiguous(operand, floats=False)
        self._regions[node] = Region(source.buffer, source.offset + node.detail[0], node.detail[1])

    def _add_assembly(self, node: Node, parts: tuple[Node, ...]) -> None:
        mode = "max" if node.op is LARGEST else "add"
        buffer = self.result(node, 0)
        buffer.written_once = _is_partition(node.size, parts, node.detail)
        if not buffer.written_once:
            buffer.filling = NEUTRAL[mode]
        for part, place in zip(parts, node.detail):
            stretch = self._targets.get(part)
            if (
                stretch
                and self.region(part).buffer is stretch
                and buffer is self._targets.get(node)
            ):
                level = self._ready[part] - 1  # It has been computed in its place.
                buffer.writers += stretch.writers
            else:
                level = self._write(part, Region(buffer, *place), mode)
            self._ready[node] = max(self._ready[node], level + 1)

    def _write(self, node: Node, region: Region, mode: str = "set") -> int:
        """Have `node` written into `region`, and return the level at which that happens."""
        if node.size == 1 and node not in self._producers:
            slot = self._slot(node)
            block = self._block(self._ready[node] - (node in self._scalars))
            buffer = region.buffer
            if block not in buffer.writers[-1:]:
                block.use(Region(buffer), "add")
            opcode = OPCODES["put", buffer.dtype, "set" if buffer.written_once else mode]
            block.code.append((opcode, slot, buffer.base, self.pin(buffer) + region.offset, 0, 0))
            return block.level
        loop = self._producers.get(node)
        is_first_copy = region is self._regions.get(node)  # Which only its own loop can make.
        if loop is not None and node.size > _LONG_ARRAY and _would_stall(loop, region):
            loop = self._loop_for([], node.shape, loop.level + 1)
        elif loop is None or (len(loop.code) >= MAX_REGISTERS and not is_first_copy):
            loop = self._loop_for([node], node.shape)
        self._emit(loop, "store", self._register(loop, node), loop.use(region, mode))
        return loop.level

    def result(self, node: Node, ready: int) -> Buffer:
        """Return a buffer for `node`: the one that the caller wants it in, if there is one."""
        buffer = self._targets.get(node)
        if buffer is None or (buffer.dtype != FLOAT and node not in self._narrow):
            buffer = Buffer(node.size, dtype=self.dtype if node in self._narrow else FLOAT)
        self.locate(node, Region(buffer, 0, strides_of(node.shape)), ready)
        return buffer

    def region(self, node: Node) -> Region:
        """Return where `node` can be read, spilling it to memory if it was in a register."""
        if node in self._regions:
            return self._regions[node]
        strides = strides_of(node.shape)
        if node in self._producers:
            self.result(node, self._ready[node])
            self._write(node, self._regions[node])
            return self._regions[node]
        if node.op is INPUT:
            buffer = self._inputs(node)
        elif node.op is LITERAL:
            buffer = self.literal(node.graph.literals[node.detail])
        elif node.op is CONSTANT:
            buffer, strides = Buffer(1), (0,) * node.ndim
            self.constants[self.pin(buffer)] = node.detail
        else:
            block = self._blocks[self._ready[node] - 1]
            buffer = Buffer(1, start=self._slots[node], writers=[block])
        self._regions[node] = Region(buffer, 0, strides)
        return self._regions[node]

    def contiguous(self, node: Node, floats: bool = True) -> tuple[Region, int]:
        """Return `node` in C order, and the first level that can read it there."""
        region = self.region(node)
        has_type = not floats or region.buffer.dtype == FLOAT
        if region.strides == strides_of(node.shape) and has_type:
            return region, self._ready[node]
        return self.copy(node, Buffer(node.size))

    def copy(self, node: Node, buffer: Buffer) -> tuple[Region, int]:
        region = Region(buffer, 0, strides_of(node.shape))
        return region, self._write(node, region) + 1

    def pack(self, nodes: Sequence[Node], spare: int = 0) -> tuple[Buffer, int]:
        """Copy `nodes` end to end into a new buffer. Returns it, and the first level to read it."""
        buffer, offset, level = Buffer(max(1, sum(node.size for node in nodes) + spare)), 0, 0
        for node in nodes:
            region = Region(buffer, offset, strides_of(node.shape))
            offset, level = offset + node.size, max(level, self._write(node, region) + 1)
        return buffer, level

    def ready(self, node: Node) -> int:
        return self._ready[node]

    def call(self, node: Node, routine: Statement, result: Buffer) -> None:
        """Add a statement that leaves `node` in `result`."""
        self.statements.append(routine)
        self.locate(node, Region(result, 0, strides_of(node.shape)), routine.level + 1)

    def locate(self, node: Node, region: Region, ready: int) -> None:
        """Note that `node` can be read in `region` from level `ready` on."""
        self._regions[node], self._ready[node] = region, ready

    def literal(self, array: np.ndarray) -> Buffer:
        self.kept.append(array)
        self.words.append(array.ctypes.data)
        return Buffer(array.size, self._first_word + len(self.words) - 1, 0, array.dtype)

    def pin(self, buffer: Buffer) -> int:
        """Return where a buffer starts, allocating it in the workspace if it has no place yet."""
        if buffer.start is None:
            per_float = FLOAT.itemsize // buffer.dtype.itemsize
            self.work_size += -self.work_size % 8 if buffer.size >= 8 else 0
            buffer.start = self.work_size * per_float
            self.work_size += -(-buffer.size // per_float)
        return buffer.start


def _would_stall(loop: Loop, region: Region) -> bool:
    """Whether a loop already adds to places just beside these, as a stencil's gradient does.

    Store-to-load forwarding fails for a vector load that straddles a store still in flight. A sum
    of all elements is safe, since it stays in a register.
    """
    is_total = not any(region.strides or ())
    return not (region.buffer.written_once or is_total) and any(
        other.buffer is region.buffer and 0 < abs(other.offset - region.offset) < 64
        for other, _ in loop.uses
    )


def _direct_targets(outputs: Sequence[tuple[Node, Buffer]]) -> dict[Node, Buffer]:
    """Return the arrays that can be computed right where the caller wants them.

    Those are the outputs, and products that are contiguous parts of one, as a layer's gradient is.
    """
    targets = {node: buffer for node, buffer in outputs if buffer.base != Frame.WORK}
    for node, buffer in list(targets.items()):
        if node.op is ASSEMBLE and _is_partition(node.size, node.operands, node.detail):
            for part, (offset, strides) in zip(node.operands, node.detail):
                whole = part.operands[0] if part.op is VIEW and part.detail == (0, (1,)) else part
                if (
                    whole.op is linalg.MATMUL
                    and whole.size == part.size
                    and strides == strides_of(part.shape)
                    and whole not in targets
                ):
                    targets[whole] = targets[part] = Buffer(
                        part.size, buffer.base, offset, buffer.dtype
                    )
    return targets


def _may_be_rounded(nodes: list[Node]) -> set[Node]:
    """Return the large active results that may be stored as float32: not those compared exactly."""
    rounded, exact = set[Node](), set[Node]()
    for node in nodes:
        is_variable = node.op is INPUT and node.detail in ("x", "v")
        if is_variable or not rounded.isdisjoint(node.operands):
            rounded.add(node)
        if node.op in (INDEX, LARGEST, ORDER):
            exact.update([node, *node.operands])
    return {node for node in rounded - exact if node.size > 16 and node.op is not SCATTER}


def _is_partition(size: int, parts: Sequence[Node], places: Sequence[Place]) -> bool:
    """Whether the parts cover each of `size` elements just once, or are a single reduction."""
    shapes = [[n if s else 1 for n, s in zip(p.shape, at.strides)] for p, at in zip(parts, places)]
    if sum(map(math.prod, shapes)) != size:
        return False
    if len(parts) == 1 and places[0].strides == strides_of(tuple(shapes[0])):
        return True
    if sum(part.size for part in parts) != size:
        return False
    reached = np.zeros(size, bool)
    for shape, (offset, strides) in zip(shapes, places):
        np.ndarray(shape, bool, reached, offset, strides)[...] = True
    return bool(reached.all())
