"""The abstract values of the proof, and their arithmetic.

The number of rows n is a symbol. An element of an array is a sum of terms `n**p * a`, where `a`
depends on no row, or on that element's own row alone, and of terms `n**p * S`, where S is a total
over all rows of something that depends on one row. A `Form` lists the powers p that may occur.
"""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from talweg.graph.node import Shape
from talweg.trace.tape import Line

Powers = frozenset[float]
NONE: Powers = frozenset()
ZERO: Powers = frozenset([0.0])

TOTAL = "goes on to compute with a total over the rows"
NUMBER_OF_ROWS = "uses the number of rows other than as a factor"
POSITIONS = "depends on the positions of the rows"
UNLIKE = "combines several rows, or the rows with an array that is not cut into rows"


class Entangled(Exception):
    """A value that has no `Form`. It refutes the proof only if the result depends on it."""

    line: Line | None = None

    def __init__(self, reason: str, square: "Form | None" = None) -> None:
        super().__init__(reason)
        self.square = square
        """The form of its square, if it is a norm over the rows."""


class Form(NamedTuple):
    """What is known of an array for every number of rows. `shape` is that on the sample."""

    shape: Shape
    axis: int | None = None
    """The axis that runs over the rows, if one does."""
    order: Hashable = None
    """None if that axis has one place for each row. Else it names how several are laid out."""
    powers: Powers = ZERO
    totals: Powers = NONE
    is_length: bool = False
    """Whether it is n itself."""
    is_counter: bool = False
    """Whether it is `arange(n)`, which may only serve to pick each row's own elements."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_free(self) -> bool:
        """Whether it owes nothing to the rows or to their number."""
        return self.axis is None and self.powers == ZERO and not self.totals


def broadcast(operands: Iterable[Form], shape: Shape) -> Form:
    """Return where the rows lie when `operands` are broadcast to `shape`."""
    operands = list(operands)
    places = {(a.axis - a.ndim, a.order) for a in operands if a.axis is not None}
    if not places:
        return Form(shape)
    axis, order = places.pop()
    for a in operands:
        if a.is_counter:
            raise Entangled(POSITIONS)
        if a.totals:
            raise Entangled(TOTAL)
        if places or (a.axis is None and a.ndim >= -axis and a.shape[axis] != 1):
            raise Entangled(UNLIKE)
    return Form(shape, axis + len(shape), order)


def require_plain(operands: Iterable[Form]) -> None:
    """Raise unless any function may be applied to the elements of these."""
    for a in operands:
        if a.totals:
            raise Entangled(TOTAL)
        if a.powers != ZERO:
            raise Entangled(NUMBER_OF_ROWS)


def added(result: Form, terms: Sequence[Form]) -> Form:
    """Return `result` with elements that are sums of those of `terms`, or chosen among them."""
    totals = NONE.union(*[a.totals for a in terms])
    if totals and result.axis is not None:
        raise Entangled(TOTAL)
    return result._replace(powers=NONE.union(*[a.powers for a in terms]), totals=totals)


def multiplied(result: Form, factors: Sequence[Form]) -> Form:
    """Return `result` with elements that are products of those of `factors`."""
    powers, totals = ZERO, NONE
    for a in factors:
        if a.totals and (totals or result.axis is not None):
            raise Entangled(TOTAL)
        totals = _sums(totals, a.powers) | _sums(powers, a.totals)
        powers = _sums(powers, a.powers)
    return result._replace(powers=powers, totals=totals)


def raised(a: Form, exponent: float) -> Form:
    """Return the form of `a ** exponent`."""
    if a.totals:
        raise Entangled(TOTAL)
    if len(a.powers) > 1:
        raise Entangled(NUMBER_OF_ROWS)
    return a._replace(powers=frozenset(p * exponent for p in a.powers), is_length=False)


def summed(a: Form, shape: Shape, power: float = 0.0) -> Form:
    """Return the form of the sum of `a` over its rows, times `n ** power`."""
    return Form(shape, powers=NONE, totals=frozenset(p + power for p in a.powers))


def _sums(these: Powers, those: Powers) -> Powers:
    return these if those == ZERO else frozenset(p + q for p in these for q in those)
