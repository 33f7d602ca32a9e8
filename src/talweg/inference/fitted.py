"""The values and the covariance of fitted parameters, and what follows by the delta method."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from talweg.errors import unknown_name
from talweg.inference import quantiles
from talweg.inference.parametrisation import ExpressionLike, Parametrisation
from talweg.inference.propagation import CovarianceFactors, extended_covariance, linearised
from talweg.methods.stored import HISTORY
from talweg.native.kernel import Floats
from talweg.problem.bounds import Box
from talweg.problem.parameters import real_numbers
from talweg.results import BaseResult
from talweg.solve.result import Result
from talweg.storage.schema import record
from talweg.types import PointLike
from talweg.verdict.verdict import Verdict


class FittedParameters(BaseResult):
    """The point estimates of an `Estimate`, which documents the attributes."""

    success: bool
    verdict: Verdict
    nit: int
    nfev: int
    points: Any
    tied: tuple[str, ...] = ()

    _schema = BaseResult._schema.extended(
        """names parameters=_p all=_all covariance variance=_variance spread=_factors fixed tied
        at_bound undetermined points history""",
        spread=record(CovarianceFactors, "inverse directions counted=is_in_range"),
        history=HISTORY,
    )
    _all: Floats | None = None
    """The values of all the parameters, if some are tied. `_p` has the others."""

    @property
    @abstractmethod
    def stderr(self) -> PointLike:
        """The standard errors, in the form of `p0`."""

    def _set(
        self, result: Result, factors: CovarianceFactors, covariance: Floats, variance: float
    ) -> None:
        """Take the end of a solve, where the covariance is `variance` times that of `factors`."""
        self._p, self._factors, self._variance = result.run.x.copy(), factors, variance
        self.success, self.verdict = result.success, result.verdict
        self.nit, self.nfev, self.history = result.nit, result.nfev, result.history
        self.derivatives, self.covariance, box = result.derivatives, covariance, self._box
        lower, upper = box or (-np.inf, np.inf)
        self.fixed = self._named(lower == upper) if box else ()
        self.at_bound = self._named((self._p == lower) != (self._p == upper)) if box else ()
        self.undetermined = self._named(np.isinf(factors.inverse.diagonal()))

    def _add_ties(self) -> None:
        """Extend the names, the values and the covariance to the tied parameters."""
        parametrisation = self._parametrisation
        function = parametrisation.function_of_all()
        with np.errstate(all="ignore"):
            self._all = real_numbers(function(self._p), "A tie")
        parametrisation.require_within(self._all)
        J = linearised(function, self._p, self._box, self._trace)
        J[:, self.covariance.diagonal() == 0] = 0.0
        self.covariance = extended_covariance(self.covariance, J)
        self.names = parametrisation.labels
        self.tied = tuple(name for name in self.names if name in parametrisation.tied)
        for i in np.flatnonzero(np.isinf(self.covariance.diagonal())):
            if self.names[i] in self.tied:  # As a product of undetermined factors, it may be known.
                self.covariance[i, i] = self._variances(J[i : i + 1]).item()

    # What each kind of fit supplies

    @property
    @abstractmethod
    def log_likelihood(self) -> float:
        """The greatest log-likelihood."""

    @property
    @abstractmethod
    def _parametrisation(self) -> Parametrisation: ...

    @property
    @abstractmethod
    def _box(self) -> Box | None: ...

    @property
    @abstractmethod
    def _trace(self) -> bool | None: ...

    @property
    def _variance_dof(self) -> float:
        """The degrees of freedom of an estimated variance, or infinity if there is none."""
        return math.inf

    # Values

    @property
    def params(self) -> dict[str, Any]:
        return self._by_name(self._values)

    @property
    def errors(self) -> dict[str, Any]:
        return self._by_name(self._errors)

    @cached_property
    def correlation(self) -> Floats:
        """The correlations, which are NaN for a parameter that is fixed or undetermined."""
        inverse = self._factors.inverse if self.success and not self.tied else self.covariance
        with np.errstate(all="ignore"):
            sizes = np.sqrt(inverse.diagonal())
            return np.clip(inverse / sizes / sizes[:, None], -1.0, 1.0)

    @property
    def aic(self) -> float:
        return 2 * self._estimated - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        return self._estimated * math.log(self.points or math.nan) - 2 * self.log_likelihood

    def derive(self, expression: ExpressionLike) -> tuple[Any, Any]:
        """Return a function of the parameters with its standard error, by the delta method.

        Parameters
        ----------
        expression : str or callable
            A formula such as `"c2 - c1"`, or a function that takes parameters by name, such as
            `lambda k: np.log(2) / k`. It may return an array.

        Returns
        -------
        value, error : float or ndarray
            The error is infinite if the data do not determine the value.
        """
        parametrisation = self._parametrisation
        function = parametrisation.function_of(parametrisation.read(expression, "the expression"))
        with np.errstate(all="ignore"):
            value = real_numbers(function(self._p), "What the expression returns")
        J = linearised(function, self._p, self._box, self._trace)
        error = np.where(
            np.isfinite(value), np.sqrt(self._variances(J)).reshape(value.shape), np.nan
        )
        return (value, error) if value.ndim else (value.item(), error.item())

    # Helpers

    @property
    def _values(self) -> Floats:
        return self._p if self._all is None else self._all

    @property
    def _errors(self) -> Floats:
        return np.sqrt(self.covariance.diagonal())

    @property
    def _estimated(self) -> int:
        """How many parameters were estimated, with any variance."""
        return len(self._p) - len(self.fixed) + (self._variance_dof < math.inf)

    def _half_width(self, level: float) -> float:
        return quantiles.half_width(level, self._variance_dof)

    def _variances(self, J: Floats) -> Floats:
        variances = self._factors.variances(J)
        with np.errstate(all="ignore"):
            scaled = np.where(np.isinf(variances), math.inf, variances * self._variance)
        return scaled if self.success else np.full(len(J), math.nan)

    def _by_name(self, values: Floats) -> dict[str, Any]:
        return self._parametrisation.by_name(values)

    def _named(self, chosen: Any) -> tuple[str, ...]:
        return tuple(name for name, is_chosen in zip(self.names, chosen.tolist()) if is_chosen)

    def _indices(self, names: Sequence[str]) -> list[int]:
        for name in names:
            if not isinstance(name, str):
                example = self.names[0]
                raise TypeError(f"Give a parameter by its name, as {example!r}, not {name!r:.80}.")
        labels = self._parametrisation.by_label(names, "")
        for label in labels:
            if label not in self.names:
                raise unknown_name("parameter", label, self.names)
        return [self.names.index(label) for label in labels]
