"""`hess_inv` against Hessians that are written by hand."""

import copy
import pickle

import numpy as np
import pytest
import scipy.optimize
from scipy.optimize import rosen, rosen_der, rosen_hess, rosen_hess_prod
from scipy.sparse.linalg import LinearOperator

import talweg as tw

START, BLACK_BOX = [-1.2, 1.0], {"trace": False}
each_way = pytest.mark.parametrize("options", [None, BLACK_BOX], ids=["traced", "black box"])


def assert_inverts(result, hessian, rtol=1e-5):
    expected = np.linalg.inv(hessian)
    units = np.sqrt(np.abs(np.outer(expected.diagonal(), expected.diagonal())))
    np.testing.assert_allclose(np.asarray(result.hess_inv) / units, expected / units, atol=rtol)


class Counted:
    def __init__(self, fun):
        self.fun, self.calls = fun, 0

    def __call__(self, x):
        self.calls += 1
        return self.fun(x)


@each_way
@pytest.mark.parametrize("method", [None, "BFGS", "L-BFGS-B", "CG", "Nelder-Mead", "newton"])
@pytest.mark.parametrize("start", [START, [1.0, 1.0]])
def test_it_is_the_true_inverse_whatever_the_method(method, start, options):
    result = tw.minimize(rosen, start, method=method, options=options)
    assert_inverts(result, rosen_hess(result.x))
    assert type(result.hess_inv) is np.ndarray or method == "L-BFGS-B"
    assert isinstance(result.hess_inv, LinearOperator) == (method == "L-BFGS-B")


@pytest.mark.parametrize(
    "given",
    [
        {"jac": rosen_der},
        {"jac": "2-point", "options": BLACK_BOX},
        {"jac": rosen_der, "hess": rosen_hess},
        {"jac": rosen_der, "hessp": rosen_hess_prod},
        {"options": {"maxiter": 3}},
        {"options": {"maxfev": 30} | BLACK_BOX},
        {"constraints": {"type": "eq", "fun": lambda x: x[0] + x[1] - 1}},
    ],
)
def test_it_is_that_of_the_objective_at_x_however_x_was_reached(given):
    result = tw.minimize(rosen, START, **given)
    assert_inverts(result, rosen_hess(result.x))


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("has_jac", [False, True])
def test_differences_suit_tiny_and_zero_variables(has_jac):
    units, centre = np.array([1e-6, 1.0, 1e3]), np.array([2e-6, 0.0, 5e3])
    jac = (lambda x: np.sinh((x - centre) / units) / units) if has_jac else None
    start = [1e-6, 1.0, 4e3]
    for _ in range(2):  # The second solve starts where the zero is all but reached.
        result = tw.minimize(
            lambda x: np.cosh((x - centre) / units).sum(), start, jac=jac, options=BLACK_BOX
        )
        assert_inverts(result, np.diag(units**-2), 1e-3)
        start = result.x


def test_differences_resolve_nearly_collinear_variables():
    X = np.c_[np.ones(50), np.linspace(1e5, 1e5 + 20, 50)]
    y = X @ [1, 0.5] + np.cos(np.arange(50))
    result = tw.minimize(lambda x: np.sum((X @ x - y) ** 2), [0, 0], options=BLACK_BOX)
    assert_inverts(result, 2 * X.T @ X, 1e-3)


def test_a_random_function_has_not_changed():
    random = np.random.default_rng(0)
    result = tw.minimize(
        lambda x: np.cosh(x).sum() + 1e-8 * random.normal(), [1, 2], options={"maxiter": 1}
    )
    assert_inverts(result, np.diag(np.cosh(result.x)), 0.02)


def test_rounding_does_not_pass_for_curvature():
    plane = tw.minimize(lambda x: x @ [0.3, 0.7], [1, 1], bounds=(0.1, 2), options=BLACK_BOX)
    assert plane.hess_inv.tolist() == [[np.inf, 0], [0, np.inf]]


@each_way
def test_bounds_are_kept_and_a_fixed_variable_has_zeros(options):
    def inside(x):
        assert x[0] <= 0.5
        return rosen(x)

    result = tw.minimize(inside, START, bounds=[(None, 0.5), (None, None)], options=options)
    assert_inverts(result, rosen_hess(result.x), 1e-2 if options else 1e-9)
    assert np.array_equal(result.hess_inv.todense(), result.hess_inv)
    fixed = tw.minimize(rosen, START, bounds=[(0.5, 0.5), (None, None)], options=options)
    np.testing.assert_allclose(fixed.hess_inv, [[0, 0], [0, 1 / 200]], rtol=1e-6)


