"""NumPy and SciPy functions, traced, against themselves."""

import cmath
import math
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.linalg as sl
import scipy.special as sp
from scipy import fft, integrate, interpolate, optimize, signal, sparse, stats
from scipy.spatial import distance

from talweg.trace.tape import Untraceable
from talweg.trace.tracing import Call, trace
from tests.support.tracing import check

rng = np.random.default_rng(0)
X0 = rng.uniform(0.3, 1.7, 24)
A = rng.normal(size=(30, 24))
B = rng.normal(size=(6, 9))
T = np.linspace(0.1, 2, 24)
IDX = rng.integers(-24, 24, 50)
MASK = rng.random(24) < 0.5
COUNTS = rng.poisson(3, 24)
WITH_NAN = np.where(MASK, np.nan, T)
SPARSE = sparse.random_array((30, 24), density=0.3, rng=rng, format="csr")
FRAME = pd.DataFrame({"t": T, "y": WITH_NAN, "k": COUNTS}, index=range(100, 124))
SPLINE = interpolate.CubicSpline(T, np.sin(3 * T))
CURVES = [
    interpolate.interp1d(T, np.sin(T), fill_value="extrapolate"),
    interpolate.interp1d(T, np.cos(T), "cubic", bounds_error=False, fill_value=(1, 2)),
    interpolate.UnivariateSpline(T, T**3, s=0.1),
]
NORMAL, STUDENT = stats.multivariate_normal(T[:4], np.diag(T[:4])), stats.t(3, scale=2)
POLY = np.poly1d([1.0, -2.0, 0.5])
ROWS = {
    "fortran": np.asfortranarray(A),
    "strided": np.repeat(A, 2, 1)[::-1, ::2],
    "float32": A.astype(np.float32),
    "int64": (9 * A).astype(int),
    "int32": (9 * A).astype(np.int32),
    "int8": (9 * A).astype(np.int8),
    "bool": A > 0,
    "swapped": A.astype(">f8"),
    "broadcast": np.broadcast_to(T, (30, 24)),
}


def m(x):
    return x.reshape(4, 6)


def cube(x):
    return x.reshape(2, 3, 4)


def square(x):
    return x[:16].reshape(4, 4) + 2 * np.eye(4)[[1, 0, 3, 2]]


def spd(x):
    return m(x) @ m(x).T + np.eye(4)


