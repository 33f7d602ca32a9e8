"""What a function reads may change after it was traced: between solves, or in a callback."""

import abc
import argparse
import dataclasses
import functools
import pickle
import types
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd
import pytest
from scipy import interpolate, sparse
from sklearn.linear_model import LinearRegression

import talweg as tw
from talweg.trace.snapshot import Snapshot

LEVEL = 1.0


class Pair(NamedTuple):
    y: np.ndarray
    shift: float


class Base(abc.ABC):
    offset = 0.0

    @abc.abstractmethod
    def target(self): ...

    def loss(self, x):
        return np.mean((x[0] - self.target()) ** 2) + (x[1] - self.target().mean()) ** 2


@dataclasses.dataclass(slots=True)
class Slotted:
    y: np.ndarray


def by_halves(read):
    """Return a function that reads its data once as they are, and once through their mean."""
    return lambda x: np.mean((x[0] - read()) ** 2) + (x[1] - read().mean()) ** 2


def in_place():
    y = np.arange(100.0)
    return by_halves(lambda: y), lambda: np.add(y, 100, out=y)


def large_view():
    y = np.tile(np.arange(100.0), 1000)
    view = y[::-1]
    return by_halves(lambda: view), lambda: np.add(y, 100, out=y)


def closure():
    y = np.arange(100.0)

    def change():
        nonlocal y
        y = y + 100

    return by_halves(lambda: y), change


def global_number():
    def change(level=101.0):
        global LEVEL
        LEVEL = level

    change(1.0)
    return by_halves(lambda: np.arange(100.0) - 1 + LEVEL), change


def module():
    settings = types.ModuleType("settings")
    settings.y = np.arange(100.0)
    return by_halves(lambda: settings.y), lambda: setattr(settings, "y", settings.y + 100)


def class_attribute():
    class Model(Base):
        def target(self):
            return np.arange(100.0) + self.offset

        def loss(self, x):
            return super().loss(x)

    return Model().loss, lambda: setattr(Model, "offset", 100.0)


def nested():
    state = {"parts": [Pair(np.arange(100.0), 0.0), Slotted(np.zeros(100))]}
    read = functools.partial(lambda s: s["parts"][0].y + s["parts"][1].y, state)
    return by_halves(read), lambda: setattr(state["parts"][1], "y", np.full(100, 100.0))


def frame():
    table = pd.DataFrame({"y": np.arange(100.0)})

    def change():
        table.loc[:, "y"] += 100

    return by_halves(lambda: table["y"].to_numpy()), change


def matrix_and_spline():
    A, curve = sparse.eye_array(100, format="csr"), interpolate.CubicSpline([0, 99], [0.0, 99.0])

    def change():
        A.data *= 2
        curve.c[-1] += 25.25

    return by_halves(lambda: A @ curve(np.arange(100.0))), change


CHANGES = [
    in_place, large_view, closure, global_number, module, class_attribute, nested, frame,
    matrix_and_spline,
]  # fmt: skip
OLD, NEW = [49.5, 49.5], [149.5, 149.5]


@pytest.mark.parametrize("make", CHANGES)
def test_a_problem_answers_for_the_data_that_it_was_given(make):
    fun, change = make()
    # The branch makes it trace again after the change.
    problem = tw.Problem(lambda x: fun(x) if x[0] > 0 else fun(x) + x[0] ** 2, [-1.0, 0.0])
    change()
    for _ in range(3):
        result = problem.minimize()
        assert result.success and result.derivatives == "exact"
        np.testing.assert_allclose(result.x, OLD)
    np.testing.assert_allclose(tw.minimize(fun, [0.0, 0.0]).x, NEW)


@pytest.mark.parametrize("is_black_box", [False, True])
def test_objective_and_constraints_read_the_same_data(is_black_box):
    y, calls = np.arange(100.0), []

    def margin(x):
        if is_black_box:
            calls.append(x)
        return x[1] - y.mean()

    problem = tw.Problem(
        lambda x: np.mean((x[0] - y) ** 2) + x[1],
        [0.0, 0.0],
        constraints={"type": "ineq", "fun": margin},
    )
    y += 100
    np.testing.assert_allclose(problem.minimize().x, NEW if is_black_box else OLD, rtol=1e-6)


