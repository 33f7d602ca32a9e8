"""The state of an integration, and what both methods do with it.

Its vectors hold the states and then a block of the same length for each sensitivity. They are rows
of one matrix, padded with zeros to whole SIMD vectors.
"""

import math
from ctypes import Structure, c_double, c_int64, sizeof
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from talweg.native.kernel import Floats, helper, inlined, summing
from talweg.native.lanes import DOUBLE, WIDTH, WORD, Lanes, counted_loop
from talweg.native.nested.callees import run_callee
from talweg.native.nested.records import OK
from talweg.native.pointers import address_of, build_array, floats_at, record_at
from talweg.native.vectors import fill

STAGES = 16
"""The rows from 0 up to this belong to the method, which interpolates from them."""
Y, NEW, POINT, ERROR, SPARE, WEIGHTS, PEAKS, ZEROS, MORE = range(STAGES, STAGES + 9)
ROWS = MORE + 11
DEGREE = 7
"""Of the interpolants, in the basis θ, θ(1 - θ), θ²(1 - θ), θ²(1 - θ)²..."""

_SMALL_STATE = 1e-4
"""The share of the largest state so far below which a state is held to an absolute tolerance."""
_SMALL_SENSITIVITY = 1e-2
"""The same for a sensitivity, against its own past. It crosses zero often, and matters less."""
_NEGLIGIBLE = 1e-3
"""The share of a state's tolerance that its sensitivities get at least, as they may be noise."""


class Integration(Structure):
    """Frames of subprograms, addresses in the scratch, and the state of the step-size control."""

    _fields_ = (
        *((name, c_int64) for name in "slope margins right_modes jump jacobian".split()),
        ("states", c_int64),
        ("size", c_int64),
        ("stride", c_int64),  # the padded size
        ("switches", c_int64),
        ("vectors", c_int64),
        ("clock", c_int64),  # t, the modes, the new modes and the margin crossed
        ("samples", c_int64),  # of the margins
        ("coefficients", c_int64),  # 2 * STAGES floats, of which the second half stay zero
        ("matrices", c_int64),
        ("t", c_double),
        ("h", c_double),  # the step at hand, with its sign
        ("rtol", c_double),
        ("atol", c_double),
        ("expected", c_double),  # the size of the states, if they all start at zero
        ("status", c_double),  # of the last call that failed
        ("checks_sensitivities", c_int64),
        ("is_stiff", c_int64),
        ("evidence", c_int64),  # how many recent steps speak for the other method
        ("table", c_int64),  # the interpolant's weights for each function of the basis
        ("terms", c_int64),  # how many rows it combines
        ("scale", c_double),  # and their common factor
        ("factored", c_double),  # the step for which Radau's matrices hold, or 0
        ("previous", c_double),  # the step whose stages predict the next, or 0
        ("jacobian_age", c_int64),  # in steps, or -1 if there is none
        ("jacobian_norm", c_double),
    )


