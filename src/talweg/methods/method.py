"""What Python knows of a method."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

import talweg
from talweg.methods.options import check_options
from talweg.native.kernel import Floats

_SCIPY_ARGUMENTS = ("jac", "hess", "hessp", "bounds", "constraints", "callback")


@dataclass(frozen=True, repr=False)
class Method:
    """An algorithm with its options, which are the fields of a subclass.

    A method is a value: it holds no state of a search, and may serve many at once.
    """

    name: ClassVar[str]
    aliases: ClassVar[tuple[str, ...]] = ()
    """Other names for the same algorithm, in lower case."""
    rule: ClassVar[str] = ""
    """One step, as a short formula or phrase."""
    cost: ClassVar[str] = ""
    """The evaluations and arithmetic of one step."""
    uses_gradient: ClassVar[bool] = True
    """If not, no gradient is asked for, and the method itself applies `xtol` and `ftol`."""
    stopping: ClassVar[Mapping[str, float]] = {}
    """The tolerances that hold when a user chooses the method and does not give them."""
    memory_version: ClassVar[int] = 1
    """Raise it when `run` lays out its memory anew, so that pickled runs restart from their x."""
    run: ClassVar[Callable[..., int]]
    """The kernel `run(objective, progress, memory, n, options)`, which calls `drive`."""

    def __post_init__(self) -> None:
        check_options(self)

    @classmethod
    def summary(cls) -> str:
        """Return what the method is, in one line."""
        return (cls.__doc__ or "").partition("\n")[0]

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        """Return the default of each option, with the method's own before those it inherits."""
        ordered = sorted(fields(cls), key=lambda declared: declared.kw_only is True)
        return {declared.name: declared.default for declared in ordered}

    @property
    def options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.defaults()}

    @cached_property
    def packed(self) -> Floats:
        """The options as `run` takes them."""
        return np.array(self.numbers(), dtype=np.float64)

    def numbers(self) -> list[float]:
        """Return the options as numbers, in the order in which `run` reads them."""
        return list(self.options.values())

    @cached_property
    def memory_sizes(self) -> dict[int, int]:
        """How many floats a search needs, for the numbers of variables met so far."""
        return {}

    def check_size(self, n: int) -> None:
        """Raise an error if the method cannot search over n variables."""

    def require_at_most(self, limit: int, n: int) -> None:
        if n > limit:
            raise ValueError(
                f"The method {self.name} keeps an n × n matrix, and takes at most {limit:,} "
                f"variables, not {n:,}. For more, use l-bfgs."
            )

    def shared_task(self) -> int:
        """Return the address of what `run` shares among threads on a wide problem, or 0."""
        return 0

    def inverse_hessian(self, state: Floats, n: int) -> Any:
        """Return the method's estimate, from the memory that it reserved, if it keeps one."""
        return None

    def largest_safe_rate(self, curvature: float) -> float | None:
        """Return the `lr` above which the method diverges at this curvature, if there is one."""
        return None

    def __call__(self, fun: Callable[..., Any], x0: Any, args: Any = (), **keywords: Any) -> Any:
        """Minimise `fun` on behalf of `scipy.optimize.minimize(..., method=self)`."""
        from scipy.optimize import OptimizeResult

        # SciPy mixes its arguments in with the options. The call goes in by the public function.
        arguments = {name: keywords.pop(name) for name in _SCIPY_ARGUMENTS if name in keywords}
        result = talweg.minimize(fun, x0, args, self, options=keywords, **arguments)
        return OptimizeResult({name: item for name, item in result.items() if item is not None})

    def __getstate__(self) -> dict[str, Any]:
        return self.options  # What is cached may hold addresses.

    def __repr__(self) -> str:
        defaults = self.defaults()
        changed = (f"{k}={v!r}" for k, v in self.options.items() if v != defaults[k])
        return f"{type(self).__name__}({', '.join(changed)})"
