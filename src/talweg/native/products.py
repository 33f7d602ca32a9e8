"""A register-tiled matrix product (GEMM), without packing, for matrices that fit in the caches.

At these sizes BLAS spends much of its time packing and waking threads, which then compete with
the pool's. Here each element is summed in one fixed order, whatever the number of threads.
"""

from collections.abc import Callable
from ctypes import Structure, addressof, c_int64
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from talweg.native import pool
from talweg.native.internals.numba_core import target
from talweg.native.kernel import address_of_function, inlined
from talweg.native.lanes import (
    DOUBLE,
    HALF_WORD,
    SINGLE,
    Lanes,
    call_intrinsic,
    counted_loop,
    stack,
    suffix,
    word,
)
from talweg.native.pointers import call, floats_at, integers_at, record_at, singles_at

WORTH_THREADS = 1 << 20
"""The number of multiplications from which a product is threaded."""

_MOST = 1 << 27  # Beyond so many, packing pays, and BLAS is faster.
_DEPTH = 128  # Terms that are summed in registers, so that their part of B stays in the cache.
_LINE = 8  # Doubles in a cache line.
_FEATURES = target()[2].split(",")
_VECTOR = 64 if "+avx512f" in _FEATURES else 32  # Bytes.
_WIDE = _VECTOR // 16  # Vectors in a row of a tile that fills the registers.


class Product(Structure):
    """C = A @ B, where C is in C order and the rows of B are contiguous. Strides are in bytes."""

    _fields_ = (
        ("rows", c_int64),
        ("inner", c_int64),
        ("row_bytes", c_int64),  # of C
        ("a_down", c_int64),
        ("a_across", c_int64),
        ("b_down", c_int64),
        ("panels", c_int64),  # of columns
        ("bands", c_int64),  # of rows; each band of each panel is one task
        ("task", c_int64),
        ("pool", c_int64),
    )


_product_at = record_at(Product)


def is_ours(rows: int, inner: int, columns: int) -> bool:
    """Whether a product is better done here than by BLAS. The tiles need masked vectors."""
    return rows * inner * columns <= _MOST and {"+avx2", "+fma"} <= set(_FEATURES)


