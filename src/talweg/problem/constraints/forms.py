"""Parses constraints, given as formulas, dicts or SciPy's objects, into blocks of rows."""

import math
from collections.abc import Mapping
from itertools import takewhile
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


class Block(NamedTuple):
    """The rows of one constraint. `source` is an Evaluator, or a dense or sparse matrix."""

    name: str
    source: Any
    size: int
    lower: list[float]
    upper: list[float]


def read_blocks(given: Any, objective: Function, x0: Floats, trace: bool | None) -> list[Block]:
    """Return a block for each constraint that is `given`, or say what is wrong with one."""

    def prepare(
        name: str, fun: Any, jac: Any = None, args: Any = (), step: Any = None
    ) -> Evaluator:
        if not callable(fun):
            raise TypeError(f"The fun of {name} must be a function, not {fun!r:.80}.")
        if jac is not None and not callable(jac):
            if not isinstance(jac, str):
                raise TypeError(f"The jac of {name} must be a function, not {jac!r:.80}.")
            jac = None
        function = Function(fun, objective.layout, args, 1.0, objective.box, jac, vector=True)
        steps = read_steps("finite_diff_rel_step", step, is_relative=True) or objective.steps
        is_differenced = trace is None and steps is not None and steps.are_long
        try:
            evaluator = Evaluator(
                function.with_steps(steps), x0, False if is_differenced else trace
            )
        except Exception as error:
            error.add_note(f"This happened in {name}, at the starting point.")
            raise
        evaluator.blackbox.allows_forward = True
        return evaluator

    def from_zero(name: str, source: Evaluator, upper: float) -> Block:
        return Block(name, source, source.size, [0.0] * source.size, [upper] * source.size)

    blocks: list[Block] = []
    is_one = type(given) is not list and (isinstance(given, _SINGLE) or not np.iterable(given))
    items = [given] if is_one else list(given)
    for index, item in enumerate(items):
        name = f"constraints[{index}]"
        if isinstance(item, dict):
            upper, args = _read_dict(name, item)
            blocks.append(from_zero(name, prepare(name, item["fun"], item.get("jac"), args), upper))
        elif isinstance(item, str):
            for text, fun, is_equality in _read_texts(items, index, objective, x0):
                blocks.append(from_zero(text, prepare(text, fun), 0.0 if is_equality else math.inf))
        elif hasattr(item, "lb") and hasattr(item, "fun"):
            step = getattr(item, "finite_diff_rel_step", None)
            source = prepare(name, item.fun, item.jac, step=step)
            blocks.append(Block(name, source, source.size, *_read_limits(name, item, source.size)))
        elif hasattr(item, "lb") and hasattr(item, "A"):
            A = _read_matrix(name, item.A, len(x0))
            blocks.append(Block(name, A, A.shape[0], *_read_limits(name, item, A.shape[0])))
        elif hasattr(item, "lb"):
            raise TypeError(f"{name} is a Bounds object. Pass it as `bounds`.")
        else:
            raise TypeError(
                f"{name} is {item!r:.80}, but a constraint is a text such as 'x + y <= 1', a dict "
                "such as {'type': 'ineq', 'fun': g} for g(x) >= 0, or SciPy's LinearConstraint "
                "or NonlinearConstraint."
            )
    return [block for block in blocks if block.size]


def _read_texts(items: list[Any], index: int, objective: Function, x0: Floats) -> list[Any]:
    """Parse the consecutive formulas from `index` on, unless an earlier call has done so."""
    from talweg.trace.formula import constraint_functions

    if index and isinstance(items[index - 1], str):
        return []
    texts = [item for item in items if isinstance(item, str)]
    run = list(takewhile(lambda item: isinstance(item, str), items[index:]))
    start = objective.layout.build(x0)
    # Only all texts together say which variable is which.
    relations = constraint_functions(texts, start, objective.fun)
    if len(run) == len(texts):
        return relations
    return constraint_functions(run + texts, start, objective.fun)[: -len(relations)]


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


def _read_limits(name: str, item: Any, size: int) -> tuple[list[float], list[float]]:
    refuse_masked((item.lb, item.ub), f"A limit of {name}")
    lower, upper = (np.asarray(side, float).ravel().tolist() for side in (item.lb, item.ub))
    if len(lower) not in (1, size) or len(upper) not in (1, size):
        raise ValueError(
            f"{name} has {size} values, but {len(lower)} lower and {len(upper)} upper limits."
        )
    lower, upper = (side * size if len(side) == 1 else side for side in (lower, upper))
    for low, high in zip(lower, upper):
        if not math.inf > low <= high > -math.inf:
            raise ValueError(f"No value lies within the limits of {name}: {low:g} and {high:g}.")
    return lower, upper