MOVING = [
    lambda x: x[0][None] * x.sum()[..., None] + hasattr(x[0], "__iter__") + hasattr(x, "__len__"),
    lambda x: np.insert(np.arange(23), 1, 9 * x[0]) * x,
    lambda x: x[3:17:2],
    lambda x: x[::-1],
    lambda x: x[5:5],
    lambda x: m(x)[1:, ::-2],
    lambda x: m(x).T.ravel()[3:20:3],
    lambda x: m(x)[:, None, 2],
    lambda x: cube(x)[..., 1],
    lambda x: m(x)[2][3],
    lambda x: x[[0, 5, 5, -1]],
    lambda x: x[IDX],
    lambda x: x[MASK],
    lambda x: m(x)[IDX % 4],
    lambda x: m(x)[IDX % 4, IDX % 6],
    lambda x: m(x)[:, IDX % 6],
    lambda x: cube(x)[1, [0, 2], 1:3],
    lambda x: np.take(m(x), IDX % 6, axis=1),
    lambda x: x.reshape((4, 6), order="F"),
    lambda x: cube(x).transpose(2, 0, 1),
    lambda x: np.moveaxis(cube(x), 0, -1).flatten(),
    lambda x: np.concatenate([x[:3], T[:2], [1, 2.5], x[10:] ** 2]),
    lambda x: np.concatenate((m(x), np.ones((4, 1))), axis=1),
    lambda x: np.stack([x, x**2, T], axis=-1).ravel(),
    lambda x: np.vstack([x, T]) + np.hstack([x[12:], x[:12]]),
    lambda x: np.column_stack([np.ones(24), x]),
    lambda x: np.block([[m(x), m(x) ** 2], [B[:2, :6], m(x)[:2]]]),
    lambda x: np.r_[0, x, 1.0, x[0]],
    lambda x: np.c_[x, T],
    lambda x: np.array([[x[0], 1], [x[1] * x[2], -x[3]]]),
    lambda x: np.array([x[:3], T[:3]]),
    lambda x: np.append(x, 1 - x.sum()),
    lambda x: np.insert(x, 2, 0.5),
    lambda x: np.delete(x, [1, 4]),
    lambda x: np.roll(x, 5) * np.flip(x),
    lambda x: np.tile(x[:3], (2, 2)),
    lambda x: np.repeat(x, COUNTS),
    lambda x: np.diag(x[:4]) + np.diag(m(x)) + np.tril(square(x), -1),
    lambda x: np.pad(x, 2) + np.pad(x, 2, "edge") + np.pad(x, (1, 3), constant_values=x[0]),
    lambda x: np.split(x, [4, 10])[1],
    lambda x: np.meshgrid(x[:3], x[3:7])[0] * np.meshgrid(x[:3], x[3:7])[1],
    lambda x: np.broadcast_to(x[:3], (5, 3)),
    lambda x: np.atleast_2d(x[0]) + np.expand_dims(x, 1).squeeze(),
    lambda x: np.full(3, x[0]) + np.full_like(x[:3], x[1]) + np.ones_like(x[:3]),
    lambda x: np.lib.stride_tricks.sliding_window_view(x, 3),
    lambda x: np.asarray(x, float).astype(np.float64) + np.array(x, dtype=float, ndmin=2),
    lambda x: x * (10 * x).astype(int),
    lambda x: np.array(x.tolist()) * x.item(3) * x.flat[2],
    lambda x: sl.toeplitz(x[:4]) + sl.block_diag(m(x)[:2, :2], m(x)[2:, :2]),
]
REDUCING = [
    lambda x: m(x).sum(0) * np.sum(m(x), axis=-1, keepdims=True),
    lambda x: cube(x).sum(axis=(0, 2)),
    lambda x: np.sum(x, where=MASK) * np.sum([x[0], x[1] ** 2, 3]),
    lambda x: np.mean([x[:3], x[3:6] ** 2], axis=0),
    lambda x: np.average(m(x), axis=1, weights=x[:6]),
    lambda x: x.max() * np.min(x) + np.ptp(x),
    lambda x: m(x).max(axis=0) + m(x).min(1)[:, None],
    lambda x: np.prod(x[:7]) * m(x).prod(axis=1),
    lambda x: np.prod(x[:5] - X0[3]),
    lambda x: x.var() + np.std(m(x), axis=0, ddof=1),
    lambda x: np.cumsum(x[:23]) + np.cumprod(x[:23]),
    lambda x: cube(x).cumsum(axis=1),
    lambda x: np.maximum.accumulate(x) + np.add.reduce(m(x))[0] + np.logaddexp.reduce(x),
    lambda x: np.nansum(x * WITH_NAN) + np.nanmean(x**2 * WITH_NAN) + np.nanstd(x + WITH_NAN),
    lambda x: x[np.argmax(x)] * x[x.argmin()] + m(x).argmax(axis=1),
    lambda x: np.linalg.norm(x) + np.linalg.norm(x - 1, 1) + np.linalg.norm(x, np.inf),
    lambda x: np.linalg.norm(m(x), axis=1) + np.linalg.norm(x, 3) + np.linalg.norm(m(x), 1),
    lambda x: x * np.count_nonzero(x > 1) * (x > 1).sum() * np.all(x > 0) * (x > 1).any(),
    lambda x: sp.logsumexp(m(x), axis=1) + sp.logsumexp(x, b=T),
    lambda x: sp.softmax(m(x), axis=0) + sp.log_softmax(x)[:6],
]
CHOOSING = [
    lambda x: np.diff(x > 1) * x[1:] + (x > 1) @ MASK,
    lambda x: np.where(x > 1, np.sqrt(x - 1), x**3),
    lambda x: np.where(np.isnan(WITH_NAN), 0, (x - WITH_NAN) ** 2),
    lambda x: np.where((x > 0.5) & ~(x > 1.2) | MASK, x, 2),
    lambda x: x * ((x > 0.8) + (x > 1.2)),
    lambda x: np.clip(x, 0.5, 1.4) + x.clip(min=1) + np.clip(T, x[0], None),
    lambda x: np.select([x < 0.6, x < 1.2], [x**2, T], default=-x),
    lambda x: np.nan_to_num(x * WITH_NAN),
    lambda x: x * np.round(x, 1) + x % 0.37 + x // 0.41,
    lambda x: np.sum(x[x > 1] ** 2) + np.log(x[x > 1] - 1).mean(),
    lambda x: np.sum(T[x > 1] * x[x > 1]),
    lambda x: x[x > 1],
    lambda x: x[np.where(x > 1)],
    lambda x: np.interp(x * 1.3 - 0.4, T, np.sin(T)),
    lambda x: np.interp(T * 1.01, np.cumsum(x) / 13, x**2, left=0),
    lambda x: x * T[np.searchsorted(T, x)],
    lambda x: np.sort(x[:12]) + np.median(x[:12]) + np.percentile(x[:9], 30),
    lambda x: x[np.argsort(x)[:5]],
    lambda x: np.sort(x[:12].reshape(2, 3, 2), 1) * np.median(x[:12].reshape(2, 6), axis=1),
    lambda x: np.percentile(x[:12].reshape(4, 3), [10, 100], axis=0),
    lambda x: np.argsort(x[:12].reshape(3, 4), axis=0) * x[:4],
]
CALCULATING = [
    lambda x: (
        sp.softplus(x) * sp.zeta(1 + x[0], x) / 9 + sp.polygamma(2, 1 + x) + optimize.rosen(x) / 99
    ),
    lambda x: np.r_[np.ediff1d(x), np.correlate(x[:3], x, "same"), np.gradient(m(x))[1][2]],
    lambda x: integrate.cumulative_trapezoid(x) * distance.euclidean(x, T) + sp.wofz(x[1:]).real,
    lambda x: signal.convolve(x, T, method="fft") + signal.lfilter(x[:3], 2, x)[5],
    lambda x: np.vecdot(m(x), x[:6]) * sl.det(square(x)) / 99 + sl.norm(x),
    lambda x: sl.solve(square(x), x[:4], assume_a="sym") * np.linalg.norm(m(x), -np.inf, axis=1),
    lambda x: (
        x * np.isclose(x, T, atol=0.3) + np.allclose(x, T) + math.isclose(x[0], 1, abs_tol=0.5)
    ),
    lambda x: np.select([x < 0.7, x < 1.2], [x**2, T], 3) + np.searchsorted(T, x),
    lambda x: [np.linalg.cholesky(spd(x)[:2, :2] + k * np.eye(2))[1, 1] for k in range(99)],
    lambda x: signal.convolve(x[:4], T, "same") + signal.convolve(x, x[:21], "valid"),
    lambda x: distance.squareform(distance.pdist(m(x))),
    lambda x: stats.zscore(m(x), ddof=1) + stats.skew(m(x)) * stats.kurtosis(x),
    lambda x: stats.entropy(m(x), base=2) + stats.entropy(x, T),
    lambda x: interpolate.CubicSpline(T, x, bc_type="natural")(T[::2] + 0.03, 1),
    lambda x: interpolate.interp1d(T, x, bounds_error=False, fill_value=2)(B),
    lambda x: interpolate.make_interp_spline(T, x)(1.0) * interpolate.BSpline(T, x[:21], 2)(T[3:9]),
    lambda x: np.diff(x, 2)[:5] + np.diff(m(x), axis=1)[0] + np.diff(x, prepend=0)[:5],
    lambda x: np.gradient(x, T**2) + np.gradient(x) + np.gradient(m(x), 0.5, axis=0).ravel(),
    lambda x: np.trapezoid(x**2, T) + np.trapezoid(m(x), dx=x[0], axis=0),
    lambda x: integrate.cumulative_trapezoid(x, T, initial=0) + integrate.trapezoid(T, x),
    lambda x: np.polyval(x[:4], T) + np.polyval([1, -2, 3], x) + POLY(x),
    lambda x: np.polynomial.polynomial.polyval(T, x[:4]) + np.poly1d(x[:3])(T),
    lambda x: SPLINE(x),
    lambda x: np.linspace(x[0], x[1], 7) * np.sinc(x[:7] - 1),
    lambda x: np.convolve(x, x[:4], "same") + np.convolve(T[:3], x)[2:] + np.correlate(x, T),
    lambda x: np.correlate(x[:4], x, "full"),
    lambda x: np.bincount(COUNTS, weights=x**2),
    lambda x: optimize.rosen(x),
    lambda x: np.cov(x, T * x[0])[0] + np.corrcoef(x, T)[0] + np.logspace(x[0], x[1], 2),
    lambda x: np.polynomial.Polynomial(x[:3])(T) + np.polynomial.chebyshev.chebval(T, x[:4]),
    lambda x: np.piecewise(x, [x < 0.7, x > 1.2], [np.square, 2, lambda v: v * x[0]]),
    lambda x: sum(curve(x * 1.3 - 0.3) for curve in CURVES),
    lambda x: integrate.simpson(x**2, x=T**2) + integrate.simpson(x[1:], dx=x[0]),
    lambda x: signal.lfilter(x[:2], [2, -x[2], x[3] / 4], T * x),
    lambda x: distance.pdist(m(x)) + distance.cdist(m(x), B[:, :6], "sqeuclidean")[0],
    lambda x: math.log(x[0], 3) + math.hypot(x[0], x[1], 2) + math.dist(x[:2], (0, 1)),
    lambda x: math.erf(x[0]) + math.lgamma(x[1]) + math.pow(x[2], x[3]) + math.atan2(x[4], 2),
    lambda x: math.fsum(x) * math.prod(x[:3]) * math.floor(3 * x[0]) * round(x[1], 1),
    lambda x: max(x) + min(x[0], 1, x[5]) + abs(x[2] - 9) + sum(v**2 for v in x) + pow(x[0], 3),
]
MULTIPLYING = [
    lambda x: A @ x + A.dot(x) + np.dot(x, A.T),
    lambda x: x @ x + np.inner(x, T) + np.vdot(m(x), m(x)) + np.dot(x[0], 2),
    lambda x: m(x) @ m(x).T,
    lambda x: np.outer(x[:6], x[6:12]) @ B,
    lambda x: (np.outer(x[:9], x[3:12]).T @ B.T).T @ (B.T * x[:6]),
    lambda x: cube(x) @ m(x),
    lambda x: cube(x) @ cube(x).swapaxes(1, 2) + x[:3] @ cube(x)[0] @ x[:4],
    lambda x: np.dot(cube(x), m(x)),
    lambda x: np.tensordot(cube(x), cube(x), axes=([0, 2], [0, 2])),
    lambda x: np.einsum("ij,kj->ik", m(x), m(x)) + np.einsum("ii", square(x)),
    lambda x: np.einsum("i,ij,j", x[:4], m(x), x[:6]) + np.einsum("ii->i", square(x)),
    lambda x: np.einsum("...j,...j->...", cube(x), cube(x)[0]),
    lambda x: np.einsum("ij,jk->ki", B.T * x[:6], B),
    lambda x: np.subtract.outer(x[:3], x[3:7]) + np.kron(x[:3, None], x[None, 3:7]),
    lambda x: np.cross(x[:3], x[3:6]) + np.cross(x.reshape(8, 3), [0, 1, 2]),
    lambda x: np.trace(m(x)) + np.linalg.multi_dot([m(x), B, B.T]),
    lambda x: SPARSE @ x + SPARSE.dot(x**2) + x @ SPARSE.T,
    lambda x: SPARSE.tocsc() @ np.outer(x, x[:3]),
    lambda x: x * (sparse.csr_matrix(SPARSE).T * (A @ x)),
]
FACTORISING = [
    lambda x: np.r_[np.linalg.eigvalsh(square(x)), sl.eigvalsh(square(x), lower=False)],
    lambda x: np.linalg.eigh(np.outer(x[:9], T[:9]) + np.diag(x[9:18]), "U").eigenvectors ** 2,
    lambda x: np.hstack(np.linalg.lstsq(m(x).T, T[:6], rcond=None)[:3]),
    lambda x: np.vstack(np.linalg.lstsq(np.sin(A[:, :8] * x[:8]), A[:, 9:11] * x[9])[:2]),
    lambda x: np.hstack(sl.lstsq(m(x).T, x[:6] ** 2)[:2]),
    lambda x: np.linalg.pinv(m(x)) + sl.pinv(m(x).T ** 2).T @ np.linalg.pinv(square(x)),
    lambda x: np.polyfit(50 * x, T, 3) * np.polyfit(T, x, 3, w=x),
    lambda x: np.linalg.matrix_power(square(x) / 6, 11),
    lambda x: np.linalg.solve(square(x), x[16:20]),
    lambda x: np.linalg.solve(square(x), m(x)) + np.linalg.inv(square(x)) @ m(x),
    lambda x: np.linalg.solve(x[:12].reshape(3, 2, 2) + 2 * np.eye(2), x[:2]),
    lambda x: np.linalg.det(square(x)) + np.prod(np.linalg.slogdet(square(x)[::-1][[1, 0, 2, 3]])),
    lambda x: np.linalg.slogdet(spd(x)).logabsdet,
    lambda x: np.linalg.cholesky(spd(x) + np.triu(square(x), 1)),
    lambda x: sl.expm(square(x)) / 99,
    lambda x: np.abs(np.linalg.solve(square(x) + 1j * spd(x), m(x))),
    lambda x: NORMAL.logpdf(x[:4]) + stats.dirichlet.logpdf([0.2, 0.8], x[:2]) + STUDENT.cdf(x[0]),
    lambda x: stats.multinomial.logpmf(COUNTS, COUNTS.sum(), sp.softmax(x)),
    lambda x: np.linalg.matrix_power(square(x), 3),
    lambda x: sl.cholesky(spd(x)) + sl.inv(spd(x)) + sl.det(square(x)),
    lambda x: sl.solve(spd(x), x[:4], assume_a="pos") + sl.solve(square(x), T[:4]),
    lambda x: sl.cho_solve(sl.cho_factor(spd(x)), m(x)),
    lambda x: sl.cho_solve((np.linalg.cholesky(spd(x)), True), T[:4]),
    lambda x: sl.solve_triangular(square(x), m(x)),
    lambda x: sl.solve_triangular(square(x), x[:4], lower=True, trans="T"),
    lambda x: sl.solve_triangular(square(x), x[:4], trans=1, unit_diagonal=True),
    lambda x: stats.multivariate_normal.logpdf(B.T[:, :4], x[:4], spd(x)),
    lambda x: stats.multivariate_normal(mean=x[:4], cov=spd(x)).pdf(T[:4]),
]
COMPLEX = [
    lambda x: np.fft.fft(x + 1j * T).real + np.fft.ifft(x, norm="ortho").imag,
    lambda x: np.fft.fftshift(np.fft.fft(np.sin(np.outer(T, x)).ravel(), 2 * 3 * 67).imag) / 20,
    lambda x: np.fft.rfft(m(x), 5, axis=0, norm="forward").real,
    lambda x: np.r_[np.fft.irfft(x + 1j * T), fft.irfft(x - 1j * x**2, 31)],
    lambda x: np.fft.fft2(cube(x)).real + fft.ifftn(cube(x) * 1j, axes=(2, 0)).real,
    lambda x: signal.fftconvolve(m(x), cube(x)[0], "same") + signal.fftconvolve(x, T).sum() / 99,
    lambda x: signal.fftconvolve(cube(x)[0, :2], m(x), "valid"),
    lambda x: np.abs((x + 1j * T) / (1 + 2j * x[0]) - 0.5j),
    lambda x: np.exp(1j * x * T).sum().real + np.angle(x - 1 + 1j),
    lambda x: np.sqrt(x - 1 + 1j * (T - 1)).imag + np.log(1j * x + 2).real,
    lambda x: ((1j * T) ** x[0]).imag + ((x + 1j) ** 3).real + ((x + 1j) ** -2).imag,
    lambda x: np.abs(np.tanh(x + 1j) + np.sin(x * 1j + 1) + np.cos(x + 0.5j).conj()),
    lambda x: np.abs(np.array([[x[0], 1j], [2, x[1] * 1j]]) @ (x[:2] + 1j)),
    lambda x: sp.wofz(x + 1j * x[0]).real + sp.wofz(x - 0.3j).imag,
    lambda x: abs(complex(x[0], x[1]) * cmath.exp(1j * x[2])) + cmath.sqrt(-x[3]).imag,
    lambda x: np.sqrt((-x).astype(complex)).imag,
]
TABLES = [
    lambda x: ((FRAME.y * x).cumsum() + (FRAME.y - x).cummax() * (FRAME.t / x).cummin()).fillna(2),
    lambda x: (FRAME[["t", "y"]] * x[:2] / 2).cumprod().sum(),
    lambda x: (FRAME.t * x).where(FRAME.k > 2, x[0]) * (FRAME.y * x).median(),
    lambda x: (FRAME.y * x).groupby(FRAME.k).sum() + (FRAME.t * x).groupby(COUNTS).mean(),
    lambda x: FRAME.assign(u=x, v=lambda rows: rows.u * rows.y).groupby(["k"])["v"].sum(),
    lambda x: pd.DataFrame({"u": x, "t": FRAME.t, "one": 1}).groupby("one").u.mean(),
    lambda x: pd.get_dummies(FRAME.k > 2).to_numpy() @ x[:2] * FRAME.t.ewm(alpha=0.3).mean(),
    lambda x: ((FRAME["y"] - x * FRAME.t) ** 2).sum(),
    lambda x: np.mean(np.exp(x[0] * FRAME["t"]) - FRAME["y"]) + (FRAME.k * x[1]).var(),
    lambda x: np.sum((x[0] * FRAME["t"].values - FRAME["k"].to_numpy()) ** 2),
    lambda x: (FRAME[["t", "k"]] @ x[:2] - FRAME["y"]).abs().mean(),
    lambda x: (FRAME[["t", "k"]] * x[:2]).sum(axis=1).std() + (FRAME * x[:3]).mean().values,
    lambda x: (FRAME.t * x).iloc[3] * (FRAME.t * x)[FRAME.k > 2].sum() * (FRAME.t * x).loc[105],
    lambda x: sum(row.t * x[0] ** 2 for row in FRAME.itertuples()),
    lambda x: sum(row["t"] * x[0] ** 2 for _, row in FRAME.iterrows()) + FRAME.t.iloc[2],
    lambda x: FRAME.apply(lambda row: row.t * x[0] ** 2, axis=1) + FRAME.t.map(lambda t: t ** x[1]),
    lambda x: (FRAME.y * x).diff().fillna(1) + (FRAME.t * x).shift(-1).dropna().sum(),
    lambda x: (pd.Series(x, index=FRAME.index) * FRAME.t).sum() + FRAME.mul(x[:3], axis=1).sum(),
    lambda x: np.log(FRAME.loc[FRAME.k > 2, "t"] + x[0]).sum(),
]


