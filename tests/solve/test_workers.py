"""The option `workers` changes when the function is called, and nothing else."""

import math
import multiprocessing
import os
import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import talweg as tw
from talweg.cluster.workers import opened
from talweg.problem.blackbox.jobs import Job

UNTRACED = {"trace": False}


def rosenbrock(x):
    return float(np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2))


def noisy(x):
    return 1 + np.sum((x - 1) ** 2) + 1e-6 * math.sin(1e9 * float(x @ np.cos(np.arange(len(x)))))


def residuals(x):
    return np.concatenate([10 * (x[1:] - x[:-1] ** 2), 1 - x])


class Counted:
    """A function and a map, which count the calls and the rounds that eight workers would take."""

    def __init__(self, fun):
        self._fun, self.calls, self.mapped, self._rounds = fun, 0, 0, 0

    def fun(self, x):
        self.calls += 1
        return self._fun(x)

    def map(self, fun, points):
        self.mapped += len(points)
        self._rounds += math.ceil(len(points) / 8)
        return [fun(x) for x in points[::-1]][::-1]

    @property
    def rounds(self):
        return self._rounds + self.calls - self.mapped


def compare(fun, x0, solve=tw.minimize, options=UNTRACED, **arguments):
    """Check that workers change nothing and waste next to no call, and return their counts."""
    alone, shared = Counted(fun), Counted(fun)
    expected = solve(alone.fun, x0, options=options, **arguments)
    result = solve(shared.fun, x0, options=options | {"workers": shared.map}, **arguments)
    np.testing.assert_array_equal(result.x, expected.x)
    assert (result.nfev, result.message) == (expected.nfev, expected.message)
    assert 0 <= shared.calls - alone.calls <= len(x0)  # A sign of noise drops one stencil.
    return shared


@pytest.mark.parametrize("method", [None, "newton", "nes", "nelder-mead"])
@pytest.mark.parametrize("bounds", [None, [(-2, 0.7), (0.3, 0.3), (None, 1), (0, None)]])
@pytest.mark.parametrize("fun", [rosenbrock, noisy])
def test_results_do_not_depend_on_workers(fun, bounds, method):
    assert compare(fun, np.zeros(4), method=method, bounds=bounds).mapped


def test_eight_workers_take_a_quarter_of_the_rounds():
    counts = compare(rosenbrock, np.zeros(16))
    assert counts.calls >= 4 * counts.rounds


def test_many_variables():
    counts = compare(lambda x: np.sum(np.cosh(x - 1)), np.zeros(150), bounds=(0, [0.5, 2] * 75))
    assert counts.mapped > counts.calls / 2


def test_random_function():
    random = np.random.default_rng(0)
    counts = Counted(lambda x: np.sum((x - 1) ** 2) + 1e-6 * random.normal())
    result = tw.minimize(counts.fun, np.zeros(2), options=UNTRACED | {"workers": counts.map})
    assert result.nfev == counts.calls


def test_a_broken_map_is_no_failure_of_a_probe():
    def broken(fun, points):
        raise OSError("the queue is closed")

    with pytest.raises(OSError, match="queue"):
        tw.diagnose(rosenbrock, np.ones(3), options=UNTRACED | {"workers": broken})


def test_value_with_gradient():
    compare(lambda x: (np.sum(np.cosh(x - 1)), np.sinh(x - 1)), np.zeros(3), jac=True)


def test_constraints():
    compare(rosenbrock, np.zeros(3), constraints={"type": "ineq", "fun": lambda x: 1 - x @ x})


@pytest.mark.parametrize("fun", [rosenbrock, noisy])
def test_no_call_is_started_beyond_maxfev(fun):
    for maxfev in range(1, 200):
        assert compare(fun, np.zeros(4), options=UNTRACED | {"maxfev": maxfev}).calls <= maxfev


