"""`multistart`, on functions whose minima are known."""

import json
import pickle

import numpy as np
import pytest
from scipy.optimize import Bounds

import talweg as tw
from talweg.cli import main
from talweg.global_search.grouping import group
from talweg.lab.functions import ackley, himmelblau, rastrigin, well
from tests.support.interrupts import ctrl_c_after

SQUARE = [(-5, 5), (-5, 5)]


def places(result, digits=4):
    return sorted(tuple((np.round(found.x, digits) + 0.0).tolist()) for found in result.minima)


@pytest.mark.parametrize(
    "how", [{}, {"method": "nelder-mead"}, {"tol": 1e-3}, {"options": {"trace": False}}]
)
def test_all_four_of_himmelblaus_minima_are_found_once_each(how):
    result = tw.multistart(himmelblau, SQUARE, 64, **how)
    np.testing.assert_allclose(places(result), sorted(himmelblau.minima), atol=1e-3)
    assert sum(found.reached for found in result.minima) == result.starts == 64
    assert (result.success, result.hops, result.chance_of_more) == (True, 0, 0)
    assert result.fun == result.minima[0].fun


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("landscape", "reach"), [(rastrigin, 5.12), (ackley, 32.768)])
def test_hops_find_a_rotated_and_shifted_minimum_in_ten_dimensions(landscape, reach, seed):
    random = np.random.default_rng(seed)
    rotation = np.linalg.qr(random.standard_normal((10, 10)))[0]
    centre = reach * random.uniform(-0.8, 0.8, 10)
    box = [(-reach, reach)] * 10
    result = tw.multistart(lambda x: landscape.fun(rotation @ (x - centre)), box, seed=seed)
    np.testing.assert_allclose(result.x, centre, atol=1e-6)
    assert result.success
    assert result.hops > 0
    assert "More are likely" in result.message
    values = [found.fun for found in result.minima]
    assert values == sorted(values)


def test_the_share_of_the_starts_is_that_of_the_basin():
    # Descent with short steps stays in its basin, and these part at x = 1.
    method = tw.GradientDescent(lr=0.01)
    result = tw.multistart(lambda x: (x[0] * (x[0] - 2)) ** 2, [(-2, 2)], 256, method=method)
    assert sorted(found.from_starts for found in result.minima) == [64, 192]


@pytest.mark.parametrize(
    ("fun", "minima"),
    [
        ("(x - 1)^4 + (y - 2)^4", [(1, 2)]),
        ("abs(x^2 - 1) + abs(y^2 - 1)", [(-1, -1), (-1, 1), (1, -1), (1, 1)]),
        ("-x^2 + y^2 + x", [(-5, 0), (5, 0)]),
        ("x - ln(x) + y^2", [(1, 0)]),
        (well.fun, [(0, 0)]),
    ],
)
def test_flat_kinked_bounded_and_partly_undefined_functions(fun, minima):
    assert places(tw.multistart(fun, SQUARE), digits=3) == minima


def test_close_minima_in_a_wide_box_are_told_apart():
    assert places(tw.multistart("(x^2 - 1)^2", [(-1e4, 1e4)])) == [(-1,), (1,)]


def test_the_seed_fixes_the_result_whatever_the_threads():
    box = [(-4, 6)] * 4
    one, two, other = (
        tw.multistart(rastrigin, box, seed=seed, threads=threads).to_frame()
        for seed, threads in ((1, 1), (1, 3), (2, 1))
    )
    assert one.equals(two)
    assert not one.equals(other)


def test_names_structures_maxima_and_constraints():
    named = tw.multistart(lambda p: np.sin(p["t"]) + p["t"] / 9, {"t": (0, 9)}, maximize=True)
    assert named.verdict == "maximum"
    assert [round(found.x["t"]) for found in named.minima] == [8, 2]
    assert named.minima[0].fun == named.fun > named.minima[1].fun
    matrix = tw.multistart(
        lambda w, a: np.sum((w - a) ** 2), Bounds(-2, 2), 8, args=1, x0=np.eye(2)
    )
    np.testing.assert_allclose(matrix.x, np.ones((2, 2)))
    disc = tw.multistart("x y", [(-2, 2)] * 2, 16, constraints="x^2 + y^2 <= 2")
    assert places(disc) == [(-1, 1), (1, -1)]


