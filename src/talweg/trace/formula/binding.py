"""Name binding: maps each variable of a formula to an element of the starting point."""

import math
import operator
import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from talweg.trace.formula.parser import Parsed, parse
from talweg.trace.formula.program import FormulaFunction, Place, append_operation
from talweg.trace.formula.tokens import FormulaError, TokenKind, error_at, plain, tokenize
from talweg.wording import counted

Shape = tuple[int, ...]
_INDEXED = re.compile(r"(\w+)\[(\d+(?:, \d+)*)\]")


class Formula:
    """An expression in named variables.

    Parameters
    ----------
    text : str
        The formula.
    declared : iterable of str, optional
        Names that are variables even if they spell a constant (`e`) or a product (`xy`).

    Attributes
    ----------
    names : tuple of str
        The variables in the order of a flat array: that of a leading `f(x, y) =`, or else
        alphabetical, with `x2` before `x10`.

    Raises
    ------
    FormulaError
        If the text cannot be parsed, or is ambiguous.

    Examples
    --------
    >>> formula = Formula("x² + 5y²")
    >>> formula.names
    ('x', 'y')
    >>> print(formula.of_dict()({"x": 1, "y": 2}), formula.of_array()([1, 2]))
    21.0 21.0
    """

    def __init__(self, text: str, declared: Iterable[str] = ()) -> None:
        self.text = text
        self._parsed = parse(text, frozenset(map(plain, declared)))
        self.names = self._parsed.heading or _in_order(self._parsed.variables)

    def of_dict(self) -> FormulaFunction:
        """Return the formula as a function of a dict with the keys `names`."""
        return _objective(self._parsed, {name: (name,) for name in self.names})

    def of_array(self) -> FormulaFunction:
        """Return the formula as a function of an array in the order of `names`."""
        return _objective(self._parsed, _positions(self.names))

    def __repr__(self) -> str:
        return f"Formula({self.text!r})"


class Relation(NamedTuple):
    """The constraint `function == 0` if it `is_equality`, and otherwise `function >= 0`."""

    text: str
    function: FormulaFunction
    is_equality: bool
    origin: int
    """The index of the text that holds it."""


def objective_function(text: str, x0: Any, constraints: Any = ()) -> FormulaFunction:
    """Return the formula `text` as a function of parameters that are structured like `x0`.

    Those of the `constraints` that are text may bring in further variables.
    """
    listed = constraints if isinstance(constraints, list | tuple) else [constraints]
    texts = tuple(item for item in listed if isinstance(item, str))
    return _objective_function(text, _layout(x0), texts)


def constraint_functions(texts: Iterable[str], x0: Any, objective: Any = None) -> list[Relation]:
    """Return the relations in `texts`, as functions of the parameters that `objective` takes.

    >>> for relation in constraint_functions(["0 ≤ x ≤ 1"], {"x": 0}):
    ...     print(relation.text, "has the margin", relation.function({"x": 3}))
    0 ≤ x has the margin 3.0
    x ≤ 1 has the margin -2.0
    """
    names = objective.names if isinstance(objective, FormulaFunction) else ()
    return list(_constraint_functions(tuple(texts), _layout(x0), names))


class _Layout(NamedTuple):
    """The hashable structure of a starting point: an array's `shape`, or named `parts`."""

    shape: Shape = ()
    names: tuple[str, ...] = ()
    parts: tuple[tuple[Any, Shape], ...] = ()  # the key and the shape that go with each name


def _layout(x0: Any) -> _Layout:
    if isinstance(x0, Mapping):
        names, items = tuple(x0), tuple(x0.items())
    elif hasattr(x0, "_fields"):
        names, items = x0._fields, tuple(enumerate(x0))
    else:
        return _Layout(shape=_shape(x0) or (1,))
    parts = tuple((key, _shape(part)) for key, part in items)
    return _Layout(names=tuple(plain(str(name)) for name in names), parts=parts)


def _shape(part: Any) -> Shape:
    if isinstance(part, float | int):
        return ()
    try:
        return np.asarray(part, dtype=np.float64).shape
    except (TypeError, ValueError):
        problem = "With a formula, the start must be an array, or a dict of numbers and arrays."
        raise FormulaError(problem) from None


