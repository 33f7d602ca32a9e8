"""Our methods as the `method` of `scipy.optimize.minimize`."""

from collections.abc import Callable
from typing import Any

from scipy import optimize

from talweg.methods.method import Method
from talweg.solve.minimize import minimize

_ARGUMENTS = ("jac", "hess", "hessp", "bounds", "constraints", "callback")


def serve_scipy(method: Method, fun: Callable[..., Any], x0: Any, args: Any, **options: Any) -> Any:
    """Return the `OptimizeResult` of `method`. SciPy mixes its arguments in with the options."""
    arguments = {name: options.pop(name) for name in _ARGUMENTS if name in options}
    result = minimize(fun, x0, args, method, options=options, **arguments)
    theirs: Any = optimize.OptimizeResult()
    theirs.update({name: field for name, field in result.items() if field is not None})
    return theirs
