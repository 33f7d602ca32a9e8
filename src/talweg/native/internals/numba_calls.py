"""Indirect calls between kernels, so that neither is recompiled for each choice of callee."""

from functools import cache
from typing import Any

from numba import from_dtype, types
from numba.extending import intrinsic

from talweg.native.internals import relying_on


def address_of_kernel(kernel: Any, *examples: Any) -> int:
    """Compile or load `kernel` for integers and flat arrays like these, and return its address."""
    return _address(kernel, tuple(getattr(example, "dtype", None) for example in examples))


@cache
def _address(kernel: Any, dtypes: tuple[Any, ...]) -> int:
    signature = tuple(types.int64 if dtype is None else from_dtype(dtype)[::1] for dtype in dtypes)
    if signature not in kernel.overloads:
        kernel.compile(signature)
    compiled = kernel.overloads[signature]
    if types.unliteral(compiled.signature.return_type) != types.int64:
        raise TypeError(f"{kernel.__name__} does not return an integer.")
    with relying_on("Numba"):
        return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


@intrinsic
def call_kernel(typing: Any, address: Any, arguments: Any) -> Any:
    """Call the kernel at `address` with a tuple of arguments. An exception passes through."""
    kinds = [types.unliteral(kind) for kind in arguments]

    @relying_on("Numba")
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        convention = context.call_conv
        function = convention.get_function_type(types.int64, kinds)
        target = builder.inttoptr(args[0], function.as_pointer())
        values = [builder.extract_value(args[1], i) for i in range(len(kinds))]
        status, answer = convention.call_function(builder, target, types.int64, kinds, values)
        with builder.if_then(status.is_error, likely=False):
            convention.return_status_propagate(builder, status)
        return answer

    return types.int64(types.int64, arguments), build
