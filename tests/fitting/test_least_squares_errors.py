"""The covariance and the standard errors of `least_squares`, against those of `fit`."""

import pickle

import numpy as np
import pytest

import talweg as tw

T = np.linspace(0, 5, 30)
Y = 3 * np.exp(-0.7 * T) + 1 + 0.05 * np.random.default_rng(0).standard_t(3, 30)


def decay(t, a, k, c):
    return a * np.exp(-k * t) + c


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"options": {"trace": False}},
        {"loss": "cauchy", "f_scale": 0.1},
        {"bounds": ([0, 0, 1], [9, 9, 1])},
    ],
)
def test_they_are_those_of_a_fit(how):
    result = pickle.loads(
        pickle.dumps(tw.least_squares(lambda p: decay(T, *p) - Y, [1, 1, 1], **how))
    )
    np.testing.assert_allclose(
        result.covariance, tw.fit(decay, T, Y, [1, 1, 1], **how).covariance, 1e-5, 1e-9
    )


def test_they_have_the_structure_of_the_start():
    start = {"factors": np.array([1.0, 2.0]), "k": 1.0, "c": 0.0}
    errors = tw.least_squares(
        lambda p: decay(T, p["factors"].prod(), p["k"], p["c"]) - Y, start
    ).stderr
    assert errors["factors"].tolist() == [np.inf, np.inf]
    assert errors["k"] == pytest.approx(
        tw.fit(decay, T, Y, [1, 1, 1]).errors["k"] * (27 / 26) ** 0.5
    )


def test_there_are_none_without_a_minimum_or_without_scatter():
    assert np.isnan(
        tw.least_squares(lambda p: decay(T, *p) - Y, [1, 9, 0], max_nfev=2).stderr
    ).all()
    assert np.isinf(tw.least_squares(lambda p: [p[0] + p[1] - 1], [3, 0]).stderr).all()
