"""Rows of data that stay where Dask has them, and an evaluator that adds up what they answer."""

import math
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np

from talweg.cluster.probes import Probe, Prober
from talweg.cluster.serialisation import Serialised
from talweg.cluster.weights import Weights
from talweg.native.kernel import Floats, Integers
from talweg.problem.evaluator import Derivatives, Evaluator
from talweg.problem.function import Function
from talweg.problem.objective import Request
from talweg.problem.traced.path import real_value

_SAMPLED_SHARDS = 8
_FEWEST_ROWS = 64
"""Smaller chunks are joined: they are not worth a task, and NumPy treats a length of 1 apart."""


class Opener(NamedTuple):
    """All that a worker needs of the function."""

    evaluator_for: Callable[..., Evaluator | None]
    """Takes a first point and a shard's arrays. Returns None if no row is of use."""
    prober: Prober
    """Evaluates the function on the sample of rows."""


class Shard:
    """Some rows, with an evaluator that is made where they lie, for that machine."""

    def __init__(self, opener: Serialised[Opener], *arrays: np.ndarray) -> None:
        self.opener, self.arrays = opener, [np.asanyarray(array) for array in arrays]
        self._evaluators: list[Evaluator | None] = []
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Shard, (self.opener, *self.arrays)

    def __sizeof__(self) -> int:
        return sum(array.nbytes for array in self.arrays)  # Dask places and spills by this.

    def answer(self, request: int, x: Floats, v: Floats, length: int) -> Floats:
        """Return the `length` numbers that a request puts out, and then its value."""
        x, v, out = np.array(x), np.array(v), np.zeros(length + 1)  # What arrives is read-only.
        with self._lock, np.errstate(all="ignore"):
            if (evaluator := self._opened(x)) is not None:
                out[-1] = evaluator.answer(request, x, v, out[:-1])
        return out

    def confirm(self, x: Floats, probes: Sequence[Probe]) -> tuple[bool, str]:
        """Return whether the trace holds at x, and why the derivatives are not exact.

        Raises ValueError if the function here differs from the client's `probes`.
        """
        for probe in probes:
            self.opener.contents.prober.require(probe, is_from_client=True)
        with self._lock:
            if (evaluator := self._opened(x := np.array(x))) is None:
                return True, ""
            return evaluator.confirm(x), evaluator.why_not_exact

    def _opened(self, x: Floats) -> Evaluator | None:
        if not self._evaluators:
            self._evaluators.append(self.opener.contents.evaluator_for(x, *self.arrays))
        return self._evaluators[0]


