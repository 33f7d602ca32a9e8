"""Finds all that a function can read: its globals, closures and arguments, and what those hold.

Of modules, classes and objects, only the attributes that some code names are followed. So the
history that an object keeps, or a large array beside the one in use, is left alone.
"""

import sys
from collections import deque
from functools import lru_cache, partial
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np

from talweg.trace.record.calls import ATOMS
from talweg.trace.record.foreign_data import is_data
from talweg.trace.sandbox.boundary import is_library
from talweg.trace.sandbox.library import PACKAGES

Members = dict[Any, Any]

_BY_ANY_NAME = frozenset(["getattr", "vars", "__dict__", "asdict", "astuple", "attrgetter"])
_WRAPPERS: dict[type, tuple[str, ...]] = {
    MethodType: ("__func__", "__self__"),
    partial: ("func", "args", "keywords"),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    np.vectorize: ("pyfunc",),
}


class Reach:
    """The objects that `root` can read, by their ids.

    The globals and the classes of installed packages are left out, as no concern of the user's,
    unless they are among the `packages`. If that is None, only those of `PACKAGES` are.
    """

    def __init__(self, root: Any, packages: frozenset[str] | None = frozenset()) -> None:
        self._allowed, self.packages = packages, set[str]()
        self.names = set[str]()
        self.objects: dict[int, Any] = {}
        self._with_attributes: list[Any] = []
        waiting, known_names = [root], 0
        while waiting:
            item = waiting.pop()
            if type(item) not in ATOMS and id(item) not in self.objects:
                self.objects[id(item)] = item
                if type(item) is FunctionType and not is_library(item):
                    self.names.update(names_in(item.__code__))
                elif type(item) not in (tuple, list, dict, np.ndarray):
                    self._with_attributes.append(item)
                members = self.members(item).values()
                waiting += () if ATOMS.issuperset(map(type, members)) else members
            if not waiting and len(self.names) > known_names:
                known_names = len(self.names)
                waiting = [m for o in self._with_attributes for m in self.members(o).values()]

    def members(self, item: Any) -> Members:
        """Return what `item` holds at present."""
        kind = type(item)
        if kind is np.ndarray and not item.dtype.hasobject:
            return {}
        if kind is np.ufunc or is_constant(item):
            return {}
        if kind is FunctionType:
            return self._of_function(item)
        if kind in _WRAPPERS:
            return {name: getattr(item, name) for name in _WRAPPERS[kind]}
        if kind is BuiltinMethodType:
            return {"__self__": item.__self__}
        if isinstance(item, ModuleType):
            return self._named(vars(item)) if self.is_users(item) else {}
        if isinstance(item, type):
            return self._of_class(item) if self.is_users(item) else {}
        if isinstance(item, dict):
            return {("item", key): value for key, value in dict.items(item)} | self._attributes(
                item
            )
        if isinstance(item, tuple | list | set | frozenset | deque):
            return dict(enumerate(item)) | self._attributes(item)
        if isinstance(item, np.ndarray):
            return dict(enumerate(item.flat)) if item.dtype.hasobject else {}
        return {} if holds_numbers(item) else self._attributes(item)

    def is_users(self, item: Any) -> bool:
        """Whether a function, a class or a module is the user's to change."""
        module = _module_of(item)
        package = module.partition(".")[0]
        if package in PACKAGES or package == "talweg":
            return False
        if self._allowed is not None and package not in self._allowed and _is_installed(module):
            return False
        self.packages.add(package)
        return True

    def _of_function(self, function: FunctionType) -> Members:
        if is_library(function):
            return {}
        found: Members = {
            "__defaults__": function.__defaults__,
            "__kwdefaults__": function.__kwdefaults__,
        }
        if self.is_users(function):
            scope = function.__globals__
            found |= {("global", n): scope[n] for n in names_in(function.__code__) if n in scope}
        for i, cell in enumerate(function.__closure__ or ()):
            try:
                found["cell", i] = cell.cell_contents
            except ValueError:  # The variable has no value yet.
                continue
        return found | {
            ("attribute", name): item
            for name, item in vars(function).items()
            if name != "__wrapped__"
        }

    def _of_class(self, kind: type) -> Members:
        found = self._named(vars(kind)) | {"__bases__": kind.__bases__}
        is_made = not self.names.isdisjoint(
            [kind.__name__, "__init__", "__class__", "type", "replace"]
        )
        # These name every attribute, and would draw them all in.
        for name in (
            "__repr__",
            "__str__",
            "__eq__",
            *(() if is_made else ("__init__", "__post_init__")),
        ):
            found.pop(name, None)
        return found

    def _attributes(self, item: Any) -> Members:
        kind = type(item)
        if kind.__module__ == "builtins":
            return {}
        found = {"__class__": kind, **self._named(getattr(item, "__dict__", {}))}
        for base in kind.__mro__:
            for name, slot in self._named(vars(base)).items() if "__slots__" in vars(base) else ():
                if type(slot) is MemberDescriptorType and hasattr(item, name):
                    found[name] = slot.__get__(item)
        return found

    def _named(self, attributes: Any) -> Members:
        names, takes_all = self.names, not self.names.isdisjoint(_BY_ANY_NAME)
        return {
            name: item
            for name, item in list(attributes.items())
            if (
                type(item) is FunctionType
                if name[:2] == "__" == name[-2:]
                else takes_all or name in names
            )
        }


def is_constant(item: Any) -> bool:
    """Whether this is a formula, or a function that reads only libraries, as most do."""
    if type(item) is not FunctionType:
        return type(item).__module__.startswith("talweg.") and hasattr(item, "constant_parts")
    if item.__closure__ or item.__defaults__ or item.__kwdefaults__:
        return False
    read = map(item.__globals__.__getitem__, item.__globals__.keys() & names_in(item.__code__))
    return all(
        type(part) is np.ufunc or (type(part) is ModuleType and is_library(part)) for part in read
    )


def holds_numbers(item: Any) -> bool:
    """Whether this is an array, or an object of a numerical library that is little more."""
    is_frozen = type(item).__module__.startswith("scipy.stats.") and type(item).__name__.endswith(
        "frozen"
    )
    return isinstance(item, np.ndarray) or is_data(item) or is_frozen


@lru_cache(maxsize=1024)
def _is_installed(module: str) -> bool:
    return "-packages" in str(getattr(sys.modules.get(module), "__file__", ""))


def _module_of(item: Any) -> str:
    if type(item) is FunctionType:
        return str(item.__globals__.get("__name__"))
    return str(item.__name__ if isinstance(item, ModuleType) else item.__module__)


@lru_cache(maxsize=1024)
def names_in(code: CodeType) -> frozenset[str]:
    """Return the globals and attributes that `code` names, also in functions that it defines."""
    inner = [names_in(constant) for constant in code.co_consts if type(constant) is CodeType]
    return frozenset(code.co_names).union(*inner)
