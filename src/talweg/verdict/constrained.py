"""The finding on a point of a constrained problem."""

import math
from collections.abc import Iterator

import numpy as np

from talweg.methods.constrained.sqp import SQP
from talweg.native.kernel import Floats
from talweg.verdict.candidate import Candidate
from talweg.verdict.finding import UNJUDGED, Evidence, Finding
from talweg.verdict.verdict import Test, Verdict


def wrong_derivative(candidate: Candidate) -> str:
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


class ConstrainedFinding(Finding):
    """A verdict on a constrained point."""

    def __init__(
        self, verdict: Verdict, candidate: Candidate, inner: Finding | None, remarks: list[str]
    ) -> None:
        constraints, values, run = candidate.constraints, candidate.values, candidate.run
        self.verdict, self.run, self.inner = verdict, run, inner
        if inner is not None:
            self.tests = inner.tests
        elif verdict is Verdict.MINIMUM:
            self.tests = (Test.KKT, Test.HESSIAN)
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
            if verdict not in UNJUDGED:  # Otherwise nothing more may be evaluated.
                broken, tight = candidate.broken, np.flatnonzero(candidate.is_tight).tolist()
                multipliers[~candidate.is_tight] = 0.0
        if verdict is Verdict.INFEASIBLE:
            multipliers[:] = math.nan
            if (box := candidate.evaluator.function.box) is not None:
                self.held = np.flatnonzero((run.x == box.lower) | (run.x == box.upper)).tolist()
        active = constraints.names(tight)
        self.evidence = Evidence(active, violation, constraints.names(broken), remarks)
        self.extras = {"multipliers": multipliers, "active": active, "violation": violation}
