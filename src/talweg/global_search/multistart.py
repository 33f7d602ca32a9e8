"""`multistart`: a global search by many local ones."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from talweg.batch.executor import Executor
from talweg.batch.inputs import refuse_single_options
from talweg.batch.minimize import Minimizations
from talweg.batch.rows import BatchedArray, Each
from talweg.errors import attach_result
from talweg.global_search.exploration import GlobalSearch
from talweg.global_search.minima import GlobalResult
from talweg.methods.method import Method
from talweg.methods.options import FLAG, whole
from talweg.native.kernel import Floats
from talweg.problem.bounds import Box, as_pairs
from talweg.problem.budget import OutOfTime
from talweg.problem.function import Function
from talweg.solve.inputs import read_function, read_seed
from talweg.solve.settings import read_settings
from talweg.trace.formula import Formula, FormulaError
from talweg.types import (
    Args,
    BoundsLike,
    ConstraintsLike,
    FunctionLike,
    JacobianLike,
    Options,
    PointLike,
    SeedLike,
    WorkersLike,
)

if TYPE_CHECKING:
    from dask.distributed import Client
MAX_NUMBERS = 50_000_000
"""Of the starts, all variables counted."""
_MAX_VARIABLES = 20_000


def multistart(
    fun: FunctionLike,
    bounds: BoundsLike,
    starts: int = 200,
    seed: SeedLike = 0,
    *,
    args: Args = (),
    x0: PointLike | None = None,
    hops: int | None = None,
    maximize: bool = False,
    method: str | Method | None = None,
    jac: JacobianLike | None = None,
    constraints: ConstraintsLike = (),
    tol: float | None = None,
    options: Options | None = None,
    threads: int | None = None,
    client: "Client | None" = None,
    workers: WorkersLike | None = None,
    device: str | None = None,
) -> GlobalResult:
    """Search a box for the global minimum of `fun(x, *args)`, and list the local minima found.

    Local searches begin at the points of a scrambled Sobol' sequence. If they keep finding new
    minima, differential evolution follows. No search can prove that a minimum is global: the
    message says how likely others are.

    Parameters
    ----------
    fun : callable or str
        The objective.
    bounds : sequence, dict or Bounds
        A finite (low, high) pair for each variable, in order or by name. One pair serves for all
        if `x0` or a formula shows how many there are.
    starts : int, optional
        How many space-filling points to start from.
    seed : int, Generator or None, optional
        Fixes the random numbers.
    args : tuple, optional
        Further arguments of `fun`.
    x0 : array_like or dict, optional
        One of the starts, which also gives the variables their structure.
    hops : int, optional
        Trials of differential evolution. By default, as many as it takes to converge.
    maximize : bool, optional
        Whether to look for the highest maximum instead.
    method : str or Method, optional
        The method of the local searches.
    jac : callable or bool, optional
        The gradient, as for `minimize`.
    constraints : str, dict, constraint object or list, optional
        As for `minimize`.
    tol : float, optional
        A tolerance at which each local search stops early.
    options : dict, optional
        As for `minimize`. `maxtime` limits the whole call, and other limits each local search.
    threads : int, optional
        How many threads to use. By default, one for each core.
    client : dask.distributed.Client, optional
        A cluster over which to distribute the local searches.
    workers : int or callable, optional
        A number of processes (-1 for all cores), or a function like `map`, among which to share
        the local searches of a function that cannot be traced. The result does not depend on it.
    device : {"cpu", "cuda", "cuda:1", ...}, optional
        An NVIDIA GPU on which to run the local searches, with the extra `talweg[cuda]`. If that
        cannot be done, a `DeviceError` says why.

    Returns
    -------
    GlobalResult
        The result at the best point, with all the `minima` found.

    Examples
    --------
    >>> import talweg as tw
    >>> result = tw.multistart("(x^2 + y - 11)^2 + (x + y^2 - 7)^2", [(-5, 5), (-5, 5)])
    >>> len(result.minima), result.success
    (4, True)
    """
    settings, executor = (
        read_settings(method, tol, options),
        Executor(threads, client, None, device),
    )
    bounds, args, x0 = executor.on_host(bounds, args, x0)
    settings = settings if workers is None else replace(settings, workers=workers)
    refuse_single_options(settings)
    starts = whole(1).check("starts", starts)
    hops = None if hops is None else whole(0).check("hops", hops)
    sign = -1.0 if FLAG.check("maximize", maximize) else 1.0
    example: Any = _example(bounds) if x0 is None else x0
    has_one_pair = x0 is None and not isinstance(example, Mapping) and np.size(example) == 1
    if has_one_pair and isinstance(fun, str):
        example = np.ones(len(Formula(fun).names) or 1)
    try:
        function, first = read_function(
            fun, example, args, sign, jac, bounds=bounds, constraints=constraints
        )
    except FormulaError as error:
        if x0 is None and "start" in str(error):
            error.add_note("Without x0, the start has a variable for each pair in bounds.")
        raise
    if any(isinstance(arg, Each) for arg in function.args):
        raise TypeError("A global search is for one function: its args take no Each.")
    box, random = _finite_box(function), read_seed(seed)
    points = _space_filling(box, starts, random)
    if x0 is not None:
        points[-1] = first

    inputs = BatchedArray(points, 1, (len(points),)), BatchedArray(np.array(box), 0, ())
    batch = Minimizations(function, len(points), *inputs, replace(settings, disp=False))
    batch.constraints = constraints
    with executor.engine(settings) as engine:
        batch.settings = replace(batch.settings, workers=engine.map)
        search = GlobalSearch(engine, batch, box)
        try:
            search.run(hops, random)
        except OutOfTime:
            pass
        except (IndexError, ValueError) as error:
            wants_more = isinstance(error, IndexError) or "values to unpack" in str(error)
            if has_one_pair and wants_more:
                raise ValueError(
                    f"bounds has one (low, high) pair, so the function got one variable, and "
                    f"raised {error!r}. Give a pair for each variable, or an x0 to show how many."
                ) from error
            raise
        except KeyboardInterrupt as interrupt:
            if search.lowest < math.inf:
                attach_result(interrupt, search.conclude(seconds=0.0))
            raise
        result = search.conclude(engine.seconds_left)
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
