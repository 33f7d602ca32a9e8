"""The calling convention by which kernels evaluate a traced or a black-box function.

An `Objective` is a C struct. For each kind of request it holds the frame of a linked program, or
zero. A request that has no program, or whose program fails a guard, goes to a Python object, the
`Server`.

Any evaluation may raise: the user's own error, Ctrl-C, or an exhausted budget.
"""

from ctypes import Structure, c_double, c_int64
from enum import IntEnum

from talweg.native.internals.cpython import call_python
from talweg.native.kernel import Floats, helper
from talweg.native.pointers import address_of, call, floats_at, record_at
from talweg.native.vectors import fill


class Request(IntEnum):
    """What can be asked of a function f at a point x, with a vector v and an array `out`."""

    VALUE = 0  # return f(x)
    GRADIENT = 1  # return f(x), with its gradient in out
    HESSIAN_TIMES = 2  # out = Hessian @ v
    HESSIAN = 3  # out = Hessian
    POLL = 4  # let Python check the budget and Ctrl-C
    # Of a vector function:
    VALUES = 5  # out = f(x)
    JACOBIAN_TIMES = 6  # out = Jacobian @ v
    TIMES_JACOBIAN = 7  # out = v @ Jacobian
    JACOBIAN = 8  # out = Jacobian
    # Of a sum of squares, with the residuals r and their Jacobian J. See `graph.squares.products`.
    SQUARES = 9  # return f(x), with [J r]'[J r] in out
    SQUARES_IN_BASIS = 10  # the same with J @ v for J, where v is an upper triangular matrix
    PREFETCH = 11  # a hint that f(x) is about to be asked for


class Objective(Structure):
    """What a kernel needs to evaluate a function."""

    _fields_ = (
        ("entry", c_int64),  # entry(frame, x, v, out): the value's address, or 0 if a guard fails
        ("frames", c_int64 * len(Request)),
        ("answered", c_int64 * len(Request)),  # how often programs answered each request
        ("server", c_int64),
        ("credit", c_int64),  # how many more answers programs may give before a poll
        ("traced", c_int64),  # whether derivatives cost about as much as a value
        ("cost", c_double),  # roughly the operations in a traced gradient, or else infinity
        ("differenced", c_int64),  # whether the gradient comes from finite differences
        ("noise", c_double),  # the error in the value at the last gradient, if more than rounding
        ("precision", c_double),  # the relative noise that adaptive solvers leave, if there are any
        ("lower", c_int64),  # the addresses of the bounds, or 0 if there are none
        ("upper", c_int64),
        ("trusted", c_int64),  # for a black box, the address of the longest moves to try at once
        ("prefetches", c_int64),  # whether there are workers, to which hints are of use
    )


objective_at = record_at(Objective)


@helper
def ask(objective: Objective, request: int, x: Floats, v: Floats, out: Floats) -> float:
    """Have a program answer `request` if one can, and the server otherwise."""
    frame = objective.frames[request]
    if frame != 0:
        if objective.credit <= 0:
            call_python(objective.server, Request.POLL.value, (x, v, out))
        objective.credit -= 1
        answer = call(objective.entry, (frame, address_of(x), address_of(v), address_of(out)))
        if answer != 0:
            objective.answered[request] += 1
            return floats_at(answer, 1)[0]
    return call_python(objective.server, request, (x, v, out))


@helper
def value(objective: Objective, x: Floats) -> float:
    """Return f(x)."""
    return ask(objective, Request.VALUE.value, x, x, x)


@helper
def prefetch(objective: Objective, x: Floats) -> None:
    """Hint to an objective that `prefetches` that x is among the very next points."""
    call_python(objective.server, Request.PREFETCH.value, (x, x, x))


@helper
def value_and_gradient(objective: Objective, x: Floats, g: Floats) -> float:
    """Return f(x), and put the gradient in g."""
    return ask(objective, Request.GRADIENT.value, x, x, g)


@helper
def try_point(objective: Objective, x: Floats, g: Floats) -> tuple[float, bool]:
    """Return f(x) at a point that may yet be rejected, and whether g has its gradient.

    The gradient is computed where it is nearly free. Otherwise `value_and_gradient` at the same
    point adds it without computing the value again.
    """
    if objective.traced:
        return value_and_gradient(objective, x, g), True
    return value(objective, x), False


@helper
def hessian_times(objective: Objective, x: Floats, v: Floats, out: Floats) -> None:
    """Set `out` to the Hessian at x times v."""
    ask(objective, Request.HESSIAN_TIMES.value, x, v, out)


@helper
def hessian(objective: Objective, x: Floats, H: Floats, scratch: Floats) -> None:
    """Set H to the Hessian at x. `scratch` is as long as x."""
    if not objective.traced:
        ask(objective, Request.HESSIAN.value, x, x, floats_at(address_of(H), H.size))
        return
    row_by_row(objective, Request.HESSIAN_TIMES.value, x, H, scratch)


@helper
def values(objective: Objective, x: Floats, out: Floats) -> None:
    """Set `out` to the values of a vector function at x."""
    ask(objective, Request.VALUES.value, x, x, out)


@helper
def jacobian(objective: Objective, x: Floats, J: Floats, scratch: Floats) -> None:
    """Set the m by n matrix J to the Jacobian at x. `scratch` holds m + n floats."""
    m, n = J.shape
    if not objective.traced:
        ask(objective, Request.JACOBIAN.value, x, x, floats_at(address_of(J), J.size))
    elif m <= n:
        row_by_row(objective, Request.TIMES_JACOBIAN.value, x, J, scratch)
    else:
        unit, column = scratch[:n], scratch[n : n + m]
        fill(unit, 0.0)
        for j in range(n):
            unit[j] = 1.0
            ask(objective, Request.JACOBIAN_TIMES.value, x, unit, column)
            unit[j] = 0.0
            for i in range(m):
                J[i, j] = column[i]


@helper
def row_by_row(objective: Objective, request: int, x: Floats, out: Floats, scratch: Floats) -> None:
    """Set each row of `out` to the product that `request` names, with one unit vector."""
    unit = scratch[: len(out)]
    fill(unit, 0.0)
    for i in range(len(out)):
        unit[i] = 1.0
        ask(objective, request, x, unit, out[i])
        unit[i] = 0.0


@helper
def is_bounded(objective: Objective) -> bool:
    return objective.lower != 0


@helper
def bounds(objective: Objective, n: int) -> tuple[Floats, Floats]:
    """Return the lower and upper bounds of an objective that `is_bounded`."""
    return floats_at(objective.lower, n), floats_at(objective.upper, n)


@helper
def project(objective: Objective, x: Floats) -> None:
    """Project x onto the bounds, in place."""
    if is_bounded(objective):
        lower, upper = bounds(objective, len(x))
        for i in range(len(x)):
            x[i] = min(max(x[i], lower[i]), upper[i])
