"""What all results share: the meaning of their fields, and their views as text, HTML and JSON."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from html import escape
from textwrap import fill
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from talweg.native.kernel import Floats, Integers
from talweg.problem.evaluator import Derivatives
from talweg.storage import Stored
from talweg.storage.schema import Codec, Schema
from talweg.verdict.verdict import Verdict

JSON_VERSION = 1


if TYPE_CHECKING:
    from functools import cached_property as derived
else:

    class derived:
        """A property that can be overwritten, as SciPy's callers overwrite a result's fields."""

        def __init__(self, func: Callable[[Any], Any]) -> None:
            self.func, self.__doc__ = func, func.__doc__

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            return self if instance is None else self.func(instance)


class BaseResult(Stored, ABC):
    """The base of every result. It prints, shows itself in Jupyter, and gives JSON and pickles.

    A result has those of the fields below that apply to it, and they mean the same in each. A
    batch has arrays of them, and a study of the lab leaves them to the results of its runs.

    Attributes
    ----------
    x : ndarray, dict, tuple or list
        The point reached, in the structure of the start.
    fun : float or ndarray
        The value of the user's function there. For `least_squares`, that is the residuals.
    success : bool or ndarray
        Whether the point was shown to be the optimum that was asked for, locally.
    verdict : Verdict or ndarray
        What kind of point it is.
    message : str
        The evidence for the verdict, and what to do next.
    nit, nfev : int or ndarray
        The numbers of iterations and of function evaluations.
    derivatives : Derivatives
        Where the derivatives came from.

    Examples
    --------
    >>> import talweg as tw
    >>> results = [tw.minimize("(x-1)^2", [0]), tw.fit("a*x", [1, 2, 3], [2, 4, 7])]
    >>> [(isinstance(r, tw.BaseResult), r.to_json()["verdict"]) for r in results]
    [(True, 'minimum'), (True, 'minimum')]
    """

    x: Any
    fun: float | Floats
    success: bool | NDArray[np.bool_]
    verdict: Verdict | NDArray[np.object_]
    message: str
    nit: int | Integers
    nfev: int | Integers
    derivatives: Derivatives

    _schema = Schema(
        "x fun success verdict message nit nfev derivatives",
        verdict=Codec(str, Verdict),
        derivatives=Codec(str, Derivatives),
    )
    _label_width: ClassVar[int | None] = None
    """If set, the summary prints as two columns, and its lines are not wrapped."""

    @abstractmethod
    def summary(self) -> list[tuple[str, str]]:
        """Return the main facts, as they are printed.

        Returns
        -------
        list of (str, str)
            A label and a text for each.
        """

    @abstractmethod
    def _json_fields(self) -> dict[str, Any]:
        """Return what `to_json` holds, in any types that `plain_data` takes."""

    def to_json(self) -> dict[str, Any]:
        """Return the result as plain data for `json.dumps`.

        Returns
        -------
        dict
            The fields and a format `version`. NaN and infinity become None.
        """
        return as_json(self._json_fields())

    def _pick(self, names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names.split()}

    def __repr__(self) -> str:
        rows, blocks = self.summary(), []
        width = self._label_width or max(len(label) for label, _ in rows)
        for label, text in rows:
            if self._label_width is None:
                lines = text.splitlines()
                text = "\n".join(fill(line, 88 - width, break_on_hyphens=False) for line in lines)
            head = f"{label:>{width}}{' ' if self._label_width else ':'} "
            blocks.append(head + text.replace("\n", "\n" + " " * len(head)))
        return "\n".join(blocks)

    def _repr_html_(self) -> str:
        rows = "".join(
            f'<tr><th style="text-align:right;vertical-align:top">{escape(label)}</th>'
            f'<td style="text-align:left;white-space:pre-wrap">{escape(text)}</td></tr>'
            for label, text in self.summary()
        )
        return f'<table class="tex2jax_ignore mathjax_ignore">{rows}</table>'


def as_json(fields: dict[str, Any]) -> dict[str, Any]:
    return plain_data({"version": JSON_VERSION} | fields)


def plain_data(item: Any) -> Any:
    """Return `item` in the types that JSON has."""
    if hasattr(item, "_asdict"):
        item = item._asdict()
    if isinstance(item, np.ndarray | np.generic):
        item = item.tolist()
    if isinstance(item, Mapping):
        return {str(key): plain_data(part) for key, part in item.items()}
    if isinstance(item, tuple | list):
        return [plain_data(part) for part in item]
    if isinstance(item, float) and not math.isfinite(item):
        return None
    return str(item) if isinstance(item, str) else item
