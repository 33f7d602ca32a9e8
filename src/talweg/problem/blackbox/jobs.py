"""A call of the user's function as a map makes it, in this process or in another.

Worker processes import this module, which therefore needs no more than NumPy.
"""

import pickle
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np


class Job:
    """What a map applies: `fun(item, *args)` under the caller's `errstate`, returning any error."""

    def __init__(self, fun: Callable[..., Any], args: tuple[Any, ...] = ()) -> None:
        self.fun, self.args = fun, args
        self.errstate: dict[str, Any] = dict(np.geterr())

    def __call__(self, item: Any) -> Any:
        try:
            with np.errstate(**self.errstate):
                return _detached(self.fun(item, *self.args))
        except Exception as error:
            return Raised(error)


class Raised:
    """An error of the user's function, on its way back through a map."""

    def __init__(self, error: Exception) -> None:
        self.error = error

    def __reduce__(self) -> tuple[Any, ...]:
        """Send the class by name, since a worker may have only a copy, which no handler knows."""
        error = self.error
        names = [(kind.__module__, kind.__qualname__) for kind in type(error).__mro__]
        try:
            state = pickle.dumps((error.__reduce__()[1], vars(error)))
        except Exception:
            state = b""
        note = "In a worker:\n" + "".join(traceback.format_exception(error)).rstrip()
        return _arrive, (names, state, str(error), note)


def delivered(outcome: Any) -> Any:
    """Return what a `Job` returned, or raise what it caught."""
    if isinstance(outcome, Raised):
        raise outcome.error
    return outcome


def _detached(returned: Any) -> Any:
    """Copy arrays, since a function may return the same buffer from each call."""
    if type(returned) in (tuple, list):
        return type(returned)(map(_detached, returned))
    return returned.copy() if isinstance(returned, np.ndarray) else returned


def _arrive(names: list[tuple[str, str]], state: bytes, text: str, note: str) -> Raised:
    """Make the error again, of the first class among `names` that this process has."""
    known = {(kind.__module__, kind.__qualname__): kind for kind in _descendants(Exception)}
    kind = next(known[name] for name in names if name in known)
    args, attributes = (text,), {}
    with suppress(Exception):
        args, attributes = pickle.loads(state)
    error = None
    with suppress(Exception):
        error = kind(*args)
    if error is None or str(error) != text:  # Its `__init__` takes something else than its args.
        error = kind.__new__(kind, *args)
    vars(error).update(attributes)
    error.add_note(note)
    return Raised(error)


def _descendants(kind: type[Exception]) -> Iterator[type[Exception]]:
    yield kind
    for child in kind.__subclasses__():
        yield from _descendants(child)
