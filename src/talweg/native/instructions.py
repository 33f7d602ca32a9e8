"""The instruction set of scalar blocks and loops, each instruction written once as LLVM code.

An instruction is an opcode and five integers `d, a, b, c, e`, of which `d` is mostly the register
written and `a, b, c` those read. The interpreter and the compiler are two machines that emit the
same definitions, so their results agree to the bit.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from ctypes import sizeof
from enum import Enum, IntEnum
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir

from talweg.native import elementary
from talweg.native.lanes import (
    BYTE,
    DOUBLE,
    HALF_WORD,
    POINTER,
    SINGLE,
    WIDTH,
    WORD,
    Lanes,
    call_intrinsic,
    counted_loop,
    stack,
    suffix,
    vector_of,
    word,
)
from talweg.native.tables import Access

FIELDS = 6
"""Integers of 32 bits in an instruction."""

FLOAT = np.dtype(np.float64)
VECTOR = ir.VectorType(DOUBLE, WIDTH)

ELEMENTS: dict[np.dtype, tuple[Any, str]] = {
    np.dtype(np.float64): (DOUBLE, "bitcast"),
    np.dtype(np.float32): (SINGLE, "fpext"),
    np.dtype(np.int64): (WORD, "sitofp"),
    np.dtype(np.int32): (HALF_WORD, "sitofp"),
    np.dtype(np.uint8): (BYTE, "uitofp"),
}
"""The types of data that are read in place, and how each becomes float64."""


class AccessPattern(Enum):
    """Where the lanes of a vector lie in memory."""

    BROADCAST = 0
    CONTIGUOUS = 1
    STRIDED = 2


class Schedule(IntEnum):
    """The loop order of compiled code, in field d of its ROW. All give the same bits."""

    BY_ROWS = 0
    BY_COLUMNS = 1  # loop interchange: down all rows for each vector of columns
    UNROLL_AND_JAM = 2  # UNROLL rows at once, for memory-level parallelism
    INTERLEAVED = 3  # UNROLL vectors of a row at once, to hide the latency of arithmetic


UNROLL = 4
"""The unroll factor."""


class Machine(ABC):
    """Emits a function `(code, frame, accesses, pointers, rows, columns)`.

    A loop runs `rows` times along `columns`, a vector at a time. `count` is how many lanes of the
    current vector are in use, or None if all are.
    """

    row: Lanes
    column: Lanes
    count: Lanes | None

    def __init__(self, builder: Any, arguments: Any) -> None:
        self.builder = builder
        words = [Lanes(builder, argument) for argument in arguments]
        self.code, self.frame, self.accesses, self.pointers, self.rows, self.columns = words
        self.spare = stack(builder, 4 * 16 * WIDTH + 128)  # The arguments of a ufunc's loop.

    @abstractmethod
    def get(self, register: Any) -> Lanes: ...

    @abstractmethod
    def set(self, register: Any, value: Lanes) -> None: ...

    def base(self, index: Any) -> Lanes:
        return (self.frame + 8 * index).load(WORD)

    def origin(self, access: Any) -> Lanes:
        return (self.pointers + 8 * access).load(WORD)

    def stride(self, access: Any, axis: int) -> Lanes:
        record = self.accesses + access * sizeof(Access)
        return (record + (Access.strides.offset + 8 * axis)).load(WORD)

    def row_start(self, access: Any) -> Lanes:
        return self.origin(access) + self.row * self.stride(access, 1)

    def mask(self) -> Lanes:
        assert self.count is not None
        lanes = ir.Constant(ir.VectorType(HALF_WORD, WIDTH), list(range(WIDTH)))
        return self.count.convert("trunc", HALF_WORD).splat() > self.count.wrap(lanes)

    def each_lane(self, emit: Callable[[Any], None]) -> None:
        if self.count is None:
            for lane in range(WIDTH):
                emit(lane)
        else:
            with counted_loop(self.count) as counter:
                emit(counter)


def _maximum(a: Lanes, b: Lanes) -> Lanes:
    return ((a > b) | a.differs(a)).select(a, b)


def _truth(bits: Lanes) -> Lanes:
    return bits.select(1.0, 0.0)


def _elementary(name: str) -> Callable[[Lanes], Lanes]:
    # One lane at a time, the C library is quicker.
    return lambda x: getattr(elementary, name)(x) if x.is_vector else x.intrinsic(name)


ARITHMETIC: dict[str, Callable[..., Lanes]] = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "divide": lambda a, b: a / b,
    "chain": lambda a, b: (a.differs(0.0) & b.differs(0.0)).select(a * b, 0.0),
    "negative": lambda x: -x,
    "square": lambda x: x * x,
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "absolute": lambda x: abs(x),
    "sign": lambda x: (abs(x) > 0.0).select(x.like(1.0).intrinsic("copysign", x), abs(x)),
    "copysign": lambda a, b: a.intrinsic("copysign", b),
    "floor": lambda x: x.intrinsic("floor"),
    "ceil": lambda x: x.intrinsic("ceil"),
    "rint": lambda x: x.intrinsic("rint"),
    "trunc": lambda x: x.intrinsic("trunc"),
    "maximum": _maximum,
    "minimum": lambda a, b: ((a < b) | a.differs(a)).select(a, b),
    "less": lambda a, b: _truth(a < b),
    "less_equal": lambda a, b: _truth(a <= b),
    "equal": lambda a, b: _truth(a.equals(b)),
    "not_equal": lambda a, b: _truth(a.differs(b)),
    "where": lambda condition, a, b: condition.differs(0.0).select(a, b),
    "index": lambda i, last: (i > 0.0).select((i < last).select(i, last), 0.0),
    "exp": _elementary("exp"),
    "log": _elementary("log"),
    "sin": _elementary("sin"),
    "cos": _elementary("cos"),
    "tanh": lambda x: elementary.tanh(x),
    "expm1": lambda x: elementary.expm1(x),
    "log1p": lambda x: elementary.log1p(x),
}
"""The elementwise operations that have an instruction. The rest call their ufunc's loop."""

