"""NIST's 27 reference problems for nonlinear regression, from the folder in TALWEG_NIST."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy import arctan, cos, exp, pi, sin

FOLDER = os.environ.get("TALWEG_NIST")
MISSING = "Set TALWEG_NIST to a folder with the .dat files of NIST's nonlinear regression problems."


def _chwirut(x, a, b, c):
    return exp(-a * x) / (b + c * x)


def _cubics(x, a, b, c, d, e, f, g):
    return (a + b * x + c * x**2 + d * x**3) / (1 + e * x + f * x**2 + g * x**3)


def _enso(x, a, b, c, p, d, e, q, f, g):
    w = 2 * pi * x
    yearly = a + b * cos(w / 12) + c * sin(w / 12)
    return yearly + d * cos(w / p) + e * sin(w / p) + f * cos(w / q) + g * sin(w / q)


def _gauss(x, a, k, b, m, s, c, n, t):
    return a * exp(-k * x) + b * exp(-((x - m) ** 2) / s**2) + c * exp(-((x - n) ** 2) / t**2)


def _lanczos(x, a, k, b, m, c, n):
    return a * exp(-k * x) + b * exp(-m * x) + c * exp(-n * x)


def _rise(x, a, k):
    return a * (1 - exp(-k * x))


MODELS = {
    "Bennett5": lambda x, a, b, c: a * (b + x) ** (-1 / c),
    **dict.fromkeys(["BoxBOD", "Misra1a"], _rise),
    **dict.fromkeys(["Chwirut1", "Chwirut2"], _chwirut),
    "DanWood": lambda x, a, b: a * x**b,
    "ENSO": _enso,
    "Eckerle4": lambda x, a, s, m: a / s * exp(-0.5 * ((x - m) / s) ** 2),
    **dict.fromkeys(["Gauss1", "Gauss2", "Gauss3"], _gauss),
    **dict.fromkeys(["Hahn1", "Thurber"], _cubics),
    "Kirby2": lambda x, a, b, c, d, e: (a + b * x + c * x**2) / (1 + d * x + e * x**2),
    **dict.fromkeys(["Lanczos1", "Lanczos2", "Lanczos3"], _lanczos),
    "MGH09": lambda x, a, b, c, d: a * (x**2 + x * b) / (x**2 + x * c + d),
    "MGH10": lambda x, a, b, c: a * exp(b / (x + c)),
    "MGH17": lambda x, a, b, c, k, m: a + b * exp(-x * k) + c * exp(-x * m),
    "Misra1b": lambda x, a, b: a * (1 - (1 + b * x / 2) ** -2),
    "Misra1c": lambda x, a, b: a * (1 - (1 + 2 * b * x) ** -0.5),
    "Misra1d": lambda x, a, b: a * b * x / (1 + b * x),
    "Nelson": lambda x, a, b, c: a - b * x[0] * exp(-c * x[1]),
    "Rat42": lambda x, a, b, c: a / (1 + exp(b - c * x)),
    "Rat43": lambda x, a, b, c, d: a / (1 + exp(b - c * x)) ** (1 / d),
    "Roszman1": lambda x, a, b, c, d: a - b * x - arctan(c / (x - d)) / pi,
}


class Case(NamedTuple):
    name: str
    model: Callable[..., Any]
    x: np.ndarray
    y: np.ndarray
    start: np.ndarray
    certified: np.ndarray
    errors: np.ndarray


def load() -> list[Case]:
    """Return each problem twice: from its far start, and from its near one."""
    cases = []
    for name, model in MODELS.items():
        text = Path(str(FOLDER), f"{name}.dat").read_text("ascii")
        far, near, *answer = np.loadtxt(re.findall(r"(?m)^ *b\d+ *=(.+)$", text)).T.copy()
        y, *x = np.loadtxt(re.split(r"(?m)^Data: +y +x.*$", text)[1].splitlines()).T.copy()
        data = (np.array(x), np.log(y)) if name == "Nelson" else (x[0], y)
        cases += [Case(name, model, *data, start, *answer) for start in (far, near)]
    return cases


def digits(estimate: np.ndarray, certified: np.ndarray) -> float:
    """Return the correct digits of the worst entry. NIST certifies 11."""
    error = np.max(np.abs(estimate / certified - 1))
    return float(-np.log10(max(error, 1e-11))) if error < 1 else 0.0
