"""The search by the interior-point method: on which formulation, and what follows a failure."""

import time
from collections.abc import Iterator

import numpy as np

from talweg.methods.constrained.interior.method import InteriorPoint
from talweg.methods.constrained.interior.workspace import Start
from talweg.methods.ldl.multifrontal import addresses_of_kernels
from talweg.methods.run import Run
from talweg.methods.search import Stop, iterate_length
from talweg.native.internals.numba_calls import address_of_kernel
from talweg.native.kernel import Floats
from talweg.problem.bounds import generic_point
from talweg.problem.evaluator import Derivatives
from talweg.problem.nlp.program import NonlinearProgram, address_of_evaluate
from talweg.problem.nlp.traced import OffPath, trace_together, traced_programs
from talweg.solve.constrained.interior_runs import FIRST_STEPS, InteriorRuns, open_runs
from talweg.solve.constrained.iterates import Ending, Iterates
from talweg.solve.sizes import EASY_SQP

WARM_STEPS, MOST_STEPS = 60, 3000
"""For a warm start, and for the last cold one, which gets Ipopt's limit."""
NEAR_MU = 1e-8
"""The barrier parameter beside a minimum: it moves a variable by at most 1e-4."""

_CONVERGED = (Ending.MINIMUM, Ending.CONVERGED)


def search_interior(
    iterates: Iterates, x: Floats, only_kinks: bool = False, is_near: bool = False
) -> Ending:
    """Search from x, and leave the end as the latest iterate.

    With `only_kinks`, do nothing unless there are some to lift. If x `is_near` a minimum, the first
    run has a barrier too weak to push it away.
    """
    ending, multipliers = Ending.UNSUITED, iterates.latest.multipliers
    iterates.solve.budget.started += _compile_kernels()  # Compiling is not searching.
    for nlp in _programs(iterates, x, only_kinks):
        if (runs := open_runs(iterates, nlp)) is None:
            continue
        warm = _warm_start(iterates.solve.settings.earlier, nlp)
        if is_near:
            warm = Start(
                np.append(-multipliers, np.zeros(nlp.limits.shape[1] - len(multipliers))), NEAR_MU
            )
        try:
            ending = _try_starts(runs, x, warm)
        except OffPath:
            ending = Ending.FAILED
        if ending is Ending.INFEASIBLE and iterates.constraints.hold_at(x):
            ending = Ending.FAILED
        if ending is not Ending.FAILED:
            break
    return ending


def _compile_kernels() -> float:
    """Compile or load the method's kernels, and return the seconds that this has taken."""
    before, floats = time.perf_counter(), np.empty(0)
    address_of_kernel(InteriorPoint.run, 0, 0, floats, 0, floats)
    address_of_evaluate()
    addresses_of_kernels()
    return time.perf_counter() - before


def _programs(iterates: Iterates, x: Floats, only_kinks: bool) -> Iterator[NonlinearProgram]:
    """Yield the traced formulations, and then, unless they hold everywhere, the probed program."""
    evaluator, constraints, sizes = iterates.evaluator, iterates.constraints, iterates.latest.sizes
    box, settings = evaluator.function.box, iterates.solve.settings
    bounds = np.array(box or (np.full(len(x), -np.inf), np.full(len(x), np.inf)))
    near, everyone = generic_point(x, sizes, box), [evaluator, *constraints.evaluators]
    is_covered = False
    if settings.trace is not False and all(each.may_be_unrolled for each in everyone):
        if (path := trace_together(evaluator, constraints, x)) is not None:
            for program in traced_programs(path, evaluator, bounds, constraints.limits, near):
                if program.has_kinks or not only_kinks:
                    is_covered = not path.translation.has_guards
                    yield program
    is_differenced = any(each.derivatives is Derivatives.DIFFERENCES for each in everyone)
    if not (only_kinks or is_covered) and (settings.names_interior_point or not is_differenced):
        from talweg.problem.nlp.probed import probed_program  # Imports SciPy.

        if (probed := probed_program(evaluator, constraints, bounds, near, sizes)) is not None:
            yield probed


def _warm_start(earlier: Run | None, nlp: NonlinearProgram) -> Start | None:
    """Return a start from the multipliers of a result that is to be continued, if they fit."""
    if earlier is None or type(earlier.method) is not InteriorPoint:
        return None
    duals = earlier.memory[iterate_length(earlier.n) :]
    return Start(duals) if len(duals) == nlp.limits.shape[1] else None


def _try_starts(runs: InteriorRuns, x: Floats, warm: Start | None) -> Ending:
    z = runs.nlp.start_from(x)
    if warm is not None and (ending := runs.search(z, WARM_STEPS, warm)) in _CONVERGED:
        return ending
    if (ending := runs.search(z, FIRST_STEPS, Start())) not in (Ending.FAILED, Ending.INFEASIBLE):
        return ending
    was_slow = runs.iterates.latest.run.stop is Stop.ITERATIONS
    # Symmetry, as in a straight chain, may have kept the first run on a saddle.
    ending = runs.search(runs.perturbed(z), FIRST_STEPS, Start(is_cautious=True))
    is_last_hope = len(x) > EASY_SQP or runs.iterates.solve.settings.names_interior_point
    if ending is Ending.FAILED and was_slow and is_last_hope:
        return runs.search(z, MOST_STEPS, Start())
    return ending
