"""The user's function, with its arguments, bounds and any derivatives that they supplied."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from talweg.problem.bounds import Box
from talweg.problem.difference_steps import DifferenceSteps
from talweg.problem.masks import is_masked
from talweg.problem.parameters import Layout


@dataclass(slots=True)
class Function:
    """`sign * fun(x, *args)` is to be minimised, over parameters with this `layout`."""

    fun: Callable[..., Any]
    layout: Layout
    args: tuple[Any, ...] = ()
    sign: float = 1.0
    box: Box | None = None
    jac: Callable[..., Any] | bool | str | None = None
    hess: Callable[..., Any] | None = None
    hessp: Callable[..., Any] | None = None
    vector: bool = False
    """Whether it returns several values, as constraints and residuals do."""
    single: bool = False
    """Whether a `Path` takes x and v, gives `out` and stores large intermediates in float32."""
    varying: tuple[int, ...] = ()
    """Which of `args` change from one problem or batch to the next, without a new trace.

    Each is a real array or NumPy number of a type that programs read in place. A frame has the
    address of the i-th in word `Frame.DATA + i`, where a kernel may put that of another.
    """
    inner: Callable[..., Any] | None = None
    """The user's function, if `fun` is a wrapper of ours. Caches tell functions apart by it."""
    steps: DifferenceSteps | None = None
    """The steps of its finite differences, if the user has chosen them."""

    def with_steps(self, steps: DifferenceSteps | None) -> "Function":
        """Return the function with these steps of finite differences, if there are any."""
        if steps is None:
            return self
        steps.check_size(self.layout.size)
        return replace(self, steps=steps)

    @property
    def gives_gradient(self) -> bool:
        return self.jac is True or callable(self.jac)


def unpacked_args(fun: Any, args: Any, keywords: Any = None) -> tuple[Any, ...]:
    """Return `args` where SciPy unpacks any sequence, as for residuals and constraints.

    An array or the like is a single argument if `fun` cannot take its items one by one.
    """
    if isinstance(args, tuple | list):
        return tuple(args)
    if isinstance(args, range) or (isinstance(args, np.ndarray) and args.ndim):
        try:
            inspect.signature(fun).bind(None, *range(len(args)), **keywords or {})
        except (TypeError, ValueError):
            return (args,)
        return tuple(args)
    return (args,)


def as_number(returned: Any) -> float:
    """Return what an objective returned as a float, or say why it is not one number."""
    if isinstance(returned, float):
        return float(returned)
    if returned is None:
        raise TypeError("The objective returned None, not a number. Is a `return` missing?")
    if isinstance(returned, tuple) and len(returned) == 2 and np.ndim(returned[1]):
        raise ValueError(
            "The objective returned a pair, not a scalar. "
            "If that is its value and its gradient, pass jac=True."
        )
    if is_masked(returned):
        raise ValueError("The objective returned a masked value. Are all its terms masked?")
    # NumPy cannot read a tensor of PyTorch's that is part of a graph.
    array = np.asarray(returned.detach() if hasattr(returned, "grad_fn") else returned)
    if array.size != 1:
        raise ValueError(
            f"The objective must return a scalar, but returned an array of shape {array.shape}. "
            "If those are residuals, return the sum of their squares."
        )
    if array.dtype.kind == "c":
        raise TypeError(f"The objective returned the complex number {returned}, not a real one.")
    if array.dtype.kind in "fiub" or hasattr(array.item(), "__float__"):
        return float(array.item())
    raise TypeError(f"The objective must return a number, but returned {returned!r:.80}.")
