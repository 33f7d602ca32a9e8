"""All constraints of a problem, stacked as `lower <= c(x) <= upper`.

A row is one component of c, and one row of its Jacobian. A block is one constraint of the user's,
or a stack of many small ones.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator
from copy import copy
from ctypes import addressof
from functools import lru_cache
from itertools import count
from typing import Any

import numpy as np

from talweg.native.kernel import Floats
from talweg.native.vectors import EPS
from talweg.problem.blackbox import stencils
from talweg.problem.blackbox.calls import dense
from talweg.problem.blackbox.vectors import VectorBlackBox
from talweg.problem.budget import Budget
from talweg.problem.constraints.forms import Block, Form, joined_limits
from talweg.problem.constraints.stacking import read_blocks
from talweg.problem.evaluator import Derivatives, Evaluator
from talweg.problem.function import Function

_TOKENS = count(1)
_LARGE_JACOBIAN, _PROBES = 4_000_000, 16
"""Beyond so many entries (32 MB), the norms of J's rows are estimated from so many random
products. The relative error is about 1/√(2·16), or 18%, which suffices for a scale."""


class Constraints:
    """All constraints on the variables of `objective`, for one solve at a time.

    `trace` means what it does for an `Evaluator`.
    """

    def __init__(self, given: Any, objective: Function, x0: Floats, trace: bool | None) -> None:
        self.blocks = read_blocks(given, objective, x0, trace)
        self.size = sum([block.size for block in self.blocks])
        self.evaluators = [b.source for b in self.blocks if type(b.source) is Evaluator]
        self._dense: dict[int, Floats] = {}
        self.limits = joined_limits([block.limits for block in self.blocks], self.size)

    def clone(self) -> "Constraints":
        """Return the same constraints for another thread."""
        clone = copy(self)
        clone.blocks = [
            block._replace(source=block.source.clone())
            if type(block.source) is Evaluator
            else block
            for block in self.blocks
        ]
        clone.evaluators = [b.source for b in clone.blocks if type(b.source) is Evaluator]
        return clone

    def traced_forms(self) -> list[Form]:
        """Return constraints that `are_traced` as forms, which read any snapshots that they do."""
        forms = []
        for (name, source, *_), rows in self._spans():
            lower, upper = self.limits[:, rows]
            if type(source) is Evaluator:
                forms.append(Form(name, lower, upper, source.function.fun, source.function.args))
            else:
                forms.append(Form(name, lower, upper, matrix=source))
        return forms

    def begin(self, maxtime: float) -> None:
        """Start a solve. `maxfev` limits the objective alone, so only the time is limited here."""
        clock = Budget(math.inf, maxtime, progress=False)
        for evaluator in self.evaluators:
            evaluator.begin(clock)

    @property
    def are_traced(self) -> bool:
        """Whether all rows have exact derivatives."""
        return all(evaluator.objective.traced for evaluator in self.evaluators)

    @property
    def are_differenced(self) -> bool:
        """Whether any row's derivatives are finite differences."""
        return any(e.derivatives is Derivatives.DIFFERENCES for e in self.evaluators)

    @property
    def noise(self) -> Floats:
        """The noise that has been measured in each row, or 0."""
        noise = np.zeros(self.size)
        for block, rows in self._spans():
            if (blackbox := _blackbox_of(block)) and blackbox.measured is not None:
                noise[rows] = blackbox.measured.each
        return noise

    def find_noise(self, x: Floats, values: Floats) -> bool:
        """Measure the noise at x in black boxes that have shown none. Return whether any has."""
        is_found = False
        for block, rows in self._spans():
            if (blackbox := _blackbox_of(block)) and blackbox.measured is None:
                blackbox.examine(x, values[rows])
                is_found |= blackbox.measured is not None
        return is_found

    @property
    def why_not_exact(self) -> str:
        """A sentence on the first constraint that could not be traced, or nothing."""
        for block in self.blocks:
            if type(block.source) is Evaluator and (why := block.source.why_not_exact):
                return why.replace("The derivatives", f"The derivatives of {block.name}", 1)
        return ""

    def require_margins(self, x: Floats, values: Floats) -> None:
        """Raise an error if a constraint, which has these values at x, returns True or False."""
        for (name, source, *_), rows in self._spans():
            if type(source) is Evaluator and set(values[rows].tolist()) <= {0.0, 1.0}:
                function = source.function
                returned = function.fun(function.layout.build(x.copy()), *function.args)
                if isinstance(returned, bool) or getattr(returned, "dtype", None) == np.bool_:
                    raise TypeError(
                        f"{name} returns the result of a comparison, which does not say how far it "
                        "is from being met. Return the margin instead: for a >= b, that is a - b."
                    )

    def confirm(self, x: Floats) -> bool:
        """Return whether the traces match the user's constraints at x. See `Evaluator`."""
        return all(evaluator.confirm(x) for evaluator in self.evaluators)

    def table(self) -> Floats:
        """Return the table that `rows.open_rows` reads. It is valid while this object lives."""
        accuracy, entries, first = 16 * EPS, [], 0
        for _, source, size, _, _ in self.blocks:
            if type(source) is not Evaluator:
                address = -self._dense_matrix(first, source).ctypes.data
            else:
                address = addressof(source.objective)
                if not (source.objective.traced or callable(source.function.jac)):
                    accuracy = 2 * stencils.FORWARD
            entries += [address, first, size]
            first += size
        header = [next(_TOKENS), self.size, len(self.blocks), accuracy]
        return np.concatenate((header + entries, self.limits.ravel()))

    def values(self, x: Floats) -> Floats:
        parts = [
            block.source.values(x) if type(block.source) is Evaluator else block.source @ x
            for block in self.blocks
        ]
        return np.concatenate([*parts, np.empty(0)])

    def jacobian(self, x: Floats) -> Floats:
        parts = [
            block.source.jacobian(x) if type(block.source) is Evaluator else dense(block.source)
            for block in self.blocks
        ]
        return np.concatenate([*parts, np.empty((0, len(x)))])

    def excess(self, values: Floats) -> Floats:
        """Return each row's signed violation: positive above its limits, negative below."""
        return values - np.minimum(np.maximum(values, self.limits[0]), self.limits[1])

    def hold_at(self, x: Floats) -> bool:
        """Whether no row is violated by more than √ε, as SciPy's `f_target` demands."""
        return bool((np.abs(self.excess(self.values(x))) <= stencils.FORWARD).all())

    def weighted_gradient(self, x: Floats, weights: Floats) -> Floats:
        """Return the gradient of `weights @ values(x)`."""
        total = np.zeros_like(x)
        for block, rows in self._spans():
            if weights[rows].any():
                if type(block.source) is Evaluator:
                    total += block.source.times_jacobian(x, weights[rows])
                else:
                    total += block.source.T @ weights[rows]
        return total

    def reaches(self, x: Floats, sizes: Floats) -> Floats:
        """Return `sizes @ |J|.T`: each row's first-order change for steps of these sizes."""
        parts = [_reaches(block.source, x, sizes) for block in self.blocks]
        reaches = np.concatenate([*parts, np.empty((0, len(sizes)))]).T
        return np.nan_to_num(reaches, nan=0.0, posinf=0.0)

    def given_jacobians(self, x: Floats) -> Iterator[tuple[str, Floats, Floats]]:
        """Yield the name of each constraint with a `jac`, what that gives at x, and differences."""
        for name, source, *_ in self.blocks:
            is_given = type(source) is Evaluator and source.derivatives is Derivatives.GIVEN
            if is_given and source.size * len(x) <= 25 * _LARGE_JACOBIAN:
                sizes, box = stencils.typical_sizes(x), source.function.box
                measured = stencils.jacobian(source.values, x, source.values(x), sizes, box)
                yield name, source.jacobian(x), measured

    def names(self, rows: list[int]) -> tuple[str, ...]:
        """Return the user's names for some rows, which are given in ascending order."""
        names: list[str] = []
        first = 0
        for block in self.blocks:
            for name, size in block.parts:
                done = len(names)
                if (stop := bisect_left(rows, first + size, done)) > done:
                    own = _row_names(name, size)
                    names += [own[row - first] for row in rows[done:stop]]
                first += size
        return tuple(names)

    def explain_undefined(self, x: Floats, row: int) -> str:
        """Return the line and operation that makes a row NaN or infinite at x, if it is known."""
        source = next(block.source for block, rows in self._spans() if row < rows.stop)
        return source.explain_undefined(x) if type(source) is Evaluator else ""

    def _spans(self) -> Iterator[tuple[Block, slice]]:
        first = 0
        for block in self.blocks:
            yield block, slice(first, first + block.size)
            first += block.size

    def _dense_matrix(self, key: int, matrix: Any) -> Floats:
        if type(matrix) is np.ndarray:
            return matrix
        if key not in self._dense:
            self._dense[key] = np.ascontiguousarray(matrix.toarray())
        return self._dense[key]


