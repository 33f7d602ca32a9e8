"""The C structs that describe a program to the runtime.

A program is a sequence of stages, each a sequence of steps. A step is a block of scalar code, a
loop, a fill or a routine. None holds an address of data: those come from a frame, an array of
64-bit words, so one program serves any number of solves at once.
"""

from ctypes import Structure, c_double, c_int64
from enum import IntEnum

MAX_AXES = 8
"""Of a loop, after coalescing."""

MAX_REGISTERS = 400
"""Virtual registers of a loop. It has at most twice as many accesses."""

MAX_COMPILED = 2400
"""Weighted instructions of a program. Compiling more would keep Ctrl-C waiting, and gain little."""


class Frame(IntEnum):
    """The first words of a frame. The addresses of data follow them."""

    WORK = 0  # the workspace, in which scalars and intermediate arrays live
    X = 1
    V = 2
    OUT = 3
    PROGRAM = 4
    DATA = 5


class Slot(IntEnum):
    """The first floats of the workspace. The user's numbers follow them."""

    VALUE = 0
    OFF_PATH = 1  # not 0 if the user's function would have taken another branch
    NUMBERS = 2


class Kind(IntEnum):
    SCALARS = 0
    LOOP = 1
    FILL = 2
    ROUTINE = 3
    CLEAR_SINGLES = 4
    DRIVER = 5  # a routine that runs a subgraph, and is handed its pointers as one array


class Access(Structure):
    """Where a step finds an array. All distances are in bytes."""

    _fields_ = (
        ("base", c_int64),  # the word of the frame that `offset` counts from
        ("offset", c_int64),
        ("strides", c_int64 * MAX_AXES),  # the vector axis first, then outwards
        ("per_row", c_int64),  # of the stage, before the current block
        ("per_chunk", c_int64),
        ("per_thread", c_int64),
    )


class Step(Structure):
    _fields_ = (
        ("kind", c_int64),
        ("function", c_int64),  # an interpreter, compiled code that replaces it, or a routine
        ("code", c_int64),
        ("accesses", c_int64),
        ("count", c_int64),  # of accesses
        ("axes", c_int64),
        ("extents", c_int64 * MAX_AXES),
        ("blocked", c_int64),  # the axis whose extent is per row of the block, or -1
        ("filling", c_double),
    )


class Stage(Structure):
    """A tiled group of steps, which all run on one block of rows while that is in the cache.

    The blocks are grouped in chunks, each with private sums, and any thread may take any chunk.
    Chunk i runs in wave `i % waves`, and a barrier separates the waves.
    """

    _fields_ = (
        ("steps", c_int64),
        ("count", c_int64),
        ("rows", c_int64),
        ("block", c_int64),  # rows in a block
        ("chunk", c_int64),  # rows in a chunk
        ("waves", c_int64),
    )


class Header(Structure):
    _fields_ = (
        ("stages", c_int64),
        ("count", c_int64),
        ("pool", c_int64),
        ("run_chunk", c_int64),
        ("whole", c_int64),  # a function that does it all, once a small program is compiled
        ("runs", c_int64),  # until the JIT compile; then -1, to avoid contention between threads
    )
