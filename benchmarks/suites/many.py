"""Batches against Optimistix and SciPy loops, global search against SciPy's, and Dask."""

import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optimistix as optx
import scipy.optimize
from distributed import Client, LocalCluster

import talweg as tw
from benchmarks.harness import RACE, Table, duration, geometric_mean, once, race, seconds
from benchmarks.rugged import Rugged, rugged_functions

jax.config.update("jax_enable_x64", True)

X = np.linspace(-5, 5, 64)
P0 = np.array([2.0, 0.0, 1.0, 0.0])
SEEDS = 2


def rosenbrock(x: Any) -> Any:
    return (1 - x[0]) ** 2 + 100 * (x[1] - x[0] ** 2) ** 2


def peak(x: Any, height: Any, centre: Any, width: Any, base: Any, exp: Any = np.exp) -> Any:
    return height * exp(-0.5 * ((x - centre) / width) ** 2) + base


def peaks(count: int) -> np.ndarray:
    random = np.random.default_rng(0)
    truth = random.uniform([1, -1, 0.7, -0.5], [3, 1, 1.5, 0.5], (count, 4))
    return peak(X, *truth.T[..., None]) + 0.05 * random.standard_normal((count, len(X)))


def starts_for(count: int) -> np.ndarray:
    return np.random.default_rng(0).uniform(-2, 2, (count, 2))


def by_optimistix(solve: Callable[[Any], Any], inputs: np.ndarray, answers: np.ndarray) -> float:
    """Return the seconds for each problem, by the better of `vmap` and `lax.map`, once compiled."""
    on_device = jnp.asarray(inputs)

    def timed(mapped: Callable[[Any], Any]) -> float:
        require_close(mapped(on_device), answers)
        return min(once(lambda: mapped(on_device).block_until_ready()) for _ in range(2))

    ways = (jax.vmap(solve), partial(jax.lax.map, solve))
    return min(timed(jax.jit(way)) for way in ways) / len(inputs)


def by_loop(solve: Callable[[Any], Any], inputs: np.ndarray, answers: np.ndarray) -> float:
    require_close([solve(item) for item in inputs], answers[: len(inputs)])
    return once(lambda: [solve(item) for item in inputs]) / len(inputs)


def require_close(theirs: Any, ours: np.ndarray) -> None:
    errors = np.abs(np.abs(theirs) - np.abs(ours)).max(axis=1)  # A width may have either sign.
    if np.quantile(errors, 0.99) > 1e-4:
        raise AssertionError("A peer did not reach the same answers.")


def many_starts() -> Iterator[list[str]]:
    starts, work = starts_for(10_000), "10,000 starts of BFGS on Rosenbrock"
    solve = partial(tw.minimize_many, rosenbrock, starts, method="bfgs")
    batch, ours = solve(), seconds(solve, 1.0)
    assert batch.success.all()
    solver = optx.BFGS(rtol=1e-6, atol=1e-6)

    def one(x0: Any) -> Any:
        return optx.minimise(lambda x, _: rosenbrock(x), solver, x0, throw=False).value

    yield race(work, ours, "Optimistix", by_optimistix(one, starts, batch.x) * len(starts), 10)
    each = by_loop(lambda x0: scipy.optimize.minimize(rosenbrock, x0).x, starts[:200], batch.x)
    yield race(work, ours, "SciPy loop", each * len(starts), 1000)


def many_fits() -> Iterator[list[str]]:
    y, work = peaks(100_000), "100,000 Gaussian fits of 64 points"
    solve = partial(tw.fit_many, peak, X, y, P0)
    batch, ours = solve(), seconds(solve, 1.0)
    assert batch.success.all()
    solver = optx.LevenbergMarquardt(rtol=1e-6, atol=1e-6)

    def residuals(p: Any, data: Any) -> Any:
        return peak(X, *p, exp=jnp.exp) - data

    def one(data: Any) -> Any:
        return optx.least_squares(residuals, solver, jnp.asarray(P0), data, throw=False).value

    yield race(
        work, ours, "Optimistix", by_optimistix(one, y[:10_000], batch.x[:10_000]) * len(y), 20
    )
    each = by_loop(lambda data: scipy.optimize.curve_fit(peak, X, data, P0)[0], y[:2000], batch.x)
    yield race(work, ours, "SciPy loop", each * len(y), 50)
    two, single = (seconds(partial(solve, threads=threads), 1.5) for threads in (2, 1))
    yield race(f"{work}, two threads", two, "one thread", single, 1.8)


