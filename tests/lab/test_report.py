"""A recorded report in a real browser, and the commands that write it."""

import json
import re
import runpy
import shlex

import numpy as np
import pytest

import talweg as tw
from talweg.lab.functions import rosenbrock
from talweg.lab.report.serialising import serialise
from tests.cli.test_commands import talweg  # noqa: F401
from tests.support.browser import browser, tab, visit  # noqa: F401

# ruff: noqa: F811

GD = tw.GradientDescent
PLOTS = ("map", "value", "gradient", "surface")
STEADY, CYCLING, DIVERGING = "gd (lr=0.1)", "gd (lr=0.2)", "gd (lr=0.21)"


@pytest.fixture(scope="module")
def race():
    methods = [GD(lr=0.21), GD(lr=0.1), GD(lr=0.2), "bfgs"]
    return tw.compare("x^2 + 5y^2", [5, 5], methods, options={"maxiter": 2000})


@pytest.fixture
def report(visit, race):
    return visit(race, live=False)


def test_the_table_is_the_one_that_is_printed(report, race):
    headings, *printed = race.table.cells()
    shown = report.texts("#results th")
    for row, cells in zip(report("#results tbody tr:first-child").all(), printed, strict=True):
        assert dict(zip(shown, row.locator("td").all_text_contents())) == dict(zip(headings, cells))
    assert report.texts("dd") == [result.message for result in race]


def test_all_plots_follow_any_legend_and_the_slider(report):
    report("#relief .legend button").filter(has_text=CYCLING).click()
    assert all(set(report.drawn(plot)) == {STEADY, DIVERGING, "bfgs"} for plot in PLOTS)
    assert report.texts(".legend [aria-pressed=false]") == [CYCLING] * 2
    assert "lr=0.2 " not in report.texts("#command")[0]

    whole, ticks = report.drawn("surface")[STEADY], report.ticks("value")
    report("#frame").fill("2")
    assert [len(report.drawn(plot)[STEADY]) for plot in PLOTS[:3]] == [3, 3, 3]
    assert len(report.drawn("surface")[STEADY]) < len(whole) and report.ticks("value") == ticks


def test_the_slider_reaches_every_step(report):
    for first in (0, 1700):  # Near the end, one stop of the slider is several steps.
        report("#step").fill(str(first))
        for step in range(first + 1, first + 4):
            report("#frame").press("ArrowRight")
            assert report("#step").input_value() == str(step)
    report("#frame").press("End")
    assert report("#step").input_value() == "2000"


@pytest.mark.parametrize(("plot", "choice"), [("map", "end"), ("value", "time")])
def test_a_double_click_goes_back_to_the_chosen_view(report, plot, choice):
    report.drag(plot, (0.1, 0.1), (0.5, 0.5))  # A zoom in one view does not pass to another.
    report(f"[value={choice}]").check()
    before = report.ticks(plot), report.picture(plot)
    report.drag(plot, (0.4, 0.4), (0.6, 0.6))
    assert report.ticks(plot) != before[0]
    report.page.mouse.dblclick(*report.pixel(plot, 0.5, 0.5))
    assert (report.ticks(plot), report.picture(plot)) == before
    if plot == "map":
        assert (
            max(abs(float(tick.replace("−", "-"))) for tick in report.texts("#map .tick.x")) < 0.5
        )


@pytest.mark.parametrize(("width", "media"), [(390, "screen"), (700, "print")])
def test_nothing_is_cut_off_on_a_narrow_or_printed_page(visit, race, width, media):
    report = visit(race, width, live=False)
    report.page.emulate_media(media=media)
    boxes = report("#results td, .plot, dd").evaluate_all(
        "all => all.map((node) => node.getBoundingClientRect().right)"
    )
    assert max(boxes) <= width == report.page.evaluate("document.documentElement.scrollWidth")
    verdicts = report(".verdict").all()
    assert all(cell.is_visible() and cell.bounding_box()["y"] < 900 for cell in verdicts)


