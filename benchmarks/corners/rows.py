"""The calls that learn from data, from 10 to 10,000,000 rows, in each memory layout."""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
import optimistix as optx
from scipy import optimize, special
from sklearn import linear_model, neural_network

import talweg as tw
from benchmarks.corners.case import Case, Solver
from benchmarks.corners.variables import compiled
from talweg import estimators

SIZES = (10, 1000, 100_000, 10_000_000)
COLUMNS = 8


def layouts(X: Any) -> Iterator[tuple[str, Any]]:
    """Yield X as it is and, if it is large, the same numbers laid out otherwise."""
    yield "", X
    if len(X) >= 100_000:
        if X.ndim > 1:
            yield ", Fortran order", np.asfortranarray(X)
        yield ", strided", np.repeat(X, 2, axis=-1)[..., ::2]


def ringing(t: Any, a: Any, k: Any, w: Any, c: Any, *, xp: Any = np) -> Any:
    return a * xp.exp(-k * t) * xp.cos(w * t) + c


def ringing_jacobian(t: Any, a: float, k: float, w: float, c: float) -> Any:
    envelope = np.exp(-k * t)
    wave = envelope * np.cos(w * t)
    return np.stack([wave, -a * t * wave, -a * t * envelope * np.sin(w * t), np.ones_like(t)]).T


def fits(m: int) -> Iterator[Case]:
    random, p0 = np.random.default_rng(m), np.array([1.5, 0.4, 2.2, 0.0])
    times = np.linspace(0, 4, m)
    sigma = 0.03 + 0.01 * times
    y = ringing(times, 2, 0.6, 2, 0.3) + sigma * random.normal(size=m)

    def case(work: str, size: str, ours: Solver, peers: Any, loss: Any = np.square) -> Case:
        def error(p: Any) -> float:
            return np.log(np.sum(loss(ringing(times, *np.asarray(p)) - y)))

        return Case(work, size, ours, peers, error, 1e-6)

    def both(t: Any, **more: Any) -> tuple[Solver, dict[str, Solver]]:
        jacobian = None if more.get("trace") is False else ringing_jacobian
        theirs = {name: value for name, value in more.items() if name != "trace"}
        return lambda: tw.curve_fit(ringing, t, y, p0, **more)[0], {
            "SciPy": lambda: optimize.curve_fit(ringing, t, y, p0, jac=jacobian, **theirs)[0]
        }

    def by_optimistix(t: Any, y: Any) -> Any:
        solver = optx.LevenbergMarquardt(1e-6, 1e-6)
        return optx.least_squares(lambda p, _: ringing(t, *p, xp=jnp) - y, solver, p0).value

    for layout, t in layouts(times):
        ours, peers = both(t)
        peers["Optimistix, compiled"] = compiled(by_optimistix, t, y)
        yield case("`curve_fit`", f"{m:,}{layout}", ours, peers)
    t, size, scipy = times, f"{m:,}", both(times)[1]
    yield case("`curve_fit` with `sigma`", size, *both(t, sigma=sigma), lambda r: (r / sigma) ** 2)
    yield case("`curve_fit` with bounds", size, *both(t, bounds=(0, [5, 0.5, 5, 5])))
    robust = both(t, loss="soft_l1", f_scale=0.05, method="trf")
    yield case("`curve_fit`, robust", size, *robust, lambda r: np.hypot(r, 0.05) - 0.05)
    yield case("`curve_fit`, a black box", size, *both(t, trace=False))
    given = partial(tw.curve_fit, ringing, t, y, p0, jac=ringing_jacobian)
    yield case("`curve_fit` with `jac`", size, lambda: given()[0], scipy)
    yield case("`fit`", size, lambda: tw.fit(ringing, t, y, p0).x, scipy)
    if m <= 1000:
        covariance = np.diag(sigma**2) + 1e-3 * np.exp(-10 * np.abs(t - t[:, None]))
        whiten = partial(np.linalg.solve, np.linalg.cholesky(covariance))
        correlated = both(t, sigma=covariance)
        yield case("`curve_fit` with a covariance", size, *correlated, lambda r: whiten(r) ** 2)
    unstarted = partial(tw.fit, "y ~ a*exp(-k*t)*cos(w*t) + c", {"t": t, "y": y})
    yield case("`fit`, a formula with no start", size, lambda: _in_order(unstarted().x), {})

    def residuals(p: Any) -> Any:
        return ringing(t, *p) - y

    theirs = partial(optimize.least_squares, residuals, p0, lambda p: ringing_jacobian(t, *p))
    peers = {"SciPy": lambda: theirs(method="lm").x}
    yield case("`least_squares`", size, lambda: tw.least_squares(residuals, p0).x, peers)


def _in_order(named: dict[str, float]) -> list[float]:
    return [named[name] for name in "akwc"]


def logistic(w: Any, X: Any, y: Any) -> Any:
    z = X @ w
    return np.mean(np.logaddexp(0, z) - y * z) + w @ w / (2 * len(y))


def logistic_with_gradient(w: Any, X: Any, y: Any) -> tuple[float, Any]:
    z = X @ w
    value = np.mean(np.logaddexp(0, z) - y * z) + w @ w / (2 * len(y))
    return value, ((special.expit(z) - y) @ X + w) / len(y)


