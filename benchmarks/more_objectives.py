"""Twenty more objectives in users' styles, written once the tracer was, without regard to it.

`best` is the lowest value that SciPy reaches with tight tolerances.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.sparse
from numpy.linalg import inv, slogdet
from scipy import integrate, optimize, special, stats
from scipy.linalg import expm

from benchmarks.objectives import Objective


def tobit():
    rng = np.random.default_rng(101)
    X = np.c_[np.ones(400), rng.normal(size=(400, 2))]
    y = np.maximum(X @ [0.3, 1.0, -0.7] + rng.normal(0, 0.8, 400), 0)

    def neg_ll(params):
        beta, sigma = params[:-1], np.exp(params[-1])
        xb = X.dot(beta)
        ll = np.zeros(len(y))
        cens = y == 0
        ll[cens] = stats.norm.logcdf(-xb[cens] / sigma)
        ll[~cens] = stats.norm.logpdf(y[~cens], loc=xb[~cens], scale=sigma)
        return -ll.sum()

    return Objective("tobit", (), neg_ll, np.zeros(4), best=334.373927728)


def holt_winters():
    rng = np.random.default_rng(102)
    months = np.arange(240)
    series = list(
        50 + 0.2 * months + 6 * np.sin(months * np.pi / 6) + rng.normal(0, 0.6, 240).cumsum()
    )

    def rmse(raw, series, m):
        alpha, beta, gamma = (1 / (1 + math.exp(-v)) for v in raw)
        a = [sum(series[:m]) / float(m)]
        b = [(sum(series[m : 2 * m]) - sum(series[:m])) / m**2]
        s = [series[i] - a[0] for i in range(m)]
        y = [a[0] + b[0] + s[0]]
        for i in range(len(series)):
            a.append(alpha * (series[i] - s[i]) + (1 - alpha) * (a[i] + b[i]))
            b.append(beta * (a[i + 1] - a[i]) + (1 - beta) * b[i])
            s.append(gamma * (series[i] - a[i] - b[i]) + (1 - gamma) * s[i])
            y.append(a[i + 1] + b[i + 1] + s[i + 1])
        error = math.sqrt(sum([(u - v) ** 2 for u, v in zip(series, y[:-1])]) / len(series))
        return error + 1e-3 * sum(v * v for v in raw)

    return Objective(
        "holt_winters", (), rmse, np.array([0.0, -2.0, -1.0]), (series, 12), best=0.972647885581
    )


def black_scholes_smile():
    strikes = [80, 90, 95, 100, 105, 110, 120]

    def call(S, K, T, r, sigma):
        d1 = (math.log(S / K) + (r + 0.5 * sigma**2) * T) / (sigma * math.sqrt(T))
        d2 = d1 - sigma * math.sqrt(T)
        return S * stats.norm.cdf(d1) - K * math.exp(-r * T) * stats.norm.cdf(d2)

    quotes = {
        K: call(100, K, 0.5, 0.02, 0.2 + 0.3 * (K / 100 - 1) ** 2) + 0.01 * (K % 3) for K in strikes
    }

    def error(p):
        err = 0
        for K, price in quotes.items():
            vol = np.polyval(p, K / 100 - 1)
            if vol <= 0:
                return 1e6
            err += (call(100, K, 0.5, 0.02, vol) - price) ** 2
        return err

    return Objective(
        "black_scholes_smile", (), error, np.array([0.0, 0.0, 0.3]), best=0.000630017513598
    )


def lennard_jones():
    rng = np.random.default_rng(104)
    corners = np.array([[0, 0, 0], [1, 1, 0], [1, 0, 1], [0, 1, 1], [1.3, 1.3, 1.3]]) * 0.8
    start = (corners + rng.normal(0, 0.03, (5, 3))).ravel()

    def energy(flat):
        pos = flat.reshape(-1, 3)
        E = 0.0
        for i in range(len(pos)):
            for j in range(i + 1, len(pos)):
                r = np.linalg.norm(pos[i] - pos[j])
                E += 4 * (r**-12 - r**-6)
        return E + 0.01 * np.sum((flat - start) ** 2)

    return Objective("lennard_jones", (), energy, start.copy(), best=-9.10379486744)


def gaussian_mixture():
    rng = np.random.default_rng(105)
    data = np.r_[rng.normal(-1, 0.6, 300), rng.normal(2, 1.1, 500)]

    def nll(theta):
        w = special.softmax([theta[0], 0.0])
        parts = [
            np.log(w[k]) + stats.norm(theta[1 + k], np.exp(theta[3 + k])).logpdf(data)
            for k in range(2)
        ]
        return -np.sum(special.logsumexp(np.vstack(parts), axis=0))

    return Objective(
        "gaussian_mixture", (), nll, np.array([0.0, -2.0, 1.0, 0.0, 0.0]), best=1468.76627717
    )


def local_level():
    rng = np.random.default_rng(106)
    y = rng.normal(0, 0.4, 3000).cumsum() + rng.normal(0, 1.0, 3000)

    def nll(logs):
        q, h = np.exp(logs)
        a, P, ll = y[0], 10.0, 0.0
        for t in range(1, len(y)):
            P = P + q
            F = P + h
            v = y[t] - a
            a += P / F * v
            P *= 1 - P / F
            ll -= 0.5 * (np.log(2 * np.pi) + np.log(F) + v**2 / F)
        return -ll

    return Objective("local_level", (), nll, np.zeros(2), best=4866.38809434)


def tracking_filter():
    rng = np.random.default_rng(107)
    track = rng.normal(0, 0.3, (120, 2)).cumsum(axis=0) + rng.normal(0, 0.5, (120, 2))

    def nll(p):
        Q, R = np.diag(np.exp(p[:2])), np.exp(p[2]) * np.eye(2)
        x, P, total = np.zeros(2), np.eye(2), 0
        for z in track:
            P = P + Q
            S = P + R
            K = P @ inv(S)
            e = z - x
            total += slogdet(S)[1] + e @ inv(S) @ e
            x, P = x + K @ e, (np.eye(2) - K) @ P
        return total / 2

    return Objective("tracking_filter", (), nll, np.full(3, -1.0), best=16.9144268829)


def negative_binomial_table():
    rng = np.random.default_rng(108)
    df = pd.DataFrame({"age": rng.uniform(-1, 1, 600), "urban": rng.integers(0, 2, 600)})
    df["claims"] = rng.negative_binomial(3, 3 / (3 + np.exp(0.4 + 0.6 * df.age + 0.3 * df.urban)))

    def deviance(b, df):
        mu = np.exp(b[0] + df[["age", "urban"]].values @ b[1:3])
        r, k = np.exp(b[3]), df["claims"]
        ll = special.gammaln(k + r) - special.gammaln(r) - special.gammaln(k + 1)
        ll += r * np.log(r / (r + mu)) + special.xlogy(k, mu / (r + mu))
        return -2 * ll.sum()

    return Objective(
        "negative_binomial_table", (), deviance, np.zeros(4), (df,), best=2122.61395654
    )


def voigt_doublet():
    rng = np.random.default_rng(109)
    nu = np.linspace(-6, 6, 400)

    def V(x, alpha, gamma):
        sigma = alpha / np.sqrt(2 * np.log(2))
        return (
            np.real(special.wofz((x + 1j * gamma) / sigma / np.sqrt(2)))
            / sigma
            / np.sqrt(2 * np.pi)
        )

    def model(p):
        return sum(amp * V(nu - centre, p[4], p[5]) for amp, centre in zip(p[0:4:2], p[1:4:2]))

    seen = model([2, -1, 1, 1.5, 0.6, 0.3]) + rng.normal(0, 0.01, 400)
    start = np.array([1.5, -0.8, 1.2, 1.3, 0.5, 0.4])
    return Objective(
        "voigt_doublet", (), lambda p: ((model(p) - seen) ** 2).sum(), start, best=0.0372183398824
    )


def smoothing_on_a_grid():
    rng = np.random.default_rng(110)
    noisy = np.sign(np.sin(np.linspace(0, 9, 60))) + rng.normal(0, 0.2, 60)
    D = scipy.sparse.diags([-1.0, 1.0], [0, 1], shape=(59, 60)).tocsr()

    def cost(u, f, D, lam):
        return 0.5 * np.linalg.norm(u - f) ** 2 + lam * np.sqrt((D * u) ** 2 + 1e-2).sum()

    return Objective(
        "smoothing_on_a_grid", (), cost, np.zeros(60), (noisy, D, 0.5), best=5.71046501407
    )


def sir_by_euler():
    rng = np.random.default_rng(111)

    @dataclass
    class Epidemic:
        beta: float
        gamma: float

        def rates(self, y):
            S, I = y  # noqa: E741
            return np.array([-self.beta * S * I, self.beta * S * I - self.gamma * I])

        def run(self, steps=400, dt=0.1):
            out = np.empty((steps + 1, 2))
            out[0] = 0.99, 0.01
            for n in range(steps):
                out[n + 1] = out[n] + dt * self.rates(out[n] + dt / 2 * self.rates(out[n]))
            return out[::10, 1]

    cases = Epidemic(0.6, 0.2).run() + rng.normal(0, 0.005, 41)

    def sse(logs):
        return np.square(Epidemic(*np.exp(logs)).run() - cases).sum()

    return Objective("sir_by_euler", (), sse, np.log([0.5, 0.25]), best=0.000955739791254)


def two_armed_bandit():
    rng = np.random.default_rng(112)
    trials, values = [], np.zeros(2)
    for _ in range(300):
        choice = int(rng.random() < special.expit(4 * (values[1] - values[0])))
        trials.append({"choice": choice, "reward": float(rng.random() < (0.35, 0.65)[choice])})
        values[choice] += 0.3 * (trials[-1]["reward"] - values[choice])

    def negloglik(params, trials):
        gain, loss = special.expit(params[:2])
        Q = np.zeros(2)
        nll = 0
        for trial in trials:
            c = trial["choice"]
            prob = np.exp(params[2] * Q) / np.sum(np.exp(params[2] * Q))
            nll -= np.log(prob[c] + 1e-12)
            delta = trial["reward"] - Q[c]
            if delta > 0:
                Q[c] += gain * delta
            else:
                Q[c] += loss * delta
        return nll

    return Objective(
        "two_armed_bandit", (), negloglik, np.array([0.0, 0.0, 2.0]), (trials,), best=147.49960409
    )


def tax_schedule():
    rng = np.random.default_rng(113)
    incomes = rng.uniform(5, 120, 200)

    def tax(income, low, high, threshold):
        if income <= 12:
            return 0
        elif income < threshold:
            return low * (income - 12)
        else:
            return low * (threshold - 12) + high * (income - threshold)

    paid = np.array([tax(v, 0.2, 0.4, 50) for v in incomes]) + rng.normal(0, 0.3, 200)

    def loss(p):
        predicted = np.array(list(map(lambda v: tax(v, *p), incomes)))  # noqa: C417
        return np.mean((predicted - paid) ** 2)

    return Objective("tax_schedule", (), loss, np.array([0.15, 0.35, 44.0]), best=0.105671713623)


def three_link_arm():
    def dh(theta, length):
        c, s = np.cos(theta), np.sin(theta)
        return np.array([[c, -s, length * c], [s, c, length * s], [0, 0, 1]])

    def miss(q, goal, lengths):
        T = functools.reduce(np.dot, [dh(a, b) for a, b in zip(q, lengths)])
        heading = np.arctan2(T[1, 0], T[0, 0])
        return np.sum((T[:2, -1] - goal) ** 2) + 0.1 * (heading - 0.4) ** 2 + 0.01 * q.dot(q)

    fun = functools.partial(miss, goal=np.array([1.4, 1.1]), lengths=(1.0, 0.8, 0.5))
    return Objective("three_link_arm", (), fun, np.array([0.3, 0.4, 0.1]), best=0.0363727802887)


def small_network():
    rng = np.random.default_rng(115)
    X = rng.normal(size=(150, 4))
    labels = np.argmax(X[:, :3] + rng.normal(0, 0.5, (150, 3)), axis=1)

    def unpack(v):
        return v[:20].reshape(4, 5), v[20:25], v[25:40].reshape(5, 3)

    def cost(v):
        W1, b1, W2 = unpack(v)
        scores = np.tanh(X.dot(W1) + b1).dot(W2)
        scores -= scores.max(axis=1, keepdims=True)
        probs = np.exp(scores)
        probs /= probs.sum(axis=1)[:, np.newaxis]
        return -np.log(probs[range(len(X)), labels]).mean() + 0.02 * (v**2).sum()

    return Objective("small_network", (), cost, rng.normal(0, 0.3, 40), best=0.60228354178)


def cox_regression():
    rng = np.random.default_rng(116)
    Z = rng.normal(size=(250, 3))
    time, event = rng.exponential(np.exp(-Z @ [0.8, -0.5, 0.0])), rng.random(250) < 0.7

    def partial_likelihood(beta):
        order = np.argsort(-time)
        risk = (Z @ beta)[order]
        return -float(np.sum((risk - np.log(np.cumsum(np.exp(risk))))[event[order]]))

    return Objective("cox_regression", (), partial_likelihood, np.zeros(3), best=745.294236753)


def brachistochrone():
    xs = np.linspace(0, 2, 22)

    def travel_time(inner):
        ys = np.concatenate(([0], inner, [-1]))
        if np.any(ys[1:] >= 0):
            return np.inf
        speed = np.sqrt(-2 * 9.81 * ys[1:])
        speed = np.insert(speed, 0, 0)
        return np.sum(2 * np.hypot(np.diff(xs), np.diff(ys)) / (speed[1:] + speed[:-1]))

    return Objective(
        "brachistochrone", (), travel_time, -np.sqrt(xs[1:-1] / 2), best=0.809218465136
    )


def markov_rates():
    counts = np.array([[80, 15, 5], [10, 70, 20], [4, 16, 80]])

    def nll(logs):
        a, b, c, d = np.exp(logs)
        Q = np.array([[-a, a, 0], [b, -b - c, c], [0, d, -d]])
        return -np.sum(counts * np.log(expm(Q)))

    return Objective("markov_rates", (), nll, np.full(4, -1.0), best=204.22641949)


def supernova_distances():
    rng = np.random.default_rng(119)
    redshifts = np.linspace(0.05, 1.2, 15)

    def modulus(z, h, omega):
        chi = integrate.quad(lambda u: 1 / math.sqrt(omega * (1 + u) ** 3 + 1 - omega), 0, z)[0]
        return 5 * np.log10((1 + z) * chi * 2998 / h) + 25

    seen = [modulus(z, 0.7, 0.3) + rng.normal(0, 0.05) for z in redshifts]

    def chi2(p):
        return (
            sum((modulus(z, *special.expit(p)) - mu) ** 2 for z, mu in zip(redshifts, seen))
            / 0.05**2
        )

    return Objective("supernova_distances", (), chi2, np.array([0.5, -0.5]), best=9.14309408463)


def equilibrium_prices():
    @functools.cache
    def demand(price):
        return 10 / (1 + price)

    def welfare_loss(p):
        price = optimize.brentq(lambda v: demand(v) - np.exp(p[0]) * v, 0, 100, xtol=1e-14)
        return (price - 2) ** 2 + (p[1] - price) ** 2 + 0.1 * p[0] ** 2

    return Objective(
        "equilibrium_prices", (), welfare_loss, np.zeros(2), traceable=False, best=0.0244264722918
    )


FACTORIES = [
    tobit, holt_winters, black_scholes_smile, lennard_jones, gaussian_mixture, local_level,
    tracking_filter, negative_binomial_table, voigt_doublet, smoothing_on_a_grid, sir_by_euler,
    two_armed_bandit, tax_schedule, three_link_arm, small_network, cox_regression, brachistochrone,
    markov_rates, supernova_distances, equilibrium_prices,
]  # fmt: skip
