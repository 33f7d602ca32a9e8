"""The attributes and methods of tracers. Any that is not listed here ends the trace."""

import operator
from functools import partial
from typing import Any

import numpy as np

from talweg.trace.record import calls, foreign_data, indexing, storage, tracers
from talweg.trace.rules import table
from talweg.trace.tape import refuse

_DESCRIBING = frozenset(
    """shape ndim size dtype itemsize nbytes index columns name empty""".split()
)
_AS_FUNCTIONS = {"T": np.transpose, "mT": np.matrix_transpose, "real": np.real, "imag": np.imag}
_LIKE_FUNCTIONS = frozenset(
    """sum mean prod max min var std any all argmax argmin cumsum cumprod clip round
    trace take repeat squeeze swapaxes diagonal ravel argsort nonzero searchsorted""".split()
)
_OWN_METHODS = frozenset("reshape transpose flatten copy astype fill".split())
_ELEMENTWISE = {
    "conj": np.conjugate, "conjugate": np.conjugate, "abs": np.absolute, "pow": np.power,
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide,
}  # fmt: skip

_PURE_ON_DATA = frozenset(
    """T abs add all any argmax argmin argsort array astype at between c clip coef
    coeffs col conj copy corr count cov cumprod cumsum data deriv diagonal diff div
    dot drop dropna eps fillna get groupby head iat idxmax idxmin iloc imag indices
    indptr isin isna isnull items iterrows itertuples keys loc max mean median min
    mul multiply nnz notna notnull nunique pct_change pow prod quantile rank real
    reindex reset_index resolution rolling round row shift smallest_normal
    sort_index sort_values squeeze std sub sum tail tiny to_dict to_frame to_list
    to_numpy toarray tocoo tocsc tocsr tolist transpose unique value_counts values
    var where x y""".split()
)
"""Of tables, sparse matrices, splines and the like."""

_DRAWS = frozenset(
    """beta binomial choice exponential gamma integers lognormal multivariate_normal
    normal permutation poisson rand randint randn random standard_normal standard_t
    uniform""".split()
)
"""Of a generator, which is only ever a tracer if the function seeded it itself."""


def look_up(tracer: "tracers.Tracer", name: str) -> Any:
    if type(tracer) is indexing.Selection and name in ("sum", "mean"):
        return partial(calls.call, getattr(np, name), tracer)
    value = tracer.value
    if name.startswith("__") or not hasattr(value, name):
        raise AttributeError(f"{type(value).__name__!r} object has no attribute {name!r}")
    if name in _DESCRIBING:
        tracer.tape.has_measured |= name in ("shape", "size", "nbytes", "index")
        return calls.constant(tracer.tape, getattr(value, name))
    if type(value) is np.ndarray or type(tracer) is tracers.Scalar:
        return _of_array(tracer, name)
    if name == "dot":
        return partial(calls.call, operator.matmul, tracer)
    return _of_live_table(tracer, name) if tracer.is_live else _of_data(tracer, name)


def _method(tracer: Any, name: str, known_as: Any, /, *args: Any, **keywords: Any) -> Any:
    return calls.call_as(getattr(type(tracer.value), name), known_as, (tracer, *args), keywords)


def _of_array(tracer: Any, name: str) -> Any:
    if name in _LIKE_FUNCTIONS or name == "dot":
        return partial(_method, tracer, name, getattr(np, name))
    if name in _OWN_METHODS:
        return partial(_method, tracer, name, getattr(np.ndarray, name))
    if name in _AS_FUNCTIONS:
        part = calls.call(_AS_FUNCTIONS[name], tracer)
        if name in ("real", "imag") and part is not tracer and type(part) is tracers.Array:
            part.value = storage.read_only(part.value)  # The tape does not know it for a view.
        return part
    if name in _ELEMENTWISE:
        return partial(calls.elementwise, _ELEMENTWISE[name], _ELEMENTWISE[name], tracer)
    if name == "item":
        return lambda *index: _as_python(
            tracer[index] if len(index) > 1 else tracer.flat[sum(index)]
        )
    if name == "tolist":
        return partial(_as_python, tracer)
    if name == "flat":
        return tracer.ravel() if tracer.value.flags.c_contiguous else _frozen(tracer.flatten())
    refuse(f"uses the array attribute `{name}`")


def _frozen(array: "tracers.Array") -> "tracers.Array":
    array.value = storage.read_only(array.value)
    return array


def _as_python(item: Any) -> Any:
    """Return a number as Python's own, and an array as nested lists of those."""
    if not isinstance(item, tracers.Tracer):
        return item.item()
    if not item.is_live:
        return item.value.tolist()
    if isinstance(item, tracers.Array) and np.ndim(item.value):
        return [_as_python(part) for part in item]
    return calls.elementwise(operator.methodcaller("item"), np.positive, item)


def _of_data(tracer: Any, name: str) -> Any:
    value = tracer.value
    if isinstance(value, np.random.Generator | np.random.RandomState):
        allowed = name in _DRAWS
    else:
        allowed = name in _PURE_ON_DATA or name in getattr(value, "columns", ())
    if not allowed:
        refuse(f"uses `{name}` of {table.name_of(value)}")
    found = getattr(value, name)
    if type(found) is np.ndarray:
        return calls.constant(tracer.tape, storage.read_only(found))
    if not hasattr(found, "__self__"):
        return calls.constant(tracer.tape, found)

    def method(*args: Any, **keywords: Any) -> Any:
        if keywords.get("inplace"):
            refuse("changes a table in place")
        if name in _ELEMENTWISE and len(args) == 1 and not keywords:
            return calls.elementwise(getattr(type(value), name), _ELEMENTWISE[name], tracer, *args)
        return _method(tracer, name, getattr(type(value), name), *args, **keywords)

    return method


def _of_live_table(tracer: Any, name: str) -> Any:
    if name == "values":
        return _frozen(calls.call(np.array, tracer))
    if name == "to_numpy":
        return lambda dtype=None, copy=False: calls.call(np.array, tracer, dtype=dtype)
    if name in _ELEMENTWISE:
        return partial(
            calls.elementwise, getattr(type(tracer.value), name), _ELEMENTWISE[name], tracer
        )
    if name in ("var", "std"):
        return partial(_method, tracer, name, getattr(np, name), ddof=1)
    if name in ("sum", "mean", "prod", "max", "min", "cumsum", "cumprod", "any", "all"):
        return partial(_method, tracer, name, getattr(np, name))
    if name == "clip":
        return lambda lower=None, upper=None: _method(tracer, name, np.clip, lower, upper)
    if name in ("iloc", "loc"):
        return _Indexer(tracer, name)
    refuse(f"uses `{name}` of a table that depends on the parameters")


class _Indexer:
    def __init__(self, labelled: "tracers.Array", name: str) -> None:
        self._labelled, self._name = labelled, name

    def __getitem__(self, key: Any) -> Any:
        key, value = indexing.settled(key), self._labelled.value
        picked = calls.run(operator.getitem, getattr(value, self._name), key)
        return indexing.take(self._labelled, foreign_data.positions(value, key, self._name), picked)


def call_object(tracer: "tracers.Array", *args: Any, **keywords: Any) -> Any:
    """Call a polynomial or an interpolator."""
    value = tracer.value
    if isinstance(value, np.poly1d):
        return calls.call(np.polyval, tracer.coeffs, *args)
    if table.is_piecewise_polynomial(value) and len(args) == 1 and not keywords:
        arguments = (tracer.c, tracer.x, *args)
        return calls.call_as(lambda c, x, t: value(t), table.PIECEWISE, arguments, {})
    return calls.call(value.__call__, *args, **keywords)
