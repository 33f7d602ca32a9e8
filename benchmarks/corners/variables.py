"""The calls that minimise one function, from 1 to 100,000 variables."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import nlopt
import numpy as np
import optax
import optimistix as optx
from scipy import optimize, sparse

import talweg as tw
from benchmarks.corners.case import Case, Solver

jax.config.update("jax_enable_x64", True)

SIZES = (1, 10, 1000, 100_000)
DENSE = 1000
"""The most variables for a method that keeps a matrix, or takes differences."""
STEPS = 200


class Smoothing:
    """A smooth signal that stays near noisy readings, under a loss that forgives outliers."""

    def __init__(self, n: int) -> None:
        random = np.random.default_rng(n)
        self.readings = readings = 1 + np.sin(np.arange(n) / 7) + 0.3 * random.standard_t(3, n)
        self.x0, self.n, self.size = np.full(n, 0.5), n, f"{n:,}"

        def value(x: Any, xp: Any = np) -> Any:
            return xp.sum(xp.sqrt(1 + (x - readings) ** 2)) + 4 * xp.sum((x[1:] - x[:-1]) ** 2)

        self.value = value

    def formula(self) -> str:
        terms = [f"sqrt(1 + (x[{i}] - {y})^2)" for i, y in enumerate(self.readings.tolist())]
        return " + ".join(terms + [f"4(x[{i + 1}] - x[{i}])^2" for i in range(self.n - 1)])

    def gradient(self, x: Any) -> Any:
        miss, step = x - self.readings, 8 * np.diff(x)
        gradient = miss / np.sqrt(1 + miss * miss)
        gradient[1:] += step
        gradient[:-1] -= step
        return gradient

    def hessian(self, x: Any) -> Any:
        diagonal, side = (1 + (x - self.readings) ** 2) ** -1.5, np.full(self.n - 1, -8.0)
        diagonal[1:] += 8
        diagonal[:-1] += 8
        return sparse.diags_array([side, diagonal, side], offsets=(-1, 0, 1), format="csr")

    def hessian_times(self, x: Any, v: Any) -> Any:
        product, step = (1 + (x - self.readings) ** 2) ** -1.5 * v, 8 * np.diff(v)
        product[1:] += step
        product[:-1] -= step
        return product

    def case(self, work: str, ours: Solver, peers: dict[str, Solver], error: Any = None) -> Case:
        error = error or self.value
        return Case(work, self.size, ours, peers, error, 1e-7 * self.value(self.x0))

    def ours(self, fun: Any = None, **more: Any) -> Solver:
        return lambda: tw.minimize(fun or self.value, self.x0, **more).x

    def scipy(self, method: str, fun: Any = None, **more: Any) -> dict[str, Solver]:
        more.setdefault("jac", self.gradient)
        solve = partial(optimize.minimize, fun or self.value, self.x0, method=method, **more)
        return {f"SciPy {method}": lambda: solve().x}

    def nlopt(self, algorithm: int = nlopt.LD_LBFGS, box: Any = None) -> dict[str, Solver]:
        def objective(x: Any, gradient: Any) -> float:
            if gradient.size:
                gradient[:] = self.gradient(x)
            return float(self.value(x))

        def solve() -> Any:
            solver = nlopt.opt(algorithm, self.n)
            solver.set_min_objective(objective)
            solver.set_ftol_rel(1e-9)
            solver.set_vector_storage(10)
            if box is not None:
                solver.set_lower_bounds(box[0])
                solver.set_upper_bounds(box[1])
            return solver.optimize(self.x0)

        return {"NLopt": solve}

    def optimistix(self, solver: Any) -> dict[str, Solver]:
        def solve(x: Any) -> Any:
            fun = lambda x, _: self.value(x, jnp)  # noqa: E731
            return optx.minimise(fun, solver(1e-6, 1e-5), x, max_steps=5000, throw=False).value

        return {"Optimistix, compiled": compiled(solve, self.x0)}


def compiled(function: Callable[..., Any], *arguments: Any) -> Solver:
    """Return a call of JAX's code for `function`, with the arguments on the device already."""
    jitted, on_device = jax.jit(function), cache(lambda: jax.device_put(arguments))
    return lambda: jax.block_until_ready(jitted(*on_device()))


