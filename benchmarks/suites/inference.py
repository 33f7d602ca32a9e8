"""Likelihood fits and profile intervals, against iminuit and lmfit, and their coverage."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import lmfit
import numpy as np
from iminuit import Minuit
from scipy.special import erf

import talweg as tw
from benchmarks import likelihoods as models
from benchmarks.harness import (
    Table,
    duration,
    forget_functions,
    geometric_mean,
    once,
    seconds,
    speed_up,
)

TWO_SIGMA = float(erf(2**0.5))
TARGET = 10
SAMPLES = 2000

Found = tuple[np.ndarray, np.ndarray]
"""The standard errors of all parameters, and the profile limits of the untied ones."""


def found_in(fit: tw.Estimate, names: Any) -> Found:
    intervals = fit.intervals(TWO_SIGMA, profile=True, names=names)
    return np.array(list(fit.errors.values())), np.array(list(intervals.values()))


def likelihood_by_talweg(case: models.Likelihood) -> Found:
    return found_in(tw.fit_likelihood(*case), case.start)


def by_minuit(case: models.Likelihood) -> Found:
    names = list(case.start)
    start = list(case.start.values())
    minuit = Minuit(lambda p: case.nll(dict(zip(names, p)), *case.data), start, name=names)
    minuit.errordef = Minuit.LIKELIHOOD
    for name, pair in case.bounds.items():
        minuit.limits[name] = pair
    minuit.migrad().hesse().minos(cl=TWO_SIGMA)
    reaches = [(error.lower, error.upper) for error in minuit.merrors.values()]
    return np.array(minuit.errors), np.array(minuit.values)[:, None] + reaches


def data_of(case: models.Curve) -> tuple[np.ndarray, dict[str, float]]:
    noise = case.noise * np.random.default_rng(0).normal(size=len(case.x))
    start = {name: 1.1 * value for name, value in case.truth.items() if name not in case.tied}
    return case.model(case.x, **case.truth) + noise, start


def curve_by_talweg(case: models.Curve) -> Found:
    y, start = data_of(case)
    return found_in(tw.fit(case.model, case.x, y, start, tied=case.tied), start)


def by_lmfit(case: models.Curve) -> Found:
    (y, start), parameters = data_of(case), lmfit.Parameters()
    for name in case.truth:
        parameters.add(name, start.get(name, 1.0))
    for name, formula in case.tied.items():
        parameters[name].expr = formula
    minimizer = lmfit.Minimizer(lambda p: case.model(case.x, **p.valuesdict()) - y, parameters)
    result = minimizer.leastsq()
    errors = np.array([parameter.stderr for parameter in result.params.values()])
    limits = lmfit.conf_interval(minimizer, result, sigmas=[2])
    return errors, np.array([(limits[name][0][1], limits[name][-1][1]) for name in start])


def row(
    name: str, cases: list[Any], ours: Callable[..., Found], theirs: Callable[..., Found]
) -> list[str]:
    errors, limits, firsts, laters, times = [], [], [], [], []
    for case in cases:
        mine, other = ours(case), theirs(case)
        errors.append(np.abs(other[0] / mine[0] - 1).max())
        limits.append(np.max(np.abs(other[1] - mine[1]) / np.ptp(mine[1], axis=1, keepdims=True)))
        forget_functions()
        first, peer = once(partial(ours, case)), seconds(partial(theirs, case), 0.0)
        times.append(seconds(partial(ours, case), 0.1))
        firsts.append(peer / first)
        laters.append(peer / times[-1])
    later = geometric_mean(laters)
    return [
        name,
        f"{max(errors):.1%}",
        f"{max(limits):.2%}",
        duration(geometric_mean(times)),
        speed_up(geometric_mean(firsts)),
        f"{speed_up(later)}, from {speed_up(min(laters))}" + " **missed**" * (later < TARGET),
    ]


def against_peers() -> Table:
    rows = []
    for n in (100, 1000, 10_000):
        cases: list[Any] = list(models.likelihoods(n))
        rows.append(
            row(f"Likelihoods of {n:,} points, iminuit", cases, likelihood_by_talweg, by_minuit)
        )
    for n in (50, 1000):
        rows.append(
            row(f"Curves of {n:,} points, lmfit", list(models.curves(n)), curve_by_talweg, by_lmfit)
        )
    return Table(
        "A fit with all its profile intervals",
        "Each row is over the ten models of `likelihoods.py`, two of the curves with ties. iminuit "
        "runs MIGRAD, HESSE and MINOS on the same NumPy function, and lmfit `leastsq` and "
        "`conf_interval`, at two standard deviations. Differences are the largest, those of "
        "limits as a share of the interval. Times and speed-ups are geometric means, and the "
        f"target is {TARGET}x.",
        ("Work and peer", "Errors differ", "Limits differ", "Talweg", "First call", "Later call"),
        rows,
    )


def simulations() -> Iterator[tuple[str, dict[str, float], Callable[[Any], tw.Estimate]]]:
    def lifetime(n: int, random: Any) -> tw.Estimate:
        data = (random.exponential(2, n),)
        return tw.fit_likelihood(_exponential, {"tau": 1}, data, {"tau": models.POSITIVE})

    def lives(n: int, random: Any) -> tw.Estimate:
        start, data = {"shape": 1, "scale": 1}, (3 * random.weibull(1.5, n),)
        return tw.fit_likelihood(models.weibull, start, data, models.POSITIVE)

    def rates(n: int, random: Any) -> tw.Estimate:
        x = np.linspace(1, 10, n)
        return tw.fit(models.saturation, x, random.normal(models.saturation(x, 5, 3), 0.3), [4, 2])

    def counts(height: float, random: Any) -> tw.Estimate:
        x = np.linspace(0, 8, 25)
        y = random.poisson(models.decay(x, height, 0.7, height / 10))
        return tw.fit(models.decay, x, y, [height, 1, 1], loss="poisson", bounds=(0, np.inf))

    for n in (5, 50):
        yield f"A lifetime from {n} decays", {"tau": 2}, partial(lifetime, n)
    for n in (10, 20, 100):
        yield (
            f"Weibull's two parameters from {n} lives",
            {"shape": 1.5, "scale": 3},
            partial(lives, n),
        )
    for n in (6, 30):
        yield f"Michaelis-Menten from {n} points", {"v": 5, "k": 3}, partial(rates, n)
    for height in (10, 100):
        truth = {"a": height, "k": 0.7, "c": height / 10}
        yield (
            f"A decay in 25 bins of {height} counts down to {height // 10}",
            truth,
            partial(counts, height),
        )


def _exponential(p: Any, t: Any) -> Any:
    return np.sum(np.log(p["tau"]) + t / p["tau"])


def coverage() -> Table:
    rows = []
    for name, truth, simulate in simulations():
        random, hits = np.random.default_rng(0), np.zeros((2, len(truth)))
        for _ in range(SAMPLES):
            fit = simulate(random)
            for profile in (False, True):
                ends = fit.intervals(0.95, profile=profile)
                hits[int(profile)] += [
                    ends[n][0] <= value <= ends[n][1] for n, value in truth.items()
                ]
        shares = (", ".join(f"{share:.1%}" for share in own / SAMPLES) for own in hits)
        rows.append([name, *shares])
    return Table(
        "Coverage of 95% intervals",
        f"The share of {SAMPLES:,} simulated data sets in which each parameter's interval holds "
        "its true value, to about half a point. A failed fit counts as a miss. The target for "
        "profile intervals is within two points.",
        ("Fit", "Symmetric", "Profile"),
        rows,
    )


def run() -> Iterator[Table]:
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        yield from (table() for table in (against_peers, coverage))
