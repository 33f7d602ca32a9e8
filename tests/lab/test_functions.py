"""What the catalogue says of each test function is true."""

import numpy as np
import pytest

import talweg as tw
from talweg.lab.functions import FUNCTIONS, ackley, find_function, rastrigin, rosenbrock

PLANE = [*FUNCTIONS.values(), rosenbrock.using(a=2, b=1)]
WIDE = [landscape.using(n=5) for landscape in (ackley, rastrigin, rosenbrock)]


@pytest.mark.parametrize("landscape", PLANE, ids=lambda item: item.name)
def test_the_formula_is_the_function(landscape):
    formula = tw.Problem(landscape.formula, landscape.start)
    for x in np.random.default_rng(0).uniform(*np.transpose(landscape.box), size=(5, 2)):
        assert landscape(x) == pytest.approx(formula.value(x))


@pytest.mark.parametrize("landscape", PLANE + WIDE, ids=lambda item: item.name)
def test_the_minima_lie_in_the_box_and_are_flat(landscape):
    problem = tw.Problem(landscape.fun, landscape.start, trace=True)
    lower, upper = np.transpose(landscape.box)
    for point in (landscape.start, *landscape.minima):
        assert (lower <= point).all() and (point <= upper).all()
    for minimum in landscape.minima:
        assert problem.value(minimum) == pytest.approx(0, abs=1e-25)
        assert problem.gradient(minimum) == pytest.approx(0 * lower, abs=1e-12)


def test_a_misspelling_is_put_right():
    with pytest.raises(ValueError, match="Did you mean 'rosenbrock'"):
        find_function("Rosenbruck")
    with pytest.raises(ValueError, match="parameter of rosenbrock 'c'"):
        rosenbrock.using(c=1)
