"""One run of one method, as Python drives it."""

import math
from collections.abc import Callable
from ctypes import addressof
from dataclasses import asdict, dataclass
from functools import cached_property

import numpy as np

from talweg.methods.method import Method
from talweg.methods.options import NOT_NEGATIVE, check_options, numbers, option, whole
from talweg.methods.search import WIDE, Progress, Stop, iterate_length
from talweg.native import pool
from talweg.native.kernel import Floats
from talweg.native.memory import aligned_zeros
from talweg.problem.budget import OutOfEvaluations, OutOfTime
from talweg.problem.evaluator import Evaluator
from talweg.problem.objective import Objective

_STOPS = tuple(Stop)


@dataclass(frozen=True)
class Tolerances:
    """When to stop. A tolerance of zero leaves it to the method."""

    gtol: float = option(0.0, NOT_NEGATIVE)
    norm: float = option(
        math.inf, numbers("1 or more, or -inf", lambda p: p >= 1 or p == -math.inf)
    )
    xtol: float = option(0.0, NOT_NEGATIVE)
    ftol: float = option(0.0, NOT_NEGATIVE)
    maxiter: int = option(100_000, whole(0))
    xrtol: float = option(0.0, NOT_NEGATIVE)
    max_step: float = option(0.0, NOT_NEGATIVE)

    def __post_init__(self) -> None:
        check_options(self)
        if self.xrtol and self.xtol:
            raise ValueError("The options xtol and xrtol both limit the step. Give only one.")

    @cached_property
    def progress(self) -> Progress:
        """The progress record of a run that has not begun."""
        return Progress(value=math.nan, slope=math.nan, pause=-1, **asdict(self))


class Run:
    """The state of one run of a method. It is plain data: the objective is not part of it.

    `x0` is the starting point, which is neither copied nor changed. `stop` is the method's own
    reason for stopping, and nothing else writes to it. `trusted` holds the longest moves that its
    line searches would try next on a black box.
    """

    __slots__ = ("memory", "method", "n", "progress", "stop", "tolerances", "trusted", "x0")

    def __init__(self, method: Method, x0: Floats, tolerances: Tolerances) -> None:
        n = self.n = len(x0)
        self.method, self.tolerances, self.x0 = method, tolerances, x0
        self.progress = Progress.from_buffer_copy(tolerances.progress)
        if not method.uses_gradient:
            self.progress.gradient_free = 1
        size = method.memory_sizes.get(n) or memory_needed(method, n)
        self.memory = np.zeros(size) if size < 4096 else aligned_zeros((size,), float)
        self.memory[:n] = x0
        self.stop = Stop.NOT_YET
        self.trusted: Floats | None = None

    @property
    def x(self) -> Floats:
        start = self.progress.offset
        return self.memory[start : start + self.n]

    @property
    def gradient(self) -> Floats:
        """The gradient at x, or NaN if the method uses none."""
        start = self.progress.offset + self.n
        return self.memory[start : start + self.n]

    @property
    def lacks_gradient(self) -> bool:
        """Whether `gradient` begins with NaN. This makes no view, and so is quicker."""
        return math.isnan(self.memory.item(self.progress.offset + self.n))

    @property
    def state(self) -> Floats:
        """The memory that the method has reserved, which only it knows how to read."""
        return self.memory[iterate_length(self.n) :]

    @property
    def value(self) -> float:
        return self.progress.value

    @property
    def nit(self) -> int:
        return self.progress.nit

    def advance(self, evaluator: Evaluator, observe: "Callable[[Run], bool] | None" = None) -> None:
        """Iterate until there is a reason to stop.

        `observe` sees the start and each iterate, and stops the run by returning True.
        """
        progress, kernel, options = self.progress, self.method.run, self.method.packed
        objective, address = addressof(evaluator.objective), addressof(progress)
        if self.n >= WIDE:
            progress.task, progress.pool = self.method.shared_task(), addressof(pool.POOL)
            pool.start_workers()
        try:
            if observe is None:
                self.stop = _STOPS[kernel(objective, address, self.memory, self.n, options)]
                return
            self.stop = Stop.NOT_YET
            while not self.stop:
                progress.pause = progress.nit + progress.started
                self.stop = _STOPS[kernel(objective, address, self.memory, self.n, options)]
                if not self.stop and observe(self):
                    self.stop = Stop.CALLBACK
        except OutOfEvaluations:
            self.stop = Stop.EVALUATIONS
        except OutOfTime:
            self.stop = Stop.TIME
        finally:
            if evaluator.objective.trusted:
                self.trusted = evaluator.blackbox.trusted.copy()

    def move(self, x: Floats, value: float, gradient: Floats | float = math.nan) -> None:
        """Set the iterate to a point that was found by other means, and clear `stop`."""
        self.x[:], self.gradient[:], self.progress.value = x, gradient, value
        self.stop = Stop.NOT_YET

    def finish(self, stop: Stop) -> None:
        """Record why a method whose steps are made in Python has stopped."""
        self.stop = stop

    def restart(self) -> None:
        """Forget everything but the current point."""
        x = self.x.copy()
        self.progress.offset = self.progress.started = self.progress.nit = 0
        self.memory[:] = 0.0
        self.x[:], self.gradient[:] = x, math.nan

    def start_anew(self, x0: Floats) -> None:
        """Become a run from x0 that has not begun, in the same memory."""
        is_gradient_free = self.progress.gradient_free
        self.x0, self.progress = x0, Progress.from_buffer_copy(self.tolerances.progress)
        self.progress.gradient_free, self.stop = is_gradient_free, Stop.NOT_YET
        self.memory.fill(0.0)
        self.memory[: self.n] = x0

    def take_over(self, earlier: "Run", evaluator: Evaluator) -> None:
        """Warm-start from the state of an `earlier` run, if it has this kernel and ended at x."""
        is_compatible = (
            earlier.progress.started
            and earlier.method.run is self.method.run
            and len(earlier.memory) == len(self.memory)
            and np.array_equal(earlier.x, self.x)
        )
        if not is_compatible:
            return
        # The data behind the function may have changed since.
        gradient = np.full(self.n, math.nan)
        if self.method.uses_gradient:
            value = evaluator.value_and_gradient(self.x, gradient)
        else:
            value = evaluator.value(self.x)
            if not math.isclose(value, earlier.value, rel_tol=1e-9):
                return  # The state of a derivative-free method holds values, now stale.
        if math.isfinite(value):
            self.memory[:] = earlier.memory
            for name in ("nit", "started", "offset", "step_length", "change"):
                setattr(self.progress, name, getattr(earlier.progress, name))
            self.progress.value, self.gradient[:] = value, gradient
            if earlier.trusted is not None and evaluator.objective.trusted:
                evaluator.blackbox.trust(earlier.trusted)


def memory_needed(method: Method, n: int) -> int:
    """Return how many floats `method` needs for a run over n variables."""
    method.check_size(n)
    objective, progress = Objective(), Progress()
    method.run(addressof(objective), addressof(progress), np.empty(0), n, method.packed)
    if len(method.memory_sizes) < 256:
        method.memory_sizes[n] = progress.reserved
    return progress.reserved
