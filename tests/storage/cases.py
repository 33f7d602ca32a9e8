"""What the samples hold: how each was made, and what must read the same when it is opened.

`python -m tests.storage.cases NAME.zip` writes them with the Talweg that is installed. It uses only
public names of release 0.1, so that it runs there too. Samples that are written never change.
"""

import json
import pickle
import sys
import warnings
import zipfile
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

import talweg as tw
from talweg import estimators

T = np.linspace(0, 5, 40)
Y = 3 * np.exp(-0.7 * T) + 0.01 * np.cos(40 * T)
X = np.c_[T, np.sin(T)]
TABLE = pd.DataFrame({"t": T, "s": X[:, 1], "y": Y, "g": np.arange(40) % 2})
VALLEY, DECAY = "(x-1)^2 + 5(y-x^2)^2", "a*exp(-k*x)"
EVERY_FUNCTION = """a*exp(-x) + (sec(x/9) + csc(1+x/9) + cot(1+x/9) + sech(x) + coth(1+x) + relu(x)
+ softplus(x) + clip(x, 1, 2) + log(1+x, 3) + erf(x) + |x| + x! + max(x, 1, e^x))/1000"""
START = [-1.0, 2.0]
METHODS = """gd momentum nesterov adagrad rmsprop adadelta adam adamw cg newton lm bfgs l-bfgs
nelder-mead nes sqp""".split()

Pair = namedtuple("Pair", "a b")


@dataclass(frozen=True, repr=False)
class OwnAdam(tw.Adam):
    name = "own"


def heavy_ball(g, state):
    state.v = 0.9 * state.v + g
    return state.v


def valley(x):
    return (x[0] - 1) ** 2 + 5 * (x[1] - x[0] ** 2) ** 2


def black_box(x):
    return valley(np.array(x.tolist(), float))


def nested(p):
    return np.sum((p["w"] - 1) ** 2) + (p["pair"].a - 2) ** 2 + (p["pair"].b - 3) ** 2


def decay(x, a, k):
    return a * np.exp(-k * x)


def misfits(p):
    return decay(T, *p) - Y


def loss(w, X, y):
    return np.mean((X @ w - y) ** 2)


def steps(method, start, count):
    return tw.minimize(valley, start, method=method, options={"maxiter": count, "record": True})


def train(start, method):
    return tw.train(loss, start, (X, Y), method=method, epochs=3, record=True)


def fit_on_dask():
    import dask.array as da

    return tw.fit(DECAY, da.from_array(T, 20), da.from_array(Y, 20))


def annotated():
    result = tw.minimize(valley, [3, 3])
    result["values"], result.note = [1, 2], "mine"
    assert result.message and result.hess_inv is not None
    return result


def complete(noise=0.0):
    rows, cols = np.nonzero(np.arange(120).reshape(12, 10) % 7)
    values = (rows + 1.0) * (cols + 2) + noise * np.cos(rows * cols)
    return tw.complete_matrix(sparse.coo_array((values, (rows, cols))), rank=1)


def solved(r):
    found = [r.fun, r.success, r.status, r.nit, r.nfev, r.njev, r.method, r.derivatives]
    return [r.x, r.jac, *found, r.verdict, r.finding.condition]


def inverted(r):
    return [*solved(r), r.hess_inv @ np.ones(r.hess_inv.shape[0])]


def fitted(f, x=T):
    found = [f.params, f.errors, f.covariance, f.correlation, f.chi_square, f.r_squared, f.dof]
    return [*found, f.x, f.title, f.verdict, f.intervals(), f.residuals, f.predict(x), f.band(x)]


def batched(b):
    return [b.x, b.fun, b.success, b.verdict, b.nit, b.shape, b.to_frame().columns.tolist()]


def trained(t):
    return [t.x, t.fun, t.method, t.epochs, t.nit, t.history.loss, t.history.x]


