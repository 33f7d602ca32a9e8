"""A formula such as `y ~ a*exp(-b*t)` as a model: names that are columns are data."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from talweg.fitting.columns import column_for, find_column, stack_columns
from talweg.fitting.complex_data import as_numbers, is_complex
from talweg.fitting.observations import as_floats
from talweg.fitting.signature import Model
from talweg.native.kernel import Floats
from talweg.problem.masks import is_masked, with_masks
from talweg.trace.formula import Formula, FormulaError
from talweg.trace.formula.tokens import TokenKind, plain, tokenize

_SEPARATOR = re.compile(r"(?:[^~=`]|`[^`]*`)*+[~=]")
_IMAGINARY_UNITS = {"i": 1j, "j": 1j}
"""In a fit to complex data, unless a column or a declared parameter has that name."""


class Labels(NamedTuple):
    """What the data of a fit are called. `columns` are those of the table that it has read."""

    predictors: tuple[Any, ...] = ()
    response: str = "y"
    formula: str = ""
    columns: tuple[Any, ...] = ()

    def predictors_in(self, table: Any) -> Floats:
        """Return the x that the formula's model takes, from another table."""
        columns = [find_column(str(name), list(table.keys())) for name in self.predictors]
        return as_floats(stack_columns(table, columns), "x")


class BoundFormula(NamedTuple):
    model: Model
    names: tuple[str, ...]
    x: Floats
    y: Any
    sigma: Any
    labels: Labels


def bind_formula(
    text: str, xdata: Any, ydata: Any, sigma: Any, declared: Collection[str]
) -> BoundFormula:
    """Return the model and its data. The `declared` names are parameters, whatever the table has.

    `xdata` is a table, or else an array that the formula calls x. `ydata` and `sigma` may name
    columns.
    """
    table = xdata if is_table(xdata) else _table(xdata)
    columns, used = list(table.keys()), []
    if isinstance(sigma, str):
        used.append(find_column(sigma, columns))
        sigma = table[used[0]]
    left, right = _sides(text)
    if isinstance(ydata, str):
        left, ydata = ydata, None
    is_case_exact = True
    if ydata is None:
        if not left:
            raise FormulaError(
                f"The formula needs a response on its left, as in 'y ~ {right:.60}'."
            )
        ydata, read = _response(left, table, columns)
        is_case_exact = all(str(column)[:1] in left for column in read)
        used += read

    others = [column for column in columns if column not in used[:1] or sigma is None]
    formula, data = _right_side(right, others, declared, used, is_case_exact)
    units = _IMAGINARY_UNITS.keys() - set(declared) if is_complex(ydata) else ()
    names = tuple(name for name in formula.names if name not in data and name not in units)
    if not names:
        raise FormulaError("The formula has no parameters: every name in it is a column.")
    predictors = tuple(data.values())
    x = stack_columns(table, predictors) if predictors else np.zeros(np.shape(ydata))
    labels = Labels(predictors, left or "y", text, tuple(dict.fromkeys([*used, *predictors])))
    return BoundFormula(formula_model(formula, tuple(data), names), names, x, ydata, sigma, labels)


def formula_model(formula: Formula, predictors: tuple[str, ...], names: tuple[str, ...]) -> Model:
    """Return a formula as a function of x, whose rows are the `predictors`, and of parameters."""
    return partial(_evaluate, formula.of_dict(), predictors, names)


def bind_formula_to_batch(
    text: str, xdata: Any, ydata: Any, sigma: Any, declared: Collection[str]
) -> BoundFormula:
    """Do as `bind_formula` does, but leave arrays as they are, with any leading axes."""
    if is_table(xdata):
        return bind_formula(text, xdata, ydata, sigma, declared)
    # Several predictors are x[0], x[1] and so on. Beside a plain x, those are parameters.
    indices = re.findall(r"\bx\b(?:\[(\d{1,4})\])?", _sides(text)[1])
    rows = max(map(int, indices)) + 1 if indices and all(indices) else 0
    example = np.ones((rows, 1) if rows else 1)
    y = None if ydata is None else np.ones(1, complex if is_complex(ydata) else float)
    bound = bind_formula(text, example, y, None, declared)
    if rows:
        used = [int(name[2:-1]) for name in bound.labels.predictors]
        bound = bound._replace(model=partial(on_rows, bound.model, used))
    return bound._replace(x=xdata, y=ydata, sigma=sigma)


def response_in(text: str, table: Any) -> tuple[Floats, list[Any]] | None:
    """Return the values of a formula's left side and their columns, or None if it has no such."""
    left = _sides(text)[0]
    return _response(left, table, list(table.keys())) if left else None


def on_rows(model: Model, rows: list[int], x: Any, *parameters: Any) -> Any:
    if x.ndim < 2 or x.shape[0] <= max(rows, default=0):
        raise ValueError(
            f"The formula reads x[{max(rows, default=0)}], so xdata needs a row for each "
            f"predictor, but for one data set it has the shape {x.shape}."
        )
    return model(x[rows[0]] if len(rows) == 1 else [x[i] for i in rows], *parameters)


