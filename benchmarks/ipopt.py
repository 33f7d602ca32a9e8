"""Hands a program that is written in NumPy to CasADi, and solves it by Ipopt with MUMPS."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import casadi
import numpy as np

from benchmarks.harness import once
from benchmarks.programs import Program

_OPTIONS = {"print_level": 0, "sb": "yes", "bound_relax_factor": 0}
"""Relaxed bounds would let it end below the true minimum."""


class Symbol:
    """A CasADi scalar that NumPy keeps as an element of an array."""

    def __init__(self, inner: Any) -> None:
        self.inner = inner


def _forward(name: str) -> Callable[..., Any]:
    def method(self: Symbol, *others: Any) -> Any:
        if others and isinstance(others[0], np.ndarray):
            return NotImplemented
        operands = (o.inner if isinstance(o, Symbol) else float(o) for o in others)
        return Symbol(getattr(self.inner, name)(*operands))

    return method


for _name in "add radd sub rsub mul rmul truediv rtruediv pow neg".split():
    setattr(Symbol, f"__{_name}__", _forward(f"__{_name}__"))
for _name in "sin cos exp sqrt log".split():
    setattr(Symbol, _name, _forward(_name))


class Outcome(NamedTuple):
    """The value, which is NaN after a failure, and the seconds for building and for solving."""

    value: float
    building: float
    solving: float
    steps: int


def by_ipopt(program: Program) -> Outcome:
    """Solve once, and again for the best of three times where that is quick."""
    made: dict[str, Any] = {}

    def build() -> None:
        symbols = casadi.SX.sym("x", len(program.x0))
        x = np.array([Symbol(symbol) for symbol in casadi.vertsplit(symbols)], dtype=object)
        equal, unequal = (
            fun(x) if fun else () for fun in (program.equalities, program.inequalities)
        )
        rows = casadi.vertcat(*(getattr(row, "inner", row) for row in (*equal, *unequal)))
        nlp = {"x": symbols, "f": program.fun(x).inner, "g": rows}
        made["solver"] = casadi.nlpsol(
            "solver", "ipopt", nlp, {"print_time": False, "ipopt": _OPTIONS}
        )
        made["tops"] = np.repeat([0.0, math.inf], [len(equal), len(unequal)])

    def solve() -> None:
        bounds = {"lbx": program.lower, "ubx": program.upper, "lbg": 0, "ubg": made["tops"]}
        made["value"] = float(made["solver"](x0=program.x0, **bounds)["f"])

    building, solving = once(build), once(solve)
    if solving < 0.3:
        solving = min(solving, once(solve), once(solve))
    stats = made["solver"].stats()
    value = made["value"] if stats["success"] else math.nan
    return Outcome(value, building, solving, stats["iter_count"])
