"""The code cache: the graph and programs for each structure of tape, with LRU eviction."""

import gc
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from talweg.graph import derivatives, lifting
from talweg.graph.forward import or_zero, push_forward, unit_tangents
from talweg.graph.kinks import Kink, find_kinks, gaps_and_weights, with_smoothed_kinks
from talweg.graph.movement import flat, reshape
from talweg.graph.nested.bodies import without_repeats
from talweg.graph.node import CONSTANT, Node, Operand, Unsupported, ancestors
from talweg.graph.rowwise import rowwise_factors
from talweg.graph.singularities import count_singularities
from talweg.graph.sorting import SORTED
from talweg.graph.squares import Squares, find_squares, products
from talweg.native.interface import Interface
from talweg.native.program import Program
from talweg.problem.function import Function
from talweg.problem.objective import Request
from talweg.trace.replay.translate import Replay, Untranslatable
from talweg.trace.tape import Tape

P = TypeVar("P")

MAX_STRUCTURES = 256  # Bounds the cache where tapes are too short for their weight to do so.
MAX_WEIGHT = 1_000_000
"""The cache's capacity in tape entries and nodes, which each take about half a kilobyte."""
MAX_FUSED = 32
"""The most variables for which J'J is accumulated in one fused pass, without storing J."""
_MAX_COLUMN_NODES = 40_000
"""Fusing builds a derivative graph for each column of J. This bounds their size in all."""


