"""The functions and constants that a formula may name."""

import math
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from talweg.graph import scipy_ufuncs

CONSTANTS = {"pi": math.pi, "Pi": math.pi, "PI": math.pi, "π": math.pi, "e": math.e}


def _sec(x: Any) -> Any:
    return 1 / np.cos(x)


def _csc(x: Any) -> Any:
    return 1 / np.sin(x)


def _cot(x: Any) -> Any:
    return 1 / np.tan(x)


def _sech(x: Any) -> Any:
    return 1 / np.cosh(x)


def _coth(x: Any) -> Any:
    return 1 / np.tanh(x)


def _relu(x: Any) -> Any:
    return np.maximum(x, 0.0)


def _softplus(x: Any) -> Any:
    return np.logaddexp(x, 0.0)


def _clip(x: Any, low: Any, high: Any) -> Any:
    return np.minimum(np.maximum(x, low), high)


def _complex(real: Any, imag: Any) -> Any:
    return real + 1j * imag


def log_to_base(x: Any, base: Any) -> Any:
    return np.log(x) / np.log(base)


# Spellings, the number of arguments, and the function or its name in scipy.special, which is slow
# to import.
_TABLE: list[tuple[str, int, Callable[..., Any] | str]] = [
    ("sqrt", 1, np.sqrt),
    ("cbrt", 1, np.cbrt),
    ("square", 1, np.square),
    ("pow power", 2, np.power),
    ("hypot", 2, np.hypot),
    ("exp", 1, np.exp),
    ("exp2", 1, np.exp2),
    ("expm1", 1, np.expm1),
    ("ln log", 1, np.log),
    ("log2", 1, np.log2),
    ("log10", 1, np.log10),
    ("log1p", 1, np.log1p),
    ("logaddexp", 2, np.logaddexp),
    ("sin", 1, np.sin),
    ("cos", 1, np.cos),
    ("tan", 1, np.tan),
    ("sec", 1, _sec),
    ("csc", 1, _csc),
    ("cot", 1, _cot),
    ("asin arcsin", 1, np.arcsin),
    ("acos arccos", 1, np.arccos),
    ("atan arctan", 1, np.arctan),
    ("atan2 arctan2", 2, np.arctan2),
    ("sinh", 1, np.sinh),
    ("cosh", 1, np.cosh),
    ("tanh", 1, np.tanh),
    ("sech", 1, _sech),
    ("coth", 1, _coth),
    ("asinh arcsinh", 1, np.arcsinh),
    ("acosh arccosh", 1, np.arccosh),
    ("atanh arctanh", 1, np.arctanh),
    ("abs fabs", 1, np.abs),
    ("sign sgn", 1, np.sign),
    ("floor", 1, np.floor),
    ("ceil", 1, np.ceil),
    ("round", 1, np.rint),
    ("mod", 2, np.mod),
    ("min minimum", 2, np.minimum),
    ("max maximum", 2, np.maximum),
    ("clip", 3, _clip),
    ("relu", 1, _relu),
    ("softplus", 1, _softplus),
    ("sigmoid expit", 1, "expit"),
    ("logit", 1, "logit"),
    ("erf", 1, "erf"),
    ("erfc", 1, "erfc"),
    ("gamma Γ", 1, "gamma"),
    ("lgamma gammaln", 1, "gammaln"),
    ("digamma", 1, "digamma"),
]
FUNCTIONS = {name: (arity, function) for names, arity, function in _TABLE for name in names.split()}

UNRESERVED: dict[str, tuple[int, Callable[..., Any] | str]] = {
    "gaussian": (4, "talweg.peaks.gaussian"),
    "lorentzian": (4, "talweg.peaks.lorentzian"),
    "voigt": (5, "talweg.peaks.voigt"),
    "pseudo_voigt": (5, "talweg.peaks.pseudo_voigt"),
    "pvoigt": (5, "talweg.peaks.pseudo_voigt"),
    "complex": (2, _complex),
    "real": (1, np.real),
    "imag": (1, np.imag),
    "conj": (1, np.conjugate),
    "angle": (1, np.angle),
}
"""Functions whose names are also natural for variables, which they remain unless only called."""

# These take two arguments or any greater number.
ASSOCIATIVE = (np.minimum, np.maximum, np.hypot, np.logaddexp)


def look_up(name: str) -> tuple[int, Callable[..., Any]]:
    """Return the number of arguments of the function called `name`, and the function."""
    arity, function = FUNCTIONS.get(name) or UNRESERVED[name]
    if isinstance(function, str):
        module, _, attribute = function.rpartition(".")
        return arity, getattr(import_module(module) if module else scipy_ufuncs, attribute)
    return arity, function
