"""Python loops that become scans, against the loops themselves."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import talweg as tw
from tests.support.nested import assert_close, cases, check, tape_of

CASES, case = cases()
X0 = [0.3, 0.6, 1.2]
N = 1200
rng = np.random.default_rng(5)
Y, U = rng.normal(size=N), rng.uniform(0, 2, N)
GAPS = np.where(rng.random(N) < 0.1, np.nan, Y)
GAPS[0] = np.nan
AS_LIST, PAIRS = Y.tolist(), list(zip(Y.tolist(), U.tolist()))
TABLE = pd.DataFrame({"y": Y, "u": U})
MATRIX, SYMBOLS = rng.normal(size=(N, 3)), rng.integers(0, 3, N)


@case
def garch_with_a_mean(p):
    e = Y - p[0]
    s = np.zeros(N)
    s[0] = np.var(e)
    for t in range(1, N):
        s[t] = p[2] + 0.1 * e[t - 1] ** 2 + p[1] * s[t - 1]
    return np.log(s) + e**2 / s


@case
def running_total(p):
    level, total = 0, 0
    for y in Y:
        error = y - level
        level += p[0] * error
        total += math.log(p[2]) + error**2 / p[2] + p[1] * level
    return total


@case
def arma_on_lists(p):
    errors = [0.0, 0.0]
    for t in range(2, len(AS_LIST)):
        guess = p[0] * AS_LIST[t - 1] + p[1] * errors[-1] - 0.1 * p[2] * errors[t - 2]
        errors.append(AS_LIST[t] - guess)
    return np.array(errors)


@case
def preallocated_list(p):
    s = [p[2]] * N
    for t in range(1, N):
        s[t] = p[0] * U[t] + p[1] * s[t - 1]
    return s


@case
def first_turn_apart(p):
    s = np.empty(N)
    for t, y in enumerate(Y):
        if t == 0:
            s[t] = p[2]
        else:
            s[t] = p[1] * s[t - 1] + p[0] * y
    return s


@case
def last_turn_apart(p):
    s = np.ones(N)
    for t in range(N):
        if t + 1 < N:
            s[t + 1] = p[1] * s[t] + p[0] * Y[t + 1] + p[2]
    return s


@case
def backwards(p):
    values = np.zeros(N)
    for t in reversed(range(N - 1)):
        values[t] = p[0] * U[t] + p[1] * np.tanh(values[t + 1] * p[2])
    return values


@case
def lags_as_slices(p):
    e = np.zeros(N)
    for t in range(3, N):
        e[t] = Y[t] - 0.2 * np.dot(p, Y[t - 3 : t][::-1]) - 0.2 * p[:2] @ e[t - 2 : t]
    return e


@case
def reservoir(p):
    store, flows = 1.0, []
    for rain, heat in zip(U, Y):
        store = store + rain - p[0] * (1 + np.tanh(heat)) * min(1, store / 50)
        if store > 1e3 * p[2]:
            spill = store - 1e3 * p[2]
            store = 1e3 * p[2]
        elif rain > 1 and heat < 0:
            spill = 0.1 * p[2]
        else:
            spill = 0
        flows.append(spill + p[1] * store)
        store *= 1 - p[1]
    return np.asarray(flows)


@case
def kalman_with_gaps(p):
    F, H = np.array([[1, 1], [0, p[1]]]), np.array([[1.0, 0]])
    x, P, total = np.zeros(2), np.eye(2), 0.0
    for y in GAPS:
        x, P = F @ x, F @ P @ F.T + p[0] * np.eye(2)
        if np.isnan(y):
            continue
        S = H @ P @ H.T + p[2]
        K = np.linalg.solve(S, H @ P).T
        miss = y - H @ x
        x = x + K @ miss
        P -= K @ H @ P
        total += np.log(np.linalg.det(S)) + miss @ np.linalg.inv(S) @ miss
    return total


@case
def hidden_markov(p):
    moves = np.array([[1 - p[0], p[0]], [p[1], 1 - p[1]]])
    emits = np.array([[0.2, 0.3, 0.5], np.array([p[2], 1, 1]) / (2 + p[2])])
    alpha, scales = np.zeros((N, 2)), np.ones(N)
    alpha[0] = 0.5
    for t in range(1, N):
        for j in range(2):
            alpha[t, j] = np.sum(alpha[t - 1] * moves[:, j]) * emits[j, SYMBOLS[t]]
        scales[t] = alpha[t].sum()
        alpha[t] /= scales[t]
    return np.log(scales).mean() + alpha[-1]


@case
def columns_and_views(p):
    states = np.ones((2, N))
    first, second = np.ones((2, N))
    for t in range(N - 1):
        states[:, t + 1] = p[:2] * states[::-1, t] + MATRIX[t][:2]
        first[t + 1], second[t + 1] = p[0] * second[t] + p[2], states[0, t] - p[1] * first[t]
    return states + first - second


@case
def seasons(p):
    season, level, errors = np.zeros(12), 0.0, np.zeros(N)
    for t in range(N):
        errors[t] = Y[t] - level - season[t % 12]
        level += p[0] * errors[t]
        season[t % 12] += 0.1 * p[1] * p[2] * errors[t]
    return errors


@case
def long_lag(p):
    s = np.ones(N)
    for t in range(12, N):
        s[t] = p[0] * s[t - 1] + p[1] * s[t - 12] + p[2] * Y[t] + 0.01 * s[0]
    return s


@case
def two_rows_a_turn(p):
    out, h = np.zeros(2 * N), 0.0
    for t in range(N):
        h = p[1] * h + Y[t]
        out[2 * t], out[2 * t + 1] = p[0] * h, p[2] + h
    return out


@case
def skipped_appends(p):
    h, errors = 0.0, []
    for y in GAPS:
        if not math.isnan(y):
            errors.append(p[2] * (y - h))
            h = p[1] * h + p[0] * y
    return errors


@case
def counter(p):
    out, k, h = np.zeros(N), 0, 0.0
    for y, u in PAIRS:
        h = p[1] * h + p[0] * y + p[2] * u
        out[k] = h
        k += 1
    return out[:k]


@case
def counting_while(p):
    s, t = np.ones(N), 1
    while t < len(s):
        s[t] = p[1] * s[t - 1] + p[0] * Y[t] + p[2]
        t += 1
    return s


@case
def stepping_while(p):
    t, y, path = 0.0, p[2], []
    while t < 15:
        y += 0.01 * (p[0] - p[1] * y * y)
        t += 0.01
        path.append(y)
    return path


@case
def from_a_table(p):
    h, total, column = 0.0, 0.0, TABLE["u"]
    for t, y in enumerate(TABLE.y):
        h = p[1] * h + p[0] * TABLE["y"].iloc[t] + column[t]
        total += (p[2] * y - h) ** 2
    return total


@dataclass
class Filter:
    mean: float
    variance: float

    def update(self, y, drift, noise):
        self.variance += drift
        gain = self.variance / (self.variance + noise)
        self.mean += gain * (y - self.mean)
        self.variance *= 1 - gain
        return self.mean


@case
def object_with_state(p):
    state = Filter(p[0], 1.0)
    return [state.update(y, p[1], p[2]) for y in Y]


@case
def dict_and_tuple(p):
    state, pair = {"level": 0.0, "trail": np.zeros(N)}, (1.0, np.zeros(2))
    for t in range(N):
        a, b = pair
        state["level"] = p[1] * state["level"] + Y[t] + b[0]
        state["trail"][t] = state["level"]
        pair = (p[0] * a + U[t], np.sin(b) * 0.2 + a * p[1:])
    return state["trail"] + pair[0]


@case
def appended_rows(p):
    x, rows = np.array([1.0, 0.0]), []
    for u in U:
        x = np.array([p[1] * x[0] - p[0] * x[1], x[0] + p[2] * u])
        rows.append(x)
    return np.vstack(rows)[:, 1] + np.concatenate(rows)[::2] + sum(rows)[0] / N + rows[-1][0]


@case
def diffusion_with_two_buffers(p):
    u, new = np.sin(np.linspace(0, 3, 40)) * p[2], np.zeros(40)
    for _ in range(600):
        new[1:-1] = u[1:-1] + p[0] * np.diff(u, 2) - 1e-3 * p[1] * u[1:-1] ** 2
        u, new = new, u
    return u


@case
def none_at_first(p):
    previous, total = None, 0.0
    for y in Y:
        if previous is not None:
            total += (y - p[0] * previous) ** 2
        previous = p[1] * y + p[2]
    return total


@case
def generator_sum(p):
    return sum((y - p[0] - p[1] * u) ** 2 / p[2] for y, u in zip(Y, U))


@case
def guards_its_domain(p):
    h, total = 1.0, 0.0
    for y in Y:
        h = p[0] + p[1] * h + 0.1 * y * y
        if h <= 0:
            return np.inf
        if h > 1e9:
            raise OverflowError
        total += math.log(h) + p[2] / h
    return total


@case
def stops_half_way(p):
    h, trail = 0.0, np.zeros(N)
    for t in range(N):
        h = p[1] * h + p[0] * Y[t] + p[2]
        trail[t] = h
        if t == 700:
            break
    return trail + h


@case
def kepler_by_while(p):
    def anomaly(mean):
        E, step = mean, 1.0
        while abs(step) > 1e-13:
            step = (E - p[0] * math.sin(E) - mean) / (1 - p[0] * math.cos(E))
            E -= step
        return E

    return [anomaly(p[1] * t + p[2]) for t in U[:20]]


@case
def newton_that_returns(p):
    x = 1.0
    for _ in range(50):
        step = (x**3 + p[0] * x - p[1] - p[2] ** 2) / (3 * x * x + p[0])
        x -= step
        if abs(step) < 1e-12:
            return x
    raise RuntimeError("No convergence.")


@case
def fixed_point_of_an_array(p):
    x = np.ones(30)
    while True:
        new = p[0] * np.cos(x) + p[1] * U[:30] + p[2]
        if np.max(np.abs(new - x)) < 1e-14:
            break
        x = new
    return new


@case
def implicit_steps_with_one_matrix(p):
    ends = []
    for n in (1, 6):
        A, y = np.roll(np.eye(n), 1, 0) * (1 + p[0]) + np.outer(U[:n], Y[:n]) * p[1] / 9, Y[:n]
        for u in U:
            y = np.linalg.solve(A, y + u * p[2])
        ends.append(y[0])
    return ends


@case
def bisection(p):
    low, high = 0.0, 5.0
    while high - low > 1e-13:
        middle = (low + high) / 2
        if middle**3 + p[0] * middle > p[1] + p[2] ** 2:
            high = middle
        else:
            low = middle
    return middle


@case
def bisection_by_signs(p):
    def f(x):
        return x**3 + p[0] * x - p[1] - p[2] ** 2

    a, b = 0.0, 5.0
    for _ in range(60):
        c = (a + b) / 2
        if f(a) * f(c) <= 0:
            b = c
        else:
            a = c
    return (a + b) / 2


@case
def bisection_of_an_array(p):
    low, high = np.zeros(30), np.full(30, 5.0)
    for _ in range(55):
        middle = 0.5 * (low + high)
        is_above = middle**3 + p[0] * middle - p[2] ** 2 > p[1] * U[:30]
        low, high = np.where(is_above, low, middle), np.where(is_above, middle, high)
    return low


@case
def loop_in_a_loop(p):
    totals = []
    for row in MATRIX.T[[0, 1, 2] * 5]:
        h = p[2]
        for y in row:
            h = p[1] * h + np.sin(p[0] * y)
        totals.append(h)
    return totals


@case
def set_under_an_if_and_read_after_the_loop(p):
    m = total = 0
    for i, y in enumerate(Y):
        if i % 100 == 99 and y < 1:
            kept = m
        m = p[0] * m + y * p[1]
        total += m * m
    return total / N + p[2] * kept


@case
def a_list_written_at_a_changing_index(p):
    season, total = [0.1] * 7, 0.0
    for t, y in enumerate(Y):
        total += (y - season[t % 7]) ** 2
        season[t % 7] = p[0] * y + p[1] * season[t % 7]
        if y > 0:
            season[-1 - SYMBOLS[t]] += p[2] / 10
    return total / N


@case
def an_array_made_anew_in_some_turns(p):
    total = 0.0
    for t in range(N):
        if t % 50 == 0:
            q = np.full(3, p[2])
        q[SYMBOLS[t]] += p[0] * (Y[t] - q[SYMBOLS[t]])
        total += np.tanh(p[1] * q[0] - q[1])
    return total / N


def by_halved_steps(a, c):
    x, step = 0.0, 4.0
    while step > 1e-15:
        if (x + step) ** 3 + a * (x + step) < c:
            x += step
        step /= 2
    return x


@case
def bisection_from_one_end(p):
    return [by_halved_steps(p[0], p[1] + p[2] * u) for u in U[:5]]


@case
def a_loop_that_only_a_return_ends(p):
    def square_root(c):
        x = 1.0
        while True:
            new = (x + c / x) / 2
            if abs(new - x) < 1e-14:
                return new
            x = new

    return [p[2] * square_root(p[0] + p[1] * u) for u in U[:20]]


@pytest.mark.parametrize("name", CASES)
def test_a_loop_has_the_values_and_derivatives_of_plain_calls(name):
    check(CASES[name], X0, step=3e-4)


def smoothed(p, y):
    s = np.zeros(len(y))
    for t in range(1, len(y)):
        s[t] = p[0] * y[t] + p[1] * s[t - 1]
    return np.mean((s - y) ** 2)


def test_the_tape_does_not_grow_with_the_loop():
    lengths = [
        len(tape_of(lambda p, n=n: smoothed(p, np.ones(n)), X0).entries) for n in (2000, 10**6)
    ]
    assert lengths[0] == lengths[1] < 100


@pytest.mark.parametrize("turns", [20_001, 20_006])
def test_a_short_body_runs_in_blocks_of_turns_and_then_singly(turns):
    y = np.sin(np.arange(turns) / 7)
    check(lambda p: smoothed(p, y), X0[:2])


def test_a_million_turns():
    from scipy.signal import lfilter

    y = np.sin(np.arange(1e6) / 7)
    y[0] = 0
    value = tw.Problem(smoothed, [0.3, 0.6], args=(y,), trace=True).value([0.2, 0.7])
    assert value == pytest.approx(np.mean((lfilter([0.2], [1, -0.7], y) - y) ** 2), rel=1e-10)


def keeps_the_array_it_changes(p):
    x, rows = np.zeros(2), []
    for y in Y:
        x += p[:2] * y
        rows.append(x)  # Every item is the same array.
    return np.sum(np.array(rows) ** 2) + p[2]


def reads_through_a_view(p):
    s = np.ones(N)
    earlier = s[:-1]
    for t in range(1, N):
        s[t] = p[1] * earlier[t - 1] + p[0] * Y[t]
    return np.sum(s**2) + p[2]


def takes_from_an_iterator(p):
    total, others = 0.0, iter(U)
    for y in Y:
        total += (p[0] * y - p[1] * next(others) - p[2]) ** 2
    return total


def draws_numbers(p):
    generator, h = np.random.default_rng(1), 0.0
    for _ in range(N):
        h = p[1] * h + p[0] * generator.normal() + p[2]
    return h * h


def pops_from_a_queue(p):
    queue, total = [0.0] * 3, 0.0
    for y in Y:
        queue.append(p[0] * y + p[1] * queue[0])
        total += (queue.pop(0) - p[2]) ** 2
    return total


def sums_all_so_far(p):
    s = np.zeros(400)
    for t in range(1, 400):
        s[t] = p[0] * Y[t] + p[1] * np.mean(s[:t]) + p[2] * p[2] * U[t] - p[0] * p[1]
    return s @ s


def sorts_its_list(p):
    values = []
    for y in Y:
        values.append(p[0] * y + p[1] * p[1] + p[2])
    return values.copy().pop() ** 2 + len(values + values)


@pytest.mark.parametrize(
    "fun",
    [
        keeps_the_array_it_changes,
        reads_through_a_view,
        takes_from_an_iterator,
        draws_numbers,
        pops_from_a_queue,
        sums_all_so_far,
        sorts_its_list,
    ],
)
def test_a_loop_that_is_no_scan_is_unrolled(fun):
    x = np.array(X0)
    assert_close(tw.Problem(fun, x, trace=True).value(x * 1.1), fun(x * 1.1), 1e-11)


def test_a_loop_too_long_to_unroll_says_why_it_is_no_scan():
    def fun(p):
        total, others = 0.0, iter(np.ones(100_000))
        for _ in range(100_000):
            total += (p[0] - next(others)) ** 2
        return total

    result = tw.minimize(fun, [0.0], options={"maxiter": 1})
    assert "loop too long to unroll" in result.message
    assert "`others`" in result.message


def test_a_start_that_has_converged_still_gives_the_derivative():
    def anomaly(p):
        (mean, e), E, turns = p, p[0], 0
        while abs(E - e * np.sin(E) - mean) > 1e-10:
            E -= (E - e * np.sin(E) - mean) / (1 - e * np.cos(E))
            turns += 1
        return E + turns

    problem = tw.Problem(anomaly, [1.0, 0.0], trace=True)
    assert problem.value([1, 0]) == 1
    assert_close(problem.gradient([1, 0]), [1, np.sin(1)], 1e-12)


def by_substitution(p):
    s, previous = p[0], np.inf
    while abs(s - previous) > 1e-13:
        s, previous = (np.sin(s) + p[1]) / 2, s
    return s


def by_substitution_until_a_break(p):
    s = p[0]
    for _ in range(200):
        step = s - (np.sin(s) + p[1]) / 2
        s -= step
        if abs(step) < 1e-13:
            break
    return s


@pytest.mark.parametrize("start", [[0, 0], [1, 0.5]])
@pytest.mark.parametrize("root", [by_substitution, by_substitution_until_a_break])
def test_a_linear_iteration_that_starts_at_its_limit_goes_on_for_the_derivatives(root, start):
    problem = tw.Problem(lambda p: np.exp(root(p)), start, trace=True)
    assert_close(problem.gradient([0, 0]), [0, 1], 1e-9)
    assert_close(problem.hessian([0, 0]), [[0, 0], [0, 1]], 1e-9)


def test_a_loop_whose_turns_add_up_makes_none_that_it_should_not():
    def cost(p):
        left, total = p[0], 0.0
        while left > 1e-9:
            left, total = 0.99 * left, total + p[1]
        return total + left

    assert tw.Problem(cost, [1.0, 1.0], trace=True).value([0, 1]) == 0


def test_a_bisection_does_not_follow_its_first_bracket():
    def root(p):
        low, high = -2.0, p[0]
        for _ in range(60):
            middle = (low + high) / 2
            low, high = (low, middle) if middle + np.cos(middle) > 0 else (middle, high)
        return middle * p[1]

    assert_close(tw.Problem(root, [3.0, 1.0]).gradient([3, 1]), [0, -0.7390851332151607], 1e-12)


def test_a_bisection_is_recognised_where_its_branch_cannot_be_converted():
    def root(p):
        def gap(z):
            terms = [z**3]
            terms.append(-p[0])
            return sum(terms)

        low, high = 0.0, 5.0
        for _ in range(60):
            middle = (low + high) / 2
            if gap(middle) > 0:
                high = middle
            else:
                low = middle
        return middle

    assert tw.Problem(root, [8.0], trace=True).gradient([8.0]) == pytest.approx(1 / 12)


def test_a_small_threshold_that_is_no_tolerance_is_obeyed():
    def distance(p):
        x, speed = 0.0, p[0]
        while abs(speed) > 1e-5 and x < 1:
            speed += p[1]
            x += speed
        return x + p[0]

    assert tw.Problem(distance, [0.1, 0.01]).value([0.0, 0.01]) == 0


def test_a_write_into_a_list_of_lists_is_not_lost():
    def fun(p):
        table = [[0.0, 0.0] for _ in range(3)]
        for t in range(N):
            table[SYMBOLS[t]][t % 2] += p[0] * (Y[t] * p[1] - table[SYMBOLS[t]][t % 2])
        return np.sum(np.square(table))

    x = np.array(X0)
    assert_close(tw.Problem(fun, x, trace=True).value(x * 1.1), fun(x * 1.1), 1e-11)


def test_a_golden_section_search_is_a_black_box():
    def fun(p):
        a, b = -9.0, 9.0
        while b - a > 1e-7:
            c, d = b - 0.618 * (b - a), a + 0.618 * (b - a)
            a, b = (a, d) if (c - p[0]) ** 2 < (d - p[0]) ** 2 else (c, b)
        return (a - 1) ** 2 + p[0] ** 2

    result = tw.minimize(fun, [3.0])
    assert result.x[0] == pytest.approx(0.5, abs=1e-2)
    assert "narrows a bracket" in result.message


def test_a_while_loop_that_never_ends_makes_a_point_undefined():
    def fun(p):
        x = 0.0
        while abs(math.sin(x) - 0.5) > 1e-12 * p[0]:
            x -= (math.sin(x) - 0.5) / math.cos(x)
        return x + p[0]

    problem = tw.Problem(fun, [1.0], trace=True)
    assert problem.value([2.0]) == pytest.approx(2 + math.pi / 6)
    assert math.isnan(problem.value([-1.0]))


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 5), st.sampled_from([1, 2, 3, -1, -2]), st.integers(1, 4), st.integers(0, 3))
def test_any_start_step_and_lag(start, step, lag, spare):
    def fun(p):
        s = np.linspace(1, 2, N + spare)
        for t in range(start + lag, N, step) if step > 0 else range(N - 1, start + lag, step):
            s[t] = p[0] * Y[t - lag] + p[1] * np.tanh(s[t - lag]) + 0.1 * p[2] * s[t]
        return s @ np.cos(np.arange(len(s)))

    x = np.array(X0)
    assert tape_of(fun, x).nodes
    assert_close(tw.Problem(fun, x, trace=True).value(x * 1.1), fun(x * 1.1), 1e-11)
