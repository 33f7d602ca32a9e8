"""`solve_ivp` and `odeint`. The method asked for is not used, and the tolerance only if tighter."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, NoReturn

import numpy as np

from talweg.graph.nested.ode import TOLERANCE
from talweg.native.vectors import EPS
from talweg.trace.nested import rules
from talweg.trace.nested.evaluation import evaluate
from talweg.trace.nested.scope import Scope, Static, as_floats, record_node
from talweg.trace.nested.solvers.base import Fields, note_tolerance, substitutes
from talweg.trace.record import arguments, calls, tracers
from talweg.trace.strategy import FAILED_INTEGRATION
from talweg.trace.tape import TAPE, refuse

MAX_STATES = 2000
"""The stiff method keeps seven dense matrices of this order."""
_PACKAGE = "scipy.integrate"
_TIGHTEST = 100 * EPS  # As in SciPy.
_ODEINT_TOLERANCE = 1.49012e-8  # SciPy's default for both rtol and atol.
_SUCCESS = "Integration successful."
_METHODS = ("RK23", "RK45", "DOP853", "Radau", "BDF", "LSODA")
_CHECK_STEPS = 200
"""At least, so that LSODA sees as narrow a pulse as our own stages do."""
_ROUNDING = 1e-9
"""Of the largest slope. Terms of the right-hand side may cancel, and leave their rounding."""


class _System:
    """A right-hand side and its event functions, traced, with the first state and the settings."""

    def __init__(
        self, name: str, functions: Callable[[Any, Any], list[Any]], t0: Any, y0: Any, *held: Any
    ) -> None:
        self._t0, self._y0 = as_floats(t0, name).reshape(()), as_floats(y0, name)
        if self._y0.value.ndim > 1 or not 0 < self._y0.value.size <= MAX_STATES:
            refuse(f"calls {name} with a first state of the shape {self._y0.value.shape}")
        self._y0 = self._y0.reshape(-1)
        tape, scope = TAPE.get(), Scope(locates_jumps=True)
        nodes, probe = tape.nodes, tracers.constant(tape, _generic(self._y0.value))
        self._t = scope.placeholder(self._t0, np.float64(self._t0.value))
        self._y = scope.placeholder(probe, probe.value)

        def call() -> tuple[Any, ...]:
            return tuple(as_floats(v, name).reshape(-1) for v in functions(self._t, self._y.copy()))

        self._slope, *self._events = scope.trace_calls(call, held)
        self._status = scope.status()
        scope.close()
        if len(self._slope) != len(self._y) or any(len(event) != 1 for event in self._events):
            refuse(f"gives {name} a function that returns the wrong number of values")
        if not (tape.nodes or nodes or tape.scope):
            self._check(name)

    def _check(self, name: str) -> None:
        """Compare the compiled right-hand side with the user's, which the tracers have computed."""
        tape, real = TAPE.get(), self._slope.value
        refs = [arguments.operand(tape, as_floats(a, name)) for a in (self._status, self._slope)]
        status, *ours = evaluate(tape, refs)
        if status == 0 and np.isfinite(real).all():
            if not np.allclose(ours, real, rtol=0, atol=_ROUNDING * np.abs(real).max() + 1e-300):
                refuse(f"gives {name} a right-hand side whose trace differs from it")

    def set_tolerances(self, rtol: Any, atol: Any, max_step: Any) -> None:
        asked, absolute = (float(np.min(calls.concretise(t))) for t in (rtol, atol))
        asked = max(asked, _TIGHTEST)
        used, tape = min(asked, TOLERANCE), TAPE.get()
        note_tolerance(asked)
        tape.ode_tolerances = max(tape.ode_tolerances, (asked, used))
        self._settings = calls.call(np.array, [used, absolute * used / asked, max_step])

    def count(self, times: Any, kinds: list[tuple[int, int]]) -> np.ndarray:
        """Return the counts of a solve that is run now, and is not left on the tape."""
        tape = TAPE.get()
        for item in (self._y0, self._t0, times, self._settings, self._slope, *self._events):
            arguments.operand(tape, item)
        entries, numbers = len(tape.entries), len(tape.numbers)
        counts = self.solve(times, [(*kind, 0) for kind in kinds], True)[0].value
        del tape.entries[entries:], tape.numbers[numbers:]
        return counts

    def solve(
        self, times: Any, events: Sequence[tuple[int, int, int]] = (), is_exact: bool = False
    ) -> Any:
        """Return the counts, the times and the states of `graph.nested.ode.OdeSolution`."""
        rows = len(times) + sum(kept for *_, kept in events)
        states = np.tile(self._y.value, (rows, 1))
        guesses = np.zeros(1 + len(events)), np.resize(times.value, rows), states
        operands = [self._y0, self._t0, times, self._settings]
        args = self._t, self._y, self._status, self._slope, operands, self._events[: len(events)]
        return record_node(rules.ODE, (*args, Static(tuple(events))), guesses, is_exact)


