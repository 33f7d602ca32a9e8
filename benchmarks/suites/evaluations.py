"""How many calls of a black box the quasi-Newton methods need, against SciPy's."""

import math
import warnings
from collections.abc import Callable, Iterator
from statistics import median
from typing import Any

import numpy as np
import scipy.optimize

import talweg as tw
from benchmarks.harness import Table
from benchmarks.problems import PROBLEMS, Standard
from talweg.native.kernel import Floats

ACCURACY = 1e-7


def calls_needed(minimize: Callable[..., Any], problem: Standard, **how: Any) -> float:
    """Return after how many calls the value is first within ACCURACY of the least, or infinity."""
    values = []

    def fun(x: Floats) -> Any:
        values.append(problem.fun(x))
        return values[-1]

    with warnings.catch_warnings(action="ignore"):
        minimize(fun, problem.x0, **how)
    gap = ACCURACY * min(values[0] - problem.least, 1.0) + 1e-11 * abs(problem.least)
    return next((k + 1 for k, value in enumerate(values) if value - problem.least <= gap), math.inf)


def run() -> Iterator[Table]:
    rows = []
    for method in ("BFGS", "L-BFGS-B"):
        for is_given in (False, True):
            counts = []
            for problem in PROBLEMS:
                jac = tw.Problem(problem.fun, problem.x0).gradient if is_given else None
                how = {"method": method, "jac": jac}
                ours = calls_needed(tw.minimize, problem, **how, options={"trace": False})
                counts.append(
                    (ours, calls_needed(scipy.optimize.minimize, problem, **how, tol=1e-14))
                )
            ratio = median(ours / theirs if ours < math.inf else ours for ours, theirs in counts)
            misses = np.isinf(counts).sum(axis=0)
            rows.append(
                [
                    method,
                    "given" if is_given else "differences",
                    f"{ratio:.2f}" + ("" if ratio <= 1 else " **missed**"),
                    *map(str, misses),
                ]
            )
    yield Table(
        "Evaluations on black boxes",
        f"Calls until the value is within {ACCURACY:g} of the minimum, on {len(PROBLEMS)} standard "
        "problems, with SciPy's tolerances out of the way. The target is a median ratio "
        "of at most 1.",
        ("Method", "Gradient", "Our calls / SciPy's", "Never reached", "By SciPy"),
        rows,
    )
