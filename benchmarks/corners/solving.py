"""Equations, searches on a line, and models with a solver or a long loop inside."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
import optimistix as optx
from scipy import integrate, optimize

import talweg as tw
from benchmarks.corners.batches import OPTIMISTIX, looped
from benchmarks.corners.case import Case
from benchmarks.corners.variables import DENSE, compiled


def systems(n: int) -> Iterator[Case]:
    loads, x0 = np.random.default_rng(n).uniform(0.5, 3, n), np.ones(n)

    def ring(x: Any, xp: Any = np) -> Any:
        return 3 * x + 0.3 * x**3 - xp.roll(x, 1) - xp.sin(xp.roll(x, -1)) - loads

    def jacobian(x: Any) -> Any:
        unit = np.eye(n)
        return unit * (3 + 0.9 * x**2) - np.roll(unit, -1, 1) - np.roll(unit, 1, 1) * np.cos(x)

    def case(work: str, peers: dict[str, Any], **more: Any) -> Case:
        def error(x: Any) -> float:
            return np.abs(ring(np.asarray(x))).max()

        return Case(work, f"{n:,}", lambda: tw.root(ring, x0, **more).x, peers, error, 1e-5)

    def by_optimistix(x: Any) -> Any:
        return optx.root_find(lambda x, _: ring(x, jnp), optx.Newton(1e-8, 1e-8), x).value

    scipy = {"SciPy krylov": lambda: optimize.root(ring, x0, method="krylov").x}
    if n < DENSE:
        scipy["SciPy hybr"] = lambda: optimize.root(ring, x0).x
    yield case("`root`", scipy | ({OPTIMISTIX: compiled(by_optimistix, x0)} if n < DENSE else {}))
    yield case("`root`, a black box", scipy, options={"trace": False})
    if n < DENSE:
        given = {"SciPy hybr": lambda: optimize.root(ring, x0, jac=jacobian).x}
        yield case("`root` with `jac`", given, jac=jacobian)


def lines(m: int) -> Iterator[Case]:
    logs = np.random.default_rng(m).normal(1, 0.4, m) ** 2 / 3

    def box_cox(power: Any) -> Any:
        return np.log(np.var(np.expm1(power * logs) / power)) / 2 - power * np.mean(logs)

    def case(work: str, options: Any = None, **where: Any) -> Case:
        ours = partial(tw.minimize_scalar, box_cox, options=options, **where)
        peers = {"SciPy": lambda: optimize.minimize_scalar(box_cox, **where).x}
        return Case(work, f"{m:,} rows", lambda: ours().x, peers, box_cox, 1e-9)

    yield case("`minimize_scalar`", bracket=(-2, -0.1))
    yield case("`minimize_scalar` with bounds", bounds=(-9, 3))
    yield case("`minimize_scalar`, a black box", {"trace": False}, bracket=(-2, -0.1))


def cooling(t: Any, loss: float, radiation: float, start: float) -> Any:
    def rates(_: float, y: Any) -> Any:
        return [loss * (y[1] - y[0]), loss * (y[0] - y[1]) - radiation * (y[1] ** 4 - 1)]

    span = {"t_span": (0, 6), "t_eval": t, "rtol": 1e-8, "atol": 1e-10}
    return integrate.solve_ivp(rates, y0=[start, 1.0], **span).y[1]


def swinging(t: Any, stiffness: float, drag: float, start: float) -> Any:
    def rates(y: Any, _: float) -> Any:
        return [y[1], -4 * stiffness * math.sin(y[0]) - drag * y[1]]

    return integrate.odeint(rates, [start, 0], t)[:, 0]


def gas(t: Any, attraction: float, size: float, heat: float) -> Any:
    def excess(volume: float, pressure: float) -> float:
        return (pressure + attraction / volume**2) * (volume - size) - 2 * heat

    return np.array([optimize.brentq(excess, size, 50, (1 + each,)) for each in t])


def glow(t: Any, depth: float, rate: float, height: float) -> Any:
    def emission(s: float) -> float:
        return math.exp(-depth / (1 + s) - rate * s)

    return height * np.array([integrate.quad(emission, 0, end)[0] for end in t])


def reservoir(t: Any, inflow: float, outflow: float, level: float) -> Any:
    levels = []
    for rain in np.sin(9 * t) ** 2:
        level = level + (inflow * rain - outflow * level * math.sqrt(level)) / 9
        levels.append(level)
    return np.array(levels)


MODELS = (
    ("`solve_ivp`", cooling, (10, 1000)),
    ("`odeint`", swinging, (10, 1000)),
    ("`brentq`", gas, (10, 1000)),
    ("`quad`", glow, (10, 1000)),
    ("a loop", reservoir, (10, 10_000)),
)
TRUTH, START = np.array([1.0, 0.3, 2.0]), np.array([1.2, 0.25, 1.8])


def nested(name: str, model: Callable[..., Any], m: int, is_small: bool) -> Iterator[Case]:
    random, t = np.random.default_rng(m), np.linspace(0, 6, m)
    ys = model(t, *TRUTH) + random.normal(0, 0.003, (1000 if is_small else 1, m))

    def squares(p: Any, y: Any = ys[0]) -> Any:
        return np.sum((model(t, *p) - y) ** 2)

    def case(work: str, ours: Any, theirs: Any) -> Case:
        peers = {"SciPy": theirs}
        return Case(f"{work}, {name}", f"{m:,}", ours, peers, lambda p: np.log(squares(p)), 1e-4)

    def by_scipy(i: int = 0) -> Any:
        return optimize.curve_fit(model, t, ys[i], START)[0]

    yield case("`curve_fit`", lambda: tw.curve_fit(model, t, ys[0], START)[0], by_scipy)
    if is_small:
        box = [(0.1, 3)] * 3
        ours, theirs = (
            partial(f, squares, START, bounds=box) for f in (tw.minimize, optimize.minimize)
        )
        yield case("`minimize`", lambda: ours().x, lambda: theirs().x)
        many = partial(tw.fit_many, model, t, ys, START)
        yield looped(
            f"`fit_many`, {name}",
            len(ys),
            lambda: many().x,
            by_scipy,
            lambda i, p: np.log(squares(p, ys[i])),
            sample=3,
        )


def mixes(k: int) -> Iterator[Case]:
    random, x0 = np.random.default_rng(k), np.full(6, 1 / 6)
    returns, risks = random.uniform(0, 1, (k, 6)), np.cov(random.normal(size=(6, 30)))
    rules = [
        {"type": "eq", "fun": lambda x: np.sum(x) - 1},
        {"type": "ineq", "fun": lambda x: 0.25 - x @ risks @ x},
    ]

    def loss(x: Any, gains: Any) -> Any:
        return -np.log1p(gains @ x)

    def one(i: int) -> Any:
        return optimize.minimize(loss, x0, (returns[i],), tol=1e-9, **limits).x

    limits = {"bounds": [(0, 1)] * 6, "constraints": rules}
    ours = partial(tw.minimize_many, loss, x0, (tw.Each(returns),), **limits)
    work = "`minimize_many`, bounds and two constraints"
    yield looped(work, k, lambda: ours().x, one, lambda i, x: loss(x, returns[i]), sample=20)


def cases() -> Iterator[Case]:
    for group, sizes in ((systems, (2, 30, 10_000)), (lines, (10, 100_000)), (mixes, (10, 10_000))):
        for size in sizes:
            yield from group(size)
    for name, model, sizes in MODELS:
        for m in sizes:
            yield from nested(name, model, m, m == sizes[0])
