"""The boundary between the user's program and the copy of their function that is traced.

Everything that the copy can reach comes in through `admit`: functions as copies, data as
read-only proxies, and anything unknown as an object whose use aborts the trace. So a trace has no
side effect and sees no hidden state, and nothing of the user's is ever patched.
"""

import builtins
import enum
import inspect
import linecache
import re
import sys
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from functools import partial
from types import (
    CellType,
    CodeType,
    FrameType,
    FunctionType,
    MappingProxyType,
    MethodType,
    ModuleType,
)
from typing import Any, NoReturn

import numpy as np

from talweg.trace.cpython import has_loop, is_in_loop, is_plain_class, nonlocal_write
from talweg.trace.libraries import ATOMS, is_data, is_library, is_table_row, name_of
from talweg.trace.nested.loops import runtime as loops
from talweg.trace.record import predication, storage, tracers
from talweg.trace.record.tracers import Proxy
from talweg.trace.sandbox import (
    if_conversion,
    library,
    loop_conversion,
    objects,
    rewriting,
    substitutes,
)
from talweg.trace.tape import (
    LONG_TAPE,
    MAX_ENTRIES,
    TAPE,
    Line,
    Namespace,
    Tape,
    TraceAgain,
    Untraceable,
    refuse,
    too_long,
    trace_again,
)


def _frozen(kind: type, methods: str) -> Any:
    def change(self: Any, *args: Any, **keywords: Any) -> NoReturn:
        refuse(f"changes a {kind.__name__} that outlives the call")

    return type(
        kind.__name__, (kind,), dict.fromkeys(methods.split(), change) | {"stands_for": kind}
    )


_MUTATORS = "__setitem__ __delitem__ pop clear "
_List = _frozen(list, _MUTATORS + "append extend insert remove sort reverse __iadd__ __imul__")
_List.__getitem__ = lambda self, key: loops.item(self, key, list.__getitem__)
_Dict = _frozen(dict, _MUTATORS + "popitem setdefault update __ior__")
_DefaultDict = _frozen(dict, _MUTATORS + "popitem setdefault update __ior__ __missing__")
_Set = _frozen(
    set,
    """add discard remove pop clear update difference_update intersection_update
    symmetric_difference_update __ior__ __iand__ __isub__ __ixor__""",
)

_LIBRARY_PROXIES: dict[int, tuple[Any, Any]] = {
    id(real): (real, substitute) for real, substitute in substitutes.SUBSTITUTES.items()
}
"""By id, the proxies for the functions and modules of libraries, which all traces share."""


def _builtin(real: Any) -> Any:
    if not callable(real) or (isinstance(real, type) and issubclass(real, BaseException)):
        return real
    return substitutes.SUBSTITUTES.get(real) or library.Opaque(real)


_BUILTINS = {name: _builtin(real) for name, real in vars(builtins).items()}
_BUILTINS |= {if_conversion.RUNTIME: predication, loop_conversion.RUNTIME: loops}

_GUARDS_BEFORE_CONVERSION = 8
_SOLVES_BEFORE_CONVERSION = 3
_SELECTIONS_BEFORE_CONVERSION = 24
_EXIT = re.compile(r"\b(break|return)\b")
"""Near a branch, a hint that it may end a loop. Only when to rewrite depends on it."""


class _Globals(Namespace):
    """A module's globals, each admitted when the function first names it."""

    __slots__ = ("real", "sandbox")

    real: dict[str, Any]
    sandbox: "Sandbox"

    def __missing__(self, name: str) -> Any:
        if name in self.real:
            found = self.sandbox.admit(self.real[name])
        elif name in _BUILTINS:
            found = TAPE.get().builtins.get(name) or _BUILTINS[name]
        else:
            refuse(f"uses the name `{name}`, which is not defined")
        self[name] = found
        return found


