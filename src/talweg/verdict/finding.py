"""A verdict with its evidence, as plain data."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from talweg.methods.run import Run
from talweg.native.kernel import Floats
from talweg.problem.parameters import Layout
from talweg.verdict.bowl import read_work
from talweg.verdict.verdict import Verdict


class Point(NamedTuple):
    x: Floats
    value: float


class WrongSlope(NamedTuple):
    """A component in which the user's gradient contradicts the values."""

    variable: int
    given: float
    measured: float


class Finding:
    """What is known of the point at which `run` ended. Variables are counted in their flat order.

    All of it describes the function that is minimised, which for `maximize` is the negated one.
    """

    run: Run
    lower: Point | None = None
    """A lower point, or one as low that lies nearer to the minimum."""
    remaining: float = math.nan
    """How much further the value can fall, by the local model or as found."""
    noise: float = math.nan
    """The size of the error in the values."""
    root: Floats | None = None
    """A matrix R such that R'R is the inverse Hessian, its negative curvature made positive."""
    direction: Floats | None = None
    """A unit vector that leads down, or along which the function levels off."""
    flat: Sequence[Floats] = ()
    """Unit vectors along which there is no curvature."""
    undetermined: Sequence[int] = ()
    """The variables that take part in those."""
    held: Sequence[int] = ()
    """The variables that a bound holds."""
    cliffs: Sequence[int] = ()
    """The variables along which the function jumps, or ceases to be defined."""
    stepped: Sequence[int] = ()
    """The variables on which the function depends only in steps."""
    wrong_slopes: Sequence[WrongSlope] = ()
    is_kinked = False
    is_noisy = False
    is_fading = False
    """Whether the function nears its lowest value only at infinity."""
    is_pole = False
    """Whether it falls without end towards this very point."""
    is_approximate = False
    """Whether the point is a minimum only within a tolerance."""
    checked: int | None = None
    """In how many directions the curvature was measured, if not in all."""
    cause = ""
    """The line and operation that made the value undefined."""
    safe_rate: tuple[float, float] | None = None
    """After a divergence, the largest stable rate and the curvature that sets it."""
    extras: Mapping[str, Any] = {}
    """Fields for the result."""

    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict

    @property
    def condition(self) -> float:
        """The ratio of the largest curvature to the smallest, or NaN if it is not known."""
        return math.inf if len(self.flat) else _squared_condition(self.root)

    def explain(self, layout: Layout, sign: float) -> str:
        """Return the evidence and the next step in words, for the function times `sign`."""
        from talweg.verdict.messages import Message

        return Message(self, layout, sign).text()


class BowlFinding(Finding):
    """A finding whose evidence stays in the work space of the `bowl` kernel until it is read."""

    def __init__(self, verdict: Verdict, run: Run, work: Floats) -> None:
        self.verdict, self.run, self._work = verdict, run, work

    @property
    def remaining(self) -> float:  # type: ignore[override]
        return read_work(self._work, self.run.n)[0]

    @property
    def is_approximate(self) -> bool:  # type: ignore[override]
        return self.remaining > 0

    @property
    def step(self) -> Floats:
        """The Newton step."""
        return read_work(self._work, self.run.n)[1]

    @property
    def held(self) -> Sequence[int]:  # type: ignore[override]
        return np.flatnonzero(read_work(self._work, self.run.n)[2] == 0).tolist()

    @property
    def condition(self) -> float:
        _, _, bends, Y = read_work(self._work, self.run.n)
        free = bends > 0
        return _squared_condition(Y[np.ix_(free, free)] / np.sqrt(bends[free, None]))


def _squared_condition(root: Floats | None) -> float:
    if root is None or not root.size or not np.isfinite(root).all():
        return math.nan
    singular = np.linalg.svd(root, compute_uv=False).tolist()
    ratio = singular[0] / singular[-1] if singular[-1] else math.inf
    return ratio * ratio
