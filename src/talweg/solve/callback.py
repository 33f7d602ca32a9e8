"""The user's callback, in any of the forms that SciPy allows."""

import inspect
from collections.abc import Callable
from typing import Any

from talweg.methods.run import Run
from talweg.problem.evaluator import Evaluator

Callback = Callable[..., Any]


class Iterate(dict[str, Any]):
    """Where a solve is: `x`, `fun`, `jac`, `nit` and `nfev`, as attributes or keys."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


def adapt_callback(callback: Callback, evaluator: Evaluator) -> Callable[[Run, int], bool]:
    """Return a function that shows the user a run after `nit` steps, and says whether to stop.

    It calls `callback(xk)`, `callback(intermediate_result)` or `callback(xk, state)`.
    Each stops the solve by raising StopIteration, and the last also by returning True.
    """
    if not callable(callback):
        raise TypeError(f"callback must be a function, not {callback!r:.80}.")
    try:
        parameters = list(inspect.signature(callback).parameters.values())
    except ValueError:  # Some built-in functions have no signature.
        parameters = []
    wants_result = [parameter.name for parameter in parameters] == ["intermediate_result"]
    required = [p for p in parameters if p.default is p.empty and p.kind < p.VAR_POSITIONAL]
    build, sign = evaluator.function.layout.build, evaluator.function.sign

    def iterate(run: Run, nit: int) -> Iterate:
        x, jac = build(run.x.copy()), build(sign * run.gradient)
        return Iterate(x=x, fun=sign * run.value, jac=jac, nit=nit, nfev=evaluator.counts()[0])

    def show(run: Run, nit: int) -> bool:
        try:
            if wants_result:
                callback(intermediate_result=iterate(run, nit))
            elif len(required) == 2:
                return bool(callback(build(run.x.copy()), iterate(run, nit)))
            else:
                callback(build(run.x.copy()))
        except StopIteration:
            return True
        return False

    return show
