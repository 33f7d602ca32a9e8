"""Likelihoods, profiles, counts, errors in x and global fits, beside libraries made for them."""

from collections.abc import Iterator
from functools import partial
from operator import itemgetter
from typing import Any

import lmfit
import numpy as np
from iminuit import Minuit
from odrpack import odr_fit
from scipy import optimize, sparse, special

import talweg as tw
from benchmarks.corners.batches import looped
from benchmarks.corners.case import Case

ONE_SIGMA = float(special.erf(0.5**0.5))
NAMES, FORMULA = ["a", "k", "c"], "y ~ a*t*exp(-k*t) + c"
TRUTH, START = np.array([60.0, 0.8, 4.0]), np.array([50.0, 1.0, 5.0])


def pulse(t: Any, a: Any, k: Any, c: Any) -> Any:
    return a * t * np.exp(-k * t) + c


def by_minuit(nll: Any, start: Any, bounds: Any = None, profile: bool = False) -> Minuit:
    minuit = Minuit(nll, start)
    minuit.errordef = Minuit.LIKELIHOOD
    if bounds:
        minuit.limits = bounds
    minuit.migrad().hesse()
    return minuit.minos() if profile else minuit


def limits_of(fit: tw.Estimate) -> Any:
    return np.array(list(fit.intervals(ONE_SIGMA, profile=True).values()))


def profiles(work: str, m: int, ours: Any, peers: dict[str, Any]) -> Case:
    """Return a case in which limits count if they lie within 1% of an interval from ours."""
    limits = limits_of(ours())

    def error(found: Any) -> float:
        return np.max(abs(found - limits) / np.ptp(limits, axis=1, keepdims=True))

    return Case(work, f"{m:,}", lambda: limits_of(ours()), peers, error, 0.01)


def likelihoods(m: int) -> Iterator[Case]:
    random, start = np.random.default_rng(m), np.array([1.0, 0.0, 1.0])
    dose, bounds = random.normal(size=m), [(None, None), (None, None), (1e-3, None)]
    logs = 1.5 + 0.4 * dose + 0.6 * random.logistic(size=m)
    is_seen, logs = 1.0 * (logs < 2.5), np.minimum(logs, 2.5)

    def survival(p: Any) -> Any:
        z = (logs - p[0] - p[1] * dose) / p[2]
        return np.sum((1 + is_seen) * np.logaddexp(0, z) - is_seen * (z - np.log(p[2])))

    def minos() -> Any:
        minuit = by_minuit(survival, start, bounds, profile=True)
        reaches = [(error.lower, error.upper) for error in minuit.merrors.values()]
        return np.array(minuit.values)[:, None] + reaches

    peers = {"iminuit": lambda: by_minuit(survival, start, bounds).values}
    for form, options in (("", None), (", a black box", {"trace": False})):
        fit = partial(tw.fit_likelihood, survival, start, bounds=bounds, options=options)
        yield Case(f"`fit_likelihood`{form}", f"{m:,}", lambda f=fit: f().x, peers, survival, 1e-3)
        if m < 1000 or not form:
            yield profiles(f"`fit_likelihood` with profiles{form}", m, fit, {"iminuit": minos})


def curves(m: int) -> Iterator[Case]:
    random, t = np.random.default_rng(m), np.linspace(0, 8, m)
    y = pulse(t, *TRUTH) + random.normal(size=m)

    def by_lmfit() -> Any:
        parameters = lmfit.create_params(**dict(zip(NAMES, START)))
        minimizer = lmfit.Minimizer(lambda p: pulse(t, **p.valuesdict()) - y, parameters)
        limits = lmfit.conf_interval(minimizer, minimizer.leastsq(), sigmas=[1])
        return np.array([(limits[name][0][1], limits[name][-1][1]) for name in NAMES])

    fit = partial(tw.fit, pulse, t, y, START)
    yield profiles("`fit` with profiles", m, fit, {"lmfit": by_lmfit})


def counts_nll(t: Any, y: Any, p: Any) -> Any:
    means = pulse(t, *p)
    return np.sum(means - y * np.log(means))


