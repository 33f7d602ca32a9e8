"""The user's callback, in any of the forms that SciPy allows."""

import inspect
from typing import Any

from talweg.methods.run import Run
from talweg.problem.evaluator import Evaluator
from talweg.trace.changes import Monitor
from talweg.types import Callback


class Observer:
    """Calls the user's callback, and tells the evaluators of data that it has changed.

    It calls `callback(xk)`, `callback(intermediate_result)` or `callback(xk, state)`. Each stops
    the solve by raising StopIteration, and the last also by returning True. If it
    `passes_state`, as SciPy's trust-constr does, any callback that can take the state gets it,
    and any may return True.
    """

    def __init__(self, callback: Callback, evaluator: Evaluator, passes_state: bool) -> None:
        if not callable(callback):
            raise TypeError(f"callback must be a function, not {callback!r:.80}.")
        try:
            parameters = list(inspect.signature(callback).parameters.values())
        except ValueError:  # Some built-in functions have no signature.
            parameters = []
        self._wants_result = [parameter.name for parameter in parameters] == ["intermediate_result"]
        required = [p for p in parameters if p.default is p.empty and p.kind < p.VAR_POSITIONAL]
        kinds = [p.kind for p in parameters if p.kind <= p.VAR_POSITIONAL]
        takes_two = len(kinds) >= 2 or inspect.Parameter.VAR_POSITIONAL in kinds
        self._wants_state = len(required) == 2 or (passes_state and takes_two)
        self._passes_state = passes_state
        self._callback, self._evaluator = callback, evaluator
        self._monitors: dict[Evaluator, Monitor] = {}
        self.follow_changes([evaluator])

    def follow_changes(self, evaluators: list[Evaluator]) -> None:
        for evaluator in evaluators:
            self._monitors[evaluator] = evaluator.monitor(self._callback)

    def __call__(self, run: Run, nit: int) -> bool:
        """Call the callback after `nit` steps, and return whether to stop."""
        for evaluator, monitor in self._monitors.items():
            if not evaluator.objective.traced:
                monitor.has_changed()  # What a black box has done to itself does not count.
        try:
            stops = self._call(run, nit)
        except StopIteration:
            stops = True
        for evaluator, monitor in self._monitors.items():
            if monitor.has_changed():
                evaluator.follow_change(run.x.copy())
            elif not (evaluator.objective.traced or monitor.sees_all):
                evaluator.suspect_change()
        return stops

    def _call(self, run: Run, nit: int) -> bool:
        build = self._evaluator.function.layout.build
        if self._wants_result:
            returned = self._callback(intermediate_result=self._state(run, nit))
            return self._passes_state and bool(returned)
        if self._wants_state:
            return bool(self._callback(build(run.x.copy()), self._state(run, nit)))
        self._callback(build(run.x.copy()))
        return False

    def _state(self, run: Run, nit: int) -> Any:
        from scipy.optimize import OptimizeResult  # Slow to import, and seldom needed.

        function, nfev = self._evaluator.function, self._evaluator.counts()[0]
        x, jac = map(function.layout.build, (run.x.copy(), function.sign * run.gradient))
        state = OptimizeResult(x=x, fun=function.sign * run.value, jac=jac, nit=nit, nfev=nfev)
        if self._passes_state:
            state.update(niter=nit, grad=jac)
        return state
