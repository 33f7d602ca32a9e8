"""A model with its data, as the residuals that a search minimises."""

import inspect
import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from talweg.fitting.data import Data
from talweg.native.kernel import Floats
from talweg.problem.blackbox import dense
from talweg.problem.bounds import Box
from talweg.problem.function import Function
from talweg.problem.general_tapes import LARGE
from talweg.problem.parameters import Layout
from talweg.problem.separability import RowAxes, prove_rowwise
from talweg.trace.tape import Untraceable

Model = Callable[..., Any]

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def residual_function(
    model: Model, data: Data, layout: Layout, box: Box | None = None, jac: Model | None = None
) -> Function:
    """Return the weighted misfits of `model(x, *p)`. Its args are x, y and any weights."""
    ranks, indices = (0, data.y.ndim), range(layout.size)

    def residuals(p: Any, x: Any, y: Any, weights: Any = None, whitener: Any = None) -> Any:
        f = model(x, *[p[j] for j in indices])
        if getattr(f, "ndim", 0) not in ranks:  # Broadcasting would compare all with all.
            raise ValueError("The model's values are not shaped like ydata.")
        if whitener is not None:
            return whitener @ np.ravel(f - y)
        return f - y if weights is None else (f - y) * weights

    def jacobian(p: Floats, x: Any, y: Floats, weights: Any = None, whitener: Any = None) -> Any:
        assert jac is not None
        J = np.asarray(dense(jac(x, *p)), dtype=np.float64)
        if J.shape[-1:] != p.shape or J.size != y.size * len(p):
            return J  # The black box says what is wrong with it.
        J = J.reshape(y.size, len(p))
        if whitener is not None:
            return whitener @ J
        return J if weights is None else J * weights.reshape(-1, 1)

    args = data[:4] if data.whitener is not None else data[: 2 if data.weights is None else 3]
    return Function(residuals, layout, args, 1.0, box, jac and jacobian, vector=True)


def row_axes(data: Data) -> RowAxes | None:
    """Return where the rows lie in the args of `residual_function`, if a sample would pay."""
    if data.y.size < LARGE or data.whitener is not None or (axis := data.row_axis) is None:
        return None
    return {0: axis, 1: 0} if data.weights is None else {0: axis, 1: 0, 2: 0}


def is_pointwise(model: Model, data: Data, axis: int, p: Floats) -> bool:
    """Whether the model's value at a point owes nothing to the other points, or their number.

    The points run along this `axis` of x. A model that branches is not known to be so for every p.
    """
    residuals = residual_function(model, Data(data.x, data.y), Layout(len(p), p.shape))
    try:
        return not prove_rowwise(residuals, {0: axis, 1: 0}, p).branches
    except Untraceable:
        return False


def try_model(model: Model, x: Any, p: Floats) -> Floats | None:
    """Return the model's values at an x or p that the user never chose, or None if it objects."""
    with np.errstate(all="ignore"):
        try:
            values = model(x, *p)
        except Exception:
            return None
    try:
        return np.asarray(values, dtype=float)
    except (TypeError, ValueError):  # It returned no numbers.
        return None


def try_misfits(model: Model, data: Data, p: Floats) -> Floats | None:
    """Return the model less the data, or None if it objects or has no value for each point."""
    values = try_model(model, data.x, p)
    if values is None or values.shape not in (data.y.shape, ()):
        return None
    with np.errstate(all="ignore"):
        return values - data.y


def without_labels(model: Model, data: Data, p: Floats) -> Data:
    """Return the data with an array for a pandas Series, if that is all the same to the model.

    Only arrays can be traced on a sample. A Series has its own `std`, for one, so the model must
    be pointwise, as well as give the same values for both.
    """
    x = data.x
    is_series = hasattr(x, "iloc") and x.shape == (data.y.size,) and x.dtype == np.float64
    if is_series and x.index.equals(sys.modules["pandas"].RangeIndex(len(x))):
        few, near = x.iloc[:: len(x) // 50], p + 0.01 * np.where(p, p, 1.0)
        labelled, plain = try_model(model, few, near), try_model(model, few.to_numpy(), near)
        if labelled is not None and plain is not None and np.array_equal(labelled, plain):
            if is_pointwise(model, unlabelled := data._replace(x=x.to_numpy()), 0, p):
                return unlabelled
    return data


def require_matching(model: Model, data: Data, p: Floats) -> None:
    """Raise an error that names the cause if the model's values are not one for each point."""
    x, y = data.x, data.y
    with np.errstate(all="ignore"):
        values = model(x, *p)
    if values is None:
        raise TypeError("The model returned None. Is a `return` missing?") from None
    if (shape := np.shape(values)) in (y.shape, ()):
        return
    if len(shape) == y.ndim == 1 and shape == np.shape(x)[-1:]:
        problem = f"xdata has {shape[0]:,} points and ydata has {len(y):,}: the lengths must match."
    else:
        problem = f"The model returned the shape {shape}, but ydata has the shape {y.shape}."
    raise ValueError(problem) from None


def parameter_names(model: Model, count: int | None) -> tuple[str, ...]:
    """Return the names of the arguments after the first: `count` of them, or else all."""
    try:
        declared = list(inspect.signature(model).parameters.values())
    except (TypeError, ValueError):  # Some built-in functions have no signature.
        declared = [inspect.Parameter("p", inspect.Parameter.VAR_POSITIONAL)]
    positional = [argument for argument in declared if argument.kind in _POSITIONAL][1:]
    names = [argument.name for argument in positional]
    rest = next((a.name for a in declared if a.kind is inspect.Parameter.VAR_POSITIONAL), None)
    if count is None:
        if rest is not None or not names:
            raise ValueError(
                "The model's signature does not say how many parameters it has. "
                "Write it as model(x, a, b), or give p0."
            )
        return tuple(names)
    required = sum(argument.default is argument.empty for argument in positional)
    if count < required or (count > len(names) and rest is None):
        raise ValueError(
            f"p0 has {count} numbers, but the model takes {len(names)} parameters after its "
            f"first argument: {', '.join(names) or 'none'}."
        ) from None
    return (*names[:count], *(f"{rest}[{i}]" for i in range(count - len(names))))


@lru_cache(maxsize=256)
def named_layout(names: tuple[str, ...]) -> Layout:
    return Layout(len(names), (len(names),), labels=names)
