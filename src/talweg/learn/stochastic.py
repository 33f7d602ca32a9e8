"""Stochastic descent: a step after each batch, epoch after epoch."""

import math
from collections.abc import Callable
from ctypes import addressof
from itertools import islice

import numpy as np

from talweg.errors import DomainError
from talweg.learn.batches import GRADIENT, Batch
from talweg.learn.checkpoint import Checkpoint
from talweg.learn.data import Rows
from talweg.learn.rates import safe_rate
from talweg.learn.result import Outcome, Training
from talweg.learn.stepping import MOST_PARTS, TALLIES, TOTAL, Course, take_steps, task_for
from talweg.learn.trainer import Trainer
from talweg.methods.first_order.base import FirstOrder
from talweg.methods.first_order.update import CARRIED, OWN, RATE, plan_move
from talweg.methods.first_order.user_rule import UpdateRule, update
from talweg.methods.options import NOT_NEGATIVE
from talweg.native import pool
from talweg.native.kernel import Floats, kernel
from talweg.verdict.verdict import Verdict

_SHARED = 30_000  # From this many parameters on, threads share an update.


class Sampler:
    """The rows of each epoch, which depend only on the seed and the step that it begins with."""

    def __init__(self, trainer: Trainer) -> None:
        self._plan, self._data = trainer.plan, trainer.data
        self._bits = np.random.PCG64(trainer.plan.seed)
        self._first_state, self._random = self._bits.state, np.random.Generator(self._bits)

    def order(self, step: int) -> Rows:
        plan, size, rows = self._plan, self._data.size, self._data.rows
        if not plan.shuffle or (plan.batch_size == size and not plan.replace):
            return rows
        self._bits.state = self._first_state
        self._bits.advance(step * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128)  # 2¹²⁸ over φ.
        if plan.replace:
            drawn = self._random.integers(size, size=size, dtype=np.uint32)
            return rows[drawn] if len(rows) else drawn
        order = rows.copy() if len(rows) else np.arange(size, dtype=np.uint32)
        self._random.shuffle(order)
        return order


