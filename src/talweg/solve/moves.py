"""The decision after the optimality tests: accept, polish or restart. Batches share it.

A method that the user names runs as it is, and is judged within its tolerance. The default restarts
from any lower point that the tests find, until they find none.
"""

import math
from enum import IntEnum

from talweg.methods.search import Search, Stop, progress_at, search_in
from talweg.native.internals.numba_calls import call_kernel
from talweg.native.kernel import Floats, helper, kernel
from talweg.native.pointers import address_of
from talweg.native.vectors import EPS, add_scaled, copy, fill
from talweg.problem.objective import objective_at, value_and_gradient
from talweg.solve.tolerance import (
    allowed_slack,
    is_early,
    is_near,
    is_out_of_range,
    perturb_last_digit,
)
from talweg.verdict.local_model import (
    LocalModel,
    Outcome,
    begin,
    descent,
    evaluate,
    hint_section,
    info_at,
    open_model,
    rescale,
    rise_beyond,
)
from talweg.verdict.sections import CONVEX

OPEN, STRICT, DEGENERATE = Outcome.OPEN.value, Outcome.STRICT.value, Outcome.DEGENERATE.value
NEWTON, SLOPE, _PLATEAU = Outcome.NEWTON.value, Outcome.SLOPE.value, Outcome.PLATEAU.value

_NEWTON_STEPS = 3
"""The most Newton steps that polish a point. Each doubles its correct digits, so three take it
from two to all sixteen."""
_SHORT_STEP = 1 / 32
"""The length of a Newton step, in probes, that needs no second test. It stays so far inside the
region where the probes confirmed the quadratic model that its error is lost in the noise."""
LEVELLING_OFF = 1 / 1024
"""A last decrease below this fraction of the total reduction shows that the value has a limit."""
_SAME_VALUE = math.sqrt(EPS) / 32
"""The relative difference within which two runs have the same value: a little over nine digits."""


class Move(IntEnum):
    REPORT = 0  # the verdict as it is
    ACCEPT = 1  # the point as a minimum, within its tolerance
    POLISH = 2  # by the last Newton step, and report a minimum
    RESUME = 3  # from the lower point
    LOOK_AHEAD = 4  # from the lower point, to see whether a minimum lies within the tolerance


REPORT, ACCEPT, POLISH, RESUME, LOOK_AHEAD = (move.value for move in Move)


@helper
def needs_tolerance_test(outcome: int, may_move: bool, stopped_early: bool) -> bool:
    """Whether to ask if the lower point lies within the run's tolerance.

    That matters only if the run met a tolerance of the user's, or its point may not be moved.
    """
    return outcome in (NEWTON, SLOPE) and (stopped_early or not may_move)


@helper
def next_move(outcome: int, may_move: bool, stopped_early: bool, near: bool, length: float) -> int:
    """Return the `Move` after an `Outcome`, whose Newton step has this `length` in probes."""
    if outcome == STRICT:
        return POLISH if may_move and not stopped_early else REPORT
    if not NEWTON <= outcome <= _PLATEAU:
        return REPORT
    if needs_tolerance_test(outcome, may_move, stopped_early):
        if near:
            return ACCEPT if outcome == NEWTON and length <= 1 else LOOK_AHEAD
    elif outcome == NEWTON and length <= _SHORT_STEP:
        return POLISH
    return RESUME if may_move else REPORT


@helper
def reported(outcome: int, stop: int, is_kinked: bool) -> int:
    """Return the `Outcome` to report. A nonstationary point that meets `gtol` is a plateau."""
    is_level = outcome in (NEWTON, SLOPE) and stop == Stop.GRADIENT.value and not is_kinked
    return _PLATEAU if is_level else outcome


@helper
def is_negligible_decrease(distance: float, decrease: float, descent: float) -> bool:
    """Whether a `decrease`, over this relative `distance`, is to count as noise from now on.

    Near a minimum of value zero the rounding error vanishes too, so there is always a lower point,
    and restarts would never end. They end once the step is below √ε, which is as finely as values
    locate a minimum, and the decrease is below ε^1.5 of the total reduction, `descent`.
    """
    return distance <= math.sqrt(EPS) and decrease <= EPS**1.5 * descent


@helper
def beyond_range(value: float, size: float, size0: float, decrease: float, descent: float) -> int:
    """Return OPEN, or for a lower point that is out of range, UNATTAINED or UNBOUNDED."""
    if not is_out_of_range(value, size, size0):
        return OPEN
    has_limit = decrease <= LEVELLING_OFF * descent
    return Outcome.UNATTAINED.value if has_limit else Outcome.UNBOUNDED.value