@each_way
def test_every_front_door_has_it(options):
    def named(p):
        return -rosen(np.array([p["a"], p["b"]]))

    H = rosen_hess([1.0, 1.0])
    assert_inverts(tw.maximize(named, {"a": 0, "b": 0}, options=options), -H)
    assert_inverts(tw.diagnose(rosen, [1, 1], options=options), H)
    assert_inverts(tw.multistart(rosen, [(-2, 2)] * 2, starts=4, options=options), H)
    problem = tw.Problem(rosen, START, **options or {})
    early = problem.minimize(options={"maxiter": 2})
    assert_inverts(problem.minimize(), H)
    assert_inverts(early, rosen_hess(early.x), 1e-3)
    squares = tw.least_squares(
        lambda x: [10 * (x[1] - x[0] ** 2), 1 - x[0]], START, options=options
    )
    assert_inverts(squares, H)
    theirs = scipy.optimize.minimize(rosen, START, method=tw.BFGS(), options=options)
    assert_inverts(theirs, H, 1e-3)


@each_way
def test_a_singular_hessian_is_infinite_only_among_the_undetermined(options):
    result = tw.minimize(
        lambda x: (x[0] * x[1] - 2) ** 2 + 2 * x[2] ** 2, [1, 3, 1], options=options
    )
    assert np.isinf(result.hess_inv[:2, :2]).all() and (result.hess_inv.diagonal() > 0).all()
    np.testing.assert_allclose(result.hess_inv[2], [0, 0, 1 / 4], atol=1e-6)
    saddle = tw.diagnose("x^2 - y^2", [0, 0], options=options)
    np.testing.assert_allclose(saddle.hess_inv, np.diag([0.5, -0.5]), atol=1e-6)
    assert (
        tw.minimize(lambda x: abs(x[0] - 1) + x[1] ** 2, [3, 1], options=options).hess_inv is None
    )


@each_way
@pytest.mark.parametrize("size", [3, 50_000])
def test_later_changes_do_not_reach_it(size, options):
    weights, results = np.full(size, 1 / size), {}
    for scale in (1.0, 2.0):  # Value and gradient at the minimum are zero for every scale.
        fun = lambda x: scale * np.sum(weights * (x[0] - 1) ** 2)  # noqa: B023, E731
        results[scale] = tw.minimize(fun, [1.0], options=options)
    weights *= 10
    for own, result in results.items():
        assert_inverts(result, [[2 * own]], 1e-4)


def test_a_change_is_refused_where_nothing_was_measured():
    weights = np.arange(1.0, 31.0)
    result = tw.minimize(lambda x: weights @ (x - 1) ** 2, np.zeros(30), options=BLACK_BOX)
    weights *= 2
    assert "hess_inv" in result and dict(result)
    with pytest.raises(ValueError, match="changed since the solve"):
        _ = result.hess_inv


@pytest.mark.parametrize("n", [2, 30])
def test_only_reading_it_calls_a_black_box(n):
    fun = Counted(rosen)
    result = tw.minimize(fun, np.full(n, 0.9), options=BLACK_BOX)
    assert fun.calls == result.nfev
    stored, twin, fields = pickle.dumps(result), copy.deepcopy(result), dict(result)
    assert repr(result) and result.to_json() and pickle.dumps(fields)
    assert fun.calls == result.nfev
    H = rosen_hess(result.x)
    digits = 5e-3  # Three, as the second-order test measures before its last Newton step.
    np.testing.assert_allclose(np.diag(fields["hess_inv"]), np.diag(np.linalg.inv(H)), rtol=digits)
    assert type(result["hess_inv"]) is np.ndarray
    for read in (result, twin, pickle.loads(pickle.dumps(result))):
        assert_inverts(read, H)
    if n == 2:
        assert_inverts(pickle.loads(stored), H, digits)
    else:
        with pytest.warns(RuntimeWarning, match="pickled without"):
            assert np.isfinite(pickle.loads(stored).hess_inv).all()


def test_no_way_to_list_the_fields_calls_a_black_box():
    calls = []

    def fun(x):
        calls.append(1)
        return np.sum((x - 1) ** 2)

    result = tw.minimize(fun, np.zeros(3), options={"trace": False})
    before = len(calls)
    copies = dict(result), {**result}, dict(result.items()), {key: result[key] for key in result}
    assert all("hess_inv" in fields for fields in copies) and len(calls) == before
    assert b"talweg" not in pickle.dumps(list(result))
    np.testing.assert_allclose(result["hess_inv"], np.eye(3) / 2, atol=1e-6)
    assert len(calls) > before


def test_a_traced_result_is_pickled_with_it():
    result = pickle.loads(pickle.dumps(tw.minimize(rosen, START, method="l-bfgs")))
    assert_inverts(result, rosen_hess(result.x), 1e-10)