def _generic(y0: np.ndarray) -> np.ndarray:
    """Return a state near y0 with no zeros, which would hide terms from a check."""
    shares = 0.01 * (1 + np.sin(np.arange(1.0, len(y0) + 1)) / 2)
    return y0 * (1 - shares) + (y0 == 0) * shares * (np.abs(y0).max() or 1.0)


def _tightened(given: dict[str, Any]) -> dict[str, Any]:
    atol = np.min(1.0 if given.get("atol") is None else given["atol"])
    size, is_odeint = np.max(np.abs(given["y0"])) or 1.0, "func" in given
    times, longest = ("t", "hmax") if is_odeint else ("t_span", "max_step")
    tight = {"rtol": TOLERANCE, "atol": min(atol, 1e-4 * TOLERANCE * size)}
    if step := np.ptp(given[times]) / _CHECK_STEPS:
        tight[longest] = min(given.get(longest) or math.inf, step)
    return given | tight | ({"mxstep": 100_000} if is_odeint else {"method": "LSODA"})


def _real_odeint(odeint: Any, given: dict[str, Any], is_tight: bool) -> Any:
    states, report = odeint(**(_tightened(given) if is_tight else given) | {"full_output": True})
    if report["message"] != _SUCCESS and not is_tight:
        refuse(FAILED_INTEGRATION + report["message"])
    return (states, report) if given.get("full_output") else states


def _real_solve_ivp(solve_ivp: Any, given: dict[str, Any], is_tight: bool) -> Any:
    solution = solve_ivp(**(_tightened(given) if is_tight else given))
    if not solution.success and not is_tight:
        refuse(f"{FAILED_INTEGRATION}{solution.message}")
    return solution


@substitutes(_PACKAGE, "odeint", real=_real_odeint)
def _odeint(
    name: str, func: Any, y0: Any, t: Any, args: Any = (), tfirst: bool = False, **options: Any
) -> Any:
    times = as_floats(t, name)
    if times.value.ndim != 1 or not len(times):
        refuse(f"calls {name} with times of the shape {times.value.shape}")

    def functions(t: Any, y: Any) -> list[Any]:
        return [func(t, y, *args) if tfirst else func(y, t, *args)]

    system = _System(name, functions, times[0], y0, func, args)
    rtol, atol = (
        _ODEINT_TOLERANCE if options.get(k) is None else options[k] for k in ("rtol", "atol")
    )
    system.set_tolerances(rtol, atol, options.get("hmax") or math.inf)
    states = system.solve(times)[2]
    if options.get("full_output"):
        return states, Fields(name, message=_SUCCESS)
    return states


@substitutes(_PACKAGE, "solve_ivp", real=_real_solve_ivp)
def _solve_ivp(
    name: str, fun: Any, t_span: Any, y0: Any, events: Any = None, args: Any = None, **options: Any
) -> Any:
    if isinstance(method := options.get("method"), str) and method not in _METHODS:
        refuse(f"calls {name} with the unknown method {method!r}")
    listed = events if isinstance(events, list | tuple) else [events]
    watched = [] if events is None else list(listed)
    args, (t0, end) = () if args is None else tuple(args), t_span

    def functions(t: Any, y: Any) -> list[Any]:
        slope = fun(t, y[:, None] if options.get("vectorized") else y, *args)
        return [slope, *(event(t, y, *args) for event in watched)]

    system = _System(name, functions, t0, y0, fun, args, watched)
    system.set_tolerances(
        options.get("rtol", 1e-3), options.get("atol", 1e-6), options.get("max_step", math.inf)
    )
    kinds = [
        (int(np.sign(getattr(e, "direction", 0))), int(getattr(e, "terminal", 0) or 0))
        for e in watched
    ]
    span = as_floats([t0, end], name).reshape(2)
    t_eval = None if options.get("t_eval") is None else as_floats(options["t_eval"], name)
    solution = _Solution(name, system, span, t_eval, kinds)
    solution.sol = solution.interpolate if options.get("dense_output") else None
    if events is None:
        solution.t_events = solution.y_events = None
    return solution