def unfinished(method):
    return lambda: steps(method, START, 3), lambda r: [*solved(r), r.history.x]


def estimator(name, y, **options):
    def make():
        return getattr(estimators, name)(**options).fit(TABLE[["t", "s"]], y)

    return make, lambda m: [m.predict(TABLE[["t", "s"]]), m.n_iter_, m.feature_names_in_, repr(m)]


ABOVE_HALF = {"type": "ineq", "fun": lambda x: x - 0.5}
FEW = {"max_iter": 4, "random_state": 0, "hidden_layer_sizes": (3,)}
CASES = {
    **{f"unfinished {method}": unfinished(method) for method in METHODS},
    "unfinished default": unfinished(None),
    "own method": unfinished(OwnAdam(lr=0.1)),
    "own rule": unfinished(tw.UpdateRule(heavy_ball, lr=0.01)),
    "solved": (lambda: tw.minimize(VALLEY, [3, 3]), inverted),
    "annotated": (annotated, lambda r: [r["values"], r.note, r.message, r.hess_inv]),
    "l-bfgs": (lambda: tw.minimize(valley, [3, 3], method="l-bfgs"), inverted),
    "black box": (lambda: tw.minimize(black_box, [3, 3], options={"trace": False}), solved),
    "maximum": (lambda: tw.maximize("1 - (x-2)^2 - y^2", {"x": 0, "y": 1}), inverted),
    "nested": (lambda: tw.minimize(nested, {"w": np.zeros((2, 2)), "pair": Pair(0, 0)}), solved),
    "bounded": (lambda: tw.minimize(valley, [0, 0], bounds=[(0, 0.5), (0, 2)]), solved),
    "saddle": (lambda: tw.minimize("x^2 - y^2", [1, 0], method="newton"), solved),
    "kink": (lambda: tw.minimize("abs(x-1) + abs(y)", [3, 3]), solved),
    "flat": (lambda: tw.minimize("(x+y)^2", [3, 3]), solved),
    "unbounded": (lambda: tw.minimize("x + y^2", [3, 3]), solved),
    "diverged": (lambda: tw.minimize("x^2", [3], method=tw.GradientDescent(lr=5)), solved),
    "wrong jac": (lambda: tw.minimize(black_box, [3, 3], jac=lambda x: x + 1), solved),
    "wide": (lambda: tw.minimize(lambda x: np.sum(np.cosh(x - 1)), np.zeros(300)), solved),
    "constrained": (
        lambda: tw.minimize(VALLEY, [3, 3], constraints=["x + y <= 1", "x >= 0"]),
        lambda r: [*solved(r), r.multipliers, r.active, r.violation],
    ),
    "interior point": (
        lambda: tw.minimize(lambda x: x @ x, np.ones(500), constraints=ABOVE_HALF),
        solved,
    ),
    "constrained kink": (lambda: tw.minimize("abs(x) + y", [3, 3], constraints="y >= 1"), solved),
    "infeasible": (lambda: tw.minimize("x^2", [3], constraints=["x <= 1", "x >= 2"]), solved),
    "squares": (
        lambda: tw.least_squares(misfits, [1, 1], bounds=(0, 2.5), loss="huber"),
        lambda r: [*solved(r), r.cost, r.grad, r.optimality, r.active_mask],
    ),
    "sum of squares": (
        lambda: tw.minimize(lambda p: np.sum(misfits(p) ** 2), [1, 1]),
        solved,
    ),
    "global": (
        lambda: tw.multistart("(x^2-1)^2 + y^2", [(-2, 2)] * 2),
        lambda r: [*solved(r), r.minima, r.starts, r.hops, r.chance_of_more],
    ),
    "fit": (lambda: tw.fit(DECAY, T, Y), fitted),
    "fit of a function": (lambda: tw.fit(decay, T, Y, [1, 1], sigma=1 + T), fitted),
    "fit with bounds": (lambda: tw.fit(decay, T, Y, bounds={"k": (0.5, 0.5)}), fitted),
    "fit of a table": (
        lambda: tw.fit("y ~ a*exp(-k*t) + b*s", TABLE),
        lambda f: fitted(f, TABLE),
    ),
    "fit of every function": (lambda: tw.fit(EVERY_FUNCTION, T, Y, {"a": 1}), fitted),
    "fit on Dask": (fit_on_dask, lambda f: [f.params, f.r_squared, f.points, f.predict(T)]),
    "fit with covariance": (lambda: tw.fit(DECAY, T, Y, sigma=np.eye(40) + 0.1), fitted),
    "fits": (
        lambda: tw.fit_many(DECAY, T, np.array([Y, 2 * Y]), p0=[1, 1]),
        lambda f: [*batched(f), f.stderr, f.covariance, f.to_json()],
    ),
    "batch": (lambda: tw.minimize_many(VALLEY, X[:6].reshape(2, 3, 2)), batched),
    "batch of dicts": (lambda: tw.minimize_many(VALLEY, {"x": T[:3], "y": T[:3]}), batched),
    "training": (lambda: train(np.zeros(2), "adam"), trained),
    "training on all data": (lambda: tw.train(loss, np.zeros(2), (X, Y), "l-bfgs"), trained),
    "completion": (complete, lambda c: [c.toarray(), c.rank, c.residual, c.history, c.success]),
    "inexact completion": (lambda: complete(0.1), lambda c: [c.toarray(), c.residual]),
    "learning curves": (
        lambda: tw.compare_training(loss, np.zeros(2), (X, Y), ["adam"], epochs=2, seeds=2),
        lambda s: [s.title, [row["loss"] for row in s.table.rows]],
    ),
    "linear": estimator("LinearRegression", Y),
    "logistic": estimator("LogisticRegression", Y > 1),
    "classifier": estimator("MLPClassifier", np.where(Y > 1, "high", "low"), **FEW),
    "regressor": estimator("MLPRegressor", Y, **FEW),
    "regressor by an object": estimator("MLPRegressor", Y, solver=tw.Adam(lr=0.1), **FEW),
    "regressor by l-bfgs": estimator("MLPRegressor", Y, solver="lbfgs", **FEW),
}

