"""`minimize` on Dask arrays."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from talweg.cluster.lazy import is_lazy
from talweg.cluster.serialisation import Serialised
from talweg.cluster.shards import Opener, Shard, ShardedEvaluator, Shards, prober_of
from talweg.cluster.weights import copies, weights_at
from talweg.native.kernel import Floats
from talweg.problem.evaluator import Evaluator
from talweg.problem.function import Function
from talweg.problem.traced.separability import SAMPLE


def sharded_evaluator(function: Function, x0: Floats, trace: bool | None) -> Evaluator:
    """Return the evaluator of a function whose Dask `args` have their rows along the first axis."""
    args = [arg.compute() if is_lazy(arg) and not arg.ndim else arg for arg in function.args]
    rows = {position: 0 for position, arg in enumerate(args) if is_lazy(arg)}
    function = replace(function, args=tuple(args))
    if not rows:
        return Evaluator(function, x0, trace)
    # The proof is of the value alone: derivatives of the user's may assume all the rows.
    if function.gives_gradient:
        fun = partial(_first, function.fun) if function.jac is True else function.fun
        function, trace = replace(function, fun=fun, jac=None), trace or None
    function = replace(function, hess=None, hessp=None)
    shards = Shards({f"args[{i}]": args[i] for i in rows}, list(rows.values()))
    sample = _with_data(function, list(rows), *shards.sample(SAMPLE))
    opener = partial(_open, sample, list(rows), trace)

    def shard_of_copies(count: int) -> Shard:
        few = copies(sample, rows, count)
        return Shard(
            Serialised(Opener(opener, prober_of(sample))),
            *(few.args[position] for position in rows),
        )

    weights = partial(weights_at, sample, rows, shards.sizes)
    evaluator = ShardedEvaluator(sample, x0, shards, weights, shard_of_copies)
    evaluator.open(opener)
    return evaluator


def _first(fun: Callable[..., Any], *args: Any) -> Any:
    return fun(*args)[0]


def _with_data(function: Function, positions: list[int], *arrays: np.ndarray) -> Function:
    if any(map(np.ma.is_masked, arrays)):
        raise ValueError(
            "A Dask array in args has masked values, which a sum over shards cannot count. "
            "Leave those rows out, or fill them and pass weights."
        )
    own = dict(zip(positions, map(np.asarray, arrays)))
    return replace(function, args=tuple(own.get(i, arg) for i, arg in enumerate(function.args)))


def _open(
    function: Function, positions: list[int], trace: bool | None, x: Floats, *arrays: np.ndarray
) -> Evaluator:
    return Evaluator(_with_data(function, positions, *arrays), x, trace)
