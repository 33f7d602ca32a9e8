"""Comparisons, sweeps and basins: their numbers, and their tables in each format."""

import csv
import io
import itertools
import json
import math
import pickle
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import talweg as tw
from talweg.lab.functions import himmelblau, rosenbrock
from talweg.lab.runs.theory import predicted_factor
from talweg.lab.views.table import Column, Table

GD = tw.GradientDescent


@pytest.fixture(scope="module")
def comparison():
    return tw.compare("bowl", methods=[GD(lr=0.01), ("adam", {"lr": 0.7}), GD(lr=0.21), "bfgs"])


def test_a_comparison_gives_the_reference_counts_and_survives_a_divergence(comparison):
    rows = comparison.table.rows
    assert [row["iterations"] for row in rows[:2]] == [798, 280]
    assert [row["verdict"] for row in rows] == ["minimum", "minimum", "diverged", "minimum"]
    assert [row["rate"] for row in rows] == [0.01, 0.7, 0.21, None]
    assert rows[0]["distance"] == pytest.approx(np.linalg.norm(comparison[0].x))
    assert all(row["seconds"] > 0 for row in rows)
    assert comparison["adam"] is comparison["adam (lr=0.7)"] is comparison[1]
    assert "largest safe rate is 0.2" in " ".join(repr(comparison).split())


@pytest.mark.parametrize("scale", [1e-3, 1.0, 1e6])
def test_a_tuned_rate_is_near_the_best_at_any_scale(scale):
    def bowl(x):
        return scale * (x[0] ** 2 + 5 * x[1] ** 2)

    (row,) = tw.compare(bowl, [5, 5], "gd", options={"tol": 1e-6 * scale}).table.rows
    assert row["tuned"] and row["verdict"] == "minimum"
    assert row["rate"] * scale == pytest.approx(2 / (2 + 10), rel=0.15)


@pytest.mark.parametrize("name", ["gd", "momentum", "adam"])
def test_the_rate_in_the_table_repeats_the_run_and_beats_a_grid(name):
    comparison = tw.compare(rosenbrock, methods=[name])
    rate = float(comparison.table.cells()[1][1])
    rates = tw.sweep(rosenbrock, method=name, vary={"lr": [rate, 1e-4, 1e-3, 1e-2, 0.1, 1]})
    assert rates.iterations[0] == comparison[0].nit == np.nanmin(rates.iterations)


def test_only_a_rate_that_was_left_open_is_tuned():
    methods = [tw.Adam(), tw.Adam(lr=0.001), ("adam", {"lr": 0.001}), tw.Adam(), GD(step="exact")]
    rows = tw.compare("bowl", methods=methods).table.rows
    assert [row["tuned"] for row in rows] == [True, False, False, True, False]
    assert len({row["method"] for row in rows}) == len(rows)


def test_functions_of_any_kind_and_structure():
    def untraceable(p, shift):
        calls.append(1)
        return math.log(p["a"]) ** 2 + np.sum((p["b"] - shift) ** 2)

    calls, start = [], {"a": 3.0, "b": np.zeros(2)}
    known = [{"a": 1, "b": [2, 2]}]
    comparison = tw.compare(
        untraceable, start, {"mine": "bfgs", "slow": "gd"}, args=(2,), minima=known
    )
    assert list(comparison.results) == ["mine", "slow"]
    assert all(row["distance"] < 1e-4 for row in comparison.table.rows)
    assert comparison.to_json()["variables"] == ["a", "b[0]", "b[1]"]
    assert not start["b"].any()


def test_a_known_minimum_outside_the_bounds_is_not_measured_to():
    comparison = tw.compare(himmelblau, methods=["bfgs"], bounds={"x": (None, 0)})
    assert len(comparison.benchmark.minima) == 2 and (comparison.benchmark.minima[:, 0] < 0).all()


@pytest.mark.parametrize(
    "method", [GD(lr=0.01), GD(lr=0.19), tw.Momentum(lr=0.01, momentum=0.5), tw.Nesterov(lr=0.02)]
)
def test_theory_predicts_the_rate_of_convergence(method):
    comparison = tw.compare("bowl", methods=[method], options={"tol": 1e-100})
    norms = comparison[0].history.gradient_norm
    half = len(norms) // 2
    measured = math.log(norms[-1] / norms[half]) / (len(norms) - 1 - half)
    assert math.log(predicted_factor(comparison.benchmark, comparison.runs[0])) == pytest.approx(
        measured, 0.03
    )


