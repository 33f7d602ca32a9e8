"""Objectives as users write them, against SciPy's default."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize

import talweg as tw
from benchmarks import more_objectives, objectives
from benchmarks.harness import Table, duration, forget_functions, geometric_mean, once, seconds
from talweg.problem.traced import trace_cache


@dataclass
class Outcome:
    objective: objectives.Objective
    result: Any
    first: float
    later: float
    retraced: float
    scipy: float

    @property
    def reached(self) -> bool:
        best = self.objective.best
        return best is None or abs(self.result.fun - best) <= 1e-7 * abs(best)

    @property
    def gradient_error(self) -> float:
        """Against central differences of the user's function, a little way from the start."""
        fun, args, x = self.objective.fun, self.objective.args, self.objective.x0 * 1.01 + 0.003
        ours = tw.Problem(fun, x, args).gradient(x)
        steps = np.diag(1e-6 * np.maximum(np.abs(x), 1))
        slopes = [(fun(x + h, *args) - fun(x - h, *args)) / (2 * h.sum()) for h in steps]
        return float(np.abs(ours - slopes).max() / np.abs(slopes).max())


def measure(make: Callable[[], objectives.Objective]) -> Outcome:
    objective = make()
    problem = (objective.fun, objective.x0, objective.args)

    def solve_after(forget: Callable[[], None]) -> None:
        forget()
        tw.minimize(*problem)

    result = tw.minimize(*problem)
    first = min(once(lambda: solve_after(forget_functions)) for _ in range(3))
    later = seconds(lambda: tw.minimize(*problem), 0.1)
    retraced = seconds(lambda: solve_after(trace_cache.clear), 0.1)
    return Outcome(
        objective, result, first, later, retraced, seconds(lambda: optimize.minimize(*problem), 0.1)
    )


def summary(name: str, outcomes: list[Outcome]) -> list[str]:
    certain = [o for o in outcomes if o.objective.best is not None]
    traceable = [o for o in outcomes if o.objective.traceable]
    exact = [o for o in traceable if o.result.derivatives == "exact"]
    return [
        name,
        f"{sum(o.reached for o in certain)} of {len(certain)}",
        f"{len(exact)} of {len(traceable)}",
        f"{max(o.gradient_error for o in exact):.0e}",
        *(
            f"{geometric_mean(o.scipy / getattr(o, call) for o in traceable):.3g}x"
            for call in ("first", "later", "retraced")
        ),
        duration(max(o.first - o.scipy for o in certain)),
    ]


def run() -> Iterator[Table]:
    with warnings.catch_warnings(action="ignore"):
        given, further = (
            [measure(make) for make in m.FACTORIES] for m in (objectives, more_objectives)
        )
        rows = [
            summary("`objectives.py`", given),
            summary("`more_objectives.py`", further),
            summary("Both", given + further),
        ]
    yield Table(
        "Users' functions",
        "Speed-ups are geometric means over the traceable objectives, against SciPy's default. A "
        "first call starts with Talweg's caches empty and Numba's code loaded. A later call solves "
        "the same problem again; one with new data must also trace again. The targets are 90% "
        "exact, 1x on a first call, 10x on a later one, and no first call 0.3 s behind SciPy.",
        (
            "Set",
            "Reach the best",
            "Exact",
            "Largest gradient error",
            "First call",
            "Later call",
            "Later, traced again",
            "Longest first call beyond SciPy's",
        ),
        rows,
    )
    slowest = sorted(
        (o for o in given + further if o.objective.best is not None),
        key=lambda o: o.scipy / o.first,
    )
    yield Table(
        "Where a first call loses most",
        "The five objectives on which the first call is furthest behind SciPy's.",
        ("Objective", "Derivatives", "First call", "Later call", "SciPy"),
        [
            [o.objective.name, o.result.derivatives, *map(duration, (o.first, o.later, o.scipy))]
            for o in slowest[:5]
        ],
    )
