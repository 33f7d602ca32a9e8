"""The key of the trace cache: a fingerprint of everything that a traced function can read.

A trace has no side effects and sees only what the sandbox admits, so equal fingerprints give equal
traces. A fingerprint holds values and code, but no reference to the user's objects.
"""

from collections.abc import Callable
from functools import partial
from types import FunctionType, MethodType, ModuleType, SimpleNamespace, UnionType
from typing import Any

import numpy as np

from talweg.trace.cpython import globals_in, imports_in, is_plain_class
from talweg.trace.libraries import ATOMS, is_library

_OBJECT_COST = 200  # The cost of visiting one object, in bytes of array copied.


class _Unknown(Exception):
    """The budget is spent, or an object of an unknown kind is reachable."""


def fingerprint(item: Any, budget: int) -> list[Any] | None:
    """Return the fingerprint of `item`, unless it would cost more than copying `budget` bytes."""
    walk = _Walk(budget)
    try:
        walk.visit(item)
    except (_Unknown, ValueError, RecursionError):  # An empty cell raises ValueError.
        return None
    return walk.tokens


class _Walk:
    __slots__ = ("_budget", "_seen", "tokens")

    def __init__(self, budget: int) -> None:
        self.tokens: list[Any] = []
        self._budget = budget
        self._seen: dict[int, tuple[int, Any]] = {}

    def visit(self, item: Any) -> None:
        kind, tokens = type(item), self.tokens
        if kind in ATOMS:
            tokens += (kind, item)
            return
        if id(item) in self._seen:
            tokens.append(self._seen[id(item)][0])
            return
        self._seen[id(item)] = len(tokens), item
        self._spend(item.nbytes + _OBJECT_COST if kind is np.ndarray else _OBJECT_COST)
        if kind is np.ndarray and not item.dtype.hasobject:
            tokens += (item.dtype.str, item.shape, item.strides, item.tobytes())
        elif kind in (tuple, list, set, frozenset):
            self._each(kind, item)
        elif kind is dict:
            self._each(kind, item)
            self._each(kind, item.values())
        elif kind is FunctionType and not is_library(item):
            self._function(item)
        elif kind in _WRAPPERS:
            self._each(kind, _WRAPPERS[kind](item))
        elif issubclass(kind, type | ModuleType | np.ufunc) or callable(item):
            self._callable(item)
        else:
            self._instance(item)

    def _spend(self, cost: int) -> None:
        self._budget -= cost
        if self._budget < 0:
            raise _Unknown

    def _each(self, kind: Any, items: Any) -> None:
        self._spend(len(items) * _OBJECT_COST // 4)
        self.tokens += (kind, len(items))
        kinds = list(map(type, items))
        if ATOMS.issuperset(kinds):
            self.tokens += (kinds, list(items))
            return
        for item in items:
            self.visit(item)

    def _function(self, function: FunctionType) -> None:
        code, scope = function.__code__, function.__globals__
        self.tokens.append(code)
        if imports_in(code):
            raise _Unknown
        for name in globals_in(code):
            self.visit(scope.get(name, _Unknown.__name__))
        for cell in function.__closure__ or ():
            self.visit(cell.cell_contents)
        if function.__defaults__ or function.__kwdefaults__ or function.__dict__:
            self._each(
                FunctionType, (function.__defaults__, function.__kwdefaults__, vars(function))
            )

    def _callable(self, item: Any) -> None:
        is_named = isinstance(item, _NAMED)
        home = item.__name__ if type(item) is ModuleType else getattr(item, "__module__", "")
        is_ours = isinstance(item, type | ModuleType) and home.partition(".")[0] == "talweg"
        if is_ours or (is_named and is_library(item)) or _is_compiled(item):
            self.tokens.append(_Identity(item))
        elif type(item).__module__.startswith("talweg.") and hasattr(item, "constant_parts"):
            self.tokens += item.constant_parts
        elif isinstance(item, type) and is_plain_class(item):
            self.tokens.append(item.__qualname__)
            members = {name: m for name, m in vars(item).items() if _is_behaviour(name, m)}
            self._each(type, (item.__bases__, members))
        else:
            self._instance(item)

    def _instance(self, item: Any) -> None:
        kind = type(item)
        if kind is not SimpleNamespace and (is_library(kind) or not is_plain_class(kind)):
            raise _Unknown
        slots = [name for base in kind.__mro__ for name in vars(base).get("__slots__", ())]
        fields = tuple(item) if isinstance(item, tuple) else [getattr(item, s, None) for s in slots]
        self._each(object, (kind, getattr(item, "__dict__", None), fields))


class _Identity:
    """Compares a library's object by identity, since its own `==` might mean something else."""

    __slots__ = ("item",)

    def __init__(self, item: Any) -> None:
        self.item = item

    def __eq__(self, other: Any) -> bool:
        return type(other) is _Identity and other.item is self.item


_NAMED = (type, ModuleType, FunctionType, type(np.sum))
_WRAPPERS: dict[type, Callable[[Any], tuple[Any, ...]]] = {
    MethodType: lambda method: (method.__func__, method.__self__),
    partial: lambda call: (call.func, call.args, call.keywords),
    np.vectorize: lambda each: (each.pyfunc, str(each.otypes), each.excluded, each.signature),
    UnionType: lambda union: union.__args__,
    slice: lambda part: (part.start, part.stop, part.step),
    property: lambda attribute: (attribute.fget, attribute.fset),
    staticmethod: lambda method: (method.__func__,),
    classmethod: lambda method: (method.__func__,),
}


def _is_compiled(item: Any) -> bool:
    return isinstance(item, np.ufunc) or isinstance(getattr(item, "__self__", None), ModuleType)


def _is_behaviour(name: str, member: Any) -> bool:
    """Whether a member of a class is the user's, rather than Python's own bookkeeping."""
    if name.startswith("_") and not isinstance(member, FunctionType):
        return not name.startswith(("__", "_abc_", "_field"))
    is_generated = name in ("__repr__", "__getstate__", "__setstate__", "__replace__")
    return not is_generated and type(member).__name__ not in ("member_descriptor", "_tuplegetter")
