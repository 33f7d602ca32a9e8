"""The proof that a function is a sum over rows, against plain NumPy on all the rows."""

import math
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, special, stats
from scipy.spatial.distance import cdist

import talweg as tw
from talweg.cluster.weights import NotASum, copies, weights_at
from talweg.problem.function import Function
from talweg.problem.parameters import Layout
from talweg.problem.traced.separability import SAMPLE, on_rows

RANDOM = np.random.default_rng(0)
SIZES = (400, 64, 610, 126)
N, ROWS = sum(SIZES), {0: 0, 1: 0, 2: 0}
DATA = (RANDOM.normal(size=(N, 3)), RANDOM.normal(size=N), RANDOM.integers(0, 3, N))
W = np.array([0.3, -0.7, 1.1])
NAMES = {
    "np": np, "math": math, "special": special, "stats": stats, "linalg": linalg, "cdist": cdist,
    "M": RANDOM.normal(size=(3, 3)), "L": np.tril(np.ones((3, 3))), "columns": np.array([2, 0]),
    "as_long_as_all": RANDOM.normal(size=N), "as_long_as_the_sample": RANDOM.normal(size=SAMPLE),
}  # fmt: skip


def program(text):
    """Return the function whose last statement, of those between semicolons, is its value."""
    *steps, value = text.split("; ")
    scope = dict(NAMES)
    exec("\n    ".join(["def f(w, X, y, k):", "r = X @ w - y", *steps, f"return {value}"]), scope)
    return scope["f"]


def by_shards(fun):
    function = Function(fun, Layout(3, (3,)), DATA)
    weights, ends = weights_at(function, ROWS, SIZES, W), np.cumsum([0, *SIZES])
    parts = [on_rows(function, ROWS, slice(*own)) for own in pairwise(ends)]
    parts += [copies(function, ROWS, i + 1) for i in range(len(weights.of_copies))]
    values = [np.ravel(fun(W.copy(), *part.args))[0] for part in parts]
    return np.dot([*weights.of_shards, *weights.of_copies], values)


