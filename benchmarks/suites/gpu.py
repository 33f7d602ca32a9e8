"""Batches on a GPU. It needs only `talweg[cuda]`, and uses Optimistix if JAX finds the GPU too."""

import os
import tempfile
from collections.abc import Iterator
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np

import talweg as tw
from benchmarks.harness import Table, duration, once, seconds, speed_up
from talweg.batch.device.choice import open_device

X, START = np.arange(64.0), [3.0, 32.0, 6.0, 1.0]
COLUMNS = "Measure", "Result", "Target"


def peak(x: Any, height: Any, centre: Any, width: Any, base: Any) -> Any:
    return height * np.exp(-0.5 * ((x - centre) / width) ** 2) + base


def rosenbrock(x: Any) -> Any:
    return (1 - x[0]) ** 2 + 100 * (x[1] - x[0] ** 2) ** 2


def peaks(count: int) -> np.ndarray:
    random, y = np.random.default_rng(0), np.empty((count, len(X)))
    for part in np.array_split(y, count // 100_000 + 1):
        truth = random.uniform([2, 26, 4, 0.5], [4, 38, 8, 1.5], (len(part), 4))
        part[:] = peak(X, *truth.T[..., None]) + random.normal(0, 0.1, part.shape)
    return y


def row(measure: str, result: str, target: str = "", is_met: bool = True) -> list[str]:
    return [measure, result, target + ("" if is_met else " **missed**")]


def rate(count: int, taken: float) -> str:
    return f"{count / taken / 1e6:.3g} million a second"


def readiness(device: Any) -> Iterator[list[str]]:
    y, novel = peaks(1000), "a / (1 + ((x - b) / c)^2)^2 + d"
    tw.fit_many(peak, X, y, START)
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, TALWEG_CACHE_DIR=folder):
        first = once(lambda: tw.fit_many(peak, X, y, START, device=device))
        new = once(lambda: tw.fit_many(novel, X, y, dict(zip("abcd", START)), device=device))
    yield row("The first model after installing, ready in", duration(first))
    yield row("A new model, ready in", duration(new), "15 s", new <= 15)


def fits(device: Any, count: int) -> Iterator[list[str]]:
    solve = partial(tw.fit_many, peak, X, peaks(count), START)
    found, expected = solve(device=device), solve()
    taken = seconds(partial(solve, device=device), 1.0)
    work = f"{count:,} Gaussian fits of 64 points"
    yield row(f"{work}, on the GPU", rate(count, taken), "20 million", count / taken >= 20e6)
    yield row(f"{work}, on the CPU", rate(count, once(solve)))
    yield row("Of those, finished on the GPU", f"{found.on_device / count:.3%}")
    same = float(np.mean(found.success == expected.success))
    yield row("Successes that are the CPU's", f"{same:.3%}", "all", same == 1)
    for name, field in {"parameters": "x", "errors": "stderr"}.items():
        ratios = (getattr(found, field) / getattr(expected, field))[
            found.success & expected.success
        ]
        gap = np.abs(ratios - 1).max()
        yield row(f"Largest relative difference of the {name}", f"{gap:.1e}", "1e-8", gap <= 1e-8)


def by_optimistix(starts: np.ndarray) -> float | None:
    """Return the seconds under `vmap`, once compiled and with the data on the GPU."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    try:
        import jax
        import optimistix as optx
    except ImportError:
        return None
    if jax.default_backend() != "gpu":
        return None
    jax.config.update("jax_enable_x64", True)
    solver = optx.BFGS(rtol=1e-6, atol=1e-6)

    def one(x0: Any) -> Any:
        return optx.minimise(lambda x, _: rosenbrock(x), solver, x0, throw=False).value

    solve, given = jax.jit(jax.vmap(one)), jax.numpy.asarray(starts)
    if np.quantile(np.abs(np.asarray(solve(given)) - 1), 0.99) > 1e-4:
        raise AssertionError("Optimistix did not reach the same answers.")
    return seconds(lambda: solve(given).block_until_ready())


def searches(device: Any, count: int) -> Iterator[list[str]]:
    starts = np.random.default_rng(0).uniform(-2, 2, (count, 2))
    solve = partial(tw.minimize_many, rosenbrock, starts, method="bfgs", device=device)
    assert solve().success.all()
    ours, theirs = seconds(solve, 1.0), by_optimistix(starts)
    yield row(f"{count:,} starts of BFGS on Rosenbrock, on the GPU", rate(count, ours))
    if theirs is None:
        yield row("Speed-up over Optimistix", "not run: it needs JAX with CUDA", "10x")
    else:
        yield row("Speed-up over Optimistix", speed_up(theirs / ours), "10x", theirs >= 10 * ours)


def run(device: Any = "cuda", count: int = 4_000_000) -> Iterator[Table]:
    os.environ["CUDA_CACHE_DISABLE"] = "1"  # Or the driver would know the models from earlier runs.
    try:
        opened = open_device(device)
    except tw.DeviceError as error:
        yield Table("Batches on a GPU", f"Not run. {error}", COLUMNS, [])
        return
    yield Table(
        "Batches on a GPU",
        f"On {opened.name}. Whole calls in float64, from NumPy to NumPy, with errors and verdicts.",
        COLUMNS,
        [*readiness(opened), *fits(opened, count), *searches(opened, count // 4)],
    )
