"""Links a function with all that it calls, optimises the whole, and emits it for a target."""

import re
from collections.abc import Sequence
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir

from talweg.graph.node import Unsupported
from talweg.linking import cache
from talweg.linking.functions import Function
from talweg.linking.mathematics import C_NAMES, FUNCTIONS
from talweg.linking.portable import Kernel, portable_ir
from talweg.linking.targets import Target
from talweg.native.internals.numba_core import compiler_lock
from talweg.native.kernel import stamp
from talweg.native.lanes import DOUBLE, Lanes

_PYTHON = ("Py", "_Py", "numba_gil_", "lapack_")
"""What `call_python` needs. Each returns zero here, so the call fails as if by an exception."""
_BYTES = {"double": 8, "i64": 8, "float": 4, "i32": 4, "i16": 2}
_UNALIGNED = re.compile(
    r"(?m)\b((?:load|store) (?:<\d+ x )?(double|i64|float|i32|i16)\b.*, align) 1$"
)
_FROM_LIBRARY = re.compile(
    r"(?!llvm\.)|llvm\.(exp\d*|log\d*|powi?|a?(sin|cos|tan)\w*|(ld|fr)exp)\."
)
"""All but those intrinsics that become instructions. On one of these, LLVM would abort."""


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
        functions = list({function.name: function for function in root.reachable()}.values())
        kernels = portable_ir(f.source for f in functions if isinstance(f.source, Kernel))
        texts = {
            f: kernels[f.source] if isinstance(f.source, Kernel) else f.source for f in functions
        }
        # A context of its own, or its constants would never be freed.
        with compiler_lock, llvm.create_context() as context:
            code = _Linker(target, context).link(root, texts)
        cache.write(key, code)
    return code


def link_all(roots: Sequence[Function], target: Target) -> list[bytes]:
    """Link several modules, whose kernels are first lowered together, since they share helpers."""
    missing = [root for root in roots if cache.read(key_of(root, target)) is None]
    functions = (function for root in missing for function in root.reachable())
    portable_ir(f.source for f in functions if isinstance(f.source, Kernel))
    return [link(root, target) for root in roots]


class _Linker:
    def __init__(self, target: Target, context: Any) -> None:
        self._target, self._context, self._machine = target, context, target.machine()

    def link(self, root: Function, texts: dict[Function, str]) -> bytes:
        """Simplify each function, and then optimise the whole, in which sizes are constants.

        What to inline within a kernel is left to LLVM. To inline all makes thrice the code, which
        takes ten times as long to optimise, and four times as long for a GPU's driver to compile.
        """
        with self._parse(self._target.entry(root.name)) as module:
            for function, text in texts.items():
                module.link_in(self._part(function, text))
            for function in texts:
                (own := module.get_function(function.name)).linkage = "internal"
                own.add_function_attribute("noinline" if function.is_apart else "alwaysinline")
            module.verify()
            self._optimise(module, is_final=True)
            for declared in module.functions:
                is_missing = declared.is_declaration and declared.name not in self._target.imports
                if is_missing and _FROM_LIBRARY.match(declared.name):
                    raise Unsupported(f"its code calls {declared.name}, from a library")
            return self._target.emit(self._machine, module)

    def _part(self, function: Function, text: str) -> Any:
        """Return the module of one function, in which only its callees are still undefined."""
        part = self._parse(function.bound(text))
        try:
            for declared in [f for f in part.functions if f.is_declaration]:
                if definition := _definition(declared):
                    name = declared.name
                    part.link_in(self._parse(definition))
                    part.get_function(name).linkage = "internal"
            self._optimise(part, is_final=False)
        except BaseException:
            part.close()  # It must not outlive its context.
            raise
        return part

    def _parse(self, text: str) -> Any:
        module = llvm.parse_assembly(_adapted(text, self._target), self._context)
        module.triple, module.data_layout = self._target.triple, str(self._machine.target_data)
        return module

    def _optimise(self, module: Any, is_final: bool) -> None:
        """Nothing is vectorised, so that the host takes its sums in the order of other targets."""
        unrolls = is_final and self._target.unrolls
        options = llvm.create_pipeline_tuning_options(speed_level=3 if unrolls else 2)
        options.loop_unrolling = unrolls
        options.loop_vectorization = options.loop_interleaving = options.slp_vectorization = False
        builder = llvm.create_pass_builder(self._machine, options)
        with builder, builder.getModulePassManager() as passes:
            passes.run(module, builder)


def _adapted(text: str, target: Target) -> str:
    """Choose the target's fma, and say that numbers are aligned, or a GPU reads them by bytes."""
    text = target.adapted(_UNALIGNED.sub(lambda m: f"{m[1]} {_BYTES[m[2]]}", text))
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
    return str(module)
