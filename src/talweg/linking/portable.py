"""The LLVM IR of kernels, before any pass has tied it to a processor or to a size of pointer.

Numba optimises each function as it lowers it, by settings that hold for its whole process. So the
kernels are lowered in a child process, with optimisation off, once per installation.
"""

import os
import pickle
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import llvmlite.binding as llvm

from talweg.linking import cache
from talweg.native.internals import relying_on
from talweg.native.kernel import linkable, stamp

SYMBOL = "talweg.kernel"
"""The name of a kernel in its portable IR, where it is the only external definition."""


class Kernel(NamedTuple):
    """The attribute `name` of a method or a module, for arguments of these Numba `types`."""

    owner: Any
    name: str
    types: tuple[Any, ...]

    @property
    def function(self) -> Any:
        found = getattr(self.owner, self.name)
        return getattr(found, "py_func", found)

    @property
    def key(self) -> str | None:
        """What it is cached under. Of a user's own kernel we cannot tell when it is stale."""
        module, cells = self.function.__module__, self.function.__closure__ or ()
        if not module.startswith("talweg."):
            return None
        # The kernel of a first-order method is a closure over its rule.
        names = [f.__name__ for f in (self.function, *(cell.cell_contents for cell in cells))]
        return cache.digest(module, names, stamp(module), stamp(__name__), *map(str, self.types))


def portable_ir(kernels: Iterable[Kernel]) -> dict[Kernel, str]:
    """Return the IR of these kernels, which has no triple and no data layout."""
    found: dict[Kernel, str] = {}
    missing = []
    for kernel in dict.fromkeys(kernels):
        if stored := kernel.key and cache.read(kernel.key):
            found[kernel] = stored.decode()
        else:
            missing.append(kernel)
    for kernel, text in zip(missing, _lower_in_child(missing) if missing else ()):
        found[kernel] = text
        if kernel.key:
            cache.write(kernel.key, text.encode())
    return found


def _lower_in_child(kernels: list[Kernel]) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        environment = {k: v for k, v in os.environ.items() if not k.startswith("NUMBA_")} | {
            "NUMBA_OPT": "0",
            "NUMBA_CPU_NAME": "generic",
            "NUMBA_CACHE_DIR": folder,  # No later process is to load this unoptimised code.
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        }
        (exchange := Path(folder, "kernels")).write_bytes(cloudpickle.dumps(kernels))
        command = [sys.executable, "-P", "-m", __name__, str(exchange)]
        child = subprocess.run(command, env=environment, capture_output=True, check=False)
        if child.returncode:
            told = child.stderr.decode(errors="replace")[-2000:]
            raise RuntimeError(f"The process that compiles Talweg's kernels has failed:\n{told}")
        return pickle.loads(exchange.read_bytes())


def _lower(kernel: Kernel) -> str:
    compiled = linkable(kernel.function)
    compiled.compile(kernel.types)
    module = llvm.parse_assembly(compiled.inspect_llvm(kernel.types))
    with relying_on("Numba"):
        module.get_function(compiled.overloads[kernel.types].fndesc.llvm_func_name).name = SYMBOL
    for i, item in enumerate([*module.functions, *module.global_variables]):
        if not (item.is_declaration or item.name.startswith((SYMBOL, "llvm."))):
            # A mangled name takes hundreds of characters, and counts what was compiled before it.
            item.linkage, item.name = "internal", f"{_plain_name(item.name)}.{i}"
    text = re.sub(r"(?m)^(target |source_filename|@llvm\.(compiler\.)?used).*$", "", str(module))
    return re.sub(r"(?m)^attributes .*$", lambda line: _optimisable(line[0]), text)


def _plain_name(mangled: str) -> str:
    """Return the last part of a name that is mangled as in C++."""
    name, rest = "constant", mangled.removeprefix("_ZN")
    while length := re.match(r"\d+", rest):
        end = length.end() + int(length[0])
        name, rest = rest[length.end() : end], rest[end:]
    return name


def _optimisable(attributes: str) -> str:
    """Drop what Numba adds when it is not to optimise. A group may not be empty."""
    return re.sub(r"\b(noinline|optnone)\b", "nounwind", attributes)


if __name__ == "__main__":
    _file = Path(sys.argv[1])
    _file.write_bytes(pickle.dumps([*map(_lower, pickle.loads(_file.read_bytes()))]))
