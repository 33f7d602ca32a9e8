"""The verdict on a point of a constrained problem.

A strict minimum with exact derivatives is recognised by `tangent`. Any other feasible point is
judged as a point of the augmented Lagrangian, with all that is known of kinks, noise and valleys.
"""

import math
from collections.abc import Iterator
from ctypes import addressof
from typing import NamedTuple

import numpy as np

from talweg.methods.run import Run, Tolerances
from talweg.methods.search import Stop
from talweg.methods.sqp import SQP
from talweg.native.kernel import Floats
from talweg.problem.lagrangian import Lagrangian
from talweg.problem.parameters import Layout
from talweg.verdict import tangent
from talweg.verdict.candidate import Candidate
from talweg.verdict.finding import Finding
from talweg.verdict.judge import judge
from talweg.verdict.probe import Probe, hushed
from talweg.verdict.stairs import Stairs
from talweg.verdict.tolerance import DIGITS, stopped_by_tolerance
from talweg.verdict.verdict import Verdict

SOFT, STIFF = 1e2, 1e5
"""How much more than the objective the penalties curve, in a first verdict and in a second."""

_LISTED = 6
_CONVERGED = frozenset((Stop.GRADIENT, Stop.STEP, Stop.VALUE, Stop.ROUNDING))
_UNJUDGED = (Verdict.BUDGET, Verdict.INTERRUPTED)


def is_strict_minimum(candidate: Candidate) -> bool:
    """Whether the candidate is known for one, or ends an SQP search and the quick test agrees."""
    if candidate.is_strict_minimum:
        return True
    run, objective = candidate.run, candidate.evaluator.objective
    is_exact = objective.traced and candidate.constraints.are_traced
    if not (is_exact and run.stop in _CONVERGED and type(run.method) is SQP):
        return False
    slack = 1e-8 if run.stop is Stop.ROUNDING else DIGITS
    records, work = (addressof(objective), addressof(run.progress)), np.empty((2, run.n, run.n))
    try:
        return tangent.run(*records, run.memory, run.method.packed, work, slack) >= 0
    except Exception:  # On a branch that was not traced, the user's function objects to a probe.
        return False


def judge_feasible(candidate: Candidate) -> Finding:
    """Return the verdict on a feasible point, with a `cause` if a given derivative is wrong.

    A minimum of the augmented Lagrangian is one of the problem. Any other verdict may only mean
    that its penalties are too soft.
    """
    run = candidate.run
    with hushed():
        stairs = Stairs(
            Probe(candidate.evaluator, run.x, run.value, candidate.x0), all_or_none=True
        )
    if stairs.is_everywhere:  # The penalties would lend it a curvature that it does not have.
        finding = Finding(Verdict.PLATEAU)
        finding.run, finding.stepped = run, stairs.coarse
        return finding
    finding = _judge_lagrangian(candidate, SOFT, by_values=False)
    if finding.wrong_slopes:
        finding.wrong_slopes, finding.cause = (), _wrong_derivative(candidate)
        if finding.cause:
            return finding
        finding = _judge_lagrangian(candidate, SOFT, by_values=True)
    if finding.verdict is Verdict.MINIMUM:
        return finding
    stiff = _judge_lagrangian(candidate, STIFF, by_values=False)
    stiff.wrong_slopes = ()
    return stiff if stiff.verdict is Verdict.MINIMUM or stiff.lower is not None else finding


def _judge_lagrangian(candidate: Candidate, stiffness: float, by_values: bool) -> Finding:
    evaluator, run = candidate.evaluator, candidate.run
    multipliers = np.where(candidate.is_tight, candidate.multipliers, 0.0)
    penalties = candidate.penalties(stiffness)
    lagrangian = Lagrangian(evaluator, candidate.constraints, multipliers, penalties)
    inner = lagrangian.evaluator(evaluator.function, run.x, by_values)
    inner.watch = evaluator.watch
    inner.blackbox.nfev, inner.blackbox.njev, _ = evaluator.counts()  # What a check may cost.
    shadow = Run(run.method, run.x.copy(), Tolerances())
    shadow.progress.value, shadow.gradient[:] = inner.value(run.x), math.nan
    found = judge(inner, shadow, candidate.x0)

    # The curvature is mostly that of the penalties, so it says nothing of the user's problem.
    finding = Finding(found.verdict)
    for name in Finding.__annotations__.keys() | vars(found).keys():
        if name != "root" and not name.startswith("_"):
            setattr(finding, name, getattr(found, name))
    # The verdict may forgive a fall that is small beside that from the start. Penalties inflate it.
    if found.is_approximate and found.remaining > 10 * DIGITS * (
        abs(run.value) + candidate.leverage
    ):
        start = Probe(evaluator, run.x, run.value, candidate.x0).value(candidate.x0)
        if not found.remaining <= DIGITS * abs(start - run.value) < math.inf:
            finding.verdict, finding.is_approximate = Verdict.STALLED, False
    is_level = found.verdict is Verdict.PLATEAU and found.lower is None and not found.is_fading
    if is_level and not run.gradient.any():  # A constant objective asks only for feasibility.
        finding.verdict = Verdict.MINIMUM
    return finding


