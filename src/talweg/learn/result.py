"""What `train` returns."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from talweg.learn.state import MEMORY_VERSION
from talweg.methods.stored import METHOD
from talweg.native.kernel import Floats, Integers
from talweg.problem.evaluator import Derivatives
from talweg.results import BaseResult
from talweg.storage import reduce_to_arguments
from talweg.storage.schema import Codec, Data, record
from talweg.types import PointLike
from talweg.verdict.verdict import Verdict

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class TrainingOutcome(NamedTuple):
    verdict: Verdict
    message: str
    completed: bool = True


@dataclass(frozen=True)
class Curve:
    """A learning curve, with an entry for each epoch.

    Attributes
    ----------
    loss : ndarray
        The mean loss of the epoch's minibatches, each evaluated before its step. For a full-batch
        method, the loss after the step.
    validation_loss : ndarray or None
        The loss of the validation data at the end of the epoch, if there are any.
    seconds : ndarray
        The time from the first step to the end of the epoch.
    x : ndarray or None
        With `record=True`, the flattened parameters at the start and after each step. If those
        would take too much memory, every `stride`-th is kept, and the last.
    nit : ndarray or None
        The step number of each row of `x`.
    stride : int
        1 if every step was kept.

    Examples
    --------
    >>> import numpy as np, talweg as tw
    >>> def loss(w, y):
    ...     return np.mean((y - w) ** 2)
    >>> curve = tw.train(loss, [0.0], np.ones(8), lr=0.1, epochs=5).history
    >>> len(curve.loss), bool(curve.loss[-1] < curve.loss[0])
    (5, True)
    """

    loss: Floats
    validation_loss: Floats | None
    seconds: Floats
    x: Floats | None = None
    nit: Integers | None = None
    stride: int = 1

    __reduce_ex__ = reduce_to_arguments


class Report(NamedTuple):
    """What a callback gets after each epoch. The first `epoch` is 1."""

    epoch: int
    x: Any
    loss: float
    validation_loss: float | None


class Continuation(NamedTuple):
    """The method and its optimiser state (`TrainingState.memory`), for a training to go on."""

    method: Any
    memory: Floats


def _store_continuation(continuation: Continuation) -> Data:
    method, memory = continuation
    version = MEMORY_VERSION, method.memory_version
    return {"method": METHOD.store(method), "memory": memory, "memory_version": version}


def _restore_continuation(data: Data) -> Continuation:
    """Return the method, with an empty optimiser state if its layout has changed."""
    method = METHOD.restore(data["method"])
    fits = data["memory_version"] == (MEMORY_VERSION, method.memory_version)
    return Continuation(method, data["memory"] if fits else np.empty(0))


@dataclass(repr=False)
class Training(BaseResult):
    """The result of `train`: the parameters and the learning curve.

    Attributes
    ----------
    x, params : ndarray, dict, tuple or list
        The parameters, in the structure that they were given in.
    fun : float
        The mean loss of all the training data at `x`.
    validation_loss : float or None
        The mean loss of the validation data at `x`, if there are any.
    success : bool
        Whether `x` passed the tests for a local minimum of the mean loss, as for `minimize`.
        Only a full-batch method, such as L-BFGS, is tested.
    completed : bool
        Whether the training ended normally, with a finite loss that did not diverge. Check this
        after a stochastic method.
    verdict : Verdict
        How the training ended.
    message : str
        The evidence for the verdict.
    method : str
        The name of the method.
    derivatives : Derivatives
        Where the gradients came from.
    epochs, nit : int
        The numbers of epochs and of steps.
    history : Curve
        The learning curve.

    Examples
    --------
    >>> import numpy as np, talweg as tw
    >>> def loss(w, y):
    ...     return np.mean((y - w) ** 2)
    >>> training = tw.train(loss, [0.0], np.arange(9.0), method="l-bfgs")
    >>> training.x.round(6), training.completed, training.success
    (array([4.]), True, True)
    """

    x: Any
    fun: float
    validation_loss: float | None
    success: bool
    completed: bool
    verdict: Verdict
    message: str
    method: str
    derivatives: Derivatives
    epochs: int
    nit: int
    history: Curve
    continuation: Continuation | None = field(default=None, compare=False)

    _label_width = len("validation loss")
    _kind = "Training"
    _schema = BaseResult._schema.extended(
        "validation_loss completed method epochs history continuation",
        history=record(Curve, "loss validation_loss seconds x nit stride"),
        continuation=Codec(_store_continuation, _restore_continuation),
    )

    @property
    def params(self) -> PointLike:
        """The same as `x`."""
        return self.x

    def summary(self) -> list[tuple[str, str]]:
        rows = {
            "verdict": str(self.verdict),
            "message": self.message,
            "loss": f"{self.fun:.6g}",
            "validation loss": self.validation_loss is not None and f"{self.validation_loss:.6g}",
            "method": f"{self.method}, with {self.derivatives} derivatives",
            "work": f"{self.epochs:,} epochs, {self.nit:,} steps",
        }
        return [(label, text) for label, text in rows.items() if text]

    def _json_fields(self) -> dict[str, Any]:
        return self._pick(
            "x fun validation_loss success completed verdict message method derivatives epochs nit"
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the learning curve.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, in a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn in.
        """
        from talweg.learn.plot import plot_training

        curve, title = self.history, f"Training by {self.method}"
        return plot_training(ax, title, curve.loss, curve.validation_loss, self.completed)
