"""The data loader: kernels that gather each minibatch and run the loss's program on it."""

from ctypes import Structure, c_int64
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from talweg.native.internals.cpython import call_python
from talweg.native.kernel import Floats, Integers, address_of_function, helper, kernel
from talweg.native.lanes import HALF_WORD, POINTER, call_intrinsic
from talweg.native.pointers import address_of, call, floats_at, integers_at, record_at
from talweg.native.pool import share
from talweg.native.tables import Frame
from talweg.problem.objective import Request

_PARTS = 8
_PREFETCH_ROWS = 16


class Loader(Structure):
    """The program for minibatches of one size, and the buffers from which it reads them."""

    _fields_ = (
        ("size", c_int64),
        ("entry", c_int64),
        ("frames", c_int64 * 2),  # for the requests VALUE and GRADIENT, or 0
        ("fallback", c_int64),  # the `Batch` to call if there is no program, or a guard fails
        ("buffers", c_int64),  # for each array: the address of a batch, and the bytes of a row
        ("arrays", c_int64),
        ("pool", c_int64),  # or 0 if a batch is too small to share its copying
        ("copy_part", c_int64),
        ("rows", c_int64),  # the address of the minibatch's row indices
    )


loader_at = record_at(Loader)


@intrinsic
def copy_bytes(typing: Any, source: Any, out: Any, count: Any) -> Any:
    """Copy `count` bytes from one address to another."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointers = [builder.inttoptr(at, ir.IntType(8).as_pointer()) for at in (args[1], args[0])]
        cgutils.raw_memcpy(builder, *pointers, args[2], 1)

    return types.void(types.int64, types.int64, types.int64), build


@intrinsic
def _prefetch(typing: Any, address: Any) -> Any:
    """Start to load the cache line at an address."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        to_read_data = HALF_WORD(0), HALF_WORD(3), HALF_WORD(1)
        pointer = builder.inttoptr(args[0], POINTER)
        call_intrinsic(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, *to_read_data)

    return types.void(types.int64), build


@helper
def evaluate(
    address: int, request: int, sources: Integers, order: Any, first: int, x: Floats, g: Floats
) -> float:
    """Return the loss of the batch that begins at `first`, with its gradient in g on request."""
    loader = loader_at(address)
    rows, frame = integers_at(loader.rows, loader.size), loader.frames[request]
    for i in range(loader.size):
        rows[i] = order[first + i] if len(order) else first + i
    buffers = integers_at(loader.buffers, (loader.arrays, 2))
    if loader.size < _PREFETCH_ROWS:  # Too few rows for their loads to overlap.
        for row in order[first + _PREFETCH_ROWS : first + _PREFETCH_ROWS + loader.size]:
            for j in range(loader.arrays):
                _prefetch(sources[j, 0] + row * sources[j, 1])
                _prefetch(sources[j, 0] + row * sources[j, 1] + buffers[j, 1] - 1)
    is_in_place = frame != 0 and len(order) == 0
    for j in range(loader.arrays):
        is_in_place &= sources[j, 1] == buffers[j, 1]
    if not is_in_place:
        _gather(address, address_of(sources))
    if frame != 0:
        pointers = integers_at(frame + 8 * Frame.DATA.value, loader.arrays)
        for j in range(loader.arrays if is_in_place else 0):
            pointers[j] = sources[j, 0] + first * sources[j, 1]
        answer = call(loader.entry, (frame, address_of(x), address_of(x), address_of(g)))
        for j in range(loader.arrays):
            pointers[j] = buffers[j, 0]
        if answer != 0:
            return floats_at(answer, 1)[0]
    if is_in_place:
        _gather(address, address_of(sources))
    return call_python(loader.fallback, request, ())


@helper
def _gather(address: int, sources: int) -> None:
    loader = loader_at(address)
    if loader.pool:
        share(loader.pool, loader.copy_part, (address, sources, _PARTS), _PARTS)
    else:
        call(loader.copy_part, (address, sources, 1, 0, 0))


def _copy_part(address: int, table: int, parts: int, part: int, thread: int) -> int:
    loader = loader_at(address)
    rows, sources = integers_at(loader.rows, loader.size), integers_at(table, (loader.arrays, 2))
    buffers = integers_at(loader.buffers, (loader.arrays, 2))
    for j in range(loader.arrays):
        source, stride, out, length = sources[j, 0], sources[j, 1], buffers[j, 0], buffers[j, 1]
        for i in range(loader.size * part // parts, loader.size * (part + 1) // parts):
            copy_bytes(source + rows[i] * stride, out + i * length, length)
    return 0


def address_of_copy_part() -> int:
    return address_of_function(_copy_part, types.int64(*[types.int64] * 5))


@kernel
def add_batches(
    address: int,
    sources: Integers,
    order: Any,
    first: int,
    count: int,
    x: Floats,
    g: Floats,
    sums: Floats,
) -> None:
    """Add the losses of `count` batches to `sums[0]`, each weighted by its number of rows.

    Their gradients go to the rest of `sums`, if there is any. g is scratch space.
    """
    size, gradient = loader_at(address).size, sums[1:]
    request = Request.GRADIENT.value if len(gradient) else Request.VALUE.value
    for start in range(first, first + count * size, size):
        sums[0] += size * evaluate(address, request, sources, order, start, x, g)
        for i in range(len(gradient)):
            gradient[i] += size * g[i]
