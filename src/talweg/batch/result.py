"""What a batch found."""

from functools import cached_property
from textwrap import fill
from typing import TYPE_CHECKING, Any

import numpy as np

from talweg.batch.outcomes import CODES, VERDICTS
from talweg.batch.report import Report
from talweg.batch.rows import Shape
from talweg.native.kernel import Floats
from talweg.problem.parameters import Layout
from talweg.verdict.verdict import Verdict

if TYPE_CHECKING:
    import pandas


class BatchResult:
    """The outcomes of many problems, in arrays whose leading axes are those of the batch.

    Attributes:
        x: The points reached, with the variables along the last axis, or a dict if the starts were.
        fun: The values there.
        success: Whether each point is a local minimum.
        verdict: What kind of point each is. Compare it with a word: `verdict == "saddle"`.
        nit, nfev: The counts of steps and evaluations.
        shape: The leading shape.
        exceptions: The first that the function raised, by the flat index of the problem.
    """

    def __init__(self, report: Report, shape: Shape, layout: Layout) -> None:
        outcomes = report.outcomes
        self.shape, self.layout, self.exceptions = shape, layout, report.errors
        self.fun, self.nit = outcomes.fun.reshape(shape), outcomes.nit.reshape(shape)
        self.nfev = outcomes.nfev.reshape(shape)
        self._x, self._codes = outcomes.x, outcomes.codes.reshape(shape)
        self._alone, self._why_slow = report.alone, report.why_slow
        self._unexamined = report.unexamined

    @cached_property
    def x(self) -> Any:
        return self._build(self._x)

    @cached_property
    def success(self) -> np.ndarray:
        return self._codes == CODES[Verdict.MINIMUM]

    @cached_property
    def verdict(self) -> np.ndarray:
        return np.array(VERDICTS, object)[self._codes]

    @property
    def counts(self) -> dict[Verdict, int]:
        """How many problems have each verdict, the commonest first."""
        counts = {v: int(np.count_nonzero(self._codes == code)) for v, code in CODES.items()}
        return {v: counts[v] for v in sorted(counts, key=lambda v: -counts[v]) if counts[v]}

    def to_frame(self) -> "pandas.DataFrame":
        """Return a table with a row for each problem, indexed by its place in the batch."""
        import pandas

        words = pandas.Categorical.from_codes(self._codes.ravel(), list(map(str, VERDICTS)))
        columns = [*self._columns(), ("success", self.success.ravel()), ("verdict", words)]
        columns += [("nit", self.nit.ravel()), ("nfev", self.nfev.ravel())]
        return table_of(columns, self._index())

    def _index(self) -> Any:
        import pandas

        lengths = [range(length) for length in self.shape]
        return pandas.MultiIndex.from_product(lengths) if len(lengths) > 1 else None

    def _columns(self) -> list[tuple[str, Any]]:
        return [*zip(self.layout.names(), self._x.T), ("fun", self.fun.ravel())]

    def _build(self, flat: Floats) -> Any:
        """Return a row of numbers for each problem in the structure of the starts."""
        return _build(self.layout, flat, self.shape)

    def __repr__(self) -> str:
        count = self._codes.size
        shape = f" in the shape {self.shape}" if len(self.shape) > 1 else ""
        verdicts = ", ".join(f"{number:,} {verdict}" for verdict, number in self.counts.items())
        lines = [f"{count:,} problem{'s' * (count != 1)}{shape}: {verdicts or 'nothing to solve'}."]
        if self._why_slow:
            lines.append(f"They were solved one by one, because {self._why_slow}.")
        elif 0 < self._alone < count:
            lines.append(f"{self._alone:,} needed a closer look, and were solved one by one.")
        if self._unexamined:
            lines.append(
                f"{self._unexamined:,} ended at no clear minimum and were not examined further. "
                f"To examine all, pass examine={count}."
            )
        for problem, error in list(self.exceptions.items())[:1]:
            lines.append(f"Problem {problem} raised {type(error).__name__}: {error}")
        return "\n".join(fill(line, 88) for line in lines)


def table_of(columns: list[tuple[str, Any]], index: Any = None) -> "pandas.DataFrame":
    """Return named columns as a table. None is lost to another of the same name."""
    import pandas

    frame = pandas.DataFrame(dict(enumerate(values for _, values in columns)), index)
    return frame.set_axis([name for name, _ in columns], axis="columns")


def _build(layout: Layout, flat: Floats, shape: Shape) -> Any:
    if layout.container is None:
        return flat.reshape(shape + layout.shape)
    ends = np.cumsum([part.size for part in layout.parts])[:-1]
    pieces = zip(layout.parts, np.split(flat, ends, axis=1))
    items = [_build(part, piece, shape) for part, piece in pieces]
    if layout.container is dict:
        return dict(zip(layout.keys, items))
    return getattr(layout.container, "_make", layout.container)(items)
