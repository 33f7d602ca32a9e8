"""What each operation does to the rows, as a table. One that is not listed entangles them.

A rule gets the arguments of the call, with a `Form` for each array, and must hold for any number
of rows. A call whose arguments are all free of the rows needs no rule.
"""

import inspect
import string
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache, partial, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from talweg.graph.node import Shape
from talweg.trace.libraries import is_univariate, name_of
from talweg.trace.rows import forms
from talweg.trace.rows.forms import POSITIONS, TOTAL, UNLIKE, Entangled, Form
from talweg.trace.rules import picking, table
from talweg.trace.rules.elementwise import as_complex, as_real, select, ufunc_for
from talweg.trace.rules.products import labels_of

_SOME_ROWS = "takes or sets some of the rows, and not all alike"
_SEVERAL_ROWS = "applies {} to several rows at once"
_SUMS = frozenset(
    [np.add, np.subtract, np.negative, np.positive, np.conjugate, as_real, as_complex]
)
_EXPONENTS = {np.square: 2.0, np.sqrt: 0.5}


class Call(NamedTuple):
    """A call of a function that has a rule on the tape, and the `shape` of its result."""

    rule: table.Rule
    args: list[Any]
    keywords: dict[str, Any]
    shape: Shape

    @property
    def operands(self) -> list[Form]:
        return list(forms_in([self.args, list(self.keywords.values())]))

    def option(self, name: str) -> Any:
        """Return an argument by its name, be it given by position or not at all."""
        bound = _signature(self.rule.build).bind(*self.args, **self.keywords)
        bound.apply_defaults()
        return bound.arguments.get(name)

    def entangles(self) -> Entangled:
        name = name_of(self.rule.function)
        has_rows = any(a.axis is not None for a in self.operands)
        if not has_rows:
            forms.require_plain(self.operands)
        return Entangled(_SEVERAL_ROWS.format(name))


_signature = cache(inspect.signature)


def forms_in(item: Any) -> Iterator[Form]:
    if type(item) is Form:
        yield item
    elif type(item) in (list, tuple):
        for part in item:
            yield from forms_in(part)


def _each(change: Callable[[Form], Any], item: Any) -> Any:
    if type(item) is Form:
        return change(item)
    return type(item)(_each(change, a) for a in item) if type(item) in (list, tuple) else item


def elementwise(what: Any, operands: Sequence[Any], shape: Shape) -> Form:
    """Return the form of the result of a ufunc or an operator. A fixed exponent is a float."""
    ufunc, arrays = ufunc_for(what), [a for a in operands if type(a) is Form]
    result = forms.broadcast(arrays, shape)
    if all(a.powers == forms.ZERO and not a.totals for a in arrays):
        return result
    if ufunc in _SUMS:
        return forms.added(result, arrays)
    if ufunc is np.multiply:
        return forms.multiplied(result, arrays)
    if ufunc is np.divide:
        return forms.multiplied(result, [arrays[0], forms.raised(arrays[1], -1.0)])
    if (exponent := exponent_of(what, operands)) is not None:
        return forms.raised(arrays[0], exponent)
    if ufunc is select:
        forms.require_plain(arrays[:1])
        return forms.added(result, arrays[1:])
    forms.require_plain(arrays)
    return result


def exponent_of(what: Any, operands: Sequence[Any]) -> float | None:
    """Return the fixed power to which an entry raises its first operand, if it does that."""
    if (ufunc := ufunc_for(what)) in (np.power, np.float_power):
        return operands[-1] if type(operands[-1]) is float else None
    return _EXPONENTS.get(ufunc)


def follow(call: Call) -> Form:
    """Return the form of the result of a call, or raise Entangled."""
    if not call.rule.moves and call.rule.stacks:
        args = [_stacked(a) for a in call.args]
        call = call._replace(args=args, keywords={k: _stacked(a) for k, a in call.keywords.items()})
    is_linear = call.rule.moves or call.rule.function is np.trace
    if is_linear and all(a.axis is None for a in call.operands):
        return forms.added(Form(call.shape), call.operands)
    rule = _rule_for(call.rule)
    if rule not in (_index, _pick, _put, _take, _move):
        if any(a.is_counter for a in call.operands):
            raise Entangled(POSITIONS)
    try:
        return rule(call)
    except (TypeError, ValueError, LookupError, AttributeError):  # A form that no rule foresees.
        raise call.entangles() from None


