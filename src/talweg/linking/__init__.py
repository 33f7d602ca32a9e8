"""Links kernels and traced programs into one self-contained LLVM module, for any target.

`functions` and `objectives` give the code, `memory` the records that it works on, and `link` turns
them into machine code for one of the `targets`.
"""
