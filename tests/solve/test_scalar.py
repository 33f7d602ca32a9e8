"""`minimize_scalar`, beside SciPy's."""

import math
import pickle

import numpy as np
import pytest
import scipy.optimize

import talweg as tw


def quartic(x):
    return (x - 2) * x * (x + 2) ** 2


@pytest.mark.parametrize("trace", [None, False])
@pytest.mark.parametrize(
    ("fun", "keywords"),
    [
        (quartic, {}),
        (quartic, {"bounds": (-3, -1)}),
        (quartic, {"bracket": (-3, -2.5), "method": "Golden"}),
        (np.cos, {"bracket": (8, 9, 11)}),
        (lambda x: np.sin(5 * x) + x / 10, {"bounds": (0, 10)}),
        (lambda x, a: abs(x - a), {"args": (0.3,)}),
        (lambda x: x * x + 1, {}),
    ],
)
def test_it_finds_scipys_minimum(fun, keywords, trace):
    ours = tw.minimize_scalar(fun, **keywords, options={"trace": trace})
    theirs = scipy.optimize.minimize_scalar(fun, **keywords)
    assert ours.success and isinstance(ours.x, float)
    assert ours.x == pytest.approx(theirs.x, abs=1e-4) and ours.fun <= theirs.fun + 1e-13


def test_the_verdict_is_that_of_minimize():
    verdicts = [tw.minimize_scalar(fun).verdict for fun in (lambda x: x, lambda x: np.exp(-x))]
    assert verdicts == ["unbounded", "plateau"]
    assert tw.minimize_scalar(quartic, options={"maxiter": 1}).verdict == "budget"


def test_the_answer_has_the_shape_of_the_values():
    result = tw.minimize_scalar(lambda x: np.array([quartic(x)]))
    assert result.x.shape == result.fun.shape == (1,) and "-9.91" in str(result)


def test_edges_of_the_domain_and_of_the_bounds():
    assert tw.minimize_scalar(lambda x: x * x - math.log(1 - x)).x == pytest.approx(
        (1 - 3**0.5) / 2
    )
    result = pickle.loads(pickle.dumps(tw.minimize_scalar("t^2", bounds=(1, 3))))
    assert (result.x, result.fun, result.jac) == (1, 1, 2)


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"method": "bounded"}, "needs bounds"),
        ({"method": "brent", "bounds": (0, 1)}, "takes no bounds"),
        ({"bounds": (0, np.inf)}, "two finite numbers"),
        ({"bracket": (0, 3, 2)}, "between the others"),
        ({"bracket": (2, 3, 4)}, "lowest value in the middle"),
    ],
)
def test_bad_input_names_its_cause(keywords, words):
    with pytest.raises(ValueError, match=words):
        tw.minimize_scalar(quartic, **keywords)
