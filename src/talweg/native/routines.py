"""Lowering rules for `graph.linalg` and `graph.sorting`: calls of BLAS, LAPACK and our kernels.

Fortran sees the transpose of each of our matrices. A factorisation works in place on a copy, and
its buffer ends with its report: LAPACK's `info` and the pivots, as 32-bit integers.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from numba.extending import get_cython_function_address

from talweg.graph import linalg, sorting
from talweg.graph.node import Node, Op
from talweg.graph.unrolled import PROPAGATE
from talweg.native.fusion import FusionPlan
from talweg.native.instructions import FLOAT
from talweg.native.statements import Buffer, Region, Routine, Use

_WORTH_THREADS = 1 << 22
"""OpenBLAS threads even a tiny `dtrsm`, which is then slow whenever another core is busy."""
_WORTH_COPYING = 1 << 18
"""Elements of a right factor whose rows are not contiguous. BLAS reads larger ones in place."""

Argument = str | int | float | np.floating | Use


@cache
def address_of_routine(name: str) -> int:
    """Return the address of one of the BLAS or LAPACK routines that SciPy carries."""
    library = "blas" if name in ("dgemm", "sgemm", "dtrsm", "dtrsv") else "lapack"
    return get_cython_function_address(f"scipy.linalg.cython_{library}", name)


def _call(
    plan: FusionPlan, node: Node, function: str | int, level: int, cost: int, *arguments: Argument
) -> Routine:
    """Add a call, by name or by address, whose result is in the first argument that it sets."""
    address = address_of_routine(function) if isinstance(function, str) else function
    routine = Routine(level, address=address, cost=cost)
    constants = np.zeros(len(arguments))
    table = plan.literal(constants)
    for i, argument in enumerate(arguments):
        if isinstance(argument, Use):
            routine.use(*argument)
            continue
        routine.use(Region(table, i))
        if isinstance(argument, str):
            constants.view(np.uint8)[8 * i] = ord(argument)
        elif isinstance(argument, int):
            constants.view(np.int32)[2 * i] = argument
        else:
            constants.view(type(argument))[i * 8 // np.dtype(type(argument)).itemsize] = argument
    plan.call(node, routine, next(u.region.buffer for u in routine.uses if u.mode == "set"))
    return routine


def _report_in(factors: Buffer, plan: FusionPlan) -> Region:
    """Return the report at the end of a buffer of factors.

    A body that has captured the factors reads them where they were made, with the report behind.
    """
    n, base = int(np.sqrt(factors.size)), factors.base
    start = 2 * (plan.pin(factors) + n * n)
    return Region(Buffer(n + 1, base, start, np.dtype(np.int32), writers=factors.writers), 0, (1,))


def _report(plan: FusionPlan, node: Node, factors: Node) -> None:
    plan.locate(node, _report_in(plan.region(factors).buffer, plan), plan.ready(factors))


def _factors(plan: FusionPlan, a: Node) -> tuple[Region, int, Use, Use]:
    """Copy `a` to be factored. Returns it, its level, and the places of `info` and the pivots."""
    factors, level = plan.copy(a, Buffer(a.size + a.shape[0] // 2 + 1))
    integers = _report_in(factors.buffer, plan).buffer
    return factors, level, Use(Region(integers, 0)), Use(Region(integers, 1))


def _cholesky(plan: FusionPlan, node: Node, a: Node) -> None:
    n = a.shape[0]
    factors, level, info, _ = _factors(plan, a)
    _call(plan, node, "dpotrf", level, n**3 // 3, "U", n, Use(factors, "set"), n, info)


def _lu(plan: FusionPlan, node: Node, a: Node) -> None:
    n = a.shape[0]
    factors, level, info, pivots = _factors(plan, a)
    _call(plan, node, "dgetrf", level, n**3, n, n, Use(factors, "set"), n, pivots, info)


def _solve(plan: FusionPlan, node: Node, a: Node, rows: Node, lu: Node) -> None:
    (k, n), factors = rows.shape, plan.region(lu)
    x, level = plan.copy(rows, Buffer(rows.size))
    pivots, info = Region(_report_in(factors.buffer, plan).buffer, 1), Region(Buffer(1))
    matrices = (Use(factors), n, Use(pivots), Use(x, "set"), n, Use(info, "set"))
    level = max(level, plan.ready(lu))
    _call(plan, node, "dgetrs", level, 2 * k * n * n, "N" if node.detail else "T", n, k, *matrices)


def _solve_lower(plan: FusionPlan, node: Node, lower: Node, rows: Node) -> None:
    k, n = rows.shape
    (matrix, ready), (x, level) = plan.contiguous(lower), plan.copy(rows, Buffer(rows.size))
    level, cost, form = max(level, ready), k * n * n, ("U", "N" if node.detail else "T", "N", n)
    arrays = Use(matrix), n, Use(x, "set")
    if cost > _WORTH_THREADS:
        _call(plan, node, "dtrsm", level, cost, "L", *form, k, 1.0, *arrays, n)
    else:
        row_by_row = _call(plan, node, "dtrsv", level, 4 * cost, *form, *arrays, 1)
        row_by_row.repeats, row_by_row.stride = k, n


def _eigenpairs(plan: FusionPlan, node: Node, a: Node) -> None:
    n = a.shape[0]
    pairs, level = plan.copy(a, Buffer(node.size))
    sizes = 1 + 6 * n + 2 * n * n, 3 + 5 * n
    work, integers, info = (Use(Region(Buffer(size)), "set") for size in (*sizes, 1))
    results = Use(pairs, "set"), n, Use(Region(pairs.buffer, a.size))
    scratch = work, sizes[0], integers, sizes[1], info
    _call(plan, node, "dsyevd", level, 20_000 + 30 * n**3, "V", "L", n, *results, *scratch)


def _sorting(plan: FusionPlan, node: Node, a: Node) -> None:
    from talweg.native import sorts

    length = a.shape[-1]
    (record, padded), (values, level) = sorts.describe(a.size // length, length), plan.contiguous(a)
    written = [Use(Region(Buffer(size)), "set") for size in (a.size, padded, padded)]
    arrays = Use(Region(plan.literal(record))), Use(values), *written
    _call(plan, node, sorts.address_of_order(), level, 140 * a.size, *arrays)


def _propagate(plan: FusionPlan, node: Node, weights: Node, seeds: Node) -> None:
    from talweg.native import propagation

    edges = np.ascontiguousarray(node.detail.rows, np.int64)
    (factors, ready), (out, level) = plan.contiguous(weights), plan.copy(seeds, Buffer(seeds.size))
    sizes = np.array([len(edges), weights.size, seeds.size], np.int64)
    tables = [Use(Region(plan.literal(table))) for table in (sizes, edges)]
    arrays, address = (*tables, Use(factors), Use(out, "set")), propagation.address_of_propagate()
    _call(plan, node, address, max(level, ready), 30 * len(edges), *arrays)


def _operand(plan: FusionPlan, a: Node, dtype: np.dtype) -> tuple[str, Use, int, int]:
    """Return whether BLAS must transpose `a`, where it is, its leading dimension and its level."""
    region, (rows, columns) = plan.region(a), a.shape
    down, across = region.strides or (0, 0)
    if region.buffer.dtype == dtype and across == 1 and down >= columns:
        return "N", Use(region), down, plan.ready(a)
    if region.buffer.dtype == dtype and down == 1 and across >= rows:
        return "T", Use(region), across, plan.ready(a)
    region, level = plan.copy(a, Buffer(a.size, dtype=dtype))
    return "N", Use(region), columns, level


def _matmul(plan: FusionPlan, node: Node, a: Node, b: Node) -> None:
    (m, k), n, product = a.shape, b.shape[1], plan.result(node, 0)
    from talweg.native import products

    if products.is_ours(m, k, n) and (b.size <= _WORTH_COPYING or plan.region(b).strides == (n, 1)):
        return _tiled_product(plan, node, a, b, product)
    form_a, in_a, lead_a, level_a = _operand(plan, a, product.dtype)
    form_b, in_b, lead_b, level_b = _operand(plan, b, product.dtype)
    name, real = "dgemm" if product.dtype == FLOAT else "sgemm", product.dtype.type
    factors = (real(1), in_b, lead_b, in_a, lead_a)  # Cᵀ = Bᵀ Aᵀ
    arguments = (form_b, form_a, n, m, k, *factors, real(0), Use(Region(product), "set"), n)
    _call(plan, node, name, max(level_a, level_b), m * n * k, *arguments)
    return None


def _tiled_product(plan: FusionPlan, node: Node, a: Node, b: Node, product: Buffer) -> None:
    from talweg.native import products

    (m, k), n, dtype = a.shape, b.shape[1], product.dtype
    form_a, in_a, lead_a, level_a = _operand(plan, a, dtype)
    form_b, in_b, lead_b, level_b = _operand(plan, b, dtype)
    if form_b == "T":
        packed = Region(Buffer(b.size, dtype=dtype))
        packing = Routine(level_b, address=products.address_of_transpose(dtype), cost=5 * b.size)
        sizes = plan.literal(np.array([k, n, lead_b], np.int64))
        for use in (Use(Region(sizes)), in_b, Use(packed, "set")):
            packing.use(*use)
        plan.statements.append(packing)
        in_b, lead_b, level_b = Use(packed), n, level_b + 1
    strides = (lead_a, 1, lead_b) if form_a == "N" else (1, lead_a, lead_b)
    record = plan.literal(products.describe((m, k, n), strides, dtype))
    routine = Routine(max(level_a, level_b), address=products.address_of_multiply(), cost=m * n * k)
    routine.is_threaded = routine.cost >= products.WORTH_THREADS
    for use in (Use(Region(record)), in_a, in_b, Use(Region(product), "set")):
        routine.use(*use)
    plan.call(node, routine, product)


RULES: dict[Op, Callable[..., None]] = {
    linalg.MATMUL: _matmul,
    linalg.CHOLESKY: _cholesky,
    linalg.LU: _lu,
    linalg.REPORT: _report,
    linalg.EIGENPAIRS: _eigenpairs,
    PROPAGATE: _propagate,
    sorting.ORDER: _sorting,
    linalg.SOLVE: _solve,
    linalg.SOLVE_LOWER: _solve_lower,
}
