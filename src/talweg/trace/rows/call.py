"""A library call as a transfer function sees it: with an abstract value for each array."""

import inspect
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from talweg.graph.node import Shape
from talweg.trace.libraries import name_of
from talweg.trace.rows import domain
from talweg.trace.rows.domain import AbstractValue, NotSeparable
from talweg.trace.rules import table


class AbstractCall(NamedTuple):
    """A call of a function that has a rule on the tape, and the `shape` of its result."""

    rule: table.Rule
    args: list[Any]
    keywords: dict[str, Any]
    shape: Shape

    @property
    def operands(self) -> list[AbstractValue]:
        return list(abstract_values_in([self.args, list(self.keywords.values())]))

    def option(self, name: str) -> Any:
        """Return an argument by its name, be it given by position or not at all."""
        bound = _signature(self.rule.build).bind(*self.args, **self.keywords)
        bound.apply_defaults()
        return bound.arguments.get(name)

    def not_separable(self) -> NotSeparable:
        name = name_of(self.rule.function)
        has_rows = any(a.axis is not None for a in self.operands)
        if not has_rows:
            domain.require_plain(self.operands)
        return NotSeparable(_SEVERAL_ROWS.format(name))


_signature = cache(inspect.signature)


def abstract_values_in(item: Any) -> Iterator[AbstractValue]:
    if type(item) is AbstractValue:
        yield item
    elif type(item) in (list, tuple):
        for part in item:
            yield from abstract_values_in(part)


def map_abstract(change: Callable[[AbstractValue], Any], item: Any) -> Any:
    if type(item) is AbstractValue:
        return change(item)
    return (
        type(item)(map_abstract(change, a) for a in item) if type(item) in (list, tuple) else item
    )


def as_abstract(item: Any) -> AbstractValue:
    return item if type(item) is AbstractValue else AbstractValue(np.shape(item))


def sole_dependent(position: int, call: AbstractCall) -> AbstractValue:
    """Return the argument at `position`, if it is the only one that is not invariant."""
    a = call.args[position]
    domain.require_plain(call.operands)
    if a.axis is None or sum(not b.is_invariant for b in call.operands) > 1:
        raise call.not_separable()
    return a


def axes_of(axis: Any, a: AbstractValue) -> Shape:
    return tuple(range(a.ndim)) if axis is None else normalize_axis_tuple(axis, a.ndim)


_SEVERAL_ROWS = "applies {} to several rows at once"
