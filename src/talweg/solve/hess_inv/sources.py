"""What a finished solve keeps of its function, from which the Hessian can be measured later."""

import math
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from talweg.methods.run import Run
from talweg.native.kernel import Floats
from talweg.native.vectors import EPS
from talweg.problem.blackbox.calls import BlackBox
from talweg.problem.blackbox.differences import Differences
from talweg.problem.blackbox.stencils import typical_sizes
from talweg.problem.bounds import Box
from talweg.problem.evaluator import Evaluator
from talweg.problem.function import Function
from talweg.problem.objective import Objective
from talweg.problem.parameters import Layout
from talweg.problem.server import HESSIAN_TIMES
from talweg.problem.traced.limits import Limits
from talweg.problem.traced.translations import Translation
from talweg.solve.sizes import MAX_INVERTED
from talweg.verdict.thresholds import VISIBLE

HessianSource = tuple[Any, ...]
"""A class of this module and its arguments. A solve of microseconds has no time for more."""

_SAME = 1e-10
"""Values that agree so closely are those of one function, as in the check of a trace."""
_REPEATABLE = 1e-3
"""Curvatures from products that round differently agree so closely, unless they are noise."""
_ENTRY_COST = 2e4  # Nanoseconds to make a program, for each entry of its tape.


def source_of(evaluator: Evaluator, run: Run, x0: Floats) -> HessianSource:
    """Return what to keep of a solve from x0. It has no workspace, and calls no black box."""
    function = evaluator.function
    if evaluator.is_branchless or (
        evaluator.objective.traced and evaluator.path.compiled(run.x) is not None
    ):
        path = evaluator.path
        detached = path.detached or path.detach(run.x)
        return TracedHessian, function.box, x0, detached, path.translation, evaluator.objective.cost
    witnesses = dict(evaluator.blackbox.witnesses()) or {run.x.tobytes(): run.value}
    return BlackBoxHessian, function.box, function, x0, list(witnesses.items())


class TracedHessian:
    """Exact second derivatives at x from a trace, which later changes to variables do not reach."""

    accuracy = 1e3 * EPS
    """The error in the Hessian, relative to its largest eigenvalue: that of long sums."""
    _limits: Limits | None = None  # Is set if the chain rule errs at x.

    def __init__(
        self,
        x: Floats,
        box: Box | None,
        x0: Floats,
        detached: Any,
        translation: Translation,
        work: float,
    ) -> None:
        self.x, self._translation, (self._path, self._witness) = x, translation, detached
        self._box, self._x0 = box, x0
        self.cost = _ENTRY_COST * self._path.length + 2 * len(x) * work
        """About how many nanoseconds the whole Hessian takes."""

    def open(self, noise: float) -> Self | None:
        """Return this with workspaces of its own, or None if the data have changed."""
        opened = copy(self)
        function = Function(float, Layout(len(self.x)))  # A path only asks what kind it is.
        opened._path = self._path.attached(function, self._translation)
        if self._witness is not None:
            point, value = self._witness
            if not _is_same(opened._path.compiled(point), value, noise):
                return None
        opened._prepare_limits()
        return opened

    def hessian_times(self, v: Floats) -> Floats:
        return self._at_x(partial(self._product, v))

    def hessian(self) -> Floats:
        return self._at_x(partial(self._products, np.eye(len(self.x))))

    def hessian_along(self, directions: Floats) -> tuple[Floats, Floats]:
        """Return these columns W, and W'HW from products with them, or NaN if rounding made it.

        Products keep the slight curvatures that are lost in the entries of H.
        """
        H, again = (
            self._at_x(partial(self._products, scale * directions.T)) @ directions / scale
            for scale in (1.0, math.e)
        )
        units = np.sqrt(np.abs(H.diagonal()))
        is_repeated = (np.abs(H - again) <= _REPEATABLE * units * units[:, None]).all()
        return directions, H if is_repeated else np.array(math.nan)

    def _prepare_limits(self) -> None:
        """Take limits from now on if x is a singular point, where the chain rule can fail."""
        limits, counter = Limits(self._x0, self._box), self._translation.singularity_counter(2)
        if counter is not None and limits.is_singular(self._path, counter, self.x):
            v = np.cos(np.arange(len(self.x)))
            plain, self._limits = self.hessian_times(v), limits
            if np.array_equal(self.hessian_times(v), plain, equal_nan=True):
                self._limits = None
            else:  # A limit is extrapolated from a distance of √ε or more.
                self.accuracy = 10 * math.sqrt(EPS)

    def _at_x(self, derivative: Callable[[Floats], Floats]) -> Floats:
        plain = derivative(self.x)
        if self._limits is None:
            return plain
        return self._limits.corrected(self._value, derivative, self.x, plain)

    def _value(self, z: Floats) -> float:
        return math.nan if (value := self._path.compiled(z)) is None else value

    def _product(self, v: Floats, z: Floats) -> Floats:
        product, binding = np.full(len(v), math.nan), self._path.binding(HESSIAN_TIMES)
        binding.program.compile_if_hot()
        binding(z, np.ascontiguousarray(v), product)
        return product

    def _products(self, rows: Floats, z: Floats) -> Floats:
        return np.array([self._product(v, z) for v in rows])


