"""`minimize` on Dask arrays."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from talweg.many.shards import Shard, ShardedEvaluator, Shards
from talweg.native.kernel import Floats
from talweg.problem.evaluator import Evaluator
from talweg.problem.function import Function
from talweg.problem.separability import FEW, Kind, kind_of_sum, on_rows
from talweg.solve.lazy import is_lazy

_SAMPLE = 64


def sharded_evaluator(function: Function, x0: Floats, trace: bool | None) -> Evaluator:
    """Return the evaluator of a function whose Dask `args` have their rows along the first axis."""
    args = [arg.compute() if is_lazy(arg) and not arg.ndim else arg for arg in function.args]
    rows = {position: 0 for position, arg in enumerate(args) if is_lazy(arg)}
    function = replace(function, args=tuple(args))
    if not rows:
        return Evaluator(function, x0, trace)
    shards = Shards({f"args[{i}]": args[i] for i in rows}, list(rows.values()))
    sample = _with_data(function, list(rows), *shards.sample(_SAMPLE))
    values = sample if sample.jac is not True else replace(sample, fun=partial(_first, sample.fun))
    kind = kind_of_sum(values, rows, x0)
    check = partial(kind_of_sum, values, rows, known=kind)

    opener = partial(_open, sample, list(rows), trace)
    shards.open(opener)
    count, local = len(shards.sizes), []
    if kind is Kind.MEAN:
        weights = [size / sum(shards.sizes) for size in shards.sizes]
    else:
        # Each shard brings the terms that are free of rows. They are twice the value on some rows,
        # less the value on those rows taken twice, and all but one copy must go.
        weights = [1.0] * count + [2.0 * (1 - count), count - 1.0] * (count > 1)
        for copies in (1, 2) * (count > 1):
            few = on_rows(sample, rows, np.tile(np.arange(FEW), copies))
            local.append(Shard(opener, *(few.args[position] for position in rows)))
    return ShardedEvaluator(function, x0, shards, weights, local, check)


def _first(fun: Callable[..., Any], *args: Any) -> Any:
    return fun(*args)[0]


def _with_data(function: Function, positions: list[int], *arrays: np.ndarray) -> Function:
    own = dict(zip(positions, arrays))
    return replace(function, args=tuple(own.get(i, arg) for i, arg in enumerate(function.args)))


def _open(
    function: Function, positions: list[int], trace: bool | None, x: Floats, *arrays: np.ndarray
) -> Evaluator:
    return Evaluator(_with_data(function, positions, *arrays), x, trace)
