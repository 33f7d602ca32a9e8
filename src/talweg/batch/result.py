"""The result of `minimize_many`."""

from functools import cached_property
from textwrap import fill
from typing import TYPE_CHECKING, Any

import numpy as np

from talweg.batch.outcomes import CODES, VERDICTS
from talweg.batch.rows import Shape
from talweg.batch.state import BatchState
from talweg.errors import DomainError, TraceError
from talweg.native.kernel import Floats, Integers
from talweg.problem.parameters import LAYOUT, Layout
from talweg.results import BaseResult
from talweg.storage.schema import Codec, Data, Schema, public_class
from talweg.verdict.verdict import Verdict
from talweg.wording import counted

if TYPE_CHECKING:
    import pandas


def _restore_codes(data: Data) -> np.ndarray:
    return np.array([CODES[Verdict(word)] for word in data["words"]], np.uint8)[data["codes"]]


def _store_error(error: Exception) -> Any:
    """Return one of our errors as the name of its public class, or else as a built-in one."""
    if type(error) in (DomainError, TraceError):
        return type(error).__name__, error.args
    if type(error).__module__.startswith("talweg."):
        builtin = next(cls for cls in type(error).__mro__ if cls.__module__ == "builtins")
        return builtin(str(error))
    return error


def _restore_error(data: Any) -> Exception:
    return public_class(data[0])(*data[1]) if type(data) is tuple else data


_WORDS = tuple(map(str, VERDICTS))
_CODES = Codec(lambda codes: {"codes": codes, "words": _WORDS}, _restore_codes)
_EXCEPTIONS = Codec(
    lambda errors: {problem: _store_error(error) for problem, error in errors.items()},
    lambda data: {problem: _restore_error(error) for problem, error in data.items()},
)


class BatchResult(BaseResult):
    """The results of many problems, in arrays whose leading axes are those of the batch.

    Attributes
    ----------
    x : ndarray or dict
        The points reached, with the variables along the last axis, or a dict if the starts were.
    fun : ndarray
        The values there.
    success : ndarray of bool
        Whether each point is a local minimum.
    verdict : ndarray of Verdict
        What kind of point each is. Compare it with a word: `verdict == "saddle"`.
    nit, nfev : ndarray of int
        The counts of iterations and evaluations.
    shape : tuple of int
        The leading shape.
    exceptions : dict
        The first 100 exceptions that the function raised, by the flat index of the problem.
    on_device : int or None
        With a `device`, how many problems it solved. The CPU solved the others.

    Examples
    --------
    >>> import talweg as tw
    >>> batch = tw.minimize_many("(x^2 - 1)^2", [[-3.0], [2.0]])
    >>> batch.x.shape, batch.success, batch.x[1].round(6)
    ((2, 1), array([ True,  True]), array([1.]))
    """

    fun: Floats
    nit: Integers
    nfev: Integers
    on_device: int | None = None

    _kind = "BatchResult"
    _schema = Schema(
        """shape layout x=_x fun verdicts=_codes nit nfev exceptions alone=_alone
        unexamined=_unexamined why_slow=_fallback_reason on_device""",
        layout=LAYOUT,
        verdicts=_CODES,
        exceptions=_EXCEPTIONS,
    )

    def __init__(self, state: BatchState, shape: Shape, layout: Layout) -> None:
        outcomes = state.outcomes
        self.shape, self.layout, self.exceptions = shape, layout, state.errors
        self.fun, self.nit = outcomes.fun.reshape(shape), outcomes.nit.reshape(shape)
        self.nfev = outcomes.nfev.reshape(shape)
        self._x, self._codes = outcomes.x, outcomes.codes.reshape(shape)
        self._alone, self._fallback_reason = state.alone, state.fallback_reason
        self._unexamined = state.unexamined
        if state.has_device:
            self.on_device = int(np.count_nonzero(state.on_device))

    @cached_property
    def x(self) -> Floats | dict[str, Floats]:
        return self._build(self._x)

    @cached_property
    def success(self) -> np.ndarray:  # type: ignore[override]
        return self._codes == CODES[Verdict.MINIMUM]

    @cached_property
    def verdict(self) -> np.ndarray:  # type: ignore[override]
        return np.array(VERDICTS, object)[self._codes]

    @property
    def counts(self) -> dict[Verdict, int]:
        """How many problems have each verdict, the commonest first."""
        counts = {v: int(np.count_nonzero(self._codes == code)) for v, code in CODES.items()}
        return {v: counts[v] for v in sorted(counts, key=lambda v: -counts[v]) if counts[v]}

    def to_frame(self) -> "pandas.DataFrame":
        """Return a table with a row for each problem, indexed by its place in the batch."""
        import pandas

        words = pandas.Categorical.from_codes(self._codes.ravel(), _WORDS)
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

    def _json_fields(self) -> dict[str, Any]:
        errors = {problem: str(error) for problem, error in self.exceptions.items()}
        return self._pick("shape x fun success verdict nit nfev") | {"exceptions": errors}

    def summary(self) -> list[tuple[str, str]]:
        count = self._codes.size
        shape = f" in the shape {self.shape}" if len(self.shape) > 1 else ""
        verdicts = ", ".join(f"{number:,} {verdict}" for verdict, number in self.counts.items())
        lines = [f"{counted(count, 'problem')}{shape}: {verdicts or 'nothing to solve'}."]
        if self.on_device is not None and self.on_device < count:
            lines.append(f"The GPU solved {self.on_device:,} of them, and the CPU the others.")
        if self._fallback_reason:
            lines.append(f"They were solved one by one, because {self._fallback_reason}.")
        elif 0 < self._alone < count:
            lines.append(f"{self._alone:,} needed a closer look, and were solved one by one.")
        if self._unexamined:
            lines.append(
                f"{self._unexamined:,} ended at no clear minimum and were not examined further. "
                f"To examine all, pass examine={count}."
            )
        for problem, error in list(self.exceptions.items())[:1]:
            lines.append(f"Problem {problem} raised {type(error).__name__}: {error}")
        return [("verdicts", lines[0]), *(("note", line) for line in lines[1:])]

    def __repr__(self) -> str:
        return "\n".join(fill(sentence, 88) for _, sentence in self.summary())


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
