"""The thorough test: look for a lower point in every way that a function can hide one.

A point is a minimum if the search fails. If it succeeds, the lower point is the evidence, and is
also where the default strategy goes on from.
"""

import math
from collections.abc import Sequence

import numpy as np

from talweg.native.kernel import Floats
from talweg.native.vectors import EPS
from talweg.problem.evaluator import Derivatives
from talweg.verdict.bowl import WIDTH
from talweg.verdict.finding import Finding, Point
from talweg.verdict.kinks import descend_along_kinks, is_tip
from talweg.verdict.probe import MATTERS, VISIBLE, Probe, unit
from talweg.verdict.sections import Section, Shape, read_section
from talweg.verdict.slopes import fits_beside, wrong_slopes
from talweg.verdict.survey import Survey, resolve
from talweg.verdict.valleys import Onset, explore, onset
from talweg.verdict.verdict import Verdict


def examine(
    probe: Probe, directions: Sequence[Floats] | None = None, slack: float = 1e-5
) -> Finding:
    """Return what kind of point `probe.x` is, in all directions or in the span of some.

    It counts as stationary if a stationary point is within `slack` times the variables' sizes.
    """
    return _Examination(probe, directions, slack).carry_out()


class _Examination:
    def __init__(self, probe: Probe, directions: Sequence[Floats] | None, slack: float) -> None:
        self.probe, self.directions, self.slack = probe, directions, slack
        self.finding = Finding(Verdict.MINIMUM)
        self.sections: list[Section] = []
        self.newton_point: Point | None = None

    def carry_out(self) -> Finding:
        probe, finding = self.probe, self.finding
        if self.directions is None:
            probe.calibrate()
        probe.listen()
        self._read_sections()
        self._adapt_to_noise()
        self._check_gradient()
        finding.noise, finding.is_noisy = probe.noise, probe.is_noisy
        finding.checked = None if self.directions is None else len(self.directions)

        cliffs = [section for section in self.sections if section.shape is Shape.CLIFF]
        finding.cliffs = [int(np.abs(cliff.step).argmax()) for cliff in cliffs]
        for cliff in cliffs:
            self._approach(cliff)
        first = [section for section in self.sections if section.shape is not Shape.CLIFF]
        finding.is_kinked = any(section.shape is Shape.KINK for section in first)
        survey = None
        self.sections = first
        if first and not finding.is_kinked:
            survey = resolve(probe, first)
            self.sections, finding.root = survey.sections, survey.root
            self._take_newton_step(survey)
        self._descend_along_sections()

        shapes = {section.shape for section in self.sections}
        # At the widths that noise calls for, any function is uneven.
        is_rough = bool(shapes & {Shape.KINK, Shape.CLIFF}) or (
            Shape.UNEVEN in shapes and not probe.is_noisy
        )
        # A slope that leads nowhere runs into a kink nearby.
        is_rough |= any(min(s.ahead, s.behind) < -VISIBLE * probe.noise for s in self.sections)
        if survey is not None and survey.gain > 1e4 * probe.noise:
            is_rough |= any(abs(s.slope) > 1e-3 * abs(s.bend) for s in self.sections)
        is_settled = True
        if finding.is_kinked or len(cliffs) > 1 or (is_rough and not probe.has_fallen()):
            is_settled = self._descend_along_kinks(first, cliffs)
        if not probe.has_fallen():
            explore(probe, self.sections, survey, finding)
        if probe.has_fallen() and not self._is_last_digits():
            self._report_fall()
        else:
            self._report_no_fall(is_settled)
        return finding

    def _read_sections(self) -> None:
        """Read a section along each direction, or each variable that no bound holds."""
        probe = self.probe
        if self.directions is not None:
            steps = [v * (WIDTH / probe.reach(v)) for v in self.directions]
        else:
            axes = np.diag(self._widths())
            self.finding.held = [i for i, axis in enumerate(axes) if self._is_held(i, axis)]
            steps = list(np.delete(axes, self.finding.held, axis=0))
        self.sections = [read_section(probe, step) for step in steps]

    def _widths(self) -> Floats:
        probe = self.probe
        widths = WIDTH * probe.sizes
        return widths if probe.box is None else np.minimum(widths, np.ptp(probe.box, axis=0) / 8)

    def _is_held(self, i: int, axis: Floats) -> bool:
        """Whether variable i is as good as on a bound, from which the function slopes up."""
        probe = self.probe
        if probe.box is None or axis[i] == 0:
            return probe.box is not None
        below, above = probe.x[i] - probe.box.lower[i], probe.box.upper[i] - probe.x[i]
        if min(below, above) > axis[i]:
            return False
        inward = axis if below < above else -axis

        def rise(t: float) -> float:
            return probe.value(probe.inside(probe.x + t * inward)) - probe.f

        if min(below, above) > 0 and rise(-2.0) > 2 * probe.noise:
            return False
        t = 1.0
        while abs(far := rise(t)) < VISIBLE * probe.noise and t < 1e3:
            t *= 10
        if not VISIBLE * probe.noise <= far < 8 * rise(t / 4) and far != math.inf:
            return False
        return min(rise(1e-3 * t), rise(1e-7 * t)) >= -MATTERS * probe.noise and far < math.inf

    def _adapt_to_noise(self) -> None:
        """Read the sections again if noise hides their shape, or is not what it seemed."""
        probe = self.probe
        if not probe.is_noisy and (stair := self._stair_height()):
            probe.noise, probe.is_noisy = stair / 2, True
            self._read_sections()
            return
        if not probe.is_noisy:
            return
        if not probe.is_random and all(section.shape is Shape.LEVEL for section in self.sections):
            # What never rises above its noise may be a feature narrower than the measurement.
            probe.listen(span=1e-6)
            self._read_sections()
            return
        for repeats in (8, 64):
            blurred = [s for s in self.sections if s.shape is not Shape.PARABOLA]
            is_wide = any(probe.reach(s.step) > 0.01 for s in blurred if s.shape is not Shape.LEVEL)
            if not is_wide or probe.f - probe.lowest_value > 30 * probe.noise:
                break
            noise = probe.noise
            probe.average(repeats)
            self._read_sections()
            if probe.noise > noise / 1.5:
                break

    def _stair_height(self) -> float:
        """Return the step in which the values are rounded, if they are, and otherwise zero."""
        probe = self.probe
        for section in self.sections:
            highest = max(abs(section.ahead), abs(section.behind))
            if (
                section.shape in (Shape.PARABOLA, Shape.LEVEL, Shape.STRAIGHT)
                or highest == math.inf
            ):
                continue
            if probe.rise(section.step / 64) != 0 and probe.rise(section.step / -64) != 0:
                continue
            way = section.step if abs(section.ahead) == highest else -section.step
            kind, height = onset(probe, way)
            if kind is Onset.JUMP:
                far = [
                    probe.value(probe.inside(probe.x + t * way)) for t in (300.0, -300.0, 3000.0)
                ]
                if sum(30 * abs(height) < abs(f - probe.f) < math.inf for f in far) >= 2:
                    return abs(height)
        return 0.0

    def _check_gradient(self) -> None:
        """Stop using the gradient if it is the user's and wrong, or follows the noise."""
        probe = self.probe
        is_given = probe.evaluator.derivatives is Derivatives.GIVEN
        if not (is_given or (probe.has_gradient and probe.is_noisy)):
            return
        wrong = wrong_slopes(probe, self.sections)
        kinks = [section.step for section in self.sections if section.shape is Shape.KINK]
        probe.has_gradient = not wrong and all(
            fits_beside(probe, step * (WIDTH / probe.reach(step))) for step in kinks
        )
        if is_given:
            self.finding.wrong_slopes = wrong

    def _approach(self, cliff: Section) -> None:
        """Go to the edge of a cliff, and away from it, in search of a fall."""
        probe = self.probe
        outward = cliff.step if cliff.ahead > cliff.behind else -cliff.step
        safe, over, brink = 0.0, 1.0, max(cliff.ahead, cliff.behind)
        for _ in range(40):
            middle = (safe + over) / 2
            if probe.value(probe.inside(probe.x + middle * outward)) - probe.f < brink / 2:
                safe = middle
            else:
                over = middle
        probe.descend(probe.x, probe.f, outward * (-WIDTH / probe.reach(outward)))

    def _take_newton_step(self, survey: Survey) -> None:
        probe = self.probe
        if not survey.curved.any():
            return
        step = survey.newton_step()
        if not np.isfinite(step).all():
            return
        z = probe.inside(probe.x + step)
        self.newton_point = Point(z, probe.value(z))
        self.finding.remaining = survey.gain
        if survey.gain > probe.noise:
            probe.descend(probe.x, probe.f, step)
        if probe.f - probe.lowest_value < survey.gain / 10 > probe.noise:
            # The model is off in some direction, which need not spoil the others.
            for section in self.sections:
                if (
                    section.bend > 0
                    and section.slope * (section.slope / section.bend) > probe.noise
                ):
                    step = section.step * (-section.slope / section.bend)
                    probe.descend(probe.lowest, probe.lowest_value, step)

    def _descend_along_sections(self) -> None:
        """Follow each section that leads down in a way that a Newton step does not cover."""
        probe = self.probe
        falling = [
            section
            for section in self.sections
            if min(section.ahead, section.behind) < -MATTERS * probe.noise
            and not (section.shape is Shape.PARABOLA and section.bend > 0)
        ]
        falling.sort(key=lambda section: min(section.ahead, section.behind))
        steps = [s.step if s.ahead <= s.behind else -s.step for s in falling]
        for step in steps[:3]:
            probe.descend(probe.x, probe.f, step)
        if len(steps) > 1:
            probe.descend(probe.x, probe.f, np.sum(steps, axis=0))

    def _descend_along_kinks(self, first: list[Section], cliffs: list[Section]) -> bool:
        """Return whether the descent came to rest, and covered every direction."""
        probe = self.probe
        ways = [s.step for s in first if s.shape is not Shape.LEVEL]
        inward = [s.step if s.ahead < s.behind else -s.step for s in cliffs]
        if len(cliffs) > 1:
            ways += inward
        if not ways:
            return True
        steps = np.array([way * max(1.0, 10 * WIDTH / probe.reach(way)) for way in ways])
        refuge = steps[-len(cliffs) :].sum(axis=0) if len(cliffs) > 1 else None
        brink = min((max(s.ahead, s.behind) for s in cliffs), default=math.inf)
        is_settled = descend_along_kinks(probe, steps, refuge, probe.f + brink / 2)
        if self.directions is None or not self.finding.is_kinked:
            return is_settled
        return probe.has_gradient and is_tip(probe, steps[-1])

    def _is_last_digits(self) -> bool:
        """Whether the fall is only that of a smooth minimum's last few digits."""
        probe = self.probe
        is_cupped = all(
            section.bend > 0 and section.shape in (Shape.PARABOLA, Shape.FLAT)
            for section in self.sections
        )
        moved, sizes = np.abs(probe.lowest - probe.x), np.abs(probe.x)
        if self.finding.cliffs or not is_cupped or (moved > 1e-8 * sizes).any():
            return False
        fall = probe.f - probe.lowest_value
        return (moved <= 1e-11 * sizes).all() or fall <= 1e-24 * probe.rise(
            probe.x0 - probe.x
        ) < math.inf

    def _report_no_fall(self, is_settled: bool) -> None:
        probe, finding, newton = self.probe, self.finding, self.newton_point
        if finding.verdict is not Verdict.MINIMUM:
            return
        if not is_settled:
            finding.verdict = Verdict.STALLED
        elif newton and not finding.flat:
            # The model places the minimum more finely than a comparison of values can.
            ceiling = probe.f + 3 * probe.noise if probe.is_noisy else probe.lowest_value
            finding.lower = newton if newton.value <= ceiling + EPS * abs(probe.f) else None
        if finding.lower is None and not probe.is_noisy and probe.lowest_value < probe.f:
            is_near = probe.reach(probe.lowest - probe.x) < 1e-6
            finding.lower = Point(probe.lowest, probe.lowest_value) if is_near else None

    def _report_fall(self) -> None:
        probe, finding = self.probe, self.finding
        if any(section.shape is Shape.FLAT for section in self.sections):
            probe.descend(probe.x, probe.f, probe.lowest - probe.x)  # A stray probe may have hit.
            probe.has_fallen()
        finding.verdict = self._kind_of_fall()
        way = probe.lowest - probe.x
        if finding.verdict in (Verdict.SADDLE, Verdict.MAXIMUM):
            steepest = min(self.sections, key=lambda section: section.bend)
            if steepest.bend < 0:
                way = steepest.step if steepest.ahead <= steepest.behind else -steepest.step
        finding.direction = unit(way)
        # No digit is ever the last on the way to a minimum at zero, so try zero itself.
        is_tiny = np.abs(probe.lowest) < np.where(probe.x0 == 0, 1e-8, 1e-4 * np.abs(probe.x0))
        if (is_tiny & (probe.lowest != 0)).any():
            probe.value(probe.inside(np.where(is_tiny, 0.0, probe.lowest)))
        finding.lower = Point(probe.lowest, probe.lowest_value)
        finding.remaining = probe.f - probe.lowest_value

    def _kind_of_fall(self) -> Verdict:
        probe, sections = self.probe, self.sections
        is_stationary = not self.finding.cliffs and all(map(self._is_stationary, sections))
        if is_stationary and any(section.bend < -VISIBLE * probe.noise for section in sections):
            is_top = not self.finding.held and all(section.bend < 0 for section in sections)
            return Verdict.MAXIMUM if is_top else Verdict.SADDLE
        way = probe.lowest - probe.x
        if probe.reach(way) > 0.01:
            way *= 0.01 / probe.reach(way)
            if max(abs(probe.rise(way)), abs(probe.rise(-way))) < 10 * VISIBLE * probe.noise:
                return Verdict.PLATEAU
        is_degenerate = any(section.shape is not Shape.PARABOLA for section in sections)
        is_saddle = is_stationary and is_degenerate and not self.finding.is_kinked
        return Verdict.SADDLE if is_saddle else Verdict.STALLED

    def _is_stationary(self, section: Section) -> bool:
        probe = self.probe
        if section.shape is Shape.STRAIGHT:  # A cubic has no bend either.
            return abs(probe.rise(section.step / 2)) < 0.3 * abs(section.ahead)
        if section.shape is not Shape.PARABOLA and section.error > 10 * abs(section.slope):
            return section.ahead * section.behind != 0 and (
                0.2 < abs(section.ahead / section.behind) < 5 or section.bend > 0
            )
        slope = abs(section.slope)
        is_near = slope * probe.reach(section.step) <= self.slack * abs(section.bend)
        return is_near or slope <= MATTERS * probe.noise
