"""The calls that black boxes cost, with and without noise, beside derivative-free peers."""

import contextlib
import math
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import scipy.optimize

import talweg as tw
from benchmarks import more_objectives, objectives, problems
from benchmarks.harness import Table

CALLS_PER_GRADIENT = 100
"""The budget is this times n + 1."""
LEFT = 1e-3
"""The share of the possible reduction that a solved problem may lack."""
TARGETS = {0.0: 2.0, 1e-6: 1.5, 1e-3: 1.0}
"""For each relative noise, COBYQA's calls over Talweg's."""
COCO_TARGETS = np.logspace(2, -8, 51)

Solver = Callable[[Any, Any, int, bool], Any]


class _Ended(BaseException):
    """Stops any solver."""


def talweg(fun: Any, x0: Any, calls: int, is_noisy: bool) -> None:
    tw.minimize(fun, x0, options={"trace": False, "progress": False, "maxfev": calls})


def cobyqa(fun: Any, x0: Any, calls: int, is_noisy: bool) -> None:
    options = {"maxfev": calls, "final_tr_radius": 1e-10}
    scipy.optimize.minimize(fun, x0, method="COBYQA", options=options)


def bobyqa(fun: Any, x0: Any, calls: int, is_noisy: bool) -> None:
    import pybobyqa

    np.random.seed(0)
    pybobyqa.solve(fun, x0, maxfun=calls, rhoend=1e-10, objfun_has_noise=is_noisy, do_logging=False)


def cma_es(fun: Any, x0: Any, calls: int, is_noisy: bool) -> None:
    import cma

    sizes = np.maximum(np.abs(x0), 1.0) if x0.any() else np.full(len(x0), 4.0)
    options = {"maxfevals": calls, "seed": 1, "verbose": -9, "tolfun": 0, "CMA_stds": sizes}
    cma.CMAEvolutionStrategy(x0, 0.5, options).optimize(fun)


SOLVERS: dict[str, Solver] = {
    "Talweg": talweg,
    "COBYQA": cobyqa,
    "Py-BOBYQA": bobyqa,
    "CMA-ES": cma_es,
}


def calls_to_solve(solver: Solver, problem: dict[str, Any], noise: float, seed: int) -> float:
    """Return the calls until one has a true value that is low enough, or infinity."""
    x0, random = np.array(problem["start_x"], float), np.random.default_rng(seed)
    least, budget, values = problem["solution_criterion"], CALLS_PER_GRADIENT * (len(x0) + 1), []
    goal = least + LEFT * (np.sum(problem["fun"](x0) ** 2) - least)

    def fun(x: Any) -> float:
        values.append(float(np.sum(problem["fun"](np.array(x)) ** 2)))
        if values[-1] <= goal or len(values) == budget:
            raise _Ended
        return values[-1] * (1 + noise * random.normal())

    with contextlib.suppress(_Ended):
        solver(fun, x0, budget, noise > 0)
    return len(values) if values[-1] <= goal else math.inf


def more_wild() -> Table:
    from optimagic.benchmarking.more_wild import MORE_WILD_PROBLEMS

    # The set has one more than the paper's 53, of 100 variables.
    chosen = [p for p in MORE_WILD_PROBLEMS.values() if len(p["start_x"]) < 100]
    rows = []
    for noise, target in TARGETS.items():
        calls = {
            name: np.array([calls_to_solve(solver, p, noise, k) for k, p in enumerate(chosen)])
            for name, solver in SOLVERS.items()
        }
        ours, *theirs = calls.values()
        ratios = [geometric_mean((c / ours)[np.isfinite(c + ours)]) for c in theirs]
        unsolved = ", ".join(str(np.isinf(c).sum()) for c in calls.values())
        goal = f"{target:g}" + " **missed**" * (ratios[0] < target)
        rows.append(
            [f"{noise:g}", unsolved, f"{ratios[0]:.2f}", goal, *map("{:.2f}".format, ratios[1:])]
        )
    return Table(
        "Calls to solve Moré and Wild's problems",
        f"Of {len(chosen)} problems, one is solved at the first call whose true value lacks less "
        f"than {LEFT:g} of the possible reduction, within {CALLS_PER_GRADIENT}(n + 1) calls. The "
        "noise is normal and relative, and Py-BOBYQA is told of it. A ratio is the geometric mean "
        "of a peer's calls over Talweg's, where both solve the problem.",
        ("Noise", f"Unsolved by {', '.join(SOLVERS)}", "COBYQA", "Target", "Py-BOBYQA", "CMA-ES"),
        rows,
    )


