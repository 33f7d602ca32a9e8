"""A run for a method whose steps are made in Python, by `Solve.jump`."""

from dataclasses import dataclass

from talweg.methods.quasi_newton.lbfgs import LBFGS
from talweg.native.kernel import Floats


@dataclass(frozen=True, repr=False)
class Standing(LBFGS):
    """Evaluates the start and holds the point. A subclass gives the `name` that results show."""

    memory: int = 1

    def inverse_hessian(self, state: Floats, n: int) -> None:
        return None