def _stacked(item: Any) -> Any:
    """Return a list that holds operands as one array. Whole numbers in it are operands too."""
    if type(item) not in (list, tuple) or not any(forms_in(item)):
        return item
    parts = [_as_form(_stacked(part)) for part in item]
    return follow(Call(table.find(np.array), [parts], {}, (len(parts), *parts[0].shape)))


def _as_form(item: Any) -> Form:
    return item if type(item) is Form else Form(np.shape(item))


def _unknown(call: Call) -> Form:
    raise call.entangles()


def _pointwise(call: Call) -> Form:
    forms.require_plain(call.operands)
    return forms.broadcast(call.operands, call.shape)


def _where(call: Call) -> Form:
    return elementwise(select, list(map(_as_form, call.args)), call.shape)


def _only(position: int, call: Call) -> Form:
    """Return the argument at `position`, if it is the only one that is not free."""
    a = call.args[position]
    forms.require_plain(call.operands)
    if a.axis is None or sum(not b.is_free for b in call.operands) > 1:
        raise call.entangles()
    return a


def _at_points(position: int, call: Call) -> Form:
    """A curve or a table, read at the elements of one argument."""
    points = _only(position, call)
    tables = [a for a in call.operands if a is not points]
    if call.shape != points.shape or (position == 1 and tables[0].ndim > 1):
        raise call.entangles()
    return points


def _of_vectors(position: int, axis: int, call: Call) -> Form:
    """A function of each of the vectors in a matrix, which follow each other along `axis`."""
    a = _only(position, call)
    if (a.ndim, a.axis) != (2, axis) or len(call.shape) > 2:
        raise call.entangles()
    return a._replace(shape=call.shape)


def _axes(axis: Any, a: Form) -> Shape:
    return tuple(range(a.ndim)) if axis is None else normalize_axis_tuple(axis, a.ndim)


def _reduction(power: float | None, is_linear: bool, call: Call) -> Form:
    """A function that does away with axes. That of the rows may only be added up.

    `power` is that of n by which it multiplies the sum, or None if it takes no sum.
    """
    first, *others = operands = call.operands
    forms.require_plain(others if is_linear else operands)
    shape = np.broadcast_shapes(*[a.shape for a in operands])
    a = forms.multiplied(forms.broadcast(operands, shape), [first])
    if a.axis is None:
        return a._replace(shape=call.shape)
    axes = _axes(call.option("axis"), a)
    if a.axis not in axes:
        lost = sum(axis < a.axis for axis in axes) if len(call.shape) < a.ndim else 0
        return a._replace(shape=call.shape, axis=a.axis - lost)
    options = {"axis", "keepdims"} if power else {"axis", "keepdims", "where"}
    if power is None or not options.issuperset(call.keywords) or call.args[3:]:
        raise call.entangles()
    return forms.summed(a, call.shape, power)


def _average(call: Call) -> Form:
    if (weights := call.option("weights")) is None:
        return _reduction(-1.0, True, call)
    a = call.operands[0]
    if a.axis in _axes(call.option("axis"), a):
        raise Entangled(TOTAL)  # It divides by that of the weights.
    if weights.is_free and weights.ndim == 1:  # They lie along the axis, wherever that is.
        call = call._replace(args=_each(lambda b: Form(()) if b is weights else b, call.args))
        call.keywords.pop("weights", None)
    elif weights.shape != a.shape:
        raise call.entangles()
    return _reduction(None, False, call)


def _norm(call: Call) -> Form:
    a, order = _only(0, call), call.option("ord")
    if a.axis not in _axes(call.option("axis"), a):
        return _reduction(None, False, call)
    if order == 1 and a.ndim == 1:
        return forms.summed(a, call.shape)
    if order in (None, "fro") or (order == 2 and a.ndim == 1):
        raise Entangled(TOTAL, square=forms.summed(a, call.shape))
    raise call.entangles()


def _along(call: Call) -> Form:
    """A function of the lines along some axes, which it keeps. It has to spare that of the rows."""
    a = _only(0, call)
    if a.axis in _axes(call.option("axis"), a) or len(call.shape) != a.ndim:
        raise call.entangles()
    return a._replace(shape=call.shape)


def _hsplit(call: Call) -> Form:
    axis = min(call.args[0].ndim - 1, 1)
    return _along(Call(table.find(np.split), [*call.args[:1], 1, axis], {}, call.shape))


def _insert(call: Call) -> Form:
    if call.args[0].axis in (None, *_axes(call.option("axis"), call.args[0])):
        raise call.entangles()
    return _move(call)


def _cross(call: Call) -> Form:
    if call.keywords or any(a.shape[-1] != 3 or a.axis == a.ndim - 1 for a in call.operands):
        raise call.entangles()
    return _pointwise(call)