def test_plots_let_the_page_scroll(visit, race):
    report = visit(race, 390, live=False)
    touch = report.page.context.new_cdp_session(report.page)
    for plot in ("map", "surface"):
        x, y = report.pixel(plot, 0.5, 0.5)
        top, before = report.page.evaluate("scrollY"), report.ticks(plot)
        for kind, rise in [
            ("touchStart", 0),
            ("touchMove", 40),
            ("touchMove", 80),
            ("touchEnd", 0),
        ]:
            points = [{"x": x, "y": y - rise}] * (kind != "touchEnd")
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        assert report.ticks(plot) == before and report.page.evaluate("scrollY") > top
        wheel = "(node) => node.dispatchEvent(new WheelEvent('wheel', { cancelable: true }))"
        assert report(f"#{plot}").evaluate(wheel)


def test_a_diverging_method_stands_out_with_its_reason(report):
    diverged, cycling = report.texts("#results .failed .reason")
    assert "the largest safe rate is 0.2" in diverged
    assert "oscillates for ever" in cycling and "maxiter" not in cycling
    for plot in PLOTS:
        assert list(report.drawn(plot))[-1] == DIVERGING  # On top.
        assert f"{DIVERGING}: diverged" in report.texts(f"#{plot} .tag")


def test_projected_paths_and_a_higher_minimum_are_marked(visit):
    comparison = tw.compare(rosenbrock.using(n=10), methods=["newton", "bfgs", "l-bfgs"])
    assert [round(result.fun, 2) for result in comparison] == [3.99, 0, 0]
    report = visit(comparison, live=False)
    for plot in ("map", "surface"):
        assert re.fullmatch(r"principal direction 1 \(\d+%\)", report.texts(f"#{plot} .title")[0])
    assert "projected from 10 variables" in report(".projection").inner_text()
    assert report.texts(".verdict") == ["higher minimum", "minimum", "minimum"]
    assert report.texts("#map .tag") == ["newton: higher minimum, off the plane"]


def test_the_surface_turns_during_a_replay_and_goes_back(report):
    opening = report.picture("surface")
    at = report.pixel("surface", 0.5, 0.5)
    page = report.page
    page.locator("#play").dispatch_event("click")
    page.mouse.move(*at)
    page.mouse.down()
    page.mouse.move(at[0] + 100, at[1])
    page.mouse.up()
    look = """async () => {
      await new Promise(requestAnimationFrame);
      const play = document.getElementById("play"), seen = play.textContent;
      play.click();
      return [seen, document.querySelector("#surface canvas").toDataURL()];
    }"""
    seen, turned = page.evaluate(look)
    assert seen == "Pause" and turned != opening
    report("[aria-label='Reset the camera']").click()
    assert report.picture("surface") == opening


def test_a_keyboard_reaches_every_control(report):
    controls = "button, input:not([type=radio]), :checked[type=radio], select, .plot"
    count = report(controls).filter(visible=True).count()
    seen = set()
    for _ in range(count):
        report.page.keyboard.press("Tab")
        seen.add(
            report.page.evaluate(
                "(all) => [...document.querySelectorAll(all)].indexOf(document.activeElement)",
                controls,
            )
        )
    assert len(seen - {-1}) == count
    for plot, key in [("map", "+"), ("value", "ArrowLeft"), ("surface", "ArrowLeft")]:
        before = report(f"#{plot} > svg").inner_html()
        report(f"#{plot}").press(key)
        assert report(f"#{plot} > svg").inner_html() != before
        report(f"#{plot}").press("0")
        assert report(f"#{plot} > svg").inner_html() == before


def test_the_dark_theme_keeps_every_method_in_sight(visit):
    methods = {f"{'a long label ' * 5}{i}": "newton" for i in range(20)}
    report = visit(tw.compare("bowl", methods=methods), live=False)

    def luminances(selector, name):
        style = f"all => all.map((node) => getComputedStyle(node).{name})"
        channels = [re.findall(r"\d+", text) for text in report(selector).evaluate_all(style)]
        return ((np.array(channels, float) / 255 + 0.055) / 1.055) ** 2.4 @ [0.2126, 0.7152, 0.0722]

    assert luminances("body", "backgroundColor") > 0.9
    report.page.emulate_media(color_scheme="dark")
    contrast = (luminances("#map .entry", "color") + 0.05) / (
        luminances("body", "backgroundColor") + 0.05
    )
    assert contrast.min() > 4.5  # WCAG's limit for text.
    report("#theme").select_option("light")
    assert luminances("body", "backgroundColor") > 0.9

    # There are more methods than colours, and their labels differ only at the end.
    assert report.texts("#relief .legend button") == list(methods)
    without_colours = """all => all.map((node) => getComputedStyle(node.firstChild).strokeDasharray
      + node.lastChild.getAttribute("d"))"""
    assert len(set(report("#relief .swatch").evaluate_all(without_colours))) == 20


