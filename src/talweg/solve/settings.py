"""The `method`, `tol` and `options` of a call, checked and sorted out."""

import math
import sys
import warnings
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np

from talweg.errors import unknown_name
from talweg.methods.derivative_free.scipy_methods import SciPyMethod
from talweg.methods.method import Method
from talweg.methods.options import (
    FLAG,
    NOT_NEGATIVE,
    Allowed,
    check_options,
    numbers,
    option,
    whole,
)
from talweg.methods.registry import METHODS, WIDEST_STAND_IN, find_method
from talweg.methods.run import Run, Tolerances
from talweg.problem.difference_steps import DifferenceSteps, read_steps
from talweg.types import (
    MethodLike,
    Options,
    WorkersLike,
)


def _read_workers(given: Any) -> WorkersLike | None:
    if callable(given):
        return given
    count = whole(-1).read(given)
    if count == 0:
        raise ValueError
    return None if count == 1 else count


_WORKERS = Allowed("a number of processes, -1 for all cores, or a function like map", _read_workers)


def _read_inverse_hessian(given: Any) -> tuple[tuple[float, ...], ...]:
    H = np.array(given.todense() if hasattr(given, "todense") else given, float, ndmin=2)
    if H.shape != (len(H), len(H)) or not np.isfinite(H).all():
        raise ValueError
    H = (H + H.T) / 2
    np.linalg.cholesky(H)  # Its error is a ValueError.
    return tuple(map(tuple, H.tolist()))


_LENGTH = numbers("a number", lambda length: not math.isnan(length))
_DEFINITE = Allowed("a positive definite matrix", _read_inverse_hessian)


@dataclass(frozen=True)
class Settings:
    """How to solve. Without a `method`, Talweg chooses.

    `steps` are those of finite differences, whose calls count towards `maxfev` unless
    `differences_are_free`. `earlier` is a run to be continued. `if_wide` has a number of variables,
    and the settings that apply to larger problems. With `passes_state`, callbacks are called as by
    SciPy's trust-constr.
    """

    method: Method | None = None
    tolerances: Tolerances = field(default_factory=Tolerances)
    earlier: Run | None = None
    if_wide: "tuple[int, Settings] | None" = None
    steps: DifferenceSteps | None = None
    differences_are_free: bool = False
    passes_state: bool = False
    maxfev: float = option(math.inf, numbers("a number, 1 or more", lambda count: count >= 1))
    maxtime: float = option(math.inf, numbers("a number of seconds", lambda time: time >= 0))
    record: bool = option(False, FLAG)
    progress: bool = option(True, FLAG)
    disp: bool = option(False, FLAG)
    trace: bool | None = option(None, FLAG)
    f_target: float | None = option(None, numbers("a number", lambda value: not math.isnan(value)))
    average: int | None = option(None, whole(1))
    workers: WorkersLike | None = option(None, _WORKERS)  # noqa: RUF009
    hess_inv0: Any = option(None, _DEFINITE)  # noqa: RUF009

    def __post_init__(self) -> None:
        check_options(self)
        if self.maxfev < math.inf:
            object.__setattr__(self, "maxfev", int(self.maxfev))
        if self.trace is None and self.steps is not None and self.steps.are_long:
            object.__setattr__(self, "trace", False)

    @property
    def names_interior_point(self) -> bool:
        """Whether the strategy for constraints runs, even if there are none."""
        return self.method is not None and self.method.name == "interior-point"


_DEFAULT = Settings()
_TOLERANCES = [declared.name for declared in fields(Tolerances) if declared.name != "max_step"]
_GENERAL = [declared.name for declared in fields(Settings) if declared.metadata]
_STEPS = ("eps", "finite_diff_rel_step")

SYNONYMS = {
    "maxfun": "maxfev",
    "maxcor": "memory",
    "xatol": "xtol",
    "final_tr_radius": "xtol",
    "fatol": "ftol",
    "pgtol": "gtol",
    "return_all": "record",
    "learning_rate": "lr",
}
"""Other libraries' names for our options."""

WITHOUT_EFFECT = """
    accuracy adaptive barrier_tol c1 c2 catol direc eta factorization_method
    feasibility_tol inexact
    initial_barrier_parameter initial_barrier_tolerance initial_constr_penalty initial_simplex
    initial_tr_radius initial_trust_radius iprint max_trust_radius maxcgit maxcor maxls
    mesg_num minfev offset rescale rhobeg scale sparse_jacobian stepmx subproblem_maxiter
    verbose
""".split()
"""Options that tune SciPy's own methods. They are accepted even where ours has no use for them."""

_STEP_LIMITS = ("max_trust_radius", "stepmx")
"""Those of them that cap the length of a step, which a method that `limits_steps` obeys."""


def read_settings(
    method: MethodLike | None, tol: float | None, options: Options | None
) -> Settings:
    """Return the settings that a user asked for, or say what is wrong with them."""
    if options is None:
        if method is None and tol is None:
            return _DEFAULT
        options = {}
    elif type(options) is not dict and not isinstance(options, Mapping):
        raise TypeError(f"options must be a dict, not {options!r:.80}.")
    if not options.keys().isdisjoint(_STEP_LIMITS):
        return _with_step_limit(_read(method, tol, options), options)
    # A `Generator` gives a new seed each time, and the cache would keep a pool alive.
    if "seed" in options or "workers" in options:
        return _read(method, tol, options)
    try:
        return _read_cached(method, tol, **options)  # type: ignore[arg-type]
    except TypeError:  # Something cannot be hashed.
        return _read(method, tol, options)


