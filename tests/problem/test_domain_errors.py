"""An error that stands for NaN makes a trial point undefined."""

import math

import numpy as np
import pytest
import scipy.linalg

import talweg as tw


def raise_invalid():
    with np.errstate(invalid="raise"):
        np.sqrt(-1.0)


@pytest.mark.parametrize(
    "fail",
    [
        lambda: np.linalg.eigvals(np.full((2, 2), np.nan)),
        lambda: scipy.linalg.solve([[np.nan]], [1.0]),
        lambda: 1 / 0,
        lambda: math.exp(1e9),
        lambda: math.log(-1),
        raise_invalid,
    ],
)
def test_it_is_undefined_at_a_trial_and_an_error_at_the_start(fail):
    trials = []

    def fun(x):
        trials.append(x[0])
        return (x[0] - 1) ** 2 if x[0] < 1.5 else fail()

    assert tw.minimize(fun, [0.9], method="COBYLA", options={"trace": False}).success
    assert max(trials) > 1.5
    with pytest.raises((ValueError, ArithmeticError)) as caught:
        tw.minimize(fun, [2.0], options={"trace": False})
    assert not isinstance(caught.value, tw.DomainError)
