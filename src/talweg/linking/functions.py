"""The functions of a linked module, and the binding of the calls that they make by address.

Kernels find each other through addresses in records (`call_kernel`, `call`). In a linked module a
function's `address` is only a number that names it, and each such call becomes a switch over the
direct calls that its function is allowed. So all can be inlined, and the stack has a known depth.
"""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from math import prod
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types

from talweg.linking.cache import digest
from talweg.linking.portable import SYMBOL, Kernel, portable_ir
from talweg.methods.method import Method
from talweg.native.lanes import HALF_WORD, POINTER, WORD, Lanes, call_intrinsic, word

_INDIRECT_CALL = re.compile(r"(?m)\bcall (i32|i64) (%[^ (]+)\((.*)\)(?: #\d+)?$")
_UNBOUND = {"i32": -1, "i64": 0}
"""What a call returns that has no callee: a kernel's status of error, or a null address."""


class Signature(NamedTuple):
    """The LLVM types of a function."""

    result: str
    parameters: tuple[str, ...]


class Function:
    """LLVM code that defines `SYMBOL`, with the functions that it `calls`, by name or by address.

    A function that `is_apart` has one copy. Any other is inlined wherever it is called. `stack` is
    the bytes of its own arrays, to which those of its callees are added.
    """

    def __init__(
        self,
        source: Kernel | str,
        signature: Signature,
        calls: Sequence["Function"] = (),
        is_apart: bool = False,
        stack: int = 0,
    ) -> None:
        if isinstance(source, Kernel) and source.key is None:
            source = _users_kernel(source)
        self.source, self.signature, self.is_apart = source, signature, is_apart
        self.calls = list({callee.name: callee for callee in calls}.values())
        self.stack: int = stack + max((callee.stack for callee in calls), default=0)
        identity = source.key if isinstance(source, Kernel) else source
        key = digest(identity, is_apart, [callee.name for callee in self.calls])
        self.name: str = f"talweg.{key}"
        """It is the same for the same code, in any process."""
        self.address = int(key[:7], 16) + 1
        """What a record holds for it. It fits a pointer of 32 bits."""

    def reachable(self) -> Iterator["Function"]:
        yield self
        for callee in self.calls:
            yield from callee.reachable()

    def bound(self, text: str) -> str:
        """Return `text`, its source as IR, under its own name and with direct calls alone."""
        switches: dict[Signature, str] = {}

        def bind(call: re.Match[str]) -> str:
            result, address, arguments = call.groups()
            plain = re.sub(r"\((?:[^()]|\([^()]*\))*\)", "", arguments)
            signature = Signature(result, tuple(own.split()[0] for own in plain.split(",")))
            switch = switches.setdefault(signature, f"switch.{len(switches)}")
            return f"call {result} @{switch}(ptr {address}, {arguments})"

        parts = [_INDIRECT_CALL.sub(bind, text.replace(SYMBOL, self.name))]
        parts += [self._switch(name, signature) for signature, name in switches.items()]
        for callee in self.calls:
            if callee.name not in text:
                result, parameters = callee.signature
                parts.append(f"declare {result} @{callee.name}({', '.join(parameters)})")
        return "\n".join(parts)

    def _switch(self, name: str, signature: Signature) -> str:
        result, callees = signature.result, [f for f in self.calls if f.signature == signature]
        arguments = ", ".join(f"{kind} %a{i}" for i, kind in enumerate(signature.parameters))
        cases = " ".join(f"i64 {f.address}, label %to{f.address}" for f in callees)
        calls = "".join(
            f"to{f.address}:\n  %r{f.address} = call {result} @{f.name}({arguments})\n"
            f"  ret {result} %r{f.address}\n"
            for f in callees
        )
        return (
            f"define internal {result} @{name}(ptr %callee, {arguments}) alwaysinline {{\n"
            "  %address = ptrtoint ptr %callee to i64\n"
            f"  switch i64 %address, label %unbound [{cases}]\n"
            f"{calls}unbound:\n  ret {result} {_UNBOUND[result]}\n}}"
        )


@cache
def _users_kernel(kernel: Kernel) -> str:
    return portable_ir([kernel])[kernel]


