"""`compare`."""

from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any, overload

from talweg.lab.runs.benchmark import Benchmark
from talweg.lab.runs.solvers import read_solvers
from talweg.lab.studies.comparison import Comparison
from talweg.lab.studies.tournament import Tournament
from talweg.methods.options import whole
from talweg.native.kernel import Floats
from talweg.progress import ProgressLog
from talweg.solve.inputs import read_seed
from talweg.types import FunctionLike, MethodSpecs, Options, PointLike, SeedLike

MAX_PROBLEMS = 10_000

_MOST_RECORDED = 20  # Beyond, histories would fill the memory.


@overload
def compare(
    fun: FunctionLike,
    x0: PointLike | None = None,
    methods: MethodSpecs | None = None,
    *,
    starts: None = None,
    **keywords: Any,
) -> Comparison: ...
@overload
def compare(
    fun: FunctionLike | Sequence[FunctionLike | tuple[FunctionLike, PointLike]],
    x0: PointLike | None = None,
    methods: MethodSpecs | None = None,
    **keywords: Any,
) -> Tournament: ...
def compare(
    fun: FunctionLike | Sequence[FunctionLike | tuple[FunctionLike, PointLike]],
    x0: PointLike | None = None,
    methods: MethodSpecs | None = None,
    *,
    starts: int | Iterable[PointLike] | None = None,
    options: Options | None = None,
    progress: bool | None = None,
    seed: SeedLike = 0,
    **keywords: Any,
) -> Comparison | Tournament:
    """Run several methods on a function, to compare their paths and their work.

    All methods get the same stopping rule, and a first-order method that is given no learning
    rate has it tuned.

    Parameters
    ----------
    fun : callable, str, TestFunction or list
        A function, a formula, or a test function or its name. Or a list of those, in which a pair
        `(fun, x0)` has its own start.
    x0 : array_like or dict, optional
        The start. A test function has a usual one.
    methods : list or dict, optional
        Names, method objects and pairs `(name, options)`, in a list or in a dict by label.
        "default" is what `minimize` does by itself. By default, six of all kinds.
    starts : int or list, optional
        Several starts, or how many to draw at random from the box.
    options : dict, optional
        Options for all methods, such as `tol`, `maxiter` and `maxtime`.
    progress : bool, optional
        Whether to say what is running once that takes long. By default, at a terminal or in a
        notebook.
    seed : int or numpy.random.Generator, optional
        The seed of the random starts.
    **keywords
        `args`, `jac`, `hess`, `bounds` and `constraints`, as for `minimize`; `minima`, a list of
        known ones; `box`, the (low, high) of the variables to draw; `variables`, the two of many
        to draw; and a `title`.

    Returns
    -------
    Comparison or Tournament
        The runs, to print, plot or save. A list of functions, or `starts`, gives a `Tournament`,
        which draws performance profiles.

    Examples
    --------
    >>> import talweg as tw
    >>> methods = [tw.GradientDescent(lr=0.1), ("gd", {"lr": 0.21})]
    >>> comparison = tw.compare("x^2 + 5y^2", [5, 5], methods)
    >>> comparison[0].nit, str(comparison[1].verdict)
    (73, 'diverged')
    """
    display = ProgressLog(progress)
    if starts is not None and not isinstance(starts, int | Integral):
        if x0 is not None:
            raise ValueError("Give one start as x0 or several as starts, not both.")
        starts = list(starts)
        if not starts:
            raise ValueError("starts is empty: there is nothing to compare.")
        x0 = starts[0]
    is_several = isinstance(fun, list | tuple)
    functions: Any = fun if is_several else [fun]
    pairs = [f if isinstance(f, tuple) else (f, x0) for f in functions]
    if not pairs or any(len(pair) != 2 for pair in pairs):
        raise ValueError("A list of problems holds functions, or pairs of a function and a start.")
    benchmarks = [Benchmark(*pair, **keywords) for pair in pairs]
    solvers = read_solvers(methods, options, max(benchmarks, key=lambda benchmark: benchmark.size))
    problems = [(t, start) for t in benchmarks for start in _read_starts(t, starts, seed)]
    if len(problems) > MAX_PROBLEMS:
        raise ValueError(
            f"At most {MAX_PROBLEMS:,} problems can be compared, not {len(problems):,}."
        )
    record = len(problems) <= _MOST_RECORDED
    comparisons = [
        Comparison(benchmark, start, solvers, display, record) for benchmark, start in problems
    ]
    return Tournament(comparisons) if is_several or starts is not None else comparisons[0]


def _read_starts(benchmark: Benchmark, starts: Any, seed: SeedLike) -> list[Floats]:
    if starts is None:
        return [benchmark.start]
    if isinstance(starts, Integral):
        count = whole(1, MAX_PROBLEMS).check("starts", starts)
        low, high = benchmark.region().T
        return list(read_seed(seed).uniform(low, high, (count, benchmark.size)))
    return [benchmark.inside(benchmark.flatten(start, "A start")) for start in starts]
