"""Arguments that could be misread: defaults, masks, labels and containers."""

import pickle
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import talweg as tw
from talweg.estimators import LinearRegression

T = np.linspace(0, 5, 20)
Y = 3 * np.exp(-0.7 * T)
GAP = np.arange(20) == 4
START = {"k": 1, "a": 1}


def decay(t, a, k):
    return a * np.exp(-k * t)


def masked(values):
    return np.ma.array(np.where(GAP, 999.0, values), mask=GAP)


def optional(t, a, k, t0=0.0, shape="plain", flip=False, extra=None, *, c=0.0):
    assert shape == "plain" and flip is False and extra is None
    return decay(t - t0, a, k) + c


def keyword_only(t, a, *, k):
    return decay(t, a, k)


def wrapped(*args, **kwargs):
    return decay(*args, **kwargs)


def fit_both(model, y, p0, **how):
    """Return the parameters from `fit`, which `fit_many` must agree with."""
    one, many = tw.fit(model, T, y, p0, **how), tw.fit_many(model, T, [y, y], p0, **how)
    assert one.success and many.success.all()
    assert {name: values[1] for name, values in many.params.items()} == pytest.approx(one.params)
    return one.params


@pytest.mark.parametrize("p0", [START, {"k": 1}, None, pd.Series(START)])
@pytest.mark.parametrize("model", [optional, keyword_only, partial(optional, t0=0.0)])
def test_defaults_are_kept(model, p0):
    assert fit_both(model, Y, p0) == pytest.approx({"a": 3, "k": 0.7})


@pytest.mark.parametrize(
    "how", [{"p0": START | {"c": 0}}, {"bounds": {"c": (0, 2)}}, {"fixed": {"c": 1}}]
)
def test_a_named_default_is_a_parameter(how):
    assert fit_both(optional, Y + 1, **{"p0": START} | how) == pytest.approx(
        {"a": 3, "k": 0.7, "c": 1}
    )


def test_other_signatures():
    assert fit_both(optional, Y, START, fixed=["t0"]) == pytest.approx({"a": 3, "k": 0.7, "t0": 0})
    assert fit_both(wrapped, Y, START) == pytest.approx({"a": 3, "k": 0.7})
    assert fit_both(lambda t, a, *k: decay(t, a, *k), Y, START) == pytest.approx({"a": 3, "k": 0.7})
    all_defaults = fit_both(lambda t, a=1, k=1, loud=False: decay(t, a, k), Y, None)
    assert all_defaults == pytest.approx({"a": 3, "k": 0.7})
    assert len(tw.curve_fit(lambda t, a, k=5: decay(t, a, k), T, Y)[0]) == 2
    fit = pickle.loads(pickle.dumps(tw.fit(keyword_only, T, Y, START)))
    assert fit.title == "keyword_only" and fit.derivatives == "exact"
    with pytest.raises(ValueError, match="Did you mean 't0'"):
        tw.fit(optional, T, Y, {"t00": 1})


def line(p):
    return p[0] + p[1] * T


def bowl(x):
    return np.sum((x - 1) ** 2)


