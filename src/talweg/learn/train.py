"""`train`."""

from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from talweg.files import FilePath
from talweg.learn.batches import Loss
from talweg.learn.checkpoint import Checkpoint, with_saved_seed
from talweg.learn.data import Data, read_data
from talweg.learn.plan import Plan, read_plan
from talweg.learn.result import Continuation, Training
from talweg.learn.source import Source
from talweg.learn.state import State
from talweg.learn.stochastic import Descent
from talweg.learn.trainer import Callback, Trainer
from talweg.learn.whole import train_on_whole
from talweg.methods.first_order.base import FirstOrder
from talweg.methods.method import Method
from talweg.methods.options import FRACTION
from talweg.native.kernel import Floats
from talweg.problem.function import Function
from talweg.problem.parameters import Layout, read_start
from talweg.solve.inputs import Jac, Seed, read_jac


def train(
    loss: Callable[..., Any],
    params: Any,
    data: Any,
    method: str | Method | None = None,
    batch_size: int | None = None,
    epochs: int | None = None,
    seed: Seed = 0,
    *,
    replace: bool = False,
    shuffle: bool = True,
    dtype: Any = None,
    validation: Any = None,
    patience: int | None = None,
    min_delta: float = 0.0,
    clip: float | None = None,
    checkpoint: FilePath | None = None,
    checkpoint_every: float = 10.0,
    callback: Callback | None = None,
    jac: Jac = None,
    options: Mapping[str, Any] | None = None,
    **more_options: Any,
) -> Training:
    """Fit `params` to `data`, by a step against the gradient of `loss` after each batch.

    Args:
        loss: `loss(params, *batch)` returns the mean loss of some rows, in plain NumPy.
        params: The start: an array, or a dict, tuple or list of arrays and numbers. An earlier
            result continues its training, with the moments and the schedule that it had reached.
        data: An array or a tuple of arrays, with a row for each sample. They may be memory-mapped.
        method: A name or a method object; by default Adam. One that is not a first-order rule,
            such as `"l-bfgs"`, takes one step an epoch, on all the data and in float64.
        batch_size: By default 32 rows. The last batch of an epoch may be shorter.
        epochs: Passes over the data; by default 10, or at most 1,000 at one step each.
        seed: Fixes the order of the rows, and so the result. None draws a new one.
        replace: Draw each row at random, instead of shuffling them all for each epoch.
        shuffle: If false, take the rows in the order that they have.
        dtype: float32 or float64. By default float32 if all of `params` is.
        validation: Data to measure the loss on after each epoch, or a share of `data` to hold out.
        patience: Stop once the validation loss has not fallen by `min_delta` for so many epochs,
            and return the parameters at which it was lowest. Without validation data, the
            training loss is watched.
        clip: Shorten any gradient that is longer than this.
        checkpoint: A file that is written every `checkpoint_every` seconds and at the end. If it
            exists, the training resumes from it, and ends as an unbroken one would. That of
            other options, other data or another loss is refused.
        callback: Gets a report with `epoch`, `x`, `loss` and `validation_loss` after each epoch,
            and stops the training by returning True. It may change what the loss reads, and
            the data and `x` in place.
        jac: The gradient, as for `minimize`, of a loss that cannot be traced.
        options: The method's, such as `lr`, `schedule` and `weight_decay`, and `maxtime`,
            `record`, `progress` and `trace`. They may be given as keywords too. The schedule may
            also be a function from the epoch, counted from 0, to a factor on the rate.
            `verify=False` spares a method on all the data the tests for a minimum.

    The result's `success` says that the parameters passed the tests for a local minimum, which
    only a method on all the data is put to. Its `completed` says that nothing went wrong.

    >>> import numpy as np, talweg as tw
    >>> X = np.random.default_rng(0).normal(size=(1000, 2))
    >>> def loss(w, X, y):
    ...     return np.mean((X @ w - y) ** 2)
    >>> result = tw.train(loss, np.zeros(2), (X, X @ [3, -1]), lr=0.1)
    >>> result.x.round(3)
    array([ 3., -1.])
    """
    if not callable(loss):
        raise TypeError(f"loss must be a function of the parameters and a batch, not {loss!r:.80}.")
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function, not {callback!r:.80}.")
    jac = None if isinstance(jac := read_jac(jac), str) else jac
    earlier = None
    if isinstance(params, Training):
        params, earlier = params.x, params.continuation
        method = method or (earlier and earlier.method)
    layout, x0 = _read_params(params)
    plan = read_plan(
        method,
        {**(options or {}), **more_options},
        dtype if dtype is not None else np.float32 if _is_single(params) else np.float64,
        seed,
        batch_size=batch_size,
        epochs=epochs,
        replace=replace,
        shuffle=shuffle,
        patience=patience,
        min_delta=min_delta,
        clip=clip,
        checkpoint_every=checkpoint_every,
    )
    if checkpoint is not None and not plan.is_stochastic:
        raise ValueError(f"Checkpoints are for stochastic methods, and {plan.method.name} is none.")
    if checkpoint is not None and seed is None:
        plan = with_saved_seed(plan, checkpoint)
    rows, held_out = _split(read_data(data), validation, plan.seed)
    state = _first_state(plan, x0, earlier)
    function = Function(loss, layout, jac=jac, single=plan.dtype == np.float32)
    batches = Loss(function, state.x, plan.settings.trace)
    sources = [] if callback is None else _sources(data, validation, rows, held_out)
    plan = plan.for_data(rows, state.steps)
    trainer = Trainer(plan, state, batches, rows, held_out, callback, sources)
    try:
        if not plan.is_stochastic:
            return train_on_whole(trainer)
        file = None if checkpoint is None else Checkpoint(checkpoint, trainer)
        if file is not None:
            file.resume()
        return Descent(trainer, file).run()
    finally:
        trainer.bar.close()
        batches.close()


def _read_params(params: Any) -> tuple[Layout, Floats]:
    try:
        return read_start(params)
    except (TypeError, ValueError) as error:
        raise type(error)(str(error).replace("x0", "params")) from None


def _is_single(params: Any) -> bool:
    if isinstance(params, Mapping | tuple | list):
        return all(map(_is_single, params.values() if isinstance(params, Mapping) else params))
    return getattr(params, "dtype", None) == np.float32


def _split(data: Data, validation: Any, seed: int) -> tuple[Data, Data | None]:
    if validation is None:
        return data, None
    if isinstance(validation, Real):
        return data.split(FRACTION.check("validation", validation), seed)
    held_out = read_data(validation, "validation")
    ours, theirs = ([shape for shape, _ in part.kinds] for part in (data, held_out))
    if ours != theirs:
        raise ValueError(f"The rows of validation have the shapes {theirs}, those of data {ours}.")
    return data, held_out


def _sources(data: Any, validation: Any, rows: Data, held_out: Data | None) -> list[Source]:
    """Return that of the training data first."""
    if held_out is None or isinstance(validation, Real):
        return [Source(data, "data", [rows] if held_out is None else [rows, held_out])]
    return [Source(data, "data", [rows]), Source(validation, "validation", [held_out])]


def _first_state(plan: Plan, x0: Floats, earlier: Continuation | None) -> State:
    method = plan.method
    state = State(x0, plan.dtype, method.moment_count if isinstance(method, FirstOrder) else 0)
    is_same = earlier is not None and type(earlier.method) is type(method) and plan.is_stochastic
    if earlier is not None and is_same and earlier.memory.shape == state.memory.shape:
        state.memory[:] = earlier.memory
        state.x[:] = state.previous[:] = x0
        state.first_step = state.steps
    return state
