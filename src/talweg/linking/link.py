"""Links a function with all that it calls, optimises the whole, and emits it for a target."""

import re
from contextlib import ExitStack
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir

from talweg.graph.node import Unsupported
from talweg.linking import cache
from talweg.linking.functions import Function
from talweg.linking.mathematics import C_NAMES, FUNCTIONS
from talweg.linking.portable import Kernel, portable_ir
from talweg.linking.targets import ENTRY, Target
from talweg.native.internals.numba_core import compiler_lock
from talweg.native.kernel import stamp
from talweg.native.lanes import DOUBLE, Lanes

_PYTHON = ("Py", "_Py", "numba_gil_", "lapack_")
"""What `call_python` needs. Each returns zero here, so the call fails as if by an exception."""
_UNALIGNED = re.compile(r"(?m)\b((?:load|store) (?:<\d+ x )?(double|i64|float|i32)\b.*, align) 1$")
_UNREDUCED_ANGLE = re.compile(r'call double @"llvm\.(sin|cos)\.f64"\(.*\)')


def key_of(root: Function, target: Target) -> str:
    """Return what names the result of `link`, in any process."""
    return cache.digest(root.name, target, target.entry(root.name), stamp(__name__))


def link(root: Function, target: Target) -> bytes:
    """Return the code of a module that exports `ENTRY`, and needs nothing outside itself.

    `root` takes two words, as `Target.entry` says. Raises Unsupported, with the reason.
    """
    if root.stack > target.most_stack:
        raise Unsupported(
            f"each problem needs {root.stack >> 10:,} KiB of working memory, and a thread has "
            f"{target.most_stack >> 10:,} KiB"
        )
    if (code := cache.read(key := key_of(root, target))) is None:
        texts = _texts(root)
        with compiler_lock:
            code = _compile(texts, root, target)
        cache.write(key, code)
    return code


def _texts(root: Function) -> list[str]:
    functions = {function.name: function for function in root.reachable()}.values()
    kernels = portable_ir(f.source for f in functions if isinstance(f.source, Kernel))
    return [f.bound(kernels[f.source] if isinstance(f.source, Kernel) else f.source) for f in functions]


def _compile(texts: list[str], root: Function, target: Target) -> bytes:
    with ExitStack() as resources:  # A context of its own, or its constants would never be freed.
        context, machine = resources.enter_context(llvm.create_context()), target.machine()

        def parse(text: str) -> Any:
            part = llvm.parse_assembly(_adapted(text, target), context)
            part.triple, part.data_layout = target.triple, str(machine.target_data)
            return part

        module = resources.enter_context(parse(target.entry(root.name)))
        for text in texts:
            module.link_in(parse(text))
        for function in [f for f in module.functions if f.is_declaration]:
            if definition := _definition(function):
                module.link_in(parse(definition))
        _internalise(module, {f.name for f in root.reachable() if f.is_apart})
        module.verify()
        _optimise(module, machine)
        for function in module.functions:
            if function.is_declaration and not function.name.startswith("llvm."):
                raise Unsupported(f"its code calls {function.name}, from a library")
        return target.emit(machine, module)


def _adapted(text: str, target: Target) -> str:
    """Choose the target's fma, and say that numbers are aligned, or a GPU reads them by bytes."""
    text = _UNALIGNED.sub(lambda m: f"{m[1]} {8 if m[2] in ('double', 'i64') else 4}", text)
    return text.replace("llvm.fma.", f"{target.fma}.")


def _definition(declared: Any) -> str | None:
    """Return IR that defines a function of Python or of the C library, which it renames."""
    if declared.name.startswith(_PYTHON):
        result, _, parameters = str(declared.global_value_type).partition(" ")
        value = "" if result == "void" else "zeroinitializer"
        return f"define {result} @{declared.name}{parameters} {{ ret {result} {value} }}"
    name = declared.name.removeprefix("llvm.").removesuffix(".f64")
    function = FUNCTIONS.get(C_NAMES.get(name, name))
    if function is None or declared.name == "llvm.sqrt.f64":
        return None
    declared.name = f"talweg.{declared.name}"
    kind = ir.FunctionType(DOUBLE, [DOUBLE] * function.__code__.co_argcount)
    defined = ir.Function(module := ir.Module(), kind, declared.name)
    builder = ir.IRBuilder(defined.append_basic_block())
    builder.ret(function(*(Lanes(builder, argument) for argument in defined.args)).value)
    # The sine of a huge angle is the C library's. See `BEYOND_RANGE`.
    return _UNREDUCED_ANGLE.sub("fdiv double 0.0, 0.0", str(module))


def _internalise(module: Any, apart: set[str]) -> None:
    """Hide all but the entry, and have kernels inlined, which makes their sizes constants."""
    for function in module.functions:
        if not function.is_declaration and function.name != ENTRY:
            function.linkage = "internal"
            function.add_function_attribute("noinline" if function.name in apart else "alwaysinline")


def _optimise(module: Any, machine: Any) -> None:
    options = llvm.create_pipeline_tuning_options(speed_level=3)
    builder = llvm.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)
