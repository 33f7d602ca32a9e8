"""Training networks, logistic regression and matrix completion."""

import math
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

import talweg as tw
from benchmarks.harness import RACE, Table, duration, once, race, seconds
from talweg.learn.network import initial_layers

Work = Callable[[], Any]


def loss(layers: Any, X: Any, y: Any) -> Any:
    (W1, b1), (W2, b2) = layers
    z = np.maximum(X @ W1 + b1, 0) @ W2 + b2
    z = z - z.max(axis=1, keepdims=True)
    return np.mean(np.log(np.exp(z).sum(axis=1)) - z[np.arange(len(y)), y])


def by_talweg(start: Any, X: Any, y: Any, size: int, epochs: int) -> Work:
    return lambda: tw.train(loss, start, (X, y), "adam", size, epochs, progress=False).x


def by_jax(start: Any, X: Any, y: Any, size: int, epochs: int) -> Work:
    import jax
    import optax

    adam, rows, labels = optax.adam(1e-3), jax.numpy.asarray(X), jax.numpy.asarray(y, "int32")

    def objective(layers: Any, X: Any, y: Any) -> Any:
        (W1, b1), (W2, b2) = layers
        z = jax.nn.relu(X @ W1 + b1) @ W2 + b2
        return optax.softmax_cross_entropy_with_integer_labels(z, y).mean()

    @jax.jit
    def scan(layers: Any, X: Any, y: Any, batches: Any) -> Any:
        def step(carry: Any, batch: Any) -> Any:
            value, g = jax.value_and_grad(objective)(carry[0], X[batch], y[batch])
            update, state = adam.update(g, carry[1])
            return (optax.apply_updates(carry[0], update), state), value

        return jax.lax.scan(step, (layers, adam.init(layers)), batches)[0][0]

    random = np.random.default_rng(0)
    order = np.concatenate([random.permutation(len(y)) for _ in range(epochs)])
    batches = jax.numpy.asarray(order.reshape(-1, size), "int32")
    return lambda: jax.tree.map(np.asarray, scan(start, rows, labels, batches))


def by_torch(start: Any, X: Any, y: Any, size: int, epochs: int) -> Work:
    import torch

    rows, labels = torch.from_numpy(X), torch.from_numpy(y)

    def work() -> Any:
        W1, b1, W2, b2 = (torch.tensor(a, requires_grad=True) for layer in start for a in layer)
        adam = torch.optim.Adam([W1, b1, W2, b2], fused=True)
        for _ in range(epochs):
            for batch in torch.randperm(len(y)).split(size):
                z = torch.addmm(b2, torch.addmm(b1, rows[batch], W1).relu(), W2)
                adam.zero_grad()
                torch.nn.functional.cross_entropy(z, labels[batch]).backward()
                adam.step()
        return [[a.detach().numpy() for a in layer] for layer in ((W1, b1), (W2, b2))]

    return work


def by_sklearn(start: Any, X: Any, y: Any, size: int, epochs: int) -> Work:
    from sklearn.neural_network import MLPClassifier

    options = {"batch_size": size, "max_iter": epochs, "n_iter_no_change": epochs, "alpha": 0}

    def work() -> Any:
        model = MLPClassifier((len(start[0][1]),), random_state=0, **options).fit(X, y)
        return list(zip(model.coefs_, model.intercepts_))

    return work


def adam_steps() -> Table:
    rows, random = [], np.random.default_rng(0)
    for sizes, size, count, epochs, targets in (
        ((64, 64, 10), 32, 1792, 100, (10, 10, 1.5)),
        ((784, 128, 10), 128, 12_800, 15, (3, 3, 1.2)),
    ):
        X = random.standard_normal((count, sizes[0]), np.float32)
        scores = X @ random.normal(size=(sizes[0], 10)) / math.sqrt(sizes[0])
        y = (scores + 0.5 * random.normal(size=scores.shape)).argmax(axis=1)
        start = [[a.astype("f4") for a in layer] for layer in initial_layers(sizes, "relu", random)]
        steps, name = epochs * count // size, f"{'-'.join(map(str, sizes))}, batch {size}"
        ours = by_talweg(start, X, y, size, epochs)
        reached, each = loss(ours(), X, y), seconds(ours, 2.0) / steps
        peers = {"PyTorch": by_torch, "scikit-learn": by_sklearn, "JAX, compiled scan": by_jax}
        for (peer, make), target in zip(peers.items(), targets):
            theirs = make(start, X, y, size, epochs)
            assert abs(math.log(loss(theirs(), X, y) / reached)) < 0.5, peer
            rows.append(race(name, each, peer, seconds(theirs) / steps, target))
    method = (
        "A whole training in float32 over its number of steps, with the shuffling, and for Talweg "
        "the tracing and the checks. All end at about the same loss."
    )
    return Table("An Adam step of a network", method, RACE, rows)


