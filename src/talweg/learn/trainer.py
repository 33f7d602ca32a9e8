"""What all trainings do between epochs: validate, keep the best, report, and decide to stop."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from talweg.learn.batches import Loss
from talweg.learn.data import Data
from talweg.learn.plan import Plan
from talweg.learn.progress import Bar
from talweg.learn.result import Continuation, Curve, Outcome, Report, Training
from talweg.learn.state import Epoch, State
from talweg.learn.trajectory import Trajectory
from talweg.problem.path import DISAGREES
from talweg.verdict.verdict import Verdict

Callback = Callable[[Report], Any]

_BLOWN_UP = 10
"""A loss that ends above its start by this many times the size of that has diverged."""


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


class Trainer:
    """One call of `train`. `loss` is evaluated at `state.x`."""

    def __init__(
        self,
        plan: Plan,
        state: State,
        loss: Loss,
        data: Data,
        held_out: Data | None,
        callback: Callback | None,
    ) -> None:
        self.plan, self.state, self.loss, self.data = plan, state, loss, data
        self.held_out, self._callback = held_out, callback
        self.trajectory: Trajectory | None = None
        self.notes: list[str] = []
        """Sentences for the end of the message."""
        self._called = self._began = time.perf_counter()
        total = plan.epochs if plan.is_stochastic else None
        self.bar = Bar(plan.method.name, total, plan.settings.progress)

    def start_clock(self) -> None:
        epochs = self.state.epochs
        self._began = time.perf_counter() - (epochs[-1].seconds if epochs else 0.0)
        if self.plan.settings.record:
            self.trajectory = Trajectory(self.state.x, self.state.nit)

    def record(self) -> None:
        if self.trajectory is not None:
            self.trajectory.note(self.state.x, self.state.nit)

    def show_progress(self, share_of_epoch: float = 0.0) -> None:
        if self.bar.is_due:
            epochs = self.state.epochs
            text = f"epoch {len(epochs) + 1:,}" + (
                f", loss {epochs[-1].loss:.4g}" if epochs else ""
            )
            if epochs and self.held_out is not None:
                text += f", validation {epochs[-1].validation_loss:.4g}"
            self.bar.show(len(epochs) + share_of_epoch, text)

    def end_epoch(self, value: float) -> Outcome | None:
        """Note an epoch whose loss was `value`. Returns the outcome if the callback says stop."""
        state, held_out = self.state, self._validation_loss()
        watched = value if held_out is None else held_out
        lowest, idle = state.epochs[-1][3:] if state.epochs else (math.inf, 0.0)
        idle = 0.0 if watched < lowest - self.plan.min_delta else idle + 1
        if watched < lowest:
            lowest = watched
            if held_out is not None:
                state.best = state.x.copy()
        state.epochs.append(Epoch(value, watched, time.perf_counter() - self._began, lowest, idle))
        if self._callback is None:
            return None
        report = Report(len(state.epochs), self._structured(), value, held_out)
        try:
            answer = self._callback(report)
        except StopIteration:
            answer = True
        self.loss.refresh()
        if answer is True or answer is np.True_:
            return Outcome(Verdict.INTERRUPTED, f"The callback stopped it after {self._so_far()}.")
        return None

    def reason_to_stop(self) -> Outcome | None:
        """Return the outcome if the epochs so far are enough."""
        plan, epochs = self.plan, self.state.epochs
        if epochs and self.held_out is not None and not math.isfinite(epochs[-1].validation_loss):
            value = epochs[-1].validation_loss
            message = f"The validation loss is {value} after {self._so_far()}."
            return Outcome(Verdict.UNDEFINED, message + self.blame_data(self.held_out), False)
        if epochs and plan.patience and epochs[-1].idle >= plan.patience:
            watched = "loss" if self.held_out is None else "validation loss"
            by = f" by {plan.min_delta:g}" if plan.min_delta else ""
            return Outcome(
                Verdict.STALLED,
                f"Stopped early after {self._so_far()}: the {watched} had not fallen{by} "
                f"for {counted(plan.patience, 'epoch')}.",
            )
        if len(epochs) >= plan.epochs:
            return Outcome(Verdict.BUDGET, f"Trained for {self._so_far()}.")
        return None

    def out_of_time(self) -> Outcome | None:
        limit = self.plan.settings.maxtime
        if time.perf_counter() - self._called < limit:
            return None
        return Outcome(
            Verdict.BUDGET, f"The {limit:g} s of maxtime ran out after {self._so_far()}."
        )

    def blame_data(self, data: Data, rows: Any = None) -> str:
        """Return a sentence on the first NaN or infinity in these `rows` or in all, or nothing."""
        order = data.rows if rows is None else rows.astype(np.uint32)
        step = max(1, 2**22 // data.row_bytes)
        for first in range(0, len(order) or data.size, step):
            for number, array in enumerate(data.take(order, first, step)):
                for where in np.argwhere(~np.isfinite(array))[:1]:
                    row = int(order[first + where[0]]) if len(order) else first + int(where[0])
                    name = "data" if data.arrays is self.data.arrays else "validation"
                    return f" {name}[{number}] holds {array[*where]} in row {row}."
        return ""

    def conclude(self, outcome: Outcome, value: float) -> Training:
        """Return the result for the parameters in `state.x`, whose loss is `value`, or the best."""
        state, epochs, held_out = self.state, self.state.epochs, self._validation_loss()
        if self.plan.patience and epochs and held_out is not None:
            if math.isfinite(lowest := epochs[-1].lowest) and not held_out <= lowest:
                state.x[:], held_out = state.best, lowest
                value = self.loss.mean(self.data, self.plan.batch_size)
                best = 1 + [epoch.validation_loss for epoch in epochs].index(lowest)
                self.notes.append(f"These are the parameters of epoch {best:,}, the best.")
        if outcome.completed and not self.loss.agrees():
            message = f"It cannot be trusted, because the function {DISAGREES}. Pass trace=False."
            outcome = Outcome(Verdict.UNDEFINED, f"{outcome.message} {message}", False)
        return self._result(outcome, value, held_out)

    def hand_over(self, interrupt: KeyboardInterrupt) -> None:
        """Give Ctrl-C the result so far, without any further pass over the data."""
        outcome = Outcome(Verdict.INTERRUPTED, f"Interrupted at step {self.state.steps:,}.", False)
        held_out = None if self.held_out is None else math.nan
        interrupt.result = self._result(outcome, math.nan, held_out)  # type: ignore[attr-defined]
        interrupt.add_note("The result so far is this exception's `result`.")

    def _result(self, outcome: Outcome, value: float, held_out: float | None) -> Training:
        state, epochs = self.state, self.state.epochs
        if self.loss.refusal:
            self.notes.append(
                f"The derivatives are finite differences, because {self.loss.refusal}."
            )
        losses, watched, seconds, *_ = np.array(epochs).reshape(-1, len(Epoch._fields)).T.copy()
        path = () if self.trajectory is None else self.trajectory.finish()
        return Training(
            self._structured(),
            value,
            held_out,
            outcome.verdict is Verdict.MINIMUM,
            outcome.completed,
            outcome.verdict,
            " ".join([outcome.message, *self.notes]),
            self.plan.method.name,
            self.loss.derivatives,
            len(epochs),
            state.nit,
            Curve(losses, None if held_out is None else watched, seconds, *path),
            Continuation(self.plan.asked or self.plan.method, state.memory),
        )

    def blown_up(self, value: float) -> Outcome | None:
        """Return the outcome if a final `value` is far above the loss at the start."""
        state, final, size = self.state, self.state.x.copy(), self.plan.batch_size
        try:
            state.x[:] = state.start
            start = self.loss.mean(self.data, size, rows=size)
            if value > start:  # Only then are all the rows worth a look.
                start = self.loss.mean(self.data, size)
        finally:
            state.x[:] = final
        if not value - start > _BLOWN_UP * abs(start):
            return None
        message = f"The loss rose from {start:.4g} to {value:.4g} in {self._so_far()}."
        return Outcome(Verdict.DIVERGED, f"{message} Lower the rate, or give clip.", False)

    def _validation_loss(self) -> float | None:
        held_out = self.held_out
        return None if held_out is None else self.loss.mean(held_out, self.plan.batch_size)

    def _structured(self) -> Any:
        return self.loss.function.layout.build(self.state.x.copy())

    def _so_far(self) -> str:
        return counted(len(self.state.epochs), "epoch")
