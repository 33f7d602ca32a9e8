"""Tells from a traceback whether an error is the user's function's or Talweg's own."""

from itertools import pairwise
from traceback import walk_tb

from talweg.problem import evaluator, parameters
from talweg.problem.blackbox import calls, squares
from talweg.problem.blackbox.calls import BlackBox
from talweg.problem.function import as_number

_GATES = frozenset(
    gate.__code__ for gate in (BlackBox._returned, BlackBox._ask, as_number, calls._as_vector)
)
"""The code that calls the user's function or a derivative, or reads what the function returned."""
_BOOKKEEPING = frozenset(module.__name__ for module in (evaluator, parameters, squares))
"""The modules that it calls beforehand, to count the call and to build its argument."""


def is_from_user(error: Exception) -> bool:
    """Whether an evaluator's call of the user's function raised `error`, or returned no number."""
    frames = [frame for frame, _ in walk_tb(error.__traceback__)]
    for frame, called in pairwise(frames):
        if frame.f_code in _GATES:
            return called.f_globals.get("__name__") not in _BOOKKEEPING
    return frames[-1].f_code in _GATES
