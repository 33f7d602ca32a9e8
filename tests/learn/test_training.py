"""`train`, against update rules and epochs that are written out here in NumPy."""

import itertools
import pickle
import threading
import time
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import talweg as tw
from talweg.learn import full_batch
from talweg.learn.data import dataset
from talweg.verdict.verdict import Verdict

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(103, 4))
y = X @ [3.0, -1, 0, 2] + 0.1 * RANDOM.normal(size=103)
START = np.zeros(4)


def squares(w, X, y):
    return np.mean((X @ w - y) ** 2) / 2


def slope(w, X, y):
    return X.T @ (X @ w - y) / len(y)


def batches(size=10):
    return [(X[i : i + size], y[i : i + size]) for i in range(0, len(y), size)]


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 1e-5)])
def test_adam_takes_the_published_steps_with_a_short_last_batch(dtype, tolerance):
    w, m, v, losses = START, 0, 0, []
    for k, batch in enumerate(3 * batches(), 1):
        g = slope(w, *batch)
        losses.append(squares(w, *batch) * len(batch[1]))
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
        w = w - 0.1 * m / (1 - 0.9**k) / (np.sqrt(v / (1 - 0.999**k)) + 1e-8)
    result = tw.train(squares, START.astype(dtype), (X, y), "adam", 10, 3, shuffle=False, lr=0.1)
    assert (result.x.dtype, result.nit, result.derivatives) == (dtype, 33, "exact")
    np.testing.assert_allclose(result.x, w, atol=tolerance)
    means = np.reshape(losses, (3, -1)).sum(axis=1) / 103
    np.testing.assert_allclose(result.history.loss, means, rtol=10 * tolerance)
    assert result.fun == pytest.approx(squares(w, X, y), rel=10 * tolerance)


def test_clipping_weight_decay_and_a_cosine_over_the_whole_run():
    w = START
    for k, batch in enumerate(2 * batches()):
        g = slope(w, *batch)
        g = g * min(1, 2 / np.linalg.norm(g)) + 0.01 * w
        w = w - 0.2 * (1 + np.cos(np.pi * k / 22)) / 2 * g
    options = {"lr": 0.2, "weight_decay": 0.01, "schedule": "cosine"}
    result = tw.train(squares, START, (X, y), "sgd", 10, 2, shuffle=False, clip=2, options=options)
    np.testing.assert_allclose(result.x, w, atol=1e-12)


@pytest.mark.parametrize(
    "method",
    [
        tw.Nesterov(lr=0.01),
        tw.Adam(lr=0.1, scalar=True),
        tw.UpdateRule(lambda g, state: np.sign(g) / state.k, lr=0.5),
    ],
)
def test_one_batch_of_all_rows_takes_the_steps_of_minimize(method):
    whole = tw.minimize(squares, START, (X, y), method, options={"maxiter": 7})
    np.testing.assert_allclose(tw.train(squares, START, (X, y), method, 500, 7).x, whole.x, 1e-12)


def test_many_parameters_are_updated_in_parts():
    targets = RANDOM.normal(size=(4, 40_001))

    def loss(w, t):
        return np.mean(np.sum((w - t) ** 2, axis=1)) / 2

    result = tw.train(loss, np.zeros(40_001), targets, "sgd", 1, 1, lr=1.0, schedule="inverse")
    np.testing.assert_allclose(result.x, targets.mean(axis=0), atol=1e-12)


def rows_seen(count, epochs, **options):
    """At the learning rate 1, the parameter jumps to the row at hand."""
    result = tw.train(
        lambda w, t: np.mean((w - t) ** 2) / 2,
        0.0, np.arange(count), "sgd", 1, epochs, lr=1.0, record=True, **options,
    )  # fmt: skip
    return result.history.x[1:].reshape(epochs, -1).astype(int).tolist()


def test_shuffles_are_uniform_and_replacement_repeats_rows():
    counts = Counter(map(tuple, rows_seen(3, 600)))
    assert set(counts) == set(itertools.permutations(range(3)))
    assert min(counts.values()) > 70
    assert len(set(map(tuple, rows_seen(3, 300, replace=True)))) == 27


def test_held_out_rows_are_never_trained_on():
    for options in ({}, {"replace": True}):
        assert len(np.unique(rows_seen(10, 30, validation=0.3, **options))) == 7


def test_a_seed_fixes_the_result_even_among_threads():
    results = []
    threads = [
        threading.Thread(target=lambda: results.append(tw.train(squares, START, (X, y), seed=5).x))
        for _ in range(4)
    ]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert len({w.tobytes() for w in results}) == 1 and len(results) == 4
    for seed in (6, None):
        assert not np.array_equal(tw.train(squares, START, (X, y), seed=seed).x, results[0])