@helper
def is_no_worse(value: float, best: float) -> bool:
    """Whether an attempt has done as well as the best before it, up to its accuracy."""
    return not value > best + _SAME_VALUE * abs(best) and value == value


@kernel
def check_and_polish(
    objective: int,
    progress: int,
    memory: Floats,
    x0: Floats,
    work: Floats,
    stop: int,
    may_move: int,
    uses_gradient: int,
    quadratic: int,
) -> int:
    """Test the second-order conditions where a run has ended, and polish it by Newton steps.

    This is the quick test, which takes the noise to be mere rounding. `quadratic` is the address of
    `quadratic.run`, which makes it. Returns STRICT for a minimum, and otherwise the `Outcome`, with
    which the caller restarts or tests more thoroughly.
    """
    n = len(x0)
    search = search_in(objective_at(objective), progress_at(progress), memory, n)
    if uses_gradient and math.isnan(search.g[0]):  # The method used none.
        value_and_gradient(search.objective, search.x, search.g)
    info, slack = info_at(address_of(work)), allowed_slack(search.progress, stop)
    for _ in range(_NEWTON_STEPS):
        begin(info, search.progress.value, n, n, uses_gradient != 0, slack)
        outcome = call_kernel(quadratic, (objective, search.x, search.g, x0, work))
        model = open_model(objective, search.x, search.g, x0, work)
        if outcome != NEWTON and outcome != STRICT:
            break
        move = choose(model, search, stop, outcome, may_move != 0)
        if move == POLISH or (move == RESUME and not is_early(search.progress, stop)):
            polish(model, search)
        elif move != ACCEPT:
            break
        if move != RESUME or (not uses_gradient and _settles_by_chord_step(model, search)):
            return STRICT
        outcome = OPEN
    return outcome


@helper
def _settles_by_chord_step(model: LocalModel, search: Search) -> bool:
    """Whether a Newton step within the probes is followed by a short one, which is then taken.

    The Hessian still holds there, so this takes 2n values where a whole test takes n²/2.
    """
    info, step, reduction, least = model.info, model.lowest, 0.0, math.inf
    if not (info.has_newton_point and info.newton_length <= 1):
        return False
    info.value = search.progress.value
    for i in range(info.rank):
        if model.shapes[i] == CONVEX:
            rescale(model.V[i], 0.5)
            model.curvatures[i] /= 4
            hint_section(model, model.V[i], 2)
    copy(search.x, step)
    for i in range(info.rank):
        if model.shapes[i] == CONVEX:
            add_scaled(search.x, 1.0, model.V[i], model.point)
            ahead = rise_beyond(model, model.gradient, False)
            add_scaled(search.x, -1.0, model.V[i], model.point)
            slope = (ahead - rise_beyond(model, model.gradient, False)) / 2
            add_scaled(step, -slope / model.curvatures[i], model.V[i], step)
            reduction += slope * slope / model.curvatures[i] / 2
            least = min(least, 4 * model.curvatures[i])
    if not math.sqrt(2 * reduction / least) <= _SHORT_STEP:
        return False
    if reduction > info.noise:
        info.lowest = evaluate(model, step, model.gradient, False)
        if info.lowest <= info.value:
            polish(model, search)
    return True


@helper
def choose(model: LocalModel, search: Search, stop: int, outcome: int, may_move: bool) -> int:
    """Return the `Move` for a model that has been tested. An accepted one keeps its `reduction`."""
    info, early, near = model.info, is_early(search.progress, stop), False
    if needs_tolerance_test(outcome, may_move, early):
        near = is_within(model, search, stop, model.lowest, info.lowest, outcome == SLOPE)
    move = next_move(outcome, may_move, early, near, info.newton_length)
    info.reduction = info.value - info.lowest if outcome != STRICT and move != POLISH else 0.0
    return move


@helper
def is_within(
    model: LocalModel, search: Search, stop: int, z: Floats, f: float, is_valley: bool
) -> bool:
    """Whether the point z, of value f, lies within the tolerance of a run."""
    progress, decrease = search.progress, search.progress.value - f
    if is_near(progress, stop, model.x0, search.x, z, (decrease, 0.0, 0.0), is_valley):
        return True  # Without any further call.
    perturb_last_digit(z, model.point)
    last_digit = evaluate(model, model.point, model.edge_gradient, False) - f
    decreases = decrease, descent(model) + model.info.value - progress.value, last_digit
    return is_near(progress, stop, model.x0, search.x, z, decreases, is_valley)


@helper
def polish(model: LocalModel, search: Search) -> None:
    """Take the Newton step that the test has just evaluated."""
    if model.info.has_newton_point:
        copy(model.lowest, search.x)
        copy(model.gradient, search.g)
        search.progress.value = model.info.lowest
        if not model.info.uses_gradient:
            fill(search.g, math.nan)
