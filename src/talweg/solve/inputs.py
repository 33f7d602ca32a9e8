"""The arguments that describe a problem, checked and put together."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from talweg.errors import unknown_name
from talweg.methods.method import Method
from talweg.methods.options import whole
from talweg.native.kernel import Floats
from talweg.problem.bounds import read_bounds
from talweg.problem.function import Function
from talweg.problem.parameters import read_start
from talweg.results import BaseResult
from talweg.trace.formula import objective_function
from talweg.types import (
    Args,
    BoundsLike,
    ConstraintsLike,
    FunctionLike,
    HessianLike,
    JacobianLike,
    PointLike,
    SeedLike,
)

_DIFFERENCES = ("2-point", "3-point", "cs")


def read_function(
    fun: FunctionLike,
    x0: PointLike,
    args: Args = (),
    sign: float = 1.0,
    jac: JacobianLike | None = None,
    hess: HessianLike | None = None,
    hessp: HessianLike | None = None,
    bounds: BoundsLike | None = None,
    constraints: ConstraintsLike = (),
) -> tuple[Function, Floats]:
    """Return the function to minimise and a flat start within its bounds, or say what is wrong."""
    if not callable(fun) and not isinstance(fun, str):
        raise TypeError(
            f"The objective must be a function or a formula, not {fun!r:.80}. "
            "Pass the function itself, without calling it."
        )
    layout, x = read_start(point_of(x0))
    if isinstance(fun, str):
        if not isinstance(args, tuple) or args:
            raise TypeError("A formula takes no args. Write their values into it.")
        fun = objective_function(fun, layout.build(x), constraints)
        if len(layout.shape) == 1:
            layout = replace(layout, labels=fun.names)
    box = None if bounds is None else read_bounds(bounds, layout, layout.labels)
    if box is not None:
        x = np.clip(x, *box)
    if jac is not None or hess is not None or hessp is not None:
        jac, hess, hessp = read_jac(jac), _read_hess("hess", hess), _read_hess("hessp", hessp)
    args = args if isinstance(args, tuple) else (args,)
    return Function(fun, layout, args, sign, box, jac, hess, hessp), x


def point_of(x0: Any) -> Any:
    """Return the point of a result, Talweg's or SciPy's, and anything else as it is."""
    if not hasattr(x0, "x"):
        return x0
    is_scipys = isinstance(x0, dict) and "success" in x0
    return x0.x if is_scipys or isinstance(x0, BaseResult) else x0


def is_custom(method: Any) -> bool:
    """Whether this is a minimiser of the user's, which takes what SciPy would pass it."""
    if not callable(method) or isinstance(method, Method | type):
        return False
    try:
        inspect.signature(method).bind_partial(None, args=(), bounds=None)
    except (TypeError, ValueError):
        return False
    return True


def read_seed(seed: SeedLike) -> np.random.Generator:
    """Return the generator for a seed. None draws a new one."""
    is_plain = isinstance(seed, Real | str)
    return np.random.default_rng(whole(0).check("seed", seed) if is_plain else seed)


def read_jacobian(jac: Any) -> Callable[..., Any] | None:
    """Return the user's function for a Jacobian, or None if Talweg is to differentiate."""
    if jac is None:
        return None
    if (jac := read_jac(jac, "Jacobian")) is True:
        raise TypeError("jac must be a function that returns the Jacobian, not True.")
    return jac if callable(jac) else None


def read_jac(jac: Any, returns: str = "gradient") -> JacobianLike | None:
    """Return None, True, a function, or one of SciPy's names for finite differences."""
    if isinstance(jac, bool | np.bool_):
        return True if jac else None
    if isinstance(jac, str):
        if jac not in _DIFFERENCES:
            raise unknown_name("jac", jac, _DIFFERENCES)
    elif jac is not None and not callable(jac):
        raise TypeError(f"jac must be a function that returns the {returns}, not {jac!r:.80}.")
    return jac


def _read_hess(name: str, hess: Any) -> Callable[..., Any] | None:
    # SciPy's ways of asking for an approximation: we choose our own.
    if isinstance(hess, str):
        if hess not in _DIFFERENCES:
            raise unknown_name(name, hess, _DIFFERENCES)
        return None
    if hess is None or hasattr(hess, "get_matrix"):
        return None
    if not callable(hess):
        raise TypeError(f"{name} must be a function, not {hess!r:.80}.")
    return hess