@lru_cache(maxsize=128)
def _objective_function(text: str, start: _Layout, texts: tuple[str, ...]) -> FormulaFunction:
    objective = parse(text, frozenset(start.names))
    if not objective.variables and not texts:
        raise FormulaError(f"The formula {text!r:.80} has no variables.")
    declared = frozenset(start.names or objective.heading)
    constraints = [parse(constraint, declared, is_constraint=True) for constraint in texts]
    return _objective(objective, _places([objective, *constraints], start, objective.heading))


@lru_cache(maxsize=128)
def _constraint_functions(
    texts: tuple[str, ...], start: _Layout, names: tuple[str, ...]
) -> tuple[Relation, ...]:
    declared = frozenset(start.names or names)
    constraints = [parse(text, declared, is_constraint=True) for text in texts]
    places = _places(constraints, start, names) if constraints else {}
    relations, names = [], tuple(places)
    for origin, parsed in enumerate(constraints):
        _require_places(parsed, places)
        for left, relation, right in zip(parsed.sides, parsed.relations, parsed.sides[1:]):
            text = parsed.text[left.start : right.stop]
            greater, lesser = (right, left) if relation.text == "<=" else (left, right)
            steps = [*greater.steps, *lesser.steps]
            append_operation(steps, operator.sub, 2)
            function = FormulaFunction.of(text, names, steps, places)
            relations.append(Relation(text, function, relation.text == "=", origin))
    return tuple(relations)


def _objective(parsed: Parsed, places: dict[str, Place]) -> FormulaFunction:
    _require_places(parsed, places)
    return FormulaFunction.of(parsed.text, tuple(places), parsed.sides[0].steps, places)


def _places(formulas: list[Parsed], start: _Layout, order: tuple[str, ...]) -> dict[str, Place]:
    """Return where in the parameters each variable lies. `order` is that of a flat start."""
    if start.parts:
        places: dict[str, Place] = {}
        for name, (key, shape) in zip(start.names, start.parts):
            places |= {element: (key, *at) for element, at in _elements(name, shape).items()}
        return places
    names = order or _in_order({name for parsed in formulas for name in parsed.variables})
    arrays = {match[1] if (match := _INDEXED.fullmatch(name)) else None for name in names}
    if len(arrays) == 1 and (array := arrays.pop()):
        return _elements(array, start.shape)
    if start.shape != (len(names),):
        raise FormulaError(_miscount(formulas[0].text, names, start.shape))
    return _positions(names)


def _positions(names: Iterable[str]) -> dict[str, Place]:
    return {name: (i,) for i, name in enumerate(names)}


def _elements(name: str, shape: Shape) -> dict[str, Place]:
    """Return the place of each element of an array, or of a number, by its name."""
    return {f"{name}{list(at) or ''}": at for at in np.ndindex(shape)}


def _in_order(names: Iterable[str]) -> tuple[str, ...]:
    def key(name: str) -> tuple[list[Any], str]:
        runs = re.split("([0-9]{1,18})", name.casefold())
        return [int(run) if i % 2 else run for i, run in enumerate(runs)], name.swapcase()

    return tuple(sorted(names, key=key))


def _require_places(parsed: Parsed, places: dict[str, Place]) -> None:
    for name, token in parsed.variables.items():
        if name not in places:
            by_folded = {known.casefold(): known for known in places}
            nearest = get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.5)
            hint = f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""
            problem = f"The start has no variable {name!r:.40}.{hint} It has {_listed(places)}."
            raise error_at(parsed.text, token.start, token.stop, problem)


def _miscount(text: str, names: tuple[str, ...], shape: Shape) -> str:
    given = counted(shape[0], "number") if len(shape) == 1 else f"the shape {shape}"
    problem = (
        f"The formula has {counted(len(names), 'variable')} ({_listed(names)}), "
        f"but the start has {given}."
    )
    if "e" not in names and any(token[:2] == (TokenKind.WORD, "e") for token in tokenize(text)):
        problem += " Here e is 2.718...; to make it a variable, give the start by name."
    elif any(1 < len(name) < 4 and name.isalpha() and name[0] in names for name in names):
        problem += " Write a '*' between letters that are to be multiplied."
    elif len(names) < math.prod(shape):
        problem += " To use only some of them, write x[0], x[1] and so on."
    return problem


def _listed(names: Iterable[str]) -> str:
    listed = list(names)
    return ", ".join(listed if len(listed) <= 12 else [*listed[:10], "...", listed[-1]])