class Sandbox:
    """The objects admitted to one trace, and their proxies."""

    __slots__ = (
        "_admitted",
        "_counts",
        "_functions",
        "_may_predicate",
        "_tape",
        "has_predication",
    )

    def __init__(self, tape: Tape, may_predicate: bool) -> None:
        self._may_predicate, self.has_predication = may_predicate, False
        self._counts: dict[tuple[int, int], int] = {}
        self._tape, tape.sandbox = tape, self
        self._admitted: dict[int, tuple[Any, Any]] = {}  # The reference prevents reuse of the id.
        self._functions: list[tuple[FunctionType, CodeType, dict[str, Any]]] = []
        """Each copy, with the original's code and its attributes."""

    def admit(self, item: Any) -> Any:
        """Return what the traced function gets in place of `item`."""
        kind = type(item)
        if kind in ATOMS:
            return item
        known = _LIBRARY_PROXIES.get(id(item)) or self._admitted.get(id(item))
        if known is not None:
            return known[1]
        if kind is np.ndarray or kind is np.memmap:
            if item.dtype.kind == "O":
                proxy: Any = library.Opaque(item)
            else:
                proxy = tracers.Array(self._tape, storage.read_only(item))
        elif kind is tuple:
            proxy = item if ATOMS.issuperset(map(type, item)) else tuple(map(self.admit, item))
        elif kind is FunctionType and not is_library(item):
            return self._copy_function(item)
        elif kind in (list, dict, OrderedDict, defaultdict, MappingProxyType):
            return self._copy_container(item)
        else:
            proxy = self._convert(item)
        self._admitted[id(item)] = item, proxy
        return proxy

    def inline(self, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Call a library function that has no rule, by tracing its Python code like the user's."""
        reason, line = f"calls {name_of(function)}", Line.running()
        source = inspect.unwrap(function)
        if type(source) is not FunctionType or source.__module__.startswith("pandas"):
            refuse(reason)
        was_refused = self._tape.refusal
        try:
            return self._copy_function(source, is_shared=False)(*args, **keywords)
        except (Untraceable, Exception):
            is_own = was_refused or self._tape.is_full or type(self._tape.refusal) is TraceAgain
            self._tape.refusal = self._tape.refusal if is_own else None
            refuse(reason, line)

    def is_outside(self, item: Any) -> bool:
        return id(item) in self._admitted

    def note_branch(self, frame: FrameType) -> None:
        """Count a branch. If it recurs or may end a loop, rewrite its function and trace again."""
        if type(frame.f_globals) is not _Globals:
            return
        count, code, line = self._count(frame), frame.f_code, frame.f_lineno
        if count <= 2 and has_loop(code):
            lines = linecache.getlines(code.co_filename)[line - 1 : line + 3] or [""]
            if lines[0].lstrip().startswith("while") or (
                _EXIT.search("".join(lines)) and (count == 2 or is_in_loop(code, frame.f_lasti))
            ):
                self._rewrite([frame], rewriting.want_loops)
        if count == _GUARDS_BEFORE_CONVERSION:
            if self._may_predicate:
                self._rewrite([frame], lambda own: rewriting.want_branch(own, line))
            self._rewrite([frame], rewriting.want_repetitions)  # It may yet be a bisection's.

    def note_solver(self) -> None:
        """Count a call of a solver. If it recurs, have the loops around it rewritten."""
        frames = _traced_frames()
        if frames and self._count(frames[0]) == _SOLVES_BEFORE_CONVERSION:
            self._rewrite(frames, rewriting.want_loops)

    def note_selection(self) -> None:
        """Count an active `np.where`. If there are many, they may be the turns of a bisection."""
        self._tape.selections += 1
        if (
            self._tape.selections % _SELECTIONS_BEFORE_CONVERSION == 0
            and self._tape.selections < LONG_TAPE // 10
        ):
            self._rewrite(_traced_frames(), rewriting.want_repetitions)

    def note_length(self, value: Any) -> None:
        """The tape has grown long. Have the loops that are running rewritten."""
        tape = self._tape
        if tape.limit >= MAX_ENTRIES:
            too_long(value)
        tape.limit = min(tape.limit + LONG_TAPE, MAX_ENTRIES)
        self._rewrite(_traced_frames(), rewriting.want_loops)

    def _count(self, frame: FrameType) -> int:
        site = id(frame.f_code), frame.f_lasti
        self._counts[site] = self._counts.get(site, 0) + 1
        return self._counts[site]

    def _rewrite(self, frames: list[FrameType], want: Callable[[CodeType], bool]) -> None:
        running = {
            code: None
            for copy, code, _ in self._functions
            for frame in frames
            if rewriting.contains(copy.__code__, frame.f_code)
        }
        if sum(map(want, running)):
            trace_again()

    def close(self) -> None:
        """Refuse the trace if it set an attribute of a function, and release all the copies."""
        changed = [
            function.__name__
            for function, _, before in self._functions
            if (before or function.__dict__) and _identities(vars(function)) != _identities(before)
        ]
        for _, proxy in self._admitted.values():
            if type(proxy) is _Globals:
                proxy.clear()
        self._admitted.clear()
        self._functions.clear()
        self._tape.sandbox = None
        if changed:
            refuse(f"sets an attribute of the function `{changed[0]}`")

    def _convert(self, item: Any) -> Any:
        kind = type(item)
        if issubclass(kind, tracers.Tracer | Proxy | np.dtype | slice | enum.Enum | frozenset):
            return item
        if issubclass(kind, type) and issubclass(item, BaseException | enum.Enum):
            return item
        if kind is type(sys.float_info):
            return item
        if kind is set and ATOMS.issuperset(map(type, item)):
            return _Set(item)
        if kind is partial:
            return partial(
                self.admit(item.func), *self.admit(item.args), **self.admit(item.keywords)
            )
        if kind is MethodType and not is_library(item.__func__):
            return MethodType(self.admit(item.__func__), self.admit(item.__self__))
        if kind is np.vectorize and not item.excluded and not item.signature:
            return substitutes.vectorize(self.admit(item.pyfunc), item.otypes)
        if kind.__module__.startswith("scipy.stats.") and kind.__name__.endswith("frozen"):
            return library.frozen_distribution(item, self.admit) or library.Opaque(item)
        if is_table_row(item):
            return item._make(map(self.admit, item))
        if is_data(item):
            return tracers.Array(self._tape, item)
        if kind is ModuleType and not is_library(item):
            return objects.Instance(item)
        if issubclass(kind, type) and (item is objects.SimpleNamespace or not is_library(item)):
            return objects.Class(item) if is_plain_class(item) else library.Opaque(item)
        if kind is objects.SimpleNamespace or not (is_library(kind) or inspect.isroutine(item)):
            return objects.Instance(item) if is_plain_class(kind) else library.Opaque(item)
        proxy = substitutes.seeded_generator(item) or library.proxy_for(item)
        owner = getattr(item, "__self__", None)
        is_cacheable = kind is not MethodType and not isinstance(owner, np.ufunc)
        if is_cacheable and isinstance(proxy, library.LibraryFunction | library.Module):
            _LIBRARY_PROXIES[id(item)] = item, proxy
        return proxy

    def _copy_container(self, item: Any) -> Any:
        frozen: dict[type, Any] = {list: _List, defaultdict: _DefaultDict}
        proxy = frozen.get(type(item), _Dict)()
        self._admitted[id(item)] = item, proxy  # It may contain itself.
        if type(item) is list:
            is_plain = ATOMS.issuperset(map(type, item))
            list.extend(proxy, item if is_plain else map(self.admit, item))
        else:
            pairs = [(self.admit(key), self.admit(value)) for key, value in item.items()]
            dict.update(proxy, pairs)
        return proxy

    def _copy_function(self, function: FunctionType, is_shared: bool = True) -> Any:
        code, scope = function.__code__, function.__globals__
        if (write := nonlocal_write(code, code.co_freevars)) is not None:
            return lambda *args, **keywords: refuse(*write)
        if id(scope) in self._admitted:
            proxy = self._admitted[id(scope)][1]
        else:
            proxy = _Globals(__builtins__=_BUILTINS, __name__=scope.get("__name__"))
            proxy.real, proxy.sandbox = scope, self
            self._admitted[id(scope)] = scope, proxy
        closure = function.__closure__ or ()
        cells = tuple([CellType() for _ in closure])
        rewritten = rewriting.version_of(code, self._may_predicate)
        self.has_predication |= bool(rewritten and rewritten.branches)
        entry = copy = FunctionType(rewritten.code if rewritten else code, proxy, None, None, cells)
        if rewriting.is_in_use() and if_conversion.may_mutate(code):
            entry = _unless_predicated(copy)
        if is_shared:
            self._admitted[id(function)] = function, entry  # It may call itself.
        for cell, original in zip(cells, closure):
            try:
                contents = original.cell_contents
            except ValueError:  # The variable has no value yet.
                continue
            cell.cell_contents = self.admit(contents)
        if function.__defaults__:
            copy.__defaults__ = self.admit(function.__defaults__)
        if function.__kwdefaults__:
            copy.__kwdefaults__ = dict(self.admit(function.__kwdefaults__))
        attributes = {name: self.admit(value) for name, value in vars(function).items()}
        vars(copy).update(attributes)
        self._functions.append((copy, code, attributes))
        return entry


def _traced_frames() -> list[FrameType]:
    """Return the frames of the user's code, innermost first."""
    frames, frame = [], sys._getframe().f_back
    while frame is not None:
        scope = frame.f_globals
        if type(scope) is _Globals and not str(scope["__name__"]).startswith("talweg."):
            frames.append(frame)
        frame = frame.f_back
    return frames


def _identities(attributes: dict[str, Any]) -> dict[str, int]:
    return {name: id(value) for name, value in attributes.items()}


def _unless_predicated(function: FunctionType) -> Any:
    def checked(*args: Any, **keywords: Any) -> Any:
        if TAPE.get().predicate is not None:
            refuse(f"calls `{function.__name__}`, which changes objects, on a side of a branch")
        return function(*args, **keywords)

    checked.__dict__ = function.__dict__
    return checked
