"""The parts of Numba for which there is no public substitute: its runtime flag, target and lock."""

import os
from functools import cache

import llvmlite.binding as llvm
import numba

from talweg.native.internals import relying_on, require

with relying_on("Numba"):
    from numba.core.compiler_lock import global_compiler_lock as compiler_lock
    from numba.core.cpu import CPUTargetOptions
    from numba.core.registry import cpu_target

    require(CPUTargetOptions, "_nrt")
    _llvm_lock = llvm.ffi.lib._lock
    CHECKS_BOUNDS = bool(numba.config.BOUNDSCHECK)
    """Whether `NUMBA_BOUNDSCHECK` is set, which the keys of Numba's cache leave out."""

WITHOUT_RUNTIME = {"_nrt": False}
"""The option under which compiled code counts no references, and so cannot allocate."""


@cache
@relying_on("Numba")
def target() -> tuple[str, str, str]:
    """Return the triple, the CPU and the features that Numba compiles for, and so do we."""
    return cpu_target.target_context.codegen().magic_tuple()


def has_fma() -> bool:
    """Whether the target has an instruction for the fused multiply-add."""
    triple, _, features = target()
    return "+fma," in features + "," or triple.startswith(("aarch64", "arm64"))


def _hold_compilers() -> None:
    """Have a fork wait for any thread that compiles, which would never finish in the child."""
    compiler_lock.acquire()
    _llvm_lock.__enter__()


def _release_compilers() -> None:
    _llvm_lock.__exit__()
    compiler_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_hold_compilers,
        after_in_parent=_release_compilers,
        after_in_child=_release_compilers,
    )