HALF = np.ma.array([1.0, 2.0], mask=[True, False])
REFUSED = {
    "y": lambda: tw.curve_fit(decay, T, masked(Y)),
    "x": lambda: tw.fit(decay, masked(T), Y),
    "sigma": lambda: tw.fit(decay, T, Y, sigma=masked(1)),
    "listed": lambda: tw.fit(decay, T, list(masked(Y))),
    "tuple": lambda: tw.fit(lambda x, a, k: decay(x[0], a, k), (masked(T), T), Y),
    "dict": lambda: tw.fit(lambda x, a, k: decay(x["t"], a, k), {"t": masked(T)}, Y),
    "formula": lambda: tw.fit("a*exp(-k*x)", masked(T), Y),
    "response": lambda: tw.fit("log(y) ~ a - k*t", {"t": T, "y": masked(Y)}),
    "model": lambda: tw.fit(lambda t, a, k: decay(masked(t), a, k), T, Y, [1, 1]),
    "whitened": lambda: tw.fit(lambda t, a, k: decay(masked(t), a, k), T, Y, [1, 1], np.eye(20)),
    "p0": lambda: tw.curve_fit(decay, T, Y, HALF),
    "named p0": lambda: tw.fit(decay, T, Y, {"a": np.ma.masked}),
    "batch p0": lambda: tw.fit_many(decay, T, [Y, Y], {"a": HALF, "k": 1}),
    "x0": lambda: tw.minimize(bowl, [np.ma.masked, 1.0]),
    "bounds": lambda: tw.minimize(bowl, [0, 0], bounds=[(np.ma.masked, 1), (0, 1)]),
    "sides": lambda: tw.curve_fit(decay, T, Y, bounds=(HALF, 9)),
    "batch bounds": lambda: tw.fit_many(decay, T, [Y, Y], [1, 1], bounds=(HALF, 9)),
    "residuals": lambda: tw.least_squares(lambda p: line(p) - masked(Y), [0, 1]),
    "parts": lambda: tw.least_squares(lambda p: [line(p) - masked(Y)] * 2, [0, 1], loss="huber"),
    "jacobian": lambda: tw.least_squares(line, [0, 1], lambda p: np.ma.array([T**0, masked(T)]).T),
    "value": lambda: tw.minimize(lambda x: np.ma.log(x).sum(), [-1.0]),
    "gradient": lambda: tw.minimize(bowl, [0, 0], jac=lambda x: HALF * x),
    "constraint": lambda: tw.minimize(
        bowl, [0, 0], constraints={"type": "eq", "fun": lambda x: HALF - x}
    ),
    "features": lambda: LinearRegression().fit(masked(T)[:, None], Y),
    "weights": lambda: LinearRegression().fit(T[:, None], Y, masked(1)),
    "score": lambda: LinearRegression().fit(T[:, None], Y).score(T[:, None], masked(Y)),
}


@pytest.mark.parametrize("name", REFUSED)
def test_masks_are_refused_by_name(name):
    with pytest.raises(ValueError, match="masked"):
        REFUSED[name]()


def test_a_masked_trial_is_a_rejected_step():
    result = tw.minimize(lambda x: (x - np.ma.log(x)).sum() + 5, [30.0])
    assert result.success and result.x == pytest.approx([1], rel=1e-6)
    mean = tw.minimize(lambda x: np.sum((masked(Y) - x[0]) ** 2), [0])
    assert mean.x == pytest.approx([Y[~GAP].mean()])


@pytest.mark.parametrize(
    "y",
    [
        [masked(Y)] * 2,
        [[masked(Y)], [masked(Y)]],
        [list(masked(Y))] * 2,
        tw.Each([masked(Y)] * 2),
        [[pd.NA if gap else value for gap, value in zip(GAP, Y)]] * 2,
        pd.DataFrame([np.where(GAP, np.nan, Y)] * 2).astype("Float64"),
    ],
)
def test_a_batch_keeps_masks_in_any_nest(y):
    assert np.allclose(tw.fit_many(decay, T, y, [1, 1], nan_policy="omit").x, [3, 0.7])
    assert not tw.fit_many(decay, T, y, [1, 1]).success.any()


def test_masked_starts_and_args_fail_alone():
    assert tw.minimize_many(lambda p: p["a"] ** 2, {"a": HALF}).success.tolist() == [False, True]
    for items in ([masked(Y), Y], [masked(Y), Y[1:]]):
        batch = tw.minimize_many(lambda x, y: np.sum((x - y) ** 2), [0], tw.Each(items))
        assert batch.success.tolist() == [False, True]


@dataclass
class Record:
    t: np.ndarray


def by_key(x, a, k):
    return decay(x["t"], a, k)


def by_attribute(x, a, k):
    return decay(x.t, a, k)


