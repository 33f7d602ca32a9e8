"""`minimize_many`, against `minimize` on each problem."""

import math
import pickle
import threading
import time
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import talweg as tw
from talweg.batch import outcomes
from talweg.batch.rows import BatchedArray
from talweg.lab.functions import FUNCTIONS, himmelblau, rosenbrock
from tests.support.interrupts import ctrl_c_after

METHODS = {
    "default": None,
    "bfgs": "bfgs",
    "pure newton": tw.Newton(pure=True),
    "gd": tw.GradientDescent(lr=0.01),
    "nelder-mead": "nelder-mead",
}
SHORT = {"maxiter": 400}


def starts_in(landscape, count):
    return np.random.default_rng(0).uniform(*np.transpose(landscape.box), (count, 2))


def spread(x, centre):
    return np.sum(np.cosh(x - centre))


def is_native(batch):
    return "one by one" not in repr(batch)


def assert_same(first, second):
    for field in ("x", "fun", "nit", "nfev", "verdict"):
        np.testing.assert_array_equal(getattr(first, field), getattr(second, field))


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
@pytest.mark.parametrize("landscape", FUNCTIONS.values(), ids=FUNCTIONS)
def test_each_problem_ends_as_it_does_alone(landscape, method):
    starts = starts_in(landscape, 16)
    batch = tw.minimize_many(landscape.fun, starts, method=method, options=SHORT)
    for i, start in enumerate(starts):
        alone = tw.minimize(landscape.fun, start, method=method, options=SHORT)
        assert batch.verdict[i] is alone.verdict
        assert batch.success[i] == alone.success
        if method is not None:
            assert (batch.x[i].tolist(), batch.nit[i]) == (alone.x.tolist(), alone.nit)
        elif alone.success:
            np.testing.assert_allclose(batch.x[i], alone.x, atol=1e-8)


@pytest.mark.parametrize(
    ("name", "method", "verdicts"),
    [
        ("himmelblau", "pure newton", {"minimum", "saddle", "maximum"}),
        ("rosenbrock", "gd", {"diverged"}),
        ("well", "bfgs", {"minimum", "plateau"}),
        ("matyas", "gd", {"budget"}),
        ("saddle", "default", {"unbounded"}),
        ("ackley", "bfgs", {"minimum"}),
    ],
)
def test_common_outcomes_need_next_to_no_python(name, method, verdicts):
    landscape = FUNCTIONS[name]
    starts = starts_in(landscape, 2000)
    batch = tw.minimize_many(landscape, starts, method=METHODS[method], options=SHORT, examine=10)
    assert verdicts <= set(batch.counts) <= verdicts | {"budget"}


def test_ends_beyond_those_examined_are_never_called_a_success():
    def mixed(x):
        return (x[0] - 1) ** 2 + np.round(x[1]) ** 2

    starts = starts_in(himmelblau, 30)
    assert tw.minimize_many(mixed, starts).success.all()
    assert tw.minimize_many(mixed, starts, examine=3).counts == {"unverified": 27, "minimum": 3}


def test_a_degenerate_minimum_beside_a_saddle_is_told_from_it():
    def fun(x):
        return x[0] ** 4 + (x[1] ** 2 - 1) ** 2

    batch = tw.minimize_many(fun, [[1, 2], [2, 3], [1, 0], [-1, -3]], method="bfgs")
    assert batch.verdict.tolist() == ["minimum", "minimum", "saddle", "minimum"]


@pytest.mark.parametrize("name", ["ackley", "well", "rosenbrock"])
def test_no_outcome_depends_on_the_number_of_threads(name):
    starts = starts_in(FUNCTIONS[name], 400 if name == "well" else 3000)
    first, *others = (tw.minimize_many(FUNCTIONS[name], starts, threads=n) for n in (1, 2, 5))
    for other in others:
        assert_same(first, other)


@pytest.mark.parametrize("dtype", ["f8", ">f8", "f4", "f2", "i8", "u2", "?"])
def test_arguments_of_any_real_type_differ_between_problems(dtype):
    centres = np.random.default_rng(0).uniform(0, 3, (50, 3)).astype(dtype)
    batch = tw.minimize_many(spread, np.zeros(3), args=tw.Each(centres))
    np.testing.assert_allclose(batch.x, centres.astype(float), atol=1e-7)
    assert is_native(batch)