def test_a_performance_profile_counts_failures_as_never_solved():
    methods = {"safe": GD(lr=0.01), "bold": GD(lr=0.15)}
    problems = [("x^2 + 5y^2", [5, 5]), ("x^2 + 50y^2", [5, 5])]
    both = tw.compare(problems, methods=methods)
    steps = [result.nit for result in both.races[0]]
    assert both.ratios("iterations").tolist() == [[steps[0] / steps[1], 1], [1, math.inf]]
    safe, bold = both.profile("iterations").curves
    assert (safe.y[0], safe.y[-1], bold.y[0], bold.y[-1]) == (0.5, 1, 0.5, 0.5)
    assert [row["solved"] for row in both.summary.rows] == [2, 1]
    assert len(both.table.rows) == 4


def test_random_starts_are_seeded_and_in_the_box():
    first, again = (tw.compare("himmelblau", methods="bfgs", starts=25) for _ in range(2))
    starts = np.array([comparison.start for comparison in first.races])
    assert starts.shape == (25, 2) and np.abs(starts).max() < 5
    assert np.array_equal(starts, [comparison.start for comparison in again.races])
    assert first.races[0][0].history is None
    assert np.array_equal(first.races[0].recorded[0].result.history.x[-1], first.races[0][0].x)


def test_a_sweep_diverges_where_theory_says():
    rates, pushes = np.array([0.05, 0.19, 0.21, 0.29, 0.31]), np.array([0, 0.5])
    runs = tw.sweep("bowl", method="momentum", vary={"lr": rates, "momentum": pushes})
    is_unstable = rates[:, None] > 2 * (1 + pushes) / 10
    assert np.array_equal(runs.verdicts == "diverged", is_unstable)
    assert np.array_equal(np.isnan(runs.iterations), is_unstable)


def test_a_sweep_holds_one_tuned_rate_and_splits_the_betas():
    runs = tw.sweep("bowl", method="adam", vary={"beta1": [0.5, 0.9], "beta2": [0.99]})
    methods = [result.run.method for result in runs.results.flat]
    assert [method.betas for method in methods] == [(0.5, 0.99), (0.9, 0.99)]
    assert methods[0].lr == methods[1].lr == tw.compare("bowl", methods="adam").runs[0].solver.rate


def test_basins_agree_with_single_solves():
    found = tw.basins(himmelblau, size=16)
    assert np.allclose(found.minima, sorted(himmelblau.minima), atol=1e-6)
    centres = -5 + 10 * (np.arange(16) + 0.5) / 16
    for row, column in [(0, 15), (3, 4), (12, 1), (9, 14)]:
        start = [centres[column], centres[row]]
        alone = tw.minimize(himmelblau.fun, start, method="bfgs", tol=1e-6, options={"norm": 2})
        assert np.allclose(found.minima[found.labels[row, column]], alone.x, atol=1e-5)


def test_basins_count_undefined_starts_and_leave_out_forbidden_ones():
    found = tw.basins(
        "(x^2 - 1)^2 + ln(y)^2", box=[(-2, 2), (-1, 3)], bounds={"x": (0, None)}, size=8
    )
    shares = {row["verdict"]: row["share"] for row in found.table.rows}
    assert shares == {"minimum": 0.75, "undefined": 0.25}
    assert (found.labels[:, :4] == -1).all()


def test_exports_hold_the_same_numbers(comparison, tmp_path):
    for suffix in ("csv", "json", "md", "tex"):
        comparison.save(tmp_path / f"comparison.{suffix}")
    data = json.loads((tmp_path / "comparison.json").read_text(), parse_constant=pytest.fail)
    rows = list(csv.DictReader(io.StringIO((tmp_path / "comparison.csv").read_text("utf-8"))))
    assert data["version"] == 1
    assert [float(row["value"]) for row in rows] == [row["value"] for row in data["rows"]]
    assert [row["value"] for row in data["rows"]] == [result.fun for result in comparison]
    assert all(
        "798" in (tmp_path / f"comparison.{kind}").read_text("utf-8") for kind in ("md", "tex")
    )


