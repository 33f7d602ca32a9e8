"""`AskTell` is the search of `minimize`, however its values arrive and wherever it is taken up."""

import json
import math
import pickle
from collections import namedtuple

import numpy as np
import pytest

import talweg as tw


def rosenbrock(x):
    return float(np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2))


def drive(search, fun, batches=math.inf):
    while not search.done and batches > 0:
        points, batches = search.ask(), batches - 1
        search.tell(points, [fun(x) for x in points])
    return search


@pytest.mark.parametrize("method", [None, "nelder-mead", tw.NES(restarts=0), "L-BFGS-B"])
def test_it_is_the_search_of_minimize(method, tmp_path):
    def fun(x):
        return math.nan if x[0] < -1.3 else rosenbrock(x)

    arguments = {"method": method, "bounds": [(None, 0.8), (-1, None)]}
    expected = tw.minimize(fun, [-1.2, 1], options={"trace": False, "maxfev": 300}, **arguments)
    search = tw.AskTell([-1.2, 1], options={"maxfev": 300}, **arguments)
    while not search.done:  # In parts, backwards, and through both kinds of storage.
        points = search.ask()[::-2]
        search.tell(points, [fun(x) for x in points])
        search.save(tmp_path / "search.json")
        search = pickle.loads(pickle.dumps(tw.AskTell.load(tmp_path / "search.json")))
    result = search.result
    np.testing.assert_array_equal(result.x, expected.x)
    assert (result.nfev, result.message) == (expected.nfev, expected.message)
    assert search.ask() == []
    json.loads((tmp_path / "search.json").read_text(), parse_constant=pytest.fail)


def test_structure_and_maximum(tmp_path):
    def fun(p):
        return 5 - (p["a"].low - 1) ** 2 - p["a"].high ** 2 - np.sum((p["b"] - 2) ** 2)

    x0 = {"a": namedtuple("Pair", "low high")(0.0, 1.0), "b": np.zeros((2, 1))}
    drive(tw.AskTell(x0, maximize=True), fun, 3).save(tmp_path / "search.json")
    result = drive(tw.AskTell.load(tmp_path / "search.json"), fun).result
    assert result.verdict == "maximum" and result.fun == pytest.approx(5)
    assert result.x["b"].shape == (2, 1)


def test_best_so_far():
    search, values = tw.AskTell([-1.2, 1]), []
    assert search.result is None
    for _ in range(30):
        x = search.ask()[0]
        values.append(rosenbrock(x))
        search.tell([x], values[-1:])
        result = search.result
        assert result.fun == min(values) == rosenbrock(result.x)
        assert result.nfev == len(values) and not result.success and "so far" in str(result)


def test_a_repeated_point_is_a_new_experiment():
    def noisy(seed):
        random = np.random.default_rng(seed)
        return lambda x: (x[0] - 1) ** 2 + 1e-6 * random.normal()

    result = drive(tw.AskTell([0.0], options={"maxfev": 500}), noisy(0)).result
    assert result.x == pytest.approx([1], abs=0.05)


def test_a_drawn_seed_is_kept():
    options = {"seed": np.random.default_rng(), "maxfev": 100}
    search = drive(tw.AskTell([0, 0], "nes", options=options), rosenbrock)
    assert search._retired == 0


def test_a_search_that_departs_from_its_log_goes_on_from_the_best_point(tmp_path):
    path = tmp_path / "search.json"
    search = drive(tw.AskTell([-1.2, 1], "nelder-mead", options={"maxfev": 2000}), rosenbrock, 60)
    search.save(path)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"method": None}))
    later = tw.AskTell.load(path)
    np.testing.assert_array_equal(later.ask(), search.ask())
    best = drive(later, rosenbrock, 1).result
    assert best.fun <= search.result.fun
    np.testing.assert_allclose(later.ask()[0], best.x, atol=1e-3)
    assert drive(later, rosenbrock).result.success


def test_mistakes_record_nothing():
    search = tw.AskTell([0.0, 0.0])
    (x,) = search.ask()
    for points, values in (([x + 1], [1]), ([x, x], [1, 1]), ([x], [1, 2])):
        with pytest.raises(ValueError, match=r"awaited|got 1 point"):
            search.tell(points, values)
    with pytest.raises(tw.DomainError):
        search.tell([x], [math.nan])
    assert search.result is None
    assert drive(search, rosenbrock).result.success
    with pytest.raises(ValueError, match="maxtime"):
        tw.AskTell([0.0], options={"maxtime": 5})


def test_files_that_cannot_be_read(tmp_path):
    tw.AskTell([0.0]).save(path := tmp_path / "search.json")
    text = path.read_text()
    for damaged, words in ((text[:-9], "not a file"), (text.replace('n": 1', 'n": 99'), "newer")):
        path.write_text(damaged)
        with pytest.raises(ValueError, match=words):
            tw.AskTell.load(path)
