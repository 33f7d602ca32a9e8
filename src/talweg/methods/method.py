"""The base class of the optimisation methods."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

import talweg
from talweg.errors import DomainError
from talweg.methods.options import check_options
from talweg.native.kernel import Floats
from talweg.storage import reduce_to_arguments
from talweg.types import Args, FunctionLike, PointLike

if TYPE_CHECKING:
    from scipy.optimize import OptimizeResult
    from scipy.sparse.linalg import LinearOperator

_SCIPY_ARGUMENTS = ("jac", "hess", "hessp", "bounds", "constraints", "callback")


@dataclass(frozen=True, repr=False)
class Method:
    """The base class of all methods: an algorithm with its options.

    The options are the dataclass fields of a subclass. A method is immutable and holds no state of
    a run, so it may serve many runs at once. It can be passed as `method` to Talweg's functions and
    to `scipy.optimize.minimize`.

    Attributes
    ----------
    name : str
        The name by which `method` selects it.
    options : dict
        The value of each option.

    Examples
    --------
    >>> import talweg as tw
    >>> method = tw.LBFGS(memory=5)
    >>> method.name, method.options
    ('l-bfgs', {'c1': 0.0001, 'c2': 0.9, 'memory': 5})
    """

    name: ClassVar[str]
    aliases: ClassVar[tuple[str, ...]] = ()
    """Other names for the same algorithm, in lower case."""
    rule: ClassVar[str] = ""
    """The update equation, or a short description of one iteration."""
    cost: ClassVar[str] = ""
    """The evaluations and arithmetic of one step."""
    uses_gradient: ClassVar[bool] = True
    """If not, no gradient is asked for, and the method itself applies `xtol` and `ftol`."""
    limits_steps: ClassVar[bool] = False
    """Whether it can keep each step within SciPy's `max_trust_radius` or `stepmx`."""
    stopping: ClassVar[Mapping[str, float]] = {}
    """The tolerances that hold when a user chooses the method and does not give them."""
    memory_version: ClassVar[int] = 1
    """Increase it when the layout of `run`'s memory changes: pickled runs then restart at x."""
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
        """How many floats a run needs, for each number of variables met so far."""
        return {}

    def check_size(self, n: int) -> None:
        """Raise a `ValueError` if the method cannot handle a problem of this size.

        Parameters
        ----------
        n : int
            The number of variables.
        """

    def require_at_most(self, limit: int, n: int) -> None:
        """Raise a `ValueError` if a method that keeps an n × n matrix has too many variables.

        Parameters
        ----------
        limit, n : int
            The largest number of variables allowed, and the actual one.
        """
        if n > limit:
            raise ValueError(
                f"The method {self.name} keeps an n × n matrix, and takes at most {limit:,} "
                f"variables, not {n:,}. For more, use l-bfgs."
            )

    def shared_task(self) -> int:
        """Return the address of the task that `run` gives the thread pool for a large n, or 0."""
        return 0

    def inverse_hessian(self, state: Floats, n: int) -> "Floats | LinearOperator | None":
        """Return the method's approximation of the inverse Hessian.

        Parameters
        ----------
        state : ndarray
            The memory that the method has reserved in a run.
        n : int
            The number of variables.

        Returns
        -------
        ndarray, LinearOperator or None
            None if the method keeps no approximation.
        """
        return None

    def largest_safe_rate(self, curvature: float) -> float | None:
        """Return the stability limit of the learning rate on a quadratic.

        Parameters
        ----------
        curvature : float
            The largest eigenvalue of the Hessian.

        Returns
        -------
        float or None
            The `lr` above which the iterates diverge, or None if there is no such limit.
        """
        return None

    def __call__(
        self, fun: FunctionLike, x0: PointLike, args: Args = (), **keywords: Any
    ) -> "OptimizeResult":
        """Minimise `fun` on behalf of `scipy.optimize.minimize(..., method=self)`.

        Parameters
        ----------
        fun, x0, args
            As for `talweg.minimize`.
        **keywords
            SciPy's other arguments, mixed with the options.

        Returns
        -------
        scipy.optimize.OptimizeResult
            The fields of the `Result` that are not None. A start at which `fun` is not finite
            gives a failure, not an error, since a global search must go on from there.
        """
        from scipy.optimize import OptimizeResult

        arguments = {name: keywords.pop(name) for name in _SCIPY_ARGUMENTS if name in keywords}
        try:
            result = talweg.minimize(fun, x0, args, self, options=keywords, **arguments)
        except DomainError as error:
            if not callable(fun):
                raise
            x = np.array(x0, float)
            value = np.asarray(fun(x.copy(), *(args if isinstance(args, tuple) else (args,))))
            outcome = {"success": False, "status": 3, "verdict": "undefined", "message": str(error)}
            counts = {"nit": 0, "nfev": 2, "njev": 0, "nhev": 0}
            return OptimizeResult(x=x, fun=value.item(), jac=x * np.nan, **outcome, **counts)
        return OptimizeResult({name: item for name, item in result.items() if item is not None})

    def lower(self) -> str:
        """Return SciPy's name for any callable method. `shgo` asks, as if this were a string.

        Returns
        -------
        str
            "_custom", for which `shgo` passes on its bounds, constraints and derivatives.
        """
        return "_custom"

    __reduce_ex__ = reduce_to_arguments

    def __getstate__(self) -> dict[str, Any]:
        return self.options  # What is cached may hold addresses.

    def __repr__(self) -> str:
        defaults = self.defaults()
        changed = (f"{k}={v!r}" for k, v in self.options.items() if v != defaults[k])
        return f"{type(self).__name__}({', '.join(changed)})"
