"""A multilayer perceptron in plain NumPy. Without hidden layers it is a linear model."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from talweg.native.kernel import Floats

Layers: TypeAlias = Sequence[tuple[Floats, Any]]
"""The weights and the biases of each layer."""

_BLOCK_ELEMENTS = 1 << 14  # The activations of one layer, for one block of rows.


def sigmoid(z: Floats) -> Floats:
    small = np.exp(-np.abs(z))
    return np.where(z > 0, 1.0, small) / (1 + small)


ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "relu": lambda z: np.maximum(z, 0),
    "tanh": np.tanh,
    "logistic": lambda z: (1 + np.tanh(z / 2)) / 2,
    "identity": lambda z: z,
}


def squared_error(z: Floats, y: Floats) -> Any:
    return np.mean((z - y) ** 2, axis=1) / 2


def binary_cross_entropy(z: Floats, y: Floats) -> Any:
    """Return the binary cross-entropy of the logits z, summed over the columns."""
    return np.sum(np.logaddexp(0, z) - y * z, axis=1)


def cross_entropy(z: Floats, labels: Any) -> Any:
    z = z - z.max(axis=1, keepdims=True)
    return np.log(np.exp(z).sum(axis=1)) - z[np.arange(len(labels)), labels]


def probabilities(z: Floats) -> Floats:
    """Return the softmax of the logits z. A single column is for the second of two classes."""
    if z.shape[1] == 1:
        return sigmoid(np.hstack([-z, z]))
    odds = np.exp(z - z.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def likeliest(z: Floats) -> Any:
    """Return the most probable class of each row."""
    return (z[:, 0] > 0).view(np.int8) if z.shape[1] == 1 else z.argmax(axis=1)


def predictions(layers: Layers, X: Any, activation: str) -> Floats:
    """Return the `outputs` for any number of rows, by blocks that stay in the cache."""
    size = max(_BLOCK_ELEMENTS // max(len(biases) for _, biases in layers), 512)
    starts = range(0, max(X.shape[0], 1), size)
    blocks = [outputs(layers, X[first : first + size], activation) for first in starts]
    return np.concatenate(blocks)


def outputs(layers: Layers, X: Any, activation: str) -> Floats:
    *hidden, (last_weights, last_biases) = layers
    for weights, biases in hidden:
        X = ACTIVATIONS[activation](X @ weights + biases)
    return X @ last_weights + last_biases


@dataclass(frozen=True)
class Network:
    """The loss of a network: the mean of `error` over the rows, plus an L2 penalty.

    The penalty is `alpha / 2` times the sum of the squared weights, divided by `rows`, or by the
    batch size if that is 0.
    """

    activation: str
    error: Callable[[Floats, Any], Any]
    alpha: float = 0.0
    rows: float = 0
    has_biases: bool = True
    basis: Floats | None = None
    """A preconditioner for a single layer. It multiplies the weights, with the biases appended."""

    def actual(self, layers: Layers) -> Layers:
        """Return the layers in the original variables, with the preconditioner applied."""
        if self.basis is not None:
            ((W, b),) = layers
            rows = self.basis[:, :-1] @ W + self.basis[:, -1:] * b
            layers = [(rows[:-1], rows[-1])]
        return layers if self.has_biases else [(W, 0 * b) for W, b in layers]

    def loss(self, layers: Layers, X: Floats, y: Any, weights: Floats | None = None) -> Any:
        layers = self.actual(layers)
        errors = self.error(outputs(layers, X, self.activation), y)
        value = np.mean(errors if weights is None else errors * weights)
        if self.alpha:
            squares = sum(np.sum(W * W) for W, _ in layers)
            value = value + self.alpha / 2 / (self.rows or len(y)) * squares
        return value


def initial_layers(sizes: Sequence[int], activation: str, random: Any) -> Layers:
    """Return layers with the uniform initialisation of Glorot and Bengio (2010)."""
    layers = []
    for inputs, units in pairwise(sizes):
        limit = math.sqrt((2 if activation == "logistic" else 6) / (inputs + units))
        weights = random.uniform(-limit, limit, (inputs, units))
        layers.append((weights, random.uniform(-limit, limit, units)))
    return layers
