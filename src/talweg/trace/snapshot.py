"""A copy of a function with all that it can read, which later changes by the user do not reach."""

import copy
import enum
import math
from abc import ABCMeta
from collections import deque
from functools import partial
from types import CellType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, Generic, TypeVar

import numpy as np

from talweg.trace.reach import Members, Reach, holds_numbers, is_constant
from talweg.trace.record.calls import ATOMS
from talweg.trace.sandbox.boundary import is_library
from talweg.trace.sandbox.objects import is_plain_class

T = TypeVar("T")
_MADE_BY_PYTHON = ("__dict__", "__weakref__", "_abc_impl")


class Snapshot(Generic[T]):
    """`copy` stands for `item` as it is now. What cannot be copied, such as a file, is shared.

    So are data beyond a `budget` of bytes, and the snapshot then is not `whole`. For `packages`,
    see `Reach`.
    """

    def __init__(
        self, item: T, budget: float = math.inf, packages: frozenset[str] | None = frozenset()
    ) -> None:
        self.copy: T = item
        self.is_whole = True
        if is_constant(item):
            return
        self._reach, self._budget = Reach(item, packages), budget
        self._copies: dict[int, Any] = {}
        self._scopes: dict[int, dict[str, Any]] = {}
        self.copy = self._copy(item)
        del self._reach, self._copies, self._scopes

    def _copy(self, item: Any) -> Any:
        if type(item) in ATOMS or is_constant(item):
            return item
        if id(item) not in self._copies:
            self._copies[id(item)] = self._make(item)
        return self._copies[id(item)]

    def _members(self, item: Any, twin: Any = None) -> Members:
        """Return copies of the members of `item`, in which `twin` stands for the item itself."""
        if twin is not None:
            self._copies[id(item)] = twin
        return {key: self._copy(member) for key, member in self._reach.members(item).items()}

    def _make(self, item: Any) -> Any:
        kind, reach = type(item), self._reach
        if kind is FunctionType:
            return item if is_library(item) else self._function(item)
        if isinstance(item, ModuleType):
            return self._module(item) if reach.is_users(item) else item
        if isinstance(item, type):
            return self._class(item) if reach.is_users(item) else item
        if holds_numbers(item):
            return self._data(item)
        if kind is tuple:
            return tuple(map(self._copy, item))
        if kind is partial:
            return partial(
                self._copy(item.func), *self._copy(item.args), **self._copy(item.keywords)
            )
        if kind in (MethodType, property, staticmethod, classmethod):
            return kind(*self._members(item).values())
        if kind is np.vectorize:
            twin = copy.copy(item)
            twin.pyfunc, twin._ufunc = self._copy(item.pyfunc), {}
            return twin
        if isinstance(item, dict | list | set | deque):
            return self._container(item)
        return self._instance(item)

    def _function(self, function: FunctionType) -> FunctionType:
        scope, closure = function.__globals__, function.__closure__ or ()
        if self._reach.is_users(function):
            own: dict[str, Any] = {
                name: scope[name]
                for name in ("__name__", "__builtins__", "__package__")
                if name in scope
            }
            scope = self._scopes.setdefault(id(scope), own)
        cells = [self._copies.setdefault(id(cell), CellType()) for cell in closure]
        twin = FunctionType(function.__code__, scope, function.__name__, None, tuple(cells))
        vars(twin).update(vars(function))
        for key, member in self._members(function, twin).items():
            match key:
                case ("global", name):
                    scope[name] = member
                case ("cell", i):
                    cells[i].cell_contents = member
                case ("attribute", name) | str(name):
                    setattr(twin, name, member)
        return twin

    def _module(self, module: ModuleType) -> ModuleType:
        twin = ModuleType(module.__name__)
        vars(twin).update(vars(module))
        vars(twin).update(self._members(module, twin))
        return twin

    def _class(self, kind: type) -> type:
        has_hook = any(
            "__init_subclass__" in vars(base) and self._reach.is_users(base)
            for base in kind.__mro__
        )
        if has_hook or type(kind) not in (type, ABCMeta) or not self._is_ordinary(kind):
            return kind
        bases = tuple(map(self._copy, kind.__bases__))
        if id(kind) in self._copies:  # A method of a base has named it.
            return self._copies[id(kind)]
        shell = {
            name: vars(kind)[name] for name in ("__slots__", "__orig_bases__") if name in vars(kind)
        }
        twin = type(kind)(kind.__name__, bases, shell)
        for name, member in (vars(kind) | self._members(kind, twin)).items():
            is_made = (
                name in (*_MADE_BY_PYTHON, "__bases__") or type(member) is MemberDescriptorType
            )
            if not is_made:
                setattr(twin, name, member)
        return twin

    def _is_ordinary(self, kind: type) -> bool:
        """Whether objects of this class are their attributes, and own nothing such as a device."""
        is_foreign = any(
            not (
                is_library(base)
                or self._reach.is_users(base)
                or base.__module__.startswith("talweg.")
            )
            for base in kind.__mro__
        )
        is_unique = issubclass(kind, enum.Enum | BaseException) or hasattr(kind, "__del__")
        return is_plain_class(kind) and not (is_foreign or is_unique)

    def _instance(self, item: Any) -> Any:
        kind = type(item)
        is_namespace = kind.__name__ == "SimpleNamespace"
        if not self._is_ordinary(kind) or (is_library(kind) and not is_namespace):
            return item
        new_kind = self._copy(kind)
        if id(item) in self._copies:  # A method has named it.
            return self._copies[id(item)]
        if isinstance(item, tuple):
            twin = tuple.__new__(new_kind, map(self._copy, item))
        else:
            twin = kind() if is_namespace else object.__new__(new_kind)
        state = object.__getstate__(item)
        own, slots = state if type(state) is tuple else (state, None)
        attributes = (own or {}) | (slots or {})
        for name, member in (attributes | self._members(item, twin)).items():
            if name in attributes:
                object.__setattr__(twin, name, member) if name in (slots or ()) else vars(
                    twin
                ).update({name: member})
        return twin

    def _container(self, item: Any) -> Any:
        if not self._affords(8 * len(item)):
            return item
        twin = self._copies[id(item)] = copy.copy(item)
        if isinstance(item, set) or (type(item) is list and ATOMS.issuperset(map(type, item))):
            return twin
        for key, member in dict.items(item) if isinstance(item, dict) else enumerate(item):
            twin[key] = self._copy(member)
        return twin

    def _data(self, item: Any) -> Any:
        if type(item) is np.memmap and item.mode == "r":  # It need not fit in memory.
            return item
        if type(item) is np.ndarray and 0 in item.strides and item.size > 1:
            once = item[tuple(slice(None if stride else 1) for stride in item.strides)]
            return np.broadcast_to(once.copy("K"), item.shape)
        size = item.nbytes if isinstance(item, np.ndarray) else 8 * getattr(item, "size", 0)
        if not self._affords(size):
            return item
        return item.copy("K") if type(item) is np.ndarray else copy.deepcopy(item)

    def _affords(self, size: float) -> bool:
        is_affordable = size <= self._budget
        self._budget -= size * is_affordable
        self.is_whole &= is_affordable
        return is_affordable
