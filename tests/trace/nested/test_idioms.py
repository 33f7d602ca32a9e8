"""Idioms of pandas and SciPy within loops and right-hand sides, against plain calls."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import fixed_quad, odeint, quad
from scipy.interpolate import interp1d

import talweg as tw
from tests.support.nested import assert_close, cases, check, tape_of

SCANS, scan = cases()
UNROLLED, unrolled = cases()
X0 = np.array([0.3, 0.6])
N = 1200
rng = np.random.default_rng(5)
Y, COUNTS = rng.normal(size=N), rng.integers(0, 3, N)
NUMBERS = pd.DataFrame({"y": Y, "n": COUNTS})
MIXED = NUMBERS.assign(
    gaps=np.where(rng.random(N) < 0.1, np.nan, Y),
    on=Y > 0.3,
    who=np.where(Y > 0, "a", "b"),
    single=Y.astype(np.float32),
)
DATED = MIXED.set_index(pd.date_range("2020-01-01", periods=N))
BACKWARDS = NUMBERS[::-1]
DICTS, STORED = MIXED.to_dict("records"), list(DATED.itertuples())
OPTIONAL = [{"y": y, "weight": None if y > 1 else 2.0} for y in Y.tolist()]
RAGGED = [{"y": y} | ({"weight": 2.0} if y > 1 else {}) for y in Y.tolist()]


class Trial(NamedTuple):
    y: float
    n: int

    @property
    def total(self):
        return self.y * self.n


TRIALS = [Trial(*pair) for pair in zip(Y.tolist(), COUNTS.tolist())]


def smooth(p, items, read):
    level = total = 0.0
    for item in items:
        error = read(item) - level
        level += p[0] * error
        total += np.tanh(p[1] * error) ** 2
    return total / N


@scan
def itertuples_by_name(p):
    return smooth(p, DATED.itertuples(), lambda r: r.y * r.single if r.on else r.n // 2 + r[1])


@scan
def itertuples_unpacked(p):
    total = 0.0
    for y, n, gaps, on, _, _ in MIXED.itertuples(index=False, name=None):
        total = p[0] * total + (y if pd.isna(gaps) else p[1] * gaps) + (on + on) * p[n % 2]
    return total


@scan
def itertuples_with_its_index(p):
    s = np.zeros(N)
    for row in NUMBERS.itertuples():
        s[row.Index] = p[0] * s[row.Index - 1] + p[1] * row.y
    return s * row.y


@scan
def itertuples_enumerated(p):
    total = 0.0
    for i, row in enumerate(BACKWARDS.itertuples()):
        total += np.sin(p[0] * row.y + p[1] * row.Index / N) * Y[i]
    return total


@scan
def iterrows_of_numbers(p):
    return smooth(p, BACKWARDS.iterrows(), lambda r: r[1]["y"] + r[1].n * r[1].name / N + Y[r[0]])


@scan
def iterrows_of_mixed_types(p):
    total = 0.0
    for _, row in DATED.iterrows():
        if pd.notna(row["gaps"]) and row.on:
            total = p[0] * total + p[1] * row["gaps"] * p[row.n % 2]
        total += np.sin(p[0] * row.y)
    return total


@scan
def dicts(p):
    return smooth(p, DICTS, lambda r: r["y"] if pd.isnull(r["gaps"]) else r.get("n"))


@scan
def dicts_of_its_own(p):
    return smooth(p, NUMBERS.to_dict("records"), lambda r: r["y"] + r["n"])


@scan
def dicts_by_index(p):
    return smooth(p, range(1, N), lambda t: DICTS[t]["y"] * DICTS[t - 1]["n"])


@scan
def named_tuples(p):
    return smooth(p, TRIALS, lambda trial: trial.total + trial[0])


@scan
def stored_rows(p):
    return smooth(p, STORED, lambda r: r.y * r.n)


@scan
def cells_by_label(p):
    return smooth(
        p, range(1, N), lambda t: MIXED.at[t, "y"] * MIXED.loc[t - 1, "n"] + MIXED.y.at[t]
    )


@scan
def cells_by_position(p):
    return smooth(p, range(N), lambda t: DATED.y.iloc[t] * DATED.iloc[t, 1] + DATED.iat[t, 0])


@scan
def cells_of_series(p):
    scaled = DATED.y * p[1]
    return smooth(p, range(N), lambda t: MIXED["y"][t] + scaled.iloc[t] * Y[MIXED.n.loc[COUNTS[t]]])


@pytest.mark.parametrize("name", SCANS)
def test_a_loop_over_records_is_a_scan(name):
    fun = SCANS[name]
    tape = tape_of(lambda p: np.sum(fun(p)), X0)
    assert tape.nodes
    assert len(tape.entries) < 500
    if "iterrows" in name or "cells" in name:  # Plain calls are slow.
        problem, x = tw.Problem(fun, X0, trace=True), X0 * 1.1
        assert_close(problem.value(x), fun(x), 1e-12)
        assert_close(problem.gradient(x).sum(), (fun(x + 1e-6) - fun(x - 1e-6)) / 2e-6, 1e-6)
    else:
        check(fun, X0)


@unrolled
def compares_text(p):
    return smooth(p, MIXED.itertuples(), lambda r: r.y if r.who == "a" else 0.0)


@unrolled
def asks_for_a_type(p):
    return smooth(p, MIXED.itertuples(), lambda r: r.y if isinstance(r.who, str) else 0.0)


@unrolled
def asks_for_none(p):
    return smooth(p, OPTIONAL, lambda r: 0.0 if r["weight"] is None else r["y"])


@unrolled
def has_ragged_records(p):
    return smooth(p, RAGGED, lambda r: r["y"] * r.get("weight", 1.0))


@unrolled
def sums_a_row(p):
    return smooth(p, NUMBERS.iterrows(), lambda r: r[1].sum())


@unrolled
def skips_a_row(p):
    rows = NUMBERS.itertuples()
    return next(rows).y + smooth(p, rows, lambda r: r.y)


@unrolled
def uses_an_iterator_twice(p):
    rows = NUMBERS.itertuples()
    return smooth(p, rows, lambda r: r.y) + smooth(p, rows, lambda r: r.n)


@unrolled
def pairs_rows(p):
    rows, total = NUMBERS.itertuples(), 0.0
    for a, b in zip(rows, rows):
        total += np.sin(p[0] * a.y + p[1] * b.y) ** 2 * p[0]
    return total


@unrolled
def changes_its_records(p):
    rows = NUMBERS.to_dict("records")
    for row in rows:
        row["y"] = np.sin(p[0] * row["y"] + p[1])
    return rows[N // 2]["y"] + rows[-1]["y"]


@unrolled
def has_labels_that_are_not_positions(p):
    return smooth(p, range(N), lambda t: BACKWARDS.at[t, "y"])


@unrolled
def slices_by_label(p):
    return smooth(p, range(N - 2), lambda t: NUMBERS.y.loc[t : t + 1].sum())


@pytest.mark.parametrize("name", UNROLLED)
def test_a_loop_over_records_that_is_no_scan_is_still_right(name):
    fun = UNROLLED[name]
    assert_close(tw.Problem(fun, X0, trace=True).value(X0 * 1.1), fun(X0 * 1.1), 1e-11)


@pytest.mark.parametrize("source", ["table", "dicts", "tuples"])
def test_changed_records_are_noticed(source):
    table = NUMBERS.copy()
    rows = table.to_dict("records") if source == "dicts" else list(table.itertuples())

    def fun(p):
        total = 0.0
        for row in table.itertuples() if source == "table" else rows:
            total += (p[0] - (row["y"] if source == "dicts" else row.y)) ** 2
        return total

    problem, before = tw.Problem(fun, [0.0], trace=True), fun([1.0])
    assert tw.minimize(fun, [0.0]).x[0] == pytest.approx(Y.mean())
    table.loc[700, "y"] += N
    rows[700] = (table.to_dict("records") if source == "dicts" else list(table.itertuples()))[700]
    assert tw.minimize(fun, [0.0]).x[0] == pytest.approx(Y.mean() + 1)
    assert problem.value([1.0]) == pytest.approx(before)


def test_stored_rows_in_a_right_hand_side():
    doses = list(pd.DataFrame({"start": [0.5, 2], "mg": [1, 2.0]}).itertuples(index=False))

    def fun(p):
        def slope(y, t):
            return p[1] * sum(d.mg for d in doses if d.start <= t < d.start + 1) - p[0] * y

        return odeint(slope, 0, [0, 1, 4], hmax=0.5, rtol=1e-12, atol=1e-12, mxstep=10000)

    check(fun, X0, 1e-6)


KINDS = ["previous", "next", "nearest", "nearest-up", "zero"]
KNOTS, LEVELS = np.array([0, 1, 1.5, 3, 4]), np.array([1, -2, 0.5, 3, 2])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("fill", ["extrapolate", (7, 8)])
def test_a_step_function_at_and_between_its_jumps(kind, fill):
    curve = interp1d(KNOTS, LEVELS, kind, bounds_error=False, fill_value=fill)

    def fun(p):
        return np.nan_to_num(curve(p[0]), nan=9) + 100 * np.nan_to_num(curve(p / 2), nan=9).sum()

    problem = tw.Problem(fun, [0.7], trace=True)
    for x in np.arange(-1, 5, 0.25)[:, None]:
        assert problem.value(x) == fun(x)


@pytest.mark.parametrize("kind", KINDS)
def test_a_step_function_in_a_right_hand_side(kind):
    curve = interp1d(KNOTS, LEVELS, kind)

    def fun(p):
        return odeint(lambda y, t: p[1] * curve(t) - p[0] * y, 0, [0, 3.5], tcrit=[3.9])[-1, 0]

    def exact(p):
        jumps = [0.5, 1, 1.25, 1.5, 2.25, 3]
        return quad(lambda t: p[1] * curve(t) * np.exp(p[0] * (t - 3.5)), 0, 3.5, points=jumps)[0]

    problem = tw.Problem(fun, X0, trace=True)
    assert_close(problem.value(X0), exact(X0), 1e-7)
    slopes = [(exact(X0 + step) - exact(X0 - step)) / 2e-5 for step in 1e-5 * np.eye(2)]
    assert_close(problem.gradient(X0), slopes, 1e-6)


def test_a_step_function_raises_beyond_its_range():
    curve = interp1d(KNOTS, LEVELS, "previous")
    problem = tw.Problem(lambda p: curve(p[0]) * p[0], [0.7], trace=True)
    with pytest.raises(ValueError, match="above the interpolation range"):
        problem.value([5.0])


def test_isna_of_active_numbers_and_arrays():
    def fun(p):
        roots = np.sqrt(p)
        return pd.isna(roots[0]) + 2 * pd.notna(roots[1]) + 4.0 * np.sum(pd.isnull(roots))

    problem = tw.Problem(fun, X0, trace=True)
    with np.errstate(invalid="ignore"):
        for x in np.array([[1.0, 1], [-1, 1], [1, -1], [-1, -1]]):
            assert problem.value(x) == fun(x)


def test_fixed_quad():
    def fun(p):
        def both(x, k):
            return np.array([np.exp(-k * x), np.sin(k * x)])

        areas = [fixed_quad(both, p[0], end, (p[1],), n=3)[0] for end in (1, 2, 3, 4)]
        return np.array(areas) + fixed_quad(np.cos, 0, 1)[0] * quad(np.exp, 0, p[0])[0]

    check(fun, X0)
