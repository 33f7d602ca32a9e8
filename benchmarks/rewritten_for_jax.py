"""Six of `slow_models`, as their authors would rewrite them for JAX.

Each factory takes the model's `Work`, whose closure holds the data, and returns a solve that is
compiled at its first call. The ODE fits yield one for each setting that is worth trying.
"""

import inspect

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import optimistix
from scipy import optimize

jax.config.update("jax_enable_x64", True)


def _data(work):
    return inspect.getclosurevars(work.fun).nonlocals


def _fits(work, residuals, solvers=(diffrax.Tsit5, diffrax.Dopri8), atol=1e-8):
    """`residuals(p, solve)` calls `solve(rates, y0, times, args)`, for times from 0 on."""

    def fit_with(solver):
        def solve(rates, y0, times, args):
            return diffrax.diffeqsolve(
                diffrax.ODETerm(rates),
                solver(),
                0.0,
                float(times[-1]),
                None,
                jnp.asarray(y0, float),
                args,
                saveat=diffrax.SaveAt(ts=jnp.asarray(times, float)),
                stepsize_controller=diffrax.PIDController(rtol=1e-7, atol=atol),
                adjoint=diffrax.ForwardMode(),
                throw=False,
            ).ys

        method = optimistix.LevenbergMarquardt(rtol=1e-6, atol=1e-9)

        @jax.jit
        def fit(p):
            sol = optimistix.least_squares(lambda q, _: residuals(q, solve), method, p, throw=False)
            return sol.value

        return lambda: np.asarray(fit(jnp.asarray(work.x0, float)))

    return {solver.__name__: fit_with(solver) for solver in solvers}


def pinene(work):
    data = _data(work)["data"]

    def rates(t, y, k):
        loss = (k[2] + k[3]) * y[2] - k[4] * y[4]
        first = [-(k[0] + k[1]) * y[0], k[0] * y[0]]
        return jnp.stack([*first, k[1] * y[0] - loss, k[2] * y[2], loss - k[2] * y[2]])

    y0 = [100, 0, 0, 0, 0]
    return _fits(work, lambda k, solve: solve(rates, y0, data[:, 0], k) - data[:, 1:])


def gas_oil(work):
    data = _data(work)["data"]

    def rates(t, y, k):
        return jnp.stack([-(k[0] + k[2]) * y[0] ** 2, k[0] * y[0] ** 2 - k[1] * y[1]])

    return _fits(work, lambda k, solve: solve(rates, [1, 0], data[:, 0], k) - data[:, 1:])


def lynx_and_hare(work):
    data = _data(work)
    pelts = np.column_stack([data["hare"], data["lynx"]])

    def rates(t, z, p):
        return jnp.stack([(p[0] - p[1] * z[1]) * z[0], (p[3] * z[0] - p[2]) * z[1]])

    return _fits(work, lambda p, solve: jnp.log(solve(rates, p[4:], data["years"], p) / pelts))


def robertson(work):
    seen, times = _data(work)["seen"], np.geomspace(1e-3, 1e5, 30)

    def rates(t, y, k):
        made, used = k[0] * y[0] - k[2] * y[1] * y[2], k[1] * y[1] ** 2
        return jnp.stack([-made, made - used, used])

    def residuals(log_k, solve):
        return solve(rates, [1, 0, 0], times, 10**log_k) * np.array([1, 1e4, 1]) - seen.T

    return _fits(work, residuals, (diffrax.Kvaerno5,), atol=1e-12)


def _with_scipy(work, objective):
    both = jax.jit(jax.value_and_grad(objective))

    def fun(p):
        value, gradient = both(p)
        return float(value), np.asarray(gradient)

    def solve():
        settings = {"method": "L-BFGS-B", "options": {"ftol": 1e-14, "gtol": 1e-8}}
        return optimize.minimize(fun, work.x0, jac=True, bounds=work.bounds, **settings).x

    return {"lax.scan": solve}


def garch(work):
    squares = _data(work)["returns"] ** 2
    first = np.var(_data(work)["returns"])

    def objective(p):
        def turn(variance, square):
            return p[0] + p[1] * square + p[2] * variance, variance

        variances = jax.lax.scan(turn, first, squares)[1]
        return 0.5 * jnp.mean(jnp.log(variances) + squares / variances)

    return _with_scipy(work, objective)


def kalman(work):
    y, F = _data(work)["y"], _data(work)["F"]

    def objective(p):
        Q, R = jnp.diag(jnp.exp(p[:2])), jnp.exp(p[2])

        def turn(state, row):
            (x, P), (seen, is_there) = state, row
            x, P = F @ x, F @ P @ F.T + Q
            S, miss = P[0, 0] + R, seen - x[0]
            K = is_there * P[:, 0] / S
            return (x + K * miss, P - jnp.outer(K, P[0])), is_there * (jnp.log(S) + miss**2 / S)

        rows = np.nan_to_num(y), np.isfinite(y) * 1.0
        return 0.5 * jnp.mean(jax.lax.scan(turn, (jnp.zeros(2), 100 * jnp.eye(2)), rows)[1])

    return _with_scipy(work, objective)


ODE_FITS, FILTERS = [pinene, gas_oil, lynx_and_hare, robertson], [garch, kalman]
