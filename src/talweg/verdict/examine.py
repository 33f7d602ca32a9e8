"""The thorough test: look for a lower point in every way that a function can hide one.

A point is a minimum if the search fails. If it succeeds, the lower point is the evidence, and is
also where the default strategy goes on from.
"""

from collections.abc import Sequence

import numpy as np

from talweg.native.kernel import Floats
from talweg.verdict.axes import Axes
from talweg.verdict.bowl import DIGITS
from talweg.verdict.finding import Finding, Point
from talweg.verdict.nearby import look_nearby
from talweg.verdict.probe import MATTERS, Probe, unit
from talweg.verdict.stairs import Stairs
from talweg.verdict.tails import far_variables, find_tail
from talweg.verdict.verdict import Verdict


def examine(
    probe: Probe, directions: Sequence[Floats] | None = None, slack: float = DIGITS
) -> Finding:
    """Return what kind of point `probe.x` is, in all directions or in the span of some.

    It counts as stationary if a stationary point is within `slack` times the variables' sizes.
    """
    if directions is not None:
        finding = look_nearby(Axes(probe, directions), slack)
        if finding.verdict is Verdict.MINIMUM and finding.undetermined:
            return find_tail(probe, finding.undetermined) or finding
        return finding
    stairs, box = Stairs(Probe(probe.evaluator, probe.x, probe.f, probe.x0)), probe.box
    if stairs.coarse:
        lower = stairs.lowest_tread(probe.x)
        if lower or stairs.is_everywhere or (lower := stairs.lowest_neighbour()):
            return _on_a_tread(stairs, Finding(Verdict.PLATEAU), lower)
        probe.box = probe.pinned(stairs.coarse, probe.x)
    axes = Axes(probe, None)
    finding = look_nearby(axes, slack)
    finding.held = [i for i in finding.held if i not in stairs.coarse]
    finding.stepped, probe.box = stairs.coarse, box
    if finding.verdict is Verdict.MINIMUM:
        return _look_afar(axes, stairs, finding)
    is_crawling = finding.lower is not None and finding.remaining < 1e-7 * abs(probe.f)
    if is_crawling and not finding.is_kinked:
        return find_tail(probe, far_variables(probe)) or finding
    return finding


def _look_afar(axes: Axes, stairs: Stairs, finding: Finding) -> Finding:
    """Return the verdict on a point near which nothing is lower."""
    probe = axes.probe
    end = finding.lower or Point(probe.x, probe.f)
    if stairs.fine or (stairs.idle and not stairs.coarse):
        if lower := stairs.lowest_tread(end.x):
            return _on_a_tread(stairs, finding, lower)
    if not (finding.held or finding.cliffs) and _is_in_a_pole(probe, end):
        finding.verdict, finding.lower, finding.is_pole = Verdict.UNBOUNDED, None, True
        return finding
    moves = np.abs([end.x - probe.x, *(section.step for section in axes.sections)]).max(axis=0)
    vague = np.flatnonzero(moves > 1e-3 * probe.sizes).tolist() + far_variables(probe)
    return find_tail(probe, [*vague, *finding.undetermined, *stairs.coarse]) or finding


def _is_in_a_pole(probe: Probe, end: Point) -> bool:
    """Whether the search has ended in a pit so narrow that only rounding gives it a bottom.

    A likelihood has one wherever a width can collapse onto a single datum.
    """
    nudge = np.where(np.abs(end.x - probe.x0) > 1e-6 * np.abs(end.x), 2e-13 * end.x, 0.0)
    rise = min(probe.value(probe.inside(end.x + v)) for v in (nudge, -nudge)) - end.value
    if not rise > 1e-3 * abs(end.value) or probe.is_noisy:
        return False
    return rise > 1e-3 * (probe.value(probe.x0) - end.value) > 0


def _on_a_tread(stairs: Stairs, finding: Finding, lower: Point | None) -> Finding:
    """Add to `finding` the lowest tread that was found, which may belie a minimum."""
    finding.stepped, finding.lower = stairs.coarse, lower
    if lower is not None:
        finding.remaining = stairs.f - lower.value
        if not finding.remaining <= MATTERS * finding.noise:
            finding.verdict, finding.direction = Verdict.PLATEAU, unit(lower.x - stairs.probe.x)
    return finding
