"""Every rule at zero, whole numbers, the ends of its domain, infinities and NaN."""

import itertools
import math
from functools import partial

import mpmath as mp
import numpy as np
import pandas as pd
import pytest
import scipy.special as sp
from scipy import stats

import talweg as tw
from talweg.graph.node import UFUNCS
from talweg.trace.rules import complexes, distributions, table
from talweg.trace.rules.elementwise import ARITY
from talweg.trace.tracing import Call, trace
from tests.support.edges import INF, NAN, quietly, wrong_derivatives, wrong_values
from tests.trace.test_array_code import CASES, SHAPES, WRITING, X0, scalar

table.load()

WHOLE = [0.0, 1.0, -1.0, 2.0, -2.0, 3.0]
EDGES = [*WHOLE, -0.0, 0.5, -0.5, INF, -INF, NAN]
EXTREME = [
    1e-300,
    -1e-300,
    1e-9,
    -1e-9,
    1 - 1e-9,
    1 + 1e-9,
    40.0,
    -40.0,
    800.0,
    -800.0,
    1e200,
    -1e200,
]


def grid(arity, values):
    return list(itertools.product(values, repeat=arity))


def assert_none(complaints):
    assert not complaints, "\n".join([f"At {len(complaints)} points:", *complaints[:12]])


def faddeeva(z):
    return mp.exp(-z * z) * mp.erfc(-1j * z)


def voigt(x, sigma, gamma):
    if sigma == 0:
        return gamma / mp.pi / (x * x + gamma * gamma)
    z = (x + 1j * gamma) / (sigma * mp.sqrt(2))
    with mp.extradps(60):
        return faddeeva(z).real / (sigma * mp.sqrt(2 * mp.pi))


def times_log(x, y):
    return x * mp.log(y) if x else 0


def box_cox(x, power):
    return (x**power - 1) / power if power else mp.log(x)


def student(df, t):
    return 0.5 + t * mp.rf(df / 2, 0.5) / mp.sqrt(mp.pi * df) * mp.hyp2f1(
        0.5, (df + 1) / 2, 1.5, -t * t / df
    )


IN_MPMATH = {
    "exp expm1 log log1p log10 sqrt sin cos tan sinh cosh tanh erf erfc erfi erfinv gamma rgamma "
    "beta hypot power": lambda name: getattr(mp, name),
    "arcsin arccos arctan arctan2 arcsinh arccosh arctanh": lambda name: getattr(
        mp, "a" + name[3:]
    ),
}
EXACT = {name: find(name) for names, find in IN_MPMATH.items() for name in names.split()} | {
    "float_power": mp.power,
    "cbrt": lambda x: mp.sign(x) * mp.cbrt(abs(x)),
    "exp2": lambda x: 2**x,
    "exp10": lambda x: 10**x,
    "log2": lambda x: mp.log(x, 2),
    "logaddexp": lambda a, b: mp.log(mp.exp(a) + mp.exp(b)),
    "logaddexp2": lambda a, b: mp.log(2**a + 2**b, 2),
    "erfcx": lambda x: mp.exp(x * x) * mp.erfc(x),
    "erfcinv": lambda x: mp.erfinv(1 - x),
    "dawsn": lambda x: mp.sqrt(mp.pi) / 2 * mp.exp(-x * x) * mp.erfi(x),
    "ndtr": mp.ncdf,
    "log_ndtr": lambda x: mp.log(mp.ncdf(x)),
    "ndtri": lambda p: mp.sqrt(2) * mp.erfinv(2 * p - 1),
    "stdtr": student,
    "gammaln": lambda x: mp.log(abs(mp.gamma(x))),
    "loggamma": mp.loggamma,
    "psi": mp.digamma,
    "_zeta": mp.zeta,
    "poch": mp.rf,
    "betaln": lambda a, b: mp.log(abs(mp.beta(a, b))),
    "binom": mp.binomial,
    "gammainc": lambda a, x: mp.gammainc(a, 0, x, regularized=True),
    "gammaincc": lambda a, x: 1 - mp.gammainc(a, 0, x, regularized=True),
    "betainc": lambda a, b, x: mp.betainc(a, b, 0, x, regularized=True),
    "exp1": mp.e1,
    "expi": mp.ei,
    "exprel": lambda x: mp.expm1(x) / x if x else 1,
    **{
        f"{k}{n}": (lambda x, k=k, n=n: getattr(mp, "bessel" + k)(n, x))
        for k in "jyik"
        for n in (0, 1)
    },
    **{f"{k}v": getattr(mp, "bessel" + k) for k in "jyik"},
    "i0e": lambda x: mp.besseli(0, x) * mp.exp(-abs(x)),
    "i1e": lambda x: mp.besseli(1, x) * mp.exp(-abs(x)),
    "ive": lambda v, x: mp.besseli(v, x) * mp.exp(-abs(x)),
    "kve": lambda v, x: mp.besselk(v, x) * mp.exp(x),
    "voigt_profile": voigt,
    "expit": mp.sigmoid,
    "log_expit": lambda x: -mp.log1p(mp.exp(-x)),
    "logit": lambda p: mp.log(p / (1 - p)),
    "xlogy": times_log,
    "xlog1py": lambda x, y: times_log(x, 1 + y),
    "entr": lambda x: -times_log(x, x),
    "rel_entr": lambda x, y: times_log(x, x) - times_log(x, y),
    "kl_div": lambda x, y: times_log(x, x) - times_log(x, y) - x + y,
    "boxcox": box_cox,
    "boxcox1p": lambda x, power: box_cox(1 + x, power),
    "pseudo_huber": lambda d, r: d * d * (mp.hypot(1, r / d) - 1) if d else 0,
}
"""The ufuncs that are missing are piecewise rational, so that differences in floats will do."""

