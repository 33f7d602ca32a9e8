"""The model of `talweg train`: a network with its feature encoding, and its file format."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from talweg.files import FilePath
from talweg.learn.archive import read_archive, refusing_damage, write_archive
from talweg.learn.network import (
    Layers,
    Network,
    cross_entropy,
    initial_layers,
    predictions,
    probabilities,
    squared_error,
)
from talweg.learn.result import Training
from talweg.learn.train import train
from talweg.native.kernel import Floats

KIND, VERSION = "model", 1

_VALIDATION_FRACTION = 0.15
_PATIENCE, _PATIENCE_ON_MANY = 30, 8  # Epochs.
_MANY_ROWS = 20_000


class Variable(NamedTuple):
    """A column: one of some `categories`, or else a number that is standardised."""

    name: str
    categories: tuple[str, ...] = ()
    mean: float = 0.0
    scale: float = 1.0

    @property
    def width(self) -> int:
        return len(self.categories) or 1

    def fitted_to(self, values: Floats) -> "Variable":
        if self.categories:
            return self
        varies = values.min() < values.max()
        return self._replace(
            mean=float(values.mean()), scale=float(values.std()) if varies else 1.0
        )

    def encode(self, values: Floats) -> Floats:
        """Return one-hot columns for category indices, or one standardised column for numbers."""
        if self.categories:
            return (values[:, None] == np.arange(self.width)).astype(np.float64)
        return (values[:, None] - self.mean) / self.scale


def encode(features: tuple[Variable, ...], values: Floats) -> Floats:
    """Return the inputs of a network, from a column of `values` for each feature."""
    return np.hstack([feature.encode(column) for feature, column in zip(features, values.T)])


@dataclass(frozen=True)
class SavedModel:
    features: tuple[Variable, ...]
    target: Variable
    activation: str
    layers: Layers

    def predict(self, values: Floats) -> Floats:
        """Return a row of probabilities for each row of `values`, or a row with the number."""
        scores = predictions(self.layers, encode(self.features, values), self.activation)
        target = self.target
        return probabilities(scores) if target.categories else scores * target.scale + target.mean

    @np.errstate(all="ignore")  # The training may have diverged.
    def score(self, rows: Floats) -> dict[str, float]:
        """Return how well the last column of `rows` is predicted from the others."""
        found, truth = self.predict(rows[:, :-1]), rows[:, -1]
        if self.target.categories:
            accuracy = np.mean(found.argmax(axis=1) == truth)
            counts = np.bincount(truth.astype(int))
            return {"accuracy": float(accuracy), "baseline": float(counts.max() / len(truth))}
        error, variance = float(np.mean((found[:, 0] - truth) ** 2)), float(truth.var())
        return {"r2": 1 - error / variance if variance else math.nan, "rmse": math.sqrt(error)}

    def save(self, path: FilePath) -> None:
        header = {"features": [feature._asdict() for feature in self.features]}
        rest = {"target": self.target._asdict(), "activation": self.activation}
        arrays: dict[str, Floats] = {}
        for i, (weights, biases) in enumerate(self.layers):
            arrays |= {f"weights{i}": weights, f"biases{i}": biases}
        write_archive(path, KIND, VERSION, header | rest, arrays)

    @staticmethod
    def load(path: FilePath) -> "SavedModel":
        header, arrays = read_archive(path, KIND, VERSION)
        with refusing_damage(path, KIND):
            *features, target = (
                Variable(str(v["name"]), tuple(map(str, v["categories"])), +v["mean"], +v["scale"])
                for v in (*header["features"], header["target"])
            )
            layers = [
                (arrays[f"weights{i}"], arrays[f"biases{i}"]) for i in range(len(arrays) // 2)
            ]
            model = SavedModel(tuple(features), target, header["activation"], layers)
            model.predict(np.zeros((1, len(features)))).reshape(target.width)  # The parts must fit.
        return model


def fit_model(
    features: Sequence[Variable],
    target: Variable,
    rows: Floats,
    hidden: Sequence[int],
    activation: str,
    seed: int,
    options: Mapping[str, Any],
) -> tuple[SavedModel, Training]:
    """Train on `rows`, whose last column is the target, with early stopping."""
    *inputs, target = (v.fitted_to(column) for v, column in zip([*features, target], rows.T))
    X, is_classes = encode(tuple(inputs), rows), bool(target.categories)
    y = rows[:, -1].astype(int) if is_classes else target.encode(rows[:, -1])
    random = np.random.default_rng([seed, 2])
    start = initial_layers([X.shape[1], *hidden, target.width], activation, random)
    network = Network(activation, cross_entropy if is_classes else squared_error)
    patience = _PATIENCE if len(rows) < _MANY_ROWS else _PATIENCE_ON_MANY
    defaults = {"validation": _VALIDATION_FRACTION, "patience": patience, "seed": seed}
    result = train(network.loss, start, (X, y), **{**defaults, **options})
    return SavedModel(tuple(inputs), target, activation, result.x), result
