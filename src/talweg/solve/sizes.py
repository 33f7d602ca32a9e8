"""The thresholds of problem size that choose the methods and the budget of the tests.

Sizes are numbers of variables unless they say otherwise. They decide what runs and what it may
cost, never what counts as a minimum.
"""

import math
import sys
from functools import lru_cache
from typing import Any, NamedTuple

from talweg.methods.least_squares.gauss_newton import GaussNewton
from talweg.methods.method import Method
from talweg.methods.quasi_newton.bfgs import BFGS
from talweg.methods.quasi_newton.lbfgs import LBFGS
from talweg.problem.evaluator import Derivatives, Evaluator
from talweg.verdict.local_problem import Effort

# Methods
MAX_BFGS = 100  # Beyond, its matrix costs more than the steps that it saves.
MAX_NOISY = 500  # Beyond, the O(n³) of each step of the noisy BFGS outweighs its n calls.
MANY_RESIDUALS = 1000  # From so many, Gauss-Newton steps pay for their program at once.
MAX_PLAIN_KINKS = 30  # Beyond, traced kinks are smoothed, as Shor's method takes O(n³) in all.
SPARSE_WORK = 20  # Operations for each variable, below which a gradient holds no dense product.
MAX_PLAIN_SQUARES = 200  # Beyond, sparse steps or L-BFGS are tried before dense Gauss-Newton steps.
EASY_SQP = 400  # Up to this, SQP is the first choice for few constraints.
MAX_SQP = 2000  # Beyond, its O(n³) steps cost too much, and it runs only if it is named.
MANY_CONSTRAINTS = 15  # From so many, on twice as many variables, interior-point steps beat SQP.
FEW_KINKED = 30  # Up to this, SQP is tried first in case no kink lies at the minimum.
MAX_RESTORED = 200  # Up to this, feasibility restoration tries several starts.
MAX_NATIVE = 400  # For a batch in machine code, where each thread holds a dense Hessian.

# Tests
ALWAYS_DENSE = 20  # Up to this, the whole Hessian costs no more calls than Lanczos does.
MAX_DENSE = {  # Up to these, doubt is settled by the whole Hessian.
    Derivatives.EXACT: 400,
    Derivatives.DIFFERENCES: 200,  # Each product costs n calls, so Lanczos saves less.
    Derivatives.GIVEN: MAX_BFGS,
}
MAX_SHOR = 2000  # Its matrix then takes 32 MB.
NEGLIGIBLE_WORK = 2e6  # Operations, about a millisecond, for which the whole Hessian is taken.
AMPLE_WORK = 1e9  # Operations that Lanczos, or Shor's method, may spend if it has not converged.

# Results
MAX_INVERTED = 1000  # Beyond, `hess_inv` is an operator, unless the method kept a matrix too.
QUICK_WORK = 1e8  # Operations that `hess_inv` may take when a result is pickled or made a dict.

# Steps
STEPS_PER_VARIABLE = 200  # Of one run on a black box, before the tests look for a lower point.
STAGES = 5  # How many such runs a solve may take, unless `maxiter` is given.
SQUARES_STEPS = 1000  # If Gauss-Newton needs more, the residuals are too large for it.
PROFILE_STEPS = 200  # At one point of a profile, which starts close to its minimum.
LEAST_PRODUCTS = 10  # For Lanczos, however short the run was.
MAX_ROUNDS = 100  # Restarts from a lower point.

UNLIMITED = 2**52
SQUARES = GaussNewton()
FACTORISE_ONLY = GaussNewton(fall=sys.float_info.max)
"""Gives the factorised Jacobian at a point, for a covariance matrix, without leaving that point.

Gauss-Newton stops once the predicted relative reduction is below `fall`. So this one stops at once,
after its first factorisation."""
_BFGS, _LBFGS = BFGS(), LBFGS()


class Attempt(NamedTuple):
    """A method to run from the start, with its iteration limit."""

    method: Method
    steps: int


def default_method(n: int) -> BFGS | LBFGS:
    return _BFGS if n <= MAX_BFGS else _LBFGS


