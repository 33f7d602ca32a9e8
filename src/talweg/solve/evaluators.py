"""The evaluators of a `Problem`, which all see the same data."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from talweg.native.kernel import Floats
from talweg.problem.evaluator import Evaluator
from talweg.problem.function import Function
from talweg.solve.policy import find_minimum
from talweg.solve.settings import Settings
from talweg.trace.changes import Monitor

if TYPE_CHECKING:
    from talweg.problem.constraints.blocks import Constraints


class Evaluators:
    """The evaluators of an objective and of its constraints, if it has any."""

    __slots__ = ("_monitors", "objective", "rows", "strategy")

    def __init__(self, objective: Evaluator, rows: "Constraints | None") -> None:
        self.objective, self.rows = objective, rows
        self._monitors: list[tuple[Evaluator, Monitor]] = []
        self.strategy: Any = find_minimum
        if rows is not None:
            from talweg.solve.constrained.strategy import find_constrained_minimum

            self.strategy = partial(find_constrained_minimum, rows)

    @classmethod
    def of(
        cls, function: Function, constraints: Any, x: Floats, trace: bool | None
    ) -> "Evaluators":
        objective = Evaluator(function, x, trace)
        if not constraints:
            return cls(objective, None)
        from talweg.problem.constraints.blocks import Constraints

        return cls(objective, Constraints(constraints, function, x, trace))

    def strategy_for(self, settings: Settings, x: Floats) -> Any:
        if self.rows is None and settings.names_interior_point:
            from talweg.problem.constraints.blocks import Constraints

            return Evaluators(
                self.objective, Constraints((), self.objective.function, x, None)
            ).strategy
        return self.strategy

    def __iter__(self) -> Iterator[Evaluator]:
        return iter([self.objective, *(self.rows.evaluators if self.rows else ())])

    def freeze(self) -> bool:
        """Give all evaluators snapshots of their data and return True, or give none any."""
        is_traced = all(evaluator.objective.traced for evaluator in self)
        paths = [path for each in self if is_traced and (path := each.frozen_path())]
        if len(paths) < len(list(self)):
            return False
        for evaluator, path in zip(self, paths):
            evaluator.freeze(path)
        return True

    def watch(self) -> None:
        """Begin to note changes in what the traced functions read."""
        self._monitors = [(each, each.monitor()) for each in self if each.objective.traced]

    def catch_up(self, x: Floats) -> None:
        """Update the evaluators whose data have changed."""
        for evaluator, monitor in self._monitors:
            if monitor.has_changed():
                evaluator.follow_change(x)

    def clone(self) -> "Evaluators":
        return Evaluators(self.objective.clone(), self.rows and self.rows.clone())