def _take_along(call: Call) -> Form:
    a, indices = call.operands
    if a.axis is None or a.axis in _axes(call.option("axis"), a):
        raise Entangled(_SOME_ROWS)
    forms.require_plain([indices])
    return forms.added(forms.broadcast([a, indices], call.shape), [a])


def _contract(call: Call, labels: Sequence[Sequence[Hashable]], kept: Sequence[Hashable]) -> Form:
    """A product of arrays with these `labels` on their axes, summed over all that are not kept."""
    factors = call.operands
    places = {(own[a.axis], a.order) for a, own in zip(factors, labels) if a.axis is not None}
    if not places:
        return forms.multiplied(Form(call.shape), factors)
    row, order = places.pop()
    for a, own in zip(factors, labels, strict=True):
        if places or any(x == row and i != a.axis and a.shape[i] != 1 for i, x in enumerate(own)):
            raise Entangled(UNLIKE)
    terms = forms.multiplied(Form(call.shape, 0, order), factors)
    return terms._replace(axis=kept.index(row)) if row in kept else forms.summed(terms, call.shape)


def _matmul(call: Call) -> Form:
    a, b = call.operands
    stacked = range(max(a.ndim, b.ndim, 2) - 2)[::-1]
    of_b = [*stacked, "inner", "column"][-b.ndim :] if b.ndim > 1 else ["inner"]
    kept = [*stacked, *["row"] * (a.ndim > 1), *["column"] * (b.ndim > 1)]
    return _contract(call, [[*stacked, "row", "inner"][-a.ndim :], of_b], kept)


def _multi_dot(call: Call) -> Form:
    def times(a: Form, b: Form) -> Form:
        return _matmul(call._replace(args=[a, b], shape=a.shape[:-1] + b.shape[1:]))

    return reduce(times, call.operands)


def _tensordot(axes_for: Callable[[Call], Any], call: Call) -> Form:
    a, b = map(_as_form, call.args[:2])
    axes = axes_for(call) if a.ndim and b.ndim else 0
    if isinstance(axes, int):
        axes = range(-axes, 0), range(axes)
    of_a, of_b = list(range(a.ndim)), list(range(a.ndim, a.ndim + b.ndim))
    for i, j in zip(*map(np.atleast_1d, axes)):
        of_b[j] = of_a[i]
    kept = [x for x in of_a + of_b if (x in of_a) != (x in of_b)]
    return _contract(call._replace(args=[a, b]), [of_a, of_b], kept)


def _of_flattened(kept: str, call: Call) -> Form:
    flat = [_reshaped(a, (-1,), (int(np.prod(a.shape)),)) for a in call.operands]
    return _contract(call._replace(args=flat), kept or "ii", kept)


def _einsum(call: Call) -> Form:
    left, arrow, right = call.args[0].replace(" ", "").partition("->")
    if not arrow:
        right = "..." + "".join(sorted(x for x in string.ascii_letters if left.count(x) == 1))
    shapes = [*(a.shape for a in call.operands), call.shape]
    texts = zip([*left.split(","), right], shapes, strict=True)
    *labels, kept = (labels_of(text, len(shape)) for text, shape in texts)
    return _contract(call, labels, kept)


def _vecdot(call: Call) -> Form:
    labels = [range(a.ndim)[::-1] for a in call.operands]
    if call.keywords:
        raise call.entangles()
    return _contract(call, labels, range(len(call.shape), 0, -1))


def _outer(call: Call) -> Form:
    a, b = call.operands
    return _pointwise(call._replace(args=[a._replace(shape=a.shape + (1,) * b.ndim), b]))


def _with_twice_the_rows(a: Form) -> np.ndarray:
    return np.broadcast_to(0, [n * (1 + (i == a.axis)) for i, n in enumerate(a.shape)])


def _doubled_axis(shape: Shape, make: Callable[[], Any]) -> int:
    """Return the axis of the rows in a result of this `shape`, which `make` has with twice as many.

    An array that merely happens to be as long as the sample does not fit the longer ones.
    """
    try:
        longer = np.shape(make())
    except (ValueError, IndexError):
        raise Entangled(UNLIKE) from None
    changed = [i for i, (n, m) in enumerate(zip(shape, longer, strict=True)) if n != m]
    if len(changed) != 1 or longer[changed[0]] != 2 * shape[changed[0]]:
        raise Entangled(UNLIKE)
    return changed[0]


