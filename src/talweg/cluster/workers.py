"""The option `workers` as a map: the user's own, or one over processes of this machine."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from talweg.types import MapLike, WorkersLike


@contextmanager
def opened(workers: WorkersLike | None) -> Iterator[MapLike | None]:
    """Yield the map for `workers`. Any processes that it starts end with the block."""
    if not isinstance(workers, int):
        yield workers
        return
    from talweg.cluster.processes import Processes

    with closing(Processes(workers)) as processes:
        yield processes