def scalar(expression):
    """Weigh the elements unequally and bend them, so that no misplacement goes unseen."""

    def objective(x):
        flat = np.ravel(np.asarray(expression(x)))
        weights = np.cos(np.arange(flat.size))
        return np.sum(weights * flat + np.arctan(weights + flat)) + x[0]

    return objective


CASES = MOVING + REDUCING + CHOOSING + CALCULATING + MULTIPLYING + FACTORISING + COMPLEX + TABLES


@pytest.mark.parametrize("expression", CASES, ids=lambda f: f"line{f.__code__.co_firstlineno}")
def test_value_and_derivatives(expression):
    with np.errstate(all="ignore"):
        check(scalar(expression), X0, compiled=True)


@pytest.mark.parametrize("layout", ROWS)
def test_data_of_any_type_and_layout(layout):
    check(lambda x, rows: np.sum(np.tanh(rows @ x / 30)) + rows[3, 4] * x[0], X0, (ROWS[layout],))


SHAPES = {
    "t": [4.5], "gennorm": [1.5], "skewnorm": [2.0], "truncnorm": [-1.0, 3.0], "vonmises": [2.0],
    "genextreme": [-0.2], "genpareto": [0.3], "weibull_min": [1.7], "pareto": [2.5], "lomax": [2.5],
    "fisk": [2.5], "lognorm": [0.7], "gamma": [2.5], "chi2": [3.0], "invgamma": [2.5],
    "invgauss": [0.8], "f": [3.0, 5.0], "exponnorm": [1.5], "beta": [2.0, 3.0],
}  # fmt: skip
PLAIN = "norm cauchy laplace logistic gumbel_r gumbel_l expon rayleigh halfnorm halfcauchy uniform"


