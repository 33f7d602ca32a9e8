"""The interior-point method as users name it."""

from dataclasses import dataclass

import numpy as np

from talweg.methods.constrained.interior.iteration import run
from talweg.methods.method import Method
from talweg.methods.search import iterate_length


@dataclass(frozen=True, repr=False)
class InteriorPoint(Method):
    """A primal-dual interior-point method, for many variables, constraints or kinks.

    It takes Newton steps with exact sparse Hessians on a sequence of barrier problems, in which
    each inequality has a slack s, and μ falls to zero::

        minimise f(x) - μ Σ log(s)  subject to  c(x) - s = 0

    A filter line search, an inertia correction and a restoration phase make it converge from far
    away. The start need not be feasible. There are no options, and tolerances have no effect.

    References
    ----------
    A. Wächter and L. T. Biegler, "On the implementation of an interior-point filter line-search
    algorithm for large-scale nonlinear programming", Mathematical Programming 106 (2006).

    Examples
    --------
    >>> import talweg as tw
    >>> disc = "x^2 + y^2 <= 2"
    >>> result = tw.minimize("x + y", [0, 0], method=tw.InteriorPoint(), constraints=disc)
    >>> result.x.round(6), result.multipliers.round(6)
    (array([-1., -1.]), array([0.5]))
    """

    name = "interior-point"
    rule = "a Newton step on the KKT conditions of a barrier problem"
    cost = "one sparse Jacobian, Hessian and factorisation"
    run = staticmethod(run)

    def check_size(self, n: int) -> None:
        # A run asks this of any method that is not bound by `on`.
        raise ValueError("The method interior-point is for minimize, maximize and Problem.")

    def on(self, state: int, n: int) -> "InteriorPoint":
        """Return a copy of this method that is bound to the state of one run.

        Parameters
        ----------
        state : int
            The address of the record that a `Workspace` has prepared.
        n : int
            The number of the user's variables.
        """
        method = object.__new__(InteriorPoint)
        vars(method).update(packed=np.array([float(state)]), memory_sizes={n: iterate_length(n)})
        return method
