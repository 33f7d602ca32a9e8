"""The verdict on a point of a constrained problem.

A strict minimum with exact derivatives is recognised by `tangent`. Any other feasible point is
judged as a point of the augmented Lagrangian, with all that is known of kinks, noise and valleys.
"""

import math
from collections.abc import Iterator
from ctypes import addressof
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from talweg.methods.run import Run, Tolerances
from talweg.methods.search import Stop
from talweg.native.kernel import Floats
from talweg.problem.constraints import Constraints
from talweg.problem.evaluator import Evaluator
from talweg.problem.lagrangian import Lagrangian
from talweg.problem.noise import measure_noise
from talweg.problem.parameters import Layout
from talweg.verdict import tangent
from talweg.verdict.finding import Finding
from talweg.verdict.judge import judge
from talweg.verdict.probe import Probe
from talweg.verdict.tolerance import DIGITS, stopped_by_tolerance
from talweg.verdict.verdict import Verdict

FEASIBLE = 1e-9
"""A row holds if it misses its limits by no more than this share of the size of its terms."""
_LISTED = 6


class Candidate:
    """The point at which `run` ended, with the values and the multipliers of the constraints.

    `scales` are the lengths over which the variables matter, and x0 is where the solve began.
    """

    def __init__(
        self,
        evaluator: Evaluator,
        constraints: Constraints,
        run: Run,
        x0: Floats,
        values: Floats,
        multipliers: Floats,
        scales: Floats,
    ) -> None:
        self.evaluator, self.constraints, self.run, self.x0 = evaluator, constraints, run, x0
        self.values, self.multipliers, self.scales = values, multipliers, scales

    @cached_property
    def sizes(self) -> Floats:
        return np.maximum(np.abs(self.run.x), self.scales)

    @cached_property
    def _reaches(self) -> Floats:
        x = self.run.x
        return self.constraints.reaches(x, np.array([self.sizes, np.abs(x), np.abs(self.x0)]))

    @cached_property
    def spans(self) -> Floats:
        """The natural unit of each row: how much it changes over the sizes of the variables."""
        spans = np.maximum(self._reaches[0], np.abs(self.constraints.excess(self.values)))
        if not spans.all():  # A row is stationary here.
            further = Probe(self.evaluator, self.run.x, 0.0, self.x0).inside(
                self.run.x + self.sizes / 8
            )
            spans = np.where(
                spans > 0, spans, self.constraints.reaches(further, self.sizes[None])[0]
            )
        return np.where((spans > 1e-140) & (spans < 1e140), spans, 1.0)

    @property
    def terms(self) -> Floats:
        """The size of the terms of each row, to which its rounding error is in proportion."""
        return self._reaches[1] + np.abs(self.values)

    @cached_property
    def tolerances(self) -> Floats:
        """By how much each row may miss its limits. No absolute number enters."""
        constraints, x = self.constraints, self.run.x
        allowed = FEASIBLE * self.terms + 1e-14 * self._reaches[2]
        misses = np.abs(constraints.excess(self.values))
        doubtful = np.flatnonzero((misses > allowed) & (misses < 1e-4 * self.spans))
        if len(doubtful):  # All terms may vanish here, or hidden ones may cancel.
            first_misses = np.abs(constraints.excess(constraints.values(self.x0)))
            allowed += 1e-20 * np.nan_to_num(first_misses, posinf=0.0)
            box = self.evaluator.function.box
            for j in doubtful[:_LISTED].tolist():
                row = lambda z, j=j: float(constraints.values(z)[j])  # noqa: E731
                noise = measure_noise(row, x, self.values[j], self.sizes, box).absolute
                allowed[j] += min(10 * noise, 1e-4 * self.spans[j]) + 1e-16 * self.spans[j]
        return allowed

    @cached_property
    def broken(self) -> list[int]:
        """The rows that do not hold."""
        misses = np.abs(self.constraints.excess(self.values))
        return np.flatnonzero(~(misses <= self.tolerances)).tolist()

    @cached_property
    def is_tight(self) -> NDArray[np.bool_]:
        """Whether each row is at one of its limits."""
        gaps = np.abs(self.values - self.constraints.limits).min(axis=0)
        return gaps <= np.maximum(self.tolerances, 1e-7 * self.spans)

    def penalties(self, stiffness: float) -> Floats:
        """Return penalties that curve `stiffness` times as much as the objective does."""
        run, sizes = self.run, self.sizes
        probe = Probe(self.evaluator, run.x, run.value, self.x0)
        gradient = np.nan_to_num(run.gradient, posinf=0.0, neginf=0.0)
        way = 0.01 * sizes * probe.random.choice((-1.0, 1.0), run.n)
        step = probe.inside(run.x + way) - run.x
        bend = math.fabs(
            probe.value(probe.inside(run.x + step)) - run.value - float(gradient @ step)
        )
        height = float(np.abs(gradient) @ sizes) + (1e4 * bend if bend < math.inf else 0.0)
        return stiffness * (height or math.fabs(run.value) or 1.0) / self.spans / self.spans


def is_strict_minimum(candidate: Candidate) -> bool:
    """Whether the quick test confirms the end of an SQP search."""
    run, objective = candidate.run, candidate.evaluator.objective
    if not (objective.traced and candidate.constraints.are_traced):
        return False
    slack = DIGITS if run.stop is not Stop.ROUNDING else 1e-8
    records = addressof(objective), addressof(run.progress)
    work = np.empty((2, run.n, run.n))
    return tangent.run(*records, run.memory, run.method.packed, work, slack) >= 0


