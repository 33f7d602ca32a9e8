"""Traceable substitutes for builtins and for higher-order functions such as `np.vectorize`."""

import builtins
import collections
import copy
import dataclasses
import functools
import itertools
import math
import operator
import sys
import warnings
from contextlib import nullcontext
from typing import Any

import numpy as np
from numpy.polynomial import Polynomial

from talweg.graph.squares import loss_term
from talweg.trace.libraries import ATOMS, PACKAGES, name_of
from talweg.trace.nested.loops.loop import collect
from talweg.trace.nested.loops.sequences import combined
from talweg.trace.record import calls, tracers
from talweg.trace.record.long_lists import LongList
from talweg.trace.sandbox import objects
from talweg.trace.sandbox.library import LibraryFunction
from talweg.trace.tape import TAPE, Line, Untraceable, refuse

TRANSPARENT = [
    getattr(module, name)
    for module, names in {
        builtins: """abs bool callable classmethod dict divmod enumerate filter format frozenset
            getattr iter len list map next object pow property range repr reversed round
            set setattr slice sorted staticmethod str tuple zip __build_class__""",
        functools: "partial reduce",
        itertools: " ".join(name for name in vars(itertools) if not name.startswith("_")),
        operator: " ".join(operator.__all__),
        collections: "defaultdict deque OrderedDict",
        math: "prod",
    }.items()
    for name in names.split()
]
"""These use their arguments only through Python's protocols, so they need no substitute."""


def _underlying(item: Any) -> Any:
    if type(item) is tuple:
        return tuple(map(_underlying, item))
    if isinstance(item, tracers.Tracer):
        return item.value
    return item.__real__ if isinstance(item, tracers.Proxy) else item


def _type(item: Any) -> Any:
    kind = type(_underlying(item))
    return TAPE.get().sandbox.admit(getattr(kind, "stands_for", kind))


def _has_attribute(item: Any, name: str) -> bool:
    is_number = type(item) is tracers.Scalar or type(_underlying(item)) is np.ndarray
    return hasattr(_underlying(item) if is_number else item, name)


def _float(item: Any = 0.0) -> Any:
    if not isinstance(item, tracers.Tracer):
        return float(item)
    if type(item) is tracers.Array and item.is_live:
        return calls.call(float, item)
    return calls.elementwise(float, np.positive, item)


def _int(item: Any = 0, *base: Any, **keywords: Any) -> Any:
    if type(item) is tracers.Scalar and item.tape.scope is not None:
        return calls.elementwise(int, np.trunc, item)
    return int(item, *base, **keywords)


def _is_vector(item: Any) -> bool:
    return isinstance(item, tracers.Array | LongList) and item.is_live and np.ndim(item.value) == 1


def _sum(items: Any, /, start: Any = 0) -> Any:
    if type(items) is LongList:
        items = items.array
    if type(items) is tracers.Array and type(items.value) is np.ndarray and items.is_live:
        return start + calls.call(np.sum, items, 0) if len(items.value) else start
    return sum(items, start)


def _extreme(builtin: Any, is_better: Any, *args: Any, **keywords: Any) -> Any:
    """`max` or `min`, recorded as a selection without a guard if the arguments are numbers."""
    if keywords:
        return builtin(*args, **keywords)
    if len(args) == 1 and _is_vector(args[0]):
        return calls.call(builtin, calls.call(np.asarray, args[0]))
    items = args if len(args) > 1 else tuple(args[0])
    if not items or not calls.are_numbers(items):
        return builtin(items)
    return functools.reduce(
        lambda a, b: calls.choose(builtin, lambda: is_better(b, a), (b, a), a, b), items
    )


def _truth(builtin: Any, of_array: Any, items: Any) -> Any:
    return calls.call(of_array, items) if _is_vector(items) else builtin(items)


def _import(name: str, scope: Any = None, _: Any = None, names: Any = (), level: int = 0) -> Any:
    if name not in sys.modules and name.partition(".")[0] not in PACKAGES:
        refuse(f"imports {name}")
    return TAPE.get().sandbox.admit(tracers.run(__import__, name, {}, None, names, level))


def _errstate(**actions: str) -> Any:
    if not {"ignore", "warn"}.issuperset(actions.values()):
        refuse("tells NumPy to raise or report floating-point errors")
    return np.errstate(**actions)  # type: ignore[arg-type]