def logistic_regression() -> Table:
    from sklearn import linear_model

    from talweg import estimators

    rows, random = [], np.random.default_rng(0)
    for name, correlation in (("independent", 0.0), ("correlated", 0.9)):
        X = random.normal(size=(200_000, 100))
        for earlier, column in pairwise(X.T) if correlation else ():
            column[:] = correlation * earlier + math.sqrt(1 - correlation**2) * column
        y = (X @ random.normal(size=100) / 4 + random.logistic(size=len(X)) > 0).astype(int)

        def reached(model: Any, X: Any = X, y: Any = y) -> float:
            z = model.fit(X, y).decision_function(X)
            return np.mean(np.logaddexp(0, z) - y * z) + np.sum(model.coef_**2) / 2 / len(y)

        theirs = linear_model.LogisticRegression(max_iter=1000)
        goal = reached(theirs)
        models = (estimators.LogisticRegression(tol=1e-4 / 2**k) for k in range(20))
        ours = next(model for model in models if reached(model) <= goal)
        times = [seconds(partial(model.fit, X, y), 1.5) for model in (ours, theirs)]
        rows.append(race(f"200,000 × 100, {name}", times[0], "scikit-learn", times[1], 2))
    method = (
        "The whole of `fit`, by L-BFGS, until the loss is at most that of scikit-learn's default."
    )
    return Table("Logistic regression", method, RACE, rows)


def accuracy() -> Table:
    from sklearn import datasets, model_selection, neural_network

    from talweg import estimators

    X, y = datasets.load_digits(return_X_y=True)
    scores = []
    for seed in range(5):
        parts = model_selection.train_test_split(X / 16, y, random_state=seed, stratify=y)
        kinds = estimators.MLPClassifier, neural_network.MLPClassifier
        models = [kind((64,), random_state=seed).fit(*parts[::2]) for kind in kinds]
        scores.append([model.score(*parts[1::2]) for model in models])
    ours, theirs = np.mean(scores, axis=0)
    X, y = datasets.load_diabetes(return_X_y=True, scaled=False)
    exact = np.linalg.lstsq(np.c_[X, np.ones(len(y))], y)[0]
    line = estimators.LinearRegression().fit(X, y)
    gap = np.abs(np.r_[line.coef_, line.intercept_] / exact - 1).max()
    is_met = ours >= max(0.97, theirs - 0.01)
    rows = [
        ["Digits, 64 hidden units: held-out accuracy", f"{ours:.1%}", f"scikit-learn: {theirs:.1%}",
         "97%, and within a point" + _mark(is_met)],
        ["Diabetes, linear: largest relative gap in a coefficient", f"{gap:.0e}", "`lstsq`",
         "1e-8" + _mark(gap < 1e-8)],
    ]  # fmt: skip
    method = "Default settings. The digits' figures are means over five splits."
    return Table("Accuracy", method, ("Work", "Talweg", "Peer", "Target"), rows)


def completion() -> Table:
    rows, random = [], np.random.default_rng(0)
    for condition in (1, 10, 100):
        U, V = (np.linalg.qr(random.normal(size=(1000, 5)))[0] for _ in range(2))
        M = U * np.geomspace(condition, 1, 5) @ V.T
        i, j = np.nonzero(random.random(M.shape) < 0.05)
        work = partial(tw.complete_matrix, i, j, M[i, j], rank=5, options={"progress": False})
        error, taken = np.linalg.norm(work().toarray() - M) / np.linalg.norm(M), once(work)
        name = f"1,000 × 1,000, 5% of the entries, condition number {condition}"
        target = "1e-6 in 1 s" + _mark(error < 1e-6 and taken < 1)
        rows.append([name, f"{error:.0e}", duration(taken), "", target])
    code = "from benchmarks.suites.learning import complete_many; complete_many()"
    error, taken, peak = map(float, subprocess.check_output([sys.executable, "-c", code]).split())
    name, target = "50,000 × 20,000, 10,000,000 entries", "1 GB" + _mark(peak < 1e9)
    rows.append([name, f"{error:.0e}", duration(taken), f"{peak / 1e6:.0f} MB", target])
    method = (
        "Rank 5. The first three are second calls with default settings. The last is a first call "
        "with `tol=1e-6`, and its memory is the peak of the whole process, entries included."
    )
    columns = ("Work", "Relative error", "Time", "Memory", "Target")
    return Table("Matrix completion", method, columns, rows)


def complete_many() -> None:
    """Print the error, the seconds and the peak bytes of a large completion."""
    from talweg.learn.completion.entries import products

    random, found = np.random.default_rng(0), []
    U, V = random.normal(size=(50_000, 5)), random.normal(size=(20_000, 5))
    i, j = random.integers(len(U), size=10**7), random.integers(len(V), size=10**7)
    values = products(U, V, i, j)
    taken = once(lambda: found.append(tw.complete_matrix(i, j, values, rank=5, tol=1e-6)))
    i, j = i[:100_000], j[-100_000:]
    truth = products(U, V, i, j)
    print(np.linalg.norm(found[0].predict(i, j) - truth) / np.linalg.norm(truth), taken, _peak())


def _peak() -> float:
    if sys.platform == "linux":  # Its ru_maxrss would carry over from the parent.
        with open("/proc/self/status") as status:
            return next(1024.0 * int(line.split()[1]) for line in status if "VmHWM" in line)
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _mark(is_met: Any) -> str:
    return "" if is_met else " **missed**"


def run() -> Iterator[Table]:
    from sklearn.exceptions import ConvergenceWarning

    warnings.simplefilter("ignore", ConvergenceWarning)
    yield from (measure() for measure in (accuracy, completion, logistic_regression, adam_steps))
