"""The result of `multistart`: the best point, and every distinct local minimum."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, SupportsIndex

import numpy as np

from talweg.native.kernel import Floats, Integers
from talweg.solve.result import Result
from talweg.storage import reduce_to_arguments
from talweg.storage.schema import record
from talweg.wording import counted

if TYPE_CHECKING:
    import pandas

_SHOWN = 6


class Minimum(NamedTuple):
    """A local minimum that `multistart` found.

    Attributes
    ----------
    x : ndarray or dict
        The point, in the structure of the variables.
    fun : float
        The value there.
    reached : int
        How many local searches ended there.
    from_starts : int
        How many of those began at the space-filling starts.

    Examples
    --------
    >>> import talweg as tw
    >>> _, second = tw.multistart("x^4 - 2x^2 + x/2", [(-2, 2)], starts=16).minima
    >>> second.x.round(2), round(second.fun, 2)
    (array([0.93]), -0.52)
    """

    x: Any
    fun: float
    reached: int
    from_starts: int

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return reduce_to_arguments(self, protocol)


class DistinctMinima(NamedTuple):
    """The distinct minima, lowest first, and the searches that they came from."""

    x: Floats
    fun: Floats
    reached: Integers
    from_starts: Integers
    starts: int
    hops: int
    unsettled: int  # starts that led to no known minimum
    chance_of_more: float  # the Good-Turing estimate: the fraction of starts with a unique end
    is_cut_short: bool


class GlobalResult(Result):
    """The `Result` at the best point of a global search, with the counts of the whole search.

    Attributes
    ----------
    minima : list of Minimum
        The distinct local minima that were found, lowest first.
    chance_of_more : float
        The Good-Turing estimate of the probability that one more start would end somewhere new.
    starts : int
        How many local searches began at space-filling points.
    hops : int
        How many began at trial vectors of differential evolution.

    Examples
    --------
    >>> import talweg as tw
    >>> result = tw.multistart("x^4 - 2x^2 + x/2", [(-2, 2)], starts=16)
    >>> result.x.round(2), len(result.minima), result.starts
    (array([-1.06]), 2, 16)
    """

    extras = ("minima", "chance_of_more", "starts", "hops")

    _kind = "GlobalResult"
    # The format's keys are fixed: "census" is `_distinct`, and "novelty" is `chance_of_more`.
    _schema = Result._schema.extended(
        "census=_distinct",
        census=record(
            DistinctMinima,
            "x fun reached from_starts starts hops unsettled novelty=chance_of_more is_cut_short",
        ),
    )

    def __init__(self, best: Result, distinct: DistinctMinima) -> None:
        vars(self).update(vars(best), extras=(*best.extras, *GlobalResult.extras))
        self._distinct, self.starts, self.hops = distinct, distinct.starts, distinct.hops
        self.chance_of_more = distinct.chance_of_more
        self.message = f"{self._coverage_message()} At the best point: {best.message}"

    @cached_property
    def minima(self) -> list[Minimum]:
        x, fun, reached, from_starts = self._distinct[:4]
        values = (self.sign * fun + 0.0).tolist()
        rows = zip(map(self.layout.build, x), values, reached.tolist(), from_starts.tolist())
        return [Minimum(*row) for row in rows]

    def to_frame(self) -> "pandas.DataFrame":
        """Return the minima as a table."""
        from talweg.batch.result import table_of

        x, fun, reached, from_starts = self._distinct[:4]
        counts = [("fun", self.sign * fun), ("reached", reached), ("from_starts", from_starts)]
        return table_of([*zip(self.layout.names(), x.T), *counts])

    def summary(self) -> list[tuple[str, str]]:
        rows = [row for row in super().summary() if row[0] not in GlobalResult.extras]
        lines = [
            f"{self.sign * fun + 0.0:.9g} at {_point(x)}, reached {_times(reached)}"
            for x, fun, reached in zip(*(column[:_SHOWN] for column in self._distinct[:3]))
        ]
        if (more := len(self._distinct.fun) - _SHOWN) > 0:
            lines.append(f"and {more:,} more")
        rows.insert(3, ("minima" if self.sign > 0 else "maxima", "\n".join(lines) or "none"))
        return rows

    def _coverage_message(self) -> str:
        distinct, count = self._distinct, len(self._distinct.fun)
        one, several = ("minimum", "minima") if self.sign > 0 else ("maximum", "maxima")
        better = "lower" if self.sign > 0 else "higher"
        hops = f" and {distinct.hops:,} trials of differential evolution" if distinct.hops else ""
        found = f"{count:,} distinct {several}" if count > 1 else f"{count or 'no'} {one}"
        starts = counted(distinct.starts, "start")
        sentences = [f"{starts}{hops} found {found}."]
        if distinct.is_cut_short:
            sentences.append("The search was cut short.")
        if distinct.unsettled:
            sentences.append(f"{distinct.unsettled:,} of the starts led to no proven {one}.")
        if distinct.chance_of_more:
            sentences.append(
                f"More are likely: about {distinct.chance_of_more:.0%} of further starts would end "
                f"somewhere new, so a {better} one may exist."
                if distinct.chance_of_more >= 0.01
                else f"A rare one was reached only once, so there may be more, and a {better} one."
            )
        elif count and not distinct.is_cut_short:
            # A basin with a share p of the box is missed with the chance (1 - p)^starts.
            share = 1 - 0.05 ** (1 / distinct.starts)
            sentences.append(
                f"{'Each' if count > 1 else 'It'} was reached repeatedly. Another may exist, and "
                f"be {better}, but its basin is unlikely to fill {100 * share:.2g}% of the box."
            )
        return " ".join(sentences)


def _point(x: Floats) -> str:
    numbers = [f"{value:.6g}" for value in (x[:4] + 0.0)]
    return f"({', '.join(numbers)}{', ...' * (len(x) > 4)})"


def _times(count: np.int64) -> str:
    return "once" if count == 1 else f"{count:,} times"