@lru_cache(maxsize=128, typed=True)
def _read_cached(method: MethodLike | None, tol: float | None, /, **options: Any) -> Settings:
    return _read(method, tol, options)


def settings_to_continue(
    earlier: Run,
    before: Settings,
    method: MethodLike | None,
    tol: float | None,
    options: Options | None,
) -> Settings:
    """Return the settings with which to continue a run that had the settings `before`.

    Its method, options and tolerances hold unless they are given anew. Its limits do not.
    """
    named = find_method(method) if isinstance(method, str) else type(method)
    if method is None or (isinstance(method, str) and named is type(before.method)):
        method = before.method
    kept = {}
    if type(method) is type(before.method):
        kept = {
            name: value for name, value in asdict(before.tolerances).items() if name != "maxiter"
        }
    settings = _with_step_limit(_read(method, tol, options or {}, kept), options or {})
    return replace(settings, earlier=earlier)


def _with_step_limit(settings: Settings, options: Mapping[str, Any]) -> Settings:
    """Return the settings with any cap on the steps. As in SciPy, a method without one warns."""
    for name in _STEP_LIMITS:
        given = options.get(name)
        if given is None or not 0 < (length := _LENGTH.check(name, given)) < math.inf:
            continue  # SciPy's default for stepmx is 0.
        if settings.method is not None and settings.method.limits_steps:
            settings = replace(settings, tolerances=replace(settings.tolerances, max_step=length))
        else:
            advice = "Choose bfgs, l-bfgs, cg, newton or lm, or give bounds."
            warnings.warn(f"This method's steps are not limited by {name}. {advice}", stacklevel=5)
    return settings


def _read(
    asked: Any, tol: float | None, options: Mapping[str, Any], kept: Mapping[str, float] = {}
) -> Settings:
    given = {str(name).lower(): value for name, value in options.items()}
    if asked is None and given.get("hess_inv0") is not None:
        asked = "bfgs"  # SciPy's default, and the only method that takes it.
    method, scipys = _read_method(asked), asked.strip().lower() if isinstance(asked, str) else ""
    own = {} if method is None else {name.lower(): name for name in method.defaults()}
    for_method: dict[str, Any] = {}
    general: dict[str, Any] = {"passes_state": scipys == "trust-constr"}
    tolerances: dict[str, Any] = {**({} if method is None else method.stopping), **kept}
    tol = given.pop("tol", tol)
    if tol is not None:
        by_gradient = method is None or method.uses_gradient
        names = ("gtol",) if by_gradient else ("xtol", "ftol")
        tolerances |= dict.fromkeys(names, NOT_NEGATIVE.check("tol", tol))
    for spelling, value in given.items():
        name = spelling if spelling in own else SYNONYMS.get(spelling, spelling)
        if name in own:
            owner, name = for_method, own[name]
        elif name in _TOLERANCES or name in _GENERAL:
            owner = tolerances if name in _TOLERANCES else general
            value = _in_our_terms(name, value, method, scipys)
        elif name in _STEPS:
            owner, name, value = general, "steps", read_steps(name, value, name != "eps")
        elif spelling in WITHOUT_EFFECT:
            continue
        else:
            raise _unknown_option(spelling, method)
        if value is not None:  # As in SciPy, None asks for the default.
            owner[name] = value
    if isinstance(method, SciPyMethod) and method.maxiter_counts_calls and "maxiter" in tolerances:
        calls = max(Tolerances(maxiter=tolerances.pop("maxiter")).maxiter, 1)
        general["maxfev"] = min(calls, Settings(maxfev=general.get("maxfev", calls)).maxfev)
    if method is not None and not method.uses_gradient:
        general.pop("steps", None)
    if method is not None and for_method:
        method = replace(method, **for_method)
    widest = WIDEST_STAND_IN.get(scipys)
    if widest and not for_method:
        limits = {name: tolerances[name] for name in tolerances.keys() & {"maxiter"}}
        general["if_wide"] = widest, Settings(None, Tolerances(**limits), **general)
    return Settings(method, Tolerances(**tolerances), **general)


def _in_our_terms(name: str, value: Any, method: Method | None, scipys: str) -> Any:
    """Translate the values to which SciPy's method of that name gives a meaning of its own."""
    if not isinstance(value, Real) or isinstance(value, bool):
        return value
    number = float(value)
    if name == "maxiter" and number > 0:  # SciPy iterates while the count is below it.
        return math.ceil(min(number, 2**52))
    if name in ("gtol", "xtol", "ftol"):
        if number < 0 and scipys == "tnc":
            return None
        if number == math.inf:  # Always met. A simplex must meet both, so that leaves the other.
            return 0.0 if method is not None and not method.uses_gradient else sys.float_info.max
    return value


def _read_method(method: Any) -> Method | None:
    if isinstance(method, str):
        method = find_method(method)
    if isinstance(method, type) and issubclass(method, Method):
        return method()
    if method is None or isinstance(method, Method):
        return method
    raise TypeError(
        f"method must be a name such as 'bfgs' or an object such as talweg.Adam(), "
        f"not {method!r:.80}. An update rule of your own goes inside talweg.UpdateRule."
    )


def _unknown_option(name: str, method: Method | None) -> ValueError:
    owners = [key for key, other in METHODS.items() if name in map(str.lower, other.defaults())]
    if owners:
        ours = "The default method" if method is None else f"The method {method.name}"
        return ValueError(f"{ours} has no option {name!r}, which is for: {', '.join(owners)}.")
    own = () if method is None else method.defaults()
    return unknown_name("option", name, {*own, *_TOLERANCES, *_GENERAL, *_STEPS})
