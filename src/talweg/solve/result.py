"""What a solve found."""

from typing import Any

from talweg.methods.run import Run
from talweg.problem.evaluator import Evaluator
from talweg.verdict.judge import Finding
from talweg.verdict.verdict import Verdict


class Result:
    """The outcome of a solve, with the fields of SciPy's `OptimizeResult` and a few more."""

    def __init__(self, evaluator: Evaluator, run: Run, finding: Finding) -> None:
        self._run, self.finding = run, finding
        self._layout, self._sign = evaluator.function.layout, evaluator.function.sign
        self.x: Any = self._layout.build(run.x.copy())
        self.fun = self._sign * run.value
        self.nit = run.nit
        self.nfev, self.njev, self.nhev = evaluator.counts()
        self.derivatives = evaluator.derivatives
        self._why_not_exact = evaluator.why_not_exact

    @property
    def jac(self) -> Any:
        return self._layout.build(self._sign * self._run.gradient)

    @property
    def method(self) -> str:
        return self._run.method.name

    @property
    def verdict(self) -> Verdict:
        return self.finding.verdict

    @property
    def success(self) -> bool:
        return self.verdict is Verdict.MINIMUM

    @property
    def message(self) -> str:
        return f"{self.finding.explain()} {self._why_not_exact}".strip()
