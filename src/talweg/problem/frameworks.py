"""Advice for a function that is written in JAX or PyTorch, which differentiate it themselves."""

import sys
from types import FunctionType, ModuleType
from typing import Any

from talweg.problem.function import Function
from talweg.trace.reach import Reach

_FRAMEWORKS = {"jax": "jax", "jaxlib": "jax", "torch": "torch"}
_X64 = 'Call jax.config.update("jax_enable_x64", True) first, or it computes in float32.'
_ADVICE = {
    ("jax", False): f"JAX can give the gradient: pass jac=jax.jit(jax.grad(fun)). {_X64}",
    ("jax", True): f"JAX can give the Jacobian: pass jac=jax.jit(jax.jacfwd(fun)). {_X64}",
    ("torch", False): (
        "PyTorch takes tensors, and can give the gradient: pass "
        "lambda x: fun(torch.tensor(x)).item() as the function, and "
        "jac=lambda x: torch.func.grad(fun)(torch.tensor(x)).detach().numpy()."
    ),
    ("torch", True): (
        "PyTorch takes tensors, and can give the Jacobian: pass "
        "lambda x: fun(torch.tensor(x)).detach().numpy() as the function, and "
        "jac=lambda x: torch.func.jacrev(fun)(torch.tensor(x)).detach().numpy()."
    ),
}


def gradient_advice(function: Function) -> str:
    """Return how to pass the derivatives, if the function reads JAX or PyTorch and lacks them."""
    if function.gives_gradient or not any(name in sys.modules for name in _FRAMEWORKS):
        return ""
    read = Reach((function.fun, function.args)).objects.values()
    used = {_FRAMEWORKS.get(_package_of(item)) for item in read}
    is_vector = function.vector or function.inner is not None
    return " ".join(_ADVICE[name, is_vector] for name in ("jax", "torch") if name in used)


def explain_failure(error: Exception, function: Function) -> None:
    """Add the advice to an error of the first call, if an array for a tensor may be the cause."""
    if isinstance(error, TypeError | AttributeError | RuntimeError):
        advice = gradient_advice(function)
        if "PyTorch" in advice and advice not in getattr(error, "__notes__", ()):
            error.add_note(advice)


def _package_of(item: Any) -> str:
    if isinstance(item, ModuleType):
        return item.__name__.partition(".")[0]
    if type(item) is FunctionType:  # The `__module__` of a wrapper is that of what it wraps.
        return str(item.__globals__.get("__name__")).partition(".")[0]
    is_named = isinstance(item, type | type(len))
    return str((item if is_named else type(item)).__module__).partition(".")[0]
