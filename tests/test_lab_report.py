"""The report in a real browser, and the commands that write it."""

import json
import shutil

import pytest
from test_cli import talweg  # noqa: F401

import talweg as tw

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


def test_the_first_command_writes_a_report_that_replays_the_race(talweg, visit, tmp_path):  # noqa: F811
    outcome = talweg("compare", "rosenbrock", "--out", "report.html")
    assert outcome.status == 0 and outcome.out.count(" minimum") == 6
    assert (tmp_path / "report.html").stat().st_size < 6e6
    page = visit(tmp_path / "report.html")
    assert page.locator("tbody tr").count() == page.locator("dd").count() == 6
    assert page.locator("#surface canvas").count() and page.locator("#map .contourlevel").count()

    newton = "document.getElementById('map').data.find(trace => trace.name == 'newton')"
    assert page.evaluate(f"{newton}.x.at(-1)") == pytest.approx(1)
    page.locator("#moment").fill("2")
    assert page.locator("#step").inner_text() == "step 2"
    page.wait_for_function(f"() => {newton}.customdata.join() == '0,1,2'")
    page.locator("input[value=end]").check()
    page.locator("input[value=evaluations]").check()
    page.locator("#value .xtitle", has_text="evaluations").wait_for()
    page.locator("#play").dispatch_event("click")
    page.locator("#step", has_not_text="step 2").wait_for()


def test_markup_stays_text_in_the_report(visit, tmp_path):
    label = "</script><b>a</b> %{x} $y$ &amp;"
    name = "<i>x</i>"
    race = tw.compare(
        f"(`{name}` - 1)^2", {name: 3}, {label: "bfgs"}, bounds=[(2, None)], title=label
    )
    race.save(tmp_path / "a.html")
    page = visit(tmp_path / "a.html")
    assert page.title() == page.locator("h1").inner_text() == f"{label} from (3)"
    assert label in page.locator("#map .legendtext").all_text_contents()
    assert page.locator("#map .xtitle").text_content() == name
    assert not page.locator("b, i").count()


def test_several_problems_get_a_profile(talweg, visit, tmp_path):  # noqa: F811
    talweg("compare", "bowl", "booth", "--method", "gd", "--method", "bfgs", "--out", "a.html")
    assert visit(tmp_path / "a.html").locator("#profile .scatterlayer .trace").count() == 2


def test_the_commands(talweg, tmp_path):  # noqa: F811
    methods = ["--method", "gd:lr=0.1", "--method", "adam:lr=0.7"]
    raced = talweg("compare", "x^2 + 5y^2", "--start", "5,5", *methods, "--out", "a.png", "--json")
    assert [row["iterations"] for row in raced.json["rows"]] == [73, 280]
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