COMBINE: dict[str, Callable[[Lanes, Lanes], Lanes]] = {
    "set": lambda old, new: new,
    "add": ARITHMETIC["add"],
    "max": _maximum,
}
"""How a store treats what is already there."""

NEUTRAL = {"add": 0.0, "max": -np.inf}


def _compute(function: Callable[..., Lanes], m: Machine, d: Any, *registers: Any) -> None:
    m.set(d, function(*map(m.get, registers[: function.__code__.co_argcount])))


def _call_ufunc(signature: str, m: Machine, d: Any, a: Any, b: Any, c: Any, e: Any) -> None:
    """Call the loop at word e of the frame: `loop(pointers, &count, strides, data)`.

    The signature is "d", "dd" or "ddd", or else "real" or "imag" for that part of a function
    of the complex number a + ib.
    """
    is_complex = signature in ("real", "imag")
    operands = [m.get(r) for r in (a, b, c)[: 2 if is_complex else len(signature)]]
    lanes = WIDTH if operands[0].is_vector else 1
    array_count = 2 if is_complex else len(operands) + 1
    arrays = [m.spare + (128 + 16 * WIDTH * i) for i in range(array_count)]
    pointers, strides, count = m.spare, m.spare + 32, m.spare + 64
    for i, array in enumerate(arrays):
        (pointers + 8 * i).store(array)
        (strides + 8 * i).store(word(m.builder, 16 if is_complex else 8))
    count.store(m.count if lanes > 1 and m.count is not None else word(m.builder, lanes))
    for i, operand in enumerate(operands):
        if not is_complex:
            arrays[i].store(operand)
            continue
        for lane in range(lanes):
            (arrays[0] + (16 * lane + 8 * i)).store(operand.lane(lane) if lanes > 1 else operand)
    loop = ir.FunctionType(ir.VoidType(), [POINTER] * 4).as_pointer()
    arguments = [address.pointer() for address in (pointers, count, strides, m.base(e + 1))]
    m.builder.call(m.builder.inttoptr(m.base(e).value, loop), arguments)
    if is_complex:
        first = arrays[-1] + 8 * (signature == "imag")
        parts = [(first + 16 * lane).load(DOUBLE) for lane in range(lanes)]
        m.set(d, vector_of(parts) if lanes > 1 else parts[0])
    else:
        m.set(d, arrays[-1].load(operands[0].value.type))


