"""`root` finds roots, and succeeds at nothing else."""

import pickle

import numpy as np
import pytest

import talweg as tw


def freudenstein_roth(x):
    u, v = x
    return [u - 13 + ((5 - v) * v - 2) * v, u - 29 + ((v + 1) * v - 14) * v]


def powell_singular(x):
    return [x[0] + 10 * x[1], x[2] - x[3], (x[1] - 2 * x[2]) ** 2, (x[0] - x[3]) ** 2]


def circle_and_line(x):
    return np.array([x @ x - 2, x[0] - x[1]])


def its_jacobian(x):
    return np.array([2 * x, [1, -1]])


ROOTS = {
    "local minimum in the way": (freudenstein_roth, [0.5, -2], [5, 4]),
    "Newton's method cycles": (lambda x: x**3 - 2 * x + 2, [0], [-1.769292354]),
    "singular": (powell_singular, [3, -1, 0, 1], [0, 0, 0, 0]),
    "double, with cancellation": (lambda x: x * x - 0.2 * x + 0.01, [1], [0.1]),
    "infinite slope": (np.cbrt, [1], [0]),
    "large units": (lambda x: 1e20 * (x**3 - 2), [1], [2 ** (1 / 3)]),
    "more equations": (lambda x: [x[0] - 2**0.5, x[0] ** 2 - 2], [0], [2**0.5]),
}
NO_ROOTS = {
    "minimum": lambda x: x**2 + 1,
    "minimum just above zero": lambda x: x**2 + 1e-10,
    "minimum in small units": lambda x: 1e-20 * (x**2 + 1),
    "minimum far away": lambda x: (x - 1e9) ** 2 + 1,
    "asymptote": lambda x: 1 / x,
    "underflow": lambda x: np.exp(-x * x),
    "cancellation": lambda x: np.tanh(x) - 1,
    "slow cancellation": lambda x: np.arctan(x) - np.pi / 2,
    "cusp": lambda x: np.sqrt(abs(x)) + 1,
    "jump": lambda x: np.where(x > 0.5, 1, -1) + x - 0.5,
    "inconsistent": lambda x: [x[0] - 1e9, x[0] - 1e9 - 1],
}


@pytest.mark.parametrize("trace", [None, False])
@pytest.mark.parametrize("name", ROOTS)
def test_a_root_is_found(name, trace):
    fun, x0, expected = ROOTS[name]
    result = tw.root(fun, x0, options={"trace": trace})
    assert (result.success, result.status) == (True, 1)
    np.testing.assert_allclose(result.x, expected, atol=1e-6)
    np.testing.assert_array_equal(result.fun, fun(result.x))


@pytest.mark.parametrize("trace", [None, False])
@pytest.mark.parametrize("name", NO_ROOTS)
def test_nothing_else_is_a_success(name, trace):
    with np.errstate(all="ignore"):
        result = tw.root(NO_ROOTS[name], [1.0], options={"trace": trace, "restarts": 4})
    assert not result.success and "No root" in result.message


def test_without_restarts_the_search_is_local():
    result = tw.root(freudenstein_roth, [0.5, -2], options={"restarts": 0})
    assert result.verdict == "infeasible" and abs(result.fun) == pytest.approx(4.949, abs=1e-3)


@pytest.mark.parametrize("trace", [None, False])
def test_a_function_may_refuse_the_other_starts(trace):
    def tabulated(x):
        if abs(x[0]) > 5:
            raise ValueError("outside the table")
        return x**3 - 2 * x + 2

    assert tw.root(tabulated, [0.0], options={"trace": trace}).success


def test_noise_is_allowed_for():
    def single(x):
        return np.float32(x[0]) ** 2 - np.float32(2)

    result = tw.root(single, [1.0], options={"trace": False})
    assert result.success and result.x == pytest.approx(2**0.5, rel=1e-6)


