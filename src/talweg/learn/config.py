"""The options of `train`: validation and defaults."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from talweg.errors import unknown_name
from talweg.learn.data.dataset import Dataset, even_batch_size
from talweg.methods.first_order.base import FirstOrder
from talweg.methods.first_order.gradient_descent import GradientDescent
from talweg.methods.method import Method
from talweg.methods.options import (
    FLAG,
    NOT_NEGATIVE,
    POSITIVE,
    RANDOM_SEED,
    check_options,
    option,
    whole,
)
from talweg.methods.registry import METHODS, SOLO
from talweg.solve.settings import SYNONYMS, Settings, read_settings
from talweg.types import SeedLike

_COMMON_OPTIONS = ("maxtime", "progress", "record", "trace")
_FULL_BATCH_OPTIONS = ("gtol", "xtol", "ftol", "norm")
_DEFAULT_BATCH, _DEFAULT_EPOCHS, _DEFAULT_ITERATIONS = 32, 10, 1000
_BLOCK_BYTES = 1 << 24  # The data that a full-batch method passes to the loss at a time.


@dataclass(frozen=True)
class Config:
    """The validated options of a training. `train` describes them."""

    method: Method
    settings: Settings
    dtype: np.dtype
    schedule: Callable[[int], float] | None = None
    requested: Method | None = None
    """The method before the period of its schedule was set from the number of steps."""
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

    def for_data(self, data: Dataset, steps_before: int) -> "Config":
        """Return a copy with the defaults that depend on the number of rows filled in."""
        method, stochastic, rows = self.method, self.is_stochastic, data.size
        block = even_batch_size(rows, _BLOCK_BYTES // data.row_bytes)
        size = min(rows, self.batch_size or (_DEFAULT_BATCH if stochastic else block))
        default = _DEFAULT_EPOCHS if stochastic else _DEFAULT_ITERATIONS
        epochs = default if self.epochs is None else self.epochs
        if isinstance(method, FirstOrder) and method.period is None:
            steps = steps_before + epochs * math.ceil(rows / size)
            periods = {"cosine": steps, "step": math.ceil(steps / 3)}
            if method.schedule in periods:
                method = replace(method, period=max(1, periods[method.schedule]))
        return replace(self, method=method, requested=self.method, batch_size=size, epochs=epochs)


def is_stochastic(method: Method) -> bool:
    """Whether `method` steps after each minibatch. A line search needs the full-batch loss."""
    return isinstance(method, FirstOrder) and method.follows_rule


def read_method(requested: Any, options: Mapping[str, Any]) -> tuple[Method, Settings]:
    """Return the method with its options, and with the defaults that suit training."""
    method = read_settings(requested or "adam", None, None).method
    assert method is not None
    if method.name in SOLO:
        raise ValueError(f"The method {method.name} cannot train a model. Use it with minimize.")
    known = [*method.defaults(), *_COMMON_OPTIONS, *_FULL_BATCH_OPTIONS]
    for name in options:
        is_elsewhere = any(name in other.defaults() for other in METHODS.values())
        if SYNONYMS.get(name, name) not in known and not is_elsewhere:
            own = [declared.name for declared in fields(Config) if declared.metadata]
            raise unknown_name("option", name, [*known, *own, "validation", "checkpoint", "dtype"])
    settings = read_settings(method, None, options)
    method = settings.method
    if isinstance(method, GradientDescent) and method.step is None and method.lr is None:
        method = replace(method, step="1/L")
    elif isinstance(method, FirstOrder) and method.usual_rate and method.options["lr"] is None:
        method = replace(method, lr=method.usual_rate)  # type: ignore[call-arg]
    assert method is not None
    wrong = [name for name in options if name in _FULL_BATCH_OPTIONS]
    if wrong and is_stochastic(method):
        raise ValueError(
            f"The option {wrong[0]} is for full-batch methods, such as "
            f"l-bfgs. To stop {method.name} early, give patience."
        )
    return method, settings


def read_config(
    method: Any, options: Mapping[str, Any], dtype: Any, seed: SeedLike, **others: Any
) -> Config:
    options = dict(options)
    schedule = options.pop("schedule") if callable(options.get("schedule")) else None
    others["curvature"] = options.pop("curvature", None)
    others["verify"] = options.pop("verify", True)
    chosen, settings = read_method(method, options)
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float32 or float64, not {np.dtype(dtype)}.")
    seed = RANDOM_SEED.check("seed", seed)
    # A line search cannot tell values apart in single precision.
    precision = np.dtype(dtype if is_stochastic(chosen) else np.float64)
    config = Config(chosen, settings, precision, schedule, seed=seed, **others)
    if config.replace and not config.shuffle:
        raise ValueError("replace=True draws rows at random, so it does not go with shuffle=False.")
    if config.curvature and config.is_stochastic:
        raise ValueError(f"The option curvature is not for {chosen.name}. Give it lr.")
    for name in ("replace", "clip", "schedule"):
        if getattr(config, name) and not config.is_stochastic:
            raise ValueError(
                f"The option {name} is for stochastic methods. "
                f"{chosen.name} is a full-batch method: it uses all the data at each step."
            )
    return config