def _fetch(dtype: np.dtype, m: Machine, d: Any, base: Any, offset: Any, *_: Any) -> None:
    element, conversion = ELEMENTS[dtype]
    m.set(d, (m.base(base) + offset * dtype.itemsize).load(element).convert(conversion, DOUBLE))


def _pick(m: Machine, d: Any, base: Any, offset: Any, index: Any, *_: Any) -> None:
    position = m.get(index).convert("fptosi", WORD) + offset
    m.set(d, (m.base(base) + position * 8).load(DOUBLE))


def _put(dtype: np.dtype, mode: str, m: Machine, a: Any, base: Any, offset: Any, *_: Any) -> None:
    update(dtype, mode, m.base(base) + offset * dtype.itemsize, m.get(a))


def update(dtype: np.dtype, mode: str, address: Lanes, value: Lanes) -> None:
    element, conversion = ELEMENTS[dtype]
    old = address.load(element).convert(conversion, DOUBLE)
    address.store(_narrowed(COMBINE[mode](old, value), element))


def _narrowed(value: Lanes, element: Any) -> Lanes:
    return value if element is DOUBLE else value.convert("fptrunc", element)


def _load(
    dtype: np.dtype, pattern: AccessPattern, m: Machine, d: Any, access: Any, *_: Any
) -> None:
    element, conversion = ELEMENTS[dtype]
    start = m.row_start(access)
    if pattern is AccessPattern.BROADCAST:
        value = start.load(element).splat()
    elif pattern is AccessPattern.CONTIGUOUS:
        value = _load_contiguous(m, start + m.column * dtype.itemsize, element)
    else:
        lanes = [word(m.builder, lane) for lane in range(WIDTH)]
        if m.count is not None:
            lanes = [(m.count > lane).select(lane, 0) for lane in lanes]
        stride = m.stride(access, 0)
        start += m.column * stride
        value = vector_of([(start + lane * stride).load(element) for lane in lanes])
    m.set(d, value.convert(conversion, DOUBLE))


def _load_contiguous(m: Machine, address: Lanes, element: Any) -> Lanes:
    kind = ir.VectorType(element, WIDTH)
    if m.count is None:
        return address.load(kind)
    arguments = (address.pointer(), HALF_WORD(1), m.mask().value, ir.Constant(kind, None))
    name = f"llvm.masked.load.{suffix(kind)}.p0"
    return address.wrap(call_intrinsic(m.builder, name, kind, *arguments))


def _store(
    dtype: np.dtype, mode: str, pattern: AccessPattern, m: Machine, a: Any, access: Any, *_: Any
) -> None:
    """Store register a. A store of stride 0 takes the first lane, where `_fold` left the sum."""
    value, start, write = m.get(a), m.row_start(access), partial(update, dtype, mode)
    if pattern is AccessPattern.STRIDED:
        stride = m.stride(access, 0)
        m.each_lane(lambda lane: write(start + (m.column + lane) * stride, value.lane(lane)))
    elif pattern is AccessPattern.BROADCAST:
        write(start, value.lane(0))
    else:
        (element, conversion), address = ELEMENTS[dtype], start + m.column * dtype.itemsize
        if mode != "set":
            old = _load_contiguous(m, address, element).convert(conversion, DOUBLE)
            value = COMBINE[mode](old, value)
        value = _narrowed(value, element)
        if m.count is None:
            address.store(value)
        else:
            arguments = (value.value, address.pointer(), HALF_WORD(1), m.mask().value)
            name = f"llvm.masked.store.{suffix(value.value.type)}.p0"
            call_intrinsic(m.builder, name, ir.VoidType(), *arguments)


