"""The rows for `scipy.special`. Importing this module adds them to those of `elementwise`."""

import math
from collections.abc import Callable

import numpy as np
from scipy import special as sp

from talweg.graph.elementwise import chain, composed, logistic, primitive, where
from talweg.graph.node import Node

_ERF_SLOPE = 2 / math.sqrt(math.pi)
_ROOT_2PI = math.sqrt(2 * math.pi)
hurwitz_zeta = sp._ufuncs._zeta
"""The ufunc behind `scipy.special.zeta(s, q)`."""


def _by_order(ufunc: np.ufunc, position: int = 0, is_shape: bool = False) -> Callable[..., Node]:
    """Return the partial derivative with respect to an order or a shape, which has no closed form.

    A central difference of the eighth order gives it to about 11 digits, since the function is
    analytic there and its scale is known.
    """

    def partial(*operands: Node) -> Node:
        before, a, after = operands[:position], operands[position], operands[position + 1 : -1]
        h = 0.002 * (a / np.sqrt(1 + a) if is_shape else 1.0)
        rises = [
            ufunc(*before, a + k * h, *after) - ufunc(*before, a - k * h, *after)
            for k in (1, 2, 3, 4)
        ]
        return (672 * rises[0] - 168 * rises[1] + 32 * rises[2] - 3 * rises[3]) / (840 * h)

    return partial


def _gamma_density(a: Node, x: Node) -> Node:
    return np.exp(sp.xlogy(a - 1, x) - x - sp.gammaln(a))


def _beta_density(a: Node, b: Node, x: Node) -> Node:
    return np.exp(sp.xlogy(a - 1, x) + sp.xlog1py(b - 1, -x) - sp.betaln(a, b))


def log_student_density(df: Node, t: Node) -> Node:
    scaling = np.log(sp.poch(df / 2, 0.5)) - np.log(df * math.pi) / 2
    return scaling - (df + 1) / 2 * np.log1p(t * t / df)


def _erfcx_slope(x: Node, out: Node) -> Node:
    # 2 x erfcx(x) cancels the constant in the far tail, where the asymptotic series takes over.
    u = 0.5 / (x * x)
    series = -u * (1 - 3 * u * (1 - 5 * u * (1 - 7 * u * (1 - 9 * u))))
    return where(x > 60, _ERF_SLOPE * series, 2 * x * out - _ERF_SLOPE)


def _times_log(log: np.ufunc) -> Callable[[Node, Node], Node]:
    return lambda x, y: where(np.isnan(y), y, chain(x, log(y)))


def _relative_entropy(x: Node, y: Node) -> Node:
    return where(np.minimum(x, y) < 0, math.inf, chain(x, np.log(x / y)))


def _box_cox(log: Node, power: Node) -> Node:
    return log * sp.exprel(power * log)


def _exprel_slope(x: Node, out: Node) -> Node:
    series = 1 / 2 + x * (1 / 3 + x * (1 / 8 + x * (1 / 30 + x * (1 / 144 + x / 840))))
    return where(abs(x) < 0.01, series, (np.exp(x) - out) / x)


primitive(sp.erf, lambda x, out: _ERF_SLOPE * np.exp(-x * x))
primitive(sp.erfc, lambda x, out: -_ERF_SLOPE * np.exp(-x * x))
primitive(sp.erfcx, _erfcx_slope)
primitive(sp.erfi, lambda x, out: _ERF_SLOPE * np.exp(x * x))
primitive(sp.erfinv, lambda x, out: np.exp(out * out) / _ERF_SLOPE)
primitive(sp.erfcinv, lambda x, out: -np.exp(out * out) / _ERF_SLOPE)
primitive(sp.dawsn, lambda x, out: 1 - 2 * x * out)
primitive(sp.ndtr, lambda x, out: np.exp(-x * x / 2) / _ROOT_2PI)
primitive(sp.log_ndtr, lambda x, out: 2 / (_ROOT_2PI * sp.erfcx(-x / math.sqrt(2))))
primitive(sp.ndtri, lambda x, out: _ROOT_2PI * np.exp(out * out / 2))
primitive(
    sp.stdtr,
    _by_order(sp.stdtr, is_shape=True),
    lambda df, t, out: np.exp(log_student_density(df, t)),
)

