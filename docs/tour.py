"""Runs the examples of the guided tour, and renews its tables and pictures.

    python docs/tour.py [PAGE...]

The Python blocks of a page run in order, in one namespace. A picture that they save goes into
`images`. The text between `<!-- table: EXPRESSION -->` and `<!-- /table -->` becomes the
`to_markdown()` of that expression.
"""

import re
import sys
import tempfile
from contextlib import chdir
from pathlib import Path
from typing import Any

import matplotlib

from talweg.files import replacing, write_text

DOCS = Path(__file__).resolve().parent
PAGES = ("tour.md", "tour-learning.md")

_PART = re.compile(
    r"^```python\n(?P<code>.*?)^```$|^<!-- table: (?P<study>[^\n]*) -->$.*?^<!-- /table -->$",
    re.MULTILINE | re.DOTALL,
)


def make(page: str, folder: Path) -> dict[str, Any]:
    """Write a page and its pictures into `folder`, and return what its examples defined."""
    namespace: dict[str, Any] = {}

    def renewed(part: re.Match[str]) -> str:
        if part["code"]:
            exec(compile(part["code"], page, "exec"), namespace)
            return part[0]
        table = eval(part["study"], namespace).to_markdown()
        return f"<!-- table: {part['study']} -->\n{table}<!-- /table -->"

    (folder / "images").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        with chdir(scratch), matplotlib.rc_context():
            text = _PART.sub(renewed, (DOCS / page).read_text("utf-8"))
        for picture in Path(scratch).iterdir():
            with replacing(folder / "images" / picture.name) as file:
                file.write(picture.read_bytes())
    write_text(folder / page, text)
    return namespace


if __name__ == "__main__":
    for name in sys.argv[1:] or PAGES:
        make(name, DOCS)
