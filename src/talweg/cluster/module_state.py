"""Compares the user's modules, where a worker has to import them, with those of the client.

This names a setting that differs, even one that matters for few problems or rows. But it knows
only plain data and code, so `probes` compares the function's values as well.
"""

import dis
import inspect
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from hashlib import blake2b
from importlib.util import resolve_name
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from talweg.trace.libraries import ATOMS
from talweg.trace.reach import Reach

Digests = dict[tuple[str, ...], bytes]
"""By the name of a module, and the attributes and keys that lead on from it."""

_MUTATORS = frozenset(["append", "extend", "add", "setdefault", "update"])


@cache
def _is_standard(package: str) -> bool:
    if package in sys.stdlib_module_names:  # A file of the user's may have taken the name.
        file = getattr(sys.modules.get(package), "__file__", None)
        return file is None or Path(file).is_relative_to(sys.base_prefix)
    return package == "talweg"


def is_installed(module: str | None) -> bool:
    """Whether a module belongs to a library, or is compiled, rather than the user's own source."""
    package = str(module).partition(".")[0]
    if _is_standard(package):
        return True
    own = (sys.modules.get(name) for name in (str(module), package))
    file = next(filter(None, (getattr(found, "__file__", None) for found in own)), None)
    if module == "__main__" or file is None:
        return False
    return not file.endswith(".py") or "site-packages" in file or "dist-packages" in file


def code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from code_objects(constant)


def _instructions(function: FunctionType) -> list[dis.Instruction]:
    steps = (step for code in code_objects(function.__code__) for step in dis.Bytecode(code))
    return [step for step in steps if step.opname != "EXTENDED_ARG"]


def _imports(function: FunctionType) -> Iterator[str]:
    """Yield the modules that a function imports when it runs."""
    steps = _instructions(function)
    for level, step in zip(steps, steps[2:]):
        if step.opname == "IMPORT_NAME":
            with suppress(ImportError):
                package = function.__globals__.get("__package__")
                yield (name := resolve_name("." * level.argval + step.argval, package))
                yield name.partition(".")[0]


def _mutated(function: FunctionType) -> Iterator[str]:
    """Yield the globals and attributes that a function sets or fills, as a counter or a cache."""
    if function.__name__ in ("__init__", "__post_init__"):
        return
    loaded: dict[Any, str] = {}  # By its start in the source, which `a.b[key]` shares with `a.b`.
    for step in _instructions(function):
        start = step.positions and step.positions[::2]
        if step.opname in ("STORE_GLOBAL", "STORE_ATTR"):
            yield step.argval
        elif start in loaded and (step.opname == "STORE_SUBSCR" or str(step.argval) in _MUTATORS):
            yield loaded[start]
        elif step.opname in ("LOAD_GLOBAL", "LOAD_ATTR"):
            loaded[start] = step.argval


def _users_functions(reach: Reach) -> list[FunctionType]:
    functions = (item for item in reach.objects.values() if type(item) is FunctionType)
    return [f for f in functions if not is_installed(f.__globals__.get("__name__"))]


def imported_by(roots: list[Any]) -> list[str]:
    """Return the modules, of those loaded here, that the code of `roots` imports when it runs."""
    found: set[str] = set()
    while True:
        functions = _users_functions(Reach([*roots, *map(sys.modules.get, found)]))
        names = {name for f in functions for name in _imports(f) if name in sys.modules}
        if found >= (names := {name for name in names if not is_installed(name)}):
            return sorted(found)
        found |= names