def test_shared_and_own_arguments_keep_their_places_in_any_shape():
    def fun(x, a, weights, b):
        return np.sum(weights * (x - a * b) ** 2)

    a, b = np.arange(4.0).reshape(4, 1), np.arange(30.0).reshape(2, 5, 3).T[:1]
    args = (tw.Each(a, axes=2), np.array([1, 5]), tw.Each(b, axes=2))
    batch = tw.minimize_many(fun, [1, 1], args)
    assert batch.shape == batch.fun.shape == batch.verdict.shape == (4, 5)
    np.testing.assert_allclose(batch.x, a[..., None] * b, atol=1e-9)
    assert batch.to_frame().loc[(2, 3), "x[1]"] == batch.x[2, 3, 1]


def test_a_file_is_read_in_place_and_memory_does_not_grow_with_it(tmp_path, monkeypatch):
    monkeypatch.setattr(outcomes, "BLOCK", 2048)
    data = np.random.default_rng(0).random((40_000, 100), np.float32)
    np.save(tmp_path / "data.npy", np.asfortranarray(data))
    mapped = np.load(tmp_path / "data.npy", mmap_mode="r")

    def solve(rows):
        return tw.minimize_many(lambda x, y: np.sum((y - x[0]) ** 2), [0], tw.Each(rows), threads=2)

    solve(mapped[:100])
    tracemalloc.start()
    batch = solve(mapped)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(batch.x[:, 0], data.mean(axis=1, dtype=float))
    assert peak < mapped.nbytes / 3


def test_bad_numbers_fail_alone():
    centres = np.ma.array([[np.nan, 1], [1, 2], [np.inf, 0], [3, 4], [5, 6], [7, 8]])
    centres[4, 0] = np.ma.masked
    starts = np.zeros((6, 2))
    starts[3, 1] = np.nan
    for trace in (None, False):
        batch = tw.minimize_many(spread, starts, tw.Each(centres), options={"trace": trace})
        assert batch.counts == {"undefined": 4, "minimum": 2}
        np.testing.assert_allclose(batch.x[batch.success], [[1, 2], [7, 8]], atol=1e-6)


def test_each_problem_may_have_bounds_of_its_own():
    bounds = [[(2, 3), (None, None)], [(None, -1), (4, 4)], [(1, 0), (0, 1)], [(-9, 9), (-9, 9)]]
    for trace in (None, False):
        own = {"bounds": tw.Each(bounds), "options": {"trace": trace}}
        batch = tw.minimize_many(spread, [5, 5], (0.0,), **own)
        assert batch.verdict.tolist() == ["minimum", "minimum", "infeasible", "minimum"]
        np.testing.assert_allclose(batch.x[[0, 1, 3]], [[2, 0], [-1, 4], [0, 0]], atol=1e-6)


def test_branches_on_the_variables_and_the_data_stay_native():
    def fun(x, centre):
        if x[0] <= 0:
            return 1e10
        target = centre if centre > 1 else 1 / centre
        return x[0] / target - np.log(x[0]) + ((x[1] - 1) ** 2 if x[1] > 0 else 1 - 2 * x[1])

    centres, starts = np.linspace(0.3, 3, 500), starts_in(himmelblau, 500) + np.array([5.1, 0])
    one, three = (tw.minimize_many(fun, starts, tw.Each(centres), threads=n) for n in (1, 3))
    np.testing.assert_allclose(one.x[:, 0], np.maximum(centres, 1 / centres))
    assert is_native(one)
    assert_same(one, three)


def test_a_point_where_python_would_raise_is_a_rejected_step():
    batch = tw.minimize_many(lambda x: 30 * x[0] - math.log(x[0]), [[0.001], [5.0], [80.0]])
    np.testing.assert_allclose(batch.x, 1 / 30, rtol=1e-6)


def test_an_untraceable_function_is_called_by_one_thread_and_says_why():
    threads = set()

    def fun(x, centre):
        threads.add(threading.get_ident())
        return spread(x, centre)

    batch = tw.minimize_many(fun, [0.0], tw.Each([1, 2, 3]))
    np.testing.assert_allclose(batch.x.ravel(), [1, 2, 3], atol=1e-6)
    assert threads == {threading.get_ident()}
    assert "one by one, because the function" in repr(batch)


