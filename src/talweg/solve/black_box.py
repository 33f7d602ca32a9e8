"""The default strategy for a function of which only the values are known.

It starts as for any other, with forward differences. If the values prove noisy, `noisy` takes over.
Once the steps are too short for those differences, the quick test comes next: its Newton step is
more accurate than further steps by central differences, and has to be paid for anyway.
"""

import math

import numpy as np

from talweg.methods.run import Run
from talweg.methods.search import Stop
from talweg.native.kernel import Floats
from talweg.problem.blackbox.differences import ShortMove
from talweg.problem.blackbox.noise import NoiseFound
from talweg.solve import sizes
from talweg.solve.assessment import conclude, fill_gradient, quick_minimum
from talweg.solve.solving import Solve
from talweg.verdict.finding import Finding


def minimize_by_differences(solve: Solve, x0: Floats) -> tuple[Run, Finding]:
    """Return the last run and the verdict on its end."""
    raises, n = solve.evaluator.blackbox.raises, len(x0)
    raises.update([NoiseFound] * (n <= sizes.MAX_NOISY) + [ShortMove] * (n <= sizes.ALWAYS_DENSE))
    try:
        run, ending = _search(solve, x0)
    except NoiseFound as found:
        ending = found
    finally:
        raises.clear()
    if isinstance(ending, NoiseFound):
        from talweg.solve.noisy import minimize_with_noise

        return minimize_with_noise(solve, ending, x0)
    return (run, ending) if ending else conclude(solve, run, x0)


def _search(solve: Solve, x0: Floats) -> tuple[Run, Finding | NoiseFound | None]:
    method, steps = sizes.general_attempt(len(x0), is_traced=False)
    try:
        return solve.try_for(steps, method, x0), None
    except ShortMove as move:
        x, f = move.x, move.f
    run, evaluator = solve.run, solve.evaluator
    assert run is not None
    evaluator.blackbox.raises.discard(ShortMove)
    end = Run(method, x0, run.tolerances)  # The run itself must be able to go on.
    end.move(x, f)
    finding = evaluator.confirm(x, f) and quick_minimum(evaluator, end, x0, Stop.ROUNDING, True)
    if not finding:
        return solve.follow(run), None
    # The point is the minimum of the test's model, which has no slope but against a bound.
    solve.jump(run, end.x, end.value, math.nan if len(finding.held) else np.zeros(len(x)))
    if run.lacks_gradient:
        fill_gradient(evaluator, run)
    run.finish(Stop.ROUNDING)
    finding.run = run
    return run, finding
