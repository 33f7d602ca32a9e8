"""What the maps of a sweep and of basins of attraction show."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from talweg.native.kernel import Floats, Integers


@dataclass(frozen=True)
class SweepMap:
    """The outcome of each setting. The arrays have an axis for each option in `values`."""

    title: str
    colour: str
    values: Mapping[str, Sequence[Any]]
    iterations: Floats
    verdicts: NDArray[np.str_]


@dataclass(frozen=True)
class BasinMap:
    """The outcome of each start. `labels`, `iterations` and `values` are as in `Basins`."""

    title: str
    names: tuple[str, ...]
    window: Floats
    labels: Integers
    iterations: Integers
    values: Floats
    minima: Floats
    """Those that lie in the plane, in its coordinates."""
    colours: Sequence[str]
    """One for each minimum, or none if they are too many and so coloured by their values."""
    failures: Sequence[tuple[str, NDArray[np.bool_]]]
    """The colour and the starts of each verdict that is not a minimum."""
    legend: Sequence[tuple[str, str]]
    """A colour and a text for each entry."""
    has_infeasible_starts: bool
