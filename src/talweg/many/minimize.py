"""`minimize_many`."""

import math
from collections.abc import Mapping
from ctypes import addressof
from dataclasses import replace
from typing import Any

import numpy as np

from talweg.many import triage
from talweg.many.batch import Batch, Plan
from talweg.many.calling import address_of_kernel
from talweg.many.inputs import (
    Leading,
    is_named,
    read_boxes,
    read_starts,
    refuse_single_options,
    shared_box,
)
from talweg.many.outcomes import CODES, Outcomes
from talweg.many.place import Place
from talweg.many.result import BatchResult
from talweg.many.rows import Each, Shape, common_shape, real_array
from talweg.many.triage import Brief
from talweg.methods.gauss_newton import GaussNewton
from talweg.methods.method import Method
from talweg.native.kernel import Integers
from talweg.problem.evaluator import Evaluator
from talweg.problem.objective import Request
from talweg.problem.path import Path
from talweg.solve import squares
from talweg.solve.inputs import Fun, Hess, Jac, read_function
from talweg.solve.minimize import solve_function
from talweg.solve.problem import Problem
from talweg.solve.result import Result
from talweg.solve.settings import Settings, read_settings
from talweg.solve.strategy import MANY_RESIDUALS, at_most, default_method, steps_before_squares
from talweg.trace.tape import Untraceable
from talweg.verdict import bowl
from talweg.verdict.judge import DENSE, LONG, SMALL
from talweg.verdict.probe import hushed
from talweg.verdict.verdict import Verdict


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
        examine: The most problems to examine in Python, which takes about a millisecond each, when
            they end at no clear minimum, saddle or plateau. Any others are called "stalled".

    >>> import talweg as tw
    >>> batch = tw.minimize_many(lambda x: (x[0] ** 2 - 1) ** 2, [[-3.0], [0.5], [2.0]])
    >>> batch.x.ravel().round(6), batch.success
    (array([-1.,  1.,  1.]), array([ True,  True,  True]))
    """
    place, settings = Place(threads, client, examine), read_settings(method, tol, options)
    batch, shape = read_batch(fun, starts, args, jac, hess, hessp, bounds, constraints, settings)
    return place.solve(batch, lambda report: BatchResult(report, shape, batch.function.layout))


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
    axes = 0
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


def plan_for(method: Method, settings: Settings, n: int) -> Plan:
    """Return the plan that runs the user's method, or the one that the default begins with."""
    tolerances, requests, floats = settings.tolerances, [Request.GRADIENT.value], np.empty(0)
    brief = np.zeros(len(Brief), np.int64)
    brief[Brief.BOWL] = address_of_kernel(bowl.run, 0, 0, floats, floats, floats, 0)
    brief[Brief.MEND], brief[Brief.MAXITER] = settings.method is None, tolerances.maxiter
    brief[Brief.SMALL], brief[Brief.LONG] = SMALL, LONG
    if settings.method is None and type(method) is GaussNewton:
        brief[Brief.SQUARES], requests = True, [Request.SQUARES.value]
        tolerances = at_most(tolerances, squares.MAX_STEPS)
    return Plan(method, tolerances, tuple(requests), triage.run, brief, bowl.work_length(n))


class Minimizations(Batch):
    """Problems for `minimize`."""

    constraints: Any = ()

    def require_native(self) -> None:
        super().require_native()
        if self.constraints:
            raise Untraceable("has constraints")
        if self.function.layout.size > DENSE:
            raise Untraceable(f"has more than {DENSE} variables")

    def plan(self, path: Path) -> Plan:
        settings, n = self.settings, self.function.layout.size
        method, residuals = settings.method or default_method(n), path.translation.residual_count
        if settings.method is not None or residuals <= 2 * n:
            return plan_for(method, settings, n)
        if residuals >= MANY_RESIDUALS:
            return plan_for(squares.DEFAULT, settings, n)
        plan = plan_for(method, settings, n)
        return plan._replace(tolerances=at_most(plan.tolerances, steps_before_squares(n)))

    def result_of(self, problem: int, seconds: float) -> Result:
        function, x = self.problem(problem)
        function.varying = ()
        settings = replace(self.settings, maxtime=seconds, progress=False, disp=False)
        return solve_function(function, x, self.constraints, settings, None)

    def solve_alone(self, problem: int, seconds: float, outcomes: Outcomes) -> None:
        outcomes.note(problem, self.result_of(problem, seconds))

    def settle_nearby(self, problem: int, doubtful: Integers, outcomes: Outcomes) -> int:
        if not len(doubtful) or not all(rows is None or rows.is_shared for rows in self.inputs[1:]):
            return 0
        limits, starts = self.settings.tolerances.progress, self.starts_of(doubtful).copy()
        function, x0 = self.problem(problem)
        with hushed():
            descent = Evaluator(function, x0, False).value(x0) - outcomes.fun[problem]
        x, fun, codes, stops = outcomes[:4]
        count = triage.settle_near(
            addressof(limits), problem, descent, doubtful, starts, x, fun, codes, stops
        )
        if self.settings.method is None:  # The default goes on to any lower point that is known.
            settled = doubtful[outcomes.codes[doubtful] == CODES[Verdict.MINIMUM]]
            higher = settled[outcomes.fun[settled] > outcomes.fun[problem]]
            outcomes.x[higher], outcomes.fun[higher] = outcomes.x[problem], outcomes.fun[problem]
        return count
