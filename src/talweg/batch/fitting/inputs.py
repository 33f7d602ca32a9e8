"""The model and the data of `fit_many`, from which its result predicts."""

import math
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from talweg.batch.evaluation import values_at
from talweg.batch.fitting.data_sets import DataSets, is_ragged
from talweg.batch.fitting.fits import FitProblems
from talweg.batch.inputs import Leading
from talweg.batch.rows import BatchedArray, Each, Shape
from talweg.fitting.complex_data import in_parts
from talweg.fitting.formulas import Labels
from talweg.fitting.observations import as_floats
from talweg.fitting.poisson import PoissonLoss, deviance_residuals
from talweg.fitting.problem import FitProblem
from talweg.fitting.signature import Model
from talweg.inference.propagation import extended_covariance
from talweg.native.kernel import Floats, Integers
from talweg.problem.blackbox.stencils import CENTRAL
from talweg.problem.function import Function
from talweg.solve.settings import Settings
from talweg.trace.snapshot import Snapshot

_MAX_COPIED = 1_000_000
"""Points in all. Up to so many, the result keeps a copy, so that the user may change the data."""
_MODEL_BYTES = 1 << 20  # How much is copied of what the model reads.
_SAME_RTOL = 1e-3  # That of `solve_ivp`, by which a call may differ from the trace that was fitted.


