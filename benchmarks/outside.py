"""Problems that others collected: optimagic's Moré-Wild set and CUTEst, from optiprofiler."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from talweg.native.kernel import Floats

GROUPS = ("more-wild", "unconstrained", "bounded", "hock-schittkowski")
MAX_VARIABLES = 50


@dataclass(frozen=True)
class Outside:
    """A problem in the terms of SciPy's `minimize`. Only a referee may use `gradient`."""

    name: str
    fun: Callable[[Floats], float]
    x0: Floats
    bounds: list[tuple[float, float]] | None = None
    constraints: Sequence[dict[str, Any]] = ()
    gradient: Callable[[Floats], Floats] | None = None

    def violation(self, x: Floats) -> float:
        """Return by how much x breaks the constraint that it breaks most."""
        excess = [0.0]
        for constraint in self.constraints:
            values = constraint["fun"](x)
            excess.append(np.max(np.abs(values) if constraint["type"] == "eq" else -values))
        return float(np.max(excess))


def names(group: str) -> list[str]:
    """Return the names of the problems in one of the `GROUPS`."""
    if group == "more-wild":
        return list(_more_wild())
    return [row["problem_name"] for row in _cutest_index() if _group_of(row) == group]


def load(group: str, name: str) -> Outside:
    return _load_more_wild(name) if group == "more-wild" else _load_cutest(name)


def _more_wild() -> dict[str, dict[str, Any]]:
    from optimagic.benchmarking.more_wild import MORE_WILD_PROBLEMS

    return MORE_WILD_PROBLEMS


def _load_more_wild(name: str) -> Outside:
    entry = _more_wild()[name]
    residuals = entry["fun"]
    return Outside(name, lambda x: np.sum(residuals(x) ** 2), np.array(entry["start_x"], float))


@cache
def _cutest_index() -> list[dict[str, str]]:
    index = files("optiprofiler.problem_libs.s2mpj") / "probinfo_python.csv"
    return list(csv.DictReader(index.read_text("utf-8").splitlines()))


def _group_of(row: dict[str, str]) -> str | None:
    if not row["dim"].isdigit() or int(row["dim"]) > MAX_VARIABLES or row["isfeasibility"] != "0":
        return None
    if row["ptype"] in ("u", "b"):
        return "unconstrained" if row["ptype"] == "u" else "bounded"
    return "hock-schittkowski" if re.match(r"HS\d", row["problem_name"]) else None


def _load_cutest(name: str) -> Outside:
    from optiprofiler.problem_libs.s2mpj import s2mpj_tools

    problem = s2mpj_tools.s2mpj_load(name)
    source = getattr(s2mpj_tools._import_native_problem(name), name)()
    x0 = np.clip(problem.x0, problem.xl, problem.xu)
    fun = quick_objective(source)
    if not np.isclose(fun(x0), problem.fun(x0), rtol=1e-9, atol=0, equal_nan=True):
        fun = problem.fun
    has_bounds = np.isfinite([problem.xl, problem.xu]).any()
    bounds = list(zip(problem.xl, problem.xu)) if has_bounds else None
    return Outside(name, fun, x0, bounds, list(_constraints(problem)), problem.grad)


def _constraints(problem: Any) -> Iterator[dict[str, Any]]:
    if problem.m_linear_ub:
        yield {"type": "ineq", "fun": lambda x: problem.bub - problem.aub @ x}
    if problem.m_linear_eq:
        yield {"type": "eq", "fun": lambda x: problem.aeq @ x - problem.beq}
    if problem.m_nonlinear_ub:
        yield {"type": "ineq", "fun": lambda x: -problem.cub(x)}
    if problem.m_nonlinear_eq:
        yield {"type": "eq", "fun": problem.ceq}


def quick_objective(source: Any) -> Callable[[Floats], float]:
    """Return the objective of an S2MPJ problem, with its structure looked up only once.

    It is a quadratic form plus scaled groups, each a function of a linear term and a weighted sum
    of elements. S2MPJ slices a sparse matrix and calls `eval` for each, at many times the cost.
    """

    def entry(table: str, index: int, default: Any) -> Any:
        entries = getattr(source, table, ())
        return default if index >= len(entries) or entries[index] is None else entries[index]

    source.getglobs()
    indices = [int(index) for index in getattr(source, "objgrps", ())]
    linear = np.zeros((len(indices), source.n))
    groups = []
    for row, index in enumerate(indices):
        if hasattr(source, "A") and index < source.A.shape[0]:
            linear[row, : source.A.shape[1]] = source.A[index].toarray()
        elements = [
            (getattr(source, source.elftype[e]), np.array(source.elvar[e], dtype=int), e)
            for e in map(int, entry("grelt", index, ()))
        ]
        weights = entry("grelw", index, np.ones(len(elements)))
        outer = getattr(source, entry("grftype", index, "TRIVIAL"), None)
        scale = np.ravel(entry("gscale", index, 1.0))[0]
        groups.append((index, list(zip(weights, elements)), outer, scale if scale else 1.0))
    constants = np.array([np.ravel(entry("gconst", index, 0.0))[0] for index in indices])
    quadratic = source.H.toarray() if hasattr(source, "H") else None

    def objective(x: Floats) -> float:
        column = x.reshape(-1, 1)
        total = 0.0 if quadratic is None else x @ quadratic @ x / 2
        try:
            for inner, (index, elements, outer, scale) in zip(linear @ x - constants, groups):
                for weight, (element, variables, e) in elements:
                    inner = inner + weight * element(source, 1, column[variables], e)
                total = total + (inner if outer is None else outer(source, 1, inner, index)) / scale
        except (ArithmeticError, ValueError):  # S2MPJ's loader returns NaN for these too.
            return np.nan
        return np.ravel(total)[0]

    return objective
