"""Small uses of each feature, which between them make Talweg compile every kernel.

A kernel that none of them reaches is left out of the wheel, and compiles at its first use.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy import integrate, optimize, sparse

import talweg as tw
from talweg.batch.device.host import HostDevice
from talweg.methods.first_order.base import FirstOrder
from talweg.methods.least_squares.sparse_systems import SparseSystems
from talweg.methods.registry import METHODS, SOLO
from talweg.native import products, propagation, sorts
from talweg.solve.tolerance import perturb_kernel

EXAMPLES: list[Callable[[], None]] = []

_START = [-1.2, 1.0]
_WIDE = 300_000  # Variables, enough for a step to be shared among threads.
_FEW_STEPS = {"maxiter": 3}
_FIRST_ORDER = [name for name, method in METHODS.items() if issubclass(method, FirstOrder)]
_RANDOM = np.random.default_rng(0)
_T = np.linspace(0, 5, 40)
_Y = 3 * np.exp(-0.7 * _T) + 1 + 0.05 * _RANDOM.normal(size=(8, len(_T)))
_SIGN_RULE = tw.UpdateRule(lambda g, state: np.sign(g), lr=0.1)
_DISC = {"type": "ineq", "fun": lambda x: 1 - x @ x}


def example(function: Callable[[], None]) -> Callable[[], None]:
    EXAMPLES.append(function)
    return function


def rosenbrock(x: Any) -> Any:
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def decay(t: Any, a: Any, k: Any, c: Any) -> Any:
    return a * np.exp(-k * t) + c


def chain(x: Any) -> Any:
    return np.append(x[0] - 1, x[1:] ** 3 + x[1:] - 2 * x[:-1])


def squares(w: Any, X: Any, y: Any) -> Any:
    return np.mean((X @ w - y) ** 2)


@example
def methods() -> None:
    for name in [None, *METHODS, *SOLO]:
        tw.minimize(rosenbrock, _START, method=name, options={"maxiter": 100, "record": True})
    for method in (tw.Newton(pure=True), tw.GradientDescent(step="exact"), _SIGN_RULE):
        tw.minimize(rosenbrock, _START, method=method, options=_FEW_STEPS)
    for rate in (1.0, 2.0):  # It oscillates, and then diverges.
        tw.minimize("x^2", [1], method=tw.GradientDescent(lr=rate))


@example
def verdicts() -> None:
    for formula in ("x^4 + y^2", "abs(x) + abs(y - x)", "exp(x) + y^2", "x^2 - y^2 + y^4"):
        tw.minimize(formula, [1, 0])
    tw.minimize("x * log(x) + sqrt(y)", [1, 1], bounds=(0, 2))
    tw.minimize(rosenbrock, _START, options={"trace": False})
    tw.minimize(rosenbrock, _START, tol=0.01, options={"trace": False})
    tw.minimize(lambda x: rosenbrock(x) + 1e-6 * _RANDOM.normal(), _START)
    tw.minimize(rosenbrock, _START, method="nelder-mead", tol=0.01)
    tw.minimize(rosenbrock, np.zeros((2, 2)))
    tw.minimize(rosenbrock, _START).hess_inv  # noqa: B018


@example
def wide_problems() -> None:
    weights = np.linspace(1, 2, _WIDE)
    tw.minimize(lambda x: np.sum(weights * np.cosh(x - 1)), np.zeros(_WIDE))
    for name in _FIRST_ORDER:
        options = _FEW_STEPS | {"lr": 0.1}
        tw.minimize(lambda x: np.sum(weights * x**2), weights, method=name, options=options)


@example
def fits() -> None:
    tw.fit(decay, _T, _Y[0]).intervals(profile=True)
    tw.fit(decay, _T, _Y[0], [1, 1, 0], loss="huber", bounds=(0, np.inf))
    tw.fit(decay, _T, np.round(_Y[0]), [1, 1, 1], loss="poisson")
    for loss in ("linear", "huber"):
        tw.fit(decay, _T, _Y[0], [1, 1, 0], sigma=0.05, sigma_x=0.5, loss=loss)
    tw.fit(decay, t := np.linspace(0, 5, 20_000), decay(t, 3, 1, 1), [1, 1, 0], sigma_x=0.02)
    tw.curve_fit(decay, _T, _Y[0], [1, 1, 0])
    tw.least_squares(lambda p: decay(_T, *p) - _Y[0], [1, 1, 0])
    tw.fit_likelihood(lambda p: np.sum(np.cosh(_Y - p[0])), [0.0]).intervals(profile=True)
    tw.root(chain, np.full(3, 2.0))


@example
def sparse_fits() -> None:
    n = 5000
    pattern = sparse.eye_array(n) + sparse.eye_array(n, k=-1)
    for kind in (np.int32, np.int64):  # SciPy chooses either for the indices.
        J = sparse.csr_array(pattern)
        J.indices, J.indptr = J.indices.astype(kind), J.indptr.astype(kind)
        SparseSystems(J).factor(J, np.ones(n))
    tw.least_squares(chain, np.full(n, 2.0))
    tw.least_squares(chain, np.full(n, 2.0), jac_sparsity=pattern, options={"trace": False})


@example
def constraints() -> None:
    tw.minimize(rosenbrock, _START, constraints=_DISC)
    tw.minimize(rosenbrock, _START, constraints=_DISC, options={"trace": False})
    tw.minimize("x + y", [0, 0], constraints=["x >= 3", "x^2 + y^2 <= 1"])
    y = np.linspace(0, 1, 1000) + _RANDOM.normal(size=1000)
    tw.minimize(lambda x: np.sum((x - y) ** 2), y, constraints={"type": "ineq", "fun": np.diff})


@example
def batches() -> None:
    starts = _RANDOM.normal(size=(8, 2))
    tw.minimize_many(rosenbrock, starts)
    tw.minimize_many(lambda x: rosenbrock(x) if x[0] < 0 else rosenbrock(x) + x[0] ** 3, starts)
    tw.minimize_many("x + y", starts, constraints=_DISC)
    tw.multistart(rosenbrock, [(-2, 2), (-2, 2)])
    tw.fit_many(decay, _T, np.tile(_Y, (50, 1)), [1, 1, 0]).residuals  # noqa: B018
    tw.fit_many(decay, _T, _Y, [1, 1, 0], loss="huber")
    tw.fit_many(decay, _T, _Y, [1, 1, 0], shared=["k"], options={"trace": False})
    tw.fit_many(decay, _T, _Y)
    tw.fit_many(decay, _T, _Y, [1, 1, 0], shared=["k"])


@example
def batches_on_a_device() -> None:
    device: Any = HostDevice()  # It links the same kernels as a GPU.
    tw.minimize_many(rosenbrock, _RANDOM.normal(size=(8, 2)), device=device)
    tw.fit_many(decay, _T, _Y, [1, 1, 0], device=device)


@example
def nested_solvers() -> None:
    def ode(t: Any, k: Any) -> Any:
        return integrate.odeint(lambda y, _: -k * y, [4.0], t)[:, 0]

    def integral(x: Any) -> Any:
        return integrate.quad(lambda t: np.cosh(t - x[0]), 0, 1)[0]

    def root(x: Any) -> Any:
        return (optimize.brentq(lambda t: t**3 + t - x[0], -9, 9) - 1) ** 2

    def recurrence(x: Any) -> Any:
        state = x[0]
        for _ in range(5000):
            state = state + 1e-3 * np.sin(state + x[1])
        return (state - 1) ** 2 + x[1] ** 2

    tw.fit(ode, _T, _Y[0], [1.0])
    for function, start in ((integral, [0.0]), (root, [0.0]), (recurrence, _START)):
        tw.minimize(function, start)


@example
def routines() -> None:
    """Those that only a large or an unusual problem would reach."""
    products.address_of_multiply()
    propagation.address_of_propagate()
    perturb_kernel(_T, np.empty_like(_T))
    sorts.address_of_order()


@example
def matrix_products() -> None:
    for dtype in map(np.dtype, (np.float32, np.float64)):
        products.describe((8, 8, 8), (8, 1, 8), dtype)
        products.address_of_transpose(dtype)


@example
def training() -> None:
    for dtype in (np.float64, np.float32):
        X = _RANDOM.normal(size=(64, 2000)).astype(dtype)
        for name in _FIRST_ORDER:
            tw.train(squares, np.zeros(2, dtype), (X[:, :2], X[:, 2]), name, epochs=1)
        tw.train(squares, np.zeros(2000, dtype), (X, X[:, 2]), epochs=1)
    for method in ("l-bfgs", _SIGN_RULE):
        tw.train(squares, np.zeros(2), (_Y[:, :2], _Y[:, 2]), method, epochs=3)


@example
def lab() -> None:
    tw.basins("(x^2 - 1)^2 + (y - x)^2", box=(-2, 2), size=8)
    with tempfile.TemporaryDirectory() as folder:
        tw.compare("rosenbrock").save(Path(folder, "report.html"))
        branching = tw.compare(lambda x: x @ x + max(x[0], 0) ** 3, _START, ["bfgs"])
        branching.save(Path(folder, "report.html"))
