"""The finding on a point of a constrained problem."""

import math

import numpy as np

from talweg.methods.constrained.sqp import SQP
from talweg.verdict.finding import UNJUDGED, Evidence, Finding
from talweg.verdict.iterate import Iterate
from talweg.verdict.verdict import Test, Verdict


class ConstrainedFinding(Finding):
    """A finding with the Lagrange multipliers, the active set and the constraint violation."""

    def __init__(
        self, verdict: Verdict, iterate: Iterate, inner: Finding | None, remarks: list[str]
    ) -> None:
        constraints, values, run = iterate.constraints, iterate.values, iterate.run
        self.verdict, self.run, self.inner = verdict, run, inner
        if inner is not None:
            self.tests = inner.tests
        elif verdict is Verdict.MINIMUM:
            self.tests, self.flat = (Test.KKT, Test.HESSIAN), iterate.flat
        multipliers = iterate.multipliers.copy()
        violated: list[int] = []
        is_quick = inner is None and verdict is Verdict.MINIMUM and type(run.method) is SQP
        if is_quick:  # The common case, without NumPy's cost.
            violation, indices = 0.0, []
            rows = zip(values.tolist(), *constraints.limits.tolist(), multipliers.tolist())
            for j, (value, lower, upper, multiplier) in enumerate(rows):
                if multiplier or not lower < value < upper:
                    violation = max(violation, lower - value, value - upper)
                    indices.append(j)
        else:
            violation = float(np.abs(constraints.excess(values)).max(initial=0.0))
            indices = np.flatnonzero(multipliers).tolist()
            if verdict not in UNJUDGED:  # Otherwise nothing more may be evaluated.
                violated, indices = iterate.violated, np.flatnonzero(iterate.is_active).tolist()
                multipliers[~iterate.is_active] = 0.0  # Complementarity.
        if verdict is Verdict.INFEASIBLE:
            multipliers[:], violated = math.nan, sorted({*violated, *iterate.at_fault})
            if (box := iterate.evaluator.function.box) is not None:
                self.held = np.flatnonzero((run.x == box.lower) | (run.x == box.upper)).tolist()
        active = constraints.names(indices)
        self.evidence = Evidence(active, violation, constraints.names(violated), remarks)
        self.extras = {"multipliers": multipliers, "active": active, "violation": violation}
