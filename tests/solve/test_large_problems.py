"""Sizes at which a matrix is too large to form, or a step too dear to repeat."""

import pickle

import numpy as np
import pytest
from scipy import optimize, sparse

import talweg as tw
from talweg.methods.cholesky import factor_lower
from talweg.methods.lapack import LARGE_CHOLESKY, PANEL
from talweg.native.kernel import kernel


def readings(n):
    return 1 + np.sin(np.arange(n) / 7) + 0.3 * np.random.default_rng(n).standard_normal(n)


def rises(n):
    return (sparse.eye_array(n - 1, n, k=1) - sparse.eye_array(n - 1, n)).tocsr()


@pytest.mark.parametrize(("n", "band"), [(1, 1), (7, 7), (36, 36), (101, 101), (90, 3)])
def test_the_cholesky_factor_is_numpys(n, band):
    root = np.triu(np.tril(np.random.default_rng(n).normal(size=(n, n))), -band) + 9 * np.eye(n)
    L, A = root @ root.T, root @ root.T
    assert FACTOR(L)
    np.testing.assert_allclose(np.tril(L), np.linalg.cholesky(A), atol=1e-12)
    assert not FACTOR(A - 1.01 * np.linalg.eigvalsh(A)[0] * np.eye(n))


FACTOR = kernel(lambda L: factor_lower(L, 1e-15))


def test_many_long_factorisations_do_not_upset_the_clock():
    y = readings(1000)

    def fun(x):
        return np.sum(np.hypot(1, x - y)) + 4 * np.sum(np.diff(x) ** 2)

    result = tw.minimize(fun, np.zeros(1000), method="lm")
    assert result.success and np.abs(result.jac).max() < 1e-9


class Smoothing:
    def __init__(self, n):
        self.y, self.D, self.x0, self.calls = readings(n), rises(n), np.full(n, 0.5), 0

    def residuals(self, x):
        return np.concatenate([x + 0.2 * np.sin(x) - self.y, 2 * np.diff(x)])

    def counted(self, x):
        self.calls += 1
        return self.residuals(x)

    def jacobian(self, x):
        return sparse.vstack([sparse.diags_array(1 + 0.2 * np.cos(x)), 2 * self.D], format="csr")

    def slope(self, x):
        return np.abs(self.jacobian(x).T @ self.residuals(x)).max()


@pytest.mark.parametrize(
    "form", [sparse.csr_array, sparse.coo_matrix, sparse.linalg.aslinearoperator]
)
@pytest.mark.parametrize("n", [5, 60_000])
def test_a_sparse_jacobian_stays_sparse(form, n):
    p = Smoothing(n)
    result = tw.least_squares(p.residuals, p.x0, lambda x: form(p.jacobian(x)))
    assert result.success and p.slope(result.x) < 1e-7
    assert type(result.jac) is type(form(p.jacobian(p.x0)))
    assert result.to_json()["jac"] is None


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.linalg.aslinearoperator])
def test_a_robust_loss_with_a_sparse_jacobian(form):
    p = Smoothing(1200)
    given = tw.least_squares(p.residuals, p.x0, lambda x: form(p.jacobian(x)), loss="soft_l1")
    traced = tw.least_squares(p.residuals, p.x0, loss="soft_l1")
    assert given.success and np.allclose(given.x, traced.x, atol=1e-7)


@pytest.mark.parametrize("n", [50, 5000])
@pytest.mark.parametrize("bounds", [(-np.inf, np.inf), (0.4, 1.2)])
def test_a_pattern_saves_the_calls_of_a_black_box(n, bounds):
    p = Smoothing(n)
    result = tw.least_squares(p.counted, p.x0, bounds=bounds, jac_sparsity=p.jacobian(p.x0))
    assert result.success and result.derivatives == "finite differences"
    assert result.nfev <= p.calls < 2000
    np.testing.assert_allclose(
        result.x, tw.least_squares(p.residuals, p.x0, bounds=bounds).x, atol=1e-6
    )


@pytest.mark.parametrize(("n", "trace"), [(300, True), (300, False), (3000, False)])
def test_an_ill_conditioned_boundary_value_problem(n, trace):
    def residuals(u):
        return np.diff(np.concatenate([[0], u, [0]]), 2) + np.exp(u) / (n + 1) ** 2

    pattern = sparse.diags_array([1.0, 1, 1], offsets=[-1, 0, 1], shape=(n, n))
    options = {"trace": trace}
    result = tw.least_squares(residuals, np.zeros(n), jac_sparsity=pattern, options=options)
    theta = optimize.brentq(lambda t: t - 2**0.5 * np.cosh(t / 4), 0, 3)  # Bratu's exact solution.
    places = np.arange(1, n + 1) / (n + 1)
    exact = -2 * np.log(np.cosh((places - 0.5) * theta / 2) / np.cosh(theta / 4))
    assert result.success and np.abs(result.x - exact).max() < 1 / n**2


def test_a_wrong_sparse_jacobian_gives_no_success():
    p = Smoothing(1200)
    spoilt = sparse.diags_array(np.where(np.arange(2399) < 1200, 1.0, 0.5))
    assert not tw.least_squares(p.residuals, p.x0, lambda x: spoilt @ p.jacobian(x)).success


