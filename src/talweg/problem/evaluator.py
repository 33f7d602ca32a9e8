"""The evaluator: values and derivatives of one function, traced if possible.

Tracing may only ever change speed and precision. Whatever cannot be traced, and whatever fails
validation against the user's function, falls back to calls of that function.

`server` has the requests and their counts, and `dispatch` the choice among control-flow paths.
This module adds the course of a solve, snapshots of the user's data, and limits at singularities.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from enum import StrEnum
from functools import partial
from typing import Any

import numpy as np

from talweg.native.kernel import Floats
from talweg.problem.bounds import Box
from talweg.problem.budget import Budget
from talweg.problem.dispatch import MOST_PATHS, Dispatcher
from talweg.problem.frameworks import gradient_advice
from talweg.problem.function import Function
from talweg.problem.parameters import Layout
from talweg.problem.server import (
    GRADIENT,
    HESSIAN,
    HESSIAN_TIMES,
    JACOBIAN,
    NO_FRAMES,
    TIMES_JACOBIAN,
    VALUE,
    VALUES,
)
from talweg.problem.traced import trace_cache
from talweg.problem.traced.limits import Derivative, Limits, is_on_bound
from talweg.problem.traced.path import Path, explain_undefined
from talweg.problem.traced.paths import DISAGREES, Paths, checked_near
from talweg.storage import reduce_to_arguments
from talweg.trace.changes import Monitor
from talweg.trace.snapshot import Snapshot
from talweg.trace.tape import Untraceable

_PROGRAM_COST, _ENTRY_COST = 5e6, 2e4  # Nanoseconds to build a program, and per tape entry.


class Derivatives(StrEnum):
    """Where the derivatives came from. Each member equals its text."""

    EXACT = "exact"
    """Automatic differentiation of the traced function."""
    GIVEN = "given"
    """The user's `jac`."""
    DIFFERENCES = "finite differences"
    """Finite differences of the function's values."""

    __reduce_ex__ = reduce_to_arguments  # type: ignore[assignment]

    def __repr__(self) -> str:
        return repr(self.value)


_EXACT = Derivatives.EXACT  # Looking it up would cost a hundredth of a small solve.