@dataclass
class FitInputs:
    """Data sets in a batch of this `shape`, with their bounds. `template` has all else."""

    template: FitProblem
    sets: DataSets
    shape: Shape
    boxes: Leading | None
    omit: bool
    labels: Labels
    given_model: Model | None = None
    """The user's own function, if the template holds a copy."""
    is_isolated: bool = False
    """Whether nothing that the user changes can affect the model or the data."""

    def __deepcopy__(self, memo: dict[int, Any]) -> "FitInputs":
        return self  # Nothing changes them, and the user's data may be vast, or hold a lock.

    def problems(self, starts: Leading, settings: Settings) -> FitProblems:
        shape, template = self.shape, self.template
        rows = starts.rows(shape, float), self.boxes and self.boxes.rows(shape, float)
        args = self.sets.arguments(shape, self.omit)
        fits = FitProblems(template, template.loss, args, math.prod(shape), *rows, settings)
        fits.omit = self.omit
        return fits

    @cached_property
    def fits(self) -> FitProblems:
        """The problems, for their data."""
        return self.problems(Leading(np.ones(self.template.layout.size), 0), Settings())

    @property
    def is_small(self) -> bool:
        y = self.sets.y.array
        return (sum(map(np.size, y)) if y.dtype == object else y.size) <= _MAX_COPIED

    @property
    def is_complex(self) -> bool:
        return getattr(self.given_model or self.template.model, "func", None) is in_parts

    def kept(self) -> "FitInputs":
        """Return the inputs with copies of the model, and of the data if those are small."""
        given, (x, y, sigma) = self.template.model, self.sets
        model = Snapshot(given, _MODEL_BYTES)
        kept = replace(self, given_model=given)
        if is_copied := model.is_whole and model.is_complete:
            kept.template = replace(self.template, model=model.copy)
        if self.is_small:
            is_array = isinstance(x, Leading | np.ndarray)
            other = None if is_array else Snapshot(x, _MODEL_BYTES)
            x = deepcopy(x) if is_array else other.copy if other and other.is_whole else x
            kept.sets, kept.is_isolated = DataSets(x, *deepcopy((y, sigma))), is_copied and is_array
        return kept

    def require_unchanged(self, place: int, p: Floats, chi_square: float) -> None:
        """Raise an error if one data set no longer has the `chi_square` of its fit p."""
        if self.is_isolated:
            return
        problem = self.fits.fit_problem(place)
        data, misfits = problem.data, problem.misfits(p)
        if isinstance(problem.loss, PoissonLoss):
            r, y = deviance_residuals(np.maximum(misfits + data.y, 0), data.y), np.sqrt(data.y)
            r = np.where(np.isinf(r), np.nan, r)  # A minute mean is lost in the misfit.
        else:
            r, y = misfits, data.y
        now, size = (np.linalg.norm(data.weigh(values)) for values in (r, y))
        then = math.sqrt(chi_square)
        is_random = not np.array_equal(misfits, problem.misfits(p), equal_nan=True)
        if abs(now - then) > _SAME_RTOL * (size + then) and not is_random:
            raise ValueError(
                "The data have changed since the fits, or something that the model reads. A batch "
                f"keeps no copy of more than {_MAX_COPIED:,} points, and its pickle holds only the "
                "model's name. Restore them, or fit again."
            )

    def with_ties(self, points: Floats, covariance: Floats) -> tuple[Floats, Floats]:
        """Return the values and the covariance of all parameters, from those of the untied."""
        ties, layout, n = self.template.parametrisation, self.template.layout, points.shape[1]
        assert ties is not None
        function, which = (
            Function(ties.function_of_all(), layout, vector=True),
            np.arange(len(points)),
        )

        def expand(p: Floats) -> Floats:
            return np.reshape(values_at(function, which, p, None), (len(p), len(ties.labels)))

        C, values = covariance.reshape(-1, n, n), expand(points)
        errors = np.sqrt(C.diagonal(axis1=1, axis2=2))
        steps = CENTRAL * (np.abs(points) + np.where(errors < math.inf, errors, 1.0))
        J = np.empty((len(points), len(ties.labels), n))
        with np.errstate(all="ignore"):
            for j, unit in enumerate(np.eye(n)):
                change = expand(points + steps * unit) - expand(points - steps * unit)
                J[:, :, j] = np.where(
                    errors[:, j, None] == 0, 0.0, change / (2 * steps[:, j, None])
                )
        J[:, ties.own], values[:, ties.own] = np.eye(n), points
        ties.require_within(
            np.where(np.isnan(errors).any(axis=1, keepdims=True), np.nan, values).reshape(
                *self.shape, -1
            )
        )
        return values, extended_covariance(C, J).reshape(*self.shape, *J.shape[1:2] * 2)

    def fitted(self, places: Integers, points: Floats) -> Floats | list[Floats]:
        """Return the model of these data sets at their own predictors."""
        x, y = self.fits.function.args[:2]
        values = self._values(x, places, points)
        if isinstance(values, list):
            return [np.resize(own, y[i].shape) for own, i in zip(values, places.tolist())]
        return _with_item_shape(values, y.item_shape)

    def residuals(self, places: Integers, points: Floats) -> Floats | list[Floats]:
        y = self.sets.arguments(self.shape, False)[1].gather(places)
        values = self.fitted(places, points)
        return [a - b for a, b in zip(y, values)] if isinstance(values, list) else y - values

    def predict(self, given: Any, shape: Shape, points: Floats) -> Floats | list[Floats]:
        """Return the model at new predictors, for a batch of this `shape`."""
        x = self._predictors(given, shape)
        values = self._values(x, np.arange(len(points)), points)
        if isinstance(values, list) or values.ndim > 1:
            return values
        return _with_item_shape(
            values, x.item_shape if isinstance(x, BatchedArray) else np.shape(x)
        )

    def _values(self, x: Any, which: Integers, points: Floats) -> Floats | list[Floats]:
        model, layout = self.template.model, self.template.layout
        indices = range(layout.size)
        values = Function(
            lambda p, x: model(x, *[p[j] for j in indices]), layout, (x,), vector=True
        )
        return values_at(values, which, points, self.template.settings.common.trace)

    def _predictors(self, x: Any, shape: Shape) -> Any:
        """Return new predictors as the model takes them, or a `BatchedArray` of those."""
        own: Any = self.fits.observations(0).x if self.fits.count else None
        if self.labels.formula and (isinstance(x, Mapping) or hasattr(x, "columns")):
            return self.labels.predictors_in(x)
        if isinstance(x, Each) or is_ragged(x):
            array, axes = (x if isinstance(x, Each) else Each(x)).as_array(len(shape))
            if array.shape[:axes] != shape:
                raise ValueError(f"x is for {array.shape[:axes]} data sets, but there are {shape}.")
            if array.dtype == object:
                return BatchedArray.of_items(as_floats(item, "x") for item in array)
            return BatchedArray(array, axes, shape, float)
        if not (isinstance(own, np.ndarray) and not own.dtype.names) and not np.isscalar(x):
            return x
        array, axes = as_floats(x, "x"), len(shape)
        is_for_each = axes and array.ndim == axes + np.ndim(own) and array.shape[:axes] == shape
        return BatchedArray(array, axes, shape) if is_for_each else array


def _with_item_shape(values: Floats, item: Shape) -> Floats:
    """Repeat the values of a model that is a constant, so that there is one for each point."""
    if values.ndim > 1 and len(values):
        return values
    return np.repeat(values, math.prod(item)).reshape(len(values), *item)