def _move(call: Call) -> Form:
    """A function that moves whole axes about, or joins arrays, in one way for all lengths."""
    operands = call.operands
    with_rows = [a for a in operands if a.axis is not None]
    if len(operands) > 1 and any(a.is_counter for a in operands):
        raise Entangled(POSITIONS)
    args = _each(_with_twice_the_rows, call.args)
    keywords = {k: _each(_with_twice_the_rows, a) for k, a in call.keywords.items()}
    axis = _doubled_axis(call.shape, lambda: call.rule.build(*args, **keywords))
    first = with_rows[0]
    order = first.order
    if any((a.order, a.shape[a.axis or 0]) != (order, call.shape[axis]) for a in with_rows):
        if call.shape[axis] == first.shape[first.axis or 0]:
            raise Entangled(UNLIKE)
        order = (call.rule, repr((call.args, call.keywords)))
    return forms.added(Form(call.shape, axis, order, is_counter=first.is_counter), operands)


def _reshape(call: Call) -> Form:
    a, *rest = call.args
    given = [*rest, *(item for key, item in call.keywords.items() if key != "copy")]
    if a.axis is not None and any(isinstance(item, str) and item != "C" for item in given):
        raise call.entangles()
    lengths = [item for item in given if not isinstance(item, str)]
    return _reshaped(a, tuple(np.ravel(lengths or -1).tolist()), call.shape)