def counts(m: int) -> Iterator[Case]:
    t = np.linspace(0, 8, m)
    y = 1.0 * np.random.default_rng(m).poisson(pulse(t, *TRUTH))
    nll, table = partial(counts_nll, t, y), {"t": t, "y": y}
    peers = {"iminuit": lambda: by_minuit(nll, START).values}
    named = dict(zip(NAMES, START))
    for work, ours in (
        ("`curve_fit`, Poisson", lambda: tw.curve_fit(pulse, t, y, START, loss="poisson")[0]),
        ("`fit`, Poisson", lambda: tw.fit(pulse, t, y, START, loss="poisson").x),
        (
            "`fit`, Poisson, a formula",
            lambda: itemgetter(*NAMES)(tw.fit(FORMULA, table, p0=named, loss="poisson").x),
        ),
    ):
        yield Case(work, f"{m:,}", ours, peers, nll, 1e-3)


def batches_of_counts(k: int) -> Iterator[Case]:
    random, t = np.random.default_rng(k), np.linspace(0, 8, 30)
    ys = 1.0 * random.poisson(pulse(t, *(TRUTH * random.uniform(0.8, 1.2, (k, 3))).T[..., None]))
    ours = partial(tw.fit_many, pulse, t, ys, START, loss="poisson")

    def one(i: int) -> Any:
        return by_minuit(partial(counts_nll, t, ys[i]), START).values

    def error(i: int, p: Any) -> float:
        return counts_nll(t, ys[i], p) / len(t)

    yield looped("`fit_many`, Poisson", k, lambda: ours().x, one, error, "iminuit loop")


def errors_in_x(m: int) -> Iterator[Case]:
    random, exact = np.random.default_rng(m), np.linspace(0.2, 8, m)
    t, y = exact + random.normal(0, 0.03, m), pulse(exact, *TRUTH) + random.normal(0, 0.5, m)
    fit = partial(tw.fit, pulse, t, y, START, 0.5, sigma_x=0.03)
    theirs = partial(odr_fit, lambda t, p: pulse(t, *p), t, y, START, weight_x=0.03**-2, weight_y=4)
    peers = {"odrpack": lambda: theirs().sum_square}
    for form, options in (("", None), (", a black box", {"trace": False})):
        ours = partial(fit, options=options)
        work = f"`fit` with `sigma_x`{form}"
        yield Case(work, f"{m:,}", lambda f=ours: f().chi_square, peers, np.log, 1e-6)


def global_fits(k: int) -> Iterator[Case]:
    random, t = np.random.default_rng(k), np.linspace(0, 8, 40)
    heights, bases = TRUTH[::2, None, None] * random.uniform(0.5, 1.5, (2, k, 1))
    ys = pulse(t, heights, TRUTH[1], bases) + random.normal(size=(k, len(t)))

    def residuals(p: Any) -> Any:
        return (pulse(t, p[1::2, None], p[0], p[2::2, None]) - ys).ravel()

    def by_scipy() -> Any:
        own = sparse.kron(sparse.eye_array(k), np.ones((len(t), 2)))
        pattern = sparse.hstack([np.ones((ys.size, 1)), own]) if k > 10 else None
        start = np.r_[START[1], np.tile(START[::2], k)]
        return 2 * optimize.least_squares(residuals, start, jac_sparsity=pattern).cost

    def ours() -> Any:
        fits = tw.fit_many(pulse, t, ys, START, shared=["k"])
        return np.sum((pulse(t, *fits.x.T[..., None]) - ys) ** 2)

    yield Case("`fit_many` with `shared`", f"{k:,} sets", ours, {"SciPy": by_scipy}, np.log, 1e-6)


def cases() -> Iterator[Case]:
    for group, sizes in (
        (likelihoods, (30, 100_000)),
        (curves, (30, 100_000)),
        (counts, (30, 100_000)),
        (batches_of_counts, (10, 10_000)),
        (errors_in_x, (30, 1000, 100_000)),
        (global_fits, (3, 3000)),
    ):
        for size in sizes:
            yield from group(size)
