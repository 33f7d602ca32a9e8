"""Walks along the directions in which a function hardly changes."""

import math
from collections.abc import Iterator
from enum import Enum, auto

import numpy as np

from talweg.native.kernel import Floats
from talweg.verdict.finding import Finding
from talweg.verdict.probe import MATTERS, VISIBLE, Probe, sizes_of, unit
from talweg.verdict.sections import Section, Shape
from talweg.verdict.survey import Survey
from talweg.verdict.verdict import Verdict

MIXTURES = 40
MAX_WALKS = 6
ENDLESS = 8.0
"""A valley that stays level for this many times the variables' size is taken to have no end."""


class Onset(Enum):
    """How a function leaves a level stretch."""

    NEVER = auto()
    POWER = auto()  # like a power of the distance from its edge: the stretch is truly level
    FADING = auto()  # faster than any power: the stretch is a tail that rounding has flattened
    JUMP = auto()


def explore(probe: Probe, sections: list[Section], survey: Survey | None, finding: Finding) -> None:
    """Walk the flat directions and mixtures of them, and note in `finding` what they are like."""
    weak = [section for section in sections if _is_weak(probe, section, survey)]
    if not weak:
        return
    flat = [section.step for section in weak if section.shape is not Shape.UNEVEN]
    finding.flat = [unit(step) for step in flat]
    scale = np.where(np.abs(probe.x) > 1e-6 * probe.sizes, np.abs(probe.x), probe.sizes)
    shares = [np.abs(step / scale) / np.abs(step / scale).max() for step in flat]
    finding.undetermined = np.flatnonzero(np.any(np.array(shares) > 1e-3, axis=0)).tolist()

    if len(weak) > 1:  # A higher-order saddle may lead down in a narrow range of mixtures only.
        steps = np.array([section.step for section in weak])
        for mixture in probe.random.uniform(-2, 2, (MIXTURES, len(weak))) @ steps:
            # In a corner, nearly all mixtures lead out of the bounds. Their reflections do not.
            probe.value(probe.inside(2 * probe.inside(probe.x + mixture) - (probe.x + mixture)))
        if probe.has_fallen():
            return

    onsets = set()
    for step in _ways(probe, weak, sections):
        ends = [walk(probe, step, survey), walk(probe, -step, survey)]
        if probe.has_fallen():
            return
        endless = [way for way in ends if way is not None]
        if len(endless) == 1 and not _is_scale_free(probe, endless[0]):
            kind, _ = onset(probe, -endless[0], survey)
            if kind is Onset.FADING and not probe.has_fallen():
                finding.verdict, finding.is_fading = Verdict.PLATEAU, True
                finding.direction = unit(endless[0])
                return
            onsets.add(kind)
        elif len(weak) == len(sections) and onsets <= {Onset.JUMP, Onset.NEVER}:
            onsets |= {onset(probe, way)[0] for way in (step, -step)}
    rises_somewhere = len(weak) < len(sections) or not onsets <= {Onset.JUMP, Onset.NEVER}
    if not (rises_somewhere or finding.held or finding.cliffs or _is_cupped(probe, weak)):
        finding.verdict = Verdict.PLATEAU


def _is_scale_free(probe: Probe, way: Floats) -> bool:
    """Whether `way` only rescales variables whose ratios alone matter, and so ends at zero."""
    is_scaled = np.abs(way / probe.sizes) > 1e-6
    if np.count_nonzero(is_scaled) < 2:
        return False
    least = 1e-3 * float(np.min(sizes_of(0 * way, probe.x0) / probe.sizes))
    points = (np.where(is_scaled, t * probe.x, probe.x) for t in (0.7, 0.4, 0.1, least))
    return all(abs(probe.value(probe.inside(z)) - probe.f) <= VISIBLE * probe.noise for z in points)


def _is_weak(probe: Probe, section: Section, survey: Survey | None) -> bool:
    """Whether a section has no curvature to speak of, or none beside that of its own variables."""
    if section.shape is Shape.UNEVEN:
        return min(section.ahead, section.behind) < section.bend / 10
    if section.shape is not Shape.PARABOLA:
        return section.shape not in (Shape.KINK, Shape.CLIFF)
    if survey is None or survey.axes is None:
        return False
    return abs(section.bend) < 1e-14 * float(survey.axes @ section.step**2)


def _is_cupped(probe: Probe, sections: list[Section]) -> bool:
    """Whether the function rises close to x along some section."""
    return any(s.bend > 0 and probe.reach(s.step) <= 1e-4 for s in sections)