def kernel(
    source: Any, arguments: Sequence[Any], calls: Sequence[Function] = (), is_apart: bool = False
) -> Function:
    """Return a kernel, or the `run` of a method, for `arguments` of these Numba types.

    Where it would call Python, or an address that is not among its `calls`, it fails as if by an
    exception.
    """
    owner, name = source, "run"
    if not isinstance(source, Method):
        function = getattr(source, "py_func", source)
        owner, name = sys.modules[function.__module__], function.__name__
    parameters = ["ptr", "ptr"]  # Numba's convention: the places of the result and the exception.
    for kind in arguments:
        is_array = isinstance(kind, types.Array)
        parameters += _flattened(kind.ndim) if is_array else ["i64"]
    source = Kernel(owner, name, tuple(arguments))
    return Function(source, Signature("i32", tuple(parameters)), calls, is_apart)


def _flattened(axes: int) -> list[str]:
    """Return how Numba passes an array: two owners, size, item size, data, shape and strides."""
    return ["ptr", "ptr", "i64", "i64", "ptr", *["i64"] * (2 * axes)]


def routine(function: Callable[..., int], words: int, calls: Sequence[Function] = ()) -> Function:
    """Return a function of so many words with the C convention, as `address_of_function` does."""
    inner, emitter = kernel(function, [types.int64] * words, calls), Emitter(words)
    has_failed, result = emitter.call_kernel(inner, *emitter.arguments)
    return emitter.finish(has_failed.select(emitter.word(0), result))


class Array(NamedTuple):
    """An argument of a kernel: the array in C order at an address."""

    address: Lanes
    shape: tuple[int, ...]
    item_size: int = 8


class Emitter:
    """Builds a `Function` that takes so many words and returns one."""

    def __init__(self, words: int) -> None:
        self._module = ir.Module()
        function = ir.Function(self._module, ir.FunctionType(WORD, [WORD] * words), SYMBOL)
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.arguments = [Lanes(self.builder, argument) for argument in function.args]
        self._calls: list[Function] = []
        self._stack = 0

    def word(self, number: int) -> Lanes:
        return word(self.builder, number)

    def allocate(self, words: int) -> Any:
        """Return a pointer to so many words on the stack."""
        self._stack += 8 * words
        with self.builder.goto_entry_block():
            self.builder.position_at_start(self.builder.block)
            memory = self.builder.alloca(ir.ArrayType(WORD, max(words, 1)))
            memory.align, memory.type = 8, POINTER
            return memory

    def scratch(self, words: int) -> Lanes:
        """Return the address of so many words on the stack."""
        return Lanes(self.builder, self.builder.ptrtoint(self.allocate(words), WORD))

    def call(self, function: Function, *words: Lanes) -> Lanes:
        """Emit a call of a function with the C convention."""
        return self._call(function, WORD, [own.value for own in words])

    def call_address(self, address: Lanes, among: Sequence[Function], *words: Lanes) -> Lanes:
        """Emit a call of that one `among` some functions of words which has this `address`."""
        self._calls += among
        kind = ir.FunctionType(WORD, [WORD] * len(words)).as_pointer()
        callee = self.builder.inttoptr(address.value, kind)
        return address.wrap(self.builder.call(callee, [own.value for own in words]))

    def call_kernel(self, function: Function, *arguments: Lanes | Array) -> tuple[Lanes, Lanes]:
        """Emit a call of a `kernel`. Return whether it has failed, and its result otherwise."""
        values = [result := self.allocate(1), self.allocate(1)]
        for argument in arguments:
            if isinstance(argument, Lanes):
                values.append(argument.value)
                continue
            address, shape, size = argument
            strides = [size * prod(shape[i + 1 :]) for i in range(len(shape))]
            values += [POINTER(None), POINTER(None), WORD(prod(shape)), WORD(size)]
            values += [address.pointer(), *map(WORD, (*shape, *strides))]
        status = self._call(function, HALF_WORD, values)
        return status.differs(0), status.wrap(self.builder.load(result, typ=WORD))

    def _call(self, function: Function, result: Any, values: list[Any]) -> Lanes:
        self._calls.append(function)
        return Lanes(self.builder, call_intrinsic(self.builder, function.name, result, *values))

    def finish(self, result: Lanes, is_apart: bool = False) -> Function:
        self.builder.ret(result.value)
        signature = Signature("i64", ("i64",) * len(self.arguments))
        return Function(str(self._module), signature, self._calls, is_apart, self._stack)
