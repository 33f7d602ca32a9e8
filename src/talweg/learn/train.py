"""`train`: read the arguments, and start a minibatch or a full-batch training."""

from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from talweg.files import FilePath
from talweg.learn.config import Config, read_config
from talweg.learn.data.dataset import Dataset, read_data
from talweg.learn.data.source import Source
from talweg.learn.full_batch import train_full_batch
from talweg.learn.loss import Loss
from talweg.learn.minibatch.checkpoint import Checkpoint, with_saved_seed
from talweg.learn.minibatch.loop import MinibatchLoop
from talweg.learn.result import Continuation, Training
from talweg.learn.state import TrainingState
from talweg.learn.trainer import Trainer
from talweg.methods.first_order.base import FirstOrder
from talweg.methods.options import FRACTION
from talweg.native.kernel import Floats
from talweg.problem.function import Function
from talweg.problem.parameters import Layout, read_start
from talweg.solve.inputs import point_of, read_jac
from talweg.types import Callback, DataLike, JacobianLike, MethodLike, Options, PointLike, SeedLike


def train(
    loss: Callable[..., Any],
    params: PointLike | Training,
    data: DataLike,
    method: MethodLike | None = None,
    batch_size: int | None = None,
    epochs: int | None = None,
    seed: SeedLike = 0,
    *,
    replace: bool = False,
    shuffle: bool = True,
    dtype: DTypeLike | None = None,
    validation: DataLike | float | None = None,
    patience: int | None = None,
    min_delta: float = 0.0,
    clip: float | None = None,
    checkpoint: FilePath | None = None,
    checkpoint_every: float = 10.0,
    callback: Callback | None = None,
    jac: JacobianLike | None = None,
    options: Options | None = None,
    **more_options: Any,
) -> Training:
    """Minimise a loss over a dataset, by minibatch or full-batch training.

    Choose this over `minimize` when the objective is a mean over many rows of data.

    Parameters
    ----------
    loss : callable
        `loss(params, *batch)` returns the mean loss of a minibatch, in plain NumPy.
    params : array_like, dict, tuple, list or Training
        The initial parameters: an array, or a dict, tuple or list of arrays and numbers. An earlier
        result continues its training, with its optimiser state and its place in the schedule.
    data : array_like or tuple of array_like
        Arrays with a row for each sample. They may be memory-mapped.
    method : str or Method, optional
        By default Adam. One that is not a first-order update rule, such as `"l-bfgs"`, is a
        full-batch method: it takes one step an epoch, on all the data and in float64.
    batch_size : int, optional
        By default 32 rows. The last minibatch of an epoch may be shorter.
    epochs : int, optional
        Passes over the data. By default 10, or at most 1,000 for a full-batch method.
    seed : int, Generator or None, default 0
        Fixes the order of the rows, and so the result. None draws a new seed.
    replace : bool, default False
        Sample the rows with replacement, instead of shuffling them for each epoch.
    shuffle : bool, default True
        If false, take the rows in their stored order.
    dtype : dtype, optional
        float32 or float64. By default float32 if all of `params` is.
    validation : array_like, tuple of array_like or float, optional
        Data on which to evaluate the loss after each epoch, or a fraction of `data` to hold out.
    patience : int, optional
        Stop early once the validation loss has not improved for so many epochs, and return the
        parameters at which it was lowest. Without validation data, the training loss is monitored
        and the last parameters are returned.
    min_delta : float, default 0
        The smallest decrease that counts as an improvement.
    clip : float, optional
        Gradient clipping: scale down any gradient whose 2-norm exceeds this.
    checkpoint : str or path, optional
        A file that is written periodically and at the end. If it exists, the training resumes
        from it, and ends as an uninterrupted one would. A checkpoint with other options, other
        data or another loss is refused.
    checkpoint_every : float, default 10
        The seconds between two writes of the checkpoint.
    callback : callable, optional
        Gets a report with `epoch`, `x`, `loss` and `validation_loss` after each epoch, and stops
        the training by returning True. It may change what the loss reads, and the data and `x`
        in place.
    jac : callable or bool, optional
        The gradient, as for `minimize`, of a loss that cannot be traced. It gets the minibatch too.
    options : dict, optional
        The method's options, such as `lr`, `schedule` and `weight_decay`, and `maxtime`, `record`,
        `progress` and `trace`. `schedule` may also be a function from the epoch, counted from 0,
        to a factor on the learning rate. `verify=False` skips the tests for a minimum after a
        full-batch method.
    **more_options
        The same options, as keywords.

    Returns
    -------
    Training
        Its `completed` says that the training ended normally. Its `success` says that the
        parameters passed the tests for a local minimum, which follow only a full-batch method.

    See Also
    --------
    compare_training : Train with several methods and seeds.

    Examples
    --------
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
        earlier = params.continuation
        method = method or (earlier and earlier.method)
    params = point_of(params)
    layout, x0 = _read_params(params)
    config = read_config(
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
    if checkpoint is not None and not config.is_stochastic:
        raise ValueError(f"Checkpoints are for stochastic methods, not for {config.method.name}.")
    if checkpoint is not None and seed is None:
        config = with_saved_seed(config, checkpoint)
    rows, held_out = _split(read_data(data), validation, config.seed)
    state = _first_state(config, x0, earlier)
    function = Function(loss, layout, jac=jac, single=config.dtype == np.float32)
    batches = Loss(function, state.x, config.settings.trace)
    sources = [] if callback is None else _sources(data, validation, rows, held_out)
    config = config.for_data(rows, state.steps)
    trainer = Trainer(config, state, batches, rows, held_out, callback, sources)
    try:
        if not config.is_stochastic:
            return train_full_batch(trainer)
        file = None if checkpoint is None else Checkpoint(checkpoint, trainer)
        if file is not None:
            file.resume()
        return MinibatchLoop(trainer, file).run()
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


def _split(data: Dataset, validation: Any, seed: int) -> tuple[Dataset, Dataset | None]:
    if validation is None:
        return data, None
    if isinstance(validation, Real):
        return data.split(FRACTION.check("validation", validation), seed)
    held_out = read_data(validation, "validation")
    ours, theirs = ([shape for shape, _ in part.row_types] for part in (data, held_out))
    if ours != theirs:
        raise ValueError(f"The rows of validation have the shapes {theirs}, those of data {ours}.")
    return data, held_out


def _sources(data: Any, validation: Any, rows: Dataset, held_out: Dataset | None) -> list[Source]:
    """Return the sources of the training data and of any separate validation data."""
    if held_out is None or isinstance(validation, Real):
        return [Source(data, "data", [rows] if held_out is None else [rows, held_out])]
    return [Source(data, "data", [rows]), Source(validation, "validation", [held_out])]


def _first_state(config: Config, x0: Floats, earlier: Continuation | None) -> TrainingState:
    method = config.method
    state = TrainingState(
        x0, config.dtype, method.moment_count if isinstance(method, FirstOrder) else 0
    )
    is_same = earlier is not None and type(earlier.method) is type(method) and config.is_stochastic
    if earlier is not None and is_same and earlier.memory.shape == state.memory.shape:
        state.memory[:] = earlier.memory
        state.x[:] = state.previous[:] = x0
        state.first_step = state.steps
    return state
