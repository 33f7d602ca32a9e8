# ruff: noqa: RUF005
"""Thirty-two objective functions, written the way people write them.

Every problem is unconstrained, bounded below, and has a strict local minimum
that can be reached from ``x0``. ``fun(x, *args)`` returns a scalar. The
untidiness is deliberate: do not clean these functions up.

Each factory stands alone. It needs only the imports below and ``Objective``,
and it seeds its own data. A few objectives keep state between calls, so call
the factory again (see ``FACTORIES``) whenever a fresh one is needed.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import integrate, linalg, stats
from scipy.spatial.transform import Rotation


@dataclass(frozen=True, eq=False)
class Objective:
    """One minimisation problem.

    ``traceable`` is True when the value depends on ``x`` alone and is reached
    through arithmetic, array operations, branches, linear algebra, standard special
    functions or densities, and SciPy's ODE solvers, root finders and integrals. It
    is False when the function has side effects, depends on hidden state or passes
    through opaque code.

    ``best`` is the lowest value SciPy reaches from ``x0`` with tight tolerances,
    or None when the objective is noisy.

    An idiom that starts with ``trap:`` marks an objective for which one recorded
    evaluation is a wrong description of the function.
    """

    name: str
    idioms: tuple[str, ...]
    fun: Callable
    x0: np.ndarray
    args: tuple = ()
    traceable: bool = True
    best: float | None = None


# Straight-line array code


def cooling_curve():
    rng = np.random.default_rng(1)
    minutes = np.linspace(0, 45, 60)
    temp = 21.5 + 63 * np.exp(-minutes / 13.0) + rng.normal(0, 0.4, 60)

    def newton(t, room, excess, tau):
        return room + excess * np.exp(-t / tau)

    def sse(p, t, y):
        return np.sum((y - newton(t, *p)) ** 2)

    return Objective(
        "cooling_curve",
        ("ufunc", "reduction", "unpack", "helper"),
        sse,
        np.array([15.0, 50.0, 8.0]),
        (minutes, temp),
        best=7.0250842898,
    )


def ringdown():
    from numpy import cos, exp, pi, square

    rng = np.random.default_rng(2)
    t = np.arange(400) / 200.0
    volts = 1.8 * exp(-1.1 * t) * cos(2 * pi * 3.2 * t + 0.5) + 0.1 + rng.normal(0, 0.05, t.size)

    def misfit(p):
        envelope = p[0] * exp(-p[1] * t)
        return square(envelope * cos(2 * pi * p[2] * t + p[3]) + p[4] - volts).mean()

    return Objective(
        "ringdown",
        ("ufunc", "reduction", "index", "from-import"),
        misfit,
        np.array([1.0, 0.6, 3.1, 0.2, 0.0]),
        best=0.00252962061824,
    )


def template_shift():
    rng = np.random.default_rng(4)
    grid = np.linspace(6540, 6590, 501)
    template = 1 - 0.6 * np.exp(-0.5 * ((grid - 6563) / 2.0) ** 2)
    wave = np.linspace(6550, 6580, 140)
    flux = 1.04 * np.interp(wave / (1 + 42 / 299792.458), grid, template) + rng.normal(0, 0.01, 140)

    def chi2(p):
        velocity, scale = p
        shifted = np.interp(wave / (1 + velocity / 299792.458), grid, template)
        return np.sum(((flux - scale * shifted) / 0.01) ** 2)

    return Objective(
        "template_shift",
        ("interp", "reduction", "unpack"),
        chi2,
        np.array([5.0, 1.0]),
        best=145.38642626,
    )


def lactate_threshold():
    rng = np.random.default_rng(5)
    watts = np.arange(80.0, 340.0, 10.0)
    lactate = 1.1 + 0.045 * np.maximum(watts - 214, 0) + rng.normal(0, 0.08, watts.size)

    def hinge(p, x):
        rest, knee, rise = p
        return np.where(x > knee, rest + rise * (x - knee), rest)

    return Objective(
        "lactate_threshold",
        ("where", "reduction", "unpack", "helper", "lambda"),
        lambda p, x, y: np.mean((hinge(p, x) - y) ** 2),
        np.array([1.0, 187.0, 0.03]),
        (watts, lactate),
        best=0.00430616358335,
    )


def diffraction_peak():
    rng = np.random.default_rng(7)

    def profile(angle, height, centre, fwhm, mix, background):
        u = 2 * (angle - centre) / fwhm
        return background + height * (mix / (1 + u**2) + (1 - mix) * np.exp(-np.log(2) * u**2))

    scan = pd.DataFrame({"two_theta": np.linspace(27, 30, 151)})
    scan["counts"] = rng.poisson(profile(scan["two_theta"].values, 900, 28.44, 0.31, 0.4, 55))

    def chi2(p, df):
        # the columns stay as Series, so the whole expression is a Series
        diff = df["counts"] - profile(df["two_theta"], *p)
        return (diff**2 / df["counts"]).sum()

    return Objective(
        "diffraction_peak",
        ("ufunc", "reduction", "unpack", "helper", "pandas"),
        chi2,
        np.array([700.0, 28.5, 0.4, 0.5, 40.0]),
        (scan,),
        best=162.390833432,
    )


def logistic_homework():
    rng = np.random.default_rng(8)
    X = np.c_[np.ones(300), rng.normal(size=(300, 7))]
    y = (rng.random(300) < 1 / (1 + np.exp(-X @ rng.normal(size=8)))).astype(int)

    def squash(z):
        z = np.array(z)
        return 1.0 / (1.0 + np.exp(-z))

    def cost(w, X, y, lam):
        prob = np.clip(squash(np.dot(X, w)), 1e-12, 1 - 1e-12)
        fit = np.log(prob[y == 1]).sum() + np.log(1 - prob[y == 0]).sum()
        return (lam / 2 * np.dot(w[1:], w[1:]) - fit) / len(y)

    return Objective(
        "logistic_homework",
        ("ufunc", "clip", "reduction", "dot", "slice", "mask", "asarray", "helper"),
        cost,
        np.zeros(8),
        (X, y, 1.0),
        best=0.326064384108,
    )


def fluorescence_cube():
    rng = np.random.default_rng(10)
    truth = [rng.normal(size=(n, 2)) for n in (4, 5, 6)]
    cube = np.einsum("ar,br,cr->abc", *truth) + rng.normal(0, 0.05, (4, 5, 6))
    start = np.concatenate([f.ravel() for f in truth]) + rng.normal(0, 0.3, 30)

    def misfit(v):
        samples, excite, emit = v[:8].reshape(4, 2), v[8:18].reshape(5, 2), v[18:].reshape(6, 2)
        rebuilt = np.einsum("ar,br,cr->abc", samples, excite, emit)
        return np.linalg.norm(rebuilt - cube) ** 2 + 0.05 * v @ v

    return Objective(
        "fluorescence_cube",
        ("einsum", "dot", "slice", "reshape", "norm"),
        misfit,
        start,
        best=1.13134653092,
    )


def variance_smile():
    rng = np.random.default_rng(11)

    class Smile:
        def __init__(self, p):
            self.level, self.wing, self.tilt, self.shift, self.round = p

        def at(self, k):
            d = k - self.shift
            return self.level + self.wing * (self.tilt * d + np.sqrt(d * d + self.round**2))

    ks = np.linspace(-0.8, 0.6, 29)
    quoted = Smile([0.02, 0.18, -0.45, 0.03, 0.15]).at(ks) + rng.normal(0, 5e-4, 29)

    def objective(p):
        smile = Smile(p)
        fitted = np.array([smile.at(k) for k in ks])
        return 1e4 * np.mean((fitted - quoted) ** 2)

    return Objective(
        "variance_smile",
        ("ufunc", "reduction", "unpack", "array-of-scalars", "data-loop", "helper"),
        objective,
        np.array([0.03, 0.1, -0.2, 0.0, 0.1]),
        best=0.00136402291492,
    )


def bundle_adjustment():
    rng = np.random.default_rng(13)
    cams = np.c_[rng.normal(0, 0.25, (3, 3)), rng.normal(0, 0.8, (3, 2)), np.full(3, 5.0)]
    pts = rng.uniform(-1, 1, (10, 3))
    which_cam, which_pt = np.divmod(np.arange(30), 10)

    def to_pixels(c, p):
        angle = np.linalg.norm(c[:, 0:3], axis=1, keepdims=True)
        axis = c[:, 0:3] / angle
        swing = np.cross(axis, p)
        q = p + np.sin(angle) * swing + (1 - np.cos(angle)) * np.cross(axis, swing)
        q += c[:, 3:]
        uv = q[:, :2] / q[:, 2][:, None]
        uv *= 50.0
        return uv

    seen = to_pixels(cams[which_cam], pts[which_pt]) + rng.normal(0, 0.05, (30, 2))
    survey = np.r_[cams.ravel(), pts.ravel()] + rng.normal(0, 0.04, 48)

    def total(v, n_cam, which_cam, which_pt, seen):
        c = v[: 6 * n_cam].reshape((-1, 6))
        p = v[6 * n_cam :].reshape((-1, 3))
        r = np.concatenate([(to_pixels(c[which_cam], p[which_pt]) - seen).ravel(), v - survey])
        return 0.5 * np.sum(r**2)

    return Objective(
        "bundle_adjustment",
        (
            "ufunc",
            "reduction",
            "slice",
            "reshape",
            "fancy-index",
            "concatenate",
            "norm",
            "in-place",
            "helper",
        ),
        total,
        survey.copy(),
        (3, which_cam, which_pt, seen),
        best=0.0477927654494,
    )


def cart_horizon():
    A = np.array([[1.0, 0.1], [-0.05, 0.97]])
    B = np.array([0.005, 0.1])
    Q = np.diag([10.0, 1.0])

    def horizon_cost(forces, state):
        s = state.copy()
        J = 0
        for f in forces:
            s = A.dot(s) + B * np.clip(f, -25, 25)
            J += s.T @ Q @ s + 0.05 * f**2
        return J

    return Objective(
        "cart_horizon",
        ("clip", "dot", "short-loop", "recurrence", "accumulate"),
        horizon_cost,
        np.zeros(20),
        (np.array([1.0, -0.5]),),
        best=37.946679378,
    )


def mean_variance():
    rng = np.random.default_rng(16)
    daily = pd.DataFrame(
        rng.normal(4e-4, 0.01, (500, 8)) + rng.normal(0, 0.006, (500, 1)), columns=list("ABCDEFGH")
    )

    def utility(weights, mean, cov):
        gain = np.sum(mean * weights) * 252
        risk = np.sqrt(np.dot(weights.T, np.dot(cov * 252, weights)))
        return 12 * risk**2 - gain + 50 * (np.sum(weights) - 1) ** 2

    return Objective(
        "mean_variance",
        ("ufunc", "reduction", "dot", "pandas"),
        utility,
        np.full(8, 1 / 8),
        (daily.mean(), daily.cov()),
        best=0.127100300369,
    )


def vapour_pressure():
    rng = np.random.default_rng(17)
    celsius = np.linspace(5, 110, 22)
    log_p = 8.07 - 1730.0 / (233.4 + celsius) + rng.normal(0, 1e-3, 22)

    def antoine(c):
        A = c[0]
        B = c[1] * 1000
        C = c[2] * 100
        return sum((log_p - (A - B / (C + celsius))) ** 2) * 1e4

    return Objective(
        "vapour_pressure",
        ("operators-only", "index", "builtin-sum"),
        antoine,
        np.array([7.5, 1.5, 2.2]),
        best=0.19140504075,
    )


def league_ratings():
    rng = np.random.default_rng(18)
    host, guest = np.nonzero(1 - np.eye(10))
    skill = rng.normal(0, 0.3, 10)
    scored = rng.poisson(np.exp(0.35 + skill[host] - skill[guest]))
    conceded = rng.poisson(np.exp(0.1 + skill[guest] - skill[host]))
    history = []

    def nll(v):
        rating, edge, base = v[:-2], v[-2], v[-1]
        gap = rating[host] - rating[guest]
        rate = np.exp(np.concatenate((base + edge + gap, base - gap)))
        value = np.sum(rate - np.append(scored, conceded) * np.log(rate)) + 10 * rating.sum() ** 2
        history.append(value)  # for the convergence plot
        del history[:-1000]
        return value

    return Objective(
        "league_ratings",
        ("ufunc", "reduction", "slice", "index", "fancy-index", "concatenate", "side-effect"),
        nll,
        np.zeros(12),
        traceable=False,
        best=120.003377242,
    )


# Plain floats, the math module and preallocated buffers


def lognormal_incomes():
    rng = np.random.default_rng(20)
    incomes = rng.lognormal(3.2, 0.55, 150).tolist()

    def minus_loglik(theta, sample):
        m = theta[0]
        s = math.exp(theta[1])
        terms = [
            math.log(v * s * math.sqrt(2 * math.pi)) + (math.log(v) - m) ** 2 / (2 * s * s)
            for v in sample
        ]
        return sum(terms)

    return Objective(
        "lognormal_incomes",
        ("math", "index", "builtin-sum", "data-loop"),
        minus_loglik,
        np.array([2.5, 0.0]),
        (incomes,),
        best=603.617299126,
    )


def garch():
    rng = np.random.default_rng(21)
    r, h = np.empty(750), 1.0
    for day in range(750):
        r[day] = math.sqrt(h) * rng.normal()
        h = 0.08 + 0.14 * r[day] ** 2 + 0.78 * h

    def nll(raw, r):
        floor = np.exp(raw[0])
        shock, memory = 1 / (1 + np.exp(-raw[1:]))
        h = np.zeros_like(r)
        h[0] = r.var()
        for day in range(len(r) - 1):
            h[day + 1] = floor + shock * r[day] ** 2 + memory * h[day]
        return np.mean(np.log(h) + r * r / h) / 2

    return Objective(
        "garch",
        ("ufunc", "reduction", "unpack", "slice", "buffer", "data-loop", "recurrence"),
        nll,
        np.array([-2.0, -2.0, 1.0]),
        (r,),
        best=0.355846168554,
    )


def rover_steering():
    class Planner:
        step = 0.2

        def __init__(self):
            self.pose = (0.0, 0.0, 0.3)
            self.route = [(0.2 * k, 0.5 * math.sin(0.25 * k)) for k in range(1, 11)]

        def cost(self, plan):
            east, north, heading = self.pose
            c = 0.0
            for k, (want_e, want_n) in enumerate(self.route):
                speed, turn = plan[k], plan[10 + k]
                heading += turn * self.step
                east += speed * self.step * math.cos(heading)
                north += speed * self.step * math.sin(heading)
                c += 20 * ((east - want_e) ** 2 + (north - want_n) ** 2)
                c += 0.1 * turn**2 + 0.1 * speed**2 + 5 * max(0.0, speed - 1.0) ** 2
            return c

    return Objective(
        "rover_steering",
        ("math", "index", "builtin-max", "short-loop", "recurrence", "accumulate", "bound-method"),
        Planner().cost,
        np.r_[np.full(10, 0.5), np.zeros(10)],
        best=1.77912412015,
    )


def tangency_portfolio():
    rng = np.random.default_rng(25)
    load = rng.normal(0.1, 0.05, (12, 3))
    sigma = load @ load.T + np.diag(rng.uniform(0.02, 0.06, 12))
    mu = rng.uniform(0.05, 0.12, 12)

    def objective(w: np.ndarray) -> float:
        w = np.asarray(w, dtype=float)
        vol = math.sqrt(max(float(w @ sigma @ w), 1e-12))
        return float(-(w @ (mu - 0.02)) / vol + (w.sum() - 1.0) ** 2)

    return Objective(
        "tangency_portfolio",
        ("asarray-float", "float", "math", "builtin-max", "dot", "reduction"),
        objective,
        np.full(12, 1 / 12),
        best=-0.549500865221,
    )


def activity_coefficients():
    from math import exp, log

    rng = np.random.default_rng(27)
    frac = np.linspace(0.05, 0.95, 19)

    def bubble_pressure(a, b, x):
        y = 1 - x
        cross = a / (x + a * y) - b / (y + b * x)
        light = exp(y * cross - log(x + a * y))
        heavy = exp(-x * cross - log(y + b * x))
        return x * light * 46.8 + y * heavy * 19.9

    measured = np.array([bubble_pressure(0.2, 0.75, x) for x in frac]) + rng.normal(0, 0.1, 19)

    def OF(par, frac, measured):
        calc = np.empty(len(frac))
        for i in range(len(frac)):
            calc[i] = bubble_pressure(exp(par[0]), exp(par[1]), frac[i])
        return sum((calc - measured) ** 2)

    return Objective(
        "activity_coefficients",
        ("math", "from-import", "index", "buffer", "builtin-sum", "data-loop", "helper"),
        OF,
        np.array([-1.0, -0.5]),
        (frac, measured),
        best=0.12738852744,
    )


# Branches on parameter values


def flood_maxima():
    rng = np.random.default_rng(28)
    peaks = 30 + 8 * ((-np.log(rng.random(90))) ** -0.2 - 1) / 0.2

    def gev_nll(par):
        loc, scale, shape = par
        if scale <= 0.01 or not -0.9 < shape < 1:
            return 1e9
        z = (peaks - loc) / scale
        if abs(shape) < 1e-8:
            return np.sum(np.log(scale) + z + np.exp(-z))
        t = 1 + shape * z
        if (t <= 0).any():
            return 1e9
        return np.sum(np.log(scale) + (1 + 1 / shape) * np.log(t) + t ** (-1 / shape))

    return Objective(
        "flood_maxima",
        ("ufunc", "reduction", "unpack", "guard", "branch", "builtin-abs"),
        gev_nll,
        np.array([28.0, 10.0, 0.1]),
        best=359.550631998,
    )


def leverage_garch():
    rng = np.random.default_rng(29)
    raw, h = [], 1.0
    for _ in range(500):
        raw.append(math.sqrt(h) * rng.normal())
        h = 0.12 + (0.08 + 0.18 * (raw[-1] < 0)) * raw[-1] ** 2 + 0.7 * h
    returns = pd.Series(raw, index=pd.bdate_range("2019-01-01", periods=500))

    def likelihood(params, returns):
        w, a, g, b = params
        if min(w, a, b) <= 0 or a + g < 0 or a + g / 2 + b >= 1:
            return 1e8
        e = returns.values
        var = np.full(len(e), returns.var())
        for i in range(1, len(e)):
            kick = a + g if e[i - 1] < 0 else a
            var[i] = max(w + kick * e[i - 1] ** 2 + b * var[i - 1], 1e-10)
        ll = -0.5 * (np.log(2 * np.pi * var) + e**2 / var)
        if not np.all(np.isfinite(ll)):
            return 1e8
        return -ll.sum()

    return Objective(
        "leverage_garch",
        (
            "ufunc",
            "reduction",
            "unpack",
            "guard",
            "buffer",
            "builtin-max",
            "data-loop",
            "recurrence",
            "pandas",
        ),
        likelihood,
        np.array([0.15, 0.1, 0.1, 0.65]),
        (returns,),
        best=674.480213005,
    )


def robust_line():
    rng = np.random.default_rng(32)
    xs = rng.uniform(0, 10, 80)
    ys = 1.5 + 0.8 * xs + 0.3 * rng.standard_t(2, 80)

    def penalty(miss, width=0.5):
        if np.abs(miss) <= width:
            return miss * miss / 2
        return width * np.abs(miss) - width * width / 2

    def loss(c, xs, ys):
        return np.mean([penalty(y - c[0] - c[1] * x) for x, y in zip(xs, ys)])

    return Objective(
        "robust_line",
        ("ufunc", "reduction", "index", "branch", "array-of-scalars", "data-loop", "helper"),
        loss,
        np.zeros(2),
        (xs, ys),
        best=0.112903501163,
    )


def step_response():
    """Overdamped at the start, underdamped at the solution."""
    rng = np.random.default_rng(33)
    t = np.linspace(0, 8, 160)

    def response(gain, wn, zeta):
        if zeta < 1:
            wd = wn * np.sqrt(1 - zeta**2)
            left = np.exp(-zeta * wn * t) * (np.cos(wd * t) + zeta * wn / wd * np.sin(wd * t))
        elif zeta == 1:
            left = np.exp(-wn * t) * (1 + wn * t)
        else:
            fast, slow = wn * (zeta + np.sqrt(zeta**2 - 1)), wn * (zeta - np.sqrt(zeta**2 - 1))
            left = (fast * np.exp(-slow * t) - slow * np.exp(-fast * t)) / (fast - slow)
        return gain * (1 - left)

    logged = response(2.0, 1.8, 0.35) + rng.normal(0, 0.02, 160)

    def fit(p):
        return np.mean((response(p[0], np.exp(p[1]), abs(p[2])) - logged) ** 2)

    return Objective(
        "step_response",
        ("trap:branch-flips", "ufunc", "reduction", "index", "branch", "builtin-abs", "helper"),
        fit,
        np.array([1.8, 0.7, 1.4]),
        best=0.000329183207525,
    )


def bearing_lifetimes():
    """Any exception at all inside the body turns into a flat penalty."""
    rng = np.random.default_rng(34)
    life = 5.0 * rng.weibull(1.8, 70)
    records = [(min(float(v), 7.0), bool(v < 7.0)) for v in life]

    def nll(p):
        try:
            shape, scale = p
            total = 0.0
            for age, failed in records:
                total += math.pow(age / scale, shape)
                if failed:
                    total -= math.log(shape) - math.log(scale) + (shape - 1) * math.log(age / scale)
            return total
        except:  # noqa: E722
            return 1e12

    return Objective(
        "bearing_lifetimes",
        ("trap:try-except", "math", "unpack", "data-loop", "accumulate"),
        nll,
        np.array([1.2, 4.0]),
        best=143.953922517,
    )


def enzyme_assay():
    """Both type checks choose between two valid but different calculations."""
    rng = np.random.default_rng(35)
    substrate = np.geomspace(0.1, 40, 24)

    def rate(p, s):
        if isinstance(p, np.ndarray):  # arrays hold logs, hand-typed tuples hold plain values
            p = np.exp(p)
        vmax, km, blank = p[0], p[1], p[2]
        if isinstance(blank, float):  # a number is a slope, anything else a measured blank curve
            blank = blank * s
        return vmax * s / (km + s) + blank

    observed = rate((12.0, 2.5, 0.08), substrate) + rng.normal(0, 0.1, 24)

    def sse(p):
        return np.sum((rate(p, substrate) - observed) ** 2)

    return Objective(
        "enzyme_assay",
        ("trap:isinstance", "ufunc", "reduction", "index", "helper"),
        sse,
        np.log([8.0, 1.5, 0.15]),
        best=0.209256336687,
    )


# Densities, special functions, linear algebra and complex numbers


def heavy_tailed_regression():
    rng = np.random.default_rng(36)
    X = np.column_stack([np.ones(250), rng.normal(size=(250, 2))])
    y = X @ [0.5, 2.0, -1.0] + 0.7 * rng.standard_t(4, 250)

    def negll(par, X, y):
        spread, dof = par[-2], par[-1]
        if spread <= 1e-6 or dof <= 1:
            return 1e10
        return -stats.t.logpdf(y, dof, loc=X.dot(par[:-2]), scale=spread).sum()

    return Objective(
        "heavy_tailed_regression",
        ("stats", "reduction", "dot", "slice", "index", "guard"),
        negll,
        np.array([0.0, 1.0, 0.0, 1.5, 6.0]),
        (X, y),
        best=309.222085302,
    )


def gp_evidence():
    rng = np.random.default_rng(39)
    sites = np.sort(rng.uniform(0, 10, 50))
    values = np.sin(sites) + 0.3 * np.cos(2.3 * sites) + rng.normal(0, 0.15, 50)

    def covariance(a, b, length, amp):
        return amp**2 * np.exp(-(np.subtract.outer(a, b) ** 2) / (2 * length**2))

    def evidence(logs):
        length, amp, noise = np.exp(logs)
        K = covariance(sites, sites, length, amp)
        K[np.diag_indices_from(K)] += noise**2 + 1e-6
        root = np.linalg.cholesky(K)
        white = linalg.solve_triangular(root, values, lower=True)
        return white @ white / 2 + np.log(np.diag(root)).sum()

    return Objective(
        "gp_evidence",
        ("linalg", "ufunc", "reduction", "dot", "unpack", "fancy-index", "in-place", "helper"),
        evidence,
        np.array([0.0, 0.0, -1.0]),
        best=-56.368462637,
    )


def battery_impedance():
    rng = np.random.default_rng(41)
    jw = 2j * np.pi * np.logspace(-1, 5, 49)

    def circuit(series, transfer, layer, exponent):
        return series + transfer / (1 + transfer * layer * jw**exponent)

    Z = circuit(12.0, 85.0, 3e-4, 0.85) * (
        1 + 0.01 * (rng.normal(size=49) + 1j * rng.normal(size=49))
    )

    def misfit(p):
        d = (circuit(10 ** p[0], 10 ** p[1], 10 ** p[2], p[3]) - Z) / np.abs(Z)
        return np.sum(np.hstack([d.real, d.imag]) ** 2)

    return Objective(
        "battery_impedance",
        ("complex", "reduction", "index", "concatenate", "helper"),
        misfit,
        np.array([1.0, 2.0, -4.0, 0.9]),
        best=0.00773890730386,
    )


# Hidden state, solvers and other opaque code


def newsvendor_simulation():
    """Draws new demand on every call, so no two calls agree.

    The expected value has its minimum near (104.3, 66.5).
    """
    rng = np.random.default_rng(43)

    def expected_cost(order):
        demand = rng.normal([100, 60], [10, 15], size=(2000, 2))
        unsold = np.maximum(order - demand, 0)
        missed = np.maximum(demand - order, 0)
        return np.mean(np.sum(unsold + 2 * missed, axis=1))

    return Objective(
        "newsvendor_simulation",
        ("trap:fresh-random", "ufunc", "reduction"),
        expected_cost,
        np.array([80.0, 80.0]),
        traceable=False,
        best=None,
    )


def annealed_ridge():
    """The ridge weight falls during the first 60 calls and is constant afterwards.

    ``best`` belongs to the final weight.
    """
    rng = np.random.default_rng(44)
    A = rng.normal(size=(40, 4))
    b = A @ [2.0, -1.0, 0.5, 3.0] + rng.normal(0, 0.2, 40)
    progress = {"calls": 0}

    def loss(x):
        progress["calls"] += 1
        weight = 0.01 + max(0, 60 - progress["calls"]) / 20
        return np.mean((A @ x - b) ** 2) + weight * np.sum(x**2)

    return Objective(
        "annealed_ridge",
        ("trap:call-counter", "side-effect", "reduction", "dot"),
        loss,
        np.ones(4),
        traceable=False,
        best=0.187116561865,
    )


def outbreak():
    rng = np.random.default_rng(45)
    days = np.arange(0.0, 30.0)

    def flows(state, _, contact, recovery):
        new = contact * state[0] * state[1] / 1000
        return [-new, new - recovery * state[1]]

    def sick(contact, recovery):
        return integrate.odeint(
            flows, [995.0, 5.0], days, args=(contact, recovery), rtol=1e-10, atol=1e-10
        )[:, 1]

    reported = sick(0.6, 0.2) + rng.normal(0, 5, 30)

    def mse(logs):
        return np.mean((sick(*np.exp(logs)) - reported) ** 2) / 100

    return Objective(
        "outbreak",
        ("ode-solver", "ufunc", "reduction", "unpack", "slice", "helper"),
        mse,
        np.log([0.5, 0.25]),
        best=0.131853855295,
    )


def scan_alignment():
    rng = np.random.default_rng(47)
    source = rng.normal(size=(60, 3))
    moved = Rotation.from_rotvec([0.3, -0.5, 0.2]).apply(source) + [1.0, 0.4, -0.7]
    moved += rng.normal(0, 0.02, (60, 3))

    def gap(pose, source, moved):
        R = Rotation.from_rotvec(pose[:3]).as_matrix()
        return np.mean(np.linalg.norm(source @ R.T + pose[3:] - moved, axis=1) ** 2)

    return Objective(
        "scan_alignment",
        ("compiled-library", "reduction", "dot", "slice", "norm"),
        gap,
        np.zeros(6),
        (source, moved),
        traceable=False,
        best=0.00103894202669,
    )


def filter_design_deck():
    """The parameters reach the simulator as text, as with a circuit netlist."""
    hertz = [100 * 1.3**k for k in range(20)]
    wanted = np.array([-10 * math.log10(1 + (f / 1500) ** 4) - 0.2 for f in hertz])

    def simulate(deck):
        part = {line.split()[0]: float(line.split()[1]) for line in deck.splitlines()}
        gains = []
        for f in hertz:
            s = 2j * math.pi * f
            gains.append(-20 * math.log10(abs(1 + s * part["C1"] * (part["R1"] + s * part["L1"]))))
        return gains

    def error(x):
        henry, farad = 10 ** np.clip(x, -12, 3)
        deck = f"R1 100\nL1 {henry:.17g}\nC1 {farad:.17g}"
        return np.mean((np.array(simulate(deck)) - wanted) ** 2)

    return Objective(
        "filter_design_deck",
        ("external-simulator", "clip", "reduction", "unpack", "helper"),
        error,
        np.array([-2.0, -6.0]),
        traceable=False,
        best=0.0143301450918,
    )


FACTORIES = [
    cooling_curve,
    ringdown,
    template_shift,
    lactate_threshold,
    diffraction_peak,
    logistic_homework,
    fluorescence_cube,
    variance_smile,
    bundle_adjustment,
    cart_horizon,
    mean_variance,
    vapour_pressure,
    league_ratings,
    lognormal_incomes,
    garch,
    rover_steering,
    tangency_portfolio,
    activity_coefficients,
    flood_maxima,
    leverage_garch,
    robust_line,
    step_response,
    bearing_lifetimes,
    enzyme_assay,
    heavy_tailed_regression,
    gp_evidence,
    battery_impedance,
    newsvendor_simulation,
    annealed_ridge,
    outbreak,
    scan_alignment,
    filter_design_deck,
]
