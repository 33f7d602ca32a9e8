"""Builds the residual function of a model and its data, and evaluates a model defensively."""

from functools import lru_cache
from typing import Any

import numpy as np

from talweg.fitting.observations import Observations
from talweg.fitting.predictors import Probe
from talweg.fitting.signature import Model
from talweg.native.kernel import Floats
from talweg.problem.blackbox.calls import dense
from talweg.problem.bounds import Box
from talweg.problem.function import Function
from talweg.problem.masks import nan_filled, refuse_masked
from talweg.problem.parameters import Layout, real_numbers
from talweg.problem.traced.reused_tapes import LARGE
from talweg.problem.traced.separability import RowAxes, prove_rowwise
from talweg.trace.tape import Untraceable


def residual_function(
    model: Model,
    data: Observations,
    layout: Layout,
    box: Box | None = None,
    jac: Model | None = None,
) -> Function:
    """Return the weighted misfits of `model(x, *p)`. Its args are x, y and any weights."""
    ranks, indices = (0, data.y.ndim), range(layout.size)

    def residuals(p: Any, x: Any, y: Any, weights: Any = None, whitener: Any = None) -> Any:
        f = model(x, *[p[j] for j in indices])
        if getattr(f, "ndim", 0) not in ranks:  # Broadcasting would pair every value with every y.
            raise ValueError("The model's values are not shaped like ydata.")
        if whitener is not None:
            return whitener @ np.ravel(f - y)
        return f - y if weights is None else (f - y) * weights

    def jacobian(p: Floats, x: Any, y: Floats, weights: Any = None, whitener: Any = None) -> Any:
        assert jac is not None
        J = real_numbers(dense(jac(x, *p)), "The Jacobian from jac")
        if J.shape[-1:] != p.shape or J.size != y.size * len(p):
            return J  # `BlackBox` reports the wrong shape.
        J = J.reshape(y.size, len(p))
        if whitener is not None:
            return whitener @ J
        return J if weights is None else J * weights.reshape(-1, 1)

    args = data[:4] if data.whitener is not None else data[: 2 if data.weights is None else 3]
    return Function(residuals, layout, args, 1.0, box, jac and jacobian, vector=True)


def row_axes(data: Observations) -> RowAxes | None:
    """Return where the rows lie in the args of `residual_function`, if tracing a sample pays."""
    if data.y.size < LARGE or data.whitener is not None or (axis := data.row_axis) is None:
        return None
    return {0: axis, 1: 0} if data.weights is None else {0: axis, 1: 0, 2: 0}


def is_pointwise(model: Model, data: Observations, axis: int, p: Floats) -> bool:
    """Whether the model's value at a point is independent of the other points and their number.

    The points run along this `axis` of x. A model that branches is not known to be so for every p.
    """
    residuals = residual_function(model, Observations(data.x, data.y), Layout(len(p), p.shape))
    try:
        return not prove_rowwise(residuals, {0: axis, 1: 0}, p).branches
    except Untraceable:
        return False


def try_model(model: Model, x: Any, p: Floats) -> Floats | None:
    """Return the model's values at an x or p that the user never chose, or None if it fails."""
    with np.errstate(all="ignore"):
        try:
            values = model(x, *p)
        except Exception:
            return None
    try:
        return nan_filled(values)
    except (TypeError, ValueError):  # It returned no numbers.
        return None


def try_misfits(model: Model, data: Observations, p: Floats) -> Floats | None:
    """Return the model less the data, or None if it fails or has no value for each point."""
    values = try_model(model, data.x, p)
    if values is None or values.shape not in (data.y.shape, ()):
        return None
    with np.errstate(all="ignore"):
        return values - data.y


def without_labels(model: Model, data: Observations, p: Floats) -> Observations:
    """Return the data with an array for a pandas Series, if the model cannot tell them apart.

    Only arrays can be traced on a sample. A Series has its own `std`, for one, so the model must
    be pointwise, as well as give the same values for both.
    """
    x = data.x
    is_series = hasattr(x, "iloc") and x.shape == (data.y.size,) and x.dtype == np.float64
    if is_series and x.index.dtype.kind == "i" and x.index.is_monotonic_increasing:
        few, near = x.iloc[:: len(x) // 50], p + 0.01 * np.where(p, p, 1.0)
        labelled, plain = try_model(model, few, near), try_model(model, few.to_numpy(), near)
        if labelled is not None and plain is not None and np.array_equal(labelled, plain):
            if is_pointwise(model, unlabelled := data._replace(x=x.to_numpy()), 0, p):
                return unlabelled
    return data


def require_matching(model: Model, data: Observations, p: Floats) -> None:
    """Raise an error that names the cause if the model's values are not one for each point."""
    x, y = data.x, data.y
    with np.errstate(all="ignore"):
        values = model(x, *p)
    if values is None:
        raise TypeError("The model returned None. Is a `return` missing?") from None
    refuse_masked(values, "What the model returns")
    if np.iscomplexobj(values):
        raise TypeError(
            "The model's values are complex, but ydata is real. Return the part or the modulus "
            "that was measured."
        ) from None
    if (shape := np.shape(values)) in (y.shape, ()):
        return
    if len(shape) == y.ndim == 1 and shape == np.shape(x)[-1:]:
        problem = f"xdata has {shape[0]:,} points and ydata has {len(y):,}: the lengths must match."
    else:
        problem = f"The model returned the shape {shape}, but ydata has the shape {y.shape}."
    raise ValueError(problem) from None


def probe_of(model: Model, start: Floats) -> Probe:
    """Return the model near `start`, which may hold NaN, at a point where no term vanishes."""
    return lambda x: try_model(model, x, np.where(np.isfinite(start) & (start != 0), start, 0.7))


@lru_cache(maxsize=256)
def named_layout(names: tuple[str, ...]) -> Layout:
    return Layout(len(names), (len(names),), labels=names)
