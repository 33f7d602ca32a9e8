"""Checks a trace against the function itself, and its derivatives against differences."""

import numpy as np

from talweg.problem.evaluator import Evaluator
from talweg.problem.function import Function
from talweg.problem.parameters import read_start


def evaluator_of(fun, x, args=(), vector=False):
    """Return an evaluator that must be exact, and the flat start."""
    layout, flat = read_start(x)
    return Evaluator(Function(fun, layout, args, vector=vector), flat, trace=True), flat


def differences(function, x, step=1e-4):
    """Return the Jacobian by central differences of the fourth order, a row to a variable."""
    rows = []
    for i in range(len(x)):
        h = np.zeros(len(x))
        h[i] = step * (abs(x[i]) or 1.0)
        near, far = (np.asarray(function(x + k * h)) - function(x - k * h) for k in (1, 2))
        rows.append((8 * near - far) / (12 * h[i]))
    return np.array(rows)


def assert_close(ours, reference, tolerance, floor=0.0):
    size = np.max(np.abs(reference), initial=floor)
    np.testing.assert_allclose(ours, reference, rtol=0, atol=tolerance * size)


def check(fun, x, args=(), second_order=True, compiled=False, tolerance=1e-6):
    """Check the value, the gradient and a product with the Hessian at x."""
    evaluator, x = evaluator_of(fun, x, args)

    def real(point):
        return float(np.ravel(fun(evaluator.function.layout.build(point.copy()), *args))[0])

    def gradient(point):
        out = np.empty_like(point)
        evaluator.value_and_gradient(point, out)
        return out

    ours = np.empty_like(x)
    value = evaluator.value_and_gradient(x, ours)
    assert evaluator.blackbox.nfev == 0
    assert_close(value, real(x), 1e-11, floor=1e-3)
    assert_close(ours, differences(real, x), tolerance, floor=1e-3 * abs(value))
    if second_order:
        v = np.cos(np.arange(len(x)))
        product = evaluator.hessian_times(x, v)
        assert_close(
            product, v @ differences(gradient, x), tolerance, floor=np.abs(ours).max() + 1e-6
        )
    if compiled:
        evaluator.specialise()
        assert np.array_equal(gradient(x), ours)
        assert evaluator.value_and_gradient(x, ours) == value
    return evaluator