@contextmanager
def _without_collections() -> Iterator[None]:
    """Pause the garbage collector, whose passes over a growing graph double its cost."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Translation:
    """The graph of a tape, with a program for each request once it has been made."""

    def __init__(
        self, entries: tuple[Any, ...], numbers: int, sign: float, is_vector: bool, is_single: bool
    ) -> None:
        self.replay = replay = Replay(entries, numbers)
        self.size, self._length = replay.result.size, len(entries)
        self._y = sign * reshape(replay.result, (self.size,) if is_vector else ())
        self.has_guards = replay.off_path.op is not CONSTANT
        failures = set(replay.graph.failures) - replay.graph.fallback_guards
        self.branches = any(failure.op is not CONSTANT for failure in failures)
        """Whether a guard may fail at ordinary points, and not only at special cases of a rule."""
        self.solver_error = 0.0
        """The largest error that the user's own integrator has been shown to make."""
        self._dtype = np.dtype(np.float32 if is_single else np.float64)
        self._dtypes = replay.dtypes
        self._smoothed: tuple[Translation, Translation] | None = None
        self.programs: dict[int, Program] = {}
        self._guarded_gradient: Program | None = None
        self._counters: dict[int, Program | None] = {}
        self._partials: dict[tuple[Node, int, int], Program] = {}
        self.derived: dict[str, Any] = {}
        """What others have built on this graph, and keep for as long as it lives."""
        self._lock = threading.Lock()
        self._squares = None if is_vector or is_single else _fusable_squares(self._y, replay.x)
        self.residual_count = 0 if self._squares is None else self._squares.size
        """Zero unless the function is a sum of squares that has a program for `SQUARES`."""
        self._weigh()

    def _weigh(self) -> None:
        graph = self.replay.graph
        self.weight = self._length + len(graph.nodes) + sum(a.nbytes for a in graph.literals) // 512

    @cached_property
    def kinks(self) -> list[Kink]:
        """The kinks among the terms of a function that takes no branch."""
        with self._lock:
            return [] if self.branches else find_kinks(self._y, self.replay.x)

    @cached_property
    def is_piecewise(self) -> bool:
        """Whether it has any kink that `graph.lifting` knows, or sorts its values."""
        with self._lock:
            is_sorted = any(node.op is SORTED for node in ancestors([self._y]))
            return is_sorted or bool(lifting.find_kinks(self._y, self.replay.x))

    def smoothed(self) -> "tuple[Translation, Translation, list[int]]":
        """Return the smoothed function, the gaps and weights of its `kinks`, and their lengths.

        Both functions read the tilts and the widths (see `smoothing`) from one more data array.
        """
        kinks = self.kinks
        with self._lock:
            if self._smoothed is None:
                measures = gaps_and_weights(kinks)
                settings = self.replay.graph.input(("data", len(self._dtypes)), measures.shape)
                outputs = with_smoothed_kinks(self._y, kinks, settings), measures
                self._smoothed = self._of(outputs[0]), self._of(outputs[1])
        return *self._smoothed, [kink.gap.size for kink in kinks]

    @cached_property
    def rowwise(self) -> "list[Translation] | None":
        """The functions that give the two `rowwise_factors` of the Jacobian, if there are any."""
        with self.building():
            factors = rowwise_factors(self._y, self.replay.x)
            return None if factors is None else [self._of(factor) for factor in factors]

    @cached_property
    def linearization(self) -> Program | None:
        """The program for what a nested function squares and sums, and for its Jacobian."""
        if (residuals := self.replay.squared) is None:
            return None
        with self.building():
            x = self.replay.x
            (tangent,) = push_forward([residuals], {x: unit_tangents([x])[0]})
            out = flat(residuals, or_zero(tangent, residuals, x.size))
            return self._program(x.graph.constant(0.0), out)

    def with_partials(self, first: int, stop: int) -> Program:
        """Return the program for a function's values, and their derivatives by some variables."""
        y, x = self._y, self.replay.x
        with self.building():
            if (key := (y, first, stop)) not in self._partials:
                (tangent,) = push_forward([y], {x: x.graph.node(np.eye(x.size)[first:stop])})
                out = flat(y, or_zero(tangent, y, stop - first))
                self._partials[key] = self._program(x.graph.constant(0.0), out)
            return self._partials[key]

    @property
    def y(self) -> Node:
        """The function, with its sign."""
        return self._y

    @contextmanager
    def building(self) -> Iterator[None]:
        """Let one thread add to the graph."""
        with self._lock, _without_collections():
            yield

    def guarded(self, value: Node, out: Node) -> Program:
        """Return a program for other outputs of the graph, with the function's guards."""
        return self._program(value, out)

    def unguarded(self, out: Node) -> Program:
        """Return such a program without guards, for points at which they are known to hold."""
        zero = out.graph.constant(0.0)
        self._weigh()
        return Program(zero, zero, out, self._interface)

    def _of(self, y: Node) -> "Translation":
        """Return the translation of another output y of the same graph."""
        other = copy(self)
        other._guarded_gradient = None
        other._y, other.size, other.programs, other.residual_count = y, y.size, {}, 0
        other._dtypes, other._counters = [*self._dtypes, np.dtype(np.float64)], {}
        return other

    def program(self, request: int) -> Program:
        with self.building():
            if request not in self.programs:
                self.programs[request] = self._lowered(request, Program)
            return self.programs[request]

    def lowered(self, request: int, new_program: Callable[..., P]) -> P:
        """Return another kind of program for a request, made from the arguments of a `Program`."""
        with self._lock, _without_collections():
            return self._lowered(request, new_program)

    def _lowered(self, request: int, new_program: Callable[..., P]) -> P:
        value, out = self._outputs(request)
        if request == Request.VALUE and self.replay.graph.precision:
            outputs = self._value_with_steps_of_derivatives(value)
        else:
            outputs = self.replay.guarded(value, out, 0.0)
        program = new_program(*outputs, self._interface)
        self._weigh()
        return program

    def singularity_counter(self, order: int) -> Program | None:
        """Return the program for `count_singularities`, unless there can be none."""
        if order not in self._counters:
            with self.building():
                count = count_singularities(self._y, self.replay.x, order)
                self._counters[order] = None if count.op is CONSTANT else self._program(count)
        return self._counters[order]

    def regular_gradient(self) -> Program:
        """Return a program for the gradient, with a further guard that fails at any singularity."""
        if self._guarded_gradient is None:
            with self.building():
                count = count_singularities(self._y, self.replay.x, 1)
                self._guarded_gradient = self._program(*self._outputs(Request.GRADIENT), count)
        return self._guarded_gradient

    def _value_with_steps_of_derivatives(self, value: Node) -> tuple[Node, Node, Node | None]:
        """A solve without sensitivities would take other steps, and disagree by its tolerance."""
        request = Request.SQUARES if Request.SQUARES in self.programs else Request.GRADIENT
        outputs: Any = self.replay.guarded(value, self._outputs(request)[1], 0.0)
        value, off_path, _ = without_repeats(outputs)
        return value, off_path, None

    @property
    def _interface(self) -> Interface:
        return Interface(self.replay.numbers, self._dtypes, self._dtype)

    def _program(self, value: Node, out: Node | None = None, declines: Operand = 0.0) -> Program:
        program = Program(*self.replay.guarded(value, out, declines), self._interface)
        self._weigh()
        return program

    def _outputs(self, request: int) -> tuple[Node, Node | None]:
        y, x, graph = self._y, self.replay.x, self.replay.graph
        nothing = graph.constant(0.0)
        match request:
            case Request.VALUE:
                return y, None
            case Request.GRADIENT:
                return y, derivatives.gradient(y, x)
            case Request.HESSIAN_TIMES:
                return nothing, derivatives.hessian_times(y, x, graph.input("v", x.shape))
            case Request.VALUES:
                return nothing, y
            case Request.JACOBIAN_TIMES:
                return nothing, derivatives.jacobian_times(y, x, graph.input("v", x.shape))
            case Request.SQUARES | Request.SQUARES_IN_BASIS:
                if self._squares is None:
                    raise Unsupported("it is no small sum of squares")
                basis = None if request == Request.SQUARES else graph.input("v", (x.size**2,))
                return y, products(self._squares, x, basis)
            case _:
                return nothing, derivatives.times_jacobian(y, x, graph.input("v", y.shape))