@pytest.mark.parametrize("name", [*SHAPES, *PLAIN.split()])
def test_continuous_distributions(name):
    distribution, shapes = getattr(stats, name), SHAPES.get(name, [])
    points = np.linspace(-2, 5, 12)  # Some lie outside the support.

    def densities(p):
        logs = distribution.logpdf(points, *p[2:], loc=p[0], scale=p[1])
        frozen = distribution(*p[2:], p[0], p[1])
        return np.sum(np.where(np.isfinite(logs), logs, 7.0)) + frozen.pdf(points) @ points

    check(densities, [0.11, 1.9, *shapes])
    if name in (
        "gennorm",
        "skewnorm",
        "truncnorm",
        "vonmises",
        "invgamma",
        "invgauss",
        "halfcauchy",
        "f",
        "exponnorm",
    ):
        return

    def tails(p):
        frozen = distribution(*p[2:], *p[:2])
        logs = frozen.logcdf(points) + 2 * frozen.logsf(points)
        plain = frozen.cdf(points) - 2 * frozen.sf(points)
        return np.sum(np.where(np.isfinite(logs), logs, 7.0)) + plain @ points

    with np.errstate(all="ignore"):
        check(tails, [0.11, 1.9, *shapes], tolerance=1e-5)


DISCRETE = [
    lambda p: stats.poisson.logpmf(COUNTS, p[0] * T) + stats.poisson.cdf(COUNTS, mu=p[1]),
    lambda p: stats.binom.logpmf(COUNTS, 20, p[0] / 3) + stats.binom.sf(COUNTS, 20, p[1] / 9),
    lambda p: stats.nbinom.logpmf(COUNTS, p[0], p[1] / 3) + stats.geom.pmf(COUNTS, p[0] / 3),
    lambda p: stats.bernoulli.logpmf(MASK, p[0] / 3) + stats.betabinom.logpmf(COUNTS, 20, *p[:2]),
    lambda p: stats.norm.ppf(p[0] / 3, 1, p[1]) + stats.poisson.pmf(T, p[0]),
]


