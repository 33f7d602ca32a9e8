"""The back end: lowers a graph to loops, and runs them by an interpreter or an LLVM JIT.

A graph passes through `fusion`, `tiling` and `assembler`, and `program` holds the result. The
package also has the decorators and primitives for Numba kernels (`kernel`, `pointers`, `vectors`).
"""
