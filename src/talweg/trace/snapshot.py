"""A copy of a function with all that it can read, which later changes by the user do not reach."""

import copy
import enum
import math
from abc import ABCMeta
from collections import OrderedDict, defaultdict, deque
from functools import partial
from types import (
    CellType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, Generic, TypeVar

import numpy as np

from talweg.trace.cpython import is_plain_class
from talweg.trace.libraries import ATOMS, is_library
from talweg.trace.reach import Members, Reach, holds_numbers, is_constant

T = TypeVar("T")
_MADE_BY_PYTHON = ("__dict__", "__weakref__", "__bases__", "_abc_impl")
_OF_A_MODULE = ("__name__", "__builtins__", "__package__")


class Snapshot(Generic[T]):
    """`copy` stands for `item` as it is now.

    What cannot be copied is shared, as are data beyond a `budget` of bytes. The snapshot then is
    not `whole`, and may not even behave as the item does. For `packages` and `is_complete`, see
    `Reach`.
    """

    def __init__(
        self, item: T, budget: float = math.inf, packages: frozenset[str] | None = frozenset()
    ) -> None:
        self.copy: T = item
        self.is_whole = self.is_complete = True
        if not is_constant(item):
            copier = _Copier(Reach(item, packages), budget)
            self.copy = copier.copy(item)
            self.is_whole, self.is_complete = copier.is_whole, copier.reach.is_complete


class _Copier:
    def __init__(self, reach: Reach, budget: float) -> None:
        self.reach, self._budget, self.is_whole = reach, budget, True
        self._copies: dict[int, Any] = {}
        self._scopes: dict[int, dict[str, Any]] = {}

    def copy(self, item: Any) -> Any:
        if type(item) in ATOMS or is_constant(item):
            return item
        if id(item) not in self._copies:
            self._copies[id(item)] = self._make(item)
        return self._copies[id(item)]

    def _share(self, item: Any) -> Any:
        self.is_whole = False
        return item

    def _members(self, item: Any, twin: Any = None) -> Members:
        """Return copies of the members of `item`, in which `twin` stands for the item itself."""
        if twin is not None:
            self._copies[id(item)] = twin
        return {key: self.copy(member) for key, member in self.reach.members(item).items()}

    def _make(self, item: Any) -> Any:
        kind = type(item)
        if kind is FunctionType:
            return item if is_library(item) else self._function(item)
        if isinstance(item, ModuleType):
            return self._module(item) if self.reach.is_users(item) else item
        if isinstance(item, type):
            return self._class(item) if self.reach.is_users(item) else item
        if holds_numbers(item):
            return self._data(item)
        if kind in (tuple, set, frozenset):
            return kind(map(self.copy, item))
        if kind in (list, deque, dict, OrderedDict, defaultdict):
            return self._container(item)
        if kind is partial:
            return partial(self.copy(item.func), *self.copy(item.args), **self.copy(item.keywords))
        if kind in (MethodType, property, staticmethod, classmethod):
            return kind(*self._members(item).values())
        if kind is np.vectorize:
            twin = copy.copy(item)
            twin.pyfunc, twin._ufunc = self.copy(item.pyfunc), {}
            return twin
        if kind is SimpleNamespace or not is_library(kind):
            return self._instance(item)
        members = self.reach.members(item).items()
        holds_state = any(key != "__class__" and not is_library(part) for key, part in members)
        return self._share(item) if holds_state and not callable(item) else item

    def _function(self, function: FunctionType) -> FunctionType:
        scope, closure = function.__globals__, function.__closure__ or ()
        if self.reach.is_users(function):
            own = {name: scope[name] for name in scope.keys() & set(_OF_A_MODULE)}
            scope = self._scopes.setdefault(id(scope), own)
        cells = [self._copies.setdefault(id(cell), CellType()) for cell in closure]
        twin = FunctionType(function.__code__, scope, function.__name__, None, tuple(cells))
        for key, member in self._members(function, twin).items():
            match key:
                case ("global", name):
                    scope[name] = member
                case ("cell", i):
                    cells[i].cell_contents = member
                case ("import", _):  # The statement will get the module itself.
                    self.is_whole &= member is not None and is_library(member)
                case ("attribute", name) | str(name):
                    setattr(twin, name, member)
        return twin

    def _module(self, module: ModuleType) -> ModuleType:
        twin = ModuleType(module.__name__)
        vars(twin).update(vars(module) | self._members(module, twin))
        return twin

    def _class(self, kind: type) -> type:
        hooks = [base for base in kind.__mro__ if "__init_subclass__" in vars(base)]
        is_usual = type(kind) in (type, ABCMeta) and all(map(is_library, hooks))
        if not (is_usual and self._is_ordinary(kind)):
            return kind if _is_plain_enum(kind) else self._share(kind)
        bases = tuple(map(self.copy, kind.__bases__))
        if id(kind) in self._copies:  # A method of a base has named it.
            return self._copies[id(kind)]
        shell = {
            name: vars(kind)[name] for name in vars(kind).keys() & {"__slots__", "__orig_bases__"}
        }
        twin = type(kind)(kind.__name__, bases, shell)
        for name, member in (vars(kind) | self._members(kind, twin)).items():
            if name not in _MADE_BY_PYTHON and type(member) is not MemberDescriptorType:
                setattr(twin, name, member)
        return twin

    def _is_ordinary(self, kind: type) -> bool:
        """Whether objects of this class are their attributes, and own nothing such as a device."""
        is_known = all(
            is_library(base) or self.reach.is_users(base) or base.__module__.startswith("talweg.")
            for base in kind.__mro__
        )
        is_unique = issubclass(kind, enum.Enum | BaseException) or hasattr(kind, "__del__")
        return is_known and is_plain_class(kind) and not is_unique

    def _instance(self, item: Any) -> Any:
        kind = type(item)
        if not self._is_ordinary(kind):
            return item if _is_plain_enum(kind) else self._share(item)
        new_kind = self.copy(kind)
        if id(item) in self._copies:  # A method has named it.
            return self._copies[id(item)]
        if isinstance(item, tuple):
            twin = tuple.__new__(new_kind, map(self.copy, item))
        else:
            twin = kind() if kind is SimpleNamespace else object.__new__(new_kind)
        state: Any = object.__getstate__(item)
        attributes, slots = state if type(state) is tuple else (state, None)
        copies = self._members(item, twin)
        for name, member in (attributes or {}).items():
            vars(twin)[name] = copies.get(name, member)
        for name, member in (slots or {}).items():
            object.__setattr__(twin, name, copies.get(name, member))
        return twin

    def _container(self, item: Any) -> Any:
        if not self._affords(8 * len(item)):
            return self._share(item)
        twin = self._copies[id(item)] = copy.copy(item)
        if isinstance(item, dict):
            twin.clear()
            twin.update([(self.copy(key), self.copy(member)) for key, member in item.items()])
        elif not ATOMS.issuperset(map(type, item)):
            twin.clear()
            twin.extend(map(self.copy, item))
        return twin

    def _data(self, item: Any) -> Any:
        if type(item) is np.memmap and item.mode == "r":  # It need not fit in memory.
            return item
        if type(item) is np.ndarray and 0 in item.strides and item.size > 1:
            once = item[tuple(slice(None if stride else 1) for stride in item.strides)]
            return np.broadcast_to(once.copy("K"), item.shape)
        size = item.nbytes if isinstance(item, np.ndarray) else 8 * getattr(item, "size", 0)
        if not self._affords(size) or not ATOMS.issuperset(
            map(type, self.reach.members(item).values())
        ):
            return self._share(item)
        try:
            return item.copy("K") if type(item) is np.ndarray else copy.deepcopy(item)
        except TypeError:  # As for the `loc` of a table.
            return self._share(item)

    def _affords(self, size: float) -> bool:
        is_affordable = size <= self._budget
        self._budget -= size * is_affordable
        return is_affordable


def _is_plain_enum(kind: type) -> bool:
    """Whether this is an enumeration without methods of the user's, which is a constant."""
    if not issubclass(kind, enum.Enum):
        return False
    methods = [getattr(member, "fget", member) for member in vars(kind).values()]
    return all(is_library(method) for method in methods if type(method) is FunctionType)
