"""What a callback changes is seen, and one that changes nothing makes no difference."""

import copy
import os
from types import ModuleType, SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import talweg as tw

RANDOM = np.random.default_rng(0)
X = RANDOM.integers(-3, 4, size=(60, 3)) * [1.0, 0.5, 1.0]
y = X @ [1, 2, 3.0] + 0.1 * RANDOM.normal(size=60)
START = np.zeros(3)
WEIGHT = 0.0
DESCENT = {"method": "sgd", "lr": 0.05, "batch_size": 60, "epochs": 400}


def squares(w, X, y):
    return np.mean((X @ w - y) ** 2)


def ridge(X, y, weight=0.0):
    return np.linalg.solve(X.T @ X / len(y) + weight * np.eye(3), X.T @ y / len(y))


def at_epoch(number, act):
    return lambda report: act() if report.epoch == number else None


def weights(monkeypatch):
    """Yield ways to read a weight of 0, each with a way to set it to 2."""
    table, few, many, frame = {"w": 0.0}, np.zeros(1), np.zeros(300_000), pd.Series([0.0])
    holder, module, cell = SimpleNamespace(w=0.0), ModuleType("settings"), 0.0
    module.w = 0.0

    def rebind():
        nonlocal cell
        cell = 2.0

    yield lambda: WEIGHT, lambda: monkeypatch.setitem(globals(), "WEIGHT", 2.0)
    yield lambda: cell, rebind
    yield lambda: table["w"], lambda: table.update(w=2.0)
    yield lambda: few[0], lambda: few.fill(2)
    yield lambda: many.sum(), lambda: many.put(777, 2)
    yield lambda: frame.sum(), lambda: frame.update([2.0])
    yield lambda: holder.w, lambda: setattr(holder, "w", 2.0)
    yield lambda: module.w, lambda: setattr(module, "w", 2.0)


@pytest.mark.parametrize("derivatives", ["traced", "branching", "given", "differences"])
@pytest.mark.parametrize("options", [{"method": "l-bfgs"}, DESCENT])
def test_a_changed_penalty_is_the_one_minimised(monkeypatch, options, derivatives):
    for read, write in weights(monkeypatch):

        def loss(w, X, y, read=read):
            is_far = derivatives == "branching" and w[0] > 100
            return squares(w, X, y) + (1 if is_far else read()) * (w @ w)

        def jac(w, X, y, read=read):
            return 2 * X.T @ (X @ w - y) / len(y) + 2 * read() * w

        how = {"given": {"jac": jac}, "differences": {"trace": False}}.get(derivatives, {})
        how |= options | {"epochs": 60, "callback": at_epoch(3, write)}
        result = tw.train(loss, START, (X, y), **how)
        np.testing.assert_allclose(result.x, ridge(X, y, 2), atol=1e-5)
        assert result.fun == pytest.approx(loss(result.x, X, y), rel=1e-12)
        assert result.history.loss[-1] == pytest.approx(result.fun)
        assert result.success or options is DESCENT


def test_a_change_that_no_trace_can_see_is_seen(monkeypatch):
    def loss(w, X, y):
        return squares(w, X, y) + float(os.environ.get("TALWEG_TEST_WEIGHT", 0)) * (w @ w)

    callback = at_epoch(3, lambda: monkeypatch.setenv("TALWEG_TEST_WEIGHT", "2"))
    result = tw.train(loss, START, (X, y), "l-bfgs", callback=callback)
    np.testing.assert_allclose(result.x, ridge(X, y, 2), atol=1e-5)


WHOLE = ["l-bfgs", "bfgs", "cg", "newton", "nelder-mead"]


