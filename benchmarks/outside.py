"""Problems that others collected: optimagic's Moré-Wild set and CUTEst, from optiprofiler."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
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
    """A problem in the terms of SciPy's `minimize`."""

    name: str
    fun: Callable[[Floats], float]
    x0: Floats
    bounds: list[tuple[float, float]] | None = None
    constraints: Sequence[dict[str, Any]] = ()

    def violation(self, x: Floats) -> float:
        """Return the largest constraint violation at x."""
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
    from optiprofiler.problem_libs.s2mpj.s2mpj_tools import _import_native_problem

    source = getattr(_import_native_problem(name), name)()
    lower, upper = _limits(source.xlower, source.xupper)
    x0 = np.clip(np.ravel(source.x0).astype(float), lower, upper)
    bounds = list(zip(lower, upper)) if np.isfinite([lower, upper]).any() else None
    terms = _groups(source, getattr(source, "objgrps", ()))
    quadratic = source.H.toarray() if hasattr(source, "H") else None

    def fun(x: Floats) -> float:
        return sum(terms(x)) + (0.0 if quadratic is None else x @ quadratic @ x / 2)

    np.testing.assert_allclose(fun(x0), source.fx(x0), rtol=1e-9, atol=1e-12)
    constraints = list(_constraints(source, x0)) if getattr(source, "m", 0) else []
    return Outside(name, fun, x0, bounds, constraints)


def _constraints(source: Any, x0: Floats) -> Iterator[dict[str, Any]]:
    lower, upper = _limits(source.clower, source.cupper)
    indices = np.asarray(source.congrps)
    np.testing.assert_allclose(_groups(source, indices)(x0), np.ravel(source.cx(x0)), 1e-9, 1e-9)

    def constraint(kind: str, rows: Any, sign: float, limits: Floats) -> dict[str, Any]:
        values = _groups(source, indices[rows])
        return {"type": kind, "fun": lambda x: sign * (np.array(values(x)) - limits[rows])}

    for kind, rows, sign, limits in (
        ("eq", lower == upper, 1, lower),
        ("ineq", (lower < upper) & np.isfinite(lower), 1, lower),
        ("ineq", (lower < upper) & np.isfinite(upper), -1, upper),
    ):
        if rows.any():
            yield constraint(kind, rows, sign, limits)


def _limits(lower: Any, upper: Any) -> Floats:
    """Return the two as rows, with infinity where S2MPJ writes 1e20."""
    limits = np.array([np.ravel(lower), np.ravel(upper)], dtype=float)
    return np.where(np.abs(limits) < 1e20, limits, np.copysign(np.inf, limits))


def _groups(source: Any, indices: Iterable[int]) -> Callable[[Floats], list[float]]:
    """Return a function for the values of some groups, with their structure looked up only once.

    A group is a scaled function of a linear term and a weighted sum of elements. S2MPJ slices a
    sparse matrix and calls `eval` for each, at many times the cost.
    """

    def entry(table: str, index: int, default: Any) -> Any:
        entries = getattr(source, table, ())
        return default if index >= len(entries) or entries[index] is None else entries[index]

    source.getglobs()
    indices = [int(index) for index in indices]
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

    def values(x: Floats) -> list[float]:
        column, found = x.reshape(-1, 1), []
        try:
            for inner, (index, elements, outer, scale) in zip(linear @ x - constants, groups):
                for weight, (element, variables, e) in elements:
                    inner = inner + weight * element(source, 1, column[variables], e)
                value = inner if outer is None else outer(source, 1, inner, index)
                found.append((value.item() if isinstance(value, np.ndarray) else value) / scale)
        except (ArithmeticError, ValueError):  # S2MPJ's loader returns NaN for these too.
            return [np.nan] * len(groups)
        return found

    return values
