"""The steps of finite differences that a user chooses, and the calls that they cost."""

import numpy as np
import pytest
from scipy.optimize import NonlinearConstraint

import talweg as tw


def stairs(x):
    return np.round(x, 3) - 1


@pytest.mark.parametrize(
    "options", [{"eps": 0.01}, {"eps": [0.01, 0.02]}, {"finite_diff_rel_step": 0.01}]
)
def test_a_long_step_sees_past_the_stairs(options):
    def fun(x):
        return np.sum(stairs(x) ** 2)

    for result in (
        tw.minimize(fun, [3, 2], method="L-BFGS-B", options=options),
        tw.Problem(fun, [3, 2]).minimize(options=options),
    ):
        assert result.derivatives == "finite differences" and result.fun < 1e-4


def test_the_default_step_leaves_the_derivatives_exact():
    assert tw.minimize("x^2", [3], options={"eps": 1e-8}).derivatives == "exact"


@pytest.mark.parametrize(("own", "options"), [(0.01, {}), (None, {"eps": 0.03})])
def test_a_constraint_is_differenced_with_the_step(own, options):
    points = []
    row = NonlinearConstraint(
        lambda x: points.append(x[0]) or x[0] ** 2, 1, np.inf, finite_diff_rel_step=own
    )
    result = tw.minimize(lambda x: x[0], [3], constraints=row, options=options)
    assert result.success and pytest.approx(3.03) in points


def test_diff_step():
    assert tw.least_squares(stairs, [3, 2], diff_step=0.01).cost < 1e-4
    t = np.arange(1.0, 9)
    for option in ({"diff_step": 0.01}, {"epsfcn": 1e-4}):
        fit = tw.fit(lambda t, a: np.round(a * t, 3), t, 2.5 * t, [1], options=option)
        assert fit.params["a"] == pytest.approx(2.5, abs=1e-3)


@pytest.mark.parametrize("eps", [0, [1e-3] * 3, "small", [1e-3, np.nan]])
def test_wrong_steps_are_refused(eps):
    with pytest.raises(ValueError, match="eps"):
        tw.minimize(np.sum, [1, 2], options={"eps": eps})


def test_max_nfev_leaves_out_the_differences_and_nfev_does_not():
    calls = []

    def residuals(p):
        calls.append(None)
        return np.exp(p) - 2

    result = tw.least_squares(residuals, np.zeros(20), max_nfev=50, options={"trace": False})
    assert result.success and result.nfev == len(calls) > 50
    calls.clear()
    result = tw.least_squares(residuals, [5.0], lambda p: np.diag(np.exp(p)), max_nfev=3)
    assert result.nfev == len(calls) == 3 and result.fun == np.exp(result.x) - 2


def test_maxfev_of_curve_fit_counts_as_scipys_method_would():
    t = np.linspace(0, 2, 20)
    call = (lambda t, a, k: a * np.exp(-k * t), t, 3 * np.exp(-t / 2), [1, 1])
    for trf in ({"method": "trf"}, {"bounds": (0, 9)}):
        assert tw.curve_fit(*call, maxfev=20, trace=False, **trf)[0] == pytest.approx([3, 0.5])
    with pytest.raises(RuntimeError, match="limit on evaluations"):
        tw.curve_fit(*call, maxfev=20, trace=False)