@pytest.mark.parametrize("method", WHOLE)
def test_a_change_at_any_epoch_restarts_the_method(method):
    last = tw.train(squares, START, (X, y), method).epochs
    for number in {1, last // 2 + 1, last}:
        labels = y.copy()
        callback = at_epoch(number, lambda labels=labels: np.add(labels, X[:, 0], out=labels))
        result = tw.train(squares, START, (X, labels), method, callback=callback, record=True)
        before = tw.train(squares, START, (X, y), method, epochs=number)
        after = tw.train(squares, before.x, (X, labels), method)
        assert np.array_equal(result.history.loss, [*before.history.loss, *after.history.loss])
        assert (result.verdict, result.fun) == (after.verdict, after.fun)
        assert len(result.history.x) == result.nit + 1 == result.epochs + 1
        np.testing.assert_allclose(result.x, ridge(X, labels), atol=1e-3)


@pytest.mark.parametrize("options", [{"method": "l-bfgs"}, DESCENT | {"lr": 0.02, "epochs": 150}])
@pytest.mark.parametrize("validation", [None, 0.2])
@pytest.mark.parametrize(
    ("make", "double"),
    [
        (np.copy, lambda a: np.multiply(a, 2, out=a)),
        (np.asfortranarray, lambda a: np.multiply(a, 2, out=a)),
        (lambda a: a.astype("f2"), lambda a: np.multiply(a, 2, out=a)),
        (lambda a: np.repeat(a, 2, axis=1)[:, ::2], lambda a: np.multiply(a, 2, out=a)),
        (pd.DataFrame, lambda frame: [frame.isetitem(j, 2 * frame[j]) for j in range(3)]),
        (np.ndarray.tolist, lambda rows: rows.__setitem__(slice(None), (2 * X).tolist())),
        (sparse.csc_array, lambda a: np.multiply(a.data, 2, out=a.data)),
    ],
)
def test_changed_data_are_read(make, double, validation, options):
    given, options = make(X), options | {"validation": validation}
    result = tw.train(
        squares, START, (given, y), callback=at_epoch(2, lambda: double(given)), **options
    )
    expected = tw.train(squares, START, (2 * X, y), "l-bfgs", validation=validation)
    np.testing.assert_allclose(result.x, expected.x, atol=1e-5)
    assert result.fun == pytest.approx(expected.fun)


@pytest.mark.parametrize("method", ["adam", "l-bfgs"])
def test_changed_parameters_are_taken_up(method):
    def project(report):
        report.x["w"] = np.minimum(report.x["w"], 0.01)

    def loss(p, X, y):
        return squares(p["w"], X, y)

    result = tw.train(loss, {"w": START}, (X, y), method, epochs=9, callback=project, record=True)
    assert result.history.x[-1].max() == result.x["w"].max() == 0.01 and not result.success
    assert result.fun == pytest.approx(loss(result.x, X, y))


@pytest.mark.parametrize("method", ["adam", "l-bfgs"])
def test_changes_that_cannot_be_followed_are_named(method):
    rows, labels, masked = X.tolist(), y.copy(), np.ma.array(y)
    for data, callback, words in [
        ((X, y), lambda report: report.x.fill(np.nan), "NaN or infinity in x"),
        ((rows, y), lambda _: [row.pop() for row in rows], "changed the shapes of data"),
        ((X, masked), lambda _: masked.__setitem__(0, np.ma.masked), "masked entries"),
    ]:
        with pytest.raises(ValueError, match=words):
            tw.train(squares, START, data, method, callback=callback)
    for epochs in (1, 5):
        labels[:] = y
        spoil = at_epoch(1, lambda: labels.put(7, np.nan))
        result = tw.train(squares, START, (X, labels), method, epochs=epochs, callback=spoil)
        assert not result.completed and "data[1] holds nan in row 7" in result.message


@pytest.mark.parametrize("options", [{"method": "l-bfgs"}, DESCENT])
@pytest.mark.parametrize("trace", [None, False])
@pytest.mark.parametrize("validation", [None, (X, y)])
def test_early_stopping_forgets_the_values_of_another_loss(options, trace, validation):
    shift = np.zeros(2)

    def loss(w, X, y):
        return squares(w - shift[0], X, y) + shift[1]

    how = options | {"trace": trace, "validation": validation, "patience": 2}
    result = tw.train(loss, START, (X, y), callback=at_epoch(3, lambda: shift.fill(9)), **how)
    np.testing.assert_allclose(result.x, ridge(X, y) + 9, atol=1e-4)
    assert validation is None or result.validation_loss == pytest.approx(loss(result.x, X, y))


def test_the_best_parameters_are_measured_by_the_last_validation_data():
    labels = y.copy()
    callback = at_epoch(5, lambda: np.negative(labels, out=labels))
    result = tw.train(
        squares,
        START,
        (X, y),
        validation=(X, labels),
        patience=3,
        callback=callback,
        record=True,
        **DESCENT,
    )
    assert result.verdict == "stalled" and "epoch 4, the best" in result.message
    assert np.array_equal(result.x, result.history.x[4])
    assert result.validation_loss == pytest.approx(squares(result.x, X, labels))


@pytest.mark.parametrize("method", ["adam", *WHOLE])
@pytest.mark.parametrize("validation", [None, 0.2])
@pytest.mark.parametrize("derivatives", ["traced", "branching", "given", "differences"])
def test_a_callback_that_changes_nothing_makes_no_difference(method, validation, derivatives):
    shared = SimpleNamespace(log=[], weight=0.1)

    def loss(w, X, y):
        return squares(w, X, y) + (
            1 if derivatives == "branching" and y[0] > 0 else shared.weight
        ) * (w @ w)

    def jac(w, X, y):
        return 2 * X.T @ (X @ w - y) / len(y) + 2 * shared.weight * w

    how = {"given": {"jac": jac}, "differences": {"trace": False}}.get(derivatives, {})
    how |= {"method": method, "validation": validation, "patience": 4, "min_delta": 1e-3}
    how |= {"batch_size": 25, "epochs": 20}
    quiet = tw.train(loss, START, (X, y), **how)
    logged = tw.train(loss, START, (X, y), callback=shared.log.append, **how)
    assert np.array_equal(quiet.x, logged.x) and quiet.verdict == logged.verdict
    assert np.array_equal(quiet.history.loss, logged.history.loss)
    assert quiet.fun == pytest.approx(logged.fun, rel=1e-14)


@pytest.mark.parametrize("method", ["adam", "l-bfgs"])
def test_a_result_shares_nothing_with_the_user(method):
    arrays, reports = (START.copy(), X.copy(), y.copy()), []
    result = tw.train(squares, arrays[0], arrays[1:], method, callback=reports.append, record=True)
    kept = copy.deepcopy(result)
    for array in (*arrays, *(report.x for report in reports)):
        array.fill(7)
    tw.train(squares, result, (X, y))
    assert np.array_equal(result.x, kept.x) and np.array_equal(result.history.x, kept.history.x)
    assert np.array_equal(result.continuation.memory, kept.continuation.memory)
