"""What eight workers gain on a black box that waits, and what `AskTell` costs."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

import talweg as tw
from benchmarks.harness import Table, duration, once, speed_up

VARIABLES, WORKERS, WAIT = 16, 8, 0.02


def rosenbrock(x: Any) -> float:
    return float(np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2))


def log_cosh(x: Any) -> float:
    return float(2 + np.sum(np.log(np.cosh(x - np.arange(len(x)) / 4))))


def solve(fun: Any, wait: float, workers: Any) -> tw.Result:
    def waiting(x: Any) -> float:
        time.sleep(wait)
        return fun(x)

    return tw.minimize(waiting, np.zeros(VARIABLES), options={"trace": False, "workers": workers})


def row(fun: Any) -> list[str]:
    calls = solve(fun, 0.0, None).nfev
    with ThreadPoolExecutor(WORKERS) as pool:
        alone, *shared = (once(partial(solve, fun, WAIT, w)) for w in (None, WORKERS, pool.map))
    search, batches, started = tw.AskTell(np.zeros(VARIABLES)), 0, time.perf_counter()
    while points := search.ask():
        search.tell(points, list(map(fun, points)))
        batches += 1
    asking = f"{batches:,}, {duration((time.perf_counter() - started) / batches)} each"
    gains = [speed_up(alone / seconds) for seconds in shared]
    return [fun.__name__, f"{calls:,}", duration(alone), *gains, asking]


def run() -> Iterator[Table]:
    yield Table(
        "Workers",
        f"A whole default solve with its verdict, of a black box of {VARIABLES} variables that "
        f"waits {duration(WAIT)} in each call, with the start of the processes. The target is 4x.",
        (
            "Function",
            "Calls",
            "Alone",
            f"{WORKERS} processes",
            f"{WORKERS} threads",
            "Batches of `AskTell`",
        ),
        [row(fun) for fun in (rosenbrock, log_cosh)],
    )
