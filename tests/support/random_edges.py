"""Random expressions at the edges of domains. `python -m tests.support.random_edges 600` fuzzes.

The points make arguments exactly 0, 1 or -1, where a root, a logarithm or a quotient is singular.
Values are compared with NumPy's, and derivatives with one-sided differences in mpmath.
"""

import re
from itertools import product

import mpmath
import numpy as np
import scipy.special as sp

from tests.support.edges import INF, NAN, quietly, wrong_derivatives, wrong_values
from tests.support.fuzzing import define, fuzz

FUNCTIONS = {
    "sqrt": (np.sqrt, mpmath.sqrt),
    "log": (np.log, mpmath.log),
    "log1p": (np.log1p, mpmath.log1p),
    "exp": (np.exp, mpmath.exp),
    "sin": (np.sin, mpmath.sin),
    "cos": (np.cos, mpmath.cos),
    "arcsin": (np.arcsin, mpmath.asin),
    "arccos": (np.arccos, mpmath.acos),
    "arctan": (np.arctan, mpmath.atan),
    "arccosh": (np.arccosh, mpmath.acosh),
    "hypot": (np.hypot, mpmath.hypot),
    "maximum": (np.maximum, max),
    "xlogy": (sp.xlogy, lambda x, y: x * mpmath.log(y) if x else x),
    "where": (np.where, lambda condition, a, b: a if condition else b),
}
FORMS = """
sqrt(A); sqrt(A); log(A); log1p(A); exp(A); sin(A); cos(A); arcsin(A); arccos(A); arctan(A); abs(A)
arccosh(1 + A); hypot(A, B); maximum(A, B); xlogy(A, B); A + B; A - B; A * B; A * B; A / B; 1 - A
A / (1 + B); A ** 2; A ** 2; A ** 3; A ** 1.5; A ** 2.5; A ** (2 + B); where(x > 0, A, B)
"""
SCAN = (
    "s = x\n    for k in range(12):\n        s = s + (A - s) / TURNS if s < 9 else s\n    return s"
)
BODIES = [
    "return A",
    "return A",
    "return A + B",
    "s = 0.0\n    for k in range(TURNS):\n        s = s + A / TURNS\n    return s",
    SCAN,
]
START = [0.4, 0.7]
EDGES = [*product([0.0, 1.0, -1.0], [0.3]), *product([0.3], [0.0, 1.0, -1.0]), (0.5, 0.5)]
CORNERS = list(product([0.0, 1.0, -1.0], repeat=2))
"""Where edges meet, derivatives depend on the direction, so that only values are checked."""
EXTREMES = [*product([-0.0, INF, -INF, NAN], [0.0, 0.5]), *product([0.0, 0.5], [INF, NAN])]
TURNS = 8


def _expression(rng, names, depth):
    if not depth or rng.random() < 0.2:
        return rng.choice(names)
    form = rng.choice(re.split("; |\n", FORMS.strip()))
    return "(" + re.sub(r"\b[AB]\b", lambda _: _expression(rng, names, depth - 1), form) + ")"


def check_edges(seed):
    """Check one expression, which may lie in a loop."""
    rng = np.random.default_rng(seed)
    depth, form = rng.integers(2, 4), rng.choice(BODIES)
    names = ["x", "y", *["s"] * ("for" in form)]
    body = re.sub(r"\b[AB]\b", lambda _: _expression(rng, names, depth), form)
    source = f"def f(x, y):\n    {body}"
    scopes = ({name: pair[i] for name, pair in FUNCTIONS.items()} for i in (0, 1))
    f, exact = (define("f", source, seed, scope | {"TURNS": TURNS}) for scope in scopes)

    def function(p):
        return f(p[0], p[1])

    with quietly():
        if not np.isfinite(function(np.array(START))):
            return "undefined at the start"
    points = EDGES + CORNERS + EXTREMES
    complaints = wrong_values(function, START, points, floor=1e-12, any_infinity=True)
    if form != SCAN:  # No limit is taken for a singular point inside a body.
        complaints += wrong_derivatives(function, START, EDGES, exact)
    wrong = [line for line in complaints if not re.search("curvature -?inf", line)]
    assert not wrong, "\n".join([source, *wrong[:4]])
    return "a curvature whose limit is lost in rounding" if complaints else "agreed"


if __name__ == "__main__":
    fuzz(check_edges)
