"""The main job: small solves, first calls, wide and tall problems, black boxes and start-up."""

import itertools
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import nlopt
import numpy as np
import optax
import optimistix as optx
from scipy import optimize

import talweg as tw
from benchmarks.harness import RACE, Table, once, race, seconds

jax.config.update("jax_enable_x64", True)

Rows = Iterator[list[str]]
ACCURACY = 1e-4
"""Every solver must end this close to the minimum. SciPy's default comes no closer."""


def rosenbrock(x: Any, xp: Any = np) -> Any:
    return xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def rosenbrock_gradient(x: Any) -> Any:
    gap, gradient = x[1:] - x[:-1] ** 2, np.zeros_like(x)
    gradient[:-1] = -400 * x[:-1] * gap - 2 * (1 - x[:-1])
    gradient[1:] += 200 * gap
    return gradient


def timed(solve: Callable[[], Any], answer: Any = 1.0) -> float:
    """Return the time of a solver, having checked that it finds the answer."""
    assert np.abs(np.asarray(solve()) - answer).max() < ACCURACY
    return seconds(solve)


def by_nlopt(x0: Any) -> Any:
    def objective(x: Any, gradient: Any) -> float:
        if gradient.size:
            gradient[:] = rosenbrock_gradient(x)
        return float(rosenbrock(x))

    solver = nlopt.opt(nlopt.LD_LBFGS, len(x0))
    solver.set_min_objective(objective)
    solver.set_xtol_abs(1e-6)
    return solver.optimize(x0)


def by_optimistix(fun: Callable[..., Any]) -> Callable[[Any], Any]:
    solver = optx.BFGS(rtol=1e-6, atol=1e-6)
    compiled = jax.jit(lambda x: optx.minimise(fun, solver, x, max_steps=5000, throw=False).value)
    return lambda x: compiled(x).block_until_ready()


def small(n: int) -> Rows:
    x0 = np.array([-1.2, 1.0]) if n == 2 else np.zeros(n)
    again, work = timed(lambda: tw.minimize(rosenbrock, x0).x), f"{n} variables, `minimize` again"
    yield race(
        work, again, "SciPy's default", timed(lambda: optimize.minimize(rosenbrock, x0).x), 30
    )
    yield race(work, again, "NLopt L-BFGS, gradient given", timed(lambda: by_nlopt(x0)), 2)
    problem, peer = tw.Problem(rosenbrock, x0), by_optimistix(lambda x, _: rosenbrock(x, jnp))
    ours, theirs = timed(lambda: problem.minimize(x0).x), timed(partial(peer, jnp.array(x0)))
    yield race(f"{n} variables, `Problem.minimize`", ours, "Optimistix, compiled", theirs, 2)


def first_calls() -> Rows:
    def new_function(xp: Any, power: int, bend: str) -> Callable[..., Any]:
        """Each is of a structure that has not been seen, and has its minimum at (1, 1)."""
        return lambda x, *_: rosenbrock(x, xp) + getattr(xp, bend)((x[0] - 1) ** power) ** 2

    ours, scipy, optimistix = [], [], []
    for variant in itertools.product((2, 3, 4), ("sin", "tanh", "arctan")):
        fun, x0 = new_function(np, *variant), np.array([-0.2, 1.0])
        ours.append(once(partial(tw.minimize, fun, x0)))
        scipy.append(once(partial(optimize.minimize, fun, x0)))
        optimistix.append(once(partial(by_optimistix(new_function(jnp, *variant)), x0)))
    work, median = "First call on a new function of 2 variables", statistics.median(ours)
    yield race(work, median, "Optimistix's first call", statistics.median(optimistix), 20)
    yield race(work, median, "SciPy's default", statistics.median(scipy), 0.5)


def wide(n: int = 100_000, gtol: float = 1e-6) -> Rows:
    weights, x0 = np.geomspace(1, 1000, n), np.zeros(n)

    def fun(x: Any, xp: Any = np) -> Any:
        return xp.sum(weights * (x - 1) ** 2) + xp.sum((x[1:] - x[:-1]) ** 4)

    def with_gradient(x: Any) -> tuple[float, Any]:
        miss, step = x - 1, np.diff(x)
        gradient, cube = 2 * weights * miss, step * step * step
        gradient[1:] += 4 * cube
        gradient[:-1] -= 4 * cube
        return (weights * miss) @ miss + cube @ step, gradient

    solver, on_device = optax.lbfgs(memory_size=10), partial(fun, xp=jnp)

    def advance(carry: Any) -> Any:
        x, state = carry
        value, gradient = optax.value_and_grad_from_state(on_device)(x, state=state)
        update, state = solver.update(
            gradient, state, x, value=value, grad=gradient, value_fn=on_device
        )
        return optax.apply_updates(x, update), state

    def unfinished(carry: Any) -> Any:
        count, gradient = (optax.tree.get(carry[1], name) for name in ("count", "grad"))
        return (count == 0) | (jnp.abs(gradient).max() > gtol)

    by_optax = jax.jit(lambda x: jax.lax.while_loop(unfinished, advance, (x, solver.init(x)))[0])
    options = {"gtol": gtol, "ftol": 0, "maxcor": 10}
    solvers = [
        lambda: tw.minimize(fun, x0, method="l-bfgs", options=options).x,
        lambda: np.asarray(by_optax(x0)),
        lambda: (
            optimize.minimize(with_gradient, x0, jac=True, method="L-BFGS-B", options=options).x
        ),
    ]
    for solve in solvers:
        assert np.abs(with_gradient(solve())[1]).max() <= gtol
    ours, with_optax, scipy = (_best_at_rest(solve) for solve in solvers)
    tracemalloc.start()
    solvers[0]()
    memory = tracemalloc.get_traced_memory()[1] / (2 * 10 * 8 * n)
    tracemalloc.stop()
    work = f"L-BFGS, {n:,} variables"
    yield race(work, ours, "Optax, compiled", with_optax, 2.5)
    yield race(work, ours, "SciPy, gradient given", scipy, 10)
    yield [
        f"{work}: peak memory",
        f"{memory:.2f}x the history's",
        "",
        "",
        "",
        _limit(memory, 1.5, "x"),
    ]


