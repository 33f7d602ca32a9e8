"""`minimize_many`."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from talweg.batch import policy
from talweg.batch.executor import Executor
from talweg.batch.inputs import (
    Leading,
    read_boxes,
    read_starts,
    refuse_single_options,
    shared_box,
)
from talweg.batch.outcomes import Outcomes
from talweg.batch.problems import NativeStrategy, ProblemSet
from talweg.batch.result import BatchResult
from talweg.batch.rows import Each, Shape
from talweg.fitting.signature import is_named
from talweg.methods.method import Method
from talweg.native.kernel import Floats
from talweg.problem.broadcasting import common_shape, real_array
from talweg.problem.constraints.forms import read_blocks
from talweg.problem.evaluator import Evaluator
from talweg.problem.traced.path import Path
from talweg.solve import sizes
from talweg.solve.inputs import Fun, Hess, Jac, point_of, read_function
from talweg.solve.minimize import solve_function
from talweg.solve.problem import Problem
from talweg.solve.result import Result
from talweg.solve.settings import Settings, read_settings
from talweg.solve.sizes import Attempt
from talweg.trace.tape import Untraceable


def minimize_many(
    fun: Fun | Problem,
    starts: Any,
    args: Any = (),
    method: str | Method | None = None,
    jac: Jac = None,
    hess: Hess = None,
    hessp: Hess = None,
    bounds: Any = None,
    constraints: Any = (),
    tol: float | None = None,
    options: Mapping[str, Any] | None = None,
    *,
    threads: int | None = None,
    client: Any = None,
    examine: int | None = None,
) -> BatchResult:
    """Minimise `fun(x, *args)` from many starts, or for many values of its arguments.

    Each problem is solved as `minimize` would solve it, and succeeds or fails alone. The arguments
    are those of `minimize`, but for these:

    Args:
        starts: An array with the variables along its last axis, and the problems along the others;
            or a dict or table with an array for each variable. One start may serve all problems.
        args: An argument that differs between the problems goes inside `Each`.
        bounds: Inside `Each`, an array with the (low, high) pairs of each problem.
        options: `maxtime` limits the whole call. Other limits hold for each problem.
        threads: How many threads to use. By default, one for each core.
        client: A `dask.distributed.Client`, over whose workers to spread the problems.
        examine: The most problems to examine in Python, which takes milliseconds each, when they
            end among steps, walls or noise. Any others are called "unverified".

    >>> import talweg as tw
    >>> batch = tw.minimize_many(lambda x: (x[0] ** 2 - 1) ** 2, [[-3.0], [0.5], [2.0]])
    >>> batch.x.ravel().round(6), batch.success
    (array([-1.,  1.,  1.]), array([ True,  True,  True]))
    """
    executor, settings = Executor(threads, client, examine), read_settings(method, tol, options)
    batch, shape = read_batch(fun, starts, args, jac, hess, hessp, bounds, constraints, settings)
    return executor.solve(batch, lambda report: BatchResult(report, shape, batch.function.layout))


def read_batch(
    fun: Fun | Problem,
    starts: Any,
    args: Any,
    jac: Jac,
    hess: Hess,
    hessp: Hess,
    bounds: Any,
    constraints: Any,
    settings: Settings,
) -> "tuple[Minimizations, Shape]":
    """Return the batch that the arguments of `minimize_many` describe, and its shape."""
    refuse_single_options(settings)
    args = args if isinstance(args, tuple) else (args,)
    starts, axes = point_of(starts), 0
    if not is_named(starts) and not isinstance(starts, Each):
        starts = real_array(starts, "starts")
        axes = max(starts.ndim - 1, 0)
    own = {i: Leading(*arg.as_array(axes)) for i, arg in enumerate(args) if isinstance(arg, Each)}
    shapes = {f"args[{i}]": arg.shape for i, arg in own.items()}
    example, flat = read_starts(starts, common_shape(shapes) if own else None, "starts")

    shared = None if isinstance(bounds, Each) else bounds
    if isinstance(fun, Problem):
        if args or any(given is not None for given in (jac, hess, hessp, bounds)):
            raise TypeError("A Problem has its own args, derivatives and bounds: give none here.")
        function, constraints = fun.function, constraints or fun.constraints
        function.layout.flatten(example, "Each start")
        if function.layout.container is dict and is_named(starts):
            ordered = {key: starts[key] for key in function.layout.keys}
            flat = read_starts(ordered, None, "starts")[1]
    else:
        function, _ = read_function(fun, example, args, 1.0, jac, hess, hessp, shared, constraints)
    boxes = shared_box(function.box)
    if isinstance(bounds, Each):
        boxes = read_boxes(bounds, function.layout.size, flat.axes)
        shapes["bounds"] = boxes.shape

    shape = common_shape({"starts": flat.shape, **shapes})
    if not shape:
        raise ValueError(
            "This is one problem. Give starts a row for each problem (with one variable, as "
            "starts[:, None]), or put the arguments that differ inside talweg.Each."
        )
    if own:
        rows = (own[i].rows(shape) if i in own else arg for i, arg in enumerate(args))
        function = replace(function, args=tuple(rows))
    lined_up = flat.rows(shape, float), boxes and boxes.rows(shape, float)
    batch = Minimizations(function, math.prod(shape), *lined_up, settings)
    batch.constraints = constraints
    return batch, shape


class Minimizations(ProblemSet):
    """Problems for `minimize`."""

    constraints: Any = ()

    def require_native(self) -> None:
        super().require_native()
        if self.constraints:
            raise Untraceable("has constraints")
        if self.function.layout.size > sizes.MAX_NATIVE:
            raise Untraceable(f"has more than {sizes.MAX_NATIVE} variables")

    def strategy(self, path: Path) -> NativeStrategy:
        settings, n = self.settings, self.function.layout.size
        residuals, named = path.translation.residual_count, settings.method
        attempts = (
            sizes.attempts(n, residuals, True)
            if named is None
            else (Attempt(named, sizes.UNLIMITED),)
        )
        return NativeStrategy(
            attempts, settings.tolerances, named is None, residuals > 2 * n, policy.run
        )

    def values_at(self, problem: int, x: Floats) -> Floats:
        function = self.problem(problem)[0]
        value = function.fun(function.layout.build(x.copy()), *function.args)
        blocks = read_blocks(self.constraints or [], function, x, False)
        rows = [block.source.values(x) for block in blocks if isinstance(block.source, Evaluator)]
        return np.hstack([value[0] if function.jac is True else value, *rows])

    def result_of(self, problem: int, seconds: float) -> Result:
        function, x = self.problem(problem)
        function.varying = ()
        settings = replace(self.settings, maxtime=seconds, progress=False, disp=False)
        return solve_function(function, x, self.constraints, settings, None)

    def solve_alone(self, problem: int, seconds: float, outcomes: Outcomes) -> None:
        outcomes.note(problem, self.result_of(problem, seconds))
