"""SciPy's adaptive integrators. Each integrates to 11 digits, and gives 0 for its error."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from talweg.trace.nested import rules
from talweg.trace.nested.scope import Scope, as_floats, record_node
from talweg.trace.nested.solvers.base import Fields, as_tuple, note_tolerance, substitutes
from talweg.trace.record import calls, tracers
from talweg.trace.tape import refuse

_PACKAGE = "scipy.integrate"
_DEFAULT_TOLERANCE = 1.5e-8  # SciPy's 1.49e-8 for `quad`, rounded up.
_INSIDE = 0.381966  # A share of the interval that is unlikely to be a special point.
_WEIGHTS: dict[str, Callable[..., Any]] = {
    "cos": lambda x, a, b, w: calls.elementwise(np.cos, np.cos, w * x),
    "sin": lambda x, a, b, w: calls.elementwise(np.sin, np.sin, w * x),
    "alg": lambda x, a, b, w: (x - a) ** w[0] * (b - x) ** w[1],
}


def _is_infinite(limit: Any) -> bool:
    return math.isinf(tracers.unwrap(limit, []))


def _within(low: float, high: float) -> float:
    if math.isinf(low):
        return min(high, 0.0) - _INSIDE
    return low + _INSIDE * (1.0 if math.isinf(high) else high - low)


def _integral(name: str, integrand: Callable[[Any], Any], a: Any, b: Any, *held: Any) -> Any:
    """Return the integral as an array. `held` is all that the integrand calls and reads."""
    low, high = (as_floats(end, name).reshape(()) for end in (a, b))
    first = _within(*sorted([float(low.value), float(high.value)]))
    scope = Scope(locates_jumps=True)
    x = scope.placeholder(first, np.float64(first))
    (values,) = scope.trace_calls(lambda: (as_floats(integrand(x), name),), held)
    status = scope.status()
    scope.close()
    return record_node(rules.INTEGRAL, (x, status, values, low, high), [values.value.copy()])[0]


def _in_pieces(name: str, integrand: Any, a: Any, b: Any, points: Any, *held: Any) -> Any:
    """Integrate between the `points`, in their order at the trace. Any order gives the same sum."""
    ends = tracers.unwrap([a, b], [])
    if points is None:  # On the whole line, SciPy too looks most closely around zero.
        points = [0.0] if all(map(math.isinf, ends)) else []
    inner = [point for point in points if min(ends) < tracers.unwrap(point, []) < max(ends)]
    inner.sort(key=lambda point: tracers.unwrap(point, []), reverse=bool(ends[0] > ends[1]))
    pieces = pairwise([a, *inner, b])
    first, *others = (_integral(name, integrand, *piece, *held) for piece in pieces)
    return sum(others, first)


def _note(options: dict[str, Any]) -> None:
    note_tolerance(_DEFAULT_TOLERANCE, options.get("epsabs"), options.get("epsrel"))


def _real_quad(quad: Any, given: dict[str, Any], is_tight: bool) -> Any:
    return quad(**given | ({"epsabs": 0.0, "epsrel": 1e-11, "limit": 1000} if is_tight else {}))


@substitutes(_PACKAGE, "quad", real=_real_quad)
def _quad(name: str, func: Any, a: Any, b: Any, args: Any = (), **options: Any) -> Any:
    _note(options)
    weight = options.get("weight")
    if weight is not None and (weight not in _WEIGHTS or _is_infinite(a) or _is_infinite(b)):
        refuse(f"calls {name} with the weight {weight!r} on that interval")

    def integrand(x: Any) -> Any:
        value = func(x, *as_tuple(args))
        value = value if weight is None else value * _WEIGHTS[weight](x, a, b, options["wvar"])
        return [calls.call(part, value) for part in (np.real, np.imag)] if is_complex else value

    is_complex = options.get("complex_func")
    total = _in_pieces(name, integrand, a, b, options.get("points"), func, args)
    total = total[0] + 1j * total[1] if is_complex else total.reshape(())[()]
    return (total, 0.0, Fields(name)) if options.get("full_output") else (total, 0.0)


@substitutes(_PACKAGE, "quad_vec")
def _quad_vec(name: str, f: Any, a: Any, b: Any, args: Any = (), **options: Any) -> Any:
    _note(options)
    points = options.get("points")
    total = _in_pieces(name, lambda x: f(x, *as_tuple(args)), a, b, points, f, args)[()]
    return (total, 0.0, Fields(name, success=True)) if options.get("full_output") else (total, 0.0)


def _iterated(name: str, func: Any, ranges: list[Any], args: tuple[Any, ...], *held: Any) -> Any:
    """Integrate over the last of the `ranges`, each a function of the outer variables and args."""
    if not ranges:
        return func(*args)

    def inner(x: Any) -> Any:
        return _iterated(name, func, ranges[:-1], (x, *args), *held)

    return _integral(name, inner, *ranges[-1](*args), func, args, held).reshape(())[()]


def _is_function(item: Any) -> bool:
    return callable(item) and not isinstance(item, tracers.Tracer)


@substitutes(_PACKAGE, "nquad")
def _nquad(name: str, func: Any, ranges: Any, args: Any = None, **options: Any) -> Any:
    opts = options.get("opts") or []
    for own in [opts] if isinstance(opts, dict) else opts:
        if not isinstance(own, dict) or own.get("weight") or options.get("full_output"):
            refuse(f"calls {name} with these options")
        _note(own)
    _note({})
    limits = [r if _is_function(r) else lambda *_, r=r: r for r in ranges]
    return _iterated(name, func, limits, tuple(args or ()), ranges), 0.0


@substitutes(_PACKAGE, "dblquad", "tplquad")
def _multiple(name: str, func: Any, a: Any, b: Any, args: Any = (), **options: Any) -> Any:
    _note(options)
    names = ("qfun", "rfun"), ("gfun", "hfun")
    pairs = [[options[low], options[high]] for low, high in names if low in options]

    def limits(pair: list[Any]) -> Any:
        def of(*outer: Any) -> list[Any]:
            variables = outer[: len(outer) - len(args)][::-1]
            return [end(*variables) if _is_function(end) else end for end in pair]

        return of

    ranges = [limits(pair) for pair in (*pairs, [a, b])]
    return _iterated(name, func, ranges, tuple(args), pairs), 0.0
