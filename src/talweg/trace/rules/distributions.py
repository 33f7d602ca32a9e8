"""The distributions of `scipy.stats`, in standard form (location 0 and scale 1)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import stats

from talweg.graph import linalg
from talweg.graph import scipy_ufuncs as sp
from talweg.graph.elementwise import chain, where
from talweg.graph.movement import fall_back_where, reshape
from talweg.graph.node import Node, Unsupported
from talweg.graph.special import from_log, log_student_density
from talweg.trace.rules.linear_algebra import cholesky
from talweg.trace.rules.reductions import total
from talweg.trace.rules.table import computes

Formula = Callable[..., Node]
_HUGE = float(np.finfo(float).max)
_INF, _LOG_2, _LOG_ROOT_2PI = math.inf, math.log(2), math.log(2 * math.pi) / 2


@dataclass(frozen=True)
class _Family:
    """Each formula takes the standardised variable and the shape parameters."""

    log_density: Formula
    support: Callable[..., tuple[Any, Any]] = lambda *shapes: (-_INF, _INF)
    cdf: Formula | None = None
    sf: Formula | None = None
    logcdf: Formula | None = None
    logsf: Formula | None = None
    ppf: Formula | None = None
    valid: Callable[..., Any] = lambda *shapes: math.prod(shape > 0 for shape in shapes)
    is_open: bool = False
    """Whether the density is zero at the ends of the support, whatever the formula gives."""


def _positive(log_density: Formula, **others: Any) -> _Family:
    return _Family(log_density, lambda *shapes: (0.0, _INF), **others)


def _by_log_sf(log_density: Formula, logsf: Formula, low: float = 0.0, **others: Any) -> _Family:
    return _Family(
        log_density,
        lambda *shapes: (low, _INF),
        cdf=lambda *args: -np.expm1(logsf(*args)),
        sf=lambda *args: np.exp(logsf(*args)),
        logsf=logsf,
        **others,
    )


def _by_log_cdf(log_density: Formula, logcdf: Formula, **others: Any) -> _Family:
    cdf, sf = lambda *args: np.exp(logcdf(*args)), lambda *args: -np.expm1(logcdf(*args))
    return _Family(log_density, cdf=cdf, sf=sf, logcdf=logcdf, **others)


def _symmetric(log_density: Formula, cdf: Formula, logcdf: Any = None, **others: Any) -> _Family:
    sf, logsf = lambda z, *shapes: cdf(-z, *shapes), logcdf and (lambda z: logcdf(-z))
    return _Family(log_density, cdf=cdf, sf=sf, logcdf=logcdf, logsf=logsf, **others)


def _normal(z: Node) -> Node:
    return -z * z / 2 - _LOG_ROOT_2PI


def _gamma(z: Node, a: Node) -> Node:
    return sp.xlogy(a - 1, z) - z - sp.gammaln(a)


def _exponentially_modified_normal(z: Node, k: Node) -> Node:
    fall_back_where(np.equal(z, -np.inf))  # SciPy gives NaN up to 1.17, and the limit from 1.18.
    return (0.5 / k - z) / k + sp.log_ndtr(z - 1 / k) - np.log(k)


def _log_ratio(z: Node, c: Node) -> Node:
    """Return log(1 + c z) / c, with the correct limit and derivative at c = 0."""
    u = c * z
    series = z * (1 - u * (1 / 2 - u * (1 / 3 - u / 4)))
    return where(abs(u) < 1e-4, series, where(np.equal(c, 0), z, np.log1p(u) / c))


def _power_of_ratio(power: Node, z: Node, c: Node) -> Node:
    """Return the logarithm of (1 + c z) ** (power / c), which is 0 for a power of 0."""
    return chain(power, _log_ratio(z, c))


def _extreme_value(z: Node, c: Node) -> Node:
    inside = _power_of_ratio(c - 1, z, -c) - np.exp(-_log_ratio(z, -c))
    return where((c * z >= 1) * np.not_equal(c, 1) + np.isinf(z), -_INF, inside)


def _log_binomial(n: Node, k: Node) -> Node:
    return sp.gammaln(n + 1) - sp.gammaln(k + 1) - sp.gammaln(n - k + 1)


def _von_mises(z: Node, k: Node) -> Node:
    # i0e has a kink at 0, where k may lie.
    log_scaled = where(k < 1, np.log(sp.i0(k)) - k, np.log(sp.i0e(k)))
    return k * (np.cos(z) - 1) - math.log(2 * math.pi) - log_scaled


def _is_probability(p: Node) -> Node:
    return (p >= 0) * (p <= 1)


def _truncated_normal(z: Node, a: Node, b: Node) -> Node:
    upper = a > 0  # There, reflecting about 0 avoids cancellation.
    high, low = sp.log_ndtr(where(upper, -a, b)), sp.log_ndtr(where(upper, -b, a))
    return _normal(z) - high - np.log(-np.expm1(low - high))


_ROWS = {
    "norm": _symmetric(_normal, sp.ndtr, sp.log_ndtr, ppf=sp.ndtri),
    "t": _symmetric(lambda z, df: log_student_density(df, z), lambda z, df: sp.stdtr(df, z)),
    "cauchy": _symmetric(
        lambda z: -np.log(math.pi) - np.log1p(z * z), lambda z: np.arctan2(1.0, -z) / math.pi
    ),
    "laplace": _symmetric(
        lambda z: -abs(z) - _LOG_2, lambda z: where(z > 0, 1 - np.exp(-z) / 2, np.exp(z) / 2)
    ),
    "logistic": _symmetric(
        lambda z: sp.log_expit(z) + sp.log_expit(-z), sp.expit, sp.log_expit, ppf=sp.logit
    ),
    "gennorm": _Family(lambda z, b: np.log(b / 2) - sp.gammaln(1 / b) - abs(z) ** b),
    "skewnorm": _Family(
        lambda z, a: _LOG_2 + _normal(z) + sp.log_ndtr(chain(a, z)), valid=np.isfinite
    ),
    "truncnorm": _Family(_truncated_normal, lambda a, b: (a, b), valid=lambda a, b: a < b),
    "vonmises": _Family(_von_mises, valid=lambda k: k >= 0),
    "gumbel_r": _by_log_cdf(lambda z: -z - np.exp(-z), lambda z: -np.exp(-z)),
    "gumbel_l": _by_log_sf(lambda z: z - np.exp(z), lambda z: -np.exp(z), -_INF),
    "genextreme": _by_log_cdf(
        _extreme_value,
        lambda z, c: -np.exp(-_log_ratio(z, -c)),
        support=lambda c: (where(c < 0, 1 / c, -_INF), where(c > 0, 1 / c, _INF)),
        valid=np.isfinite,
    ),
    "genpareto": _Family(
        lambda z, c: _power_of_ratio(-(c + 1), z, c),
        lambda c: (0.0, where(c < 0, -1 / c, _INF)),
        cdf=lambda z, c: -np.expm1(-_log_ratio(z, c)),
        sf=lambda z, c: np.exp(-_log_ratio(z, c)),
        valid=np.isfinite,
    ),
    "expon": _by_log_sf(lambda z: -z, lambda z: -z),
    "rayleigh": _by_log_sf(
        lambda z: sp.xlogy(1, np.minimum(z, _HUGE)) - z * z / 2, lambda z: -z * z / 2
    ),
    "weibull_min": _by_log_sf(
        lambda z, c: np.log(c) + sp.xlogy(c - 1, z) - z**c, lambda z, c: -(z**c)
    ),
    "pareto": _by_log_sf(
        lambda z, b: np.log(b) - (b + 1) * np.log(z), lambda z, b: -b * np.log(z), 1.0
    ),
    "lomax": _by_log_sf(
        lambda z, c: np.log(c) - (c + 1) * np.log1p(z), lambda z, c: -c * np.log1p(z)
    ),
    "fisk": _by_log_sf(
        lambda z, c: np.log(c) + sp.xlogy(c - 1, where(z < _INF, z, 1.0)) - 2 * np.log1p(z**c),
        lambda z, c: -np.log1p(z**c),
    ),
    "halfnorm": _positive(
        lambda z: _LOG_2 + _normal(z),
        cdf=lambda z: sp.erf(z / 2**0.5),
        sf=lambda z: 2 * sp.ndtr(-z),
    ),
    "halfcauchy": _positive(lambda z: np.log(2 / math.pi) - np.log1p(z * z)),
    "lognorm": _positive(
        lambda z, s: _normal(np.log(z) / s) - np.log(s * z),
        is_open=True,
        cdf=lambda z, s: sp.ndtr(np.log(z) / s),
        sf=lambda z, s: sp.ndtr(-np.log(z) / s),
        logcdf=lambda z, s: sp.log_ndtr(np.log(z) / s),
        logsf=lambda z, s: sp.log_ndtr(-np.log(z) / s),
    ),
    "gamma": _positive(
        _gamma, cdf=lambda z, a: sp.gammainc(a, z), sf=lambda z, a: sp.gammaincc(a, z)
    ),
    "chi2": _positive(
        lambda z, df: sp.xlogy(df / 2 - 1, z) - z / 2 - sp.gammaln(df / 2) - _LOG_2 * df / 2,
        cdf=lambda z, df: sp.gammainc(df / 2, z / 2),
        sf=lambda z, df: sp.gammaincc(df / 2, z / 2),
    ),
    "invgamma": _positive(lambda z, a: -(a + 1) * np.log(z) - sp.gammaln(a) - 1 / z, is_open=True),
    "invgauss": _positive(
        lambda z, mu: _normal((z / mu - 1) / np.sqrt(z)) - 1.5 * np.log(z), is_open=True
    ),
    "f": _positive(
        lambda z, m, n: (
            (m * np.log(m) + n * np.log(n) - (m + n) * np.log(n + m * z)) / 2
            + sp.xlogy(m / 2 - 1, z)
            - sp.betaln(m / 2, n / 2)
        )
    ),
    "exponnorm": _Family(_exponentially_modified_normal),
    "uniform": _Family(lambda z: 0 * z, lambda: (0.0, 1.0), cdf=lambda z: z, sf=lambda z: 1 - z),
    "beta": _Family(
        lambda z, a, b: sp.xlogy(a - 1, z) + sp.xlog1py(b - 1, -z) - sp.betaln(a, b),
        lambda a, b: (0.0, 1.0),
        cdf=lambda z, a, b: sp.betainc(a, b, z),
        sf=lambda z, a, b: where(z < a / (a + b), 1 - sp.betainc(a, b, z), sp.betainc(b, a, 1 - z)),
    ),
    "poisson": _positive(
        lambda k, mu: sp.xlogy(k, mu) - sp.gammaln(k + 1) - mu,
        cdf=lambda k, mu: sp.gammaincc(k + 1, mu),
        sf=lambda k, mu: sp.gammainc(k + 1, mu),
        valid=lambda mu: mu >= 0,
    ),
    "bernoulli": _Family(
        lambda k, p: sp.xlogy(1, where(k > 0, p, 1 - p)),
        lambda p: (0.0, 1.0),
        valid=_is_probability,
    ),
    "binom": _Family(
        lambda k, n, p: _log_binomial(n, k) + sp.xlogy(k, p) + sp.xlog1py(n - k, -p),
        lambda n, p: (0.0, n),
        cdf=lambda k, n, p: sp.betainc(n - k, k + 1, 1 - p),
        sf=lambda k, n, p: sp.betainc(k + 1, n - k, p),
        valid=lambda n, p: (n >= 0) * np.equal(n, np.floor(n)) * _is_probability(p),
    ),
    "nbinom": _positive(
        lambda k, n, p: _log_binomial(n + k - 1, k) + n * np.log(p) + sp.xlog1py(k, -p),
        valid=lambda n, p: (n > 0) * (p > 0) * (p <= 1),
    ),
    "geom": _Family(
        lambda k, p: sp.xlog1py(k - 1, -p) + np.log(p),
        lambda p: (1.0, _INF),
        valid=lambda p: (p > 0) * (p <= 1),
    ),
    "betabinom": _Family(
        lambda k, n, a, b: _log_binomial(n, k) + sp.betaln(k + a, n - k + b) - sp.betaln(a, b),
        lambda n, a, b: (0.0, n),
        valid=lambda n, a, b: (n >= 0) * np.equal(n, np.floor(n)) * (a > 0) * (b > 0),
    ),
}


def _evaluate(distribution: Any, method: str, *args: Any, **keywords: Any) -> Node:
    family, is_discrete = _ROWS[distribution.name], isinstance(distribution, stats.rv_discrete)
    names = (distribution.shapes or "").replace(",", " ").split()
    given = {"loc": 0, "scale": 1} | dict(zip(["x", *names, "loc", "scale"], args))
    given |= {"x" if name in ("k", "q") else name: item for name, item in keywords.items()}
    graph = next(item.graph for item in given.values() if type(item) is Node)
    x, loc, scale, *shapes = (graph.node(given[name]) for name in ("x", "loc", "scale", *names))
    z, (low, high) = (x - loc) / scale, family.support(*shapes)
    if names[:1] == ["n"]:
        fall_back_where(
            np.isinf(shapes[0])
        )  # No count is infinite, but SciPy has answers for that.

    if method == "ppf" and family.ppf is not None:
        result = loc + scale * family.ppf(x)
    elif method.endswith(("pdf", "pmf")):
        outside = (z <= low) + (z >= high) if family.is_open else (z < low) + (z > high)
        outside += z > np.floor(z) if is_discrete else 0
        log = family.log_density(z, *shapes) - np.log(scale)
        beyond, inside = (-_INF, log) if method.startswith("log") else (0.0, from_log(log))
        result = where(outside > 0, beyond, inside)
    else:
        plain = method.removeprefix("log")
        formula = getattr(family, method) or getattr(family, plain)
        if formula is None:
            raise Unsupported("that is not traced")
        inside = formula(np.floor(z) if is_discrete else z, *shapes)
        ends = (0.0, 1.0) if plain == "cdf" else (1.0, 0.0)
        if method != plain:
            inside = inside if getattr(family, method) else np.log(inside)
            ends = (-_INF, 0.0) if plain == "cdf" else (0.0, -_INF)
        # At an end of the support, keep a formula that is exact, for its one-sided derivative.
        below = (z < low) + (0 if is_discrete else np.equal(z, low) * np.not_equal(inside, ends[0]))
        is_wrong_at_high = 1 if is_discrete else np.not_equal(inside, ends[1])
        above = (z > high) + np.equal(z, high) * is_wrong_at_high
        result = where(below > 0, ends[0], where(above > 0, ends[1], inside))
    return where((scale > 0) * family.valid(*shapes) * np.equal(z, z), result, math.nan)


for _name in _ROWS:
    _distribution = getattr(stats, _name)
    for _method in "pdf logpdf pmf logpmf cdf logcdf sf logsf ppf".split():
        if hasattr(_distribution, _method):
            computes(getattr(_distribution, _method))(partial(_evaluate, _distribution, _method))


@computes(stats.multivariate_normal.logpdf)
def _multivariate_normal(x: Node, mean: Node | None = None, cov: Any = 1) -> Node:
    cov = x.graph.node(cov)
    n = mean.size if mean is not None else cov.shape[0] if cov.ndim else 1
    if cov.ndim < 2:
        cov = np.eye(n) * cov
    fall_back_where(1 - np.isfinite(cov))
    factor, rows = cholesky(cov), reshape(x, (x.size // n, n))
    whitened = linalg.solve_lower(factor, rows if mean is None else rows - mean)
    logs = -total(whitened**2, 1) / 2 - total(np.log(linalg.diagonal(factor))) - n * _LOG_ROOT_2PI
    points = x.shape if n == 1 else x.shape[:-1]
    return reshape(logs, tuple(length for length in points if length != 1))


@computes(stats.multivariate_normal.pdf)
def _multivariate_density(x: Node, mean: Node | None = None, cov: Any = 1) -> Node:
    return np.exp(_multivariate_normal(x, mean, cov))


@computes(stats.dirichlet.logpdf)
def _dirichlet(x: Node, alpha: Node) -> Node:
    if x.shape != alpha.shape:
        raise Unsupported("that is traced for one whole point at a time")
    x.graph.failures += [total((alpha <= 0) + (x <= 0)), abs(total(x) - 1) > 1e-9]
    return total(sp.xlogy(alpha - 1, x) - sp.gammaln(alpha)) + sp.gammaln(total(alpha))


@computes(stats.multinomial.logpmf)
def _multinomial(x: Node, n: Node, p: Node) -> Node:
    x.graph.failures += [total(p < 0), total(abs(total(p, -1) - 1) > 1e-9)]
    logs = sp.gammaln(n + 1) + total(sp.xlogy(x, p) - sp.gammaln(x + 1), -1)
    return where(np.equal(total(x, -1), n), logs, -_INF)
