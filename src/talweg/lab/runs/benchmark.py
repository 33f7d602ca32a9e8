"""A benchmark problem: the function under study, with all that is known of it."""

import math
from collections.abc import Mapping, Sequence
from ctypes import addressof
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from talweg.blame import is_from_user
from talweg.errors import unknown_name
from talweg.lab.functions import FUNCTIONS, TestFunction, find_function
from talweg.lab.plane import Variables, slice_plane
from talweg.native.kernel import Floats, Integers, kernel
from talweg.problem.budget import Budget
from talweg.problem.evaluator import Evaluator
from talweg.problem.objective import objective_at, value
from talweg.problem.parameters import read_start
from talweg.solve.inputs import point_of
from talweg.solve.problem import Problem
from talweg.types import FunctionLike, PointLike

_KEYWORDS = {
    *("args", "jac", "hess", "hessp", "bounds", "constraints", "trace"),
    *("minima", "box", "variables", "title"),
}
_WORK_PER_GRID = 3e9  # Nominal nanoseconds, like all work in the lab.
_PYTHON_COST = 1e5
"""The work charged for an evaluation through Python, whose true cost only a clock could tell."""
_COARSEST_GRID, _UNTRACED_GRID = 15, 64


def as_test_function(fun: Any) -> TestFunction | None:
    """Return the test function that `fun` is or names, if any."""
    if isinstance(fun, str) and fun.strip().lower() in FUNCTIONS:
        return find_function(fun.strip())
    return fun if isinstance(fun, TestFunction) else None


class Benchmark:
    """A `Problem`, with the names, the box and the minima that tables and figures show.

    The arguments are those of `compare`. Other `keywords` go to `Problem`.
    """

    def __init__(
        self,
        fun: FunctionLike,
        x0: PointLike | None = None,
        *,
        minima: Sequence[PointLike] | None = None,
        box: ArrayLike | None = None,
        variables: Variables | None = None,
        title: str | None = None,
        **keywords: Any,
    ) -> None:
        for name in keywords.keys() - _KEYWORDS:
            raise unknown_name("argument", name, _KEYWORDS)
        self.given = fun
        self.keywords = keywords | {"minima": minima, "box": box, "variables": variables}
        """With the function as it was `given`, what repeats this problem."""
        self.test_function = test_function = as_test_function(fun)
        if test_function is not None:
            test_function, x0 = _resized(test_function, point_of(x0))
            self.test_function, fun = test_function, test_function.fun
            if _has_names(keywords.get("bounds"), keywords.get("constraints")):
                fun, x0 = test_function.by_name, dict(zip(test_function.names, x0))
        elif x0 is None:
            if isinstance(fun, str) and fun.isalpha() and len(fun) > 3:
                raise unknown_name("test function", fun, FUNCTIONS)
            raise ValueError("Give a start, x0. Only the test functions have one of their own.")
        self.title = _title(test_function or fun) if title is None else str(title)
        self.constraints = keywords.get("constraints", ())
        self.problem = Problem(fun, x0, **keywords)
        function, self.start = self.problem.function, self.problem.start
        if (
            test_function and function.layout.container is None
        ):  # So that messages speak of x and y.
            function.layout = replace(function.layout, labels=test_function.names)
        self.layout, self.bounds, self.size = function.layout, function.box, len(self.start)
        self.names = tuple(self.layout.names())
        if test_function and minima is None and not self.constraints:
            minima = [
                x for x in test_function.minima if np.array_equal(self.inside(np.array(x)), x)
            ]
        known = [self.flatten(x, "A minimum") for x in (() if minima is None else minima)]
        self.minima: Floats = np.array(known).reshape(-1, self.size)
        # A box of two sides is that of a slice, and leaves the other variables at their start.
        is_slice = variables is not None or (box is not None and self.size > 2)
        plane = slice_plane(self.names, self.start, variables)
        self.variables = plane.names if is_slice else None
        self.box: Floats | None = None
        if box is not None and np.size(box) == 4 and self.size > 1:
            self.box = np.column_stack([self.start, self.start])
            self.box[plane.axes.argmax(axis=1)] = read_box(box, 2)
        elif box is not None:
            self.box = read_box(box, self.size)
        self._trace = keywords.get("trace")
        if self._trace and function.jac is None:
            self._trace = None  # A demand for exact derivatives is none on the values of a picture.

    def flatten(self, point: Any, what: str) -> Floats:
        """Return a point that the user gave, as a flat array."""
        if isinstance(point, dict) and point.keys() == set(self.names):
            point = [point[name] for name in self.names]
        flat = self.layout.flatten(point, what)
        if not np.isfinite(flat).all():
            raise ValueError(f"{what} must be finite, not {point!r:.80}.")
        return flat

    def inside(self, points: Floats) -> Floats:
        """Return the nearest points within the bounds."""
        return np.ascontiguousarray(
            points if self.bounds is None else np.clip(points, *self.bounds)
        )

    def distance(self, x: Floats) -> float:
        """Return the distance from x to the nearest known minimum, or NaN if none is known."""
        with np.errstate(all="ignore"):
            return min((math.hypot(*gap) for gap in self.minima - x), default=math.nan)

    def region(self) -> Floats:
        """Return the (low, high) of each variable between which to start searches."""
        if self.box is not None:
            return self.box
        region = np.tile([-math.inf, math.inf], (self.size, 1))
        if self.test_function is not None:
            region = np.array(self.test_function.box, dtype=float)
        if self.bounds is not None:
            limits = np.transpose(self.bounds)
            region = np.where(np.isfinite(limits), limits, region)
        if not (np.isfinite(region).all() and (region[:, 0] <= region[:, 1]).all()):
            raise ValueError("Say where the starts lie: give a box, or bounds on all sides.")
        return region

    def values(self, points: Floats) -> Floats:
        """Return the value at each row, moved within the bounds, and NaN where there is none."""
        inside = self.inside(points)
        out, done = np.full(len(inside), math.nan), np.zeros(1, np.int64)
        evaluator = self.evaluator.clone()
        evaluator.begin(Budget(math.inf, math.inf, progress=False))
        while done[0] < len(out):
            try:
                with np.errstate(all="ignore"):
                    _fill(addressof(evaluator.objective), inside, out, done)
            except Exception as error:
                if not is_from_user(error):
                    raise
                done[0] += 1  # The user never asked for this point: leave a hole in the picture.
        return np.where(np.isfinite(out), out, math.nan)

    def violations(self, points: Floats) -> tuple[Floats, Floats]:
        """Return each row's violation of each inequality, and its residual in each equality."""
        rows = self._constraint_rows.clone()
        rows.begin(math.inf)
        values = np.full((len(points), rows.size), math.nan)
        lower, upper = rows.limits
        with np.errstate(all="ignore"):
            for i, x in enumerate(self.inside(points)):
                try:
                    values[i] = rows.values(x)
                except Exception as error:
                    if not is_from_user(error):
                        raise
            excess = np.maximum(lower - values, values - upper)
        return excess[:, lower < upper], (values - lower)[:, lower == upper]

    def grid_side(self, side: int) -> int:
        """Return `side`, or less if a square grid of that many values would keep a user waiting."""
        if not self.evaluator.objective.traced:
            return min(side, _UNTRACED_GRID)
        return max(_COARSEST_GRID, min(side, math.isqrt(int(_WORK_PER_GRID / self._own_cost))))

    @cached_property
    def cost(self) -> float:
        """The work of one evaluation in a search, in nominal nanoseconds.

        The lab sizes its budgets by this and not by the clock, so that its results repeat.
        """
        if not self.evaluator.objective.traced:
            return _PYTHON_COST
        return self._own_cost + _PYTHON_COST * bool(self.constraints)

    @property
    def _own_cost(self) -> float:
        """The estimate for the traced program, and for a pass over its variables."""
        return self.evaluator.work + self.size

    @cached_property
    def evaluator(self) -> Evaluator:
        """The function, for values outside any run. Work on a clone of it."""
        evaluator = Evaluator(self.problem.function, self.start, self._trace)
        evaluator.compile()
        return evaluator

    @cached_property
    def _constraint_rows(self) -> Any:
        from talweg.problem.constraints.blocks import Constraints

        return Constraints(self.constraints, self.problem.function, self.start, self._trace)