ALL_UFUNCS = [ufunc for ufunc in UFUNCS if isinstance(ufunc, np.ufunc)]
UNORDERED_ZEROS = (np.maximum, np.minimum, np.fmax, np.fmin)  # NumPy's sign depends on the CPU.
CANCELLING = (sp.rel_entr, sp.kl_div)  # Near x = y, in any formula.
CORNERS = [
    *[("huber", 0, 0), ("genextreme", 1, 1)],  # Slopes along the axes exist, but no gradient.
    *[("kl_div", 1e-300, 1e200), ("kl_div", 1e200, 1e-300)],  # SciPy's ratio is out of range.
    ("binom", 0, 2),  # The curvature comes from differences, and has two digits.
]
START = [1.7, 0.6, 0.3]


def named(function):
    return function.__name__


@pytest.mark.parametrize("ufunc", ALL_UFUNCS, ids=named)
@pytest.mark.parametrize("length", [1, 9], ids=["scalar", "vector"])
def test_value_of_each_ufunc(ufunc, length):
    ones, arity = np.ones(length), ufunc.nin
    points = grid(arity, EDGES + EXTREME if arity < 3 else EDGES)
    points = [point for point in points if (ufunc.__name__, *point) not in CORNERS]
    signed = ufunc not in UNORDERED_ZEROS
    assert_none(
        wrong_values(
            lambda p: ufunc(*(a * ones for a in p)),
            START[:arity],
            points,
            signed,
            1e-15 * (ufunc in CANCELLING),
        )
    )


@pytest.mark.parametrize("ufunc", ALL_UFUNCS, ids=named)
def test_derivatives_of_each_ufunc(ufunc):
    arity, exact = ufunc.nin, EXACT.get(ufunc.__name__)
    values = [
        [*WHOLE, 0.5, -0.5, 1.005, 0.003, 25.0, -25.0],
        [0.0, 1.0, -1.0, 2.0, 0.5, 1.005],
        [0.0, 1.0, 2.0, 0.5],
    ]
    points = [p for p in grid(arity, values[arity - 1]) if (ufunc.__name__, *p) not in CORNERS]
    assert_none(wrong_derivatives(lambda p: 1.0 * ufunc(*p), START[:arity], points, exact))


@pytest.mark.parametrize("function", [f for f in ARITY if f.__module__ == "math"], ids=named)
def test_functions_of_math_fall_back_where_they_raise(function):
    arity = ARITY[function]
    start = [1.7] if function is math.acosh else [0.6, 0.3][:arity]
    points = grid(arity, EDGES + EXTREME)
    assert_none(
        wrong_values(
            lambda p: 1.0 * function(*p), start, points, floor=1e-15 * (function is math.lgamma)
        )
    )


@pytest.mark.parametrize("exponent", [*range(-4, 5), 0.5, -0.5, 1.5, 16])
def test_constant_powers(exponent):
    for power in (
        lambda p: p**exponent,
        lambda p: np.power(p, exponent),
        lambda p: p[0] ** exponent,
    ):
        # For an array NumPy takes the square root, and for a number C's `pow`. They differ here.
        points = [(x,) for x in EDGES + EXTREME if exponent != 0.5 or x not in (0, -INF)]
        assert_none(wrong_values(power, [0.6], points, True))
    assert_none(
        wrong_derivatives(lambda p: p[0] ** exponent, [0.6], grid(1, WHOLE), lambda x: x**exponent)
    )


