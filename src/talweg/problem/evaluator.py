"""The Python side of an objective: it answers what no linked program does.

Tracing may only ever change speed and precision. Whatever cannot be traced, and whatever fails
the check against the real function, is answered by calling the real function.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from ctypes import addressof
from dataclasses import replace
from enum import StrEnum
from typing import Any

import numpy as np

from talweg.native.kernel import Floats
from talweg.problem import matrices
from talweg.problem.blackbox.calls import BlackBox
from talweg.problem.bounds import Box
from talweg.problem.budget import Watch
from talweg.problem.function import Function
from talweg.problem.objective import Objective, Request
from talweg.problem.parameters import Layout
from talweg.problem.traced import trace_cache
from talweg.problem.traced.limits import Derivative, Limits, touches
from talweg.problem.traced.path import Path, explain_undefined
from talweg.problem.traced.paths import DISAGREES, Paths, checked_at, checked_near, demanded_error
from talweg.trace.changes import Monitor
from talweg.trace.snapshot import Snapshot
from talweg.trace.tape import Untraceable

VALUE, GRADIENT, POLL = int(Request.VALUE), int(Request.GRADIENT), int(Request.POLL)
HESSIAN_TIMES, HESSIAN = int(Request.HESSIAN_TIMES), int(Request.HESSIAN)
VALUES, JACOBIAN = int(Request.VALUES), int(Request.JACOBIAN)
JACOBIAN_TIMES, TIMES_JACOBIAN = int(Request.JACOBIAN_TIMES), int(Request.TIMES_JACOBIAN)
SQUARES, SQUARES_IN_BASIS = int(Request.SQUARES), int(Request.SQUARES_IN_BASIS)

_NONE = Objective().frames
_POLL_EVERY = 2e-3  # Seconds.
_PROGRAM_COST, _ENTRY_COST = 5e6, 2e4  # Nanoseconds to make one, and for each entry of its tape.

# When the function takes a branch that no trace has, it is traced again while that is cheap, and
# after that as often as plain calls have paid for. So it is never much slower than a black box.
_MOST_PATHS = 4
_FREE_ENTRIES = 4000
_LEAST_ENTRIES = 400  # What even the shortest trace is charged.
_CALLS_PER_TRACE = 150


class Derivatives(StrEnum):
    """Where the derivatives came from."""

    EXACT = "exact"
    GIVEN = "given"
    DIFFERENCES = "finite differences"


_EXACT = Derivatives.EXACT  # Looking it up would cost a hundredth of a small solve.


class Evaluator:
    """Evaluates one function for one solve at a time. Kernels are handed its `objective`.

    `trace` is True to demand exact derivatives, False to call the function as a black box, and
    None to trace it if that can be done and the user gave no `jac`.
    """

    _refusal: Untraceable | None = None
    watch: Watch | None = None
    size = 1
    """How many values the function has."""
    residual_count = 0
    """How many residuals the trace shows, if it is a sum of squares that programs can serve."""
    is_branchless = False
    """Whether programs answer at every point, so that a probe never calls the user's function."""
    _is_frozen = False  # Whether the function is a snapshot of the one that was `given`.
    _is_trusted = False  # Whether the path stands in for another function.
    _checks_due = 0
    _takes_limits = False
    _limits: Limits | None = None
    _may_be_stale = False  # Whether a search may hold a value from before the function changed.
    _is_astray = False  # Whether derivatives are differences for now, for want of a path.
    _ended_astray = False
    _returns_left: int

    def __init__(self, function: Function, x0: Floats, trace: bool | None) -> None:
        self.function = self.given = function
        self._start, self._demanded = x0, bool(trace)
        self._open()
        self._paths = Paths(_MOST_PATHS)
        if trace or (trace is None and function.jac is None):
            found = self._first_path(x0)
            if isinstance(found, Path):
                self._adopt(found)
            else:
                if trace:  # An error of the user's own comes first.
                    (self.blackbox.values if function.vector else self.blackbox.value)(x0)
                self._give_up(found)
        if function.vector:
            traced = self._paths and self._paths[0].translation
            self.size = traced.size if traced else len(self.blackbox.values(x0))
        self._reset_allowance()

    def _open(self) -> None:
        self.objective = objective = Objective(server=id(self), cost=math.inf)
        self._frames, self._answered, self._limits = objective.frames, objective.answered, None
        self.blackbox = self._new_blackbox()
        self.sources = [self.blackbox]
        """The black boxes that call the user's own functions."""
        if (box := self.function.box) is not None:
            objective.lower, objective.upper = box.lower.ctypes.data, box.upper.ctypes.data

    def _new_blackbox(self) -> BlackBox:
        return BlackBox(self.function, self.objective)

    def _first_path(self, x0: Floats) -> Path | Untraceable:
        path = trace_cache.cached_path(self.function, x0) if type(self) is Evaluator else None
        if path is not None:
            return path
        try:
            path = checked_near(self._path_at(x0), x0)
        except Untraceable as refusal:
            return refusal
        trace_cache.keep_path(path)
        return path

    def _path_at(self, x: Floats) -> Path:
        return Path(self.function, x)

    def frozen_path(self) -> Path | None:
        """Return the path of a copy of the function and its data, if all can be copied."""
        if not self._paths:
            return None
        snapshot = Snapshot((self.given.fun, self.given.args), packages=None)
        if snapshot.is_whole:
            fun, args = snapshot.copy
            with suppress(Untraceable):
                path = Path(replace(self.given, fun=fun, args=args), self._start)
                if np.array_equal(
                    path.compiled(self._start), self.path.compiled(self._start), True
                ):
                    return path
        return None

    def freeze(self, path: Path) -> None:
        """Go on with the `frozen_path`, which later changes do not reach."""
        self.function = self.blackbox.function = path.function
        self._is_frozen = True
        self._paths.clear()
        self._adopt(path)

    def monitor(self, writer: Any = None) -> Monitor:
        """Return a monitor of all that the function reads. Only a `writer` is to change that."""
        packages = None if self._paths else frozenset[str]()
        return Monitor((self.given.fun, self.given.args), packages, writer)

    def follow_change(self, x: Floats) -> None:
        """Answer from now on for the function as it is, which may have changed during a search."""
        self.function = self.blackbox.function = self.given
        self._is_frozen, self._may_be_stale = False, True
        self.blackbox.forget_values()
        if self._paths:
            self._paths.clear()
            found = self._first_path(x)
            if isinstance(found, Path):
                self._adopt(found)
            else:
                self._give_up(found)

    def suspect_change(self) -> None:
        """Note that a black box may have changed unseen, so that its last value is taken again."""
        self._may_be_stale = True

    def compile(self) -> None:
        """Compile now, for many solves."""
        for path in self._paths.copy():
            for request in (VALUES,) if self.function.vector else (VALUE, GRADIENT):
                path.binding(request).program.compile()
            self._adopt(path)

    def clone(self, stand_in: Path | None = None) -> "Evaluator":
        """Return an evaluator for another thread, or one that trusts a `stand_in` for the path."""
        twin = copy(self)
        twin._open()
        twin._paths = Paths(_MOST_PATHS)
        twin._is_trusted |= stand_in is not None
        if self._paths:
            twin._adopt(stand_in or self._paths[0].clone())
        return twin

    @property
    def path(self) -> Path:
        """The linked path of a traced function."""
        return self._paths[0]

    @property
    def has_kinks(self) -> bool:
        """Whether the trace shows terms such as `abs` and `maximum`, which can be rounded off."""
        return bool(self._paths and self._paths[0].translation.kinks)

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
        derived.watch = self.watch
        return derived

    @contextmanager
    def probing(self) -> Iterator[list[tuple[Floats, Exception]]]:
        """Evaluate at points that the user did not choose, and yield a list for their errors.

        Where the user's function raises one, its value is NaN. NumPy's warnings are off.
        """
        kept = [blackbox.failures for blackbox in self.sources]
        failures: list[tuple[Floats, Exception]] = []
        for blackbox in self.sources:
            blackbox.failures = failures
        try:
            with np.errstate(all="ignore"):
                yield failures
        finally:
            for blackbox, before in zip(self.sources, kept):
                blackbox.failures = before

    def count_as_own(self, other: "Evaluator") -> None:
        """Add the evaluations of another's solve to those of this one."""
        values, gradients, _ = other.counts()
        self._answered[VALUE] += values - gradients
        self._answered[GRADIENT] += gradients
        self.objective.credit = 0  # What was granted earlier may be spent now.

    @property
    def derivatives(self) -> Derivatives:
        if self._paths and not self._ended_astray:
            return _EXACT
        return Derivatives.GIVEN if self.function.gives_gradient else Derivatives.DIFFERENCES

    @property
    def work(self) -> float:
        """Roughly how many operations a value and gradient take, if the function is traced."""
        return self.objective.cost

    @property
    def why_not_exact(self) -> str:
        """A sentence that says why tracing was tried in vain, or nothing."""
        if (
            not (self._refusal or self._ended_astray)
            or self.derivatives is not Derivatives.DIFFERENCES
        ):
            return ""
        cause = self._refusal or "the function keeps taking new branches"
        return f"The derivatives are finite differences, because {cause}."

    def begin(self, watch: Watch) -> None:
        """Start a solve: count from zero, under the limits of `watch`."""
        self.watch, objective, blackbox = watch, self.objective, self.blackbox
        objective.answered = _NONE
        self._takes_limits = False  # The programs are linked again as they are asked for.
        if blackbox.nfev or blackbox.njev:
            blackbox.nfev = blackbox.njev = blackbox.nhev = 0
            blackbox.forget()
            self._reset_allowance()
            if self._is_astray:
                self._adopt(self._paths[0])
        if self._paths:
            self._polled, self._batch = watch.started, self._first_batch
            objective.credit = self._batch if self._batch < watch.maxfev else int(watch.maxfev)
        answered = self._answered
        blackbox.before_call = lambda nfev: watch.check(nfev + answered[0] + answered[1])

    def counts(self) -> tuple[int, int, int]:
        """Return how many values, gradients and Hessians (or products) this solve has used."""
        blackbox, answered = self.blackbox, self._answered[:]
        gradients = answered[GRADIENT] + answered[SQUARES] + answered[SQUARES_IN_BASIS]
        values = answered[VALUE] + answered[VALUES] + gradients
        return (
            blackbox.nfev + values,
            blackbox.njev + gradients,
            blackbox.nhev + answered[HESSIAN_TIMES],
        )

    def confirm(self, x: Floats, value: float = math.nan) -> bool:
        """Return whether a search that ended at x with `value` saw the real function, and exactly.

        If not, the evaluator has changed its ways, and the search must be run again from x.
        """
        if self._is_astray:
            self._ended_astray = not self._returns_left or not self._trace_at(x)
            self._returns_left = max(0, self._returns_left - 1)
            return self._ended_astray
        if self._may_be_stale and self._was_stale(x, value):
            return False
        if (box := self.function.box) and touches(x, *box) and self.begins_limits(x):
            return False
        self._checks_due += 1
        # A frozen function cannot change, so its checks grow rare: the 1st, 2nd, 4th, 8th...
        if self._is_trusted or (self._is_frozen and self._checks_due.bit_count() > 1):
            return True
        if len(self._paths) == 1 and not self.blackbox.nfev and math.isfinite(value):
            agrees = self._paths[0].agrees(x, value)
        else:
            agrees = self._paths.agree(x)
        if not agrees and self._is_frozen:  # The copy has missed something.
            self.follow_change(x)
        elif not agrees:
            self._give_up(Untraceable(DISAGREES))
        return agrees

    def _was_stale(self, x: Floats, value: float) -> bool:
        self._may_be_stale = False
        if self.function.vector:
            return False
        now = self.value(x)
        # A function that differs from call to call is random, and no value of it is stale.
        return not math.isclose(now, value, rel_tol=1e-12) and now == self.value(x)

    def begins_limits(self, x: Floats) -> bool:
        """Take limits for the rest of the solve if the chain rule errs at x, and return whether."""
        if self._takes_limits or self._is_trusted or not self._is_at_edge(x, 1):
            return False
        if self.function.vector:
            request, v = TIMES_JACOBIAN, np.cos(np.arange(self.size))
        else:
            request, v = GRADIENT, x
        plain = self._array(request, x, v, len(x))
        limit = self.with_limits(x, 1, plain, lambda z: self._array(request, z, v, len(x)))
        self._takes_limits = not np.array_equal(limit, plain, equal_nan=True)
        if self._takes_limits and self._paths:
            self._adopt(self._paths[0])
        return self._takes_limits

    def with_limits(self, x: Floats, order: int, plain: Floats, derivative: Derivative) -> Floats:
        """Return `plain`, which is `derivative(x)`, corrected if x lies at an edge of the trace."""
        return self._limit(x, order, plain, derivative) if self._is_at_edge(x, order) else plain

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
                self._adopt(self._paths[0])

    def value_and_limit(self, x: Floats, out: Floats) -> float:
        """Do as `value_and_gradient` does, but take the limit at an edge of the trace."""
        value: float | None
        if (box := self.function.box) and touches(x, *box):  # On a bound a kink has one side.
            value = self.answer(GRADIENT, x, x, out)
            if self._is_at_edge(x, 2):
                out[:] = self._limit(x, 1, out, self.gradient)
            return value
        if not self._paths or self._paths[0].translation.edge_counter(1) is None:
            return self.answer(GRADIENT, x, x, out)
        self._limits = self._limits or Limits(self._start, self.function.box)
        if (value := self._limits.gradient_off_edges(self._paths[0], x, out)) is None:
            value = self.answer(GRADIENT, x, x, out)
            out[:] = self.with_limits(x, 1, out, self.gradient)
        return value

    def _is_at_edge(self, x: Floats, order: int) -> bool:
        if not self._paths or self.function.single:
            return False
        if (counter := self._paths[0].translation.edge_counter(order)) is None:
            return False
        self._limits = self._limits or Limits(self._start, self.function.box)
        return self._limits.is_at_edge(self._paths[0], counter, x)

    def is_jacobian_right(self, x: Floats, x0: Floats) -> bool:
        """Whether the Jacobian that Gauss-Newton steps have used agrees with the values."""
        return True

    def explain_undefined(self, x: Floats) -> str:
        """Return the line and operation that first makes NaN or infinity at x, if it is known."""
        return explain_undefined(self.function, x) if self.function.jac is not True else ""

    def value(self, x: Floats) -> float:
        if self._paths and not self._frames[VALUE] and not self._is_astray:
            spent = self._answered[VALUE] * self.objective.cost
            if spent > _PROGRAM_COST + _ENTRY_COST * self._paths[0].length:
                return self.answer(VALUE, x, x, x)
            self._count(VALUE)  # A few probes do not pay for a program of their own.
            if (value := self._paths[0].compiled(x)) is not None:
                return value
            self._answered[VALUE] -= 1
            return self._answer_elsewhere(VALUE, x, x, x)
        return self.answer(VALUE, x, x, x)

    def value_and_gradient(self, x: Floats, out: Floats) -> float:
        return self.answer(GRADIENT, x, x, out)

    def gradient(self, x: Floats) -> Floats:
        return self._array(GRADIENT, x, x, len(x))

    def hessian_times(self, x: Floats, v: Floats) -> Floats:
        return self._array(HESSIAN_TIMES, x, v, len(x))

    def hessian(self, x: Floats) -> Floats:
        if not self._paths:
            return self.blackbox.hessian(x)
        H = np.empty((len(x), len(x)))
        matrices.fill_hessian(addressof(self.objective), x, H, np.empty(len(x)))
        return H

    def values(self, x: Floats) -> Floats:
        return self._array(VALUES, x, x, self.size)

    def jacobian(self, x: Floats) -> Floats:
        if not self._paths:
            return self.blackbox.jacobian(x)
        m, n = self.size, len(x)
        request = TIMES_JACOBIAN if m <= n else JACOBIAN_TIMES
        rows = np.empty((min(m, n), max(m, n)))
        matrices.fill_rows(addressof(self.objective), request, x, rows, np.empty(len(rows)))
        return rows if m <= n else rows.T

    def jacobian_times(self, x: Floats, v: Floats) -> Floats:
        return self._array(JACOBIAN_TIMES, x, v, self.size)

    def times_jacobian(self, x: Floats, weights: Floats) -> Floats:
        return self._array(TIMES_JACOBIAN, x, weights, len(x))

    def _array(self, request: int, x: Floats, v: Floats, length: int) -> Floats:
        out = np.empty(length)
        self.answer(request, x, v, out)
        return out

    def __call__(self, request: int, x: memoryview, v: memoryview, out: memoryview) -> float:
        """Serve a kernel."""
        if request == POLL:
            self._poll()
            return 0.0
        point = np.frombuffer(x)
        if request == VALUE:
            return (
                self.answer(VALUE, point, point, point)
                if self._paths
                else self.blackbox.value(point)
            )
        return self.answer(request, point, np.frombuffer(v), np.frombuffer(out))

    def answer(self, request: int, x: Floats, v: Floats, out: Floats) -> float:
        if not self._paths or request in (HESSIAN, JACOBIAN):
            return self._answer_plainly(request, x, v, out)
        if self._frames[request] or not self._is_astray:
            if (value := self._answer_on(self._paths[0], request, x, v, out)) is not None:
                if self._takes_limits and request not in (VALUE, VALUES):
                    order, again = 1 + (request == HESSIAN_TIMES), self._array
                    out[:] = self.with_limits(
                        x, order, out, lambda z: again(request, z, v, len(out))
                    )
                return value
        return self._answer_elsewhere(request, x, v, out)

    def _answer_on(
        self, path: Path, request: int, x: Floats, v: Floats, out: Floats
    ) -> float | None:
        try:
            binding = path.binding(request)
        except Untraceable:
            return None
        self._count(request)
        binding.program.compile_if_hot()
        value = binding(x, v, out)
        if value is None:
            self._answered[request] -= 1
        elif self._frames[request] != binding.address and not self._takes_limits:
            self._adopt(path)
        return value

    def _answer_elsewhere(self, request: int, x: Floats, v: Floats, out: Floats) -> float:
        """Answer at a point where the linked path does not hold."""
        for path in self._paths[not self._is_astray :]:
            if (value := self._answer_on(path, request, x, v, out)) is not None:
                return value
        blackbox, is_derivative = self.blackbox, request not in (VALUE, VALUES)
        blackbox.forgiving, self.objective.credit = True, 0
        is_defined = request != GRADIENT or math.isfinite(blackbox.value(x))
        is_free = is_derivative and (self._demanded or self._allowance > self._paths[0].length)
        if is_defined and (is_free or blackbox.nfev + is_derivative * len(x) >= self._next_trace):
            if self._trace_at(x):
                if (value := self._answer_on(self._paths[0], request, x, v, out)) is not None:
                    return value
        value = self._answer_plainly(request, x, v, out)
        if is_derivative and is_defined and self._paths:
            self._is_astray, self.objective.traced, self.objective.frames = True, 0, _NONE
        return value

    def _answer_plainly(self, request: int, x: Floats, v: Floats, out: Floats) -> float:
        blackbox = self.blackbox
        if request == VALUE:
            return blackbox.value(x)
        if request == GRADIENT:
            return blackbox.value_and_gradient(x, out)
        if request >= SQUARES:  # A black box does not show its residuals.
            out[:] = math.nan
            return blackbox.value(x)
        arrays: dict[int, Callable[[], Floats]] = {
            HESSIAN_TIMES: lambda: blackbox.hessian_times(x, v),
            HESSIAN: lambda: blackbox.hessian(x),
            VALUES: lambda: blackbox.values(x),
            JACOBIAN: lambda: blackbox.jacobian(x),
            JACOBIAN_TIMES: lambda: blackbox.linearize(x) @ v,
            TIMES_JACOBIAN: lambda: blackbox.linearize(x).T @ v,
        }
        out[:] = arrays[request]().ravel()
        return 0.0

    def _trace_at(self, x: Floats) -> bool:
        """Make the path that x lies on the linked one, and return whether that could be done."""
        self._next_trace = self.blackbox.nfev + _CALLS_PER_TRACE
        self._allowance -= _LEAST_ENTRIES
        try:
            path = self._path_at(x)
        except Untraceable as refusal:
            self._refusal = Untraceable(refusal.reason, refusal.line)
            if self._demanded and not refusal.reason.startswith("raises"):
                self._give_up(refusal)
            return False
        self._allowance -= max(0, path.length - _LEAST_ENTRIES)
        try:
            holds = checked_at(path, x) is not None
        except Untraceable as refusal:
            self._give_up(refusal)
            return False
        if holds:
            self._adopt(path)
        return holds

    def _adopt(self, path: Path) -> None:
        """Link the programs of `path`, so that kernels run them without asking."""
        self._paths.promote(path)
        objective = self.objective
        objective.frames = _NONE
        for request, binding in path.bindings.items():
            if not self._takes_limits or request in (VALUE, VALUES):
                self._frames[request] = binding.address
        program = next(iter(path.bindings.values())).program
        objective.entry, objective.traced, objective.differenced = program.entry, 1, 0
        objective.noise, objective.cost, n = 0.0, program.cost, self.function.layout.size
        self._is_astray = self._ended_astray = False
        self.residual_count = path.translation.residual_count
        self.is_branchless = not path.translation.can_decline
        self._batch = self._first_batch = max(1, int(_POLL_EVERY * 1e9 / (program.cost + n * n)))
        self._polled = 0.0

    def _give_up(self, refusal: Untraceable) -> None:
        trace_cache.drop_path(self.function)
        if self._demanded:
            raise demanded_error(refusal) from None
        self._paths.clear()
        self._is_astray, self.objective.cost = False, math.inf
        self.objective.traced, self.objective.frames, self.residual_count = 0, _NONE, 0
        self._refusal, self.is_branchless = Untraceable(refusal.reason, refusal.line), False

    def _reset_allowance(self) -> None:
        self._allowance, self._next_trace, self._returns_left = _FREE_ENTRIES, _CALLS_PER_TRACE, 2

    def _count(self, request: int) -> None:
        """Account for an answer by a program, as `objective.ask` does."""
        if self.objective.credit <= 0:
            self._poll()
        self.objective.credit -= 1
        self._answered[request] += 1

    def _poll(self) -> None:
        """Look at the limits, and grant as many answers as should last until the next poll."""
        now, nfev, left = time.perf_counter(), self.counts()[0], math.inf
        if self.watch is not None:
            self.watch.check(nfev)
            left = self.watch.maxfev - nfev
        if not self._paths:
            return
        # Plain calls and long factorisations end a batch early, and say nothing of its pace.
        if not self.blackbox.nfev and self.objective.credit <= 0:
            pace = _POLL_EVERY / max(now - self._polled, _POLL_EVERY / 2)
            self._batch = max(1, int(self._batch * pace))
        for binding in self._paths[0].bindings.values():
            binding.program.compile_if_hot()
        self._polled, self.objective.credit = time.perf_counter(), int(min(self._batch, left))