def interfaces(p: Smoothing) -> Iterator[Case]:
    scipy = p.scipy("L-BFGS-B")
    peers = scipy | p.nlopt() | p.optimistix(optx.BFGS if p.n <= 10 else optx.LBFGS)
    yield p.case("`minimize`", p.ours(), peers)
    value = p.value
    yield p.case("`maximize`", lambda: tw.maximize(lambda x: -value(x), p.x0).x, peers)
    yield p.case("`minimize`, through an object", p.ours(lambda x: p.value(x)), peers)
    problem = tw.Problem(p.value, p.x0)
    yield p.case("`Problem.minimize`", lambda: problem.minimize().x, peers)
    yield p.case("`minimize` with `jac`", p.ours(jac=p.gradient), scipy | p.nlopt())
    watched = {"callback": lambda x: None}
    yield p.case("`minimize` with a callback", p.ours(**watched), p.scipy("L-BFGS-B", **watched))
    yield p.case("`minimize` with a history", p.ours(options={"record": True}), scipy)
    if p.n <= DENSE:
        unlimited = {"maxfun": 10**7}
        yield p.case(
            "`minimize`, a black box",
            p.ours(options={"trace": False}),
            p.scipy("L-BFGS-B", jac=None, options=unlimited),
        )
        readings = p.readings.tolist()

        def loop(x: Any) -> Any:
            total = sum((1 + (x[i] - readings[i]) ** 2) ** 0.5 for i in range(len(x)))
            return total + 4 * sum((x[i + 1] - x[i]) ** 2 for i in range(len(x) - 1))

        yield p.case("`minimize`, a Python loop", p.ours(loop), p.scipy("L-BFGS-B", loop))
        yield p.case("`minimize`, a formula", p.ours(p.formula()), p.scipy("L-BFGS-B", loop))

    def lasso(x: Any) -> Any:
        return p.value(x) + np.sum(np.abs(x - 1)) / 2

    kinked = p.scipy("L-BFGS-B", lasso, jac=lambda x: p.gradient(x) + np.sign(x - 1) / 2)
    yield p.case("`minimize` with an L1 penalty", p.ours(lasso), kinked, lasso)
    best = problem.minimize().x
    yield Case("`diagnose`", p.size, lambda: tw.diagnose(p.value, best))


def derivatives(p: Smoothing) -> Iterator[Case]:
    problem, value, x, v = tw.Problem(p.value, p.x0), partial(p.value, xp=jnp), p.x0, p.readings

    def case(work: str, ours: Solver, peer: Solver, truth: Any) -> Case:
        def error(found: Any) -> float:
            return np.abs(found - truth).max()

        return Case(work, p.size, ours, {"JAX, compiled": peer}, error, 1e-10)

    slope = jax.grad(value)
    yield case(
        "`Problem.gradient`", partial(problem.gradient, x), compiled(slope, x), p.gradient(x)
    )
    yield case(
        "`Problem.hessian_times`",
        partial(problem.hessian_times, x, v),
        compiled(lambda x, v: jax.jvp(slope, (x,), (v,))[1], x, v),
        p.hessian_times(x, v),
    )
    if p.n <= DENSE:
        peer = compiled(jax.hessian(value), x)
        yield case("`Problem.hessian`", partial(problem.hessian, x), peer, p.hessian(x).toarray())


def methods(p: Smoothing) -> Iterator[Case]:
    def named(method: str, peers: dict[str, Solver]) -> Case:
        return p.case(f"`{method}`", p.ours(method=method), peers)

    yield named("l-bfgs", p.scipy("L-BFGS-B") | p.nlopt() | p.optimistix(optx.LBFGS))
    yield named("cg", p.scipy("CG") | p.optimistix(optx.NonlinearCG))
    newtons = p.scipy("Newton-CG", hessp=p.hessian_times)
    yield named("newton", newtons | p.scipy("trust-ncg", hessp=p.hessian_times))
    if p.n <= DENSE:
        yield named("bfgs", p.scipy("BFGS") | p.optimistix(optx.BFGS))
        yield named("lm", p.scipy("trust-exact", hess=lambda x: p.hessian(x).toarray()))
        yield named("sqp", p.scipy("SLSQP"))
    if p.n <= 10:
        thorough = {"adaptive": p.n > 1, "maxfev": 10**5, "xatol": 1e-6, "fatol": 1e-9}
        simplex = p.scipy("Nelder-Mead", jac=None, options=thorough)
        yield named("nelder-mead", simplex | p.nlopt(nlopt.LN_NELDERMEAD))
        yield named("nes", simplex)

    for method, rule in (
        (tw.GradientDescent(0.01), optax.sgd(0.01)),
        (tw.Nesterov(0.001), optax.sgd(0.001, 0.9, nesterov=True)),
        (tw.RMSprop(0.001), optax.rmsprop(0.001, eps_in_sqrt=False)),
        (tw.Adam(0.001), optax.adam(0.001)),
    ):

        def steps(x: Any, rule: Any = rule) -> Any:
            def step(_: Any, carried: Any) -> Any:
                updates, state = rule.update(jax.grad(p.value)(carried[0], jnp), carried[1])
                return carried[0] + updates, state

            return jax.lax.fori_loop(0, STEPS, step, (x, rule.init(x)))[0]

        ours = p.ours(method=method, options={"maxiter": STEPS, "gtol": 0})
        peers = {"Optax, compiled": compiled(steps, p.x0)}
        yield p.case(f"`{method.name}`, {STEPS} steps", ours, peers)