def as_pair(z):
    """Return both parts. If either is NaN, so is the number."""
    return np.where(
        np.isnan(1.0 * np.real(z)) | np.isnan(1.0 * np.imag(z)),
        NAN,
        np.array([np.real(z), np.imag(z)]),
    )


def on_complex(ufunc, kinds):
    def fun(p):
        z = np.zeros(2, complex)
        z[0], z[1] = complex(p[0], p[1]), complex(p[2], p[3])
        return as_pair(ufunc(*[z[i] if kind == "z" else p[2 * i] for i, kind in enumerate(kinds)]))

    return fun


COMPLEX_CALLS = [
    (ufunc, kinds)
    for ufunc in (getattr(np, name, sp.wofz) for name in complexes._RULES)
    for kinds in (["z"] if ufunc.nin == 1 else ["zz", "zx", "xz"])
]


@pytest.mark.parametrize(("ufunc", "kinds"), COMPLEX_CALLS, ids=lambda a: getattr(a, "__name__", a))
def test_complex_rules(ufunc, kinds):
    fun, start = on_complex(ufunc, kinds), [0.6, 0.3, 1.7, 0.4]
    few = [0.0, -0.0, 1.0, -2.0, INF, -INF, NAN]
    points = (
        grid(4, few) if ufunc.nin == 2 else [(*z, 1, 1) for z in grid(2, [*EDGES, 800.0, -800.0])]
    )
    signed = ufunc.__name__ not in ("wofz", "power")
    assert_none(wrong_values(fun, start, points, signed, floor=1e-15))
    points = [(*z, 2.0, 0.0) for z in grid(2, [0.0, 1.0, -1.0])] + [
        (0.0, 0.0, 1.0, 0.0),
        (1.0, 1.0, 0.0, 0.0),
    ]
    assert_none(wrong_derivatives(lambda p: fun(p) @ [1.0, 0.7], start, points))


@pytest.mark.parametrize("function", [f for f in ARITY if f.__module__ == "cmath"], ids=named)
def test_functions_of_cmath(function):
    points = grid(2, [*EDGES, 800.0])
    assert_none(
        wrong_values(lambda p: as_pair(function(complex(*p))), [0.6, 0.3], points, True, 1e-15)
    )


@pytest.mark.parametrize("exponent", [-2, -1, 0, 1, 2, 3, 0.5, -0.5, 0.8])
def test_constant_powers_of_complex_numbers(exponent):
    for fun in (
        lambda p: as_pair(complex(*p) ** exponent),
        lambda p: as_pair(np.array([complex(*p)]) ** exponent),
    ):
        assert_none(wrong_values(fun, [0.6, 0.3], grid(2, EDGES), floor=1e-15))


DISCRETE = {
    "poisson": [1.5],
    "bernoulli": [0.3],
    "binom": [3.0, 0.3],
    "nbinom": [2.5, 0.3],
    "geom": [0.3],
    "betabinom": [3.0, 1.5, 2.5],
}
METHODS = [
    (name, method)
    for name, row in distributions._ROWS.items()
    for method in ("pmf logpmf" if name in DISCRETE else "pdf logpdf").split()
    + "cdf logcdf sf logsf".split() * (row.cdf is not None)
    + ["ppf"] * (row.ppf is not None)
]


@pytest.mark.parametrize(("name", "method"), METHODS)
def test_distributions(name, method):
    function, shapes = getattr(getattr(stats, name), method), (SHAPES | DISCRETE).get(name, [])
    count, few = len(shapes), [0.0, 1.0, -1.0, 2.0, 0.5, INF, NAN]
    placing = [0.0] if name in DISCRETE else [0.0, 1.0]
    start = [1.0 if name in DISCRETE else 0.4, *shapes, *placing]
    points = [
        (x, *own, *placing)
        for x in [*EDGES, 40.0, -40.0, 1e-9]
        for own in grid(count, few if count < 3 else few[:4])
    ]
    if name in DISCRETE and method == "logcdf":  # Above the support, SciPy checks no shapes.
        points = [point for point in points if not np.isnan(getattr(stats, name).cdf(*point))]
    points += [(x, *shapes, *own) for x in few for own in grid(len(placing), few)]
    assert_none(wrong_values(lambda p: function(*p), start, points, floor=1e-15, any_infinity=True))

    few = [0.0, 1.0, 2.0, 0.5] if count < 2 else [0.0, 1.0, 2.0]
    if name in DISCRETE:
        for k in range(4):
            assert_none(wrong_derivatives(partial(at_count, function, k), shapes, grid(count, few)))
    else:
        points = [point for point in grid(1 + count, few) if (name, *point) not in CORNERS]
        assert_none(wrong_derivatives(lambda p: function(*p), start[: 1 + count], points))


