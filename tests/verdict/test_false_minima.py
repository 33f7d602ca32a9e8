"""Constant pieces, unattained infima and poles resemble minima, and true valleys resemble them."""

import numpy as np
import pytest
from scipy.special import gammaln

import talweg as tw

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
BOTH_WAYS = pytest.mark.parametrize("trace", [None, False], ids=["traced", "black box"])

_rng = np.random.default_rng(3)
T, NOISE = np.linspace(0, 5, 30), _rng.normal(size=30)
POINTS = np.c_[_rng.normal(size=(2000, 2)), np.ones(2000)]
LABELS = np.sign(POINTS @ [1, -2, 0.3] + 0.5 * _rng.normal(size=2000))
COUNTS = _rng.binomial(10, 0.4, 100)


def floors(x):
    return np.sum(np.floor(x) ** 2)


STAIRS = {
    "floor": floors,
    "round with an offset": lambda x: 1e9 + np.sum((np.round(x) - 1) ** 2),
    "whole numbers": lambda x: (int(x[0]) - 20) ** 2 + abs(int(x[1]) + 3),
    "slanted": lambda x: np.floor(x[0] + x[1]) ** 2 + 5 * np.floor(x[0] - x[1]) ** 2,
    "rounded value": lambda x: round(float((x[0] - 1) ** 2 + 3 * (x[1] - 2) ** 2)),
}
STARTS = [[3.5, 2.5], [3.0, 2.0], [-4.0, 0.0], [1e4, -57.2]]


@BOTH_WAYS
@pytest.mark.parametrize("x0", STARTS)
@pytest.mark.parametrize("name", STAIRS)
def test_the_default_descends_a_step_function_and_claims_no_minimum(name, x0, trace):
    result = tw.minimize(STAIRS[name], x0, options={"trace": trace})
    assert result.fun % 1e9 == 0
    assert result.verdict == "plateau" and "only in steps" in result.message


@pytest.mark.parametrize("x", STARTS[:3])
def test_a_constant_piece_is_a_plateau_for_any_method_and_under_constraints(x):
    assert tw.diagnose(floors, x).finding.lower.value == 0
    assert tw.minimize(floors, x, method="bfgs").verdict == "plateau"
    positive = {"type": "ineq", "fun": lambda x: x[0] + x[1] + 5}
    assert tw.minimize(floors, x, constraints=positive).verdict == "plateau"


@pytest.mark.parametrize("rows", [20, 200, 2000])
def test_an_error_rate_has_no_minimum_to_confirm(rows):
    def errors(w):
        return np.mean(np.sign(POINTS[:rows] @ w) != LABELS[:rows])

    result = tw.minimize(errors, [0.5, 0.5, 0.5])
    assert result.verdict == "plateau"
    assert result.fun <= errors([1, -2, 0.3]) + 0.05


@BOTH_WAYS
@pytest.mark.parametrize("x0", STARTS)
def test_smooth_variables_are_exact_beside_one_that_acts_in_steps(x0, trace):
    def cost(x):
        return (x[0] - np.round(x[1])) ** 2 + 0.3 * (np.round(x[1]) - 12) ** 2

    result = tw.minimize(cost, x0, options={"trace": trace})
    assert result.success and "depends on x[1] only in steps" in result.message
    assert result.x[0] == pytest.approx(12) and round(result.x[1]) == 12


def negative_binomial(p):
    size, mean = p
    terms = size * np.log(size / (size + mean)) + COUNTS * np.log(mean / (size + mean))
    return -np.sum(gammaln(COUNTS + size) - gammaln(size) + terms)


def collapsing_mixture(p):
    sample = np.append(NOISE, 7.3)
    parts = [np.exp(-0.5 * ((sample - m) / s) ** 2) / s for m, s in (p[:2], p[2:])]
    return -np.sum(np.log(0.9 * parts[0] + 0.1 * parts[1]))


NOT_ATTAINED = {
    "power tail": (lambda x: 1 + 1 / x[0] ** 2 + (x[1] - 1) ** 2, [1, 0]),
    "power tail to zero": (lambda x: 1 / x[0] ** 2 + (x[1] - 1) ** 2, [1, 0]),
    "curved tail": (lambda x: 1 + (x[0] * x[1] - 1) ** 2 + x[1] ** 2, [2, 1]),
    "cancelling tail": (lambda x: np.sqrt(x[0] ** 2 + 1) - x[0], [0]),
    "underdispersed counts": (negative_binomial, [1, 1]),
    "vanishing variance": (lambda p: np.log(p[1]) + (p[0] - 1) ** 2 / p[1] ** 2, [0, 1]),
    "collapsing mixture": (collapsing_mixture, [0, 1, 7, 0.5]),
}


