"""Checks a function with a loop or a solver inside against plain calls of it."""

import numpy as np

import talweg as tw
from talweg.trace.tracing import Call, trace


def cases():
    """Return a dict of functions, and the decorator that adds to it."""
    found = {}
    return found, lambda function: found.setdefault(function.__name__, function)


def tape_of(fun, x):
    return trace(Call(fun, np.asarray(x, float), lambda x: x, (), ()))


def differences(fun, x, step):
    """Return the Jacobian by central differences of order four."""
    stencil = {-2: 1, -1: -8, 1: 8, 2: -1}
    columns = [
        sum(weight * np.asarray(fun(x + k * step * unit)) for k, weight in stencil.items())
        for unit in np.eye(len(x))
    ]
    return np.array(columns).T / (12 * step)


def assert_close(actual, expected, tolerance):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.max(np.abs(expected)))


def check(fun, x, tolerance=1e-7, step=1e-3):
    """Check the value, gradient, Hessian and Jacobian of a function that returns an array."""
    x = np.asarray(x, float)
    size = np.size(fun(x))
    weights = np.cos(np.arange(size)) + 1.5

    def scalar(p):
        return np.sum(weights * np.square(np.ravel(fun(p))))

    assert tape_of(scalar, x).nodes
    problem = tw.Problem(scalar, x, trace=True)
    near = x * 1.003
    assert_close(problem.value(near), scalar(near), tolerance / 10)
    jacobian = differences(lambda p: np.ravel(fun(p)), near, step)
    assert_close(problem.gradient(near), 2 * weights * np.ravel(fun(near)) @ jacobian, tolerance)
    assert_close(problem.hessian(near), differences(problem.gradient, near, step), 30 * tolerance)
    return jacobian
