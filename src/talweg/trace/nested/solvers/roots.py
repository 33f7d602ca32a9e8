"""SciPy's root finders. Each solves to rounding, whatever tolerance it is given."""

from collections.abc import Callable
from typing import Any

import numpy as np

from talweg.trace.nested import rules
from talweg.trace.nested.scope import Scope, Static, as_floats, record_node
from talweg.trace.nested.solvers.base import Fields, as_tuple, note_tolerance, substitutes
from talweg.trace.record import calls
from talweg.trace.tape import refuse

_PACKAGE = "scipy.optimize"
_DEFAULT_TOLERANCE = 1.5e-8  # Of MINPACK and of `newton`.
_MAX_UNKNOWNS = 1000
_INSIDE = 0.381966  # A share of a bracket that is unlikely to be a special point.


def _solve(
    name: str, residual: Callable[[Any], Any], start: Any, is_bracketed: bool, *held: Any
) -> Any:
    """Return the vector at which `residual` is zero. `held` is all that it calls and reads."""
    start = as_floats(start, name).reshape(-1)
    first = (start[:1] + _INSIDE * (start[1:] - start[:1])) if is_bracketed else start
    if not 0 < len(first) <= _MAX_UNKNOWNS:
        refuse(f"calls {name} with {len(first):,} unknowns")
    scope = Scope()
    x = scope.placeholder(first, first.value)
    (values,) = scope.trace_calls(lambda: (as_floats(residual(x.copy()), name).reshape(-1),), held)
    status = scope.status()
    scope.close()
    if len(values) != len(x):
        refuse(f"gives {name} {len(values)} equations in {len(x)} unknowns")
    return record_node(
        rules.ROOT, (x, status, values, start, Static(is_bracketed)), [x.value.copy()]
    )[0]


def _scalar(name: str, f: Any, args: Any, start: list[Any], has_slopes: bool = False) -> Any:
    def residual(x: Any) -> Any:
        value = f(x[0], *as_tuple(args))
        return value[0] if has_slopes else value

    start = [as_floats(end, name).reshape(()) for end in start]
    return _solve(name, residual, start, len(start) == 2, f, args)[0]


def _converged(name: str, root: Any) -> Fields:
    return Fields(name, root=root, converged=True, flag="converged")


@substitutes(_PACKAGE, "brentq", "brenth", "bisect", "ridder", "toms748")
def _bracketed(
    name: str, f: Any, a: Any, b: Any, args: Any = (), full_output: bool = False, **options: Any
) -> Any:
    note_tolerance(options.get("xtol"), options.get("rtol"))
    root = _scalar(name, f, args, [a, b])
    return (root, _converged(name, root)) if full_output else root


@substitutes(_PACKAGE, "newton")
def _newton(
    name: str, func: Any, x0: Any, args: Any = (), full_output: bool = False, **options: Any
) -> Any:
    note_tolerance(options.get("tol", _DEFAULT_TOLERANCE), options.get("rtol"))
    if calls.call(np.size, x0) == 1:
        shape, root = calls.call(np.shape, x0), _scalar(name, func, tuple(args), [x0])
        root = root.reshape(shape) if shape else root
        return (root, _converged(name, root)) if full_output else root
    if full_output:
        refuse(f"asks {name} for its full output on an array")
    return _shaped(name, lambda x: func(x, *args), x0, func, args)


def _shaped(name: str, residual: Callable[[Any], Any], x0: Any, *held: Any) -> Any:
    shape = calls.call(np.shape, x0)
    return _solve(name, lambda x: residual(x.reshape(shape)[()]), x0, False, *held).reshape(shape)


@substitutes(_PACKAGE, "fixed_point")
def _fixed_point(
    name: str, func: Any, x0: Any, args: Any = (), xtol: float = 1e-8, **_: Any
) -> Any:
    note_tolerance(xtol)
    return _shaped(name, lambda x: func(x, *args) - x, x0, func, args)


@substitutes(_PACKAGE, "root_scalar")
def _root_scalar(
    name: str, f: Any, args: Any = (), bracket: Any = None, x0: Any = None, **options: Any
) -> Any:
    note_tolerance(options.get("xtol", _DEFAULT_TOLERANCE), options.get("rtol"))
    is_open = bracket is None or str(options.get("method")).lower() in (
        "newton",
        "secant",
        "halley",
    )
    has_slopes = any(options.get(key) is True for key in ("fprime", "fprime2"))
    return _converged(
        name, _scalar(name, f, args, [x0] if is_open else list(bracket[:2]), has_slopes)
    )


@substitutes(_PACKAGE, "fsolve")
def _fsolve(
    name: str, func: Any, x0: Any, args: Any = (), full_output: bool = False, **options: Any
) -> Any:
    note_tolerance(options.get("xtol", _DEFAULT_TOLERANCE))
    x = _solve(name, lambda x: func(x, *as_tuple(args)), x0, False, func, args)
    return (x, Fields(name), 1, "The solution converged.") if full_output else x


@substitutes(_PACKAGE, "root")
def _root(
    name: str,
    fun: Any,
    x0: Any,
    args: Any = (),
    method: str = "hybr",
    jac: Any = None,
    **options: Any,
) -> Any:
    if options.get("callback") is not None:
        refuse(f"gives {name} a callback")
    is_minpack = method.lower() in ("hybr", "lm")
    note_tolerance(options.get("tol") or (_DEFAULT_TOLERANCE if is_minpack else 1e-5))

    def residual(x: Any) -> Any:
        value = fun(x, *as_tuple(args))
        return value[0] if jac is True else value

    x = (
        _solve(name, residual, x0, False, fun, args)
        if is_minpack
        else _shaped(name, residual, x0, fun, args)
    )
    zeros = calls.call(np.zeros, x.shape)
    return Fields(name, x=x, fun=zeros, success=True, status=1, message="The solution converged.")
