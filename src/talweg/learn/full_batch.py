"""Full-batch training, by a method such as L-BFGS that needs the loss of all the data."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from talweg.errors import DomainError
from talweg.learn.data.dataset import Dataset
from talweg.learn.loss import Change, Loss
from talweg.learn.result import Training, TrainingOutcome
from talweg.learn.trainer import Trainer
from talweg.methods.method import Method
from talweg.methods.quasi_newton.bfgs import BFGS
from talweg.methods.quasi_newton.lbfgs import LBFGS
from talweg.methods.run import Run, Tolerances
from talweg.methods.search import Stop
from talweg.native.kernel import Floats
from talweg.problem.budget import OutOfTime
from talweg.problem.evaluator import Derivatives, Evaluator
from talweg.problem.function import Function
from talweg.problem.parameters import Layout
from talweg.solve.assessment import assess
from talweg.solve.solving import Solve
from talweg.verdict.finding import Finding
from talweg.verdict.messages import explain
from talweg.verdict.verdict import Verdict
from talweg.wording import counted

_EXPECTED_PASSES = 20  # Over the data, in one run.
_OUTCOMES = {
    Stop.GRADIENT: (Verdict.UNVERIFIED, "the gradient is within gtol", True),
    Stop.STEP: (Verdict.UNVERIFIED, "the step is within xtol", True),
    Stop.VALUE: (Verdict.UNVERIFIED, "the change in the loss is within ftol", True),
    Stop.ROUNDING: (Verdict.UNVERIFIED, "any further decrease is lost in rounding", True),
    Stop.STALLED: (Verdict.STALLED, "the method finds no lower loss", True),
    Stop.ITERATIONS: (Verdict.BUDGET, "no more epochs are allowed", True),
    Stop.UNBOUNDED: (Verdict.UNBOUNDED, "the loss decreases without limit", False),
    Stop.DIVERGED: (Verdict.DIVERGED, "the parameters diverge", False),
    Stop.UNDEFINED: (Verdict.UNDEFINED, "the loss or its gradient is nan", False),
}
_CONVERGED = (Stop.GRADIENT, Stop.STEP, Stop.VALUE, Stop.ROUNDING, Stop.STALLED)
"""The stops by a method's own tests, after which the point may be a minimum."""


class FullBatchRun(NamedTuple):
    """A finished run, with the evaluator of the mean loss in the run's scaled variables."""

    run: Run
    evaluator: Evaluator
    loss: Loss

    def finding(self, stop: Stop) -> Finding:
        """Judge the end of the run, which stopped for this reason. `loss.x` is left as it was."""
        run, evaluator, x = self.run, self.evaluator, self.loss.x.copy()
        try:
            evaluator.blackbox.forget()
            run.progress.value = evaluator.value_and_gradient(run.x, run.gradient)
            return assess(Solve.around(evaluator), run, run.x0, stop, may_move=False)
        finally:
            self.loss.x[:] = x


def minimize_mean_loss(
    loss: Loss,
    data: Dataset,
    size: int,
    method: Method,
    tolerances: Tolerances,
    observe: Callable[[Run], bool],
    curvatures: Floats | float | None = None,
    decay: float = 0.0,
) -> FullBatchRun:
    """Minimise the mean loss of `data`, in batches of `size`, and leave the answer in `loss.x`.

    `decay * x @ x / 2` is added to the loss. `curvatures`, an estimate of the Hessian's diagonal,
    gives a diagonal preconditioner. `observe` finds each iterate in `loss.x`.
    """
    loss.passes = _EXPECTED_PASSES
    scales = _scales(curvatures)

    def value_and_gradient(z: Floats) -> tuple[float, Floats]:
        np.multiply(z, scales, out=loss.x)
        value = loss.mean(data, size, z)
        if decay:
            value += decay * np.einsum("i,i", loss.x, loss.x) / 2
            z += decay * loss.x
        return value, np.multiply(z, scales, out=z)

    def show(run: Run) -> bool:
        np.multiply(run.x, scales, out=loss.x)
        return observe(run)

    z = loss.x / scales
    function = Function(value_and_gradient, Layout(len(z), z.shape), jac=True)
    evaluator, run = Evaluator(function, z, trace=False), Run(method, z, tolerances)
    evaluator.sources = []  # The function is our own, so no error in it may be ignored.
    if curvatures is not None and isinstance(method, BFGS | LBFGS):
        method.prime(run.state, len(z), np.ones(len(z)))
    try:
        run.advance(evaluator, show)
    finally:
        np.multiply(run.x, scales, out=loss.x)
    return FullBatchRun(run, evaluator, loss)


