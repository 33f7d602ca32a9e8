"""Pads data with points of zero weight, so that many lengths share a few compiled programs."""

from typing import Any

import numpy as np

from talweg.fitting.model import is_pointwise
from talweg.fitting.observations import Observations
from talweg.fitting.signature import Model
from talweg.native.kernel import Floats
from talweg.problem.traced.reused_tapes import model_fingerprint

MAX_UNPADDED_LENGTHS = 6
"""So many lengths get their own programs, which costs no more than `can_pad`."""

_SHORTEST = 32  # Padded lengths are multiples of this, so that short data share few programs.
_MAX_MODELS = 64  # Bounds the memory of the histories, which are cleared when it is reached.


def pad(data: Observations) -> Observations:
    """Return the data with their last point repeated, up to 1 or 1.5 times a power of two."""
    m = len(data.y)
    step = max(_SHORTEST, 1 << m.bit_length() >> 2)
    rows = np.arange(-(-m // step) * step)
    weights = np.zeros(len(rows))
    weights[:m] = 1.0 if data.weights is None else data.weights
    return Observations(data.x.take(rows, -1, mode="clip"), data.y.take(rows, mode="clip"), weights)


def can_pad(model: Model, data: Observations, p: Floats) -> bool:
    """Whether points that are added leave the model's values at the others as they are."""
    is_aligned = data.y.shape == data.x.shape[-1:]
    return is_aligned and is_pointwise(model, data, data.x.ndim - 1, p)


class _History:
    """The shapes of the data that one model has been fitted to."""

    def __init__(self, fingerprint: Any) -> None:
        self.fingerprint = fingerprint
        self.can_pad: bool | None = None
        self.shapes: set[tuple[int, ...]] = set()


# Not a `TraceCache`, whose every look-up takes a fingerprint: a known shape needs none.
_histories: dict[int, _History] = {}


def pad_if_lengths_vary(model: Model, data: Observations, p: Floats) -> Observations:
    """Return padded data if this is one of many calls, each with its own number of points."""
    key, shape = id(getattr(model, "__code__", None)), data.x.shape
    history = _histories.get(key)
    if history is not None and shape in history.shapes:
        return data
    if (fingerprint := model_fingerprint(model)) is None:
        return data
    if history is None or history.fingerprint != (fingerprint, shape[:-1], len(p)):
        if len(_histories) >= _MAX_MODELS:
            _histories.clear()
        history = _histories[key] = _History((fingerprint, shape[:-1], len(p)))
    if len(history.shapes) < MAX_UNPADDED_LENGTHS:
        history.shapes.add(shape)
        return data
    if history.can_pad is None:
        history.can_pad = can_pad(model, data, p)
    return pad(data) if history.can_pad and data.y.shape == shape[-1:] else data