def test_a_result_continues_its_training():
    half = pickle.loads(pickle.dumps(tw.train(squares, START, (X, y), epochs=2, lr=0.1)))
    whole = tw.train(squares, START, (X, y), epochs=5, lr=0.1)
    assert np.array_equal(tw.train(squares, half, (X, y), epochs=3).x, whole.x)


@pytest.mark.parametrize("is_huge", [False, True])
def test_every_form_of_the_same_data_gives_the_same_result(tmp_path, monkeypatch, is_huge):
    if is_huge:
        monkeypatch.setattr(dataset, "_MAX_COPY_BYTES", 0)
        monkeypatch.setattr(dataset, "_BLOCK_BYTES", 3000)
    np.save(tmp_path / "X.npy", X)
    forms = [
        np.load(tmp_path / "X.npy", mmap_mode="r"),
        np.asfortranarray(X),
        np.hstack([X, X])[:, :4],
        X[::-1].copy()[::-1],
        X.astype(">f8"),
        X.tolist(),
        pd.DataFrame(X),
        sparse.coo_array(X),
    ]
    expected = tw.train(squares, START, (X, y), lr=0.1)
    for form in forms:
        result = tw.train(squares, START, [form, y] if hasattr(form, "ndim") else (form, y), lr=0.1)
        assert np.array_equal(result.x, expected.x) and result.fun == expected.fun


def test_early_stopping_returns_the_best_parameters():
    held_out = X[:20], X[:20] @ [1.0, -0.3, 0, 0.7]
    result = tw.train(squares, START, (X, y), epochs=99, lr=0.03, validation=held_out, patience=3)
    curve = result.history.validation_loss
    assert result.completed and not result.success
    assert result.verdict == "stalled" and result.epochs == curve.argmin() + 4
    assert result.validation_loss == curve.min() == pytest.approx(squares(result.x, *held_out))
    assert result.fun == pytest.approx(squares(result.x, X, y))


def test_a_callback_may_change_the_loss_and_stop():
    target = {"at": 1.0}

    def callback(report):
        target["at"] = 5.0
        return report.epoch == 2

    def loss(w, row):
        return (w[0] - target["at"]) ** 2 / 2

    result = tw.train(loss, 0.0, y, "sgd", lr=1.0, callback=callback)
    assert (result.x[0], result.epochs, result.verdict) == (5, 2, "interrupted")
    assert result.completed and not result.success


def test_nan_in_the_data_is_named_and_the_last_good_parameters_come_back():
    spoilt = X.copy()
    spoilt[57, 2] = np.nan
    result = tw.train(squares, START, (spoilt, y), "sgd", 10, shuffle=False, lr=0.1)
    assert not result.completed and result.verdict == "undefined"
    assert "step 6" in result.message and "data[0] holds nan in row 57" in result.message
    before = tw.train(squares, START, (X[:40], y[:40]), "sgd", 10, 1, shuffle=False, lr=0.1)
    assert np.array_equal(result.x, before.x)


def test_a_loss_that_turns_nan_names_its_line():
    result = tw.train(lambda w, t: np.log(w[0]) + t.mean(), 1.0, y, "sgd", lr=0.3)
    assert result.verdict == "undefined" and "np.log" in result.message and result.x[0] > 0
    with pytest.raises(tw.DomainError, match="starting point"):
        tw.train(lambda w, t: np.log(w[0]) + t.mean(), -1.0, y)


def test_a_gradient_that_turns_nan_names_its_parameter():
    def jac(p, t):
        return {"a": 1.0, "b": 0.0 if p["a"] > -2.5 else np.nan}

    result = tw.train(lambda p, t: p["a"], {"a": 0.0, "b": 0.0}, y, "sgd", lr=1.0, jac=jac)
    assert "derivative by b is nan" in result.message and result.x == {"a": -3, "b": 0}


@pytest.mark.parametrize("epochs", [2, 500])
def test_too_large_a_rate_is_no_success(epochs):
    result = tw.train(squares, START, (X, y), "sgd", epochs=epochs, lr=5.0)
    assert not result.completed and result.verdict == "diverged" and np.isfinite(result.x).all()


def test_sgd_without_a_rate_steps_by_one_over_the_curvature():
    result = tw.train(squares, START, (X, y), "sgd", len(y), 1)
    L = np.linalg.eigvalsh(X.T @ X / len(y))[-1]
    np.testing.assert_allclose(result.x, -slope(START, X, y) / L, rtol=1e-4)


