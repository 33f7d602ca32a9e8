"""Fits to complex data, against the same fits with the parts joined by hand."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse

import talweg as tw

W, TRUTH, START = np.logspace(0, 5, 25), [20, 100, 1e-5], [15, 80, 2e-5]
NOISE = np.random.default_rng(0).normal(size=(3, 25, 2)) @ [0.5, 0.2j]


def impedance(w, r0, r1, c):
    return r0 + r1 / (1 + 1j * w * r1 * c)


def jacobian(w, r0, r1, c):
    square = (1 + 1j * w * r1 * c) ** 2
    return np.column_stack([np.ones(len(w)), 1 / square, -1j * w * r1**2 / square])


def parts(z):
    return np.concatenate([np.real(z), np.imag(z)])


def by_hand(w, z, sigma=None):
    how = {"jac": lambda w, *p: parts(jacobian(w, *p)), "ftol": 1e-14, "xtol": 1e-14}
    return optimize.curve_fit(
        lambda w, *p: parts(impedance(w, *p)), w, parts(z), TRUTH, sigma, **how
    )


SPECTRA = impedance(W, *TRUTH) + NOISE
Z = SPECTRA[0]


@pytest.mark.parametrize(
    ("keywords", "sigma", "derivatives"),
    [
        ({}, None, "exact"),
        ({"p0": None}, None, "exact"),
        ({"sigma": abs(Z)}, np.tile(abs(Z), 2), "exact"),
        ({"sigma": 0.5 + 0.2j}, np.repeat([0.5, 0.2], 25), "exact"),
        ({"options": {"trace": False}}, None, "finite differences"),
        ({"jac": jacobian}, None, "given"),
    ],
)
def test_each_part_is_an_observation(keywords, sigma, derivatives):
    fit, (p, covariance) = tw.fit(impedance, W, Z, **{"p0": START} | keywords), by_hand(W, Z, sigma)
    assert (fit.dof, fit.derivatives, fit.title) == (47, derivatives, "impedance")
    assert_allclose([fit.x, fit.stderr], [p, covariance.diagonal() ** 0.5], rtol=1e-6)


def test_the_result_is_complex_also_after_pickling():
    fit = pickle.loads(pickle.dumps(tw.fit(impedance, W, list(Z), START)))
    real = tw.fit(lambda w, *p: parts(impedance(w, *p)), W, parts(Z), START)
    assert_allclose(fit.predict([3.0]), impedance(3.0, *fit.x))
    assert_allclose(fit.residuals, Z - fit.predict())
    assert_allclose([*map(parts, fit.band(W[:3], sigma=1))], real.band(W[:3], sigma=1))
    assert fit.r_squared == pytest.approx(1 - fit.chi_square / np.sum(abs(Z - Z.mean()) ** 2))
    top = fit.plot().axes[0]
    assert [bars.get_label() for bars in top.containers] == ["real part", "imaginary part"]


def test_x_may_be_complex():
    fit = tw.fit(lambda s, *p: impedance(-1j * s, *p), 1j * W, Z, START)
    assert_allclose(fit.predict(1j * W[:2]), impedance(W[:2], *by_hand(W, Z)[0]), rtol=1e-6)
    fit.plot()


@pytest.mark.parametrize(
    "formula",
    [
        "Z ~ R0 + R1/(1 + j*w*R1*tau)",
        "Z ~ R0 + 1/(1/R1 + 1j*w*tau)",
        "re + i*im ~ R0 + R1/(1 + i w R1 tau)",
        "complex(re, im) ~ R0 + R1/complex(1, w*R1*tau)",
    ],
)
def test_a_formula_writes_the_imaginary_unit(formula):
    table = pd.DataFrame({"w": W, "Z": Z, "re": Z.real, "im": Z.imag})
    fit = pickle.loads(pickle.dumps(tw.fit(formula, table, p0=START)))
    assert fit.derivatives == "exact"
    assert_allclose(fit.predict(table), impedance(W, *by_hand(W, Z)[0]), rtol=1e-6)


def test_j_is_a_parameter_for_real_data_or_if_it_is_declared():
    assert tw.fit("2j*x + i", W, 4 * W + 1).params == pytest.approx({"i": 1, "j": 2})
    assert tw.fit("j + i*x", W, 3 + 1j * W, {"j": 1}).params == pytest.approx({"j": 3})
    modulus = tw.fit("abs(a + complex(0, 1)*x)", W, np.hypot(5, W), [1])
    assert (modulus.x, modulus.derivatives) == (pytest.approx([5]), "exact")


def test_a_point_is_omitted_whole():
    z, w = np.ma.array(Z, mask=W == 1, copy=True), W.copy()
    z[4], z[6], w[9] = np.nan, complex(1, np.nan), np.nan
    popt, pcov = tw.curve_fit(impedance, w, z, START, nan_policy="omit")
    p, covariance = by_hand(np.delete(W, [0, 4, 6, 9]), np.delete(Z, [0, 4, 6, 9]))
    assert_allclose([popt, *pcov], [p, *covariance], rtol=1e-6)


def test_many_spectra():
    expected = [by_hand(W, z, np.repeat([0.5, 0.2], 25)) for z in SPECTRA]
    for model, p0, y in [
        (impedance, None, SPECTRA),
        ("a + b/(1 + j*x*b*c)", START, tw.Each(SPECTRA)),
    ]:
        fits = tw.fit_many(model, W, y, p0, 0.5 + 0.2j)
        assert (fits.dof == 47).all()
        assert_allclose(fits.x, [p for p, _ in expected], rtol=1e-6)
        assert_allclose(fits.covariance, [covariance for _, covariance in expected], rtol=1e-5)


def test_spectra_of_different_lengths():
    lengths = range(18, 26)
    w, z = [W[:m] for m in lengths], [Z[:m] for m in lengths]
    table = {"w": np.hstack(w), "Z": np.hstack(z), "run": np.repeat(lengths, lengths)}
    holed = np.where(np.arange(25) < np.array(lengths)[:, None], Z, np.nan)
    for fits in (
        tw.fit_many(impedance, w, z, START),
        tw.fit_many("Z ~ a + b/(1 + j*w*b*c)", table, p0=START, by="run"),
        tw.fit_many(impedance, W, holed, START, nan_policy="omit"),
    ):
        assert_allclose(fits.x, [by_hand(*own)[0] for own in zip(w, z)], rtol=1e-6)
        assert_allclose(fits.dof, 2 * np.array(lengths) - 3)


@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"loss": "huber", "f_scale": 100},
        {"jac": lambda p: jacobian(W, *p)},
        {"jac": lambda p: sparse.csr_array(jacobian(W, *p))},
    ],
)
def test_complex_residuals(keywords):
    result = tw.least_squares(lambda p: impedance(W, *p) - Z, START, **keywords)
    assert result.derivatives == ("given" if "jac" in keywords else "exact")
    assert_allclose(result.x, by_hand(W, Z)[0], rtol=1e-6)
    assert_allclose(result.fun, parts(impedance(W, *result.x) - Z))


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"model": "a + b/(1 + jw*x)"}, "model's values are real"),
        ({"ydata": Z.real}, "ydata is real"),
        ({"ydata": Z[1:]}, r"shape \(25,\), but ydata has the shape \(24,\)"),
        ({"ydata": np.where(W == 1, np.nan, Z)}, r"ydata\[0\] is NaN"),
        ({"sigma": 1 + 0j}, "imaginary part is zero"),
        ({"sigma": np.eye(25)}, "covariance"),
    ],
)
def test_bad_input_names_its_cause(keywords, words):
    with pytest.raises((TypeError, ValueError), match=words):
        tw.fit(**{"model": impedance, "xdata": W, "ydata": Z, "p0": START} | keywords)
