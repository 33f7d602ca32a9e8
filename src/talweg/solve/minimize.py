"""`minimize` and `maximize`."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from talweg.methods.method import Method
from talweg.problem.bounds import read_bounds
from talweg.problem.evaluator import Evaluator
from talweg.problem.function import Function
from talweg.problem.parameters import read_start
from talweg.solve.result import Result
from talweg.solve.settings import read_settings
from talweg.solve.solving import Callback, Solve
from talweg.solve.strategy import find_minimum


def minimize(
    fun: Callable[..., Any],
    x0: Any,
    args: Any = (),
    method: str | Method | None = None,
    jac: Callable[..., Any] | bool | str | None = None,
    hess: Callable[..., Any] | None = None,
    hessp: Callable[..., Any] | None = None,
    bounds: Any = None,
    constraints: Any = (),
    tol: float | None = None,
    callback: Callback | None = None,
    options: Mapping[str, Any] | None = None,
) -> Result:
    """Find a local minimum of `fun(x, *args)`, starting from `x0`."""
    settings = read_settings(method, tol, options)
    layout, x = read_start(x0)
    box = read_bounds(bounds, layout)
    if box is not None:
        x = np.clip(x, *box)
    args = args if isinstance(args, tuple) else (args,)
    function = Function(fun, layout, args, 1.0, box, jac, hess, hessp)
    evaluator = Evaluator(function, x, settings.trace)
    return Solve(evaluator, settings, callback).carry_out(find_minimum, x)