def test_the_curves_follow_the_recurrence(visit):
    report = visit(tw.compare("x^2 + 5y^2", [5, 5], [GD(lr=0.01)]), live=False)
    places = "all => all.map((tick) => [tick.textContent, +tick.getAttribute('x')])"
    steps, pixels = np.array(report("#value .tick.x").evaluate_all(places), float).T
    line = report.drawn("value")["gd (lr=0.01)"]
    k = np.polyval(np.polyfit(pixels, steps, 1), line[:, 0]).round()
    exact = np.log(25 * 0.98 ** (2 * k) + 125 * 0.9 ** (2 * k))
    assert np.abs(np.polyval(np.polyfit(exact, line[:, 1], 1), exact) - line[:, 1]).max() < 0.5

    report("#value").hover(position=dict(zip("xy", line[len(line) // 3])))
    step, level = map(float, report("#value .tip").inner_text().split("\n")[1].split(": "))
    assert level == pytest.approx(25 * 0.98 ** (2 * step) + 125 * 0.9 ** (2 * step), rel=1e-6)


RACES = {
    "none, one and many steps": ("x^2 + 5y^2", [5, 5], [GD(lr=1e200), "newton", GD(lr=0.001)]),
    "a start at the minimum": ("x^2 + y^2", [0, 0], [GD(lr=0.1), "newton"]),
    "an exact zero": ("(x - 1)^2 - 3", [5], [GD(lr=0.5), GD(lr=0.1)]),
    "a fall without end": ("x^3 - 3x", [2], [GD(lr=0.1), GD(lr=0.4)]),
    "no minimum": ("x^2 - 7", [2], [("gd", {"lr": 0.1, "maxiter": 3}), GD(lr=1.2)]),
}


@pytest.mark.parametrize(("fun", "x0", "methods"), RACES.values(), ids=RACES)
def test_every_drawn_point_is_one_of_the_history(visit, fun, x0, methods):
    comparison = tw.compare(fun, x0, methods)
    report = visit(comparison, live=False)
    for shown, run in zip(report.runs(), comparison.runs, strict=True):
        history, trace = run.result.history, shown["trace"]
        rows = np.searchsorted(history.nit, trace["step"])
        assert (rows[0], rows[-1]) == (0, len(history) - 1)
        columns = history.x[:, 0], history.fun, history.gradient_norm, history.nfev, history.seconds
        for name, column in zip(("u", "value", "gradient", "evaluations", "seconds"), columns):
            np.testing.assert_array_equal(trace[name], column[rows])
    in_sight = {run.label for run in comparison.runs if not (run.has_diverged and run.result.nit)}
    marked = "all => all.map((head) => head.getAttribute('d') && head.parentNode.dataset.label)"
    for against in ("time", "evaluations", "iterations"):
        report(f"[value={against}]").check()
        for plot in ("value", "gradient"):
            assert set(report(f"#{plot} .head").evaluate_all(marked)) >= in_sight


def test_the_map_tells_true_values_far_from_zero(visit):
    report = visit(tw.compare("(x - 1000)^2 + 5y^2 - 1e6", [1005, 5], [GD(lr=0.01)]), live=False)
    report.page.mouse.move(*report.pixel("map", 0.2, 0.8))
    point, value = report("#map .tip").inner_text().split(": ")
    x, y = map(float, point.strip("()").split(","))
    assert float(value) == pytest.approx((x - 1000) ** 2 + 5 * y**2 - 1e6, abs=0.02)


def test_numbers_reach_the_page_as_what_they_are(report):
    scalars = [np.False_, np.True_, np.uint8(7), np.int64(-3), np.float32(0.5), np.array(2.5)]
    odd = [np.nan, np.float32("inf"), np.float64("-inf")]
    arrays = [np.array(odd), np.array([True]), np.eye(2, 3).T, np.arange(2), np.zeros(0)]
    reading = """async (text) => {
      const plain = (item) => (item.length === undefined ? item : Array.from(item, plain));
      return plain(JSON.parse(text, (await import("base/data.js")).revive));
    }"""
    read = report.page.evaluate(reading, serialise([scalars, odd, arrays]))
    assert repr(read[0]) == "[False, True, 7, -3, 0.5, 2.5]"
    assert repr(read[1]) == repr(read[2][0]) == "[nan, inf, -inf]"
    assert repr(read[2][1:]) == "[[True], [[1, 0], [0, 1], [0, 0]], [0, 1], []]"


@pytest.mark.parametrize(
    "item", [1j, {1: 2}, {3}, b"a", np.datetime64(0, "ns"), np.array(["a"]), np.zeros((1, 1, 1))]
)
def test_the_serialiser_refuses_what_it_does_not_know(item):
    with pytest.raises(TypeError, match="A report cannot hold"):
        serialise({"deep": [item]})


def test_markup_stays_text_in_the_report(visit):
    label = "</script><u>a</u> %{x} $y$ &amp;"
    name = "<i>x</i>"
    methods = {label: ("bfgs", {"maxiter": 0})}
    comparison = tw.compare(
        f"(`{name}` - 1)^2", {name: 3}, methods, bounds=[(2, None)], title=label
    )
    report = visit(comparison, live=False)
    assert report.page.title() == report("h1").inner_text() == f"{label} from (3)"
    assert report.texts(".legend button") == [label] and report.texts("#map .title")[0] == name
    assert not report("u, i").count()


MODEL = "def loss(p):\n    return (p['a'] - 1) ** 2 + 3 * p['b'] ** 2\n"


@pytest.mark.parametrize(
    "asked",
    [
        "'-x + x^2 + 5y^2' --start y=1,x=-2 --bounds x=:0.2 --method adam:betas=.8,.9 --tol 1e-4",
        "rosenbrock:b=2,n=3 --slice x1,x3 --box -2:2 --method gd --method gd:step=1/L,maxiter=9",
        "model.py:loss --start a=3,b=1 --minimum 1,0 --method default --method newton:pure=true",
    ],
)
def test_the_command_and_the_call_repeat_the_runs(talweg, visit, tmp_path, asked):
    def ends(outcome):
        return [(row["iterations"], row["x"], row["distance"]) for row in outcome["rows"]]

    (tmp_path / "model.py").write_text(MODEL)
    first = talweg("compare", *shlex.split(asked), "--out", "a.html", "--no-live", "--json").json
    command, call = visit(tmp_path / "a.html").texts("pre")
    assert ends(talweg(*shlex.split(command.replace("\\\n", ""))[1:], "--json").json) == ends(first)
    (tmp_path / "call.py").write_text(call)
    assert ends(runpy.run_path("call.py")["comparison"].to_json()) == ends(first)


def test_several_problems_get_a_profile(talweg, visit, tmp_path):
    asked = ["bowl", "booth", "well", "--method", "gd", "--method", "bfgs", "--json"]
    rows = talweg("compare", *asked, "--out", "a.html").json["rows"]
    report = visit(tmp_path / "a.html")
    for against in ("iterations", "evaluations"):
        costs = [row[against] if row["verdict"] == "minimum" else np.inf for row in rows]
        ratios = np.reshape(costs, (3, 2)).T / np.reshape(costs, (3, 2)).min(axis=1)
        report(f"[value={against}]").check()
        for line, own in zip(report.drawn("profile").values(), ratios, strict=True):
            # The axis is logarithmic, and ends at 1.5 times the largest ratio.
            shares = (line[:, 0] - line[0, 0]) / np.ptp(line[:, 0])
            risers = (1.5 * ratios.max()) ** shares[1:][np.diff(line[:, 1]) < 0]
            assert risers == pytest.approx(sorted(set(own) - {1}), rel=0.01)
    report(".legend button").first.click()
    assert list(report.drawn("profile")) == ["bfgs"]


def test_the_commands(talweg, tmp_path):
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
def test_a_wide_map_of_basins_does_without_a_matrix(talweg, n, method):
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
def test_bad_arguments_are_refused_before_any_work(talweg, arguments, words):
    outcome = talweg(*arguments.split())
    assert (outcome.status, outcome.out) == (2, "") and words in outcome.err
