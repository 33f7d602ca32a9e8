"""Transfer functions of tensor contractions, each written with the labels of `np.einsum`."""

import string
from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from talweg.trace.rows import domain, shapes
from talweg.trace.rows.call import AbstractCall, as_abstract
from talweg.trace.rows.domain import MIXES_ROWS, AbstractValue, NotSeparable
from talweg.trace.rules.products import labels_of


def _contract(
    call: AbstractCall, labels: Sequence[Sequence[Hashable]], kept: Sequence[Hashable]
) -> AbstractValue:
    """A product of arrays with these `labels` on their axes, summed over all that are not kept."""
    factors = call.operands
    places = {(own[a.axis], a.layout) for a, own in zip(factors, labels) if a.axis is not None}
    if not places:
        return domain.multiplied(AbstractValue(call.shape), factors)
    row, layout = places.pop()
    for a, own in zip(factors, labels, strict=True):
        if places or any(x == row and i != a.axis and a.shape[i] != 1 for i, x in enumerate(own)):
            raise NotSeparable(MIXES_ROWS)
    terms = domain.multiplied(AbstractValue(call.shape, 0, layout), factors)
    return terms._replace(axis=kept.index(row)) if row in kept else domain.summed(terms, call.shape)


def matmul(call: AbstractCall) -> AbstractValue:
    a, b = call.operands
    stacked = range(max(a.ndim, b.ndim, 2) - 2)[::-1]
    of_b = [*stacked, "inner", "column"][-b.ndim :] if b.ndim > 1 else ["inner"]
    kept = [*stacked, *["row"] * (a.ndim > 1), *["column"] * (b.ndim > 1)]
    return _contract(call, [[*stacked, "row", "inner"][-a.ndim :], of_b], kept)


def multi_dot(call: AbstractCall) -> AbstractValue:
    def times(a: AbstractValue, b: AbstractValue) -> AbstractValue:
        return matmul(call._replace(args=[a, b], shape=a.shape[:-1] + b.shape[1:]))

    return reduce(times, call.operands)


def tensordot(axes_for: Callable[[AbstractCall], Any], call: AbstractCall) -> AbstractValue:
    a, b = map(as_abstract, call.args[:2])
    axes = axes_for(call) if a.ndim and b.ndim else 0
    if isinstance(axes, int):
        axes = range(-axes, 0), range(axes)
    of_a, of_b = list(range(a.ndim)), list(range(a.ndim, a.ndim + b.ndim))
    for i, j in zip(*map(np.atleast_1d, axes)):
        of_b[j] = of_a[i]
    kept = [x for x in of_a + of_b if (x in of_a) != (x in of_b)]
    return _contract(call._replace(args=[a, b]), [of_a, of_b], kept)


def of_flattened(kept: str, call: AbstractCall) -> AbstractValue:
    flat = list(map(shapes.flattened, call.operands))
    return _contract(call._replace(args=flat), kept or "ii", kept)


def einsum(call: AbstractCall) -> AbstractValue:
    left, arrow, right = call.args[0].replace(" ", "").partition("->")
    if not arrow:
        right = "..." + "".join(sorted(x for x in string.ascii_letters if left.count(x) == 1))
    arrays = [*(a.shape for a in call.operands), call.shape]
    texts = zip([*left.split(","), right], arrays, strict=True)
    *labels, kept = (labels_of(text, len(shape)) for text, shape in texts)
    return _contract(call, labels, kept)


def vecdot(call: AbstractCall) -> AbstractValue:
    labels = [range(a.ndim)[::-1] for a in call.operands]
    if call.keywords:
        raise call.not_separable()
    return _contract(call, labels, range(len(call.shape), 0, -1))
