"""What kind of point it is from which a lower one has been found."""

from talweg.native.kernel import Floats
from talweg.verdict.finding import Finding
from talweg.verdict.probe import MATTERS, VISIBLE, Probe, unit
from talweg.verdict.sections import Section, Shape
from talweg.verdict.verdict import Verdict


def name_fall(
    probe: Probe, sections: list[Section], finding: Finding, slack: float
) -> tuple[Verdict, Floats]:
    """Return the verdict on x, and the unit vector that leads down from it.

    x counts as stationary if a stationary point is within `slack` times the variables' sizes.
    """
    way = probe.lowest - probe.x
    is_stationary = not finding.cliffs and all(_is_stationary(probe, s, slack) for s in sections)
    if is_stationary and any(section.bend < -VISIBLE * probe.noise for section in sections):
        steepest = min(sections, key=lambda section: section.bend)
        is_top = not finding.held and all(section.bend < 0 for section in sections)
        return Verdict.MAXIMUM if is_top else Verdict.SADDLE, unit(steepest.downhill)
    if probe.reach(way) > 0.01:
        near = way * (0.01 / probe.reach(way))
        if max(abs(probe.rise(near)), abs(probe.rise(-near))) < 10 * VISIBLE * probe.noise:
            return Verdict.PLATEAU, unit(way)
    is_degenerate = any(section.shape is not Shape.PARABOLA for section in sections)
    is_saddle = is_stationary and is_degenerate and not finding.is_kinked
    return Verdict.SADDLE if is_saddle else Verdict.STALLED, unit(way)


def _is_stationary(probe: Probe, section: Section, slack: float) -> bool:
    ahead, behind, slope = section.ahead, section.behind, abs(section.slope)
    if section.shape is Shape.STRAIGHT:  # A cubic has no bend either.
        return abs(probe.rise(section.step / 2)) < 0.3 * abs(ahead)
    if section.shape is not Shape.PARABOLA and section.error > 10 * slope:
        # Higher powers prevail. They show on both sides, unlike the rim of a plateau.
        return ahead != 0 != behind and (0.2 < abs(ahead / behind) < 5 or section.bend > 0)
    is_near = slope * probe.reach(section.step) <= slack * abs(section.bend)
    return is_near or slope <= MATTERS * probe.noise