def judge_feasible(candidate: Candidate, stiffness: float) -> Finding:
    """Return the verdict on a feasible point as one of the augmented Lagrangian.

    A minimum of it is one of the problem. Any other verdict may only mean too low a `stiffness`.
    """
    evaluator, run = candidate.evaluator, candidate.run
    multipliers = np.where(candidate.is_tight, candidate.multipliers, 0.0)
    penalties = candidate.penalties(stiffness)
    lagrangian = Lagrangian(evaluator, candidate.constraints, multipliers, penalties)
    inner = lagrangian.evaluator(evaluator.function, run.x)
    inner.watch = evaluator.watch
    inner.blackbox.nfev, inner.blackbox.njev, _ = evaluator.counts()  # What a check may cost.
    shadow = Run(run.method, run.x, Tolerances())
    shadow.progress.value, shadow.gradient[:] = inner.value(run.x), math.nan
    finding = judge(inner, shadow, candidate.x0)
    is_level = (
        finding.verdict is Verdict.PLATEAU and finding.lower is None and not finding.is_fading
    )
    if is_level and not run.gradient.any():  # A constant objective asks only for feasibility.
        finding.verdict = Verdict.MINIMUM
    # The curvature is mostly that of the penalties, so it says nothing of the user's problem.
    plain = Finding(finding.verdict)
    for name in Finding.__annotations__.keys() | vars(finding).keys():
        if name != "root" and not name.startswith("_"):
            setattr(plain, name, getattr(finding, name))
    return plain


class Evidence(NamedTuple):
    """What a message needs to know about the constraints."""

    active: tuple[str, ...]
    violation: float
    broken: tuple[str, ...]
    remark: str


class ConstrainedFinding(Finding):
    """A verdict on a constrained point. `inner` is the one on its augmented Lagrangian, if any."""

    def __init__(
        self, verdict: Verdict, candidate: Candidate, inner: Finding | None, remark: str
    ) -> None:
        constraints, values, run = candidate.constraints, candidate.values, candidate.run
        self.verdict, self.run, self.inner = verdict, run, inner
        multipliers = candidate.multipliers.copy()
        misses = np.abs(constraints.excess(values)).tolist()
        violation = max(misses, default=0.0) if all(miss == miss for miss in misses) else math.nan
        broken: list[int] = []
        if inner is None and verdict is Verdict.MINIMUM:
            lower, upper = constraints.limits.tolist()
            rows = zip(multipliers.tolist(), values.tolist(), lower, upper)
            tight = [
                j for j, (pull, *row) in enumerate(rows) if pull or not row[1] < row[0] < row[2]
            ]
        elif verdict in (Verdict.BUDGET, Verdict.INTERRUPTED):  # Nothing more may be evaluated.
            tight = np.flatnonzero(multipliers).tolist()
        else:
            broken, tight = candidate.broken, np.flatnonzero(candidate.is_tight).tolist()
            multipliers[~candidate.is_tight] = 0.0
        if verdict is Verdict.INFEASIBLE:
            multipliers[:] = math.nan
            if (box := candidate.evaluator.function.box) is not None:
                self.held = np.flatnonzero((run.x == box.lower) | (run.x == box.upper)).tolist()
        active = constraints.names(tight)
        self.evidence = Evidence(active, violation, constraints.names(broken), remark)
        self.extras = {"multipliers": multipliers, "active": active, "violation": violation}

    def explain(self, layout: Layout, sign: float) -> str:
        return " ".join(filter(None, [*self._sentences(layout, sign), self.evidence.remark]))

    def _sentences(self, layout: Layout, sign: float) -> Iterator[str]:
        active, violation, broken, _ = self.evidence
        best = "minimum" if sign > 0 else "maximum"
        if self.verdict is Verdict.INFEASIBLE and self.run.stop is Stop.NOT_YET:
            yield "This point is infeasible."
        elif self.verdict is Verdict.INFEASIBLE:
            verb = "cannot hold" if len(broken) == 1 else "cannot all hold"
            names = list(layout.names())
            within = f" within the bounds on {_listed([names[i] for i in self.held])}"
            yield f"The problem is infeasible: {_listed(broken)} {verb}{within * bool(self.held)}."
            yield f"This point violates the constraints least, by {violation:.3g}."
            yield "Check their signs, or loosen one."
            yield "If they are not convex, another start may help."
            return
        elif self.inner is not None:
            yield self.inner.explain(layout, sign)
        elif self.verdict is Verdict.MINIMUM:
            within = "within the tolerance"
            exactly = within if stopped_by_tolerance(self.run) else "as nearly as rounding allows"
            yield f"Found a local {best}, {exactly}:"
            yield "no direction within the constraints improves it."
        elif broken and self.verdict is Verdict.STALLED:
            yield f"This is not a {best}, because it is not feasible."
        else:
            yield super().explain(layout, sign)
        if broken:
            yield f"It violates {_listed(broken)}, by up to {violation:.3g}."
        elif self.verdict in (Verdict.BUDGET, Verdict.INTERRUPTED):
            yield f"The largest violation of a constraint is {violation:.3g}."
        else:
            yield f"Active: {_listed(active)}." if active else "No constraint is active."


def _listed(names: tuple[str, ...] | list[str]) -> str:
    if len(names) > _LISTED:
        return f"{', '.join(names[: _LISTED - 1])} and {len(names) - _LISTED + 1:,} more"
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
