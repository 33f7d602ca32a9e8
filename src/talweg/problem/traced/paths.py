"""The set of traced control-flow paths of a function, and their validation against it.

Solves, batches and training differ in when they trace and in how they fall back, but share this.
"""

from collections.abc import Iterable

from talweg.errors import TraceError
from talweg.native.kernel import Floats
from talweg.problem.traced.path import Path
from talweg.trace.tape import Untraceable

DISAGREES = (
    "gives values that differ from its trace's, through hidden state, heavy rounding or the error "
    "of a solver"
)
_DECLINED = (
    "has a solver that ours cannot stand in for at the start: an ODE may slide along a switch, "
    "a root be missing or one of several, or an integral be singular"
)


class Paths(list[Path]):
    """At most `limit` validated paths, most recently used first. Kernels run the first."""

    __slots__ = ("limit",)

    def __init__(self, limit: int, paths: Iterable[Path] = ()) -> None:
        self.limit, self[:] = limit, paths

    def promote(self, path: Path) -> None:
        """Put a path first, evicting the least recently used if there is no room."""
        self[:] = [path, *[other for other in self if other is not path]][: self.limit]

    def agree(self, x: Floats) -> bool:
        """Whether the path whose guards pass at x, if any, matches the user's function."""
        for path in self:
            if (ours := path.compiled(x)) is not None:
                return path.agrees(x, ours)
        return True


def checked_near(path: Path, x: Floats) -> Path:
    """Return a function's first path, or raise Untraceable if its value is wrong near x."""
    if not path.agrees_near(x):
        is_declined = path.translation.replay.graph.is_nested and path.compiled(x) is None
        raise Untraceable(_DECLINED if is_declined else DISAGREES)
    return path


def checked_at(path: Path, x: Floats) -> Path | None:
    """Return a further path, or None if a guard fails at x. Raises Untraceable if it is wrong."""
    if (ours := path.compiled(x)) is not None and not path.agrees(x, ours):
        raise Untraceable(DISAGREES)
    return None if ours is None else path


def demanded_error(refusal: Untraceable) -> TraceError:
    """Return the error for a user who has passed `trace=True`."""
    return TraceError(f"Exact derivatives were demanded, but {refusal}.")