def _ignore_warnings(action: str, *args: Any, **keywords: Any) -> None:
    if action != "ignore":
        refuse("changes how warnings are handled")


def _catch_warnings(*, action: str = "ignore", category: Any = None) -> Any:
    _ignore_warnings(action)
    return nullcontext()  # Machine code gives no warnings.


def _seeded(make: Any, seed: Any = None) -> Any:
    if not isinstance(seed, int | np.integer):
        refuse("draws fresh random numbers")
    return tracers.Array(TAPE.get(), make(seed))


def _copy(item: Any, deep: bool = False) -> Any:
    if isinstance(item, tracers.Array):
        return item.copy()
    if type(item) is tracers.Scalar or type(item) in ATOMS:
        return item
    part = functools.partial(_copy, deep=True) if deep else lambda part: part
    if isinstance(item, dict):
        return {key: part(value) for key, value in item.items()}
    if isinstance(item, list) or type(item) is tuple:
        return (list if isinstance(item, list) else tuple)(map(part, item))
    if isinstance(item, objects.Instance) and (clone := objects.copy_of(item, part)) is not None:
        return clone
    refuse(f"copies {name_of(_underlying(item))}")


def _fields(item: Any) -> dict[str, Any]:
    """Return the fields of a dataclass, which must be numbers or arrays, as copies."""
    found = {f.name: getattr(item, f.name) for f in dataclasses.fields(_underlying(item))}
    if not all(isinstance(v, tracers.Tracer) or type(v) in ATOMS for v in found.values()):
        refuse(f"unpacks {name_of(_underlying(item))} that holds more than numbers and arrays")
    return _copy(found, deep=True)


def _replace(item: Any, /, **changes: Any) -> Any:
    names = [field.name for field in dataclasses.fields(_underlying(item)) if field.init]
    return _type(item)(**{name: getattr(item, name) for name in names} | changes)


def _each(function: Any, items: Any, dtype: Any = None) -> Any:
    """Return an array of the results, which by default has the type of the first, as in NumPy."""
    tape = TAPE.get()

    def result_for(item: Any) -> list[Any]:
        before = tape.keeps_types
        tape.keeps_types |= dtype is None and not seen and tape.scope is scope
        try:
            result = function(item)
        finally:
            tape.keeps_types = before
        seen.append(np.asarray(tracers.unwrap(result, [])).dtype)
        return [result]

    # Not a plain list, whose growth a scan would take for part of the loop's state.
    seen, scope = _Notes(), tape.scope
    results = collect(Line.running(), result_for, items)
    return calls.call(np.array, results, dtype=dtype or seen[0])


class _Notes(list[Any]):
    pass


def vectorize(function: Any, otypes: Any = None) -> Any:
    """`np.vectorize`, as a loop that can be traced."""

    def each(*args: Any, **keywords: Any) -> Any:
        given = [*args, *keywords.values()]
        shape = np.broadcast_shapes(*(calls.call(np.shape, a) for a in given))
        arrays = [calls.call(np.asarray, a) for a in given]
        moving = [i for i, array in enumerate(arrays) if array.size != 1] or [0]
        flat = [calls.call(np.broadcast_to, arrays[i], shape).ravel() for i in moving]
        fixed = [None if i in moving else array.item() for i, array in enumerate(arrays)]

        def at(items: Any) -> Any:
            own = dict(zip(moving, (item.item() for item in items)))
            values = [own.get(i, value) for i, value in enumerate(fixed)]
            return function(*values[: len(args)], **dict(zip(keywords, values[len(args) :])))

        return _each(at, combined(zip, *flat), otypes[0] if otypes else None).reshape(shape)

    return each


def _apply_along_axis(function: Any, axis: int, array: Any, *args: Any, **keywords: Any) -> Any:
    lines = calls.call(np.moveaxis, array, axis, -1)
    rows = lines.reshape(-1, lines.shape[-1])
    stacked = _each(lambda line: function(line, *args, **keywords), rows)
    if stacked.ndim > 2:
        refuse("calls np.apply_along_axis with a function that returns a matrix")
    stacked = stacked.reshape(lines.shape[:-1] + stacked.shape[1:])
    return calls.call(np.moveaxis, stacked, -1, axis) if stacked.ndim == lines.ndim else stacked