@pytest.mark.parametrize("has_jac", [False, True])
def test_with_many_variables_it_is_an_operator(has_jac):
    weights = np.geomspace(1, 1e4, 20_000)
    jac = (lambda x: weights * np.sinh(x - 1)) if has_jac else None
    result = tw.minimize(lambda x: weights @ np.cosh(x - 1), np.zeros(20_000), jac=jac)
    assert isinstance(result.hess_inv, LinearOperator)
    np.testing.assert_allclose(result.hess_inv @ weights, 1, rtol=1e-5)


@pytest.mark.parametrize("has_jac", [False, True])
@pytest.mark.parametrize(("centre", "width"), [(6563, 0.01), (2459000.5, 0.01), (1, 1e-8)])
def test_steps_follow_a_narrow_minimum(centre, width, has_jac):
    def fun(x):
        return np.log1p(((x[0] - centre) / width) ** 2) + x[1] ** 2

    def jac(x):
        return np.array([2 * (x[0] - centre) / (width**2 + (x[0] - centre) ** 2), 2 * x[1]])

    start, given = [centre + 0.4 * width, 1], {"jac": jac} if has_jac else {}
    result, H = tw.minimize(fun, start, options=BLACK_BOX, **given), np.diag([2 / width**2, 2])
    assert_inverts(result, H, 1e-3)
    problem = tw.Problem(fun, start, trace=False, **given)
    np.testing.assert_allclose(problem.hessian(result.x).diagonal(), H.diagonal(), rtol=1e-3)
    np.testing.assert_allclose(problem.hessian_times(result.x, [1, 0])[0], H[0, 0], rtol=1e-3)


@pytest.mark.parametrize("jac", [None, lambda x: np.sinh(x + 1 - 1)])
def test_a_problem_sees_the_curvature_at_a_variable_that_is_all_but_zero(jac):
    problem = tw.Problem(lambda x: np.cosh(x).sum(), [1, 1], jac=jac, trace=False)
    np.testing.assert_allclose(problem.hessian([1e-60, -4e-21]), np.eye(2), atol=1e-5)
    np.testing.assert_allclose(problem.hessian_times([1e-60, -4e-21], [1, 2]), [1, 2], rtol=1e-5)


@pytest.mark.parametrize("jac", [None, lambda x: 1e7 - 10 / x])
def test_steps_follow_a_minimum_far_below_the_start(jac):
    result = tw.minimize(
        lambda x: 1e7 * x[0] - 10 * np.log(x[0]),
        [0.1],
        jac=jac,
        bounds=[(1e-12, 1)],
        options=BLACK_BOX,
    )
    assert_inverts(result, [[1e13]], 1e-4)


@pytest.mark.parametrize(
    ("same", "n"),
    [
        (lambda p: np.clip(p, 0, 1), 1),
        (abs, 2),
        (lambda p: np.sqrt(p) ** 2, 2),
        (lambda p: np.maximum(p, 0), 1200),
    ],
)
def test_at_an_edge_on_a_bound_it_is_the_limit_from_within(same, n):
    result = tw.minimize(lambda x: np.sum((same(x) + 1) ** 2), np.full(n, 0.5), bounds=[(0, 1)] * n)
    np.testing.assert_allclose(result.hess_inv @ np.ones(n), 0.5, rtol=1e-5)


def test_products_resolve_nearly_collinear_variables_but_not_redundant_ones():
    t = np.linspace(0, 20, 40)
    X, y = np.c_[np.ones(40), 1e7 + t], 0.1 * t + np.cos(t)
    result = tw.minimize(lambda x: np.sum((X @ x - y) ** 2) / 2, [0, 0])
    variances = [1 / 40 + (1e7 + 10) ** 2 / (40 * t.var()), 1 / (40 * t.var())]
    np.testing.assert_allclose(result.hess_inv.diagonal(), variances, rtol=1e-5)
    X = np.c_[t, np.cos(t), 0.3 * t + 0.7 * np.cos(t)]
    for steps in (1, 1000):
        result = tw.minimize(
            lambda x: np.sum((X @ x - y) ** 2), [0, 0, 0], options={"maxiter": steps}
        )
        assert np.isinf(result.hess_inv).all()


@pytest.mark.parametrize("seed", range(8))
def test_differences_lend_no_curvature_to_redundant_variables(seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(20, 2)) @ random.normal(size=(2, 3))
    y, options = random.normal(size=20), BLACK_BOX | {"maxiter": 2}
    result = tw.minimize(lambda x: np.sum((X @ x - y) ** 2), [1, 1, 1], options=options)
    assert np.isinf(result.hess_inv.diagonal()).any()
