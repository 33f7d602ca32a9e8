"""Standard multimodal test functions, each with its bounds and its global minimum."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Rugged(NamedTuple):
    name: str
    fun: Callable[[np.ndarray], Any]
    box: list[tuple[float, float]]
    lowest: float

    def is_solved_by(self, value: float) -> bool:
        return value <= self.lowest + 1e-4 * max(1.0, abs(self.lowest))


def rastrigin(x: np.ndarray) -> Any:
    return np.sum(x**2 + 10 - 10 * np.cos(2 * np.pi * x))


def ackley(x: np.ndarray) -> Any:
    ripples = np.exp(np.mean(np.cos(2 * np.pi * x)))
    return 20 + np.e - 20 * np.exp(-0.2 * np.sqrt(np.mean(x**2))) - ripples


def griewank(x: np.ndarray) -> Any:
    return 1 + np.sum(x**2) / 4000 - np.prod(np.cos(x / np.sqrt(np.arange(1, len(x) + 1))))


def schwefel(x: np.ndarray) -> Any:
    return 418.9828872724338 * len(x) - np.sum(x * np.sin(np.sqrt(np.abs(x))))


def levy(x: np.ndarray) -> Any:
    w = 1 + (x - 1) / 4
    middle = np.sum((w[:-1] - 1) ** 2 * (1 + 10 * np.sin(np.pi * w[:-1] + 1) ** 2))
    last = (w[-1] - 1) ** 2 * (1 + np.sin(2 * np.pi * w[-1]) ** 2)
    return np.sin(np.pi * w[0]) ** 2 + middle + last


def michalewicz(x: np.ndarray) -> Any:
    return -np.sum(np.sin(x) * np.sin(np.arange(1, len(x) + 1) * x**2 / np.pi) ** 20)


def styblinski_tang(x: np.ndarray) -> Any:
    return np.sum(x**4 - 16 * x**2 + 5 * x) / 2


def eggholder(x: np.ndarray) -> Any:
    a, b = x[0], x[1] + 47
    return -b * np.sin(np.sqrt(np.abs(b + a / 2))) - a * np.sin(np.sqrt(np.abs(a - b)))


def shubert(x: np.ndarray) -> Any:
    i = np.arange(1.0, 6.0)
    return np.sum(i * np.cos((i + 1) * x[0] + i)) * np.sum(i * np.cos((i + 1) * x[1] + i))


def drop_wave(x: np.ndarray) -> Any:
    square = x @ x
    return -(1 + np.cos(12 * np.sqrt(square))) / (square / 2 + 2)


def holder_table(x: np.ndarray) -> Any:
    return -np.abs(np.sin(x[0]) * np.cos(x[1]) * np.exp(np.abs(1 - np.sqrt(x @ x) / np.pi)))


def schaffer(x: np.ndarray) -> Any:
    return 0.5 + (np.sin(x[0] ** 2 - x[1] ** 2) ** 2 - 0.5) / (1 + 0.001 * (x @ x)) ** 2


def moved(name: str, fun: Callable[[np.ndarray], Any], n: int, reach: float, seed: int) -> Rugged:
    """Return a function whose minimum of 0 is at the origin, rotated and shifted off the centre."""
    random = np.random.default_rng(seed)
    rotation = np.linalg.qr(random.standard_normal((n, n)))[0]
    centre = reach * random.uniform(-0.6, 0.6, n)
    label = f"{name} {n}, rotated and shifted"
    return Rugged(label, lambda x: fun(rotation @ (x - centre)), [(-reach, reach)] * n, 0.0)


def rugged_functions(seed: int = 0) -> list[Rugged]:
    return [
        moved("Rastrigin", rastrigin, 10, 5.12, seed),
        moved("Ackley", ackley, 10, 32.768, seed),
        moved("Griewank", griewank, 5, 600.0, seed),
        Rugged("Rastrigin 10", rastrigin, [(-4.0, 6.0)] * 10, 0.0),
        Rugged("Schwefel 10", schwefel, [(-500.0, 500.0)] * 10, 0.0),
        Rugged("Levy 10", levy, [(-10.0, 10.0)] * 10, 0.0),
        Rugged("Styblinski-Tang 10", styblinski_tang, [(-5.0, 5.0)] * 10, -391.6616570377),
        Rugged("Michalewicz 5", michalewicz, [(0.0, np.pi)] * 5, -4.687658),
        Rugged("Eggholder", eggholder, [(-512.0, 512.0)] * 2, -959.6406627),
        Rugged("Shubert", shubert, [(-10.0, 10.0)] * 2, -186.7309088),
        Rugged("Drop-wave", drop_wave, [(-4.0, 6.0)] * 2, -1.0),
        Rugged("Hölder table", holder_table, [(-10.0, 10.0)] * 2, -19.2085026),
        Rugged("Schaffer 2", schaffer, [(-80.0, 120.0)] * 2, 0.0),
    ]
