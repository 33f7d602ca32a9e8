"""The calls that solve many problems, from 10 to 100,000 of them."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optimistix as optx
from scipy import optimize

import talweg as tw
from benchmarks.corners.case import Case
from benchmarks.corners.rows import ringing, ringing_jacobian
from benchmarks.corners.variables import Smoothing, compiled

SIZES = (10, 1000, 100_000)
OPTIMISTIX = "Optimistix, compiled"
SAMPLE = 100
"""A loop over SciPy solves this many problems, and its time is scaled up."""


def looped(
    work: str,
    k: int,
    ours: Callable[[], Any],
    one: Callable[[int], Any],
    error: Any,
    name: str = "SciPy loop",
    sample: int = SAMPLE,
    **peers: Any,
) -> Case:
    """Return a case whose error is the median of `error(i, x)` over the first problems."""
    few = min(k, sample)

    def typical(found: Any) -> float:
        return np.median([error(i, x) for i, x in enumerate(np.asarray(found)[:few])])

    loop = {name: lambda: [one(i) for i in range(few)]}
    return Case(work, f"{k:,}", ours, loop | peers, typical, 1e-5, {name: k / few})


def placement(x: Any, towns: Any, xp: Any = np) -> Any:
    return xp.sum(xp.sqrt(0.1 + (towns[0] - x[0]) ** 2 + (towns[1] - x[1]) ** 2))


def placement_gradient(x: Any, towns: Any) -> Any:
    gaps = x[:, None] - towns
    return gaps @ (0.1 + np.sum(gaps * gaps, axis=0)) ** -0.5


def minima(k: int) -> Iterator[Case]:
    towns, x0 = np.random.default_rng(k).normal(1, 1, (k, 2, 12)), np.zeros(2)

    def case(work: str, more: dict[str, Any], **peers: Any) -> Case:
        ours = partial(tw.minimize_many, placement, x0, (tw.Each(towns),), **more)
        theirs = partial(optimize.minimize, placement, x0, **{"jac": placement_gradient} | more)

        def one(i: int) -> Any:
            return theirs(args=(towns[i],)).x

        return looped(work, k, lambda: ours().x, one, lambda i, x: placement(x, towns[i]), **peers)

    def by_optimistix(towns: Any) -> Any:
        fun = partial(placement, xp=jnp)
        return optx.minimise(fun, optx.BFGS(1e-6, 1e-6), x0, towns, throw=False).value

    yield case("`minimize_many`", {}, **{OPTIMISTIX: compiled(jax.vmap(by_optimistix), towns)})
    yield case("`minimize_many` with bounds", {"bounds": [(0, 0.8), (0, 2)]})
    if k <= 1000:
        yield case("`minimize_many` with `jac`", {"jac": placement_gradient})
        disc = {"type": "ineq", "fun": lambda x: 1 - x @ x}
        yield case("`minimize_many` with a constraint", {"constraints": disc})


def fits(k: int) -> Iterator[Case]:
    random, t, p0 = np.random.default_rng(k), np.linspace(0, 4, 50), np.array([2, 0.5, 2, 0.1])
    truths = p0 * random.uniform(0.8, 1.2, (k, 4))
    curves = ringing(t, *truths.T[:, :, None]) + random.normal(0, 0.05, (k, len(t)))

    def case(
        work: str, data: Any, more: dict[str, Any], loss: Any = np.square, **peers: Any
    ) -> Case:
        ours = partial(tw.fit_many, ringing, t, data, p0, **more)
        method = "trf" if more else "lm"

        def one(i: int) -> Any:
            return optimize.curve_fit(
                ringing, t, data[i], p0, jac=ringing_jacobian, method=method, **more
            )[0]

        def error(i: int, p: Any) -> float:
            return np.log(np.sum(loss(ringing(t, *p) - data[i])))

        return looped(work, k, lambda: ours().x, one, error, **peers)

    def by_optimistix(y: Any) -> Any:
        solver = optx.LevenbergMarquardt(1e-6, 1e-6)
        return optx.least_squares(
            lambda p, _: ringing(t, *p, xp=jnp) - y, solver, p0, throw=False
        ).value

    yield case("`fit_many`", curves, {}, **{OPTIMISTIX: compiled(jax.vmap(by_optimistix), curves)})
    yield case("`fit_many`, Fortran order", np.asfortranarray(curves), {})
    if k <= 1000:
        robust = {"loss": "soft_l1", "f_scale": 0.1}
        yield case("`fit_many`, robust", curves, robust, lambda r: np.hypot(r, 0.1) - 0.1)


def decay(t: Any, a: Any, k: Any, c: Any) -> Any:
    return a * np.exp(-k * t) + c


def groups(k: int) -> Iterator[Case]:
    random, p0 = np.random.default_rng(k), [1.0, 1.0, 1.0]
    ts = [np.sort(random.uniform(0, 5, m)) for m in random.integers(20, 300, k)]
    ys = [decay(t, *random.uniform(0.5, 2, 3)) + random.normal(0, 0.03, len(t)) for t in ts]

    def one(i: int) -> Any:
        return optimize.curve_fit(decay, ts[i], ys[i], p0)[0]

    def error(i: int, p: Any) -> float:
        return np.log(np.sum((decay(ts[i], *p) - ys[i]) ** 2))

    for work, ours in (
        ("`fit_many`, unequal lengths", lambda: tw.fit_many(decay, ts, ys, p0).x),
        ("`fit_many`, unequal lengths, no start", lambda: tw.fit_many(decay, ts, ys).x),
        (
            "A loop of `curve_fit`, unequal lengths",
            lambda: [tw.curve_fit(decay, t, y, p0)[0] for t, y in zip(ts, ys)],
        ),
    ):
        yield looped(work, k, ours, one, error)


def searches(n: int) -> Iterator[Case]:
    centre = np.random.default_rng(n).uniform(-2, 2, n)

    def egg_box(x: Any) -> Any:
        return np.sum((x - centre) ** 2 / 8 + np.sin(2 * (x - centre)) ** 2)

    box = [(-6, 6)] * n
    peers = {"SciPy dual_annealing": lambda: optimize.dual_annealing(egg_box, box, rng=0).x}
    work, size = "`multistart`", f"{n:,} variables"
    yield Case(work, size, lambda: tw.multistart(egg_box, box).x, peers, egg_box, 1e-6)


def races(n: int) -> Iterator[Case]:
    p = Smoothing(n)
    yield Case("`compare`", f"{n:,} variables", partial(tw.compare, p.value, p.x0))
    rates = {"lr": [0.001, 0.01, 0.05]}
    yield Case(
        "`sweep`", f"{n:,} variables", partial(tw.sweep, p.value, p.x0, "momentum", vary=rates)
    )


def cases() -> Iterator[Case]:
    for group, sizes in (
        (minima, SIZES),
        (fits, SIZES),
        (groups, (10, 1000, 10_000)),
        (searches, (1, 10, 100)),
        (races, (1, 10, 1000)),
    ):
        for size in sizes:
            yield from group(size)