SEPARABLE = """
np.sum(r**2) + w @ w
r @ r / (2 * len(y)) + 3 / len(y) * (w @ w)
r.dot(r) / y.size + np.abs(w).sum()
np.sum(r**2 / X.shape[0]) + 1
np.sum((r / len(y)) ** 2) + w[0] + len(y) * w[1]
n, d = X.shape; (n - 1) * np.log(w[2]) + d * np.sum(r**2) / (2 * w[2] ** 2)
np.mean((X * w) ** 2) + np.mean(r) + np.sum(X) / X.size
np.sum(r**2) / np.size(y) + np.sum(r) / np.shape(X)[0] + np.sum(y) / np.size(X, 0)
np.sum(r**2) / math.sqrt(len(y)) / float(len(y))
assert len(X) == len(y) > 0 and X.shape[:1] == y.shape; np.mean(r**2)
sum(r**2) + sum(w)
np.sum(r**2) / max(len(y), 1)
np.linalg.norm(r) ** 2 + np.linalg.norm(w) + np.linalg.norm(r, 1)
np.linalg.norm(X - w, axis=1).sum() + np.square(linalg.norm(X * w))
np.sum(np.sum(X * w, axis=0) * w) + w @ (X.T @ r) + w @ (X.T @ X) @ w
np.trace(M) + np.sum([np.sum(r**2), 3, w[0]]) + np.array([r.sum(), w[1]]) @ w[:2]
np.einsum("ij,j,i", X, w, y) + np.einsum("...j,...j->...", X, X * w).sum()
np.vdot(r, r) + np.inner(r, y) + np.tensordot(X * w, X) + np.vecdot(X, w).sum()
np.outer(r, w).sum() + np.subtract.outer(w, r).max(axis=0).sum()
np.mean((X[:, 0] * w[0] + X[..., 1:] @ w[1:] + X.T[2] - y[:]) ** 2)
np.sum(X[:, columns] @ w[:2] * X[:, [1, 2]][:, 0] * X[:, ::-1][:, 0])
np.sum((np.column_stack([np.ones(len(y)), X[:, :2]]) @ w - y) ** 2)
np.sum((np.c_[np.ones_like(y), y, r] @ w) ** 2 + np.stack([y, r]).prod(axis=0))
np.sum(np.hstack([np.zeros((len(X), 1)), X]).cumsum(axis=1)[:, 1:] @ w)
np.sum((X @ w.reshape(-1, 1) - y.reshape(len(y), 1)) ** 2) + (X @ w[:, None]).ravel() @ y
np.sum((X * w).ravel() ** 2) + (X * w).flatten() @ X.reshape(-1)
np.mean(np.concatenate([r, 2 * r]) ** 2)
np.sum(np.squeeze(np.expand_dims(r, 1)) * np.full(y.shape, w[0]) * np.full_like(y, w[1]))
np.sum(np.broadcast_to(w, X.shape) * X) + np.tile(r[:, None], (1, 2)).sum()
s = X @ M * w; np.mean(special.logsumexp(s, axis=1) - s[np.arange(len(k)), k])
s = special.log_softmax(X * w, axis=-1); -s[range(len(k)), k].mean()
-np.take_along_axis(special.softmax(X * w, 1), k[:, None], axis=1).sum()
np.sum(np.eye(3)[k] * X * w) + np.sum((w[k] - y) ** 2) + np.take(w, k) @ y
t = np.zeros(X.shape); t[np.arange(len(k)), k] = 1; np.sum(t * X * w)
t = np.empty((len(y), 2)); t[:, 0] = r; t[:, 1] = w[0]; np.sum(t**2)
r *= 2; r[r < 0] = 0; r /= len(y); r.sum()
t = np.zeros(2); t[0] = np.sum(r); t[1] = w[0]; t += X[:, :2].sum(axis=0); t.sum()
np.sum(r[r > 0] ** 2) + np.nansum(r) + np.count_nonzero(y > 0) * w[0]
np.where(abs(r) < 1, r**2, np.clip(r, -2, 2)).mean() + np.average(np.select([y > 0], [r], 1.0))
np.average(X * w, axis=1, weights=[1.0, 2.0, 3.0]).sum() + np.sum(r, where=y > 0)
np.sum(np.sort(X * w, axis=1)[:, 0] + np.diff(X, axis=1)[:, 0] + X.std(axis=1) * X.argmax(1))
np.sum((np.polyval(w, y) - np.interp(r, [0, 1, 2], w)) ** 2)
-stats.norm.logpdf(y, X @ w, w[2]).sum() - stats.poisson(np.exp(r)).logpmf(k).sum()
-stats.multivariate_normal.logpdf(X, w, L @ L.T).sum() + cdist(X, M * w).min(axis=1).sum()
np.sum(linalg.solve_triangular(L, (X - w).T, lower=True) ** 2 + np.linalg.solve(M, X.T))
np.sum(r**2) if w[0] > 0 else np.inf
np.sum(special.jv(1, r) * k.astype(float))
np.mean((X * w)[np.arange(0, len(y)), k])
np.sum(np.cross(X, w) ** 2) + np.sum(np.linalg.multi_dot([X, M, w]) ** 2)
np.sum(np.hsplit(X * w, [1])[1] ** 2) + np.sum(np.split(X * w, 3, axis=1)[2])
np.sum(np.vander(y, 3) @ w) + np.sum(np.broadcast_arrays(r, w[0])[1] * y)
np.sum((np.insert(X[:, :2], 0, 1, axis=1) @ w - np.pad(X[:, :2], ((0, 0), (1, 0))) @ w) ** 2)
np.sum((np.tile(w, (len(y), 1)) - X) ** 2) + np.sum((np.repeat(w[0], len(y)) - y) ** 2)
np.trace((X * w).T @ X) + np.sum(np.diag((X * w).T @ X))
t = np.zeros(len(y)); t.fill(w[0]); u = np.empty_like(r); np.copyto(u, r); t @ u
np.sum(np.abs(np.exp(1j * r) - 1) ** 2)
np.sum(np.concatenate([r, 10 * w]) ** 2)
a = np.r_[w, r, 2.0, y]; a @ np.tanh(a) + np.linalg.norm(np.append(r, w)) ** 2
np.sum((np.vstack([X, 3 * M]) @ w - np.hstack([y, np.zeros(3)])) ** 2) / len(y)
np.sum((np.append(r, w) / len(y)) ** 2) + w[0] * len(np.append(r, w))
np.sum(np.tile(np.vstack([X * w, M]).ravel(), 2) ** 2)
a = np.append(r, w); np.sum(np.concatenate([a, y]) ** 2) + np.sum(np.ones_like(a))
np.sum(r**2 * np.isin(np.round(y), [0, 1, 2]) + np.isin(k, columns, invert=True) * r)
np.sum(w[np.digitize(y, [0, 1])] * y)
math.fsum(r**2) + np.piecewise(r, [y > 0, r < -1], [lambda t: t**2, 3.0, np.abs]).sum()
r[y > 0] = 2 * r[y > 0]; r @ r
t = np.empty_like(r); m = abs(r) < 1; t[m] = r[m] ** 2; t[~m] = abs(r[~m]); t.sum()
np.sum((r[y > 0] - X[:, 0][y > 0]) ** 2)
""".strip().splitlines()