class BlackBoxHessian:
    """Second derivatives at x from the user's `hess` or `hessp`, or else by differences."""

    cost = math.inf
    _blackbox: BlackBox

    def __init__(
        self,
        x: Floats,
        box: Box | None,
        function: Function,
        x0: Floats,
        witnesses: list[tuple[bytes, float]],
    ) -> None:
        if isinstance(function.jac, str):  # That scheme was meant for the run.
            function = replace(function, jac=None)
        self.x, self._function, self._x0, self._witnesses = x, function, x0, witnesses
        self._is_given = function.hess is not None or function.hessp is not None
        self._by_values = not (self._is_given or function.gives_gradient)
        # A difference keeps two thirds of the digits, and a second difference half of them.
        kept = 1 / 2 if self._by_values else 1 if self._is_given else 2 / 3
        self.accuracy = max(TracedHessian.accuracy, 10 * EPS**kept)

    def open(self, noise: float) -> Self | None:
        """Return this with a black box of its own, or None if the function has changed."""
        opened = copy(self)
        opened._blackbox = blackbox = BlackBox(self._function, Objective())
        blackbox.failures = []
        for point, value in self._witnesses:
            now = blackbox.value(np.frombuffer(point))
            if math.isfinite(now) and not _is_same(now, value, noise):  # It may only be random.
                noise = max(noise, VISIBLE * blackbox.noise(np.frombuffer(point).copy()))
            if not _is_same(now, value, noise):
                return None
        if not self._is_given:
            fitted = self.x if len(self.x) <= MAX_INVERTED else None  # It takes 2n calls or more.
            blackbox.size_steps(self._x0, fitted)
        return opened

    def hessian_times(self, v: Floats) -> Floats:
        return self._blackbox.hessian_times(self.x, v, confirm=True)

    def hessian(self) -> Floats:
        return self._blackbox.hessian(self.x, confirm=True)

    def hessian_along(self, directions: Floats) -> tuple[Floats, Floats]:
        """Return W, these columns at the size of the variables, and W'HW by differences along W.

        That is NaN if the user gave a derivative, and so does not expect n² calls of the function.
        """
        x, box = self.x, self._function.box
        if not self._by_values:
            return directions, np.array(math.nan)
        sizes = np.maximum(np.abs(x), typical_sizes(self._x0))
        W = directions / np.abs(directions / sizes[:, None]).max(axis=0)

        def value(z: Floats) -> float:
            point = x + W @ z
            is_inside = box is None or np.array_equal(point, np.clip(point, *box))
            return self._blackbox.value(point) if is_inside else math.nan

        origin = np.zeros(W.shape[1])
        differences = Differences(value, origin, None, None, None)
        return W, differences.confirmed_hessian(origin, value(origin))


def _is_same(now: float | None, then: float, noise: float) -> bool:
    return now is not None and abs(now - then) <= _SAME * abs(then) + noise