def _begin(mode: str, m: Machine, d: Any, *_: Any) -> None:
    m.set(d, Lanes(m.builder, ir.Constant(VECTOR, NEUTRAL[mode])))


def _accumulate(mode: str, m: Machine, d: Any, a: Any, *_: Any) -> None:
    value = m.get(a) if m.count is None else m.mask().select(m.get(a), NEUTRAL[mode])
    m.set(d, COMBINE[mode](m.get(d), value))


def _fold(mode: str, m: Machine, d: Any, *_: Any) -> None:
    """Reduce register d horizontally into its first lane, by a fixed tree."""
    value, half = m.get(d), WIDTH
    while half := half // 2:
        value = COMBINE[mode](value, value.shuffle([lane ^ half for lane in range(WIDTH)]))
    m.set(d, value)


def _element(m: Machine, access: Any, indices: Lanes, lane: Any) -> Lanes:
    return m.origin(access) + 8 * indices.lane(lane).convert("fptosi", WORD)


def _gather(m: Machine, d: Any, access: Any, index: Any, *_: Any) -> None:
    indices = m.get(index)  # "index" has put them in range, even in the lanes not in use.
    m.set(d, vector_of([_element(m, access, indices, i).load(DOUBLE) for i in range(WIDTH)]))


def _scatter(m: Machine, a: Any, access: Any, index: Any, *_: Any) -> None:
    values, indices = m.get(a), m.get(index)
    m.each_lane(
        lambda lane: update(FLOAT, "add", _element(m, access, indices, lane), values.lane(lane))
    )


Emitters = dict[Any, Callable[..., None]]

_WRITES = [(FLOAT, mode) for mode in COMBINE] + [(np.dtype(np.float32), m) for m in ("set", "add")]
_SHARED: Emitters = {
    **{name: partial(_compute, function) for name, function in ARITHMETIC.items()},
    **{("ufunc", s): partial(_call_ufunc, s) for s in ("d", "dd", "ddd", "real", "imag")},
}
SCALAR_INSTRUCTIONS: Emitters = {
    **_SHARED,
    **{("fetch", dtype): partial(_fetch, dtype) for dtype in ELEMENTS},
    **{("put", *write): partial(_put, *write) for write in _WRITES},
    "pick": _pick,
}
LOOP_INSTRUCTIONS: Emitters = {
    **_SHARED,
    **{("load", dtype, s): partial(_load, dtype, s) for dtype in ELEMENTS for s in AccessPattern},
    **{
        ("store", *write, s): partial(_store, *write, s) for write in _WRITES for s in AccessPattern
    },
    **{("begin", mode): partial(_begin, mode) for mode in NEUTRAL},
    **{("accumulate", mode): partial(_accumulate, mode) for mode in NEUTRAL},
    **{("fold", mode): partial(_fold, mode) for mode in NEUTRAL},
    "gather": _gather,
    "scatter": _scatter,
}

# A loop's code is: a row's prologue, ROW, the body for each vector, NEXT, the epilogue, END.
# A scalar block has only the END.
END, ROW, NEXT = range(3)
OPCODES = {key: 3 + i for i, key in enumerate(SCALAR_INSTRUCTIONS | LOOP_INSTRUCTIONS)}

SUM_INTO, IN_REGISTER = OPCODES["store", FLOAT, "add", AccessPattern.CONTIGUOUS], 1
"""With IN_REGISTER as its field b, this store adds to the same places in every row of its loop."""
