"""Ties, arrays as parameters, derived quantities and information criteria."""

import pickle

import numpy as np
import pytest
from scipy import stats

import talweg as tw

X = np.linspace(0, 4, 30)
NOISE = 0.02 * np.random.default_rng(0).normal(size=30)


def decays(x, a1, k1, a2, k2):
    return a1 * np.exp(-k1 * x) + a2 * np.exp(-k2 * x)


def half(a1):
    return a1 / 2


Y = decays(X, 2, 3, 1, 0.6) + NOISE
BY_HAND = {"a1": 2, "k1": 2}


def by_hand():
    return tw.fit(lambda x, a1, k1: decays(x, a1, k1, a1 / 2, k1 / 5), X, Y, BY_HAND)


@pytest.mark.parametrize("trace", [None, False])
@pytest.mark.parametrize("model", [decays, "a1*exp(-k1*x) + a2*exp(-k2*x)"])
@pytest.mark.parametrize(
    "tied",
    [
        {"a2": "a1/2", "k2": "k1/5"},
        {"k2": lambda k1, a1, a2: k1 * a2 / a1 / 2.5, "a2": half},
        {"a2": lambda p: p["a1"] / 2, "k2": "0.2 k1"},
    ],
)
def test_ties_are_the_model_written_with_fewer_parameters(model, tied, trace):
    fit, plain = tw.fit(model, X, Y, BY_HAND, tied=tied, options={"trace": trace}), by_hand()
    assert set(fit.tied) == {"a2", "k2"} and fit.dof == plain.dof
    assert (fit.derivatives == "exact") == (trace is None)
    assert fit.params["k2"] == pytest.approx(plain.params["k1"] / 5)
    assert fit.errors["a2"] == pytest.approx(plain.errors["a1"] / 2, rel=1e-5)
    np.testing.assert_allclose(fit.band(), plain.band(), rtol=1e-6)


def test_a_tie_may_read_a_further_parameter_and_needs_no_start():
    fit = tw.fit(decays, X, Y, fixed={"r": 0.2}, tied={"a2": half, "k2": "r*k1"})
    kept = pickle.loads(pickle.dumps(fit))
    assert kept.params["k1"] == pytest.approx(by_hand().params["k1"]) and kept.fixed == ("r",)
    np.testing.assert_allclose(kept.predict([1.0]), by_hand().predict([1.0]))


def test_ties_in_a_batch_and_a_global_fit():
    tied, plain = {"a2": half, "k2": "k1/5"}, by_hand()
    fits = pickle.loads(pickle.dumps(tw.fit_many(decays, X, [Y, 2 * Y], BY_HAND, tied=tied)))
    np.testing.assert_allclose(fits.errors["a2"], plain.errors["a1"] * np.array([0.5, 1]), 1e-6)
    np.testing.assert_allclose(fits.residuals[0], plain.residuals, atol=1e-9)
    assert fits[0].errors["k2"] == pytest.approx(plain.errors["k1"] / 5)
    whole = tw.fit_many(decays, X, [Y, 2 * Y], BY_HAND, tied=tied, shared=["k1"])
    np.testing.assert_allclose(whole.params["k2"], plain.params["k1"] / 5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tied": {"a2": "k2", "k2": "2*k1", "k1": "a2"}}, "cycle: .*k2 -> k1"),
        ({"tied": {"a2": "a2/2"}}, "cycle: a2 -> a2"),
        ({"tied": {"a3": "a1"}}, "Unknown tied parameter 'a3'"),
        ({"tied": {"a2": "b1"}}, "Unknown parameter in the tie of a2 'b1'"),
        ({"tied": {"a2": lambda b1: b1 / 2}}, "Unknown parameter in the tie of a2 'b1'"),
        ({"tied": {"a2": half}, "fixed": {"a2": 1}}, "both fixed and tied"),
        ({"tied": {"a2": half}, "fixed": {"r": 1}}, "Unknown parameter 'r'"),
        ({"tied": {"a2": half}, "bounds": {"a2": (0, 0.1)}}, "left its bounds"),
    ],
)
def test_bad_ties_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        tw.fit(decays, X, Y, {"a1": 2, "k1": 2, "k2": 1}, **arguments)


def test_an_array_as_a_parameter():
    fit = tw.fit(lambda x, c: np.polyval(c, x), X, Y, {"c": np.zeros(3)})
    coefficients, covariance = np.polyfit(X, Y, 2, cov=True)
    assert fit.names == ("c[0]", "c[1]", "c[2]") and fit.derivatives == "exact"
    np.testing.assert_allclose(fit.params["c"], coefficients)
    np.testing.assert_allclose(fit.errors["c"], np.sqrt(covariance.diagonal()))
    assert fit.derive("c[0] + c[1]") == pytest.approx(fit.derive(lambda c: c[:2].sum()))
    assert fit.to_frame().loc["c[1]", "low"] == fit.intervals()["c"][0][1]


def test_a_multinomial_with_its_last_share_tied():
    counts = np.array([10, 30, 60])
    fit = tw.fit_likelihood(
        lambda p: -counts @ np.log(p["w"]),
        {"w": np.full(3, 1 / 3)},
        bounds={"w": (0, 1)},
        tied={"w[2]": lambda w: 1 - w[0] - w[1]},
        points=100,
    )
    w = counts / 100
    np.testing.assert_allclose(fit.x["w"], w)
    np.testing.assert_allclose(fit.covariance, (np.diag(w) - np.outer(w, w)) / 100)
    assert fit.bic == pytest.approx(2 * np.log(100) + 2 * fit.fun)


