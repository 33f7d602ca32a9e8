"""The work between epochs in every training: validation, the callback and early stopping."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from talweg.errors import attach_result
from talweg.learn.config import Config
from talweg.learn.data.dataset import Dataset
from talweg.learn.data.source import Source
from talweg.learn.loss import Change, Loss
from talweg.learn.result import Continuation, Curve, Report, Training, TrainingOutcome
from talweg.learn.state import Epoch, TrainingState
from talweg.learn.trajectory import Trajectory
from talweg.native.kernel import Floats
from talweg.problem.traced.paths import DISAGREES
from talweg.progress import Bar
from talweg.types import Callback
from talweg.verdict.verdict import Verdict
from talweg.wording import counted

_ROUNDING = 64
"""In machine epsilons: how far NumPy and our programs, which sum in other orders, may differ."""
_DIVERGENCE_FACTOR = 10
"""A loss that ends above its initial value by this multiple of its magnitude has diverged."""


class Trainer:
    """One call of `train`. `loss` is evaluated at `state.x`.

    The `sources` of the data are needed only with a callback.
    """

    def __init__(
        self,
        config: Config,
        state: TrainingState,
        loss: Loss,
        data: Dataset,
        held_out: Dataset | None,
        callback: Callback | None,
        sources: list[Source],
    ) -> None:
        self.config, self.state, self.loss, self.data = config, state, loss, data
        self.held_out, self.callback, self._sources = held_out, callback, sources
        self.steps_per_epoch = math.ceil(data.size / config.batch_size)
        self.change = Change.NONE
        """What the last call of the callback did to the mean loss of the training data."""
        self.is_moved = False
        """Whether it changed the parameters."""
        self.changes = 0
        """How many of its calls may have changed the loss or any data."""
        if callback is not None:
            loss.watch()
        self.trajectory: Trajectory | None = None
        self.notes: list[str] = []
        """Sentences for the end of the message."""
        self._called = self._began = time.perf_counter()
        total = config.epochs if config.is_stochastic else None
        self.bar = Bar(config.method.name, total, config.settings.progress)

    def start_clock(self) -> None:
        epochs = self.state.epochs
        self._began = time.perf_counter() - (epochs[-1].seconds if epochs else 0.0)
        if self.config.settings.record:
            self.trajectory = Trajectory(self.state.x, self.state.nit)

    def record(self) -> None:
        if self.trajectory is not None:
            self.trajectory.note(self.state.x, self.state.nit)

    def show_progress(self, epoch_fraction: float = 0.0) -> None:
        if self.bar.is_due:
            epochs = self.state.epochs
            text = f"epoch {len(epochs) + 1:,}"
            if epochs:
                text += f", loss {epochs[-1].loss:.4g}"
            if epochs and self.held_out is not None:
                text += f", validation {epochs[-1].validation_loss:.4g}"
            self.bar.show(len(epochs) + epoch_fraction, text)

    def end_epoch(self, value: float) -> TrainingOutcome | None:
        """Record an epoch of loss `value`. Return an outcome if the callback asks to stop."""
        state, held_out = self.state, self._validation_loss()
        monitored = value if held_out is None else held_out
        seconds = time.perf_counter() - self._began
        best, number = state.best, len(state.epochs) + 1
        before = state.epochs[-1] if number > 1 else Epoch(math.nan, math.nan, 0, math.inf, 0, 0)
        tracked = self._track_best(monitored, before, number)
        state.epochs.append(Epoch(value, monitored, seconds, *tracked))
        if self.callback is None:
            return None
        report = Report(number, self._structured(), value, held_out)
        known = self._loss_to_compare(value)
        try:
            answer = self.callback(report)
        except StopIteration:
            answer = True
        except KeyboardInterrupt:  # The checkpoint must be of the training as it then is.
            self._apply_changes(report, known, before, best)
            raise
        self._apply_changes(report, known, before, best)
        if answer is True or answer is np.True_:
            return TrainingOutcome(
                Verdict.INTERRUPTED, f"The callback stopped it after {self._so_far()}."
            )
        return None

    def _track_best(
        self, monitored: float, before: Epoch, number: int
    ) -> tuple[float, float, float]:
        """Return `best_loss`, `stalled_epochs` and `best_epoch`, and keep `x` if it is the best."""
        has_improved = monitored < before.best_loss - self.config.min_delta
        stalled = 0.0 if has_improved else before.stalled_epochs + 1
        if not monitored < before.best_loss:
            return before.best_loss, stalled, before.best_epoch
        if self.held_out is not None:
            self.state.best = self.state.x.copy()
        return monitored, stalled, number

    def _loss_to_compare(self, value: float) -> float:
        """Return the training loss at `x`, if early stopping will need it to detect a change."""
        if not self.config.is_stochastic:
            return value
        is_needed = self.config.patience and self.held_out is None and not self.loss.has_one_path
        return self.loss.mean(self.data, self.config.batch_size) if is_needed else math.nan

    def _apply_changes(self, report: Report, known: float, before: Epoch, best: Floats) -> None:
        """Apply the callback's changes. `before` and `best` belong to the previous epoch."""
        state, layout = self.state, self.loss.function.layout
        is_new_data, *is_new_validation = [source.refresh() for source in self._sources]
        x = layout.flatten(report.x, "The callback's x").astype(state.x.dtype, copy=False)
        self.is_moved = not np.array_equal(x, state.x)
        if self.is_moved:
            if not np.isfinite(x).all():
                raise ValueError(f"The callback left NaN or infinity in x, after {self._so_far()}.")
            state.x[:] = x
            self.record()
        self.change = Change.CERTAIN if is_new_data else Change.NONE
        self.change = max(self.change, self.loss.refresh())
        is_changed = bool(self.change or any(is_new_validation))
        self.changes += is_changed
        if is_changed or (self.is_moved and self.held_out is not None):
            state.epochs.revise_last(self._reevaluated(known, before, best))

    def _reevaluated(self, known: float, before: Epoch, best: Floats) -> Epoch:
        """Return the last epoch with its early-stopping state re-evaluated on the changed loss."""
        state, last, size = self.state, self.state.epochs[-1], self.config.batch_size
        if not self.config.patience:
            return last._replace(best_loss=math.inf, stalled_epochs=0.0)
        if self.held_out is None:
            now = self.loss.mean(self.data, size)
            is_same = self.change is Change.POSSIBLE and self.is_same(now, known)
            return last if is_same else last._replace(best_loss=now, is_changed=True)
        now, lowest = self.loss.mean(self.held_out, size), math.inf
        if math.isfinite(before.best_loss):
            with self.at(best):
                lowest = min(math.inf, self.loss.mean(self.held_out, size))  # Not NaN.
        is_same = self.is_same(now, last.validation_loss) and self.is_same(lowest, before.best_loss)
        if is_same and not self.is_moved:
            return last
        state.best = best
        tracked = self._track_best(now, before._replace(best_loss=lowest), len(state.epochs))
        return Epoch(last.loss, last.validation_loss, last.seconds, *tracked, is_changed=True)

    def is_same(self, value: float, other: float) -> bool:
        """Whether two values of the loss differ by no more than rounding."""
        tolerance = _ROUNDING * float(np.finfo(self.config.dtype).eps)
        return math.isclose(value, other, rel_tol=tolerance)

    @contextmanager
    def at(self, x: Floats) -> Iterator[None]:
        """Temporarily evaluate the loss at other parameters."""
        kept = self.state.x.copy()
        try:
            self.state.x[:] = x
            yield
        finally:
            self.state.x[:] = kept

    def reason_to_stop(self) -> TrainingOutcome | None:
        """Return an outcome on a non-finite validation loss, early stopping or the last epoch."""
        config, epochs = self.config, self.state.epochs
        if self.held_out is not None and epochs and not math.isfinite(epochs[-1].validation_loss):
            value = epochs[-1].validation_loss
            message = f"The validation loss is {value} after {self._so_far()}."
            return TrainingOutcome(
                Verdict.UNDEFINED, message + self.find_nonfinite(self.held_out), False
            )
        if config.patience and epochs and epochs[-1].exhausts(config.patience):
            monitored = "loss" if self.held_out is None else "validation loss"
            by = f" by {config.min_delta:g}" if config.min_delta else ""
            return TrainingOutcome(
                Verdict.STALLED,
                f"Stopped early after {self._so_far()}: the {monitored} had not improved{by} "
                f"for {counted(config.patience, 'epoch')}.",
            )
        if len(epochs) >= config.epochs:
            return TrainingOutcome(Verdict.BUDGET, f"Trained for {self._so_far()}.")
        return None

    def out_of_time(self) -> TrainingOutcome | None:
        limit = self.config.settings.maxtime
        if time.perf_counter() - self._called < limit:
            return None
        message = f"The {limit:g} s of maxtime ran out after {self._so_far()}."
        return TrainingOutcome(Verdict.BUDGET, message)

    def find_nonfinite(self, data: Dataset, rows: Any = None) -> str:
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

    def conclude(self, outcome: TrainingOutcome, value: float) -> Training:
        """Return the result for the parameters in `state.x`, whose loss is `value`, or the best."""
        state, epochs, held_out = self.state, self.state.epochs, self._validation_loss()
        if self.config.patience and epochs and held_out is not None:
            if math.isfinite(lowest := epochs[-1].best_loss) and not held_out <= lowest:
                state.x[:], held_out = state.best, lowest
                value = self.loss.mean(self.data, self.config.batch_size)
                best = int(epochs[-1].best_epoch)
                self.notes.append(f"These are the parameters of epoch {best:,}, the best.")
        for name, found, data in (("", value, self.data), ("validation ", held_out, self.held_out)):
            if outcome.completed and data is not None and not math.isfinite(found or 0.0):
                message = f"{outcome.message} But the {name}loss is {found} at the end."
                outcome = TrainingOutcome(
                    Verdict.UNDEFINED, message + self.find_nonfinite(data), False
                )
        if outcome.completed and not self.loss.agrees():
            message = f"It cannot be trusted, because the function {DISAGREES}. Pass trace=False."
            outcome = TrainingOutcome(Verdict.UNDEFINED, f"{outcome.message} {message}", False)
        return self._result(outcome, value, held_out)

    def attach_partial_result(self, interrupt: KeyboardInterrupt) -> None:
        """Attach the result so far to the interrupt, without another pass over the data."""
        outcome = TrainingOutcome(
            Verdict.INTERRUPTED, f"Interrupted at step {self.state.steps:,}.", False
        )
        held_out = None if self.held_out is None else math.nan
        attach_result(interrupt, self._result(outcome, math.nan, held_out))

    def _result(self, outcome: TrainingOutcome, value: float, held_out: float | None) -> Training:
        state, epochs = self.state, self.state.epochs
        if refusal := self.loss.refusal:
            self.notes.append(f"The derivatives are finite differences, because {refusal}.")
        losses, monitored, seconds = epochs.table()[:, :3].T.copy()
        path = () if self.trajectory is None else self.trajectory.finish()
        return Training(
            self._structured(),
            value,
            held_out,
            outcome.verdict is Verdict.MINIMUM,
            outcome.completed,
            outcome.verdict,
            " ".join([outcome.message, *self.notes]),
            self.config.method.name,
            self.loss.derivatives,
            len(epochs),
            state.nit,
            Curve(losses, None if held_out is None else monitored, seconds, *path),
            Continuation(self.config.requested or self.config.method, state.memory),
        )

    def check_divergence(self, value: float) -> TrainingOutcome | None:
        """Return the outcome if a final `value` is far above the loss at the start."""
        size = self.config.batch_size
        with self.at(self.state.start):
            start = self.loss.mean(self.data, size, rows=size)
            if value > start:  # Only then are all the rows worth a look.
                start = self.loss.mean(self.data, size)
        if not value - start > _DIVERGENCE_FACTOR * abs(start):
            return None
        message = f"The loss rose from {start:.4g} to {value:.4g} in {self._so_far()}."
        remedy = "Lower the learning rate, or give clip."
        return TrainingOutcome(Verdict.DIVERGED, f"{message} {remedy}", False)

    def _validation_loss(self) -> float | None:
        held_out = self.held_out
        return None if held_out is None else self.loss.mean(held_out, self.config.batch_size)

    def _structured(self) -> Any:
        return self.loss.function.layout.build(self.state.x.copy())

    def _so_far(self) -> str:
        return counted(len(self.state.epochs), "epoch")
