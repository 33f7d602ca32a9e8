"""A digest of the code and the settings that a function reaches in modules that are sent by name.

The client makes it, and each worker holds its own modules against it.
"""

import dis
import importlib
import inspect
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import Enum
from functools import cache, lru_cache, partial, reduce
from hashlib import blake2b
from importlib.util import resolve_name
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from talweg.trace.libraries import ATOMS, PACKAGES

Place = tuple[str, ...]
"""The name of a module, and those of the attributes that lead on from it."""

_TRUSTED = PACKAGES | {"talweg", "dask", "distributed", "cloudpickle", "numba", "matplotlib"}
"""They have no settings that change a value, but much state that differs between processes."""

_FILLING = frozenset(["append", "extend", "add", "setdefault", "update"])
_REFLECTIVE = frozenset(["getattr", "attrgetter", "vars", "__dict__", "getmembers", "eval"])
"""Code that uses one of these may read attributes that it does not name."""


@cache
def _is_trusted(module: str | None) -> bool:
    package = str(module).partition(".")[0]
    if package in sys.stdlib_module_names:  # A file of the user's may have taken the name.
        file = getattr(sys.modules.get(package), "__file__", None)
        return file is None or Path(file).is_relative_to(sys.base_prefix)
    return package in _TRUSTED


def is_installed(module: str | None) -> bool:
    """Whether a module belongs to a library, or is compiled, rather than the user's own source."""
    if _is_trusted(module):
        return True
    own = (sys.modules.get(name) for name in (str(module), str(module).partition(".")[0]))
    file = next(filter(None, (getattr(found, "__file__", None) for found in own)), None)
    if module == "__main__" or file is None:
        return False
    return not file.endswith(".py") or "site-packages" in file or "dist-packages" in file


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


@lru_cache(maxsize=4096)
def _steps(code: CodeType) -> list[dis.Instruction]:
    return [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]


def names_in(code: CodeType) -> set[str]:
    """Return the globals and the attributes that `code` names, be it in a string."""
    words = (word for part in _codes(code) for word in (*part.co_names, *part.co_consts))
    return {word for word in words if type(word) is str}


def attributes_read(holder: Any, names: set[str]) -> list[str]:
    """Return the attributes of a module, class or object that code with these names may read."""
    is_open = not _REFLECTIVE.isdisjoint(names)
    return [
        name
        for name, item in vars(holder).items()
        if name in names or (type(item) is FunctionType if name.startswith("__") else is_open)
    ]


def imports_in(function: FunctionType) -> list[ModuleType]:
    """Return the modules, of those loaded here, that a function imports when it runs."""
    found = []
    for code in _codes(function.__code__):
        steps = _steps(code)
        for level, step in zip(steps, steps[2:]):
            if step.opname == "IMPORT_NAME":
                package = function.__globals__.get("__package__")
                with suppress(ImportError, KeyError):
                    name = resolve_name("." * level.argval + step.argval, package)
                    found += [sys.modules[name], sys.modules[name.partition(".")[0]]]
    return found


def _written_by(code: CodeType) -> Iterator[str]:
    """Yield the globals that `code` sets or fills, as it would a counter or a cache."""
    for part in _codes(code):
        steps = _steps(part)
        starts = {
            s.positions[::2]: s.argval for s in steps if s.opname == "LOAD_GLOBAL" and s.positions
        }
        for step in steps:
            if step.opname == "STORE_GLOBAL":
                yield step.argval
            elif step.opname in ("STORE_SUBSCR", "STORE_ATTR") or str(step.argval) in _FILLING:
                if (
                    step.positions and step.positions[::2] in starts
                ):  # `name[key]` starts at `name`.
                    yield starts[step.positions[::2]]


