"""The attributes and methods of tracers. Any that is not listed here aborts the trace."""

import operator
from functools import partial
from typing import Any

import numpy as np

from talweg.trace.libraries import is_labelled, name_of
from talweg.trace.record import calls, indexing, live_columns, pandas_methods, storage, tracers
from talweg.trace.tape import refuse

_METADATA = frozenset("""shape ndim size dtype itemsize nbytes index columns name empty""".split())
_AS_FUNCTIONS = {"T": np.transpose, "mT": np.matrix_transpose, "real": np.real, "imag": np.imag}
_LIKE_FUNCTIONS = frozenset(
    """sum mean prod max min var std any all argmax argmin cumsum cumprod clip round
    trace take repeat squeeze swapaxes diagonal ravel argsort nonzero searchsorted""".split()
)
_OWN_METHODS = frozenset("reshape transpose flatten copy astype fill".split())

_PURE_ON_DATA = frozenset(
    """T abs add all any argmax argmin argsort array astype at between c clip coef
    coeffs col conj copy corr count cov cummax cummin cumprod cumsum data deriv diagonal
    diff div dot drop dropna eps ewm fillna get groupby head iat idxmax idxmin iloc imag indices
    indptr isin isna isnull items iterrows itertuples keys loc max mean median min
    mul multiply nnz notna notnull nunique pct_change pow prod quantile rank real
    reindex reset_index resolution rolling round row shift smallest_normal
    sort_index sort_values squeeze std sub sum tail tiny to_dict to_frame to_list
    to_numpy toarray tocoo tocsc tocsr tolist transpose unique value_counts values
    var where x y""".split()
)
"""Side-effect-free attributes of inactive tables, sparse matrices, splines and the like."""

_DRAWS = frozenset(
    """beta binomial choice exponential gamma integers lognormal multivariate_normal
    normal permutation poisson rand randint randn random standard_normal standard_t
    uniform""".split()
)
"""Methods of a random generator, which is a tracer only if the function seeded it itself."""


def look_up(tracer: "tracers.Tracer", name: str) -> Any:
    if type(tracer) is indexing.Selection and name in ("sum", "mean"):
        return partial(calls.call, getattr(np, name), tracer)
    value = tracer.value
    if type(value) is live_columns.WithColumns and not name.startswith("__"):
        return value.groupby if name == "groupby" else value.column(name)
    if name.startswith("__") or not hasattr(value, name):
        raise AttributeError(f"{type(value).__name__!r} object has no attribute {name!r}")
    if name in _METADATA:
        if tracer.tape.follows_rows and name in ("shape", "size", "nbytes", "index"):
            return tracer.tape.describe(tracer, name)
        return tracers.constant(tracer.tape, getattr(value, name))
    if type(value) is np.ndarray or type(tracer) is tracers.Scalar:
        return _of_array(tracer, name)
    if name == "dot":
        return partial(calls.call, operator.matmul, tracer)
    found = pandas_methods.attribute(tracer, name) if is_labelled(value) else None
    return _of_data(tracer, name) if found is None else found


def _method(tracer: Any, name: str, known_as: Any, /, *args: Any, **keywords: Any) -> Any:
    return calls.call_as(getattr(type(tracer.value), name), known_as, (tracer, *args), keywords)


def _of_array(tracer: Any, name: str) -> Any:
    if name in _LIKE_FUNCTIONS or name == "dot":
        return partial(_method, tracer, name, getattr(np, name))
    if name in _OWN_METHODS:
        return partial(_method, tracer, name, getattr(np.ndarray, name))
    if name in _AS_FUNCTIONS:
        return calls.call(_AS_FUNCTIONS[name], tracer)
    if name in ("conj", "conjugate"):
        return partial(calls.elementwise, np.conjugate, np.conjugate, tracer)
    if name == "item":
        return lambda *index: _as_python(
            tracer[index] if len(index) > 1 else tracer.flat[sum(index)]
        )
    if name == "sort":
        return lambda *args, **keywords: indexing.write(
            tracer, ..., calls.call(np.sort, tracer, *args, **keywords)
        )
    if name == "tolist":
        return partial(_as_python, tracer)
    if name == "flat":
        return tracer.ravel() if tracer.value.flags.c_contiguous else _read_only(tracer.flatten())
    refuse(f"uses the array attribute `{name}`")


def _read_only(array: "tracers.Array") -> "tracers.Array":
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


def _labels(value: Any) -> Any:
    """Return the names by which a table or a record array offers its parts as attributes."""
    if is_labelled(value):
        return [label for label in value.keys() if not hasattr(type(value), str(label))]  # noqa: SIM118
    return value.dtype.names or () if isinstance(value, np.recarray) else ()


def _of_data(tracer: Any, name: str) -> Any:
    value = tracer.value
    if isinstance(value, np.random.Generator | np.random.RandomState):
        allowed = name in _DRAWS and not (tracer.tape.predicate or tracer.tape.scope)
    else:
        allowed = name in _PURE_ON_DATA or name in _labels(value)
    if not allowed:
        refuse(f"uses `{name}` of {name_of(value)}")
    found = getattr(value, name)
    if type(found) is np.ndarray:
        return tracers.constant(tracer.tape, storage.read_only(found))
    if not hasattr(found, "__self__"):
        return tracers.constant(tracer.tape, found)

    def method(*args: Any, **keywords: Any) -> Any:
        if keywords.get("inplace"):
            refuse("changes a table in place")
        return _method(tracer, name, getattr(type(value), name), *args, **keywords)

    return method
