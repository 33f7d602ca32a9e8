"""The BFGS quasi-Newton method."""

from dataclasses import dataclass
from typing import NamedTuple

from talweg.methods.driver import drive
from talweg.methods.method import Method
from talweg.methods.search import Search, Stop, matrix, open_search, vector
from talweg.methods.wolfe import wolfe_search
from talweg.native.kernel import Floats, helper, kernel
from talweg.native.vectors import EPS, dot, matvec, norm


class State(NamedTuple):
    H: Floats  # the estimate of the inverse Hessian
    d: Floats
    s: Floats
    y: Floats
    c1: float
    c2: float


@helper
def start(state: State, search: Search) -> None:
    for i in range(len(search.x)):
        state.H[i, i] = 1.0


@helper
def step(state: State, search: Search) -> Stop:
    H, d, s, y, c1, c2 = state
    x, g, progress = search.x, search.g, search.progress
    matvec(H, g, d)
    for i in range(len(x)):
        d[i] = -d[i]
    if progress.nit > 0 and (-dot(g, d) <= EPS * abs(progress.value) or norm(d) <= EPS * norm(x)):
        return Stop.ROUNDING
    first = 1.0 if progress.nit > 0 else 1 / norm(d)
    stop, f = wolfe_search(search, d, first, c1, c2, s, y)
    if stop == Stop.NOT_YET:
        for i in range(len(x)):
            x[i], s[i] = s[i], s[i] - x[i]
            g[i], y[i] = y[i], y[i] - g[i]
        progress.value, progress.step_length = f, norm(s)
        update_inverse_hessian(H, s, y, d)
    return stop


@helper
def update_inverse_hessian(H: Floats, s: Floats, y: Floats, Hy: Floats) -> None:
    """Correct H in place so that H @ y == s, unless it would not stay positive definite."""
    sy = dot(s, y)
    if sy > 0:
        matvec(H, y, Hy)
        stretch = 1 + dot(y, Hy) / sy
        for i in range(len(s)):
            for j in range(len(s)):
                H[i, j] += (stretch * (s[i] * s[j]) - (s[i] * Hy[j] + Hy[i] * s[j])) / sy


@kernel
def run(objective: int, progress: int, memory: Floats, n: int, options: Floats) -> int:
    search = open_search(objective, progress, memory, n)
    H, d, s, y = matrix(search, n, n), vector(search, n), vector(search, n), vector(search, n)
    return drive(start, step, State(H, d, s, y, options[0], options[1]), search)


@dataclass(frozen=True)
class BFGS(Method):
    """Quasi-Newton steps from a dense estimate of the inverse Hessian."""

    c1: float = 1e-4
    c2: float = 0.9

    name = "bfgs"
    run = staticmethod(run)

    def inverse_hessian(self, state: Floats, n: int) -> Floats:
        return state[: n * n].reshape(n, n).copy()