run_at = record_at(Integration)
RUN_LENGTH = -(-sizeof(Integration) // (8 * WIDTH)) * WIDTH


@intrinsic
def row(typing: Any, run: Any, k: Any) -> Any:
    """Return vector k of a run. Helpers cannot return arrays, and inlining compiles slowly."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        record = Lanes(builder, builder.ptrtoint(args[0], WORD))
        first, stride, size = (
            (record + f.offset).load(WORD)
            for f in (Integration.vectors, Integration.stride, Integration.size)
        )
        address = first + stride * Lanes(builder, args[1]) * 8
        return build_array(context, builder, signature.return_type, address.value, [size.value])

    return types.float64[::1](run, types.int64), build


@helper
def evaluate(run: Integration, frame: int, t: float, y: Floats, out: Floats) -> None:
    """Run one of the subprograms. If it fails, its results are NaN."""
    floats_at(run.clock, 1)[0] = t
    status = run_callee(frame, y, floats_at(run.clock, 1), out)
    if status != OK:
        run.status = status
        fill(out, math.nan)


@intrinsic
def linear_combination(typing: Any, addresses: Any, scale: Any, sizes: Any) -> Any:
    """Set `out = base + scale * weights @ rows`, for the addresses (out, base, weights, rows).

    The sizes are the number of rows, their stride in floats, and how many floats to compute.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        out, base, weights, rows = (
            Lanes(builder, builder.extract_value(args[0], i)) for i in range(4)
        )
        count, stride, length = (
            Lanes(builder, builder.extract_value(args[2], i)) for i in range(3)
        )
        vector, factor = ir.VectorType(DOUBLE, WIDTH), Lanes(builder, args[1]).splat()
        with counted_loop(length * 8, 8 * WIDTH) as offset:
            sums = {0: factor.like(0.0)}
            with counted_loop(count, 1, sums) as j:
                weight = (weights + j * 8).load(DOUBLE).splat()
                sums[0] = (rows + j * stride * 8 + offset).load(vector).fma(weight, sums[0])
            (out + offset).store(sums[0].fma(factor, (base + offset).load(vector)))
        return context.get_dummy_value()

    words = types.UniTuple(types.int64, 4), types.float64, types.UniTuple(types.int64, 3)
    return types.none(*words), build


@helper
def combine(
    run: Integration, out: int, base: int, scale: float, weights: Floats, first: int
) -> None:
    """Set row `out` to row `base`, plus `scale` times a combination of the rows from `first`."""
    start, step = run.vectors, 8 * run.stride
    addresses = start + out * step, start + base * step, address_of(weights), start + first * step
    linear_combination(addresses, scale, (len(weights), run.stride, run.size))


@inlined
def interpolation_weights(run: Integration, theta: float) -> Floats:
    """Return the weights of the method's rows at the share `theta` of the step."""
    basis, product = floats_at(run.samples - 8 * WIDTH, DEGREE), 1.0
    for k in range(DEGREE):
        product *= 1 - theta if k % 2 else theta
        basis[k] = product
    addresses = run.coefficients, run.coefficients + 8 * STAGES, address_of(basis), run.table
    linear_combination(addresses, 1.0, (DEGREE, STAGES, run.terms))
    return floats_at(run.coefficients, run.terms)


@helper
def interpolate(run: Integration, t: float, length: int) -> None:
    """Set the first `length` floats of POINT to the solution at a time within the last step."""
    weights, out = interpolation_weights(run, (t - run.t) / run.h), row(run, POINT)
    addresses = address_of(out), address_of(row(run, Y)), address_of(weights), run.vectors
    linear_combination(addresses, run.scale, (len(weights), run.stride, length))


@helper
def set_weights(run: Integration) -> None:
    """Set the reciprocal of the error that each element may have in the step from Y to NEW."""
    y, new, peaks = row(run, Y), row(run, NEW), row(run, PEAKS)
    weights, n = row(run, WEIGHTS), run.states
    for first in range(0, run.size, n):
        top = 0.0 if first else run.expected
        for i in range(first, first + n):
            top = max(top, peaks[i], abs(new[i]))
        floor = run.rtol * _SMALL_STATE * top
        for i in range(first, first + n):
            allowed = run.rtol * max(abs(y[i]), abs(new[i])) + 1e-300
            if first == 0:
                weights[i] = allowed + min(floor, run.atol)
            else:
                allowed += floor + run.rtol * _SMALL_SENSITIVITY * peaks[i]
                weights[i] = allowed + _NEGLIGIBLE * weights[i - first]
    for i in range(len(weights)):
        weights[i] = 1 / weights[i]
    if not run.checks_sensitivities:
        fill(weights[n:], 0.0)


@summing
def mean_square(run: Integration, k: int) -> float:
    """Return the mean square of a row, in units of the errors allowed."""
    values, weights, total = row(run, k), row(run, WEIGHTS), 0.0
    for i in range(len(values)):
        total += (values[i] * weights[i]) ** 2
    return total / len(values)
