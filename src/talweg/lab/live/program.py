"""The user's function as a WebAssembly module, or the reason why it cannot be one."""

import numpy as np

from talweg.batch.worker import MAX_PATHS
from talweg.graph.node import Unsupported
from talweg.lab.runs.benchmark import Benchmark
from talweg.linking.objectives import LinkedPaths
from talweg.native.kernel import Floats
from talweg.problem.objective import Request
from talweg.problem.traced.path import Path
from talweg.problem.traced.paths import checked_at
from talweg.trace.tape import Untraceable

MOST_DATA = 4 << 20
"""Bytes. In base 64 they leave a page below the 10 MB that mail servers commonly take."""
MOST_COST = 1e6
"""Nominal nanoseconds of an evaluation. A frame then has time for only about a dozen."""

_REQUESTS = Request.VALUE.value, Request.GRADIENT.value, Request.HESSIAN_TIMES.value


def linked_function(benchmark: Benchmark, points: Floats) -> LinkedPaths:
    """Return the function's programs, on the branches that it takes at these points.

    Raises Unsupported, with a reason that speaks of the function as "it".
    """
    evaluator = benchmark.evaluator
    if benchmark.constraints:
        raise Unsupported("it has constraints, whose solvers need Python")
    if benchmark.problem.function.gives_gradient and not evaluator.objective.traced:
        raise Unsupported("it comes with its own jac, which runs in Python")
    if not evaluator.objective.traced:
        raise Unsupported(f"it is not traced. {evaluator.why_not_exact}".rstrip(". "))
    if (size := sum(evaluator.path.data_sizes())) > MOST_DATA:
        raise Unsupported(f"it reads {size / 2**20:,.1f} MiB of data, over {MOST_DATA >> 20} MiB")
    if benchmark.cost > MOST_COST:
        raise Unsupported("it takes too long to evaluate")
    try:
        return LinkedPaths(_paths_through(evaluator.path.clone(), points), _REQUESTS)
    except Untraceable as refusal:
        raise Unsupported(str(refusal)) from None


def _paths_through(first: Path, points: Floats) -> list[Path]:
    """Return the control-flow paths at the points. One that raises an error there has none."""
    paths, tries = [first], 0
    for x in np.ascontiguousarray(points) if first.translation.branches else ():
        if tries == MAX_PATHS or any(path.compiled(x) is not None for path in paths):
            continue
        tries += 1
        try:
            traced = Path(first.function, x)
        except Untraceable:
            continue
        if checked_at(traced, x) is not None:
            paths.append(traced)
    return paths
