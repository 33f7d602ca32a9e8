"""The report in a real browser, and the commands that write it."""

import json
import shutil

import numpy as np
import pytest

import talweg as tw
from talweg.lab.report.serialising import serialise
from tests.cli.test_commands import talweg  # noqa: F401

GD = tw.GradientDescent

FLAGS = [
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--disable-quic", "--no-first-run", "--enable-unsafe-swiftshader"),
]


@pytest.fixture(scope="module")
def browser():
    found = next(
        filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
    )
    if found is None:
        pytest.skip("There is no Chromium on the PATH.")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found, args=FLAGS)


@pytest.fixture
def visit(browser):
    """Opens a report, which must cause no error and no request."""
    page, faults, requests = browser.new_page(offline=True), [], []
    page.set_default_timeout(120_000)
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("request", lambda request: requests.append(request.url))

    def open_report(path):
        page.goto(path.as_uri())
        page.locator("body[data-ready]").wait_for()
        return page

    yield open_report
    page.close()
    assert not faults
    assert len([url for url in requests if not url.startswith(("data:", "blob:"))]) == 1


def test_the_first_command_writes_a_report_that_replays_the_runs(talweg, visit, tmp_path):  # noqa: F811
    outcome = talweg("compare", "rosenbrock", "--out", "report.html")
    assert outcome.status == 0 and outcome.out.count(" minimum") == 6
    assert (tmp_path / "report.html").stat().st_size < 6e6
    page = visit(tmp_path / "report.html")
    assert page.locator("tbody tr").count() == page.locator("dd").count() == 6
    assert page.locator("#surface canvas").count() and page.locator("#map .contourlevel").count()

    newton = "document.getElementById('map').data.find(trace => trace.name == 'newton')"
    assert page.evaluate(f"{newton}.x.at(-1)") == pytest.approx(1)
    page.locator("#frame").fill("2")
    assert page.locator("#step").inner_text() == "step 2"
    page.wait_for_function(f"() => {newton}.customdata.join() == '0,1,2'")
    page.locator("input[value=end]").check()
    page.locator("input[value=evaluations]").check()
    page.locator("#value .xtitle", has_text="evaluations").wait_for()
    page.locator("#play").dispatch_event("click")
    page.locator("#step", has_not_text="step 2").wait_for()


DRAWN = """(id) => {
  const { _fullData, _fullLayout: { xaxis, yaxis } } = document.getElementById(id);
  const axes = [xaxis, yaxis];
  const curves = _fullData.filter((trace) => trace.showlegend).map((trace) => {
    const ends = [trace.x.at(-1), trace.y.at(-1)];
    const shares = axes.map((axis, i) => axis.c2p(ends[i]) / axis._length);
    const isInside = shares.every((share) => 0 < share && share < 1);
    const marker = document.querySelector(`#${id} .trace${trace.uid} .point:last-child`);
    const isMarked = isInside && marker?.getBoundingClientRect().width > 5;
    return { name: trace.name, x: trace.x, y: trace.y, told: trace.customdata, isMarked };
  });
  const names = axes.map((axis) => axis.title.text);
  return { types: axes.map((axis) => axis.type), names, curves };
}"""


def chart(page, name, against="iterations"):
    """Return the axes and the curves that Plotly has drawn."""
    page.locator(f"input[value={against}]").check()
    page.locator(f"#{name} .xtitle", has_text=against).wait_for()
    return page.evaluate(DRAWN, name)


def hover(page, name, x, y):
    """Return what is shown with the pointer at this place of a chart."""
    page.locator(f"#{name}").scroll_into_view_if_needed()
    place = """([id, x, y]) => {
      const plot = document.getElementById(id), { xaxis, yaxis } = plot._fullLayout;
      const { left, top } = plot.getBoundingClientRect();
      return [left + xaxis._offset + xaxis.c2p(x), top + yaxis._offset + yaxis.c2p(y)];
    }"""
    page.mouse.move(*page.evaluate(place, [name, x, y]))
    return page.locator(f"#{name} .hovertext .nums").text_content().replace("−", "-")


def in_seconds(number, unit):
    return float(number) * {"s": 1, "ms": 1e-3, "µs": 1e-6}[unit.strip("()")]