def _from_iterable(items: Any, dtype: Any, count: int = -1) -> Any:
    return calls.call(np.array, list(itertools.islice(items, None if count < 0 else count)), dtype)


def _polynomial(
    kind: type, highest_first: Any, coefficients: Any, *args: Any, **keywords: Any
) -> Any:
    """A polynomial, which can only be called if its coefficients are active."""
    live: list[Any] = []
    tracers.unwrap(coefficients, live)
    if live and not args and not keywords:
        return lambda x: calls.call(
            np.polyval, highest_first(calls.call(np.array, coefficients)), x
        )
    return calls.call(kind, coefficients, *args, **keywords)


def _piecewise(x: Any, conditions: Any, pieces: Any, *args: Any, **keywords: Any) -> Any:
    """Each piece gets the elements that its condition selects, and no others."""
    whole = calls.call(np.atleast_1d, calls.call(np.array, x))
    masks = list(calls.call(np.array, conditions, dtype=bool).reshape(-1, *whole.shape))
    if len(pieces) == len(masks) + 1:
        masks.append(~functools.reduce(operator.or_, masks))
    result = calls.call(np.zeros_like, whole)
    for mask, piece in zip(masks, pieces, strict=True):
        if not callable(piece) or isinstance(piece, tracers.Tracer):
            result[mask] = piece
            continue
        tape = TAPE.get()
        before = tape.refusal
        try:
            result[mask] = piece(whole[mask], *args, **keywords)
        except (Untraceable, Exception):
            if before or tape.is_full or mask.value.any():
                raise
            tape.refusal = None  # NumPy does not call a piece that has no elements.
            bool(mask.any())
    return result.reshape(calls.call(np.shape, x))


def _nan_to_num(array: Any, copy: bool = True, *args: Any, **keywords: Any) -> Any:
    result = calls.call(np.nan_to_num, array, True, *args, **keywords)
    if not copy and isinstance(array, tracers.Array):
        array[...] = result
    return result


SUBSTITUTES: dict[Any, Any] = {real: real for real in TRANSPARENT} | {
    real: LibraryFunction(real, substitute)
    for real, substitute in {
        float: _float,
        int: _int,
        complex: functools.partial(calls.call, complex),
        sum: _sum,
        math.fsum: _sum,
        loss_term: functools.partial(calls.elementwise, loss_term, loss_term),
        max: functools.partial(_extreme, max, operator.gt),
        min: functools.partial(_extreme, min, operator.lt),
        any: functools.partial(_truth, any, np.any),
        all: functools.partial(_truth, all, np.all),
        isinstance: lambda item, kinds: isinstance(_underlying(item), _underlying(kinds)),
        issubclass: lambda kind, kinds: issubclass(_underlying(kind), _underlying(kinds)),
        type: _type,
        hasattr: _has_attribute,
        super: objects.Super,
        __import__: _import,
        copy.copy: _copy,
        copy.deepcopy: functools.partial(_copy, deep=True),
        dataclasses.asdict: _fields,
        dataclasses.astuple: lambda item: tuple(_fields(item).values()),
        dataclasses.replace: _replace,
        warnings.catch_warnings: _catch_warnings,
        warnings.simplefilter: _ignore_warnings,
        warnings.filterwarnings: _ignore_warnings,
        np.errstate: _errstate,
        np.empty: functools.partial(calls.call, np.zeros),
        np.empty_like: functools.partial(calls.call, np.zeros_like),
        np.vectorize: vectorize,
        np.apply_along_axis: _apply_along_axis,
        np.fromiter: _from_iterable,
        np.nan_to_num: _nan_to_num,
        np.piecewise: _piecewise,
        np.divmod: divmod,
        np.poly1d: functools.partial(_polynomial, np.poly1d, operator.pos),
        Polynomial: functools.partial(_polynomial, Polynomial, lambda c: c[::-1]),
        np.ndindex: np.ndindex,
        np.ndenumerate: lambda array: ((i, array[i]) for i in np.ndindex(array.shape)),
    }.items()
}


def seeded_generator(real: Any) -> LibraryFunction | None:
    """Return the substitute for a constructor of random generators, if `real` is one."""
    if name_of(real) in ("np.random.default_rng", "np.random.RandomState"):
        return LibraryFunction(real, functools.partial(_seeded, real))
    return None
