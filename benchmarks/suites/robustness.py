"""How often the default fails, or claims a success that is none, on problems that others collected.

`python -m benchmarks.suites.robustness bounded --seconds 5` also lists each failure.
"""

import argparse
import math
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.optimize

import talweg as tw
from benchmarks import outside
from benchmarks.harness import Table
from benchmarks.outside import Outside
from talweg.native.kernel import Floats

ACCURACY = 1e-6
FEASIBLE = 1e-6
STRICTLY_FEASIBLE = 1e-9
"""What a value must meet to count against another, since breaking a constraint lowers it."""
SECONDS = 0.5
SOLVERS: dict[str, Callable[..., Any]] = {"Talweg": tw.minimize, "SciPy": scipy.optimize.minimize}


class OutOfTime(BaseException):
    """Ends a solve from inside its objective, in the same way for every solver."""


@dataclass(frozen=True)
class Outcome:
    value: float = math.inf  # Infinite if the point is not feasible.
    record: float = math.inf  # The same, if it is strictly feasible.
    success: bool = False
    x: Floats | None = None
    note: str = "out of time"


def attempt(solver: Callable[..., Any], problem: Outside, seconds: float, **more: Any) -> Outcome:
    """Return the outcome of one solve, or the best value seen if its time runs out."""
    deadline, lowest = time.process_time() + seconds, math.inf

    def fun(x: Floats) -> float:
        nonlocal lowest
        if time.process_time() > deadline:
            raise OutOfTime
        value = problem.fun(x)
        if not problem.constraints and value < lowest:
            lowest = value
        return value

    try:
        result = solver(
            fun, problem.x0, bounds=problem.bounds, constraints=problem.constraints, **more
        )
    except OutOfTime:
        return Outcome(lowest, lowest)
    value = problem.fun(result.x)
    violation = math.inf if math.isnan(value) else problem.violation(result.x)
    value, record = (value if violation <= v else math.inf for v in (FEASIBLE, STRICTLY_FEASIBLE))
    return Outcome(value, record, bool(result.success), result.x, result.message)


def is_beaten(value: float, best: float) -> bool:
    return value - best > ACCURACY * max(abs(best), 1.0) or value == math.inf


def referee(problem: Outside, outcome: Outcome, seconds: float) -> float:
    """Return the value that a careful local search reaches from a claimed minimum.

    It is kept within a thousandth of each variable, so that it stays in the same basin.
    """
    assert outcome.x is not None
    x = outcome.x
    radius = 1e-3 * np.maximum(np.abs(x), 1e-2 * np.abs(x).max() + 1e-6)
    low, high = np.transpose(problem.bounds or [(-np.inf, np.inf)])
    near = list(zip(np.maximum(x - radius, low), np.minimum(x + radius, high)))
    local = replace(problem, x0=x, bounds=near)
    how = {"method": "L-BFGS-B", "options": {"ftol": 0, "gtol": 0, "maxiter": 30}}
    if problem.constraints:
        how = {"method": "SLSQP", "options": {"ftol": 1e-14, "maxiter": 30}}
    found = attempt(scipy.optimize.minimize, local, seconds, jac="3-point", **how)
    return min(outcome.record, found.record)


def score(problem: Outside, seconds: float, verbose: bool) -> dict[str, tuple[bool, bool]]:
    """Return, for each solver, whether it left `problem` unsolved and whether falsely so."""
    outcomes = {name: attempt(solver, problem, seconds) for name, solver in SOLVERS.items()}
    nearby = {
        name: referee(problem, outcome, seconds) if outcome.success else outcome.record
        for name, outcome in outcomes.items()
    }
    best = min(nearby.values())
    if all(outcome.value == math.inf for outcome in outcomes.values()):
        return {}  # There is nothing to judge by.
    marks = {}
    for name, outcome in outcomes.items():
        is_false = outcome.success and is_beaten(outcome.value, nearby[name])
        marks[name] = (is_beaten(outcome.value, best), is_false)
        if verbose and name == "Talweg" and any(marks[name]):
            claim = "FALSE SUCCESS" if is_false else "unsolved"
            print(
                f"{problem.name}: {claim}, {outcome.value:.9g} > {best:.9g}. {outcome.note}",
                flush=True,
            )
    return marks


def run(
    groups: Sequence[str] = outside.GROUPS, seconds: float = SECONDS, verbose: bool = False
) -> Iterator[Table]:
    for constraints in ((), {"type": "ineq", "fun": lambda x: x[0]}):  # Compile off the clock.
        tw.minimize(lambda x: x @ x, [1, 2], constraints=constraints, options={"trace": False})
    rows = []
    for group in groups:
        names = outside.names(group)
        with warnings.catch_warnings(action="ignore"):
            problems = (outside.load(group, name) for name in names)
            scores = [score(problem, seconds, verbose) for problem in problems]
        marks = [mark for mark in scores if mark]
        ours, theirs = (np.sum([mark[name] for mark in marks], axis=0) for name in SOLVERS)
        is_met = 2 * ours[0] <= theirs[0] and ours[1] == 0
        counts = map(str, (ours[0], theirs[0], ours[1], theirs[1]))
        rows.append(
            [group, f"{len(marks)} of {len(scores)}", *counts, "met" if is_met else "**missed**"]
        )
    yield Table(
        "Robustness of the default",
        f"Black boxes of up to {outside.MAX_VARIABLES} variables, with default settings and "
        f"{seconds:g} s for each solve. A problem is unsolved if any solver finds a feasible value "
        f"lower by {ACCURACY:g} (relative, above 1). A success is false if SciPy's L-BFGS-B "
        "or SLSQP, at its tightest, finds such a value within 0.1% of the point. The target is at "
        "most half as many unsolved as SciPy, and no false success. Problems on which no solver "
        "reached a feasible point in time are left out.",
        ("Group", "Problems", "Unsolved", "By SciPy", "False successes", "By SciPy", "Target"),
        rows,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(outside.GROUPS)}")
    parser.add_argument("--seconds", type=float, default=SECONDS, help="the time for each solve")
    arguments = parser.parse_args()
    print(*run(arguments.groups or outside.GROUPS, arguments.seconds, verbose=True))