def test_a_branch_on_the_batch_is_followed_exactly():
    def loss(w, X, y):
        positive = y > 0
        return squares(w, X[positive], y[positive]) if positive.any() else 0.0

    w = START
    for rows, values in batches(3):
        if (positive := values > 0).any():
            w = w - 0.1 * slope(w, rows[positive], values[positive])
    result = tw.train(loss, START, (X, y), "sgd", 3, 1, shuffle=False, lr=0.1)
    np.testing.assert_allclose(result.x, w, atol=1e-12)


def test_a_label_out_of_range_raises_as_in_numpy():
    labels = np.zeros(103, int)
    labels[50] = 4
    with pytest.raises(IndexError):
        tw.train(lambda w, X, k: (X * w)[np.arange(len(k)), k].sum(), START, (X, labels))


def test_an_untraceable_loss_gets_differences_if_small_and_otherwise_a_reason():
    calls = []

    def counting(w, X, y):
        calls.append(1)
        X -= 0.0
        return squares(w[:4], X, y)

    result = tw.train(counting, START, (X, y), "sgd", lr=0.1)
    assert result.derivatives == "finite differences" and "because" in result.message
    np.testing.assert_allclose(
        result.x, tw.train(squares, START, (X, y), "sgd", lr=0.1).x, atol=1e-5
    )
    with pytest.raises(tw.TraceError, match="cannot be traced, because"):
        tw.train(counting, np.zeros(1000), (X, y))
    with pytest.raises(tw.TraceError, match="new value each time"):
        tw.train(lambda w, X, y: squares(w * RANDOM.random(4), X, y), START + 1, (X, y))


def test_a_trace_that_no_longer_holds_is_no_success():
    weight = {"of": 1.0}

    def schedule(epoch):
        weight["of"] = 2.0
        return 1.0

    result = tw.train(lambda *a: weight["of"] * squares(*a), START, (X, y), schedule=schedule)
    assert not result.completed and "cannot be trusted" in result.message


def test_ctrl_c_hands_over_the_result_so_far():
    def jac(w, X, y):
        if w[0] > 1:
            raise KeyboardInterrupt
        return slope(w, X, y)

    with pytest.raises(KeyboardInterrupt) as caught:
        tw.train(squares, START, (X, y), "sgd", lr=0.02, jac=jac)
    assert caught.value.result.verdict == "interrupted" and 0 < caught.value.result.x[0] < 1.1


def test_the_steps_that_are_taken_again_do_not_depend_on_the_clock(monkeypatch):
    def calls_until_nan():
        def jac(w, row):
            calls.append(w[0])
            return [1.0 if w[0] > -70 else np.nan]

        calls = []
        tw.train(lambda w, row: w[0], [0.0], y, "sgd", 1, lr=1.0, jac=jac)
        return calls

    expected, ticks = calls_until_nan(), itertools.count(time.perf_counter())
    monkeypatch.setattr(time, "perf_counter", lambda: next(ticks))
    assert calls_until_nan() == expected


def test_maxtime_ends_a_long_training():
    result = tw.train(squares, START, (X, y), epochs=10**9, maxtime=0.05)
    assert result.verdict == "budget" and "maxtime" in result.message


@pytest.mark.parametrize("batch_size", [None, 25])
def test_a_full_batch_method_agrees_with_lstsq(batch_size):
    result = tw.train(squares, START, (X, y), "l-bfgs", batch_size, gtol=1e-10)
    assert result.verdict == "minimum" and len(result.history.loss) == result.nit
    np.testing.assert_allclose(result.x, np.linalg.lstsq(X, y)[0], atol=1e-8)


@pytest.mark.parametrize("method", ["adam", "l-bfgs"])
def test_a_spent_budget_is_completed_but_no_success(method):
    result = tw.train(squares, START, (X, y), method, epochs=2)
    assert result.verdict is Verdict.BUDGET and result.completed and not result.success


@pytest.mark.parametrize(
    "options",
    [{}, {"jac": slope}, {"trace": False}, {"curvature": 9}, {"gtol": 1e-3}, {"method": "newton"}],
)
def test_the_tests_earn_success_and_leave_the_result_as_it_was(options):
    options = {"method": "l-bfgs"} | options
    tested = tw.train(squares, START, (X, y), **options)
    untested = tw.train(squares, START, (X, y), **options, verify=False)
    assert tested.success and tested.verdict is Verdict.MINIMUM
    assert untested.completed and not untested.success and "not tested" in untested.message
    assert np.array_equal(tested.x, untested.x) and tested.fun == untested.fun
    assert np.array_equal(tested.continuation.memory, untested.continuation.memory)


