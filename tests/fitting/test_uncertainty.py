"""The scaling of a covariance, for one fit and for many."""

import numpy as np
import pytest
from numpy import inf, nan

from talweg.fitting.uncertainty import scale_covariance

# The parameters are determined, undetermined and fixed.
INVERSE = np.array([[2, inf, 0], [inf, inf, 0], [0, 0, 0]])
CASES = [  # squares, dof, success, and the variance of the first parameter
    (6.0, 3, True, 4.0),
    (0.0, 3, True, 0.0),
    (6.0, 0, True, inf),
    (0.0, 0, True, inf),
    (inf, 3, True, inf),
    (6.0, 3, False, nan),
]


def expected(variance):
    return np.where(INVERSE == 2, variance, INVERSE)


@pytest.mark.parametrize(("squares", "dof", "success", "variance"), CASES)
def test_one_fit(squares, dof, success, variance):
    relative = scale_covariance(INVERSE, squares, dof, False, success)[0]
    np.testing.assert_array_equal(relative, expected(variance))
    absolute, factor = scale_covariance(INVERSE, squares, dof, True, success)
    np.testing.assert_array_equal(absolute, expected(2 if success else nan))
    assert factor == 1


def test_many_fits():
    squares, dof, success, variances = (np.reshape(column, (2, 3)) for column in zip(*CASES))
    inverses = np.broadcast_to(INVERSE, (2, 3, 3, 3))
    covariances = scale_covariance(inverses, squares, dof, False, success)[0]
    np.testing.assert_array_equal(covariances, expected(variances[..., None, None]))
