"""Tracing, checking and choosing among the paths through a function that branches.

Solves, batches and trainings differ in when they trace and in what they do without a trace. How a
path is admitted, found and checked is the same for all of them.
"""

from collections.abc import Iterable

from talweg.errors import TraceError
from talweg.native.kernel import Floats
from talweg.problem.traced.path import Path
from talweg.trace.tape import Untraceable

DISAGREES = "gives values that differ from its trace's, through hidden state or heavy rounding"


class Paths(list[Path]):
    """At most `limit` checked paths. The first is the one whose programs kernels run."""

    __slots__ = ("limit",)

    def __init__(self, limit: int, paths: Iterable[Path] = ()) -> None:
        self.limit, self[:] = limit, paths

    def promote(self, path: Path) -> None:
        """Put a path first. If there is no room, the one that has lain unused longest goes."""
        self[:] = [path, *[other for other in self if other is not path]][: self.limit]

    def agree(self, x: Floats) -> bool:
        """Whether the path that holds at x, if there is one, gives the real function's value."""
        for path in self:
            if (ours := path.compiled(x)) is not None:
                return path.agrees(x, ours)
        return True


def checked_near(path: Path, x: Floats) -> Path:
    """Return the first path of a function, or raise Untraceable if it errs beside x."""
    if not path.agrees_near(x):
        raise Untraceable(DISAGREES)
    return path


def checked_at(path: Path, x: Floats) -> Path | None:
    """Return a further path, or None if it gives way at x. Raises Untraceable if it errs there."""
    if (ours := path.compiled(x)) is not None and not path.agrees(x, ours):
        raise Untraceable(DISAGREES)
    return None if ours is None else path


def demanded_error(refusal: Untraceable) -> TraceError:
    """Return the error for a user who has passed `trace=True`."""
    return TraceError(f"Exact derivatives were demanded, but {refusal}.")
