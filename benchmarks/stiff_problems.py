"""ROBER, HIRES, OREGO and VDPOL, of the University of Bari's Test Set for IVP Solvers.

Each is given as Python and, for pydiffsol, in DiffSL.
"""

from collections.abc import Callable
from typing import NamedTuple

from scipy.integrate import solve_ivp


class StiffProblem(NamedTuple):
    rates: Callable
    y0: list[float]
    end: float
    floor: float
    """The size below which a state's error counts as absolute."""

    def final_state(self, rtol, method="Radau"):
        options = {"t_eval": [self.end], "rtol": rtol, "atol": rtol * self.floor}
        return solve_ivp(self.rates, (0, self.end), self.y0, method, **options).y[:, 0]

    def diffsl(self) -> str:
        names = [_Text(f"y{i}") for i in range(len(self.y0))]
        states = ", ".join(f"{name.text} = {first}" for name, first in zip(names, self.y0))
        return f"u_i {{ {states} }}\nF_i {{ {', '.join(f.text for f in self.rates(0, names))} }}"


class _Text:
    """Arithmetic that spells itself out."""

    def __init__(self, text):
        self.text = text


def _spelling(sign, is_reflected):
    def operator(self, other):
        parts = [self.text, other.text if isinstance(other, _Text) else f"({other:.12f})"]
        return _Text(f"({f' {sign} '.join(parts[::-1] if is_reflected else parts)})")

    return operator


for _name, _sign in {"add": "+", "sub": "-", "mul": "*", "truediv": "/"}.items():
    setattr(_Text, f"__{_name}__", _spelling(_sign, False))
    setattr(_Text, f"__r{_name}__", _spelling(_sign, True))


def rober(t, y):
    made, used = 0.04 * y[0] - 1e4 * y[1] * y[2], 3e7 * y[1] * y[1]
    return [0 - made, made - used, used]


def hires(t, y):
    bound = 280 * y[5] * y[7]
    return [
        0.43 * y[1] + 8.32 * y[2] + 0.0007 - 1.71 * y[0],
        1.71 * y[0] - 8.75 * y[1],
        0.43 * y[3] + 0.035 * y[4] - 10.03 * y[2],
        8.32 * y[1] + 1.71 * y[2] - 1.12 * y[3],
        0.43 * y[5] + 0.43 * y[6] - 1.745 * y[4],
        0.69 * y[3] + 1.71 * y[4] - 0.43 * y[5] + 0.69 * y[6] - bound,
        bound - 1.81 * y[6],
        1.81 * y[6] - bound,
    ]


def orego(t, y):
    return [
        77.27 * (y[1] + y[0] * (1 - 8.375e-6 * y[0] - y[1])),
        (y[2] - (1 + y[0]) * y[1]) / 77.27,
        0.161 * (y[0] - y[2]),
    ]


def vdpol(t, y):
    return [y[1], 1000 * (1 - y[0] * y[0]) * y[1] - y[0]]


PROBLEMS = {
    "ROBER": StiffProblem(rober, [1.0, 0.0, 0.0], 1e11, 1e-14),
    "HIRES": StiffProblem(hires, [1.0, 0, 0, 0, 0, 0, 0, 0.0057], 321.8122, 1e-4),
    "OREGO": StiffProblem(orego, [1.0, 2.0, 3.0], 360.0, 1.0),
    "VDPOL": StiffProblem(vdpol, [2.0, 0.0], 2000.0, 1e-3),
}
