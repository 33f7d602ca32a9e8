"""`OrthogonalFit`, and the course of `fit` with `sigma_x`."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from talweg.blame import is_from_user
from talweg.errors import DomainError
from talweg.fitting.arguments import BoundModel, FitArguments
from talweg.fitting.formulas import Labels
from talweg.fitting.observations import require_same_order
from talweg.fitting.orthogonal.points import form_of, in_form, read_points
from talweg.fitting.orthogonal.problem import OrthogonalProblem
from talweg.fitting.problem import Solution
from talweg.fitting.result import Fit
from talweg.fitting.starts import find_start
from talweg.native.kernel import Floats
from talweg.problem.blackbox.domain_errors import is_domain_error
from talweg.storage.schema import Data
from talweg.types import Callback

if TYPE_CHECKING:
    from talweg.fitting.plot import Series


class OrthogonalFit(Fit):
    """The `Fit` of data with errors in x, by orthogonal distance regression.

    Attributes
    ----------
    x_shifts : ndarray
        What the fit adds to `xdata` to reach the nearest point of the curve: ODRPACK's delta.
    chi_square : float
        The sum of the squares of those shifts and of the misfits of y there, each over its sigma.
    residuals : ndarray
        The data less the model at the x that was measured, without any shift.

    Examples
    --------
    >>> import talweg as tw
    >>> line = tw.fit("a + b*x", [0, 1, 2, 3], [0, 2, 1, 3], sigma=1, sigma_x=1)
    >>> print(round(line.params["b"], 6), line.x_shifts.round(6) + 0)
    1.0 [ 0.   0.5 -0.5  0. ]
    """

    _kind = "OrthogonalFit"
    _problem: OrthogonalProblem

    def __init__(
        self, problem: OrthogonalProblem, solution: Solution, by_name: bool, labels: Labels
    ) -> None:
        super().__init__(problem, solution, by_name, labels)
        if self._check_squares is not None:
            self._check_squares = self._squares(problem.misfits(self._p))

    def _store(self) -> Data:
        return super()._store() | {"sigma_x": self._problem.sigma_x}

    def _restore(self, data: Data) -> None:
        super()._restore(data)
        self._problem = OrthogonalProblem.of(self._problem, data["sigma_x"])

    @cached_property
    def x_shifts(self) -> Floats:
        x, problem = self._predictors(None), self._problem
        nearest = problem.distances(self._p).nearest(self._p)
        return in_form(nearest, form_of(x, len(problem.data.y))) - x

    def _series(self, level: float) -> "list[Series]":
        (series,), sigma_x = super()._series(level), self._problem.sigma_x
        return [series._replace(sigma_x=sigma_x) if sigma_x.ndim == 1 else series]


def fit_orthogonal(
    arguments: FitArguments, bound: BoundModel, xdata: Any, sigma_x: Any, callback: Callback | None
) -> OrthogonalFit:
    """Do as `fit` does. The ordinary fit is cheap, and mostly ends near the answer."""
    arguments.require_normal_errors("sigma_x")
    require_same_order(xdata=xdata, ydata=bound.y, sigma_x=sigma_x)
    data, deviations, labels = read_points(bound, xdata, sigma_x, arguments.nan_policy == "omit")
    ordinary = arguments.problem(bound, data, bound.parameters.box)
    start = near = find_start(ordinary, bound.known_start())
    try:
        if (result := ordinary.solve(start).result).success:
            near = result.run.x.copy()
    except (ValueError, ArithmeticError) as error:  # A shift may yet bring x into the domain.
        if not isinstance(error, DomainError) and not (
            is_domain_error(error) and is_from_user(error)
        ):
            raise
    problem = OrthogonalProblem.of(ordinary, deviations)
    solution = problem.solve_from_near(near, start, callback)
    return OrthogonalFit(problem, solution, arguments.by_name, labels)
