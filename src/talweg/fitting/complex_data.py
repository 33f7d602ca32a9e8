"""Complex data as real ones: the real parts along the last axis, and then the imaginary parts.

The model is wrapped to match, so that solvers, starts and batches see an ordinary real fit.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from talweg.fitting.observations import Observations, as_floats, read_data
from talweg.fitting.predictors import Probe
from talweg.fitting.signature import Model
from talweg.native.kernel import Floats
from talweg.problem.blackbox.calls import dense
from talweg.problem.function import Function
from talweg.problem.masks import is_masked, with_masks


def is_complex(values: Any) -> bool:
    """Whether these are complex numbers: an array, or lists of arrays of any lengths."""
    if type(values) is np.ndarray and not values.dtype.hasobject:
        return values.dtype.kind == "c"
    try:
        return bool(np.iscomplexobj(values))
    except (TypeError, ValueError):
        return isinstance(values, list | tuple) and any(map(is_complex, values))


def as_numbers(values: Any, name: str) -> Any:
    """Do as `as_floats` does, but let complex numbers be."""
    if not is_complex(values):
        return as_floats(values, name)
    return np.atleast_1d(np.ma.filled(with_masks(values).astype(complex), np.nan))


def split(values: Any) -> tuple[Any, Any]:
    """Return the two parts of complex numbers, both NaN if either is. Real ones serve as both."""
    if not is_complex(values):
        return values, values
    try:
        z = with_masks(values)
    except ValueError:  # A list of arrays of different lengths.
        real, imag = zip(*(split(np.asanyarray(item) + 0j) for item in values))
        return list(real), list(imag)
    if (is_nan := np.isnan(np.asarray(z))).any():
        z = z + np.where(is_nan, complex(np.nan, np.nan), 0)
    return z.real, z.imag


def split_sigma(sigma: Any) -> tuple[Any, Any]:
    """Return the standard deviations of the real parts and of the imaginary parts."""
    real, imag = split(sigma)
    if real is not imag and not isinstance(imag, list) and not is_masked(imag) and not imag.any():
        raise ValueError(
            "A complex sigma gives each part of ydata its own, but its imaginary part is zero. "
            "For the same in both parts, pass a real sigma."
        )
    return real, imag


def joined(parts: Floats) -> np.ndarray:
    """Return the complex numbers whose parts lie end to end along the last axis."""
    return from_parts(*np.split(parts, 2, axis=-1))


def from_parts(real: Floats, imag: Floats) -> np.ndarray:
    """Return complex numbers. `real + 1j * imag` would turn an infinite part into NaN."""
    z = np.array(real, complex)
    z.imag = imag
    return z


def in_parts(model: Model, x: Any, *p: Any) -> Any:
    """Return the values of a complex model as real numbers."""
    z = np.asarray(model(x, *p))
    if not z.ndim:
        z = np.broadcast_to(z, np.shape(x))
    return np.concatenate([z.real, z.imag], axis=-1)


def jacobian_in_parts(jac: Model, shape: tuple[int, ...], x: Any, *p: Any) -> Any:
    """Return the Jacobian of `in_parts`, from that of a model whose values have this shape."""
    J = np.asarray(dense(jac(x, *p)))
    if J.shape[-1:] != (len(p),) or J.size != len(p) * np.prod(shape):
        return J.real  # The caller reports the wrong shape.
    J = J.reshape(*shape, len(p))
    return np.concatenate([J.real, J.imag], axis=-2)


def residuals_in_parts(residuals: Function) -> Function:
    """Return the function of the real parts of complex residuals, and then the imaginary parts."""
    fun, jac = residuals.fun, residuals.jac

    def values(*args: Any) -> Any:
        z = np.ravel(fun(*args))
        return np.concatenate([z.real, z.imag])

    def jacobian(*args: Any) -> Any:
        J = jac(*args)  # type: ignore[misc,operator]
        J = J if hasattr(J, "toarray") else np.asarray(J)
        return _stacked(J.real, J.imag)

    return replace(residuals, fun=values, jac=jacobian if callable(jac) else jac)


def pattern_in_parts(pattern: Any) -> Any:
    """Return the `jac_sparsity` of `residuals_in_parts`."""
    return None if pattern is None else _stacked(pattern, pattern)


def _stacked(upper: Any, lower: Any) -> Any:
    if not hasattr(upper, "toarray"):
        return np.concatenate([upper, lower])
    from scipy.sparse import vstack

    return vstack([upper, lower])


def read_complex_data(xdata: Any, ydata: Any, sigma: Any, omit: bool, probe: Probe) -> Observations:
    """Do as `read_data` does. A point is left out whole if either part of it is missing."""
    parts = zip(split(ydata), split_sigma(sigma))
    real, imag = (read_data(xdata, y, own, omit, probe) for y, own in parts)
    if real.whitener is not None:
        raise ValueError("With complex ydata, sigma cannot be a covariance matrix.")
    y = np.concatenate([real.y, imag.y], axis=-1)
    weights = None if sigma is None else np.concatenate([real.weights, imag.weights], axis=-1)
    return real._replace(y=y, weights=weights, omitted=2 * real.omitted)


def complex_shape(data: Observations) -> tuple[int, ...]:
    """Return the shape that the responses had before they were put in parts."""
    return *data.y.shape[:-1], data.y.shape[-1] // 2


def require_complex_model(model: Model, data: Observations, p: Floats) -> None:
    """Raise an error if the model near p, which may hold NaN, does not suit the data in parts."""
    with np.errstate(all="ignore"):
        try:
            values = model(data.x, *np.where(np.isfinite(p) & (p != 0), p, 0.7))
        except Exception:  # The fit will meet any error that is not this point's alone.
            return
    if values is None:
        raise TypeError("The model returned None. Is a `return` missing?")
    if not is_complex(values):
        raise TypeError(
            "ydata is complex, but the model's values are real. In a formula, write the imaginary "
            "unit as a j or an i that stands alone. To fit one part, pass ydata.real or ydata.imag."
        )
    if np.shape(values) not in (shape := complex_shape(data), ()):
        raise ValueError(
            f"The model returned the shape {np.shape(values)}, but ydata has the shape {shape}."
        )
