"""What all solves of one traced program share: its lifted graph, its patterns and its code."""

import hashlib
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from talweg.graph import lifting
from talweg.graph.linearisation import base_of, linearise, structural_data
from talweg.graph.movement import SCATTER, TAKE, flat, reshape, sliced
from talweg.graph.node import Node, ancestors
from talweg.graph.reverse import pull_back
from talweg.graph.sorting import SORTED
from talweg.graph.tails import with_tails_as_kinks
from talweg.native.kernel import Floats
from talweg.native.program import Program
from talweg.problem.sparse.sweeps import Sweeps
from talweg.problem.traced.path import Path

T = TypeVar("T")

_MOST_KEPT = 8  # Of each kind, for one graph. Data that change a pattern make another each time.
_MOST_DATA_KINKS = 2000  # More that are not convex mostly guard data, as `clip` before `log` does.
_CONTINUOUS = 1e-12  # The jump of a `where`, relative to its values, that rounding may explain.


def _kept(cache: dict[Any, T], key: Hashable, make: Callable[[], T]) -> T:
    if key not in cache:
        if len(cache) >= _MOST_KEPT:
            cache.clear()
        cache[key] = make()
    return cache[key]


def _run(path: Path, program: Program, x: Floats, v: Floats, length: int) -> Floats:
    out = np.empty(length)
    path.bind(program)(x, v, out)
    return out


class Derivatives:
    """The sweeps for the Jacobian and the Hessian, each with the program for its weights."""

    def __init__(self, formulation: "Formulation", data: dict[Node, Floats], path: Path) -> None:
        variables, size = formulation.variables, sum(a.size for a in formulation.variables)
        self.parts = []
        for y in (formulation.y, formulation.gradient):
            linearisation = linearise(y, variables, data)
            sweeps = Sweeps(linearisation, size, is_lower=y is formulation.gradient)
            weights = linearisation.weights
            self.parts.append((sweeps, path.translation.unguarded(weights), weights.size))
        self.shared: dict[str, Any] = {}
        """For what a method derives from the patterns."""


class Formulation:
    """The rows y, with the `chosen` nodes lifted."""

    def __init__(self, y: Node, chosen: Sequence[Node], path: Path) -> None:
        graph, x, translation = y.graph, path.translation.replay.x, path.translation
        self.y, self.variables = y, [x]
        self.lifted = lifted = lifting.lift(y, x, set(chosen)) if chosen else None
        if lifted is not None:
            self.y, self.variables = lifted.y, [x, *lifted.variables]
            self.values = translation.guarded(reshape(sliced(y, 0, 0, 1), ()), self.y)
            self.start = translation.unguarded(lifted.start)
        slopes = pull_back([(self.y, graph.input("v", self.y.shape))], self.variables)
        zeros = (graph.constant(0.0, a.shape) for a in self.variables)
        self.gradient = flat(*(slope or zero for slope, zero in zip(slopes, zeros)))
        self._data = structural_data([self.y, self.gradient], self.variables)
        self._reader = translation.unguarded(flat(*self._data)) if self._data else None
        self._derivatives: dict[bytes, Derivatives] = {}

    @cached_property
    def _indices(self) -> set[Node]:
        nodes = ancestors([self.y, self.gradient])
        return {base_of(node.operands[1]) for node in nodes if node.op in (TAKE, SCATTER)}

    def derivatives(self, path: Path, x: Floats) -> Derivatives:
        """Return the derivatives for a path's data, whose indices and zeros set the pattern."""
        data, digest, first = {}, hashlib.blake2b(), 0
        if self._reader is not None:
            values = _run(path, self._reader, x, x, sum(node.size for node in self._data))
            for node in self._data:
                own, first = values[first : first + node.size], first + node.size
                data[node] = own.reshape(node.shape)
                digest.update((own if node in self._indices else np.packbits(own == 0)).data)
        return _kept(self._derivatives, digest.digest(), lambda: Derivatives(self, data, path))


class Structure:
    """The formulations of one graph. Its `kinks` are chosen by how the problem presses on them."""

    def __init__(self, y: Node, path: Path) -> None:
        self._given, self.x = y, path.translation.replay.x
        self.y, self.tails = with_tails_as_kinks(y)
        self.kinks = lifting.find_kinks(self.y, self.x)
        self._is_sorted = any(node.op is SORTED for node in ancestors([y]))
        self._sums: dict[Hashable, list[Node]] = {}
        self._variants: dict[Hashable, Structure] = {}
        self._formulations: dict[Hashable, Formulation] = {}
        self._pressures: tuple[Program, int, list[range]] | None = None

    def for_numbers(self, path: Path) -> "Structure":
        """Return the structure in which kinks that the path's numbers make equal are one."""
        if len(self.kinks) < 2 and not self._is_sorted:
            return self
        y, key = lifting.with_equal_numbers(self._given, path.numbers)
        return _kept(self._variants, key, lambda: Structure(y, path))

    def sums(self, kinks: Sequence[Node]) -> list[Node]:
        """Return the sums that are worth lifting beside these kinks."""
        return _kept(self._sums, tuple(kinks), lambda: lifting.find_sums(self.y, self.x, kinks))

    def formulation(self, path: Path, chosen: Sequence[Node]) -> Formulation:
        return _kept(self._formulations, tuple(chosen), lambda: Formulation(self.y, chosen, path))

    def choose(self, path: Path, x: Floats, limits: Floats) -> tuple[list[Node], list[Node]]:
        """Return the kinks that are only pushed down at x, and the splits pushed both ways.

        One that is only pushed up is concave. No minimum lies on it, so it is left as it is.
        """
        if not self.kinks:
            return [], []
        if self._pressures is None:
            weights = self.y.graph.input("v", self.y.shape)
            node, ranges = lifting.pressures(self.y, self.x, self.kinks, weights)
            self._pressures = path.translation.unguarded(node), node.size, ranges
        program, length, ranges = self._pressures
        point, shares = np.append(x, np.zeros(length)), 1.5 + np.cos(np.arange(self.y.size))
        # The objective, the rows with an upper limit, and those with a lower one, press apart.
        sides = np.zeros((3, self.y.size))
        sides[0, 0], sides[1, 1:], sides[2, 1:] = (
            1.0,
            limits[1] < np.inf,
            -1.0 * (limits[0] > -np.inf),
        )
        found = np.array([_run(path, program, point, shares * side, length) for side in sides])
        jumps, sizes = found[0, -2 * len(ranges) :].reshape(2, -1)
        convex, mixed, most = [], [], len(x) + self.y.size + _MOST_DATA_KINKS
        for kink, places, jump, size in zip(self.kinks, ranges, jumps, sizes):
            own = found[:, places.start : places.stop]
            if not jump <= _CONTINUOUS * size:
                continue
            if not (own < 0).any():
                convex.append(kink)
            elif (own > 0).any() and lifting.is_split(kink) and kink.size <= most:
                mixed.append(kink)
        return convex, mixed