def test_a_saddle_is_no_success_and_is_told_in_the_names_of_the_parameters():
    def product(p, X, y):
        return np.mean((p["outer"] * p["inner"] * X[:, 0] - y) ** 2)

    result = tw.train(product, {"outer": 0.0, "inner": 0.0}, (X, y), "l-bfgs")
    assert result.verdict == "saddle" and result.completed and not result.success
    assert "outer" in result.message and result.x == {"outer": 0, "inner": 0}


def test_an_earlier_epoch_does_not_get_the_verdict_of_the_last():
    result = tw.train(squares, START, (X, y), "l-bfgs", validation=(X, 0.3 * y), patience=99)
    assert "the best" in result.message and result.completed and not result.success


def test_ctrl_c_during_the_tests_hands_over_the_parameters_and_no_probe(monkeypatch):
    def interrupted(solve, run, *_, **__):
        solve.evaluator.value(run.x + 1)
        raise KeyboardInterrupt

    expected = tw.train(squares, START, (X, y), "l-bfgs").x
    monkeypatch.setattr(full_batch, "assess", interrupted)
    with pytest.raises(KeyboardInterrupt) as caught:
        tw.train(squares, START, (X, y), "l-bfgs")
    assert np.array_equal(caught.value.result.x, expected) and not caught.value.result.success


def test_maxtime_holds_for_the_tests_too(monkeypatch):
    def endless(solve, run, *_, **__):
        while True:
            solve.evaluator.value(run.x + 1)

    expected = tw.train(squares, START, (X, y), "l-bfgs").x
    monkeypatch.setattr(full_batch, "assess", endless)
    result = tw.train(squares, START, (X, y), "l-bfgs", maxtime=0.5)
    assert result.verdict == "budget" and np.array_equal(result.x, expected)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"data": (X, y[1:])}, "equally many rows"),
        ({"data": (X[:0], y[:0])}, "empty"),
        ({"data": (X, y.astype(str))}, "not text"),
        ({"data": {"X": X}}, "tuple of arrays"),
        ({"params": [np.nan]}, "params must be finite"),
        ({"loss": lambda w, X, y: X @ w}, "must return a scalar"),
        ({"method": "adma"}, "Did you mean 'adam'"),
        ({"batchsize": 3}, "Did you mean 'batch_size'"),
        ({"batch_size": 0}, "batch_size must be"),
        ({"gtol": 1e-3}, "give patience"),
        ({"dtype": int}, "float32 or float64"),
        ({"validation": 1.5}, "validation must be"),
        ({"validation": (X[:, :2], y)}, "shapes"),
        ({"method": "bfgs", "clip": 1}, "stochastic"),
    ],
)
def test_bad_input_is_named(arguments, words):
    with pytest.raises((TypeError, ValueError), match=words):
        tw.train(**{"loss": squares, "params": START, "data": (X, y)} | arguments)


@pytest.mark.parametrize("method", ["adam", "l-bfgs"])
@pytest.mark.parametrize("epochs", [0, 1, 4, 5, 9])
def test_a_long_record_is_thinned_and_indexed_by_step(monkeypatch, method, epochs):
    def run():
        data = X * np.geomspace(1, 30, X.shape[1]), y
        return tw.train(squares, START, data, method, 7, epochs, record=True)

    full = run()
    assert np.array_equal(full.history.nit, np.arange(full.nit + 1)) and full.history.stride == 1
    monkeypatch.setattr("talweg.methods.history.MAX_ROWS", 4)
    thin = run().history
    assert min(3, full.nit + 1) <= len(thin.x) <= 5
    assert list(thin.nit) == [*range(0, full.nit, thin.stride), full.nit]
    assert np.array_equal(thin.x, full.history.x[thin.nit]) and np.array_equal(thin.x[-1], full.x)


def test_masked_entries_are_refused_in_every_form():
    masked = np.ma.masked_greater(X, 2)
    for given in (masked, list(masked), [list(row) for row in masked]):
        with pytest.raises(ValueError, match=r"data\[0\] has masked entries"):
            tw.train(squares, START, (given, y))
        with pytest.raises(ValueError, match=r"validation\[0\] has masked entries"):
            tw.train(squares, START, (X, y), validation=(given, y))
    assert tw.train(squares, START, (list(np.ma.array(X)), y)).completed
