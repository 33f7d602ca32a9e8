"""The first look around a point: a section along each variable, at widths that suit the noise."""

import math
from collections.abc import Sequence

import numpy as np

from talweg.native.kernel import Floats
from talweg.verdict.bowl import WIDTH
from talweg.verdict.probe import MATTERS, VISIBLE, Probe, sizes_of
from talweg.verdict.sections import Section, Shape, read_section
from talweg.verdict.valleys import onset

_SMOOTH = (Shape.PARABOLA, Shape.LEVEL, Shape.STRAIGHT)


class Axes:
    """Sections along the variables that no bound holds, or else along the given `directions`."""

    sections: list[Section]
    held: dict[int, tuple[Floats, float]]
    """For each variable that a bound holds, a step away from it and the rise that this brings."""

    def __init__(self, probe: Probe, directions: Sequence[Floats] | None) -> None:
        self.probe, self.directions = probe, directions
        if directions is None:
            probe.calibrate()
        probe.listen()
        self._read()
        if directions is None and self._enlarge_sizes():
            probe.listen()
            self._read()
        if not probe.is_noisy:
            self._look_for_coarser_noise()
        elif not probe.is_random and self._all(Shape.LEVEL):
            # What never rises above its noise may be a feature narrower than the measurement.
            probe.listen(span=1e-6)
            self._read()
        else:
            self._average_if_blurred()

    def held_slopes_add_up(self) -> bool:
        """Whether leaving all bounds at once costs the sum of leaving each, unlike at a kink."""
        moves = [(step, rise) for step, rise in self.held.values() if rise]
        if len(moves) < 2:
            return True
        least = min(rise for _, rise in moves)
        together = np.sum([step * (least / rise) for step, rise in moves], axis=0)
        return self.probe.rise(together) >= (len(moves) - 0.5) * least

    def _read(self) -> None:
        probe, self.held = self.probe, {}
        if self.directions is not None:
            steps = [v * (WIDTH / probe.reach(v)) for v in self.directions]
        elif probe.box is None:
            steps = list(np.diag(WIDTH * probe.sizes))
        else:
            axes = np.diag(np.minimum(WIDTH * probe.sizes, (probe.box.upper - probe.box.lower) / 8))
            self.held = {i: hold for i, axis in enumerate(axes) if (hold := self._hold(i, axis))}
            steps = [axis for i, axis in enumerate(axes) if i not in self.held]
        self.sections = [read_section(probe, step) for step in steps]

    def _hold(self, i: int, axis: Floats) -> tuple[Floats, float] | None:
        """Return a step and its rise, if variable i is as good as on a bound that it presses on."""
        probe = self.probe
        assert probe.box is not None
        if axis[i] == 0:
            return axis, 0.0
        below, above = probe.x[i] - probe.box.lower[i], probe.box.upper[i] - probe.x[i]
        if min(below, above) > axis[i]:
            return None
        inward = axis if below < above else -axis

        def rise(t: float) -> float:
            return probe.value(probe.inside(probe.x + t * inward)) - probe.f

        if min(below, above) > 0 and rise(-2.0) > 2 * probe.noise:
            return None
        t = 1.0
        while abs(far := rise(t)) < VISIBLE * probe.noise and t < 1e3:
            t *= 10
        is_sloping = VISIBLE * probe.noise <= far < 8 * rise(t / 4)
        if not is_sloping or min(rise(1e-3 * t), rise(1e-7 * t)) < -MATTERS * probe.noise:
            return None
        return probe.inside(probe.x + t * inward) - probe.x, far

    def _enlarge_sizes(self) -> bool:
        """Give a true size to each variable that is as good as zero, and return whether any is."""
        probe, sizes = self.probe, self.probe.sizes
        for section in self.sections:
            is_even = section.bend > 0 and abs(section.ahead - section.behind) < section.bend / 2
            if is_even and probe.reach(section.step) > 100:
                sizes = np.maximum(sizes, np.abs(section.step) / WIDTH)
        has_changed, probe.sizes = sizes is not probe.sizes, sizes
        return has_changed

    def _all(self, shape: Shape) -> bool:
        return all(section.shape is shape for section in self.sections)

    def _look_for_coarser_noise(self) -> None:
        """Take rounded values, or ripples that are smooth from close up, for noise."""
        probe = self.probe
        if stair := max(map(self._stair_height, self.sections), default=0.0):
            probe.noise, probe.is_noisy = stair / 2, True
            self._read()
        elif self._all(Shape.PARABOLA) and any(probe.reach(s.step) < 1e-6 for s in self.sections):
            if probe.listen_further():
                self._read()

    def _stair_height(self, section: Section) -> float:
        """Return the step to which the values are rounded along `section`, or zero."""
        probe, step = self.probe, section.step
        if section.shape in _SMOOTH or not math.isfinite(section.bend):
            return 0.0
        if probe.rise(step / 64) != 0 and probe.rise(step / -64) != 0:
            return 0.0
        _, height = onset(probe, step if abs(section.ahead) >= abs(section.behind) else -step)
        if not height:
            return 0.0
        # One jump is a cliff. Stairs go on, for many times its height.
        far = step * max(300.0, 1e-6 / float(np.abs(step / sizes_of(probe.x, probe.x0)).max()))
        changes = [probe.value(probe.inside(probe.x + t * far)) - probe.f for t in (1, -1, 10)]
        goes_on = sum(30 * height < abs(change) < math.inf for change in changes) >= 2
        return height if goes_on else 0.0

    def _average_if_blurred(self) -> None:
        """Average repeated calls, if noise forces widths at which a parabola no longer fits."""
        probe = self.probe
        for repeats in (8, 64):
            blurred = [s for s in self.sections if s.shape not in (Shape.PARABOLA, Shape.LEVEL)]
            is_way_clear = probe.f - probe.lowest_value > 30 * probe.noise
            if is_way_clear or all(probe.reach(section.step) <= 0.01 for section in blurred):
                return
            noise = probe.noise
            probe.average(repeats)
            self._read()
            if probe.noise > noise / 1.5:
                return
