"""Sends a function to workers as this process has it, and not as they would import it.

Pickle sends the functions, classes and modules that can be imported by name alone, so a worker
would miss whatever has been set since the import. The user's own are therefore sent by value.
What cannot be, such as an installed package, is compared with the worker's by a `Manifest`.
"""

import io
import pickle
import sys
from abc import ABCMeta
from contextlib import suppress
from functools import cached_property
from importlib import import_module
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType, new_class
from typing import Any, Generic, TypeVar

import cloudpickle

from talweg.cluster.manifest import (
    Manifest,
    attributes_read,
    imports_in,
    is_installed,
    names_in,
    require_same,
)
from talweg.trace.cpython import is_plain_class

T = TypeVar("T")


class Parcel(Generic[T]):
    """Holds `contents`. It is packed once, and stays so as it passes from worker to worker."""

    def __init__(self, contents: T) -> None:
        self.contents = contents

    @cached_property
    def contents(self) -> T:
        stream = io.BytesIO(self._packed)
        unpickler = pickle.Unpickler(stream)
        contents = unpickler.load()
        while type(attribute := unpickler.load()) is tuple:
            setattr(*attribute)
        require_same(attribute)
        return contents

    @cached_property
    def _packed(self) -> bytes:
        with suppress(Exception):  # A module may hold a lock or a handle, and must then stay.
            return _pack(self.contents, by_value=True)
        try:
            return _pack(self.contents, by_value=False)
        except Exception as error:
            raise TypeError(
                f"The function and its args cannot be sent to workers: {error}"
            ) from error

    def sealed(self) -> "Parcel[T]":
        """Return the parcel as a worker gets it, or raise TypeError."""
        parcel = object.__new__(Parcel)
        parcel._packed = self._packed
        return parcel

    def __getstate__(self) -> dict[str, bytes]:
        return {"_packed": self._packed}


def _pack(contents: Any, by_value: bool) -> bytes:
    """Return pickles of `contents`, of the attributes of its modules, and of the manifest."""
    stream = io.BytesIO()
    pickler = _Pickler(stream, by_value)
    pickler.dump(contents)
    sent: set[tuple[ModuleType, str]] = set()
    while waiting := [place for place in pickler.attributes_in_use() if place not in sent]:
        sent.update(waiting)
        for module, name in waiting:
            pickler.dump((module, name, vars(module)[name]))
    pickler.dump(Manifest(pickler.by_name, pickler.names).entries)
    return stream.getvalue()


class _Pickler(cloudpickle.Pickler):
    """Copies the user's code, without cloudpickle's registry, which the whole process shares."""

    def __init__(self, stream: io.BytesIO, by_value: bool) -> None:
        super().__init__(stream)
        self._by_value = by_value
        self._modules: list[ModuleType] = []
        self._twins: dict[FunctionType, FunctionType] = {}
        self.names: set[str] = set()
        """All that the user's code mentions."""
        self.by_name: list[Any] = []
        """What the worker will import for itself."""

    def attributes_in_use(self) -> list[tuple[ModuleType, str]]:
        return [(m, name) for m in self._modules for name in attributes_read(m, self.names)]

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, FunctionType):
            reduced = self._function(item)
        elif isinstance(item, ModuleType):
            reduced = self._module(item)
        elif isinstance(item, type):
            reduced = self._class(item)
        else:
            if callable(item) and hasattr(item, "__wrapped__"):  # A cache goes by its name.
                self.by_name.append(item)
            return NotImplemented
        return reduced or super().reducer_override(item)

    def _is_copied(self, item: Any, module: str | None) -> bool:
        is_copied = self._by_value and not is_installed(module)
        if not is_copied:
            self.by_name.append(item)
        return is_copied

    def _function(self, function: FunctionType) -> Any:
        module = function.__globals__.get("__name__")
        if not is_installed(module):
            self.names |= names_in(function.__code__)
            self.by_name += imports_in(function)
        elif is_installed(function.__module__):  # Or else it wraps one of the user's.
            self.by_name.append(function)
            return None
        twin = self._twins.get(function)
        if twin is function or not self._is_copied(function, function.__module__):
            return None
        if twin is None:  # No module has it under its name, so cloudpickle sends it by value.
            twin = FunctionType(
                function.__code__, function.__globals__, closure=function.__closure__
            )
            for name in _OF_FUNCTIONS:
                setattr(twin, name, getattr(function, name))
            self._twins[function] = self._twins[twin] = twin
        return _same, (twin,)

    def _module(self, module: ModuleType) -> Any:
        if not self._is_copied(module, module.__name__):
            return (import_module, (module.__name__,)) if module.__name__ in sys.modules else None
        self._modules.append(module)
        return ModuleType, (module.__name__,)

    def _class(self, kind: type) -> Any:
        if type(kind) not in (type, ABCMeta) or not is_plain_class(kind):
            self.by_name.append(kind)
            return None
        # Cloudpickle sends one of a script by value. It would refill an imported one in place,
        # which changes the user's own class where the workers are threads.
        module = kind.__module__
        if module == "__main__" or module not in sys.modules or not self._is_copied(kind, module):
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
_MADE_BY_PYTHON = (GetSetDescriptorType, MemberDescriptorType)


def _same(item: T) -> T:
    return item


def _blank_class(name: str, bases: tuple[type, ...], meta: type, members: dict[str, Any]) -> type:
    return new_class(name, bases, {"metaclass": meta}, lambda body: body.update(members))


def _fill_class(kind: type, members: dict[str, Any]) -> None:
    for name, member in members.items():
        setattr(kind, name, member)