@pytest.mark.parametrize("limit", [{"maxiter": 2}, {"maxfev": 3}, {"maxtime": 0}])
def test_sparse_steps_keep_to_the_limits(limit):
    p = Smoothing(1200)
    result = tw.least_squares(p.residuals, p.x0, p.jacobian, options=limit)
    assert result.verdict == "budget" and result.nit <= 2
    assert result.cost == pytest.approx(np.sum(p.residuals(result.x) ** 2) / 2)


def test_a_pattern_that_misses_entries_gives_no_false_success():
    p = Smoothing(50)
    result = tw.least_squares(p.counted, p.x0, jac_sparsity=sparse.eye_array(99, 50))
    assert not result.success or p.slope(result.x) < 1e-6
    with pytest.raises(ValueError, match=r"jac_sparsity must have the Jacobian's shape \(99, 50\)"):
        tw.least_squares(p.counted, p.x0, jac_sparsity=np.eye(50))


def test_a_huge_exact_jacobian_is_an_operator():
    p = Smoothing(20_000)
    result = tw.least_squares(p.residuals, p.x0)
    np.testing.assert_allclose(result.jac @ p.y, p.jacobian(result.x) @ p.y, atol=1e-12)
    assert np.abs(result.jac.T @ result.fun).max() < 1e-7
    assert pickle.loads(pickle.dumps(result)).cost == result.cost


def test_hurried_differences_do_not_hide_dependent_parameters():
    t, calls = np.linspace(0, 1, 10_000), []

    def line(t, a, b, c):
        calls.append(a)
        return (a + b) * t + c

    fit = tw.fit(line, t, 3 * t + 1, p0=[1.0, 0.3, 0.2])
    assert fit.success and fit.undetermined == ("a", "b")


@pytest.mark.parametrize("as_matrix", [False, True])
def test_thousands_of_inequalities_give_the_isotonic_regression(as_matrix):
    n = 3000
    y = np.arange(n) / 3 + np.random.default_rng(0).standard_normal(n)
    rising = (
        optimize.LinearConstraint(rises(n), 0) if as_matrix else {"type": "ineq", "fun": np.diff}
    )
    result = tw.minimize(lambda x: np.sum((x - y) ** 2), y, constraints=rising)
    assert result.success
    np.testing.assert_allclose(result.x, optimize.isotonic_regression(y).x, atol=1e-5)


def test_many_dense_equations_take_interior_point_steps():
    k = 220  # A state that starts at 1 and may fall only as fast as a control makes it.
    motion = np.hstack([np.eye(k) - np.eye(k, k=-1), -np.eye(k, k=-1) / k])
    start = np.eye(k)[0]
    turn = np.linalg.qr(np.random.default_rng(0).standard_normal((2 * k, 2 * k)))[0]
    motion = motion @ turn  # In these variables, it is dense.
    limits = optimize.LinearConstraint(motion, start)
    result = tw.minimize(lambda z: z @ z, np.zeros(2 * k), constraints=limits)
    assert result.success and result.method == "interior-point"
    np.testing.assert_allclose(result.x, np.linalg.lstsq(motion, start)[0], atol=1e-6)


def test_a_stiff_traced_smoothing_takes_sparse_steps():
    y, bends = readings(1500), rises(1499) @ rises(1500)
    result = tw.least_squares(lambda x: np.concatenate([x - y, 1e6 * np.diff(x, 2)]), 0 * y)
    system = [[sparse.eye_array(1500), bends.T], [bends, -1e-12 * sparse.eye_array(1498)]]
    exact = sparse.linalg.spsolve(sparse.block_array(system).tocsc(), np.r_[y, np.zeros(1498)])
    assert result.success and np.allclose(result.x, exact[:1500], atol=1e-6)


def test_steps_too_short_for_the_values_to_judge_come_to_an_end():
    y, ones = np.random.default_rng(0).standard_normal(1200), sparse.eye_array(1200)
    wrong = tw.least_squares(lambda x: x - y, 0 * y, lambda x: -ones)
    assert not wrong.success and wrong.nit < 20


@pytest.mark.parametrize("bounds", [None, (0.5, 1.5)])
def test_sqp_without_rows_ends_where_l_bfgs_does(bounds):
    y = readings(200)

    def fun(x):
        return np.sum(np.hypot(1, x - y)) + 4 * np.sum(np.diff(x) ** 2)

    found, other = (tw.minimize(fun, y, method=m, bounds=bounds) for m in ("sqp", "l-bfgs"))
    assert found.success and np.allclose(found.x, other.x, atol=1e-6)


@pytest.mark.parametrize("n", [500, 3000])
def test_the_second_eigenvector_is_no_minimum_on_a_wide_sphere(n):
    weights, sphere = np.arange(1.0, n + 1), {"type": "eq", "fun": lambda x: x @ x - 1}
    result = tw.minimize(lambda x: weights @ x**2, 1.0 * (weights == 2), constraints=sphere)
    assert result.success and result.fun == pytest.approx(1)


