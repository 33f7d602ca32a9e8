"""First-order methods run exactly as published."""

import numpy as np
import pytest

import talweg as tw
from talweg.lab.functions import ackley, bowl, rosenbrock, well
from talweg.methods.first_order.stability import refused_point, safe_rate
from talweg.methods.first_order.update import CARRIED, OWN, plan_move
from talweg.methods.search import Stop
from talweg.native.kernel import kernel

REFERENCE = {"gtol": 1e-6, "norm": 2}
RACERS = [("gd", 0.01), ("momentum", 0.01), ("nesterov", 0.01), ("adam", 0.7), ("adam", 0.01)]


@pytest.mark.parametrize(
    ("fun", "x0", "counts"),
    [
        (bowl.fun, [5, 5], [798, 317, 228, 280, 2436]),
        (rosenbrock.using(b=1).fun, [3, -4], [3759, 296, 312, 333, 6590]),
        (well.fun, [1, 1], [17452, 2008, 1867, 254, 297]),
    ],
    ids=["bowl", "rosenbrock", "well"],
)
def test_reference_counts(fun, x0, counts):
    results = [tw.minimize(fun, x0, method=m, options={"lr": lr, **REFERENCE}) for m, lr in RACERS]
    assert [result.nit for result in results] == counts
    assert all(result.success for result in results)


@pytest.mark.parametrize("name", ["gd", "momentum", "nesterov"])
def test_ackley_holds_a_descent_in_its_nearest_dip(name):
    result = tw.minimize(ackley.fun, [-5, -5], method=name, options={"lr": 0.01})
    assert result.x == pytest.approx([-4.98618] * 2, abs=1e-5)


def momentum(g, s):
    s.v = 0.8 * s.v + g
    return s.v


def averaged(g, s):
    s.v = 0.8 * s.v + 0.2 * g
    return s.v


def nesterov(g, s):
    return g + 0.8 * momentum(g, s)


def adagrad(g, s):
    s.v += g**2
    return g / (np.sqrt(s.v) + 1e-10)


def rmsprop(g, s):
    s.v = 0.9 * s.v + 0.1 * g**2
    return g / (np.sqrt(s.v) + 1e-8)


def adadelta(g, s):
    s.v = 0.9 * s.v + 0.1 * g**2
    d = np.sqrt(s.m + 1e-6) / np.sqrt(s.v + 1e-6) * g
    s.m = 0.9 * s.m + 0.1 * d**2
    return d


def adam(g, s, square=np.square):
    s.m = 0.9 * s.m + 0.1 * g
    s.v = 0.999 * s.v + 0.001 * square(g)
    return s.m / (1 - 0.9**s.k) / (np.sqrt(s.v / (1 - 0.999**s.k)) + 1e-8)


