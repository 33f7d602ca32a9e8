"""SciPy's root finders and integrators within a function, against SciPy and closed forms."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, optimize, special, stats

import talweg as tw
from tests.support.nested import assert_close, cases, check
from tests.support.tracing import evaluator_of

CASES, case = cases()
X0 = [0.3, 0.6, 1.2]
T = np.linspace(0.2, 3, 15)
TIGHT = {"epsabs": 1e-13, "epsrel": 1e-13}


def cubic(x, p, t=1.0):
    return x**3 + p[0] * x - p[1] * t - p[2] ** 2


@case
def bracketing_methods(p):
    methods = optimize.brentq, optimize.brenth, optimize.bisect, optimize.ridder, optimize.toms748
    return [method(cubic, 0, 4 * p[2], args=(p,), xtol=1e-15) for method in methods]


@case
def newton_and_secant(p):
    secant = optimize.newton(cubic, 1, args=(p,), tol=1e-13)
    root, report = optimize.newton(
        lambda x: cubic(x, p), secant, lambda x: 3 * x * x, full_output=True, tol=1e-14
    )
    return [secant, root if report.converged else 0.0]


@case
def newton_on_an_array(p):
    return optimize.newton(lambda E: E - p[0] * np.sin(E) - p[1] * T - p[2], T, tol=1e-13)


@case
def root_scalar(p):
    bracketed = optimize.root_scalar(cubic, args=(p,), bracket=[0, 5], xtol=1e-15)
    pair = optimize.root_scalar(
        lambda x: (cubic(x, p), 3 * x * x + p[0]), x0=1.0, fprime=True, xtol=1e-14
    )
    return [bracketed.root, pair.root]


def equilibrium(c, p, total=1.0):
    a, b, ab = c
    return [a + ab - p[2] * total, b + ab - p[1], a * b - p[0] * ab]


@case
def fsolve_of_a_system(p):
    x, _, flag, _ = optimize.fsolve(
        equilibrium, [1, 0.5, 0.1], args=(p,), xtol=1e-13, full_output=True
    )
    return x if flag == 1 else np.zeros(3)


@case
def root_of_a_system(p):
    solution = optimize.root(equilibrium, np.full(3, 0.4), args=(p,), tol=1e-10)
    return solution.x * solution.success


@case
def fixed_point(p):
    return optimize.fixed_point(lambda x: p[0] * np.cos(x) + p[1:], [1.0, 1.0], xtol=1e-14)


@case
def continuation(p):
    guess, found = np.full(3, 0.3), np.zeros(len(T))
    for i, total in enumerate(T):
        guess = optimize.fsolve(equilibrium, guess, args=(p, total), xtol=1e-12)
        found[i] = guess[2]
    return found


@case
def vectorised_root(p):
    return np.vectorize(lambda t: optimize.brentq(cubic, 0, 9, args=(p, t), xtol=1e-15))(T)


@case
def root_with_a_branch(p):
    def f(x):
        return x - p[0] if x < 0 else math.sqrt(x) * p[1] + x - p[2]

    root = optimize.brentq(f, -1, 5, xtol=1e-15)
    return root if root > 0 else -root


@case
def moving_limits(p):
    return integrate.quad(lambda x, k: np.exp(-k * x * x), p[0], p[2], args=p[1], **TIGHT)[0]


@case
def infinite_limits(p):
    def f(x):
        return math.exp(-p[1] * (x - p[0]) ** 2)

    spans = [(p[2], np.inf), (-np.inf, p[2]), (-np.inf, np.inf), (np.inf, 0), (1, -np.inf)]
    return [integrate.quad(f, *span, **TIGHT)[0] for span in spans]


@case
def singular_ends(p):
    period = integrate.quad(
        lambda x: p[1] / np.sqrt(np.cos(x) - np.cos(p[2])), 0, p[2], epsrel=1e-11, epsabs=0
    )
    return [
        period[0],
        integrate.quad(lambda x: x ** (p[0] - 1) * np.log(x), 0, p[2], epsrel=1e-11, epsabs=0)[0],
    ]


@case
def moving_jump(p):
    def f(x):
        return np.sin(x * p[0]) if x < p[1] else p[2] * x

    return integrate.quad(f, 0, 2, points=[p[1]], **TIGHT)[0]


@case
def kink_and_weight(p):
    kinked = integrate.quad(lambda x: abs(x - 0.4) * np.exp(p[0] * x), 0, 1, points=[0.4], **TIGHT)[
        0
    ]
    return [kinked, integrate.quad(lambda x: np.exp(-p[1] * x), 0, 9, weight="cos", wvar=p[2])[0]]


@case
def distances(p):
    def inverse_rate(z):
        return 1 / np.sqrt(p[0] * (1 + z) ** 3 + p[1])

    return np.array([p[2] * (1 + z) * integrate.quad(inverse_rate, 0, z, **TIGHT)[0] for z in T])


@case
def vector_integrand(p):
    return integrate.quad_vec(
        lambda x: stats.norm.pdf(x, p[0], p[1]) * np.cos(T * x), -3, p[2], **TIGHT
    )[0]


@case
def double_integral(p):
    return integrate.dblquad(
        lambda y, x: np.exp(-p[0] * x * y * y), 0, p[2], 0, lambda x: p[1] * x
    )[0]


@case
def triple_integrals(p):
    def f(z, y, x):
        return p[0] * x + y * y * z

    first = integrate.tplquad(f, 0, p[1], 0, lambda x: x, lambda x, y: x - 2 * y, p[2])[0]
    return [first, integrate.nquad(f, [lambda y, x: [0, x + 2 * y], [0, p[2]], [p[0], 1]])[0]]


@case
def quantile_of_an_integral(p):
    def mass(x):
        return (
            integrate.quad(lambda s: np.exp(-p[1] * s ** (1 + p[0])), 0, x, **TIGHT)[0] - 0.5 * p[2]
        )

    return optimize.brentq(mass, 0.1, 5, xtol=1e-15)


@case
def integral_of_a_root(p):
    return integrate.quad(
        lambda t: optimize.brentq(cubic, 0, 9, args=(p, t), xtol=1e-15), 0, 2, **TIGHT
    )[0]


@pytest.mark.parametrize("name", CASES)
def test_a_solver_has_the_values_and_derivatives_of_plain_calls(name):
    check(CASES[name], X0)


def test_the_derivative_of_an_integral_counts_a_jump_that_moves():
    def fun(p):
        return integrate.quad(lambda x: x * x if x < p[0] else -1.0, 0, 2)[0]

    problem = tw.Problem(fun, [0.7], trace=True)
    assert problem.gradient([0.9])[0] == pytest.approx(0.9**2 + 1, rel=1e-9)
    assert problem.hessian([0.9])[0, 0] == pytest.approx(1.8, rel=1e-8)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.floats(0.3, 20), st.floats(0.05, 20))
def test_the_gamma_integral_and_its_derivatives(a, rate):
    value = special.gamma(a) / rate**a
    assert_close(_GAMMA().value([a, rate]), value, 1e-9)
    expected = value * np.array([special.digamma(a) - np.log(rate), -a / rate])
    assert_close(_GAMMA().gradient([a, rate]), expected, 1e-7)


def _GAMMA(problems=[]):  # noqa: B006
    def fun(p):
        return integrate.quad(lambda x: np.exp((p[0] - 1) * np.log(x) - p[1] * x), 0, np.inf)[0]

    problems[:] = problems or [tw.Problem(fun, [2.0, 1.0], trace=True)]
    return problems[0]


def test_a_bracket_that_loses_its_root_leaves_the_point_to_the_function():
    def fun(p):
        try:
            return (optimize.brentq(lambda x: x - p[0], 0, 1) - 0.5) ** 2
        except ValueError:
            return 7.0

    problem = tw.Problem(fun, [0.2], trace=True)
    assert [problem.value([0.9]), problem.value([1.5])] == pytest.approx([0.16, 7.0])


def test_a_search_steps_back_from_a_bracket_without_a_root():
    def fun(p):
        return (optimize.brentq(lambda x: x**3 - p[0], 0, 1) - 0.99) ** 4

    result = tw.minimize(fun, [0.1])
    assert result.x[0] == pytest.approx(0.99**3, abs=1e-3)
    fit = tw.least_squares(lambda p: [optimize.brentq(lambda x: x - p[0] ** 3, 0, 1) - 0.9], [0.1])
    assert fit.success
    assert fit.x[0] == pytest.approx(0.9 ** (1 / 3))


@pytest.mark.parametrize("has_slope", [False, True])
def test_newton_finds_the_same_one_of_several_roots_as_scipy(has_slope):
    def fun(p):
        slope = (lambda x: 3 * x * x - p[0]) if has_slope else None
        return optimize.newton(lambda x: x**3 - p[0] * x + p[1], 0.8, slope, tol=1e-12)

    problem = tw.Problem(fun, [1.0, 0.1], trace=True)
    for p in np.random.default_rng(0).uniform([2, 0], [5, 0.5], (50, 2)):
        assert problem.value(p) == pytest.approx(fun(p), rel=1e-9)


def test_a_jump_is_no_root_to_differentiate():
    def fun(p):
        return optimize.brentq(lambda x: x + (1 if x > p[0] else -2), 0, 1)

    assert tw.Problem(fun, [0.3]).gradient([0.4])[0] == pytest.approx(1, rel=1e-3)


def test_a_callback_with_a_side_effect_is_a_black_box():
    def fun(p):
        calls = []

        def f(x):
            calls.append(x)
            return x - p[0]

        return (optimize.brentq(f, -9, 9) - 1) ** 2

    result = tw.minimize(fun, [0.0])
    assert result.x[0] == pytest.approx(1)
    assert "changes something outside itself" in result.message


def test_a_root_of_exactly_zero_passes_the_check_against_scipy():
    def roots(p):
        return [optimize.bisect(lambda z, c=c: p[0] * z + np.sin(z) - c, 2, -3) for c in (0, 1)]

    evaluator, x = evaluator_of(roots, [2.0], vector=True)
    assert abs(evaluator.values(x)[0]) < 1e-20 < abs(roots(x)[0])


def test_a_linear_system_in_a_loop_finds_the_pivots_of_its_constant_jacobian():
    def last(p):
        def equations(y, s):
            return [p[0] * y[1] - s, 4 * y[0] + p[1] * y[1] - p[2]]

        s = 0.0
        for u in np.arange(20):
            s = np.sin(u) + optimize.fsolve(equations, [1, 1], s, xtol=1e-13)[0]
        return s

    check(last, [0.3, 0.6, 1.2])