def test_one_row_holds_in_small_units_too():
    y, ball = readings(500), {"type": "ineq", "fun": lambda x: 1e-12 - x @ x}
    result = tw.minimize(lambda x: 1e6 * y @ x, np.zeros(500), constraints=ball)
    assert result.success and result.fun == pytest.approx(-np.linalg.norm(y))


@pytest.mark.parametrize("tolerance", [{"ftol": 1e-8}, {"xtol": 1e-4}])
def test_sparse_least_squares_stop_at_a_tolerance(tolerance):
    n = 2000
    y = 1 + np.sin(np.arange(n) / 7) + np.random.default_rng(0).normal(0, 0.5, n)
    rises = sparse.eye_array(n - 1, n, k=1) - sparse.eye_array(n - 1, n)

    def residuals(x):
        return np.concatenate([x + 0.2 * np.sin(x) - y, 2 * np.diff(x)])

    def jac(x):
        return sparse.vstack([sparse.diags_array(1 + 0.2 * np.cos(x)), 2 * rises], format="csr")

    full, early = (tw.least_squares(residuals, np.ones(n), jac, **how) for how in ({}, tolerance))
    assert early.success and early.njev < full.njev
    assert early.cost == pytest.approx(full.cost, rel=1e-7)


def test_trust_constr_needs_no_dense_matrix():
    n = 6000
    rises = optimize.LinearConstraint(
        sparse.eye_array(n - 1, n, k=1) - sparse.eye_array(n - 1, n), ub=0.5
    )
    target = np.arange(n) % 2.0
    result = tw.minimize(
        lambda x: np.sum((x - target) ** 2), np.zeros(n), method="trust-constr", constraints=rises
    )
    assert result.success and result.x == pytest.approx(0.25 + target / 2, abs=1e-6)


def peaks_in_a_loop(t, *p):
    return sum(p[i] / (1 + ((t - p[i + 1]) / p[i + 2]) ** 2) for i in range(0, 45, 3)) + p[-1]


def peaks_in_columns(t, *p):
    a, c, w = np.reshape(p[:-1], (-1, 3)).T
    return np.sum(a / (1 + ((t[:, None] - c) / w) ** 2), axis=1) + p[-1]


def peaks_in_rows(t, *p):
    a, c, w = np.reshape(p[:-1], (-1, 3)).T[:, :, None]
    return np.sum(a * w**2 / (w**2 + (t - c) ** 2), axis=0) + p[-1]


def smeared_peaks(t, *p):
    sharp = peaks_in_a_loop(t, *p)
    return (sharp + np.roll(sharp, 7)) / 2


def centred_peaks(t, *p):
    return peaks_in_a_loop(t, *p) - np.mean(peaks_in_columns(t, *p)) / 2


@pytest.mark.parametrize(
    "peaks", [peaks_in_a_loop, peaks_in_columns, peaks_in_rows, smeared_peaks, centred_peaks]
)
def test_many_peaks_have_the_errors_that_scipy_finds(peaks):
    random, t = np.random.default_rng(0), np.linspace(0, 45, 900)
    truth = [*np.column_stack([np.ones(15), np.linspace(2, 43, 15), np.ones(15)]).ravel(), 0.5]
    y, p0 = peaks(t, *truth) + random.normal(0, 0.02, len(t)), truth + random.normal(0, 0.05, 46)
    ours, theirs = tw.curve_fit(peaks, t, y, p0), optimize.curve_fit(peaks, t, y, p0, ftol=1e-14)
    np.testing.assert_allclose(ours[0], theirs[0], rtol=1e-6)
    np.testing.assert_allclose(ours[1], theirs[1], atol=1e-4 * theirs[1].max())


def test_lapack_factorises_as_the_kernel_does():
    n = LARGE_CHOLESKY
    A = np.eye(n) + np.cos(np.subtract.outer(np.arange(n), np.arange(n)))
    L = A.copy()
    assert FACTOR(L)
    np.testing.assert_allclose(np.tril(L), np.linalg.cholesky(A), atol=1e-10)
    A[-1, -1] = -1.0
    assert not FACTOR(A)


def test_large_steps_by_lapack_are_right():
    n, random = PANEL + 30, np.random.default_rng(0)
    A, x = random.normal(size=(n + 20, n)) / np.sqrt(n), random.normal(size=n)
    H = A[:n] + A[:n].T  # Indefinite, so the elimination must pivot.
    saddle = tw.minimize(
        lambda z: (z - x) @ H @ (z - x),
        np.zeros(n),
        method=tw.Newton(pure=True),
        options={"maxiter": 1},
    )
    np.testing.assert_allclose(saddle.x, x, atol=1e-8)
    y = np.tanh(A @ x / 3)
    fit = tw.least_squares(
        lambda z: np.tanh(A @ z) - y,
        np.full(n, 0.01),
        jac=lambda z: A / np.cosh(A @ z)[:, None] ** 2,
    )
    assert fit.success and fit.nit < 30
    np.testing.assert_allclose(fit.x, x / 3, atol=1e-9)