NOT_SEPARABLE = """
np.sum(r[:500] ** 2)
np.sum(r[-100:] ** 2)
np.sum(r[::2] ** 2)
np.sum(r[::-1] * y)
np.sum(r[: len(r) // 2])
np.sum((X[:5000] @ w) ** 2)
np.sum(r**2) / min(len(y), 100)
np.sum(r**2) * (2 if len(y) > 1000 else 1)
np.sum(r**2) * np.where(y.size > 1000, 2, 1)
np.sum(r**2) + np.log(len(y)) * w[0]
np.sum(r**2) / len(y[:500])
np.sum(r**2) / y.nbytes
np.sum(r**2) / y.__len__()
np.sum(r**2) / len(list(y))
np.sum(r**2 * (np.arange(len(y)) < 500))
np.sum(r**2 * np.linspace(0, 1, len(y)))
np.sum(w[np.arange(len(y)) % 3] * y)
np.sum((r - y[0]) ** 2)
np.sum(r * np.roll(y, 61))
np.sum(r * as_long_as_all)
np.sum(r * as_long_as_the_sample)
r @ as_long_as_the_sample
np.stack([r, as_long_as_the_sample]).sum()
np.sum(r[k])
np.sum(X.reshape(3, -1)[0] * r)
np.sum((X * w).ravel() * X.T.ravel())
np.sum(np.tile(r, 2) * np.repeat(y, 2))
np.sum(r.reshape(-1, 1, order="F") * y)
np.sum(np.outer(r, r))
np.sum(np.cumsum(r))
np.mean(np.append(r, w))
a = np.append(r, w); a @ a / len(a)
np.append(r, w) @ np.append(w, r)
np.append(r, w) @ np.append(values=r, arr=w)
np.append(r, y) @ np.append(r, as_long_as_the_sample)
np.sum(np.append(r, w)[:-3])
np.sum(np.append(r, r.sum()) ** 2)
np.mean(np.vstack([X, M * w]).ravel())
np.mean(np.concatenate([np.append(r, w), y]))
np.sum(r * np.isin(k, k[y > 2]))
np.sum(r * np.isin(1, k))
np.piecewise(r, [y > 0], [lambda t: (t - t.mean()) ** 2, 0.0]).sum()
np.sum(r * np.isin(np.arange(len(y)), [0, 1]))
np.sum(r * np.digitize(y / len(y), [0.01]))
np.sum(r[y > -9] * y[y > -9.5])
m = y > -9; a = r[m]; m &= y > -9.5; np.sum(a * y[m])
t = y * 1; a = r[t > -9]; v = t[:]; v *= 1.01; np.sum(a * y[t > -9])
np.sum(np.vectorize(lambda t: t * t)(r))
np.sum(np.apply_along_axis(lambda row: row @ w, 1, X))
np.mean(r[r > 0])
np.average(r, weights=y**2)
np.sum(r, initial=5.0)
np.sum(special.softmax(X * w) * X)
np.linalg.norm(r)
(2 * np.linalg.norm(r) + 1) ** 2
np.linalg.norm(X * w, 2) ** 2
np.sum(r) ** 2
np.sum(r) * np.sum(y)
np.var(r)
np.sum(np.array_split(r, 2)[0])
np.sum(np.hsplit(r, [500])[0])
np.mean(np.pad(r, 1))
np.mean(np.insert(r, 0, 1.0))
np.sum(np.tile(w, len(y)) * X.T.ravel())
np.sum(np.repeat(w, len(y)) * X.ravel())
np.average(r, returned=True)[1] * w[0]
t = np.zeros_like(r); np.put(t, [0], w[0]); t @ r
t = np.zeros_like(r); np.fill_diagonal(t[:, None], w[0]); t @ r
r[500:] = 0; np.sum(r**2)
v = r[500:]; v *= 2; np.sum(r**2)
v = r[:, None]; v /= len(y); np.sum(np.exp(r))
t = np.zeros(3); v = t[:2]; t[0] = np.sum(r); np.sum(v**2)
t = np.zeros(3); t[k] = r; np.sum(t)
t = np.zeros(3); np.add.at(t, k, r); np.sum(t**2)
np.sum(np.bincount(k, r) ** 2)
sum(a**2 for a in r)
sum(r[i] ** 2 for i in range(len(r)))
np.sum(r**2) + (1e3 if y.max() > 3 else 0)
""".strip().splitlines()


