"""The trace of one control-flow path through the user's function, bound to its data."""

import math
from copy import copy
from ctypes import string_at
from functools import lru_cache
from typing import Any

import numpy as np

from talweg.graph.node import Unsupported
from talweg.native.kernel import Floats
from talweg.native.program import Binding, Program
from talweg.problem.function import Function
from talweg.problem.objective import Request
from talweg.problem.traced.translations import Translation, translate
from talweg.trace import diagnosis
from talweg.trace.replay.translate import Untranslatable
from talweg.trace.strategy import Solvers, Strategy
from talweg.trace.tape import Tape, Untraceable
from talweg.trace.tracing import Call, attempt, trace

_VALUE, _GRADIENT, _VALUES = int(Request.VALUE), int(Request.GRADIENT), int(Request.VALUES)
_SQUARES = int(Request.SQUARES)
_JACOBIANS = frozenset([int(Request.JACOBIAN_TIMES), int(Request.TIMES_JACOBIAN)])
_LOOSEST = 1e-4
"""Of a check. A solver's tolerance counts as a change of the variables by up to 100 times this."""
_TIGHT_SOLVER = 1e-7  # The same for SciPy's solvers at their tightened tolerances.
_SOLVER_SPREAD = 10  # By how much an integrator's error may grow from one point to the next.
_MOST_COPIED = 1 << 17  # Bytes of data, so that thousands of results fit in memory.