def _best_at_rest(solve: Callable[[], Any]) -> float:
    time.sleep(0.5)  # The threads of the last solver go on spinning for a while.
    return seconds(solve, 1.0)


def tall(rows: int = 200_000, columns: int = 100) -> Rows:
    rng = np.random.default_rng(0)
    X, y, w = (
        rng.normal(size=(rows, columns)),
        rng.choice([-1.0, 1.0], rows),
        np.full(columns, 0.01),
    )

    def loss(w: Any, X: Any, y: Any, xp: Any = np) -> Any:
        return xp.mean(xp.logaddexp(0, -y * (X @ w)))

    tw.Problem(loss, w, (X, y))  # So that no import or compile is counted.
    tracemalloc.start()
    problem = tw.Problem(loss, w, (X, y))
    memory = tracemalloc.get_traced_memory()[1] / X.nbytes
    tracemalloc.stop()
    compiled, on_device = (
        jax.jit(jax.value_and_grad(partial(loss, xp=jnp))),
        jax.device_put((w, X, y)),
    )
    ours = timed(lambda: problem.value_and_gradient(w)[1], np.asarray(compiled(*on_device)[1]))
    theirs = seconds(lambda: jax.block_until_ready(compiled(*on_device)))
    work = f"Logistic loss and gradient, {rows:,} x {columns}"
    yield race(work, ours, "JAX, compiled", theirs, 2)
    yield [f"{work}: peak memory", f"{memory:.1%} of the data's", "", "", "", "one copy"]


def black_box(n: int) -> Rows:
    x0, calls = np.array([-1.2, 1.0]) if n == 2 else np.zeros(n), [0]

    def counting(x: Any) -> float:
        calls[0] += 1
        return math.fsum(
            100 * (b - a * a) ** 2 + (1 - a) ** 2 for a, b in itertools.pairwise(x.tolist())
        )

    ours, theirs = (
        timed(lambda: tw.minimize(counting, x0).x),
        timed(lambda: optimize.minimize(counting, x0).x),
    )
    yield race(f"{n} variables, cannot be traced", ours, "SciPy's default", theirs, 3)


def start_up() -> Rows:
    def process(module: str, **variables: str) -> float:
        script = f"import numpy as np; from {module} import minimize; assert minimize(lambda x: "
        script += "np.sum(100*(x[1:] - x[:-1]**2)**2 + (1 - x[:-1])**2), np.zeros(3)).fun < 1e-8"
        command = [sys.executable, "-c", script]
        environment = os.environ | variables
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
        return once(lambda: subprocess.run(command, env=environment, check=True))

    ours, theirs = (
        min(process(module) for _ in range(7)) for module in ("talweg", "scipy.optimize")
    )
    yield race("Fresh process: import and first solve", ours, "SciPy", theirs, 1 / 1.5)
    with tempfile.TemporaryDirectory() as empty:
        cold = process("talweg", NUMBA_CACHE_DIR=empty)
    yield [
        "The first solve ever after installing",
        f"{cold:.1f} s",
        "",
        "",
        "",
        _limit(cold, 10, " s"),
    ]


def _limit(measured: float, limit: float, unit: str) -> str:
    return f"at most {limit:g}{unit}" + ("" if measured <= limit else " **missed**")


def run() -> Iterator[Table]:
    parts = [
        *map(small, (2, 5, 10)),
        first_calls(),
        wide(),
        tall(),
        *map(black_box, (2, 10)),
        start_up(),
    ]
    yield Table(
        "The main job",
        "Small problems are Rosenbrock's function, and every solver must end within 0.0001 of its "
        "minimum; Talweg's times include the verdict. The wide one is an ill-conditioned chain, "
        "solved to a largest gradient component of 1e-6 with a history of 10. Times are the best "
        "of several, but first calls are the median over nine functions.",
        RACE,
        list(itertools.chain(*parts)),
    )