@pytest.mark.parametrize("make", CHANGES)
@pytest.mark.parametrize("entry_point", ["minimize", "Problem", "black box"])
def test_a_change_in_a_callback_is_seen(make, entry_point):
    (fun, change), steps = make(), []

    def callback(x):
        steps.append(x)
        if len(steps) == 1:
            change()

    if entry_point == "Problem":
        result = tw.Problem(fun, [0.0, 0.0]).minimize(callback=callback)
    else:
        options = {"trace": entry_point == "minimize"}
        result = tw.minimize(fun, [0.0, 0.0], callback=callback, options=options)
    assert result.success and result.fun == pytest.approx(fun(result.x))
    np.testing.assert_allclose(result.x, NEW, rtol=1e-6)


@pytest.mark.parametrize("method", [None, "bfgs", "l-bfgs", "newton", "nelder-mead", "cg"])
@pytest.mark.parametrize("trace", [True, False])
@pytest.mark.parametrize("step", [1, 4])
def test_no_method_ends_on_a_stale_value(method, trace, step):
    state, steps = {"penalty": 0.0}, []

    def fun(x):
        return np.sum(np.cosh(x - [1, 2])) + (x[0] * x[1] - 2) ** 2 + state["penalty"] * (1 + x @ x)

    def callback(x):
        steps.append(x)
        state["penalty"] = 5.0 * (len(steps) >= step)

    result = tw.minimize(fun, [3, -1], method=method, callback=callback, options={"trace": trace})
    assert state["penalty"] and result.success and result.fun == pytest.approx(fun(result.x))
    np.testing.assert_allclose(result.x, tw.minimize(fun, [0, 0]).x, atol=1e-3)


def test_tracing_does_not_change_a_run_whose_callback_moves_on():
    t, ends = np.linspace(0, 1, 50), []
    for trace in (True, False):
        at = {"i": 0}
        result = tw.minimize(
            lambda p, at: (p[0] + p[1] * t[at["i"]] - 1 - 2 * t[at["i"]]) ** 2,
            [0.0, 0.0],
            args=(at,),
            method="adam",
            callback=lambda p, at=at: at.update(i=(at["i"] + 7) % 50),
            options={"trace": trace, "lr": 0.05, "maxiter": 100},
        )
        ends.append(result.x)
    np.testing.assert_allclose(*ends, atol=1e-4)


def test_a_callback_may_change_a_constraint():
    limit = [1.0]
    result = tw.minimize(
        lambda x: np.sum(np.cosh(x - 5)),
        [0.0, -3.0],
        constraints={"type": "ineq", "fun": lambda x: limit[0] - x @ x},
        callback=lambda x: limit.__setitem__(0, 8.0),
    )
    assert result.success
    np.testing.assert_allclose(result.x, [2, 2])


def test_a_callback_that_keeps_a_history_costs_no_call():
    class Model:
        def __init__(self):
            self.calls, self.history = 0, []

        def loss(self, x):
            self.calls += 1
            return np.sum(np.cosh(x - 1))

        def note(self, x):
            self.history.append(x)

    plain, watched = Model(), Model()
    tw.minimize(plain.loss, [0.0, 3.0])
    tw.minimize(watched.loss, [0.0, 3.0], callback=watched.note)
    assert watched.history and watched.calls == plain.calls


def test_a_snapshot_copies_only_what_is_read_and_keeps_to_its_budget():
    owner = types.SimpleNamespace(used=np.ones(1000), unused=np.ones(1000))
    whole = Snapshot((lambda: owner.used, owner))
    assert whole.is_whole and whole.copy[0]() is not owner.used
    assert whole.copy[1].unused is owner.unused
    partial = Snapshot(lambda: owner.used, budget=100)
    assert not partial.is_whole and partial.copy() is owner.used


def test_a_result_of_a_problem_can_be_pickled():
    result = tw.Problem(in_place()[0], [0.0, 0.0]).minimize()
    np.testing.assert_allclose(pickle.loads(pickle.dumps(result)).x, OLD)


