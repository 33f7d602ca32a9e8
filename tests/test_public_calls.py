"""`minimize`, `maximize`, `Problem` and `Result`, as a user meets them."""

import copy
import json
import pickle
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.optimize import BFGS, rosen_der, rosen_hess

import talweg as tw
from tests.support.hard_problems import SOLVABLE, rosenbrock


def bowl(x):
    return np.sum((x - 1) ** 2)


@pytest.mark.parametrize(
    ("keywords", "error", "words"),
    [
        ({"x0": []}, ValueError, "empty"),
        ({"x0": [1, np.nan]}, ValueError, r"x\[1\] starts at nan"),
        ({"x0": ["one"]}, TypeError, "real numbers"),
        ({"x0": None}, TypeError, "real numbers"),
        ({"fun": 3.0}, TypeError, "function or a formula"),
        ({"fun": lambda x: x}, ValueError, "scalar"),
        ({"fun": lambda x: None}, TypeError, "return"),
        ({"fun": lambda x: np.nan * x[0]}, tw.DomainError, "nan at the starting point"),
        ({"fun": "x^2 +* y"}, ValueError, r"\*"),
        ({"method": "bgfs"}, ValueError, "Did you mean 'bfgs'"),
        ({"options": {"maxitr": 3}}, ValueError, "Did you mean 'maxiter'"),
        ({"jac": "2point"}, ValueError, "Did you mean '2-point'"),
        ({"jac": [1, 2]}, TypeError, "jac must be a function"),
        ({"hess": 3}, TypeError, "hess must be a function"),
    ],
)
def test_bad_input_names_its_cause(keywords, error, words):
    with pytest.raises(error, match=words):
        tw.minimize(**{"fun": bowl, "x0": [0, 0]} | keywords)


def test_the_users_own_exception_comes_out_unchanged():
    mine = KeyError("mine")

    def broken(x):
        raise mine

    with pytest.raises(KeyError) as raised:
        tw.minimize(broken, [0.0])
    assert raised.value is mine


def test_scipys_ways_of_asking_for_approximations_are_accepted():
    assert tw.minimize(bowl, [0, 0], jac=False, hess=BFGS()).success
    assert tw.minimize(lambda x, a: bowl(x - a), 0, 2.0, jac="3-point", hess="2-point").success


def test_the_answer_has_the_structure_of_the_start_which_is_left_alone():
    Pair = namedtuple("Pair", "rate weights")
    start = Pair(0, np.zeros((2, 2)))
    result = tw.minimize(lambda p: (p.rate - 2) ** 2 + bowl(p.weights), start)
    assert isinstance(result.x, Pair)
    assert result.x.rate == pytest.approx(2)
    assert result.x.weights == pytest.approx(np.ones((2, 2)))
    assert result.jac.weights.shape == (2, 2)
    assert not start.weights.any()


@pytest.mark.parametrize("keywords", [{}, {"jac": rosen_der}, {"options": {"trace": False}}])
def test_a_smooth_minimum_is_settled_by_the_kernel_alone(keywords):
    result = tw.minimize(rosenbrock, [-1.2, 1], **keywords)
    assert result.finding.tests == ("KKT", "reduced Hessian")
    assert result.finding.condition == pytest.approx(np.linalg.cond(rosen_hess([1, 1])), rel=0.05)
    np.testing.assert_allclose(result.jac, rosen_der(result.x), atol=1e-6)


def test_maximize_reports_in_the_users_sign():
    result = tw.maximize(lambda x: 5 - bowl(x), [3, 4], options={"record": True})
    assert (result.success, result.status, result.verdict) == (True, 0, "maximum")
    assert result.fun == result.history.fun[-1] == pytest.approx(5)
    assert (np.linalg.eigvalsh(result.hess_inv) < 0).all()
    assert "local maximum" in result.message


def test_a_result_is_read_as_scipys_is():
    result = tw.minimize(rosenbrock, [-1.2, 1])
    scipys = {"x", "fun", "jac", "hess_inv", "success", "status", "message", "nit", "nfev", "njev"}
    assert scipys < result.keys()
    assert all(result[name] is getattr(result, name) for name in result)
    assert result.get("nothing") is None
    assert result.x.flags.writeable and type(result.fun) is float
    result["note"] = "mine"
    assert dict(result)["note"] == result.note == "mine"


@pytest.mark.parametrize("name", ["nan_region", "straight_valley", "ackley_tip"])
def test_a_result_pickles_without_its_function(name):
    case = SOLVABLE[name]
    with np.errstate(all="ignore"):
        result = tw.minimize(lambda x: case.fun(x), case.x0, options={"record": True})
    for twin in (pickle.loads(pickle.dumps(result)), copy.deepcopy(result)):
        assert twin.to_json() == result.to_json()
        assert np.array_equal(twin.history.x, result.history.x)


def test_a_result_prints_briefly_and_escapes_names():
    result = tw.minimize(lambda p: bowl(p["<b>"]), {"<b>": np.zeros(5000)})
    assert len(str(result).splitlines()) < 12
    assert max(map(len, str(result).splitlines())) <= 90
    assert "<b>" in str(result)
    assert "<b>" not in result._repr_html_()


def test_json_holds_no_infinity():
    data = tw.minimize("-x^2", {"x": 0}).to_json()
    assert json.loads(json.dumps(data, allow_nan=False))["verdict"] == "unbounded"


@pytest.mark.parametrize(("trace", "rtol"), [(None, 1e-13), (False, 1e-5)])
def test_a_problem_gives_derivatives(trace, rtol):
    problem, x, v = tw.Problem(rosenbrock, np.zeros(3), trace=trace), [0.5, -1, 2], [1, 2, 3]
    assert problem.value(x) == pytest.approx(rosenbrock(np.array(x)))
    np.testing.assert_allclose(problem.gradient(x), rosen_der(x), rtol=rtol / 100 + 1e-14)
    np.testing.assert_allclose(problem.hessian(x), rosen_hess(x), rtol=rtol, atol=100 * rtol)
    np.testing.assert_allclose(problem.hessian_times(x, v), rosen_hess(x) @ v, rtol=rtol)


def test_a_problem_checks_each_start_and_forgets_each_limit():
    problem = tw.Problem(rosenbrock, [-1.2, 1], bounds=[(None, 0.5), (None, None)])
    with pytest.raises(ValueError, match="3 numbers"):
        problem.minimize([1, 2, 3])
    with pytest.raises(ValueError, match="finite"):
        problem.minimize([1, np.inf])
    assert problem.minimize(options={"maxfev": 3}).verdict == "budget"
    assert problem.value([0, 0]) == 1
    assert problem.minimize([9, 9]).x == pytest.approx([0.5, 0.25])


@pytest.mark.parametrize("trace", [None, False])
def test_threads_may_share_a_problem(trace):
    problem = tw.Problem(rosenbrock, np.zeros(4), trace=trace)
    starts = np.random.default_rng(1).uniform(-2, 2, (60, 4))
    alone = [problem.minimize(start) for start in starts]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(problem.minimize, starts))
    assert [(r.fun, r.nfev) for r in together] == [(r.fun, r.nfev) for r in alone]
