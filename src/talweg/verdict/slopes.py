"""The check of a gradient against the values."""

import numpy as np

from talweg.native.kernel import Floats
from talweg.verdict.finding import WrongSlope
from talweg.verdict.probe import Probe
from talweg.verdict.sections import Section, Shape, read_section

_READABLE = (Shape.PARABOLA, Shape.STRAIGHT, Shape.LEVEL)


def wrong_slopes(probe: Probe, sections: list[Section]) -> list[WrongSlope]:
    """Return the components in which the gradient contradicts the slopes of these sections."""
    g = probe.gradient(probe.x)
    wrong: dict[int, WrongSlope] = {}
    for section in sections:
        found = _compare(probe, g, section)
        # A direction in many variables is halved until one of them is left.
        while found and len(support := np.flatnonzero(section.step)) > 1:
            first = section.step.copy()
            first[support[len(support) // 2 :]] = 0.0
            for half in (first, section.step - first):
                section = read_section(probe, half)
                if found := _compare(probe, g, section):
                    break
        if found:
            wrong[found.variable] = found
    return list(wrong.values())


def fits_beside(probe: Probe, step: Floats) -> bool:
    """Whether the gradient fits the values a `step` from x, where a kink at x does not matter."""
    near, middle, far = (probe.inside(probe.x + share * step) for share in (0.999, 1.0, 1.001))
    measured = probe.value(far) - probe.value(near)
    given = _along(probe.gradient(middle), far - near)
    return abs(given - measured) <= 1e-3 * abs(measured) + 20 * probe.noise


def _compare(probe: Probe, g: Floats, section: Section) -> WrongSlope | None:
    """Compare the slopes at x and, since both may vanish there, at the end of the section too."""
    if section.shape not in _READABLE:
        return None
    step, end = section.step, probe.x + section.step
    pairs = [(_along(g, step), section.slope)]
    if (probe.inside(end) == end).all():
        pairs.append((_along(probe.gradient(end), step), section.slope + section.bend))
    for allowance, (given, measured) in zip((1, 8), pairs):
        doubt = 2 * section.error + 30 * probe.noise + 1e-3 * abs(section.bend)
        if section.shape is not Shape.PARABOLA:
            doubt += 100 * probe.noise
        if abs(given - measured) > 0.01 * abs(measured) + allowance * doubt:
            i = int(np.abs(step).argmax())
            return WrongSlope(i, given / step[i], measured / step[i])
    return None


def _along(g: Floats, step: Floats) -> float:
    """Return g @ step, whatever g holds for the variables that do not move."""
    moving = step != 0
    return float(g[moving] @ step[moving])
