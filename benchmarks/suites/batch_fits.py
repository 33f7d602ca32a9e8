"""Counts and robust losses in batches, and global fits, against iminuit and lmfit."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import lmfit
import numpy as np
from iminuit import Minuit
from scipy.special import xlogy

import talweg as tw
from benchmarks.harness import RACE, Table, duration, once, race, seconds

PIXELS = np.indices((7, 7)).reshape(2, -1) - 3.0
X = np.linspace(-5, 5, 200)
START = {"height": 2.0, "centre": 0.0, "width": 1.3, "base": 0.0}
OWN = ("height", "centre", "base")
BRIGHTNESS = {"bright": (100, 10), "dim": (20, 2), "faint": (8, 0.5)}
"""The counts at the peak of a spot, and in its background."""


def spot(x: Any, height: Any, row: Any, column: Any, width: Any, base: Any) -> Any:
    return height * np.exp(-0.5 * ((x[0] - row) ** 2 + (x[1] - column) ** 2) / width**2) + base


def peak(x: Any, height: Any, centre: Any, width: Any, base: Any) -> Any:
    return height * np.exp(-0.5 * ((x - centre) / width) ** 2) + base


def spots(count: int, height: float, base: float) -> tuple[Any, np.ndarray, np.ndarray]:
    """Return the call that fits so many spots, their true parameters and their counts."""
    random = np.random.default_rng(0)
    truth = random.uniform([height, -0.5, -0.5, 1, base], [height, 0.5, 0.5, 1.3, base], (count, 5))
    y = random.poisson(spot(PIXELS, *truth.T[..., None])).astype(float)
    start = [0.8 * height, 0, 0, 1.2, 1.2 * base]
    return partial(tw.fit_many, spot, PIXELS, y, start, bounds={"base": (0, None)}), truth, y


def spectra(count: int) -> np.ndarray:
    random = np.random.default_rng(0)
    truth = random.uniform([1, -1, 1, -0.5], [3, 1, 1, 0.5], (count, 4))
    return peak(X, *truth.T[..., None]) + 0.05 * random.standard_normal((count, len(X)))


def losses(count: int) -> Iterator[list[str]]:
    for name, brightness in BRIGHTNESS.items():
        solve, work = spots(count, *brightness)[0], f"{count:,} {name} spots of 7 x 7 pixels"
        plain, poisson = seconds(solve, 0.0), seconds(partial(solve, loss="poisson"), 0.0)
        yield race(f"{work}, Poisson", poisson, "least squares", plain, 0.5)
        if name == "bright":
            robust = seconds(partial(solve, loss="soft_l1", f_scale=10), 0.0)
            yield race(f"{work}, soft_l1", robust, "least squares", plain, None)


def by_minuit(y: np.ndarray, start: np.ndarray) -> Minuit:
    def deviance(p: np.ndarray) -> float:
        mu = spot(PIXELS, *p)
        return 2 * np.sum(mu - y + xlogy(y, y / mu))

    minuit = Minuit(deviance, start)
    minuit.tol, minuit.strategy = 1e-5, 2
    with np.errstate(all="ignore"):
        return minuit.migrad().hesse()


def poisson_errors(count: int) -> Iterator[list[str]]:
    for name, brightness in BRIGHTNESS.items():
        solve, truth, y = spots(count, *brightness)
        fits = solve(loss="poisson")
        covered = 100 * (abs(fits.x - truth) < 1.959964 * fits.stderr).mean(axis=0)
        inside = np.flatnonzero(fits.success & (fits.x[:, 4] > fits.stderr[:, 4]))[:20]
        theirs = [by_minuit(y[i], truth[i]) for i in inside]
        shifts = abs([list(m.values) for m in theirs] - fits.x[inside]) / fits.stderr[inside]
        ratios = abs(fits.stderr[inside] / [list(m.errors) for m in theirs] - 1)
        cells = f"{covered.min():.1f} to {covered.max():.1f}%", f"{shifts.max():.1g}"
        yield [name, f"{fits.success.mean():.2%}", *cells, f"{np.median(ratios):.1%}"]


def by_lmfit(y: np.ndarray) -> Any:
    parameters = lmfit.Parameters()
    parameters.add("width", START["width"])
    for i in range(len(y)):
        for name in OWN:
            parameters.add(f"{name}{i}", START[name])

    def residuals(p: Any) -> np.ndarray:
        values = p.valuesdict()
        own = {name: np.array([[values[f"{name}{i}"]] for i in range(len(y))]) for name in OWN}
        return (peak(X, width=values["width"], **own) - y).ravel()

    return lmfit.minimize(residuals, parameters).params


def global_fit(count: int) -> Iterator[list[str]]:
    y, found = spectra(count), []
    solve = partial(tw.fit_many, peak, X, y, START, shared=["width"])
    fits, taken = solve(), once(lambda: found.append(by_lmfit(y)))
    for name in START:
        theirs = [found[0][f"{name}{i}" if name in OWN else name] for i in range(count)]
        shifts = abs([p.value for p in theirs] - fits.params[name]) / fits.errors[name]
        if shifts.max() > 0.01 or not np.allclose(
            [p.stderr for p in theirs], fits.errors[name], 1e-3
        ):
            raise AssertionError("lmfit did not reach the same answers.")
    yield race(f"A global fit of {count} spectra of 200 points", seconds(solve), "lmfit", taken, 20)


def growth(counts: tuple[int, ...]) -> Iterator[list[str]]:
    for count in counts:
        taken = seconds(partial(tw.fit_many, peak, X, spectra(count), START, shared=["width"]), 0.0)
        yield [f"{count:,}", duration(taken), duration(taken / count)]


def run() -> Iterator[Table]:
    yield Table(
        "Losses in batches, and global fits",
        "Whole calls, with errors. lmfit evaluates all spectra in one NumPy expression. Its values "
        "agree within 0.01 standard errors, and its errors within 0.1%.",
        RACE,
        [*losses(100_000), *global_fit(100)],
    )
    yield Table(
        "Errors of Poisson fits",
        "Of 20,000 spots, how often the 95% interval of each parameter holds the truth. Of 20, the "
        "largest distance from Minuit's values, in standard errors, and the median difference "
        "between the errors from the Fisher information and from HESSE.",
        ("Spots", "Success", "Coverage", "From MIGRAD", "From HESSE"),
        list(poisson_errors(20_000)),
    )
    yield Table(
        "Growth of a global fit",
        "One width is shared, and each spectrum has three parameters of its own.",
        ("Spectra", "Time", "Each"),
        list(growth((100, 1000, 10_000))),
    )
