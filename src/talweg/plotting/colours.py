"""Colours that people with any common form of colour blindness can tell apart.

They come from the palettes of Okabe and Ito, and of Paul Tol. Markers differ too, so that a
figure can be read in grey.
"""

from collections.abc import Iterable
from itertools import cycle

INK, MUTED, RULE = "#1f2933", "#616e7c", "#d5dbe1"
HEIGHT_COLOURS = ("#fffef9", "#eef1ec", "#d3dee2", "#aec2d1", "#8aa3bd")
"""The filled contours from low to high. They are pale, so that paths stand out."""
CONTOUR, INFEASIBLE, UNDEFINED = "#6b8299", "#52525b", "#e4e4e7"

_OF_METHOD = {
    "bfgs": "#0072b2",
    "gd": "#d55e00",
    "nelder-mead": "#009e73",
    "adam": "#cc79a7",
    "momentum": "#e69f00",
    "newton": "#222222",
    "l-bfgs": "#56b4e9",
    "nesterov": "#332288",
    "cg": "#882255",
    "rmsprop": "#999933",
    "lm": "#777777",
    "adagrad": "#44aa99",
    "adamw": "#aa4499",
    "nes": "#117733",
    "adadelta": "#8c510a",
    "sqp": "#cc3311",
}
PALETTE = tuple(_OF_METHOD.values())
ON_DARK = dict(
    zip(
        PALETTE,
        """#4da6e8 #ff7f33 #1fc99a #ee9cc8 #ffc23d #f0f0f0 #a5dcff #9d8cff
        #e0609c #c9c94f #a3a3a3 #8ae0d0 #d27be0 #5cbb4f #c99559 #ff5d5d""".split(),
        strict=True,
    )
)
"""What takes the place of each colour on a dark page."""
MARKERS = ("o", "s", "^", "D", "v", "p")


def assign_colours(names: Iterable[str]) -> list[str]:
    """Return a colour for each method: its own, or a spare one if it has none or comes again.

    >>> assign_colours(["gd", "bfgs", "gd"]), assign_colours(["bfgs"])
    (['#d55e00', '#0072b2', '#009e73'], ['#0072b2'])
    """
    names = list(names)
    unused = {name: _OF_METHOD[name] for name in names if name in _OF_METHOD}
    spare = cycle([*(colour for colour in PALETTE if colour not in unused.values()), *PALETTE])
    return [unused.pop(name, "") or next(spare) for name in names]