def test_text_stays_text_in_every_format():
    texts = ["=1+1", " @SUM(A1)", "<b>|x_1|</b> $y$\n[a](b)", r"\input{x} 5% & #"]
    table = Table(
        [Column("name", "name"), Column("n", "n", str)], [{"name": t, "n": -1} for t in texts]
    )
    cells = list(csv.reader(io.StringIO(table.to_csv())))[1:]
    assert cells[:2] == [["'=1+1", "-1"], ["' @SUM(A1)", "-1"]]
    assert r"\<b\>\|x\_1\|\</b\> \$y\$ \[a\](b)" in table.to_markdown()
    assert r"\textbackslash{}input\{x\} 5\% \& \#" in table.to_latex()
    assert "<b>" not in table.to_html()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: tw.compare("rosenbrok"), "Did you mean 'rosenbrock'"),
        (lambda: tw.compare("x^2"), "Give a start"),
        (lambda: tw.compare("bowl", [1, 2, 3]), "variables of bowl"),
        (lambda: tw.compare("bowl", methods=[]), "nothing to compare"),
        (lambda: tw.compare("bowl", methods=["bgfs"]), "Did you mean 'bfgs'"),
        (lambda: tw.compare("bowl", bound=[(0, 1)]), "Did you mean 'bounds'"),
        (lambda: tw.compare("bowl", box=(1, 1)), "low below a high"),
        (lambda: tw.compare("bowl", variables=["x", "z"]), "Unknown variable 'z'"),
        (lambda: tw.compare("bowl", None, "gd", constraints="x >= 1"), "takes no constraints"),
        (lambda: tw.compare("x^2", [1], starts=3), "give a box"),
        (lambda: tw.compare("ln(x)", [-1], "gd"), "nan at the starting point"),
        (lambda: tw.sweep("bowl", vary={"lrr": [1]}), "Did you mean 'lr'"),
        (lambda: tw.sweep("bowl", vary={"lr": []}), "is empty"),
        (lambda: tw.sweep("bowl", vary={"lr": range(1, 10**9)}), "at most 40,000"),
        (lambda: tw.basins("x^2"), "two variables"),
        (lambda: tw.basins("bowl", size=10**6), "size must be"),
    ],
)
def test_bad_input_is_named(call, words):
    with pytest.raises(ValueError, match=words):
        call()


def test_threads_may_compare_and_save_at_once(tmp_path):
    def work(i):
        comparison = tw.compare(f"x^2 + {i}*y^2", [5, 5], [GD(lr=0.1)])
        comparison.save(tmp_path / f"{i}.png", "value")
        return comparison[0].nit

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(work, [3, 4, 5])) == [73] * 3


def test_no_plotting_library_is_loaded_until_something_is_drawn():
    code = (
        "import sys, talweg; talweg.compare, talweg.sweep, talweg.basins;"
        "assert not {'matplotlib', 'PIL'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("trace", [None, False])
def test_a_comparison_and_its_grid_do_not_depend_on_the_clock(monkeypatch, trace):
    def comparison():
        found = tw.compare("bowl", methods=["gd", "adam"], trace=trace)
        rows = [row | {"seconds": None} for row in found.table.rows]
        return rows, found.benchmark.grid_side(200)

    expected, ticks = comparison(), itertools.count(time.perf_counter())
    monkeypatch.setattr(time, "perf_counter", lambda: next(ticks))  # Each look takes a second.
    assert comparison() == expected


def test_a_limit_of_evaluations_holds_for_each_trial():
    def counted(x):
        calls.append(1)
        return rosenbrock.fun(x)

    calls = []
    comparison = tw.compare(counted, [-1.2, 1], ["gd"], options={"maxfev": 50})
    assert comparison[0].verdict == "budget" and len(calls) < 60 * 50


def test_short_trials_of_a_black_box_do_not_settle_on_an_unstable_rate():
    assert tw.compare("rosenbrock", methods=["gd"], trace=False)[0].success


STUDIES = {
    "comparison": lambda: tw.compare("bowl", methods=["bfgs", GD(lr=0.1)]),
    "tournament": lambda: tw.compare(["bowl", "booth"], methods=["bfgs"]),
    "sweep": lambda: tw.sweep("bowl", method="gd", vary={"lr": [0.1, 0.21]}),
    "basins": lambda: tw.basins("himmelblau", method="newton", size=4),
    "curves": lambda: tw.compare_training(
        lambda w, y: np.mean((y - w) ** 2), [0.0], np.ones(8), ["adam"], epochs=2
    ),
}


@pytest.mark.parametrize("name", STUDIES)
def test_a_summary_is_what_is_printed(name):
    study = STUDIES[name]()
    facts = dict(study.summary())
    assert facts["title"] == study.title and facts["table"] in repr(study)


@pytest.mark.parametrize("name", STUDIES)
def test_tables_pickle_as_plain_data(name):
    study = STUDIES[name]()
    for table in (study.table, study.summary if name == "tournament" else study.overview):
        stored = pickle.dumps(table, 3)
        assert stored.count(b"talweg.") == stored.count(b"talweg.storage\nrestore")
        opened = pickle.loads(stored)
        assert opened.to_markdown() == table.to_markdown() and opened.to_csv() == table.to_csv()
