"""The data of a fit, checked and weighted."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from talweg.errors import unknown_name
from talweg.native.kernel import Floats

_POLICIES = ("raise", "omit")
_BLOCK = 1 << 16
_BAND = 64  # Columns of a matrix that are compared with its rows while both are in the cache.


class Data(NamedTuple):
    """Predictors x, as the model takes them, and responses y. Neither is copied without need."""

    x: Any
    y: Floats
    weights: Floats | None = None
    """1/sigma, shaped like y."""
    whitener: Floats | None = None
    """For a full covariance of y, the inverse of its Cholesky factor."""
    omitted: int = 0
    """How many points were left out because they hold NaN."""

    @property
    def points(self) -> int:
        """How many points have a say. One with an infinite sigma has none."""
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
        weights = (
            np.broadcast_to(1.0, y.shape) if self.weights is None else self.weights.reshape(-1)
        )
        # In blocks, so that huge data are not copied.
        blocks = [(y[i : i + _BLOCK], weights[i : i + _BLOCK]) for i in range(0, len(y), _BLOCK)]
        shift = sum(((y_i - y[0]) * w**2).sum() for y_i, w in blocks)
        mean = y[0] + shift / sum((w**2).sum() for _, w in blocks)
        return float(sum((((y_i - mean) * w) ** 2).sum() for y_i, w in blocks))


def read_data(xdata: Any, ydata: Any, sigma: Any, nan_policy: str | None = None) -> Data:
    """Return the data, or say what is wrong with them."""
    y = as_floats(ydata, "ydata")
    x = _predictors(xdata)
    if not y.size:
        raise ValueError("ydata is empty: there is nothing to fit.")
    deviations = None if sigma is None else _read_sigma(sigma, y)
    size = y.size
    if nan_policy == "omit":
        x, y, deviations = _without_nan(x, y, deviations)
    elif nan_policy is not None and nan_policy != "raise":
        raise unknown_name("nan_policy", nan_policy, _POLICIES)
    _require_finite(y, "ydata")
    if type(x) is np.ndarray:
        _require_finite(x, "xdata")
    else:
        for name, part in numeric_parts(x).items():
            _require_finite(part, name)
    if deviations is None:
        return Data(x, y, None, None, size - y.size)
    if deviations.shape != y.shape:
        return Data(x, y, None, _whitener(deviations), size - y.size)
    if not deviations.min() > 0:
        place, entry = _first(~(deviations > 0), deviations)
        hint = " A sigma of zero would give that point an infinite weight." if entry == 0 else ""
        raise ValueError(f"sigma must be positive, but sigma{place} is {entry:g}.{hint}")
    return Data(x, y, 1 / deviations, None, size - y.size)


def as_floats(values: Any, name: str) -> Floats:
    """Return `values` as an array of float64, with NaN for what is masked."""
    if type(values) is np.ndarray and values.dtype == np.float64 and values.flags.aligned:
        return values if values.ndim else values.reshape(1)
    if np.iscomplexobj(values):
        raise TypeError(
            f"{name} is complex. Fit its real and imaginary parts, joined into one real array."
        )
    try:
        if np.ma.isMaskedArray(values):
            values = np.ma.filled(values.astype(np.float64), np.nan)
        return np.require(np.atleast_1d(np.asarray(values, dtype=np.float64)), requirements="A")
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be an array of numbers: {error}") from None


def numeric_parts(x: Any) -> dict[str, Floats]:
    """Return the arrays of numbers in the predictors, under the names that messages give them."""
    if isinstance(x, Mapping):
        parts = {f"xdata[{key!r}]": part for key, part in x.items()}
    elif isinstance(x, tuple | list):
        parts = {f"xdata[{i}]": part for i, part in enumerate(x)}
    else:
        parts = {"xdata": x}
    arrays = {name: np.asarray(part) for name, part in parts.items() if hasattr(part, "__array__")}
    return {name: array for name, array in arrays.items() if array.dtype.kind in "fiu"}


def _predictors(xdata: Any) -> Any:
    """Return an array for what SciPy makes one of. Anything else reaches the model as it is."""
    if type(xdata) is np.ndarray and xdata.dtype == np.float64:
        return as_floats(xdata, "xdata")
    if not isinstance(xdata, np.ndarray | list | tuple | range):
        return xdata
    try:
        return as_floats(xdata, "xdata")
    except (TypeError, ValueError):  # Parts of different lengths, or complex frequencies.
        if np.iterable(xdata) and any(isinstance(part, str | None) for part in xdata):
            raise
        return xdata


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


def _without_nan(x: Any, y: Floats, sigma: Floats | None) -> tuple[Any, Floats, Floats | None]:
    x = as_floats(x, "xdata")
    if y.ndim != 1 or len(y) not in (x.shape[-1], x.shape[0]):
        raise ValueError(
            f"To omit NaN, xdata and ydata must have the same points, but their shapes are "
            f"{x.shape} and {y.shape}."
        )
    axis = -1 if x.shape[-1] == len(y) else 0
    kept = ~(np.isnan(y) | np.isnan(np.moveaxis(x, axis, 0).reshape(len(y), -1)).any(axis=1))
    if sigma is not None and sigma.ndim == 1:
        kept &= ~np.isnan(sigma)
    if not kept.any():
        raise ValueError("Every point holds NaN: there is nothing to fit.")
    if sigma is not None:
        sigma = sigma[kept] if sigma.ndim == 1 else sigma[np.ix_(kept, kept)]
    return np.compress(kept, x, axis), y[kept], sigma


def _require_finite(values: Floats, name: str) -> None:
    finite = np.isfinite(values)
    if (bad := values.size - np.count_nonzero(finite)) == 0:
        return
    place, entry = _first(~finite, values)
    others = f", and {bad - 1:,} more are not finite" if bad > 1 else ""
    hint = " To leave such points out, pass nan_policy='omit'." if np.isnan(entry) else ""
    raise ValueError(f"{name}{place} is {'NaN' if np.isnan(entry) else entry}{others}.{hint}")


def _first(is_wrong: Any, values: Floats) -> tuple[list[int], float]:
    place = np.unravel_index(np.argmax(is_wrong), values.shape)
    return [int(i) for i in place], float(values[place])
