"""More models like those of `slow_models`. They were written after the feature, and faults
that they showed were then mended.

Each factory returns a `Work`. One whose solver has a tolerance takes `tight=True`, which sets it
to 1e-12 and leaves the data the same. `ANSWERS` holds the minima of the tight models, found by
SciPy alone. `python -m benchmarks.more_slow_models` finds and stores them again.
"""

import inspect
import json
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import optimize, stats
from scipy.integrate import odeint, quad, solve_ivp
from scipy.interpolate import interp1d
from scipy.optimize import fsolve
from scipy.special import gammaln

from benchmarks.slow_models import POSITIVE, Work, noise

TIGHT = {"rtol": 1e-12, "atol": 1e-14}


def fit_of(simulate, truth, x0, scatter, tight, bounds=POSITIVE):
    clean = simulate(np.array(truth, dtype=float), TIGHT)
    data = clean + noise(scatter, clean.shape)
    tolerances = TIGHT if tight else {}
    return Work(lambda p: (simulate(p, tolerances) - data).ravel(), x0, bounds=bounds)


def arrhenius_batches(tight=False):
    """A -> B -> C at three temperatures, with a dict of parameters."""
    t = np.linspace(0, 60, 16)

    def rates(t, c, k):
        return [-k["first"] * c[0] ** 2, k["first"] * c[0] ** 2 - k["second"] * c[1]]

    def simulate(p, tolerances):
        runs = []
        for kelvin in (320, 335, 350):
            x = (1 / kelvin - 1 / 335) / 8.314
            k = {"first": p[0] * np.exp(-p[1] * x), "second": p[2] * np.exp(-p[3] * x)}
            runs.append(solve_ivp(rates, (0, 60), [2, 0], t_eval=t, args=(k,), **tolerances).y)
        return np.concatenate(runs)

    return fit_of(simulate, [0.08, 55e3, 0.03, 70e3], [0.05, 4e4, 0.05, 4e4], 0.01, tight)


def infusion_table(tight=False):
    """Two compartments, with infusions from a pandas table and residuals in logarithms."""
    doses = pd.DataFrame({"start": [0, 12, 24.0], "hours": [1, 1, 2.0], "mg": [500, 250, 400.0]})
    rows = list(doses.itertuples(index=False))
    t = np.array([0, 0.5, 1.25, 2, 3, 5, 8, 11.5, 13.5, 16, 23.5, 26.5, 28, 32, 40, 48])

    def amounts(a, t, cl, v1, q, v2):
        rate = sum(d.mg / d.hours for d in rows if d.start <= t < d.start + d.hours)
        exchange = q * (a[0] / v1 - a[1] / v2)
        return [rate - cl * a[0] / v1 - exchange, exchange]

    def simulate(p, tolerances):
        a = odeint(amounts, [0, 0], t, args=tuple(p), hmax=0.5, mxstep=10000, **tolerances)
        return np.log(a[1:, 0] / p[1])

    return fit_of(simulate, [4, 20, 6, 45], [3, 15, 3, 30], 0.05, tight)


def lockdown_likelihood(tight=False):
    """SEIR with a fitted day of intervention, and a Poisson likelihood of daily cases."""
    days, people = np.arange(91), 5e6

    def seir(y, t, before, after, day):
        s, e, i, _ = y
        infections = (before if t < day else after) * s * i / people
        return -infections, infections - e / 4, e / 4 - i / 6, e / 4

    def incidence(p, tolerances):
        path = odeint(seir, [people - 70, 40, 30, 0], days, args=tuple(p), **tolerances)
        return np.diff(path[:, 3])

    cases = np.random.default_rng(0).poisson(incidence([0.55, 0.12, 30.4], TIGHT))

    def negative_log_likelihood(p):
        mean = incidence(p, TIGHT if tight else {})
        return np.sum(mean - cases * np.log(mean) + gammaln(cases + 1))

    bounds = optimize.Bounds([0.1, 0.01, 10], [1, 0.5, 60])
    return Work(negative_log_likelihood, [0.5, 0.15, 28], False, bounds)


