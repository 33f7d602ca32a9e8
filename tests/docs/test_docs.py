"""The examples of the manual run, and its links lead somewhere."""

import re
from pathlib import Path
from pkgutil import resolve_name

import pytest

from talweg.methods.registry import find_method
from tests.docs.public_names import PUBLIC_NAMES

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLES = [page for page in PAGES if not page.name.startswith("tour")]  # See test_tour.py.


@pytest.mark.parametrize("page", EXAMPLES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    text, namespace = page.read_text("utf-8"), {"__name__": "__main__"}
    for block in re.finditer(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        source = "\n" * text.count("\n", 0, block.start(1)) + block[1]  # Keeps the line numbers.
        exec(compile(source, str(page), "exec"), namespace)
    assert text.startswith("# ")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_the_methods_that_run_for_those_of_scipy():
    section = (ROOT / "docs" / "from-scipy.md").read_text("utf-8").split("\n## Methods")[1]
    section = section.split("## ")[0]
    rows = [re.findall(r"`(.*?)`", line) for line in section.splitlines() if line[:3] == "| `"]
    said = {theirs: row[-1] for row in rows for theirs in row[:-1]}
    assert len(said) == 15 and said == {name: find_method(name).name for name in said}


def test_every_public_name_is_in_the_reference():
    text = "".join(page.read_text("utf-8") for page in (ROOT / "docs" / "reference").glob("*.md"))
    listed = [resolve_name(name) for name in re.findall(r"^::: (\S+)$", text, re.MULTILINE)]
    missing = [f"::: {name}" for name in PUBLIC_NAMES if resolve_name(name) not in listed]
    assert not missing, "Add these lines to the pages in docs/reference."
    assert len(set(listed)) == len(listed), "A name is listed twice."
