"""Talweg minimises the NumPy function that you already have."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

# Each name is imported when it is first used, so that a solve loads only what it needs.
# Type checkers read the first list, and Python the second.
if TYPE_CHECKING:
    from talweg.errors import DomainError as DomainError
    from talweg.errors import TraceError as TraceError
    from talweg.fitting.curves import curve_fit as curve_fit
    from talweg.fitting.curves import fit as fit
    from talweg.fitting.least_squares import least_squares as least_squares
    from talweg.fitting.result import Fit as Fit
    from talweg.lab.basins import Basins as Basins
    from talweg.lab.basins import basins as basins
    from talweg.lab.compare import compare as compare
    from talweg.lab.comparison import Comparison as Comparison
    from talweg.lab.learning import compare_training as compare_training
    from talweg.lab.sweep import Sweep as Sweep
    from talweg.lab.sweep import sweep as sweep
    from talweg.lab.tournament import Tournament as Tournament
    from talweg.learn.completion.complete import complete_matrix as complete_matrix
    from talweg.learn.completion.result import Completion as Completion
    from talweg.learn.result import Training as Training
    from talweg.learn.train import train as train
    from talweg.many.fit import fit_many as fit_many
    from talweg.many.minimize import minimize_many as minimize_many
    from talweg.many.multistart import multistart as multistart
    from talweg.many.result import BatchResult as BatchResult
    from talweg.many.rows import Each as Each
    from talweg.methods.adadelta import AdaDelta as AdaDelta
    from talweg.methods.adagrad import Adagrad as Adagrad
    from talweg.methods.adam import Adam as Adam
    from talweg.methods.adam import AdamW as AdamW
    from talweg.methods.bfgs import BFGS as BFGS
    from talweg.methods.conjugate_gradients import CG as CG
    from talweg.methods.damped_newton import LevenbergMarquardt as LevenbergMarquardt
    from talweg.methods.gradient_descent import GradientDescent as GradientDescent
    from talweg.methods.history import History as History
    from talweg.methods.lbfgs import LBFGS as LBFGS
    from talweg.methods.method import Method as Method
    from talweg.methods.momentum import Momentum as Momentum
    from talweg.methods.momentum import Nesterov as Nesterov
    from talweg.methods.nelder_mead import NelderMead as NelderMead
    from talweg.methods.nes import NES as NES
    from talweg.methods.newton import Newton as Newton
    from talweg.methods.own_rule import UpdateRule as UpdateRule
    from talweg.methods.rmsprop import RMSprop as RMSprop
    from talweg.methods.sqp import SQP as SQP
    from talweg.problem.evaluator import Derivatives as Derivatives
    from talweg.solve.diagnose import diagnose as diagnose
    from talweg.solve.minimize import maximize as maximize
    from talweg.solve.minimize import minimize as minimize
    from talweg.solve.problem import Problem as Problem
    from talweg.solve.result import Result as Result
    from talweg.verdict.verdict import Verdict as Verdict

_HOMES = {
    "DomainError": "errors",
    "TraceError": "errors",
    "curve_fit": "fitting.curves",
    "fit": "fitting.curves",
    "least_squares": "fitting.least_squares",
    "Fit": "fitting.result",
    "compare_training": "lab.learning",
    "complete_matrix": "learn.completion.complete",
    "Completion": "learn.completion.result",
    "train": "learn.train",
    "Training": "learn.result",
    "basins": "lab.basins",
    "Basins": "lab.basins",
    "compare": "lab.compare",
    "Comparison": "lab.comparison",
    "sweep": "lab.sweep",
    "Sweep": "lab.sweep",
    "Tournament": "lab.tournament",
    "minimize_many": "many.minimize",
    "multistart": "many.multistart",
    "fit_many": "many.fit",
    "BatchResult": "many.result",
    "Each": "many.rows",
    "AdaDelta": "methods.adadelta",
    "Adagrad": "methods.adagrad",
    "Adam": "methods.adam",
    "AdamW": "methods.adam",
    "BFGS": "methods.bfgs",
    "CG": "methods.conjugate_gradients",
    "LevenbergMarquardt": "methods.damped_newton",
    "GradientDescent": "methods.gradient_descent",
    "History": "methods.history",
    "LBFGS": "methods.lbfgs",
    "Method": "methods.method",
    "Momentum": "methods.momentum",
    "Nesterov": "methods.momentum",
    "NelderMead": "methods.nelder_mead",
    "NES": "methods.nes",
    "Newton": "methods.newton",
    "UpdateRule": "methods.own_rule",
    "RMSprop": "methods.rmsprop",
    "SQP": "methods.sqp",
    "Derivatives": "problem.evaluator",
    "diagnose": "solve.diagnose",
    "maximize": "solve.minimize",
    "minimize": "solve.minimize",
    "Problem": "solve.problem",
    "Result": "solve.result",
    "Verdict": "verdict.verdict",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'talweg' has no attribute {name!r}")
    found = globals()[name] = getattr(import_module(f"talweg.{_HOMES[name]}"), name)
    return found


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