@pytest.mark.parametrize("expression", DISCRETE)
def test_discrete_distributions(expression):
    check(scalar(expression), X0[:2])


def filled(x):
    out = np.zeros((4, 6))
    row = out[1]  # A view made before anything is active.
    out[:, 0] = x[:4]
    row[2:] = x[4:8] ** 2
    out[3, 5] = x[8]
    out[2] = 7
    out[[0, 3], [1, 2]] = x[9], 2.0
    return out + row


def aliased(x):
    a = x * 1.0
    b, c = a[::2], a.reshape(4, 6).T
    b *= x[1]
    before = a + 0
    c[0] += b[:4]
    a[1:] -= a[:-1]
    return a * before


def refilled(x):
    buffer, total = np.ones(24), 0
    for k in range(3):
        total = total + np.sin(buffer * x)
        buffer[:] = k * T
        buffer += 1
    return total


def overwrites_its_argument(x):
    x -= 1
    x[0] = x[1] * x[2]
    return x


def masked(x):
    r = x - 1
    small = np.abs(r) < 0.3
    loss = np.empty_like(r)
    loss[small] = r[small] ** 2
    loss[~small] = np.abs(r[~small]) - 0.21
    loss[r > 0.6] = 0.1
    loss[MASK] *= 2
    return loss


