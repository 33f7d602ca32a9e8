"""Large nonlinear programs with sparse constraints, as a NumPy user writes them.

Each factory takes a size, which is mostly a number of intervals. Those that name COPS follow the
descriptions in Dolan, Moré and Munson, "Benchmarking optimization software with COPS 3.0" (2004),
with the trapezoidal rule wherever that has collocation.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import Bounds

import talweg as tw
from talweg.native.kernel import Floats

INF = np.inf


@dataclass
class Program:
    fun: Callable[[Any], Any]
    x0: Floats
    lower: Any = -INF
    upper: Any = INF
    equalities: Callable[[Any], Any] | None = None
    inequalities: Callable[[Any], Any] | None = None

    def solve(self) -> tw.Result:
        kinds = {"eq": self.equalities, "ineq": self.inequalities}
        rows = [{"type": kind, "fun": fun} for kind, fun in kinds.items() if fun]
        return tw.minimize(
            self.fun, self.x0, bounds=Bounds(self.lower, self.upper), constraints=rows
        )


def defects(states: Any, rates: Any, step: Any) -> list[Any]:
    """Return the errors of the trapezoidal rule, for each state."""
    return [x[1:] - x[:-1] - (f[1:] + f[:-1]) * (step / 2) for x, f in zip(states, rates)]


def spread(values: list[float], n: int) -> Floats:
    return np.repeat(np.array(values, dtype=float), n + 1)


def rocket(n: int) -> Program:
    """COPS: Goddard's rocket."""

    def equalities(z: Any) -> Any:
        h, v, m, thrust = z[:-1].reshape(4, -1)
        drag = 310 * v**2 * np.exp(-500 * (h - 1))
        moves = defects((h, v, m), (v, (thrust - drag) / m - 1 / h**2, -2 * thrust), z[-1] / n)
        return np.concatenate([*moves, [h[0] - 1, v[0], m[0] - 1, m[-1] - 0.6]])

    t = np.linspace(0, 1, n + 1)
    x0 = np.r_[np.ones(n + 1), t * (1 - t), 1 - 0.4 * t, np.full(n + 1, 1.75), 1]
    lower, upper = np.r_[spread([1, 0, 0.6, 0], n), 0], np.r_[spread([INF, INF, 1, 3.5], n), INF]
    return Program(lambda z: -z[n], x0, lower, upper, equalities)


def chain(n: int) -> Program:
    """COPS: the hanging chain."""

    def energy(z: Any) -> Any:
        height, slope = z.reshape(2, -1)
        density = height * np.sqrt(1 + slope**2)
        return np.sum(density[1:] + density[:-1]) / (2 * n)

    def equalities(z: Any) -> Any:
        height, slope = z.reshape(2, -1)
        arc = np.sqrt(1 + slope**2)
        ends = [np.sum(arc[1:] + arc[:-1]) / (2 * n) - 4, height[0] - 1, height[-1] - 3]
        return np.concatenate([*defects([height], [slope], 1 / n), ends])

    t = np.linspace(0, 1, n + 1)
    return Program(energy, np.r_[8 * t * (t / 2 - 0.25) + 1, 8 * (t - 0.25)], equalities=equalities)


def steering(n: int) -> Program:
    """COPS: particle steering."""

    def equalities(z: Any) -> Any:
        x, y, vx, vy, angle = z[:-1].reshape(5, -1)
        rates = vx, vy, 100 * np.cos(angle), 100 * np.sin(angle)
        ends = [x[0], y[0], vx[0], vy[0], y[-1] - 5, vx[-1] - 45, vy[-1]]
        return np.concatenate([*defects((x, y, vx, vy), rates, z[-1] / n), ends])

    t, top = np.linspace(0, 1, n + 1), np.r_[spread([INF] * 4 + [np.pi / 2], n), INF]
    x0 = np.r_[0 * t, 5 * t, 45 * t, 0 * t, 0 * t, 1]
    return Program(lambda z: z[-1], x0, np.r_[-top[:-1], 0], top, equalities)


def cart_pole(n: int) -> Program:
    """The swing-up of a pendulum on a cart, with the least effort."""

    def equalities(z: Any) -> Any:
        x, angle, v, spin, force = z.reshape(5, -1)
        s, c = np.sin(angle), np.cos(angle)
        push = (0.15 * s * spin**2 + force + 2.943 * c * s) / (1 + 0.3 * s**2)
        turn = -(0.15 * c * s * spin**2 + force * c + 12.753 * s) / (0.5 + 0.15 * s**2)
        ends = [x[0], angle[0], v[0], spin[0], x[-1] - 1, angle[-1] - np.pi, v[-1], spin[-1]]
        return np.concatenate([*defects((x, angle, v, spin), (v, spin, push, turn), 2 / n), ends])

    t, top = np.linspace(0, 1, n + 1), spread([2, INF, INF, INF, 20], n)
    x0 = np.r_[t, np.pi * t, np.zeros(3 * (n + 1))]
    return Program(lambda z: np.sum(z[-n - 1 :] ** 2) * 2 / n, x0, -top, top, equalities)


