"""Likelihoods and curves of the kinds that iminuit and lmfit are used for, with seeded data."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaln, expit, gammaln

POSITIVE, SHARE = (0, None), (0, 1)


class Likelihood(NamedTuple):
    """`nll(p, *data)` takes a dict."""

    nll: Callable[..., Any]
    start: dict[str, float]
    data: tuple[Any, ...]
    bounds: dict[str, Any]


class Curve(NamedTuple):
    model: Callable[..., Any]
    truth: dict[str, float]
    x: np.ndarray
    noise: float
    tied: dict[str, str]


def normal(p: Any, x: Any) -> Any:
    return np.sum(np.log(p["s"]) + 0.5 * ((x - p["m"]) / p["s"]) ** 2)


def weibull(p: Any, t: Any) -> Any:
    z = t / p["scale"]
    return np.sum(z ** p["shape"] - (p["shape"] - 1) * np.log(z) - np.log(p["shape"] / p["scale"]))


def gamma(p: Any, t: Any) -> Any:
    k, rate = p["k"], p["rate"]
    return np.sum(rate * t - (k - 1) * np.log(t) - k * np.log(rate) + gammaln(k))


def beta(p: Any, u: Any) -> Any:
    a, b = p["a"], p["b"]
    return np.sum(betaln(a, b) - (a - 1) * np.log(u) - (b - 1) * np.log1p(-u))


def student(p: Any, x: Any) -> Any:
    nu, z = p["nu"], (x - p["m"]) / p["s"]
    constant = gammaln(nu / 2) - gammaln((nu + 1) / 2) + np.log(p["s"] * np.sqrt(nu))
    return np.sum(constant + (nu + 1) / 2 * np.log1p(z**2 / nu))


def gumbel(p: Any, x: Any) -> Any:
    z = (x - p["m"]) / p["s"]
    return np.sum(np.log(p["s"]) + z + np.exp(-z))


def peak_on_background(p: Any, x: Any) -> Any:
    signal = np.exp(-0.5 * ((x - p["m"]) / p["s"]) ** 2) / (p["s"] * np.sqrt(2 * np.pi))
    background = np.exp(-x / p["tau"]) / p["tau"]
    return -np.sum(np.log(p["f"] * signal + (1 - p["f"]) * background))


def logistic(p: Any, x: Any, y: Any) -> Any:
    z = p["a"] + p["b"] * x[0] + p["c"] * x[1] + p["d"] * x[2]
    return np.sum(np.logaddexp(0, z) - y * z)


def negative_binomial(p: Any, x: Any, y: Any) -> Any:
    mean, r = np.exp(p["a"] + p["b"] * x), p["r"]
    terms = gammaln(y + r) - gammaln(r) + r * np.log(r) + y * np.log(mean)
    return np.sum((r + y) * np.log(r + mean) - terms)


def binned_decay(p: Any, t: Any, counts: Any) -> Any:
    mean = p["n"] * np.exp(-t / p["tau"]) + p["b"]
    return np.sum(mean - counts * np.log(mean))


def likelihoods(n: int) -> Iterator[Likelihood]:
    random = np.random.default_rng(n)

    def positive(nll: Any, start: dict[str, float], *data: Any, free: str = "") -> Likelihood:
        bounds = {
            name: SHARE if name == "f" else POSITIVE for name in start if name not in free.split()
        }
        return Likelihood(nll, start, data, bounds)

    x, t = random.normal(size=(3, n)), np.linspace(0, 10, n)
    mixed = np.r_[random.normal(3, 0.4, n // 3), random.exponential(2, n - n // 3)]
    chances, means = expit(0.5 + [1, -1, 0.5] @ x), np.exp(1 + 0.5 * x[0])
    yield positive(normal, {"m": 0, "s": 1}, random.normal(3, 2, n), free="m")
    yield positive(weibull, {"shape": 1, "scale": 1}, 3 * random.weibull(1.5, n))
    yield positive(gamma, {"k": 1, "rate": 1}, random.gamma(3, 2, n))
    yield positive(beta, {"a": 1, "b": 1}, random.beta(2, 5, n))
    yield positive(student, {"m": 0, "s": 1, "nu": 5}, 1 + 2 * random.standard_t(2, n), free="m")
    yield positive(gumbel, {"m": 0, "s": 1}, random.gumbel(1, 2, n), free="m")
    yield positive(peak_on_background, {"f": 0.5, "m": 2.8, "s": 0.5, "tau": 1.5}, mixed, free="m")
    yield Likelihood(
        logistic, dict.fromkeys("abcd", 0.0), (x, 1.0 * (random.random(n) < chances)), {}
    )
    counts = 1.0 * random.negative_binomial(2, 2 / (2 + means))
    yield positive(negative_binomial, {"a": 0, "b": 0, "r": 1}, x[0], counts, free="a b")
    counts = 1.0 * random.poisson(50 * np.exp(-t / 2) + 3)
    yield positive(binned_decay, {"n": 30, "tau": 1, "b": 1}, t, counts)


def decay(x: Any, a: Any, k: Any, c: Any) -> Any:
    return a * np.exp(-k * x) + c


def saturation(x: Any, v: Any, k: Any) -> Any:
    return v * x / (k + x)


def hill(x: Any, top: Any, half: Any, n: Any) -> Any:
    return top / (1 + (half / x) ** n)


def growth(x: Any, top: Any, rate: Any, middle: Any) -> Any:
    return top / (1 + np.exp(-rate * (x - middle)))


def power(x: Any, a: Any, b: Any) -> Any:
    return a * x**b


def ringing(x: Any, a: Any, k: Any, w: Any, phase: Any) -> Any:
    return a * np.exp(-k * x) * np.cos(w * x + phase)


def lorentzian(x: Any, a: Any, c: Any, w: Any, base: Any) -> Any:
    return a / (1 + ((x - c) / w) ** 2) + base


def absorption(x: Any, a: Any, k_in: Any, k_out: Any) -> Any:
    return a * (np.exp(-k_out * x) - np.exp(-k_in * x))


def doublet(x: Any, a1: Any, c1: Any, w1: Any, a2: Any, c2: Any, w2: Any) -> Any:
    return a1 * np.exp(-(((x - c1) / w1) ** 2)) + a2 * np.exp(-(((x - c2) / w2) ** 2))


def two_decays(x: Any, a1: Any, k1: Any, a2: Any, k2: Any) -> Any:
    return a1 * np.exp(-k1 * x) + a2 * np.exp(-k2 * x)


def curves(n: int) -> Iterator[Curve]:
    x = np.linspace(0.1, 10, n)
    yield Curve(decay, {"a": 3, "k": 0.7, "c": 1}, x, 0.1, {})
    yield Curve(saturation, {"v": 5, "k": 3}, x, 0.2, {})
    yield Curve(hill, {"top": 2, "half": 3, "n": 2}, x, 0.1, {})
    yield Curve(growth, {"top": 4, "rate": 1, "middle": 5}, x, 0.2, {})
    yield Curve(power, {"a": 2, "b": 0.7}, x, 0.5, {})
    yield Curve(ringing, {"a": 2, "k": 0.3, "w": 2, "phase": 0.5}, x, 0.1, {})
    yield Curve(lorentzian, {"a": 3, "c": 5, "w": 1, "base": 0.5}, x, 0.1, {})
    yield Curve(absorption, {"a": 5, "k_in": 2, "k_out": 0.3}, x, 0.1, {})
    peaks = {"a1": 2, "c1": 3, "w1": 1, "a2": 1, "c2": 6, "w2": 1}
    yield Curve(doublet, peaks, x, 0.1, {"w2": "w1", "a2": "a1/2"})
    yield Curve(two_decays, {"a1": 2, "k1": 2, "a2": 1, "k2": 0.2}, x, 0.05, {"a2": "3 - a1"})
