"""Tracers: the objects that the user's function gets in place of numbers and arrays.

A tracer carries its concrete value, so shapes, types and errors are NumPy's own. Only operations on
active tracers are recorded. Data are wrapped as inactive tracers, so that `X.dot(w)` and `out[i] =
w[0]` are intercepted too. `operators` attaches the overloaded operators and methods.
"""

import operator
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from talweg.trace.libraries import ATOMS, is_labelled, name_of
from talweg.trace.record import storage
from talweg.trace.tape import GUARD, ITEM, Tape, refuse, refuse_error

REAL_NUMBERS = frozenset([float, int, bool, np.float64, np.float32, np.int64, np.int32, np.bool_])


class Tracer:
    """The base of scalar and array tracers. Taking the truth of an active one records a guard."""

    __slots__ = ("ref", "tape", "value")
    __array_ufunc__ = None  # NumPy's scalars then defer to the reflected operators.

    ref: Any
    tape: Tape
    value: Any
    # What `operators` adds, as far as our own code uses it.
    __getitem__: Callable[..., Any]
    __setitem__: Callable[..., None]
    __iter__: Any
    __index__: Callable[..., int]

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    @property
    def is_live(self) -> bool:
        return True

    def __bool__(self) -> bool:
        tape, truth = self.tape, run(bool, self.value)
        if not self.is_live:
            return truth
        tape.sandbox.note_branch(sys._getframe(1))
        tape.branches += 1
        if tape.scope is not None:
            return tape.scope.decide(self)
        tape.needs_values |= tape.has_guesses
        tape.add((GUARD, self.ref, truth))
        return truth

    def _escapes(self, *_: Any, **__: Any) -> NoReturn:
        refuse("hands a value that depends on the parameters to code that cannot be traced")

    def _as_text(self, *_: Any) -> NoReturn:
        refuse("turns a value into text")

    def __hash__(self) -> NoReturn:
        refuse("uses a value as a key")

    __float__ = __complex__ = __array__ = __reduce_ex__ = _escapes
    __str__ = __repr__ = __format__ = _as_text


class Scalar(Tracer):
    """An active number. It is no subclass of float, or C code could read its value unrecorded."""

    __slots__ = ()

    __iter__ = None  # Or Python would iterate by `__getitem__`.


class Array(Tracer):
    """An array, or another object of a numerical library, such as a table or a sparse matrix."""

    __slots__ = ("as_data", "elements", "version")

    as_data: int | None
    """Its ref as data, while it is inactive."""
    elements: dict[int, Any]
    """A cache of the elements read, valid while the tape's count of writes equals `version`."""

    def __init__(self, tape: Tape, value: Any, ref: int | None = None) -> None:
        self.tape, self.value, self.ref = tape, value, ref
        self.as_data, self.version = None, -1

    @property
    def is_live(self) -> bool:
        return self.ref is not None or (
            bool(self.tape.active_buffers) and storage.activate_view(self)
        )

    def __len__(self) -> int:
        self.tape.fix_length(self)
        return len(self.value)


class Proxy:
    """A proxy for an object from outside the trace, which it holds as `__real__`."""

    __slots__ = ()
    __real__: Any

    def __passed__(self) -> Any:
        """Return what a library function gets in its place."""
        refuse(f"hands {name_of(self.__real__)} to a library function")


def run(function: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    try:
        return function(*args, **keywords)
    except Exception as error:
        refuse_error(error)


def require(condition: Any, otherwise: str = "") -> None:
    """Guard a condition that is no branch. If it is known to fail, refuse with `otherwise`."""
    if not (isinstance(condition, Tracer) and condition.is_live):
        return None if condition else refuse(otherwise)
    tape = condition.tape
    if otherwise and not (condition.value or tape.has_guesses or tape.scope):
        refuse(otherwise)
    tape.add((GUARD, condition.ref, True))
    return None


def fix(tracer: Any, is_unchanged: Any) -> None:
    """Guard the value of a tracer that is about to be used as a plain number or array."""
    tape = tracer.tape
    if tape.scope is not None:
        tape.scope.require_invariant(tracer)
    tape.needs_values |= tape.has_guesses
    tape.add((GUARD, is_unchanged.ref, bool(is_unchanged.value)))


def unwrap(item: Any, live: list[Any]) -> Any:
    """Return `item` with concrete values for tracers, and append the active tracers to `live`."""
    kind = type(item)
    if kind in ATOMS:
        return item
    if isinstance(item, Tracer):
        if item.is_live:
            live.append(item)
        return item.value
    if isinstance(item, tuple):
        return tuple([unwrap(part, live) for part in item])
    if isinstance(item, list):
        return list(item) if ATOMS.issuperset(map(type, item)) else [unwrap(p, live) for p in item]
    if isinstance(item, dict):
        return {key: unwrap(part, live) for key, part in item.items()}
    if kind is slice:
        parts = (item.start, item.stop, item.step)
        return slice(*[operator.index(p) if isinstance(p, Tracer) else p for p in parts])
    if isinstance(item, Proxy):
        return item.__passed__()
    if isinstance(item, type | np.dtype | set | frozenset):
        return item
    refuse(f"hands {name_of(item)} to a library function")


def constant(tape: Tape, value: Any) -> Any:
    """Return a library's result from inactive arguments, with its arrays as inactive tracers."""
    kind = type(value)
    if kind in ATOMS or isinstance(value, np.dtype | slice):
        return value
    if isinstance(value, np.ndarray) and (kind is not np.ndarray or value.dtype.kind in "OV"):
        refuse(f"makes an array of the type {value.dtype if kind is np.ndarray else kind.__name__}")
    if isinstance(value, tuple | list):
        return _like(value, [constant(tape, part) for part in value])
    if kind is dict:
        return {key: constant(tape, part) for key, part in value.items()}
    return Array(tape, value)


def _like(sequence: Any, items: list[Any]) -> Any:
    return getattr(sequence, "_make", type(sequence))(items)


def record(tape: Tape, entry: tuple[Any, ...], value: Any) -> Any:
    """Write `entry` on the tape, and return its result `value` as an active tracer."""
    ref = tape.add(entry, value)
    if type(value) is np.ndarray or (type(value) not in ATOMS and is_labelled(value)):
        return Array(tape, value, ref)
    if isinstance(value, (tuple, list)):
        return _like(value, [record(tape, (ITEM, ref, i), part) for i, part in enumerate(value)])
    if type(value) not in ATOMS or type(value) is str:
        refuse(f"makes {name_of(value)} from the parameters")
    scalar = object.__new__(Scalar)
    scalar.tape, scalar.value, scalar.ref = tape, value, ref
    return scalar