def _variables_read(reach: Reach) -> dict[tuple[str, ...], Any]:
    """Return the settings that can be read in modules that this process has imported.

    A worker's copy of a module that came by value is not among those.
    """
    functions = _users_functions(reach)
    scopes = [(vars(m), reach.names) for m in reach.objects.values() if type(m) is ModuleType]
    for kind in reach.objects.values():
        if isinstance(kind, type):
            scope = getattr(sys.modules.get(kind.__module__), "__dict__", {})
            scopes += [(scope, {kind.__name__})] * (scope.get(kind.__name__) is kind)
    for function in functions:
        names = {name for code in code_objects(function.__code__) for name in code.co_names}
        scopes.append((function.__globals__, {*names, function.__name__}))
    found: dict[tuple[str, ...], Any] = {}
    for scope, names in scopes:
        if not _is_imported(scope):
            continue
        is_own = not is_installed(module := scope["__name__"])
        for name in names & scope.keys():
            # Of a library only public numbers count: the rest is mostly state of its process.
            is_setting = is_own or (type(scope[name]) in (float, int, bool) and name[0] != "_")
            if is_setting and name[:2] != "__":
                found[module, name] = scope[name]
    return found


def digests_of(roots: list[Any], imported: Iterable[str]) -> Digests:
    """Return digests of the plain data and the code that `roots` can read in imported modules."""
    reach = Reach([*roots, *map(sys.modules.get, imported)])
    variables = _variables_read(reach)
    mutated = {name for function in _users_functions(reach) for name in _mutated(function)}
    waiting = deque((path, variables[path]) for path in sorted(variables))
    digests, seen = {}, set()
    while waiting:
        path, item = waiting.popleft()
        if path[-1] in mutated:
            continue
        summary, members = _describe(_unwrapped(item), reach)
        if summary is not NotImplemented:
            digests[path] = blake2b(repr(summary).encode()).digest()
        if members and id(item) not in seen:
            seen.add(id(item))
            waiting += (((*path, str(key)), member) for key, member in members.items())
    return digests


def require_same(theirs: Digests, ours: Digests) -> None:
    """Raise an error that names the first thing which both processes have, but not alike."""
    for path, digest in theirs.items():
        if ours.get(path, digest) != digest:
            raise ValueError(
                f"The function uses {'.'.join(path)}, which differs on a worker and cannot be "
                f"sent to it. Install the same version of {path[0].partition('.')[0]} there, "
                f"and make the same settings with `client.run`, or pass them as arguments."
            )


def _is_imported(scope: dict[str, Any]) -> bool:
    """Whether these are the globals of an imported module that may have settings."""
    name = str(scope.get("__name__"))
    is_imported = getattr(sys.modules.get(name), "__dict__", None) is scope
    return is_imported and name != "__main__" and not _is_standard(name.partition(".")[0])


def _unwrapped(item: Any) -> Any:
    return inspect.unwrap(item) if callable(item) and not isinstance(item, type) else item


def _describe(item: Any, reach: Reach) -> tuple[Any, dict[Any, Any]]:
    """Return what prints alike in every process, or else NotImplemented, and what `item` holds."""
    kind = type(item)
    if kind in ATOMS or kind is np.ufunc:
        return item, {}
    if kind.__module__.startswith("pandas") and hasattr(item, "to_numpy"):
        return _describe(item.to_numpy(), reach)
    if isinstance(item, np.ndarray) and not item.dtype.hasobject:
        return (item.dtype, item.shape, blake2b(item.tobytes()).digest()), {}
    if isinstance(item, set | frozenset | dict):  # Their order may follow the seed of the hashes.
        keys = sorted((key for key in item if type(key) in ATOMS), key=repr)
        return keys, {key: item[key] for key in keys} if isinstance(item, dict) else {}
    if isinstance(item, list | tuple | deque):
        is_flat = ATOMS.issuperset(map(type, item))
        return (list(item), {}) if is_flat else (len(item), dict(enumerate(item)))
    if kind is FunctionType and not is_installed(item.__globals__.get("__name__")):
        code = [
            (part.co_code, part.co_names, [c for c in part.co_consts if type(c) in ATOMS])
            for part in code_objects(item.__code__)
        ]
        return code, {"__defaults__": item.__defaults__, "__kwdefaults__": item.__kwdefaults__}
    owner = item if isinstance(item, type) else kind
    is_own = kind in (SimpleNamespace, partial) or not is_installed(owner.__module__)
    return NotImplemented, reach.members(item) if is_own else {}
