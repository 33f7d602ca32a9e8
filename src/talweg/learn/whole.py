"""Training by a method that needs the loss of all the data at each step, such as L-BFGS."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from talweg.errors import DomainError
from talweg.learn.batches import Loss
from talweg.learn.data import Data
from talweg.learn.result import Ending, Outcome, Training
from talweg.learn.stepping import STEPS
from talweg.learn.trainer import Trainer, counted
from talweg.methods.bfgs import BFGS
from talweg.methods.lbfgs import LBFGS
from talweg.methods.method import Method
from talweg.methods.run import Run, Tolerances
from talweg.methods.search import Stop
from talweg.native.kernel import Floats
from talweg.problem.evaluator import Evaluator
from talweg.problem.function import Function
from talweg.problem.parameters import Layout

_LEAST_PASSES = 20  # Over the data, that a search is expected to make.
_ENDINGS = {
    Stop.GRADIENT: (Ending.CONVERGED, "the gradient is within gtol", True),
    Stop.STEP: (Ending.CONVERGED, "the step is within xtol", True),
    Stop.VALUE: (Ending.CONVERGED, "the change in the loss is within ftol", True),
    Stop.ROUNDING: (Ending.CONVERGED, "what is left to gain is lost in rounding", True),
    Stop.STALLED: (Ending.STALLED, "the method finds no lower loss", True),
    Stop.ITERATIONS: (Ending.BUDGET, "no more epochs are allowed", True),
    Stop.UNBOUNDED: (Ending.DIVERGED, "the loss falls without limit", False),
    Stop.DIVERGED: (Ending.DIVERGED, "the parameters blow up", False),
    Stop.UNDEFINED: (Ending.UNDEFINED, "the loss or its gradient is nan", False),
}


def search(
    loss: Loss,
    data: Data,
    size: int,
    method: Method,
    tolerances: Tolerances,
    observe: Callable[[Run], bool],
    curvatures: Floats | float | None = None,
    decay: float = 0.0,
) -> Run:
    """Minimise the mean loss of `data`, in batches of `size`, and leave the answer in `loss.x`.

    The loss gains `decay * x @ x / 2`. Given the `curvatures` along each variable, the method
    works in units that make them 1. `observe` finds each iterate in `loss.x`.
    """
    loss.passes = _LEAST_PASSES
    units = 1.0 if curvatures is None else 1 / np.sqrt(curvatures)

    def value_and_gradient(z: Floats) -> tuple[float, Floats]:
        np.multiply(z, units, out=loss.x)
        value = loss.mean(data, size, z)
        if decay:
            value += decay * np.einsum("i,i", loss.x, loss.x) / 2
            z += decay * loss.x
        return value, np.multiply(z, units, out=z)

    def show(run: Run) -> bool:
        np.multiply(run.x, units, out=loss.x)
        return observe(run)

    z = loss.x / units
    function = Function(value_and_gradient, Layout(len(z), z.shape), jac=True)
    evaluator, run = Evaluator(function, z, trace=False), Run(method, z, tolerances)
    if curvatures is not None and isinstance(method, BFGS | LBFGS):
        method.prime(run.memory[2 * len(z) :], len(z), np.ones(len(z)))
    try:
        run.advance(evaluator, show)
    finally:
        np.multiply(run.x, units, out=loss.x)
    return run


def train_on_whole(trainer: Trainer) -> Training:
    """Return the result of a training in which each step is an epoch."""
    plan, state, loss, data = trainer.plan, trainer.state, trainer.loss, trainer.data
    outcome: Outcome | None = None

    def observe(run: Run) -> bool:
        nonlocal outcome
        if run.nit > state.steps:
            state.memory[STEPS] = run.nit
            trainer.record()
            outcome = trainer.end_epoch(run.value) or trainer.out_of_time()
        outcome = outcome or trainer.reason_to_stop()
        return outcome is not None

    batch = loss.batch(data, plan.batch_size)
    loss.on_stretch = trainer.show_progress
    trainer.start_clock()
    tolerances = replace(plan.settings.tolerances, maxiter=plan.epochs + 1)
    try:
        run = search(loss, data, plan.batch_size, plan.method, tolerances, observe, plan.curvature)
    except KeyboardInterrupt as interrupt:
        trainer.hand_over(interrupt)
        raise
    if not math.isfinite(run.value) and not run.nit:
        cause = trainer.blame_data(data) or f"\n{batch.explain_undefined()}"
        raise DomainError(f"The loss is {run.value} at the starting point.{cause}".strip())
    if outcome is None:
        observe(run)  # A run does not show the step that it stops at.
        verdict, reason, success = _ENDINGS[run.stop]
        outcome = Outcome(verdict, f"Stopped after {counted(run.nit, 'epoch')}: {reason}.", success)
    return trainer.conclude(outcome, run.value)