def heater_with_dead_time(tight=False):
    """A first-order plant with dead time, driven by a measured input that saturates."""
    t = np.linspace(0, 300, 61)
    measured = 50 + 45 * np.sin(t / 25) + noise(5, 61)
    command = interp1d(t, measured, bounds_error=False, fill_value=50.0)

    def simulate(p, tolerances):
        gain, tau, delay = p

        def plant(y, now):
            return (gain * np.clip(command(now - delay), 20, 80) - (y - 21)) / tau

        return odeint(plant, 21, t, mxstep=10000, **tolerances)[:, 0]

    return fit_of(simulate, [0.6, 45, 12], [1, 30, 8], 0.2, tight)


def bouncing_ball(tight=False):
    """Restitution, drag and height from the times of six bounces."""

    def floor(t, y):
        return y[0]

    floor.terminal, floor.direction = True, -1

    def simulate(p, tolerances):
        def fall(t, y):
            return [y[1], -9.81 - p[1] * y[1] * abs(y[1])]

        now, state, times = 0, [p[2], 0], []
        for _ in range(6):
            flight = solve_ivp(fall, (now, now + 10), state, events=floor, **tolerances)
            now = flight.t_events[0][0]
            state = [0, -p[0] * flight.y_events[0][0][1]]
            times.append(now)
        return np.array(times)

    return fit_of(simulate, [0.85, 0.1, 2], [0.7, 0.05, 1.5], 0.002, tight)


def stiff_enzyme(tight=False):
    """Mass action with fast binding, at two concentrations of substrate."""
    t = np.linspace(0, 600, 21)

    def mechanism(t, y, off, cat, decay):
        enzyme, substrate, bound, _ = y
        binding = 100 * enzyme * substrate - off * bound
        return [
            cat * bound - binding - decay * enzyme,
            -binding,
            binding - cat * bound,
            cat * bound,
        ]

    def simulate(p, tolerances):
        return np.array(
            [
                solve_ivp(
                    mechanism, (0, 600), [0.01, s, 0, 0], "BDF", t, args=tuple(p), **tolerances
                ).y[3]
                for s in (5, 40)
            ]
        )

    return fit_of(simulate, [800, 12, 0.004], [300, 5, 0.001], 0.05, tight)


def tracer_column(tight=False):
    """Advection, dispersion and decay of a pulse, by the method of lines on 100 cells."""
    n, t = 100, np.linspace(0, 12, 40)

    def transport(t, c, speed, dispersion, decay):
        padded = np.concatenate([[1.0 if t < 2 else 0.0], c, c[-1:]])
        return dispersion * n**2 * np.diff(padded, 2) - speed * n * np.diff(padded)[:-1] - decay * c

    def simulate(p, tolerances):
        sol = solve_ivp(transport, (0, 12), np.zeros(n), "LSODA", t, args=tuple(p), **tolerances)
        return sol.y[[49, -1]]

    return fit_of(simulate, [0.2, 0.005, 0.08], [0.15, 0.01, 0.03], 0.005, tight)


def fermenter(tight=False):
    """Monod growth in a class, with dense output and a fitted inoculum."""
    t = np.linspace(0, 16, 25)

    @dataclass
    class Culture:
        mu_max: float
        ks: float
        biomass_yield: float

        def balance(self, t, y):
            biomass, sugar = y[0], max(y[1], 0)
            growth = self.mu_max * sugar / (self.ks + sugar) * biomass
            return np.array([growth, -growth / self.biomass_yield])

    def simulate(p, tolerances):
        culture = Culture(*p[:3])
        sol = solve_ivp(culture.balance, (0, 16), [p[3], 20], dense_output=True, **tolerances)
        return sol.sol(t)

    return fit_of(simulate, [0.45, 2.5, 0.5, 0.15], [0.3, 1, 0.4, 0.2], 0.1, tight)


def competitive_binding(tight=False):
    """Two receptors titrated by one ligand: `fsolve` at each point, started from the last."""
    ligand = np.geomspace(0.01, 100, 120)

    def signal(p, tolerances):
        k1, k2 = 10 ** p[:2]

        def balances(free, total):
            l, a, b = free  # noqa: E741 - the free ligand
            return [l + l * a / k1 + l * b / k2 - total, a * (1 + l / k1) - 1, b * (1 + l / k2) - 2]

        guess, found = [0.01, 1, 2], []
        for total in ligand:
            guess = fsolve(balances, guess, args=(total,), **tolerances)
            found.append(1 - guess[1] + p[2] * (2 - guess[2]))
        return np.array(found)

    seen = np.round(signal(np.array([-0.3, 1, 0.2]), {}), 4) + noise(0.003, 120)
    tolerances = {"xtol": 1e-12} if tight else {}
    return Work(lambda p: signal(p, tolerances) - seen, [0, 0.7, 0.3])


