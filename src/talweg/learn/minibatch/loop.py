"""The epoch loop of minibatch training, for SGD, Adam and the other update rules."""

import math
from collections.abc import Callable
from ctypes import addressof
from itertools import islice

import numpy as np

from talweg.errors import DomainError
from talweg.learn.data.dataset import Rows
from talweg.learn.loss import GRADIENT, Batch
from talweg.learn.minibatch.checkpoint import Checkpoint
from talweg.learn.minibatch.learning_rate import default_learning_rate
from talweg.learn.minibatch.steps import StepContext, take_steps, task_for
from talweg.learn.result import Training, TrainingOutcome
from talweg.learn.state import MAX_PARTS
from talweg.learn.trainer import Trainer
from talweg.methods.first_order.base import FirstOrder
from talweg.methods.first_order.update import CARRIED, OWN, RATE, plan_move
from talweg.methods.first_order.user_rule import UpdateRule, update
from talweg.methods.options import NOT_NEGATIVE
from talweg.native import pool
from talweg.native.kernel import Floats, kernel
from talweg.verdict.verdict import Verdict

_PARALLEL_PARAMETERS = 30_000  # From this many parameters on, threads share an update.


class Sampler:
    """The row order of each epoch, which depends only on the seed and the epoch's first step."""

    def __init__(self, trainer: Trainer) -> None:
        self._config, self._data = trainer.config, trainer.data
        self._bits = np.random.PCG64(trainer.config.seed)
        self._first_state, self._random = self._bits.state, np.random.Generator(self._bits)

    def order(self, step: int) -> Rows:
        config, size, rows = self._config, self._data.size, self._data.rows
        if not config.shuffle or (config.batch_size == size and not config.replace):
            return rows
        self._bits.state = self._first_state
        self._bits.advance(step * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128)  # 2¹²⁸ over φ.
        if config.replace:
            drawn = self._random.integers(size, size=size, dtype=np.uint32)
            return rows[drawn] if len(rows) else drawn
        order = rows.copy() if len(rows) else np.arange(size, dtype=np.uint32)
        self._random.shuffle(order)
        return order


