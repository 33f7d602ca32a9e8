"""What `train` returns."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from talweg.native.kernel import Floats, Integers
from talweg.problem.evaluator import Derivatives
from talweg.verdict.verdict import Verdict

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Ending(StrEnum):
    """The verdicts that pickles of earlier releases hold. New results have a `Verdict`."""

    BUDGET = "budget"
    STALLED = "stalled"
    CONVERGED = "converged"
    INTERRUPTED = "interrupted"
    DIVERGED = "diverged"
    UNDEFINED = "undefined"

    @property
    def verdict(self) -> Verdict:
        """The same in the common vocabulary. A point that had converged was never tested."""
        return Verdict.UNVERIFIED if self is Ending.CONVERGED else Verdict(self.value)


class Outcome(NamedTuple):
    verdict: Verdict
    message: str
    completed: bool = True


@dataclass(frozen=True)
class Curve:
    """A learning curve, with an entry for each epoch.

    Attributes:
        loss: The mean loss of the epoch's batches, each as it was before its step. For a method
            that sees all the data at once, the loss after the step.
        validation_loss: That of the validation data at the end of the epoch, if there are any.
        seconds: From the first step to the end of the epoch.
        x: With `record=True`, the flat parameters at the start and after each step. A long or
            wide run keeps every `stride`-th, and the last.
        nit: For each row of `x`, the steps that led to it.
        stride: 1 if every step was kept.
    """

    loss: Floats
    validation_loss: Floats | None
    seconds: Floats
    x: Floats | None = None
    nit: Integers | None = None
    stride: int = 1

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self.x is not None and self.nit is None:  # Earlier releases kept every step.
            vars(self)["nit"] = np.arange(len(self.x))


class Report(NamedTuple):
    """What a callback gets after each epoch. The first `epoch` is 1."""

    epoch: int
    x: Any
    loss: float
    validation_loss: float | None


class Continuation(NamedTuple):
    """What a later training needs to go on where one has ended."""

    method: Any
    memory: Floats


@dataclass(repr=False)
class Training:
    """The parameters that `train` found, and how it came by them.

    Attributes
    ----------
    x
        The parameters, in the structure that they were given in. `params` is the same.
    fun : float
        The mean loss of all the training data at `x`.
    validation_loss : float or None
        That of the validation data, if there are any.
    success : bool
        Whether `x` passed the tests for a local minimum of the mean loss, as for `minimize`.
        Only a method on all the data, such as L-BFGS, can earn it.
    completed : bool
        Whether it ran its course, and the loss stayed finite and did not blow up. This is what
        to check after a stochastic method.
    verdict : Verdict
        How it ended, in one word, and `message` in a few sentences.
    epochs, nit : int
        How many epochs and steps were done.
    history : Curve
        The learning curve.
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

    @property
    def params(self) -> Any:
        return self.x

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if isinstance(ending := state["verdict"], Ending):  # Its `success` meant `completed`.
            self.success, self.completed, self.verdict = False, state["success"], ending.verdict

    def __repr__(self) -> str:
        rows = {
            "verdict": self.verdict,
            "message": self.message.replace("\n", "\n" + " " * 17),
            "loss": f"{self.fun:.6g}",
            "validation loss": self.validation_loss is not None and f"{self.validation_loss:.6g}",
            "method": f"{self.method}, with {self.derivatives} derivatives",
            "work": f"{self.epochs:,} epochs, {self.nit:,} steps",
        }
        return "\n".join(f"{label:>15}  {text}" for label, text in rows.items() if text)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the learning curve, and return the axes."""
        from talweg.learn.plot import plot_training

        return plot_training(self, ax)