@BOTH_WAYS
@pytest.mark.parametrize("name", NOT_ATTAINED)
def test_a_lowest_value_that_is_never_attained_is_no_minimum(name, trace):
    result = tw.minimize(*NOT_ATTAINED[name], options={"trace": trace})
    assert not result.success, result


@pytest.mark.parametrize("x", [1e17, 1e20, 1e200])
def test_an_unattained_infimum_is_known_however_far_out(x):
    assert tw.diagnose(lambda x: 1 + 1 / x[0] + x[1] ** 2, [x, 0]).verdict == "plateau"


ATTAINED = {
    "distant line": (lambda x: 1 + (x[0] + x[1] - 1e6) ** 2, [1, 1], 1),
    "distant hyperbola": (lambda x: 1 + (x[0] * x[1] / 1e5 - 1e5) ** 2, [1, 1], 1),
    "distant circle": (lambda x: 1 + (np.sqrt(x @ x) - 1e5) ** 2, [1, 1], 1),
    "distant dead zone": (lambda x: 1 + np.maximum(1e5 - x[0], 0) ** 2, [1], 1),
    "distant quartic": (lambda x: 1 + (x[0] / 1e6 - 1) ** 4, [1], 1),
    "ratios alone": (lambda x: -(x @ [1, -2, 0.5, 3]) / np.sqrt(x @ x), [1] * 4, -(14.25**0.5)),
    "distant well": (lambda x: (x[1] - 1) ** 2 - np.exp(-((x[0] - 30) ** 2)), [0, 0], -1),
    "curved kink": (lambda x: x[0] + x[1] + 100 * abs(x @ x - 2), [2, 1], -2),
}


@BOTH_WAYS
@pytest.mark.parametrize("name", ATTAINED)
def test_a_lowest_value_that_is_attained_is_found(name, trace):
    fun, x0, least = ATTAINED[name]
    result = tw.minimize(fun, x0, options={"trace": trace})
    assert result.success and result.fun == pytest.approx(least, rel=1e-7), result


@pytest.mark.parametrize("seed", range(12))
def test_a_black_box_is_followed_along_a_curved_kink(seed):
    random = np.random.default_rng(seed)
    k, x0, options = 10 ** random.uniform(1, 2.5), 2 * random.normal(size=5), {"trace": False}
    circle = tw.minimize(lambda x: x.sum() + k * abs(x @ x - 2), x0[:2], options=options)
    assert circle.success and circle.fun == pytest.approx(-2, abs=1e-7)

    def ravine(x):
        return 1 + k * abs(x[1] - x[0] ** 2) + (1 - x[0]) ** 2 + x[2:] @ x[2:]

    if seed < 3:
        assert tw.minimize(ravine, x0, options=options).fun == pytest.approx(1, abs=1e-7)


def test_an_unattained_infimum_is_known_among_many_variables():
    result = tw.minimize(lambda x: np.sum((x[1:] - 1) ** 2) + 1 / (1 + x[0] ** 2), np.ones(500))
    assert result.verdict == "plateau"


@pytest.mark.parametrize("seed", range(4))
def test_noise_does_not_make_a_tail_of_a_distant_minimum(seed):
    rng = np.random.default_rng(seed)
    result = tw.minimize(lambda x: (np.log(x[0]) - 6) ** 2 + 0.05 * rng.normal(), [1.0])
    assert result.success and np.log(result.x) == pytest.approx(6, abs=0.7)


def test_the_search_leaves_a_level_corner():
    assert tw.minimize(lambda x: -np.prod(x), np.zeros(4), bounds=[(0, 1)] * 4).fun == -1


def saturation(t, a, k):
    return a * (1 - np.exp(-k * t))


def decay(t, a, k, c):
    return a * np.exp(-k * t) + c


def logistic(t, a, b):
    return 1 / (1 + np.exp(-a - b * t))


