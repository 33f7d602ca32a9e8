"""Matrix completion, against the matrices that the entries came from."""

import pickle

import numpy as np
import pytest
from scipy import sparse

import talweg as tw
from talweg.verdict.verdict import Verdict


def sample(sizes, shape=(120, 90), share=0.35, symmetric=False):
    random = np.random.default_rng(0)
    U, V = (np.linalg.qr(random.normal(size=(n, len(sizes))))[0] for n in shape)
    M = U * sizes @ (U if symmetric else V).T
    return M, *np.nonzero(random.random(M.shape) < share)


def error(result, M):
    return np.linalg.norm(result.toarray() - M) / np.linalg.norm(M)


@pytest.mark.parametrize("sizes", [[1, 1, 1], [1e9, 1e8, 1e7], [1e-9, 1e-11, 1e-13], [2, 1]])
def test_a_matrix_of_low_rank_is_recovered_at_any_scale_and_condition(sizes):
    M, i, j = sample(sizes)
    result = tw.complete_matrix(i, j, M[i, j], rank=3)
    assert result.success and result.rank == len(sizes) and error(result, M) < 1e-8


def test_all_forms_of_input_agree():
    M, i, j = sample([3, 2, 1])
    gaps = np.full(M.shape, np.nan)
    gaps[i, j] = M[i, j]
    expected = tw.complete_matrix(i, j, M[i, j], 3).toarray()
    for form in (gaps, np.ma.masked_invalid(gaps), sparse.csr_array((M[i, j], (i, j)))):
        np.testing.assert_allclose(tw.complete_matrix(form, rank=3).toarray(), expected, atol=1e-12)


def test_a_symmetric_matrix_is_recovered_from_one_triangle():
    M, i, j = sample([5], (60, 60), symmetric=True)
    i, j = i[i < j], j[i < j]
    result = tw.complete_matrix(i, j, M[i, j], 1, symmetric=True)
    assert error(result, M) < 1e-8 and np.array_equal(result.U, result.V)


@pytest.mark.parametrize("rank", [None, 25])
def test_the_convex_form_agrees_with_singular_value_thresholding(rank):
    M, i, j = sample([30, 20, 10], (30, 25), 0.6)
    values = M[i, j] + np.random.default_rng(1).normal(size=len(i))
    X = np.zeros_like(M)
    for _ in range(1000):
        X[i, j] = values
        U, sizes, Vt = np.linalg.svd(X, full_matrices=False)
        X = U * np.maximum(sizes - 4, 0) @ Vt
    result = tw.complete_matrix(i, j, values, rank, regularization=4)
    assert result.success and result.rank == np.sum(sizes > 4) and error(result, X) < 1e-3


def test_the_convex_form_without_a_penalty_leaves_the_gaps_at_zero():
    result = tw.complete_matrix([0, 0, 1], [0, 0, 1], [1, 3, 5], regularization=0)
    assert (
        result.toarray().tolist() == result.predict([[0], [1]], [0, 1]).tolist() == [[2, 0], [0, 5]]
    )


def test_memory_follows_the_entries_and_not_the_numbers_of_the_rows():
    M, i, j = sample([3, 2, 1])
    result = pickle.loads(pickle.dumps(tw.complete_matrix(i * 10**10, j * 10**10, M[i, j], 3)))
    np.testing.assert_allclose(result.predict(7 * 10**10, np.arange(90) * 10**10), M[7], atol=1e-8)
    assert result.predict(1, 0) == 0 and "too few entries" in result.message


def test_too_few_entries_or_too_large_a_rate_is_no_success():
    M, i, j = sample([3, 2, 1], share=0.03)
    assert not tw.complete_matrix(i, j, M[i, j], 3, maxiter=200).success
    M, i, j = sample([3, 2, 1])
    assert tw.complete_matrix(i, j, M[i, j], 3, method=tw.Momentum(lr=50)).verdict == "diverged"
    assert error(tw.complete_matrix(i, j, M[i, j], 3, method=tw.Momentum(0.3, 0.5)), M) < 1e-8


@pytest.mark.parametrize("options", [{"rank": 2}, {"rank": 3}, {"regularization": 4}])
def test_noisy_entries_succeed_at_a_minimum_and_not_where_a_tiny_rate_gains_nothing(options):
    M, i, j = sample([300, 200, 100])
    values = M[i, j] + 0.3 * np.random.default_rng(1).normal(size=len(i))
    result = tw.complete_matrix(i, j, values, **options)
    assert result.success and result.verdict is Verdict.MINIMUM
    stuck = tw.complete_matrix(i, j, values, **options, method=tw.Momentum(1e-12, 0.5))
    assert not stuck.success and stuck.verdict == "stalled"


def test_a_loose_fit_says_nothing_of_the_penalty():
    M, i, j = sample([3, 2, 1])
    assert tw.complete_matrix(i, j, M[i, j], tol=0.5).verdict == "unverified"


@pytest.mark.parametrize("shape", [(1, 1), (1, 4), (40, 30)])
def test_zeros_and_single_rows(shape):
    assert not tw.complete_matrix(np.zeros(shape), rank=1).toarray().any()
    np.testing.assert_allclose(tw.complete_matrix(np.full(shape, -2), rank=1).toarray(), -2)


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        (([0, 1], [0], [1.0]), {}, "equally long"),
        (([-1], [0], [1.0]), {"shape": (2, 2)}, "rows holds -1"),
        (([0.5], [0], [1.0]), {}, "whole numbers"),
        (([0], [0], [np.inf]), {}, "is inf"),
        (([[np.nan]],), {}, "No entry"),
        (([[1, 2]],), {"rank": 2}, "cannot have the rank"),
        (([[1, 2]],), {"symmetric": True}, "square"),
        (([[1, 2]], 1), {}, "by name"),
    ],
)
def test_bad_input_is_named(arguments, options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        tw.complete_matrix(*arguments, **options)


def test_masked_entries_are_gaps_in_every_form():
    truth = np.outer([1, 2, 3], [1, 2, 3])
    gaps = np.eye(3, dtype=bool)[::-1]
    masked = np.ma.array(np.where(gaps, 999, truth), mask=gaps)
    rows, cols = np.indices((3, 3)).reshape(2, -1)
    nested = [list(row) for row in masked]
    for given in ([masked], [list(masked)], [nested], [rows, cols, masked.ravel()]):
        np.testing.assert_allclose(tw.complete_matrix(*given, rank=1).toarray(), truth, rtol=1e-6)
    with pytest.raises(ValueError, match="cols has masked entries"):
        tw.complete_matrix(rows, np.ma.masked_equal(cols, 2), truth.ravel(), rank=1)
    with pytest.raises(ValueError, match="rows has masked entries"):
        tw.complete_matrix(masked, rank=1).predict(np.ma.masked_equal(rows, 2), cols)


def test_a_gap_in_the_last_row_counts_for_the_shape():
    assert tw.complete_matrix([0, 1], [0, 1], [1, np.nan], rank=1).shape == (2, 2)


def test_a_place_that_is_observed_again_determines_no_more():
    result = tw.complete_matrix([0, 1] * 3, [0, 1] * 3, [1.0, 1.0] * 3, rank=1)
    assert not result.success and "2 entries cannot determine" in result.message