def robot_arm(n: int) -> Program:
    """COPS: the quickest move of a robot arm, with bang-bang controls."""

    def equalities(z: Any) -> Any:
        rho, theta, phi, *speeds, u, v, w = z[:-1].reshape(9, -1)
        inertia = ((5 - rho) ** 3 + rho**3) / 3
        rates = (*speeds, u / 5, v / (inertia * np.sin(phi) ** 2), w / inertia)
        ends = [rho[0] - 4.5, rho[-1] - 4.5, theta[0], theta[-1] - 2 * np.pi / 3]
        ends += [phi[0] - np.pi / 4, phi[-1] - np.pi / 4, *(s[k] for s in speeds for k in (0, -1))]
        return np.concatenate([*defects((rho, theta, phi, *speeds), rates, z[-1] / n), ends])

    t = np.linspace(0, 1, n + 1)
    x0 = np.r_[4.5 + 0 * t, 2 * np.pi / 3 * t**2, np.pi / 4 + 0 * t, 0 * t, 4 * np.pi / 3 * t]
    lower = np.r_[spread([0, -np.pi, 0, *[-INF] * 3, -1, -1, -1], n), 0]
    upper = np.r_[spread([5, np.pi, np.pi, *[INF] * 3, 1, 1, 1], n), INF]
    return Program(lambda z: z[-1], np.r_[x0, np.zeros(4 * n + 4), 1], lower, upper, equalities)


def glider(n: int) -> Program:
    """COPS: the range of a hang glider in a thermal."""

    def equalities(z: Any) -> Any:
        x, y, vx, vy, lift = z[:-1].reshape(5, -1)
        r = (x / 100 - 2.5) ** 2
        w = vy - 2.5 * (1 - r) * np.exp(-r)
        pressure, drag = np.sqrt(vx**2 + w**2) * (1.13 * 14 / 200), 0.034 + 0.069662 * lift**2
        rates = vx, vy, -pressure * (lift * w + drag * vx), pressure * (lift * vx - drag * w) - 9.81
        ends = [x[0], y[0] - 1000, y[-1] - 900, vx[0] - 13.23, vx[-1] - 13.23]
        ends += [vy[0] + 1.288, vy[-1] + 1.288]
        return np.concatenate([*defects((x, y, vx, vy), rates, z[-1] / n), ends])

    t = np.linspace(0, 1, n + 1)
    x0 = np.r_[13.23 * t, 1000 - 100 * t, spread([13.23, -1.288, 0.7], n), 1]
    lower, upper = spread([0, -INF, 0, -INF, 0], n), spread([INF] * 4 + [1.4], n)
    return Program(lambda z: -z[n], x0, np.r_[lower, 0], np.r_[upper, INF], equalities)


def catalyst(n: int) -> Program:
    """COPS: the mixing of two catalysts, with a singular arc."""

    def equalities(z: Any) -> Any:
        a, b, u = z.reshape(3, -1)
        rates = u * (10 * b - a), u * (a - 10 * b) - (1 - u) * b
        return np.concatenate([*defects((a, b), rates, 1 / n), [a[0] - 1, b[0]]])

    bounds = spread([-INF, -INF, 0], n), spread([INF, INF, 1], n)
    return Program(lambda z: z[n] + z[2 * n + 1] - 1, spread([1, 0, 0], n), *bounds, equalities)


