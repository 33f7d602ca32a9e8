"""A quick seeded run of each fuzzer, and a check that its reference can be trusted."""

import numpy as np
import pytest

from tests.support.random_edges import check_edges
from tests.support.random_formulas import check_formula
from tests.support.random_models import check_model
from tests.support.random_programs import check_program
from tests.support.tracing import Inconclusive, slope


def test_programs_agree_with_numpy_and_differences():
    outcomes = [check_program(seed) for seed in range(1, 40)]
    assert outcomes.count("agreed") > 0.7 * len(outcomes)


def test_loops_and_solvers_agree_with_scipy_and_differences():
    assert [check_model(seed) for seed in range(1, 7)].count("agreed") > 4


def test_edges_of_domains_agree_with_numpy_and_mpmath():
    assert [check_edges(seed) for seed in range(6)].count("agreed") > 4


def test_formulas_agree_with_mpmath():
    outcomes = [check_formula(seed) for seed in range(200)]
    assert outcomes.count("agreed") > 0.4 * len(outcomes)


@pytest.mark.parametrize(
    ("function", "expected"),
    [(lambda x: np.sin(3000 * x[0]), 3000 * np.cos(3000)), (lambda x: abs(x[0] - 0.99999), 1)],
)
def test_the_reference_shortens_its_step_until_it_is_right(function, expected):
    assert slope(function, np.ones(1), np.ones(1), 1e-4) == pytest.approx(expected, abs=1e-4)


def test_the_reference_gives_no_derivative_at_a_kink():
    with pytest.raises(Inconclusive):
        slope(lambda x: abs(x[0] - 1), np.ones(1), np.ones(1), 1e-4)
