"""The base of the methods whose iterations run in Python."""

from dataclasses import dataclass

from talweg.methods.quasi_newton.lbfgs import LBFGS
from talweg.native.kernel import Floats


@dataclass(frozen=True, repr=False)
class PythonMethod(LBFGS):
    """Its kernel only evaluates the start. A subclass gives the `name` that results show."""

    memory: int = 1

    def inverse_hessian(self, state: Floats, n: int) -> None:
        return None