def _wrong_derivative(candidate: Candidate) -> str:
    """Return a sentence on a derivative that the user gave and the values contradict, if any."""
    evaluator, x, sizes = candidate.evaluator, candidate.run.x, candidate.sizes
    function = evaluator.function

    def suspects() -> Iterator[tuple[str, Floats, Floats]]:
        yield from candidate.constraints.given_jacobians(x)
        if function.gives_gradient:
            both = candidate.run.gradient, evaluator.blackbox.sharp_gradient(x)
            yield "the objective", function.sign * both[0][None], function.sign * both[1][None]

    if function.box is not None:
        sizes = np.where(function.box.lower < function.box.upper, sizes, 0.0)
    for name, given, measured in suspects():
        scales = np.maximum(np.abs(given), np.abs(measured)) @ sizes
        errors = np.nan_to_num(np.abs(given - measured) * sizes / scales[:, None])
        row, i = np.unravel_index(errors.argmax(), errors.shape)
        if errors[row, i] > 1e-4:
            where = name if len(given) == 1 else f"{name}[{row}]"
            return (
                f"The jac of {where} is wrong: for {list(function.layout.names())[i]} it gives "
                f"{given[row, i]:.6g}, where the slope is {measured[row, i]:.6g}. "
                "Correct it, or leave it out."
            )
    return ""


class Evidence(NamedTuple):
    """What a message needs to know about the constraints."""

    active: tuple[str, ...]
    violation: float
    broken: tuple[str, ...]
    remarks: list[str]


class ConstrainedFinding(Finding):
    """A verdict on a constrained point. `inner` is the one on its augmented Lagrangian, if any."""

    def __init__(
        self, verdict: Verdict, candidate: Candidate, inner: Finding | None, remarks: list[str]
    ) -> None:
        constraints, values, run = candidate.constraints, candidate.values, candidate.run
        self.verdict, self.run, self.inner = verdict, run, inner
        multipliers = candidate.multipliers.copy()
        broken: list[int] = []
        is_plain = inner is None and verdict is Verdict.MINIMUM and type(run.method) is SQP
        if is_plain:  # The common case, without NumPy's cost.
            violation, tight = 0.0, []
            rows = zip(values.tolist(), *constraints.limits.tolist(), multipliers.tolist())
            for j, (value, lower, upper, multiplier) in enumerate(rows):
                if multiplier or not lower < value < upper:
                    violation = max(violation, lower - value, value - upper)
                    tight.append(j)
        else:
            violation = float(np.abs(constraints.excess(values)).max(initial=0.0))
            tight = np.flatnonzero(multipliers).tolist()
            if verdict not in _UNJUDGED:  # Otherwise nothing more may be evaluated.
                broken, tight = candidate.broken, np.flatnonzero(candidate.is_tight).tolist()
                multipliers[~candidate.is_tight] = 0.0
        if verdict is Verdict.INFEASIBLE:
            multipliers[:] = math.nan
            if (box := candidate.evaluator.function.box) is not None:
                self.held = np.flatnonzero((run.x == box.lower) | (run.x == box.upper)).tolist()
        active = constraints.names(tight)
        self.evidence = Evidence(active, violation, constraints.names(broken), remarks)
        self.extras = {"multipliers": multipliers, "active": active, "violation": violation}

    def explain(self, layout: Layout, sign: float) -> str:
        return " ".join(filter(None, [*self._sentences(layout, sign), *self.evidence.remarks]))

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
        elif self.inner is not None and self.inner.cause:
            yield "" if self.verdict is Verdict.MINIMUM else f"This is not a {best}."
            yield self.inner.cause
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
        elif self.verdict in _UNJUDGED:
            yield f"The largest violation of a constraint is {violation:.3g}."
        else:
            yield f"Active: {_listed(active)}." if active else "No constraint is active."


def _listed(names: tuple[str, ...] | list[str]) -> str:
    if len(names) > _LISTED:
        return f"{', '.join(names[: _LISTED - 1])} and {len(names) - _LISTED + 1:,} more"
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