class Manifest:
    """The digests of all that can be reached from `roots` by the `names` that the code mentions."""

    def __init__(self, roots: Iterable[Any], names: set[str]) -> None:
        self.entries: dict[Place, bytes] = {}
        self._names = set(names)
        self._holders: dict[int, tuple[Place, Any]] = {}
        self._seen: dict[int, Any] = {}
        self._noted: set[Place] = set()
        self._caches: set[Place] = set()  # What a library changes as it runs is no setting.
        for root in roots:
            self._reach(root)
        known, first = None, set(self._holders)
        while known != (known := (len(self._names), len(self._holders))):
            for key, (place, holder) in list(self._holders.items()):
                # Some library is always reflective, which must not bring in all the others.
                is_near = key in first or not is_installed(place[0])
                wanted = self._names if is_near else self._names - _REFLECTIVE
                for name in attributes_read(holder, wanted):
                    self._note((*place, name), vars(holder)[name])
        self.entries = {at: own for at, own in self.entries.items() if at[:2] not in self._caches}

    def _note(self, place: Place, item: Any) -> None:
        if place in self._noted:
            return
        self._noted.add(place)
        self._reach(item)
        if (digest := _digest(item)) is not None:
            self.entries[place] = digest
        elif hasattr(item, "__dict__") and not isinstance(item, type | ModuleType):
            if type(item) is SimpleNamespace or not _is_trusted(type(item).__module__):
                self._holders.setdefault(id(item), (place, item))

    def _reach(self, item: Any) -> None:
        if id(item) in self._seen:
            return
        self._seen[id(item)] = item
        item = _unwrapped(item)
        if isinstance(item, ModuleType):
            if not _is_trusted(item.__name__) and item.__name__ != "__main__":
                self._holders[id(item)] = (item.__name__,), item
        elif isinstance(item, type):
            for kind in item.__mro__:
                if (place := _place_of(kind)) is not None:
                    self._holders[id(kind)] = place, kind
        elif isinstance(item, FunctionType):
            self._function(item)
        elif type(item) not in ATOMS:
            for part in (type(item), *_parts(item)):
                self._reach(part)

    def _function(self, function: FunctionType) -> None:
        module = str(function.__globals__.get("__name__"))
        if _is_trusted(module) or module == "__main__" or module not in sys.modules:
            return
        names = names_in(function.__code__)
        self._names |= names - _REFLECTIVE if is_installed(module) else names
        if is_installed(module):
            self._caches.update((module, name) for name in _written_by(function.__code__))
        if (place := _place_of(function)) is not None and (digest := _digest(function)):
            self.entries[place] = digest
        for name in names.intersection(function.__globals__):
            self._note((module, name), function.__globals__[name])
        for part in (*imports_in(function), *_parts(function)):
            self._reach(part)


def require_same(entries: dict[Place, bytes]) -> None:
    """Raise an error that names the first thing which this process has otherwise."""
    for place, digest in entries.items():
        if _digest(_look_up(place)) != digest:
            raise ValueError(
                f"The function uses {'.'.join(place)}, which differs on a worker and cannot be "
                f"sent to it. Install the same version of {place[0].partition('.')[0]} there, "
                f"and make the same settings with `client.run`, or pass them as arguments."
            )


def _look_up(place: Place) -> Any:
    """Return what lies at `place`, or else something that has no digest."""
    try:
        return reduce(lambda a, name: vars(a)[name], place[1:], importlib.import_module(place[0]))
    except (ImportError, KeyError, TypeError):
        return object()


def _place_of(item: Any) -> Place | None:
    module = item.__module__
    if _is_trusted(module) or module == "__main__" or module not in sys.modules:
        return None
    place = (module, *item.__qualname__.split("."))
    return place if _unwrapped(_look_up(place)) is item else None


def _unwrapped(item: Any) -> Any:
    if isinstance(item, property):
        return item.fget
    has_wrapped = isinstance(item, classmethod) or (callable(item) and not isinstance(item, type))
    return inspect.unwrap(item) if has_wrapped else item


def _parts(item: Any) -> list[Any]:
    """Return what a container holds, or what a callable was made with."""
    if isinstance(item, list | tuple):
        return list(item)
    if isinstance(item, dict):
        return list(item.values())
    if isinstance(item, partial):
        return [item.func, *item.args, *item.keywords.values()]
    if isinstance(item, MethodType):
        return [item.__func__, item.__self__]
    if isinstance(item, FunctionType):
        with suppress(ValueError):  # A variable of its closure has no value yet.
            cells = [cell.cell_contents for cell in item.__closure__ or ()]
            return [*(item.__defaults__ or ()), *(item.__kwdefaults__ or {}).values(), *cells]
    return []


def _digest(item: Any) -> bytes | None:
    """Return a digest of plain data or of a function's code, and None for anything else."""
    plain = _plain(item, ())
    return None if plain is NotImplemented else blake2b(repr(plain).encode()).digest()


def _plain(item: Any, around: tuple[int, ...]) -> Any:
    """Return `item` as nested lists that print alike in every process, as far as it is known."""
    if type(item := _unwrapped(item)) in ATOMS or isinstance(item, np.ufunc | Enum):
        return item
    if id(item) in around:
        return NotImplemented
    inner = partial(_plain, around=(*around, id(item)))
    if type(item).__module__.startswith("pandas") and hasattr(item, "to_numpy"):
        item = item.to_numpy()
    if isinstance(item, np.ndarray):
        elements = (
            inner(item.tolist()) if item.dtype.hasobject else blake2b(item.tobytes()).digest()
        )
        return [item.dtype, item.shape, elements]
    if isinstance(item, set | frozenset | dict):  # Their order may follow the seed of the hashes.
        return sorted(repr(inner(part)) for part in getattr(item, "items", item.__iter__)())
    if isinstance(item, CodeType):
        return [item.co_code, item.co_names, inner(item.co_consts)]
    if isinstance(item, FunctionType):
        return [inner(item.__code__), [inner(part) for part in _parts(item) if not callable(part)]]
    if isinstance(item, list | tuple | partial):
        return [inner(part) for part in _parts(item)]
    return NotImplemented
