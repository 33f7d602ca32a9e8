"""Talweg minimises the NumPy function that you already have."""

from talweg.errors import DomainError, TraceError
from talweg.methods.adadelta import AdaDelta
from talweg.methods.adagrad import Adagrad
from talweg.methods.adam import Adam, AdamW
from talweg.methods.bfgs import BFGS
from talweg.methods.conjugate_gradients import CG
from talweg.methods.damped_newton import LevenbergMarquardt
from talweg.methods.gradient_descent import GradientDescent
from talweg.methods.history import History
from talweg.methods.lbfgs import LBFGS
from talweg.methods.method import Method
from talweg.methods.momentum import Momentum, Nesterov
from talweg.methods.nelder_mead import NelderMead
from talweg.methods.nes import NES
from talweg.methods.newton import Newton
from talweg.methods.own_rule import UpdateRule
from talweg.methods.rmsprop import RMSprop
from talweg.problem.evaluator import Derivatives
from talweg.solve import scipy_method  # noqa: F401 (lets SciPy call our methods)
from talweg.solve.minimize import maximize, minimize
from talweg.solve.problem import Problem
from talweg.solve.result import Result
from talweg.verdict.verdict import Verdict

__version__ = "0.1.0"

__all__ = [
    "BFGS",
    "CG",
    "LBFGS",
    "NES",
    "AdaDelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Derivatives",
    "DomainError",
    "GradientDescent",
    "History",
    "LevenbergMarquardt",
    "Method",
    "Momentum",
    "NelderMead",
    "Nesterov",
    "Newton",
    "Problem",
    "RMSprop",
    "Result",
    "TraceError",
    "UpdateRule",
    "Verdict",
    "maximize",
    "minimize",
]