def radial_velocity():
    """A planet's orbit: Kepler's equation by Newton's method in a `while` loop."""
    days = np.sort(np.random.default_rng(1).uniform(0, 60, 500))

    def anomaly(mean, e):
        E, step = mean, 1.0
        while abs(step) > 1e-12:
            step = (E - e * math.sin(E) - mean) / (1 - e * math.cos(E))
            E -= step
        y, x = math.sqrt(1 + e) * math.sin(E / 2), math.sqrt(1 - e) * math.cos(E / 2)
        return 2 * math.atan2(y, x)

    def velocity(p):
        amplitude, period, e, omega, start = p
        nu = np.array([anomaly(2 * np.pi * (t - start) / period, e) for t in days])
        return amplitude * (np.cos(nu + omega) + e * np.cos(omega))

    seen = np.round(velocity([55, 11.2, 0.4, 1, 3]), 2) + noise(3, 500)
    bounds = optimize.Bounds([0, 5, 0, -np.pi, 0], [200, 20, 0.9, np.pi, 11])
    return Work(lambda p: velocity(p) - seen, [40, 11, 0.2, 0.5, 2.5], bounds=bounds)


def supernovae(tight=False):
    """Distance moduli in a flat universe with dark energy: 1,000 calls of `quad`."""
    redshifts = np.sort(np.random.default_rng(1).uniform(0.02, 1.8, 1000))

    def inverse_rate(z, matter, w):
        return 1 / np.sqrt(matter * (1 + z) ** 3 + (1 - matter) * (1 + z) ** (3 * (1 + w)))

    def moduli(p, tolerances):
        hubble, matter, w = p
        distances = np.array(
            [quad(inverse_rate, 0, z, args=(matter, w), **tolerances)[0] for z in redshifts]
        )
        return 5 * np.log10((1 + redshifts) * 299792.458 / hubble * distances) + 25

    seen = np.round(moduli([70, 0.3, -1], {}), 3) + noise(0.1, 1000)
    tolerances = {"epsabs": 0, "epsrel": 1e-12} if tight else {}
    bounds = optimize.Bounds([40, 0, -3], [100, 1, 0])
    return Work(lambda p: (moduli(p, tolerances) - seen) / 0.1, [65, 0.4, -0.8], bounds=bounds)


def holt_winters():
    """Additive smoothing of a year of hourly loads, with the seasons in a list."""
    hours = np.arange(8760)
    rng = np.random.default_rng(0)
    level, trend, load = 100.0, 0.0, np.empty(8760)
    seasons = 10 * np.sin(2 * np.pi * hours[:24] / 24)
    for t, error in enumerate(rng.normal(0, 1, 8760)):
        load[t] = level + trend + seasons[t % 24] + error
        level, trend = level + trend + 0.3 * error, trend + 0.01 * error
        seasons[t % 24] += 0.1 * error

    def mean_squared_error(p):
        alpha, beta, gamma = p
        level, trend = load[:24].mean(), 0.0
        season, total = list(load[:24] - level), 0.0
        for t, value in enumerate(load):
            total += (value - (level + trend + season[t % 24])) ** 2
            last, level = level, alpha * (value - season[t % 24]) + (1 - alpha) * (level + trend)
            trend = beta * (level - last) + (1 - beta) * trend
            season[t % 24] = gamma * (value - level) + (1 - gamma) * season[t % 24]
        return total / len(load)

    return Work(mean_squared_error, [0.5, 0.1, 0.1], False, optimize.Bounds(0, 1))