def test_items_of_unequal_length_are_solved_too():
    samples = [np.array([1.0, 3]), np.array([1.0, 2, 9]), np.array([4, 6])]
    batch = tw.minimize_many(lambda x, y: np.sum((y - x) ** 2), [0], tw.Each(samples))
    np.testing.assert_allclose(batch.x.ravel(), [2, 4, 5])
    assert is_native(batch)


def test_a_trace_that_fails_the_check_on_a_sample_is_dropped():
    def fun(x, count):  # Compiled code has no integers that overflow.
        return (x[0] - count * count) ** 2

    counts = np.full(40, 20, np.uint8)
    counts[20] = 3  # The problem that is traced.
    with np.errstate(over="ignore"):
        batch = tw.minimize_many(fun, [0.0], tw.Each(counts))
    np.testing.assert_allclose(batch.x.ravel(), counts * counts, atol=1e-4)


def test_an_error_on_some_data_fails_alone_but_a_broken_function_raises():
    def picky(x, y):
        return float(np.sum((x - np.asarray_chkfinite(y)) ** 2))

    batch = tw.minimize_many(picky, [0], tw.Each([np.nan, 2]), options={"trace": False})
    assert batch.verdict.tolist() == ["undefined", "minimum"]
    assert "infs or NaNs" in str(batch.exceptions[0])
    for count in (3, 100_000):
        with pytest.raises(ValueError, match="must return a scalar"):
            tw.minimize_many(lambda x: x, np.ones((count, 2)))
    with pytest.raises(IndexError):
        tw.minimize_many(lambda x: x[5], np.ones((3, 2)))


def test_formulas_names_tables_and_problems():
    formula, named = "(x - 1)^2 + (y - x)^2", {"y": 3, "x": np.arange(6.0).reshape(2, 3)}
    batch = tw.minimize_many(formula, named, bounds={"y": (2, None)})
    np.testing.assert_allclose(batch.x["x"], np.full((2, 3), 1.5))
    table = pd.DataFrame({"x": [0, 5], "y": [1, 2]})
    frame = tw.minimize_many(formula, table).to_frame()
    assert list(frame) == ["x", "y", "fun", "success", "verdict", "nit", "nfev"]
    assert (frame.verdict == "minimum").all()
    problem = tw.Problem(lambda p: (p["a"] - 1) ** 2 + (p["b"] ** 2 - 4) ** 2, {"a": 0, "b": 1})
    batch = pickle.loads(pickle.dumps(tw.minimize_many(problem, {"b": [-3, 3], "a": [3, -3]})))
    np.testing.assert_allclose(batch.x["b"], [-2, 2])


def test_a_shared_start_keeps_its_structure():
    def fun(p, centre):
        return spread(p["w"], centre) + (p["b"] - 1) ** 2

    batch = tw.minimize_many(fun, {"w": np.zeros(3), "b": 0}, tw.Each(np.arange(5.0)))
    assert (batch.x["w"].shape, batch.x["b"].shape) == ((5, 3), (5,))
    np.testing.assert_allclose(batch.x["w"][:, 2], np.arange(5), atol=1e-8)


def test_constraints_and_given_gradients_are_honoured():
    batch = tw.minimize_many("x + y", [[0, 0], [1, 2]], constraints="x^2 + y^2 <= 2")
    np.testing.assert_allclose(batch.x, -1, atol=1e-7)
    problem = tw.Problem("x + y", [0, 0], constraints="x^2 + y^2 <= 2")
    np.testing.assert_allclose(tw.minimize_many(problem, [[1, 2]]).x, -1, atol=1e-7)
    wrong = tw.minimize_many(lambda x: x @ x, [[1.0, 2]], jac=lambda x: -2 * x, method="bfgs")
    assert not wrong.success.any()


def test_a_problem_keeps_the_data_of_its_constraints_too():
    centre, radius, row = np.array([3.0, 4.0]), np.array([1.0]), np.array([[1.0, 0.0]])
    disc = {"type": "ineq", "fun": lambda x: radius[0] ** 2 - x @ x}
    constraints = iter([disc, tw.LinearConstraint(row, ub=0.28)])
    problem = tw.Problem(lambda x: np.sum((x - centre) ** 2), [0, 0], constraints=constraints)
    centre *= -1
    radius *= 2
    row *= 5
    batch = tw.minimize_many(problem, [[0, 0], [0.1, 0.5]])
    np.testing.assert_allclose(batch.x, [[0.28, 0.96]] * 2, atol=1e-7)
    np.testing.assert_allclose(batch.multipliers[0], problem.minimize().multipliers, atol=1e-6)
    with pytest.raises(TypeError, match="own constraints"):
        tw.minimize_many(problem, [[0, 0]], constraints=disc)