def at_count(function, k, shapes):
    return function(k, *shapes)


def edge_vectors():
    """Yield X0 with a few, many or all of its elements replaced by an edge."""
    for edge in (0.0, 1.0, -1.0, INF, -INF, NAN):
        for chosen in (
            slice(0, 1),
            slice(1, 2),
            slice(5, 6),
            slice(23, 24),
            slice(0, 24, 3),
            slice(0, 6),
            slice(None),
        ):
            x = X0.copy()
            x[chosen] = edge
            yield x
    yield from (-X0, np.round(2 * X0), np.round(2 * X0) - 2, 1e3 * X0)


def by_line(function):
    return f"line{function.__code__.co_firstlineno}"


@pytest.mark.parametrize("expression", CASES + WRITING, ids=by_line)
def test_values_of_array_code(expression):
    assert_none(wrong_values(expression, X0, list(edge_vectors()), floor=1e-10, any_infinity=True))


@pytest.mark.parametrize("expression", CASES + WRITING, ids=by_line)
def test_derivatives_of_array_code(expression):
    points = [x for x in edge_vectors() if np.isfinite(x).all() and abs(x).max() < 9]
    if "max" in expression.__code__.co_names and "min" in expression.__code__.co_names:
        points = [x for x in points if x[0] != x[5]]  # Two kinks may cancel along an axis.
    assert_none(
        wrong_derivatives(scalar(expression), X0, points[::2], None, np.eye(24)[[0, 5]], 1e-4)
    )


def test_every_rule_is_among_the_cases():
    used = set()
    for fun, x in [*((f, X0) for f in CASES + WRITING), *((f, FEW) for f in BY_TYPE)]:
        with quietly():
            entries = trace(Call(fun, x, lambda x: x, (), ())).entries
        used.update(getattr(entry[0], "build", None) for entry in entries)
    builds = {rule.build: rule for rule in table._RULES.values() if not rule.moves}
    # Distributions have a test of their own. The methods of ufuncs share their code.
    code = {
        getattr(build, "func", build).__code__
        for build in builds
        if hasattr(getattr(build, "func", build), "__code__")
    }
    tested = {getattr(getattr(build, "func", build), "__code__", None) for build in used}
    assert not sorted(each.co_qualname for each in code - tested)


ONES, LIMITS = pd.Series([1.0, 1.0, 1.0]), pd.Series([0.5, NAN, 2.0])
FEW = np.array([0.6, 1.1, 0.9])
PIXELS = np.array([1, 2, 200], np.uint8)


def steps(u):
    if u < 0.5:
        return 0
    return u * u


def written_by_index(p):
    table = np.outer(p, p)
    table[[0, 1], p[:2].astype(int)] = p[1:]
    return table


