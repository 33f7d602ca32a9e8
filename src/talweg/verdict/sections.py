"""The shape of a function along one line, read at a width that suits it."""

import math
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from talweg.native.kernel import Floats
from talweg.native.vectors import EPS
from talweg.verdict.probe import VISIBLE, Probe


class Shape(Enum):
    PARABOLA = auto()  # opening up or down
    STRAIGHT = auto()  # a slope with no curvature in sight
    LEVEL = auto()  # no change in sight
    FLAT = auto()  # of a higher order than a parabola, or level for a stretch
    UNEVEN = auto()  # of about the second order, but not the same on both sides
    KINK = auto()
    CLIFF = auto()  # undefined, or a jump, close to one side


class Section(NamedTuple):
    """What the function does at x + step and x - step."""

    shape: Shape
    step: Floats
    ahead: float
    behind: float
    slope: float  # the derivative along `step`
    error: float = 0.0  # how far the values are from a parabola
    order: float = 2.0  # the power of the width with which the bend grows

    @property
    def bend(self) -> float:
        """The second difference."""
        return self.ahead + self.behind

    @property
    def is_stiff(self) -> bool:
        return self.shape is Shape.PARABOLA and self.bend > 0

    @property
    def downhill(self) -> Floats:
        """The step to the lower side."""
        return self.step if self.ahead <= self.behind else -self.step

    @property
    def fall(self) -> float:
        """How much lower that side is than x."""
        return -min(self.ahead, self.behind)


def read_section(probe: Probe, step: Floats, longest: float | None = None) -> Section:
    """Return the section through x along `step`, stretched by no more than `longest`.

    The width grows until the curvature stands out from the noise, and shrinks until it is that of
    a parabola. If no width does both, the narrowest that shows anything gives the shape.
    """
    t, growth, too_narrow, too_wide = 1.0, 10.0, 0.0, math.inf
    longest = longest or max(1e16, 1e8 / float(np.abs(step).max()))
    found: Section | None = None
    brink = math.inf  # A change this large is a fall over a known cliff.
    for _ in range(24):
        v = t * step
        ahead, behind = probe.rise(v), probe.rise(-v)
        bend, change = abs(ahead + behind), abs(ahead) + abs(behind)
        noise = probe.noise + EPS * change
        if not change < brink:
            if found is not None and found.shape is Shape.PARABOLA:
                break
            if t <= 1:
                found = Section(Shape.CLIFF, v, ahead, behind, 0.0)
            too_wide, factor = t, 0.01
        elif bend < VISIBLE * noise:
            if change > VISIBLE * noise and (found is None or found.shape is Shape.STRAIGHT):
                found = Section(Shape.STRAIGHT, v, ahead, behind, (ahead - behind) / 2)
                if change > 1e9 * probe.noise and t > 1:
                    break
            too_narrow, factor = t, growth
            if bend > 10 * noise:
                factor = math.sqrt(3 * VISIBLE * noise / bend)
            if t * probe.reach(step) > 1:
                growth *= 10
        else:
            section = _classify(probe, v, ahead, behind, noise)
            if section.shape is Shape.PARABOLA:
                # A probe that is far too wide spoils the slope by more than noise does.
                blur = ((section.error / bend) ** 2 + EPS) ** 2 * bend
                if min(blur, 1e-8 * bend) > probe.noise and not probe.is_exact and t > 1e-12:
                    found, too_wide = section, t
                    t *= max(math.sqrt(1e7 * probe.noise / bend), 1e-3)
                    continue
                found = section
                is_sharp = bend > 1e5 * noise or section.error > 12 * noise
                if is_sharp or too_wide < math.inf or probe.reach(v) > 3e-3:
                    break
                too_narrow, factor = t, min(math.sqrt(1e6 * noise / bend), 20.0)
            elif found is not None and found.shape is Shape.PARABOLA:
                break
            else:
                if section.shape is Shape.CLIFF and t > 1:
                    section = section._replace(shape=Shape.FLAT)
                elif section.shape is Shape.CLIFF and min(abs(ahead), abs(behind)) < 1e-3 * change:
                    brink = change / 2
                elif found is not None and found.shape is Shape.KINK:
                    if too_narrow == 0 or section.fall > VISIBLE * noise or probe.reach(v) < 1e-8:
                        section = section._replace(shape=Shape.KINK)  # x lies just beside it.
                found, too_wide = section, t
                power = min(max(section.order, 1.0), 4.0)
                faintest = (2 * VISIBLE * probe.noise / bend) ** (1 / power)
                if faintest > 0.5 or t < 1e-13:
                    break
                factor = max(faintest, 0.01 if section.error > 0.4 * bend else 0.1)
        wanted = t * factor
        if too_wide < 3 * too_narrow or t >= longest:
            break
        is_bracketed = too_narrow < wanted < too_wide
        t = min(wanted, longest) if is_bracketed else math.sqrt(too_narrow * too_wide)
    return found or Section(Shape.LEVEL, step, 0.0, 0.0, 0.0)


def equalised(probe: Probe, sections: list[Section]) -> list[Section]:
    """Stretch the flat sections to bend alike, so that each has its say in a mixture of them.

    Around an exact zero they are far narrower than the parabolas, which then shrink to match.
    """
    is_flat = [s.shape is Shape.FLAT and 2 < s.order < 12 for s in sections]
    bend = max((abs(s.bend) for s, flat in zip(sections, is_flat) if flat), default=0.0)

    def stretched(s: Section, slope: float) -> Section:
        k = bend / abs(s.bend)
        t = k ** (1 / s.order)
        return Section(
            s.shape, t * s.step, k * s.ahead, k * s.behind, t * slope, k * s.error, s.order
        )

    def is_too_wide(s: Section) -> bool:
        is_centred = s.shape is Shape.PARABOLA and abs(s.slope) < 1e-8 * s.bend
        return probe.is_exact and is_centred and 0 < bend < s.bend

    return [
        stretched(s, s.slope) if flat else stretched(s, 0.0) if is_too_wide(s) else s
        for s, flat in zip(sections, is_flat)
    ]


def _classify(probe: Probe, v: Floats, ahead: float, behind: float, noise: float) -> Section:
    """Return the section of width v, whose shape shows in the values at half that width."""
    half = v / 2
    near_ahead, near_behind = probe.rise(half), probe.rise(-half)
    bend, near_bend = ahead + behind, near_ahead + near_behind
    if not math.isfinite(near_bend):
        return Section(Shape.CLIFF, half, near_ahead, near_behind, 0.0)
    cubic = (ahead - behind) - 2 * (near_ahead - near_behind)
    slope = (ahead - behind) / 2 - 2 * cubic / 3
    error = abs(bend - 4 * near_bend) + abs(cubic)
    order = math.log2(abs(bend)) - math.log2(abs(near_bend)) if near_bend else math.inf
    if error <= 0.03 * abs(bend) + 12 * noise:
        shape = Shape.PARABOLA
    elif order < 0.1 or (order > 25 and abs(near_ahead - near_behind) > 1e5 * probe.noise):
        shape = Shape.CLIFF
    else:
        shape = Shape.KINK if order < 1.5 else Shape.UNEVEN if order < 2.5 else Shape.FLAT
    return Section(shape, v, ahead, behind, slope, error, order)