RUNAWAYS = {
    "saturation on a line": (saturation, 2 * T, [9, 1]),
    "saturation at once": (saturation, 2.0 * (T > 0), [1, 1]),
    "hyperbola on a line": (lambda t, v, k: v * t / (k + t), 2 * T, [9, 1]),
    "decay on a line": (decay, 3 - 0.4 * T, [1, 1, 1]),
    "decay at once": (decay, 1 + 3.0 * (T == 0), [1, 1, 1]),
    "separable": (logistic, 1.0 * (T > 2.2), [0, 1]),
    "no ceiling": (lambda t, c, a, b: c * logistic(t, a, b), np.exp(T) + 0.5, [100, -3, 1]),
    "sine that curves up": (lambda t, a, w: a * np.sin(w * t), T + T**3 / 100, [3, 0.3]),
}


@BOTH_WAYS
@pytest.mark.parametrize("name", RUNAWAYS)
def test_a_fit_that_runs_off_to_infinity_is_none(name, trace):
    (model, y, p0), options = RUNAWAYS[name], {"trace": trace}
    assert tw.fit(model, T, y, p0, options=options).verdict == "plateau"
    assert not tw.least_squares(lambda p: model(T, *p) - y, p0, options=options).success
    assert not tw.minimize(lambda p: np.sum((model(T, *p) - y) ** 2), p0, options=options).success
    assert not tw.fit_many(model, T, [y, y], p0, options=options).success.any()
    with pytest.raises(RuntimeError, match="levels off"):
        tw.curve_fit(model, T, y, p0, trace=trace)


def test_the_parameters_that_run_off_are_named_and_a_bound_stops_them():
    y = T + T**2 / 50
    fit = tw.fit(saturation, T, y, [9, 1], bounds=(0, np.inf))
    assert not fit.success and fit.undetermined == ("a", "k")
    fit = tw.fit(saturation, T, y, [9, 1], bounds=(0, 1e4))
    assert fit.success and fit.at_bound == ("a",)


@BOTH_WAYS
@pytest.mark.parametrize("noise", [0, 0.05])
def test_redundant_parameters_that_grow_large_have_not_run_off(noise, trace):
    y = decay(T, 3, 0.7, 1e4) + noise * NOISE
    fit = tw.fit(
        lambda t, a, k, c, d: decay(t, a, k, c + d), T, y, [1] * 4, options={"trace": trace}
    )
    assert fit.success and fit.undetermined == ("c", "d")


def test_a_redundant_black_box_is_probed_only_nearby():
    seen = []

    def redundant(x):
        seen.append(x)
        return 2 + (x[0] + x[1] - 1) ** 2 + (x[2] - 1) ** 2

    result = tw.minimize(redundant, np.zeros(3), options={"trace": False})
    assert result.success and result.finding.undetermined and np.abs(seen).max() < 5


def test_jumps_on_every_side_of_the_start_are_not_taken_for_noise():
    y = np.random.default_rng(1).standard_normal(40)

    def fixed_costs(x):
        return np.sum((x - y) ** 2) + np.where(x > 0, 1 + x, 0).sum()

    assert not tw.diagnose(fixed_costs, np.zeros(40)).success


@pytest.mark.parametrize("is_constrained", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_a_point_where_jumps_meet_is_no_pole(seed, is_constrained):
    rng = np.random.default_rng(seed)
    edges, charges, weights, x0 = rng.uniform(0.5, 3, (4, 4))

    def with_charges(x):
        return np.sum(np.where(x > edges, charges, 0) + weights * (x - edges - 0.3) ** 2)

    constraints = {"type": "ineq", "fun": lambda x: x.sum() - 2} if is_constrained else ()
    assert tw.minimize(with_charges, x0, constraints=constraints).verdict != "unbounded"
    assert tw.diagnose(with_charges, edges * (1 - 1e-13)).verdict != "unbounded"


@pytest.mark.parametrize("offset", [1e2, 2e3, 1e4])
@pytest.mark.parametrize("seed", [4, 16, 28])
def test_waves_far_below_the_size_of_the_variables_are_not_noise(offset, seed):
    random = np.random.default_rng(seed)
    centre = offset * (1 + random.random(3))

    def winding_valley(x):
        z = x - centre
        return z[0] ** 2 + 1e4 * (z[1] - np.sin(3 * z[0])) ** 2 + z[2] ** 2

    result = tw.minimize(winding_valley, centre + random.normal(size=3), options={"trace": False})
    assert result.success and result.fun < 1e-6
