"""The values of a vector function for many problems, each at a point of its own."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from talweg.batch.rows import BatchedArray
from talweg.batch.sweep import sweep
from talweg.batch.worker import MAX_PATHS, pointer_and_stride
from talweg.native.kernel import Floats, Integers
from talweg.problem.function import Function
from talweg.problem.masks import nan_filled
from talweg.problem.objective import Request
from talweg.problem.traced.path import Path
from talweg.problem.traced.paths import checked_near
from talweg.trace.tape import Untraceable

_MIN_TRACED = 32  # For fewer problems, calls of the function are quicker than a trace.
_BLOCK_VALUES = 1 << 21


def values_at(
    function: Function, which: Integers, points: Floats, trace: bool | None
) -> Floats | list[Floats]:
    """Return the values of the problems `which`, whose data are the `BatchedArray`s in the args.

    They are NaN where a point is. They are a list if the data differ in shape, and else an array.
    """
    data = [arg for arg in function.args if isinstance(arg, BatchedArray)]
    if any(rows.is_ragged for rows in data):
        return [_call(function, i, x) for i, x in zip(which.tolist(), points)]
    is_left = np.asarray(np.isfinite(points).all(axis=1))
    if not len(which):
        return np.empty((0, 0))
    first = int(is_left.argmax())
    out = np.full((len(which), *_call(function, which[first], points[first]).shape), np.nan)
    size = _BLOCK_VALUES // max(out[0].size, 1) + 1
    for start in range(0, len(which) if trace is not False else 0, size):
        part = slice(start, start + size)
        with suppress(Untraceable):
            _sweep_paths(function, which[part], points[part], out[part], is_left[part])
    for i in np.flatnonzero(is_left).tolist():
        out[i] = _call(function, which[i], points[i])
    return out


def _sweep_paths(
    function: Function, which: Integers, points: Floats, out: Floats, is_left: np.ndarray
) -> None:
    """Trace the first problem that is left, and evaluate all that take its path, and so on."""
    varying = tuple(j for j, arg in enumerate(function.args) if isinstance(arg, BatchedArray))
    blocks = [function.args[j].gather(which) for j in varying]
    pointers = np.array([*map(pointer_and_stride, blocks)], np.int64).reshape(-1, 2)
    for _ in range(MAX_PATHS):
        if (count := np.count_nonzero(is_left)) < _MIN_TRACED:
            return
        x = points[i := int(is_left.argmax())].copy()
        own = replace(function, args=_args(function, which[i]), varying=varying)
        path = checked_near(Path(own, x), x)
        if path.translation.size != out[0].size:
            return
        binding = path.binding(Request.VALUES)
        binding.program.compile_if_hot(int(count))
        rows = np.ascontiguousarray(points), out.reshape(len(out), -1)
        sweep(binding.program.entry, binding.address, pointers, *rows, is_left)


def _args(function: Function, problem: int) -> tuple[Any, ...]:
    return tuple(arg[problem] if isinstance(arg, BatchedArray) else arg for arg in function.args)


def _call(function: Function, problem: int, x: Floats) -> Floats:
    """Call the function. Without a point, it is called at ones, for the shape of its values."""
    is_known = np.isfinite(x).all()
    try:
        with np.errstate(all="ignore"):
            values = nan_filled(function.fun(np.where(is_known, x, 1.0), *_args(function, problem)))
    except (ArithmeticError, ValueError):
        if is_known:
            raise
        return np.array(np.nan)
    return values if is_known else np.full(values.shape, np.nan)
