"""The search for a lower point close by: by a Newton step, and along cliffs, kinks and valleys."""

import math

import numpy as np

from talweg.native.vectors import EPS
from talweg.problem.evaluator import Derivatives
from talweg.verdict.axes import Axes
from talweg.verdict.bowl import WIDTH
from talweg.verdict.falls import name_fall
from talweg.verdict.finding import Finding, Point
from talweg.verdict.kinks import descend_along_kinks, is_tip
from talweg.verdict.probe import MATTERS, VISIBLE, Probe
from talweg.verdict.sections import Section, Shape
from talweg.verdict.slopes import fits_beside, wrong_slopes
from talweg.verdict.survey import Survey, resolve
from talweg.verdict.valleys import explore
from talweg.verdict.verdict import Verdict


def look_nearby(axes: Axes, slack: float) -> Finding:
    """Return what kind of point the `axes` cross at, as far as its surroundings show."""
    return _Examination(axes.probe, axes).carry_out(slack)


class _Examination:
    def __init__(self, probe: Probe, axes: Axes) -> None:
        self.probe, self.axes = probe, axes
        self.cliffs = [section for section in axes.sections if section.shape is Shape.CLIFF]
        self.sections = [section for section in axes.sections if section.shape is not Shape.CLIFF]
        self.survey: Survey | None = None
        self.newton_point: Point | None = None

        finding = self.finding = Finding(Verdict.MINIMUM)
        finding.noise, finding.is_noisy, finding.held = probe.noise, probe.is_noisy, list(axes.held)
        finding.checked = None if axes.directions is None else len(axes.directions)
        finding.cliffs = [int(np.abs(cliff.step).argmax()) for cliff in self.cliffs]
        finding.is_kinked = any(section.shape is Shape.KINK for section in self.sections)

    def carry_out(self, slack: float) -> Finding:
        probe, finding = self.probe, self.finding
        self._check_gradient()
        for cliff in self.cliffs:
            self._approach(cliff)
        if self.sections and not finding.is_kinked:
            survey = self.survey = resolve(probe, self.sections)
            self.sections, finding.root = survey.sections, survey.root
            self._take_newton_step(survey)
        self._descend_along_sections()

        is_covered = True
        if (
            finding.is_kinked
            or len(self.cliffs) > 1
            or (not probe.has_fallen() and self._is_rough())
        ):
            is_covered = self._descend_along_kinks()
        if not probe.has_fallen():
            explore(probe, self.sections, self.survey, finding)

        if probe.has_fallen() and not self._is_last_digits():
            self._report_fall(slack)
        elif finding.verdict is Verdict.MINIMUM and not is_covered:
            finding.verdict = Verdict.STALLED
        elif finding.verdict is Verdict.MINIMUM:
            finding.lower = self._polished()
        return finding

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
        probe, inward = self.probe, cliff.downhill
        safe, over, brink = 0.0, 1.0, max(cliff.ahead, cliff.behind)
        for _ in range(40):
            middle = (safe + over) / 2
            if probe.value(probe.inside(probe.x - middle * inward)) - probe.f < brink / 2:
                safe = middle
            else:
                over = middle
        probe.descend(probe.x, probe.f, inward * (WIDTH / probe.reach(inward)))

    def _take_newton_step(self, survey: Survey) -> None:
        probe = self.probe
        if not survey.curved.any() or not np.isfinite(step := survey.newton_step()).all():
            return
        z = probe.inside(probe.x + step)
        self.newton_point, self.finding.remaining = Point(z, probe.value(z)), survey.gain
        if survey.gain > probe.noise:
            probe.descend(probe.x, probe.f, step)
        if max(probe.f - probe.lowest_value, probe.noise) < survey.gain / 10:
            # The model is off in some direction, which need not spoil the others.
            for section in self.sections:
                share = section.slope / section.bend if section.bend > 0 else 0.0
                if share * section.slope > probe.noise:
                    probe.descend(probe.lowest, probe.lowest_value, -share * section.step)

    def _descend_along_sections(self) -> None:
        """Follow each section that leads down in a way that a Newton step does not cover."""
        probe = self.probe
        falling = [s for s in self.sections if s.fall > MATTERS * probe.noise and not s.is_stiff]
        steps = [section.downhill for section in sorted(falling, key=lambda s: -s.fall)]
        for step in steps[:3]:
            probe.descend(probe.x, probe.f, step)
        if len(steps) > 1:
            probe.descend(probe.x, probe.f, np.sum(steps, axis=0))

    def _is_rough(self) -> bool:
        """Whether there are signs of a kink, although no variable shows one."""
        probe, sections = self.probe, self.sections
        rough = {Shape.KINK, Shape.CLIFF}
        if not probe.is_noisy:  # At the widths that noise calls for, any function is uneven.
            rough.add(Shape.UNEVEN)
        # A slope that has led nowhere runs into a kink nearby.
        has_slope = any(section.fall > VISIBLE * probe.noise for section in sections)
        if self.survey is not None and self.survey.gain > 1e4 * probe.noise:
            has_slope |= any(abs(section.slope) > 1e-3 * abs(section.bend) for section in sections)
        is_uneven = any(section.shape in rough for section in sections)
        return has_slope or is_uneven or not self.axes.held_slopes_add_up()

    def _descend_along_kinks(self) -> bool:
        """Return whether the descent could be made, and stands for every direction."""
        probe, axes = self.probe, self.axes
        # A single cliff lies across one variable, and acts as a bound. Several may be one slope.
        cliffs = self.cliffs if len(self.cliffs) > 1 else []
        ways = [step for step, rise in axes.held.values() if rise]
        ways += [s.step for s in axes.sections if s.shape not in (Shape.LEVEL, Shape.CLIFF)]
        ways += [cliff.downhill for cliff in cliffs]
        if not ways:
            return True
        steps = np.array([way * max(1.0, 10 * WIDTH / probe.reach(way)) for way in ways])
        refuge = steps[-len(cliffs) :].sum(axis=0) if cliffs else None
        brink = min((max(cliff.ahead, cliff.behind) for cliff in self.cliffs), default=math.inf)
        is_made = descend_along_kinks(probe, steps, refuge, probe.f + brink / 2)
        if axes.directions is None or not self.finding.is_kinked:
            return is_made
        return probe.has_gradient and is_tip(probe, steps[-1])

    def _is_last_digits(self) -> bool:
        """Whether the fall is only that of a smooth minimum's last few digits."""
        probe = self.probe
        is_cupped = all(s.is_stiff or (s.shape is Shape.FLAT and s.bend > 0) for s in self.sections)
        moved, sizes = np.abs(probe.lowest - probe.x), np.abs(probe.x)
        if self.cliffs or not is_cupped or (moved > 1e-8 * sizes).any():
            return False
        if (moved <= 1e-11 * sizes).all():
            return True
        return probe.f - probe.lowest_value <= 1e-24 * probe.rise(probe.x0 - probe.x) < math.inf

    def _polished(self) -> Point | None:
        """Return a point that is nearer to the minimum at x, if one has been seen."""
        probe, newton = self.probe, self.newton_point
        # The model places the minimum more finely than a comparison of values can.
        ceiling = probe.f + 3 * probe.noise if probe.is_noisy else probe.lowest_value
        if newton and not self.finding.flat and newton.value <= ceiling + EPS * abs(probe.f):
            return newton
        is_better = not probe.is_noisy and probe.lowest_value < probe.f
        if is_better and probe.reach(probe.lowest - probe.x) < 1e-6:
            return Point(probe.lowest, probe.lowest_value)
        return None

    def _report_fall(self, slack: float) -> None:
        probe, finding = self.probe, self.finding
        if any(section.shape is Shape.FLAT for section in self.sections):
            probe.descend(probe.x, probe.f, probe.lowest - probe.x)  # A stray probe may have hit.
            probe.has_fallen()
        finding.verdict, finding.direction = name_fall(probe, self.sections, finding, slack)
        # No digit is ever the last on the way to a minimum at zero, so try zero itself.
        is_tiny = np.abs(probe.lowest) < np.where(probe.x0 == 0, 1e-8, 1e-4 * np.abs(probe.x0))
        if (is_tiny & (probe.lowest != 0)).any():
            probe.value(probe.inside(np.where(is_tiny, 0.0, probe.lowest)))
        finding.lower = Point(probe.lowest, probe.lowest_value)
        finding.remaining = probe.f - probe.lowest_value
