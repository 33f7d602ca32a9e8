"""Reads `sigma_x`, and lays out the points of an orthogonal fit with a row for each predictor."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from talweg.errors import unknown_name
from talweg.fitting.arguments import BoundModel
from talweg.fitting.columns import column_for, find_column
from talweg.fitting.complex_data import is_complex
from talweg.fitting.formulas import Labels, is_table
from talweg.fitting.observations import Observations, as_floats, read_data, require_no_nan
from talweg.fitting.predictors import point_axis
from talweg.native.kernel import Floats


def rows_of(x: Floats, count: int) -> Floats:
    """Return a view of predictors for `count` points, with a row for each predictor."""
    return x.T if x.shape[-1] != count else x.reshape(-1, count)


def form_of(x: Floats, count: int) -> str:
    """Return how x holds the predictors of `count` points, for `in_form`."""
    return "vector" if x.ndim == 1 else "rows" if x.shape[-1] == count else "columns"


def in_form(rows: Any, form: str) -> Any:
    """Undo `rows_of`."""
    return rows[0] if form == "vector" else rows if form == "rows" else rows.T


def read_points(
    bound: BoundModel, xdata: Any, sigma_x: Any, omit: bool
) -> tuple[Observations, Floats, Labels]:
    """Return the data, the deviations of x in its shape, and labels with any further columns."""
    if is_complex(bound.y):
        raise ValueError("sigma_x does not go with complex ydata.")
    x, y, labels = _as_array(bound.x), as_floats(bound.y, "ydata"), bound.labels
    if y.ndim != 1 or x.ndim > 2 or point_axis(x, len(y)) is None:
        raise ValueError(
            "With sigma_x, ydata must have one number for each point, and xdata one for each point "
            f"and predictor, but their shapes are {y.shape} and {x.shape}."
        )
    if not omit or not len(y):
        data = read_data(x if hasattr(bound.x, "iloc") else bound.x, bound.y, bound.sigma)
    form, rows = form_of(x, len(y)), rows_of(x, len(y))
    if not labels.formula or not labels.predictors:
        deviations = _for_array(sigma_x, rows.shape, form)
    elif is_table(xdata):
        deviations, labels = _for_table(sigma_x, xdata, labels, len(y))
    else:  # The formula may use only some of x[0], x[1] and so on.
        used = [int(name[2:-1] or 0) for name in labels.predictors]
        shape = len(np.atleast_2d(as_floats(xdata, "xdata"))), len(y)
        deviations = _for_array(sigma_x, shape, "rows")[used]
    if omit:
        data = read_data(np.vstack([rows, deviations]), y, bound.sigma, omit)
        rows, deviations = np.split(data.x, 2)
        if form == "columns" and len(rows) == len(data.y):
            raise ValueError(f"Only {len(rows)} points are left, for as many predictors.")
        data = data._replace(x=in_form(rows, form))
    if data.whitener is not None:
        raise ValueError("With sigma_x, sigma cannot be a covariance matrix.")
    deviations = in_form(deviations, form).copy()
    require_no_nan(deviations, "sigma_x")
    if not 0 <= deviations.min() <= deviations.max() < np.inf:
        wrong = deviations.min() if deviations.min() < 0 else np.inf
        raise ValueError(f"sigma_x must be finite and not negative, but holds {wrong:g}.")
    return data, deviations, labels


def _as_array(x: Any) -> Floats:
    if is_table(x) or getattr(getattr(x, "dtype", None), "names", None):
        raise TypeError(
            "With sigma_x, a function's xdata must be an array, or a tuple with an array for each "
            "predictor. A table needs a formula."
        )
    return as_floats(x, "With sigma_x, xdata")


def _for_array(sigma_x: Any, shape: tuple[int, ...], form: str) -> Floats:
    """Return a row of deviations for each predictor."""
    if isinstance(sigma_x, str | Mapping):
        raise TypeError("sigma_x can name columns only if the model is a formula, with a table.")
    k, count = shape
    if isinstance(sigma_x, list | tuple) and 1 < len(sigma_x) == k:
        if len(set(map(np.shape, sigma_x))) > 1:  # Numbers for some, and arrays for others.
            return np.vstack([_for_array(own, (1, count), "vector") for own in sigma_x])
    given = as_floats(sigma_x, "sigma_x")
    if given.shape == (k,) == (count,) and k > 1:
        raise ValueError(
            f"It is unclear whether sigma_x is for the {k} predictors or the {k} points. "
            "Give it the shape of xdata."
        )
    if given.shape == (k,):
        rows = given[:, None]
    else:
        is_turned = given.shape == (count, k) != shape or (
            form == "columns" and given.shape != shape
        )
        rows = given.T if is_turned else given
    try:
        return np.broadcast_to(rows, shape)
    except ValueError:
        several = f", one for each of the {k} predictors, or one for each of both" * (k > 1)
        raise ValueError(
            f"sigma_x has the shape {given.shape}. Give a number, or one for each of the "
            f"{count:,} points{several}."
        ) from None


def _for_table(sigma_x: Any, table: Any, labels: Labels, count: int) -> tuple[Floats, Labels]:
    """Return a row of deviations for each predictor of a formula. Those not named are exact."""
    predictors, columns, read = labels.predictors, list(table.keys()), list(labels.columns)
    if not isinstance(sigma_x, Mapping):
        if len(predictors) > 1 and (isinstance(sigma_x, str) or np.iterable(sigma_x)):
            raise ValueError(
                f"The formula has the predictors {', '.join(map(str, predictors))}. Say which "
                f"sigma_x is for, as in sigma_x={{{predictors[0]!r}: ...}}."
            )
        sigma_x = dict.fromkeys(predictors, sigma_x)
    rows = np.zeros((len(predictors), count))
    for name, own in sigma_x.items():
        predictor = name if name in predictors else column_for(str(name), predictors)
        if predictor is None:
            raise unknown_name("predictor", name, map(str, predictors))
        if isinstance(own, str):
            read.append(find_column(own, columns))
            own = table[read[-1]]
        rows[predictors.index(predictor)] = _for_array(own, (1, count), "vector")
    return rows, labels._replace(columns=tuple(dict.fromkeys(read)))