def many_constrained() -> Iterator[list[str]]:
    random, count = np.random.default_rng(0), 10_000

    def in_disc(radius: Any) -> dict[str, Any]:
        disc = {"type": "ineq", "fun": lambda x, r: r**2 - x @ x, "args": (radius,)}
        return {"constraints": disc}

    def hs71(x: Any) -> Any:
        return x[0] * x[3] * (x[0] + x[1] + x[2]) + x[2]

    def on_sphere(square: Any) -> dict[str, Any]:
        product = {"type": "ineq", "fun": lambda x: np.prod(x) - 25}
        sphere = {"type": "eq", "fun": lambda x, a: x @ x - a, "args": (square,)}
        return {"bounds": [(1, 5)] * 4, "constraints": [product, sphere]}

    def row(work: str, fun: Any, x0: Any, limits: Any, values: np.ndarray) -> list[str]:
        solve = partial(tw.minimize_many, fun, x0, **limits(tw.Each(values)))
        batch, ours = solve(), seconds(solve, 1.0)
        assert batch.success.all()
        slsqp = partial(scipy.optimize.minimize, fun, x0, method="SLSQP", tol=1e-9)
        each = by_loop(lambda value: slsqp(**limits(value)).x, values[:200], batch.x)
        return race(f"{count:,} {work}", ours, "SLSQP loop", each * count, None)

    radii, squares = random.uniform(0.5, 1.3, count), random.uniform(35, 45, count)
    yield row("discs around Rosenbrock", rosenbrock, [0.0, 0.0], in_disc, radii)
    yield row("spheres in Hock-Schittkowski 71", hs71, [1.0, 5.0, 5.0, 1.0], on_sphere, squares)


def growth() -> Iterator[list[str]]:
    for count in (10_000, 100_000, 1_000_000):
        solve = partial(tw.fit_many, peak, X, np.tile(peaks(10_000), (count // 10_000, 1)), P0)
        taken = seconds(solve, 0.0) if count < 10**6 else once(solve)
        tracemalloc.start()
        batch = solve()
        kept, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert batch.success.all()
        sizes = (f"{size / 1e6:.1f} MB" for size in (kept, most - kept))
        yield [f"{count:,}", duration(taken), duration(taken / count), *sizes]


def trials(search: Callable[[Rugged, int], Any], index: int) -> tuple[int, float]:
    """Return how often a search solves a multimodal function, and its mean time."""
    functions = [rugged_functions(seed)[index] for seed in range(SEEDS)]
    started, solved = time.perf_counter(), 0
    for seed, function in enumerate(functions):
        solved += function.is_solved_by(search(function, seed).fun)
    return solved, (time.perf_counter() - started) / SEEDS


def global_searches() -> Iterator[list[str]]:
    searches: list[Callable[[Rugged, int], Any]] = [
        lambda f, seed: tw.multistart(f.fun, f.box, seed=seed),
        lambda f, seed: scipy.optimize.differential_evolution(f.fun, f.box, rng=seed),
        lambda f, seed: scipy.optimize.dual_annealing(f.fun, f.box, rng=seed),
    ]
    rows = []
    for index, function in enumerate(rugged_functions()):
        searches[0](function, SEEDS)
        rows.append([trials(search, index) for search in searches])
        cells = (f"{solved} of {SEEDS}, {duration(taken)}" for solved, taken in rows[-1])
        yield [function.name, *cells]
    solved, times = np.transpose(rows)
    yield ["Solved", *(f"{total:.0f} of {SEEDS * len(rows)}" for total in solved.sum(axis=1))]
    for label, summary in (("Total time", sum), ("Geometric mean", geometric_mean)):
        ours, *theirs = map(summary, times)
        ratios = (f"{t / ours:.3g}x" + " **missed**" * bool(t < 10 * ours) for t in theirs)
        yield [label, duration(ours), *(f"{duration(t)}, {r}" for t, r in zip(theirs, ratios))]


def on_a_cluster() -> Iterator[list[str]]:
    def valley(x: Any) -> Any:
        return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    def draw(count: int) -> np.ndarray:
        return np.random.default_rng(0).uniform(-2, 2, (count, 10))

    solve = partial(tw.minimize_many, valley, method="bfgs")
    starts = draw(int(10 * 20_000 / seconds(partial(solve, draw(20_000), threads=2), 0.0)))
    local = once(partial(solve, starts, threads=2))
    here = {"host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, threads_per_worker=1, **here) as own, Client(own) as client:
        solve(draw(20_000), client=client)
        spread = once(partial(solve, starts, client=client))
    work = f"{len(starts):,} starts in 10 variables, on two workers of one thread"
    yield race(work, spread, "two local threads", local, 0.7)


def run() -> Iterator[Table]:
    yield Table(
        "Batches",
        "Whole calls, tracing and verdicts included, to full precision. Optimistix is compiled "
        "already and stops at 1e-6. SciPy has its defaults. The peers' times for the fits and "
        "SciPy's for the starts are scaled up from a part of the batch.",
        RACE,
        [*many_starts(), *many_fits()],
    )
    yield Table(
        "Batches with constraints",
        "Whole calls, in which the radius of a constraint differs between the problems. SLSQP "
        "takes differences and stops at 1e-9, and its time is scaled up from 200 problems.",
        RACE,
        list(many_constrained()),
    )
    yield Table(
        "Growth of a batch of fits",
        "Memory is what NumPy and Python allocate during the call, beyond the inputs.",
        ("Fits", "Time", "Each", "Outputs", "Other memory at the peak"),
        list(growth()),
    )
    yield Table(
        "Global search",
        "How often the lowest value is reached within 1e-4, and the mean time, with all defaults. "
        "The target is to succeed as often in a tenth of the time.",
        ("Function", "multistart", "differential_evolution", "dual_annealing"),
        list(global_searches()),
    )
    yield Table(
        "Dask",
        "A batch of about 10 s, on a running cluster of local processes.",
        RACE,
        list(on_a_cluster()),
    )