@pytest.mark.parametrize(
    "keywords",
    [
        {"jac": its_jacobian},
        {"jac": lambda x: its_jacobian(x).T, "options": {"col_deriv": 1}},
        {"fun": lambda x: (circle_and_line(x), its_jacobian(x)), "jac": True, "method": "lm"},
    ],
)
def test_scipys_forms_of_the_jacobian(keywords):
    result = tw.root(**{"fun": circle_and_line, "x0": [3, 0.5]} | keywords)
    assert result.derivatives == "given" and result.x == pytest.approx([1, 1])
    np.testing.assert_allclose(result.jac, its_jacobian(result.x))


def test_a_wrong_jacobian_is_done_without():
    result = tw.root(circle_and_line, [3, 0.5], jac=lambda x: [[0, 0], [1, -1]])
    assert result.success and "check it" in result.message


def test_limits_and_the_callback():
    seen = []
    result = tw.root(circle_and_line, [30, 0.5], callback=lambda x, f: seen.append((x, f)))
    assert len(seen) == result.nit and all((circle_and_line(x) == f).all() for x, f in seen)
    short = tw.root(circle_and_line, [30, 0.5], options={"maxfev": 9, "trace": False})
    assert (short.verdict, short.status) == ("budget", 2) and short.nfev <= 9


def test_fatol_replaces_the_test():
    assert tw.root(lambda x: x**2 + 1e-4, [1], method="broyden1", options={"fatol": 1e-3}).success
    assert not tw.root(lambda x: x**2 - 2, [1], method="broyden1", options={"fatol": 1e-30}).success


@pytest.mark.parametrize("trace", [None, False])
def test_a_large_system_keeps_its_shape(trace):
    def bratu(u):
        P = np.pad(u, 1)
        return 34**2 * (P[2:, 1:-1] + P[:-2, 1:-1] + P[1:-1, 2:] + P[1:-1, :-2] - 4 * u) + np.exp(u)

    result = tw.root(bratu, np.zeros((33, 33)), method="krylov", options={"trace": trace})
    assert result.success and result.nfev < 1000 and abs(bratu(result.x)).max() < 1e-10


def test_the_result_pickles_and_has_minpacks_factors():
    result = pickle.loads(pickle.dumps(original := tw.root(freudenstein_roth, [0.5, -2])))
    assert type(result) is tw.RootResult and result.to_json() == original.to_json()
    assert str(result) == str(original) and "hess_inv" not in result
    R = np.zeros((2, 2))
    R[np.triu_indices(2)] = result["r"]
    np.testing.assert_allclose(result.fjac.T @ R, result.jac)


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"method": "hybrid"}, "Did you mean 'hybr'"),
        ({"options": {"xtl": 1}}, "Did you mean 'xtol'"),
        ({"fun": lambda x: np.nan * x}, "not finite at the starting point"),
        ({"fun": lambda x: x, "jac": True}, "residuals, Jacobian"),
    ],
)
def test_bad_input_names_its_cause(keywords, words):
    with pytest.raises(ValueError, match=words):
        tw.root(**{"fun": circle_and_line, "x0": [3, 0.5]} | keywords)


@pytest.mark.parametrize("power", [1, 3])
def test_a_region_of_roots_is_no_asymptote(power):
    result = tw.root(lambda x: np.maximum(np.exp(-x) - 0.1, 0) ** power, [-3.0])
    assert result.success and result.x[0] > np.log(10) - 1e-4


def test_a_black_box_needs_few_jacobians():
    def tridiagonal(x):
        padded = np.pad(x, 1)
        return (3 - 2 * x) * x - padded[:-2] - 2 * padded[2:] + 1

    result = tw.root(tridiagonal, -np.ones(50), options={"trace": False})
    assert result.success and result.method == "broyden" and result.nfev < 8 * 50
    np.testing.assert_allclose(result.x, tw.root(tridiagonal, -np.ones(50)).x, rtol=1e-13)
