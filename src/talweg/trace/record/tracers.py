"""What the user's function handles in place of numbers and arrays.

A tracer carries the real value, so shapes, types and errors are NumPy's own. It is *live* if it
depends on the parameters, and only then is anything written on the tape. Data are tracers too,
though not live, so that `X.dot(w)` and `out[i] = w[0]` come our way.
Their operators and methods record calls, and are added by `operators`.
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
    """What numbers and arrays have in common."""

    __slots__ = ("ref", "tape", "value")
    __array_ufunc__ = None  # NumPy's scalars then leave `2.0 * tracer` to us.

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
        truth = run(bool, self.value)
        if self.is_live:
            self.tape.sandbox.note_branch(sys._getframe(1))
            self.tape.add((GUARD, self.ref, truth))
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
    """A number that depends on the parameters. It is no subclass of float, or it could escape."""

    __slots__ = ()

    __iter__ = None  # Or Python would iterate by `__getitem__`.


class Array(Tracer):
    """An array, or another object of a numerical library, such as a table or a sparse matrix."""

    __slots__ = ("as_data", "elements", "stamp")

    as_data: int | None
    """Its ref as data, while it is not live."""
    elements: dict[int, Any]
    """Those read so far, good while the tape's count of writes equals `stamp`."""

    def __init__(self, tape: Tape, value: Any, ref: int | None = None) -> None:
        self.tape, self.value, self.ref = tape, value, ref
        self.as_data, self.stamp = None, -1

    @property
    def is_live(self) -> bool:
        return self.ref is not None or (bool(self.tape.written) and storage.join(self))

    def __len__(self) -> int:
        self.tape.fix_length(self)
        return len(self.value)


class Proxy:
    """Stands for an object from outside the trace, which it holds as `__real__`."""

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


def real(item: Any, live: list[Any]) -> Any:
    """Return `item` as the user's function would have it, and add its live parts to `live`."""
    kind = type(item)
    if kind in ATOMS:
        return item
    if isinstance(item, Tracer):
        if item.is_live:
            live.append(item)
        return item.value
    if isinstance(item, tuple):
        return tuple([real(part, live) for part in item])
    if isinstance(item, list):
        return list(item) if ATOMS.issuperset(map(type, item)) else [real(p, live) for p in item]
    if isinstance(item, dict):
        return {key: real(part, live) for key, part in item.items()}
    if kind is slice:
        parts = (item.start, item.stop, item.step)
        return slice(*[operator.index(p) if isinstance(p, Tracer) else p for p in parts])
    if isinstance(item, Proxy):
        return item.__passed__()
    if isinstance(item, type | np.dtype | set | frozenset):
        return item
    refuse(f"hands {name_of(item)} to a library function")


def constant(tape: Tape, value: Any) -> Any:
    """Return what a library made from data, as the traced function may have it."""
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
    """Write `entry` on the tape, and return its result `value` as a live tracer."""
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
