"""The named parameters of a fit, arrays and tied ones included, as functions of those it varies.

What a traced model calls is plain functions of tuples, by which the trace cache knows it again.
"""

import inspect
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from talweg.errors import unknown_name
from talweg.native.kernel import Floats
from talweg.problem.bounds import Box
from talweg.problem.parameters import LAYOUT, Layout
from talweg.storage.schema import record
from talweg.trace.formula import Formula
from talweg.trace.formula.tokens import plain

ExpressionLike: TypeAlias = str | float | Callable[..., Any]
"""A formula in the parameters, or a function that takes them by name or in one dict."""
Place = tuple[int, tuple[int, ...]]
"""Where a number or an array starts among all the parameters, and its shape."""


class Expression(NamedTuple):
    function: Callable[..., Any]
    by_keyword: bool
    arguments: tuple[tuple[str, Place], ...]


class Parametrisation:
    """All the parameters in `layout`, of which those in `tied` follow from the others.

    The others are the fit's `own`. `labels` name each number, such as `k` or `weights[2]`.
    """

    limits: Box | None = None
    """The bounds of all the parameters, if some are tied."""

    def __init__(self, layout: Layout, tied: Mapping[str, ExpressionLike] | None = None) -> None:
        self.layout, self.tied, self.labels = layout, dict(tied or {}), tuple(layout.names())
        self._arrays = dict(_arrays_in(layout))
        self.places = {label: (i, ()) for i, label in enumerate(self.labels)} | self._arrays
        self._ties = self._read_ties()
        targets = {target for target, _ in self._ties}
        self.own = tuple(i for i in range(layout.size) if i not in targets)
        self.own_labels = tuple(self.labels[i] for i in self.own)
        if not self.own:
            raise ValueError("Every parameter is tied, so there is nothing to fit.")
        self.expand: Callable[[Any], list[Any]] = partial(_expand, self.own, self._ties)
        """Takes the values of the own parameters, and returns a list of those of all."""

    def read(self, expression: ExpressionLike, what: str) -> Expression:
        """Return a function of the parameters, which is called `what` in an error."""
        function: Callable[..., Any]
        if isinstance(expression, str | int | float):
            formula = Formula(str(expression), [name for name in self.places if "[" not in name])
            known = {plain(label): label for label in self.labels}
            function, by_keyword, names = formula.of_dict(), False, list(formula.names)
        elif callable(expression):
            known, function = {name: name for name in self.places}, expression
            by_keyword, names = self._arguments_of(expression)
        else:
            raise TypeError(f"{what} must be a formula or a function, not {expression!r:.80}.")
        for name in names:
            if name not in known:
                raise unknown_name(f"parameter in {what}", name, known)
        arguments = tuple((name, self.places[known[name]]) for name in names)
        return Expression(function, by_keyword, arguments)

    def of_label(self, i: int) -> Expression:
        return Expression(_itself, True, (("value", (i, ())),))

    def function_of(self, expression: Expression) -> Callable[[Any], Any]:
        """Return an expression as a function of the own parameters."""
        return partial(_of_own, self.expand, tuple(expression))

    def function_of_all(self) -> Callable[[Any], Any]:
        return partial(_stacked, self.expand)

    def model_of(self, model: Callable[..., Any], names: Sequence[str]) -> Callable[..., Any]:
        """Return `model`, which takes x and these `names`, as one of x and the own parameters."""
        return partial(call_parametrised, model, self.expand, tuple(self.places[n] for n in names))

    def is_read_by_a_tie(self, name: str) -> bool:
        start, shape = self.places[name]
        read = {i for _, tie in self._ties for i in _indices_in(tie[2])}
        return not read.isdisjoint(range(start, start + math.prod(shape)))

    def by_label(self, given: Any, what: str, are_pairs: bool = False) -> Any:
        """Return a dict or list of names with an entry for each element of the arrays in it."""
        if not isinstance(given, Mapping):
            return [label for name in given for label in self._labels_of(name)]
        flat = {}
        for name, value in given.items():
            if name not in self._arrays:
                flat[name] = value
                continue
            sides: Any = (
                (None, None) if are_pairs and value is None else value if are_pairs else [value]
            )
            try:
                columns = [np.broadcast_to(side, self._arrays[name][1]).flat for side in sides]
            except (TypeError, ValueError):
                shape = self._arrays[name][1]
                raise ValueError(f"{what}[{name!r}] does not suit the shape {shape}.") from None
            for label, *entries in zip(self._labels_of(name), *columns):
                flat[label] = tuple(entries) if are_pairs else entries[0]
        return flat

    def by_name(self, values: Floats) -> dict[str, Any]:
        """Return a float for each parameter, or an array if that is what it is."""
        if not self._arrays:
            return dict(zip(self.labels, values.tolist()))
        named: dict[str, Any] = {}
        arrays = {start: name for name, (start, _) in self._arrays.items()}
        i = 0
        while i < len(self.labels):
            if i in arrays and self.layout.container is not None:
                shape = self._arrays[arrays[i]][1]
                named[arrays[i]] = values[i : i + math.prod(shape)].reshape(shape).copy()
                i += math.prod(shape)
            else:
                named[self.labels[i]], i = values.item(i), i + 1
        return named

    def read_with(self, reader: Any, p0: Any, bounds: Any, fixed: Any) -> Any:
        """Return the start, box and unknowns of the own parameters, by a `reader` of all labels."""
        fixed = self.by_label(fixed, "fixed")
        for name in set(fixed) & set(self.tied):
            raise ValueError(f"{name} cannot be both fixed and tied.")
        p0 = self.by_label(p0, "p0") if isinstance(p0, Mapping) else p0
        bounds = self.by_label(bounds, "bounds", True) if isinstance(bounds, Mapping) else bounds
        given = reader.read(p0, bounds, fixed)
        if not self.tied:
            return given
        start, self.limits, unknown = given
        own = np.ascontiguousarray(start[..., self.own])
        box = self.limits and Box(*(np.ascontiguousarray(s[..., self.own]) for s in self.limits))
        return given._make((own, box, tuple(unknown[i] for i in self.own)))

    def require_within(self, values: Floats) -> None:
        """Raise an error if a tied parameter has ended outside its bounds, which no step obeys."""
        lower, upper = self.limits or (-math.inf, math.inf)
        is_outside: Any = (
            ((values < lower) | (values > upper)).reshape(-1, len(self.labels)).any(axis=0)
        )
        for i, _ in self._ties:
            if is_outside[i]:
                raise ValueError(
                    f"The tied {self.labels[i]} has left its bounds, which a fit cannot enforce. "
                    "Bound the parameters that it follows from, or tie one of those to it."
                )

    def _labels_of(self, name: str) -> Sequence[str]:
        if name not in self._arrays:
            return [name]
        start, shape = self._arrays[name]
        return self.labels[start : start + math.prod(shape)]

    def _arguments_of(self, function: Callable[..., Any]) -> tuple[bool, list[str]]:
        """Return whether a function takes parameters by keyword, and which it reads."""
        declared = inspect.signature(function).parameters.values()
        single = [a for a in declared if a.kind not in (a.VAR_POSITIONAL, a.VAR_KEYWORD)]
        names = [a.name for a in single if a.default is a.empty or a.name in self.places]
        if len(names) != 1 or names[0] in self.places:
            return True, names
        recorder = _Recorder(self.places)
        try:
            with np.errstate(all="ignore"):
                function(recorder)
        except (TypeError, AttributeError):  # It does not take a dict: its argument is misspelt.
            return True, names
        except (ArithmeticError, ValueError):
            pass
        return False, list(recorder.read)

    def _read_ties(self) -> tuple[tuple[int, tuple[Any, ...]], ...]:
        """Return each tie with the index of its target, in an order in which they can be made."""
        ties, needs = {}, defaultdict[int, list[int]](list)
        for name, tie in self.tied.items():
            if name in self._arrays:
                raise ValueError(f"{name} is an array. Tie its elements, as {name + '[0]'!r}.")
            if name not in self.places:
                raise unknown_name("tied parameter", name, self.labels)
            target = self.places[name][0]
            ties[target] = expression = self.read(tie, f"the tie of {name}")
            for argument in expression.arguments:  # An element may follow from its own array.
                is_array = bool(argument[1][1])
                needs[target] += [i for i in _indices_in([argument]) if i != target or not is_array]
        try:
            order = list(
                TopologicalSorter({target: needs[target] for target in ties}).static_order()
            )
        except CycleError as error:
            cycle = " -> ".join(self.labels[i] for i in reversed(error.args[1]))
            raise ValueError(f"The ties form a cycle: {cycle}.") from None
        return tuple((target, tuple(ties[target])) for target in order if target in ties)


