"""Checkpoints, from which a training goes on exactly as if it had never stopped."""

import json
import math
import time
from dataclasses import replace
from typing import Any

import numpy as np

from talweg.files import FilePath, check_destination
from talweg.learn.archive import read_archive, refusing_damage, write_archive
from talweg.learn.plan import Plan
from talweg.learn.state import Epoch, State
from talweg.learn.stepping import HEAD
from talweg.learn.trainer import Trainer
from talweg.problem.parameters import Layout

KIND, VERSION = "checkpoint", 1


def with_saved_seed(plan: Plan, path: FilePath) -> Plan:
    """Return `plan` with the seed that an earlier run drew, if that has left a checkpoint."""
    if not check_destination(path).exists():
        return plan
    header, _ = read_archive(path, KIND, VERSION)
    with refusing_damage(path, KIND):
        return replace(plan, seed=header["training"]["seed"])


class Checkpoint:
    """The file at `path`, which holds the state of one particular training."""

    def __init__(self, path: FilePath, trainer: Trainer) -> None:
        self._path, self._target, self._trainer = path, check_destination(path), trainer
        self._training = _describe(trainer)
        self._due = 0.0

    def resume(self) -> None:
        """Load the state if the file exists, or refuse it if another training wrote it."""
        if not self._target.exists():
            return
        trainer, state = self._trainer, self._trainer.state
        header, arrays = read_archive(self._path, KIND, VERSION)
        with refusing_damage(self._path, KIND):
            saved, probe = dict(header["training"]), float(header["probe"])
        for name, ours in self._training.items():
            if (theirs := saved.get(name)) != ours:
                is_digest = name in ("data", "validation", "parameters")
                self._refuse(
                    f"other {name}" if is_digest else f"{name}={theirs!r:.40}, not {ours!r}"
                )
        with refusing_damage(self._path, KIND):
            _load(state, header, arrays)
        ours, tolerance = self._probe(), 1e-4 if state.x.dtype == np.float32 else 1e-6
        if not np.isclose(ours, probe, rtol=tolerance, atol=1e-12, equal_nan=True):
            self._refuse(f"another loss, which gave {probe:.7g} where this one gives {ours:.7g}")
        if len(state.epochs) > trainer.plan.epochs:
            self._refuse(f"{len(state.epochs):,} epochs done, more than {trainer.plan.epochs:,}")
        trainer.notes.append(f"It resumed from {self._path}, at step {state.steps:,}.")

    def save_if_due(self) -> None:
        if time.perf_counter() >= self._due:
            self.save()

    def save(self) -> None:
        state = self._trainer.state
        header = {"training": self._training, "probe": self._probe()}
        header |= {"first_step": state.first_step, "rate": state.rate}
        arrays = {"head": state.memory[:HEAD], "epochs": np.array(state.epochs)}
        arrays |= {name: getattr(state, name) for name in _ROWS}
        write_archive(self._target, KIND, VERSION, header, arrays)
        self._due = time.perf_counter() + self._trainer.plan.checkpoint_every

    def _probe(self) -> float:
        """Return the loss of the first rows, by which another function would give itself away."""
        trainer = self._trainer
        batch = trainer.loss.batch(trainer.data, trainer.plan.batch_size)
        batch.fill(trainer.data, trainer.data.rows, 0)
        value = batch.real_value()
        return math.nan if batch.real_value() != value else value  # A noisy loss has no mark.

    def _refuse(self, difference: str) -> None:
        raise ValueError(
            f"{self._path} is the checkpoint of a training with {difference}. "
            "Delete it to start anew, or name another file."
        )


_ROWS = ("x", "previous", "moments", "start", "best")


def _load(state: State, header: dict[str, Any], arrays: dict[str, Any]) -> None:
    state.memory[:HEAD], state.best = arrays["head"], state.best.copy()
    for name in _ROWS:
        row = getattr(state, name)
        np.copyto(row, arrays[name].reshape(row.shape), casting="equiv")
    state.epochs = [Epoch(*epoch) for epoch in arrays["epochs"].tolist()]
    state.first_step, state.rate = int(header["first_step"]), float(header["rate"])


def _describe(trainer: Trainer) -> dict[str, Any]:
    """Return all that decides the course of a training, as JSON would give it back."""
    plan, held_out = trainer.plan, trainer.held_out
    options = {name: value for name, value in plan.method.options.items() if not callable(value)}
    facts = {"method": plan.method.name, "dtype": plan.dtype.name}
    for name in ("batch_size", "seed", "replace", "shuffle", "min_delta", "clip"):
        facts[name] = getattr(plan, name)
    rest = {
        "parameters": _shapes(trainer.loss.function.layout),
        "validation": held_out and held_out.fingerprint(),
        "data": trainer.data.fingerprint(),
    }
    return json.loads(json.dumps(facts | rest | options))


def _shapes(layout: Layout) -> Any:
    return [
        [str(key), _shapes(part)] for key, part in zip(layout.keys, layout.parts)
    ] or layout.shape