def tables(m: int) -> Iterator[Case]:
    random = np.random.default_rng(m)
    table = random.normal(size=(m, COLUMNS)) + random.normal(size=(m, 1))
    response = table @ random.normal(size=COLUMNS) / 2 + random.logistic(size=m)
    for layout, X in layouts(table):
        yield from learners(f"{m:,}{layout}", X, response, is_plain=not layout)


def spectra(m: int) -> Iterator[Case]:
    random, t = np.random.default_rng(m), np.linspace(0, 60, m)
    truth = np.column_stack([random.uniform(1, 2, 20), np.linspace(2, 58, 20), np.ones(20)]).ravel()

    def in_a_loop(t: Any, *p: Any) -> Any:
        return sum(a / (1 + ((t - c) / w) ** 2) for a, c, w in zip(p[::3], p[1::3], p[2::3]))

    def in_arrays(t: Any, *p: Any) -> Any:
        a, c, w = np.reshape(p, (-1, 3)).T
        return np.sum(a / (1 + ((t[:, None] - c) / w) ** 2), axis=1)

    if 1000 <= m <= 100_000:
        y, p0 = in_a_loop(t, *truth) + random.normal(0, 0.05, m), truth + random.normal(0, 0.05, 60)
        for form, model in (("a loop", in_a_loop), ("arrays", in_arrays)):
            yield Case(
                f"`curve_fit`, 20 peaks in {form}",
                f"{m:,}",
                partial(tw.curve_fit, model, t, y, p0),
                {"SciPy": partial(optimize.curve_fit, model, t, y, p0)},
                lambda found: np.log(np.sum((in_a_loop(t, *found[0]) - y) ** 2)),
                1e-6,
            )


def trimmed(m: int) -> Iterator[Case]:
    random = np.random.default_rng(m)
    X = random.normal(size=(m, 3))
    y, w0 = X @ [1, 2, 3] + random.standard_t(2, m), np.zeros(3)

    def squares(w: Any) -> Any:
        return np.mean(np.sort((X @ w - y) ** 2)[: m * 9 // 10])

    if m <= 100_000:
        peers = {"SciPy BFGS": lambda: optimize.minimize(squares, w0).x}
        ours = partial(tw.minimize, squares, w0)
        yield Case("`minimize`, a sorted sum", f"{m:,}", lambda: ours().x, peers, squares, 1e-6)


def learners(size: str, X: Any, response: Any, is_plain: bool) -> Iterator[Case]:
    w0, labels = np.zeros(COLUMNS), (response > np.median(response)).astype(int)
    data, epochs = (X, labels), min(200, max(1, 300_000 // len(X)))
    theirs = partial(optimize.minimize, logistic_with_gradient, w0, data, "L-BFGS-B", jac=True)
    yield Case(
        "`minimize`, a likelihood",
        size,
        lambda: tw.minimize(logistic, w0, data).x,
        {"SciPy L-BFGS-B": lambda: theirs().x},
        lambda w: logistic(w, *data),
        1e-7,
    )

    def estimator(name: str, module: Any, y: Any, slack: float, **options: Any) -> Case:
        def fit(module: Any) -> Any:
            return getattr(module, name)(**options).fit(X, y)

        def error(model: Any) -> float:
            return 1 - model.score(X[:100_000], y[:100_000])

        peers = {"scikit-learn": partial(fit, module)}
        return Case(f"`{name}`", size, partial(fit, estimators), peers, error, slack)

    yield estimator("LinearRegression", linear_model, response, 1e-9)
    yield estimator("LogisticRegression", linear_model, labels, 1e-3)
    network = {"hidden_layer_sizes": (32,), "max_iter": epochs, "n_iter_no_change": epochs}
    network |= {"random_state": 0, "learning_rate_init": 0.01}
    yield estimator("MLPClassifier", neural_network, labels, 0.05, **network)
    if is_plain:
        yield estimator("MLPRegressor", neural_network, response, 0.05, **network)
        with warnings.catch_warnings(action="ignore"):
            ours, peer = (
                partial(module.MLPClassifier(**network).fit(X[:1000], labels[:1000]).predict, X)
                for module in (estimators, neural_network)
            )
        yield Case("`MLPClassifier.predict`", size, ours, {"scikit-learn": peer})

    def squares(w: Any, X: Any, y: Any) -> Any:
        return np.mean((X @ w - y) ** 2) / 2

    rate = {"learning_rate": "constant", "eta0": 1e-3, "max_iter": epochs, "tol": None}
    sgd = linear_model.SGDRegressor(penalty=None, fit_intercept=False, **rate)
    yield Case(
        "`train`, a row at a time",
        size,
        lambda: tw.train(squares, w0, (X, response), "sgd", lr=1e-3, batch_size=1, epochs=epochs).x,
        {"scikit-learn": lambda: sgd.fit(X, response).coef_},
        lambda w: np.log(squares(w, X, response)),
        0.05,
    )


def completion(m: int) -> Iterator[Case]:
    random, side = np.random.default_rng(m), max(3, m // 100, int(m**0.5 * 1.5))
    U, V = random.normal(size=(2, side, 1 if m < 100 else 3))
    rows, columns = random.integers(side, size=(2, m))
    values = np.einsum("ij,ij->i", U[rows], V[columns])
    complete = partial(tw.complete_matrix, rows, columns, values, rank=U.shape[1], tol=1e-6)
    yield Case("`complete_matrix`", f"{m:,}", complete)


def cases() -> Iterator[Case]:
    for group in (fits, spectra, tables, trimmed, completion):
        for m in SIZES:
            yield from group(m)
