"""Finite differences, and the derivatives that users give."""

import math

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import rosen, rosen_der, rosen_hess
from scipy.sparse.linalg import aslinearoperator

import talweg as tw
from talweg.problem.blackbox.calls import BlackBox
from talweg.problem.bounds import Box
from talweg.problem.function import Function
from talweg.problem.objective import Objective
from talweg.problem.parameters import Layout

X = np.array([-1.2, 1.0, 0.3])


def black_box(fun, n=3, **more):
    return BlackBox(Function(fun, Layout(n, (n,)), **more), Objective())


@pytest.mark.parametrize("unit", [1e-12, 1e-6, 1, 1e6, 1e12])
@pytest.mark.parametrize("start", [0.0, 0.7])
def test_steps_fit_the_units_of_each_variable(unit, start):
    units = np.array([unit, 1, 1 / unit])
    box = black_box(lambda x: np.sum((x / units - 2) ** 4))
    slopes = box.central_gradient(start * units) * units
    np.testing.assert_allclose(slopes, 4 * (start - 2) ** 3, rtol=1e-6)


@pytest.mark.parametrize("size", [1e-10, 1e-6, 1e-3])
def test_noise_is_measured_and_the_steps_outgrow_it(size):
    box = black_box(lambda x: np.sum((x - 2) ** 2) + size * math.sin(1e9 * x @ [1, 1.7, 2.9]))
    assert size / 10 < box.noise(X) < size * 10
    np.testing.assert_allclose(box.central_gradient(X), 2 * (X - 2), atol=3 * math.sqrt(size))


@pytest.mark.parametrize("returned", [np.float32, float])
def test_a_float32_objective_is_solved(returned):
    def fun(x):
        return returned(np.float32(1) + np.sum((x.astype(np.float32) - np.float32(2)) ** 2))

    result = tw.minimize(fun, X, method="bfgs", options={"trace": False})
    np.testing.assert_allclose(result.x, 2, atol=2e-3)


def test_differences_are_forward_until_they_are_asked_again():
    box = black_box(rosen)
    forward = box.gradient(X)
    assert box.nfev == 4
    central = box.gradient(X)
    assert 1e-7 < np.abs(forward - rosen_der(X)).max() < 1e-4
    assert np.abs(central - rosen_der(X)).max() < 1e-7


@pytest.mark.parametrize(("scheme", "calls"), [("2-point", 4), ("3-point", 7)])
def test_a_named_scheme_is_kept(scheme, calls):
    box = black_box(rosen, jac=scheme)
    np.testing.assert_allclose(box.gradient(X), rosen_der(X), rtol=1e-6)
    assert box.nfev == calls


@pytest.mark.parametrize("jac", [None, rosen_der])
def test_no_derivative_leaves_the_bounds(jac):
    lower, upper = X - [0, 1, 1e-3], X + np.array([1, 0, 1e-3])

    def guarded(function):
        def call(x):
            assert np.all((lower <= x) & (x <= upper))
            return function(x)

        return function and call

    box = black_box(guarded(rosen), box=Box(lower, upper), jac=guarded(jac))
    np.testing.assert_allclose(box.gradient(X), rosen_der(X), rtol=1e-6)
    np.testing.assert_allclose(box.central_gradient(X), rosen_der(X), rtol=1e-8)
    np.testing.assert_allclose(box.hessian(X), rosen_hess(X), atol=1)
    np.testing.assert_allclose(box.hessian_times(X, X), rosen_hess(X) @ X, atol=1)


def test_differences_are_one_sided_next_to_an_undefined_region():
    box = black_box(lambda x: rosen(x) if x[0] <= X[0] and x[1] >= X[1] else math.nan)
    np.testing.assert_allclose(box.gradient(X), rosen_der(X), rtol=1e-6)
    np.testing.assert_allclose(box.central_gradient(X), rosen_der(X), rtol=1e-7)


def test_the_hessian_from_values():
    np.testing.assert_allclose(black_box(rosen).hessian(X), rosen_hess(X), atol=1e-3)


@pytest.mark.parametrize("form", [np.array, np.ndarray.tolist, sparse.csr_array, aslinearoperator])
def test_every_form_of_hess(form):
    box = black_box(rosen, hess=lambda x: form(rosen_hess(x)))
    np.testing.assert_allclose(box.hessian(X), rosen_hess(X))
    np.testing.assert_allclose(box.hessian_times(X, X), rosen_hess(X) @ X)


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_the_jacobian_of_a_vector_function_at_zero(unit):
    box = black_box(lambda x: [np.exp(x[0] / unit), 3 + x[0] / unit * x[1] + x[1]], n=2)
    np.testing.assert_allclose(box.jacobian(np.zeros(2)) * [unit, 1], np.eye(2), atol=1e-5)


def test_derivatives_of_the_wrong_shape_are_named():
    with pytest.raises(ValueError, match="jac has 2 numbers, where 3"):
        black_box(rosen, jac=lambda x: x[:2]).gradient(X)
    with pytest.raises(ValueError, match=r"3 by 3 matrix.*\(3,\)"):
        black_box(rosen, hess=lambda x: x).hessian(X)
    with pytest.raises(ValueError, match=r"each of the 2 values.*\(3, 2\)"):
        black_box(lambda x: x[:2], jac=lambda x: np.ones((3, 2))).jacobian(X)
