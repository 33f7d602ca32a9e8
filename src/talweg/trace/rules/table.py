"""The table of rules, and the ways to add one.

A function that *computes* has a rule that builds nodes from nodes. One that only *moves*
elements needs none: it is run on arrays of element numbers (see `replay.elements`).
"""

import cmath
import importlib
import inspect
import math
import operator
import sys
from collections.abc import Callable, Collection
from dataclasses import dataclass
from enum import Enum
from types import ModuleType
from typing import Any, TypeVar

import numpy as np

from talweg.graph.elementwise import where
from talweg.graph.node import UFUNCS, Graph, Node, Unsupported
from talweg.trace.rules import complexes
from talweg.trace.rules.complexes import Complex

F = TypeVar("F", bound=Callable[..., Any])


class Role(Enum):
    """What an argument is to a function, which decides how it goes on the tape."""

    OPERAND = 0  # Floats and arrays are inputs; integers, such as axes, are part of the structure.
    ELEMENTS = 1  # All its numbers are inputs.
    STEERS = 2  # It is part of the structure, whatever it is.


@dataclass(eq=False, slots=True)
class Rule:
    """How the tape's calls of `function` become nodes."""

    function: Any
    build: Callable[..., Any]
    special: Collection[int | str] = ()
    """The arguments that hold elements if it `moves`, and otherwise those that steer."""
    moves: bool = False
    writes: bool = False
    """Whether it changes its first argument."""
    casts: bool = False
    """Whether its result may be of another type than its elements were."""
    stacks: bool = True
    """Whether a list of numbers or arrays is one array to it."""
    takes_complex: bool = False

    def role(self, argument: int | str) -> Role:
        if self.moves:
            return Role.ELEMENTS if argument in self.special else Role.STEERS
        return Role.STEERS if argument in self.special or argument == "dtype" else Role.OPERAND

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
    *functions: Any, steers: Collection[int | str] = (), **kinds: bool
) -> Callable[[F], F]:
    """Make the decorated function the rule for `functions`."""

    def register(build: F) -> F:
        rule = Rule(functions[0], build, steers, **kinds)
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
    "numpy": ("moving", "reductions", "arrays", "products", "linear_algebra", "least_squares"),
    "numpy.fft": ("fourier",),
    "scipy.fft": ("fourier",),
    "pandas": ("other_libraries",),
    "scipy.signal": ("other_libraries",),
    "scipy.special": ("special",),
    "scipy.linalg": ("scipy_linalg",),
    "scipy.stats": ("distributions", "statistics"),
    "scipy.optimize": ("other_libraries",),
    "scipy.integrate": ("other_libraries",),
    "scipy.spatial.distance": ("other_libraries",),
}
"""The rules for a library are loaded once the user has imported it and a lookup fails."""


def load() -> None:
    for library in [name for name in _MODULES if name in sys.modules]:
        for name in _MODULES.get(library, ()):
            module = importlib.import_module(f"talweg.trace.rules.{name}")
            if hasattr(module, "add_rules"):
                module.add_rules(library)
        _MODULES.pop(library, None)


def find(function: Any) -> Any:
    """Return the rule for `function`, or None."""
    if function not in _RULES:
        load()
    return _RULES.get(function)


GET = Rule(operator.getitem, operator.getitem, (0,), moves=True)
SPARSE_PRODUCT, PIECEWISE = "a sparse product", "a piecewise polynomial"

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


# Elementwise functions

MATH: dict[Any, Any] = {
    **{
        getattr(math, name): getattr(np, name)
        for name in """exp expm1 exp2 log log1p log2 log10 sqrt cbrt sin cos tan sinh cosh tanh asin
    acos atan asinh acosh atanh atan2 hypot pow fabs fmod copysign floor ceil trunc
    degrees radians isnan isinf isfinite""".split()
    },
}
_MATH_IN_SCIPY = {math.erf: "erf", math.erfc: "erfc", math.gamma: "gamma", math.lgamma: "gammaln"}
_CMATH = {
    getattr(cmath, name): getattr(np, name)
    for name in "exp sqrt log sin cos tan sinh cosh tanh".split()
}
_OPERATORS = {
    operator.truediv: np.divide,
    operator.pow: np.power,
    operator.floordiv: np.floor_divide,
    operator.mod: np.remainder,
}
_NEVER_RAISE = (
    "cbrt tanh atan asinh atan2 fabs copysign degrees radians isnan isinf isfinite erf erfc"
)