def describe(
    shape: tuple[int, int, int], strides: tuple[int, int, int], dtype: np.dtype
) -> np.ndarray:
    """Return a `Product` as words, from its three extents and three strides in elements."""
    (rows, inner, columns), size = shape, dtype.itemsize
    product = Product(rows, inner, columns * size, *(stride * size for stride in strides))
    product.panels = -(-product.row_bytes // (_WIDE * _VECTOR))
    wanted = min(2 * pool.THREADS, 2 * rows * inner * columns // WORTH_THREADS)
    product.bands = max(1, min(-(-wanted // product.panels), rows // 8))
    if rows * inner * columns >= WORTH_THREADS:
        product.pool = addressof(pool.POOL)
    task = _single_part if dtype == np.float32 else _double_part
    product.task = address_of_function(task, types.int64(*[types.int64] * 5))
    return np.frombuffer(bytes(product), np.int64)


def _tile(
    element: Any,
    height: int,
    vectors: int,
    product: Lanes,
    a: Lanes,
    b: Lanes,
    c: Lanes,
    *sizes: Lanes,
) -> None:
    """Emit the microkernel: the sums of `depth` terms for `height` rows, of which `rows` exist.

    A tile that is one vector wide has only `width` bytes of it. If it `adds`, C has earlier terms.
    """
    rows, width, depth, adds = sizes
    builder, size = a.builder, 4 if element is SINGLE else 8
    lanes = _VECTOR // size
    kind, numbers = ir.VectorType(element, lanes), ir.VectorType(HALF_WORD, lanes)
    zero = a.wrap(ir.Constant(kind, None))

    def broadcast(scalar: Lanes) -> Lanes:
        empty = ir.Constant(ir.VectorType(scalar.element, lanes), None)
        first = builder.insert_element(empty, scalar.value, HALF_WORD(0))
        return a.wrap(first).shuffle([0] * lanes)

    offsets = a.wrap(ir.Constant(numbers, list(range(0, _VECTOR, size))))
    mask = (broadcast(width.convert("trunc", HALF_WORD)) > offsets).value

    def load(at: Lanes) -> Lanes:
        if vectors > 1:
            return at.load(kind)
        name = f"llvm.masked.load.{suffix(kind)}.p0"
        arguments = at.pointer(), HALF_WORD(1), mask, zero.value
        return a.wrap(call_intrinsic(builder, name, kind, *arguments))

    def store(at: Lanes, value: Lanes) -> None:
        if vectors > 1:
            return at.store(value)
        name = f"llvm.masked.store.{suffix(kind)}.p0"
        arguments = value.value, at.pointer(), HALF_WORD(1), mask
        return call_intrinsic(builder, name, ir.VoidType(), *arguments)

    row_bytes, a_down, a_across, b_down = (
        (product + field.offset).load(a.element)
        for field in (Product.row_bytes, Product.a_down, Product.a_across, Product.b_down)
    )
    # Rows past the end repeat the first, and write the same numbers over it.
    taken = [(rows > i).select(word(builder, i), 0) for i in range(height)]
    starts = [a + i * a_down for i in taken]
    sums = {(i, j): zero for i in range(height) for j in range(vectors)}
    with counted_loop(depth, carried=sums) as term:
        row_of_b = [load(b + term * b_down + j * _VECTOR) for j in range(vectors)]
        for i, start in enumerate(starts):
            factor = broadcast((start + term * a_across).load(element))
            for j, vector in enumerate(row_of_b):
                sums[i, j] = factor.intrinsic("fma", vector, sums[i, j])
    places = {(i, j): c + taken[i] * row_bytes + j * _VECTOR for i, j in sums}
    with builder.if_else((adds > 0).value) as (adding, setting):
        with adding:
            totals = {key: sums[key] + load(at) for key, at in places.items()}
            for key, at in places.items():
                store(at, totals[key])
        with setting:
            for key, at in places.items():
                store(at, sums[key])


def _tiles_of(element: Any) -> Callable[..., None]:
    @intrinsic(prefer_literal=True)
    def tile(typing: Any, height: Any, vectors: Any, words: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
            arguments = [Lanes(builder, builder.extract_value(args[2], i)) for i in range(8)]
            _tile(element, height.literal_value, vectors.literal_value, *arguments)

        return types.void(height, vectors, types.UniTuple(types.int64, 8)), build

    return tile


_single_tile, _double_tile = _tiles_of(SINGLE), _tiles_of(DOUBLE)


@inlined
def _part(tile: Callable[..., None], address: int, operands: int, part: int) -> int:
    """Compute one band of one panel of C."""
    p, (a, b, c) = _product_at(address), integers_at(operands, 3)
    panel, band = divmod(part, p.bands)
    top, bottom = p.rows * band // p.bands, p.rows * (band + 1) // p.bands
    left = panel * _WIDE * _VECTOR
    right = min(left + _WIDE * _VECTOR, p.row_bytes)
    is_whole = right - left == _WIDE * _VECTOR
    for first in range(0, p.inner, _DEPTH):
        depth = min(_DEPTH, p.inner - first)
        for column in range(left, left + 1 if is_whole else right, _VECTOR):
            row = top
            while row < bottom:
                rows = bottom - row
                at_a, at_b = a + row * p.a_down + first * p.a_across, b + first * p.b_down + column
                at_c = c + row * p.row_bytes + column
                words = (address, at_a, at_b, at_c, rows, right - column, depth, first)
                if not is_whole:
                    tile(8, 1, words)
                    row += 8
                elif rows > 4 and rows != 8:
                    tile(6, _WIDE, words)
                    row += 6
                else:
                    tile(4, _WIDE, words)
                    row += 4
    return 0


def _single_part(address: int, operands: int, third: int, part: int, thread: int) -> int:
    return _part(_single_tile, address, operands, part)


def _double_part(address: int, operands: int, third: int, part: int, thread: int) -> int:
    return _part(_double_tile, address, operands, part)


for _task in (_single_part, _double_part):  # A wheel has them in both widths, by name.
    _task.__qualname__ += f"_{_VECTOR}"


@intrinsic
def _three_words(typing: Any) -> Any:
    return types.int64(), lambda _, builder, *__: stack(builder, 24).value


def _multiply(address: int, a: int, b: int, c: int) -> int:
    product, space = _product_at(address), _three_words()
    operands, parts = integers_at(space, 3), product.panels * product.bands
    operands[0], operands[1], operands[2] = a, b, c
    if product.pool:
        pool.share(product.pool, product.task, (address, space, 0), parts)
    else:
        for part in range(parts):
            call(product.task, (address, space, 0, part, 0))
    return 0


@inlined
def _transpose(array_at: Callable[..., Any], sizes: int, source: int, out: int) -> int:
    """Copy B from Fortran order into C order, for a cache line of its columns at a time.

    A plain loop reads from all columns at once, which causes conflict misses if they lie a power
    of two apart.
    """
    inner, columns, stride = integers_at(sizes, 3)
    transposed, B = array_at(source, (columns, stride)), array_at(out, (inner, columns))
    whole = columns - columns % _LINE
    for first in range(0, whole, _LINE):
        for i in range(inner):
            for j in range(_LINE):
                row, column = np.uint64(i), np.uint64(first + j)
                B[row, column] = transposed[column, row]
    for j in range(whole, columns):
        for i in range(inner):
            B[i, j] = transposed[j, i]
    return 0


def _transpose_singles(sizes: int, source: int, out: int) -> int:
    return _transpose(singles_at, sizes, source, out)


def _transpose_doubles(sizes: int, source: int, out: int) -> int:
    return _transpose(floats_at, sizes, source, out)


def address_of_transpose(dtype: np.dtype) -> int:
    """Return the address of the routine `transpose([inner, columns, stride], source, B)`."""
    function = _transpose_singles if dtype == np.float32 else _transpose_doubles
    return address_of_function(function, types.int64(*[types.int64] * 3))


def address_of_multiply() -> int:
    """Return the address of the routine `multiply(product, A, B, C)`."""
    return address_of_function(_multiply, types.int64(*[types.int64] * 4))
