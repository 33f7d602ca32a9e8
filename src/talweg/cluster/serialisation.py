"""Serialisation by value: workers get a function as this process has it, not as they import it.

Pickle sends whatever can be imported by reference, so a worker would miss all that has been set
since the import. The user's own functions, classes and modules are therefore sent by value. What
cannot be is compared with the worker's, by `module_state` and by `probes`.
"""

import io
import pickle
import random
import sys
from abc import ABCMeta
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from functools import cached_property
from importlib import import_module
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType, new_class
from typing import Any, Generic, TypeVar

import cloudpickle
import numpy as np

from talweg.cluster import module_state
from talweg.cluster.module_state import code_objects, is_installed
from talweg.trace.cpython import is_plain_class

T = TypeVar("T")


_REFLECTIVE = frozenset(["getattr", "attrgetter", "vars", "__dict__", "getmembers", "eval"])
"""Code that uses one of these may read attributes that it does not name."""


class Serialised(Generic[T]):
    """Holds `contents`, which are pickled once and stay so as they pass from worker to worker.

    Each process that unpickles them first calls `check`, which may raise. If it `reseeds`, each
    gets random generators of its own, where copies would all repeat the same draws.
    """

    def __init__(
        self, contents: T, check: Callable[[], None] | None = None, reseeds: bool = False
    ) -> None:
        self.contents, self._check, self._reseeds = contents, check, reseeds

    @cached_property
    def contents(self) -> T:
        unpickler = pickle.Unpickler(io.BytesIO(self._pickles))
        contents, check = unpickler.load()
        while type(item := unpickler.load()) is tuple:
            setattr(*item)
        roots, imported, digests = item
        for name in imported:
            with suppress(ImportError):  # The function may never come to that import.
                import_module(name)
        try:
            if check is not None:
                check()  # First, so that what the function sets up when called is there to compare.
        finally:  # Its error names the cause, and so takes precedence.
            module_state.require_same(digests, module_state.digests_of(roots, imported))
        return contents

    @cached_property
    def _pickles(self) -> bytes:
        payload = self.contents, self._check
        with suppress(Exception):  # A module may hold a lock or a handle, and must then stay.
            return _dumps(payload, by_value=True, reseeds=self._reseeds)
        try:
            return _dumps(payload, by_value=False, reseeds=self._reseeds)
        except Exception as error:
            raise TypeError(
                f"The function and its args cannot be sent to workers: {error}"
            ) from error

    def pickled(self) -> "Serialised[T]":
        """Return this as a worker gets it, or raise TypeError."""
        return copy(self)

    def __getstate__(self) -> dict[str, bytes]:
        return {"_pickles": self._pickles}


def _dumps(payload: Any, by_value: bool, reseeds: bool) -> bytes:
    """Return pickles of `payload`, of its modules' attributes, and of what is to be compared."""
    stream = io.BytesIO()
    pickler = _Pickler(stream, by_value, reseeds)
    pickler.dump(payload)
    sent: set[tuple[ModuleType, str]] = set()
    while waiting := [place for place in pickler.attributes_in_use() if place not in sent]:
        sent.update(waiting)
        for module, name in waiting:
            pickler.dump((module, name, vars(module)[name]))
    roots = pickler.roots.copy()
    imported = module_state.imported_by(roots)
    pickler.dump([roots, imported, module_state.digests_of(roots, imported)])
    return stream.getvalue()


class _Pickler(cloudpickle.Pickler):
    """Copies the user's code, without cloudpickle's registry, which the whole process shares."""

    def __init__(self, stream: io.BytesIO, by_value: bool, reseeds: bool) -> None:
        super().__init__(stream)
        self._by_value, self._reseeds = by_value, reseeds
        self._modules: list[ModuleType] = []
        self._copies: dict[FunctionType, FunctionType] = {}
        self._names: set[str] = set()  # All that the user's code mentions, be it in a string.
        self.roots: list[Any] = []
        """The user's functions and classes that it has met."""

    def attributes_in_use(self) -> list[tuple[ModuleType, str]]:
        takes_all = not _REFLECTIVE.isdisjoint(self._names)
        return [
            (module, name)
            for module in self._modules
            for name, item in vars(module).items()
            if name in self._names
            or (type(item) is FunctionType if name[:2] == "__" else takes_all)
        ]

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, FunctionType):
            reduced = self._function(item)
        elif isinstance(item, ModuleType):
            reduced = self._module(item)
        elif isinstance(item, type):
            reduced = self._class(item)
        elif self._reseeds and isinstance(item, _GENERATORS):
            return type(item), ()
        else:
            if callable(item) and hasattr(item, "__wrapped__"):  # A cache goes by reference.
                self.roots.append(item)
            return NotImplemented
        return reduced or super().reducer_override(item)

    def _is_copied(self, module: str | None) -> bool:
        return self._by_value and not is_installed(module)

    def _function(self, function: FunctionType) -> Any:
        if (duplicate := self._copies.get(function)) is function:
            return None
        if not is_installed(function.__globals__.get("__name__")):
            self.roots.append(function)
            for code in code_objects(function.__code__):
                self._names.update(code.co_names, (c for c in code.co_consts if type(c) is str))
        if not self._is_copied(function.__module__):  # A library's wrapper has the user's module.
            return None
        if duplicate is None:  # No module has it under its name, so cloudpickle sends it by value.
            duplicate = FunctionType(
                function.__code__, function.__globals__, closure=function.__closure__
            )
            for name in _OF_FUNCTIONS:
                setattr(duplicate, name, getattr(function, name))
            self._copies[function] = self._copies[duplicate] = duplicate
        return _same, (duplicate,)

    def _module(self, module: ModuleType) -> Any:
        if not self._is_copied(module.__name__):
            return (import_module, (module.__name__,)) if module.__name__ in sys.modules else None
        self._modules.append(module)
        return ModuleType, (module.__name__,)

    def _class(self, kind: type) -> Any:
        if not is_installed(kind.__module__):
            self.roots.append(kind)
        if type(kind) not in (type, ABCMeta) or not is_plain_class(kind):
            return None
        # Cloudpickle sends one of a script by value. It would refill an imported one in place,
        # which changes the user's own class where the workers are threads.
        module = kind.__module__
        if module == "__main__" or module not in sys.modules or not self._is_copied(module):
            return None
        members = {
            name: member
            for name, member in vars(kind).items()
            if name != "_abc_impl" and type(member) not in _MADE_BY_PYTHON
        }
        first = {name: members[name] for name in ("__module__", "__slots__") if name in members}
        bases = members.get("__orig_bases__", kind.__bases__) if Generic in kind.__bases__ else None
        blank = (kind.__name__, bases or kind.__bases__, type(kind), first)
        return _blank_class, blank, members, None, None, _fill_class


_OF_FUNCTIONS = """__name__ __qualname__ __module__ __defaults__ __kwdefaults__ __dict__""".split()
_GENERATORS = (np.random.BitGenerator, np.random.RandomState, random.Random)
_MADE_BY_PYTHON = (GetSetDescriptorType, MemberDescriptorType)


def _same(item: T) -> T:
    return item


def _blank_class(name: str, bases: tuple[type, ...], meta: type, members: dict[str, Any]) -> type:
    return new_class(name, bases, {"metaclass": meta}, lambda body: body.update(members))


def _fill_class(kind: type, members: dict[str, Any]) -> None:
    for name, member in members.items():
        setattr(kind, name, member)