def whole_solves() -> Table:
    everyday = (make() for module in (objectives, more_objectives) for make in module.FACTORIES)
    cases = [(p.name, p.fun, p.x0, ()) for p in problems.PROBLEMS]
    cases += [(o.name, o.fun, o.x0, o.args) for o in everyday if o.traceable and o.best is not None]
    ratios = {}
    for name, fun, x0, args in cases:
        theirs = scipy.optimize.minimize(fun, x0, args)
        ours = tw.minimize(fun, x0, args, options={"trace": False, "progress": False})
        if abs(theirs.fun - ours.fun) <= 1e-6 * max(1, abs(ours.fun)):
            ratios[name] = ours.nfev / theirs.nfev
    mean, worst = geometric_mean(ratios.values()), sorted(ratios, key=ratios.__getitem__)[::-1]
    rows = [[f"All {len(ratios)}, geometric mean", f"{mean:.2f}", "1" + " **missed**" * (mean > 1)]]
    for name in worst[:3]:
        rows.append([f"`{name}`", f"{ratios[name]:.1f}", "5" + " **missed**" * (ratios[name] > 5)])
    return Table(
        "Calls of a whole solve without noise",
        "Talweg's calls, with its verdict, over those of SciPy's default, on the problems of "
        "`problems.py` and the everyday objectives where both reach the same value to 1e-6. The "
        "worst three are listed.",
        ("Problem", "Calls over SciPy's", "At most"),
        rows,
    )


def targets_reached(solver: Solver, suite: str, n: int) -> float:
    """Return the share of COCO's targets that one run on each function reaches."""
    import cocoex

    cocoex.log_level("error")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        observer = cocoex.Observer("bbob", "")  # Only its log has the values without noise.
        for problem in cocoex.Suite(suite, "instances: 7", f"dimensions: {n}"):
            problem.observe_with(observer)
            budget = CALLS_PER_GRADIENT * (n + 1)
            with contextlib.suppress(_Ended):
                solver(partial(_within, budget, problem), np.zeros(n), budget, "noisy" in suite)
            problem.free()
        logs = Path(folder).rglob("*.dat")
        gaps = [np.loadtxt(log, comments="%", usecols=2).min() for log in logs]
    return float(np.mean(np.array(gaps)[:, None] <= COCO_TARGETS))


def _within(budget: int, problem: Any, x: Any) -> float:
    if problem.evaluations >= budget:
        raise _Ended
    return problem(x)


def coco() -> Table:
    names = "Talweg", "Py-BOBYQA", "CMA-ES"
    return Table(
        "A sample of COCO",
        f"One run from the origin on instance 7 of each function, with {CALLS_PER_GRADIENT}(n + 1) "
        "calls. The figure is the share of COCO's 51 targets, from 100 to 1e-8 above the least "
        "value, that some call reaches. Many of the functions have several minima, and much of "
        "the noise is as large as the value. None was used in developing Talweg.",
        ("Suite", "Variables", *names),
        [
            [suite, str(n), *(f"{targets_reached(SOLVERS[name], suite, n):.0%}" for name in names)]
            for suite in ("bbob", "bbob-noisy")
            for n in (2, 5)
        ],
    )


def run() -> Iterator[Table]:
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        yield from (table() for table in (whole_solves, coco, more_wild))
