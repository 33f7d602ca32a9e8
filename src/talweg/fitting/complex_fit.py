"""`ComplexFit`: the result of `fit` for complex data."""

import math
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from talweg.fitting.complex_data import from_parts, joined, split
from talweg.fitting.predictors import Predictors
from talweg.fitting.result import Fit
from talweg.fitting.signature import Model

if TYPE_CHECKING:
    from talweg.fitting.plot import Series


class ComplexFit(Fit):
    """The `Fit` of complex data, whose real and imaginary parts are two observations.

    `predict` is complex. So are the edges of `band`, whose real parts bound the real part of the
    model, and whose imaginary parts bound its imaginary part.

    Attributes
    ----------
    residuals : ndarray of complex
        The data less the model, without weights.
    points, omitted : int
        How many observations were used and left out: two for each complex number.
    r_squared : float
        The fraction of the weighted variation about the complex mean that the model explains.

    Examples
    --------
    >>> import talweg as tw
    >>> fit = tw.fit("R + j*x*L", [1, 2, 3], [5 + 2j, 5 + 4j, 5 + 6j])
    >>> fit.names, fit.dof, fit.predict([10]).round(6)
    (('L', 'R'), 4, array([5.+20.j]))
    """

    _kind = "ComplexFit"

    @cached_property
    def residuals(self) -> np.ndarray:
        return joined(-self._misfits())

    @cached_property
    def r_squared(self) -> float:
        variation = sum(part._problem.data.variation() for part in self._parts())
        return 1 - self.chi_square / variation if variation else math.nan

    def predict(self, x: Predictors | None = None) -> np.ndarray:
        return joined(self._predict(self._predictors(x)))

    def band(
        self, x: Predictors | None = None, level: float = 0.95, *, sigma: ArrayLike | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        self._predictors(x)  # It raises if anything has changed.
        parts = zip(self._parts(), split(sigma))
        lower, upper = zip(*(part.band(x, level, sigma=own) for part, own in parts))
        return from_parts(*lower), from_parts(*upper)

    def _series(self, level: float) -> "list[Series]":
        self._predictors(None)
        named = zip(self._parts(), ("real part", "imaginary part"))
        return [part._series(level)[0]._replace(name=name) for part, name in named]

    def _parts(self) -> list[Fit]:
        """Return views of the real part and of the imaginary part, as real fits."""
        problem, data, parts = self._problem, self._problem.data, []
        for i in range(2):
            half = partial(_half, i)
            weights = None if data.weights is None else half(data.weights)
            model = partial(_composed, half, problem.model)
            part: Fit = copy(self)
            part.__class__, part._check_squares = Fit, None
            own = data._replace(y=half(data.y), weights=weights)
            part._problem = replace(problem, model=model, data=own)
            vars(part).pop("residuals", None)
            parts.append(part)
        return parts


def _half(i: int, values: Any) -> Any:
    length = values.shape[-1] // 2
    return values[..., i * length : (i + 1) * length]


def _composed(outer: Callable[[Any], Any], model: Model, x: Any, *p: Any) -> Any:
    return outer(model(x, *p))
