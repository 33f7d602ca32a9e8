"""The table of transfer functions. An operation that it does not list is taken to mix the rows.

A transfer function returns the abstract value of a call's result, or raises NotSeparable. It must
hold for any number of rows. A call whose arguments are all invariant needs none.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from talweg.trace.libraries import is_univariate, name_of
from talweg.trace.rows import contractions, domain, elementwise, indexing, reductions, shapes
from talweg.trace.rows.call import AbstractCall, abstract_values_in, as_abstract
from talweg.trace.rows.domain import POSITIONS, AbstractValue, NotSeparable
from talweg.trace.rules import picking, table

Transfer = Callable[[AbstractCall], AbstractValue]


def apply(call: AbstractCall) -> AbstractValue:
    """Return the abstract value of the result of a call, or raise NotSeparable."""
    if not call.rule.moves and call.rule.stacks:
        args = [_stacked(a) for a in call.args]
        call = call._replace(args=args, keywords={k: _stacked(a) for k, a in call.keywords.items()})
    is_linear = call.rule.moves or call.rule.function is np.trace
    if is_linear and all(a.axis is None for a in call.operands):
        return domain.added(AbstractValue(call.shape), call.operands)
    transfer = _transfer_for(call.rule)
    if transfer not in _TAKE_ARANGE and any(a.is_arange for a in call.operands):
        raise NotSeparable(POSITIONS)
    try:
        return transfer(call)
    except (TypeError, ValueError, LookupError, AttributeError):  # Unforeseen arguments.
        raise call.not_separable() from None


def _stacked(item: Any) -> Any:
    """Return a list that holds operands as one array. Whole numbers in it are operands too."""
    if type(item) not in (list, tuple) or not any(abstract_values_in(item)):
        return item
    parts = [as_abstract(_stacked(part)) for part in item]
    return apply(AbstractCall(table.find(np.array), [parts], {}, (len(parts), *parts[0].shape)))


def _unknown(call: AbstractCall) -> AbstractValue:
    raise call.not_separable()


_JOIN = partial(shapes.move, joins=True)
_TAKE_ARANGE = (indexing.getitem, indexing.pick, indexing.put, indexing.take, shapes.move)
_NUMPY: dict[str, Transfer] = {
    """clip round nan_to_num isclose sinc real imag angle select
    broadcast_arrays""": elementwise.pointwise,
    "where": elementwise.where,
    "polyval searchsorted": partial(elementwise.at_points, 1),
    "interp polynomial.polynomial.polyval": partial(elementwise.at_points, 0),
    "linalg.solve": partial(elementwise.of_vectors, 1, 1),
    "sum add.reduce": partial(reductions.reduction, 0.0, True),
    "mean": partial(reductions.reduction, -1.0, True),
    "nansum count_nonzero": partial(reductions.reduction, 0.0, False),
    """max min ptp argmax argmin any all var std prod median nanprod nanmax nanmin nanmean nanvar
    nanstd multiply.reduce maximum.reduce minimum.reduce logaddexp.reduce logical_and.reduce
    logical_or.reduce trapezoid""": partial(reductions.reduction, None, False),
    "average": reductions.average,
    "linalg.norm": reductions.norm,
    """cumsum cumprod add.accumulate multiply.accumulate maximum.accumulate minimum.accumulate
    sort argsort diff flip roll delete split array_split""": reductions.along_axes,
    "hsplit": reductions.hsplit,
    "insert": shapes.insert,
    "cross linalg.cross": elementwise.cross,
    "copyto": indexing.fill,
    "linalg.multi_dot": contractions.multi_dot,
    "take_along_axis": indexing.take_along_axis,
    "take": indexing.take,
    "matmul": contractions.matmul,
    "dot": partial(contractions.tensordot, lambda call: (-1, max(call.args[1].ndim - 2, 0))),
    "inner": partial(contractions.tensordot, lambda call: (-1, -1)),
    "tensordot": partial(contractions.tensordot, lambda call: call.option("axes")),
    "vdot": partial(contractions.of_flattened, ""),
    "outer": partial(contractions.of_flattened, "ij"),
    "vecdot": contractions.vecdot,
    "einsum": contractions.einsum,
    """transpose matrix_transpose swapaxes moveaxis rollaxis squeeze expand_dims copy stack dstack
    column_stack tile repeat atleast_1d atleast_2d atleast_3d array asarray asanyarray
    ascontiguousarray asfortranarray astype float64 float32 full_like pad""": shapes.move,
    "concatenate vstack hstack append": _JOIN,
    "reshape ravel": shapes.reshape,
}


_SCIPY: dict[str, Transfer] = {
    "special.softplus special.zeta special.polygamma": elementwise.pointwise,
    "special.logsumexp": partial(reductions.reduction, None, False),
    "special.softmax special.log_softmax": reductions.along_axes,
    "linalg.solve linalg.solve_triangular linalg.cho_solve": partial(elementwise.of_vectors, 1, 1),
    "linalg.norm": reductions.norm,
    """stats.multivariate_normal.logpdf stats.multivariate_normal.pdf
    spatial.distance.cdist""": partial(elementwise.of_vectors, 0, 0),
}


_BY_NAME = {
    f"{library}.{name}": rule
    for library, rules in (("np", _NUMPY), ("scipy", _SCIPY))
    for names, rule in rules.items()
    for name in names.split()
}
"""By name, so that no library need be imported."""


_BY_FUNCTION: dict[Any, Transfer] = {
    table.GET.function: indexing.getitem,
    picking.pick: indexing.pick,
    picking.put: indexing.put,
    np.ndarray.fill: indexing.fill,
    table.PIECEWISE: partial(elementwise.at_points, 2),
    **dict.fromkeys([table.join_rows, table.join_columns], _JOIN),
    **dict.fromkeys([np.ndarray.transpose, np.ndarray.copy, np.ndarray.astype], shapes.move),
    **dict.fromkeys([np.ndarray.reshape, np.ndarray.flatten], shapes.reshape),
}


@cache
def _transfer_for(rule: table.Rule) -> Transfer:
    function, owner = rule.function, getattr(rule.function, "__self__", None)
    if is_univariate(owner):
        return elementwise.pointwise
    if isinstance(owner, np.ufunc) and function.__name__ == "outer":
        return elementwise.ufunc_outer
    return _BY_FUNCTION.get(function) or _BY_NAME.get(name_of(function), _unknown)