def _fusable_squares(y: Node, x: Node) -> Squares | None:
    found = find_squares(y, x) if x.size <= MAX_FUSED else None
    return found if found and found.length * x.size < _MAX_COLUMN_NODES else None


class _Key:
    """Hashes a long tape once, however often the cache looks at it."""

    __slots__ = ("_hash", "parts")

    def __init__(self, *parts: Any) -> None:
        self.parts, self._hash = parts, hash(parts)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: Any) -> bool:
        return self.parts == other.parts


_cache: OrderedDict[_Key, tuple[_Key, Translation]] = OrderedDict()
_failures: dict[int, tuple[int, str]] = {}  # By the hash alone: a mistake only costs speed.
_lock = threading.Lock()


def translate(tape: Tape, function: Function) -> Translation:
    """Return the translation of a tape, from the cache if its structure has been seen."""
    key = _Key(
        tuple(tape.entries), len(tape.numbers), function.sign, function.vector, function.single
    )
    with _lock:
        if (known := _cache.get(key)) is not None:
            _cache.move_to_end(known[0])
            return known[1]
    if (failure := _failures.get(hash(key))) is not None:
        raise Untranslatable(*failure)
    try:
        with _without_collections():
            translation = Translation(*key.parts)
    except Untranslatable as error:
        if len(_failures) >= MAX_STRUCTURES:
            _failures.clear()
        _failures[hash(key)] = error.ref, error.reason
        raise
    with _lock:
        weight = sum(kept.weight for _, kept in _cache.values())
        while len(_cache) >= MAX_STRUCTURES or weight > MAX_WEIGHT:
            weight -= _cache.popitem(last=False)[1][1].weight
        _cache[key] = key, translation
    return translation


def _after_fork() -> None:
    """Another thread of the parent may have held a lock, and would never release it here."""
    global _lock
    _lock = threading.Lock()
    for _, translation in _cache.values():
        translation._lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