TEXTBOOK = [
    (tw.GradientDescent(lr=0.01), lambda g, s: g),
    (tw.GradientDescent(lr=0.01, weight_decay=0.3), lambda g, s: g + 0.3 * s.x),
    (tw.Momentum(0.01, 0.8), momentum),
    (tw.Momentum(0.01, 0.8, averaged=True), averaged),
    (tw.Nesterov(0.01, 0.8), nesterov),
    (tw.Adagrad(0.01), adagrad),
    (tw.RMSprop(0.01), rmsprop),
    (tw.AdaDelta(0.01), adadelta),
    (tw.Adam(0.01), adam),
    (tw.Adam(0.01, scalar=True), lambda g, s: adam(g, s, lambda g: g @ g)),
    (tw.Adam(0.01, weight_decay=0.3), lambda g, s: adam(g + 0.3 * s.x, s)),
    (tw.AdamW(0.01, weight_decay=0.3), lambda g, s: adam(g, s) + 0.3 * s.x),
    (tw.GradientDescent(lr=0.01, schedule="inverse"), lambda g, s: g / s.k),
    (
        tw.Adam(0.01, schedule="exponential", gamma=0.9),
        lambda g, s: adam(g, s) * 0.9 ** (s.k - 1),
    ),
    (
        tw.Momentum(0.01, 0.8, schedule="step", gamma=0.5, period=7),
        lambda g, s: momentum(g, s) * 0.5 ** ((s.k - 1) // 7),
    ),
    (
        tw.RMSprop(0.01, schedule="cosine", period=80),
        lambda g, s: rmsprop(g, s) * (1 + np.cos(np.pi * (s.k - 1) / 80)) / 2,
    ),
]


@pytest.mark.parametrize(("method", "rule"), TEXTBOOK, ids=[repr(row[0]) for row in TEXTBOOK])
def test_iterates_are_those_of_the_textbook_and_of_a_users_rule(method, rule):
    problem = tw.Problem(rosenbrock.using(b=1, n=19).fun, np.linspace(-1, 2, 19))
    state = type("State", (), {"x": problem.start, "m": np.zeros(19), "v": np.zeros(19)})
    for state.k in range(1, 61):
        state.x = state.x - 0.01 * rule(problem.gradient(state.x), state)
    for ours in (method, tw.UpdateRule(rule, lr=0.01)):
        result = problem.minimize(method=ours, options={"maxiter": 60})
        assert result.x == pytest.approx(state.x, abs=1e-11)


def test_a_rule_works_in_single_precision_and_in_place():
    update = tw.Adam.update

    @kernel
    def five_steps(x, g, moments, carry, options):
        for k in range(5):
            update(plan_move(x, g, x, options[0], options, k), moments, carry, options[OWN:])

    x, g = np.ones(3, np.float32), np.array([1, -2, 3], np.float32)
    five_steps(x, g, np.zeros((2, 3), np.float32), np.zeros(CARRIED), tw.Adam(0.1).packed)
    assert x == pytest.approx([0.5, 1.5, 0.5], abs=1e-5)


@pytest.mark.parametrize(
    ("method", "limit"),
    [
        (tw.GradientDescent(lr=0.21), 0.2),
        (tw.GradientDescent(L=4), 0.2),
        (tw.Momentum(lr=0.39), 0.38),
        (tw.Momentum(lr=3.9, averaged=True), 3.8),
        (tw.Nesterov(lr=0.14), 0.38 / 2.8),
    ],
    ids=repr,
)
def test_divergence_stops_early_and_knows_the_safe_rate(method, limit):
    problem = tw.Problem(bowl.fun, [5, 5])
    result = problem.minimize(method=method)
    assert result.verdict == "diverged" and result.nit < 200
    assert result.fun == pytest.approx(bowl(result.x))
    assert safe_rate(problem._take().objective, result.run) == pytest.approx((limit, 10))
    just_safe = {"lr": 0.99 * limit} if method.lr else {"L": 5.05}
    assert problem.minimize(method=method, options=just_safe).success


def test_a_leap_from_beside_the_minimum_is_no_divergence():
    assert tw.minimize(bowl.fun, [1e-6, 1e-6], method=tw.Adam(lr=0.7)).success


def test_an_overshoot_towards_a_distant_minimum_is_no_divergence():
    result = tw.minimize(lambda x: 5 * x[0] ** 2 - 1e5 * x[0], [0], method=tw.Momentum(lr=0.37))
    assert result.x == pytest.approx([1e4])


def test_a_step_out_of_the_domain_ends_at_the_last_good_point():
    result = tw.minimize(lambda x: x[0] - np.log(x[0]), [4], method=tw.GradientDescent(lr=8))
    assert result.verdict == "undefined" and result.x == [4]
    assert refused_point(result.run) == pytest.approx([-2])


def test_nothing_goes_subnormal():
    result = tw.minimize(bowl.fun, [5, 5], method=tw.Momentum(0.01), options={"gtol": 0})
    assert result.run.stop == Stop.GRADIENT and not result.x.any()


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda g, state: None, "must return a direction"),
        (lambda g, state: setattr(state, "speed", g) or g, "state.speed would be lost"),
    ],
)
def test_a_faulty_rule_is_named(rule, message):
    with pytest.raises(ValueError, match=message):
        tw.minimize(bowl.fun, [5, 5], method=tw.UpdateRule(rule))


def test_a_rule_may_have_no_moments_or_many():
    for names in ((), ("a", "b", "c")):
        method = tw.UpdateRule(lambda g, state: g, lr=0.1, moments=names)
        assert tw.minimize(bowl.fun, [5, 5], method=method, options=REFERENCE).nit == 73


@pytest.mark.parametrize("method", [tw.Adam(0.1, schedule="inverse"), tw.Adam(0.1, scalar=True)])
def test_threads_take_the_same_steps(monkeypatch, method):
    def solve():
        x0, options = np.linspace(1, 2, 50_003), {"maxiter": 20}
        return tw.minimize(lambda x: np.sum(x**4), x0, method=method, options=options).x

    shared = solve()
    monkeypatch.setattr("talweg.methods.run.WIDE", np.inf)
    assert np.array_equal(shared, solve())