class MinibatchLoop:
    """Runs the kernel for one chunk of steps at a time.

    A step checks only its loss. A chunk in which anything turns NaN is rolled back and repeated
    one step at a time, which locates the failure at no cost to a run without one.
    """

    def __init__(self, trainer: Trainer, checkpoint: Checkpoint | None) -> None:
        self._trainer, self._checkpoint = trainer, checkpoint
        config, state = trainer.config, trainer.state
        assert isinstance(config.method, FirstOrder)
        self._method = method = config.method
        self._options, self._backup = method.packed.copy(), np.empty_like(state.memory)
        self._context = context = StepContext(state.memory.ctypes.data, self._backup.ctypes.data)
        context.bytes, context.n, context.width = state.memory.nbytes, len(state.x), state.width
        context.g, context.moment_count = trainer.loss.g.ctypes.data, method.moment_count
        context.options, context.option_count = self._options.ctypes.data, len(self._options)
        context.clip, context.fallback = config.clip or 0.0, id(self)
        context.parts, context.pool = 1, addressof(pool.POOL)
        if not isinstance(method, UpdateRule):
            context.task = task_for(method.update, config.dtype == np.float32)
        if method.is_elementwise and context.n >= _PARALLEL_PARAMETERS:
            context.parts = MAX_PARTS
            pool.start_workers()
        self._sampler = Sampler(trainer)
        self._is_single_stepping = False

    def run(self) -> Training:
        trainer, state = self._trainer, self._trainer.state
        trainer.loss.batch(trainer.data, trainer.config.batch_size)  # Tracing is not on the clock.
        if math.isnan(state.learning_rate):
            given = self._method.rate
            state.learning_rate = given or default_learning_rate(trainer, self._sampler.order(0))
        self._options[RATE] = state.learning_rate
        trainer.loss.passes = min(trainer.config.epochs, 5 * (trainer.config.patience or 2**53))
        trainer.start_clock()
        outcome = None
        try:
            while outcome is None:
                outcome = trainer.reason_to_stop() or self._epoch()
            if outcome.completed:
                self._save(Checkpoint.save)
            return self._conclude(outcome)
        except KeyboardInterrupt as interrupt:
            self._roll_back()
            if outcome is None:
                self._save(Checkpoint.save)
            trainer.attach_partial_result(interrupt)
            raise

    def _epoch(self) -> TrainingOutcome | None:
        """Do an epoch, or what is left of it, and return the outcome if that ends the training."""
        trainer, state = self._trainer, self._trainer.state
        rows, size = trainer.data.size, trainer.config.batch_size
        first_step = self._first_step()
        order = self._sampler.order(first_step)
        if (schedule := trainer.config.schedule) is not None:
            factor = NOT_NEGATIVE.check("schedule(epoch)", schedule(len(state.epochs)))
            self._options[RATE] = state.learning_rate * factor
        while (done := (state.steps - first_step) * size) < rows:
            batch = trainer.loss.batch(trainer.data, min(size, rows - done))
            if (outcome := self._chunk(batch, order, done) or trainer.out_of_time()) is not None:
                return outcome
            trainer.show_progress((state.steps - first_step) / trainer.steps_per_epoch)
            self._save(Checkpoint.save_if_due)
        return trainer.end_epoch(state.header.loss_sum / rows)

    def _chunk(self, batch: Batch, order: Rows, done: int) -> TrainingOutcome | None:
        trainer, context = self._trainer, self._context
        left = batch.size if self._is_single_stepping else trainer.data.size - done
        if trainer.trajectory is not None:
            left = min(left, trainer.trajectory.steps_to_next * batch.size)
        count = batch.begin_chunk(GRADIENT, trainer.data, left)
        sources, order, first, _kept = trainer.data.window(order, done, count * batch.size)
        x, g = trainer.loss.x, trainer.loss.g
        take_steps(addressof(context), batch.address, sources, order, first, count, not done, x, g)
        if context.unfinished:
            self._roll_back()
            self._is_single_stepping = True
            return self._failure(batch, done) if count == 1 else None
        batch.end_chunk(count)
        trainer.record()
        return None

    def _first_step(self) -> int:
        """Return the step with which the current epoch began."""
        state = self._trainer.state
        return state.first_step + len(state.epochs) * self._trainer.steps_per_epoch

    def _roll_back(self) -> None:
        if self._context.unfinished:
            self._trainer.state.memory[:], self._context.unfinished = self._backup, 0

    def _save(self, how: Callable[[Checkpoint], None]) -> None:
        if self._checkpoint is not None:
            how(self._checkpoint)

    def _failure(self, batch: Batch, done: int) -> TrainingOutcome:
        """Say why a step has failed, and go back to the last parameters with a finite loss."""
        trainer, state, value = self._trainer, self._trainer.state, self._context.value
        order = self._sampler.order(self._first_step())
        rows = order[done : done + batch.size] if len(order) else done + np.arange(batch.size)
        cause = trainer.find_nonfinite(trainer.data, rows)
        batch.fill(trainer.data, rows.astype(np.uint32), 0)
        when = f"at step {state.nit + 1:,}, in epoch {len(state.epochs) + 1:,}"
        bad = np.flatnonzero(~np.isfinite(trainer.loss.g))
        if not math.isfinite(value):
            what, line = f"The loss is {value}", "" if cause else batch.explain_undefined()
            if not cause and not state.steps:
                raise DomainError(f"The loss is {value} at the starting point.\n{line}".strip())
        elif len(bad):
            name = next(islice(trainer.loss.function.layout.names(), bad[0], None))
            what, line = f"The derivative by {name} is {trainer.loss.g[bad[0]]}", ""
        else:
            what, line = "The parameters overflow", ""
        size = float(np.abs(state.x).max())
        has_grown = not cause and size > 1e3 * max(1.0, float(np.abs(state.start).max()))
        if has_grown:
            cause = f" The parameters grew to {size:.2g}: lower the learning rate, or give clip."
        if not math.isfinite(value):
            state.x[:] = state.previous
        message = f"{what} {when}.{cause} These are the last parameters with a finite loss."
        verdict = Verdict.DIVERGED if has_grown else Verdict.UNDEFINED
        return TrainingOutcome(verdict, f"{message}\n{line}".strip(), False)

    def _conclude(self, outcome: TrainingOutcome) -> Training:
        """Return the result, after checking the loss at the final parameters."""
        trainer, state = self._trainer, self._trainer.state
        trainer.loss.passes = 1
        value = trainer.loss.mean(trainer.data, trainer.config.batch_size)
        if outcome.completed and not math.isfinite(value):
            state.x[:] = state.previous
            message = f"The loss is {value} after the last step, which has been undone."
            message += trainer.find_nonfinite(trainer.data)
            outcome = TrainingOutcome(Verdict.UNDEFINED, message, False)
            value = trainer.loss.mean(trainer.data, trainer.config.batch_size)
        if trainer.loss.new_paths > max(10, state.steps / 10):
            trainer.notes.append(
                f"It was slow, because the loss branches on its batch and was traced "
                f"{trainer.loss.new_paths:,} times. np.where needs no branch."
            )
        result = trainer.conclude(outcome, value)
        if result.completed and (diverged := trainer.check_divergence(result.fun)):
            result.verdict, result.message, result.completed = diverged
        return result

    def __call__(self, _: int) -> float:
        """Apply the user's update rule for the kernel, in float64."""
        state = self._trainer.state
        x, g, moments = (np.array(a, float) for a in (state.x, self._trainer.loss.g, state.moments))
        out, carry = np.empty_like(x), np.frombuffer(state.header.carry, count=CARRIED)
        _user_rule_step(x, g, out, moments, carry, self._options, state.steps)
        state.x[:], state.moments[:] = out, moments
        return 0.0


@kernel
def _user_rule_step(
    x: Floats, g: Floats, out: Floats, moments: Floats, carry: Floats, options: Floats, k: int
) -> None:
    update(plan_move(x, g, out, options[RATE], options, k), moments, carry, options[OWN:])
