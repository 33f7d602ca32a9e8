"""A deep copy of a function and all that it can read, isolated from the user's later changes."""

import copy
import enum
import math
from abc import ABCMeta
from collections import OrderedDict, defaultdict, deque
from functools import partial
from itertools import filterfalse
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

from talweg.trace.cpython import is_plain_class, names_in
from talweg.trace.libraries import ATOMS, is_library, is_table_row
from talweg.trace.reach import Members, Reach, holds_numbers, is_constant

T = TypeVar("T")
_GENERATED_ATTRIBUTES = ("__dict__", "__weakref__", "__bases__", "_abc_impl")
_MODULE_ATTRIBUTES = ("__name__", "__builtins__", "__package__")


class Snapshot(Generic[T]):
    """Holds a deep `copy` of `item` in its present state.

    Objects that cannot be copied are shared, as are data beyond a `budget` of bytes. Then
    `is_whole` is false, and the copy may not even behave as the item does. For `packages` and
    `is_complete`, see `Reach`.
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

    def _members(self, item: Any, clone: Any = None) -> Members:
        """Return copies of the members of `item`, with `clone` for references to itself."""
        if clone is not None:
            self._copies[id(item)] = clone
        return {key: self.copy(member) for key, member in self.reach.members(item).items()}

    def _make(self, item: Any) -> Any:
        kind = type(item)
        if kind is FunctionType:
            return item if is_library(item) else self._function(item)
        if isinstance(item, ModuleType):
            return self._module(item) if self.reach.is_user_code(item) else item
        if isinstance(item, type):
            return self._class(item) if self.reach.is_user_code(item) else item
        if holds_numbers(item):
            return self._data(item)
        if kind in (tuple, set, frozenset):
            return kind(map(self.copy, item))
        if is_table_row(item):
            return item._make(map(self.copy, item))
        if kind in (list, deque, dict, OrderedDict, defaultdict):
            return self._container(item)
        if kind is partial:
            return partial(self.copy(item.func), *self.copy(item.args), **self.copy(item.keywords))
        if kind in (MethodType, property, staticmethod, classmethod):
            return kind(*self._members(item).values())
        if kind is np.vectorize:
            clone = copy.copy(item)
            clone.pyfunc, clone._ufunc = self.copy(item.pyfunc), {}
            return clone
        if kind is SimpleNamespace or not is_library(kind):
            return self._instance(item)
        members = self.reach.members(item).items()
        holds_state = any(key != "__class__" and not is_library(part) for key, part in members)
        return self._share(item) if holds_state and not callable(item) else item

    def _function(self, function: FunctionType) -> FunctionType:
        code, scope, closure = function.__code__, function.__globals__, function.__closure__ or ()
        if self.reach.is_user_code(function):
            names = (*_MODULE_ATTRIBUTES, *filterfalse(str.isidentifier, names_in(code)))
            shared = {name: scope[name] for name in names if name in scope}
            scope = self._scopes.setdefault(id(scope), {})
            scope.update(shared)
        cells = [self._copies.setdefault(id(cell), CellType()) for cell in closure]
        clone = FunctionType(code, scope, function.__name__, None, tuple(cells))
        for key, member in self._members(function, clone).items():
            match key:
                case ("global", name):
                    scope[name] = member
                case ("cell", i):
                    cells[i].cell_contents = member
                case ("import", _):  # The statement will get the module itself.
                    self.is_whole &= member is not None and is_library(member)
                case ("attribute", name) | str(name):
                    setattr(clone, name, member)
        return clone

    def _module(self, module: ModuleType) -> ModuleType:
        clone = ModuleType(module.__name__)
        vars(clone).update(vars(module) | self._members(module, clone))
        return clone

    def _class(self, kind: type) -> type:
        hooks = [base for base in kind.__mro__ if "__init_subclass__" in vars(base)]
        is_usual = type(kind) in (type, ABCMeta) and all(map(is_library, hooks))
        if not (is_usual and self._is_ordinary(kind)):
            return kind if _is_plain_enum(kind) else self._share(kind)
        bases = tuple(map(self.copy, kind.__bases__))
        if id(kind) in self._copies:  # Copied meanwhile, through a method of a base.
            return self._copies[id(kind)]
        namespace = {
            name: vars(kind)[name] for name in vars(kind).keys() & {"__slots__", "__orig_bases__"}
        }
        try:
            clone = type(kind)(kind.__name__, bases, namespace)
        except TypeError:  # A library's base may demand arguments of its subclasses.
            return self._share(kind)
        for name, member in (vars(kind) | self._members(kind, clone)).items():
            if name not in _GENERATED_ATTRIBUTES and type(member) is not MemberDescriptorType:
                setattr(clone, name, member)
        return clone

    def _is_ordinary(self, kind: type) -> bool:
        """Whether instances are defined by their attributes, and own no external resource."""
        is_known = all(
            is_library(base)
            or self.reach.is_user_code(base)
            or base.__module__.startswith("talweg.")
            for base in kind.__mro__
        )
        is_unique = issubclass(kind, enum.Enum | BaseException) or hasattr(kind, "__del__")
        return is_known and is_plain_class(kind) and not is_unique

    def _instance(self, item: Any) -> Any:
        kind = type(item)
        if not self._is_ordinary(kind):
            return item if _is_plain_enum(kind) else self._share(item)
        new_kind = self.copy(kind)
        if id(item) in self._copies:  # Copied meanwhile, through one of its methods.
            return self._copies[id(item)]
        if isinstance(item, tuple):
            clone = tuple.__new__(new_kind, map(self.copy, item))
        else:
            clone = kind() if kind is SimpleNamespace else object.__new__(new_kind)
        state: Any = object.__getstate__(item)
        attributes, slots = state if type(state) is tuple else (state, None)
        copies = self._members(item, clone)
        for name, member in (attributes or {}).items():
            vars(clone)[name] = copies.get(name, member)
        for name, member in (slots or {}).items():
            object.__setattr__(clone, name, copies.get(name, member))
        return clone

    def _container(self, item: Any) -> Any:
        if not self._reserve(8 * len(item)):
            return self._share(item)
        clone = self._copies[id(item)] = copy.copy(item)
        if isinstance(item, dict):
            clone.clear()
            clone.update([(self.copy(key), self.copy(member)) for key, member in item.items()])
        elif not ATOMS.issuperset(map(type, item)):
            clone.clear()
            clone.extend(map(self.copy, item))
        return clone

    def _data(self, item: Any) -> Any:
        if type(item) is np.memmap and item.mode == "r":  # It need not fit in memory.
            return item
        if type(item) is np.ndarray and 0 in item.strides and item.size > 1:
            distinct = item[tuple(slice(None if stride else 1) for stride in item.strides)]
            return np.broadcast_to(distinct.copy("K"), item.shape)
        size = item.nbytes if isinstance(item, np.ndarray) else 8 * getattr(item, "size", 0)
        member_types = map(type, self.reach.members(item).values())
        if not self._reserve(size) or not ATOMS.issuperset(member_types):
            return self._share(item)
        try:
            return item.copy("K") if type(item) is np.ndarray else copy.deepcopy(item)
        except TypeError:  # As for the `loc` of a table.
            return self._share(item)

    def _reserve(self, size: float) -> bool:
        """Take `size` bytes from the budget if it has them, and return whether it had."""
        is_affordable = size <= self._budget
        self._budget -= size * is_affordable
        return is_affordable


def _is_plain_enum(kind: type) -> bool:
    """Whether this is an enumeration without methods of the user's, which is a constant."""
    if not issubclass(kind, enum.Enum):
        return False
    methods = [getattr(member, "fget", member) for member in vars(kind).values()]
    return all(is_library(method) for method in methods if type(method) is FunctionType)
