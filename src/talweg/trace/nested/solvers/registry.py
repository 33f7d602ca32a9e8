"""Finds the substitute for a function of SciPy, if it is a solver that has one."""

from collections.abc import Callable
from typing import Any


def substitute_for(module: str, name: str) -> Callable[..., Any] | None:
    package = ".".join(module.split(".")[:2])
    if package not in ("scipy.integrate", "scipy.optimize"):
        return None
    from talweg.trace.nested.solvers import base, fixed_quadrature, integrals, odes, roots  # noqa: F401

    return base.SUBSTITUTES.get((package, name))