def test_fixed_parameters_of_a_likelihood_and_a_start_in_order():
    fit = tw.fit_likelihood(lambda x: (x[0] - x[1]) ** 2 / 8, [0, 0], fixed={"x[1]": 3})
    assert fit.x.tolist() == pytest.approx([3, 3]) and fit.stderr.tolist() == pytest.approx([2, 0])
    with pytest.raises(ValueError, match="Unknown parameter 'b'"):
        tw.fit_likelihood(lambda p: p["a"] ** 2, {"a": 1}, fixed=["b"])
    with pytest.raises(tw.DomainError, match="negative log-likelihood is nan"):
        tw.fit_likelihood("log(a)", {"a": -1})


def test_derived_errors_allow_for_correlation():
    fit = tw.fit("a + b*x", X, Y)
    value, error = fit.derive(f"a + b*{X.mean()}")
    assert (value, error) == pytest.approx((Y.mean(), (fit.reduced_chi_square / 30) ** 0.5))


def test_information_criteria_are_those_of_the_normal_likelihood():
    sigma = 0.1 + X / 10
    for fit, estimated in [
        (tw.fit("a*x", X, Y, sigma=sigma, absolute_sigma=a), 2 - a) for a in (0, 1)
    ]:
        scale = (fit.chi_square / 30) ** 0.5 if estimated == 2 else 1
        expected = stats.norm.logpdf(fit.residuals, scale=scale * sigma).sum()
        assert fit.aic == pytest.approx(2 * estimated - 2 * expected)
        assert fit.bic == pytest.approx(np.log(30) * estimated - 2 * expected)


def test_a_complex_batch_predicts_complex_values():
    z = np.array([[1.0], [2.0]]) * (1 + 1j * X) + NOISE
    fits = tw.fit_many(lambda x, a, b: a + 1j * b * x, X, z, [1, 1])
    np.testing.assert_allclose(fits.predict() + fits.residuals, z)
    np.testing.assert_allclose(fits[1].predict([1.0]), fits.predict([1.0])[1])


def test_a_tie_may_give_a_further_parameter():
    tied = {"a2": "part", "part": "a1/2", "k2": "k1/5", "life": "1/k1"}
    fit, plain = tw.fit(decays, X, Y, BY_HAND | {"life": 1}, tied=tied), by_hand()
    low, high = plain.intervals(profile=True)["k1"]
    assert fit.dof == plain.dof
    assert fit.intervals(profile=True, names="life")["life"] == pytest.approx((1 / high, 1 / low))
    with pytest.raises(ValueError, match=r"Unknown tied parameter 'life'.* give it any start"):
        tw.fit(decays, X, Y, BY_HAND, tied=tied)


def test_a_pickle_keeps_the_numbers_of_a_tie_without_a_name():
    fit = tw.fit(decays, X, Y, BY_HAND, tied={"a2": lambda a1: a1 / 2, "k2": "k1/5"})
    kept = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(fit))))
    assert kept.errors == fit.errors and "a2" in str(kept)
    with pytest.raises(ValueError, match="without a tie"):
        kept.predict()


def normal(p):
    return np.sum(np.log(p["sigma"]) + 0.5 * ((Y - p["mu"]) / p["sigma"]) ** 2)


@pytest.mark.parametrize(
    ("nll", "fixed", "message"),
    [
        (normal, {"Sigma": 2}, "Unknown parameter in fixed 'Sigma'. Did you mean 'sigma'"),
        (lambda mu, sigma: mu + sigma, None, r"lambda p: nll\(\*\*p\)"),
        (lambda p: (Y - p["mu"]) ** 2, None, "return their sum"),
    ],
)
def test_a_likelihood_that_does_not_suit_its_call_is_named(nll, fixed, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tw.fit_likelihood(nll, {"mu": 0, "sigma": 1}, fixed=fixed)


@pytest.mark.parametrize("nll", [normal, lambda p: normal({**p}), lambda p: normal(p.copy())])
def test_a_fixed_parameter_of_a_likelihood_needs_no_start(nll):
    fit = tw.fit_likelihood(nll, {"mu": 0}, fixed={"sigma": 2})
    assert fit.errors["mu"] == pytest.approx(2 / np.sqrt(len(Y)), rel=1e-4)


@pytest.mark.parametrize("nll", [normal, lambda p: normal({**p}), lambda p: normal(p.copy())])
def test_a_likelihood_tells_a_misspelt_tie_from_a_derived_quantity(nll):
    start = {"mu": 1, "sigma": 1}
    with pytest.raises(ValueError, match=r"in tied 'sgima'. Did you mean 'sigma'.* any start"):
        tw.fit_likelihood(nll, start, tied={"sgima": "mu/2"})
    assert tw.fit_likelihood(nll, {"mu": 1}, tied={"sigma": "mu/2"}).success
    fit = tw.fit_likelihood(nll, start | {"ratio": 0}, tied={"ratio": "sigma/mu"})
    assert fit.params["ratio"] == pytest.approx(Y.std() / Y.mean())


def test_profiles_are_plotted_for_a_list_of_names():
    fit = by_hand()
    assert [ax.get_xlabel() for ax in fit.plot_profile(["a1", "k1"]).axes] == ["a1", "k1"]
    with pytest.raises(TypeError, match=r"by its name.* not 0.68"):
        fit.plot_profile("a1", 0.68)
    with pytest.raises(TypeError, match="by its name"):
        fit.contour(["a1", "k1"], 0.68)
