"""Every method, by name."""

from talweg.errors import unknown_name
from talweg.methods.adadelta import AdaDelta
from talweg.methods.adagrad import Adagrad
from talweg.methods.adam import Adam, AdamW
from talweg.methods.bfgs import BFGS
from talweg.methods.conjugate_gradients import CG
from talweg.methods.damped_newton import LevenbergMarquardt
from talweg.methods.gradient_descent import GradientDescent
from talweg.methods.lbfgs import LBFGS
from talweg.methods.method import Method
from talweg.methods.momentum import Momentum, Nesterov
from talweg.methods.nelder_mead import NelderMead
from talweg.methods.nes import NES
from talweg.methods.newton import Newton
from talweg.methods.rmsprop import RMSprop

METHODS: dict[str, type[Method]] = {
    method.name: method
    for method in (
        # First order
        GradientDescent,
        Momentum,
        Nesterov,
        Adagrad,
        RMSprop,
        AdaDelta,
        Adam,
        AdamW,
        CG,
        # Second order and quasi-Newton
        Newton,
        LevenbergMarquardt,
        BFGS,
        LBFGS,
        # Without derivatives
        NelderMead,
        NES,
        # With constraints
    )
}

NEAREST = {
    "powell": "nelder-mead",
    "cobyla": "nelder-mead",
    "cobyqa": "nelder-mead",
    "tnc": "l-bfgs",
    "trust-constr": "sqp",
    "newton-cg": "newton",
    "trust-ncg": "newton",
    "trust-krylov": "newton",
    "dogleg": "lm",
    "trust-exact": "lm",
}
"""What runs in place of each SciPy method that Talweg lacks."""


def find_method(name: str) -> type[Method]:
    """Return the method with this name or alias, in any letter case, or the nearest to SciPy's."""
    known = {alias: method for method in METHODS.values() for alias in method.aliases} | METHODS
    key = name.strip().lower().replace("_", "-")
    key = NEAREST.get(key, key)
    if key not in known:
        raise unknown_name("method", name, [*known, *NEAREST])
    return known[key]
