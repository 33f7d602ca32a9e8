"""The finding on a point of a constrained problem."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from talweg.methods.constrained.sqp import SQP
from talweg.problem.parameters import Layout
from talweg.verdict.finding import Finding
from talweg.verdict.iterate import Iterate
from talweg.verdict.messages import has_met_tolerance, listed
from talweg.verdict.verdict import Test, Verdict

_UNJUDGED = (Verdict.BUDGET, Verdict.INTERRUPTED)


class Evidence(NamedTuple):
    """What a message needs to know about the constraints."""

    active: tuple[str, ...]
    violation: float
    broken: tuple[str, ...]
    remarks: list[str]


class ConstrainedFinding(Finding):
    """A verdict on a constrained point. `inner` is the one on its augmented Lagrangian, if any."""

    is_asked = False
    """Whether the point was given, and not the end of a search."""

    def __init__(
        self, verdict: Verdict, iterate: Iterate, inner: Finding | None, remarks: list[str]
    ) -> None:
        constraints, values, run = iterate.constraints, iterate.values, iterate.run
        self.verdict, self.run, self.inner = verdict, run, inner
        if inner is not None:
            self.tests = inner.tests
        elif verdict is Verdict.MINIMUM:
            self.tests = (Test.KKT, Test.HESSIAN)
        multipliers = iterate.multipliers.copy()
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
                broken, tight = iterate.broken, np.flatnonzero(iterate.is_tight).tolist()
                multipliers[~iterate.is_tight] = 0.0
        if verdict is Verdict.INFEASIBLE:
            multipliers[:] = math.nan
            if (box := iterate.evaluator.function.box) is not None:
                self.held = np.flatnonzero((run.x == box.lower) | (run.x == box.upper)).tolist()
        active = constraints.names(tight)
        self.evidence = Evidence(active, violation, constraints.names(broken), remarks)
        self.extras = {"multipliers": multipliers, "active": active, "violation": violation}

    def explain(self, layout: Layout, sign: float) -> str:
        return " ".join(filter(None, [*self._sentences(layout, sign), *self.evidence.remarks]))

    def _sentences(self, layout: Layout, sign: float) -> Iterator[str]:
        active, violation, broken, _ = self.evidence
        best = "minimum" if sign > 0 else "maximum"
        if self.verdict is Verdict.INFEASIBLE and self.is_asked:
            yield "This point is infeasible."
        elif self.verdict is Verdict.INFEASIBLE:
            verb = "cannot hold" if len(broken) == 1 else "cannot all hold"
            names = list(layout.names())
            within = f" within the bounds on {listed([names[i] for i in self.held])}"
            yield f"The problem is infeasible: {listed(broken)} {verb}{within * bool(self.held)}."
            yield f"This point violates the constraints least, by {violation:.3g}."
            yield "Check their signs, or loosen one."
            yield "If they are not convex, another start may help."
            return
        elif self.inner is not None and self.inner.cause and self.verdict is not Verdict.UNVERIFIED:
            yield "" if self.verdict is Verdict.MINIMUM else f"This is not a {best}."
            yield self.inner.cause
        elif self.inner is not None:
            yield self.inner.explain(layout, sign)
        elif self.verdict is Verdict.MINIMUM:
            within = "within the tolerance"
            exactly = within if has_met_tolerance(self) else "as nearly as rounding allows"
            yield f"Found a local {best}, {exactly}:"
            yield "no direction within the constraints improves it."
        elif broken and self.verdict is Verdict.STALLED:
            yield f"This is not a {best}, because it is not feasible."
        else:
            yield super().explain(layout, sign)
        if broken:
            yield f"It violates {listed(broken)}, by up to {violation:.3g}."
        elif self.verdict in _UNJUDGED:
            yield f"The largest violation of a constraint is {violation:.3g}."
        else:
            yield f"Active: {listed(active)}." if active else "No constraint is active."
