"""SciPy's bounds and tuning arguments for least squares, in Talweg's terms."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from talweg.errors import unknown_name
from talweg.methods.least_squares.gauss_newton import GaussNewton
from talweg.methods.options import NOT_NEGATIVE
from talweg.problem.bounds import Box, ambiguous, as_pairs, read_bounds
from talweg.problem.parameters import Layout
from talweg.solve.settings import Settings, read_settings
from talweg.solve.sizes import SQUARES

UNBOUNDED = (-np.inf, np.inf)

_METHODS = ("trf", "dogbox", "lm")
_WITHOUT_EFFECT = """
    diag diff_step epsfcn factor jac_sparsity tr_options tr_solver workers x_scale
""".split()
_OURS = ("maxiter", "maxfev", "maxtime", "record", "progress", "trace")
_KNOWN = (*_OURS, "max_nfev", "verbose", "ftol", "xtol", "gtol", *_WITHOUT_EFFECT)


class FitSettings(NamedTuple):
    settings: Settings
    method: GaussNewton


_DEFAULT = FitSettings(read_settings(None, None, None), SQUARES)


def read_fit_settings(method: str | None, options: Mapping[str, Any] | None) -> FitSettings:
    """Return how to search. SciPy's three methods all stand for ours."""
    if method is not None and str(method).lower() not in _METHODS:
        raise unknown_name("method", method, _METHODS)
    if not options:
        return _DEFAULT
    for name in options:
        if name not in _KNOWN:
            raise unknown_name("option", name, _KNOWN)
    given = {name: value for name, value in options.items() if value is not None}
    ours = {name: given[name] for name in _OURS if name in given}
    if "max_nfev" in given:
        ours["maxfev"] = given["max_nfev"]
    elif ours.get("maxfev") == 0:  # MINPACK's way to ask for the default.
        del ours["maxfev"]
    settings = read_settings(None, None, ours)
    if given.keys().isdisjoint(("ftol", "xtol", "gtol")):
        return FitSettings(settings, SQUARES)
    ftol, xtol, gtol = (NOT_NEGATIVE.check(n, given.get(n, 0.0)) for n in ("ftol", "xtol", "gtol"))
    return FitSettings(settings, GaussNewton(fall=max(ftol, gtol**2), stride=xtol))


def read_lower_upper(bounds: Any, layout: Layout, names: tuple[str, ...] = ()) -> Box | None:
    """Return the box for `(lower, upper)`, SciPy's `Bounds`, or `(low, high)` pairs by name."""
    if bounds is UNBOUNDED or bounds is None:
        return None
    if not isinstance(bounds, Mapping) and not hasattr(bounds, "lb"):
        if not isinstance(bounds, tuple | list | np.ndarray) or len(bounds) != 2:
            raise ValueError(
                "bounds must be (lower, upper), each a number or one for each parameter, "
                f"or a dict of (low, high) pairs by name, not {bounds!r:.80}."
            )
        refuse_pairs(bounds, layout.size)
        bounds = SimpleNamespace(lb=bounds[0], ub=bounds[1])
    return read_bounds(bounds, layout, names)


def refuse_pairs(bounds: Any, n: int) -> None:
    """Raise an error if `(lower, upper)` would fix one of two parameters, but looks like pairs.

    `[(0, 5), (0, 9)]` is how `minimize` bounds two variables, and SciPy's fits refuse it too.
    """
    if n != 2 or not all(type(side) in (tuple, type(bounds)) for side in bounds):
        return
    pairs = None if isinstance(bounds, np.ndarray) else as_pairs(bounds)
    if pairs is not None and pairs.shape == (2, 2) and (pairs[:, 0] < pairs[:, 1]).all():
        if (np.isfinite(pairs[0]) & (pairs[0] == pairs[1])).any():
            raise ambiguous("bounds", "a dict of them by name")
