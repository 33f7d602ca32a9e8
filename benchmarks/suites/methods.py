"""The first-order, Newton and simplex methods against PyTorch, Optax, Optimistix and SciPy."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import optimistix
import scipy.optimize
import torch

import talweg as tw
from benchmarks.harness import RACE, Table, race, seconds
from benchmarks.problems import PROBLEMS, Standard

jax.config.update("jax_enable_x64", True)

LR = 1e-4
TORCH: list[tuple[tw.Method, Callable[..., Any]]] = [
    (tw.GradientDescent(LR), partial(torch.optim.SGD, lr=LR)),
    (tw.Momentum(LR), partial(torch.optim.SGD, lr=LR, momentum=0.9)),
    (tw.Nesterov(LR), partial(torch.optim.SGD, lr=LR, momentum=0.9, nesterov=True)),
    (tw.Adagrad(0.1), partial(torch.optim.Adagrad, lr=0.1)),
    (tw.RMSprop(LR), partial(torch.optim.RMSprop, lr=LR, alpha=0.9)),
    (tw.AdaDelta(0.1), partial(torch.optim.Adadelta, lr=0.1)),
    (tw.Adam(0.01), partial(torch.optim.Adam, lr=0.01)),
    (tw.Adam(0.01, weight_decay=0.1), partial(torch.optim.Adam, lr=0.01, weight_decay=0.1)),
    (tw.AdamW(0.01), partial(torch.optim.AdamW, lr=0.01)),
]
RACERS = [
    (tw.GradientDescent(LR), partial(torch.optim.SGD, lr=LR), optax.sgd(LR)),
    (tw.Momentum(1e-5), partial(torch.optim.SGD, lr=1e-5, momentum=0.9), optax.sgd(1e-5, 0.9)),
    (tw.Adam(1e-5), partial(torch.optim.Adam, lr=1e-5), optax.adam(1e-5)),
]


def rosenbrock(x: Any) -> Any:
    """Work on the arrays of NumPy, PyTorch and JAX alike."""
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def start(n: int) -> Any:
    return np.resize([-1.2, 1.0], n)


def talweg_steps(method: tw.Method, x0: Any, steps: int, record: bool = False) -> tw.Result:
    options = {"maxiter": steps, "gtol": 0, "record": record}
    result = tw.minimize(rosenbrock, x0, method=method, options=options)
    assert result.nit == steps and result.derivatives == "exact"
    return result


def torch_steps(optimiser: Callable[..., Any], x0: Any, steps: int) -> Iterator[Any]:
    x = torch.tensor(x0, requires_grad=True)
    stepper = optimiser([x])
    for _ in range(steps):
        stepper.zero_grad()
        rosenbrock(x).backward()
        stepper.step()
        yield x.detach().numpy()


def optax_steps(optimiser: Any, x0: Any, steps: int) -> Callable[[], Any]:
    def step(carried: Any, _: None) -> Any:
        x, state = carried
        updates, state = optimiser.update(jax.grad(rosenbrock)(x), state, x)
        return (optax.apply_updates(x, updates), state), None

    scan = jax.jit(lambda x: jax.lax.scan(step, (x, optimiser.init(x)), length=steps)[0][0])
    x = jnp.asarray(x0)
    return lambda: scan(x).block_until_ready()


def agreement() -> Table:
    rows = []
    for method, optimiser in TORCH:
        ours = talweg_steps(method, start(10), 200, record=True).history.x[1:]
        theirs = [x.copy() for x in torch_steps(optimiser, start(10), 200)]
        gap = np.abs(ours - theirs).max()
        rows.append(
            [f"`{method}`", f"{gap:.0e}", "1e-10" + ("" if gap <= 1e-10 else " **missed**")]
        )
    how = "The largest difference from `torch.optim` over 200 steps on Rosenbrock, 10 variables."
    return Table("Agreement with PyTorch", how, ("Method", "Difference", "Target"), rows)


def first_order() -> Table:
    rows = []
    for n, steps, few, targets in ((2, 100_000, 200, (100, 1)), (1_000_000, 100, 5, (2, 2))):
        x0 = start(n)
        for method, for_torch, for_optax in RACERS:
            scan = optax_steps(for_optax, x0, steps)
            assert np.allclose(talweg_steps(method, x0, steps).x, scan(), atol=1e-8)
            ours = seconds(partial(talweg_steps, method, x0, steps)) / steps
            in_torch = min(
                seconds(
                    lambda optimiser=optimiser, x0=x0, few=few: [*torch_steps(optimiser, x0, few)]
                )
                for optimiser in (for_torch, partial(for_torch, fused=True))
            )
            work = f"{method.name}, {n:,} variables"
            rows.append(race(work, ours, "PyTorch", in_torch / few, targets[0]))
            rows.append(race(work, ours, "Optax, compiled", seconds(scan) / steps, targets[1]))
    how = (
        "The time of a step on Rosenbrock, gradient included, in float64. Talweg's is that of a "
        "whole `minimize`, and PyTorch's the better of its plain and fused optimisers. Talweg also "
        "computes the value and tests for convergence at each step, which Optax's scan does not."
    )
    return Table("First-order steps", how, RACE, rows)


def timed_to_minimum(solve: Callable[[], Any], accuracy: float) -> float:
    """Return the time of a solve of Rosenbrock, or infinity if it misses the minimum."""
    reached = rosenbrock(np.asarray(solve())) <= accuracy
    return seconds(solve, 0.1) if reached else np.inf


def against_scipy(
    name: str, n: int, peers: list[str], options: dict[str, float], **derivatives: Any
) -> list[str]:
    x0 = np.zeros(n)
    ours = timed_to_minimum(
        lambda: tw.minimize(rosenbrock, x0, method=name, options=options).x, 1e-12
    )

    def theirs(peer: str) -> float:
        tolerances = {"xtol": 1e-8} if peer == "Newton-CG" else options
        solve = partial(scipy.optimize.minimize, rosenbrock, x0, method=peer, **derivatives)
        return timed_to_minimum(lambda: solve(options={**tolerances, "maxiter": 10**5}).x, 1e-12)

    best, peer = min((theirs(peer), peer) for peer in peers)
    assert np.isfinite(best + ours)
    return race(f"{name}, {n} variables", ours, f"SciPy {peer}", best, 20)


def against_optimistix(n: int, options: dict[str, float]) -> list[str]:
    solver = optimistix.NelderMead(rtol=0, atol=options["xatol"])

    @jax.jit
    def solve(x: Any) -> Any:
        return optimistix.minimise(
            lambda y, _: rosenbrock(y), solver, x, max_steps=10**5, throw=False
        ).value

    x0, problem = jnp.asarray(start(n)), tw.Problem(rosenbrock, start(n))
    ours = timed_to_minimum(
        lambda: problem.minimize(method="nelder-mead", options=options).x, 1e-12
    )
    theirs = timed_to_minimum(lambda: solve(x0).block_until_ready(), 1e-12)
    assert np.isfinite(ours + theirs)
    return race(f"nelder-mead, {n} variables, `Problem`", ours, "Optimistix, compiled", theirs, 2)


def whole_solves() -> Table:
    simplex, slope = {"xatol": 1e-8, "fatol": 1e-8}, {"gtol": 1e-7}
    jac, hess = scipy.optimize.rosen_der, scipy.optimize.rosen_hess
    rows = [against_scipy("nelder-mead", n, ["Nelder-Mead"], simplex) for n in (2, 4)]
    rows.append(against_optimistix(2, simplex))
    for n in (2, 10, 50):
        rows.append(
            against_scipy("newton", n, ["Newton-CG", "trust-exact"], slope, jac=jac, hess=hess)
        )
        rows.append(against_scipy("cg", n, ["CG"], slope, jac=jac))
    how = (
        "Rosenbrock, to a value below 1e-12. Talweg's time includes tracing and the verdict. SciPy "
        "is given the derivatives, and for Newton its faster of Newton-CG and trust-exact counts."
    )
    return Table("Nelder-Mead, Newton and conjugate gradients", how, RACE, rows)


def calls(minimize: Callable[..., Any], problem: Standard, **more: Any) -> tuple[float, int]:
    """Return the calls until all but 1e-8 of the possible decrease is made, and those in all."""
    values = []

    def fun(x: Any) -> Any:
        values.append(problem.fun(x))
        return values[-1]

    options = {"xatol": 1e-8, "fatol": 1e-10, "maxfev": 10_000, "maxiter": 10_000, **more}
    minimize(fun, problem.x0, method="Nelder-Mead", options=options)
    close = np.array(values) - problem.least <= 1e-8 * (values[0] - problem.least)
    return (close.argmax() + 1 if close.any() else np.inf), len(values)


def simplex_calls() -> Table:
    rows = []
    with warnings.catch_warnings(action="ignore"):
        ours = np.array([calls(tw.minimize, problem, trace=False) for problem in PROBLEMS])
        for adaptive in (False, True):
            theirs = np.array(
                [calls(scipy.optimize.minimize, p, adaptive=adaptive) for p in PROBLEMS]
            )
            ratios = np.nanmedian(ours / theirs, axis=0)
            unsolved = f"{np.isinf(ours[:, 0]).sum()} / {np.isinf(theirs[:, 0]).sum()}"
            target = "at most 1" + ("" if ratios.max() <= 1 else " **missed**")
            rows.append([f"`adaptive={adaptive}`", *(f"{r:.2f}" for r in ratios), unsolved, target])
    how = (
        f"Talweg's calls over SciPy's, as the median over {len(PROBLEMS)} standard problems: until "
        "all but 1e-8 of the possible decrease is made, and in all at equal tolerances."
    )
    columns = ("SciPy's setting", "To the accuracy", "In all", "Unsolved, ours / SciPy's", "Target")
    return Table("Calls of an untraceable function by Nelder-Mead", how, columns, rows)


def run() -> Iterator[Table]:
    yield agreement()
    yield first_order()
    yield whole_solves()
    yield simplex_calls()
