"""Broadcasting of the inputs of a batch, whose leading axes index its problems."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from talweg.problem.masks import nan_filled, with_masks


class RemoteArray(ABC):
    """An array of real numbers in another memory, such as a GPU's. `np.asarray` copies it here."""

    @abstractmethod
    def rows(self, axes: int, shape: tuple[int, ...], dtype: Any) -> Any:
        """Return it as the `BatchedArray` of a batch of this shape."""


def common_shape(shapes: Mapping[str, tuple[int, ...]]) -> tuple[int, ...]:
    """Return the shape of a batch whose inputs, by name, have these leading shapes."""
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError:
        told = ", ".join(f"{name} for {shape}" for name, shape in shapes.items() if shape)
        raise ValueError(f"The inputs are for different numbers of problems: {told}.") from None


def real_array(items: Any, what: str) -> np.ndarray:
    """Return `items` as an array of real numbers, without copying one."""
    if isinstance(items, RemoteArray):
        return cast(np.ndarray, items)
    try:
        array = with_masks(items)
        if array.dtype.kind == "O":
            array = nan_filled(array)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{what} must be an array of real numbers: {error}") from None
    if array.dtype.kind not in "fiub":
        kind = "text" if array.dtype.kind in "SU" else array.dtype.name
        raise TypeError(f"{what} must hold real numbers, not {kind}.")
    return array
