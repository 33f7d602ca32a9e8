"""Parses constraints, given as formulas, dicts or SciPy's objects, and makes a block of each."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from talweg.errors import unknown_name
from talweg.native.kernel import Floats
from talweg.problem.difference_steps import read_steps
from talweg.problem.evaluator import Evaluator
from talweg.problem.function import Function, unpacked_args
from talweg.problem.masks import refuse_masked

_KEYS = frozenset(("type", "fun", "jac", "args"))
_UPPER = {"eq": 0.0, "ineq": math.inf}
_SINGLE = (dict, str)
_SHORT = 64  # Up to so many limits, Python's lists are quicker than calls of NumPy.

Limits = tuple[list[float] | Floats, list[float] | Floats]
"""The lower and the upper limit of each row."""


class Form(NamedTuple):
    """One constraint, `lower <= fun(x, *args) <= upper`, or the same with a `matrix` times x.

    Its function has not been called, so its size is unknown and its limits are unchecked.
    """

    name: str
    lower: Any
    upper: Any
    fun: Any = None
    args: tuple[Any, ...] = ()
    jac: Callable[..., Any] | None = None
    step: Any = None  # SciPy's `finite_diff_rel_step`
    matrix: Any = None
    varying: tuple[int, ...] = ()  # as for a `Function`


class Block(NamedTuple):
    """Consecutive rows. Their `source` is an Evaluator, or a dense or sparse matrix."""

    name: str
    source: Any
    size: int
    limits: Limits
    parts: Sequence[tuple[str, int]]
    """The name and the size of each of the user's constraints that it holds."""


def listed(given: Any) -> list[Any]:
    """Return the constraints that are `given`, singly or in any iterable, as a list."""
    is_one = type(given) is not list and (isinstance(given, _SINGLE) or not np.iterable(given))
    return [given] if is_one else list(given)


def read_forms(given: Any, objective: Function, x0: Floats) -> list[Form]:
    """Return the constraints that are `given`, or say what is wrong with one."""
    items, formulas = listed(given), None
    forms: list[Form] = []
    for index, item in enumerate(items):
        name = f"constraints[{index}]"
        if isinstance(item, dict):
            upper, args = _read_dict(name, item)
            jac = _read_functions(name, item["fun"], item.get("jac"))
            forms.append(Form(name, 0.0, upper, item["fun"], args, jac))
        elif isinstance(item, str):
            formulas = formulas or _read_texts(items, objective, x0)
            forms += formulas[index]
        elif type(item) is Form:  # A batch reads its constraints once for all problems.
            forms.append(item)
        elif hasattr(item, "lb") and hasattr(item, "fun"):
            jac = _read_functions(name, item.fun, item.jac)
            step = getattr(item, "finite_diff_rel_step", None)
            forms.append(Form(name, item.lb, item.ub, item.fun, (), jac, step))
        elif hasattr(item, "lb") and hasattr(item, "A"):
            forms.append(Form(name, item.lb, item.ub, matrix=_read_matrix(name, item.A, len(x0))))
        elif hasattr(item, "lb"):
            raise TypeError(f"{name} is a Bounds object. Pass it as `bounds`.")
        else:
            raise TypeError(
                f"{name} is {item!r:.80}, but a constraint is a text such as 'x + y <= 1', a dict "
                "such as {'type': 'ineq', 'fun': g} for g(x) >= 0, or SciPy's LinearConstraint "
                "or NonlinearConstraint."
            )
    return forms


def block_of(form: Form, objective: Function, x0: Floats, trace: bool | None) -> Block:
    """Return the block that holds just this constraint."""
    name, source = form.name, form.matrix
    if source is None:
        source = evaluator_of(form, objective, x0, trace)
    size = source.size if form.matrix is None else source.shape[0]
    return Block(name, source, size, read_limits(form, size), ((name, size),))


def evaluator_of(form: Form, objective: Function, x0: Floats, trace: bool | None) -> Evaluator:
    """Return the evaluator of a constraint's function, over the variables of the `objective`."""
    layout, box, steps = objective.layout, objective.box, objective.steps
    function = Function(form.fun, layout, form.args, 1.0, box, form.jac)
    function.vector, function.varying = True, form.varying
    if form.step is not None:
        steps = read_steps("finite_diff_rel_step", form.step, is_relative=True) or steps
    is_differenced = trace is None and steps is not None and steps.are_long
    try:
        evaluator = Evaluator(function.with_steps(steps), x0, False if is_differenced else trace)
    except Exception as error:
        error.add_note(f"This happened in {form.name}, at the starting point.")
        raise
    evaluator.blackbox.allows_forward = True
    return evaluator