@pytest.mark.parametrize("text", SEPARABLE)
def test_a_sum_over_rows_is_accepted_and_adds_up(text):
    fun = program(text)
    assert by_shards(fun) == pytest.approx(fun(W.copy(), *DATA), rel=1e-10)


@pytest.mark.parametrize("text", NOT_SEPARABLE)
def test_anything_else_is_refused_by_the_proof_alone(text, monkeypatch):
    monkeypatch.setattr("talweg.cluster.weights._check_values", lambda *_: None)
    with pytest.raises(NotASum):
        by_shards(program(text))


STEPS = """np.tanh({a}); {a} * {b}; {a} + {b}; {a} / (2 + {b} ** 2); np.where({a} > 0, {a}, {b});
np.sum({a}); np.mean({a}); np.sum({a}, axis=0); np.mean({a}, axis=-1); np.max({a}, axis=-1);
np.sum({a}, axis=0, keepdims=True); np.dot({a}, {b}); {a} @ {b}; np.inner({a}, {b}); {a}.T;
np.ravel({a}); {a}[:, None]; {a}[None]; {a}[..., 0]; {a}[:500]; {a}[..., :2]; {a}[..., ::-1];
{a}.reshape(-1, 3); {a}.reshape(3, -1); {a}.reshape(len({a}), -1); {a} / len({b}); {a} * {b}.size;
np.stack([{a}, {b}]); np.stack([{a}, {b}], -1); np.concatenate([{a}, {b}]); np.c_[{a}, {b}];
np.append({a}, {b}); np.hstack([{b}, {a}]); np.r_[{a}, 1.0]; np.isin({a} // 1, [0, 1]) * 1.0;
np.vstack([{a}, {b}]); np.cumsum({a}, -1); np.sort({a}, 0); np.roll({a}, 1, -1); np.tile({a}, 2);
np.repeat({a}, 2, -1); np.ones({a}.shape); np.ones_like({a}); np.squeeze({a}); {a}[k]; {a}[..., k];
{a}[np.arange(len(k)), k]; np.take({a}, [0, 1], -1); np.linalg.norm({a}) ** 2; {a} ** 2;
np.einsum('...i,...i', {a}, {b}); np.add({a}, {b}, out={a}); np.multiply.outer({a}, w);
np.hsplit({a}, [1])[1]; np.insert({a}, 1, 2.0, -1); np.tile({a}, (len(y), 1)); np.diag({a});
np.repeat({a}, len(y), 0); np.pad({a}, ((0, 0), (1, 0))); np.broadcast_arrays({a}, {b})[0] * 1;
np.copyto({a}, {b}) or {a}; np.cross({a}, {b}); np.broadcast_to({a}, {b}.shape) * 1;
np.multiply({a}, 1 / len(y), out={a}); {a}.__setitem__((..., 0), {b}) or {a}"""
INDICES = st.integers(1, 9)


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(STEPS.split(";")), INDICES, INDICES), max_size=12))
def test_random_programs_add_up_or_are_refused(choices):
    check_random_program(choices)


