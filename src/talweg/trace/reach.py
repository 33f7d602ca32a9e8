"""Reachability analysis: the globals, closures and arguments of a function, and their contents.

Of modules, classes and objects, only the attributes that some reachable code names are followed.
So a history that an object keeps, or a large array beside the one in use, is left out.
"""

import inspect
import sys
from collections import deque
from contextlib import suppress
from functools import lru_cache, partial
from types import (
    CodeType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from talweg.trace.cpython import imports_in, names_in
from talweg.trace.libraries import ATOMS, PACKAGES, is_data, is_distribution, is_library
from talweg.trace.sandbox.library import SPECIAL_METHODS

Members = dict[Any, Any]

_ANY_ATTRIBUTE = frozenset(["getattr", "vars", "__dict__", "asdict", "astuple", "attrgetter"])
_ANY_VARIABLE = frozenset(["globals", "locals", "eval", "exec", "query"])
"""Code that uses one of these can read attributes or variables by reflection."""
_STATELESS = frozenset(
    """builtins cmath collections copy dataclasses functools itertools math numpy operator pandas
    scipy statistics typing warnings""".split()
)
"""Libraries that hold no settings from which a model could take a number."""
_WRAPPERS: dict[type, tuple[str, ...]] = {
    MethodType: ("__func__", "__self__"),
    partial: ("func", "args", "keywords"),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    np.vectorize: ("pyfunc",),
}
_SEQUENCES = (tuple, list, set, frozenset, deque)
_CONSTRUCTORS = ("__init__", "__post_init__")
_IMPLICIT = frozenset(
    [*SPECIAL_METHODS, *_CONSTRUCTORS, "__call__", "__get__", "__getattr__", "__wrapped__"]
)
"""What is called implicitly. The methods for pickling and printing would reach whole packages."""


class Reach:
    """The `objects` reachable from `root`, by their ids.

    The globals and classes of installed packages are not followed, unless they are among the
    `packages`. If that is None, all are followed except those of `PACKAGES`.

    `is_complete` is false if an opaque object was met, such as a lock or an estimator. A trace
    cannot use one either, so this matters only for a black box.
    """

    def __init__(self, root: Any, packages: frozenset[str] | None = frozenset()) -> None:
        self._allowed, self.packages = packages, set[str]()
        self.names = set[str]()
        self.objects: dict[int, Any] = {}
        self.is_complete = True
        worklist, known_names, with_attributes = [root], 0, []
        while worklist:
            item = worklist.pop()
            if type(item) not in ATOMS and id(item) not in self.objects:
                self.objects[id(item)] = item
                self.is_complete &= self._is_transparent(item)
                if type(item) is FunctionType and not is_library(item):
                    self.names.update(names_in(item.__code__))
                elif type(item) not in (tuple, list, dict, np.ndarray):
                    with_attributes.append(item)
                members = self.members(item).values()
                worklist += () if ATOMS.issuperset(map(type, members)) else members
            if not worklist and len(self.names) > known_names:
                known_names = len(self.names)
                worklist = [m for item in with_attributes for m in self.members(item).values()]
        self.is_complete &= self.names.isdisjoint(_ANY_VARIABLE)

    def members(self, item: Any) -> Members:
        """Return what `item` holds at present."""
        kind = type(item)
        if isinstance(item, np.ndarray):
            return dict(enumerate(item.flat)) if item.dtype == object else {}
        if kind is np.ufunc or is_constant(item) or holds_numbers(item):
            return {}
        if kind is FunctionType:
            return {} if is_library(item) else self._of_function(item)
        if kind in _WRAPPERS:
            return {name: getattr(item, name) for name in _WRAPPERS[kind]}
        if inspect.isbuiltin(item):
            return {"__self__": item.__self__}
        if isinstance(item, ModuleType):
            return self._named(vars(item)) if self.is_user_code(item) else {}
        if isinstance(item, type):
            return self._of_class(item) if self.is_user_code(item) else {}
        found: Members = {}
        if isinstance(item, dict | MappingProxyType):
            pairs = list(dict.items(item) if isinstance(item, dict) else item.items())
            found = {("key", key): key for key, _ in pairs if type(key) not in ATOMS}
            found |= {("item", key): value for key, value in pairs}
        elif isinstance(item, _SEQUENCES):
            found = dict(enumerate(item))
        return found if kind.__module__ == "builtins" else found | self._attributes(item)

    def is_user_code(self, item: Any) -> bool:
        """Whether a function, a class or a module counts as user code, which may change."""
        module = _module_of(item)
        package = module.partition(".")[0]
        if package in PACKAGES or package == "talweg":
            return False
        if self._allowed is not None and package not in self._allowed and _is_installed(module):
            return False
        self.packages.add(package)
        return True

    def _is_transparent(self, item: Any) -> bool:
        kind = type(item)
        if kind in _WRAPPERS or kind in (dict, object, slice, SimpleNamespace, *_SEQUENCES):
            return True
        if holds_numbers(item) or isinstance(item, np.dtype) or is_distribution(item):
            return True
        if kind is np.ufunc:
            return "(vectorized)" not in item.__name__
        is_named = isinstance(item, type | ModuleType | FunctionType | type(np.sum))
        if inspect.isbuiltin(item):
            return isinstance(item.__self__, ModuleType | None)
        owner = item if is_named else kind
        package = _module_of(owner).partition(".")[0]
        if package in _STATELESS or package in ("abc", "enum"):  # But not a decorator's wrapper.
            return is_named and is_library(getattr(item, "__wrapped__", item))
        return package == "talweg" or self.is_user_code(owner)

    def _of_function(self, function: FunctionType) -> Members:
        code, scope = function.__code__, function.__globals__
        found: Members = {
            name: getattr(function, name) for name in ("__defaults__", "__kwdefaults__")
        }
        if self.is_user_code(function):
            # No source can spell the other names. They are a tool's, as in pytest's `assert`.
            names = filter(str.isidentifier, names_in(code))
            found |= {("global", name): scope[name] for name in names if name in scope}
            found |= {("import", name): sys.modules.get(name) for name in _imports(code)}
        for i, cell in enumerate(function.__closure__ or ()):
            try:
                found["cell", i] = cell.cell_contents
            except ValueError:  # The variable has no value yet.
                continue
        return found | {("attribute", name): item for name, item in vars(function).items()}

    def _of_class(self, kind: type) -> Members:
        found = self._named(vars(kind)) | {"__bases__": kind.__bases__}
        instantiators = [kind.__name__, *_CONSTRUCTORS, "__class__", "type", "replace"]
        is_instantiated = not self.names.isdisjoint(instantiators) or classmethod in map(
            type, found.values()
        )
        # These name every attribute, and would make them all reachable.
        unused = ("__repr__", "__str__", "__format__", "__eq__")
        for name in unused if is_instantiated else unused + _CONSTRUCTORS:
            found.pop(name, None)
        return found

    def _attributes(self, item: Any) -> Members:
        kind = type(item)
        found = {"__class__": kind, **self._named(vars(item) if kind.__dictoffset__ else {})}
        for base in kind.__mro__:
            for name, slot in self._named(vars(base)).items() if "__slots__" in vars(base) else ():
                if type(slot) is MemberDescriptorType:
                    with suppress(AttributeError):  # The slot may be empty.
                        found[name] = slot.__get__(item)
        return found

    def _named(self, attributes: Any) -> Members:
        """Return the attributes that code names, and the special methods that run implicitly."""
        takes_all = not self.names.isdisjoint(_ANY_ATTRIBUTE)

        def is_read(name: str, item: Any) -> bool:
            if str(name).startswith("__") and name.endswith("__"):
                return type(item) is FunctionType and (name in _IMPLICIT or name in self.names)
            return takes_all or name in self.names

        return {name: item for name, item in list(attributes.items()) if is_read(name, item)}


def is_constant(item: Any) -> bool:
    """Whether this is a formula, or a function that reads only stateless libraries."""
    if type(item) is not FunctionType:
        return _module_of(type(item)).startswith("talweg.") and hasattr(item, "constant_parts")
    code, scope = item.__code__, item.__globals__
    if item.__closure__ or item.__defaults__ or item.__kwdefaults__ or vars(item):
        return False
    if _imports(code) or not names_in(code).isdisjoint(_ANY_VARIABLE):
        return False
    return all(_is_stateless(scope[name]) for name in scope.keys() & names_in(code))


def _imports(code: CodeType) -> list[str]:
    return [name for name in imports_in(code) if name.partition(".")[0] not in _STATELESS]


def _is_stateless(item: Any) -> bool:
    if type(item) is np.ufunc:
        return "(vectorized)" not in item.__name__
    return type(item) is ModuleType and item.__name__.partition(".")[0] in _STATELESS


def holds_numbers(item: Any) -> bool:
    """Whether this is an array, a frozen distribution, or other numerical data."""
    module, name = _module_of(type(item)), type(item).__name__
    is_frozen = module.startswith("scipy.stats.") and name.endswith("frozen")
    return issubclass(type(item), np.ndarray) or is_frozen or is_data(item)


@lru_cache(maxsize=1024)
def _is_installed(module: str) -> bool:
    return "-packages" in str(getattr(sys.modules.get(module), "__file__", ""))


def _module_of(item: Any) -> str:
    if type(item) is FunctionType:
        return str(item.__globals__.get("__name__"))
    return str(item.__name__ if isinstance(item, ModuleType) else item.__module__)