class Shards:
    """Arrays cut into the same rows. `axes` has the axis of the rows in each, by its name."""

    def __init__(self, arrays: dict[str, Any], axes: Sequence[int]) -> None:
        known = {name: as_dask_array(array) for name, array in arrays.items()}
        lengths = {name: array.shape[axis] for (name, array), axis in zip(known.items(), axes)}
        if len(set(lengths.values())) > 1:
            told = ", ".join(f"{name} has {length:,}" for name, length in lengths.items())
            raise ValueError(f"The Dask arrays must have the same number of rows, but {told}.")
        finest = max((array.chunks[axis] for array, axis in zip(known.values(), axes)), key=len)
        self.sizes, self.axes = _joined(finest), axes
        if not self.sizes:
            raise ValueError("The Dask arrays have no rows.")
        self._arrays = [
            array.rechunk({j: self.sizes if j == axis else -1 for j in range(array.ndim)})
            for array, axis in zip(known.values(), axes)
        ]
        self.client = None
        with suppress(ImportError, ValueError):  # Without a cluster, Dask uses threads.
            from distributed import default_client

            self.client = default_client()

    def sample(self, count: int, keep: Callable[..., Any] | None = None) -> list[np.ndarray]:
        """Return about `count` rows or all, evenly spread over a few of the shards.

        `keep` takes a shard's arrays, and returns a mask of the rows that may be chosen.
        """
        blocks, sizes = self._blocks(), np.array(self.sizes)
        if keep is not None:
            sizes = np.array(dask.compute(*(dask.delayed(_count)(keep, *own) for own in blocks)))
        if not len(usable := np.flatnonzero(sizes)):
            return []
        needed = max(_SAMPLED_SHARDS, math.ceil(count / sizes[usable].mean()))
        chosen = usable[_spread(len(usable), needed)]
        quotas = np.ceil(count * sizes[chosen] / sizes[chosen].sum()).astype(int).tolist()
        take = dask.delayed(partial(_take, self.axes, keep))
        taken = dask.compute(*(take(quota, *blocks[i]) for i, quota in zip(chosen, quotas)))
        joined = [np.ma.concatenate(parts, axis) for parts, axis in zip(zip(*taken), self.axes)]
        return [array if np.ma.is_masked(array) else array.data for array in joined]

    def _blocks(self) -> list[tuple[Any, ...]]:
        return list(zip(*(array.to_delayed().ravel() for array in self._arrays)))

    def open(self, opener: Serialised[Opener]) -> None:
        """Make the shards. A cluster keeps them, and makes again those of a worker that is lost."""
        shared = dask.delayed(opener if self.client is None else opener.pickled())
        self._shards = [dask.delayed(Shard)(shared, *own) for own in self._blocks()]
        if self.client is not None:
            self._shards = self.client.compute(self._shards)

    def ask(self, question: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Return `question(shard, *arguments)` for each shard, in their order."""
        if self.client is None:
            ask = dask.delayed(question)
            return list(dask.compute(*(ask(shard, *arguments) for shard in self._shards)))
        asked = partial(_put, question, arguments)
        return self.client.gather(self.client.map(asked, self._shards, pure=False))


def _put(question: Callable[..., Any], arguments: tuple[Any, ...], shard: Shard) -> Any:
    return question(shard, *arguments)


def _joined(chunks: Sequence[int]) -> tuple[int, ...]:
    """Return the sizes of the shards that are made of chunks of these sizes."""
    sizes = [0]
    for size in chunks:
        if sizes[-1] >= _FEWEST_ROWS:
            sizes.append(0)
        sizes[-1] += size
    if sizes[-1] < _FEWEST_ROWS:
        sizes[-2:] = [sum(sizes[-2:])]
    return tuple(filter(None, sizes))


def _spread(length: int, count: int) -> Integers:
    return np.unique(np.linspace(0, length - 1, count).astype(int))


def _count(keep: Callable[..., Any], *arrays: np.ndarray) -> int:
    return int(np.count_nonzero(keep(*arrays)))


def _take(axes: Sequence[int], keep: Any, count: int, *arrays: np.ndarray) -> list[np.ndarray]:
    rows = np.arange(arrays[0].shape[axes[0]]) if keep is None else np.flatnonzero(keep(*arrays))
    return [np.take(a, rows[_spread(len(rows), count)], axis) for a, axis in zip(arrays, axes)]


def as_dask_array(array: Any) -> Any:
    """Return an array, a series or a table as a Dask array whose chunks are known."""
    if hasattr(array, "to_dask_array"):
        if array.ndim == 1 and not isinstance(array.dtype, np.dtype):  # One of pandas' own types.
            array = array.astype(np.float64 if array.dtype.kind in "fiub" else object)
        return array.to_dask_array(lengths=True)
    array = da.asarray(array)
    return array.copy().compute_chunk_sizes() if math.isnan(array.size) else array


def prober_of(sample: Function) -> Prober:
    return Prober(partial(real_value, sample), sample.box)


class ShardedEvaluator(Evaluator):
    """Evaluates a weighted sum of what `shards` answer.

    The args of `function` hold a sample of the rows. `weights_at(x)` returns the weights, or raises
    if there are none. `copies(k)` is a shard in this process that holds k copies of a few rows.
    """

    def __init__(
        self,
        function: Function,
        x0: Floats,
        shards: Shards,
        weights_at: Callable[[Floats], Weights],
        copies: Callable[[int], Shard] | None = None,
    ) -> None:
        self._shards, self._weights_at, self._weights = shards, weights_at, weights_at(x0)
        self._copies: Any = copies and cache(copies)
        self._prober, self._start = prober_of(function), x0.copy()
        self._why_not_exact, layout = "", function.layout

        def value_and_gradient(parameters: Any) -> tuple[float, Floats]:
            x = layout.flatten(parameters, "x")
            total = function.sign * self._total(Request.GRADIENT, x, x[:0], len(x))
            return total[-1], total[:-1]

        def hessian_times(parameters: Any, direction: Any) -> Floats:
            x, v = layout.flatten(parameters, "x"), layout.flatten(direction, "v")
            return function.sign * self._total(Request.HESSIAN_TIMES, x, v, len(x))[:-1]

        given: dict[str, Any] = {"jac": True, "hess": None, "hessp": hessian_times}
        super().__init__(replace(function, fun=value_and_gradient, args=(), **given), x0, False)

    def open(self, evaluator_for: Callable[..., Evaluator | None]) -> None:
        """Make the shards. Each worker first shows that it has this process's function."""
        check = partial(self._prober.require, self._prober.near(self._start), is_from_client=True)
        self._shards.open(Serialised(Opener(evaluator_for, self._prober), check))

    @property
    def derivatives(self) -> Derivatives:
        return Derivatives.DIFFERENCES if self._why_not_exact else Derivatives.EXACT

    @property
    def why_not_exact(self) -> str:
        return self._why_not_exact

    def expect_noise(self, x: Floats) -> None:
        """Do nothing: the shards are traced, so they have no steps of differences to widen."""

    def has_sparse_jacobian(self, x: Floats) -> bool:
        return False

    def confirm(self, x: Floats, value: float = math.nan) -> bool:
        if not math.isfinite(value):
            return True
        self._weights_at(x)
        answers = self._shards.ask(Shard.confirm, x.copy(), self._prober.around(x.copy()))
        self._why_not_exact = max(why for _, why in answers)
        return all(holds for holds, _ in answers)

    def answer(self, request: int, x: Floats, v: Floats, out: Floats) -> float:
        if request < Request.SQUARES:
            return super().answer(request, x, v, out)
        if self.budget is not None:
            self.budget.check(self.counts()[0])
        self.objective.answered[request] += 1
        total = self._total(request, x, v, len(out))
        out[:] = total[:-1]
        return total[-1]

    def _total(self, request: int, x: Floats, v: Floats, length: int) -> Floats:
        weights = self._weights if self._weights.is_everywhere else self._weights_at(x)
        question = (int(request), x.copy(), v.copy(), length)
        answers = self._shards.ask(Shard.answer, *question)
        answers += [self._copies(k + 1).answer(*question) for k in range(len(weights.of_copies))]
        factors = [*weights.of_shards, *weights.of_copies]
        with np.errstate(all="ignore"):
            return sum(map(np.multiply, factors, answers), np.zeros(length + 1))
