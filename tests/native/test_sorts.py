"""The sorting network, against NumPy's sort."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from talweg.graph.sorting import order_of, sorted_values
from tests.native.test_native import native


def assert_sorts(x):
    expected, before = np.sort(x), x.tobytes()
    np.testing.assert_array_equal(native(lambda x, v: sorted_values(x), x), expected)
    order = native(lambda x, v: order_of(x), x).astype(int)
    np.testing.assert_array_equal(x.ravel()[order], expected)
    np.testing.assert_array_equal(np.sort(order), np.arange(x.size).reshape(x.shape))
    assert x.tobytes() == before


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(arrays(float, st.tuples(st.integers(1, 3), st.integers(1, 200))))
def test_any_floats(x):
    assert_sorts(x)


@pytest.mark.parametrize("lengths", [range(1, 140), [191, 193, 320, 449, 1000, 4097, 70_001]])
def test_every_length_with_ties_and_nans_of_either_sign(lengths):
    random = np.random.default_rng(0)
    awkward = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 5e-324, 1.0, -1.0]
    for length in lengths:
        assert_sorts(np.array([random.normal(size=length), random.choice(awkward, length)]))


@pytest.mark.parametrize("length", [2, 7, 33, 64, 65, 5000])
def test_numbers_that_differ_in_their_last_bits_and_ties_keep_their_order(length):
    random = np.random.default_rng(length)
    x = random.choice([-3.0, 1.0, 1e9], length) * (1 + 2.0**-52 * random.integers(0, 99, length))
    np.testing.assert_array_equal(native(lambda x, v: order_of(x), x), np.argsort(x, kind="stable"))
