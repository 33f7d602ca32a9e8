"""What surrounds any search: callbacks, history, limits and Ctrl-C."""

import io
import sys
import time

import numpy as np
import pytest

import talweg as tw
from talweg.lab.functions import bowl, rosenbrock
from talweg.methods import history as recording
from talweg.problem.evaluator import Evaluator
from talweg.solve.assessment import assess
from talweg.solve.inputs import read_function
from talweg.solve.settings import read_settings
from talweg.solve.solving import Solve
from tests.support.interrupts import ctrl_c_after

ENDLESS = {"method": tw.RMSprop(lr=0.01), "options": {"gtol": 0, "maxiter": np.inf}}


def test_a_callback_gets_its_own_copy_in_the_users_structure_and_sign():
    seen = []

    def callback(intermediate_result):
        seen.append((intermediate_result.x["w"].copy(), intermediate_result.fun))
        intermediate_result.x["w"][:] = np.nan

    def hill(p):
        return 3 - bowl(p["w"])

    result = tw.maximize(hill, {"w": [5, 5]}, callback=callback, options={"record": True})
    assert result.success and len(seen) == result.nit
    assert [fun for _, fun in seen] == pytest.approx([hill({"w": w}) for w, _ in seen])
    assert result.history.fun[0] == -147 and result.history.fun[-1] == result.fun


def stop_by_raising(xk):
    raise StopIteration


@pytest.mark.parametrize("callback", [stop_by_raising, lambda xk, state: state.nit == 1])
def test_a_callback_can_stop_the_solve(callback):
    result = tw.minimize(rosenbrock.fun, [-1.2, 1], callback=callback)
    assert (result.nit, result.verdict, result.status) == (1, "interrupted", 99)


def test_what_a_plain_callback_returns_is_ignored():
    assert tw.minimize(rosenbrock.fun, [-1.2, 1], callback=lambda xk: True).success


@pytest.mark.parametrize("trace", [True, False])
def test_history_has_a_row_for_each_step(trace):
    options = {"record": True, "trace": trace, "lr": 0.1}
    result = tw.minimize(bowl.fun, [5, 5], method="gd", options=options)
    history = result.history
    assert list(history.nit) == list(range(result.nit + 1)) and not history.thinned
    assert history.gradient_norm == pytest.approx(np.hypot(*(history.x * [2, 10]).T), abs=1e-5)
    assert (np.diff(history.nfev) > 0).all() and 1 <= history.nfev[0] < 9
    assert history.nfev[-1] == result.nfev
    assert (np.diff(history.seconds) >= 0).all() and 0 < history.seconds[0] < 30


@pytest.mark.parametrize("steps", [7, 8, 9, 16, 17, 100])
def test_a_long_history_is_thinned_evenly_and_keeps_both_ends(monkeypatch, steps):
    def solve():
        return tw.minimize(bowl.fun, [5, 5], method="adam", options={"maxiter": steps, "record": 1})

    full = solve().history
    monkeypatch.setattr(recording, "MAX_ROWS", 8)
    thin = solve().history
    assert list(thin.nit) == [*range(0, steps, thin.stride), steps] and len(thin) <= 9
    assert np.array_equal(thin.x, full.x[thin.nit])
    assert thin.thinned == (steps > 7) == ("thinned" in repr(thin))


def test_a_wide_history_is_bounded():
    options = {"maxiter": 50, "record": True}
    history = tw.minimize(lambda x: x @ x, np.ones(500_000), method="adam", options=options).history
    assert history.thinned and history.x.nbytes < 70e6 and history.nit[-1] == 50


def test_the_runs_of_one_solve_add_up():
    def strategy(solve, x):
        run = solve.search(tw.Adam(0.1), x, read_settings(None, None, {"maxiter": 4}).tolerances)
        solve.jump(run, np.ones(2), 6.0)
        run = solve.search(tw.Momentum(), run.x, solve.settings.tolerances)
        return run, assess(solve, run, x, run.stop, may_move=False)

    function, x = read_function(bowl.fun, [5, 5])
    settings = read_settings(None, None, {"maxiter": 9, "record": True})
    result = Solve(Evaluator(function, x, None), settings, None).carry_out(strategy, x)
    assert result.nit == 9 and list(result.history.nit) == list(range(10))
    assert list(result.history.x[5]) == [1, 1]


@pytest.mark.parametrize("name", ["xtol", "ftol"])
def test_a_short_step_or_a_small_change_stops_a_search(name):
    options = {"lr": 0.01, name: 1e-3, "record": True}
    history = tw.minimize(bowl.fun, [5, 5], method="gd", options=options).history
    steps, changes = np.linalg.norm(np.diff(history.x, axis=0), axis=1), -np.diff(history.fun)
    before, last = (steps if name == "xtol" else changes)[-2:]
    assert before >= 1e-3 > last


def test_maxtime_ends_a_native_search():
    options = ENDLESS["options"] | {"maxtime": 0.05}
    result = tw.minimize(bowl.fun, [5, 5], method=ENDLESS["method"], options=options)
    assert result.verdict == "budget" and result.fun == pytest.approx(bowl(result.x))


def test_ctrl_c_comes_out_with_the_result_so_far():
    problem = tw.Problem(bowl.fun, [5, 5])
    problem.minimize(method=ENDLESS["method"], options={"maxiter": 1})
    with ctrl_c_after(0.2) as caught:
        problem.minimize(**ENDLESS)
    result = caught.value.result
    assert result.verdict == "interrupted" and result.nit > 0
    assert result.fun == pytest.approx(bowl(result.x))


@pytest.mark.parametrize("method", [None, "adam", "nelder-mead"])
@pytest.mark.parametrize("trace", [None, False])
@pytest.mark.parametrize("x0", [-1.0, 0.0])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_undefined_start_is_an_error(method, trace, x0):
    with pytest.raises(tw.DomainError, match=r"is (nan|-inf) at the starting point"):
        tw.minimize(lambda x: np.log(x[0]), [x0], method=method, options={"trace": trace})


def test_a_terminal_sees_the_progress_of_a_long_run(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    terminal = Terminal()
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr("talweg.progress.DELAY", 0.01)
    monkeypatch.setenv("TERM", "xterm")
    options = {"maxiter": 20, "trace": False}
    tw.minimize(lambda x: time.sleep(1e-3) or bowl(x), [5, 5], method="adam", options=options)
    assert "adam: step" in terminal.getvalue()


def test_a_continuation_keeps_the_tolerances_and_takes_new_options():
    first = tw.minimize(bowl.fun, [5, 5], method=tw.Adam(0.7), tol=1e-3, options={"maxiter": 5})
    rest = tw.minimize(bowl.fun, first, method="adam", options={"eps": 1e-9})
    assert rest.settings.method == tw.Adam(0.7, eps=1e-9)
    assert rest.settings.tolerances.gtol == 1e-3 and rest.nit > 5
    assert tw.minimize(bowl.fun, first, method="bfgs").method == "bfgs"
