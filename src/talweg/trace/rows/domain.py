"""The abstract domain of the proof of separability, and its arithmetic.

The number of rows n is a symbol. An element of an array is a sum of terms `n**p * a`, where `a`
depends on no row, or on that element's own row alone, and of terms `n**p * S`, where S is a total
over all rows of something that depends on one row. Its abstract value lists the powers p.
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
MIXES_ROWS = "combines several rows, or the rows with an array that is not cut into rows"


class NotSeparable(Exception):
    """The top of the domain. It refutes the proof only if the result depends on it."""

    line: Line | None = None

    def __init__(self, reason: str, square: "AbstractValue | None" = None) -> None:
        super().__init__(reason)
        self.square = square
        """The abstract value of its square, if it is a norm over the rows."""


class RowLayout(NamedTuple):
    """The order of the places along an axis that has other than one for each row."""

    key: Hashable
    """Axes with equal keys have the same row at each place."""
    has_invariants: bool = False
    """Whether some places belong to no row, as those of w in `np.concatenate([r, w])`."""


class AbstractValue(NamedTuple):
    """What is known of an array for every number of rows. `shape` is that on the sample."""

    shape: Shape
    axis: int | None = None
    """The axis that runs over the rows, if one does."""
    layout: RowLayout | None = None
    """None if that axis has one place for each row."""
    powers: Powers = ZERO
    totals: Powers = NONE
    is_length: bool = False
    """Whether it is n itself."""
    is_arange: bool = False
    """Whether it is `arange(n)`, which may only serve to pick each row's own elements."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def has_invariants(self) -> bool:
        return self.layout is not None and self.layout.has_invariants

    @property
    def is_invariant(self) -> bool:
        """Whether it depends neither on the rows nor on their number."""
        return self.axis is None and self.powers == ZERO and not self.totals


def broadcast(operands: Iterable[AbstractValue], shape: Shape) -> AbstractValue:
    """Return where the rows lie when `operands` are broadcast to `shape`."""
    operands = list(operands)
    places = {(a.axis - a.ndim, a.layout) for a in operands if a.axis is not None}
    if not places:
        return AbstractValue(shape)
    axis, layout = places.pop()
    for a in operands:
        if a.is_arange:
            raise NotSeparable(POSITIONS)
        if a.totals:
            raise NotSeparable(TOTAL)
        if places or (a.axis is None and a.ndim >= -axis and a.shape[axis] != 1):
            raise NotSeparable(MIXES_ROWS)
    return AbstractValue(shape, axis + len(shape), layout)


def require_plain(operands: Iterable[AbstractValue]) -> None:
    """Raise unless any function may be applied to the elements of these."""
    for a in operands:
        if a.totals:
            raise NotSeparable(TOTAL)
        if a.powers != ZERO:
            raise NotSeparable(NUMBER_OF_ROWS)


def added(result: AbstractValue, terms: Sequence[AbstractValue]) -> AbstractValue:
    """Return `result` with elements that are sums of those of `terms`, or chosen among them."""
    totals = NONE.union(*[a.totals for a in terms])
    if totals and result.axis is not None:
        raise NotSeparable(TOTAL)
    return result._replace(powers=NONE.union(*[a.powers for a in terms]), totals=totals)


def multiplied(result: AbstractValue, factors: Sequence[AbstractValue]) -> AbstractValue:
    """Return `result` with elements that are products of those of `factors`."""
    powers, totals = ZERO, NONE
    for a in factors:
        if a.totals and (totals or result.axis is not None):
            raise NotSeparable(TOTAL)
        totals = _sums(totals, a.powers) | _sums(powers, a.totals)
        powers = _sums(powers, a.powers)
    return result._replace(powers=powers, totals=totals)


def raised(a: AbstractValue, exponent: float) -> AbstractValue:
    """Return the abstract value of `a ** exponent`."""
    if a.totals:
        raise NotSeparable(TOTAL)
    if len(a.powers) > 1:
        raise NotSeparable(NUMBER_OF_ROWS)
    return a._replace(powers=frozenset(p * exponent for p in a.powers), is_length=False)


def summed(a: AbstractValue, shape: Shape, power: float = 0.0) -> AbstractValue:
    """Return the abstract value of the sum of `a` over its rows, times `n ** power`."""
    if a.has_invariants and power:  # A mean would divide by n plus a constant.
        raise NotSeparable(NUMBER_OF_ROWS)
    totals = frozenset(p + power for p in a.powers)
    return AbstractValue(shape, powers=a.powers if a.has_invariants else NONE, totals=totals)


def _sums(these: Powers, those: Powers) -> Powers:
    return these if those == ZERO else frozenset(p + q for p in these for q in those)
