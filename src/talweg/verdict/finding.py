"""A verdict with its evidence, as plain data."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from talweg.methods.run import Run
from talweg.methods.search import Stop
from talweg.methods.stored import RUN, STOP
from talweg.native.kernel import Floats
from talweg.storage import Stored
from talweg.storage.schema import Codec, Data, Schema, each, record
from talweg.verdict.local_model import LocalModel, Outcome, view_model
from talweg.verdict.sections import ACTIVE, CONVEX
from talweg.verdict.verdict import Test, Verdict

UNJUDGED = (Verdict.BUDGET, Verdict.INTERRUPTED)
"""The verdicts on a search that was cut short, whose end was not tested."""

VERDICTS = {
    Outcome.OPEN: Verdict.UNVERIFIED,
    Outcome.STRICT: Verdict.MINIMUM,
    Outcome.DEGENERATE: Verdict.MINIMUM,
    Outcome.NEWTON: Verdict.STALLED,
    Outcome.SLOPE: Verdict.STALLED,
    Outcome.SADDLE: Verdict.SADDLE,
    Outcome.MAXIMUM: Verdict.MAXIMUM,
    Outcome.PLATEAU: Verdict.PLATEAU,
    Outcome.TAIL: Verdict.PLATEAU,
    Outcome.CONSTANT: Verdict.PLATEAU,
    Outcome.POLE: Verdict.UNBOUNDED,
    Outcome.ENDLESS: Verdict.UNBOUNDED,
    Outcome.UNSETTLED: Verdict.UNVERIFIED,
}


class Point(NamedTuple):
    x: Floats
    value: float


class WrongSlope(NamedTuple):
    """A component in which the user's gradient contradicts the values."""

    variable: int
    given: float
    measured: float


class Evidence(NamedTuple):
    """What a message needs to know about the constraints."""

    active: tuple[str, ...]
    violation: float
    broken: tuple[str, ...]
    remarks: list[str]


class Finding(Stored):
    """What is known of the point at which `run` ended. Variables are counted in their flat order.

    All of it describes the function that is minimised, which for `maximize` is the negated one.
    """

    run: Run
    tests: Sequence[Test] = ()
    """Those that were made."""
    outcome: int = Outcome.OPEN
    """What the tests showed, before any tolerance was applied."""
    lower: Point | None = None
    """A lower point, or one as low that lies nearer to the minimum."""
    nearest: Point | None = None
    """The minimum itself, if the point is one to about five digits."""
    remaining: float = math.nan
    """How much further the value can fall, by the local model or as found."""
    newton_length: float = math.nan
    """Of the step to the model's minimum, as a multiple of the probes that confirm the model."""
    noise: float = math.nan
    """The size of the error in the values."""
    descent: float = math.nan
    """How far the search has brought the value down, if that was measured."""
    direction: Floats | None = None
    """A unit vector that leads down, or along which the function levels off."""
    flat: Sequence[Floats] = ()
    """Unit vectors along which there is no curvature."""
    undetermined: Sequence[int] = ()
    """The variables that take part in those."""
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
    """In how many directions the curvature was measured, if that did not cover all."""
    cause = ""
    """What made the value undefined, or kept a test from being made."""
    safe_rate: tuple[float, float] | None = None
    """After a divergence, the largest stable rate and the curvature that sets it."""
    extras: Mapping[str, Any] = {}
    """Fields for the result."""
    work: Floats | None = None
    """Of a test along all axes, from which `held` and `root` are read if they are wanted."""

    evidence: Evidence | None = None
    """On the constraints, if there are any."""
    inner: "Finding | None" = None
    """Under constraints, the finding on the augmented Lagrangian, if one was made."""
    is_asked = False
    """Whether a constrained point was given, and not the end of a search."""

    _kind = "Finding"
    _transient = ("work", "outcome")
    _schema = Schema(
        """verdict run stop tests lower nearest remaining newton_length noise descent
        direction flat undetermined cliffs stepped held root wrong_slopes is_kinked is_noisy
        is_fading is_pole is_approximate checked cause safe_rate extras evidence inner is_asked""",
        verdict=Codec(str, Verdict),
        run=RUN,
        stop=STOP,
        tests=each(Codec(str, Test)),
        lower=record(Point, "x value"),
        nearest=record(Point, "x value"),
        wrong_slopes=each(record(WrongSlope, "variable given measured")),
        evidence=record(Evidence, "active violation broken remarks"),
    )

    def __init__(self, verdict: Verdict, run: Run | None = None) -> None:
        self.verdict = verdict
        if run is not None:
            self.run = run

    @cached_property
    def stop(self) -> Stop:
        """Why the solve ended: the method's own reason, unless a limit cut in."""
        return self.run.stop

    @cached_property
    def held(self) -> Sequence[int]:
        """The variables that a bound holds."""
        return () if self.work is None else np.flatnonzero(self._site().shapes == ACTIVE).tolist()

    @cached_property
    def root(self) -> Floats | None:
        """A matrix R such that R'R is the inverse of the reduced Hessian, if that is positive."""
        if self.work is None or (site := self._site()).shapes.max() > CONVEX:
            return None
        is_free = site.shapes == CONVEX
        return site.V[is_free] / np.sqrt(site.curvatures[is_free, None])

    @property
    def condition(self) -> float:
        """The ratio of the largest curvature to the smallest, or NaN if it is not known."""
        return math.inf if len(self.flat) else _squared_condition(self.root)

    @property
    def scaled_condition(self) -> float:
        """The `condition` in the units that give each variable the same variance."""
        if len(self.flat) or self.root is None:
            return self.condition
        lengths = np.hypot.reduce(self.root, axis=0)
        return _squared_condition(self.root[:, lengths > 0] / lengths[lengths > 0])

    def _site(self) -> LocalModel:
        assert self.work is not None
        return view_model(self.work)

    def _store(self) -> Data:
        return super()._store() | {"held": self.held, "root": self.root}  # In place of `work`.


def _squared_condition(root: Floats | None) -> float:
    if root is None or not root.size or not np.isfinite(root).all():
        return math.nan
    singular = np.linalg.svd(root, compute_uv=False).tolist()
    ratio = singular[0] / singular[-1] if singular[-1] else math.inf
    return ratio * ratio