def read_limits(form: Form, size: int) -> Limits:
    """Return the limits of a constraint that has so many rows, or say what is wrong with them."""
    name, lower, upper = form.name, form.lower, form.upper
    is_margin = type(lower) is type(upper) is float and lower == 0 <= upper  # As a dict's is.
    if is_margin and size <= _SHORT:
        return [lower] * size, [upper] * size
    refuse_masked((lower, upper), f"A limit of {name}")
    lower, upper = np.asarray(lower, float).ravel(), np.asarray(upper, float).ravel()
    if len(lower) not in (1, size) or len(upper) not in (1, size):
        raise ValueError(
            f"{name} has {size} values, but {len(lower)} lower and {len(upper)} upper limits."
        )
    if size <= _SHORT:
        lower, upper = (side.tolist() * (size if len(side) == 1 else 1) for side in (lower, upper))
        is_possible = all(map(_has_room, lower, upper))
    else:
        lower, upper = np.broadcast_to(lower, size), np.broadcast_to(upper, size)
        is_possible = _has_room(lower, upper).all()
    if not is_possible:
        low, high = next(pair for pair in zip(lower, upper) if not _has_room(*pair))
        raise ValueError(f"No value lies within the limits of {name}: {low:g} and {high:g}.")
    return lower, upper


def joined_limits(parts: Sequence[Limits], size: int) -> Floats:
    """Return a new array with a row of lower and a row of upper limits, `size` of each."""
    if size > _SHORT:
        return np.array([np.concatenate(side) for side in zip(*parts)])
    lower: list[float] = []
    upper: list[float] = []
    for low, high in parts:
        lower.extend(low)
        upper.extend(high)
    return np.array(lower + upper).reshape(2, size)


def _has_room(lower: Any, upper: Any) -> Any:
    return (lower <= upper) & (lower < math.inf) & (upper > -math.inf)


def _read_texts(items: list[Any], objective: Function, x0: Floats) -> dict[int, list[Form]]:
    """Return the relations of each formula, by its place among the `items`."""
    from talweg.trace.formula import constraint_functions

    places = [index for index, item in enumerate(items) if isinstance(item, str)]
    forms: dict[int, list[Form]] = {index: [] for index in places}
    # Only all texts together say which variable is which.
    texts, start = [items[index] for index in places], objective.layout.build(x0)
    for text, fun, is_equality, origin in constraint_functions(texts, start, objective.fun):
        forms[places[origin]].append(Form(text, 0.0, 0.0 if is_equality else math.inf, fun))
    return forms


def _read_functions(name: str, fun: Any, jac: Any) -> Callable[..., Any] | None:
    """Check the `fun` and `jac` of a constraint, and return `jac` if it is a function."""
    if not callable(fun):
        raise TypeError(f"The fun of {name} must be a function, not {fun!r:.80}.")
    if jac is None or isinstance(jac, str):
        return None
    if not callable(jac):
        raise TypeError(f"The jac of {name} must be a function, not {jac!r:.80}.")
    return jac


def _read_dict(name: str, item: Mapping[str, Any]) -> tuple[float, tuple[Any, ...]]:
    """Return the upper limit and the further arguments of a constraint in a dict."""
    if "type" not in item or "fun" not in item:
        for key in item.keys() - _KEYS:
            raise unknown_name(f"key in {name}:", key, _KEYS)
        raise ValueError(f"{name} needs a 'type', 'eq' or 'ineq', and a 'fun'.")
    upper, args = _UPPER.get(str(item["type"]).lower()), item.get("args", ())
    if upper is None:
        raise unknown_name(f"type of {name}:", item["type"], _UPPER)
    return upper, unpacked_args(item["fun"], args)


def _read_matrix(name: str, A: Any, n: int) -> Any:
    is_sparse = hasattr(A, "tocsr")
    if is_sparse:
        from scipy.sparse import csr_array

        A = csr_array(A, dtype=float, copy=True)
    else:
        refuse_masked(A, f"The matrix of {name}")
        A = np.array(A, dtype=float, order="C", ndmin=2)
    if A.shape[1:] != (n,):
        raise ValueError(f"The matrix of {name} has the shape {A.shape}, for {n} variables.")
    if not np.isfinite(A.data if is_sparse else A).all():
        raise ValueError(f"The matrix of {name} holds NaN or infinity.")
    return A
