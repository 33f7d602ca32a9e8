"""The profile deviance: how much worse the best fit gets while some parameters are held."""

import math
from collections.abc import Callable
from ctypes import addressof
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from talweg.errors import DomainError
from talweg.inference.quick_limits import ROWS, quick_limits
from talweg.methods.method import Method
from talweg.methods.run import Run, Tolerances
from talweg.methods.search import Stop
from talweg.native.kernel import Floats
from talweg.problem.bounds import Box
from talweg.problem.budget import Budget
from talweg.problem.evaluator import Evaluator
from talweg.solve import sizes
from talweg.solve.assessment import quick_minimum
from talweg.solve.minimize import solve_function
from talweg.solve.result import Result
from talweg.solve.settings import Settings, read_settings
from talweg.verdict.finding import UNJUDGED
from talweg.verdict.thresholds import SIGNIFICANT
from talweg.verdict.verdict import Verdict

_LOWER = 1e-3
"""A deviance below minus this shows a better fit. Less would move no limit by 0.02%."""
_DEFAULT, _QUIET = read_settings(None, None, None), Settings(progress=False)
_QUICKLY = Tolerances(maxiter=sizes.PROFILE_STEPS)


class Refitter(NamedTuple):
    """The function that a fit has minimised, with a box that may be written to.

    `solve` is the fit's whole strategy, and `method` the one that usually suffices.
    """

    evaluator: Evaluator
    solve: Callable[[Floats], Result]
    method: Method
    settings: Settings


class Slice(NamedTuple):
    """The best point with some parameters held, and the root of its deviance: NaN if undefined."""

    p: Floats
    root: float


class BetterFit(Exception):
    """A profile has met the point p, which is lower than the fit."""

    def __init__(self, p: Floats) -> None:
        self.p = p


class Unfinished(Exception):
    """A limit of the user's has ended a search, whose value therefore says nothing."""


def quiet(settings: Settings) -> Settings:
    """Return the settings for the searches of a profile, which keep a fit's limits."""
    if settings is _DEFAULT:
        return _QUIET
    return replace(settings, progress=False, record=False, f_target=None)


def writable_box(box: Box | None, n: int) -> Box:
    return Box(*map(np.copy, box)) if box else Box(np.full(n, -math.inf), np.full(n, math.inf))


