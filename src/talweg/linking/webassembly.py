"""WebAssembly as a target: modules that a browser runs as LLVM has emitted them.

An object file needs no linker, since its relocations hold as they are if its constants lie at the
bottom of the memory. To share a memory, each module begins its constants with so many zeros that
they lie above those of the next, and they are instantiated from the top down. So kernels that call
an `imported` function serve every program, and are compiled only once.

A module imports `__linear_memory`, `__stack_pointer` and `__indirect_function_table` from `env`.
"""

import re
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
_REMAINDER = re.compile(r"= frem double (\S+), (\S+)")
_DEFINITION = """
define internal double @remainder.of(double %x, double %y) {
  %quotient = fdiv double %x, %y
  %whole = call double @llvm.trunc.f64(double %quotient)
  %multiple = fmul double %whole, %y
  %rest = fsub double %x, %multiple
  ret double %rest
}"""
"""C's fmod, to within an ulp of x. It is exact for a quotient below 3."""


@dataclass(frozen=True)
class WebAssembly(Target):
    """WebAssembly 2.0. Its entry hands so many `words` to the root, and returns its result."""

    triple: str = "wasm32-unknown-unknown"
    cpu: str = "mvp"
    features: str = "+bulk-memory,+mutable-globals,+nontrapping-fptoint,+sign-ext"
    most_stack: int = 1 << 26
    fma: str = "llvm.fmuladd"
    imports: tuple[str, ...] = (IMPORTED,)
    unrolls: bool = False
    words: int = 2
    constants: range = range(16, 1 << 31)
    """The addresses at which its constants may lie."""

    def entry(self, root: str) -> str:
        words = ", ".join(f"i64 %word{i}" for i in range(self.words))
        return f"""
            @padding = constant [{self.constants.start} x i8] zeroinitializer
            declare i64 @{root}({words})
            define i64 @{ENTRY}({words}) "wasm-export-name"="{ENTRY}" {{
              %result = call i64 @{root}({words})
              ret i64 %result
            }}"""

    def adapted(self, text: str) -> str:
        text, count = _REMAINDER.subn(r"= call double @remainder.of(double \1, double \2)", text)
        return text + _DEFINITION * (count > 0)

    def emit(self, machine: Any, module: Any) -> bytes:
        """Return the object file without the sections that only a linker reads."""
        code = machine.emit_object(module)
        kept = [code[:_HEADER]]
        for kind, whole, content in _sections(code):
            # The code generator may itself call on a library, for what it has no instruction for.
            for name in _imported_functions(content) if kind == _IMPORTS else ():
                if name not in self.imports:
                    raise Unsupported(f"its code calls {name}, from a library")
            if kind == _DATA:
                padding, *segments = _segments(content)
                is_within = all(own.stop <= self.constants.stop for own in segments)
                if padding != range(self.constants.start) or not is_within:
                    raise Unsupported("the constants of its modules would overlap")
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


def _segments(section: bytes) -> Iterator[range]:
    """Yield the addresses of each segment of data."""
    stream = BytesIO(section)
    for _ in range(_number(stream)):
        # Its mode, and then an expression: `i32.const`, an address that is not negative, `end`.
        _, _, start, _, size = (_number(stream) for _ in range(5))
        stream.read(size)
        yield range(start, start + size)


def _number(stream: BytesIO) -> int:
    """Read an unsigned LEB128 number: seven bits to a byte, whose top bit says that more follow."""
    number = shift = 0
    while (byte := stream.read(1)[0]) >= 128:
        number, shift = number | (byte - 128) << shift, shift + 7
    return number | byte << shift
