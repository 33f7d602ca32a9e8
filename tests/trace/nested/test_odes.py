"""`solve_ivp` and `odeint` within a function, against tight SciPy and closed forms."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import odeint, quad, solve_ivp
from scipy.interpolate import CubicSpline, interp1d
from scipy.linalg import expm
from scipy.optimize import brentq

import talweg as tw
from tests.support.nested import assert_close, cases, check, differences

CASES, case = cases()
X0 = [0.3, 0.6, 1.2]
T = np.linspace(0, 4, 9)
TIGHT = {"rtol": 1e-12, "atol": 1e-14}
DOP = {"method": "DOP853", **TIGHT}
KNOTS = np.linspace(0, 4, 7)
INPUT = np.cos(2 * KNOTS)
LINEAR, SPLINE = interp1d(KNOTS, INPUT, fill_value="extrapolate"), CubicSpline(KNOTS, INPUT)


def pendulum(t, y, p):
    return y[1], -p[0] * y[1] - p[2] * math.sin(y[0]) + p[1] * np.cos(t)


@case
def odeint_with_time_first(p):
    return odeint(pendulum, [p[1], 0], T, args=(p,), tfirst=True, **TIGHT)


@case
def scalar_state(p):
    y, report = odeint(lambda y, t: p[0] - p[1] * y**2, p[2], list(T), full_output=True, **TIGHT)
    assert report["message"] == "Integration successful."
    return y


@case
def moving_start_times_and_end(p):
    times = p[0] + p[2] * T
    return solve_ivp(pendulum, (p[0], times[-1]), [1, p[1]], t_eval=times, args=(p,), **DOP).y


@case
def backwards_in_time(p):
    return solve_ivp(pendulum, (4, 0), [1, 0], t_eval=T[::-1], args=(p,), max_step=0.3, **DOP).y


@case
def the_last_state(p):
    solution = solve_ivp(pendulum, (0, 3 * p[2]), [1, 0], args=(p,), **DOP)
    angle, _ = solution.y
    return solution.y[:, -1] + solution.y[1][-1] * angle[-1] + solution.t[-1] + solution.y.T[-1]


@case
def dense_output(p):
    curve = solve_ivp(pendulum, (0, 5), [1, 0], args=(p,), dense_output=True, **DOP).sol
    return curve(np.array([3, 1, 2, 1]))[0] + curve(p[2])[1] + quad(lambda t: curve(t)[0], 0, 1)[0]


class Chain:
    def __init__(self, rates):
        self.matrix = np.diag(-rates) + np.diag(rates[:-1], -1)

    def __call__(self, t, y):
        return self.matrix @ y


@case
def callable_object(p):
    return solve_ivp(Chain(p), (0, 4), [1, 0, 0], t_eval=T, vectorized=True, **DOP).y


@case
def measured_inputs(p):
    def rates(t, y):
        return [
            p[0] * np.interp(t, KNOTS, INPUT) - y[0],
            p[1] * LINEAR(t) + SPLINE(p[2] * t / 2) * y[0],
        ]

    return solve_ivp(rates, (0, 4), [0, 0], t_eval=T, max_step=0.05, **DOP).y


@case
def switch_at_a_fitted_time(p):
    def rates(t, y):
        if p[1] < t <= 1 + p[2]:
            return [1 - p[0] * y[0]]
        return [-p[0] * y[0] ** 2]

    return solve_ivp(rates, (0, 4), [1], t_eval=T, **DOP).y


@case
def switch_on_the_state(p):
    def rates(t, y):
        push = -p[2] if y[0] > p[0] else 1.0
        return [y[1], push - 0.1 * p[1] * y[1]]

    return solve_ivp(rates, (0, 4), [1, 0], t_eval=T, **DOP).y


@case
def periodic_dosing(p):
    def rates(t, y):
        return (t % (1.1 * p[2]) < p[1]) - p[0] * y

    return solve_ivp(rates, (0, 4), [0], t_eval=T, max_step=0.1, **DOP).y


@case
def piecewise_controls(p):
    return solve_ivp(lambda t, y: p[min(int(t), 2)] - y**2, (0, 4), [0], t_eval=T, **DOP).y


@case
def kinks(p):
    def rates(t, y):
        return [1 - p[0] * max(y[0] - p[1], 0), -abs(y[1]) * p[2] + np.sin(2 * t)]

    return solve_ivp(rates, (0, 4), [0, -0.3], t_eval=T, max_step=0.05, **DOP).y


@case
def draining_tank(p):
    def rates(t, h):
        return -p[2] * math.sqrt(h[0]) if h[0] > 0 else 0.0

    return solve_ivp(rates, (0, 4), [p[0] + p[1]], t_eval=T, **TIGHT).y


@case
def events_that_pass(p):
    def swings(t, y, p):
        return y[0] - 0.1 * p[1]

    solution = solve_ivp(
        pendulum, (0, 9), [1, 0], events=[swings, lambda t, y, p: y[0] - 9], args=(p,), **DOP
    )
    return solution.t_events[0] + solution.y_events[0][:, 1] + solution.t_events[1].size


@case
def bouncing_ball(p):
    def floor(t, y):
        return y[0]

    floor.terminal, floor.direction = True, -1
    t, y = 0, [p[2], 0]
    for _ in range(4):
        solution = solve_ivp(
            lambda t, y: [y[1], -1 - p[0] * y[1]], (t, t + 9), y, events=floor, **DOP
        )
        t, y = solution.t[-1], [0, -p[1] * solution.y[1, -1] * solution.status]
    return [t, y[1]]


@case
def doses(p):
    state, found = np.zeros(2), []
    for start in range(0, 24, 4):
        state[0] += p[2]
        path = odeint(lambda y, t: [-p[1] * y[0], y[0] - p[0] * y[1]], state, start + T, **TIGHT)
        found.extend(path[1:, 1])
        state = path[-1]
    return found


@case
def experiments(p):
    starts = {"low": 0.2, "high": 2.0}
    return [
        odeint(pendulum, [y0, 0], T, (p,), tfirst=True, **TIGHT)[:, 0] for y0 in starts.values()
    ]


@case
def stiff_kinetics(p):
    def rates(t, y):
        fast = 1e5 * (p[0] * y[0] * y[0] - y[1])
        return [-fast - p[1] * y[0], fast - p[2] * y[1]]

    return solve_ivp(rates, (0, 4), [1, 0], "Radau", T, rtol=1e-11, atol=1e-13).y


@case
def method_of_lines(p):
    def rates(u, t):
        padded = np.concatenate([[p[2]], u, [u[-1]]])
        return p[0] * 900 * np.diff(padded, 2) - p[1] * u**2

    return odeint(rates, np.zeros(60), T, mxstep=10**5, **TIGHT)[:, ::10]


@case
def root_in_the_right_hand_side(p):
    def rates(t, y):
        return -p[0] * brentq(lambda c: c + p[1] * c / (1 + c) - y[0], 0, 9, xtol=1e-15)

    return solve_ivp(rates, (0, 4), [p[2]], t_eval=T, **DOP).y


@case
def shooting(p):
    def miss(speed):
        return solve_ivp(pendulum, (0, 1), [0, speed], args=(p,), **DOP).y[0, -1] - 1

    return brentq(miss, 0, 3, xtol=1e-14)


@pytest.mark.parametrize("name", CASES)
def test_an_ode_has_the_values_and_derivatives_of_plain_calls(name):
    check(CASES[name], X0, tolerance=1e-6)


def _linear(p):
    return odeint(lambda y, t: p.reshape(2, 2) @ y, [1.0, -0.5], [0, 1.0])[-1] @ [1, 2]


@pytest.fixture(scope="module")
def linear():
    return tw.Problem(_linear, [-1.0, 0.3, 0.2, -2.0], trace=True)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.floats(-4, 6), st.floats(-3, 3), st.floats(-3, 3), st.floats(-3, 1))
def test_a_linear_system_of_any_stiffness(linear, power, b, c, d):
    def exact(p):
        return expm(p.reshape(2, 2)) @ [1.0, -0.5] @ [1, 2]

    p = np.array([-(10**power), b, c, d])
    assert linear.value(p) == pytest.approx(exact(p), rel=1e-7, abs=1e-8)
    assert_close(linear.gradient(p), differences(exact, p, 1e-2), 1e-6)


def test_sensitivities_are_controlled_where_the_state_stands_still():
    def fun(p):
        return solve_ivp(lambda t, y: 40 * (p[0] - y) + np.sin(30 * t) * (p[0] - 1), (0, 9), [1]).y[
            0, -1
        ]

    slope = 1 + (40 * math.sin(270) - 30 * math.cos(270)) / 2500
    assert tw.Problem(fun, [1.0], trace=True).gradient([1.0])[0] == pytest.approx(slope, rel=1e-7)


def test_a_stiff_state_that_follows_its_input_is_interpolated_rightly():
    def fun(p):
        y = solve_ivp(
            lambda t, y: -1e9 * (y - np.sin(p[0] * t)), (0, 4), [0], "BDF", T, rtol=1e-9
        ).y
        return np.sum(y)

    assert tw.Problem(fun, [1.0], trace=True).value([3.0]) == pytest.approx(
        np.sin(3 * T).sum(), abs=1e-7
    )


@pytest.mark.parametrize("is_on", [lambda t: 2 < t < 2.001, lambda t: np.sin(9 * t) > 0.999])
def test_a_short_pulse_is_not_stepped_over(is_on):
    def fun(p):
        return solve_ivp(lambda t, y: [p[0] * is_on(t) * 1.0], (0, 4), [1], max_step=p[1], **DOP).y[
            0, -1
        ]

    width = 0.001 if is_on(2.0005) else 6 * 2 * math.acos(0.999) / 9
    problem = tw.Problem(fun, [1.0, 9e-4], trace=True)
    assert problem.gradient([1.0, 99.0])[0] == pytest.approx(width, rel=1e-8)


@pytest.mark.parametrize("scale", [1e-12, 1.0, 1e12])
def test_the_ode_is_solved_whatever_the_tolerances_and_the_scale(scale):
    t = np.linspace(0, 60, 200)

    def model(t, rate, damping):
        def rates(t, y):
            return [y[1], -(rate**2) * y[0] - 2 * damping * y[1]]

        return (
            solve_ivp(rates, (0, 60), [scale, -damping * scale], "RK23", t, rtol=1e-2).y[0] / scale
        )

    y = np.exp(-0.02 * t) * np.cos(math.sqrt(4 - 0.02**2) * t)
    fit = tw.fit(model, t, y, [2.01, 0.03])
    assert fit.success
    assert list(fit.params.values()) == pytest.approx([2, 0.02], rel=1e-6)
    assert "rtol=1e-09" in fit.message


def test_a_lag_of_zero_has_the_derivative_of_a_positive_one():
    def fun(p):
        return odeint(lambda y, t: 0 if t < p[1] else -p[0] * y, 1, [0, 2])[-1, 0]

    problem = tw.Problem(fun, [0.5, 0.3], trace=True)
    assert_close(problem.gradient([0.5, 0]), np.exp(-1) * np.array([-2, 0.5]), 1e-8)


def test_switches_that_fall_together_each_move_with_their_own_parameter():
    def fun(p):
        return odeint(lambda y, t: 1.0 * (t < p[0]) + 3.0 * (t < p[1]), 0, [0, 2])[-1, 0]

    assert_close(tw.Problem(fun, [0.5, 0.7], trace=True).gradient([1, 1]), [1, 3], 1e-10)


def test_a_jump_within_a_long_loop_of_the_slope_is_located():
    starts = np.linspace(0, 3, 60)

    def slope(y, t, p):
        rate = 0.0
        for start in starts:
            rate += np.where(t > start + p[0], p[1] * np.cos(start), 0.0)
        return rate

    problem = tw.Problem(lambda p: odeint(slope, 0, [0, 4], (p,))[-1, 0], [0.3, 1], trace=True)
    assert_close(problem.gradient([0.3, 1])[0], -np.cos(starts).sum(), 1e-8)


@pytest.mark.parametrize("centre", [33, 52, 71])
def test_a_smooth_pulse_is_not_stepped_over(centre):
    def fun(p):
        return odeint(lambda y, t: p[0] * np.exp(-4 * (t - centre) ** 2), 1, [0, 100])[-1, 0]

    assert_close(tw.Problem(fun, [1], trace=True).gradient([1]), math.sqrt(math.pi) / 2, 1e-7)


@pytest.mark.parametrize("scale", [1e-6, 1.0])
def test_a_state_may_start_at_zero_with_a_slope_of_rounding_error(scale):
    def fun(p):
        def slope(y, t):
            return scale * p[0] * (1 + np.tanh(5 * (t - 50)))

        return odeint(slope, 0, [0, 80], hmax=0.5)[-1, 0] / scale

    assert_close(tw.Problem(fun, [1], trace=True).value([2]), 120, 1e-8)


@pytest.mark.parametrize("speed", [1.0, -1.0])
def test_an_event_that_starts_at_zero_occurs_there(speed):
    def fun(p):
        run = solve_ivp(
            lambda t, y: [y[1], -p[0] * y[0]], (0, 5), [0, speed], events=lambda t, y: y[0]
        )
        return run.t_events[0][1]

    assert_close(tw.Problem(fun, [1], trace=True).gradient([1]), -math.pi / 2, 1e-7)


def test_a_solution_that_runs_away_makes_the_point_undefined():
    def fun(p):
        solution = solve_ivp(lambda t, y: p[0] * y * y, (0, 1), [1], t_eval=[1], **TIGHT)
        return (np.nansum(solution.y) - 20) ** 2 if solution.success else 0.0

    assert math.isnan(tw.Problem(fun, [0.1], trace=True).value([2.0]))
    result = tw.minimize(fun, [0.1])
    assert result.success
    assert result.x[0] == pytest.approx(0.95)


@pytest.mark.filterwarnings("ignore:.*full_output")
@pytest.mark.parametrize(
    "final",
    [
        lambda rate: solve_ivp(lambda t, y: rate * y * y, (0, 1), [1]).y[0, -1],
        lambda rate: odeint(lambda y, t: rate * y * y, 1, [0, 1])[-1, 0],
    ],
)
def test_a_start_at_which_the_integration_fails_is_named_so(final):
    with pytest.raises(tw.DomainError, match="The integration of this ODE fails"):
        tw.minimize(lambda p: (final(p[0]) - 3) ** 2, [2.0])


def test_a_terminal_event_may_cut_off_the_times():
    def fun(p):
        def empty(t, y):
            return y[0]

        empty.terminal = True
        y = solve_ivp(lambda t, y: [-p[0]], (0, 4), [1], t_eval=T, events=empty).y[0]
        return np.sum((np.pad(y, (0, len(T) - len(y))) - np.maximum(1 - 0.45 * T, 0)) ** 2)

    result = tw.minimize(fun, [0.3])
    assert result.derivatives == "exact"
    assert result.x[0] == pytest.approx(0.45)


@pytest.mark.parametrize(
    ("read", "reason"),
    [
        (lambda s: np.interp(0.5, s.t, s.y[0]), "pass `t_eval`"),
        (lambda s: s.y[0].mean(), "pass `t_eval`"),
        (lambda s: s.y[0, -1] + 1e-9 * s.nfev, "reads `nfev`"),
    ],
)
def test_what_depends_on_the_solvers_steps_is_a_black_box(read, reason):
    def fun(p):
        return read(solve_ivp(lambda t, y: -p[0] * y, (0, 1), [1]))

    with pytest.raises(tw.TraceError, match=reason):
        tw.Problem(fun, [1.0], trace=True)
