"""Batches with constraints, against `minimize` on each problem."""

import math
import pickle
import threading

import numpy as np
import pytest
from scipy.optimize import LinearConstraint

import talweg as tw

RANDOM = np.random.default_rng(0)
TARGETS, RADII = RANDOM.normal(0, 2, (60, 3)), RANDOM.uniform(0.5, 3, 60)
STARTS = RANDOM.uniform(-1, 1, (60, 3))


def distance(x, target):
    return np.sum((x - target) ** 2) + 0.1 * x[0] ** 4


def ball(radius):
    return {"type": "ineq", "fun": lambda x, p, r: r**p - x @ x, "args": (2, radius)}


def is_native(batch):
    return "one by one" not in str(batch)


def assert_equal_to(batch, results):
    assert batch.verdict.tolist() == [result.verdict for result in results]
    for name in ("x", "fun", "multipliers", "violation"):
        theirs = [result[name] for result in results]
        np.testing.assert_allclose(getattr(batch, name), theirs, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("options", [{}, {"gtol": 1e-7}, {"maxiter": 6}, {"maxfev": 9}], ids=str)
def test_arguments_and_bounds_may_differ_between_the_problems(options):
    pairs = np.stack([-RADII[:, None] / [2, 3, 4], np.full((60, 3), np.inf)], axis=-1)
    shared = ["x[0] + x[1] <= 1", LinearConstraint([0, 1, 1], 0.1, 0.1)]

    def solve(call, start, target, bounds, radius):
        constraints = [*shared, ball(radius)]
        return call(
            distance,
            start,
            (target,),
            None,
            None,
            None,
            None,
            bounds,
            constraints,
            None,
            options=options,
        )

    batch = solve(tw.minimize_many, STARTS, *map(tw.Each, (TARGETS, pairs, RADII)))
    results = [solve(tw.minimize, *own) for own in zip(STARTS, TARGETS, pairs, RADII)]
    assert_equal_to(batch, results)
    assert batch.nit.tolist() == [result.nit for result in results]
    assert options or (is_native(batch) and batch.success.all())


def test_threads_change_nothing_and_never_call_the_functions():
    callers, radii = set(), tw.Each(np.tile(RADII, (40, 1)), axes=2)

    def solve(threads):
        return tw.minimize_many(
            distance, [0, 0, 0], TARGETS[0], constraints=ball(radii), threads=threads
        )

    def profile(frame, *_):
        if frame.f_code.co_filename == __file__:
            callers.add(frame.f_code.co_name)

    threading.setprofile(profile)
    try:
        one, three = solve(1), solve(3)
    finally:
        threading.setprofile(None)
    assert is_native(three) and not callers and three.multipliers.shape == (40, 60, 1)
    assert np.array_equal(one.x, three.x) and (three.x == three.x[0]).all()


def test_what_the_quick_test_does_not_confirm_is_solved_alone():
    def solve(call, start, floor, **more):
        above = {"type": "ineq", "fun": lambda x, floor: x[0] - floor, "args": floor}
        return call("x^2 - y^2", start, constraints=["x^2 + y^2 <= 1", above], **more)

    starts, floors = [[0.5, 0.5], [0.5, 0], [0.5, 0.5]], [0.1, -1, 2]  # A saddle, and no room.
    batch = solve(tw.minimize_many, starts, tw.Each(floors), examine=0)
    assert batch.verdict.tolist() == ["minimum", "minimum", "infeasible"]
    assert "2 needed a closer look" in str(batch)
    assert_equal_to(batch, [solve(tw.minimize, *own) for own in zip(starts, floors)])


def test_branches_and_domains_of_constraints_are_honoured():
    def margin(x, radius):
        return math.log(4 + x[2]) - x[0] - x[1] if radius > 1.5 else radius - x @ x

    def solve(call, start, target, radius):
        constraint = {"type": "ineq", "fun": margin, "args": [radius]}
        return call(distance, start, (target,), bounds=(-3, 3), constraints=constraint)

    inputs = STARTS[:12], TARGETS[:12], RADII[:12]
    batch = solve(tw.minimize_many, inputs[0], *map(tw.Each, inputs[1:]))
    assert "needed a closer look" in str(batch)
    assert_equal_to(batch, [solve(tw.minimize, *own) for own in zip(*inputs)])


def test_more_rows_than_variables_and_a_start_that_is_nan():
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    sides = [f"{np.cos(a):.3f} x[0] + ({np.sin(a):.3f}) x[1] <= 1" for a in angles]
    starts = np.vstack([np.full(3, np.nan), STARTS[:5]])
    batch = tw.minimize_many(distance, starts, (tw.Each(TARGETS[:6]),), constraints=sides)
    assert is_native(batch) and batch.counts == {"minimum": 5, "undefined": 1}
    assert np.isnan(batch.violation[0]) and np.isnan(batch.multipliers[0]).all()
    alone = tw.minimize(distance, starts[5], (TARGETS[5],), constraints=sides)
    np.testing.assert_allclose(batch.multipliers[5], alone.multipliers, atol=1e-9)


def test_items_of_unequal_shapes_give_no_multipliers():
    floors = {"type": "ineq", "fun": lambda x, a: x[: len(a)] - a}
    floors["args"] = (tw.Each([np.ones(1), np.ones(2), 2 * np.ones(1)]),)
    batch = tw.minimize_many(lambda x: x @ x, [3, 3], constraints=floors)
    assert is_native(batch) and batch.multipliers is None and batch.violation.max() < 1e-14
    np.testing.assert_allclose(batch.x, [[1, 0], [1, 1], [2, 0]], atol=1e-9)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"jac": lambda x, p, r: -2 * x}, "its own jac"),
        ({"fun": lambda x, p, r: r**p - float(str(x @ x))}, "constraints[0] are finite"),
    ],
)
def test_the_result_says_why_constraints_are_not_compiled(change, reason):
    constraint = ball(tw.Each([1.0, 2.0])) | change
    batch = tw.minimize_many(np.sum, [0.1, 0.2], constraints=constraint)
    assert reason in " ".join(str(batch).split())
    np.testing.assert_allclose(batch.fun, -np.sqrt([2, 8]))


