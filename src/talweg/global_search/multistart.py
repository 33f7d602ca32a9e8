"""`multistart`: a global search by many local ones."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from talweg.batch.executor import Executor
from talweg.batch.inputs import refuse_single_options
from talweg.batch.minimize import Minimizations
from talweg.batch.rows import Each, Rows
from talweg.errors import attach_result
from talweg.global_search.exploration import Exploration
from talweg.global_search.minima import GlobalResult
from talweg.methods.method import Method
from talweg.methods.options import FLAG, whole
from talweg.native.kernel import Floats
from talweg.problem.bounds import Box, as_pairs
from talweg.problem.budget import OutOfTime
from talweg.problem.function import Function
from talweg.solve.inputs import Fun, Jac, Seed, read_function, read_seed
from talweg.solve.settings import read_settings

MAX_NUMBERS = 50_000_000
"""Of the starts, all variables counted."""
_MAX_VARIABLES = 20_000


def multistart(
    fun: Fun,
    bounds: Any,
    starts: int = 200,
    seed: Seed = 0,
    *,
    args: Any = (),
    x0: Any = None,
    hops: int | None = None,
    maximize: bool = False,
    method: str | Method | None = None,
    jac: Jac = None,
    constraints: Any = (),
    tol: float | None = None,
    options: Mapping[str, Any] | None = None,
    threads: int | None = None,
    client: Any = None,
) -> GlobalResult:
    """Look for the lowest minimum of `fun(x, *args)` in a box, and list all minima that are met.

    Local searches begin at space-filling points. If these keep ending at new minima, differential
    evolution follows. No search can prove that it has found the global minimum: the message says
    how likely others are. The other arguments are those of `minimize_many`.

    Args:
        bounds: A finite (low, high) pair for each variable, in order or by name.
        starts: How many space-filling points to start from.
        seed: Fixes the random numbers.
        x0: One of the starts, which also gives the variables their structure.
        hops: Trials of differential evolution. By default, as many as it takes to converge.
        maximize: Looks for the highest maximum instead.

    >>> import talweg as tw
    >>> result = tw.multistart("(x^2 + y - 11)^2 + (x + y^2 - 7)^2", [(-5, 5), (-5, 5)])
    >>> len(result.minima), result.success
    (4, True)
    """
    executor, settings = Executor(threads, client), read_settings(method, tol, options)
    refuse_single_options(settings)
    starts = whole(1).check("starts", starts)
    hops = None if hops is None else whole(0).check("hops", hops)
    sign = -1.0 if FLAG.check("maximize", maximize) else 1.0
    example = _example(bounds) if x0 is None else x0
    function, first = read_function(fun, example, args, sign, jac, None, None, bounds, constraints)
    if any(isinstance(arg, Each) for arg in function.args):
        raise TypeError("A global search is for one function: its args take no Each.")
    box, random = _finite_box(function), read_seed(seed)
    points = _space_filling(box, starts, random)
    if x0 is not None:
        points[-1] = first

    inputs = Rows(points, 1, (len(points),)), Rows(np.array(box), 0, ())
    batch = Minimizations(function, len(points), *inputs, replace(settings, disp=False))
    batch.constraints = constraints
    with executor.engine(settings) as engine:
        exploration = Exploration(engine, batch, box)
        try:
            exploration.carry_out(hops, random)
        except OutOfTime:
            pass
        except KeyboardInterrupt as interrupt:
            if exploration.lowest < math.inf:
                attach_result(interrupt, exploration.conclude(seconds=0.0))
            raise
        result = exploration.conclude(engine.seconds_left)
    if settings.disp:
        print(result)
    return result


def _example(bounds: Any) -> Any:
    """Return a point with a variable for each pair of `bounds`."""
    if isinstance(bounds, Mapping):
        return {name: _example(pair) for name, pair in bounds.items()}
    if hasattr(bounds, "lb") and hasattr(bounds, "ub"):
        return np.ones(np.broadcast(bounds.lb, bounds.ub).shape)
    pairs = as_pairs([bounds]) if np.iterable(bounds) else None
    shape = () if pairs is None else pairs.shape[1:]
    if shape[-1:] != (2,):
        raise ValueError(
            f"bounds must have a (low, high) pair for each variable, but is {bounds!r:.80}."
        )
    return np.ones(shape[:-1])[()]


def _finite_box(function: Function) -> Box:
    n = function.layout.size
    box = function.box or Box(np.full(n, -np.inf), np.full(n, np.inf))
    with np.errstate(over="ignore"):
        is_finite = np.isfinite(box.upper - box.lower)
    if not is_finite.all():
        name = list(function.layout.names())[int(is_finite.argmin())]
        raise ValueError(f"A global search needs a box: give {name} a finite bound on each side.")
    return box


def _space_filling(box: Box, count: int, random: np.random.Generator) -> Floats:
    """Return the first points of a scrambled Sobol' sequence."""
    from scipy.stats import qmc

    n = len(box.lower)
    if n > _MAX_VARIABLES or count * n > MAX_NUMBERS:
        raise ValueError(
            f"A global search takes at most {_MAX_VARIABLES:,} variables, and {MAX_NUMBERS:,} "
            f"numbers in all its starts, not {count:,} starts of {n:,}."
        )
    shares = qmc.Sobol(n, rng=random).random_base2((count - 1).bit_length())[:count]
    return box.lower + shares * (box.upper - box.lower)