class Path:
    """The function as traced at x. A program's guard fails wherever it would branch otherwise.

    The constructor raises Untraceable. `length` counts the tape's entries, and `bindings` holds a
    program with its workspace for each request made so far.
    """

    __slots__ = (
        "_addresses",
        "_data",
        "_numbers",
        "_tolerance",
        "bindings",
        "detached",
        "function",
        "length",
        "ode_tolerances",
        "translation",
    )

    def __init__(self, function: Function, x: Floats, tape: Tape | None = None) -> None:
        self.function, tape = function, tape or record(function, x)
        try:
            self.translation = translate(tape, function)
        except Untranslatable as error:
            raise diagnosis.refusal_at(error.ref, error.reason, _call(function, x)) from None
        self.length = len(tape.entries)
        self.detached: tuple[Path, tuple[Floats, float] | None] | None = None
        asked = _LOOSEST if self.translation.replay.graph.has_bisection else tape.tolerance
        self._tolerance = 1e-4 if tape.has_low_precision or function.single else 1e-10
        self._tolerance = max(self._tolerance, min(asked, _LOOSEST))
        self.ode_tolerances = tape.ode_tolerances
        self._data, self._numbers = tape.data, tape.numbers
        offsets = self.translation.replay.offsets
        self._addresses = [array.ctypes.data + offset for array, offset in zip(tape.data, offsets)]
        self._bind_first()

    def _bind_first(self) -> None:
        self.bindings: dict[int, Binding] = {}
        self.binding(self._first_request())
        if self.function.vector:  # Linking now is cheaper than being asked by a kernel.
            for request in _JACOBIANS.intersection(self.translation.programs):
                self.binding(request)

    def _first_request(self) -> int:
        return _VALUES if self.function.vector else _GRADIENT

    def clone(self) -> "Path":
        """Return the same path with workspaces of its own."""
        clone = copy(self)
        clone.bindings = {}
        for request in list(self.bindings):
            clone.binding(request)
        return clone

    def with_output(self, translation: Translation, more_data: Floats) -> "Path":
        """Return the path of something else that is computed from the same graph."""
        path = self._stub([*self._data, more_data], [*self._addresses, more_data.ctypes.data])
        path.function, path.translation, path.bindings = self.function, translation, {}
        if translation.size == 1:
            path.binding(_GRADIENT)
        return path

    @property
    def numbers(self) -> list[float]:
        """The numbers that the function has read, which are inputs of its graph."""
        return self._numbers

    def data_sizes(self) -> list[int]:
        """Return how many bytes each data array spans."""
        return self.translation.replay.spans

    @property
    def inputs(self) -> tuple[list[float], list[tuple[int, int]]]:
        """The numbers that its programs read, and the address and the size of each data array."""
        return self._numbers, list(zip(self._addresses, self.data_sizes()))

    def with_copied_data(self) -> "Path":
        """Return a stub for `attached`, with copies of the data and no reference to the user's."""
        copies = [np.frombuffer(string_at(*span), np.uint8) for span in self.inputs[1]]
        return self._stub(copies, [array.ctypes.data for array in copies])

    def attached(
        self, function: Function, translation: Translation, kind: "type[Path] | None" = None
    ) -> "Path":
        """Return a path that runs on the data of this stub."""
        path = self._stub(self._data, self._addresses, kind)
        path.function, path.translation, path.detached = function, translation, (self, None)
        path._bind_first()
        return path

    def detach(self, x: Floats) -> "tuple[Path, tuple[Floats, float] | None]":
        """Set and return `detached`: a stub for `attached`, for a result to keep.

        Large data are not copied. A point near x and its value are then kept, to detect a change.
        """
        if sum(self.data_sizes()) <= _MOST_COPIED:
            self.detached = self.with_copied_data(), None
        else:
            point = _displaced(x, 0.01)  # At a minimum, a change of scale might not show.
            if (value := self.compiled(point)) is None or not math.isfinite(value):
                point, value = x.copy(), self.compiled(x)
            self.detached = self._stub(self._data, self._addresses), (point, value)
        return self.detached

    def _stub(self, data: list[np.ndarray], addresses: list[int], kind: Any = None) -> "Path":
        path = object.__new__(kind or Path)
        path._data, path._addresses, path._numbers = data, addresses, self._numbers
        path._tolerance, path.length, path.detached = self._tolerance, self.length, None
        path.ode_tolerances = self.ode_tolerances
        return path

    def binding(self, request: int) -> Binding:
        binding = self.bindings.get(request)
        if binding is None:
            translation = self.translation
            try:
                program = translation.programs.get(request) or translation.program(request)
            except Unsupported as error:
                raise Untraceable(f"is too large to compile: {error}") from None
            binding = self.bindings[request] = self.bind(program)
        return binding

    def bind(self, program: Program) -> Binding:
        return program.bind(self._numbers, self._addresses)

    def compiled(self, x: Floats) -> Any:
        """Return the value or values at x, or None if a guard fails. It builds no new program."""
        if self.function.single:
            x = x.astype(np.float32)
        if self.function.vector:
            out = np.empty(self.translation.size, x.dtype)
            return None if self.bindings[_VALUES](x, x, out) is None else out
        if _VALUE in self.bindings:
            return self.bindings[_VALUE](x, x, x)
        if _GRADIENT in self.bindings:
            return self.bindings[_GRADIENT](x, x, np.empty_like(x))
        return self.bindings[_SQUARES](x, x, np.empty((len(x) + 1) ** 2))

    def agrees_near(self, x: Floats) -> bool:
        """Whether the trace matches the user's function at a point that differs in every variable.

        At x itself, a variable that the trace had mistaken for a constant would not show.
        """
        for reach in (0.01, -1e-4, 0.0):
            near = _displaced(x, reach)
            if (box := self.function.box) is not None:
                # Reflect a step that crosses a bound. `bounds.perturb` would stop on the bound.
                clipped = np.minimum(np.maximum(near, box.lower), box.upper)
                if clipped.tobytes() != near.tobytes():
                    near = np.clip(np.where(clipped == near, near, x - (near - x)), *box)
            ours = self.compiled(near)
            if ours is not None and (not reach or _is_finite(ours)):
                return self.agrees(near, ours)
        return False

    def agrees(self, x: Floats, ours: Any, real: Any = None) -> bool:
        """Whether the user's function gives `ours` at x, up to rounding error."""
        if self.function.single:  # float32 overflows where the user's function does not.
            if not math.isfinite(ours):
                return True
            x = x.astype(np.float64)
        if real is None:
            real = real_value(self.function, x)
        if self._is_close(x, ours, real, self._tolerance):
            return True
        return bool(self.translation.replay.graph.precision) and self._blames_solver(x, ours, real)

    def _blames_solver(self, x: Floats, ours: Any, real: Any) -> bool:
        """Whether the user's integrator explains a mismatch, by failing or by its error.

        That error may far exceed its tolerance. If so, a tighter solve agrees.
        """
        translation = self.translation
        if not _is_finite(ours):
            return _integration_fails(self.function, x)
        gap = np.max(np.abs(real - ours)) if np.shape(real) == np.shape(ours) else math.nan
        if gap <= _SOLVER_SPREAD * translation.solver_error:
            return True
        if not self._is_close(x, ours, _tight_value(self.function, x), _TIGHT_SOLVER):
            return False
        translation.solver_error = gap if gap < math.inf else translation.solver_error
        return True

    def _is_close(self, x: Floats, ours: Any, real: Any, tolerance: float) -> bool:
        if type(ours) is float and abs(real - ours) <= tolerance * abs(ours):
            return True
        if type(ours) is float and not (real < math.inf or ours < math.inf):
            return True  # NaN and infinity both say that the point is undefined.
        if np.shape(real) != np.shape(ours):
            return False
        if type(ours) is np.ndarray and real.tobytes() == ours.tobytes():
            return True
        with np.errstate(all="ignore"):
            gap, size = np.abs(real - ours), np.abs(ours)
            both_nan = np.isnan(real) & np.isnan(ours)
            alike = (gap <= tolerance * size) | (real == ours) | both_nan
            if self.translation.replay.graph.is_nested:  # A solver misses a zero by its `xtol`.
                alike |= (size <= gap) & (gap <= tolerance * np.max(size))
            # Near a zero, cancellation leaves rounding error. Perturbing x shows its size.
            for multiple in (1, -1, 100, -100):
                if alike.all():
                    return True
                perturbed = self.compiled(_displaced(x, multiple * tolerance))
                alike |= perturbed is not None and gap <= 10 * np.abs(perturbed - ours)
            return bool(np.all(alike | (gap <= tolerance * 1e-3 * self._size_around(x))))

    def _size_around(self, x: Floats) -> Any:
        """Return the magnitude of the values near x, as an estimate of that of their terms."""
        around = [self.compiled(_displaced(x, reach)) for reach in (0.1, -0.1)]
        sizes = [np.nan_to_num(np.abs(a), posinf=0) for a in around if a is not None]
        return np.max(sizes or [0], 0)