def _reshaped(a: Form, lengths: Shape, shape: Shape) -> Form:
    """Return the form of `a.reshape(lengths)`, which has this `shape` on the sample."""
    if a.axis is None:
        return a._replace(shape=shape, is_length=False)
    axis = lengths.index(-1)
    before, after = (int(np.prod(part)) for part in (a.shape[: a.axis], a.shape[a.axis + 1 :]))
    outer, inner = (int(np.prod(part)) for part in (shape[:axis], shape[axis + 1 :]))
    if before % outer or after % inner:
        raise Entangled(UNLIKE)
    merged = (before // outer, after // inner)
    return a._replace(
        shape=shape, axis=axis, order=a.order if merged == (1, 1) else (a.order, merged)
    )


def _part_for(a: Form, key: tuple[Any, ...]) -> Any:
    """Return the part of an index that goes with the axis of the rows."""

    def width(part: Any) -> int:
        if part is None or part is ...:
            return 0
        is_mask = type(part) not in (Form, slice) and np.asarray(part).dtype == bool
        return np.ndim(part) if is_mask else 1

    spare, axis = a.ndim - sum(map(width, key)), 0
    for part in key:
        axis += spare if part is ... else width(part)
        if axis > (a.axis or 0):
            return slice(None) if part is ... else part
    return slice(None)


def indexed(a: Form, key: Any, shape: Shape | None = None) -> Form:
    """Return the form of `a[key]`. Rows may look things up, in a table or in their own elements."""
    key = key if type(key) is tuple else (key,)
    indices = list(forms_in(key))
    forms.require_plain(indices)
    if shape is None:
        shape = np.broadcast_to(0, a.shape)[_each(lambda i: np.zeros(i.shape, int), key)].shape
    with_rows = [i for i in (a, *indices) if i.axis is not None]
    if not with_rows:
        return forms.added(Form(shape), [a])
    own = None if a.axis is None else _part_for(a, key)
    if type(own) is slice:
        if own.start or own.stop is not None or own.step not in (None, 1):
            raise Entangled(_SOME_ROWS)
    elif a.axis is not None and not (type(own) is Form and own.is_counter):
        raise Entangled(_SOME_ROWS)
    if sum(i.is_counter for i in indices) > (type(own) is Form):
        raise Entangled(POSITIONS)
    if len({i.order for i in with_rows}) > 1:
        raise Entangled(UNLIKE)
    longer = _each(_with_twice_the_rows, key)
    axis = _doubled_axis(shape, lambda: _with_twice_the_rows(a)[longer])
    return forms.added(Form(shape, axis, with_rows[0].order, is_counter=a.is_counter), [a])


def assigned(a: Form, key: Any, source: Form) -> Form:
    """Return the form of `a` after `a[key] = source`."""
    if source.is_counter or a.is_counter:
        raise Entangled(POSITIONS)
    target = indexed(a, key)
    if a.axis is None and (target.axis is not None or source.axis is not None):
        raise Entangled(UNLIKE)
    forms.broadcast([target, source], target.shape)
    return forms.added(a, [source] if key is ... else [a, source])


def _index(call: Call) -> Form:
    return indexed(call.args[0], call.args[1], call.shape)


def _pick(call: Call) -> Form:
    a, pattern, *indices = call.args
    return indexed(a, picking.key_of(pattern, indices), call.shape)


def _put(call: Call) -> Form:
    a, pattern, source, *indices = call.args
    return assigned(a, picking.key_of(pattern, indices), _as_form(source))


def _fill(call: Call) -> Form:
    if call.keywords or call.args[2:]:
        raise call.entangles()
    return assigned(call.args[0], ..., call.args[1])


def _take(call: Call) -> Form:
    a, indices, axis = call.args[0], call.option("indices"), call.option("axis")
    if axis is None:
        a, axis = _reshaped(a, (-1,), (int(np.prod(a.shape)),)), 0
    return indexed(a, (*[slice(None)] * (axis % a.ndim), indices), call.shape)


_NUMPY: dict[str, Callable[[Call], Form]] = {
    "clip round nan_to_num isclose sinc real imag angle select broadcast_arrays": _pointwise,
    "where": _where,
    "polyval searchsorted": partial(_at_points, 1),
    "interp polynomial.polynomial.polyval": partial(_at_points, 0),
    "linalg.solve": partial(_of_vectors, 1, 1),
    "sum add.reduce": partial(_reduction, 0.0, True),
    "mean": partial(_reduction, -1.0, True),
    "nansum count_nonzero": partial(_reduction, 0.0, False),
    """max min ptp argmax argmin any all var std prod median nanprod nanmax nanmin nanmean nanvar
    nanstd multiply.reduce maximum.reduce minimum.reduce logaddexp.reduce logical_and.reduce
    logical_or.reduce trapezoid""": partial(_reduction, None, False),
    "average": _average,
    "linalg.norm": _norm,
    """cumsum cumprod add.accumulate multiply.accumulate maximum.accumulate minimum.accumulate
    sort argsort diff flip roll delete split array_split""": _along,
    "hsplit": _hsplit,
    "insert": _insert,
    "cross linalg.cross": _cross,
    "copyto": _fill,
    "linalg.multi_dot": _multi_dot,
    "take_along_axis": _take_along,
    "take": _take,
    "matmul": _matmul,
    "dot": partial(_tensordot, lambda call: (-1, max(call.args[1].ndim - 2, 0))),
    "inner": partial(_tensordot, lambda call: (-1, -1)),
    "tensordot": partial(_tensordot, lambda call: call.option("axes")),
    "vdot": partial(_of_flattened, ""),
    "outer": partial(_of_flattened, "ij"),
    "vecdot": _vecdot,
    "einsum": _einsum,
    """transpose matrix_transpose swapaxes moveaxis rollaxis squeeze expand_dims copy concatenate
    stack vstack hstack dstack column_stack append tile repeat atleast_1d atleast_2d atleast_3d
    array asarray asanyarray ascontiguousarray asfortranarray astype float64 float32 full_like
    pad""": _move,
    "reshape ravel": _reshape,
}
_SCIPY: dict[str, Callable[[Call], Form]] = {
    "special.softplus special.zeta special.polygamma": _pointwise,
    "special.logsumexp": partial(_reduction, None, False),
    "special.softmax special.log_softmax": _along,
    "linalg.solve linalg.solve_triangular linalg.cho_solve": partial(_of_vectors, 1, 1),
    "linalg.norm": _norm,
    """stats.multivariate_normal.logpdf stats.multivariate_normal.pdf
    spatial.distance.cdist""": partial(_of_vectors, 0, 0),
}
_BY_NAME = {
    f"{library}.{name}": rule
    for library, rules in (("np", _NUMPY), ("scipy", _SCIPY))
    for names, rule in rules.items()
    for name in names.split()
}
"""By name, so that no library need be imported."""

_BY_FUNCTION: dict[Any, Callable[[Call], Form]] = {
    table.GET.function: _index,
    picking.pick: _pick,
    picking.put: _put,
    np.ndarray.fill: _fill,
    table.PIECEWISE: partial(_at_points, 2),
    **dict.fromkeys([table.join_rows, table.join_columns], _move),
    **dict.fromkeys([np.ndarray.transpose, np.ndarray.copy, np.ndarray.astype], _move),
    **dict.fromkeys([np.ndarray.reshape, np.ndarray.flatten], _reshape),
}


@cache
def _rule_for(rule: table.Rule) -> Callable[[Call], Form]:
    function, owner = rule.function, getattr(rule.function, "__self__", None)
    if is_univariate(owner):
        return _pointwise
    if isinstance(owner, np.ufunc) and function.__name__ == "outer":
        return _outer
    return _BY_FUNCTION.get(function) or _BY_NAME.get(name_of(function), _unknown)
