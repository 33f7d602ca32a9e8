"""Curve fitting: certified digits, speed and memory."""

import itertools
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optimistix as optx
from scipy import optimize

import talweg as tw
from benchmarks.harness import RACE, Table, duration, once, race, seconds
from talweg.native.kernel import Floats
from tests.support import nist

jax.config.update("jax_enable_x64", True)

TRUTH, START = (3.0, 0.5, 1.2, 1.0), np.array([2.0, 0.0, 1.0, 0.5])
TIGHT = {"ftol": 1e-15, "xtol": 1e-15, "gtol": 1e-15, "maxfev": 100_000}
AGREEMENT = 1e-5
"""Every solver must end this close to Talweg's parameters."""

Fitter = Callable[[nist.Case], tuple[Floats, Floats]]


def peak(x: Any, a: Any, mu: Any, s: Any, c: Any) -> Any:
    return a * np.exp(-0.5 * ((x - mu) / s) ** 2) + c


def peak_jacobian(x: Floats, a: float, mu: float, s: float, c: float) -> Floats:
    z = (x - mu) / s
    bell = np.exp(-0.5 * z * z)
    slope = bell * z * (a / s)
    return np.array([bell, slope, slope * z, np.ones_like(x)])


def peak_data(m: int, seed: int = 0) -> tuple[Floats, Floats]:
    x = np.linspace(-5, 5, m)
    return x, peak(x, *TRUTH) + 0.1 * np.random.default_rng(seed).normal(size=m)


@jax.jit
def by_optimistix(x: Any, y: Any) -> Any:
    def residuals(p: Any, _: Any) -> Any:
        return p[0] * jnp.exp(-0.5 * ((x - p[1]) / p[2]) ** 2) + p[3] - y

    solver = optx.LevenbergMarquardt(rtol=1e-6, atol=1e-6)
    return optx.least_squares(residuals, solver, jnp.array(START), throw=False).value


def timed(fit: Callable[[Any, Any], Any], data: list[Any]) -> float:
    """Return the time of one fit, each on other data, having checked that it finds the answer."""
    expected = tw.curve_fit(peak, *map(np.asarray, data[0]), START)[0]
    np.testing.assert_allclose(fit(*data[0]), expected, atol=AGREEMENT)
    turns = itertools.cycle(data)
    return seconds(lambda: fit(*next(turns)), 0.5)


def peak_races(m: int, targets: tuple[float | None, ...]) -> Iterator[list[str]]:
    data, work = [peak_data(m, seed) for seed in range(4)], f"A peak in {m:,} points, new data"
    ours = timed(lambda x, y: tw.curve_fit(peak, x, y, START)[0], data)
    given = partial(optimize.curve_fit, jac=peak_jacobian, col_deriv=True)
    peers = {
        "SciPy's `curve_fit`": timed(lambda x, y: optimize.curve_fit(peak, x, y, START)[0], data),
        "The same, Jacobian given": timed(lambda x, y: given(peak, x, y, START)[0], data),
        "Optimistix, compiled": timed(
            lambda x, y: by_optimistix(x, y).block_until_ready(), jax.device_put(data)
        ),
    }
    for (peer, theirs), target in zip(peers.items(), targets):
        yield race(work, ours, peer, theirs, target)


def by_talweg(case: nist.Case, **options: Any) -> tuple[Floats, Floats]:
    return tw.curve_fit(case.model, case.x, case.y, case.start, **options)


def by_scipy(case: nist.Case, **options: Any) -> tuple[Floats, Floats]:
    return optimize.curve_fit(case.model, case.x, case.y, case.start, **options)


def by_scipy_at_its_best(case: nist.Case) -> tuple[Floats, Floats]:
    """With Jacobians by the complex step, which are exact to rounding."""

    def jacobian(x: Floats, *p: float) -> Floats:
        points = np.array(p) + 1e-100j * np.eye(len(p))
        return np.array([case.model(x, *point).imag for point in points]).T * 1e100

    return by_scipy(case, method="trf", jac=jacobian, **TIGHT)


def fit_all(fitter: Fitter, cases: list[nist.Case]) -> list[tuple[float, float]]:
    """Return the correct digits of the parameters and of their standard errors, for each case."""
    digits = []
    for case in cases:
        try:
            p, covariance = fitter(case)
        except RuntimeError:
            digits.append((0.0, 0.0))
            continue
        errors = np.sqrt(covariance.diagonal())
        digits.append((nist.digits(p, case.certified), nist.digits(errors, case.errors)))
    return digits


def certified() -> Iterator[Table]:
    cases, rows, times = nist.load(), [], []
    fitters: dict[str, Fitter] = {
        "Talweg": by_talweg,
        "Talweg, as a black box": partial(by_talweg, trace=False),
        "SciPy, defaults": by_scipy,
        "SciPy, exact Jacobians and tight tolerances": by_scipy_at_its_best,
    }
    for name, fitter in fitters.items():
        with warnings.catch_warnings(action="ignore"):
            values, errors = np.transpose(fit_all(fitter, cases))
            times.append(seconds(partial(fit_all, fitter, cases)))
        counts = (f"{sum(values >= 6)}", f"{values.mean():.1f}", f"{sum(errors >= 4)}")
        rows.append([name, *counts, duration(times[-1])])
    yield Table(
        "NIST's certified problems",
        "27 problems from both starts, called again. The targets are 54, 10 and 52.",
        ("Solver", "To 6 digits, of 54", "Mean digits", "Errors to 4 digits", "Time"),
        rows,
    )
    row = race("All 54", times[0], rows[-1][0], times[-1], 5)
    yield Table(
        "NIST at equal digits",
        "The first and the last row above. SciPy's Jacobians come from complex steps.",
        RACE,
        [row],
    )


def memory(m: int = 10_000_000) -> Table:
    x, y = peak_data(m)
    rows = []
    for name, curve_fit in (("Talweg", tw.curve_fit), ("SciPy", optimize.curve_fit)):
        tracemalloc.start()
        time_taken = once(partial(curve_fit, peak, x, y, START))
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        whole = 1 + most / (x.nbytes + y.nbytes)
        rows.append([name, f"{most / 1e6:,.0f} MB", f"{whole:.2f}x", duration(time_taken)])
    return Table(
        f"A peak in {m:,} points",
        f"The data take {(x.nbytes + y.nbytes) / 1e6:.0f} MB. The target is under twice that.",
        ("Solver", "Further memory at the peak", "In all, against the data", "Time"),
        rows,
    )


def run() -> Iterator[Table]:
    if nist.FOLDER:
        yield from certified()
    else:
        yield Table("NIST's certified problems", f"Skipped. {nist.MISSING}", ("Solver",), [])
    yield Table(
        "Speed of a fit",
        f"Four parameters, from the same start, to within {AGREEMENT:g} of each other.",
        RACE,
        [*peak_races(64, (2, None, None)), *peak_races(100_000, (10, None, 5))],
    )
    yield memory()