def record(function: Function, x: Floats, strategy: Strategy | None = None) -> Tape:
    """Return the tape of one call at x, or raise Untraceable."""
    tape = trace(_call(function, x), strategy=strategy)
    result = tape.result
    if type(result) is not np.float64 and not function.vector and np.size(result) != 1:
        raise Untraceable("does not return one number")
    return tape


def explain_undefined(function: Function, x: Floats) -> str:
    return diagnosis.explain_undefined(_call(function, x))


def _integration_fails(function: Function, x: Floats) -> bool:
    return diagnosis.failed_integration(_call(function, x)) is not None


def _call(function: Function, x: Floats) -> Call:
    return Call(function.fun, x, function.layout.build, function.args, function.varying)


def _is_finite(values: Any) -> bool:
    return math.isfinite(values) if type(values) is float else bool(np.isfinite(values).all())


def real_value(function: Function, x: Floats) -> Any:
    """Call the user's function, known to be pure, at a point of ours. An error gives NaN."""
    parameters = function.layout.build(x.copy())
    with np.errstate(all="ignore"):
        try:
            returned = function.fun(parameters, *function.args)
        except Exception:
            return math.nan
    try:
        if function.vector:
            return np.asarray(returned, dtype=float).ravel()
        value = float(returned if isinstance(returned, float) else np.ravel(returned).item(0))
    except (TypeError, ValueError, IndexError, OverflowError):  # It returned no numbers.
        return math.nan
    return function.sign * value


def _tight_value(function: Function, x: Floats) -> Any:
    """Return the function's value with SciPy's integrators at tight tolerances, or NaN."""
    tape = attempt(_call(function, x), Tape(), Strategy(solvers=Solvers.TIGHT))
    values = np.ravel(math.nan if tape.refusal else tape.result).astype(float)
    return values if function.vector else function.sign * float(values[0])


def _displaced(x: Floats, reach: float) -> Floats:
    """Return x with each variable perturbed by about `reach`, relative to itself, or to 1 if 0."""
    moved = x + np.logical_not(x)
    n = len(x)
    moved *= factors_near(n, reach) if n <= 1000 else np.resize(factors_near(997, reach), n)
    moved += x
    return moved


@lru_cache(maxsize=256)
def factors_near(n: int, reach: float) -> Floats:
    """Return n numbers around `reach`, no two in a simple ratio: a golden-ratio sequence."""
    return reach * (0.5 + np.arange(1, n + 1) * (math.sqrt(5) - 1) / 2 % 1)
