"""How the values of a function on shards of rows add up to its value on all of them.

On n rows, a function that passes the proof is `n**d * S + sum(n**p * a[p])`, where S is a sum over
the rows and the a[p] do not depend on them. Weights of `(N / n)**d` add up the shards' S rightly.
The other terms are corrected by evaluations on copies of a few rows.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from talweg.native.kernel import Floats
from talweg.problem.function import Function
from talweg.problem.traced.path import real_value
from talweg.problem.traced.separability import SAMPLE, RowAxes, on_rows, sample_of, trace_rows
from talweg.trace.tape import Untraceable

FEW = 5
"""The rows of which copies are made."""

_TOLERANCE = math.sqrt(np.finfo(np.float32).eps)  # The data may be in single precision.


class NotASum(ValueError):
    """A function of Dask arrays that cannot be computed shard by shard."""

    def __init__(self, refusal: Untraceable) -> None:
        super().__init__(
            f"With Dask arrays, the function must be one sum or mean over their rows, plus terms "
            f"that do not depend on them. That cannot be shown, because {refusal}."
        )


class Weights(NamedTuple):
    """A weight for each shard, and for the function on 1, 2, ... copies of a few rows."""

    of_shards: Sequence[float]
    of_copies: Sequence[float] = ()
    is_everywhere: bool = True
    """Whether they hold at every point, as they do if the function takes no branch."""


def weights_at(function: Function, rows: RowAxes, sizes: Sequence[int], x: Floats) -> Weights:
    """Return the weights of shards of these `sizes`, or raise NotASum. The args hold a sample."""
    sample = sample_of(function, rows)
    try:
        tape = trace_rows(sample, rows, x)
        result = tape.outcome()
        if result.axis is not None:
            raise Untraceable("returns a value for each row, and not their sum")
        if len(result.totals) > 1:
            raise Untraceable("mixes sums and means")
        power, others = min(result.totals, default=-1.0), sorted(result.powers)
        _check_values(sample, rows, x, power, others)
    except Untraceable as refusal:
        raise NotASum(refusal) from None
    return _weights(power, others, sizes)._replace(is_everywhere=not tape.branches)


def copies(function: Function, rows: RowAxes, count: int) -> Function:
    """Return the function of `count` copies of a few of its rows."""
    return on_rows(sample_of(function, rows), rows, np.tile(np.arange(FEW), count))


def _weights(d: float, powers: Sequence[float], sizes: Sequence[int]) -> Weights:
    n = np.array(sizes, dtype=float)
    weights = (n.sum() / n) ** d
    # On copies of the same rows, S grows as n does. Terms of that power are right already.
    wrong = [p for p in powers if p != d + 1] if len(n) > 1 else []
    if not wrong:
        return Weights(weights.tolist())
    missing = [n.sum() ** p - weights @ n**p for p in wrong]
    vandermonde = (FEW * np.arange(1.0, len(wrong) + 2)) ** np.array([*wrong, d + 1])[:, None]
    return Weights(weights.tolist(), np.linalg.solve(vandermonde, [*missing, 0.0]).tolist())


def _check_values(
    sample: Function, rows: RowAxes, x: Floats, d: float, powers: Sequence[float]
) -> None:
    """Check the proof against the real function, on a partition of a sample in two."""
    cut = SAMPLE // 3
    weights = _weights(d, powers, [cut, SAMPLE - cut])
    parts = [on_rows(sample, rows, half) for half in (slice(cut), slice(cut, None))]
    parts += [copies(sample, rows, i + 1) for i in range(len(weights.of_copies))]
    signed = [*weights.of_shards, *weights.of_copies, -1.0]

    def differs_at(point: Floats) -> bool:
        point = point if sample.box is None else np.clip(point, *sample.box)
        terms = [w * real_value(part, point) for w, part in zip(signed, [*parts, sample])]
        return abs(sum(terms)) > _TOLERANCE * sum(map(abs, terms))

    # At a perfect fit the values are all rounding, so a point beside it must confirm it.
    if differs_at(x) and differs_at(x + 0.01 * np.where(x, x, 1.0)):
        raise Untraceable("gives values on parts of a sample that do not add up")