def test_the_number_of_hops_may_be_set():
    assert [tw.multistart(rastrigin, SQUARE, hops=hops).hops for hops in (0, 75)] == [0, 75]


def test_a_search_that_is_cut_short_says_so():
    result = tw.multistart(rastrigin, [(-4, 6)] * 30, hops=10**9, options={"maxtime": 0.2})
    assert "cut short" in result.message
    assert result.fun <= result.minima[0].fun


def test_no_success_is_claimed_where_there_is_no_minimum():
    assert not tw.multistart("-1/(x^2 + y^2 - 1)^2", SQUARE, 16, hops=0).success
    with pytest.raises(tw.DomainError, match="No start leads to a finite value"):
        tw.multistart("ln(x)", [(-2, -1)])


def test_the_result_prints_pickles_and_becomes_json():
    result = pickle.loads(pickle.dumps(tw.multistart(himmelblau.formula, SQUARE)))
    assert "at (3, 2), reached" in repr(result)
    assert len(json.loads(json.dumps(result.to_json()))["minima"]) == 4


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"bounds": [(0, 1), (0, None)]}, r"give x\[1\] a finite bound"),
        ({"bounds": None}, "pair for each variable"),
        ({"bounds": [(0, 1), (1, 0)]}, "No value of"),
        ({"starts": 0}, "starts must be"),
        ({"starts": 10**12}, "at most"),
        ({"seed": -1}, "seed must be"),
    ],
)
def test_bad_input_is_named(arguments, words):
    with pytest.raises(ValueError, match=words):
        tw.multistart(himmelblau, **{"bounds": SQUARE, **arguments})


@pytest.mark.parametrize(
    "arguments",
    [
        ["himmelblau"],
        [himmelblau.formula, "--bounds", "-5:5", "--starts", "50"],
        [himmelblau.formula, "--bounds", "y=-5:5,x=-5:5", "--seed", "3"],
    ],
)
def test_the_command_lists_the_minima(arguments, capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["minimize", *arguments, "--global", "--json"])
    minima = json.loads(capsys.readouterr().out)["minima"]
    assert sorted(round(found["x"]["x"]) for found in minima) == [-4, -3, 3, 4]


@pytest.mark.parametrize(
    ("arguments", "words"), [(["--global"], "needs a box"), (["--seed", "1"], "goes with --global")]
)
def test_the_command_says_what_is_missing(arguments, words, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["minimize", "x^2", *arguments])
    assert words in capsys.readouterr().err


def test_groups_are_the_clusters_that_made_the_points():
    random = np.random.default_rng(0)
    centres, made = np.indices((4, 4, 4)).reshape(3, -1).T, random.integers(64, size=2000)
    labels = group(centres[made] + random.uniform(-1e-4, 1e-4, (2000, 3)), 1e-3)
    assert len(set(labels)) == len(set(zip(labels, made))) == 64


def test_ctrl_c_leaves_the_best_so_far():
    box = [(-4, 6)] * 6
    tw.multistart(rastrigin, box, hops=0)
    with ctrl_c_after(0.5) as caught:
        tw.multistart(rastrigin, box, hops=10**9)
    assert "cut short" in caught.value.result.message
    assert caught.value.result.fun <= caught.value.result.minima[0].fun + 1e-12


def test_one_pair_serves_all_variables_if_their_number_is_known():
    assert tw.multistart("(x-1)^2 + (y-3)^2", (0, 2), 4).x == pytest.approx([1, 2])
    assert tw.multistart(himmelblau.fun, (1, 4), 4, x0=[1, 1]).x == pytest.approx([3, 2])
    assert tw.multistart(lambda x: (x[0] - 1) ** 2, (0, 2), 4).x == pytest.approx([1])


def unpacking(p):
    x, y = p
    return x**2 + y**2


@pytest.mark.parametrize("fun", [lambda x: x[0] ** 2 + x[1] ** 2, unpacking])
def test_one_pair_for_a_function_of_more_variables_is_named_as_the_cause(fun):
    with pytest.raises(ValueError, match=r"bounds has one .* Give a pair for each variable"):
        tw.multistart(fun, (0, 2), 4)


def test_a_wrong_number_of_pairs_for_a_formula_is_named_as_the_cause():
    with pytest.raises(ValueError, match="a variable for each pair in bounds"):
        tw.multistart("x^2 + y^2", [(0, 2)] * 3, 4)
