"""Problems that share an objective and constraints, whose arguments may differ between them.

The compiled loop hands the same data to every program. So where constraints have data of their
own, all functions are called through `_with_chosen`, which takes the arguments of them all.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from talweg.batch.constrained import assessment
from talweg.batch.constrained.assessment import MULTIPLIERS, VIOLATION
from talweg.batch.constrained.worker import ConstrainedWorker, bind_programs
from talweg.batch.minimizations import Minimizations
from talweg.batch.outcomes import CODES, Outcomes, Pending
from talweg.batch.problems import NativeStrategy
from talweg.batch.result import BatchResult
from talweg.batch.rows import BatchedArray, Each, Shape
from talweg.batch.state import BatchState
from talweg.methods.constrained.sqp import SQP
from talweg.native.kernel import Floats, Integers
from talweg.problem.constraints.blocks import Constraints
from talweg.problem.constraints.forms import Form, read_forms
from talweg.problem.function import Function
from talweg.problem.traced.path import Path
from talweg.solve import sizes
from talweg.solve.sizes import Attempt
from talweg.trace.tape import Untraceable
from talweg.verdict.verdict import Verdict

_SAMPLED = 8  # Problems tried in turn, as a constraint may fail at the start or the data of some.
_SCANNED = 256  # Starts among which those are sought, as many may be NaN.
_LEADING = 2  # The arguments of `_with_chosen` between the parameters and those to choose from.


def each_in(constraints: list[Any]) -> dict[str, Each]:
    """Return each `Each` among the arguments of these constraints, by name and in order."""
    found = {}
    for index, item in enumerate(constraints):
        args = item.get("args", ()) if isinstance(item, dict) else ()
        for i, arg in enumerate(args if isinstance(args, tuple | list) else (args,)):
            if isinstance(arg, Each):
                found[f"constraints[{index}]['args'][{i}]"] = arg
    return found


def _with_chosen(parameters: Any, fun: Callable[..., Any], chosen: range, *args: Any) -> Any:
    return fun(parameters, *args[chosen.start : chosen.stop])


class ConstrainedMinimizations(Minimizations):
    """The problems of a `plain` batch, under constraints. `data` has the rows of `each_in` those.

    A problem that the quick test does not confirm is left WAITING, and so is solved in Python.
    """

    constraints: list[Form]

    def __init__(
        self, plain: Minimizations, constraints: list[Any], data: Sequence[BatchedArray] = ()
    ) -> None:
        function = plain.function
        super().__init__(function, plain.count, plain.starts, plain.boxes, plain.settings)
        self.constraints = read_forms(constraints, function, np.zeros(function.layout.size))
        self._chosen: dict[int, range] = {}  # The arguments of each constraint that has data.
        args, rows = list(function.args), iter(data)
        for index, form in enumerate(self.constraints):
            if any(isinstance(arg, Each) for arg in form.args):
                self._chosen[index] = range(len(args), len(args) + len(form.args))
                args += [next(rows) if isinstance(arg, Each) else arg for arg in form.args]
                self.constraints[index] = form._replace(args=())
        if self._chosen:
            leading = function.fun, range(len(function.args))
            self.function = replace(function, fun=_with_chosen, args=(*leading, *args))

    def keep_multipliers(self) -> None:
        """Make room in the outcomes for the violation, and the multipliers if all have as many."""
        self.extra = MULTIPLIERS
        own = [rows for i, rows in self.data.items() if self._is_of_constraint(i)]
        for problem in self._sample() if all(rows.is_numeric for rows in own) else ():
            function, x, forms = self.posed(problem)
            with suppress(Exception), np.errstate(all="ignore"):  # Its solve reports the error.
                self.extra += Constraints(forms, function, x, False).size
                return

    def require_native(self) -> None:
        super().require_native()
        if (method := self.settings.method) is not None and type(method) is not SQP:
            raise Untraceable(f"has constraints, and the method {method.name} in place of sqp")
        if self.function.layout.size > sizes.EASY_SQP:
            raise Untraceable(f"has constraints on more than {sizes.EASY_SQP} variables")
        for form in self.constraints:
            if form.jac is not None and not self.settings.trace:
                raise Untraceable(f"is subject to {form.name}, which comes with its own jac")

    def strategy(self, path: Path) -> NativeStrategy:
        constraints = self._traced_constraints()
        bind_programs(constraints)
        if self.extra > MULTIPLIERS and self.extra != MULTIPLIERS + constraints.size:
            raise Untraceable("has constraints whose number differs between the problems")
        return NativeStrategy(
            (Attempt(SQP(), sizes.UNLIMITED),),
            self.settings.tolerances,
            may_move=False,
            is_squares=False,
            assess=assessment.run,
            extra_length=MULTIPLIERS + constraints.size,
            worker=partial(ConstrainedWorker, constraints),
        )

    def finish(self, which: Integers, data: Sequence[Any], outcomes: Outcomes) -> None:
        # Only Python finds the violation and the multipliers of a search that was cut short.
        outcomes.codes[which[outcomes.codes[which] == CODES[Verdict.BUDGET]]] = Pending.WAITING

    def posed(self, problem: int) -> tuple[Function, Floats, list[Form]]:
        function, x, _ = super().posed(problem)
        forms = self.constraints.copy()
        if self._chosen:
            fun, own, *args = function.args
            for index, chosen in self._chosen.items():
                forms[index] = forms[index]._replace(args=tuple(args[i] for i in chosen))
            function = replace(function, fun=fun, args=tuple(args[i] for i in own))
        return function, x, forms

    def values_at(self, problem: int, x: Floats) -> Floats:
        function, _, forms = self.posed(problem)
        rows = [source.values(x) for source in Constraints(forms, function, x, False).evaluators]
        return np.hstack([super().values_at(problem, x), *rows])

    def solve_alone(self, problem: int, seconds: float, outcomes: Outcomes) -> None:
        outcomes.record(problem, result := self.result_of(problem, seconds))
        if self.extra:
            extra, multipliers = outcomes.extra[problem], result.get("multipliers", ())
            extra[VIOLATION] = result.get("violation", np.nan)
            has_room = MULTIPLIERS + len(multipliers) == len(extra)
            extra[MULTIPLIERS:] = multipliers if has_room else np.nan

    def result(self, state: BatchState, shape: Shape) -> BatchResult:
        result, extra = super().result(state, shape), state.outcomes.extra
        result.violation = extra[:, VIOLATION].reshape(shape)
        if self.extra > MULTIPLIERS:
            result.multipliers = extra[:, MULTIPLIERS:].reshape(*shape, self.extra - MULTIPLIERS)
        return result

    def _traced_constraints(self) -> Constraints:
        """Return the constraints, traced for the data of any problem, or raise Untraceable."""
        reason = "has a constraint that raises an error at the starts"
        for problem in self._sample():
            function, x = self.problem(problem)
            forms = self.constraints.copy()
            for index, chosen in self._chosen.items():
                args = forms[index].fun, chosen, *function.args[_LEADING:]
                forms[index] = forms[index]._replace(
                    fun=_with_chosen, args=args, varying=function.varying
                )
            try:
                with np.errstate(all="ignore"):
                    constraints = Constraints(forms, function, x, self.settings.trace)
            except (ArithmeticError, ValueError):  # The solve of that problem reports it.
                continue
            if constraints.are_traced:
                constraints.require_margins(x, constraints.values(x))
                return constraints
            reason = f"has a constraint that is not traced. {constraints.why_not_exact}"
        raise Untraceable(reason.rstrip(". "))

    def _is_of_constraint(self, position: int) -> bool:
        return any(position - _LEADING in chosen for chosen in self._chosen.values())

    def _sample(self) -> list[int]:
        """Return a few problems from all over the batch, whose starts are finite."""
        spread = np.unique(np.linspace(0, self.count - 1, min(self.count, _SCANNED), dtype=int))
        finite = spread[np.isfinite(self.starts_of(spread)).all(axis=1)]
        return finite[:: len(finite) // _SAMPLED + 1].tolist()
