"""SciPy's root finders. Each solves to rounding, whatever tolerance it is given."""

from collections.abc import Callable
from typing import Any

import numpy as np

from talweg.graph.nested.roots import RootMethod
from talweg.trace.nested import rules
from talweg.trace.nested.scope import Scope, Static, as_floats, record_node
from talweg.trace.nested.solvers.base import Fields, as_tuple, note_tolerance, substitutes
from talweg.trace.record import calls
from talweg.trace.tape import refuse

_PACKAGE = "scipy.optimize"
_DEFAULT_TOLERANCE = 1.5e-8  # Of MINPACK and of `newton`.
_MAX_UNKNOWNS = 1000  # A dense Newton step then takes some 1e9 operations.
_SECANT_STEP = 1e-4  # From the first start to the second, as in SciPy.
_INSIDE = 0.381966  # A share of a bracket that is unlikely to be a special point.


def _solve(
    name: str, residual: Callable[[Any], Any], starts: list[Any], method: RootMethod, *held: Any
) -> Any:
    """Return the vector at which `residual` is zero. `held` is all that it calls and reads."""
    first, *others = starts = [as_floats(start, name).reshape(-1) for start in starts]
    if not 0 < len(first) <= _MAX_UNKNOWNS:
        refuse(f"calls {name} with {len(first):,} unknowns")
    if method is RootMethod.BRENT:
        first = first + _INSIDE * (others[0] - first)
    elif method is RootMethod.SECANT and not others:
        away = calls.call(np.where, first >= 0, _SECANT_STEP, -_SECANT_STEP)
        starts.append(first * (1 + _SECANT_STEP) + away)
    scope = Scope()
    x = scope.placeholder(first, first.value)
    (values,) = scope.trace_calls(lambda: (as_floats(residual(x.copy()), name).reshape(-1),), held)
    status = scope.status()
    scope.close()
    if len(values) != len(x):
        refuse(f"gives {name} {len(values)} equations in {len(x)} unknowns")
    args = x, status, values, starts, Static(method)
    return record_node(rules.ROOT, args, [x.value.copy()])[0]


def _scalar(
    name: str, f: Any, args: Any, starts: list[Any], method: RootMethod, has_slopes: bool = False
) -> Any:
    def residual(x: Any) -> Any:
        value = f(x[0], *as_tuple(args))
        return value[0] if has_slopes else value

    starts = [as_floats(start, name).reshape(()) for start in starts if start is not None]
    return _solve(name, residual, starts, method, f, args)[0]


def _converged(name: str, root: Any) -> Fields:
    return Fields(name, root=root, converged=True, flag="converged")


@substitutes(_PACKAGE, "brentq", "brenth", "bisect", "ridder", "toms748")
def _bracketed(
    name: str, f: Any, a: Any, b: Any, args: Any = (), full_output: bool = False, **options: Any
) -> Any:
    note_tolerance(options.get("xtol"), options.get("rtol"))
    root = _scalar(name, f, args, [a, b], RootMethod.BRENT)
    return (root, _converged(name, root)) if full_output else root


@substitutes(_PACKAGE, "newton")
def _newton(
    name: str, func: Any, x0: Any, args: Any = (), full_output: bool = False, **options: Any
) -> Any:
    note_tolerance(options.get("tol", _DEFAULT_TOLERANCE), options.get("rtol"))
    method = RootMethod.SECANT if options.get("fprime") is None else RootMethod.NEWTON
    if calls.call(np.size, x0) == 1:
        shape = calls.call(np.shape, x0)
        root = _scalar(name, func, tuple(args), [x0, options.get("x1")], method)
        root = root.reshape(shape) if shape else root
        return (root, _converged(name, root)) if full_output else root
    if full_output:
        refuse(f"asks {name} for its full output on an array")
    return _shaped(name, lambda x: func(x, *args), x0, method, func, args)


def _shaped(
    name: str, residual: Callable[[Any], Any], x0: Any, method: RootMethod, *held: Any
) -> Any:
    shape = calls.call(np.shape, x0)
    return _solve(name, lambda x: residual(x.reshape(shape)[()]), [x0], method, *held).reshape(
        shape
    )


@substitutes(_PACKAGE, "fixed_point")
def _fixed_point(
    name: str, func: Any, x0: Any, args: Any = (), xtol: float = 1e-8, **_: Any
) -> Any:
    note_tolerance(xtol)
    return _shaped(name, lambda x: func(x, *args) - x, x0, RootMethod.DAMPED, func, args)


@substitutes(_PACKAGE, "root_scalar")
def _root_scalar(
    name: str, f: Any, args: Any = (), bracket: Any = None, x0: Any = None, **options: Any
) -> Any:
    note_tolerance(options.get("xtol", _DEFAULT_TOLERANCE), options.get("rtol"))
    asked, x1 = str(options.get("method")).lower(), options.get("x1")
    if bracket is not None and asked not in ("newton", "secant", "halley"):
        starts, method = list(bracket[:2]), RootMethod.BRENT
    elif asked == "secant" or (asked == "none" and x1 is not None and not options.get("fprime")):
        starts, method = [x0, x1], RootMethod.SECANT
    else:
        starts, method = [x0], RootMethod.NEWTON
    has_slopes = any(options.get(key) is True for key in ("fprime", "fprime2"))
    return _converged(name, _scalar(name, f, args, starts, method, has_slopes))


@substitutes(_PACKAGE, "fsolve")
def _fsolve(
    name: str, func: Any, x0: Any, args: Any = (), full_output: bool = False, **options: Any
) -> Any:
    note_tolerance(options.get("xtol", _DEFAULT_TOLERANCE))
    x = _solve(name, lambda x: func(x, *as_tuple(args)), [x0], RootMethod.DAMPED, func, args)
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

    start = as_floats(x0, name).reshape(-1) if is_minpack else x0
    x = _shaped(name, residual, start, RootMethod.DAMPED, fun, args)
    zeros = calls.call(np.zeros, x.shape)
    return Fields(name, x=x, fun=zeros, success=True, status=1, message="The solution converged.")
