"""The data of a fit, checked and weighted."""

from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from talweg.fitting.predictors import (
    Probe,
    arrays_in,
    has_points,
    nonfinite_arrays,
    numbers_of,
    point_axis,
    take_points,
)
from talweg.native.kernel import Floats
from talweg.problem.masks import is_masked, nan_filled, with_masks

_OMIT = " To leave such points out, pass nan_policy='omit'."
_BLOCK = 1 << 16
_BAND = 64  # Columns of a matrix that are compared with its rows while both are in the cache.


class Observations(NamedTuple):
    """Predictors x, as the model takes them, and responses y. Neither is copied without need."""

    x: Any
    y: Floats
    weights: Floats | None = None
    """1/sigma, shaped like y."""
    whitener: Floats | None = None
    """For a full covariance of y, the inverse of its Cholesky factor."""
    omitted: int = 0
    """How many points were left out because they hold NaN or are masked."""

    @property
    def points(self) -> int:
        """How many points have a nonzero weight, that is, a finite sigma."""
        return self.y.size if self.weights is None else int(np.count_nonzero(self.weights))

    @property
    def row_axis(self) -> int | None:
        """The axis of x that runs over the points, if x is an array that has just one such."""
        x, y = self.x, self.y
        if type(x) is not np.ndarray or y.ndim != 1 or x.shape.count(len(y)) != 1:
            return None
        return x.shape.index(len(y))

    def weigh(self, misfits: Floats) -> Floats:
        """Return `misfits`, shaped like y, as a flat array in units of sigma."""
        if self.whitener is not None:
            return self.whitener @ misfits.ravel()
        return (misfits if self.weights is None else misfits * self.weights).ravel()

    def variation(self) -> float:
        """Return the chi-square of the best constant."""
        if self.whitener is not None:
            y, ones = self.weigh(self.y), self.whitener.sum(axis=1)
            return float(np.sum((y - ones * (ones @ y) / (ones @ ones)) ** 2))
        y = self.y.reshape(-1)
        weights = np.broadcast_to(1.0 if self.weights is None else self.weights.reshape(-1), len(y))
        # In blocks, so that huge data are not copied.
        blocks = [(y[i : i + _BLOCK], weights[i : i + _BLOCK]) for i in range(0, len(y), _BLOCK)]
        shift = sum(((y_i - y[0]) * w**2).sum() for y_i, w in blocks)
        mean = y[0] + shift / sum((w**2).sum() for _, w in blocks)
        return float(sum((((y_i - mean) * w) ** 2).sum() for y_i, w in blocks))


def read_data(
    xdata: Any,
    ydata: Any,
    sigma: Any,
    omit: bool = False,
    probe: Probe | None = None,
    checks_x: bool = True,
) -> Observations:
    """Return the validated data.

    `probe` tells which columns of a table the model reads. The others may have missing values.
    It also gives the shape for a single number as y, as when a model returns residuals.
    """
    y = as_floats(ydata, "ydata")
    x = _predictors(xdata, probe)
    if y.size == 1 and not np.ndim(ydata) and probe and (values := probe(x)) is not None:
        y = np.full(values.shape or 1, y[0])
    if not y.size:
        raise ValueError("ydata is empty: there is nothing to fit.")
    deviations = None if sigma is None else _read_sigma(sigma, y)
    size = y.size
    if omit:
        x, y, deviations = _without_nan(_as_array_if_same(x, probe), y, deviations, probe)
    else:
        if type(ydata) is not np.ndarray:
            _require_unmasked(ydata, "ydata")
        if type(xdata) is not np.ndarray and type(x) is np.ndarray:
            _require_unmasked(xdata, "xdata")
        if sigma is not None and type(sigma) is not np.ndarray:
            _require_unmasked(sigma, "sigma")
    _require_finite(y, "ydata")
    if checks_x and type(x) is np.ndarray and x.dtype.kind == "f":
        _require_finite(x, "xdata")
    elif checks_x:
        for name, part in nonfinite_arrays(x, probe).items():
            _require_unmasked(part, name)
            _require_finite(numbers_of(part), name)
    if deviations is None:
        return Observations(x, y, None, None, size - y.size)
    if deviations.shape != y.shape:
        return Observations(x, y, None, _whitener(deviations), size - y.size)
    if not deviations.min() > 0:
        place, entry = _first(~(deviations > 0), deviations)
        hint = " A sigma of zero would give that point an infinite weight." if entry == 0 else ""
        raise ValueError(f"sigma must be positive, but sigma{place} is {entry:g}.{hint}")
    return Observations(x, y, 1 / deviations, None, size - y.size)


def as_floats(values: Any, name: str) -> Floats:
    """Return `values` as an array of float64, with NaN for what is masked or missing."""
    if type(values) is np.ndarray and values.dtype == np.float64 and values.flags.aligned:
        return values if values.ndim else values.reshape(1)
    try:
        if (array := with_masks(values)).dtype.kind != "c":
            return np.require(np.atleast_1d(nan_filled(array)), requirements="A")
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be an array of numbers: {error}") from None
    raise TypeError(f"{name} is complex, but must be real here.")


def require_same_order(**given: Any) -> None:
    """Raise an error if pandas would pair the points by label otherwise than by position."""
    labelled = [(name, item.index) for name, item in given.items() if hasattr(item, "iloc")]
    for (name, index), (other, theirs) in combinations(labelled, 2):
        if len(index) == len(theirs) and not index.equals(theirs):
            if index.isin(theirs).all() and theirs.isin(index).all():
                raise ValueError(
                    f"{name} and {other} have the same index in different orders. To pair points "
                    f"by label, reindex {other}. To pair them by position, pass {other}.to_numpy()."
                )


