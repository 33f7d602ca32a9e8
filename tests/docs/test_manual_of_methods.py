"""The manual's table of methods is the registry's."""

from pathlib import Path

from talweg.methods.first_order.base import FirstOrder
from talweg.methods.registry import METHODS

PAGE = Path(__file__).parents[2] / "docs" / "methods.md"


def table():
    lines = ["| Name | What it is | Rule | Options | A step costs |", "|---|---|---|---|---|"]
    for name, method in METHODS.items():
        options = method.defaults().items() - FirstOrder.defaults().items()
        listed = [f"`{k}={v!r}`" for k, v in method.defaults().items() if (k, v) in options]
        names = f"`{name}`, `tw.{method.__name__}`"
        cells = [names, method.summary(), f"`{method.rule}`", ", ".join(listed), method.cost]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(["<!-- methods -->", *lines, "<!-- /methods -->"])


def test_the_table_is_up_to_date():
    assert table() in PAGE.read_text("utf-8"), f"Put this in {PAGE.name}:\n{table()}"
