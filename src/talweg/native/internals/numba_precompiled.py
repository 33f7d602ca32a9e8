"""Kernels from a release wheel, in place of compiling them.

Three quarters of a compile is Numba's lowering to an LLVM module, which comes out alike for every
system that `_is_supported`. The wheel has those modules. LLVM then finishes each for this machine,
unless the wheel also has its object code for a baseline that suits.
"""

import copy
import hashlib
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm
import numba

from talweg.native import precompiled
from talweg.native.internals import relying_on, require
from talweg.native.internals.numba_core import has_fma, target
from talweg.native.internals.numba_pipeline import optimise
from talweg.native.precompiled import MODULES, Baseline

with relying_on("Numba"):
    from numba._dynfunc import _impl_info
    from numba.core.caching import NullCache
    from numba.core.compiler import CompileResult
    from numba.core.registry import cpu_target
    from numba.core.serialize import dumps

    require(CompileResult, "_reduce", "_rebuild")

_PYTHONS = [(3, minor) for minor in range(11, 16)]
"""Those under which Numba emits the same calls of Python's C interface."""
_ARCHITECTURES = ("x86_64", "aarch64", "arm64")
"""Those that lay out data alike, and for which Numba adds nothing to a call."""
_PROTOCOL = 5

COMPILED: dict[str, Any] = {}
"""What this process had to compile because the wheel lacks it, by key."""


class Lowered(NamedTuple):
    """A kernel before LLVM has optimised it for any machine."""

    name: str
    bitcode: bytes
    exports: list[str]
    imports: list[str]
    description: bytes
    """The rest of an entry in Numba's cache, as a pickle: the signature, and the environments."""

    def object_key(self) -> str:
        return _digest(self.bitcode)


class WheelCache(NullCache):
    """Looks for a kernel in the `disk` cache, which may be a `NullCache`, and then in the wheel."""

    def __init__(self, function: Callable[..., Any], disk: Any) -> None:
        self._function, self._disk = function, disk

    @property
    def cache_path(self) -> str | None:
        return self._disk.cache_path

    def load_overload(self, signature: Any, context: Any) -> Any:
        if (code := self._disk.load_overload(signature, context)) is None and _is_supported():
            with suppress(Exception):  # As in the disk cache, any fault only costs a compile.
                code = self._load(signature, context)
        return code

    def save_overload(self, signature: Any, code: Any) -> None:
        self._disk.save_overload(signature, code)
        with suppress(OSError):
            COMPILED[self._key(signature)] = code

    def _load(self, signature: Any, context: Any) -> Any:
        lowered = read_module(self._key(signature))
        # LLVM would end the process at a symbol that it cannot find.
        if lowered is None or not all(map(llvm.address_of_symbol, lowered.imports)):
            return None
        triple, _, features = target()
        baseline = precompiled.baseline_for(triple, features)
        ready = baseline and precompiled.read(baseline.name, lowered.object_key())
        code = ready or _finish(lowered, context.codegen(), triple, has_fma())
        library = lowered.name, "object", (code, lowered.bitcode)
        entry = library, *pickle.loads(lowered.description)
        if not ready and not isinstance(self._disk, NullCache):
            self._disk.save_entry(signature, context, entry)
        return CompileResult._rebuild(context, *entry)

    def _key(self, signature: Any) -> str:
        """Return a hash of all that the module depends on. The name holds the source's stamp."""
        function = self._function
        cells = dumps(tuple(cell.cell_contents for cell in function.__closure__ or ()))
        source = _digest_of_file(function.__code__.co_filename)
        kernel = function.__module__, function.__qualname__, source, cells, signature
        # The offsets within Numba's own objects tell a free-threaded Python from the usual one.
        compilers = numba.__version__, llvmlite.__version__, sorted(_impl_info.items())
        return _digest(repr((kernel, compilers)).encode())


def _is_supported() -> bool:
    is_known_python = sys.implementation.name == "cpython" and sys.version_info[:2] in _PYTHONS
    return is_known_python and target()[0].partition("-")[0] in _ARCHITECTURES


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


@cache
def _digest_of_file(path: str) -> str:
    return _digest(Path(path).read_bytes())


def read_module(key: str) -> Lowered | None:
    content = precompiled.read(MODULES, key)
    return pickle.loads(content) if content else None


def write_module(key: str, code: Any) -> None:
    """Put in the wheel's folder a kernel that this process has compiled."""
    if code.library.has_dynamic_globals or not has_fma():
        raise ValueError(f"The code of {code.library.name} holds only for this process or CPU.")
    with llvm.parse_bitcode(code.library.lowered) as module:
        module.triple = module.data_layout = ""
        exports = [f for f in module.functions if not f.is_declaration]
        exports = [f for f in exports if f.linkage == llvm.Linkage.external]
        for function in exports:
            function.linkage = llvm.Linkage.linkonce_odr  # As Numba keeps it, to link into callers.
        names, bitcode = [function.name for function in exports], module.as_bitcode()
    # Of the optimised module, since the other has all of Numba's runtime, which is never called.
    optimised = code.library._final_module
    symbols = [*optimised.functions, *optimised.global_variables]
    imports = [s.name for s in symbols if s.is_declaration and not s.name.startswith("llvm.")]
    _, *before, _annotated_source, on_load, environments = code._reduce()
    # Not Numba's pickler, which could store bytecode.
    description = pickle.dumps((*before, "", on_load, environments), _PROTOCOL)
    lowered = Lowered(code.library.name, bitcode, names, imports, description)
    precompiled.write(MODULES, key, pickle.dumps(lowered, _PROTOCOL))


def write_object(key: str, baseline: Baseline) -> None:
    """Put in the wheel's folder the object code of one of its modules. Any machine can make it."""
    lowered = read_module(key)
    assert lowered is not None
    code = _finish(lowered, _codegen_for(baseline), baseline.triple, fuses=True)
    precompiled.write(baseline.name, lowered.object_key(), code)


@cache
def _codegen_for(baseline: Baseline) -> Any:
    """Return Numba's code generator, with the target machine that it would have there."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    codegen = copy.copy(cpu_target.target_context.codegen())
    triple = baseline.triple + "-elf" * ("windows" in baseline.triple)  # MCJIT loads no COFF.
    relocation = "static" if triple.startswith("x86") else "default"
    codegen._tm = llvm.Target.from_triple(triple).create_target_machine(
        baseline.cpu, opt=numba.config.OPT, reloc=relocation, jit=True
    )
    return codegen


def _finish(lowered: Lowered, codegen: Any, triple: str, fuses: bool) -> bytes:
    """Return object code, by the same passes as a compile would end with."""
    with llvm.parse_bitcode(lowered.bitcode) as module:
        module.triple, module.data_layout = triple, str(codegen._tm.target_data)
        for function in module.functions:
            if function.name in lowered.exports:
                function.linkage = llvm.Linkage.external
            elif function.name.startswith("llvm.fma.") and not fuses:  # As in `Lanes.fma`.
                function.name = function.name.replace("fma", "fmuladd")
        optimise(module, codegen)
        return codegen._tm.emit_object(module)