primitive(sp.gamma, lambda x, out: out * sp.psi(x))
primitive(sp.gammaln, lambda x, out: sp.psi(x))
primitive(sp.loggamma, lambda x, out: sp.psi(x))
primitive(sp.psi, lambda x, out: hurwitz_zeta(2.0, x))
primitive(hurwitz_zeta, _by_order(hurwitz_zeta), lambda s, q, out: -s * hurwitz_zeta(s + 1, q))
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
primitive(
    sp.gammainc, _by_order(sp.gammainc, is_shape=True), lambda a, x, out: _gamma_density(a, x)
)
primitive(
    sp.gammaincc, _by_order(sp.gammaincc, is_shape=True), lambda a, x, out: -_gamma_density(a, x)
)
primitive(
    sp.betainc,
    _by_order(sp.betainc, 0, True),
    _by_order(sp.betainc, 1, True),
    lambda a, b, x, out: _beta_density(a, b, x),
)
primitive(sp.exp1, lambda x, out: -np.exp(-x) / x)
primitive(sp.expi, lambda x, out: np.exp(x) / x)
primitive(sp.exprel, _exprel_slope)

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
primitive(sp.jv, _by_order(sp.jv), lambda v, x, out: (sp.jv(v - 1, x) - sp.jv(v + 1, x)) / 2)
primitive(sp.yv, _by_order(sp.yv), lambda v, x, out: (sp.yv(v - 1, x) - sp.yv(v + 1, x)) / 2)
primitive(sp.iv, _by_order(sp.iv), lambda v, x, out: (sp.iv(v - 1, x) + sp.iv(v + 1, x)) / 2)
primitive(sp.kv, _by_order(sp.kv), lambda v, x, out: -(sp.kv(v - 1, x) + sp.kv(v + 1, x)) / 2)
primitive(
    sp.ive,
    _by_order(sp.ive),
    lambda v, x, out: (sp.ive(v - 1, x) + sp.ive(v + 1, x)) / 2 - np.sign(x) * out,
)
primitive(
    sp.kve, _by_order(sp.kve), lambda v, x, out: out - (sp.kve(v - 1, x) + sp.kve(v + 1, x)) / 2
)


def _faddeeva_slope(x: Node, y: Node) -> tuple[Node, Node]:
    """Return the parts of w'(z) = 2i / sqrt(pi) - 2 z w(z), at z = x + iy."""
    real, imag = faddeeva_real(x, y), faddeeva_imag(x, y)
    return -2 * (x * real - y * imag), _ERF_SLOPE - 2 * (x * imag + y * real)


faddeeva_real = primitive(
    lambda x, y: sp.wofz(complex(x, y)).real,
    lambda x, y, out: _faddeeva_slope(x, y)[0],
    lambda x, y, out: -_faddeeva_slope(x, y)[1],
    name="wofz.real",
)
faddeeva_imag = primitive(
    lambda x, y: sp.wofz(complex(x, y)).imag,
    lambda x, y, out: _faddeeva_slope(x, y)[1],
    lambda x, y, out: _faddeeva_slope(x, y)[0],
    name="wofz.imag",
)


def _voigt(x: Node, sigma: Node, gamma: Node) -> Node:
    width = sigma * math.sqrt(2)
    profile = faddeeva_real(x / width, gamma / width) / (sigma * _ROOT_2PI)
    return where(np.equal(sigma, 0), gamma / (math.pi * (x * x + gamma * gamma)), profile)


composed(sp.voigt_profile, _voigt)
composed(sp.expit, logistic)
composed(sp.log_expit, lambda x: -np.logaddexp(0.0, -x))
primitive(sp.logit, lambda x, out: 1 / (x * (1 - x)))
composed(sp.xlogy, _times_log(np.log))
composed(sp.xlog1py, _times_log(np.log1p))
composed(sp.entr, lambda x: where(x < 0, -math.inf, -sp.xlogy(x, x)))
composed(sp.rel_entr, _relative_entropy)
composed(sp.kl_div, lambda x, y: _relative_entropy(x, y) - x + y)
composed(sp.boxcox, lambda x, power: _box_cox(np.log(x), power))
composed(sp.boxcox1p, lambda x, power: _box_cox(np.log1p(x), power))
composed(sp.rgamma, lambda x: 1 / sp.gamma(x))
composed(sp.log1p, np.log1p)
composed(sp.expm1, np.expm1)
composed(sp.cbrt, np.cbrt)
composed(sp.exp2, np.exp2)
composed(sp.exp10, lambda x: 10.0**x)
composed(
    sp.huber,
    lambda d, r: where(d < 0, math.inf, where(abs(r) <= d, r * r / 2, d * (abs(r) - d / 2))),
)
composed(sp.pseudo_huber, lambda d, r: where(d < 0, math.inf, r * r / (1 + np.hypot(1.0, r / d))))
