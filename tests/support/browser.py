"""Reports in a real browser. Tests that use it are skipped where there is none."""

import shutil

import numpy as np
import pytest

FLAGS = [
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--disable-gpu", "--disable-quic", "--no-first-run"),
]


def chromium():
    names = ["chromium", "chromium-browser", "google-chrome"]
    return next(filter(None, map(shutil.which, names)), None)


@pytest.fixture(scope="module")
def browser():
    if chromium() is None:
        pytest.skip("There is no Chromium on the PATH.")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium(), args=FLAGS)


@pytest.fixture(scope="module")
def tab(browser):
    """One serves a whole module, since opening it takes longer than most tests."""
    page = browser.new_page(offline=True, has_touch=True)
    page.set_default_timeout(60_000)
    return page


@pytest.fixture
def visit(tab, tmp_path):
    """Opens a file, or the report of a study, which must cause no error and no request."""
    faults, requests, opened = [], [], []
    listeners = {
        "console": lambda message: message.type == "error" and faults.append(message.text),
        "pageerror": lambda error: faults.append(str(error)),
        "request": lambda request: requests.append(request.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)

    def open_report(source, width=1280, **options):
        if hasattr(source, "save"):
            study, source = source, tmp_path / f"{len(opened)}.html"
            study.save(source, **options)
        opened.append(source.as_uri())
        tab.set_viewport_size({"width": width, "height": 900})
        tab.emulate_media(media="screen", color_scheme="light")
        tab.goto(opened[-1])
        tab.locator("body[data-ready]").wait_for()
        return Report(tab)

    yield open_report
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert not faults
    assert [url for url in requests if not url.startswith("data:")] == opened


class Report:
    """An open page. Whatever is read from it is read once it has come to rest."""

    def __init__(self, page):
        self.page = page

    def settled(self):
        self.page.evaluate(
            """async () => {
              do await new Promise(requestAnimationFrame);
              while (document.body.ariaBusy === "true");
            }"""
        )
        return self.page

    def __call__(self, selector):
        return self.settled().locator(selector)

    def texts(self, selector):
        return self(selector).all_text_contents()

    def state(self, expression):
        return self.settled().evaluate(f"import('base/state.js').then(({{state}}) => {expression})")

    def runs(self):
        """Return the run of each entry, with its trace as arrays."""
        runs = self.state(
            """state.entries.map(({ run }) => run && { ...run, theory: null, x: [...run.x],
              trace: Object.entries(run.trace).map(([name, all]) => [name, all.join()]) })"""
        )
        for run in filter(None, runs):
            run["trace"] = {name: np.array(text.split(","), float) for name, text in run["trace"]}
        return runs

    def drawn(self, plot):
        """Return the pixels of each method's line in a plot, by label, from the bottom up."""
        self(f"#{plot}:not([aria-busy=true])").wait_for()
        lines = self(f"#{plot} .entry").evaluate_all(
            "all => all.map((g) => [g.dataset.label, g.querySelector('.line').getAttribute('d')])"
        )
        numbers = {label: d.replace("M", " ").replace("L", " ").split() for label, d in lines}
        return {label: np.array(own, float).reshape(-1, 2) for label, own in numbers.items()}

    def ticks(self, plot):
        return self.texts(f"#{plot} .tick")

    def picture(self, plot):
        return self(f"#{plot}:not([aria-busy=true]) canvas").evaluate(
            "(canvas) => canvas.toDataURL()"
        )

    def pixel(self, plot, across, up):
        """Return the place on the screen that lies these shares along the axes of a plot."""
        self(f"#{plot}").scroll_into_view_if_needed()
        frames = self(f"#{plot} .frame").all() if plot != "surface" else [self("#surface")]
        box = max((frame.bounding_box() for frame in frames), key=lambda box: box["width"])
        return box["x"] + across * box["width"], box["y"] + (1 - up) * box["height"]

    def drag(self, plot, *shares):
        first, *others = (self.pixel(plot, *at) for at in shares)
        self.page.mouse.move(*first)
        self.page.mouse.down()
        for at in others:
            self.page.mouse.move(*at)
        self.page.mouse.up()

    def enter(self, selector, text):
        self(selector).fill(text)
        self.page.keyboard.press("Enter")
