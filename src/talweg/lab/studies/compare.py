"""`compare`."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from talweg.lab.runs.entrants import read_entrants
from talweg.lab.runs.terrain import Terrain
from talweg.lab.studies.comparison import Comparison
from talweg.lab.studies.tournament import Tournament
from talweg.methods.options import whole
from talweg.native.kernel import Floats
from talweg.progress import Progress

MAX_RACES = 10_000

_MOST_RECORDED = 20  # Beyond, histories would fill the memory.


def compare(
    fun: Any,
    x0: Any = None,
    methods: Any = None,
    *,
    starts: Any = None,
    options: Mapping[str, Any] | None = None,
    progress: bool | None = None,
    seed: int = 0,
    **keywords: Any,
) -> Any:
    """Race methods on a function, and return a `Comparison` to print, plot or save.

    For a fair race all methods get the same stopping rule, and one that is given no rate has it
    tuned. Over several functions or starts the result is a `Tournament`, which draws performance
    profiles.

    Args:
        fun: A function, a formula, or a test function or its name. Or a list of those, in which
            a pair `(fun, x0)` has its own start.
        x0: The start. A test function has a usual one.
        methods: Names, method objects and pairs `(name, options)`, in a list or in a dict by
            label. "default" is what `minimize` does by itself. By default, six of all kinds.
        starts: Several starts, or how many to draw at random from the box, with this `seed`.
        options: Options for all methods, such as `tol`, `maxiter` and `maxtime`.
        progress: Whether to say what is running once that takes long. By default, at a terminal.
        keywords: `args`, `jac`, `hess`, `bounds` and `constraints`, as for `minimize`; `minima`,
            a list of known ones; `box`, the (low, high) of the variables to draw; `variables`,
            the two of many to draw; and a `title`.

    >>> import talweg as tw
    >>> race = tw.compare("x^2 + 5y^2", [5, 5], [tw.GradientDescent(lr=0.1), ("gd", {"lr": 0.21})])
    >>> race[0].nit, str(race[1].verdict)
    (73, 'diverged')
    """
    display = Progress(progress)
    if starts is not None and not isinstance(starts, Integral):
        if x0 is not None:
            raise ValueError("Give one start as x0 or several as starts, not both.")
        starts = list(starts)
        if not starts:
            raise ValueError("starts is empty: there is nothing to compare.")
        x0 = starts[0]
    is_several = isinstance(fun, list | tuple)
    pairs = [f if isinstance(f, tuple) else (f, x0) for f in (fun if is_several else [fun])]
    if not pairs or any(len(pair) != 2 for pair in pairs):
        raise ValueError("A list of problems holds functions, or pairs of a function and a start.")
    terrains = [Terrain(*pair, **keywords) for pair in pairs]
    entrants = read_entrants(methods, options, max(terrains, key=lambda terrain: terrain.size))
    courses = [(t, start) for t in terrains for start in _read_starts(t, starts, seed)]
    if len(courses) > MAX_RACES:
        raise ValueError(f"At most {MAX_RACES:,} problems can be compared, not {len(courses):,}.")
    record = len(courses) <= _MOST_RECORDED
    races = [Comparison(terrain, start, entrants, display, record) for terrain, start in courses]
    return Tournament(races) if is_several or starts is not None else races[0]


def _read_starts(terrain: Terrain, starts: Any, seed: int) -> list[Floats]:
    if starts is None:
        return [terrain.start]
    if isinstance(starts, Integral):
        count = whole(1, MAX_RACES).check("starts", starts)
        low, high = terrain.region().T
        return list(np.random.default_rng(seed).uniform(low, high, (count, terrain.size)))
    return [terrain.inside(terrain.flatten(start, "A start")) for start in starts]