def test_bad_constraints_are_refused():
    with pytest.raises(TypeError, match="result of a comparison"):
        tw.minimize_many(np.sum, STARTS, constraints={"type": "ineq", "fun": lambda x: x[0] > 0})
    with pytest.raises(ValueError, match=r"constraints\[0\]\['args'\]\[1\]"):
        tw.minimize_many(np.sum, STARTS, constraints=ball(tw.Each([1, 2])))
    with pytest.raises(TypeError, match="no Each"):
        tw.multistart(np.sum, [(0, 1)] * 2, constraints=ball(tw.Each([1, 2])))


def test_every_view_has_the_violation():
    batch = tw.minimize_many(np.sum, STARTS[:2], constraints=ball(1.0))
    assert "violation" in batch.to_frame() and len(batch.to_json()["multipliers"]) == 2
    assert np.array_equal(pickle.loads(pickle.dumps(batch)).multipliers, batch.multipliers)
    assert tw.minimize_many(np.sum, np.empty((0, 3)), constraints=ball(1.0)).violation.size == 0
    assert tw.minimize_many(distance, STARTS[:2], TARGETS[0]).violation is None


def test_multistart_solves_only_its_best_start_in_python(monkeypatch):
    from talweg.batch import minimizations

    calls, solve = [], minimizations.solve_function
    monkeypatch.setattr(minimizations, "solve_function", lambda *a: calls.append(a) or solve(*a))
    found = tw.multistart("x y", [(-2, 2)] * 2, 200, constraints="x^2 + y^2 <= 2", maximize=True)
    assert len(found.minima) == 2 and found.fun == pytest.approx(1) and len(calls) < 10
