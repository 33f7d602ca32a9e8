"""Numbers, points, times and users' text, as tables and figures show them."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # The command line imports this module before it needs NumPy.
    from numpy.typing import NDArray

LARGEST = 1e200
"""An axis holds nothing larger, so that its margins and ticks stay in the range of floats."""


def one_line(text: str) -> str:
    """Return `text` with a space for each line break or control character."""
    return "".join(char if char.isprintable() else " " for char in text)


def shortened(text: str, most: int) -> str:
    """Return `text` on one line of at `most` so many characters."""
    return one_line(text if len(text) <= most else text[: most - 1] + "…")


def count(number: float) -> str:
    return f"{number:,.0f}"


def digits(places: int) -> Callable[[float], str]:
    return lambda number: f"{number + 0.0:.{places}g}"


def format_value(value: float) -> str:
    """Format a value of the objective, with fewer digits if it is all but zero."""
    return digits(2 if abs(value) < 1e-9 else 7)(value)


def format_tuple(items: "Sequence[str] | NDArray[Any]", format: Callable[..., str] = str) -> str:
    """Return the first few `items` in brackets."""
    return f"({', '.join(map(format, items[:4]))}{', ...' * (len(items) > 4)})"


def format_point(x: "NDArray[Any]") -> str:
    return format_tuple(x, digits(4))


def unit_of_time(seconds: float) -> tuple[str, float]:
    """Return the unit that suits a time, and its size in seconds."""
    units = (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6))
    return next((unit for unit in units if seconds >= 0.9995 * unit[1]), units[-1])


def duration(seconds: float) -> str:
    unit, size = unit_of_time(seconds)
    return f"{seconds / size:.3g} {unit}" if seconds < 999 else f"{seconds:,.0f} s"
