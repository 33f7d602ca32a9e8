"""Formulas in mathematical notation, parsed without `eval` into functions that can be traced."""

from talweg.trace.formula.binding import Formula, Relation, constraint_functions, objective_function
from talweg.trace.formula.program import FormulaFunction
from talweg.trace.formula.tokens import FormulaError

__all__ = [
    "Formula",
    "FormulaError",
    "FormulaFunction",
    "Relation",
    "constraint_functions",
    "objective_function",
]