def read_box(box: Any, n: int) -> Floats:
    """Return a (low, high) for each of n variables, from that or from one pair for all."""
    try:
        pairs = np.broadcast_to(np.array(box, dtype=float), (n, 2))
    except (TypeError, ValueError):
        raise ValueError(
            f"box must be one (low, high) pair, or one for each of the {n} variables, "
            f"not {box!r:.80}."
        ) from None
    if np.shape(box)[-1:] != (2,) or not (np.isfinite(pairs).all() and np.diff(pairs).min() > 0):
        raise ValueError(f"Each side of the box needs a finite low below a high: {box!r:.80}.")
    return pairs


def _resized(test_function: TestFunction, x0: Any) -> tuple[TestFunction, Any]:
    """Return a test function in as many variables as x0 has, and x0 as a list."""
    if x0 is None:
        return test_function, test_function.start
    layout, flat = read_start(x0)
    if "n" in test_function.parameters:
        test_function = test_function.using(n=layout.size)
    names = test_function.names
    if layout.size != len(names) or (layout.container is dict and set(layout.keys) != set(names)):
        raise ValueError(
            f"x0 must give the variables of {test_function.name}: {', '.join(names):.200}."
        )
    return test_function, [x0[name] for name in names] if layout.container is dict else flat


def _has_names(bounds: Any, constraints: Any) -> bool:
    """Whether the limits speak of the variables by name."""
    listed = constraints if isinstance(constraints, list | tuple) else [constraints]
    return isinstance(bounds, Mapping) or any(isinstance(item, str) for item in listed)


def _title(fun: Any) -> str:
    if isinstance(fun, TestFunction):
        usual = FUNCTIONS[fun.name].parameters if fun.name in FUNCTIONS else fun.parameters
        changed = [f"{key}={at:g}" for key, at in fun.parameters.items() if at != usual[key]]
        return f"{fun.name} ({', '.join(changed)})" if changed else fun.name
    if isinstance(fun, str):
        return " ".join(fun.split())
    name = getattr(fun, "__name__", "")
    return name.strip("_") if name.isidentifier() else "f"


@kernel
def _fill(objective: int, points: Floats, out: Floats, done: Integers) -> None:
    while done[0] < len(out):
        out[done[0]] = value(objective_at(objective), points[done[0]])
        done[0] += 1
