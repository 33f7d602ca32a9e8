"""Every method, by name."""

from collections.abc import Iterator, Mapping
from importlib import import_module

from talweg.errors import unknown_name
from talweg.methods.method import Method

_CLASSES = {
    "gd": "first_order.gradient_descent.GradientDescent",
    "momentum": "first_order.momentum.Momentum",
    "nesterov": "first_order.momentum.Nesterov",
    "adagrad": "first_order.adagrad.Adagrad",
    "rmsprop": "first_order.rmsprop.RMSprop",
    "adadelta": "first_order.adadelta.AdaDelta",
    "adam": "first_order.adam.Adam",
    "adamw": "first_order.adam.AdamW",
    "cg": "first_order.conjugate_gradients.CG",
    "newton": "newton.newton.Newton",
    "lm": "newton.damped_newton.LevenbergMarquardt",
    "bfgs": "quasi_newton.bfgs.BFGS",
    "l-bfgs": "quasi_newton.lbfgs.LBFGS",
    "nelder-mead": "derivative_free.nelder_mead.NelderMead",
    "nes": "derivative_free.nes.NES",
    "sqp": "constrained.sqp.SQP",
}

SOLO = {
    "interior-point": "constrained.interior.method.InteriorPoint",
    "cobyqa": "derivative_free.scipy_methods.COBYQA",
    "cobyla": "derivative_free.scipy_methods.COBYLA",
    "powell": "derivative_free.scipy_methods.Powell",
}
"""The methods that only a single solve can run, as they need more than the objective, or SciPy."""

NEAREST = {
    "tnc": "l-bfgs",
    "trust-constr": "sqp",
    "newton-cg": "newton",
    "trust-ncg": "newton",
    "trust-krylov": "newton",
    "dogleg": "lm",
    "trust-exact": "lm",
}
"""What runs in place of each SciPy method that Talweg lacks."""

WIDEST_STAND_IN = {"trust-constr": 400}
"""The most variables for which the substitute runs. For more, the default method does."""


def _load(place: str) -> type[Method]:
    module, _, method = place.rpartition(".")
    return getattr(import_module(f"talweg.methods.{module}"), method)


class _Registry(Mapping[str, type[Method]]):
    """Imports a method when it is first asked for."""

    def __getitem__(self, name: str) -> type[Method]:
        return _load(_CLASSES[name])

    def __iter__(self) -> Iterator[str]:
        return iter(_CLASSES)

    def __len__(self) -> int:
        return len(_CLASSES)


METHODS = _Registry()


def find_method(name: str) -> type[Method]:
    """Return the method with this name or alias, in any letter case, or the nearest to SciPy's."""
    key = name.strip().lower().replace("_", "-")
    key = NEAREST.get(key, key)
    if key in METHODS:
        return METHODS[key]
    if key in SOLO:
        return _load(SOLO[key])
    by_alias = {alias: method for method in METHODS.values() for alias in method.aliases}
    if key not in by_alias:
        raise unknown_name("method", name, [*METHODS, *by_alias, *SOLO, *NEAREST])
    return by_alias[key]