@lru_cache(maxsize=32)
def _row_names(name: str, size: int) -> tuple[str, ...]:
    """Return the name of each row of a constraint, once for all the solves that report on it."""
    return (name,) if size == 1 else tuple([f"{name}[{row}]" for row in range(size)])


def _blackbox_of(block: Block) -> VectorBlackBox | None:
    """Return what calls a constraint that is not traced."""
    is_called = type(block.source) is Evaluator and not block.source.objective.traced
    return block.source.blackbox if is_called else None


def _reaches(source: Any, x: Floats, sizes: Floats) -> Floats:
    """Return |J| @ sizes.T. For a large J, estimate it from products with random vectors."""
    if type(source) is not Evaluator:
        return abs(source) @ sizes.T
    is_large = source.size > len(sizes) * _PROBES and source.size * len(x) > _LARGE_JACOBIAN
    if not is_large or source.derivatives is Derivatives.DIFFERENCES:
        return abs(source.jacobian(x)) @ sizes.T
    random, squares = np.random.default_rng(0), np.zeros((len(sizes), source.size))
    for _ in range(_PROBES):
        shares = random.standard_normal(len(x))
        squares += np.square([source.jacobian_times(x, shares * row) for row in sizes])
    return np.sqrt(squares.T / _PROBES)