def constraints(p: Smoothing) -> Iterator[Case]:
    box = optimize.Bounds(np.full(p.n, 0.25), np.full(p.n, 1.5))
    peers = p.scipy("L-BFGS-B", bounds=box) | p.nlopt(box=(0.25, 1.5))
    yield p.case("Bounds", p.ours(bounds=box), peers)
    pairs = [(0.25, 1.5)] * p.n
    yield p.case("Bounds, as pairs", p.ours(bounds=pairs), p.scipy("L-BFGS-B", bounds=pairs))

    def case(work: str, ours: Any, theirs: Any, violation: Callable[[Any], Any]) -> Case:
        def error(x: Any) -> float:
            return p.value(x) + 10 * np.sum(np.maximum(violation(x), 0))

        peers = p.scipy("trust-constr", constraints=theirs, hess=p.hessian)
        if p.n <= DENSE:
            peers |= p.scipy("SLSQP", constraints=theirs, options={"maxiter": 1000})
        return p.case(work, p.ours(constraints=ours), peers, error)

    total = optimize.LinearConstraint(sparse.csr_array(np.ones((1, p.n))), p.n / 2, p.n / 2)
    yield case("A fixed total", total, total, lambda x: abs(x.sum() - p.n / 2))
    ball = optimize.NonlinearConstraint(
        lambda x: x @ x,
        -np.inf,
        p.n / 4,
        lambda x: sparse.csr_array(2 * x[None]),
        lambda x, v: 2 * v[0] * sparse.eye_array(p.n),
    )
    inside = {"type": "ineq", "fun": lambda x: p.n / 4 - x @ x}
    yield case("Within a ball", inside, ball, lambda x: x @ x - p.n / 4)
    if p.n > 1:
        rises = sparse.eye_array(p.n - 1, p.n, k=1) - sparse.eye_array(p.n - 1, p.n)
        gentle = optimize.LinearConstraint(rises.tocsr(), -np.inf, 0.05)
        slow = {"type": "ineq", "fun": lambda x: 0.05 - np.diff(x)}
        for form, ours in (("a matrix", gentle), ("a function", slow)):
            yield case(
                f"A limit on each rise, as {form}", ours, gentle, lambda x: np.diff(x) - 0.05
            )


def squares(p: Smoothing) -> Iterator[Case]:
    def residuals(x: Any) -> Any:
        return np.concatenate([x + 0.2 * np.sin(x) - p.readings, 2 * np.diff(x)])

    def jacobian(x: Any) -> Any:
        rises = sparse.eye_array(p.n - 1, p.n, k=1) - sparse.eye_array(p.n - 1, p.n)
        return sparse.vstack([sparse.diags_array(1 + 0.2 * np.cos(x)), 2 * rises], format="csr")

    def small_jacobian(x: Any) -> Any:
        return np.vstack([np.diag(1 + 0.2 * np.cos(x)), 2 * np.diff(np.eye(p.n), axis=0)])

    given = small_jacobian if p.n <= 10 else jacobian
    peers = {"SciPy": lambda: optimize.least_squares(residuals, p.x0, given).x}
    for work, jac in (("`least_squares`", None), ("`least_squares` with `jac`", given)):
        ours = partial(tw.least_squares, residuals, p.x0, jac)
        yield p.case(work, lambda ours=ours: ours().x, peers, lambda x: np.sum(residuals(x) ** 2))


def cases() -> Iterator[Case]:
    for group in (interfaces, derivatives, methods, constraints, squares):
        for n in SIZES:
            yield from group(Smoothing(n))
