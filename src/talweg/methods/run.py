"""One run of one method, as Python drives it."""

from collections.abc import Callable
from ctypes import addressof
from dataclasses import asdict, dataclass
from functools import cached_property, lru_cache

import numpy as np

from talweg.methods.method import Method
from talweg.methods.search import Progress, Stop
from talweg.native.kernel import Floats
from talweg.problem.evaluator import Evaluator
from talweg.problem.objective import Objective
from talweg.problem.watch import OutOfEvaluations, OutOfTime

_STOPS = tuple(Stop)


@dataclass(frozen=True)
class Tolerances:
    """When to stop. A tolerance of zero leaves it to the method."""

    gtol: float = 0.0
    norm: float = np.inf
    xtol: float = 0.0
    ftol: float = 0.0
    maxiter: int = 100_000

    @cached_property
    def progress(self) -> Progress:
        """The progress record of a search that has not begun."""
        return Progress(value=np.nan, pause=-1, **asdict(self))


class Run:
    """The state of a search. It is plain data: the objective is not part of it."""

    __slots__ = ("memory", "method", "n", "progress", "stop", "tolerances")

    def __init__(self, method: Method, x0: Floats, tolerances: Tolerances) -> None:
        self.method, self.tolerances, self.n = method, tolerances, len(x0)
        self.progress = Progress.from_buffer_copy(tolerances.progress)
        self.memory = np.zeros(_memory_needed(method, self.n))
        self.memory[: self.n] = x0
        self.stop = Stop.NOT_YET

    @property
    def x(self) -> Floats:
        return self.memory[: self.n]

    @property
    def gradient(self) -> Floats:
        return self.memory[self.n : 2 * self.n]

    @property
    def value(self) -> float:
        return self.progress.value

    @property
    def nit(self) -> int:
        return self.progress.nit

    def advance(self, evaluator: Evaluator, observe: "Callable[[Run], bool] | None" = None) -> None:
        """Search until there is a reason to stop. `observe` sees each iterate, and may be one."""
        method, progress = self.method, self.progress
        arguments = (addressof(evaluator.objective), addressof(progress), self.memory, self.n)
        try:
            self.stop = Stop.NOT_YET
            while not self.stop:
                if observe is not None:
                    progress.pause = progress.nit + 1
                self.stop = _STOPS[type(method).run(*arguments, method.packed)]
                if observe is not None and not self.stop and observe(self):
                    self.stop = Stop.CALLBACK
        except OutOfEvaluations:
            self.stop = Stop.EVALUATIONS
        except OutOfTime:
            self.stop = Stop.TIME


@lru_cache(maxsize=256)
def _memory_needed(method: Method, n: int) -> int:
    objective, progress = Objective(), Progress()
    type(method).run(addressof(objective), addressof(progress), np.empty(0), n, method.packed)
    return progress.reserved