def is_table(xdata: Any) -> bool:
    return hasattr(xdata, "keys") and getattr(xdata, "ndim", 2) == 2


def _table(xdata: Any) -> Mapping[str, Floats]:
    x = with_masks(xdata) if is_masked(xdata) else as_floats(xdata, "xdata")
    return {"x": x} if x.ndim == 1 else {f"x[{i}]": row for i, row in enumerate(x)}


def _sides(text: str) -> tuple[str, str]:
    match = _SEPARATOR.match(text)
    if match is None or text[match.end() - 2 : match.end()] in ("<=", ">="):
        return "", text.strip()
    return text[: match.end() - 1].strip(), text[match.end() :].strip()


def _quoted(text: str, columns: Sequence[Any]) -> str:
    """Put backquotes around the names with spaces or units that `text` spells out."""
    names = [str(column).strip() for column in columns]
    spaced = [name for name in names if re.match(r"[^\W\d][^`]*[\s(\[]", name) and "`" not in name]
    choices = "".join(f"|{re.escape(name)}" for name in sorted(spaced, key=len, reverse=True))
    pattern = re.compile(rf"(?<!\w)(?:`[^`]*`{choices})(?!\w)", re.IGNORECASE)
    return pattern.sub(lambda match: f"`{match[0].strip('`')}`", text)


def _variables(text: str) -> list[str]:
    """Return the words that may be variables: not functions, nor the e of `e^x`."""
    return [
        token.text
        for token, after in pairwise(tokenize(text))
        if token.kind is TokenKind.VARIABLE
        or (
            token.kind is TokenKind.WORD
            and after.text != "("
            and (token.text, after.text) != ("e", "^")
        )
    ]


def _response(text: str, table: Any, columns: Sequence[Any]) -> tuple[Floats, list[Any]]:
    """Return the values of the left side, and the columns that they come from."""
    whole = next((c for c in columns if str(c).strip().casefold() == text.casefold()), None)
    if whole is not None:
        column = find_column(text, columns)
        return stack_columns(table, [column], as_numbers), [column]
    text = _quoted(text, columns)
    formula = Formula(text, [word for word in _variables(text) if column_for(word, columns)])
    names = [n for n in formula.names if n not in _IMAGINARY_UNITS or column_for(n, columns)]
    if not names:
        raise FormulaError(f"The left side of the formula, {text!r:.60}, names no column.")
    read = [find_column(name, columns) for name in names]
    given = np.reshape(stack_columns(table, read, as_numbers), (len(read), -1))
    values = np.asarray(given)
    y = formula.of_dict()(_IMAGINARY_UNITS | dict(zip(names, values)))
    is_undefined = np.isfinite(values).all(axis=0) & ~np.isfinite(y)
    if is_undefined.any():
        where = ", ".join(f"{n} = {v:g}" for n, v in zip(read, values[:, is_undefined.argmax()]))
        raise ValueError(f"{text} is not a finite number where {where}.")
    if is_masked(given):
        y = np.ma.array(y, mask=np.ma.getmaskarray(given).any(axis=0))
    return y, read


def _right_side(
    text: str,
    columns: Sequence[Any],
    declared: Collection[str],
    responses: Collection[Any],
    is_case_exact: bool,
) -> tuple[Formula, dict[str, Any]]:
    """Return the formula, and the column for each of its names that is data."""
    text = _quoted(text, columns)
    words = _variables(text)
    known = [word for word in words if word == "e" or column_for(word, columns) is not None]
    if not set(known) - {"e"}:  # Then the x of `ax + b` is the only data.
        products = [word for word in words if len(word) == 2 and word.isalpha()]
        known += [a for word in products if column_for(word[1], columns) for a in word]
    formula = Formula(text, [*known, *declared, *(word for word in words if len(word) == 1)])
    found = {n: column_for(n, columns) for n in formula.names if n not in declared}
    data = {name: column for name, column in found.items() if column is not None}

    # A single letter in another case is as likely to be a parameter: `A ~ a*exp(-t)`.
    for name in [n for n, column in data.items() if len(n) == 1 and n != plain(str(column))[:1]]:
        column = data[name]
        if column in responses or list(data.values()).count(column) > 1:
            del data[name]
        elif is_case_exact and len(data) > 1:
            raise FormulaError(
                f"It is unclear whether {name} is a parameter or the column {column!r}. "
                f"For the column, write `{column}`. For a parameter, give it a start."
            )
    if not data and len(formula.names) > 1:
        listed = ", ".join(map(str, columns))
        raise FormulaError(
            f"None of the names {', '.join(formula.names):.200} is a column, so the model does "
            f"not depend on the data. The columns are: {listed:.300}."
        )
    return formula, data


def _evaluate(
    function: Model, predictors: tuple[str, ...], names: tuple[str, ...], x: Any, *parameters: Any
) -> Any:
    values: dict[str, Any] = _IMAGINARY_UNITS | dict(zip(names, parameters))
    for i, name in enumerate(predictors):
        values[name] = x if len(predictors) == 1 else x[i]
    return function(values)
