"""The steps of finite differences that a user has chosen: `eps`, or a relative step."""

from typing import Any, NamedTuple

import numpy as np

from talweg.native.kernel import Floats

_USUAL = 1.5e-8
"""SciPy's default step, √ε, rounded up as it is often written out."""


class DifferenceSteps(NamedTuple):
    """One step for all variables, or one for each. `option` is the user's name for them."""

    option: str
    lengths: tuple[float, ...]
    is_relative: bool

    @property
    def are_long(self) -> bool:
        """Whether they exceed the default, as steps do that are meant to span noise or stairs."""
        return max(self.lengths) > _USUAL

    def check_size(self, n: int) -> None:
        if len(self.lengths) not in (1, n):
            raise ValueError(f"{self.option} has {len(self.lengths)} steps, for {n} variables.")

    def at(self, x: Floats, typical: Floats) -> Floats:
        """Return the steps at x. None vanishes with its variable, or is lost in its rounding."""
        steps = np.broadcast_to(self.lengths, x.shape)
        if self.is_relative:
            return np.maximum(steps * np.where(x == 0, 1.0, np.abs(x)), _USUAL * typical)
        return np.maximum(steps, np.spacing(np.abs(x)))


def read_steps(option: str, given: Any, is_relative: bool) -> DifferenceSteps | None:
    """Return the steps that are `given` for this option, or say what is wrong with them."""
    if given is None:
        return None
    try:
        lengths = np.ravel(given)
    except ValueError:
        lengths = np.empty(0)
    is_numeric = lengths.size > 0 and lengths.dtype.kind in "fiu"
    if not (is_numeric and ((lengths > 0) & (lengths < np.inf)).all()):
        raise ValueError(
            f"The option {option} must be a finite number above 0, or one for each variable, "
            f"not {given!r:.80}."
        )
    return DifferenceSteps(option, tuple(lengths.astype(float).tolist()), is_relative)
