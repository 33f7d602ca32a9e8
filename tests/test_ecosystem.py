"""Talweg under SciPy's callers and conventions, beside other frameworks, and in notebooks."""

import dataclasses
import os
import pickle
import subprocess
import sys
from types import ModuleType, SimpleNamespace
from typing import NamedTuple

import matplotlib
import numpy as np
import pandas as pd
import pytest
import scipy.optimize
from matplotlib import pyplot
from scipy.optimize import rosen, rosen_der

import talweg as tw
from talweg.progress import Bar

START, BOX = [-1.2, 1.0], [(-2, 2)] * 2
T = np.linspace(0, 1, 9)


def test_scipys_global_searches_take_our_results_and_methods():
    assert tw.OptimizeResult is scipy.optimize.OptimizeResult
    assert scipy.optimize.brute(rosen, BOX, Ns=3, finish=tw.minimize) == pytest.approx([1, 1])
    row = {"type": "ineq", "fun": lambda x: 0.5 - x[0]}
    found = scipy.optimize.shgo(rosen, BOX, constraints=row, minimizer_kwargs={"method": tw.SQP()})
    assert found.x == pytest.approx([0.5, 0.25], abs=1e-6)
    walled = scipy.optimize.minimize(lambda x: np.inf, START, method=tw.BFGS())
    assert (walled.success, walled.fun, list(walled.x)) == (False, np.inf, START)


def test_a_result_can_be_edited_as_scipys_can():
    result = tw.minimize(rosen, START, options={"return_all": True})
    assert isinstance(result, tw.OptimizeResult) and type(result) is tw.Result
    assert list(result["allvecs"][0]) == START and result.maxcv == 0
    result.update(success=False, note="mine")
    result.status = 3
    assert result.pop("hess_inv").shape == (2, 2)
    twin = pickle.loads(pickle.dumps(result))
    assert (twin.success, twin["status"], twin["note"]) == (False, 3, "mine")
    assert "hess_inv" not in twin.copy()


@pytest.mark.parametrize("has_scipy", [True, False])
def test_libraries_treat_a_result_as_a_dict(has_scipy, monkeypatch):
    result = tw.minimize(rosen, START)
    if not has_scipy:
        monkeypatch.delitem(sys.modules, "scipy.optimize")
    assert pd.DataFrame({"a": result})["a"]["nit"] == result.nit
    assert pd.DataFrame([result, result])["nit"].tolist() == [result.nit] * 2
    assert np.array([result, result]).tolist() == [result, result]
    assert (result | {"nit": -1})["nit"] == -1 and ({"nit": -1} | result)["nit"] == result.nit
    assert list(reversed(result)) == list(result)[::-1]
    holder = dataclasses.make_dataclass("Holder", ["result"])(result)
    assert dataclasses.asdict(holder)["result"]["nit"] == result.nit


def test_a_custom_minimiser_is_called_as_scipy_calls_it():
    def custom(fun, x0, args=(), step=0, **others):
        return tw.OptimizeResult(x=x0 + step)

    assert list(tw.minimize(rosen, [0, 1], method=custom, options={"step": 2}).x) == [2, 3]


@pytest.mark.parametrize("order", [1, 3, -np.inf])
def test_gtol_is_in_the_norm_that_is_asked_for(order):
    options = {"gtol": 0.01, "norm": order, "record": True}
    result = tw.minimize(rosen, np.full(6, 0.5), method="BFGS", options=options)
    norms = [np.linalg.norm(rosen_der(x), order) for x in result.history.x]
    assert norms[-1] < 0.01 <= min(norms[:-1])


def test_xrtol_is_relative_to_x():
    options = {"xrtol": 1e-5, "record": True}
    path = tw.minimize(lambda x: np.sum((x - 999) ** 4), [990, 995], method="BFGS", options=options)
    steps = np.linalg.norm(np.diff(path.history.x, axis=0), axis=1)
    assert steps[-1] < 1e-5 * np.linalg.norm(path.x) < steps[:-1].min()


def test_hess_inv0_makes_the_first_step():
    H = np.array([[3.0, 1], [1, 2]])
    options = {"hess_inv0": np.linalg.inv(H), "maxiter": 1}
    assert tw.minimize(lambda x: x @ H @ x / 2, START, options=options).fun < 1e-25
    with pytest.raises(ValueError, match="positive definite"):
        tw.minimize(rosen, START, options={"hess_inv0": -H})


def test_scipys_special_values_and_limits_on_steps():
    assert tw.minimize(rosen, START, options={"maxiter": 2.5}).nit == 3
    assert tw.minimize(rosen, START, method="TNC", options={"ftol": -1, "maxiter": 2**63}).success
    with pytest.warns(UserWarning, match="not limited by stepmx"):
        tw.minimize(rosen, START, method="Nelder-Mead", options={"stepmx": 0.1})
    with pytest.raises((TypeError, ValueError), match="stepmx"):
        tw.minimize(rosen, START, method="TNC", options={"stepmx": "short"})


@pytest.mark.parametrize("trace", [True, False])
@pytest.mark.parametrize(
    ("method", "option"),
    [("TNC", "stepmx"), ("trust-ncg", "max_trust_radius"), ("dogleg", "max_trust_radius")],
)
def test_no_step_is_longer_than_its_limit(method, option, trace):
    options = {"trace": trace, "record": True}
    first = tw.minimize(rosen, START, method=method, options=options | {option: 0.05, "maxiter": 9})
    rest = tw.minimize(rosen, first, options=options)
    lengths = np.linalg.norm(np.diff(np.r_[first.history.x, rest.history.x], axis=0), axis=1)
    assert rest.success and 0.025 < lengths.max() <= 0.05 * (1 + 1e-12)