BY_TYPE = [
    lambda p: (100 * p).astype(np.uint8) * p,
    lambda p: ((20 * p).astype(np.uint8) - PIXELS // 9) * p,
    lambda p: ((p > 0.7) + PIXELS + PIXELS // 4 + (p > 1) * PIXELS // 100 * 3) * p,
    lambda p: -(9 * p).astype(np.int8) * (9 * p).astype(np.int8) // 9 * p,
    lambda p: (5 // (2 * p).astype(int) + 5 % (2 * p).astype(int)) * p,
    lambda p: np.diff((p * [1, 2, 3]).astype(np.uint16), prepend=np.uint16(0)) * p,
    lambda p: np.subtract(PIXELS, 10, dtype=float) * p + np.multiply(PIXELS, PIXELS, dtype=int),
    lambda p: np.array([max(u - 2, 0) for u in p]) + np.array([min(2, u + 3) for u in p]),
    lambda p: np.vectorize(lambda u: max(u, 0))(p),
    lambda p: np.vectorize(steps)(np.tile(p, 9)),
    lambda p: np.vectorize(steps, otypes=[float])(np.tile(p, 9)),
    lambda p: np.apply_along_axis(lambda row: max(row[0], 1), 1, p[:, None]),
    lambda p: np.piecewise(p, [p < 0], [lambda u: u - u.max(), lambda u: u / u.sum()]),
    lambda p: np.piecewise(p, [p < 1, p > 1], [lambda u: len(u) * u, np.cumsum, 5]),
    lambda p: np.piecewise(PIXELS / 100, [p[0] > PIXELS / 100], [lambda t: p[1] * t, p[2]]),
    lambda p: np.piecewise(p[0], [p[0] < 0, p[0] >= 0], [np.negative, np.sqrt]),
    lambda p: [max(np.sqrt(p)), min(np.sqrt(p)), max(p[0], p[1], p[2]), min(list(p))],
    lambda p: [np.nanmax(np.sqrt(p)), np.nanmin(np.sqrt(p)), np.nanvar(np.sqrt(p), ddof=2)],
    lambda p: [np.nanargmax(np.sqrt(p)), np.nanargmin(np.sqrt(p)), np.var(p, ddof=4)],
    lambda p: np.interp(p, [-INF, 0, 1, INF], [0, 0, 1, 1]),
    lambda p: np.interp(p, [-1, 0, 1, 1, 2], [-INF, 0, 1, 3, INF]),
    lambda p: np.searchsorted([0, 1, NAN], p) + 3 * np.searchsorted([0, 1, NAN], p, "right"),
    lambda p: np.sqrt(p[1] / 3 - np.linspace(p[0] / 7, p[1] / 3, 7)[-1:]),
    lambda p: [round(float(p[0]) * 0.15, 1), np.round(p[1] * 15, -1), np.imag(p[0] > 0) * 1.0],
    lambda p: np.r_[stats.zscore(0.1 * p), stats.skew(0.1 * p), np.gradient(p, [0, 1, 2])],
    lambda p: sp.logsumexp([1.0, 900.0, 0.0, -9.0], b=np.r_[p, 1]),
    lambda p: np.outer(p, p)[[0, 1], p[:2].astype(int)] + np.quantile(p, p[0]),
    lambda p: np.take_along_axis(np.outer(p, p), p.astype(int)[:, None], 1),
    written_by_index,
    lambda p: np.r_[np.cumsum(np.sqrt(ONES * p)), np.cumprod(np.sqrt(ONES * p))],
    lambda p: [np.argmin(np.sqrt(ONES * p)), np.any(np.sqrt(ONES * p)), np.sqrt(ONES * p).max()],
    lambda p: np.r_[(ONES * p).clip(lower=LIMITS), np.clip(ONES * p, None, LIMITS)],
    lambda p: np.r_[(ONES * p).clip(p[0], p[1]), LIMITS.clip(upper=p[2]), (ONES * p).clip(NAN, 1)],
]


@pytest.mark.parametrize("fun", BY_TYPE, ids=by_line)
def test_types_tables_and_python_s_own_rules(fun):
    points = grid(3, [0.0, 1.0, -1.0, 2.5, 3.0, INF, NAN])
    assert_none(wrong_values(fun, FEW, points, floor=1e-15))


REMOVABLE = [
    lambda p: np.linalg.norm(p) ** 2 + np.sum(np.abs(p) ** 2),
    lambda p: np.hypot(*p) ** 2 + np.std(p) ** 2 + np.abs(p[0] + 1j * p[1]) ** 2,
    lambda p: np.sqrt(p @ p) ** 4 + np.cos(np.linalg.norm(p)),
    lambda p: np.sum(np.sqrt(p) ** 2) + np.cos(np.sqrt(p[0])),
    lambda p: np.exp(np.log(p[0]) - p[1]) + np.exp(2 * np.log1p(-p[1])),
    lambda p: sp.logsumexp(np.log(np.r_[p, 1.0]) + np.array([1.0, -1.0, 0.0])),
    lambda p: np.sum(np.cosh(np.abs(p)) + (1 + np.abs(p)) * np.exp(-np.abs(p))),
    lambda p: np.sum(np.abs(p) + np.log1p(np.exp(-2 * np.abs(p)))),
    lambda p: np.sum(np.where(p == 0, 1.0, np.expm1(p) / p)),
    lambda p: sum(np.exp(np.log(p[i % 2]) - i / 99) for i in range(300)),
    lambda p: (np.expm1(p[0]) / p[0] if p[0] != 0 else 1.0) + (np.sin(p[1]) / p[1] if p[1] else 1),
    lambda p: sp.ndtr(sp.ndtri(p[0])) + np.nan_to_num(np.sin(p[1]) / p[1], nan=1),
    lambda p: stats.gamma.pdf(p[0], 2) + stats.rayleigh.pdf(p[1]) + stats.beta.pdf(p[1], 3, 2),
]


@pytest.mark.parametrize("fun", REMOVABLE, ids=by_line)
def test_singularities_that_cancel(fun):
    assert_none(wrong_derivatives(fun, [0.6, 0.3], grid(2, [0.0, 1.0, 0.5]), tolerance=1e-4))


def test_on_a_bound_a_kink_has_the_derivative_of_its_inner_side():
    def fun(p):
        return (
            np.clip(p[0], 0, 1) * 2
            + abs(p[1])
            + stats.expon.cdf(p[2])
            + np.where(p[3] > 0, p[3], 0)
        )

    problem = tw.Problem(fun, np.full(4, 0.5), bounds=(0, 1))
    np.testing.assert_allclose(problem.gradient(np.zeros(4)), [2, 1, 1, 1], rtol=1e-6)


def test_kinks_keep_their_subgradients_and_poles_their_infinities():
    kinked = tw.Problem(lambda p: np.linalg.norm(p) + np.abs(p).sum() + p @ p, [1.0, 2.0])
    assert kinked.gradient([0, 0]).tolist() == [0, 0]
    lasso = tw.Problem(lambda p: np.abs(p).sum() + p @ p, [1.0, 2.0])
    assert lasso.hessian([0, 0]).tolist() == [[2, 0], [0, 2]]
    assert tw.Problem(lambda p: np.sqrt(p[0]) + p[1], [1, 2]).gradient([0, 0]).tolist() == [INF, 1]


@pytest.mark.parametrize("sigma", [1e-2, 1e-4, 1e-7, 1e-12])
@pytest.mark.parametrize("gamma", [1.0, 1e-3])
def test_derivatives_of_a_narrow_voigt_profile(sigma, gamma):
    point = [0.5, sigma, gamma]
    with mp.workdps(80):
        slopes = [float(mp.diff(voigt, point, order)) for order in np.eye(3, dtype=int).tolist()]
    ours = tw.Problem(lambda p: sp.voigt_profile(*p), START).gradient(point)
    np.testing.assert_allclose(ours, slopes, rtol=1e-8)

    def by_hand(p):
        return sp.wofz((p[0] + 1j * p[2]) / (p[1] * 2**0.5)).real / (p[1] * (2 * np.pi) ** 0.5)

    ours = tw.Problem(by_hand, START).gradient(point)
    np.testing.assert_allclose(ours, slopes, rtol=1e-8, atol=1e-15 / sigma)


@pytest.mark.parametrize("form", ["weights", "logarithms"])
@pytest.mark.parametrize("is_constrained", [False, True])
def test_a_mixture_fit_leaves_a_weight_of_zero(form, is_constrained):
    y = np.random.default_rng(0).normal(size=300) + np.repeat([-2, 0, 2], 100)
    logs = stats.norm.logpdf(y[:, None], [-2, 0, 2])
    best = np.full(3, 1 / 3)
    for _ in range(2000):  # Expectation and maximisation.
        shares = best * np.exp(logs)
        best = (shares / shares.sum(axis=1, keepdims=True)).mean(axis=0)

    def loss(w):
        if form == "weights":
            return w.sum() - sp.logsumexp(logs, axis=1, b=w).mean()
        return w.sum() - sp.logsumexp(logs + np.log(w), axis=1).mean()

    on_simplex = {"type": "eq", "fun": lambda w: w.sum() - 1} if is_constrained else ()
    result = tw.minimize(loss, [1.0, 0.0, 0.0], bounds=[(0, 1)] * 3, constraints=on_simplex)
    assert result.success and result.derivatives == "exact"
    np.testing.assert_allclose(result.x, best, atol=1e-6)


def test_a_limit_from_one_side_does_not_replace_a_right_derivative():
    def beside_an_edge(p):
        return np.where(p[0] > 0, np.log1p(p[0]), p[1] ** (2 + p[0]))

    assert tw.Problem(beside_an_edge, [0.4, 0.7]).hessian([0, 0])[1, 1] == 2

    def at_an_edge(p):
        return (np.arccos(p[0]) + np.hypot(p[0], p[0])) * p[1] + np.arctan(2 * p[1] ** 2)

    slope = tw.Problem(at_an_edge, [0.4, 0.7]).gradient([-1, 0.3])[1]
    assert slope == pytest.approx(np.pi + 2**0.5 + 1.2 / 1.0324, rel=1e-12)
