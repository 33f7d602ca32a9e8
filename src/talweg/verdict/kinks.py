"""A descent that kinks do not stop: Shor's r-algorithm.

It takes subgradient steps in a space that it keeps shrinking across each kink that it meets, so
that it comes to travel along them. See Shor, "Minimization Methods for Non-Differentiable
Functions" (1985), section 3.6.
"""

import math

import numpy as np

from talweg.native.kernel import Floats
from talweg.native.vectors import EPS
from talweg.verdict.probe import Probe

DILATION = 3.0


def descend_along_kinks(probe: Probe, steps: Floats, refuge: Floats | None, brink: float) -> bool:
    """Search from the lowest point seen, in the span of `steps`, and return whether it could.

    If there are cliffs, `refuge` leads away from them, and a value above `brink` lies beyond them.
    The rows of B are the steps, as the dilations have left them.
    """
    B, h = steps.copy(), 1.0
    z = probe.lowest
    function = _Extended(probe, steps, refuge, brink)
    f = function.value(z)
    g = function.slopes(z, B, h, math.inf)
    quiet, first_change, record, idle = 0, math.inf, probe.lowest_value, 0
    for iteration in range(150 + 120 * len(B)):
        record, idle = probe.lowest_value, 0 if probe.lowest_value < record else idle + 1
        if idle > 10 + 6 * len(B):  # Along a curved kink, it can circle for ever at one height.
            z, h, idle = probe.lowest, h / 10, 0
            f = function.value(z)
            g = function.slopes(z, B, h, math.inf)
        slope = math.hypot(*g.tolist())
        if not 0 < slope < math.inf:
            # A level spot, or an undefined one. A point beside it may have a slope.
            quiet += 1
            if quiet > 3:
                return slope == 0
            z = probe.lowest + h * probe.random.standard_normal(len(B)) @ B
            f, h = function.value(z), h / 4
            g = function.slopes(z, B, h, math.inf)
            continue
        d = (g / slope) @ B
        for stride in range(200):
            ahead = z - h * d
            value = function.value(ahead)
            if value == math.inf:
                h /= 2
                if stride > 30:
                    return False
                continue
            z, f, has_fallen = ahead, value, value < f
            if not has_fallen:
                break
            if stride >= 2:
                h *= 1.1 if stride < 8 else 2.0
        if not f > -math.inf or stride == 199:
            return False
        if stride == 0:
            h *= 0.95

        change = h * slope
        first_change = change if iteration == 0 else first_change
        floor = max(probe.noise, EPS * abs(probe.lowest_value), 1e-18 * first_change)
        quiet = (
            quiet + 1
            if change < (20 if probe.is_noisy else 2) * floor or (z - h * d == z).all()
            else 0
        )
        if quiet > 3:
            return True
        before, g = g, function.slopes(z, B, h, change / floor)
        across = g - before
        length = math.hypot(*across.tolist())
        if 0 < length < math.inf:
            across /= length
            shrink = (1 / DILATION - 1) * across
            B += shrink[:, None] * (across @ B)
            g += shrink * (across @ g)
        if h > 1e20:
            B, g, h = B * h, g * h, 1.0
    return True


def is_tip(probe: Probe, way: Floats) -> bool:
    """Whether the gradients on two sides of x cancel, as at the tip of a cone in any dimension."""
    step = way * (1e-6 / probe.reach(way))
    ahead, behind = (probe.gradient(probe.inside(probe.x + v)) * probe.sizes for v in (step, -step))
    across = ahead - behind
    nearest = ahead - across * np.clip(ahead @ across / (across @ across), 0.0, 1.0)
    return bool(nearest @ nearest <= 1e-10 * (across @ across))


class _Extended:
    """The function, continued beyond its bounds and cliffs by a slope that leads back to them."""

    def __init__(self, probe: Probe, steps: Floats, refuge: Floats | None, brink: float) -> None:
        self.probe, self.refuge, self.brink = probe, refuge, brink
        self.unused = ~steps.any(axis=0)
        if probe.box is not None or refuge is not None:
            ends = probe.inside(probe.x + np.concatenate([steps, -steps]))
            values = [value for value in map(probe.value, ends) if value < brink]
            self.rise = max([abs(value - probe.f) for value in values] + [probe.noise])
            self.penalty = self.rise / np.where(self.unused, 1.0, np.abs(steps).max(axis=0))

    def value(self, z: Floats) -> float:
        probe = self.probe
        inside = probe.inside(z)
        f = probe.value(inside)
        if self.refuge is not None and not f < self.brink:
            f = self._pulled_back(inside, self.refuge)
        return f if probe.box is None else f + float(self.penalty @ np.abs(z - inside))

    def slopes(self, z: Floats, B: Floats, h: float, clarity: float) -> Floats:
        """Return the derivatives along the rows of B, where a step h changes f `clarity` noises."""
        probe = self.probe
        if self.refuge is not None or not probe.has_gradient:
            # Differences in the dilated space seldom straddle a kink, and central ones that do
            # still give a subgradient.
            t = h * min(max(1e-3 if self.refuge is not None else 1e-4, 30 / max(clarity, 1.0)), 0.3)
            return np.array([self.value(z + v) - self.value(z - v) for v in t * B]) / (2 * t)
        inside = probe.inside(z)
        g = probe.gradient(inside)
        if probe.box is not None:
            g = np.where(inside == z, g, self.penalty * np.sign(z - inside))
        g[self.unused] = 0.0
        return B @ g

    def _pulled_back(self, z: Floats, refuge: Floats) -> float:
        """Return the value where `refuge` leads from z to the edge, plus the price of the way."""
        probe, over, safe = self.probe, 0.0, 1e-12
        while not (f := probe.value(probe.inside(z + safe * refuge))) < self.brink:
            over, safe = safe, 100 * safe
            if safe > 1e6:
                return math.inf
        while safe - over > max(1e-6 * safe, 1e-13):
            middle = (over + safe) / 2
            if (value := probe.value(probe.inside(z + middle * refuge))) < self.brink:
                safe, f = middle, value
            else:
                over = middle
        return f + safe * self.rise
