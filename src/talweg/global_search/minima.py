"""What a global search found: the lowest point, and every distinct minimum."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from talweg.native.kernel import Floats, Integers
from talweg.solve.result import Result
from talweg.storage.schema import record

if TYPE_CHECKING:
    import pandas

_SHOWN = 6


class Minimum(NamedTuple):
    """A local minimum. `reached` counts all searches that ended there, `from_starts` the first."""

    x: Any
    fun: float
    reached: int
    from_starts: int


class Census(NamedTuple):
    """The distinct minima, lowest first, and the searches that they came from."""

    x: Floats
    fun: Floats
    reached: Integers
    from_starts: Integers
    starts: int
    hops: int
    unsettled: int  # starts that led to no known minimum
    novelty: float  # the share of the starts that ended at a point of their own
    is_cut_short: bool


class GlobalResult(Result):
    """The `Result` at the lowest point of a global search, with its counts for the whole search.

    Attributes:
        minima: The distinct local minima that were found, lowest first, each with its `x`, its
            `fun`, and how often it was `reached`.
        chance_of_more: About how likely one more start is to end somewhere new.
        starts, hops: How many local searches began at space-filling points, and after those.
    """

    extras = ("minima", "chance_of_more", "starts", "hops")

    _kind = "GlobalResult"
    _schema = Result._schema.extended(
        "census=_census",
        census=record(
            Census, "x fun reached from_starts starts hops unsettled novelty is_cut_short"
        ),
    )

    def __init__(self, best: Result, census: Census) -> None:
        vars(self).update(vars(best), extras=(*best.extras, *GlobalResult.extras))
        self._census, self.starts, self.hops = census, census.starts, census.hops
        self.chance_of_more = census.novelty
        self.message = f"{self._outlook()} At the best point: {best.message}"

    @cached_property
    def minima(self) -> list[Minimum]:
        x, fun, reached, from_starts = self._census[:4]
        values = (self.sign * fun + 0.0).tolist()
        rows = zip(map(self.layout.build, x), values, reached.tolist(), from_starts.tolist())
        return [Minimum(*row) for row in rows]

    def to_frame(self) -> "pandas.DataFrame":
        """Return the minima as a table."""
        from talweg.batch.result import table_of

        x, fun, reached, from_starts = self._census[:4]
        counts = [("fun", self.sign * fun), ("reached", reached), ("from_starts", from_starts)]
        return table_of([*zip(self.layout.names(), x.T), *counts])

    def summary(self) -> list[tuple[str, str]]:
        rows = [row for row in super().summary() if row[0] not in GlobalResult.extras]
        lines = [
            f"{self.sign * fun + 0.0:.9g} at {_point(x)}, reached {_times(reached)}"
            for x, fun, reached in zip(*(column[:_SHOWN] for column in self._census[:3]))
        ]
        if (more := len(self._census.fun) - _SHOWN) > 0:
            lines.append(f"and {more:,} more")
        rows.insert(3, ("minima" if self.sign > 0 else "maxima", "\n".join(lines) or "none"))
        return rows

    def _outlook(self) -> str:
        census, count = self._census, len(self._census.fun)
        one, several = ("minimum", "minima") if self.sign > 0 else ("maximum", "maxima")
        better = "lower" if self.sign > 0 else "higher"
        hops = f" and {census.hops:,} hops" if census.hops else ""
        found = f"{count:,} distinct {several}" if count > 1 else f"{count or 'no'} {one}"
        sentences = [f"{census.starts:,} start{'s' * (census.starts != 1)}{hops} found {found}."]
        if census.is_cut_short:
            sentences.append("The search was cut short.")
        if census.unsettled:
            sentences.append(f"{census.unsettled:,} of the starts led to no proven {one}.")
        if census.novelty:
            sentences.append(
                f"More are likely: about {census.novelty:.0%} of further starts would end "
                f"somewhere new, so a {better} one may exist."
                if census.novelty >= 0.01
                else f"A rare one was reached only once, so there may be more, and a {better} one."
            )
        elif count and not census.is_cut_short:
            # A basin with a share p of the box is missed with the chance (1 - p)^starts.
            share = 1 - 0.05 ** (1 / census.starts)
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
