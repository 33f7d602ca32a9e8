"""WebAssembly as a target: modules that a browser runs as LLVM has emitted them.

An object file needs no linker if it is alone in its table and at the bottom of its memory, since its
relocations then hold as they are. Several can share a memory if at most one has constants there.
So kernels that call an `imported` function serve every program, and are compiled only once.

A module imports `__linear_memory`, `__stack_pointer` and `__indirect_function_table` from `env`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from io import BytesIO
from typing import Any

from talweg.graph.node import Unsupported
from talweg.linking.functions import Emitter, Function
from talweg.linking.targets import ENTRY, Target
from talweg.native.lanes import WORD, call_intrinsic

IMPORTED = "talweg_import"
"""The name in `env` of the one function that a module may import."""

_HEADER = 8  # The bytes of the magic number and the version.
_CUSTOM, _IMPORTS, _DATA = 0, 2, 11  # The numbers of sections.
_FUNCTION, _TABLE, _MEMORY, _GLOBAL = range(4)  # The kinds of import.


@dataclass(frozen=True)
class WebAssembly(Target):
    """WebAssembly 2.0. Its entry hands so many `words` to the root, and returns its result."""

    triple: str = "wasm32-unknown-unknown"
    cpu: str = "mvp"
    features: str = "+bulk-memory,+mutable-globals,+nontrapping-fptoint,+sign-ext"
    most_stack: int = 1 << 26
    fma: str = "llvm.fmuladd"
    imports: tuple[str, ...] = (IMPORTED,)
    words: int = 2
    may_have_constants: bool = True

    def entry(self, root: str) -> str:
        words = ", ".join(f"i64 %word{i}" for i in range(self.words))
        return f"""
            declare i64 @{root}({words})
            define i64 @{ENTRY}({words}) "wasm-export-name"="{ENTRY}" {{
              %result = call i64 @{root}({words})
              ret i64 %result
            }}"""

    def emit(self, machine: Any, module: Any) -> bytes:
        """Return the object file without the sections that only a linker reads."""
        code = machine.emit_object(module)
        kept = [code[:_HEADER]]
        for kind, whole, content in _sections(code):
            # The code generator may itself call on a library, for what it has no instruction for.
            for name in _imported_functions(content) if kind == _IMPORTS else ():
                if name not in self.imports:
                    raise Unsupported(f"its code calls {name}, from a library")
            if kind == _DATA and not self.may_have_constants:
                raise Unsupported("its kernels have constants, which would overwrite the program's")
            if kind != _CUSTOM:
                kept.append(whole)
        return b"".join(kept)


def imported(words: int) -> Function:
    """Return the function of so many words that a module is given when it is instantiated."""
    emitter = Emitter(words)
    values = [argument.value for argument in emitter.arguments]
    result = call_intrinsic(emitter.builder, IMPORTED, WORD, *values)
    return emitter.finish(emitter.arguments[0].wrap(result))


def _sections(code: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Yield the kind of each section, all its bytes, and its content."""
    stream = BytesIO(code)
    stream.seek(_HEADER)
    while (start := stream.tell()) < len(code):
        kind, content = _number(stream), stream.read(_number(stream))
        yield kind, code[start : stream.tell()], content


def _imported_functions(section: bytes) -> Iterator[str]:
    stream = BytesIO(section)
    for _ in range(_number(stream)):
        _, name = (stream.read(_number(stream)).decode() for _ in range(2))
        kind = _number(stream)
        if kind != _MEMORY:
            _number(stream)  # Its type.
        if kind == _FUNCTION:
            yield name
        elif kind == _GLOBAL:
            _number(stream)  # Whether it is mutable.
        else:  # Its least size, and its greatest if it has one.
            for _ in range(1 + _number(stream)):
                _number(stream)


def _number(stream: BytesIO) -> int:
    """Read an unsigned LEB128 number: seven bits to a byte, whose top bit says that more follow."""
    number = shift = 0
    while (byte := stream.read(1)[0]) >= 128:
        number, shift = number | (byte - 128) << shift, shift + 7
    return number | byte << shift