T = np.linspace(0, 1, 20)


def scaled_line(t, a):
    return a * t * LEVEL


@pytest.mark.parametrize("make", CHANGES)
@pytest.mark.parametrize("trace", [True, False])
def test_a_fit_keeps_what_its_model_read(make, trace):
    fun, change = make()
    fit = tw.fit(lambda t, a: a * t * fun([0, 0]), T, 2 * T, [1e-4], options={"trace": trace})
    change()
    np.testing.assert_allclose(fit.predict([1.0, 3.0]), [2, 6])
    np.testing.assert_allclose(fit.band([1.0]), [[2], [2]])
    np.testing.assert_allclose(fit.residuals, 0, atol=1e-9)


def test_fits_in_a_loop_each_keep_their_own_variable():
    fits = [tw.fit(lambda t, a: a * t + level, T, T + level, [3.0]) for level in range(3)]  # noqa: B023
    np.testing.assert_allclose([fit.predict()[0] for fit in fits], [0, 1, 2])


def test_a_fit_without_a_copy_says_that_its_model_has_changed():
    change = global_number()[1]
    stored = pickle.dumps(tw.fit(scaled_line, T, 2 * T, [1.0]))
    assert pickle.loads(stored).predict(1.0) == pytest.approx(2)
    change()
    with pytest.raises(ValueError, match="something that the model reads"):
        pickle.loads(stored).predict(1.0)

    templates = np.ones((100_000, 20))
    fit = tw.fit(lambda t, a: a * t * templates[7], T, 2 * T, [1.0])
    assert fit.predict()[-1] == pytest.approx(2)
    templates *= 3
    with pytest.raises(ValueError, match="something that the model reads"):
        fit.predict()


class Key:
    pass


class Interface(Protocol):
    def read(self): ...


def by_protocol(y):
    class Reader(Interface):
        def read(self):
            return y

    return Reader().read


def by_key(y):
    key = Key()
    table, chosen = {key: y, Key: 0.0}, {key}
    return lambda: table.get(key, 0 * y) * (key in chosen) + table[type(key)]


def by_estimator(y):
    estimator = LinearRegression()
    estimator.coef_ = y
    return lambda: estimator.coef_


def by_objects(y):
    class Local:
        data = y

    objects = np.array([Local()])
    return lambda: objects[0].data


UNUSUAL = [
    by_protocol,
    by_key,
    by_estimator,
    by_objects,
    lambda y: lambda space=argparse.Namespace(y=y): space.y,  # noqa: B008
    lambda y: lambda view=types.MappingProxyType({"y": y}): view["y"],
    lambda y: np.errstate(all="ignore")(lambda: y),
    lambda y: functools.partial({"y": y}.get, "y"),
]


@pytest.mark.parametrize("reader", UNUSUAL)
def test_what_cannot_be_copied_gives_no_mixed_answer(reader):
    y = np.arange(100.0)
    fun = by_halves(reader(y))
    problem = tw.Problem(fun, [0.0, 0.0])
    fit = tw.fit(lambda t, a: a * t * fun([0, 0]), T, 2 * T, [1e-4])
    assert fit.predict(1.0) == pytest.approx(2)
    y += 100
    ends = [problem.minimize().x for _ in range(3)]
    assert np.allclose(ends, OLD) or np.allclose(ends, NEW)
    try:
        assert fit.predict(1.0) == pytest.approx(2)
    except ValueError as error:
        assert "something that the model reads" in str(error)
    y[:] = np.arange(100.0)
    result = tw.minimize(fun, [0.0, 0.0], callback=lambda x: np.add(np.arange(100), 100.0, out=y))
    np.testing.assert_allclose(result.x, NEW, rtol=1e-6)


def test_a_rewritten_assert_is_no_way_into_the_test_runner():
    def checked(x):
        assert len(x) == 2
        return x @ x

    snapshot = Snapshot(checked, packages=None)
    assert snapshot.is_whole and snapshot.copy(np.ones(2)) == 2
    with pytest.raises(AssertionError):
        snapshot.copy(np.ones(3))