class Evaluator(Dispatcher):
    """Evaluates one function for one solve at a time. Kernels are handed its `objective`.

    `trace` is True to demand exact derivatives, False to call the function as a black box, and
    None to trace it if that can be done and the user gave no `jac`.
    """

    _is_frozen = False  # Whether the function is a snapshot of the one that was `given`.
    _is_trusted = False  # Whether the path is of another function, and so cannot be validated.
    _confirmations = 0
    _limits: Limits | None = None
    _may_be_stale = False  # Whether a run may hold a value from before the function changed.

    def __init__(self, function: Function, x0: Floats, trace: bool | None) -> None:
        self.function = self.given = function
        self._start, self._demanded = x0, bool(trace)
        self._open()
        self._paths = Paths(MOST_PATHS)
        if trace or (trace is None and function.jac is None):
            found = self._first_path(x0)
            if isinstance(found, Path):
                self._link(found)
            else:
                if trace:  # An error of the user's own comes first.
                    (self.blackbox.values if function.vector else self.blackbox.value)(x0)
                self._fall_back(found)
        if function.vector:
            traced = self._paths and self._paths[0].translation
            self.size = traced.size if traced else len(self.blackbox.values(x0))
        self._reset_allowance()

    def _first_path(self, x0: Floats) -> Path | Untraceable:
        """Return a validated path, from the trace cache if possible, or why there is none."""
        kind = self._cached_kind()
        if kind and (path := trace_cache.cached_path(self.function, x0, kind)) is not None:
            return path
        try:
            path = checked_near(self._path_at(x0), x0)
        except Untraceable as refusal:
            return refusal
        if kind:
            trace_cache.keep_path(path, kind)
        return path

    def _cached_kind(self) -> type[Path] | None:
        """Return the type of the paths that the trace cache is to keep, if any."""
        return Path if type(self) is Evaluator else None

    def compile(self) -> None:
        """JIT-compile now, for many solves."""
        for path in self._paths.copy():
            for request in (VALUES,) if self.function.vector else (VALUE, GRADIENT):
                path.binding(request).program.compile()
            self._link(path)

    def clone(self, stand_in: Path | None = None) -> "Evaluator":
        """Return an evaluator for another thread, or one that trusts a `stand_in` for the path."""
        clone = copy(self)
        clone._open()
        clone._limits = None
        clone._paths = Paths(MOST_PATHS)
        clone._is_trusted |= stand_in is not None
        if self._paths:
            clone._link(stand_in or self._paths[0].clone())
        return clone

    @property
    def has_kinks(self) -> bool:
        """Whether the trace shows terms such as `abs` and `maximum`, which can be smoothed."""
        return bool(self._paths and self._paths[0].translation.kinks)

    @property
    def may_be_unrolled(self) -> bool:
        """Whether a trace without subgraphs may succeed: none has failed, or has met a solver."""
        if not self._paths:
            return self._refusal is None
        graph = self._paths[0].translation.replay.graph
        nested = (node.op.name for node in graph.nodes.values() if node.op.push)
        return not graph.is_nested or set(nested) == {"scan"}

    def derived(
        self,
        fun: Callable[[Floats], Any],
        x: Floats,
        jac: bool | None = None,
        others: Sequence["Evaluator"] = (),
        box: Box | None = None,
    ) -> "Evaluator":
        """Return an evaluator for our own function, which calls this one and perhaps `others`."""
        derived = Evaluator(Function(fun, Layout(len(x), x.shape), (), 1.0, box, jac), x, False)
        derived.sources = [source for own in (self, *others) for source in own.sources]
        derived.budget = self.budget
        if self.objective.prefetches and fun == self.value:
            derived.blackbox.hint, derived.objective.prefetches = self.prefetch, 1
        return derived

    @property
    def derivatives(self) -> Derivatives:
        if self._paths and not self._ended_off_path:
            return _EXACT
        return Derivatives.GIVEN if self.function.gives_gradient else Derivatives.DIFFERENCES

    @property
    def work(self) -> float:
        """Roughly how many operations a value and gradient take, if the function is traced."""
        return self.objective.cost

    @property
    def why_not_exact(self) -> str:
        """A sentence that says why tracing failed, or an empty string."""
        has_failed = self._refusal or self._ended_off_path
        if not has_failed or self.derivatives is not Derivatives.DIFFERENCES:
            return ""
        cause = self._refusal or "the function keeps taking new branches"
        advice = gradient_advice(self.given)
        return f"The derivatives are finite differences, because {cause}. {advice}".rstrip()

    @property
    def ode_tolerances(self) -> tuple[float, float]:
        """The relative tolerance that a traced function asks of an ODE solver, and the one used."""
        return self._paths[0].ode_tolerances if self._paths else (0.0, 0.0)

    def is_jacobian_right(self, x: Floats, x0: Floats) -> bool:
        """Whether the Jacobian that Gauss-Newton steps have used agrees with the values."""
        return True

    def explain_undefined(self, x: Floats) -> str:
        """Return the line and operation that first makes NaN or infinity at x, if it is known."""
        return explain_undefined(self.function, x) if self.function.jac is not True else ""

    # Answering requests

    def answer(self, request: int, x: Floats, v: Floats, out: Floats) -> float:
        """Carry out a `Request`: by the linked path, by another, or by the black box."""
        if not self._paths or request in (HESSIAN, JACOBIAN):
            return self._answer_from_blackbox(request, x, v, out)
        if self._frames[request] or not self._is_off_path:
            if (value := self._answer_on(self._paths[0], request, x, v, out)) is not None:
                if self._takes_limits and request not in (VALUE, VALUES):
                    again = partial(self._array, request, v=v, length=len(out))
                    out[:] = self.with_limits(x, 1 + (request == HESSIAN_TIMES), out, again)
                return value
        return self._answer_off_path(request, x, v, out)

    def value(self, x: Floats) -> float:
        """Return f(x), by the gradient's program until a program for values alone would pay."""
        if self._paths and not self._frames[VALUE] and not self._is_off_path:
            spent = self._answered[VALUE] * self.objective.cost
            if spent > _PROGRAM_COST + _ENTRY_COST * self._paths[0].length:
                return self.answer(VALUE, x, x, x)
            self._count(VALUE)
            if (value := self._paths[0].compiled(x)) is not None:
                return value
            self._answered[VALUE] -= 1
            return self._answer_off_path(VALUE, x, x, x)
        return self.answer(VALUE, x, x, x)

    # The start and the end of a run

    def begin(self, budget: Budget) -> None:
        """Start a solve: count from zero, under the limits of `budget`."""
        self.budget, objective, blackbox = budget, self.objective, self.blackbox
        objective.answered = NO_FRAMES
        self._takes_limits = False  # The programs are linked again as they are asked for.
        if blackbox.nfev or blackbox.njev:
            blackbox.nfev = blackbox.njev = blackbox.nhev = 0
            blackbox.forget()
            self._reset_allowance()
            if self._is_off_path:
                self._link(self._paths[0])
        if self._paths:
            self._polled, self._answers_at_poll = budget.started, 0
            self._credit_per_poll = credit = self._first_credit
            objective.credit = credit if credit < budget.maxfev else int(budget.maxfev)
        answered = self._answered
        blackbox.before_call = lambda nfev: budget.check(nfev + answered[0] + answered[1])

    def confirm(self, x: Floats, value: float = math.nan) -> bool:
        """Return whether a run that ended at x with `value` evaluated the user's function exactly.

        If not, the evaluator has retraced, fallen back or begun to take limits, and the run must
        be restarted from x.
        """
        if self._is_off_path:
            self._ended_off_path = not self._resumes_left or not self._trace_at(x)
            self._resumes_left = max(0, self._resumes_left - 1)
            return self._ended_off_path
        if self._may_be_stale and self._was_stale(x, value):
            return False
        if (box := self.function.box) and is_on_bound(x, *box) and self.switch_to_limits(x):
            return False
        self._confirmations += 1
        # A frozen function cannot change, so its checks back off: the 1st, 2nd, 4th, 8th...
        if self._is_trusted or (self._is_frozen and self._confirmations.bit_count() > 1):
            return True
        if len(self._paths) == 1 and not self.blackbox.nfev and math.isfinite(value):
            agrees = self._paths[0].agrees(x, value)
        else:
            agrees = self._paths.agree(x)
        if not agrees and self._is_frozen:  # The copy has missed something.
            self.follow_change(x)
        elif not agrees:
            self._fall_back(Untraceable(DISAGREES))
        return agrees

    def _was_stale(self, x: Floats, value: float) -> bool:
        self._may_be_stale = False
        if self.function.vector:
            return False
        now = self.value(x)
        # A function that differs from call to call is stochastic, and no value of it is stale.
        return not math.isclose(now, value, rel_tol=1e-12) and now == self.value(x)

    # Snapshots, and changes to the user's data

    def frozen_path(self) -> Path | None:
        """Return the path of a copy of the function and its data, if all can be copied."""
        if not self._paths:
            return None
        snapshot = Snapshot((self.given.fun, self.given.args), packages=None)
        if snapshot.is_whole:
            fun, args = snapshot.copy
            with suppress(Untraceable):
                path = Path(replace(self.given, fun=fun, args=args), self._start)
                ours, theirs = path.compiled(self._start), self.path.compiled(self._start)
                if np.array_equal(ours, theirs, equal_nan=True):
                    return path
        return None

    def freeze(self, path: Path) -> None:
        """Switch to the `frozen_path`, which later changes to the user's data do not affect."""
        self.function = self.blackbox.function = path.function
        self._is_frozen = True
        self._paths.clear()
        self._link(path)

    def monitor(self, writer: Any = None) -> Monitor:
        """Return a monitor of all that the function reads. Only a `writer` is to change that."""
        packages = None if self._paths else frozenset[str]()
        return Monitor((self.given.fun, self.given.args), packages, writer)

    def follow_change(self, x: Floats) -> None:
        """Drop any snapshot and trace again at x, since the function may have changed."""
        self.function = self.blackbox.function = self.given
        self._is_frozen, self._may_be_stale = False, True
        self.blackbox.forget_values()
        if self._paths:
            self._paths.clear()
            found = self._first_path(x)
            if isinstance(found, Path):
                self._link(found)
            else:
                self._fall_back(found)

    def suspect_change(self) -> None:
        """Note that a black box may have changed, so that `confirm` evaluates it again."""
        self._may_be_stale = True

    # Limits at singularities, where the chain rule may miss a derivative (see `traced.limits`)

    def switch_to_limits(self, x: Floats) -> bool:
        """Take limits for the rest of the solve if the chain rule is wrong at x, and say if so."""
        if self._takes_limits or self._is_trusted or not self._is_singular(x, 1):
            return False
        if self.function.vector:
            request, v = TIMES_JACOBIAN, np.cos(np.arange(self.size))
        else:
            request, v = GRADIENT, x
        plain = self._array(request, x, v, len(x))
        limit = self.with_limits(x, 1, plain, lambda z: self._array(request, z, v, len(x)))
        self._takes_limits = not np.array_equal(limit, plain, equal_nan=True)
        if self._takes_limits and self._paths:
            self._link(self._paths[0])
        return self._takes_limits

    def with_limits(self, x: Floats, order: int, plain: Floats, derivative: Derivative) -> Floats:
        """Return `plain`, which is `derivative(x)`, corrected if x lies at a singularity."""
        return self._limit(x, order, plain, derivative) if self._is_singular(x, order) else plain

    def _limit(self, x: Floats, order: int, plain: Floats, derivative: Derivative) -> Floats:
        value = self.values if self.function.vector else self.value
        assert self._limits is not None
        before, self._takes_limits = self._takes_limits, False
        try:
            with self.probing():
                return self._limits.corrected(value, derivative, x, plain, order)
        finally:
            self._takes_limits = before
            if before and self._paths:
                self._link(self._paths[0])

    def value_and_limit(self, x: Floats, out: Floats) -> float:
        """Do as `value_and_gradient` does, but take the limit at a singularity."""
        value: float | None
        if (box := self.function.box) and is_on_bound(x, *box):  # On a bound a kink has one side.
            value = self.answer(GRADIENT, x, x, out)
            if self._is_singular(x, 2):
                out[:] = self._limit(x, 1, out, self.gradient)
            return value
        if not self._paths or self._paths[0].translation.singularity_counter(1) is None:
            return self.answer(GRADIENT, x, x, out)
        self._limits = self._limits or Limits(self._start, self.function.box)
        if (value := self._limits.regular_gradient(self._paths[0], x, out)) is None:
            value = self.answer(GRADIENT, x, x, out)
            out[:] = self.with_limits(x, 1, out, self.gradient)
        return value

    def _is_singular(self, x: Floats, order: int) -> bool:
        if not self._paths or self.function.single:
            return False
        if (counter := self._paths[0].translation.singularity_counter(order)) is None:
            return False
        self._limits = self._limits or Limits(self._start, self.function.box)
        return self._limits.is_singular(self._paths[0], counter, x)
