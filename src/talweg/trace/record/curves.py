"""Calls of polynomials and interpolators that were made from data."""

import sys
from typing import Any

import numpy as np

from talweg.trace.record import calls, tracers
from talweg.trace.rules import table


def call_curve(tracer: Any, *args: Any, **keywords: Any) -> Any:
    curve, live = tracer.value, list[Any]()
    calls.real(args, live)
    if isinstance(curve, np.poly1d):
        return calls.call(np.polyval, tracer.coeffs, *args)
    pieces = _pieces(curve) if live and len(args) == 1 and not keywords else None
    if pieces is None:
        return calls.call(curve.__call__, *args, **keywords)
    coefficients, knots, outside = pieces
    arguments = (tracers.Array(tracer.tape, coefficients), tracers.Array(tracer.tape, knots), *args)
    return calls.call_as(lambda c, x, t, *_: curve(t), table.PIECEWISE, (*arguments, *outside), {})


def _pieces(curve: Any) -> tuple[np.ndarray, np.ndarray, tuple[Any, ...]] | None:
    """Return a curve as a piecewise polynomial, with what it does beyond its ends."""
    scipy: Any = sys.modules.get("scipy.interpolate")
    outside: tuple[Any, ...] = ()
    if scipy is None:
        return None
    if isinstance(curve, scipy.interp1d) and curve.y.ndim == 1:
        if curve.bounds_error:
            outside = ("raise",)
        elif not isinstance(curve.fill_value, str):
            outside = ("fill", *np.broadcast_to(curve.fill_value, 2).astype(float).tolist())
        if getattr(curve, "_kind", None) == "linear":
            return np.array([np.diff(curve.y) / np.diff(curve.x), curve.y[:-1]]), curve.x, outside
        curve = getattr(curve, "_spline", None)
    elif isinstance(curve, scipy.UnivariateSpline) and curve.ext == 0:
        curve = scipy.BSpline(*curve._eval_args)
    if (
        isinstance(curve, scipy.BSpline)
        and curve.c.size == len(curve.c)
        and curve.extrapolate is True
    ):
        whole, k = scipy.PPoly.from_spline((curve.t, curve.c.ravel(), curve.k)), curve.k
        return whole.c[:, k : len(whole.x) - k - 1], whole.x[k : len(whole.x) - k], outside
    if isinstance(curve, scipy.PPoly) and curve.c.ndim == 2 and curve.x[0] < curve.x[-1]:
        if curve.extrapolate != "periodic":
            return curve.c, curve.x, () if curve.extrapolate else ("fill", np.nan, np.nan)
    return None