def test_the_limit_of_evaluations_holds_for_each_problem():
    starts, options = starts_in(rosenbrock, 40), {"maxfev": 30}
    batch = tw.minimize_many(rosenbrock, starts, options=options)
    alone = [tw.minimize(rosenbrock, start, options=options) for start in starts]
    assert batch.verdict.tolist() == [result.verdict for result in alone]
    assert batch.nfev.max() == 30
    np.testing.assert_array_equal(batch.x, [result.x for result in alone])


ENDLESS = {"method": tw.GradientDescent(lr=1e-15), "threads": 2}


def test_the_limit_of_time_holds_for_the_whole_batch():
    starts = starts_in(rosenbrock, 1000)
    options = {"maxtime": 0.05, "maxiter": 10**12}
    batch = tw.minimize_many(rosenbrock, starts, options=options, **ENDLESS)
    assert batch.counts == {"budget": 1000}
    np.testing.assert_array_equal(batch.x[-1], starts[-1])


@pytest.mark.parametrize("maxiter", [10**4, 10**12])
def test_ctrl_c_ends_every_thread_and_keeps_what_is_done(maxiter):
    starts, before = starts_in(rosenbrock, 10**6), threading.active_count()
    tw.minimize_many(rosenbrock, starts[:2], options=SHORT, **ENDLESS)
    with ctrl_c_after(0.3) as caught:
        tw.minimize_many(rosenbrock, starts, options={"maxiter": maxiter}, **ENDLESS)
    assert threading.active_count() == before
    assert caught.value.result.verdict[-1] == "interrupted"
    assert ("budget" in caught.value.result.counts) == (maxiter == 10**4)


def test_a_terminal_shows_progress(capsys, monkeypatch):
    monkeypatch.setattr("talweg.progress.DELAY", 0.0)
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    tw.minimize_many(lambda x: time.sleep(0) or x @ x, np.ones((3, 1)))
    assert "0 of 3 problems" in capsys.readouterr().err


def test_an_empty_batch_is_empty():
    batch = tw.minimize_many(rosenbrock, np.empty((0, 2)))
    assert (batch.x.shape, batch.counts, len(batch.to_frame())) == ((0, 2), {}, 0)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"starts": [1.0, 2.0]}, "This is one problem"),
        ({"starts": [["a", "b"]]}, "real numbers"),
        ({"starts": np.ones((3, 0))}, "nothing to vary"),
        ({"args": tw.Each(np.ones(4))}, r"starts for \(3,\), args\[0\] for \(4,\)"),
        ({"args": tw.Each(2.0)}, "one item for each problem"),
        ({"bounds": tw.Each(np.ones((3, 2)))}, r"should be \(3, 2, 2\)"),
        ({"options": {"record": True}}, "no history"),
        ({"method": "bfsg"}, "Did you mean 'bfgs'"),
        ({"threads": 0}, "threads must be"),
        ({"client": "here"}, "must be a dask.distributed.Client"),
    ],
)
def test_bad_input_is_named(arguments, words):
    with pytest.raises((ValueError, TypeError), match=words):
        tw.minimize_many(spread, **{"starts": np.ones((3, 2)), "args": (1.0,), **arguments})


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 4), st.booleans()), min_size=1, max_size=3), st.data())
def test_rows_are_those_of_the_broadcast_array(axes, data):
    shape = tuple(length for length, _ in axes)
    own = tuple(length if varies else 1 for length, varies in axes)
    array = np.arange(2.0 * math.prod(own)).reshape(2, *own[::-1]).T
    which = np.array(sorted(data.draw(st.sets(st.integers(0, math.prod(shape) - 1), min_size=1))))
    taken = BatchedArray(array, len(shape), shape).take(which)
    whole = np.broadcast_to(array, (*shape, 2)).reshape(-1, 2)
    np.testing.assert_array_equal(np.broadcast_to(taken, (len(which), 2)), whole[which])
    assert taken.flags.c_contiguous
