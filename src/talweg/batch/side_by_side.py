"""Problems that must be solved one by one in Python, shared out whole among `workers`."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from talweg.batch.outcomes import Outcomes
from talweg.batch.problems import ProblemSet
from talweg.native.kernel import Integers
from talweg.problem.blackbox.jobs import Job, delivered
from talweg.types import MapLike

Recording = Callable[[Outcomes], None]
"""Records the outcome of one problem, or raises the error of its solve."""


def solve_ahead(
    workers: MapLike, batch: ProblemSet, which: Integers, seconds: float
) -> Iterator[Recording]:
    """Solve these problems through the map, all within so many `seconds`, and yield in order."""
    template = batch.with_inputs(0, batch.inputs_of(which[:0]))
    template.settings = replace(batch.settings, workers=None)
    parts = [batch.inputs_of(which[i : i + 1]) for i in range(len(which))]
    job = Job(_solve, (template, time.time() + seconds))  # Other processes share only this clock.
    for problem, outcome in zip(which.tolist(), workers(job, parts), strict=True):
        yield partial(_record, problem, outcome)


def _solve(inputs: list[Any], template: ProblemSet, deadline: float) -> Outcomes | None:
    if (seconds := deadline - time.time()) <= 0:
        return None
    outcomes = Outcomes.blank(1, template.function.layout.size, template.extra)
    template.with_inputs(1, inputs).solve_alone(0, seconds, outcomes)
    return outcomes


def _record(problem: int, outcome: Any, outcomes: Outcomes) -> None:
    ours: Any
    for ours, theirs in zip(outcomes, delivered(outcome) or ()):
        ours[problem] = theirs[0]
