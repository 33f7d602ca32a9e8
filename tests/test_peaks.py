"""The shapes of peaks, in Python and in formulas."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.integrate import quad

import talweg as tw
from talweg.peaks import gaussian, lorentzian, pseudo_voigt, voigt

X = np.linspace(0, 20, 150)
NOISE = 0.01 * np.random.default_rng(0).normal(size=150)


def test_the_shapes_are_the_densities_that_they_name():
    assert_allclose(gaussian(X, 3, 8, -2), 3 * stats.norm.pdf(X, 8, 2))
    assert_allclose(lorentzian(X, 3, 8, -2), 3 * stats.cauchy.pdf(X, 8, 2))
    convolved = quad(lambda t: gaussian(t, 3, 8, 2) * lorentzian(9 - t, 1, 0, 0.5), -20, 40)[0]
    assert voigt(9, 3, 8, 2, 0.5) == pytest.approx(convolved)
    assert voigt(9, 3, 8, 2) == voigt(9, 3, 8, 2, 2)
    assert quad(pseudo_voigt, -np.inf, np.inf, (3, 0, 2, 0.3))[0] == pytest.approx(3)
    assert pseudo_voigt(10, 3, 8, 2, 0.3) == pytest.approx(pseudo_voigt(8, 3, 8, 2, 0.3) / 2)


@pytest.mark.parametrize(
    ("name", "truth"),
    [
        ("gaussian", [3, 8, 1]),
        ("lorentzian", [3, 8, 1]),
        ("voigt", [3, 8, 1]),
        ("voigt", [3, 8, 1, 0.5]),
        ("pseudo_voigt", [3, 8, 1, 0.4]),
    ],
)
def test_a_peak_is_traced_in_functions_formulas_and_batches(name, truth):
    y, start = getattr(tw.peaks, name)(X, *truth), 1.1 * np.array(truth)
    formula = f"{name}(x, {', '.join('abcd'[: len(truth)])})"
    for model in (getattr(tw.peaks, name), formula):
        for call, data in ((tw.fit, y), (tw.fit_many, [y])):
            fit = call(model, X, data, start, options={"trace": True})
            assert_allclose(np.ravel(fit.x), truth, rtol=1e-8)
    restored = pickle.loads(pickle.dumps(tw.fit(formula, X, y + NOISE)))
    assert_allclose(list(restored.params.values()), truth, rtol=0.2)
    assert_allclose(restored.predict(X), y, atol=0.01)


def test_a_spectrum_needs_no_start():
    def spectrum(x, a1, c1, s1, a2, c2, s2, b):
        return tw.peaks.gaussian(x, a1, c1, s1) + tw.peaks.lorentzian(x, a2, c2, s2) + b

    truth = [3, 6, 0.8, 5, 13, 1.1, 0.2]
    fit = tw.fit(spectrum, X, spectrum(X, *truth) + NOISE)
    assert fit.derivatives == "exact"
    assert_allclose(fit.x, truth, rtol=0.03)


@pytest.mark.parametrize(
    ("formula", "p0"), [("gaussian*(x + 1)", None), ("gaussian(x + 1)", {"gaussian": 1})]
)
def test_the_names_are_not_reserved(formula, p0):
    assert tw.fit(formula, X, 2 * (X + 1), p0).params == pytest.approx({"gaussian": 2})
