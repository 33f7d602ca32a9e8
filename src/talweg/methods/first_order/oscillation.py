"""Whether the last step of a descent shows an oscillation, which more steps would not end."""

import math
from typing import NamedTuple

from talweg.methods.first_order.base import FirstOrder
from talweg.methods.first_order.update import SCHEDULE
from talweg.methods.run import Run
from talweg.native.kernel import Floats, helper, kernel
from talweg.native.vectors import EPS

_SETTLED = math.sqrt(EPS)
"""An amplitude that shrinks by less than this share a step needs 5e7 steps to halve."""


class Oscillation(NamedTuple):
    is_cycle: bool = False
    """Whether the iterates alternate between two points."""
    safe_rate: tuple[float, float] | None = None
    """Otherwise, a stability limit that the last step broke, and the curvature that sets it."""


def may_oscillate(method: object) -> bool:
    """Whether the method's steps keep their scale, and `last_step` can read its memory."""
    if not isinstance(method, FirstOrder) or not method.follows_rule or method.packed[SCHEDULE]:
        return False
    return method.largest_safe_rate(1.0) is not None or bool(method.usual_rate)


def oscillation_of(run: Run) -> Oscillation:
    """Examine a run that has reached its limit on iterations. It takes no evaluation."""
    method = run.method
    # The test of `xtol` overwrites the last gradient, and a first step has no momentum yet.
    if not may_oscillate(method) or run.progress.xtol > 0 or run.nit < 2:
        return Oscillation()
    assert isinstance(method, FirstOrder)
    is_cycle, curvature = _last_step(run.memory, run.n, method.weight_decay)
    limit = method.largest_safe_rate(curvature) if 0 < curvature < math.inf else None
    if is_cycle or limit is None or not limit < method.rate:
        return Oscillation(is_cycle)
    return Oscillation(safe_rate=(limit, curvature))


@helper
def last_step(memory: Floats, n: int, decay: float) -> tuple[bool, float]:
    """Return whether the last two iterates of a descent form a cycle, and the curvature between.

    The steps of a cycle sum to zero, and so do the gradients that they follow.
    """
    ss = sy = change = total = 0.0
    for i in range(n):
        a, b = memory[i], memory[2 * n + i]
        g_a, g_b = memory[n + i] + decay * a, memory[3 * n + i] + decay * b
        ss, sy = ss + (a - b) ** 2, sy + (a - b) * (g_a - g_b)
        change, total = change + (g_a - g_b) ** 2, total + (g_a + g_b) ** 2
    return total < _SETTLED**2 * change < math.inf, sy / ss


@kernel
def _last_step(memory: Floats, n: int, decay: float) -> tuple[bool, float]:
    return last_step(memory, n, decay)