def test_trust_constr_passes_its_state():
    def stop(x, state=None):
        return isinstance(state, tw.OptimizeResult) and state.niter == 2

    assert tw.minimize(rosen, START, method="trust-constr", callback=stop).nit == 2


def test_differences_give_no_slope_for_a_fixed_variable():
    result = tw.minimize(rosen, START, bounds=[(None, None), (2, 2)], options={"trace": False})
    assert np.isnan(result.jac).tolist() == [False, True]


def test_an_array_of_args_is_unpacked_if_the_function_takes_its_items():
    args = np.array([2.0, 6.0])
    assert tw.least_squares(lambda p, a, b: a * p - b, [0], args=args).x == pytest.approx(3)
    assert tw.least_squares(lambda p, both: p - both, [0], args=args).x == pytest.approx(4)


class Columns(NamedTuple):
    u: np.ndarray
    v: np.ndarray


@pytest.mark.parametrize(
    "keywords",
    [
        {"f": lambda t, a, b: a + b * t - (1 + 2 * T), "ydata": 0},
        {"jac": lambda t, a, b: [t**0, t], "col_deriv": True},
        {"f": lambda d, a, b: a * d.u + b * d.v, "xdata": Columns(T**0, T)},
        {
            "f": lambda t, a, b: a + b * np.minimum(t, 1),
            "xdata": np.append(T[:-1], np.inf),
            "check_finite": False,
        },
    ],
)
def test_curve_fit_takes_what_scipys_does(keywords):
    given = {"f": lambda t, a, b: a + b * t, "xdata": T, "ydata": 1 + 2 * T} | keywords
    popt, _, info, *_ = tw.curve_fit(**given, full_output=True)
    R, J = np.triu(info["fjac"].T[:2]), np.c_[T**0, T][:, info["ipvt"]]
    assert popt == pytest.approx([1, 2]) and pytest.approx(J.T @ J) == R.T @ R


def test_a_function_of_another_framework_is_shown_how_to_pass_its_gradient(monkeypatch):
    def refuse(x):
        raise TypeError("sum(): argument must be Tensor")

    jax, torch = ModuleType("jax"), ModuleType("torch")
    jax.sum, torch.sum = lambda x: float(str(np.sum(x))), refuse
    monkeypatch.setitem(sys.modules, "jax", jax)
    monkeypatch.setitem(sys.modules, "torch", torch)
    assert "jax.grad(fun)" in tw.minimize(lambda x: jax.sum(x**2), START).message
    assert "jax" not in tw.minimize(lambda x: float(str(x @ x)), START).message
    with pytest.raises(TypeError, match=r"torch\.func\.grad\(fun\)"):
        tw.minimize(lambda x: torch.sum(x**2), START)


def last_line_under(variable, code):
    command, env = [sys.executable, "-c", code], os.environ | {variable: "1"}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    return (done.stdout or done.stderr).splitlines()[-1]


def test_special_functions_are_traced_under_the_array_api():
    code = "import talweg as tw; from scipy.special import erf, gammaln\n"
    code += "print(tw.minimize(lambda x: erf(x[0]) ** 2 + gammaln(x[1]), [1, 2]).derivatives)"
    assert last_line_under("SCIPY_ARRAY_API", code) == "exact"


def test_a_disabled_jit_is_named():
    assert "Unset NUMBA_DISABLE_JIT" in last_line_under(
        "NUMBA_DISABLE_JIT", "import talweg.native.kernel"
    )


@pytest.fixture
def cell(monkeypatch):
    """Pose as a Jupyter kernel, and return the texts that a cell has shown."""
    shown = []

    def update(bundle, **options):
        shown.append(bundle["text/plain"])
        return SimpleNamespace(update=update)

    pyplot.close(pyplot.figure())  # Matplotlib looks for IPython when it makes its first figure.
    shell = SimpleNamespace(kernel=None)
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell))
    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(display=update))
    return shown


def test_a_cell_shows_progress(cell):
    bar = Bar("adam", 4, True, began=-np.inf)
    assert bar.is_due
    bar.show(1, "epoch 1")
    bar.close()
    assert cell[0].startswith("adam: epoch 1, 25%") and "ended" in cell[1]


def test_a_figure_that_a_cell_has_shown_is_not_drawn_again(cell, monkeypatch):
    monkeypatch.setattr(matplotlib, "get_backend", lambda: "inline")
    figure = tw.fit("a + b*x", [0, 1, 2, 3], [1.1, 2.9, 5.1, 6.9]).plot()
    assert pyplot.fignum_exists(figure.number)
    assert figure._repr_mimebundle_() is None and not pyplot.fignum_exists(figure.number)


def test_the_fields_that_only_some_results_have_are_declared_for_editors():
    result = tw.minimize("x^2", [2], constraints="x >= 1")
    assert set(result.extras) <= tw.Result.__annotations__.keys()


def test_counts_print_as_words():
    assert str(tw.minimize_many("x^2", [[1.0], [2.0]]).counts) == "{'minimum': 2}"
