"""All that differs between the machines for which a module can be linked."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import llvmlite.binding as llvm

from talweg.native.internals.numba_core import target

ENTRY = "talweg_entry"
"""The one function that a module exports: `void entry(i64 count, i64 arguments)`."""


@dataclass(frozen=True)
class Target(ABC):
    """A machine, by LLVM's names. Its data layout follows from them. The fields key the cache."""

    triple: str
    cpu: str
    features: str = ""
    most_stack: int = 1 << 19
    """The bytes that one call may keep on its stack. This is CUDA's limit for a thread."""
    fma: str = "llvm.fma"
    """The intrinsic for a fused multiply-add. Without such an instruction, it is `llvm.fmuladd`."""
    imports: tuple[str, ...] = ()
    """The functions that whatever loads a module will supply."""
    unrolls: bool = True
    """Whether to unroll loops, which pays where their lengths are constants."""

    @abstractmethod
    def entry(self, root: str) -> str:
        """Return IR that defines `ENTRY`, to call `i64 root(i, arguments)` for each i < count."""

    def machine(self) -> Any:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        return llvm.Target.from_triple(self.triple).create_target_machine(
            self.cpu, self.features, opt=3, **self._options()
        )

    def _options(self) -> dict[str, Any]:
        # With its default code model, llvmlite on Windows turns any triple into one for ELF.
        return {"codemodel": "default"}

    def adapted(self, text: str) -> str:
        """Return IR without the instructions for which this machine would call a library."""
        return text

    def emit(self, machine: Any, module: Any) -> bytes:
        """Return the optimised module in the form that the target loads."""
        return machine.emit_object(module)


class Host(Target):
    """This processor. Its entry is a loop, and its code is an object file."""

    def __init__(self) -> None:
        super().__init__(*target())

    def _options(self) -> dict[str, Any]:
        return {"jit": True}

    def entry(self, root: str) -> str:
        return f"""
            declare i64 @{root}(i64, i64)
            define void @{ENTRY}(i64 %count, i64 %arguments) {{
            start:
              br label %test
            test:
              %i = phi i64 [0, %start], [%next, %body]
              %is_left = icmp slt i64 %i, %count
              br i1 %is_left, label %body, label %end
            body:
              call i64 @{root}(i64 %i, i64 %arguments)
              %next = add i64 %i, 1
              br label %test
            end:
              ret void
            }}"""


class Cuda(Target):
    """An NVIDIA GPU. Its entry gives each call a thread, and its code is PTX.

    The driver compiles PTX for the GPU at hand, if that is no older than `cpu`.
    """

    def __init__(self, cpu: str = "sm_75") -> None:
        super().__init__("nvptx64-nvidia-cuda", cpu)

    def entry(self, root: str) -> str:
        return f"""
            declare i64 @{root}(i64, i64)
            declare i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
            declare i32 @llvm.nvvm.read.ptx.sreg.ntid.x()
            declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()
            define ptx_kernel void @{ENTRY}(i64 %count, i64 %arguments) {{
              %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
              %size = call i32 @llvm.nvvm.read.ptx.sreg.ntid.x()
              %thread = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
              %first = mul i32 %block, %size
              %narrow = add i32 %first, %thread
              %i = zext i32 %narrow to i64
              %is_used = icmp ult i64 %i, %count
              br i1 %is_used, label %body, label %end
            body:
              call i64 @{root}(i64 %i, i64 %arguments)
              br label %end
            end:
              ret void
            }}"""

    def emit(self, machine: Any, module: Any) -> bytes:
        return machine.emit_assembly(module).encode()
