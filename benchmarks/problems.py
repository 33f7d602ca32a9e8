"""Standard unconstrained problems, as plain NumPy functions.

Most are from Moré, Garbow and Hillstrom, "Testing unconstrained optimization software" (1981),
with the starting points given there. `least` is the value at the minimum that the start leads to.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from talweg.native.kernel import Floats

Fun = Callable[[Floats], Any]


class Standard(NamedTuple):
    name: str
    fun: Fun
    x0: Floats
    least: float


PROBLEMS: list[Standard] = []


def standard(x0: Any, least: float = 0.0) -> Callable[[Fun], Fun]:
    """Add the decorated function to `PROBLEMS`."""

    def add(fun: Fun) -> Fun:
        PROBLEMS.append(Standard(fun.__name__, fun, np.array(x0, dtype=float), least))
        return fun

    return add


@standard([-1.2, 1])
def rosenbrock(x: Floats) -> Any:
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


@standard([0.5, -2], least=48.98425367924)
def freudenstein_roth(x: Floats) -> Any:
    a, b = x
    return (a - 13 + ((5 - b) * b - 2) * b) ** 2 + (a - 29 + ((b + 1) * b - 14) * b) ** 2


@standard([0, 1])
def powell_badly_scaled(x: Floats) -> Any:
    return (1e4 * x[0] * x[1] - 1) ** 2 + (np.exp(-x[0]) + np.exp(-x[1]) - 1.0001) ** 2


@standard([1, 1])
def brown_badly_scaled(x: Floats) -> Any:
    return (x[0] - 1e6) ** 2 + (x[1] - 2e-6) ** 2 + (x[0] * x[1] - 2) ** 2


@standard([1, 1])
def beale(x: Floats) -> Any:
    a, b = x
    return (1.5 - a + a * b) ** 2 + (2.25 - a + a * b**2) ** 2 + (2.625 - a + a * b**3) ** 2


@standard([0.3, 0.4], least=124.36218235561)
def jennrich_sampson(x: Floats) -> Any:
    i = np.arange(1, 11)
    return np.sum((2 + 2 * i - np.exp(i * x[0]) - np.exp(i * x[1])) ** 2)


@standard([-1, 0, 0])
def helical_valley(x: Floats) -> Any:
    turn = np.arctan2(x[1] - x[0], x[0] + x[1]) / (2 * np.pi) + 1 / 8
    return 100 * ((x[2] - 10 * turn) ** 2 + (np.hypot(x[0], x[1]) - 1) ** 2) + x[2] ** 2


@standard([1, 1, 1], least=8.21487730658e-3)
def bard(x: Floats) -> Any:
    y = np.array([14, 18, 22, 25, 29, 32, 35, 39, 37, 58, 73, 96, 134, 210, 439]) / 100
    u = np.arange(1, 16)
    return np.sum((y - x[0] - u / ((16 - u) * x[1] + np.minimum(u, 16 - u) * x[2])) ** 2)


@standard([0.4, 1, 0], least=1.12793276962e-8)
def gaussian(x: Floats) -> Any:
    half = np.array([9, 44, 175, 540, 1295, 2420, 3521, 3989]) / 1e4
    y, t = np.concatenate([half, half[-2::-1]]), (8 - np.arange(1, 16)) / 2
    return np.sum((x[0] * np.exp(-x[1] * (t - x[2]) ** 2 / 2) - y) ** 2)


@standard([0, 10, 20])
def box(x: Floats) -> Any:
    t = np.arange(1, 11) / 10
    model = np.exp(-t * x[0]) - np.exp(-t * x[1])
    return np.sum((model - x[2] * (np.exp(-t) - np.exp(-10 * t))) ** 2)


@standard([3, -1, 0, 1])
def powell_singular(x: Floats) -> Any:
    a, b, c, d = x
    return (a + 10 * b) ** 2 + 5 * (c - d) ** 2 + (b - 2 * c) ** 4 + 10 * (a - d) ** 4


@standard([-3, -1, -3, -1])
def wood(x: Floats) -> Any:
    a, b, c, d = x
    valleys = 100 * (b - a**2) ** 2 + (1 - a) ** 2 + 90 * (d - c**2) ** 2 + (1 - c) ** 2
    return valleys + 10 * (b + d - 2) ** 2 + (b - d) ** 2 / 10


@standard([0.25, 0.39, 0.415, 0.39], least=3.07505603849e-4)
def kowalik_osborne(x: Floats) -> Any:
    y = np.array([1957, 1947, 1735, 1600, 844, 627, 456, 342, 323, 235, 246]) / 1e4
    u = np.array([4, 2, 1, 0.5, 0.25, 0.167, 0.125, 0.1, 0.0833, 0.0714, 0.0625])
    return np.sum((y - x[0] * (u**2 + u * x[1]) / (u**2 + u * x[2] + x[3])) ** 2)


@standard([25, 5, -5, -1], least=85822.2016263563)
def brown_dennis(x: Floats) -> Any:
    t = np.arange(1, 21) / 5
    first, second = x[0] + t * x[1] - np.exp(t), x[2] + x[3] * np.sin(t) - np.cos(t)
    return np.sum((first**2 + second**2) ** 2)


@standard(np.zeros(6), least=2.28767005355e-3)
def watson(x: Floats) -> Any:
    n = len(x)
    powers = (np.arange(1, 30)[:, None] / 29) ** np.arange(n)
    residuals = powers[:, :-1] @ (np.arange(1, n) * x[1:]) - (powers @ x) ** 2 - 1
    return np.sum(residuals**2) + x[0] ** 2 + (x[1] - x[0] ** 2 - 1) ** 2


@standard(np.tile([-1.2, 1], 5))
def extended_rosenbrock(x: Floats) -> Any:
    return np.sum(100 * (x[1::2] - x[::2] ** 2) ** 2 + (1 - x[::2]) ** 2)


@standard(np.zeros(10))
def chained_rosenbrock(x: Floats) -> Any:
    return rosenbrock(x)


@standard(np.arange(1, 5), least=2.24997750090e-5)
def penalty(x: Floats) -> Any:
    return 1e-5 * np.sum((x - 1) ** 2) + (np.sum(x**2) - 0.25) ** 2


@standard(1 - np.arange(1, 9) / 8)
def variably_dimensioned(x: Floats) -> Any:
    moment = np.sum(np.arange(1, len(x) + 1) * (x - 1))
    return np.sum((x - 1) ** 2) + moment**2 + moment**4


@standard(np.full(10, 0.1), least=2.79505612188e-5)
def trigonometric(x: Floats) -> Any:
    i = np.arange(1, len(x) + 1)
    return np.sum((len(x) - np.sum(np.cos(x)) + i * (1 - np.cos(x)) - np.sin(x)) ** 2)


@standard(np.full(7, 0.5))
def brown_almost_linear(x: Floats) -> Any:
    return np.sum((x[:-1] + np.sum(x) - len(x) - 1) ** 2) + (np.prod(x) - 1) ** 2


@standard(np.arange(1, 9) / 9 * (np.arange(1, 9) / 9 - 1))
def boundary_value(x: Floats) -> Any:
    h, padded = 1 / (len(x) + 1), np.concatenate([[0.0], x, [0.0]])
    source = h**2 * (x + h * np.arange(1, len(x) + 1) + 1) ** 3 / 2
    return np.sum((2 * x - padded[:-2] - padded[2:] + source) ** 2)


@standard(np.full(10, -1))
def broyden_tridiagonal(x: Floats) -> Any:
    padded = np.concatenate([[0.0], x, [0.0]])
    return np.sum(((3 - 2 * x) * x - padded[:-2] - 2 * padded[2:] + 1) ** 2)


@standard([0, 0])
def himmelblau(x: Floats) -> Any:
    return (x[0] ** 2 + x[1] - 11) ** 2 + (x[0] + x[1] ** 2 - 7) ** 2


@standard(np.zeros(8), least=-112.0)
def trid(x: Floats) -> Any:
    return np.sum((x - 1) ** 2) - np.sum(x[1:] * x[:-1])


@standard(np.ones(6))
def zakharov(x: Floats) -> Any:
    moment = np.sum(np.arange(1, len(x) + 1) * x) / 2
    return np.sum(x**2) + moment**2 + moment**4
