"""The function, the bounds and the point under test, with the budget of the tests."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from talweg.methods.method import Method
from talweg.methods.run import Run, Tolerances
from talweg.native.kernel import Floats
from talweg.problem.bounds import Box, clip
from talweg.problem.evaluator import Evaluator
from talweg.verdict.finding import Point
from talweg.verdict.thresholds import FAR, MISFIT


class Effort(NamedTuple):
    """The budget of the tests, and the methods that they may run."""

    products: int  # Hessian-vector products for each Lanczos process, or 0 for a dense test
    may_be_dense: bool  # whether the whole Hessian may be measured in case of doubt
    method: Method  # that minimises along a profile
    steps: int  # the iteration limit of that method
    kink_steps: int  # that of Shor's method, or 0 if there are too many variables for it


class LocalProblem(NamedTuple):
    """The point x with the value f, where a run from x0 has ended. g is its gradient, if any."""

    evaluator: Evaluator
    x: Floats
    f: float
    g: Floats | None
    x0: Floats
    box: Box | None
    effort: Effort
    slack: float  # how far a stationary point may lie, relative to the variables' sizes
    descent: float = math.nan  # f(x0) - f, if the function at x0 would mislead
    least_noise: float = 0.0
    trusts_gradient: bool = False
    step: float = 0.0  # to which the values are rounded

    @property
    def sizes(self) -> Floats:
        return sizes_of(self.x, self.x0)

    @property
    def limits(self) -> Box:
        """A copy of the bounds, even if there are none."""
        infinite = np.full(len(self.x), math.inf)
        return Box(*map(np.copy, self.box or (-infinite, infinite)))

    def inside(self, z: Floats) -> Floats:
        """Return the nearest point within the bounds."""
        return clip(z, self.box)

    def value(self, z: Floats) -> float:
        """Return the value at the nearest point within the bounds, or infinity if there is none."""
        f = self.evaluator.value(self.inside(z))
        return f if abs(f) < math.inf else math.inf

    def by_values(self, function: Callable[[Floats], float] | None = None) -> "LocalProblem":
        """Return the problem without its gradient, and perhaps with a surrogate for its values."""
        evaluator = self.evaluator.derived(function or self.evaluator.value, self.x, box=self.box)
        return self._replace(evaluator=evaluator, g=None)

    def holding(self, variables: list[int], z: Floats) -> "LocalProblem":
        """Return the problem with these variables fixed where they are in z."""
        box = self.limits
        box.lower[variables] = box.upper[variables] = z[variables]
        return self._replace(box=box)

    def minimise(self, z: Floats) -> Point:
        """Return where a local search from z ends."""
        run = Run(self.effort.method, z, Tolerances(maxiter=self.effort.steps))
        with self.in_force():
            run.advance(self.evaluator)
        return Point(run.x.copy(), self.value(run.x))

    @contextmanager
    def in_force(self) -> Iterator[None]:
        """Let kernels see these bounds, and put back the evaluator's own afterwards."""
        objective = self.evaluator.objective
        kept = objective.lower, objective.upper
        if self.box is not None:
            objective.lower, objective.upper = (side.ctypes.data for side in self.box)
        try:
            yield
        finally:
            objective.lower, objective.upper = kept


def sizes_of(x: Floats, x0: Floats) -> Floats:
    """Return the `size_of` each variable."""
    sizes = np.minimum(np.abs(x0), 1.0)
    sizes[x0 == 0] = 1.0
    return np.maximum(sizes, np.abs(x), out=sizes)


def involved(directions: list[Floats], x: Floats, sizes: Floats) -> list[int]:
    """Return the variables that move by a fair fraction of their size along any direction."""
    if not directions:
        return []
    moves, magnitudes = np.abs(directions), np.abs(x)
    most = (moves / sizes).max(axis=1, keepdims=True)
    least = FAR * MISFIT * most
    # A variable that has shrunk towards zero is measured against |x|, unless that is rounding.
    is_moved = (least * magnitudes < moves) & (FAR * moves < most * magnitudes)
    is_moved |= moves > least * sizes
    return np.flatnonzero(is_moved.any(axis=0)).tolist()


def unit(v: Floats, out: Floats | None = None) -> Floats:
    """Return v scaled to length 1, without overflow."""
    v = np.divide(v, max(v.max(), -v.min()), out=out)
    v /= math.sqrt(v @ v)
    return v
