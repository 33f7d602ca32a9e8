"""What the results of the lab share: a table, a figure, and the files that hold them."""

import json
from abc import abstractmethod
from base64 import b64encode
from collections.abc import Sequence
from html import escape
from io import BytesIO
from pathlib import Path
from textwrap import fill
from typing import TYPE_CHECKING, Any, ClassVar

from talweg.errors import unknown_name
from talweg.files import PICTURES, FilePath, check_destination, write_text
from talweg.lab.report.pages import Summary, page
from talweg.lab.views.table import Table
from talweg.plotting.formatting import one_line
from talweg.results import BaseResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def is_picture(path: FilePath) -> bool:
    return Path(path).suffix.lower() in (*PICTURES, ".gif")


class Study(BaseResult):
    """A result that prints as a table, shows itself in Jupyter, and saves itself.

    Examples
    --------
    >>> import talweg as tw
    >>> study = tw.compare("x^2 + 5y^2", [5, 5], ["bfgs"])
    >>> isinstance(study, tw.Study), dict(study.summary())["title"]
    (True, 'x^2 + 5y^2 from (5, 5)')
    """

    figures: ClassVar[Sequence[str]]
    """The figures that `save` can draw. Each has a method `plot_<name>`; the first is the main."""
    formats: ClassVar[Sequence[str]] = (".html", ".csv", ".json", ".md", ".tex", *PICTURES)

    title: str

    @property
    @abstractmethod
    def table(self) -> Table:
        """The numbers. Its `rows` are dicts, as `pandas.DataFrame` takes them."""

    @property
    def overview(self) -> Table:
        """The table that is printed, which is shorter than `table` where that is long."""
        return self.table

    def summary(self) -> list[tuple[str, str]]:
        facts = [("title", self.title), ("table", self.overview.to_text())]
        return facts + [("notes", "\n".join(self.notes))] * bool(self.notes)

    @property
    def notes(self) -> list[str]:
        """Sentences that go below the table."""
        return []

    @property
    def colours(self) -> Sequence[str]:
        """The colour of each row of the `overview`, if rows have them."""
        return ()

    def plot(self, ax: "Axes | None" = None, **options: Any) -> "Axes":
        """Draw the main figure on `ax`, or on new axes, and return them."""
        return getattr(self, f"plot_{self.figures[0]}")(ax, **options)

    def to_csv(self) -> str:
        return self.table.to_csv()

    def to_markdown(self) -> str:
        return self.table.to_markdown()

    def to_latex(self) -> str:
        return self.table.to_latex()

    def _json_fields(self) -> dict[str, Any]:
        return {"title": self.title, "rows": self.table.rows}

    def __reduce__(self) -> tuple[Any, ...]:
        if not hasattr(self, "_kind"):
            raise TypeError(
                f"A {type(self).__name__} cannot be pickled, since it holds a compiled problem. "
                "Use its save or to_json, or pickle the results of its runs."
            )
        return super().__reduce__()

    def to_html(self) -> str:
        """Return a whole page, which needs no network."""
        return page(Summary(self.title, self.overview, self.colours, self.notes), self._image())

    @classmethod
    def check_save(cls, path: FilePath, figure: str | None = None) -> str:
        """Return the kind of file that `save` would write, or raise the error that it would."""
        suffix = Path(path).suffix.lower()
        if suffix not in cls.formats:
            raise unknown_name("kind of file", suffix or str(path), cls.formats)
        if figure is not None and figure not in cls.figures:
            raise unknown_name("figure", figure, cls.figures)
        check_destination(path)
        return suffix

    def save(self, path: FilePath, figure: str | None = None, **options: Any) -> None:
        """Write a report (.html), a table (.csv, .json, .md, .tex) or a figure (.png, .svg, .pdf).

        `figure` is one of `figures`, and `options` go to the method that draws it.
        """
        suffix = self.check_save(path, figure)
        if suffix in PICTURES:
            from talweg.plotting.style import save_figure

            save_figure(self._drawn(figure, **options), path)
            return
        if figure is not None or options:
            raise ValueError(f"A figure and its options go with .png, .svg or .pdf, not {suffix}.")
        texts = {
            ".html": self.to_html,
            ".csv": self.to_csv,
            ".json": lambda: json.dumps(self.to_json(), indent=1, allow_nan=False) + "\n",
            ".md": self.to_markdown,
            ".tex": self.to_latex,
        }
        write_text(path, texts[suffix]())

    def __repr__(self) -> str:
        notes = "\n".join(fill(one_line(note), 100) for note in self.notes)
        return "\n\n".join(filter(None, (one_line(self.title), self.overview.to_text(), notes)))

    def _repr_html_(self) -> str:
        notes = "".join(f"<p>{escape(note)}</p>" for note in self.notes)
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{escape(self.title)}</b></p>'
            f"{self.overview.to_html(self.colours)}{notes}{self._image()}</div>"
        )

    def _drawn(self, figure: str | None = None, **options: Any) -> "Figure":
        """Return a figure that pyplot knows nothing of."""
        from talweg.plotting.style import off_screen

        with off_screen():
            drawn = getattr(self, f"plot_{figure or self.figures[0]}")(**options)
        ax = drawn.flat[0] if hasattr(drawn, "flat") else drawn
        return ax.figure.figure  # Past a subfigure.

    def _image(self) -> str:
        """Return the main figure as an HTML element."""
        from talweg.plotting.style import DPI, render

        figure, png = self._drawn(), BytesIO()
        render(figure, png, "png")
        width, encoded = figure.get_figwidth() * DPI * 2 / 3, b64encode(png.getvalue()).decode()
        return (
            f'<img alt="{escape(self.title)}" width="{width:.0f}" style="max-width:100%" '
            f'src="data:image/png;base64,{encoded}">'
        )
