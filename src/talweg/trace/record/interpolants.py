"""Polynomials and interpolants: of data at active points, or of active values at fixed points."""

import sys
from typing import Any

import numpy as np

from talweg.trace.record import calls, tracers
from talweg.trace.rules import table
from talweg.trace.tape import refuse

LINEAR_IN_VALUES = ("interp1d", "CubicSpline", "make_interp_spline", "BSpline")
_MAX_VALUES = 256  # Each gets its own basis curve, so the cost grows with their square.


class _ActiveInterpolant:
    """An interpolant that is linear in its values, as a combination of its cardinal functions.

    Those are the interpolants of the unit vectors.
    """

    def __init__(self, units: Any, values: Any) -> None:
        self._units, self._values = units, values

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        # The last column interpolates zeros, which isolates a `fill_value`.
        curves = self._units(*args, **keywords)
        offset = curves[..., -1]
        cardinal = curves[..., :-1] - offset[..., None]
        return calls.call(np.asarray, cardinal @ self._values + offset)

    def __getattr__(self, name: str) -> Any:
        refuse(f"uses `{name}` of a curve that depends on the parameters")


def make_curve(kind: Any, *args: Any, **keywords: Any) -> Any:
    """Call one of SciPy's interpolators that are `LINEAR_IN_VALUES`."""
    live: list[Any] = []
    values: Any = tracers.unwrap(args[1], live) if args[1:] else None
    if not live or np.ndim(values) != 1 or len(values) > _MAX_VALUES:
        return calls.call(kind, *args, **keywords)
    if not calls.call(np.all, calls.elementwise(np.isfinite, np.isfinite, args[1])):
        refuse("interpolates values that are not finite")
    units = calls.call(np.eye, len(values), len(values) + 1)
    curves = calls.call(kind, args[0], units, *args[2:], **keywords | {"axis": 0})
    return _ActiveInterpolant(curves, calls.call(np.array, args[1]))


def call_curve(tracer: Any, *args: Any, **keywords: Any) -> Any:
    curve, live = tracer.value, list[Any]()
    tracers.unwrap(args, live)
    if isinstance(curve, np.poly1d):
        return calls.call(np.polyval, tracer.coeffs, *args)
    is_at_active = live and len(args) == 1 and not keywords
    if is_at_active and (steps := _steps(curve)):
        return _call_steps(curve, calls.call(np.array, args[0]), *steps)
    pieces = _pieces(curve) if is_at_active else None
    if pieces is None:
        return calls.call(curve.__call__, *args, **keywords)
    coefficients, knots, outside = pieces
    arguments = (tracers.Array(tracer.tape, coefficients), tracers.Array(tracer.tape, knots), *args)
    return calls.call_as(lambda c, x, t, *_: curve(t), table.PIECEWISE, (*arguments, *outside), {})


def _steps(curve: Any) -> tuple[np.ndarray, np.ndarray, str] | None:
    """Return the levels of a piecewise constant `interp1d`, its jumps, and the side to search."""
    scipy: Any = sys.modules.get("scipy.interpolate")
    if scipy is None or not isinstance(curve, scipy.interp1d) or curve.y.ndim != 1:
        return None
    x, y, kind = curve.x, curve.y, getattr(curve, "_kind", None)
    if kind == "previous" or (kind == "spline" and curve._spline.k == 0):
        return y, x[1:], "right"
    if kind == "next":
        return y, x[:-1], "left"
    if kind in ("nearest", "nearest-up"):
        return y, x[1:] / 2 + x[:-1] / 2, "left" if kind == "nearest" else "right"
    return None


def _call_steps(curve: Any, t: Any, levels: np.ndarray, jumps: np.ndarray, side: str) -> Any:
    """Look up the levels by comparisons, in which an ODE solver finds the jumps."""
    step = calls.call(np.searchsorted, tracers.Array(t.tape, jumps), t, side)
    values = tracers.Array(t.tape, levels)[calls.call(np.array, step)]
    below, above = t < float(curve.x[0]), t > float(curve.x[-1])
    match _outside(curve):
        case ("raise",):
            is_inside = calls.call(np.all, ~(below | above))
            tracers.require(is_inside, "calls an interpolant beyond its range")
        case ("fill", low, high):
            values = calls.call(np.where, below, low, calls.call(np.where, above, high, values))
    return calls.call(np.array, values)


def _outside(curve: Any) -> tuple[Any, ...]:
    """Return what an `interp1d` does beyond its range. If that is nothing, it extrapolates."""
    if curve.bounds_error:
        return ("raise",)
    if isinstance(curve.fill_value, str):
        return ()
    return "fill", *np.broadcast_to(curve.fill_value, 2).astype(float).tolist()


def _pieces(curve: Any) -> tuple[np.ndarray, np.ndarray, tuple[Any, ...]] | None:
    """Return the coefficients, knots and extrapolation mode of a piecewise polynomial, or None."""
    scipy: Any = sys.modules.get("scipy.interpolate")
    outside: tuple[Any, ...] = ()
    if scipy is None:
        return None
    if isinstance(curve, scipy.interp1d) and curve.y.ndim == 1:
        outside = _outside(curve)
        if getattr(curve, "_kind", None) == "linear":
            return np.array([np.diff(curve.y) / np.diff(curve.x), curve.y[:-1]]), curve.x, outside
        curve = getattr(curve, "_spline", None)
    elif isinstance(curve, scipy.UnivariateSpline) and curve.ext == 0:
        curve = scipy.BSpline(*curve._eval_args)
    is_scalar_spline = isinstance(curve, scipy.BSpline) and curve.c.size == len(curve.c)
    if is_scalar_spline and curve.extrapolate is True:
        whole, k = scipy.PPoly.from_spline((curve.t, curve.c.ravel(), curve.k)), curve.k
        return whole.c[:, k : len(whole.x) - k - 1], whole.x[k : len(whole.x) - k], outside
    if isinstance(curve, scipy.PPoly) and curve.c.ndim == 2 and curve.x[0] < curve.x[-1]:
        if curve.extrapolate != "periodic":
            return curve.c, curve.x, () if curve.extrapolate else ("fill", np.nan, np.nan)
    return None