class Deviance:
    """The rise of the objective above the fit p, over `scale`. It is chi-square distributed.

    Each slice is first sought by one run of a method, which starts from the fit's `covariance`.
    """

    def __init__(self, refitter: Refitter, p: Floats, covariance: Floats, scale: float) -> None:
        self._refitter, self._evaluator, self._scale = refitter, refitter.evaluator, scale
        self.best, self.covariance = Slice(p, 0.0), covariance
        self._box = refitter.evaluator.function.box or writable_box(None, len(p))
        self.limits = writable_box(self._box, len(p))
        self._evaluator.begin(Budget(math.inf, math.inf, progress=False))
        self.least, self.noise = self._evaluator.value(p), 0.0
        self.is_traced = bool(self._evaluator.objective.traced)
        self._may_be_quick = self.is_traced and not self._evaluator.has_kinks
        self._inverses: dict[tuple[int, ...], Floats | None] = {}
        self._unconfirmed: Run | None = None
        # Gauss-Newton steps on a traced model are as quick, and need no further program.
        has_squares = self.is_traced and not hasattr(refitter.method, "prime")
        self._suits_quasi_newton = not has_squares and math.isfinite(covariance.sum())

    def at(self, p: Floats) -> float:
        """Return the deviance at a point, without any search."""
        with self._evaluator.probing():
            return (self._evaluator.value(p) - self.least) / self._scale

    def inside(self, p: Floats) -> Floats:
        return np.minimum(np.maximum(p, self.limits.lower), self.limits.upper)

    def quick_limits(self, j: int, target: float) -> list[float]:
        """Return where the root of the deviance is `target`, or NaN for a side that needs care."""
        p, C = self.best.p, self.covariance
        if not (self._suits_quasi_newton and C.item(j, j) > 0) or self.noise:
            return [math.nan, math.nan]
        given = np.array([self.least, self._scale * target**2, 0.0, 0.0])
        work, objective = np.empty(len(p) * (len(p) + ROWS)), self._evaluator.objective
        quick_limits(addressof(objective), p, C.ravel() / (2 * self._scale), given, work, j)
        return given.tolist()[2:]

    def holding(self, held: tuple[int, ...], p: Floats, is_careful: bool) -> Slice:
        """Return the slice at which these parameters stay as they are in the start p."""
        (lower, upper), self._unconfirmed = self._box, None
        for j in held:
            lower[j] = upper[j] = p[j]
        try:
            run = self._run(held, p) if self._may_be_quick and not is_careful else None
            if run is None:
                return self._solved(lambda: self._refitter.solve(p))
            self._unconfirmed = run
            return self._slice(run.x, run.value)
        finally:
            for j in held:
                lower[j], upper[j] = self.limits.lower[j], self.limits.upper[j]

    def constrained(self, function: Callable[[Floats], Any], value: float, p: Floats) -> Slice:
        """Return the slice at which a function of the parameters has this value."""
        row = {"type": "eq", "fun": lambda q: function(q) - value}
        objective, settings = self._evaluator.function, self._refitter.settings
        self._unconfirmed = None
        return self._solved(lambda: solve_function(objective, p, row, settings, None))

    def forget(self) -> None:
        """Leave no slice to confirm."""
        self._unconfirmed = None

    def confirm(self, held: tuple[int, ...]) -> bool:
        """Whether the last slice passes the tests of a minimum, which a quick run has skipped."""
        if (run := self._unconfirmed) is None:
            return True
        (lower, upper), evaluator = self._box, self._evaluator
        if not (evaluator.is_branchless or evaluator.confirm(run.x, run.value)):
            return False
        lower[list(held)] = upper[list(held)] = run.x[list(held)]
        try:
            return quick_minimum(evaluator, run, self.best.p, run.stop, False) is not None
        finally:
            lower[:], upper[:] = self.limits

    def _run(self, held: tuple[int, ...], p: Floats) -> Run | None:
        method = self._refitter.method
        run = Run(method, p, _QUICKLY)
        if hasattr(method, "prime") and (inverse := self._inverse_hessian(held)) is not None:
            method.prime(run.state, len(p), inverse)
        with np.errstate(all="ignore"):
            run.advance(self._evaluator)
        return run if run.stop in (Stop.ROUNDING, Stop.GRADIENT) else None

    def _inverse_hessian(self, held: tuple[int, ...]) -> Floats | None:
        """Return that among the other parameters, which is their conditional covariance."""
        if held not in self._inverses:
            C = self.covariance / (2 * self._scale)
            is_usable = len(C) <= sizes.MAX_BFGS and np.isfinite(C).all()
            for j in held if is_usable else ():
                variance = C[j, j] or 1.0
                C = C - np.outer(C[j], C[j] / variance)
                C[j] = C[:, j] = 0.0
                C[j, j] = variance
            is_fixed = self.limits.lower == self.limits.upper
            C[is_fixed, is_fixed] = 1.0
            self._inverses[held] = C if is_usable and (C.diagonal() > 0).all() else None
        return self._inverses[held]

    def _solved(self, solve: Callable[[], Result]) -> Slice:
        try:
            with np.errstate(all="ignore"):
                result = solve()
        except DomainError:
            return Slice(self.best.p, math.nan)
        finally:
            self._evaluator.begin(Budget(math.inf, math.inf, progress=False))
        if result.verdict in UNJUDGED:
            raise Unfinished
        if result.verdict is Verdict.INFEASIBLE:
            return Slice(self.best.p, math.nan)
        if result.finding.is_noisy:
            self.noise = max(self.noise, result.finding.noise / self._scale)
        return self._slice(result.run.x, result.run.value)

    def _slice(self, p: Floats, value: float) -> Slice:
        deviance = (value - self.least) / self._scale
        rounding = 1e-12 * abs(self.least) / self._scale
        if deviance < -(_LOWER + rounding + SIGNIFICANT * self.noise):
            raise BetterFit(p.copy())
        return Slice(p, math.sqrt(max(deviance, 0.0)) if deviance == deviance else math.nan)
