"""What BLAS and LAPACK compute: products and factorisations of matrices.

The solvers take their right-hand sides as rows, which is how LAPACK sees columns.
"""

import numpy as np

from talweg.graph.elementwise import chain, where
from talweg.graph.movement import Place, reshape, sliced, sum_to, transpose, view
from talweg.graph.node import Node, Op, Shape, Unsupported


def is_for_blas(rows: int, inner: int, columns: int) -> bool:
    """Whether a product gets a call of its own. The rest are sums in a fused loop.

    That is quicker for a vector or a tiny product, and streams a thin one past the caches once.
    """
    thinnest, work = min(rows, inner, columns), rows * inner * columns
    is_streamed = thinnest <= 3 and work > thinnest << 24
    return thinnest >= 6 or (thinnest >= 2 and work >= 2000 and not is_streamed)


def matmul(a: Node, b: Node) -> Node:
    """Return the product of two matrices."""
    (rows, inner), columns = a.shape, b.shape[1]
    if is_for_blas(rows, inner, columns):
        return a.graph.make(MATMUL, (a, b), (rows, columns))
    terms = reshape(a, (rows, inner, 1)) * b
    return reshape(sum_to(terms, (rows, 1, columns)), (rows, columns))


def lower_triangle(a: Node, on_diagonal: float = 1.0) -> Node:
    """Return a square matrix with zeros above its diagonal, which is scaled by `on_diagonal`."""
    columns = a.graph.node(np.arange(a.shape[0]))
    rows = reshape(columns, (a.shape[0], 1))
    return where(columns < rows, a, where(columns > rows, 0.0, on_diagonal * a))


def symmetric(a: Node, lower: bool = True) -> Node:
    """Return the symmetric matrix that shares one triangle with `a`."""
    half = lower_triangle(a if lower else transpose(a), 0.5)
    return half + transpose(half)


def diagonal(a: Node) -> Node:
    return view(a, a.shape[:1], Place(0, (a.shape[1] + 1,)))


def cholesky(a: Node) -> tuple[Node, Node]:
    """Return the factor L of the lower triangle of `a`, and a number that is 0 if L exists."""
    packed = _by_lapack(CHOLESKY, (a,), a.shape)
    return lower_triangle(packed), _failure(packed)


def solve_lower(lower: Node, rows: Node, transposed: bool = False) -> Node:
    """Solve `lower @ x = row`, or `lower.T @ x = row`, for each row. The upper part is not read."""
    return _by_lapack(SOLVE_LOWER, (lower, rows), rows.shape, transposed)


def solve(a: Node, rows: Node, transposed: bool = False) -> Node:
    """Solve `a @ x = row`, or `a.T @ x = row`, for each row."""
    if a.shape == (1, 1):  # A body would capture its factor as a number, without the pivot.
        return rows / reshape(a, ())
    return _by_lapack(SOLVE, (a, rows, _lu(a)), rows.shape, transposed)


def is_singular(a: Node) -> Node:
    return _failure(_lu(a))


def inverse(a: Node) -> Node:
    return solve(a, a.graph.node(np.eye(a.shape[0])), transposed=True)


def slogdet(a: Node) -> tuple[Node, Node]:
    """Return the sign of the determinant, and the logarithm of its magnitude."""
    pivots = diagonal(_lu(a))
    swaps = np.not_equal(sliced(_report(_lu(a)), 0, 1, None), np.arange(1, a.shape[0] + 1))
    flips = sum_to(swaps + (pivots < 0), ())
    sign = where(is_singular(a), 0.0, 1 - 2 * np.remainder(flips, 2))
    return sign, a.graph.make(LOG_DETERMINANT, (a, sum_to(np.log(abs(pivots)), ())), ())


def eigenpairs(a: Node) -> tuple[Node, Node]:
    """Return the ascending eigenvalues of a finite symmetric matrix, and its eigenvectors as rows.

    Derivatives beyond the first of the values hold only where no two of them are equal.
    """
    return _unpacked(_by_lapack(EIGENPAIRS, (a,), (a.shape[0] + 1, a.shape[0])))


def _unpacked(pairs: Node) -> tuple[Node, Node]:
    return reshape(sliced(pairs, 0, -1, None), pairs.shape[1:]), sliced(pairs, 0, 0, -1)


def _by_lapack(
    op: Op, operands: tuple[Node, ...], shape: Shape, detail: bool | None = None
) -> Node:
    if any(operand.ndim > 2 for operand in operands):
        raise Unsupported("that is traced for one matrix at a time")
    if not all(operand.size for operand in operands):
        raise Unsupported("that is not traced for an empty array")
    return operands[0].graph.make(op, operands, shape, detail)


def _lu(a: Node) -> Node:
    return _by_lapack(LU, (a,), a.shape)


def _report(factors: Node) -> Node:
    """Return LAPACK's `info` for a factorisation, followed by its row swaps."""
    return factors.graph.make(REPORT, (factors,), (factors.shape[0] + 1,))


def _failure(factors: Node) -> Node:
    return np.not_equal(view(_report(factors), (), Place(0, ())), 0)


def _cholesky_rule(node: Node, cotangent: Node) -> Node:
    # Murray, "Differentiation of the Cholesky decomposition" (2016): with Φ for the lower
    # triangle with half its diagonal, S = L⁻ᵀ Φ(Lᵀ L̄) L⁻¹, and Ā = Φ(S + Sᵀ).
    middle = lower_triangle(matmul(transpose(lower_triangle(node)), lower_triangle(cotangent)), 0.5)
    S = solve_lower(node, transpose(solve_lower(node, middle, True)), True)
    return lower_triangle(S + transpose(S), 0.5)


def _eigenpairs_rule(node: Node, cotangent: Node) -> Node:
    # Giles, "An extended collection of matrix derivative results" (2008): with eigenvectors for
    # the columns of V and Fᵢⱼ = 1 / (λⱼ - λᵢ), Ā = V (diag(λ̄) + F ∘ VᵀV̄) Vᵀ.
    (values, rows), (of_values, of_rows) = _unpacked(node), _unpacked(cotangent)
    gaps = values - reshape(values, (values.size, 1))
    rotation = chain(matmul(rows, transpose(of_rows)), 1 / gaps)
    middle = where(node.graph.node(np.eye(values.size)), of_values, rotation)
    return matmul(transpose(rows), matmul(middle, rows))


def _right_side_rule(node: Node, cotangent: Node) -> Node:
    solver = solve if node.op is SOLVE else solve_lower
    return solver(node.operands[0], cotangent, not node.detail)


def _matrix_rule(node: Node, cotangent: Node) -> Node:
    adjoint = _right_side_rule(node, cotangent)
    left, right = (node, adjoint) if node.detail else (adjoint, node)
    return matmul(transpose(-left), right)


MATMUL = Op(
    "matmul",
    (
        lambda node, cotangent: matmul(cotangent, transpose(node.operands[1])),
        lambda node, cotangent: matmul(transpose(node.operands[0]), cotangent),
    ),
)
CHOLESKY = Op("cholesky", (_cholesky_rule,))
SOLVE_LOWER = Op("solve_lower", (lambda n, c: lower_triangle(_matrix_rule(n, c)), _right_side_rule))
SOLVE = Op("solve", (_matrix_rule, _right_side_rule, None))
EIGENPAIRS = Op("eigenpairs", (_eigenpairs_rule,))
LU = Op("lu", (None,))
REPORT = Op("report", (None,))
LOG_DETERMINANT = Op(
    "log_determinant", (lambda n, c: c * transpose(inverse(n.operands[0])),), has_value_operand=True
)