@pytest.mark.parametrize("is_sparse", [False, True])
def test_least_squares(is_sparse):
    n = 40
    pattern = np.vstack([np.eye(n - 1, n) + np.eye(n - 1, n, 1), np.eye(n)]) if is_sparse else None
    counts = compare(residuals, np.full(n, 0.5), tw.least_squares, jac_sparsity=pattern)
    assert counts.mapped > counts.calls / 2


def test_function_may_overwrite_its_argument_and_reuse_its_result():
    out = np.empty(7)

    def careless(x):
        out[:], x[:] = residuals(x), np.nan
        return out

    compare(careless, np.zeros(4), tw.least_squares)


def test_domain_errors_and_failures_at_probes():
    def failing(x):
        if x[0] > 1 + 1e-4:
            raise KeyError("beyond the table")
        return rosenbrock(x)

    compare(lambda x: math.sqrt(x[0]) + x[0] + (x[1] - 1) ** 2, [1.0, 0.0])
    compare(failing, [1.0, 1.0], tw.diagnose)


def test_multistart():
    def search(workers):
        fun = lambda x: np.sum(x**2 - np.cos(6 * x))  # noqa: E731
        return tw.multistart(fun, [(-2, 2)] * 2, 8, hops=8, options=UNTRACED, workers=workers)

    expected, counts = search(None), Counted(None)
    for result in (search(counts.map), search(2)):
        np.testing.assert_array_equal(result.x, expected.x)
        assert (result.nfev, result.message) == (expected.nfev, expected.message)
    assert counts.mapped >= 16


def test_threads_and_structured_points():
    def fun(p):
        return (p["a"] - 1) ** 2 + np.sum((p["b"] - 2) ** 2)

    x0 = {"a": 0.0, "b": np.zeros((2, 2))}
    with ThreadPoolExecutor(4) as pool:
        result = tw.minimize(fun, x0, options=UNTRACED | {"workers": pool.map})
    assert result.nfev == tw.minimize(fun, x0, options=UNTRACED).nfev
    assert pickle.loads(pickle.dumps(result)).success


def test_processes_take_a_closure_and_end_with_the_solve(tmp_path):
    def fun(x):
        (tmp_path / str(os.getpid())).touch()
        return rosenbrock(x)

    before = set(multiprocessing.active_children())
    result = tw.minimize(fun, np.zeros(3), options=UNTRACED | {"workers": 2})
    assert result.nfev == tw.minimize(rosenbrock, np.zeros(3), options=UNTRACED).nfev
    assert len(list(tmp_path.iterdir())) > 1
    assert set(multiprocessing.active_children()) <= before


class Crash(Exception):
    def __init__(self, code, log):
        super().__init__(f"exit code {code}")
        self.log = log


def test_an_error_in_a_process_keeps_its_class():
    def fun(x):
        if x[1] != 0:
            raise Crash(3, "log")
        return rosenbrock(x)

    with pytest.raises(Crash, match="exit code 3") as caught:
        tw.minimize(fun, np.zeros(3), options=UNTRACED | {"workers": 2})
    assert caught.value.log == "log"


def test_processes_do_not_repeat_random_draws():
    random = np.random.default_rng(0)
    with opened(2) as workers:
        job = Job(lambda _: time.sleep(0.05) or random.random())
        draws = [*workers(job, range(8)), *workers(job, range(8))]
    assert len(set(draws)) == 16


def test_interrupt_keeps_the_result():
    def interrupted(fun, points):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as caught:
        tw.minimize(rosenbrock, np.zeros(3), options=UNTRACED | {"workers": interrupted})
    assert caught.value.result.verdict == "interrupted"


@pytest.mark.parametrize("workers", [0, -2, 1.5, "all", True, lambda fun, points: []])
def test_bad_workers(workers):
    with pytest.raises(ValueError, match="workers"):
        tw.minimize(rosenbrock, np.zeros(3), options=UNTRACED | {"workers": workers})
