"""How often machine code returns to Python, to heed the budget and Ctrl-C."""

import numpy as np

from tests.support.tracing import evaluator_of


def test_a_revoked_credit_does_not_lengthen_the_time_between_polls():
    evaluator, x = evaluator_of(lambda x: np.sum(np.sin(x)), np.ones(3))
    evaluator.value_and_gradient(x, out := np.empty(3))
    first = evaluator.objective.credit
    for _ in range(2000):
        evaluator.objective.credit = 0
        evaluator.value_and_gradient(x, out)
    assert 0 < evaluator.objective.credit <= 2 * first + 2
