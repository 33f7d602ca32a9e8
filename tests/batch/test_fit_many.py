"""`fit_many`, against `fit` and SciPy on each data set."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import curve_fit

import talweg as tw
from talweg.cli import main

X = np.linspace(-5, 5, 40)
P0 = [2.0, 0.0, 1.0, 0.0]


def peak(x, height, centre, width, base):
    return height * np.exp(-0.5 * ((x - centre) / width) ** 2) + base


def line(x, a, b):
    return a + b * x


def peaks(*shape, x=X):
    random = np.random.default_rng(0)
    truth = random.uniform([1, -1, 0.7, -0.5], [3, 1, 1.5, 0.5], (*shape, 4))
    y = peak(x, *np.moveaxis(truth, -1, 0)[..., None])
    return y + 0.05 * random.standard_normal(y.shape)


def assert_as_alone(batch, i, alone):
    assert batch.verdict[i] is alone.verdict
    np.testing.assert_allclose(
        [p[i] for p in batch.params.values()], [*alone.params.values()], 1e-7
    )
    np.testing.assert_allclose(batch.covariance[i], alone.covariance, 1e-6, 1e-15)
    assert (batch.dof[i], batch.chi_square[i]) == (alone.dof, pytest.approx(alone.chi_square))


def is_native(batch):
    return "one by one" not in repr(batch)


@pytest.mark.parametrize("absolute_sigma", [False, True])
def test_values_and_errors_are_scipys(absolute_sigma):
    y, sigma = peaks(20), np.random.default_rng(1).uniform(0.02, 0.1, (20, 40))
    batch = tw.fit_many(peak, X, y, P0, sigma, absolute_sigma)
    assert is_native(batch)
    for i in range(20):
        popt, pcov = curve_fit(peak, X, y[i], P0, sigma[i], absolute_sigma, ftol=1e-14, xtol=1e-14)
        np.testing.assert_allclose(batch.x[i], popt, atol=1e-6)
        np.testing.assert_allclose(batch.stderr[i], np.sqrt(pcov.diagonal()), rtol=1e-4)


def test_an_image_of_fits_with_everything_separate():
    random = np.random.default_rng(2)
    x = X + random.uniform(-0.2, 0.2, (3, 1, 40))
    y, sigma = peaks(3, 5, x=x).astype(np.float32), random.uniform(1, 2, (5, 40))
    p0, lower = P0 + random.uniform(0, 0.1, (3, 5, 4)), np.full((5, 4), -9.0)
    lower[:, 3] = np.linspace(-1, 0.4, 5)
    batch = tw.fit_many(peak, x, y, p0, sigma, bounds=(lower, 9))
    assert (batch.x.shape, batch.stderr.shape, batch.success.shape) == ((3, 5, 4),) * 2 + ((3, 5),)
    assert is_native(batch)
    assert (batch.x[..., 3] == lower[:, 3]).any()
    for i, j in np.ndindex(3, 5):
        alone = tw.fit(peak, x[i, 0], y[i, j], p0[i, j], sigma[j], bounds=(lower[j], 9))
        assert_as_alone(batch, (i, j), alone)
    assert batch.to_frame().loc[(2, 1), "width_stderr"] == batch.errors["width"][2, 1]


@pytest.mark.parametrize(
    "how",
    [
        {"p0": None},
        {"p0": {"width": 1}},
        {"p0": P0, "loss": "huber", "f_scale": 0.05},
        {"p0": P0, "fixed": ["base"]},
        {"p0": P0, "fixed": {"width": 1.1}, "bounds": {"height": (None, 2)}},
        {"p0": P0, "sigma": 0.1, "absolute_sigma": True},
        {"p0": P0, "options": {"trace": False}},
        {"p0": P0, "options": {"maxiter": 2}},
    ],
    ids=str,
)
def test_the_arguments_of_fit_mean_the_same(how):
    y = peaks(3)
    batch = tw.fit_many(peak, X, y, **how)
    for i in range(3):
        assert_as_alone(batch, i, tw.fit(peak, X, y[i], **how))


def test_starts_and_fixed_values_by_name_for_each_data_set():
    y, slopes = np.array([1 + 2 * X, 5 - X]), np.array([2.0, -1.0])
    batch = tw.fit_many("a + b*x", X, y + np.cos(9 * X), {"a": [0, 1]}, fixed={"b": slopes})
    np.testing.assert_allclose(batch.x["a"], np.array([1, 5]) + np.cos(9 * X).mean())
    assert (batch.stderr["b"].tolist(), batch.dof.tolist()) == ([0, 0], [39, 39])
    assert is_native(batch)


@pytest.mark.parametrize("count", [2, 3])
def test_shared_predictors_are_not_taken_for_separate_ones(count):
    grid, slopes = np.array([X, X**2]), np.arange(2.0 * count).reshape(count, 2)
    batch = tw.fit_many(lambda x, a, b: a * x[0] + b * x[1], grid, slopes @ grid, [1, 1])
    np.testing.assert_allclose(batch.x, slopes, atol=1e-12)


def test_each_data_set_may_be_an_image():
    grid = np.indices((4, 5))
    images = np.array([2 * grid[0] + grid[1], 3 * grid[0] - grid[1]])
    batch = tw.fit_many(lambda x, a, b: a * x[0] + b * x[1], grid, tw.Each(images), [0, 0])
    np.testing.assert_allclose(batch.x, [[2, 1], [3, -1]])


def test_bad_data_fail_alone_or_lose_their_points():
    y, sigma = peaks(6), np.ones((6, 40))
    y[0, 3], y[1], y[2, 5], sigma[3, 0], sigma[4, 1] = np.nan, np.nan, np.inf, 0, np.nan
    before = y.copy()
    for options in ({}, {"trace": False}):
        strict = tw.fit_many(peak, X, y, P0, sigma, options=options)
        assert strict.verdict.tolist() == ["undefined"] * 5 + ["minimum"]
        assert np.isnan(strict.stderr[:5]).all()
        lenient = tw.fit_many(peak, X, y, P0, sigma, nan_policy="omit", options=options)
        assert lenient.success.tolist() == [True, False, False, False, True, True]
        for i in (0, 4):
            alone = tw.fit(peak, X, y[i], P0, sigma[i], nan_policy="omit", options=options)
            assert_as_alone(lenient, i, alone)
    np.testing.assert_array_equal(y, before)


def test_points_are_omitted_where_x_is_missing_or_y_is_masked():
    x, y = np.tile(X, (2, 1)), np.ma.array(peaks(2))
    x[0, 7], y[1, 9] = np.nan, np.ma.masked
    batch = tw.fit_many(peak, x, y, P0, nan_policy="omit")
    for i in range(2):
        assert_as_alone(batch, i, tw.fit(peak, x[i], y[i], P0, nan_policy="omit"))


def test_exact_and_undetermined_fits_have_the_errors_that_they_have_alone():
    x = np.array([[0.0, 1, 2], [0, 1, 2], [1, 1, 1]])
    y, sigma = np.array([[1.0, 3, 5], [1, 2, 9], [1, 2, 4]]), [[1, 1, 1], [1, 1, np.inf], [1, 1, 1]]
    batch = tw.fit_many(line, x, y, [0, 0], sigma)
    for i in range(3):
        assert_as_alone(batch, i, tw.fit(line, x[i], y[i], [0, 0], sigma[i]))


@pytest.mark.parametrize("noise", [0, 0.05])
def test_dead_pixels_and_pure_noise_get_the_verdict_of_fit_without_python(noise):
    Y = np.random.default_rng(0).normal(0, noise, (1000, 40))
    fits = tw.fit_many(peak, X, Y, P0, examine=0)
    is_settled = fits.verdict != "unverified"
    assert is_settled.mean() >= 0.99
    for i in np.flatnonzero(is_settled)[:100]:
        assert fits.verdict[i] == tw.fit(peak, X, Y[i], P0).verdict


def test_no_fit_depends_on_the_number_of_threads():
    one, four = (tw.fit_many(peak, X, peaks(3000), P0, threads=n) for n in (1, 4))
    assert one.to_frame().equals(pickle.loads(pickle.dumps(four)).to_frame())


def test_minimize_many_solves_a_sum_of_squares_as_minimize_does():
    def misfit(p, y):
        return np.sum((peak(X, *p) - y) ** 2)

    y = peaks(10)
    batch = tw.minimize_many(misfit, P0, tw.Each(y))
    alone = [tw.minimize(misfit, P0, (row,)) for row in y]
    assert batch.nit.tolist() == [result.nit for result in alone]
    np.testing.assert_allclose(batch.x, [result.x for result in alone], rtol=1e-12)


@pytest.fixture
def table():
    random = np.random.default_rng(3)
    who = random.permutation(["[b]ob"] * 9 + ["NA"] * 9 + ["cy"] * 6 + ["one", None])
    t = random.uniform(0, 3, len(who))
    y = np.where(who == "cy", 2, 5) * np.exp(-t) + random.normal(0, 0.01, len(who))
    return pd.DataFrame({"who": who, "t": t, "y": y, "s": random.uniform(1, 2, len(who))})


@pytest.mark.parametrize("p0", [None, {"a": 1, "k": 1}])
def test_the_groups_of_a_table(table, p0):
    formula = "y ~ a*exp(-k*t)"
    batch = tw.fit_many(formula, table, p0=p0, sigma="s", by="who")
    assert batch.groups == list(batch.to_frame().index) == list(table.who.dropna().unique())
    assert is_native(batch) or p0 is None
    for i, name in enumerate(batch.groups):
        if name == "one":
            assert batch.verdict[i] == "undefined"
        else:
            assert_as_alone(batch, i, tw.fit(formula, table[table.who == name], p0=p0, sigma="s"))


def test_lists_of_unequal_lengths():
    x = [np.arange(3.0), np.arange(5.0), np.arange(3.0)]
    batch = tw.fit_many(line, x, [1 + x[0], 2 * x[1], 4 - x[2]], [0, 0])
    np.testing.assert_allclose(batch.x, [[1, 1], [0, 2], [4, -1]], atol=1e-12)


def test_the_command_fits_each_group(table, tmp_path, capsys):
    path = str(tmp_path / "data.csv")
    table.to_csv(path, index=False)
    with pytest.raises(SystemExit, match="1"):
        main(["fit", path, "y ~ a*exp(-k*t)", "--by", "WHO", "--json"])
    report = json.loads(capsys.readouterr().out)
    heights = {fit["group"]: round(fit["x"]["a"]) for fit in report["fits"] if fit["success"]}
    assert heights == {"[b]ob": 5, "NA": 5, "cy": 2}
    assert report["omitted_rows"] == [table.who.isna().argmax() + 2]
    table[table.who != "one"].to_csv(path, index=False)
    with pytest.raises(SystemExit, match="0"):
        main(["fit", path, "y ~ a*exp(-k*t)", "--by", "who", "--start", "a=1,k=1"])
    text = capsys.readouterr().out
    assert "[b]ob" in text
    assert text.count("±") == 7


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"ydata": X}, "For one data set, use `fit`"),
        ({"xdata": X[:-1]}, "lengths must match"),
        ({"xdata": X[:3], "ydata": np.ones((5, 3))}, "fewer points than parameters"),
        ({"p0": [1, 2]}, "p0 has 2 numbers"),
        ({"p0": np.ones((4, 4))}, r"ydata for \(3,\), p0 for \(4,\)"),
        ({"p0": [1, np.nan, 1, 1]}, "centre starts at nan"),
        ({"p0": {"hieght": 1}}, "Did you mean 'height'"),
        ({"sigma": np.ones(3)}, "inside talweg.Each"),
        ({"sigma": 0}, "sigma must be positive"),
        ({"bounds": (1, 0)}, "No value of height"),
        ({"bounds": ([0, 0], 1)}, "bounds has 2 numbers"),
        ({"by": "who"}, "not a table"),
        ({"nan_policy": "omitt"}, "Did you mean 'omit'"),
    ],
)
def test_bad_input_is_named(arguments, words):
    with pytest.raises((ValueError, TypeError), match=words):
        tw.fit_many(peak, **{"xdata": X, "ydata": peaks(3), "p0": P0, **arguments})


def decay(t, a, k, c):
    return a * np.exp(-k * t) + c


def from_the_middle(t, a, k, c):
    return a * np.exp(-k * (t - t.mean())) + c


def by_position(t, a, k, c):
    return a * np.exp(-k * t) + c * np.arange(len(t))


def longer_is_higher(t, a, k, c):
    return a * np.exp(-k * t) + c + (len(t) > 100)


def ragged(model, count=20):
    random = np.random.default_rng(3)
    ts = [np.sort(random.uniform(0, 4, m)) for m in random.integers(8, 200, count)]
    return ts, [model(t, 2, 1, 0.5) + random.normal(0, 0.05, len(t)) for t in ts]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("model", [decay, from_the_middle, by_position, longer_is_higher])
def test_many_lengths_fit_as_each_does_alone(model, weighted):
    ts, ys = ragged(model)
    sigmas = [1 + t if weighted else None for t in ts]
    fits = tw.fit_many(model, ts, ys, [2, 1, 0.5], sigmas if weighted else None)
    for i, (t, y, sigma) in enumerate(zip(ts, ys, sigmas)):
        p, covariance = curve_fit(model, t, y, [2, 1, 0.5], sigma, xtol=1e-14, ftol=1e-14)
        ours = tw.curve_fit(model, t, y, [2, 1, 0.5], sigma, full_output=True)
        assert fits.dof[i] == len(t) - 3 and len(ours[2]["fvec"]) == len(t)
        for found, spread in (ours[:2], (fits.x[i], fits.covariance[i])):
            np.testing.assert_allclose(found, p, rtol=1e-5)
            np.testing.assert_allclose(spread, covariance, rtol=1e-3)


def test_many_lengths_share_a_few_programs():
    from talweg.problem.traced import translations

    def model(t, a, k, c):
        return a / (1 + k * t) ** 3 + c

    ts, ys = ragged(model, 100)
    before = set(translations._cache)
    tw.fit_many(model, ts, ys, [1, 1, 0])
    for t, y in zip(ts, ys):
        tw.curve_fit(model, t, y, [1, 1, 0])
    assert len(set(translations._cache) - before) < 30


def test_a_missing_point_is_omitted_among_many_lengths():
    ts, ys = ragged(decay)
    ys[0][-1] = ts[1][-1] = ys[2][3] = np.nan
    fits = tw.fit_many(decay, ts, ys, [1, 1, 0], nan_policy="omit")
    for i in range(4):
        alone = tw.fit(decay, ts[i], ys[i], [1, 1, 0], nan_policy="omit")
        np.testing.assert_allclose(fits.x[i], alone.x, rtol=1e-7)
        assert fits.dof[i] == alone.dof
    assert tw.fit_many(decay, ts, ys, [1, 1, 0]).counts == {"undefined": 3, "minimum": 17}


def test_starts_are_borrowed_where_that_is_safe():
    ts, ys = ragged(decay, 100)
    ys[7], ys[8] = np.zeros_like(ys[7]), np.full_like(ys[8], np.nan)
    fits, started = tw.fit_many(decay, ts, ys), tw.fit_many(decay, ts, ys, [1, 1, 0])
    sound = np.isfinite(started.stderr).all(axis=1)
    assert sound.sum() == 98 and fits.verdict[8] == "undefined" and fits._alone < 15
    np.testing.assert_allclose(fits.x[sound], started.x[sound], rtol=1e-6)
    np.testing.assert_allclose(fits.stderr[sound], started.stderr[sound], rtol=1e-5)


def test_a_small_wave_on_a_slope_is_searched_for_in_each_data_set():
    def model(t, a, w, b):
        return a * np.sin(w * t) + b * t

    random, t = np.random.default_rng(0), np.linspace(0, 10, 80)
    rates = random.uniform(2, 12, (15, 1))
    fits = tw.fit_many(model, t, model(t, 0.5, rates, 2) + random.normal(0, 0.05, (15, 80)))
    np.testing.assert_allclose(fits.x[:, 1], rates[:, 0], rtol=0.01)


def test_many_lengths_are_probed_within_the_bounds(monkeypatch):
    from talweg.fitting import padding

    points, probe = [], padding.is_pointwise

    def spy(model, data, axis, p):
        points.append(p)
        return probe(model, data, axis, p)

    monkeypatch.setattr(padding, "is_pointwise", spy)
    assert tw.fit_many(decay, *ragged(decay), [2.1, 1, 0.5], bounds={"a": (0, 2.1)}).success.all()
    assert np.max(points, axis=0)[0] <= 2.1
