"""The options of `train`, checked and sorted out."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from numbers import Real
from typing import Any

import numpy as np

from talweg.errors import unknown_name
from talweg.learn.data import Data, even_size
from talweg.methods.first_order.base import FirstOrder
from talweg.methods.first_order.gradient_descent import GradientDescent
from talweg.methods.method import Method
from talweg.methods.options import FLAG, NOT_NEGATIVE, POSITIVE, check_options, option, whole
from talweg.methods.registry import METHODS
from talweg.solve.inputs import Seed, read_seed
from talweg.solve.settings import SYNONYMS, Settings, read_settings

_FOR_ALL = ("maxtime", "progress", "record", "trace")
_FOR_WHOLE = ("gtol", "xtol", "ftol", "norm")
_USUAL_BATCH, _USUAL_EPOCHS, _USUAL_ITERATIONS = 32, 10, 1000
_USUAL_BLOCK = 1 << 24  # Bytes that the loss gets at a time, where a step needs all the data.


@dataclass(frozen=True)
class Plan:
    """How to train. See `train`."""

    method: Method
    settings: Settings
    dtype: np.dtype
    schedule: Callable[[int], float] | None = None
    asked: Method | None = None
    """The method before its schedule was fitted to the length of the run."""
    batch_size: int = option(None, whole(1))
    epochs: int = option(None, whole(0))
    seed: int = option(None, whole(0))
    replace: bool = option(False, FLAG)
    shuffle: bool = option(True, FLAG)
    patience: int | None = option(None, whole(1))
    min_delta: float = option(0.0, NOT_NEGATIVE)
    clip: float | None = option(None, POSITIVE)
    curvature: float | None = option(None, POSITIVE)
    verify: bool = option(True, FLAG)
    checkpoint_every: float = option(10.0, NOT_NEGATIVE)

    def __post_init__(self) -> None:
        check_options(self)

    @property
    def is_stochastic(self) -> bool:
        return is_stochastic(self.method)

    def for_data(self, data: Data, steps_before: int) -> "Plan":
        """Return the plan with all that depends on the number of rows filled in."""
        method, stochastic, rows = self.method, self.is_stochastic, data.size
        block = even_size(rows, _USUAL_BLOCK // data.row_bytes)
        size = min(rows, self.batch_size or (_USUAL_BATCH if stochastic else block))
        usual = _USUAL_EPOCHS if stochastic else _USUAL_ITERATIONS
        epochs = usual if self.epochs is None else self.epochs
        if isinstance(method, FirstOrder) and method.period is None:
            steps = steps_before + epochs * math.ceil(rows / size)
            periods = {"cosine": steps, "step": math.ceil(steps / 3)}
            if method.schedule in periods:
                method = replace(method, period=max(1, periods[method.schedule]))
        return replace(self, method=method, asked=self.method, batch_size=size, epochs=epochs)


def is_stochastic(method: Method) -> bool:
    """Whether `method` steps after each batch. The others need the whole loss, to search lines."""
    return isinstance(method, FirstOrder) and method.follows_rule


def read_method(asked: Any, options: Mapping[str, Any]) -> tuple[Method, Settings]:
    """Return the method with its options, and with the defaults that suit training."""
    method = read_settings(asked or "adam", None, None).method
    assert method is not None
    known = [*method.defaults(), *_FOR_ALL, *_FOR_WHOLE]
    for name in options:
        is_elsewhere = any(name in other.defaults() for other in METHODS.values())
        if SYNONYMS.get(name, name) not in known and not is_elsewhere:
            own = [declared.name for declared in fields(Plan) if declared.metadata]
            raise unknown_name("option", name, [*known, *own, "validation", "checkpoint", "dtype"])
    settings = read_settings(method, None, options)
    method = settings.method
    if isinstance(method, GradientDescent) and method.step is None and method.lr is None:
        method = replace(method, step="1/L")
    elif isinstance(method, FirstOrder) and method.usual_rate and method.options["lr"] is None:
        method = replace(method, lr=method.usual_rate)  # type: ignore[call-arg]
    assert method is not None
    if is_stochastic(method) and (wrong := [name for name in options if name in _FOR_WHOLE]):
        raise ValueError(
            f"The option {wrong[0]} is for methods that see all the data at each step, such as "
            f"l-bfgs. To stop {method.name} early, give patience."
        )
    return method, settings


def read_plan(
    method: Any, options: Mapping[str, Any], dtype: Any, seed: Seed, **others: Any
) -> Plan:
    options = dict(options)
    schedule = options.pop("schedule") if callable(options.get("schedule")) else None
    others["curvature"] = options.pop("curvature", None)
    others["verify"] = options.pop("verify", True)
    chosen, settings = read_method(method, options)
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float32 or float64, not {np.dtype(dtype)}.")
    seed = seed if isinstance(seed, Real) else int(read_seed(seed).integers(2**52))
    # A line search cannot tell values apart in single precision.
    precision = np.dtype(dtype if is_stochastic(chosen) else np.float64)
    plan = Plan(chosen, settings, precision, schedule, seed=seed, **others)
    if plan.replace and not plan.shuffle:
        raise ValueError("replace=True draws rows at random, so it does not go with shuffle=False.")
    if plan.curvature and plan.is_stochastic:
        raise ValueError(f"The option curvature is not for {chosen.name}. Give it lr.")
    for name in ("replace", "clip", "schedule"):
        if getattr(plan, name) and not plan.is_stochastic:
            raise ValueError(
                f"The option {name} is for stochastic methods. "
                f"{chosen.name} sees all the data at each step."
            )
    return plan