def by_functions(x):
    matrix, totals, whole = np.eye(4), np.zeros(24), np.zeros(3, int)
    np.fill_diagonal(matrix, x[:4])
    matrix[np.triu_indices(4, 1)] = x[4:10]
    np.add.at(totals, IDX, x[IDX] ** 2)
    np.multiply(totals, x, out=totals)
    np.divide(x, T, out=totals, where=MASK)
    whole[0] = 10 * x[0]
    return matrix @ m(totals) * whole[0]


def recurrence(x):
    states = np.zeros((30, 2))
    states[0] = x[:2]
    for t in range(29):
        states[t + 1] = states[t] + 0.1 * np.array([states[t, 1], -x[2] * np.sin(states[t, 0])])
    return states


def complex_buffer(x):
    z = np.zeros(3, complex)
    z[0], z[1] = -x[0], x[1] * 1j
    z += 0.1j
    return np.abs(np.sqrt(z) + 1)


def new_columns(x):
    table = FRAME.copy()
    table["model"] = x[0] * table.t
    table["model"] += x**2
    return (table.model - table["y"]).sum()


def quietly(x):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return x * np.random.default_rng(1).normal(size=24)


def flattens_columns(x):
    scaled = ROWS["fortran"] * x
    copied = scaled.ravel()
    rows = np.ascontiguousarray(m(x).T)
    viewed = rows.ravel()
    scaled *= 2
    viewed *= x
    return np.r_[copied, rows[0]]


