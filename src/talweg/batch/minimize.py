"""`minimize_many`."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from talweg.batch.constrained.problems import ConstrainedMinimizations, each_in
from talweg.batch.executor import Executor
from talweg.batch.inputs import (
    Leading,
    read_boxes,
    read_starts,
    refuse_single_options,
    shared_box,
)
from talweg.batch.minimizations import Minimizations
from talweg.batch.result import BatchResult
from talweg.batch.rows import Each, Shape
from talweg.fitting.signature import is_named
from talweg.methods.method import Method
from talweg.problem.broadcasting import common_shape, real_array
from talweg.problem.constraints.forms import listed
from talweg.solve.inputs import point_of, read_function
from talweg.solve.problem import Problem
from talweg.solve.settings import Settings, read_settings
from talweg.types import (
    Args,
    BoundsLike,
    ConstraintsLike,
    FunctionLike,
    HessianLike,
    JacobianLike,
    Options,
    PointLike,
)

if TYPE_CHECKING:
    from dask.distributed import Client


def minimize_many(
    fun: FunctionLike | Problem,
    starts: PointLike | Each,
    args: Args = (),
    method: str | Method | None = None,
    jac: JacobianLike | None = None,
    hess: HessianLike | None = None,
    hessp: HessianLike | None = None,
    bounds: BoundsLike | Each | None = None,
    constraints: ConstraintsLike = (),
    tol: float | None = None,
    options: Options | None = None,
    *,
    threads: int | None = None,
    client: "Client | None" = None,
    examine: int | None = None,
    device: str | None = None,
) -> BatchResult:
    """Minimise `fun(x, *args)` from many starts, or for many values of its arguments.

    Each problem is solved as `minimize` would solve it, and succeeds or fails independently. The
    function is traced once for the whole batch, which then runs in compiled code on all cores.

    Parameters
    ----------
    fun : callable, str or Problem
        The objective.
    starts : array_like, dict or DataFrame
        An array with the variables along its last axis and the problems along the others, or an
        array for each variable by name. One start may serve all problems.
    args : tuple, optional
        Further arguments of `fun`. One that differs between the problems goes inside `Each`.
    method : str or Method, optional
        As for `minimize`.
    jac, hess, hessp : callable, optional
        Derivatives, as for `minimize`. With `jac`, the problems are solved one by one.
    bounds : sequence, dict, Bounds or Each, optional
        As for `minimize`, or inside `Each` an array with the (low, high) pairs of each problem.
    constraints : str, dict, constraint object or list, optional
        As for `minimize`. Among the `"args"` of a dict, one that differs goes inside `Each`.
    tol : float, optional
        A tolerance at which to stop early.
    options : dict, optional
        As for `minimize`. `maxtime` limits the whole call, and other limits each problem.
    threads : int, optional
        How many threads to use. By default, one for each core.
    client : dask.distributed.Client, optional
        A cluster over which to distribute the problems.
    examine : int, optional
        The most problems to solve again in Python, at milliseconds each, because they are noisy,
        piecewise constant or discontinuous where they end. Any others are "unverified".
    device : {"cpu", "cuda", "cuda:1", ...}, optional
        An NVIDIA GPU on which to solve the problems, with the extra `talweg[cuda]`. If that cannot
        be done, a `DeviceError` says why.

    Returns
    -------
    BatchResult
        Arrays of the solutions, values and verdicts.

    Examples
    --------
    >>> import talweg as tw
    >>> batch = tw.minimize_many(lambda x: (x[0] ** 2 - 1) ** 2, [[-3.0], [0.5], [2.0]])
    >>> batch.x.ravel().round(6), batch.success
    (array([-1.,  1.,  1.]), array([ True,  True,  True]))
    """
    settings = read_settings(method, tol, options)
    executor = Executor(threads, client, examine, device)
    starts, bounds = executor.on_host(starts, bounds)
    args = tuple(
        executor.in_place(arg) if isinstance(arg, Each) else executor.on_host(arg)[0]
        for arg in (args if isinstance(args, tuple) else (args,))
    )
    batch, shape = read_batch(fun, starts, args, jac, hess, hessp, bounds, constraints, settings)
    return executor.solve(batch, lambda state: batch.result(state, shape))


def read_batch(
    fun: FunctionLike | Problem,
    starts: Any,
    args: Any,
    jac: JacobianLike | None,
    hess: Any,
    hessp: Any,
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
    if isinstance(fun, Problem) and fun.constraints:
        if constraints:
            raise TypeError("This Problem has its own constraints: give none here.")
        constraints = fun.constraints
    constraints = listed(constraints) if constraints else []
    theirs = {name: Leading(*arg.as_array(axes)) for name, arg in each_in(constraints).items()}
    shapes |= {name: arg.shape for name, arg in theirs.items()}
    example, flat = read_starts(starts, common_shape(shapes) if shapes else None, "starts")

    shared = None if isinstance(bounds, Each) else bounds
    if isinstance(fun, Problem):
        if args or any(given is not None for given in (jac, hess, hessp, bounds)):
            raise TypeError("A Problem has its own args, derivatives and bounds: give none here.")
        function = fun.function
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
    if constraints:
        data = [arg.rows(shape) for arg in theirs.values()]
        batch = ConstrainedMinimizations(batch, constraints, data)
        batch.keep_multipliers()
    return batch, shape