def test_the_curves_follow_the_recurrences_on_a_linear_axis(talweg, visit, tmp_path):  # noqa: F811
    methods = ["gd:lr=0.01", "momentum:lr=0.01", "nesterov:lr=0.14", "adam:lr=0.1"]
    asked = [word for method in methods for word in ("--method", method)]
    talweg("compare", "x^2 + 5y^2", "--start", "5,5", *asked, "--out", "r.html")
    page = visit(tmp_path / "r.html")
    value, gradient = chart(page, "value"), chart(page, "gradient")
    assert value["types"] == gradient["types"] == ["linear", "log"]

    rules = [
        lambda g, v, m, s, k: 0.01 * g,
        lambda g, v, m, s, k: 0.01 * v,
        lambda g, v, m, s, k: 0.14 * (g + 0.9 * v),
        lambda g, v, m, s, k: 0.1 * m / (1 - 0.9**k) / (np.sqrt(s / (1 - 0.999**k)) + 1e-8),
    ]
    for rule, values, norms in zip(rules, value["curves"], gradient["curves"], strict=True):
        path, v, m, s = [np.array([5.0, 5.0])], 0, 0, 0
        for k in range(1, len(values["x"])):
            g = [2, 10] * path[-1]
            v, m, s = 0.9 * v + g, 0.9 * m + 0.1 * g, 0.999 * s + 0.001 * g**2
            path.append(path[-1] - rule(g, v, m, s, k))
        assert values["x"] == norms["x"] == list(range(len(path)))
        np.testing.assert_allclose(values["y"], np.square(path) @ [1, 5], rtol=1e-6)
        np.testing.assert_allclose(norms["y"], np.hypot(*(np.array(path) * [2, 10]).T), rtol=1e-6)

    step, level = hover(page, "value", 150, 0.058).split(": ")
    assert abs(int(step) - 150) <= 6  # A step is less than half a pixel.
    assert float(level) == pytest.approx(25 * 0.98 ** (2 * int(step)), rel=1e-6)

    timed, cells = chart(page, "value", "time"), page.locator("td:nth-child(5)").all_inner_texts()
    ends = [in_seconds(curve["x"][-1], timed["names"][0].split()[1]) for curve in timed["curves"]]
    assert ends == pytest.approx([in_seconds(*cell.split()) for cell in cells], rel=0.006)


RACES = {
    "none, one and many steps": ("x^2 + 5y^2", [5, 5], [GD(lr=1e200), "newton", GD(lr=0.001)], 0),
    "a start at the minimum": ("x^2 + y^2", [0, 0], [GD(lr=0.1), "newton"], 0),
    "an exact zero": ("(x - 1)^2 - 3", [5], [GD(lr=0.5), GD(lr=0.1)], -3),
    "a fall without end": ("x^3 - 3x", [2], [GD(lr=0.1), GD(lr=0.4)], 0),
    "no minimum": ("x^2 - 7", [2], [("gd", {"lr": 0.1, "maxiter": 3}), GD(lr=1.2)], 0),
}


@pytest.mark.parametrize(("fun", "x0", "methods", "baseline"), RACES.values(), ids=RACES)
def test_every_drawn_point_is_one_of_the_history(visit, tmp_path, fun, x0, methods, baseline):
    comparison = tw.compare(fun, x0, methods)
    comparison.save(tmp_path / "a.html")
    page = visit(tmp_path / "a.html")
    assert page.locator("#step").inner_text() == f"step {max(r.nit for r in comparison):,}"
    for against, column in {"iterations": "nit", "evaluations": "nfev", "time": "seconds"}.items():
        for name in ("value", "gradient"):
            drawn = chart(page, name, against)
            unit = in_seconds(1, drawn["names"][0].split()[1]) if against == "time" else 1
            for curve, run in zip(drawn["curves"], comparison.runs, strict=True):
                history, told = run.result.history, np.array(curve["told"], float)
                work = getattr(history, column) / unit
                level = history.fun - baseline if name == "value" else history.gradient_norm
                rows = np.searchsorted(work, told[:, 0])
                assert np.array_equal(work[rows], told[:, 0])
                np.testing.assert_allclose(told[:, 1], level[rows], 1e-9, 1e-15 * abs(baseline))
                assert (rows[0], rows[-1]) == (0, np.flatnonzero(np.isfinite(level))[-1])
                for kind, placed, true in zip(drawn["types"], (curve["x"], curve["y"]), told.T):
                    is_moved = (true == 0) & (kind == "log")
                    assert np.array_equal(placed != true, is_moved)
                    assert (np.array(placed)[is_moved] < true[true > 0].min(initial=np.inf)).all()
                assert curve["isMarked"] or (run.has_diverged and run.result.nit > 0)


def test_the_map_tells_true_values_far_from_zero(visit, tmp_path):
    comparison = tw.compare("(x - 1000)^2 + 5y^2 - 1e6", [1005, 5], [GD(lr=0.01)])
    comparison.save(tmp_path / "a.html")
    page = visit(tmp_path / "a.html")
    point, value = hover(page, "map", 1001, 4).split(": ")
    x, y = map(float, point.strip("()").split(","))
    assert float(value) == pytest.approx((x - 1000) ** 2 + 5 * y**2 - 1e6, abs=0.02)
    page.locator("#frame").fill("12")
    step = int(page.locator("#step").inner_text().split()[1])
    head = "document.getElementById('map').data.findLast(trace => trace.name.startsWith('gd'))"
    page.wait_for_function(f"() => {head}.customdata[0] == {step}")
    expected = [1000 + 5 * 0.98**step, 5 * 0.9**step]
    assert page.evaluate(f"[{head}.x[0], {head}.y[0]]") == pytest.approx(expected, rel=1e-12)