def check_random_program(choices):
    names, lines = ["M", "w", "y", "X", "r"], ["X, y, w = X * 1, y * 1, w * 1", "M = L * w"]
    for step, i, j in choices:
        a, b = names[-1 - i % len(names) * (i > 3)], names[-j % len(names)]
        line = f"v{len(lines)} = {step.strip().format(a=a, b=b)}"
        fun = program("; ".join([*lines, line, f"v{len(lines)}"]))
        try:
            if np.size(fun(W, *(array[:30] for array in DATA))) < 900:
                names, lines = [*names, f"v{len(lines)}"], [*lines, line]
        except (ValueError, TypeError, IndexError, AttributeError):
            continue
    text = "; ".join([*lines, f"np.sum({names[-1]}) + np.sum({names[-2]}) + w @ w"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("talweg.cluster.weights._check_values", lambda *_: None)
        try:
            ours = by_shards(fun := program(text))
        except NotASum:
            return None
        except (ValueError, IndexError) as error:  # Then it must fail on all the rows too.
            with pytest.raises(type(error)):
                fun(W, *DATA)
            return None
    assert ours == pytest.approx(fun(W, *DATA), rel=1e-7, abs=1e-7), text
    return text


T = np.linspace(0, 5, 20_000)


def overflowing_at_the_end(t, a, b):
    """Only the last point, which no sample holds, wraps around."""
    return a * t + b * ((1 + (t > 4.9999)).astype(np.int8) * 100)


def early_and_late(t, a, b):
    f = a * t + b
    f[15_000:] += b
    return f


@pytest.mark.parametrize(
    "model",
    [
        early_and_late,
        lambda t, a, b: a * t + b * t[:500].mean(),
        lambda t, a, b: a * t + b * min(len(t), 100),
        lambda t, a, b: a * t + b * (np.arange(t.size) > 500),
        lambda t, a, b: a * t + b * (t - t[-1]) ** 2,
        lambda t, a, b: a * t + b * np.ones_like(t),
        overflowing_at_the_end,
    ],
)
def test_a_large_fit_is_that_of_the_model_on_all_the_points(model):
    y = model(T, 2.0, 3.0) + np.cos(999 * T)
    design = np.column_stack([model(T, 1.0, 0.0), model(T, 0.0, 1.0)])
    fit = tw.fit(model, T, y, [1, 1])
    assert fit.success
    np.testing.assert_allclose(fit.x, np.linalg.lstsq(design, y)[0], rtol=1e-7)


def test_a_large_series_keeps_its_own_methods():
    def model(t, a):
        return a * (t + 1e6 * np.where(t > 4.9999, t.std(), 0))

    assert tw.fit(model, pd.Series(T), model(pd.Series(T), 2.0), [1]).x == pytest.approx([2], 1e-9)


def test_models_that_tell_long_data_from_short_are_not_padded():
    def model(t, a):
        return a * (t + t[-100:].sum() - t[:100].sum())

    sets = [np.linspace(0, 1, n) for n in range(130, 140)]
    fits = tw.fit_many(model, sets, [model(t, 2.0) for t in sets], [1.0])
    np.testing.assert_allclose(fits.x, 2.0, rtol=1e-10)
