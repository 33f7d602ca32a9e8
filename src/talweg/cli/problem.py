"""The objective, initial point, bounds and constraints of a command."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from talweg.cli.parsing import Point, read_bounds, read_options, read_point
from talweg.cli.user_code import load_function

if TYPE_CHECKING:
    from talweg.lab.functions import TestFunction

_FILE = re.compile(r"(?P<path>.+\.py)(?::(?P<name>.*))?")


class ProblemArguments(NamedTuple):
    """The arguments that describe a problem, as `talweg.minimize` takes them."""

    fun: Callable[..., Any] | str
    x0: Point | None
    bounds: Any
    constraints: Sequence[str]


def read_problem(
    objective: str,
    point: str | None,
    bounds: Sequence[str],
    constraints: Sequence[str] = (),
    *,
    option: str = "--start",
    keep_test_function: bool = False,
    needs_point: bool = True,
) -> ProblemArguments:
    """Return the problem that the arguments describe. `point` was given as this `option`.

    With `keep_test_function`, a test function comes whole, with its box and its minima.
    """
    objective = objective.strip()
    x0 = None if point is None else read_point(point, option)
    fun: Callable[..., Any] | str = objective
    if file := _FILE.fullmatch(objective):
        fun = load_function(Path(file["path"]).expanduser(), file["name"] or "")
        if x0 is None and needs_point:
            raise ValueError(f"Give a number for each variable, as in {option} 1,1.")
    elif _is_test_function(objective, is_constrained=bool(bounds or constraints)):
        fun, x0 = _test_function(objective, x0, option)
        if not keep_test_function:
            fun = fun.by_name if isinstance(x0, dict) else fun.fun
    elif x0 is not None or needs_point:
        x0 = _named_point(objective, x0, constraints, option)
    box = read_bounds(bounds) if bounds else None
    if isinstance(box, list) and len(box) == 1 and x0 is not None:
        box *= len(x0)
    return ProblemArguments(fun, x0, box, constraints)


def read_global_problem(
    objective: str,
    point: str | None,
    bounds: Sequence[str],
    constraints: Sequence[str],
) -> ProblemArguments:
    """Return the problem for a global search, which needs bounds and no initial point."""
    from talweg.lab.functions import find_function
    from talweg.trace.formula import Formula

    objective, box = objective.strip(), read_bounds(bounds)
    is_file = _FILE.fullmatch(objective)
    if not is_file and _is_test_function(objective, is_constrained=bool(bounds or constraints)):
        problem = read_problem(objective, point, bounds, constraints)
        name, _, settings = objective.partition(":")
        default_box = find_function(name).using(**read_options(settings, name)).box
        n = len(problem.x0 or ())  # A start may have set the number of variables.
        return problem._replace(bounds=problem.bounds or (default_box * n)[:n])
    if not box:
        raise ValueError("--global needs a box to search, as in --bounds x=-5:5,y=0:1.")
    if point is None:  # Any point will do, as it is clipped to the bounds.
        names = () if is_file else Formula(objective).names
        if isinstance(box, dict):
            point = ",".join(f"{name}=1" for name in dict.fromkeys([*names, *box]))
        else:
            point = ",".join("1" * (len(box) if len(box) > 1 else len(names) or 1))
    return read_problem(objective, point, bounds, constraints)


def _is_test_function(objective: str, *, is_constrained: bool) -> bool:
    """Whether this is a test function, or a lone word that can only be a misspelling of one."""
    from talweg.lab.functions import FUNCTIONS
    from talweg.trace.formula import Formula

    word = objective.partition(":")[0]
    if word.lower() in FUNCTIONS:
        return True
    return (
        not is_constrained and len(word) > 3 and word.isalpha() and Formula(word).names == (word,)
    )


def _test_function(objective: str, x0: Point | None, option: str) -> tuple["TestFunction", Point]:
    """Return a function such as `rosenbrock:b=1`, and the point: by default, its standard start."""
    from talweg.lab.functions import find_function

    name, _, settings = objective.partition(":")
    function = find_function(name)
    size = {"n": len(x0)} if x0 and "n" in function.parameters else {}
    function = function.using(**size | read_options(settings, name))
    names = function.names
    point = list(function.start) if x0 is None else x0
    if len(point) != len(names) or (isinstance(point, dict) and point.keys() != set(names)):
        raise ValueError(f"{option} must give the variables of {name}: {', '.join(names):.200}.")
    is_named = isinstance(point, list) and len(names) <= 2
    return function, dict(zip(names, point)) if is_named else point  # type: ignore[arg-type]


def _named_point(formula: str, x0: Point | None, constraints: Sequence[str], option: str) -> Point:
    """Return the point with the names of the formula's variables, so that results have them."""
    from talweg.trace.formula import Formula, objective_function

    if x0 is None:
        example = ",".join(f"{name}=1" for name in Formula(formula).names or "x")
        raise ValueError(f"Give a number for each variable, as in {option} {example:.200}.")
    names = objective_function(formula, x0, constraints).names
    if isinstance(x0, dict) or any("[" in name for name in names):
        return x0
    return dict(zip(names, x0))
