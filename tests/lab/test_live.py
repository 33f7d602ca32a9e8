"""The live report in a real browser: its runs are Python's, and its controls steer them."""

import re
import shlex

import numpy as np
import pytest

import talweg as tw
from talweg.lab.functions import rosenbrock
from talweg.lab.live import kernels
from tests.cli.test_commands import talweg  # noqa: F401
from tests.support.browser import browser, tab, visit  # noqa: F401
from tests.support.devices import linked_modules  # noqa: F401

# ruff: noqa: F811

GD = tw.GradientDescent
TIMES = np.linspace(0, 2, 30)
SIGNAL = 2 * np.exp(-TIMES) + 0.01 * np.cos(7 * TIMES)


@pytest.fixture(autouse=True)
def few_methods(monkeypatch):
    """Each kernel takes seconds to compile. The benchmark `live_lab` compares them all."""
    monkeypatch.setattr(kernels, "NAMES", ["gd", "momentum", "nesterov", "bfgs"])


def assert_agrees(report, comparison, start):
    """Check the page's runs from `start` against Python's, and return them."""
    report.enter("#start", ", ".join(map(str, start)))
    runs = report.runs()
    for shown, own in zip(runs, comparison.runs, strict=True):
        result = own.solver.solve(comparison.benchmark, np.array(start, float), record=True)
        assert shown["isLive"] and (shown["verdict"], shown["nit"]) == (result.verdict, result.nit)
        assert shown["x"] == pytest.approx(result.run.x, rel=1e-7, abs=1e-9)
        history, trace = result.history, shown["trace"]
        assert np.array_equal(trace["step"], history.nit)
        assert np.array_equal(trace["evaluations"][:-1], history.nfev[:-1])
        np.testing.assert_allclose(trace["value"], history.fun, 1e-7, 1e-9)
        np.testing.assert_allclose(trace["gradient"], history.gradient_norm, 1e-6, 1e-8)
        if len(start) <= 2:
            np.testing.assert_allclose(trace["u"], history.x[:, 0], 1e-7, 1e-9)
        for advice in ("largest safe rate is [^:]*", "oscillates for ever", "no rate above \\S*"):
            assert re.findall(advice, shown["message"]) == re.findall(advice, result.message)
    return runs


def decay_misfit(p):
    return np.mean((p[0] * np.exp(-p[1] * TIMES) - SIGNAL) ** 2)


def huber(x):
    return (x[0] ** 2 / 2 if abs(x[0]) < 1 else abs(x[0]) - 0.5) + x[1] ** 2


NESTEROV = tw.Nesterov(lr=0.4, momentum=0.555, averaged=True)
CASES = {
    "steady, cycling, overshooting and diverging": (
        ("x^2 + 5y^2", [5, 5], [GD(lr=0.1), GD(lr=0.2), GD(lr=0.20001), GD(lr=0.3), NESTEROV]),
        {"options": {"maxiter": 500}},
        [-3, 4],
        "minimum budget budget diverged diverged",
    ),
    "a saddle": (("x^2 + y^4 - y^2", [1, 1], [GD(lr=0.1), "bfgs"]), {}, [2, 0], "saddle saddle"),
    "a plateau": (("well", None, [GD(lr=0.05)]), {}, [2, 2], "plateau"),
    "no end": (("x^3 - 3x", [2], [GD(lr=0.1)]), {}, [-2], "unbounded"),
    "huge angles": (("x^2 + y^2 + cos(x*y)", [2, 1], [GD(lr=3)]), {}, [2, 2], "diverged"),
    "a hole": (("x - ln(x)", [2], [GD(lr=5), "bfgs"]), {}, [3], "undefined minimum"),
    "bounds": (("booth", None, ["bfgs"]), {"bounds": [(-9, 0), (-9, 9)]}, [-2, 5], "minimum"),
    "data": ((decay_misfit, [1, 2], [tw.Momentum(lr=0.3)]), {}, [1.5, 0.5], "minimum"),
    "branches": ((huber, [3, 1], [GD(lr=0.3)]), {}, [-2.5, 2], "minimum"),
    "a limit on evaluations": (
        ("bowl", None, [("gd", {"lr": 1e-3, "maxfev": 50})]),
        {},
        [1, 2],
        "budget",
    ),
    "a history that is thinned": (
        ("bowl", None, [GD(lr=1e-6)]),
        {"options": {"maxiter": 140_001}},
        [1, 2],
        "budget",
    ),
    "five variables": (
        (rosenbrock.using(n=5, b=2), None, ["bfgs"]),
        {},
        [0, 1, 2, 1, 0],
        "minimum",
    ),
}


@pytest.mark.parametrize(("given", "keywords", "start", "verdicts"), CASES.values(), ids=CASES)
def test_paths_and_verdicts_are_those_of_python(visit, given, keywords, start, verdicts):
    comparison = tw.compare(*given, **keywords)
    runs = assert_agrees(visit(comparison), comparison, start)
    assert [run["verdict"] for run in runs] == verdicts.split()


