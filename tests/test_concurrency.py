"""The public calls from several threads at once, and in processes made in every way."""

import multiprocessing
import pickle
import sys
import threading
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import joblib
import numpy as np
import pytest

import talweg as tw

T = np.linspace(0, 4, 30)
LONG = np.linspace(0, 4, 200_000)  # Enough for the threads that share large data.


def valley(x, a):
    return (a - x[0]) ** 2 + 20 * (x[1] - x[0] ** 2) ** 2


def decay(t, a, k):
    return a * np.exp(-k * t)


def data(a, t=T):
    return decay(t, a, 0.7) + 0.01 * np.cos(50 * t)


def branching(x, a):
    return 1e10 if x[0] <= 0 else x[0] / a - np.log(x[0]) + abs(x[1] - a)


CALLS = {
    "minimize": lambda a: tw.minimize(valley, [0, 1], (a,)).x,
    "black box": lambda a: tw.minimize(valley, [0, 1], (a,), options={"trace": False}).x,
    "branches": lambda a: tw.minimize(branching, [9, 0], (a,)).x,
    "formula": lambda a: tw.maximize(f"-(x - {a})^2 - cosh(y)", [0, 1]).x,
    "large": lambda a: tw.minimize(lambda x: np.sum(np.cosh(x[0] - a * LONG / 4)), [0]).x,
    "diagnose": lambda a: tw.diagnose(lambda x: x[0] ** 2 - a * x[1] ** 2, [0, 0]).status,
    "curve_fit": lambda a: tw.curve_fit(decay, T, data(a), [1, 1])[1],
    "large fit": lambda a: tw.fit(decay, LONG, data(a, LONG), [1, 1]).stderr,
    "least_squares": lambda a: tw.least_squares(lambda p: decay(T, *p) - data(a), [1, 1]).x,
    "minimize_many": lambda a: tw.minimize_many(valley, np.c_[LONG, LONG][::200], (a,)).x,
    "fit_many": lambda a: tw.fit_many(decay, T, data(a + T[:, None]), [1, 1]).stderr,
    "multistart": lambda a: tw.multistart(valley, [(-9, 30)] * 2, 32, args=(a,)).x,
}
CASES = [(name, a) for a in (1.5, 2.5, 3.5) for name in CALLS]


def call(case):
    return CALLS[case[0]](case[1])


@pytest.fixture(scope="module")
def expected():
    return [call(case) for case in CASES]


@pytest.fixture
def restless():
    """Has Python switch threads as often as it can."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def assert_all_equal(found, expected):
    for case, ours, theirs in zip(CASES * 3, found, expected * 3):
        np.testing.assert_array_equal(ours, theirs, err_msg=str(case))


@pytest.mark.usefixtures("restless")
def test_threads_get_the_answers_of_one(expected):
    filters, errors = list(warnings.filters), np.geterr()
    with ThreadPoolExecutor(6) as pool:
        assert_all_equal(list(pool.map(call, CASES * 3)), expected)
    assert (warnings.filters, np.geterr()) == (filters, errors)


@pytest.mark.usefixtures("restless")
def test_threads_share_a_problem_and_a_method():
    problem, method = tw.Problem(valley, [0, 1], (2.0,)), tw.BFGS(c2=0.5)

    def solve(start):
        alone = problem.minimize([start, 1], method)
        batch = tw.minimize_many(problem, [[start, 1]], method=method)
        return alone.x.tolist(), alone.nfev, batch.x.tolist(), problem.hessian([start, 0]).tolist()

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(solve, T)) == list(map(solve, T))


def new_structure(length):
    """Solve a batch whose function nobody has compiled."""

    def fun(x):
        return np.sum(np.cosh(x[0] - np.arange(length) / length)) + (x[1] - 1) ** 2

    return bool(tw.minimize_many(fun, np.c_[LONG, LONG][::50]).success.all())


@pytest.mark.usefixtures("restless")
def test_threads_meet_the_same_new_function_at_once():
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(new_structure, np.repeat([11, 12, 13], 4).tolist()))


def in_processes(method, work, items):
    pool = multiprocessing.get_context(method).Pool(2)
    try:
        return pool.map_async(work, items).get(timeout=240)
    finally:
        pool.terminate()


can_fork = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux forks safely.")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@can_fork
def test_forked_children_work_without_the_parents_threads(expected):
    assert_all_equal(in_processes("fork", call, CASES), expected)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.usefixtures("expected")
@can_fork
def test_a_fork_while_another_thread_compiles_leaves_no_lock_held():
    done, children = threading.Event(), []

    def keep_compiling():
        length = 100
        while not done.is_set():
            new_structure(length := length + 1)

    thread = threading.Thread(target=keep_compiling)
    thread.start()
    try:
        for length in range(20, 32):
            child = multiprocessing.get_context("fork").Process(target=new_structure, args=[length])
            child.start()
            children.append(child)
            child.join(20)
            assert child.exitcode == 0
    finally:
        done.set()
        thread.join()
        for child in children:
            child.kill()


def test_fresh_processes_get_the_same_answers(expected):
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        assert_all_equal(list(pool.map(call, CASES, chunksize=18)), expected)


def test_joblib_sends_closures_and_mapped_arrays_and_brings_results_back():
    y = data(np.linspace(1, 2, 5000)[:, None])  # So large that joblib maps it from a file.
    calls = [
        joblib.delayed(tw.fit_many)(lambda t, a, k: a * np.exp(-k * t), T, y, [1, 1]),
        joblib.delayed(tw.fit)("a*exp(-k*x)", T, y[-1], [1, 1]),
        joblib.delayed(tw.minimize)(lambda x: (x[0] - 2) ** 2, [0], method=tw.BFGS()),
    ]
    batch, single, result = joblib.Parallel(2)(calls)
    np.testing.assert_allclose(batch.x[-1], single.x)
    assert pickle.loads(pickle.dumps(result)).x == pytest.approx([2])