def general_attempt(n: int, is_traced: bool) -> Attempt:
    """Return the run that suits any function, and serves to restart from any lower point."""
    return Attempt(default_method(n), UNLIMITED if is_traced else STEPS_PER_VARIABLE * max(n, 3))


@lru_cache(maxsize=256)
def attempts(n: int, residuals: int, is_traced: bool) -> tuple[Attempt, ...]:
    """Return the runs to try in turn, until one ends at a strict minimum."""
    if residuals <= 2 * n:
        return (general_attempt(n, is_traced),)
    first = Attempt(_BFGS, 40 + 5 * n)  # About what it takes on a problem that suits it.
    return (first,) * (residuals < MANY_RESIDUALS) + squares_attempts(SQUARES)


@lru_cache(maxsize=64)
def squares_attempts(method: GaussNewton) -> tuple[Attempt, ...]:
    """Return three variants of Gauss-Newton to try in turn, each from the start."""
    others: list[dict[str, Any]] = [
        {},  # As it was given.
        {"patience": 0},  # With variable projection from the first step.
        {"radius": 0.01, "patience": 100},  # With a small trust region, and projection only late.
    ]
    return tuple(Attempt(GaussNewton(**method.options | o), SQUARES_STEPS) for o in others)


def suits_interior_point(n: int, m: int) -> bool:
    """Whether it beats SQP on n variables and m constraints, given exact derivatives."""
    return n > EASY_SQP or (m >= MANY_CONSTRAINTS and n >= 2 * MANY_CONSTRAINTS)


def suits_lagrangian(n: int, m: int, work: float) -> bool:
    """Whether few constraints bind an objective of so much `work` that its Hessian is dense."""
    return n > EASY_SQP and m < MANY_CONSTRAINTS and n * n / 10 < work < math.inf


def patience_with_sqp(n: int, has_kinks: bool) -> int:
    """Return the steps after which SQP gives way to it. At a kink, SQP would never converge."""
    return 40 if has_kinks else 100 + 2 * n  # About twice what BFGS takes to learn a Hessian.


def is_always_dense(n: int, work: float) -> bool:
    """Whether the whole Hessian is measured at once, if a gradient takes so many operations."""
    return n <= ALWAYS_DENSE or 2 * n * work + n**3 <= NEGLIGIBLE_WORK


def profile_method(n: int, is_squares: bool) -> Method:
    return SQUARES if is_squares and n <= MAX_BFGS else default_method(n)


def kink_steps(n: int, work: float) -> int:
    """Return the steps of Shor's method. It gains a digit in about n, so this allows for 32."""
    if n > MAX_SHOR:
        return 0
    affordable = int(AMPLE_WORK / (3 * n * n + work))
    return max(min(PROFILE_STEPS + 32 * n, affordable), PROFILE_STEPS // 2)


def effort_for(evaluator: Evaluator, n: int, is_asked: bool) -> Effort:
    """Return what the tests may cost: as much again as the run, or more if that is slight.

    If the verdict `is_asked` for by itself, as by `diagnose`, there was no run.
    """
    by_values = evaluator.derivatives is Derivatives.DIFFERENCES
    values, gradients, _ = evaluator.counts()
    may_be_dense = n <= MAX_DENSE[evaluator.derivatives]
    # A call of a black box is taken to cost what the quickest do, some microseconds.
    work = evaluator.work if evaluator.objective.traced else 1e4 * (2 * n if by_values else 1)
    if is_asked and evaluator.objective.traced:  # Lanczos would be allowed as many gradients.
        may_be_dense |= 2 * n * work + n**3 <= AMPLE_WORK
    products = max(gradients, values // (2 * n), LEAST_PRODUCTS)
    if is_asked or evaluator.objective.traced:
        products = max(products, min(int(AMPLE_WORK / 10 / (work + 10 * n)), 2 * n))
    if is_always_dense(n, evaluator.work) or (is_asked and may_be_dense):
        products = 0
    method = profile_method(n, evaluator.residual_count > 2 * n or hasattr(evaluator, "residuals"))
    steps = PROFILE_STEPS if may_be_dense else min(2 * products, PROFILE_STEPS)
    return Effort(products, may_be_dense, method, steps, kink_steps(n, work))
