"""The types of the arguments that Talweg's functions share, for annotations.

As in `numpy.typing`, a name that ends in `Like` covers every form that a function converts.
An argument that may be left out is annotated as, for instance, `BoundsLike | None`.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike


class SupportsBounds(Protocol):
    """An object with lower and upper limits, as SciPy's `Bounds` and constraint classes are."""

    @property
    def lb(self) -> ArrayLike: ...

    @property
    def ub(self) -> ArrayLike: ...


class SupportsMethod(Protocol):
    """A method object, such as `Adam(lr=0.1)`. Every `talweg.Method` is one."""

    @property
    def name(self) -> str: ...

    @property
    def options(self) -> dict[str, Any]: ...


PointLike: TypeAlias = ArrayLike | Mapping[str, "PointLike"] | Sequence["PointLike"]
"""A value for each variable: a number, an array of any shape, or a dict, tuple or list of those."""

FunctionLike: TypeAlias = Callable[..., Any] | str
"""An objective or a model: a function, or a formula such as `"(x - 1)^2 + y^2"`."""

JacobianLike: TypeAlias = Callable[..., Any] | bool | str
"""A function for the gradient or Jacobian, True if the objective returns it too, or the name of a
finite-difference scheme."""

HessianLike: TypeAlias = Callable[..., Any] | str
"""A function for the Hessian or its product with a vector, or the name of a finite-difference
scheme."""

DataLike: TypeAlias = ArrayLike | tuple[ArrayLike, ...]
"""Data with a row for each sample: an array, or a tuple of arrays."""

Args: TypeAlias = tuple[Any, ...] | object
"""Further arguments of a function. Anything but a tuple is a single argument."""

BoundsLike: TypeAlias = (
    SupportsBounds | ArrayLike | Mapping[str, "BoundsLike | None"] | Sequence["BoundsLike | None"]
)
"""One `(low, high)` pair for all variables, a pair for each, pairs by name, or SciPy's `Bounds`.
None stands for no bound."""

ConstraintLike: TypeAlias = str | Mapping[str, Any] | SupportsBounds
"""A formula such as `"x + y <= 1"`, or SciPy's dict, `LinearConstraint` or
`NonlinearConstraint`."""

ConstraintsLike: TypeAlias = ConstraintLike | Sequence[ConstraintLike]
"""One constraint, or a list of them."""

Options: TypeAlias = Mapping[str, Any]
"""A method's options and the limits of a solve, such as `{"lr": 0.1, "maxiter": 500}`."""

MethodLike: TypeAlias = str | SupportsMethod
"""The name of a method, such as `"bfgs"`, or a method object."""

MethodSpec: TypeAlias = MethodLike | tuple[MethodLike, Options]
"""A method, alone or in a pair with its own options."""

MethodSpecs: TypeAlias = MethodSpec | Sequence[MethodSpec] | Mapping[str, MethodSpec]
"""The methods to compare: one, a list, or a dict by label."""

Callback: TypeAlias = Callable[..., object]
"""A function that is called after each iteration or epoch."""

MapLike: TypeAlias = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]
"""A function like `map(fun, items)`, such as an executor's, which keeps the order of the items."""

WorkersLike: TypeAlias = int | MapLike
"""A number of processes, -1 for one on each core, or a map that makes calls side by side."""

Seed: TypeAlias = int | None
"""The seed of the random numbers. None draws a new one."""

SeedLike: TypeAlias = Seed | np.random.Generator
"""A seed, or a generator to draw from."""
