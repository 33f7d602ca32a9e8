"""Runs a module that was linked for the `Host`."""

from ctypes import CFUNCTYPE, c_int64

import llvmlite.binding as llvm

from talweg.linking.targets import ENTRY, Host
from talweg.native.internals.numba_core import compiler_lock


class HostModule:
    """The `code` in this process. A call of it runs its entry, without the GIL."""

    def __init__(self, code: bytes) -> None:
        with compiler_lock:
            self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), Host().machine())
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._engine.finalize_object()
            address = self._engine.get_function_address(ENTRY)
        self._entry = CFUNCTYPE(None, c_int64, c_int64)(address)

    def __call__(self, count: int, arguments: int) -> None:
        self._entry(count, arguments)