def test_numbers_reach_the_page_as_what_they_are(visit, tmp_path):
    tw.compare(["bowl"], methods="bfgs").save(tmp_path / "a.html")
    scalars = [np.False_, np.True_, np.uint8(7), np.int64(-3), np.float32(0.5), np.array(2.5)]
    odd = [np.nan, np.float32("inf"), np.float64("-inf")]
    arrays = [np.array(odd), np.array([True]), np.eye(2, 3).T, np.arange(2), np.zeros(0)]
    read = visit(tmp_path / "a.html").evaluate(
        "text => JSON.parse(text, revive)", serialise([scalars, odd, arrays])
    )
    assert repr(read[0]) == "[False, True, 7, -3, 0.5, 2.5]"
    assert repr(read[1]) == repr(read[2][0]) == "[nan, inf, -inf]"
    assert repr(read[2][1:]) == "[[True], [[1, 0], [0, 1], [0, 0]], [0, 1], []]"


@pytest.mark.parametrize(
    "item", [1j, {1: 2}, {3}, b"a", np.datetime64(0, "ns"), np.array(["a"]), np.zeros((1, 1, 1))]
)
def test_the_serialiser_refuses_what_it_does_not_know(item):
    with pytest.raises(TypeError, match="A report cannot hold"):
        serialise({"deep": [item]})


def test_markup_stays_text_in_the_report(visit, tmp_path):
    label = "</script><b>a</b> %{x} $y$ &amp;"
    name = "<i>x</i>"
    comparison = tw.compare(
        f"(`{name}` - 1)^2", {name: 3}, {label: "bfgs"}, bounds=[(2, None)], title=label
    )
    comparison.save(tmp_path / "a.html")
    page = visit(tmp_path / "a.html")
    assert page.title() == page.locator("h1").inner_text() == f"{label} from (3)"
    assert label in page.locator("#map .legendtext").all_text_contents()
    assert page.locator("#map .xtitle").text_content() == name
    assert not page.locator("b, i").count()


def test_several_problems_get_a_profile(talweg, visit, tmp_path):  # noqa: F811
    asked = ["bowl", "booth", "well", "--method", "gd", "--method", "bfgs", "--json"]
    rows = talweg("compare", *asked, "--out", "a.html").json["rows"]
    page = visit(tmp_path / "a.html")
    for against in ("iterations", "evaluations"):
        costs = [row[against] if row["verdict"] == "minimum" else np.inf for row in rows]
        costs, drawn = np.reshape(costs, (3, 2)), chart(page, "profile", against)
        assert drawn["types"] == ["log", "linear"]
        for curve, own in zip(drawn["curves"], costs.T / costs.min(axis=1), strict=True):
            assert curve["y"] == [np.mean(own <= ratio) for ratio in curve["x"]]
            assert set(own) - {np.inf} <= set(curve["x"])


def test_the_commands(talweg, tmp_path):  # noqa: F811
    methods = ["--method", "gd:lr=0.1", "--method", "adam:lr=0.7"]
    compared = talweg(
        "compare", "x^2 + 5y^2", "--start", "5,5", *methods, "--out", "a.png", "--json"
    )
    assert [row["iterations"] for row in compared.json["rows"]] == [73, 280]
    swept = talweg(
        "sweep", "bowl", "--method", "momentum", "--vary", "momentum=0,0.5,0.9", "--json"
    )
    assert [row["momentum"] for row in swept.json["rows"]] == [0, 0.5, 0.9]
    (tmp_path / "mine.py").write_text("def f(x):\n    return (x[0]**2 - 1)**2 + x[1]**2\n")
    talweg("basins", "mine.py:f", "--box", "-2:2", "--size", "8", "--out", "b.json")
    rows = json.loads((tmp_path / "b.json").read_text())["rows"]
    assert [round(row["at x[0]"], 5) for row in rows] == [-1, 1]
    assert (tmp_path / "a.png").exists()


@pytest.mark.parametrize(("n", "method"), [(100, "bfgs"), (101, "l-bfgs")])
def test_a_wide_map_of_basins_does_without_a_matrix(talweg, n, method):  # noqa: F811
    title = talweg("basins", f"rastrigin:n={n}", "--size", "2", "--json").json["title"]
    assert title.startswith(f"Basins of {method} on")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("compare bowl --out a.jpg", "Unknown kind of file"),
        ("compare bowl --out missing/a.png", "there is no folder"),
        ("compare bowl --figure zoom", "needs a file"),
        ("compare bowl --out a.png --against time", "--against goes with"),
        ("sweep bowl --vary lr=0:1:5:log", "must lie above 0"),
        ("basins bowl --box 1", "--box: write low:high"),
    ],
)
def test_bad_arguments_are_refused_before_any_work(talweg, arguments, words):  # noqa: F811
    outcome = talweg(*arguments.split())
    assert (outcome.status, outcome.out) == (2, "") and words in outcome.err
