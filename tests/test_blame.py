"""Where Talweg picks a point, the user's function may object to it. Its own errors must show."""

import math

import numpy as np
import pytest

import talweg as tw
from talweg.fitting import starts
from talweg.lab.runs.benchmark import Benchmark
from talweg.plotting.style import off_screen
from talweg.problem.evaluator import Evaluator

POINTS = np.array([[4.0], [-1.0], [9.0]])
T = np.linspace(0, 5, 600)
Y = 3 * np.exp(-0.7 * T) + 0.01 * np.cos(40 * T)


@pytest.fixture(autouse=True)
def no_windows():
    with off_screen():
        yield


def raises(x):
    if x[0] < 0:
        raise KeyError("not here")
    return math.sqrt(x[0])


def turns_complex(x):
    return float(x[0]) ** 0.5


def broken(*_):
    raise ValueError("a fault of Talweg's")


@pytest.mark.parametrize("trace", [None, False])
@pytest.mark.parametrize("fun", [raises, turns_complex])
def test_an_objection_leaves_a_hole_in_a_picture(fun, trace):
    benchmark = Benchmark(fun, [1.0], constraints={"type": "ineq", "fun": fun}, trace=trace)
    np.testing.assert_array_equal(benchmark.values(POINTS), [2, np.nan, 3])
    np.testing.assert_array_equal(benchmark.violations(POINTS)[0].ravel(), [-2, np.nan, -3])


@pytest.mark.parametrize("view", [Benchmark.values, Benchmark.violations])
def test_a_fault_in_the_evaluator_is_no_hole(monkeypatch, view):
    benchmark = Benchmark(raises, [1.0], constraints={"type": "ineq", "fun": raises}, trace=False)
    view(benchmark, POINTS)
    monkeypatch.setattr("talweg.problem.budget.Budget.check", broken)
    with pytest.raises(ValueError, match="fault"):
        view(benchmark, POINTS)


def test_the_search_for_a_start_passes_over_objections_and_not_over_faults(monkeypatch):
    def decay(t, a, k):
        if k < 0:
            raise ValueError("k must be positive")
        return a * np.exp(-k * t)

    assert tw.fit(decay, T, Y).params["k"] == pytest.approx(0.7, rel=0.01)
    monkeypatch.setattr(starts.Run, "advance", broken)
    with pytest.raises(ValueError, match="fault") as caught:
        tw.fit(decay, T, Y)
    assert "rank" in [entry.name for entry in caught.traceback]


@pytest.mark.parametrize("model", [lambda t, a: a * np.exp(-0.7 * T), lambda t, a: a * Y + 0 * t])
def test_a_model_with_data_of_its_own_is_fitted_and_drawn(model):
    fit = tw.fit(model, T, Y)
    assert fit.success and len(fit.plot().axes[0].lines[-1].get_xdata()) == len(T)


def test_a_fault_in_the_band_is_not_taken_for_the_models(monkeypatch):
    def fails_once(*_):
        monkeypatch.undo()
        broken()

    fit = tw.fit("a*exp(-k*x)", T, Y)
    monkeypatch.setattr(Evaluator, "jacobian", fails_once)
    with pytest.raises(ValueError, match="fault"):
        fit.plot()
