"""A formula as postfix code, and the stack machine that evaluates it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np


class Apply(NamedTuple):
    """Replace the top `arity` values of the stack with `function` of them."""

    function: Callable[..., Any]
    arity: int


_shared_apply = cache(Apply)  # So that a long formula costs a pointer a step.

Step = float | str | Apply
"""A number to push, the name of a variable to push, or an operation."""

Place = tuple[Any, ...]
"""The keys and indices that lead from the parameters to one variable."""

_PLAIN_DATA = (float, int, list, tuple, np.generic, np.ndarray)


def append_operation(steps: list[Step], function: Callable[..., Any], arity: int) -> None:
    """Add an operation to `steps`, or fold it if its arguments are all constants."""
    arguments = steps[-arity:]
    if all(isinstance(argument, float) for argument in arguments):
        with np.errstate(all="ignore"):
            value = function(*np.array(arguments))
        if not np.iscomplexobj(value):
            steps[-arity:] = [float(value)]
            return
    steps.append(_shared_apply(function, arity))


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class FormulaFunction:
    """A formula as a function of one dict or array, which holds numbers, arrays or tracers.

    Outside its domain and on overflow it returns NaN or infinity, with no error or warning.
    """

    text: str
    names: tuple[str, ...]
    """All the variables, used here or not, in the order of the starting point."""
    steps: tuple[float | str | bytes, ...]
    """Numbers, variables and the keys of `operations`. Plain values are the quickest to trace."""
    operations: dict[Any, tuple[Callable[..., Any], int]]
    places: dict[str, Place]

    @classmethod
    def of(
        cls, text: str, names: tuple[str, ...], steps: Sequence[Step], places: dict[str, Place]
    ) -> Self:
        """Return the function of the variables at `places` that `steps` compute."""
        applied = dict.fromkeys(step for step in steps if isinstance(step, Apply))
        keys: dict[Any, Any] = {step: b"%d" % i for i, step in enumerate(applied)}
        used = {step: places[step] for step in steps if isinstance(step, str)}
        operations = {key: tuple(step) for step, key in keys.items()}
        return cls(text, names, tuple(keys.get(s, s) for s in steps), operations, used)

    @property
    def constant_parts(self) -> tuple[Any, ...]:
        """The immutable parts that determine the function, and serve as its fingerprint."""
        return self.text, self.steps, self.operations, self.places

    def __call__(self, parameters: Any) -> Any:
        values: dict[Any, Any] = {name: _fetch(parameters, at) for name, at in self.places.items()}
        operations = self.operations
        stack: list[Any] = []
        with np.errstate(all="ignore"):
            for step in self.steps:
                if step in operations:
                    function, arity = operations[step]
                    stack[-arity:] = [function(*stack[-arity:])]
                else:
                    stack.append(values.get(step, step))
        return stack[0]

    def __repr__(self) -> str:
        return f"<formula {self.text!r}>"


def _fetch(value: Any, place: Place) -> Any:
    """Return the variable at `place`, in a type whose arithmetic neither raises nor wraps."""
    for key in place:
        value = value[key]
    if type(value) is not np.float64 and isinstance(value, _PLAIN_DATA):
        is_complex = getattr(value, "dtype", None) == np.complex128
        return np.asarray(value, dtype=np.complex128 if is_complex else np.float64)[()]
    return value
