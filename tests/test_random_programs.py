from hypothesis import given, settings
from hypothesis import strategies as st
from random_programs import check_program

SEEDS = st.integers(0, 2**32)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(SEEDS)
def test_small_programs_agree_with_numpy_and_differences(seed):
    check_program(seed)


@settings(max_examples=10, derandomize=True, deadline=None)
@given(SEEDS)
def test_programs_over_many_rows(seed):
    check_program(seed, large=True)
