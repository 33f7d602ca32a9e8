"""Translates SciPy's bounds and options for least squares."""

from collections.abc import Mapping
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from talweg.errors import unknown_name
from talweg.methods.least_squares.gauss_newton import GaussNewton
from talweg.methods.options import FLAG, NOT_NEGATIVE
from talweg.problem.bounds import Box, ambiguous, as_pairs, read_bounds
from talweg.problem.difference_steps import read_steps
from talweg.problem.parameters import Layout
from talweg.solve.settings import SYNONYMS, Settings, read_settings
from talweg.solve.sizes import SQUARES

UNBOUNDED = (-np.inf, np.inf)

_METHODS = ("trf", "dogbox", "lm")
_TR_SOLVERS = ("exact", "lsmr")
_WITHOUT_EFFECT = """
    diag factor jac_sparsity tr_options tr_solver x_scale
""".split()
_OURS = ("maxiter", "maxfev", "maxtime", "record", "progress", "trace", "eps", "workers", "average")
_THEIRS = ("max_nfev", "diff_step", "epsfcn", "verbose", "ftol", "xtol", "gtol")
_KNOWN = (*_OURS, "disp", *_THEIRS, *_WITHOUT_EFFECT)
_SYNONYMS = {theirs: ours for theirs, ours in SYNONYMS.items() if ours in _OURS}


class FitSettings(NamedTuple):
    common: Settings
    """Those that all solves have."""
    method: GaussNewton
    disp: bool = False
    """Whether to print the fit. `common.disp` would print the underlying `Result` instead."""


_DEFAULT = FitSettings(read_settings(None, None, None), SQUARES)


def read_fit_settings(method: str | None, options: Mapping[str, Any] | None) -> FitSettings:
    """Return the settings. SciPy's three methods all stand for Levenberg-Marquardt."""
    if method is not None and str(method).lower() not in _METHODS:
        raise unknown_name("method", method, _METHODS)
    if options is None:
        return _DEFAULT
    given = read_options(options)
    for name in given:
        if name not in _KNOWN:
            raise unknown_name("option", name, _KNOWN)
    given = {name: value for name, value in given.items() if value is not None}
    if not given:
        return _DEFAULT
    if given.get("tr_solver", "exact") not in _TR_SOLVERS:
        raise unknown_name("tr_solver", given["tr_solver"], _TR_SOLVERS)
    ours = {name: given[name] for name in _OURS if name in given}
    if "max_nfev" in given:
        ours["maxfev"] = given["max_nfev"]
    elif ours.get("maxfev") == 0:  # MINPACK's way to ask for the default.
        del ours["maxfev"]
    settings, disp = read_settings(None, None, ours), FLAG.check("disp", given.get("disp", False))
    # MINPACK's `epsfcn` is the relative error of the values, and its root the step.
    root = NOT_NEGATIVE.check("epsfcn", given.get("epsfcn", 0.0)) ** 0.5
    steps = read_steps("diff_step", given.get("diff_step", root or None), is_relative=True)
    # SciPy's `curve_fit` hands `maxfev` to MINPACK, which counts all calls, or else renames it.
    are_free = "max_nfev" in given or str(method).lower() in ("trf", "dogbox")
    settings = replace(settings, steps=steps or settings.steps, differences_are_free=are_free)
    if given.keys().isdisjoint(("ftol", "xtol", "gtol")):
        return FitSettings(settings, SQUARES, disp)
    ftol, xtol, gtol = (NOT_NEGATIVE.check(n, given.get(n, 0.0)) for n in ("ftol", "xtol", "gtol"))
    return FitSettings(settings, GaussNewton(fall=max(ftol, gtol**2), stride=xtol), disp)


def read_options(options: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return the options under our own names, from any spelling that `minimize` takes."""
    if options is None:
        return {}
    if type(options) is not dict and not isinstance(options, Mapping):
        raise TypeError(f"options must be a dict, not {options!r:.80}.")
    return {_SYNONYMS.get(key := str(name).lower(), key): options[name] for name in options}


def read_lower_upper(bounds: Any, layout: Layout) -> Box | None:
    """Return the box of `least_squares`, whose variables may have any structure."""
    if bounds is UNBOUNDED or bounds is None:
        return None
    if not isinstance(bounds, Mapping):
        lower, upper = split_sides(bounds, layout.size)
        bounds = SimpleNamespace(lb=lower, ub=upper)
    return read_bounds(bounds, layout)


def split_sides(bounds: Any, n: int) -> tuple[Any, Any]:
    """Return the two sides of `(lower, upper)` or of SciPy's `Bounds`, for n variables."""
    if hasattr(bounds, "lb"):
        return bounds.lb, bounds.ub
    if not isinstance(bounds, tuple | list | np.ndarray) or len(bounds) != 2:
        raise ValueError(
            "bounds must be (lower, upper), each a number or one for each parameter, "
            f"or a dict of (low, high) pairs by name, not {bounds!r:.80}."
        )
    # `[(0, 5), (0, 9)]` would fix a parameter, but is how `minimize` bounds two variables.
    # SciPy's fits refuse it too.
    is_nested = n == 2 and all(type(side) in (tuple, type(bounds)) for side in bounds)
    pairs = as_pairs(bounds) if is_nested and not isinstance(bounds, np.ndarray) else None
    if pairs is not None and pairs.shape == (2, 2) and (pairs[:, 0] < pairs[:, 1]).all():
        if (np.isfinite(pairs[0]) & (pairs[0] == pairs[1])).any():
            raise ambiguous("bounds", "a dict of them by name")
    return bounds[0], bounds[1]
