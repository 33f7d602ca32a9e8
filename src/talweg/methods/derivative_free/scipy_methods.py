"""COBYQA, COBYLA and Powell's method: their options, as SciPy's implementations take them.

Their iterations are SciPy's, which `solve/scipy_search.py` drives.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from talweg.methods.driver import drive
from talweg.methods.method import Method
from talweg.methods.options import FLAG, NOT_NEGATIVE, POSITIVE, Allowed, option
from talweg.methods.search import Search, Stop, open_search
from talweg.native.kernel import Floats, helper, kernel


@helper
def _start(state: int, search: Search) -> None:
    pass


@helper
def _step(state: int, search: Search) -> Stop:
    return Stop.STALLED


@kernel
def _evaluate_start(objective: int, progress: int, memory: Floats, n: int, options: Floats) -> int:
    return drive(_start, _step, 0, open_search(objective, progress, memory, n))


@dataclass(frozen=True, repr=False)
class SciPyMethod(Method):
    """A method whose iterations are SciPy's. Its kernel only evaluates the start."""

    uses_gradient = False
    run = staticmethod(_evaluate_start)
    takes_constraints: ClassVar[bool] = True
    maxiter_counts_calls: ClassVar[bool] = False
    is_trust_region: ClassVar[bool] = True
    """If so, `xtol` is the final radius, and `ftol` has no meaning."""

    def numbers(self) -> list[float]:
        return []

    def usual_calls(self, n: int) -> int:
        """Return SciPy's limit on the calls for n variables, which holds if the user sets none."""
        raise NotImplementedError

    def allowed_violation(self) -> float:
        """Return the violation of a constraint up to which a point counts as feasible."""
        return 0.0

    def scipy_options(
        self, free: Any, xtol: float, ftol: float, maxiter: int, maxfev: int
    ) -> Mapping[str, Any]:
        """Return the options of `scipy.optimize.minimize`, for the variables that are `free`."""
        raise NotImplementedError


@dataclass(frozen=True, repr=False)
class COBYQA(SciPyMethod):
    """A trust-region method on quadratic models that interpolate the values (Ragonneau, 2022)."""

    name = "cobyqa"
    rule = "minimise a quadratic interpolant of 2n + 1 values within a trust region"
    cost = "one value; O(n³) in Python"
    stopping: ClassVar[Mapping[str, float]] = {"xtol": 1e-6}

    initial_tr_radius: float = option(1.0, POSITIVE)
    feasibility_tol: float = option(1e-8, NOT_NEGATIVE)
    scale: bool = option(False, FLAG)

    def usual_calls(self, n: int) -> int:
        return 500 * n

    def allowed_violation(self) -> float:
        return self.feasibility_tol

    def scipy_options(
        self, free: Any, xtol: float, ftol: float, maxiter: int, maxfev: int
    ) -> Mapping[str, Any]:
        final = min(xtol, self.initial_tr_radius)
        return self.options | {"final_tr_radius": final, "maxiter": maxiter, "maxfev": maxfev}


@dataclass(frozen=True, repr=False)
class COBYLA(SciPyMethod):
    """A trust-region method on linear models that interpolate the values (Powell, 1994)."""

    name = "cobyla"
    rule = "minimise a linear interpolant of n + 1 values within a trust region"
    cost = "one value; O(n³) in Python"
    stopping: ClassVar[Mapping[str, float]] = {"xtol": 1e-4}
    maxiter_counts_calls = True

    rhobeg: float = option(1.0, POSITIVE)
    catol: float = option(2.0**-26, NOT_NEGATIVE)  # √ε

    def usual_calls(self, n: int) -> int:
        return 1000

    def allowed_violation(self) -> float:
        return self.catol

    def scipy_options(
        self, free: Any, xtol: float, ftol: float, maxiter: int, maxfev: int
    ) -> Mapping[str, Any]:
        # SciPy warns of a radius of zero, and of fewer calls than its first step needs.
        final = min(max(xtol, np.finfo(float).eps * self.rhobeg), self.rhobeg)
        return self.options | {"tol": final, "maxiter": max(maxfev, len(free) + 2)}


def _read_directions(value: Any) -> tuple[tuple[float, ...], ...]:
    rows = np.array(value, dtype=float, ndmin=2)
    if rows.shape != (len(rows), len(rows)) or not np.isfinite(rows).all():
        raise ValueError
    return tuple(map(tuple, rows.tolist()))


_DIRECTIONS = Allowed("a square matrix, a direction to a row", _read_directions)


@dataclass(frozen=True, repr=False)
class Powell(SciPyMethod):
    """Line searches along a set of directions that become conjugate (Powell, 1964)."""

    name = "powell"
    rule = "minimise along each direction in turn, then replace one by the sweep's whole step"
    cost = "n + 1 line searches, of about ten values each"
    stopping: ClassVar[Mapping[str, float]] = {"xtol": 1e-4, "ftol": 1e-4}
    takes_constraints = is_trust_region = False

    direc: Any = option(None, _DIRECTIONS)  # noqa: RUF009

    def check_size(self, n: int) -> None:
        if self.direc is not None and len(self.direc) != n:
            raise ValueError(f"direc has {len(self.direc)} directions, for {n} variables.")

    def usual_calls(self, n: int) -> int:
        return 1000 * n

    def scipy_options(
        self, free: Any, xtol: float, ftol: float, maxiter: int, maxfev: int
    ) -> Mapping[str, Any]:
        direc = None if self.direc is None else np.array(self.direc)[np.ix_(free, free)]
        return {"direc": direc, "xtol": xtol, "ftol": ftol, "maxiter": maxiter, "maxfev": maxfev}
