"""The decorators through which Talweg uses Numba.

Compiled code here never allocates, counts no references and follows IEEE arithmetic, so a
division by zero gives an infinity rather than an exception.
"""

import hashlib
import re
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numba
import numpy as np
from numba.core import event
from numba.core.ccallback import CFunc
from numba.extending import register_jitable
from numpy.typing import NDArray

from talweg.native.disk_cache import keep_on_disk
from talweg.native.pipeline import HelperPipeline, KernelPipeline

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.int64]

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_SOURCES = Path(__file__).parents[2]
_IMPORT = re.compile(rb"^from (talweg[\w.]*) import (\w+)?", re.MULTILINE)


def kernel(function: F) -> F:
    """Compile `function` when Python first calls it, and keep the code on disk.

    It runs without the GIL.
    """
    compiled = numba.njit(nogil=True, pipeline_class=KernelPipeline, **_OPTIONS)(_stamped(function))
    if function.__module__.startswith("talweg."):  # Of others we cannot tell when they are stale.
        keep_on_disk(compiled, function)
    return compiled


def helper(function: F) -> F:
    """Let kernels call `function`. Called from Python, it stays a plain Python function."""
    return register_jitable(pipeline_class=HelperPipeline, **_OPTIONS)(function)


def summing(function: F) -> F:
    """Like `helper`, for a loop whose additions may be reordered to fill vector registers."""
    return register_jitable(
        pipeline_class=HelperPipeline, fastmath={"reassoc", "contract"}, **_OPTIONS
    )(function)


def inlined(function: F) -> F:
    """Like `helper`, for one that takes other helpers or returns an array of its own making.

    Numba caches the first kind, and allows the second, only when it is inlined.
    """
    return numba.njit(inline="always", **_OPTIONS)(function)


@cache
def address_of_function(function: Callable[..., Any], signature: Any) -> int:
    """Compile `function` with the C calling convention, and return its address."""
    options = {"_nrt": False, "error_model": "numpy"}
    compiled: Any = CFunc(
        _stamped(function), (signature.args, signature.return_type), {}, options, KernelPipeline
    )
    keep_on_disk(compiled, function)
    compiled.compile()
    _alive.append(compiled)
    return compiled.address


_alive: list[object] = []


def _stamped(function: F) -> F:
    """Name `function` after all the source that it can reach.

    Numba's cache watches only a function's own file, and would keep stale code when a helper
    in another file changes.
    """
    reached, waiting = set(), [function.__module__]
    while waiting:
        module = waiting.pop()
        if module not in reached:
            reached.add(module)
            waiting += _read(module)[1]
    digest = hashlib.sha256(b"".join(_read(module)[0] for module in sorted(reached)))
    function.__qualname__ += "_" + digest.hexdigest()[:12]
    return function


@cache
def _read(module: str) -> tuple[bytes, list[str]]:
    """Return a digest of one of our modules, and the names that may be modules it imports."""
    path = _SOURCES.joinpath(*module.split(".")).with_suffix(".py")
    source = path.read_bytes() if path.is_file() else b""
    imports = [(parent.decode(), name.decode()) for parent, name in _IMPORT.findall(source)]
    modules = [module for parent, name in imports for module in (parent, f"{parent}.{name}")]
    return hashlib.sha256(source).digest(), modules


class _CompileNotice(event.Listener):
    """Tells a person at a terminal why the first solve after installing takes seconds."""

    shown = False

    def on_start(self, compilation: event.Event) -> None:
        ours = str(compilation.data["dispatcher"].py_func.__module__).startswith("talweg.")
        if ours and not self.shown and sys.stderr is not None and sys.stderr.isatty():
            self.shown = True
            print("Talweg is compiling for this machine, once per method...", file=sys.stderr)

    def on_end(self, compilation: event.Event) -> None:
        pass


event.register("numba:compile", _CompileNotice())