def test_the_command_on_screen_repeats_what_the_controls_have_set(talweg, visit, tmp_path):
    talweg("compare", "himmelblau", "--method", "gd", "--method", "bfgs", "--out", "r.html")
    assert (tmp_path / "r.html").stat().st_size < 1e6
    report = visit(tmp_path / "r.html")
    assert "is live" in report("#mode").inner_text()
    opening = report.texts("#results td"), report.ticks("map")

    report.drag("map", (0.5, 0.5), (0.3, 0.4), (0.25, 0.8))
    handle, target = report("#map .start").bounding_box(), report.pixel("map", 0.25, 0.8)
    assert (handle["x"], handle["y"]) == pytest.approx(target, abs=2)
    before = report.state("state.start")
    report("#map .start").press("ArrowRight")
    assert np.sign(np.subtract(report.state("state.start"), before)).tolist() == [1, 0]
    report("[aria-label='Remove bfgs']").click()
    report("#addable").select_option("nesterov")
    report("#add").click()
    report("[data-name=momentum] [type=range]").fill("50")
    report("[data-name=lr] [type=range]").first.press("ArrowLeft")

    command = report.texts("#command")[0].replace("\\\n", "")
    assert "momentum=0.5" in command and "bfgs" not in command
    repeated = talweg(*shlex.split(command)[1:], "--json").json
    assert report("h1").inner_text() == repeated["title"]
    for run, row in zip(report.runs(), repeated["rows"], strict=True):
        assert (run["nit"], run["nfev"]) == (row["iterations"], row["evaluations"])
        assert run["x"] == pytest.approx(row["x"]) and run["x"] == pytest.approx(
            [-2.805118, 3.131313]
        )
    assert report.texts("#relief .legend button") == [row["method"] for row in repeated["rows"]]

    report("[value=end]").check()  # It follows the runs to another minimum than the recording's.
    assert all(tick.startswith(("−2", "−3")) for tick in report.texts("#map .tick.x"))
    report("[value=whole]").check()
    report("#restore").click()
    assert (report.texts("#results td"), report.ticks("map")) == opening
    report.enter("#start", ", ".join(map(str, repeated["start"])))  # The runners serve again.
    assert report.runs()[0]["x"] == pytest.approx([-2.805118, 3.131313])


def test_a_zoom_and_its_double_click_leave_the_start_alone(visit):
    report = visit(tw.compare("bowl", methods=[GD(lr=0.1)]))
    ticks = report.ticks("map")
    report.page.keyboard.down("Shift")
    report.drag("map", (0.1, 0.1), (0.3, 0.3))
    report.page.keyboard.up("Shift")
    report.page.mouse.move(*report.pixel("map", 0.9, 0.1))
    point, value = report("#map .tip").inner_text().split(": ")
    x, y = map(float, point.strip("()").split(","))
    assert report.ticks("map") != ticks and float(value) == pytest.approx(x * x + 5 * y * y, 1e-5)
    report.page.mouse.dblclick(*report.pixel("map", 0.9, 0.1))
    assert report.ticks("map") == ticks and report.state("state.start") == [5, 5]


def test_bad_input_is_named_and_changes_nothing(visit):
    methods = {"<i>mine</i>": tw.Momentum(lr=0.1), "default": "default"}
    report = visit(tw.compare("x - ln(x)", [2], methods, bounds=[(-1, 9)]))
    for field, text, words in [
        ("#start", "<u>1</u>", "“<u>1</u>” is not a number"),
        ("#start", "1, 2", "a number for each of: x."),
        ("#start", "10", "within the bounds"),
        ("[data-name=lr] [type=text]", "0", "above 0"),
        ("[data-name=momentum] [type=text]", "1", "below 1"),
    ]:
        report.enter(field, text)
        assert words in report("#fault").inner_text()
    assert not any(run.get("isLive") for run in report.runs()) and not report("i, u").count()

    report.enter("#start", "-0.5")
    assert report.texts(".verdict") == ["undefined", "not run"]
    undefined, left_behind = report.texts(".reason")
    assert "nan at this start" in undefined and "only in Python" in left_behind


def test_a_branch_that_the_page_lacks_is_no_success(visit):
    def far_off(x):
        return x[0] ** 2 if x[0] < 100 else 200 * x[0] - 1e4

    report = visit(tw.compare(far_off, [3], [GD(lr=0.3)]))
    report.enter("#start", "150")
    assert report.texts(".verdict") == ["unverified"] and "only Python" in report.texts("dd")[0]


def square(x):
    return x @ x


@pytest.mark.parametrize(
    ("fun", "x0", "keywords", "words"),
    [
        (lambda x: float(str(x @ x)), [1, 2], {}, "it is not traced. The derivatives are finite"),
        (square, [1, 2], {"jac": lambda x: 2 * x}, "its own jac"),
        (square, [1, 2], {"constraints": {"type": "eq", "fun": lambda x: x[0] - 1}}, "constraints"),
        (square, np.ones(101), {}, "over 100 variables"),
        (lambda x: np.sort(x * x) @ np.arange(1, 41), np.arange(40) / 40, {}, "it needs a sort"),
    ],
)
def test_a_function_that_cannot_go_into_the_page_is_a_recording(visit, fun, x0, keywords, words):
    report = visit(tw.compare(fun, x0, ["default"], options={"maxiter": 3}, **keywords))
    said = report("#mode").inner_text()
    assert said.startswith("This page is a recording.") and words in said
    assert not report("#controls").is_visible() and len(report.drawn("map")["default"])
