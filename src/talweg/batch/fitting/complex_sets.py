"""Complex data sets as real ones, laid out as in `fitting.complex_data`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from talweg.batch.fitting.data_sets import DataSets
from talweg.batch.inputs import Leading
from talweg.batch.rows import Each
from talweg.fitting.arguments import BoundModel
from talweg.fitting.complex_data import split, split_sigma
from talweg.problem.masks import nan_filled


def read_complex_sets(bound: BoundModel, read: Callable[[BoundModel], DataSets]) -> DataSets:
    """Return the data sets, where `read` gives those of one part."""
    parts = zip(_parts(split, bound.y), _parts(split_sigma, bound.sigma))
    real, imag = (read(bound._replace(y=y, sigma=sigma)) for y, sigma in parts)
    deviations = None if real.sigma is None or imag.sigma is None else _join(real.sigma, imag.sigma)
    return DataSets(real.x, _join(real.y, imag.y), deviations)


def _parts(split: Callable[[Any], tuple[Any, Any]], values: Any) -> tuple[Any, ...]:
    if isinstance(values, Each):
        return tuple(replace(values, items=part) for part in split(values.items))
    return split(values)


def _join(real: Leading, imag: Leading) -> Leading:
    if real.array.dtype == object:  # The data sets differ in length.
        return Leading(np.fromiter(map(np.hstack, zip(real.array, imag.array)), object), real.axes)
    return Leading(np.concatenate([nan_filled(real.array), nan_filled(imag.array)], -1), real.axes)