class _Solution(Fields):
    """What `solve_ivp` returns. The ODE is solved when a field is read.

    It always tells of success, since a point at which the integration fails is undefined.
    """

    success = True
    sol: Any

    def __init__(
        self, name: str, system: _System, span: Any, t_eval: Any, kinds: list[tuple[int, int]]
    ) -> None:
        super().__init__(name)
        self._name, self._system, self._kinds = name, system, kinds
        self._span, self._t_eval = span, t_eval

    @cached_property
    def _requests(self) -> Any:
        before = self._span[:1] if self._t_eval is None else self._t_eval
        return calls.call(np.concatenate, [before, self._span[1:]])

    @cached_property
    def _counts(self) -> list[int]:
        """How many of the requests are reached, and how often each event occurs."""
        if not self._kinds:
            return [len(self._requests)]
        counts = self._system.count(self._requests, self._kinds)
        if not np.isfinite(counts).all():
            refuse(f"calls {self._name}, and the integration fails")
        return counts.astype(int).tolist()

    @cached_property
    def _rows(self) -> tuple[Any, Any]:
        events = [(*kind, count) for kind, count in zip(self._kinds, self._counts[1:])]
        counts, times, states = self._system.solve(self._requests, events)
        if events:
            tracers.require(calls.call(np.all, counts == self._counts))
        return times, states

    def _of_events(self, rows: Any) -> list[Any]:
        ends = np.cumsum([len(self._requests), *self._counts[1:]]).tolist()
        return [rows[a:b] if b > a else calls.call(np.zeros, 0) for a, b in pairwise(ends)]

    @cached_property
    def t_events(self) -> Any:
        return self._of_events(self._rows[0])

    @cached_property
    def y_events(self) -> Any:
        return self._of_events(self._rows[1])

    @cached_property
    def _last_row(self) -> int:
        """That of the event which has ended the integration, or else of the end of the span."""
        self._rows  # noqa: B018 - for the guard on the counts
        ends = np.cumsum([len(self._requests), *self._counts[1:]]).tolist()
        stops = [
            end for end, kind, n in zip(ends[1:], self._kinds, self._counts[1:]) if 0 < kind[1] <= n
        ]
        return (stops or ends)[0] - 1

    @property
    def status(self) -> int:
        return int(bool(self._kinds) and self._last_row >= len(self._requests))

    def _on_grid(self, rows: Any) -> Any:
        if self._t_eval is None:
            return _Ends(self._name, rows[[0, self._last_row]].T, rows.value.ndim - 1)
        return rows[: min(len(self._t_eval), self._counts[0])].T

    @cached_property
    def t(self) -> Any:
        if self._t_eval is not None and not self._kinds:
            return self._t_eval
        return self._on_grid(self._rows[0])

    @cached_property
    def y(self) -> Any:
        return self._on_grid(self._rows[1])

    def interpolate(self, t: Any) -> Any:
        """`sol(t)`, as another integration, which stops at these times."""
        given, end = as_floats(t, self._name), self._span[1]
        times, sign = given.reshape(-1), 1 if self._span.value[1] >= self._span.value[0] else -1
        tracers.require(
            calls.call(np.all, sign * (end - times) >= 0),
            f"reads the solution of {self._name} beyond its span",
        )
        order = np.argsort(sign * times.value, kind="stable")
        if (np.diff(order) > 0).all():
            states = self._system.solve(times)[2]
        else:
            there, back = (tracers.constant(times.tape, a) for a in (order, np.argsort(order)))
            states = self._system.solve(times[there])[2][back]
        return states.T if given.value.ndim else states[0]


class _Ends(tracers.Proxy):
    """An array over the integrator's own steps, along `axis`. Only its two ends mean anything."""

    def __init__(self, name: str, ends: Any, axis: int) -> None:
        self._name, self._ends, self._axis = name, ends, axis

    def __passed__(self, *_: Any) -> NoReturn:
        refuse(f"uses the steps that {self._name} happens to take: pass `t_eval` or `dense_output`")

    __len__ = __add__ = __radd__ = __sub__ = __rsub__ = __passed__
    __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __pow__ = __neg__ = __abs__ = __passed__

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if name != "T":
            self.__passed__()
        return _Ends(self._name, self._ends.T, self._ends.value.ndim - 1 - self._axis)

    def __iter__(self) -> Any:
        return map(self.__getitem__, range(len(self._ends))) if self._axis else self.__passed__()

    def __getitem__(self, key: Any) -> Any:
        parts = [
            slice(None) if part is ... else part for part in (key if type(key) is tuple else (key,))
        ]
        parts += [slice(None)] * (self._ends.value.ndim - len(parts))
        step = parts[self._axis]
        if type(step) is int and step in (0, -1):
            return self._ends[tuple(parts)]
        if type(step) is not slice or step != slice(None):
            self.__passed__()
        ends = self._ends[tuple(parts)]
        return _Ends(self._name, ends, self._axis and ends.value.ndim - 1)
