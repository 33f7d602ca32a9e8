"""Errors in x beside odrpack: agreement of parameters and standard errors, and time."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

import talweg as tw
from benchmarks.harness import Table, duration, geometric_mean, seconds, speed_up

SIZES = (30, 1000, 10_000, 100_000)
LARGEST = 1_000_000
SIGMA, SIGMA_X = 0.03, 0.02


class Case(NamedTuple):
    name: str
    model: Callable[..., Any]
    truth: tuple[float, ...]
    predictors: int = 1


CASES = [
    Case("line", lambda x, a, b: a + b * x, (1, 2)),
    Case("parabola", lambda x, a, b, c: a + b * x + c * x**2, (1, -1, 0.4)),
    Case("decay", lambda x, a, k, c: a * np.exp(-k * x) + c, (3, 0.7, 1)),
    Case("power law", lambda x, a, b: a * x**b, (2, 0.6)),
    Case("Michaelis-Menten", lambda x, v, k: v * x / (k + x), (4, 1.2)),
    Case("logistic", lambda x, a, k, c: a / (1 + np.exp(-k * (x - c))), (3, 2, 2.5)),
    Case("Arrhenius", lambda x, a, e: a * np.exp(-e / x), (6, 2)),
    Case("Gaussian", lambda x, a, c, s: tw.peaks.gaussian(x, a, c, s), (3, 2.5, 0.7)),
    Case("Lorentzian", lambda x, a, c, s, b: tw.peaks.lorentzian(x, a, c, s) + b, (4, 2.5, 0.8, 1)),
    Case("damped sine", lambda x, a, k, w: a * np.exp(-k * x) * np.sin(w * x), (2, 0.3, 1.5)),
    Case("plane", lambda x, a, b, c: a + b * x[0] + c * x[1], (1, 2, -1), 2),
    Case("Cobb-Douglas", lambda x, a, b, c: a * x[0] ** b * x[1] ** c, (1.5, 0.3, 0.6), 2),
]


def compare(case: Case, count: int) -> tuple[list[str], float]:
    """Return a row of the table, and the speed-up."""
    from odrpack import odr_fit

    random = np.random.default_rng(0)
    true_x = random.uniform(0.5, 5, (case.predictors, count)).squeeze()
    x = true_x + SIGMA_X * random.normal(size=true_x.shape)
    y = case.model(true_x, *case.truth) + SIGMA * random.normal(size=count)
    start = np.array(case.truth) * (1 + 0.15 * (-1) ** np.arange(len(case.truth)))
    found: dict[str, Any] = {}

    def ours() -> None:
        found["ours"] = tw.fit(case.model, x, y, start, SIGMA, sigma_x=SIGMA_X)

    def theirs() -> None:
        weights = {"weight_x": SIGMA_X**-2, "weight_y": SIGMA**-2}
        found["theirs"] = odr_fit(lambda x, p: case.model(x, *p), x, y, start, **weights)

    our_time, their_time = seconds(ours), seconds(theirs)
    fit, peer = found["ours"], found["theirs"]
    row = [
        f"{case.name}, {count:,}",
        f"{np.max(abs(fit.x - peer.beta) / fit.stderr):.0e}" if fit.success else "**no fit**",
        f"{np.max(abs(peer.sd_beta / fit.stderr - 1)):.0e}",
        f"{fit.chi_square / peer.sum_square - 1:+.0e}",
        duration(our_time),
        duration(their_time),
        speed_up(their_time / our_time),
    ]
    return row, their_time / our_time


def run() -> Iterator[Table]:
    rows = []
    for count in SIZES:
        own, ratios = zip(*(compare(case, count) for case in CASES))
        rows += [
            *own,
            [f"**Geometric mean, {count:,}**", *[""] * 5, speed_up(geometric_mean(ratios))],
        ]
    rows.append(compare(CASES[2], LARGEST)[0])
    yield Table(
        "Errors in x",
        "`fit` with `sigma_x`, and `odrpack.odr_fit` with its defaults, from starts that are 15% "
        "off. The differences are the largest of any parameter: in standard errors for the "
        "values, and relative for the errors and for chi-square, which is negative where ours is "
        "lower. The target is 2x.",
        ("Model, points", "Values", "Errors", "Chi-square", "Talweg", "odrpack", "Speed-up"),
        rows,
    )