@lru_cache(maxsize=256)
def untied(layout: Layout) -> Parametrisation:
    return Parametrisation(layout)


PARAMETRISATION = record(Parametrisation, "layout tied", layout=LAYOUT)


class _Recorder(dict[str, Any]):
    """Notes which parameters a function looks up, and gives each the value 1."""

    def __init__(self, places: Mapping[str, Place]) -> None:
        self._places, self.read = places, dict[str, None]()

    def __missing__(self, name: str) -> Any:
        self.read[name] = None
        return np.ones(self._places.get(name, (0, ()))[1])[()]


def _arrays_in(layout: Layout) -> Iterator[tuple[str, Place]]:
    if layout.container is None and not layout.labels:
        yield "x", (0, layout.shape)
    start = 0
    for key, part in zip(layout.keys, layout.parts):
        if isinstance(key, str) and part.container is None and part.shape:
            yield key, (start, part.shape)
        start += part.size


def _indices_in(arguments: Any) -> list[int]:
    return [i for _, (start, shape) in arguments for i in range(start, start + math.prod(shape))]


def _expand(own: tuple[int, ...], ties: tuple[Any, ...], p: Any) -> list[Any]:
    values: list[Any] = [math.nan] * (len(own) + len(ties))
    for j, i in enumerate(own):
        values[i] = p[j]
    for i, expression in ties:
        values[i] = _evaluate(expression, values)
    return values


def _evaluate(expression: tuple[Any, ...], values: list[Any]) -> Any:
    function, by_keyword, arguments = expression
    named = {name: _gather(values, *place) for name, place in arguments}
    return function(**named) if by_keyword else function(named)


def _gather(values: list[Any], start: int, shape: tuple[int, ...]) -> Any:
    if not shape:
        return values[start]
    return np.array(values[start : start + math.prod(shape)]).reshape(shape)


def _itself(value: Any) -> Any:
    return value


def _of_own(expand: Callable[[Any], list[Any]], expression: tuple[Any, ...], p: Any) -> Any:
    return _evaluate(expression, expand(p))


def _stacked(expand: Callable[[Any], list[Any]], p: Any) -> Any:
    return np.array(expand(p))


def call_parametrised(
    model: Callable[..., Any],
    expand: Callable[[Any], list[Any]],
    places: tuple[Place, ...],
    x: Any,
    *p: Any,
) -> Any:
    values = expand(p)
    return model(x, *[_gather(values, *place) for place in places])
