"""Noisy black boxes: the floor is reached in few calls, and shapes are not taken for noise."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import solve_ivp
from scipy.optimize import rosen
from scipy.special import expit

import talweg as tw

UNTRACED = {"trace": False}
WEIGHTS = np.logspace(0, 2, 10)
TIMES = np.linspace(0, 10, 40)


def bowl(x):
    return np.sum(WEIGHTS * (x - 0.6) ** 2)


def with_noise(fun, sigma, seed=0):
    random = np.random.default_rng(seed)
    return lambda *arguments: (
        (value := fun(*arguments)) + sigma * random.normal(size=np.shape(value))
    )


def populations(p, **accuracy):
    def rates(_, u):
        return [p[0] * u[0] - p[1] * u[0] * u[1], p[3] * u[0] * u[1] - p[2] * u[1]]

    return solve_ivp(rates, (0, 10), [1, 1], t_eval=TIMES, **accuracy).y


@settings(max_examples=20, derandomize=True, deadline=None)
@given(seed=st.integers(0, 10**6), n=st.integers(1, 6), digits=st.integers(2, 9))
def test_a_random_quadratic_is_solved_to_its_noise(seed, n, digits):
    random, sigma = np.random.default_rng(seed), 10.0**-digits
    A = np.linalg.qr(random.normal(size=(n, n))).Q * np.logspace(0.5, 2, n)
    best = random.uniform(1, 2, n)

    def clean(x):
        return np.sum(((x - best) @ A) ** 2)

    result = tw.minimize(with_noise(clean, sigma, seed), np.zeros(n))
    assert result.success and clean(result.x) < 8 * sigma
    assert sigma / 3 < result.finding.noise < 3 * sigma and result.nfev < 200 * (n + 1)


@pytest.mark.parametrize("seed", range(3))
def test_a_curved_valley_is_followed_through_noise(seed):
    result = tw.minimize(with_noise(rosen, 1e-3, seed), np.full(5, 0.5))
    assert result.success and rosen(result.x) < 1e-2 and result.nfev < 1500


def test_active_bounds_are_named_and_never_crossed():
    noisy = with_noise(bowl, 1e-3)

    def guarded(x):
        assert ((x >= 0) & (x <= [0.5, 1] * 5)).all()
        return noisy(x)

    result = tw.minimize(guarded, np.full(10, 0.1), bounds=(0, [0.5, 1] * 5), options=UNTRACED)
    assert result.success and list(result.finding.held) == [0, 2, 4, 6, 8]


@pytest.mark.parametrize(
    ("rounded", "step"),
    [
        (lambda x: round(bowl(x), 3), 1e-3),
        (lambda x: float(f"{bowl(x) + 1:.7g}"), 1e-6),
        (lambda x: np.float32(bowl(x.astype(np.float32)) + 1), 1e-7),
    ],
)
def test_lost_digits_are_noise(rounded, step):
    result = tw.minimize(rounded, np.full(10, 0.1), options=UNTRACED)
    assert result.success and bowl(result.x) < 8 * step and result.nfev < 1000


@pytest.mark.parametrize("rtol", [1e-4, 1e-3])  # At the default, it is a tenth of the least value.
def test_the_jitter_of_an_integrator_is_noise(rtol):
    truth = np.array([1.5, 1.0, 3.0, 1.0])
    counts, tried = with_noise(populations, 0.1)(truth), []

    def misfit(p):
        tried.append(p)
        return np.sum((populations(p, rtol=rtol) - counts) ** 2)

    result = tw.minimize(misfit, [1.4, 0.9, 2.8, 1.1], options=UNTRACED)
    assert result.success and result.nfev < 1000 and np.max(tried / truth) < 3
    np.testing.assert_allclose(result.x, truth, rtol=0.1)


def jumps(x, spacing):
    """Return a number of mean 1 and a long tail, which is constant within each cell of a grid."""
    return np.random.default_rng(np.floor(np.abs(x) / spacing).astype(int)).lognormal(-1, 2**0.5)


@pytest.mark.parametrize("start", [0.3, 0.5, 0.7, 1.6])
def test_spikes_are_no_kinks_and_a_smooth_piece_is_no_minimum(start):
    def fun(x):
        return tilted(x) + 1e-3 * jumps(x, 1e-3) + 1e-9 * jumps(x, 1e-12)

    result = tw.minimize(fun, np.full(3, start), options=UNTRACED | {"maxfev": 1000})
    assert result.success and result.fun == fun(result.x) < TILTED_LEAST + 1e-2


def ring(x):
    return 100 * (np.hypot(x[0], x[1]) - 1) ** 2 + 2 * (x[0] + 1) + 10 * (x[2] - x[0] * x[1]) ** 2


@pytest.mark.parametrize(("fun", "start"), [(rosen, [0.0] * 5), (ring, [1, 0.5, 0])])
@pytest.mark.parametrize("seed", range(6))
def test_the_bend_of_a_noisy_valley_is_no_minimum(fun, start, seed):
    result = tw.minimize(with_noise(fun, 0.1, seed), start, options=UNTRACED | {"average": 1})
    assert fun(result.x) < 1 and result.verdict in ("minimum", "unverified")


def test_small_variables_are_not_thrown_far():
    tried = []

    def fun(x):
        tried.append(x)
        return 1e3 * np.sum(np.log(x / [0.02, 0.003]) ** 2)

    assert tw.minimize(fun, [0.018, 0.0028], options=UNTRACED).success
    assert np.max(np.abs(tried) / [0.02, 0.003]) < 3


def test_a_valley_of_minima_is_flat_and_a_tail_is_no_minimum():
    valley = tw.minimize(with_noise(lambda x: (x[0] * x[1] - 2) ** 2, 1e-4), [1.0, 1.0])
    assert valley.success and list(valley.finding.undetermined) == [0, 1]
    tail = with_noise(lambda x: np.exp(-x[0]) + (x[1] - 1) ** 2, 1e-4)
    assert not tw.minimize(tail, [0.0, 0.0], options={"average": 1}).success


def test_a_start_near_zero_is_not_lost_in_the_noise():
    result = tw.minimize(with_noise(lambda x: np.sum((x - 1) ** 2), 1e-4), [1e-8, 1e-8])
    assert result.success and np.abs(result.x - 1).max() < 0.03


def test_averaging_lowers_the_noise():
    result = tw.minimize(with_noise(bowl, 1e-2), np.full(10, 0.1), options={"average": 25})
    assert result.success and result.finding.noise == pytest.approx(2e-3, rel=0.5)


def test_relative_noise_has_a_floor_too():
    random = np.random.default_rng(0)
    result = tw.minimize(lambda x: rosen(x) * (1 + 1e-3 * random.normal()), [-1.2, 1])
    assert result.success and result.nfev < 1000 and np.abs(result.x - 1).max() < 1e-5


def test_a_wide_result_says_what_was_not_checked():
    result = tw.minimize(with_noise(lambda x: np.sum((x - 1) ** 2), 1e-4), np.zeros(60))
    assert result.success and "was not checked" in result.message


def decay(t, a, k, c):
    return a * np.exp(-k * t) + c


@pytest.mark.parametrize(("sigma", "seed"), [(0.05, 0), (0.05, 1), (0.005, 2)])
def test_a_random_model_is_averaged(sigma, seed):
    y = with_noise(decay, 0.05, 9)(TIMES, 3, 0.7, 1)
    clean, options = tw.fit(decay, TIMES, y, [1, 1, 0]), UNTRACED | {"average": 64}
    noisy = tw.fit(with_noise(decay, sigma, seed), TIMES, y, [1, 1, 0], options=options)
    assert noisy.success and 64 * 7 < noisy.nfev < 4000
    assert (np.abs(noisy.x - clean.x) < 15 * sigma * clean.stderr).all()
    np.testing.assert_allclose(noisy.stderr, clean.stderr, rtol=4 * sigma)


@pytest.mark.parametrize("spoil", [with_noise(lambda y: y, 1e-5), np.float32, lambda y: y.round(5)])
def test_a_noisy_model_gets_the_errors_of_the_clean_one(spoil):
    y = with_noise(decay, 0.05)(TIMES, 3, 0.7, 1)
    clean = tw.fit(decay, TIMES, y, [1, 1, 0])
    noisy = tw.fit(lambda t, *p: spoil(decay(t, *p)), TIMES, y, [1, 1, 0], options=UNTRACED)
    assert noisy.success and noisy.nfev < 300
    assert (np.abs(noisy.x - clean.x) < 0.1 * clean.stderr).all()
    np.testing.assert_allclose(noisy.stderr, clean.stderr, rtol=0.01)


def test_a_gradient_in_single_precision():
    random = np.random.default_rng(0)
    X = random.normal(size=(300, 40)).astype(np.float32)
    y = (random.random(300) < 0.5).astype(np.float32)

    def loss(w, kind):
        z = X @ w.astype(kind)
        return np.mean(np.logaddexp(0, z) - y * z), X.T @ (expit(z) - y) / 300

    single, double = (tw.minimize(loss, np.zeros(40), (k,), jac=True) for k in (np.float32, float))
    assert single.success and single.nfev < 300 and single.fun < double.fun + 1e-6


def test_noise_in_the_objective_and_a_constraint():
    row = {"type": "eq", "fun": with_noise(lambda x: x.sum() - 1, 1e-7, 1)}
    result = tw.minimize(with_noise(lambda x: x @ x, 1e-7), [1.0, 0.5, 0.0], constraints=row)
    assert result.success and np.abs(result.x - 1 / 3).max() < 1e-2 and result.nfev < 3000


def tilted(x):
    return (x[0] - 1) ** 2 + 3 * (x[1] - 2) ** 2 + x[0] * x[1] / 2 + (x[2] + 1) ** 2 + 4


TILTED_START, TILTED_LEAST = [0.3, 0.4, 0.5], 223 / 47


@pytest.mark.parametrize("method", [None, "Nelder-Mead"])
@pytest.mark.parametrize("form", [".5g", ".3f"])
def test_a_few_printed_digits_are_noise(form, method):
    result = tw.minimize(
        lambda x: float(format(tilted(x), form)), TILTED_START, method=method, options=UNTRACED
    )
    assert result.success and tilted(result.x) < TILTED_LEAST + 3e-3
    assert result.nfev < (250 if method is None else 700)


def test_an_error_rate_is_not_taken_for_printed_digits():
    scores = np.random.default_rng(0).normal(size=(2, 500)) + np.array([[0.0], [2.0]])

    def error_rate(x):
        return (np.sum(scores[0] > x[0]) + np.sum(scores[1] < x[0])) / 1000

    assert tw.minimize(error_rate, [2.0], options=UNTRACED).verdict == "plateau"


def test_noisy_probes_keep_small_rates_positive():
    best, seen = np.array([2e-4, 5e-5]), []
    noisy = with_noise(lambda k: 1 + np.sum((k / best - 1) ** 2), 1e-3)
    result = tw.minimize(lambda k: seen.append(k) or noisy(k), [1.7e-4, 6e-5], options=UNTRACED)
    assert result.success and np.min(seen / best) > -1e-12 and np.max(seen / best) < 3


def test_a_variable_that_only_starts_small_is_still_moved_under_noise():
    result = tw.minimize(with_noise(tilted, 1e-4), [1e-3, 1e-3, 1e-3], options=UNTRACED)
    assert result.success and tilted(result.x) < TILTED_LEAST + 1e-3


@pytest.mark.parametrize("sigma", [1e-4, 5e-3])
@pytest.mark.parametrize("kind", ["eq", "ineq"])
def test_a_noisy_objective_under_an_exact_curved_constraint(kind, sigma):
    disc = {"type": kind, "fun": lambda x: 2 - x[0] ** 2 - x[1] ** 2}
    exact = tw.minimize(tilted, TILTED_START, constraints=disc, options=UNTRACED)
    options = UNTRACED | {"maxfev": 500}
    result = tw.minimize(with_noise(tilted, sigma), TILTED_START, constraints=disc, options=options)
    assert result.success and tilted(result.x) < exact.fun + 8 * sigma
    assert abs(disc["fun"](result.x)) < 1e-9


def test_a_noisy_mixture_at_a_degenerate_vertex():
    whole, options = {"type": "eq", "fun": lambda x: x.sum() - 1}, UNTRACED | {"maxfev": 150}
    noisy, bounds = with_noise(tilted, 1e-4), [(0, 1)] * 3
    result = tw.minimize(noisy, TILTED_START, bounds=bounds, constraints=whole, options=options)
    assert result.success and np.allclose(result.x, [0, 1, 0])


def test_a_random_gradient_is_not_called_wrong():
    jac = with_noise(lambda x: 2 * (x - 1), 1e-4)
    result = tw.minimize(
        lambda x: 4 + np.sum((x - 1) ** 2), TILTED_START, jac=jac, options=UNTRACED
    )
    assert result.success and np.allclose(result.x, 1, atol=1e-4)


def test_multistart_counts_a_noisy_minimum_once():
    noisy = with_noise(lambda x: (x[0] ** 2 - 1) ** 2 + x[1] ** 2, 1e-4)
    result = tw.multistart(noisy, [(-2, 2)] * 2, starts=20, options=UNTRACED)
    assert len(result.minima) == 2 and not result.hops
