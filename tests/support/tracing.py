"""Checks a trace against the function itself, and its derivatives against differences."""

import numpy as np

from talweg.problem.evaluator import Evaluator
from talweg.problem.function import Function
from talweg.problem.parameters import read_start

STEPS = 1e-4 * 0.2 ** np.array([0, 1, -1, 2, 3, 4, 5])
MOST_DIRECTIONS = 32


class Inconclusive(AssertionError):
    """The differences do not settle, so they can neither confirm nor refute a derivative."""


def evaluator_of(fun, x, args=(), vector=False):
    """Return an evaluator that must be exact, and the flat start."""
    layout, flat = read_start(x)
    return Evaluator(Function(fun, layout, args, vector=vector), flat, trace=True), flat


def slope(function, x, direction, allowed, steps=STEPS):
    """Return the derivative along `direction`, with an error estimated at less than `allowed`.

    A central difference of the fourth order is accepted if the next at another step agrees with
    it, and if the fourth difference shows no kink or jump among its five points.
    """
    middle, estimates = np.asarray(function(x)), []
    for step in steps * (abs(x) @ abs(direction) or 1.0) / (direction @ direction):
        try:
            a, b, c, d = (np.asarray(function(x + k * step * direction)) for k in (-2, -1, 1, 2))
        except ValueError:  # So far out, a mask selects another number of elements.
            continue
        roughness = np.max(abs(a - 4 * b + 6 * middle - 4 * c + d)) / (12 * step)
        if roughness <= allowed:
            estimate = (8 * (c - b) - (d - a)) / (12 * step)
            if any(np.max(abs(estimate - earlier)) <= allowed for earlier in estimates):
                return estimate
            estimates.append(estimate)
    raise Inconclusive(f"No two steps agree to {allowed:.1e}.")


def assert_close(ours, reference, tolerance, floor=0.0):
    size = np.max(np.abs(reference), initial=floor)
    np.testing.assert_allclose(ours, reference, rtol=0, atol=tolerance * size)


def assert_gradient(ours, function, x, tolerance=1e-6):
    """Check a gradient along each axis, or along a few random directions if there are many."""
    allowed = tolerance * np.max(abs(ours), initial=1e-3 * abs(function(x)) + 1e-9)
    directions = np.eye(len(x)) if len(x) <= MOST_DIRECTIONS else _directions(4, len(x))
    reference = [slope(function, x, direction, allowed / 4) for direction in directions]
    for i in np.flatnonzero(abs(directions @ ours - reference) > allowed):
        # Kinks that lie close together on both sides of x can pass for a smooth slope.
        reference[i] = slope(function, x, directions[i], allowed / 4, STEPS[-2:])
    np.testing.assert_allclose(directions @ ours, reference, rtol=0, atol=allowed)


def _directions(count, size):
    return np.random.default_rng(0).normal(size=(count, size)) / np.sqrt(size)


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
    assert_gradient(ours, real, x, tolerance)
    if second_order:
        v = np.cos(np.arange(len(x)))
        product = evaluator.hessian_times(x, v)
        allowed = tolerance * max(abs(product).max(), abs(ours).max() + 1e-6)
        np.testing.assert_allclose(product, slope(gradient, x, v, allowed / 4), 0, allowed)
    if compiled:
        evaluator.compile()
        assert np.array_equal(gradient(x), ours)
        assert evaluator.value_and_gradient(x, ours) == value
    return evaluator