UNUSED = np.where(T > 1, np.nan, 0)
CONTAINERS = {
    "frame": (lambda t: pd.DataFrame({"t": t, "note": UNUSED, "who": "me"}), by_key),
    "shuffled": (lambda t: pd.DataFrame({"t": t}, np.arange(20)[::-1]), by_attribute),
    "nullable": (lambda t: pd.DataFrame({"t": t}).astype("Float64"), by_key),
    "series": (pd.Series, lambda x, a, k: decay(x.to_numpy(), a, k)),
    "dict": (lambda t: {"t": t, "note": UNUSED, "order": 2, "knots": [1, 2]}, by_key),
    "tuple": (lambda t: (t, np.ones(2)), lambda x, a, k: decay(x[0], a, k) * x[1][0]),
    "records": (lambda t: np.rec.fromarrays([t, UNUSED], names="t,note"), by_attribute),
    "namespace": (lambda t: SimpleNamespace(t=t, note=UNUSED), by_attribute),
    "sparse": (lambda t: {"t": t, "A": sparse.eye_array(20).tocsr()[:, :1]}, by_key),
    "dataclass": (Record, by_attribute),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_points_are_omitted_from_any_container(name):
    make, model = CONTAINERS[name]
    x, y = make(np.where(GAP, np.nan, T)), np.where(np.arange(20) == 9, np.nan, Y)
    fit = tw.fit(model, x, y, [1, 1], nan_policy="omit")
    assert fit.omitted == 2 and fit.x == pytest.approx([3, 0.7])
    assert tw.curve_fit(model, make(T), Y)[0] == pytest.approx([3, 0.7])
    with pytest.raises(ValueError, match=r"\[4\] is NaN"):
        tw.fit(model, x, Y, [1, 1])


def test_with_omission_a_model_may_index_a_frame_as_an_array():
    x = pd.DataFrame({"t": np.where(GAP, np.nan, T)})
    fit = tw.fit(lambda X, a, k: decay(X[:, 0], a, k), x, Y, [1, 1], nan_policy="omit")
    assert fit.x == pytest.approx([3, 0.7])


@pytest.mark.parametrize("name", ["frame", "dict", "namespace"])
def test_a_batch_omits_points_of_shared_tables(name):
    make, model = CONTAINERS[name]
    x = make(np.where(GAP, np.nan, T))
    assert np.allclose(tw.fit_many(model, x, [Y, Y], [1, 1], nan_policy="omit").x, [3, 0.7])


@pytest.mark.parametrize("name", ["frame", "dict", "records"])
def test_a_fit_owns_its_predictors(name):
    make, model = CONTAINERS[name]
    x = make(T.copy())
    fit = tw.fit(model, x, Y, [1, 1])
    x["t"] *= 60
    assert fit.predict() == pytest.approx(Y) and fit.predict(x)[-1] < 1e-9


def test_a_fit_too_large_to_copy_notices_a_change(monkeypatch):
    monkeypatch.setattr("talweg.fitting.result._MAX_COPIED", 10)
    t = T.copy()
    fit = tw.fit(decay, t, Y, [1, 1])
    assert fit.predict() == pytest.approx(Y)
    t *= 60
    for read in (fit.predict, lambda: fit.residuals):
        with pytest.raises(ValueError, match="changed since the fit"):
            read()


def test_labels_are_not_taken_for_positions():
    t, y = pd.Series(T), pd.Series(Y)
    with pytest.raises(ValueError, match="same index in different orders"):
        tw.fit(decay, t, y[::-1])
    assert tw.fit(decay, t[::-1], y[::-1]).x == pytest.approx([3, 0.7])
    assert tw.fit(decay, T, Y, pd.Series({"u": 1, "v": 1}), fixed=None).x == pytest.approx([3, 0.7])
    upper = pd.Series({"k": 0.5, "a": 9})
    assert fit_both(decay, Y, [1, 0.1], bounds=(0, upper))["k"] == 0.5
    problem = tw.Problem(lambda p: p["a"] ** 2 + p["k"], {"a": 0, "k": 0})
    assert problem.value(upper) == 81.5


def test_groups_may_be_numpy_numbers():
    fits = tw.fit_many(decay, T, Y, [1, 1], by=list(np.arange(20) % 2))
    assert fits.groups == [0, 1] and np.allclose(fits.x, [3, 0.7])


def test_transposed_and_complex_derivatives_are_refused():
    with pytest.raises(ValueError, match=r"shape \(3, 2\)"):
        tw.minimize(bowl, np.zeros((2, 3)), jac=lambda x: 2 * (x - 1).T)
    with pytest.raises(TypeError, match="complex"):
        tw.least_squares(line, [0, 1], lambda p: np.c_[T**0, T] + 0j)
