"""`AskTell`. Its state is its arguments and a log of values, from which the search is replayed."""

import math
from collections import Counter
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from talweg.errors import DomainError
from talweg.files import FilePath
from talweg.methods.options import FLAG
from talweg.methods.stored import METHOD
from talweg.problem.bounds import Box
from talweg.problem.budget import StoppedByCallback
from talweg.problem.function import Function
from talweg.problem.parameters import real_numbers
from talweg.solve.ask_tell import stored
from talweg.solve.ask_tell.replay import Replay, Trial
from talweg.solve.inputs import read_function
from talweg.solve.result import Result
from talweg.solve.settings import Settings, read_settings
from talweg.solve.solving import cut_short
from talweg.storage import Stored, restore
from talweg.storage.schema import Data
from talweg.types import BoundsLike, MethodLike, Options, PointLike
from talweg.wording import counted


class AskTell(Stored):
    """The search of `minimize` for a function that you evaluate, as in an experiment or a queue.

    `ask` gives a batch of points, and `tell` takes their values. It can be stored at any time, by
    `save` or by pickle, and taken up in another process.

    Parameters
    ----------
    x0 : array_like, dict or tuple
        The starting point. All points have its structure.
    method : str or Method, optional
        As for `minimize`.
    bounds : sequence, dict or scipy.optimize.Bounds, optional
        As for `minimize`. No point lies outside them.
    maximize : bool, optional
        Whether to look for a maximum instead.
    tol : float, optional
        A tolerance at which to stop early.
    options : dict, optional
        As for `minimize`, but without `maxtime` and `workers`. `maxfev` limits the values.

    See Also
    --------
    minimize : The same search, for a function that Python can call.

    Notes
    -----
    Each new batch comes from replaying the search on the values told so far. If another release or
    processor takes other steps, the search goes on from the best point told.

    Examples
    --------
    >>> import talweg as tw
    >>> search = tw.AskTell({"heat": 1.0, "time": 1.0}, bounds={"heat": (0, 5)})
    >>> while not search.done:
    ...     points = search.ask()
    ...     search.tell(points, [(p["heat"] - 2) ** 2 + (p["time"] - 3) ** 2 for p in points])
    >>> print(search.result.verdict, round(search.result.x["heat"], 6))
    minimum 2.0
    """

    _kind = "AskTell"

    def __init__(
        self,
        x0: PointLike,
        method: MethodLike | None = None,
        bounds: BoundsLike | None = None,
        *,
        maximize: bool = False,
        tol: float | None = None,
        options: Options | None = None,
    ) -> None:
        sign = -1.0 if FLAG.check("maximize", maximize) else 1.0
        self._function, x = read_function(float, x0, sign=sign, bounds=bounds)
        settings = read_settings(method, tol, options)
        if settings.maxtime < math.inf or settings.workers is not None or settings.trace:
            raise ValueError("AskTell takes no maxtime, workers or trace: it calls no function.")
        self._method = method() if isinstance(method, type) else method
        self._tol, self._options = tol, {}
        for name, value in (options or {}).items():  # A seed that was drawn must stay the same.
            is_seed = name.lower() == "seed" and hasattr(settings.method, "seed")
            self._options[name] = getattr(settings.method, name.lower()) if is_seed else value
        self._options, self._x0 = deepcopy(self._options), x.tobytes()
        self._trials: list[Trial] = []
        self._retired = 0  # How many trials are of earlier searches, from which replays departed.
        self._replay: Replay | None = None
        self._pending = self._replayed().wanted.copy()

    @property
    def done(self) -> bool:
        """Whether the search has ended, for whatever reason `result` gives."""
        return not self._pending

    @property
    def result(self) -> Result | None:
        """The result, or before the end the best point told. It is None until there is one."""
        if not self._trials:
            return None
        result = self._replayed().result
        result.nfev = len(self._trials)
        if not self.done:
            result = deepcopy(result)
            point, value = self._best(self._trials)
            run, x = result.run, np.frombuffer(point).copy()
            if not np.array_equal(x, run.x) or run.value != result.sign * value:
                run.move(x, result.sign * value)
            result.x, result.finding = result.layout.build(x), cut_short(run, StoppedByCallback())
            result.message = (
                f"The search awaits {counted(len(self._pending), 'value')}. "
                "This is the best point so far."
            )
        return result

    def ask(self) -> list[Any]:
        """Return the points whose values are awaited. They may be evaluated side by side.

        Returns
        -------
        list
            Points in the structure of `x0`, or none if the search is `done`. Until they are told,
            asking again gives them again. One that comes twice is to be measured twice.
        """
        return [self._function.layout.build(np.frombuffer(p).copy()) for p in self._pending]

    def tell(self, points: Iterable[PointLike], values: ArrayLike) -> None:
        """Record the values at some or all of the points from `ask`, in any order.

        Parameters
        ----------
        points : sequence
            The points, with all their digits.
        values : array_like
            A value for each. NaN says that the function has none there. Leave out a run that
            failed by chance, and `ask` will repeat its point.

        Raises
        ------
        ValueError
            If a point is not awaited. Nothing is then recorded.
        DomainError
            If the value at the start is not finite. That point is then still awaited.
        """
        layout, numbers = self._function.layout, real_numbers(values, "values").ravel().tolist()
        told = [layout.flatten(point, "Each of the points").tobytes() for point in points]
        if len(told) != len(numbers):
            raise ValueError(
                f"tell got {counted(len(told), 'point')} and {counted(len(numbers), 'value')}."
            )
        pending = Counter(self._pending)
        for point in told:
            if not pending[point]:
                raise ValueError(
                    f"No value is awaited at {np.frombuffer(point)}. Tell each point from ask() "
                    "once, with all its digits."
                )
            pending[point] -= 1
        if not self._trials and not any(map(math.isfinite, numbers)) and numbers:
            raise DomainError(
                f"The objective is {numbers[0]} at the starting point. Measure it again, or start "
                "where it is finite."
            )
        before = self._trials, self._pending, self._retired
        try:
            self._trials = [*self._trials, *map(Trial, told, numbers)]
            self._pending, self._replay = list(pending.elements()), None
            if not self._pending:
                self._pending = self._next_batch()
        except BaseException:  # Such as Ctrl-C, after which the search must not seem to be done.
            (self._trials, self._pending, self._retired), self._replay = before, None
            raise

    def save(self, path: FilePath) -> None:
        """Write the search to a JSON file, which is replaced only once the new one is complete.

        Parameters
        ----------
        path : str or path
            The file.
        """
        stored.write(path, self._store())

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Take up a search that was saved.

        Parameters
        ----------
        path : str or path
            The file.

        Returns
        -------
        AskTell
            The search, which awaits the same points as before.
        """
        return restore(cls, *stored.read(path))

    def __repr__(self) -> str:
        state = "done" if self.done else f"{len(self._pending)} awaited"
        return f"<AskTell: {counted(len(self._trials), 'value')} told, {state}>"

    def _best(self, trials: list[Trial]) -> Trial:
        finite = (trial for trial in trials if math.isfinite(trial.value))
        return min(finite, key=lambda trial: self._function.sign * trial.value)

    def _replayed(self) -> Replay:
        if self._replay is None:
            settings = read_settings(self._method, self._tol, self._options)
            start, trials = self._x0, self._trials[self._retired :]
            if self._retired:
                best = self._best(self._trials[: self._retired])
                start, trials = best.point, [best, *trials]
                settings = _after(self._retired - 1, settings)
            self._replay = Replay(self._function, settings, start, trials)
        return self._replay

    def _has_departed(self) -> bool:
        """Whether the replay has left out values. That is no loss if it has ended below them."""
        replay, sign = self._replayed(), self._function.sign
        if replay.wanted:
            return bool(replay.unused)
        return any(sign * value < replay.result.run.value for value in replay.unused)

    def _next_batch(self) -> list[bytes]:
        if self._has_departed():
            self._retired, self._replay = len(self._trials), None
        return self._replayed().wanted.copy()

    def _store(self) -> Data:
        function = self._function
        return {
            "layout": stored.store_layout(function.layout),
            "x0": np.frombuffer(self._x0).tolist(),
            "bounds": None if function.box is None else np.array(function.box).tolist(),
            "maximize": function.sign < 0,
            "method": METHOD.store(self._method),
            "tol": self._tol,
            "options": self._options,
            "points": [np.frombuffer(trial.point).tolist() for trial in self._trials],
            "values": [trial.value for trial in self._trials],
            "retired": self._retired,
            "pending": [np.frombuffer(point).tolist() for point in self._pending],
        }

    def _restore(self, data: Data) -> None:
        box = None if data["bounds"] is None else Box(*np.array(data["bounds"], float))
        layout, sign = stored.restore_layout(data["layout"]), -1.0 if data["maximize"] else 1.0
        self._function, self._x0 = Function(float, layout, (), sign, box), _bytes(data["x0"])
        self._method, self._tol = METHOD.restore(data["method"]), data["tol"]
        self._options, self._retired, self._replay = data["options"], data["retired"], None
        self._trials = list(map(Trial, map(_bytes, data["points"]), data["values"]))
        # Points that are under way are still accepted, whatever a replay would now ask for.
        self._pending = list(map(_bytes, data["pending"])) or self._next_batch()


def _bytes(point: list[float]) -> bytes:
    return np.array(point, float).tobytes()


def _after(spent: int, settings: Settings) -> Settings:
    """Return the settings for a search that follows so many calls."""
    wide = settings.if_wide and (settings.if_wide[0], _after(spent, settings.if_wide[1]))
    return replace(settings, maxfev=max(settings.maxfev - spent, 1), if_wide=wide)
