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
from talweg.verdict.sections import ACTIVE, CONCAVE, CONVEX
from talweg.verdict.verdict import Test, Verdict

UNJUDGED = (Verdict.BUDGET, Verdict.INTERRUPTED)
"""The verdicts on a run that was cut short, whose last point was not tested."""

VERDICTS = {
    Outcome.OPEN: Verdict.UNVERIFIED,
    Outcome.STRICT: Verdict.MINIMUM,
    Outcome.DEGENERATE: Verdict.MINIMUM,
    Outcome.NEWTON: Verdict.STALLED,
    Outcome.SLOPE: Verdict.STALLED,
    Outcome.SADDLE: Verdict.SADDLE,
    Outcome.MAXIMUM: Verdict.MAXIMUM,
    Outcome.PLATEAU: Verdict.PLATEAU,
    Outcome.UNATTAINED: Verdict.PLATEAU,
    Outcome.CONSTANT: Verdict.PLATEAU,
    Outcome.POLE: Verdict.UNBOUNDED,
    Outcome.UNBOUNDED: Verdict.UNBOUNDED,
    Outcome.INCONCLUSIVE: Verdict.UNVERIFIED,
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
    """The active and the violated (`broken`) constraints by name, and the largest violation."""

    active: tuple[str, ...]
    violation: float
    broken: tuple[str, ...]
    remarks: list[str]


class Finding(Stored):
    """What is known of the point at which `run` ended. Variables are counted in their flat order.

    All of it describes the function that is minimised, which for `maximize` is the negated one.

    Attributes
    ----------
    verdict : Verdict
        What kind of point it is.
    run : Run
        The run of a method, with its final point, value and gradient.

    Examples
    --------
    >>> import talweg as tw
    >>> finding = tw.diagnose("x^2 - 5y^2", [0, 0]).finding
    >>> str(finding.verdict), round(finding.condition, 6), abs(finding.direction)
    ('saddle', 5.0, array([0., 1.]))
    """

    run: Run
    tests: Sequence[Test] = ()
    """The tests that were made."""
    outcome: int = Outcome.OPEN
    """What the tests showed, before any tolerance was applied."""
    lower: Point | None = None
    """A lower point, or one as low that lies nearer to the minimum."""
    nearest: Point | None = None
    """The minimum itself, if the point is one to about five digits."""
    remaining: float = math.nan
    """The further reduction in the value, predicted by the quadratic model or actually found."""
    newton_length: float = math.nan
    """The length of the Newton step, as a multiple of the probes that confirm the model."""
    noise: float = math.nan
    """The size of the error in the values."""
    descent: float = math.nan
    """The total reduction f(x0) - f(x), if that was measured."""
    direction: Floats | None = None
    """A unit direction of descent, or one along which the function approaches its infimum."""
    flat: Sequence[Floats] = ()
    """Unit vectors of zero curvature, in the null space of the reduced Hessian."""
    undetermined: Sequence[int] = ()
    """The variables that move along the `flat` directions."""
    cliffs: Sequence[int] = ()
    """The variables along which the function is discontinuous, or ceases to be defined."""
    stepped: Sequence[int] = ()
    """The variables in which the function is piecewise constant."""
    wrong_slopes: Sequence[WrongSlope] = ()
    is_kinked = False
    is_noisy = False
    is_fading = False
    """Whether the infimum is unattained: the function approaches it only at infinity."""
    is_pole = False
    """Whether the function is unbounded below at this very point."""
    is_approximate = False
    """Whether the point is a minimum only within a tolerance."""
    checked: int | None = None
    """The number of Lanczos steps, if they ended before the process had converged."""
    cause = ""
    """What made the value undefined, or kept a test from being made."""
    safe_rate: tuple[float, float] | None = None
    """After unstable steps, the largest stable learning rate and the curvature that sets it."""
    is_cycle = False
    """Whether the iterates have come to alternate between two points."""
    extras: Mapping[str, Any] = {}
    """Fields for the result."""
    work: Floats | None = None
    """The workspace of a dense test, from which `held` and `root` are read on demand."""

    evidence: Evidence | None = None
    """On the constraints, if there are any."""
    inner: "Finding | None" = None
    """Under constraints, the finding on the augmented Lagrangian, if one was made."""
    is_asked = False
    """Whether a constrained point was given, and not the end of a run."""

    _kind = "Finding"
    _transient = ("work", "outcome")
    _schema = Schema(
        """verdict run stop tests lower nearest remaining newton_length noise descent
        direction flat undetermined cliffs stepped held root wrong_slopes is_kinked is_noisy
        is_fading is_pole is_approximate checked cause safe_rate extras evidence inner is_asked
        is_cycle indefinite_condition=_indefinite_condition""",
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
        """The variables whose bounds are strongly active."""
        return () if self.work is None else np.flatnonzero(self._model().shapes == ACTIVE).tolist()

    @cached_property
    def root(self) -> Floats | None:
        """A matrix R such that R'R inverts the reduced Hessian, if that is positive definite."""
        if self.work is None or (model := self._model()).shapes.max() > CONVEX:
            return None
        is_free = model.shapes == CONVEX
        return model.V[is_free] / np.sqrt(model.curvatures[is_free, None])

    @property
    def condition(self) -> float:
        """The condition number of the reduced Hessian, or NaN if it is not known.

        It is the ratio of the largest eigenvalue to the smallest, both in magnitude.
        """
        if len(self.flat):
            return math.inf
        return self._indefinite_condition if self.root is None else _squared_condition(self.root)

    @property
    def scaled_condition(self) -> float:
        """The `condition` in the units that give each variable the same variance, at a minimum."""
        if len(self.flat) or self.root is None:
            return math.inf if len(self.flat) else math.nan
        lengths = np.hypot.reduce(self.root, axis=0)
        return _squared_condition(self.root[:, lengths > 0] / lengths[lengths > 0])

    @cached_property
    def _indefinite_condition(self) -> float:
        """The `condition` at a saddle or maximum, where the inverse V'D⁻¹V has no `root`."""
        is_stationary = self.verdict in (Verdict.SADDLE, Verdict.MAXIMUM)
        if self.work is None or not is_stationary or self._model().shapes.max() > CONCAVE:
            return math.nan
        model = self._model()
        is_free = model.shapes != ACTIVE
        V = model.V[np.ix_(is_free, is_free)]
        return _condition(V.T @ (V / model.curvatures[is_free, None]))

    def _model(self) -> LocalModel:
        assert self.work is not None
        return view_model(self.work)

    def _store(self) -> Data:
        in_place_of_work = {
            "held": self.held,
            "root": self.root,
            "indefinite_condition": self._indefinite_condition,
        }
        return super()._store() | in_place_of_work


def _condition(matrix: Floats) -> float:
    if not matrix.size or not np.isfinite(matrix).all():
        return math.nan
    singular = np.linalg.svd(matrix, compute_uv=False).tolist()
    return singular[0] / singular[-1] if singular[-1] else math.inf


def _squared_condition(root: Floats) -> float:
    ratio = _condition(root)
    return ratio * ratio
