"""The intermediate representation that a graph is lowered to: statements and their buffers."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from talweg.graph.node import Node, Shape
from talweg.native.instructions import FLOAT
from talweg.native.tables import Kind


@dataclass(eq=False, slots=True)
class Buffer:
    """`size` elements, `start` elements past word `base` of the frame."""

    size: int
    base: int = 0
    start: int | None = None
    """None until it is given a place in the workspace."""
    dtype: np.dtype = FLOAT
    filling: float | None = None
    """Its initial value, if its first writer cannot simply overwrite it."""
    written_once: bool = True
    """Whether no two writers share an element, and together they cover it."""
    writers: list["Statement"] = field(default_factory=list)


class Region(NamedTuple):
    """An array in a buffer. Without `strides`, its elements may lie anywhere in it."""

    buffer: Buffer
    offset: int = 0
    strides: Shape | None = None


class Use(NamedTuple):
    """How a statement uses a region: it may "read" or "set" it, "add" to it or "max" into it."""

    region: Region
    mode: str = "read"


@dataclass(eq=False, slots=True)
class Statement:
    """A unit of scheduling. It depends only on lower levels, and earlier ones of its `level`."""

    level: int
    uses: list[Use] = field(default_factory=list)

    def use(self, region: Region, mode: str = "read") -> int:
        self.uses.append(Use(region, mode))
        if mode != "read" and self not in region.buffer.writers[-1:]:
            region.buffer.writers.append(self)
        return len(self.uses) - 1


@dataclass(eq=False, slots=True)
class Scalars(Statement):
    """Straight-line scalar code, whose registers are the floats of the workspace."""

    code: list[tuple[int, ...]] = field(default_factory=list)
    table: np.ndarray | None = None
    """Instead of `code`, for a block so long that it will never be compiled."""


@dataclass(eq=False, slots=True)
class Loop(Statement):
    """Elementwise code over `shape`.

    Its instructions have keys for opcodes. Loads and stores are plain "load" and "store" until
    the axis to vectorise is chosen.
    """

    shape: Shape = ()
    code: list[tuple[Any, ...]] = field(default_factory=list)
    registers: dict[Node, int] = field(default_factory=dict)
    cost: int = 0
    """Of one element, in simple instructions."""


@dataclass(eq=False, slots=True)
class Routine(Statement):
    """A call of BLAS, LAPACK or a kernel of ours, whose arguments are the regions in `uses`."""

    address: int = 0
    kind: Kind = field(default=Kind.ROUTINE, kw_only=True)
    is_threaded: bool = field(default=False, kw_only=True)
    """Whether it shares its work with the pool."""
    cost: int = 0
    repeats: int = 1
    stride: int = 0
    """How far the result moves on from one repeat to the next."""
