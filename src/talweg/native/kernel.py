"""The decorators through which Talweg uses Numba.

Compiled code here never allocates, counts no references and follows IEEE arithmetic, so a
division by zero gives an infinity rather than an exception.
"""

import hashlib
import os
import re
import sys
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numba
import numpy as np
from numba.core import event
from numba.extending import register_jitable
from numpy.typing import NDArray

from talweg.native.internals import InternalsError
from talweg.native.internals.numba_core import CHECKS_BOUNDS, WITHOUT_RUNTIME
from talweg.progress import is_watched

if numba.config.DISABLE_JIT:
    raise ImportError(
        "Talweg's kernels work on raw addresses and cannot run as plain Python. "
        "Unset NUMBA_DISABLE_JIT. To debug your own function, pass options={'trace': False}."
    )

try:
    from talweg.native.internals.numba_pipeline import FOR_HELPERS, FOR_KERNELS
except InternalsError as error:
    warnings.warn(f"{error} Kernels compile and run more slowly.", RuntimeWarning, stacklevel=1)
    FOR_HELPERS, FOR_KERNELS = {}, {}

try:
    from talweg.native.internals.numba_cache import cached_cfunc, keep_on_disk
except InternalsError as error:
    # Not Numba's own cache, in which concurrent processes can mix up the code of closures.
    warnings.warn(f"{error} Kernels compile in every process.", RuntimeWarning, stacklevel=1)

    def _uncached_cfunc(function: Callable[..., Any], signature: Any, **options: Any) -> Any:
        return numba.cfunc(signature, **options)(function)

    def _keep_nothing(compiled: Any, function: Callable[..., Any]) -> None:
        pass

    cached_cfunc, keep_on_disk = _uncached_cfunc, _keep_nothing


Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.int64]

F = TypeVar("F", bound=Callable[..., Any])

_C_OPTIONS = WITHOUT_RUNTIME | {"error_model": "numpy"}
_OPTIONS = _C_OPTIONS | {"no_cfunc_wrapper": True}
_SOURCES = str(Path(__file__).parents[2])
# A regex, since parsing would slow every start. A test checks it against Python's parser.
_IMPORT = re.compile(rb" (talweg[\w.]*)(?: import (\([^)]*|.*))?")


def kernel(function: F) -> F:
    """Compile `function` when Python first calls it, and keep the code on disk.

    It runs without the GIL.
    """
    compiled = numba.njit(nogil=True, **FOR_KERNELS, **_OPTIONS)(_stamped(function))
    if function.__module__.startswith("talweg."):  # Of others we cannot tell when they are stale.
        keep_on_disk(compiled, function)
    return compiled


def helper(function: F) -> F:
    """Let kernels call `function`. Called from Python, it stays a plain Python function."""
    return register_jitable(**FOR_HELPERS, **_OPTIONS)(function)


def summing(function: F) -> F:
    """Like `helper`, for a loop whose additions may be reordered to fill vector registers."""
    return register_jitable(fastmath={"reassoc", "contract"}, **FOR_HELPERS, **_OPTIONS)(function)


def inlined(function: F) -> F:
    """Like `helper`, for a function that takes other helpers or returns an array that it built.

    Numba caches the first kind, and allows the second, only when it is inlined.
    """
    return numba.njit(inline="always", **_OPTIONS)(function)


def linkable(function: F) -> F:
    """Like `kernel`, for LLVM code that is only linked into other code, and never run as it is."""
    return numba.njit(no_cpython_wrapper=True, **FOR_HELPERS, **_OPTIONS)(function)


@cache
def address_of_function(function: Callable[..., Any], signature: Any) -> int:
    """Compile `function` with the C calling convention, and return its address."""
    compiled = cached_cfunc(_stamped(function), signature, **FOR_KERNELS, **_C_OPTIONS)
    _alive.append(compiled)
    return compiled.address


_alive: list[object] = []


def _stamped(function: F) -> F:
    """Append to the function's name a hash of all source that it imports, and the checks flag.

    Numba's cache watches only a function's own file, and would keep stale code when a helper
    in another file changes.
    """
    function.__qualname__ += "_" + stamp(function.__module__) + "_checked" * CHECKS_BOUNDS
    return function


@cache
def stamp(module: str) -> str:
    """Return a hash of the source of one of our modules, and of all that it imports."""
    # Indented imports count in the kernel's own module, whose locals a closure sees, and in this.
    reached, waiting = set(), [module, *_read(module).indented, *_read(__name__).indented]
    while waiting:
        if (name := waiting.pop()) not in reached:
            reached.add(name)
            waiting += _read(name).imports
    digests = b"".join(_read(name).digest for name in sorted(reached))
    return hashlib.sha256(digests).hexdigest()[:12]


class _Source(NamedTuple):
    """The digest of one of our modules, and names that include all of ours that it imports."""

    digest: bytes
    imports: list[str]
    indented: list[str]


@cache
def _read(module: str) -> _Source:
    path = _path(module) + (f"{os.sep}__init__.py" if _is_package(module) else ".py")
    text = Path(path).read_bytes() if os.path.isfile(path) else b""
    source = _Source(hashlib.sha256(text).digest(), [], [])
    for match in _IMPORT.finditer(text):
        keyword = text[text.rfind(b"\n", 0, match.start()) + 1 : match.start()]
        if keyword.lstrip() not in (b"from", b"import"):
            continue
        parent = match[1].decode()
        found = source.indented if keyword.startswith(b" ") else source.imports
        found.append(parent)
        if match[2] and _is_package(parent):
            found += [f"{parent}.{name}" for name in re.findall(r"\w+", match[2].decode())]
    return source


def _path(module: str) -> str:
    return os.path.join(_SOURCES, *module.split("."))


@cache
def _is_package(module: str) -> bool:
    return os.path.isdir(_path(module))


class _CompileNotice(event.Listener):
    """Tells a person who is waiting why the first solve after installing takes seconds."""

    shown = False

    def on_start(self, compilation: event.Event) -> None:
        ours = str(compilation.data["dispatcher"].py_func.__module__).startswith("talweg.")
        if ours and not self.shown and is_watched():
            self.shown = True
            print("Talweg is compiling for this machine, once per method...", file=sys.stderr)

    def on_end(self, compilation: event.Event) -> None:
        pass


event.register("numba:compile", _CompileNotice())
