"""Names of methods and options, and what is said when they are wrong."""

import numpy as np
import pytest

import talweg as tw
from talweg.methods.registry import METHODS, NEAREST, find_method
from talweg.solve.settings import read_settings

SCIPYS = "Nelder-Mead Powell CG BFGS Newton-CG L-BFGS-B TNC COBYLA COBYQA SLSQP trust-constr dogleg"


@pytest.mark.parametrize("name", [*SCIPYS.split(), "trust-ncg", "trust-exact", "trust-krylov"])
def test_scipys_names_lead_to_a_method_that_the_result_names(name):
    result = tw.minimize(lambda x: (x[0] - 1) ** 2 + x[1] ** 2, [3, 2], method=name.swapcase())
    assert result.success and result.method == find_method(name).name


def test_the_registry_is_complete():
    for name, method in METHODS.items():
        assert method.name == name and method.summary() and method.rule and method.cost
        assert getattr(tw, method.__name__) is method
        assert all(find_method(alias) is method for alias in method.aliases)
    assert set(NEAREST.values()) <= set(METHODS)


def test_every_public_name_loads():
    assert all(getattr(tw, name) is not None for name in tw.__all__)
    assert not hasattr(tw, "minimise")


def test_scipys_options():
    options = {"MaxFun": 1e3, "maxcor": 7, "return_all": True, "maxls": 9, "maxiter": None}
    settings = read_settings("L-BFGS-B", 1e-3, options | {"eps": 1e-4, "disp": 0})
    assert (settings.maxfev, settings.method.memory, settings.record) == (1000, 7, True)
    assert (settings.tolerances.gtol, settings.steps.lengths, settings.disp) == (
        1e-3,
        (1e-4,),
        False,
    )
    simplex = read_settings("Nelder-Mead", 1e-3, {"fatol": 1e-5}).tolerances
    assert (simplex.xtol, simplex.ftol) == (1e-3, 1e-5)


def test_a_methods_own_option_comes_first_and_overrides_its_object():
    settings = read_settings(tw.Adam(lr=0.7), None, {"eps": 1e-3, "betas": np.array([0.5, 0.6])})
    assert settings.method == tw.Adam(0.7, (0.5, 0.6), 1e-3) and settings.steps is None
    assert repr(settings.method) == "Adam(lr=0.7, betas=(0.5, 0.6), eps=0.001)"


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("adma", {}, "Did you mean 'adam'"),
        ("adam", {"maxitr": 3}, "Did you mean 'maxiter'"),
        ("adam", {"beta": 0.9}, "Did you mean 'betas'"),
        ("bfgs", {"lr": 0.1}, "bfgs has no option 'lr', which is for: gd, momentum"),
        ("adam", {"lr": -1}, "lr must be a finite number above 0, not -1"),
        ("adam", {"lr": np.nan}, "lr must be"),
        ("adam", {"lr": "0.1"}, "lr must be"),
        ("adam", {"betas": (0.9, 1)}, "betas must be a pair"),
        ("adam", {"betas": 0.9}, "betas must be a pair"),
        ("adam", {"schedule": "cosin"}, "Did you mean 'cosine'"),
        ("adam", {"gamma": 0.5}, "gamma needs the schedule"),
        ("momentum", {"momentum": 1}, "momentum must be at least 0 and below 1"),
        ("gd", {"step": "constant"}, "needs the option lr"),
        ("gd", {"step": "wolfe", "weight_decay": 0.1}, "does not go with"),
        ("gd", {"lr": 0.1, "L": 10}, "does not go with"),
        ("nes", {"restarts": 50}, "restarts must be a whole number, 0 to 40"),
        ("nelder-mead", {"initial_simplex": [[1, 2]]}, "initial_simplex must be"),
        ("nelder-mead", {"initial_simplex": [[1], [2]]}, r"must have the shape \(3, 2\)"),
        (None, {"maxiter": -2.5}, "maxiter must be a whole number"),
        (None, {"maxfev": 0}, "maxfev must be"),
        (None, {"gtol": -1}, "gtol must be"),
        (None, {"norm": 0}, "norm must be 1 or more"),
        (None, {"record": "yes"}, "record must be True or False"),
    ],
)
def test_a_wrong_name_or_value_is_refused(method, options, message):
    with pytest.raises(ValueError, match=message):
        tw.minimize(np.sum, [1, 2], method=method, options=options)


@pytest.mark.parametrize("wrong", [{"method": 3}, {"options": [1]}, {"callback": 3}])
def test_a_wrong_type_is_refused(wrong):
    with pytest.raises(TypeError, match=f"{next(iter(wrong))} must be"):
        tw.minimize(np.sum, [1, 2], **wrong)