def q_learning():
    """A two-armed bandit, with separate rates for good and bad news, from the rows of a table."""
    rng, rows = np.random.default_rng(0), []
    for block in range(100):
        q = [0.5, 0.5]
        for _ in range(200):
            choice = int(rng.random() < 1 / (1 + math.exp(-4 * (q[1] - q[0]))))
            reward = int(rng.random() < (0.7 if choice == block % 2 else 0.3))
            q[choice] += (0.35 if reward > q[choice] else 0.15) * (reward - q[choice])
            rows.append((block, choice, reward))
    trials = pd.DataFrame(rows, columns=["block", "choice", "reward"])

    def minus_log_likelihood(p):
        gain, loss, beta = p
        total, block = 0.0, -1
        for row in trials.itertuples():
            if row.block != block:
                q, block = np.full(2, 0.5), row.block
            right = 1 / (1 + np.exp(-beta * (q[1] - q[0])))
            total -= np.log(right if row.choice == 1 else 1 - right)
            surprise = row.reward - q[row.choice]
            q[row.choice] += (gain if surprise > 0 else loss) * surprise
        return total / len(trials)

    return Work(minus_log_likelihood, [0.3, 0.3, 2], False, optimize.Bounds(0, [1, 1, 20]))


def regime_switching():
    """Calm and wild markets: the scaled forward algorithm of a hidden Markov model."""
    rng, state, returns = np.random.default_rng(0), 0, np.empty(4000)
    for t in range(len(returns)):
        state = state if rng.random() < (0.98, 0.95)[state] else 1 - state
        returns[t] = rng.normal((0.1, -0.2)[state], (0.7, 2)[state])

    def minus_log_likelihood(p):
        stay = 1 / (1 + np.exp(-p[:2]))
        transition = np.array([[stay[0], 1 - stay[0]], [1 - stay[1], stay[1]]])
        densities = stats.norm.pdf(returns[:, None], p[2:4], np.exp(p[4:]))
        belief, total = np.array([0.5, 0.5]), 0.0
        for t in range(len(returns)):
            belief = belief @ transition * densities[t]
            scale = belief.sum()
            total += np.log(scale)
            belief /= scale
        return -total / len(returns)

    return Work(minus_log_likelihood, [2, 2, 0, 0, -0.5, 0.5], False)


FACTORIES = [
    arrhenius_batches,
    infusion_table,
    lockdown_likelihood,
    heater_with_dead_time,
    bouncing_ball,
    stiff_enzyme,
    tracer_column,
    fermenter,
    competitive_binding,
    radial_velocity,
    supernovae,
    holt_winters,
    q_learning,
    regime_switching,
]
STORE = Path(__file__).with_suffix(".json")
ANSWERS = {name: found["x"] for name, found in json.loads(STORE.read_text()).items()}

STEP = 1e-5
"""The relative step of central differences, which turns the solvers' noise of 1e-12 into 1e-7."""


def newton_step(fun, x):
    """Newton's step towards a stationary point, by central differences."""

    def derivative(f, at, step):
        return np.array([(f(at + e) - f(at - e)) / (2 * e.sum()) for e in np.diag(step * at)])

    # The Hessian only sets the rate of convergence, so it takes a longer step, for less noise.
    hessian = derivative(lambda at: derivative(fun, at, 10 * STEP), x, 10 * STEP)
    return -np.linalg.solve(hessian, derivative(fun, x, STEP))


def find_answer(factory):
    """The minimum of the tight model, from where SciPy ends on the model as it is given."""
    work = factory(tight=True) if "tight" in inspect.signature(factory).parameters else factory()
    x = factory().solve(optimize).x
    if work.is_residuals:
        options = {"xtol": 1e-14, "ftol": 1e-14, "gtol": 1e-14, "x_scale": "jac", "diff_step": STEP}
        bounds = work.bounds or (-np.inf, np.inf)
        found = optimize.least_squares(work.fun, x, "3-point", bounds, **options)
        return {"value": 2 * found.cost, "x": found.x.tolist()}
    for _ in range(20):
        step = newton_step(work.fun, x)
        x = x + step
        if np.all(np.abs(step) <= 1e-6 * np.abs(x)):
            return {"value": float(work.fun(x)), "x": x.tolist()}
    raise RuntimeError(f"Newton's method has not converged on {factory.__name__}.")


if __name__ == "__main__":
    lines = [f' "{f.__name__}": {json.dumps(find_answer(f))}' for f in FACTORIES]
    STORE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
