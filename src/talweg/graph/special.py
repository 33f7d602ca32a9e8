"""Primitives and derivatives for `scipy.special`, registered when this module is imported."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from talweg.graph import scipy_ufuncs as sp
from talweg.graph.elementwise import chain, composed, logistic, plus_zero, primitive, where
from talweg.graph.node import Node

Partial = Callable[..., Node]
_TWO_OVER_ROOT_PI = 2 / math.sqrt(math.pi)
_ROOT_2PI = math.sqrt(2 * math.pi)


class _UfuncProbe(np.ndarray):
    """An operand for which a ufunc returns itself, so that it needs no private name."""

    def __array_ufunc__(self, ufunc: np.ufunc, *operands: Any, **options: Any) -> np.ufunc:
        return ufunc


hurwitz_zeta = sp.zeta(np.ones(1).view(_UfuncProbe), 1.0)
"""The ufunc behind `scipy.special.zeta(s, q)`."""
if not isinstance(hurwitz_zeta, np.ufunc):
    raise ImportError(f"Talweg needs a ufunc behind zeta, but SciPy {scipy.__version__} has none.")


def _by_order(ufunc: np.ufunc, scale: Callable[[Node], Any], position: int = 0) -> Partial:
    """Return the partial derivative with respect to an order or a shape, which has no closed form.

    A central difference of the eighth order gives it to about 11 digits. The function is analytic
    within `scale(order)`, so the stencil stays far inside its domain.
    """

    def partial(*operands: Node) -> Node:
        before, a, after = operands[:position], operands[position], operands[position + 1 : -1]
        h = np.exp2(np.floor(np.log2(scale(a)) - 8.5))  # A power of two, so that a + h is exact.
        differences = [
            ufunc(*before, a + k * h, *after) - ufunc(*before, a - k * h, *after)
            for k in (1, 2, 3, 4)
        ]
        return (
            672 * differences[0] - 168 * differences[1] + 32 * differences[2] - 3 * differences[3]
        ) / (840 * h)

    return partial


def _by_shape(ufunc: np.ufunc, position: int = 0) -> Partial:
    """Like `_by_order`, for a shape a, which has a pole at zero and a length scale of sqrt(a)."""
    return _by_order(ufunc, lambda a: a / np.sqrt(1 + a), position)


def _bessel(ufunc: np.ufunc, derivative: Partial) -> None:
    by_order = _by_order(ufunc, lambda v: 1.0)
    # At x = 0 it is constant in positive orders, and the stencil may reach infinite ones.
    primitive(ufunc, lambda v, x, out: where(np.equal(x, 0), 0.0, by_order(v, x, out)), derivative)


def from_log(log: Node) -> Node:
    """Return exp(log), with its derivatives where a term xlogy(a, y) of that sum has y = 0.

    They are zero there unless a is 1 or 2. In that case y**a is taken out as a factor.
    """
    factors = []

    def rest_of(node: Node) -> Node:
        name, operands = node.op.name, node.operands
        if name in ("add", "subtract"):
            first = rest_of(operands[0])
            return first + rest_of(operands[1]) if name == "add" else first - operands[1]
        if name not in ("xlogy", "xlog1py") or not operands[1].varies:
            return node
        a, y = operands[0], operands[1] + (name == "xlog1py")
        is_factor = np.equal(y, 0) * np.equal(abs(a - 1.5), 0.5)
        factors.append(where(is_factor, where(a > 1, y * y, y), 1.0))
        return where(is_factor, 0.0, node)

    exponential = np.exp(rest_of(log))
    return math.prod(factors, start=exponential)


def _gamma_density(a: Node, x: Node) -> Node:
    return from_log(sp.xlogy(a - 1, x) - x - sp.gammaln(a))


def _beta_density(a: Node, b: Node, x: Node) -> Node:
    return from_log(sp.xlogy(a - 1, x) + sp.xlog1py(b - 1, -x) - sp.betaln(a, b))


def log_student_density(df: Node, t: Node) -> Node:
    scaling = np.log(sp.poch(df / 2, 0.5)) - np.log(df * math.pi) / 2
    finite = scaling - (df + 1) / 2 * np.log1p(t * t / df)
    return where(df < math.inf, finite, -t * t / 2 - math.log(_ROOT_2PI))


def _asymptotic_series(u: Node) -> Node:
    """Return u + 3u² + 15u³..., to rounding for |u| < 1 / (2 * 60²).

    The derivatives of erfcx and of Dawson's integral are differences that cancel to this far out.
    """
    return u * (1 + 3 * u * (1 + 5 * u * (1 + 7 * u * (1 + 9 * u))))


def _erfcx_derivative(x: Node, out: Node) -> Node:
    return where(
        x > 60,
        _TWO_OVER_ROOT_PI * _asymptotic_series(-0.5 / (x * x)),
        2 * x * out - _TWO_OVER_ROOT_PI,
    )


def _dawson_derivative(x: Node, out: Node) -> Node:
    return where(abs(x) > 60, -_asymptotic_series(0.5 / (x * x)), 1 - 2 * x * out)


def _rgamma_derivative(x: Node, out: Node) -> Node:
    # By the reflection formula, which has no pole where 1 / gamma has its zeros.
    reflected = sp.gamma(1 - x) * np.cos(math.pi * x) - sp.psi(1 - x) * out
    return where(x < 0.5, reflected, -sp.psi(x) * out)


def _times_log(ufunc: np.ufunc, log: np.ufunc, offset: float) -> None:
    """Add x * log(offset + y), which is 0 for x = 0 and any y but NaN."""
    primitive(
        ufunc,
        lambda x, y, out: log(y),
        lambda x, y, out: chain(x, 1 / (offset + y)),
        value=lambda x, y: where(np.equal(x, 0) * np.equal(y, y), 0.0, x * log(y)),
    )


def _log_ratio(x: Node, y: Node) -> Node:
    """Return log(x / y), also where that ratio would overflow or underflow."""
    is_huge, is_tiny = x > y * 2.0**1000, y > x * 2.0**1000
    scale = where(is_huge, 2.0**-600, where(is_tiny, 2.0**600, 1.0))
    return np.log(x * scale / (y / scale)) + (is_huge - is_tiny) * (1200 * math.log(2))


def _relative_entropy(x: Node, y: Node) -> Node:
    edge = where(np.equal(x, 0) * (y >= 0), 0.0, math.inf)
    return where(np.minimum(x, y) <= 0, edge, x * _log_ratio(x, y))


def _divergence(x: Node, y: Node) -> Node:
    edge = where(np.equal(x, 0) * (y >= 0), y, math.inf)
    return where(np.minimum(x, y) <= 0, edge, x * _log_ratio(x, y) - x + y)


def _box_cox(ufunc: np.ufunc, log: np.ufunc, offset: float) -> None:
    def by_power(x: Node, power: Node, out: Node) -> Node:
        exponent = power * log(x)
        inside = log(x) ** 2 * _exprel_derivative(exponent, sp.exprel(exponent))
        return where(exponent > -math.inf, inside, power**-2)

    primitive(ufunc, lambda x, power, out: (offset + x) ** (power - 1), by_power)


def _exprel_derivative(x: Node, out: Node) -> Node:
    series = 1 / 2 + x * (1 / 3 + x * (1 / 8 + x * (1 / 30 + x * (1 / 144 + x / 840))))
    return where(abs(x) < 0.01, series, (np.exp(x) - out) / x)


primitive(sp.erf, lambda x, out: _TWO_OVER_ROOT_PI * np.exp(-x * x))
primitive(sp.erfc, lambda x, out: -_TWO_OVER_ROOT_PI * np.exp(-x * x))
primitive(sp.erfcx, _erfcx_derivative)
primitive(sp.erfi, lambda x, out: _TWO_OVER_ROOT_PI * np.exp(x * x))
primitive(sp.erfinv, lambda x, out: np.exp(out * out) / _TWO_OVER_ROOT_PI)
primitive(sp.erfcinv, lambda x, out: -np.exp(out * out) / _TWO_OVER_ROOT_PI)
primitive(sp.dawsn, _dawson_derivative)
primitive(sp.ndtr, lambda x, out: np.exp(-x * x / 2) / _ROOT_2PI)
primitive(sp.log_ndtr, lambda x, out: 2 / (_ROOT_2PI * sp.erfcx(-x / math.sqrt(2))))
primitive(sp.ndtri, lambda x, out: _ROOT_2PI * np.exp(out * out / 2))
primitive(sp.stdtr, _by_shape(sp.stdtr), lambda df, t, out: np.exp(log_student_density(df, t)))

primitive(sp.gamma, lambda x, out: out * sp.psi(x))
primitive(sp.rgamma, _rgamma_derivative)
primitive(sp.gammaln, lambda x, out: sp.psi(x))
primitive(sp.loggamma, lambda x, out: sp.psi(x))
primitive(sp.psi, lambda x, out: hurwitz_zeta(2.0, x))
primitive(
    hurwitz_zeta,
    _by_order(hurwitz_zeta, lambda s: 1 - 1 / s),
    lambda s, q, out: -s * hurwitz_zeta(s + 1, q),
)
primitive(
    sp.poch,
    lambda a, m, out: out * (sp.psi(a + m) - sp.psi(a)),
    lambda a, m, out: out * sp.psi(a + m),
)
primitive(
    sp.betaln,
    lambda a, b, out: sp.psi(a) - sp.psi(a + b),
    lambda a, b, out: sp.psi(b) - sp.psi(a + b),
)
primitive(
    sp.beta,
    lambda a, b, out: out * (sp.psi(a) - sp.psi(a + b)),
    lambda a, b, out: out * (sp.psi(b) - sp.psi(a + b)),
)
primitive(
    sp.binom,
    lambda n, k, out: out * (sp.psi(n + 1) - sp.psi(n - k + 1)),
    lambda n, k, out: out * (sp.psi(n - k + 1) - sp.psi(k + 1)),
)
primitive(sp.gammainc, _by_shape(sp.gammainc), lambda a, x, out: _gamma_density(a, x))
primitive(sp.gammaincc, _by_shape(sp.gammaincc), lambda a, x, out: -_gamma_density(a, x))
primitive(
    sp.betainc,
    _by_shape(sp.betainc, 0),
    _by_shape(sp.betainc, 1),
    lambda a, b, x, out: _beta_density(a, b, x),
)
primitive(sp.exp1, lambda x, out: -np.exp(-x) / x)
primitive(sp.expi, lambda x, out: np.exp(x) / x)
primitive(sp.exprel, _exprel_derivative)

primitive(sp.j0, lambda x, out: -sp.j1(x))
primitive(sp.j1, lambda x, out: (sp.j0(x) - sp.jv(2.0, x)) / 2)
primitive(sp.y0, lambda x, out: -sp.y1(x))
primitive(sp.y1, lambda x, out: sp.y0(x) - out / x)
primitive(sp.i0, lambda x, out: sp.i1(x))
primitive(sp.i1, lambda x, out: (sp.i0(x) + sp.iv(2.0, x)) / 2)
primitive(sp.i0e, lambda x, out: sp.i1e(x) - np.sign(x) * out)
primitive(sp.i1e, lambda x, out: (sp.i0e(x) + sp.ive(2.0, x)) / 2 - np.sign(x) * out)
primitive(sp.k0, lambda x, out: -sp.k1(x))
primitive(sp.k1, lambda x, out: -sp.k0(x) - out / x)
_bessel(sp.jv, lambda v, x, out: (sp.jv(v - 1, x) - sp.jv(v + 1, x)) / 2)
_bessel(sp.yv, lambda v, x, out: (sp.yv(v - 1, x) - sp.yv(v + 1, x)) / 2)
_bessel(sp.iv, lambda v, x, out: (sp.iv(v - 1, x) + sp.iv(v + 1, x)) / 2)
_bessel(sp.kv, lambda v, x, out: -(sp.kv(v - 1, x) + sp.kv(v + 1, x)) / 2)
_bessel(sp.ive, lambda v, x, out: (sp.ive(v - 1, x) + sp.ive(v + 1, x)) / 2 - np.sign(x) * out)
_bessel(sp.kve, lambda v, x, out: out - (sp.kve(v - 1, x) + sp.kve(v + 1, x)) / 2)


def _in_inverse_square(
    coefficients: list[float], x: Node, y: Node, scale: Any
) -> tuple[Node, Node]:
    """Return the parts of a polynomial with ascending coefficients, at scale / (x + iy)²."""
    inverse = 1 / (x * x + y * y)
    size = scale * inverse
    real, imag = size * ((x - y) * (x + y) * inverse), size * (-2 * x * y * inverse)
    # Horner's rule for the real quadratic that has this point as a root needs no complex product.
    a, b = coefficients[-1], coefficients[-2]
    for coefficient in coefficients[-3::-1]:
        a, b = b + a * (2 * real), coefficient - a * (size * size)
    return a * real + b, a * imag


def _faddeeva_derivative(x: Node, y: Node) -> tuple[Node, Node]:
    """Return the parts of w'(z) = 2i / sqrt(pi) - 2 z w(z), at z = x + iy.

    That loses |z|² in accuracy, so from |z| = 30 on, where exp(-z²) has underflowed on the real
    axis, the asymptotic series takes over. Its seventh term is below the rounding there.
    """
    real, imag = faddeeva_real(x, y), faddeeva_imag(x, y)
    series = _in_inverse_square([0, 1, 3, 15, 105, 945, 10395], x, y, 0.5)
    is_far = (x * x + y * y > 900) * (x * x + y * y < math.inf) * (y >= 0)
    return (
        where(is_far, _TWO_OVER_ROOT_PI * series[1], -2 * (x * real - y * imag)),
        where(
            is_far, -_TWO_OVER_ROOT_PI * series[0], _TWO_OVER_ROOT_PI - 2 * (x * imag + y * real)
        ),
    )


faddeeva_real = primitive(
    lambda x, y: sp.wofz(complex(x, y)).real,
    lambda x, y, out: _faddeeva_derivative(x, y)[0],
    lambda x, y, out: -_faddeeva_derivative(x, y)[1],
    name="wofz.real",
)
faddeeva_imag = primitive(
    lambda x, y: sp.wofz(complex(x, y)).imag,
    lambda x, y, out: _faddeeva_derivative(x, y)[1],
    lambda x, y, out: _faddeeva_derivative(x, y)[0],
    name="wofz.imag",
)


def _voigt(x: Node, sigma: Node, gamma: Node) -> Node:
    """Beyond 1000 sigma it is a Lorentzian and two corrections, whose derivatives do not cancel."""
    width, squared = sigma * math.sqrt(2), x * x + gamma * gamma
    near = faddeeva_real(x / width, gamma / width) / (sigma * _ROOT_2PI)
    real, imag = _in_inverse_square([1, 1, 3], x, gamma, sigma * sigma)
    far = plus_zero(gamma * real - x * imag) / (math.pi * squared)
    is_far = (squared > 1e6 * sigma * sigma) * (squared < math.inf) * (sigma * gamma >= 0)
    lorentzian = where(np.equal(gamma, 0), 0.0, gamma / (math.pi * squared))
    delta = where(np.equal(x, 0) * np.equal(gamma, 0), math.inf, where(np.isnan(x), x, lorentzian))
    return where(is_far, far, where(np.equal(sigma, 0), delta, near))


composed(sp.voigt_profile, _voigt)
composed(sp.expit, logistic)
composed(sp.log_expit, lambda x: -np.logaddexp(0.0, -x))
primitive(sp.logit, lambda x, out: 1 / (x * (1 - x)))
_times_log(sp.xlogy, np.log, 0.0)
_times_log(sp.xlog1py, np.log1p, 1.0)
primitive(
    sp.entr,
    lambda x, out: -1 - np.log(x),
    value=lambda x: where(x < 0, -math.inf, sp.xlogy(-x, x)),
)
primitive(
    sp.rel_entr,
    lambda x, y, out: _log_ratio(x, y) + 1,
    lambda x, y, out: -chain(x, 1 / y),
    value=_relative_entropy,
)
primitive(
    sp.kl_div,
    lambda x, y, out: _log_ratio(x, y),
    lambda x, y, out: 1 - chain(x, 1 / y),
    value=_divergence,
)
_box_cox(sp.boxcox, np.log, 0.0)
_box_cox(sp.boxcox1p, np.log1p, 1.0)
composed(sp.log1p, np.log1p)
composed(sp.expm1, np.expm1)
composed(sp.cbrt, np.cbrt)
composed(sp.exp2, np.exp2)
composed(sp.exp10, lambda x: 10.0**x)
composed(
    sp.huber,
    lambda d, r: where(d < 0, math.inf, where(abs(r) <= d, r * r / 2, d * (abs(r) - d / 2))),
)
primitive(
    sp.pseudo_huber,
    lambda d, r, out: chain(r**4, 1 / (np.hypot(d, r) * (np.hypot(d, r) + d) ** 2)),
    lambda d, r, out: chain(d * r, 1 / np.hypot(d, r)),
)
