"""Global fits, against one fit of all the data and against linear algebra."""

import json
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import talweg as tw

T, SETS = np.linspace(0, 5, 25), 4
START = {"a": 10, "k": 1.5, "c": 3}


def decay(t, a, k, c):
    return a * np.exp(-k * t) + c


def decays(count=SETS):
    random = np.random.default_rng(0)
    a, c = random.uniform(20, 60, (count, 1)), random.uniform(1, 6, (count, 1))
    return random.poisson(decay(T, a, 0.7, c)).astype(float)


def joined(x, k, *own):
    return np.concatenate([decay(x, own[2 * i], k, own[2 * i + 1]) for i in range(SETS)])


@pytest.mark.parametrize(
    ("how", "c_bounds"),
    [
        ({}, (-np.inf, np.inf)),
        ({}, (4, 9)),
        ({}, (3, 3)),
        ({"sigma": 1 + T, "absolute_sigma": True}, (0, 9)),
        ({"loss": "poisson"}, (0, 99)),
        ({"loss": "soft_l1", "f_scale": 2}, (0, 99)),
        ({"options": {"trace": False}}, (0, 99)),
        ({"loss": "poisson", "options": {"trace": False}}, (0, 99)),
    ],
)
def test_it_is_one_fit_of_all_the_data(how, c_bounds):
    y = decays()
    fits = tw.fit_many(decay, T, y, START, shared=["k"], bounds={"c": c_bounds}, **how)
    sides = [[edge, *[edge, c] * SETS] for edge, c in zip((-np.inf, np.inf), c_bounds)]
    how = how | ({"sigma": np.tile(how["sigma"], SETS)} if "sigma" in how else {})
    whole = tw.fit(joined, T, y.ravel(), [1.5, *[10, 3] * SETS], bounds=sides, **how)
    assert fits.success.all() and (fits.dof == whole.dof).all()
    np.testing.assert_allclose(fits.reduced_chi_square, whole.reduced_chi_square, 1e-6)
    for i in range(SETS):
        own = [1 + 2 * i, 0, 2 + 2 * i]
        np.testing.assert_allclose(fits.x["k"][i], whole.x[0], 1e-6)
        np.testing.assert_allclose([p[i] for p in fits.x.values()], whole.x[own], 1e-5)
        np.testing.assert_allclose(fits.covariance[i], whole.covariance[np.ix_(own, own)], 1e-4)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 6), min_size=2, max_size=5), st.integers(0, 99))
def test_parallel_lines_of_any_lengths_have_their_closed_form(lengths, seed):
    random = np.random.default_rng(seed)
    xs = [random.normal(size=m) for m in [7, *lengths]]
    ys = [2 * x + random.normal(size=len(x)) for x in xs]
    fits = tw.fit_many("a + b*x", xs, ys, [0, 0], shared="b")
    A = np.c_[np.repeat(np.eye(len(xs)), [7, *lengths], axis=0), np.concatenate(xs)]
    p, (squares,), *_ = np.linalg.lstsq(A, np.concatenate(ys))
    errors = np.sqrt(np.linalg.inv(A.T @ A).diagonal() * squares / (len(A) - len(p)))
    np.testing.assert_allclose([*fits.params["a"], fits.params["b"][0]], p, 1e-6, 1e-9)
    np.testing.assert_allclose([*fits.errors["a"], fits.errors["b"][0]], errors, 1e-6)


def test_gaps_and_bad_data_sets_are_left_out():
    y = decays(6)
    y[0, 3:9] = y[5] = np.nan
    xs, ys = [T[row > -1] for row in y[:5]], [row[row > -1] for row in y[:5]]
    listed = tw.fit_many(decay, xs, ys, START, shared=["k"])
    gappy = tw.fit_many(decay, T, y, START, shared=["k"], nan_policy="omit")
    np.testing.assert_allclose(gappy.covariance[:5], listed.covariance, 1e-6)
    fits = tw.fit_many(decay, T, y, START, shared=["k"])
    assert fits.counts == {"minimum": 4, "undefined": 2} and "leaves out 2" in str(fits)
    assert fits.params["k"][1] == pytest.approx(
        tw.fit_many(decay, T, y[1:5], START, shared="k").params["k"][0]
    )


@pytest.mark.parametrize("p0", [None, {"k": 3}, {"a": 1, "k": 20, "c": 0}])
def test_a_start_may_be_missing_or_poor(p0):
    fits, best = (tw.fit_many(decay, T, decays(), p, shared=["k"]) for p in (p0, START))
    np.testing.assert_allclose(fits.covariance, best.covariance, 1e-5)


def test_all_may_be_shared_or_fixed():
    y = decays()
    fits = tw.fit_many(decay, T, y, START, shared=list(START))
    whole = tw.fit(decay, np.tile(T, SETS), y.ravel(), START)
    np.testing.assert_allclose(fits.covariance[2], whole.covariance, 1e-6)
    fits = tw.fit_many(decay, T, y, START, shared=["k"], fixed=["k"])
    assert fits.success.all() and not fits.errors["k"].any() and fits.dof[0] == y.size - 2 * SETS


def test_counts_may_hold_the_model_at_zero():
    x, y = np.arange(1.0, 9.0), np.array([[0, 0, 0, 1, 3, 2, 6, 7], [0, 0, 0, 0, 2, 4, 5, 6]])
    slope = y.sum() / 2 / (x - 1).sum()
    for shared in (["b"], ["a", "b"]):
        fits = tw.fit_many("a + b*x", x, y, [1, 1], shared=shared, loss="poisson")
        assert fits.success.all() and "held at zero" in fits.message
        np.testing.assert_allclose(fits.x, [[-slope, slope]] * 2, 1e-5)


def test_undetermined_parameters_are_named():
    def model(t, a, gain, k, c):
        return decay(t, a * gain, k, c)

    fits = tw.fit_many(model, T, decays(), START | {"gain": 2}, shared=["gain", "k"])
    plain = tw.fit_many(decay, T, decays(), START, shared=["k"])
    assert fits.success.all() and fits.undetermined == ("a", "gain") and "a, gain" in str(fits)
    np.testing.assert_allclose(fits.errors["k"], plain.errors["k"], 0.01)


def test_no_minimum_is_no_success():
    y = np.array([[2.0], [3.0]]) * T
    assert not tw.fit_many("v*x/(k + x)", T, y, {"v": 9, "k": 1}, shared=["k"]).success.any()
    for limit in ({"maxiter": 1}, {"maxtime": 0}):
        fits = tw.fit_many(decay, T, decays(), START, shared=["k"], options=limit)
        assert fits.counts == {"budget": SETS} and np.isnan(fits.covariance).all()


def test_the_result_has_parts_and_pickles():
    fits = tw.fit_many(decay, T, decays(), START, shared=["k"])
    one = pickle.loads(pickle.dumps(fits))[1]
    assert one.success and one.errors["k"] == fits.errors["k"][0] and "k = " in str(one)
    np.testing.assert_allclose(one.predict(T), decay(T, **one.params))
    assert json.loads(json.dumps(one.to_json()))["shared"] == ["k"] and len(one.to_frame()) == 1


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ({"shared": ["kk"]}, "kk"),
        ({"shared": {"k": 1}}, "list of the names"),
        ({"shared": ["k"], "fixed": {"k": [1, 2, 3, 4]}}, "no one value"),
    ],
)
def test_bad_input_names_its_cause(how, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        tw.fit_many(decay, T, decays(), START, **how)
