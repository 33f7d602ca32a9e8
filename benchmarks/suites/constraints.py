"""Constrained problems, against SciPy's SLSQP."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.optimize

import talweg as tw
from benchmarks.harness import RACE, Table, race, seconds
from talweg.native.kernel import Floats

ACCURACY = 1e-8
ASSETS = 200


def small_problems() -> dict[str, dict[str, Any]]:
    def rosenbrock(x: Floats) -> Any:
        return (1 - x[0]) ** 2 + 100 * (x[1] - x[0] ** 2) ** 2

    return {
        "Rosenbrock in a disc": {
            "fun": rosenbrock,
            "x0": np.zeros(2),
            "constraints": {"type": "ineq", "fun": lambda x: 1 - x[0] ** 2 - x[1] ** 2},
        },
        "A quadratic in a polygon": {
            "fun": lambda x: (x[0] - 1) ** 2 + (x[1] - 2.5) ** 2,
            "x0": np.array([2.0, 0.0]),
            "bounds": [(0, None)] * 2,
            "constraints": [
                {"type": "ineq", "fun": lambda x: x[0] - 2 * x[1] + 2},
                {"type": "ineq", "fun": lambda x: -x[0] - 2 * x[1] + 6},
                {"type": "ineq", "fun": lambda x: -x[0] + 2 * x[1] + 2},
            ],
        },
        "Hock-Schittkowski 71": {
            "fun": lambda x: x[0] * x[3] * (x[0] + x[1] + x[2]) + x[2],
            "x0": np.array([1.0, 5.0, 5.0, 1.0]),
            "bounds": [(1, 5)] * 4,
            "constraints": [
                {"type": "ineq", "fun": lambda x: np.prod(x) - 25},
                {"type": "eq", "fun": lambda x: np.sum(x**2) - 40},
            ],
        },
        "Most entropy, 10 states": {
            "fun": lambda p: np.sum(p * np.log(p)),
            "x0": np.full(10, 0.1),
            "bounds": [(1e-9, 1)] * 10,
            "constraints": [
                {"type": "eq", "fun": lambda p: np.sum(p) - 1},
                {"type": "eq", "fun": lambda p: p @ np.arange(10.0) - 3},
            ],
        },
    }


def portfolio() -> tuple[dict[str, Any], dict[str, Any]]:
    """Return a mean-variance problem without derivatives, and with them."""
    rng = np.random.default_rng(0)
    loadings = 0.1 * rng.normal(size=(ASSETS, 10))
    covariance = loadings @ loadings.T + np.diag(rng.uniform(0.01, 0.09, ASSETS))
    returns = rng.normal(0.05, 0.03, ASSETS)
    budget = {"type": "eq", "fun": lambda w: np.sum(w) - 1}
    plain = {
        "fun": lambda w: w @ covariance @ w - 0.2 * (returns @ w),
        "x0": np.full(ASSETS, 1 / ASSETS),
        "bounds": [(0, 1)] * ASSETS,
        "constraints": budget,
    }
    derivatives = {
        "jac": lambda w: 2 * (covariance @ w) - 0.2 * returns,
        "constraints": budget | {"jac": lambda w: np.ones(ASSETS)},
    }
    return plain, plain | derivatives


def compare(work: str, ours: dict[str, Any], theirs: dict[str, Any], target: float) -> list[str]:
    """Time SLSQP at the loosest tolerance at which it comes within ACCURACY of our value."""
    result = tw.minimize(**ours)
    assert result.success and result["violation"] < 1e-12, result.message
    for ftol in 10.0 ** -np.arange(6, 16):
        settings = theirs | {"method": "SLSQP", "options": {"ftol": ftol, "maxiter": 1000}}
        peer = scipy.optimize.minimize(**settings)
        if abs(peer.fun - result.fun) <= ACCURACY * abs(result.fun):
            break
    else:
        raise AssertionError(f"{work}: SLSQP reaches {peer.fun}, and Talweg {result.fun}.")
    our_time = seconds(lambda: tw.minimize(**ours))
    return race(
        work, our_time, "SLSQP", seconds(lambda: scipy.optimize.minimize(**settings)), target
    )


def run() -> Iterator[Table]:
    rows = [compare(name, problem, problem, 10) for name, problem in small_problems().items()]
    plain, with_gradients = portfolio()
    rows.append(compare(f"{ASSETS} assets, traced", plain, with_gradients, 5))
    rows.append(compare(f"{ASSETS} assets, gradients given", with_gradients, with_gradients, 5))
    yield Table(
        "Constrained problems",
        "Whole calls of `minimize`, made again, with tracing and the verdict. SLSQP has "
        "the loosest "
        f"tolerance at which its value agrees to {ACCURACY:g}. It takes differences on the small "
        "problems, and is given gradients for the long-only portfolio with a budget.",
        RACE,
        rows,
    )