ARITY = {f: MATH[f].nin for f in MATH} | dict.fromkeys([*_MATH_IN_SCIPY, *_CMATH], 1)
"""Of the functions of `math` and `cmath` that are elementwise operations."""

CAN_RAISE = frozenset(f for f in [*ARITY, *_OPERATORS] if f.__name__ not in _NEVER_RAISE.split())
"""On Python's own floats, these raise where the graph gives infinity or NaN."""


def as_complex(z: Any) -> Complex:
    return Complex(*complexes.parts_of(z))


def as_real(z: Any) -> Node:
    return complexes.parts_of(z)[0]


def as_integer(z: Any) -> Node:
    return np.trunc(as_real(z))


def as_truth(z: Any) -> Node:
    return np.not_equal(z, 0.0)


def select(test: Any, first: Any, second: Any) -> Any:
    return first if test else second


CASTS = {"c": as_complex, "f": as_real, "i": as_integer, "u": as_integer, "b": as_truth}

_OTHERS: dict[Any, Callable[..., Any]] = {
    max: lambda a, b: where(b > a, b, a),
    min: lambda a, b: where(b < a, b, a),
    select: where,
    complex: Complex,
    **{cast: cast for cast in CASTS.values()},
}


def apply_elementwise(graph: Graph, what: Any, operands: list[Any]) -> Any:
    """Return the node for an entry that an operator, a ufunc or a function of `math` wrote."""
    if type(operands[-1]) is float:
        operands[-1] = graph.constant(operands[-1])
    ufunc = what if what in UFUNCS else ufunc_for(what)
    if what in _CMATH:
        operands = [as_complex(operands[0])]
    if ufunc in _OTHERS:
        return _OTHERS[ufunc](*operands)
    if type(operands[0]) is Complex or type(operands[-1]) is Complex or ufunc not in UFUNCS:
        if Complex in map(type, operands) or ufunc.__name__ == "wofz":
            return complexes.apply(ufunc, operands)
        raise Unsupported("Talweg has no derivative for that")
    return UFUNCS[ufunc](*operands)


def ufunc_for(what: Any) -> Any:
    if what in _MATH_IN_SCIPY:
        what = getattr(importlib.import_module("scipy.special"), _MATH_IN_SCIPY[what])
    ufunc = MATH.get(what) or _OPERATORS.get(what) or _CMATH.get(what) or what
    if ufunc not in UFUNCS and ufunc not in _OTHERS:
        load()
    return ufunc


# Objects of libraries that the user may not have imported


def _is_a(item: Any, module: str, *classes: str) -> bool:
    library = sys.modules.get(module)
    return library is not None and isinstance(item, tuple(getattr(library, c) for c in classes))


def is_sparse(item: Any) -> bool:
    return _is_a(item, "scipy.sparse", "sparray", "spmatrix")


def is_distribution(item: Any) -> bool:
    multivariate = type(item).__name__ in (
        "multivariate_normal_gen",
        "dirichlet_gen",
        "multinomial_gen",
    )
    return multivariate or _is_a(item, "scipy.stats", "rv_continuous", "rv_discrete")


def name_of(item: Any) -> str:
    """Return what a message calls a function or an object."""
    item = item.function if isinstance(item, Rule) else item
    if isinstance(item, str):
        return item
    kind = type(item).__name__
    is_named = isinstance(item, type | ModuleType | np.ufunc) or inspect.isroutine(item)
    if not (is_named and hasattr(item, "__name__")):
        return f"{'an' if kind[0] in 'AEIOUaeiou' else 'a'} {kind}"
    owner = getattr(item, "__self__", None)
    if isinstance(owner, np.ufunc):
        return f"{name_of(owner)}.{item.__name__}"
    if is_distribution(owner):
        family = getattr(owner, "name", type(owner).__name__.removesuffix("_gen"))
        return f"scipy.stats.{family}.{item.__name__}"
    module = getattr(item, "__module__", None) or type(owner).__module__
    public = module.split("._")[0].replace("numpy", "np").removesuffix(".mtrand")
    return item.__name__ if public in ("builtins", "__main__") else f"{public}.{item.__name__}"
