"""A map over processes of this machine, which takes lambdas and closures as well.

The processes are loky's. They are not forked, which is unsafe beside threads, and unlike those of
`multiprocessing` they do not run the user's script again.
"""

import pickle
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any

from joblib.externals.loky import ProcessPoolExecutor, cpu_count

from talweg.cluster.serialisation import Serialised


class Processes:
    """So many processes, or with -1 one for each core. They start at the first batch."""

    def __init__(self, count: int) -> None:
        self._count = cpu_count() if count == -1 else count
        self._executor: Any = None

    def __call__(self, fun: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        """Send `fun` as it is now, since a callback may have changed what it reads."""
        pickled = pickle.dumps(Serialised(fun, reseeds=True))
        self._executor = self._executor or ProcessPoolExecutor(self._count)
        futures = [self._executor.submit(_apply, pickled, item) for item in items]
        # Not the executor's map, whose cancelling of futures races with `close`.
        return (future.result() for future in futures)

    def close(self) -> None:
        """End the processes, without waiting for calls that an error or Ctrl-C has left behind."""
        if self._executor is not None:
            self._executor.shutdown(kill_workers=True)
            self._executor = None


def _apply(pickled: bytes, item: Any) -> Any:
    return _unpickled(pickled)(item)


@lru_cache(maxsize=1)
def _unpickled(pickled: bytes) -> Callable[[Any], Any]:
    return pickle.loads(pickled).contents
