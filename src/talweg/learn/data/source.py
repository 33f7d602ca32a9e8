"""Detects changes that a callback makes in place to the user's arrays."""

from typing import Any

from talweg.learn.data.dataset import Dataset, is_readable, prepared, read_arrays
from talweg.learn.digest import digest


class Source:
    """The arrays `given` as the argument `name`, and the datasets, `parts`, that read them."""

    def __init__(self, given: Any, name: str, parts: list[Dataset]) -> None:
        self._given, self._name, self._parts = given, name, parts
        self._digests = [digest(array) for array in read_arrays(given, name)]

    def refresh(self) -> bool:
        """Bring the parts up to date, and return whether any element has changed."""
        arrays, in_use = read_arrays(self._given, self._name), self._parts[0].arrays
        shapes, before = [array.shape for array in arrays], [array.shape for array in in_use]
        if shapes != before:
            raise ValueError(
                f"The callback changed the shapes of {self._name} from {before} to {shapes}. "
                "Stop the training, and pass its result to another with the new data."
            )
        old, self._digests = self._digests, [digest(array) for array in arrays]
        current = tuple(
            copy if was == now and not is_readable(array) else prepared(array)
            for array, copy, was, now in zip(arrays, in_use, old, self._digests)
        )
        for part in self._parts:
            part.read_from(current)
        return old != self._digests
