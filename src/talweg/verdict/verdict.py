"""The verdicts, and the names of the tests on which they rest."""

from enum import StrEnum

from talweg.storage import reduce_to_arguments


class Verdict(StrEnum):
    """What kind of point a solve ended at. Each member is a string, and equals its lower-case name.

    Attributes
    ----------
    MINIMUM
        A local minimum: no nearby point is lower by more than the noise or the tolerance.
    SADDLE
        A stationary point with a direction of descent.
    MAXIMUM
        A stationary point from which every direction descends. For `maximize`, this is success.
    PLATEAU
        The function is locally constant, is piecewise constant, or never attains its infimum.
    UNBOUNDED
        The value decreases without limit, far away or at a pole.
    DIVERGED
        The steps blew up, as with too large a learning rate.
    STALLED
        The method stopped short of a minimum.
    BUDGET
        The limit on iterations, evaluations or time was reached.
    INFEASIBLE
        No point was found that satisfies all constraints.
    UNDEFINED
        A step led to NaN.
    INTERRUPTED
        A callback, `f_target` or Ctrl-C stopped the solve.
    UNVERIFIED
        Nothing lower was found, but the tests could not confirm a minimum.

    Examples
    --------
    >>> import talweg as tw
    >>> tw.diagnose("x^2 - y^2", [0, 0]).verdict == "saddle" == tw.Verdict.SADDLE
    True
    """

    MINIMUM = "minimum"
    SADDLE = "saddle"
    MAXIMUM = "maximum"
    PLATEAU = "plateau"
    UNBOUNDED = "unbounded"
    DIVERGED = "diverged"
    STALLED = "stalled"
    BUDGET = "budget"
    INFEASIBLE = "infeasible"
    UNDEFINED = "undefined"
    INTERRUPTED = "interrupted"
    UNVERIFIED = "unverified"

    __reduce_ex__ = reduce_to_arguments  # type: ignore[assignment]

    def __repr__(self) -> str:
        return repr(self.value)  # So that counts and arrays of verdicts print as words.

    @property
    def mirrored(self) -> "Verdict":
        """The verdict on the same point of the negated function."""
        opposites = {Verdict.MINIMUM: Verdict.MAXIMUM, Verdict.MAXIMUM: Verdict.MINIMUM}
        return opposites.get(self, self)


class Test(StrEnum):
    """The tests on which a verdict may rest."""

    __test__ = False  # It is no case for pytest.

    KKT = "KKT"
    HESSIAN = "reduced Hessian"
    LANCZOS = "Lanczos"
    DIRECTIONS = "conjugate directions"
    GAUSS_NEWTON = "Gauss-Newton model"
    REGRESSION = "regression model"
    NOISE = "noise"
    PROFILE = "profiles"
    KINKS = "kinks"
    STEPS = "steps"
