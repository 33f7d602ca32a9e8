"""Lets data sets of many lengths share a few programs, by adding points that have no weight."""

from typing import Any

import numpy as np

from talweg.fitting.data import Data
from talweg.fitting.model import residual_function
from talweg.fitting.signature import Model
from talweg.native.kernel import Floats
from talweg.problem.bounds import Box
from talweg.problem.general_tapes import SAMPLE_SIZES, marks_of, sampled_path
from talweg.problem.parameters import Layout
from talweg.problem.residuals import squares_of
from talweg.problem.separability import Kind, NotASum, kind_of_sum, on_rows

OWN_LENGTHS = 6
"""So many lengths each get programs of their own, which costs no more than `is_pointwise`."""

_SHORTEST = 32
_MOST_MODELS = 64


def pad(data: Data) -> Data:
    """Return the data with their last point repeated, up to 1 or 1.5 times a power of two."""
    m = len(data.y)
    step = max(_SHORTEST, 1 << m.bit_length() >> 2)
    rows = np.arange(-(-m // step) * step)
    weights = np.zeros(len(rows))
    weights[:m] = 1.0 if data.weights is None else data.weights
    return Data(data.x.take(rows, -1, mode="clip"), data.y.take(rows, mode="clip"), weights)


def is_pointwise(model: Model, data: Data, layout: Layout, box: Box | None, p: Floats) -> bool:
    """Whether the model's value at a point owes nothing to the other points, or their number."""
    if data.y.ndim != 1 or data.x.shape[-1] != len(data.y):
        return False
    function = squares_of(residual_function(model, Data(data.x, data.y), layout, box))
    rows = {0: data.x.ndim - 1, 1: 0}
    sample = on_rows(function, rows, np.arange(max(SAMPLE_SIZES)))
    if sampled_path(sample, p, rows) is None:
        return False
    try:
        return kind_of_sum(sample, rows, p, Kind.SUM) is Kind.SUM
    except NotASum:
        return False


class _History:
    """The shapes of the data that one model has been fitted to."""

    def __init__(self, marks: Any) -> None:
        self.marks = marks
        self.is_pointwise: bool | None = None
        self.shapes: set[tuple[int, ...]] = set()


_histories: dict[int, _History] = {}


def pad_if_lengths_vary(
    model: Model, data: Data, layout: Layout, box: Box | None, p: Floats
) -> Data:
    """Return padded data if this is one of many calls, each with its own number of points."""
    key, shape = id(getattr(model, "__code__", None)), data.x.shape
    history = _histories.get(key)
    if history is not None and shape in history.shapes:
        return data
    if (marks := marks_of(model)) is None:
        return data
    if history is None or history.marks != (marks, shape[:-1], len(p)):
        if len(_histories) >= _MOST_MODELS:
            _histories.clear()
        history = _histories[key] = _History((marks, shape[:-1], len(p)))
    if len(history.shapes) < OWN_LENGTHS:
        history.shapes.add(shape)
        return data
    if history.is_pointwise is None:
        history.is_pointwise = is_pointwise(model, data, layout, box, p)
    return pad(data) if history.is_pointwise and data.y.shape == shape[-1:] else data