def gas_oil(n: int) -> Program:
    """COPS: three rates of catalytic cracking, which are dense columns. The data are simulated."""
    t, seen = np.linspace(0, 1, n + 1), slice(None, None, n // 20)
    noise = np.random.default_rng(0).normal(0, 0.01, (2, 21))
    data = np.array([1 / (1 + 13 * t), 3.2 * t * np.exp(-5 * t)])[:, seen] + noise

    def equalities(z: Any) -> Any:
        (a, b), k = z[:-3].reshape(2, -1), z[-3:]
        rates = -(a**2) * (k[0] + k[2]), a**2 * k[0] - b * k[1]
        return np.concatenate([*defects((a, b), rates, 1 / n), [a[0] - 1, b[0]]])

    def misfit(z: Any) -> Any:
        return np.sum((z[:-3].reshape(2, -1)[:, seen] - data) ** 2)

    x0 = np.r_[np.interp(t, t[seen], data[0]), np.interp(t, t[seen], data[1]), 0, 0, 0]
    return Program(misfit, x0, np.r_[spread([-INF] * 2, n), 0, 0, 0], INF, equalities)


def cam(n: int) -> Program:
    """COPS: the shape of a cam, with inequalities for its convexity and its curvature."""
    angle = 2 * np.pi / (5 * (n + 1))

    def inequalities(z: Any) -> Any:
        r = np.concatenate([[1.0, 1.0], z, [2.0], z[-1:]])
        convex = r[:-2] * r[1:-1] + r[1:-1] * r[2:] - r[:-2] * r[2:] * (2 * np.cos(angle))
        rises = r[2:-1] - r[1:-2]
        return np.concatenate([convex, 1.5 * angle - rises, 1.5 * angle + rises])

    return Program(lambda z: -np.pi * np.sum(z) / n, np.full(n, 1.5), 1, 2, None, inequalities)


def electrons(n: int) -> Program:
    """COPS: n charges on a sphere, with a dense Hessian and many local minima."""
    i, j = np.triu_indices(n, 1)

    def energy(z: Any) -> Any:
        p = z.reshape(n, 3)
        return np.sum(1 / np.sqrt(np.sum((p[i] - p[j]) ** 2, axis=1)))

    start = np.random.default_rng(0).standard_normal((n, 3))
    start /= np.linalg.norm(start, axis=1, keepdims=True)
    return Program(energy, start.ravel(), equalities=lambda z: np.sum(z.reshape(n, 3) ** 2, 1) - 1)


def polygon(n: int) -> Program:
    """COPS: the largest polygon of diameter 1, with n² inequalities and many local minima."""
    i, j = np.triu_indices(n, 1)

    def area(z: Any) -> Any:
        r, angle = z.reshape(2, -1)
        return -np.sum(r[1:] * r[:-1] * np.sin(angle[1:] - angle[:-1])) / 2

    def inequalities(z: Any) -> Any:
        r, angle = z.reshape(2, -1)
        squares = r[i] ** 2 + r[j] ** 2 - 2 * r[i] * r[j] * np.cos(angle[i] - angle[j])
        return np.concatenate([1 - squares, angle[1:] - angle[:-1]])

    k = np.arange(1, n + 1)
    x0 = np.r_[4 * k * (n + 1 - k) / (n + 1) ** 2, np.pi * k / n]
    lower, upper = np.zeros(2 * n), np.repeat([1, np.pi], n)
    upper[n - 1], lower[-1] = 0, np.pi
    return Program(area, x0, lower, upper, None, inequalities)


def van_der_pol(n: int) -> Program:
    """The control of Van der Pol's oscillator under a nonlinear path constraint."""

    def equalities(z: Any) -> Any:
        x, y, u = z.reshape(3, -1)
        moves = defects((x, y), ((1 - y**2) * x - y + u, x), 10 / n)
        return np.concatenate([*moves, [x[0], y[0] - 1]])

    def inequalities(z: Any) -> Any:
        x, y, _ = z.reshape(3, -1)
        return x + 0.25 + 0.1 * y**2

    top = spread([INF, INF, 1], n)
    return Program(
        lambda z: np.sum(z**2) * 10 / n, 0 * top.clip(0, 1), -top, top, equalities, inequalities
    )


def beam(n: int) -> Program:
    """CUTEst's CLNLBEAM: a clamped beam that buckles between two walls."""

    def energy(z: Any) -> Any:
        angle, _, u = z.reshape(3, -1)
        density = u**2 + 350 * np.cos(angle)
        return np.sum(density[1:] + density[:-1]) / (2 * n)

    def equalities(z: Any) -> Any:
        angle, x, u = z.reshape(3, -1)
        moves = defects((x, angle), (np.sin(angle), u), 1 / n)
        return np.concatenate([*moves, [angle[0], angle[-1], x[0], x[-1]]])

    wave, top = 0.05 * np.cos(np.arange(n + 1) / n), spread([1, 0.05, INF], n)
    return Program(energy, np.r_[wave, wave, 0 * wave], -top, top, equalities)


def heated_plate(n: int) -> Program:
    """The distributed control of a semilinear elliptic equation on n × n points, which is no band."""
    s, h = np.linspace(0, 1, n + 2)[1:-1], 1 / (n + 1)
    wanted = 1 + 2 * (s * (s - 1) + (s * (s - 1))[:, None])

    def cost(z: Any) -> Any:
        y, u = z.reshape(2, n, n)
        return (np.sum((y - wanted) ** 2) + 1e-3 * np.sum(u**2)) * h * h / 2

    def equalities(z: Any) -> Any:
        y, u = z.reshape(2, n, n)
        edge = np.zeros((1, n))
        rows, columns = np.concatenate([edge, y, edge]), np.concatenate([edge.T, y, edge.T], 1)
        around = rows[2:] + rows[:-2] + columns[:, 2:] + columns[:, :-2]
        return (4 * y - around + (y**3 - y - u) * (h * h)).ravel()

    lower, upper = np.repeat([-INF, 1.5], n * n), np.repeat([0.185, 4.5], n * n)
    return Program(cost, np.repeat([0.0, 3.0], n * n), lower, upper, equalities)


def power_flow(n: int) -> Program:
    """An AC optimal power flow on a random network of n buses, with limits on its lines."""
    random, buses = np.random.default_rng(0), np.arange(n)
    a = np.r_[buses, buses[::3]]
    b = (a + np.r_[np.ones(n, int), random.integers(2, 9, len(buses[::3]))]) % n
    conductance, susceptance = random.uniform([[1], [8]], [[3], [15]], (2, len(a)))
    load, price = random.uniform(0.1, 0.5, n), random.uniform(10, 30, n)
    i, j, G, B = np.r_[a, b], np.r_[b, a], np.tile(conductance, 2), np.tile(susceptance, 2)

    def flows(z: Any) -> tuple[Any, Any]:
        v, angle = z.reshape(4, -1)[:2]
        product, s, c = v[i] * v[j], np.sin(angle[i] - angle[j]), np.cos(angle[i] - angle[j])
        return v[i] ** 2 * G - product * (c * G - s * B), v[i] ** 2 * B - product * (c * B + s * G)

    order = np.argsort(i, kind="stable")
    slots = np.full((n, np.bincount(i).max()), len(i))
    slots[i[order], np.arange(len(i)) - np.searchsorted(i[order], i[order])] = order

    def equalities(z: Any) -> Any:
        p, q = (np.sum(np.concatenate([flow, [0.0]])[slots], axis=1) for flow in flows(z))
        _, angle, active, reactive = z.reshape(4, -1)
        return np.concatenate([active - load - p, reactive - 0.3 * load - q, angle[:1]])

    def inequalities(z: Any) -> Any:
        p, q = flows(z)
        return 0.7**2 - p**2 - q**2

    def cost(z: Any) -> Any:
        active = z.reshape(4, -1)[2]
        return np.sum(active * price + 2 * active**2)

    size = 2.0 * (buses % 4 == 0)
    lower = np.r_[np.full(n, 0.94), np.full(n, -INF), 0 * size, -size]
    upper = np.r_[np.full(n, 1.06), np.full(n, INF), size, size]
    return Program(cost, np.r_[np.ones(n), np.zeros(3 * n)], lower, upper, equalities, inequalities)


def chained_rosenbrock(n: int) -> Program:
    """Problem 5.1 of Lukšan and Vlček (1999), with trigonometric and exponential equations."""

    def equalities(x: Any) -> Any:
        a, b, c = x[:-2], x[1:-1], x[2:]
        return 3 * b**3 + 2 * c - 8 + np.sin(b - c) * np.sin(b + c) + 4 * b - a * np.exp(a - b)

    def fun(x: Any) -> Any:
        return np.sum(100 * (x[:-1] ** 2 - x[1:]) ** 2 + (x[:-1] - 1) ** 2)

    return Program(fun, np.where(np.arange(n) % 2, 1.0, -1.2), equalities=equalities)


def brachistochrone(n: int) -> Program:
    """The quickest slide, above a slope that it touches along an arc."""

    def equalities(z: Any) -> Any:
        x, y, v, angle = z[:-1].reshape(4, -1)
        rates = v * np.sin(angle), v * np.cos(angle), 9.81 * np.cos(angle)
        return np.concatenate(
            [*defects((x, y, v), rates, z[-1] / n), [x[0], y[0], v[0], x[-1] - 1]]
        )

    def inequalities(z: Any) -> Any:
        x, y = z[:-1].reshape(4, -1)[:2]
        return 0.5 * x + 0.1 - y

    t = np.linspace(0, 1, n + 1)
    bounds = np.r_[spread([-INF] * 3 + [0], n), 0.01], np.r_[spread([INF] * 3 + [np.pi], n), INF]
    x0 = np.r_[t, t / 2, 3 * t, 1 + 0 * t, 1]
    return Program(lambda z: z[-1], x0, *bounds, equalities, inequalities)


Factory = Callable[[int], Program]
MESHES = (20, 200, 2000, 20_000)
TEXTBOOK: dict[Factory, tuple[int, ...]] = dict.fromkeys(
    (rocket, chain, steering, cart_pole), MESHES
)
"""The programs on which the method was developed."""
LATER: dict[Factory, tuple[int, ...]] = {
    **dict.fromkeys((robot_arm, catalyst, gas_oil, cam), (100, 400, 1600)),
    **dict.fromkeys((van_der_pol, beam, power_flow, brachistochrone), (100, 400, 1600)),
    glider: (100, 200, 400),  # Ipopt takes minutes to fail at 1,600.
    chained_rosenbrock: (100, 1000, 10_000),
    electrons: (25, 50, 100),
    polygon: (25, 50, 100),
    heated_plate: (10, 30, 90),
}
"""Those that were written after it."""