def _predictors(xdata: Any, probe: Probe | None = None) -> Any:
    """Return an array for what SciPy makes one of. Anything else reaches the model as it is.

    So does a named tuple, if the model fails on the array.
    """
    if type(xdata) is np.ndarray and xdata.dtype == np.float64:
        return as_floats(xdata, "xdata")
    is_record = isinstance(xdata, np.ndarray) and xdata.dtype.names
    if is_record or not isinstance(xdata, np.ndarray | list | tuple | range):
        return xdata
    try:
        array = as_floats(xdata, "xdata")
    except (TypeError, ValueError):  # Parts of different lengths, or complex frequencies.
        if np.iterable(xdata) and any(isinstance(part, str | None) for part in xdata):
            raise
        return xdata
    needs_names = hasattr(xdata, "_make") and probe is not None and probe(array) is None
    return xdata._make(array) if needs_names else array  # type: ignore[union-attr]


def _as_array_if_same(x: Any, probe: Probe | None) -> Any:
    """Return a pandas object as an array, which is quicker, unless that matters to the model."""
    if not hasattr(x, "iloc"):
        return x
    array = x.to_numpy()
    if array.dtype.kind not in "fiub":
        return x
    array = as_floats(array, "xdata")
    if probe is None:
        return array
    if (plain := probe(array)) is None:
        return x
    labelled = probe(x)
    return array if labelled is None or np.array_equal(plain, labelled, equal_nan=True) else x


def _read_sigma(sigma: Any, y: Floats) -> Floats:
    deviations = as_floats(sigma, "sigma")
    if deviations.size == 1:
        return np.broadcast_to(deviations.item(), y.shape)
    if deviations.shape not in (y.shape, (y.size, y.size)):
        raise ValueError(
            f"sigma has the shape {deviations.shape}, but ydata has {y.shape}. Give a number, "
            f"one for each point, or a covariance matrix of {y.size} by {y.size}."
        )
    return deviations


def _whitener(covariance: Floats) -> Floats:
    from scipy.linalg import lapack

    _require_finite(covariance, "sigma")
    sizes = 1e-3 * np.sqrt(np.abs(covariance.diagonal()))
    for first in range(0, len(sizes), _BAND):
        band, before = slice(first, first + _BAND), slice(first + _BAND)
        gaps = np.abs(covariance[before, band] - covariance[band, before].T)
        if (gaps > sizes[before, None] * sizes[band]).any():
            raise ValueError("As a covariance matrix, sigma must be symmetric.")
    upper, failure = lapack.dpotrf(covariance.T)  # Fortran sees the transposes.
    if failure:
        raise ValueError("As a covariance matrix, sigma must be positive definite.")
    return lapack.dtrtri(upper, overwrite_c=True)[0].T


def _without_nan(
    x: Any, y: Floats, sigma: Floats | None, probe: Probe | None
) -> tuple[Any, Floats, Floats | None]:
    count, kept = len(y), ~np.isnan(y)
    if sigma is not None:
        kept &= ~np.isnan(sigma if sigma.shape == y.shape else sigma.diagonal().reshape(y.shape))
    nonfinite = nonfinite_arrays(x, probe)
    if kept.all() and not nonfinite:
        return x, y, sigma
    if y.ndim != 1 or not has_points(x, count):
        shapes = ", ".join(str(np.shape(array)) for array in arrays_in(x).values()) or "not known"
        raise ValueError(
            "To omit NaN or masked points, xdata and ydata must have the same points along one "
            f"axis, but their shapes are {shapes} and {y.shape}."
        )
    for array in nonfinite.values():
        if (axis := point_axis(array, count)) is not None:
            is_missing = np.moveaxis(np.isnan(numbers_of(array)), axis, 0)
            kept &= ~is_missing.reshape(count, -1).any(axis=1)
    if not kept.any():
        raise ValueError("Every point holds NaN or is masked: there is nothing to fit.")
    if sigma is not None:
        sigma = sigma[kept] if sigma.ndim == 1 else sigma[np.ix_(kept, kept)]
    return take_points(x, kept), y[kept], sigma


def require_no_nan(values: np.ndarray, name: str) -> None:
    """Raise an error that gives the place of the first NaN or masked entry. Nothing is copied."""
    _require_unmasked(values, name)
    if values.size and np.isnan(values.min()):
        raise ValueError(f"{name}{_first(np.isnan(values), values)[0]} is NaN.{_OMIT}")


def _require_unmasked(values: Any, name: str) -> None:
    if is_masked(values):
        mask = np.ma.getmaskarray(with_masks(values))
        place = _first(mask, mask)[0] or ""
        raise ValueError(f"{name}{place} is masked.{_OMIT}")


def _require_finite(values: Floats, name: str) -> None:
    finite = np.isfinite(values)
    if not finite.size or finite.item(finite.argmin()):  # Quicker than `all` on a small array.
        return
    bad = values.size - np.count_nonzero(finite)
    place, entry = _first(~finite, values)
    others = f", and {bad - 1:,} more are not finite" if bad > 1 else ""
    hint = _OMIT if np.isnan(entry) else ""
    raise ValueError(f"{name}{place} is {'NaN' if np.isnan(entry) else entry}{others}.{hint}")


def _first(is_wrong: Any, values: Any) -> tuple[list[int], float]:
    place = np.unravel_index(np.argmax(is_wrong), values.shape)
    return [int(i) for i in place], float(values[place].real)