def train_full_batch(trainer: Trainer) -> Training:
    """Return the result of a training in which each step is an epoch."""
    config, state, loss, data = trainer.config, trainer.state, trainer.loss, trainer.data
    batch = loss.batch(data, config.batch_size)
    loss.on_chunk = trainer.show_progress
    trainer.start_clock()
    try:
        is_stale, outcome = True, None
        while is_stale and outcome is None:
            end, outcome, is_stale = _run_until_changed(trainer)
        run = end.run
        value = run.value if trainer.callback is None else loss.mean(data, config.batch_size)
    except KeyboardInterrupt as interrupt:
        trainer.attach_partial_result(interrupt)
        raise
    if not math.isfinite(value) and not state.steps:
        cause = trainer.find_nonfinite(data) or f"\n{batch.explain_undefined()}"
        raise DomainError(f"The loss is {value} at the starting point.{cause}".strip())
    if outcome is not None:
        return trainer.conclude(outcome, value)
    verdict, reason, completed = _OUTCOMES[run.stop]
    message, last = f"Stopped after {counted(state.steps, 'epoch')}: {reason}.", state.x.copy()
    if run.stop is Stop.UNDEFINED:
        message += trainer.find_nonfinite(data)
    result = trainer.conclude(TrainingOutcome(verdict, message, completed), value)
    if run.stop in _CONVERGED and result.completed:
        evidence = "The parameters were not tested for a minimum."
        # Early stopping may have gone back to an earlier epoch.
        if config.verify and np.array_equal(state.x, last):
            result.verdict, evidence = _verify(trainer, end)
        result.success = result.verdict is Verdict.MINIMUM
        result.message += f" {evidence}"
    return result


def _run_until_changed(trainer: Trainer) -> tuple[FullBatchRun, TrainingOutcome | None, bool]:
    """Start a new run, which lasts until it stops or the callback invalidates its state.

    Returns the run, the outcome if it was the trainer that ended it, and whether it is outdated.
    """
    config, state, done = trainer.config, trainer.state, trainer.state.steps
    outcome: TrainingOutcome | None = None
    restart: Floats | None = None

    def observe(run: Run) -> bool:
        nonlocal outcome, restart
        if done + run.nit > state.steps:
            state.header.steps = done + run.nit
            trainer.record()
            outcome = trainer.end_epoch(run.value) or trainer.out_of_time()
            restart = state.x.copy() if _is_outdated(trainer, run) else None
        outcome = outcome or trainer.reason_to_stop()
        return outcome is not None or restart is not None

    tolerances = replace(config.settings.tolerances, maxiter=config.epochs + 1 - done)
    problem = trainer.loss, trainer.data, config.batch_size
    end = minimize_mean_loss(*problem, config.method, tolerances, observe, config.curvature)
    if end.run.stop is not Stop.CALLBACK:
        observe(end.run)  # A run does not show the step that it stops at.
        outcome = None if restart is None else outcome
    if restart is not None:
        state.x[:] = restart
    return end, outcome, restart is not None


def _is_outdated(trainer: Trainer, run: Run) -> bool:
    """Whether the point, the value or the gradient that `run` holds is no longer the right one."""
    if trainer.is_moved or trainer.change is not Change.POSSIBLE:
        return trainer.is_moved or trainer.change is Change.CERTAIN
    config, loss = trainer.config, trainer.loss
    is_cheap = config.method.uses_gradient and loss.derivatives is not Derivatives.DIFFERENCES
    gradient = np.empty(run.n) if is_cheap else None
    value = loss.mean(trainer.data, config.batch_size, gradient)
    if not trainer.is_same(value, run.value):
        return True
    scales = _scales(config.curvature)
    return gradient is not None and not np.array_equal(gradient * scales, run.gradient)


def _scales(curvatures: Floats | float | None) -> Any:
    return 1.0 if curvatures is None else 1 / np.sqrt(curvatures)


def _verify(trainer: Trainer, end: FullBatchRun) -> tuple[Verdict, str]:
    """Return the verdict on the end of a training, and its evidence in words."""

    def check_time() -> None:
        trainer.show_progress()
        if trainer.out_of_time():
            raise OutOfTime

    trainer.loss.on_chunk = check_time
    try:
        finding = end.finding(end.run.stop)
    except OutOfTime:
        return Verdict.BUDGET, "But maxtime ran out during the tests for a minimum."
    except KeyboardInterrupt as interrupt:
        trainer.attach_partial_result(interrupt)
        raise
    evidence = explain(finding, trainer.loss.function.layout, 1.0)
    if (curvature := trainer.config.curvature) not in (None, 1):
        evidence += f" These figures are for the parameters times √curvature = {curvature**0.5:g}."
    return finding.verdict, evidence
