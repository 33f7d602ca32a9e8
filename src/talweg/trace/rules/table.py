"""The registry of lowering rules.

A function registered by `computes` has a rule that builds nodes from nodes. A data-movement
function, registered by `moves`, needs none: it is run on arrays of element ids (see
`replay.elements`).
"""

import importlib
import inspect
import operator
import sys
from collections.abc import Callable, Collection
from dataclasses import dataclass
from enum import Enum
from typing import Any, TypeVar

import numpy as np

from talweg.graph.node import Graph, Node, Unsupported
from talweg.trace.rules import complexes
from talweg.trace.rules.complexes import Complex

F = TypeVar("F", bound=Callable[..., Any])


class Role(Enum):
    """What an argument is to a function, which decides how it goes on the tape."""

    OPERAND = 0  # Floats and arrays are inputs; integers, such as axes, are static.
    ELEMENTS = 1  # All its numbers are inputs.
    STATIC = 2  # It is static, whatever its type.


@dataclass(eq=False, slots=True)
class Rule:
    """How the tape's calls of `function` become nodes."""

    function: Any
    build: Callable[..., Any]
    special: Collection[int | str] = ()
    """The arguments that hold elements if it `moves`, and otherwise the static ones."""
    moves: bool = False
    writes: bool = False
    """Whether it changes its first argument."""
    casts: bool = False
    """Whether its result may be of another type than its elements were."""
    stacks: bool = True
    """Whether it converts a list of numbers or arrays to one array."""
    takes_complex: bool = False

    def role(self, argument: int | str) -> Role:
        if self.moves:
            return Role.ELEMENTS if argument in self.special else Role.STATIC
        return Role.STATIC if argument in self.special or argument == "dtype" else Role.OPERAND

    def apply(self, graph: Graph, args: list[Any], keywords: dict[str, Any]) -> Any:
        if self.moves:
            return self.build(*args, **keywords)
        if not self.takes_complex and Complex in map(type, [*args, *keywords.values()]):
            raise Unsupported("that is not traced for complex numbers")
        signature = inspect.signature(self.build)
        try:
            bound = signature.bind(*args, **keywords)
        except TypeError:
            raise Unsupported("that is not traced with these options") from None
        for name, given in bound.arguments.items():
            if signature.parameters[name].annotation in _ARRAYS and type(given) is not Complex:
                bound.arguments[name] = given if given is None else graph.node(given)
        return self.build(*bound.args, **bound.kwargs)


_ARRAYS = (Node, Node | None, complexes.Value)
"""An argument with one of these annotations arrives as a node, even if it was an integer."""

_RULES: dict[Any, Rule] = {}
_WRITERS = frozenset([np.fill_diagonal, np.copyto, np.put, np.putmask, np.place, np.ndarray.fill])


def writes(function: Any) -> bool:
    """Whether `function` changes its first argument, as `np.add.at` does even a read-only one."""
    return function in _WRITERS or getattr(function, "__qualname__", "") == "ufunc.at"


def computes(
    *functions: Any, static: Collection[int | str] = (), **kinds: bool
) -> Callable[[F], F]:
    """Make the decorated function the rule for `functions`."""

    def register(build: F) -> F:
        rule = Rule(functions[0], build, static, **kinds)
        _RULES.update(dict.fromkeys(functions, rule))
        return build

    return register


def moves(
    *functions: Any, elements: Collection[int | str] = (0,), build: Any = None, **kinds: bool
) -> None:
    for function in functions:
        _RULES[function] = Rule(
            function, build or function, elements, True, writes(function), **kinds
        )


_MODULES = {
    "numpy": "moving reductions arrays samples products linear_algebra least_squares",
    "numpy.fft": "fourier",
    "scipy.fft": "fourier",
    "pandas": "other_libraries",
    "scipy.signal": "other_libraries",
    "scipy.special": "special",
    "scipy.linalg": "scipy_linalg",
    "scipy.stats": "distributions statistics",
    "scipy.optimize": "other_libraries",
    "scipy.integrate": "other_libraries",
    "scipy.spatial.distance": "other_libraries",
}
"""The rules for a library are loaded once the user has imported it and a lookup fails."""


def load() -> None:
    for library in [name for name in _MODULES if name in sys.modules]:
        for name in _MODULES.get(library, "").split():
            module = importlib.import_module(f"talweg.trace.rules.{name}")
            if hasattr(module, "add_rules"):
                module.add_rules(library)
        _MODULES.pop(library, None)


def find(function: Any) -> Any:
    """Return the rule for `function`, or None."""
    if function not in _RULES:
        load()
    return _RULES.get(function)


def function_of(entry: tuple[Any, ...]) -> Any:
    """Return the function whose call wrote an entry of the tape."""
    return entry[0].function if type(entry[0]) is Rule else entry[0]


GET = Rule(operator.getitem, operator.getitem, (0,), moves=True)
SPARSE_PRODUCT, PIECEWISE, NAN_ANY = "a sparse product", "a piecewise polynomial", "any of a table"

SHAPE_ONLY = frozenset(
    getattr(np, name)
    for name in """shape ndim size zeros_like ones_like isscalar iscomplexobj isrealobj result_type
    diag_indices_from tril_indices_from triu_indices_from iterable""".split()
)
"""Functions whose result does not depend on the values of their arguments."""


def join_rows(*parts: Any) -> Any:
    return np.r_[parts]


def join_columns(*parts: Any) -> Any:
    return np.c_[parts]
