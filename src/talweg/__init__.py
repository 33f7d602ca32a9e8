"""Talweg minimises the NumPy function that you already have."""

from talweg.errors import DomainError, TraceError
from talweg.methods.bfgs import BFGS
from talweg.methods.lbfgs import LBFGS
from talweg.problem.evaluator import Derivatives
from talweg.solve import scipy_method  # noqa: F401 (lets SciPy call our methods)
from talweg.solve.minimize import maximize, minimize
from talweg.solve.problem import Problem
from talweg.solve.result import Result
from talweg.verdict.verdict import Verdict

__all__ = [
    "BFGS",
    "LBFGS",
    "Derivatives",
    "DomainError",
    "Problem",
    "Result",
    "TraceError",
    "Verdict",
    "maximize",
    "minimize",
]
