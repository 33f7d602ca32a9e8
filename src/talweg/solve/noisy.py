"""The default strategy for a black box whose values turn out to be noisy."""

import numpy as np

from talweg.methods.derivative_free.conjugate_bfgs import ConjugateSearch, NoisyBFGS
from talweg.methods.run import Run
from talweg.methods.search import Stop
from talweg.native.kernel import Floats
from talweg.problem.blackbox.noise import NoiseFound
from talweg.problem.blackbox.noise_level import NoiseLevel
from talweg.problem.blackbox.stencils import typical_sizes
from talweg.problem.bounds import clip
from talweg.solve import sizes
from talweg.solve.assessment import conclude
from talweg.solve.solving import Solve
from talweg.solve.tolerance import is_out_of_range
from talweg.verdict.finding import Finding


def minimize_with_noise(solve: Solve, found: NoiseFound, x0: Floats) -> tuple[Run, Finding]:
    """Search from where the noise was found down to its floor, and judge the end."""
    evaluator, typical = solve.evaluator, typical_sizes(x0)
    level = NoiseLevel(evaluator, found, typical)
    search = ConjugateSearch(level, found.x, found.f, typical, evaluator.function.box)
    run = Run(NoisyBFGS(), x0, solve.settings.tolerances)
    run.move(found.x, found.f)
    solve.return_to(run)

    def go_on(solve: Solve, run: Run, root: Floats | None) -> Run:
        is_whole = root is not None and len(root) == run.n
        search.resume(run.x.copy(), run.value, np.linalg.pinv(root.T @ root) if is_whole else None)  # type: ignore[union-attr]
        run.finish(_descend(solve, search, run))
        return run

    run.finish(_descend(solve, search, run))
    return conclude(solve, run, x0, go_on=go_on)


def _descend(solve: Solve, search: ConjugateSearch, run: Run) -> Stop:
    """Let `run` follow the search, and return why that has ended."""
    given, box = run.tolerances, solve.evaluator.function.box
    for _ in range(sizes.general_attempt(run.n, is_traced=False).steps):
        with np.errstate(all="ignore"):
            if not search.step():
                return Stop.ROUNDING
        length, change = np.linalg.norm(search.x - run.x), abs(search.f - run.value)
        run.progress.slope = np.linalg.norm(clip(search.x - search.g, box) - search.x, given.norm)
        solve.jump(run, search.x, search.f, search.g)
        run.progress.step_length = length
        if is_out_of_range(run.value, np.abs(run.x).max(), np.abs(run.x0).max()):
            return Stop.UNBOUNDED
        if run.progress.slope < given.gtol:
            return Stop.GRADIENT
        if length < given.xtol or change < given.ftol * max(abs(run.value), 1.0):
            return Stop.STEP if length < given.xtol else Stop.VALUE
    return Stop.ITERATIONS