PARTS = {
    "fields": (
        lambda: dict(steps("l-bfgs", START, 3)),
        lambda d: [d["verdict"], d["derivatives"], d["history"].x, d["hess_inv"].todense()],
    ),
    "finding": (lambda: tw.minimize(VALLEY, [3, 3]).finding, lambda f: [f.condition, f.held]),
    "minima": (lambda: CASES["global"][0]().minima, lambda ms: [(m.x, m.reached) for m in ms]),
    "curve": (lambda: train(np.zeros(2), "adam").history, lambda c: [c.loss, c.x]),
    "methods": (lambda: [tw.Newton(pure=True), tw.Adam(lr=0.5), tw.SQP()], repr),
    "each": (lambda: tw.Each([1, 2]), lambda each: isinstance(each, tw.Each)),
}
"""What a result hands out or a call takes, pickled alone."""


def leaves(item):
    """Return the numbers and texts in any structure."""
    if isinstance(item, np.ndarray | np.generic):
        item = item.tolist()
    if isinstance(item, dict):
        item = list(item.items())
    if isinstance(item, tuple | list):
        return [leaf for part in item for leaf in leaves(part)]
    return [str(item) if item is None or isinstance(item, str) else float(item)]


def write(path):
    readings = {}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_LZMA) as archive:
        for name, (make, read) in (CASES | PARTS).items():
            made = make()
            archive.writestr(name, pickle.dumps(made))
            readings[name] = leaves(read(made))
        archive.writestr("readings.json", json.dumps(readings))


if __name__ == "__main__":
    from tests.storage import cases  # So that pickles name this module, and not `__main__`.

    warnings.simplefilter("ignore")
    cases.write(sys.argv[1])
