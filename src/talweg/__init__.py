"""Talweg minimises the NumPy function that you already have."""

from talweg.errors import DomainError, TraceError
from talweg.methods.bfgs import BFGS
from talweg.problem.evaluator import Derivatives
from talweg.solve.minimize import minimize
from talweg.solve.result import Result
from talweg.verdict.verdict import Verdict

__all__ = ["BFGS", "Derivatives", "DomainError", "Result", "TraceError", "Verdict", "minimize"]
