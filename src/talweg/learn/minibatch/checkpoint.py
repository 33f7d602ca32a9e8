"""Checkpoints, from which a training resumes bit for bit."""

import time
from dataclasses import replace
from typing import Any

import numpy as np

from talweg.files import FilePath, check_destination
from talweg.learn.archive import read_archive, refusing_damage, write_archive
from talweg.learn.config import Config
from talweg.learn.minibatch.identity import Identity
from talweg.learn.state import HEADER_FLOATS, Epoch, Epochs, TrainingState
from talweg.learn.trainer import Trainer
from talweg.native.kernel import Floats

KIND, VERSION = "checkpoint", 2

_ARRAYS = ("x", "previous", "moments", "start", "best")
"""Attributes of `TrainingState`, which are also keys of the file."""


def with_saved_seed(config: Config, path: FilePath) -> Config:
    """Return `config` with the seed that an earlier run drew, if that has left a checkpoint."""
    if not check_destination(path).exists():
        return config
    header, _ = read_archive(path, KIND, VERSION)
    with refusing_damage(path, KIND):
        return replace(config, seed=header["training"]["seed"])


class Checkpoint:
    """The file at `path`, which holds the state of one particular training."""

    def __init__(self, path: FilePath, trainer: Trainer) -> None:
        self._path, self._target, self._trainer = path, check_destination(path), trainer
        self._identity = Identity(trainer)
        self._due = 0.0

    def resume(self) -> None:
        """Load the state if the file exists, or refuse it if another training wrote it."""
        if not self._target.exists():
            return
        trainer, state = self._trainer, self._trainer.state
        header, arrays = read_archive(self._path, KIND, VERSION)
        with refusing_damage(self._path, KIND):
            _check_fields(header, arrays)
        self._refuse_any(self._identity.setting_that_differs(header, arrays))
        given = state.start.copy()
        with refusing_damage(self._path, KIND):
            _load(state, header, arrays)
        self._refuse_any(self._identity.loss_that_differs(header, arrays))
        config, done = trainer.config, len(state.epochs)
        if done > config.epochs:
            self._refuse_any(f"{done:,} epochs done, more than {config.epochs:,}")
        for number in range(1, done + (state.nit > done * trainer.steps_per_epoch)):
            if state.epochs[number - 1].exhausts(config.patience):
                self._refuse_any(f"more patience: this one would have stopped at epoch {number:,}")
        trainer.notes.append(f"It resumed from {self._path}, at step {state.steps:,}.")
        if not np.array_equal(given, state.start):
            trainer.notes.append("That run had another start, so params gave only the shapes.")

    def save_if_due(self) -> None:
        if time.perf_counter() >= self._due:
            self.save()

    def save(self) -> None:
        state = self._trainer.state
        header, arrays = self._identity.describe()
        header |= {"first_step": state.first_step, "rate": state.learning_rate}
        arrays |= {"head": state.memory[:HEADER_FLOATS], "epochs": state.epochs.table()}
        arrays |= {name: getattr(state, name) for name in _ARRAYS}
        write_archive(self._target, KIND, VERSION, header, arrays)
        self._due = time.perf_counter() + self._trainer.config.checkpoint_every

    def _refuse_any(self, difference: str) -> None:
        if difference:
            has_callback = self._trainer.callback is not None
            raise ValueError(
                f"{self._path} is the checkpoint of a training with {difference}. "
                + "If the callback had changed that, set it as it was then. " * has_callback
                + "Delete the file to start anew, or name another."
            )


def _check_fields(header: dict[str, Any], arrays: dict[str, Any]) -> None:
    """Raise unless the file has all the fields by which its version identifies a training."""
    kinds: dict[str, Any] = {"training": dict, "probe": float}
    if header["version"] > 1:
        kinds |= {"data": dict, "release": str, "has_schedule": bool}
        kinds |= {"trace": str | None, "rule": str | None}
        if arrays["at"].shape != arrays["x"].shape or not (
            arrays["values"].ndim == arrays["factors"].ndim == 1
        ):
            raise ValueError
    if not all(isinstance(header[name], kind) for name, kind in kinds.items()):
        raise TypeError


def _load(state: TrainingState, header: dict[str, Any], arrays: dict[str, Any]) -> None:
    state.memory[:HEADER_FLOATS], state.best = arrays["head"], state.best.copy()
    for name in _ARRAYS:
        row = getattr(state, name)
        np.copyto(row, arrays[name].reshape(row.shape), casting="equiv")
    table = arrays["epochs"] if header["version"] > 1 else _epochs_of_version_1(arrays["epochs"])
    state.epochs = Epochs(table.reshape(-1, len(Epoch._fields)))
    state.first_step, state.learning_rate = int(header["first_step"]), float(header["rate"])


def _epochs_of_version_1(table: Floats) -> Floats:
    """Add the columns `best_epoch` and `is_changed`, which version 1 lacks."""
    table = table.reshape(-1, Epoch._fields.index("best_epoch"))
    lowest = table[:, Epoch._fields.index("best_loss")]
    best = 1 + np.searchsorted(-lowest, -lowest)  # The first epoch that was as low.
    return np.column_stack([table, best, np.zeros(len(table))])