class Descent:
    """Drives the kernel a stretch of steps at a time.

    A step checks only its loss. A stretch in which anything turns NaN is undone and taken again
    step by step, which finds the cause at no cost to a sound run.
    """

    def __init__(self, trainer: Trainer, checkpoint: Checkpoint | None) -> None:
        self._trainer, self._checkpoint = trainer, checkpoint
        plan, state = trainer.plan, trainer.state
        assert isinstance(plan.method, FirstOrder)
        self._method = method = plan.method
        self._options, self._backup = method.packed.copy(), np.empty_like(state.memory)
        self._course = course = Course(state.memory.ctypes.data, self._backup.ctypes.data)
        course.bytes, course.n, course.width = state.memory.nbytes, len(state.x), state.width
        course.g, course.moment_count = trainer.loss.g.ctypes.data, method.moment_count
        course.options, course.option_count = self._options.ctypes.data, len(self._options)
        course.clip, course.server = plan.clip or 0.0, id(self)
        course.parts, course.pool = 1, addressof(pool.POOL)
        if not isinstance(method, UpdateRule):
            course.task = task_for(method.update, plan.dtype == np.float32)
        if method.is_elementwise and course.n >= _SHARED:
            course.parts = MOST_PARTS
            pool.start_workers()
        self._sampler = Sampler(trainer)
        self._is_careful = False

    def run(self) -> Training:
        trainer, state = self._trainer, self._trainer.state
        trainer.loss.batch(trainer.data, trainer.plan.batch_size)  # Tracing is not on the clock.
        if math.isnan(state.rate):
            state.rate = self._method.rate or safe_rate(trainer, self._sampler.order(0))
        self._options[RATE] = state.rate
        trainer.loss.passes = min(trainer.plan.epochs, 5 * (trainer.plan.patience or 2**53))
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
            trainer.hand_over(interrupt)
            raise

    def _epoch(self) -> Outcome | None:
        """Do an epoch, or what is left of it, and return the outcome if that ends the training."""
        trainer, state = self._trainer, self._trainer.state
        rows, size = trainer.data.size, trainer.plan.batch_size
        first_step = self._first_step()
        order = self._sampler.order(first_step)
        if (schedule := trainer.plan.schedule) is not None:
            share = NOT_NEGATIVE.check("schedule(epoch)", schedule(len(state.epochs)))
            self._options[RATE] = state.rate * share
        while (done := (state.steps - first_step) * size) < rows:
            batch = trainer.loss.batch(trainer.data, min(size, rows - done))
            if (outcome := self._stretch(batch, order, done) or trainer.out_of_time()) is not None:
                return outcome
            trainer.show_progress((state.steps - first_step) / trainer.steps_per_epoch)
            self._save(Checkpoint.save_if_due)
        return trainer.end_epoch(float(state.memory[TOTAL]) / rows)

    def _stretch(self, batch: Batch, order: Rows, done: int) -> Outcome | None:
        trainer, course = self._trainer, self._course
        left = batch.size if self._is_careful else trainer.data.size - done
        if trainer.trajectory is not None:
            left = min(left, trainer.trajectory.steps_to_next * batch.size)
        count = batch.stretch(GRADIENT, trainer.data, left)
        sources, order, first, _kept = trainer.data.window(order, done, count * batch.size)
        x, g = trainer.loss.x, trainer.loss.g
        take_steps(addressof(course), batch.address, sources, order, first, count, not done, x, g)
        if course.unfinished:
            self._roll_back()
            self._is_careful = True
            return self._failure(batch, done) if count == 1 else None
        batch.note_stretch(count)
        trainer.record()
        return None

    def _first_step(self) -> int:
        """Return the step with which the epoch at hand began."""
        state = self._trainer.state
        return state.first_step + len(state.epochs) * self._trainer.steps_per_epoch

    def _roll_back(self) -> None:
        if self._course.unfinished:
            self._trainer.state.memory[:], self._course.unfinished = self._backup, 0

    def _save(self, how: Callable[[Checkpoint], None]) -> None:
        if self._checkpoint is not None:
            how(self._checkpoint)

    def _failure(self, batch: Batch, done: int) -> Outcome:
        """Say why a step has failed, and go back to the last parameters with a finite loss."""
        trainer, state, value = self._trainer, self._trainer.state, self._course.value
        order = self._sampler.order(self._first_step())
        rows = order[done : done + batch.size] if len(order) else done + np.arange(batch.size)
        cause = trainer.blame_data(trainer.data, rows)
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
            cause = f" The parameters had grown to {size:.2g}: lower the rate, or give clip."
        if not math.isfinite(value):
            state.x[:] = state.previous
        message = f"{what} {when}.{cause} These are the last parameters with a finite loss."
        verdict = Verdict.DIVERGED if has_grown else Verdict.UNDEFINED
        return Outcome(verdict, f"{message}\n{line}".strip(), False)

    def _conclude(self, outcome: Outcome) -> Training:
        """Return the result, once the loss of the last parameters has been looked at."""
        trainer, state = self._trainer, self._trainer.state
        trainer.loss.passes = 1
        value = trainer.loss.mean(trainer.data, trainer.plan.batch_size)
        if outcome.completed and not math.isfinite(value):
            state.x[:] = state.previous
            message = f"The loss is {value} after the last step, which has been undone."
            outcome = Outcome(Verdict.UNDEFINED, message + trainer.blame_data(trainer.data), False)
            value = trainer.loss.mean(trainer.data, trainer.plan.batch_size)
        if trainer.loss.new_paths > max(10, state.steps / 10):
            trainer.notes.append(
                f"It was slow, because the loss branches on its batch and was traced "
                f"{trainer.loss.new_paths:,} times. np.where needs no branch."
            )
        result = trainer.conclude(outcome, value)
        if result.completed and (risen := trainer.blown_up(result.fun)):
            result.verdict, result.message, result.completed = risen
        return result

    def __call__(self, _: int) -> float:
        """Serve the kernel with a step of a rule that the user wrote, which works in float64."""
        state = self._trainer.state
        x, g, moments = (np.array(a, float) for a in (state.x, self._trainer.loss.g, state.moments))
        out, carry = np.empty_like(x), state.memory[TALLIES : TALLIES + CARRIED]
        _own_step(x, g, out, moments, carry, self._options, state.steps)
        state.x[:], state.moments[:] = out, moments
        return 0.0


@kernel
def _own_step(
    x: Floats, g: Floats, out: Floats, moments: Floats, carry: Floats, options: Floats, k: int
) -> None:
    update(plan_move(x, g, out, options[RATE], options, k), moments, carry, options[OWN:])