def adds_to_used_data(x):
    counts = np.ones(24)
    before = counts * x
    np.maximum.at(counts, IDX, 3.0)
    return before + np.sin(counts * x)


def in_place_methods(x):
    matrix = same = square(x)
    matrix @= matrix / 9
    matrix[0].sort()
    return same


WRITING = [
    flattens_columns, adds_to_used_data, in_place_methods,
    filled, aliased, refilled, overwrites_its_argument, masked, by_functions, recurrence,
    complex_buffer, new_columns, quietly,
]  # fmt: skip


@pytest.mark.parametrize("function", WRITING)
def test_writes_follow_numpy(function):
    check(scalar(function), X0, compiled=True)


@pytest.mark.parametrize(
    "write",
    [
        lambda x, data: np.add.at(data, [0], 1.0),
        lambda x, data: sl.lu_factor(data, True),
        lambda x, data: np.clip(own := data + 1, 0, 1, own),
        lambda x, data: np.einsum("ii->i", data * x).fill(0),
        lambda x, data: (data * x).T.ravel().fill(0),
        lambda x, data: (data * x).ravel("K"),
    ],
)
def test_what_the_tape_cannot_follow_ends_the_trace_before_it_happens(write):
    data = np.asfortranarray(spd(X0))
    with pytest.raises(Untraceable, match="an array"):
        trace(Call(lambda x, data: (write(x, data), x[0])[1], X0[:4], lambda x: x, (data,), ()))
    assert np.array_equal(data, spd(X0))


def test_an_array_without_dimensions_is_changed_through_a_view():
    def fun(x):
        a = np.where(True, x[0], 1.0)
        a.flat[-1] = x[1]
        return a * x[0]

    check(fun, np.array([1.0, 3.0]))
