"""Numba's pipeline, made to optimise a kernel once, as a whole.

Left alone, Numba optimises each helper and turns it into machine code, and does both again for
every function above it. Here a helper is only lowered. The kernel then owns private copies, whose
unused arguments LLVM is free to drop. This compiles faster, and small searches run faster.
"""

from typing import Any

import llvmlite.binding as llvm

from talweg.native.internals import relying_on, require

with relying_on("Numba"):
    from numba.core.codegen import JITCodeLibrary, JITCPUCodegen
    from numba.core.compiler import Compiler

    require(JITCodeLibrary, "_optimize_final_module", "_finalize_final_module")
    require(JITCodeLibrary, "_finalize_dynamic_globals", "enable_object_caching")
    require(JITCPUCodegen, "_module_pass_manager")
    require(Compiler, "compile_extra")


class _HelperLibrary(JITCodeLibrary):
    """Code that is only ever linked into other code."""

    _final_module: Any

    def _optimize_final_module(self) -> None:
        pass

    @relying_on("Numba")
    def _finalize_final_module(self) -> None:
        # Numba stores each function's environment in a global, so these alone are loaded.
        whole = self._final_module
        names = [item.name for item in whole.global_variables if "NumbaEnv" in item.name]
        lines = [f'@"{name}" = common global ptr null' for name in names]
        self._final_module = llvm.parse_assembly("\n".join(lines))
        self._final_module.triple, self._final_module.data_layout = whole.triple, whole.data_layout
        super()._finalize_final_module()
        self._loaded, self._final_module = self._final_module, whole
        self._finalize_dynamic_globals()


class _KernelLibrary(JITCodeLibrary):
    lowered: bytes
    """The bitcode before it was optimised for this machine, which is what a wheel carries."""

    @relying_on("Numba")
    def _optimize_final_module(self) -> None:
        self.lowered = self._final_module.as_bitcode()
        optimise(self._final_module, self._codegen)


def optimise(module: Any, codegen: Any) -> None:
    """Optimise a kernel with its helpers, for the target machine of Numba's `codegen`."""
    for function in module.functions:
        if function.linkage == llvm.Linkage.linkonce_odr and "talweg" in function.name:
            function.linkage = llvm.Linkage.internal
    passes, builder = codegen._module_pass_manager()
    passes.run(module, builder)


class _Pipeline(Compiler):
    library: type

    def compile_extra(self, function: Any) -> Any:
        library = self.library(self.state.targetctx.codegen(), function.__qualname__)
        library.enable_object_caching()
        self.state.library = library
        return super().compile_extra(function)


class _HelperPipeline(_Pipeline):
    library = _HelperLibrary


class _KernelPipeline(_Pipeline):
    library = _KernelLibrary


FOR_HELPERS = {"pipeline_class": _HelperPipeline}
FOR_KERNELS = {"pipeline_class": _KernelPipeline}