def _ways(probe: Probe, weak: list[Section], sections: list[Section]) -> Iterator[Floats]:
    """Yield the weak directions that are most likely to hide a fall, and some mixtures."""
    steps = np.array([section.step for section in weak])
    if len(weak) > 1:
        # The way that the search came, and the way to the origin, as far as they are flat.
        stiff = [section for section in sections if all(section is not other for other in weak)]
        basis = np.array([s.step / probe.sizes / probe.reach(s.step) for s in weak + stiff])
        for way in (probe.x - probe.x0, probe.x):
            if stiff:
                shares = np.linalg.lstsq(basis.T, way / probe.sizes)[0][: len(weak)]
                way = shares @ basis[: len(weak)] * probe.sizes
            if probe.reach(way) > 1e-6:
                yield way
    lopsided = sorted(weak, key=lambda section: -abs(section.ahead - section.behind))
    yield from (section.step for section in lopsided[:MAX_WALKS])
    if len(weak) > 1:
        yield from probe.random.standard_normal((min(len(weak) + 1, MAX_WALKS), len(weak))) @ steps


def walk(probe: Probe, step: Floats, survey: Survey | None) -> Floats | None:
    """Follow a valley from x at doubling distances, for as long as its floor does not rise.

    Returns the way that it leads if it has no end. The probe remembers any fall.
    """
    z, floor, way = probe.x, probe.f, None
    step = step / max(1.0, 128 * probe.reach(step))
    for stride in range(70):
        ahead = probe.inside(z + step)
        if not np.isfinite(ahead).all() or (probe.box is not None and (ahead == z).all()):
            return None
        value = probe.value(ahead)
        if survey is not None and floor + probe.noise < value < math.inf:
            ahead, value = survey.settle(ahead, value)
        distance = probe.reach(ahead - probe.x)
        if value > floor + VISIBLE * probe.noise:
            break
        if distance > 1e12 and value >= floor:
            break
        if way is None and distance >= ENDLESS:
            way = ahead - probe.x
        growth = 1 if stride == 0 else 30 if distance > ENDLESS else 4 if distance < 1e-3 else 2
        z, step, floor = ahead, growth * (ahead - z), min(floor, value)
    if way is not None and probe.box is not None:
        limits = np.where(way > 0, probe.box.upper, probe.box.lower)
        if np.isfinite(limits[np.abs(way / probe.sizes) > 1]).any():
            return None
    return way


def onset(probe: Probe, way: Floats, survey: Survey | None = None) -> tuple[Onset, float]:
    """Return how the function first departs from f(x) along `way`, and any jump that it makes."""

    def rise(t: float) -> float:
        return probe.value(probe.inside(probe.x + t * way)) - probe.f

    threshold = MATTERS * probe.noise
    level, risen = 0.0, min(2.0**-10 / probe.reach(way), 1.0)
    for _ in range(16):
        if abs(first := rise(risen)) > threshold:
            break
        level, risen = risen, (2 if 0.1 < risen * probe.reach(way) < 4 else 8) * risen
    else:
        return Onset.NEVER, 0.0
    is_towering = 1e6 * threshold < first < math.inf
    for _ in range(24):
        middle = (level + risen) / 2
        if abs(change := rise(middle)) > threshold:
            risen, first = middle, change
        else:
            level = middle
    if not 0 < first < math.inf:
        return Onset.JUMP, abs(first)

    width, last, doublings = risen - level, first, 0
    is_jump = first > 10 * threshold and rise(risen + 3 * width) < 1.01 * first
    jump = first if is_jump else 0.0
    for _ in range(60):
        width *= 2
        now = rise(level + width)
        if not last / 2 <= now < math.inf:
            break
        # The edge lies anywhere in the first width, so the first ratio says nothing.
        if now > max(130 * last, 1e3 * threshold) and last != first:
            # A line that strays from a level valley climbs its wall, which may be as steep.
            z = probe.inside(probe.x + (level + width) * way)
            is_wall = survey and survey.settle(z, probe.f + now)[1] < probe.f + now / 10
            return Onset.POWER if is_wall else Onset.FADING, jump
        doublings = doublings + 1 if now > 1.9 * last else 0
        if doublings == 6:  # An exponential's ratio would have gone from 2 past 130 by now.
            return Onset.JUMP if is_jump else Onset.POWER, jump
        last = now
    else:
        return Onset.JUMP if is_jump else Onset.POWER, jump
    # The rise came to a pole, a cliff or a crest before it had shown its order.
    is_fading = is_towering and last < 1e3 * first
    return Onset.JUMP if is_jump else Onset.FADING if is_fading else Onset.POWER, jump
