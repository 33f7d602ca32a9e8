"""Stacks many small constraints into few blocks, so that their cost is linear in their number.

A block of its own costs a constraint a program, and O(n) work at each gradient. So consecutive
functions are traced together as one vector function, and consecutive matrices become one. A stack
that cannot be traced, branches or is costly is bisected, until those at fault stand alone.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from talweg.native.kernel import Floats
from talweg.problem.constraints.forms import (
    Block,
    Form,
    block_of,
    evaluator_of,
    joined_limits,
    read_forms,
    read_limits,
)
from talweg.problem.evaluator import Evaluator
from talweg.problem.function import Function
from talweg.problem.traced.path import record
from talweg.trace.changes import Monitor
from talweg.trace.replay.unrolling import LARGEST_ARRAY
from talweg.trace.tape import GUARD, Untraceable

HANDFUL = 8
"""So many stay apart. Stacking takes one more call of each, which few do not repay."""
_SAVED_WORK = 5e3
"""The nanoseconds that a member may add to a Jacobian. Over the 30 Jacobians of a usual solve, that
is the 0.15 ms which an evaluator of its own would take to prepare."""


class _Member(NamedTuple):
    """A constraint that may join a stack of functions, by the `call` of a function with args."""

    form: Form
    size: int
    call: tuple[Any, tuple[Any, ...]]


def read_blocks(given: Any, objective: Function, x0: Floats, trace: bool | None) -> list[Block]:
    """Return the constraints that are `given` as blocks, or say what is wrong with one."""
    forms = read_forms(given, objective, x0)
    if len(forms) <= HANDFUL:
        blocks = [block_of(form, objective, x0, trace) for form in forms]
    else:
        blocks = list(_Stacker(objective, x0, trace).blocks(forms))
    return [block for block in blocks if block.size]


class _Stacker:
    """Makes the blocks of constraints on the variables of one objective."""

    def __init__(self, objective: Function, x0: Floats, trace: bool | None) -> None:
        self._objective, self._x0, self._trace = objective, x0, trace

    def blocks(self, forms: list[Form]) -> Iterator[Block]:
        """Yield blocks that hold these constraints in their order."""
        waiting: list[Form] = []
        for is_linear, group in groupby(forms, lambda form: form.matrix is not None):
            run = list(group)
            if is_linear and len(run) > HANDFUL:
                yield from self._mixed(waiting)
                yield _stack(run, [form.matrix.shape[0] for form in run], _stacked_matrix(run))
                waiting = []
            else:
                waiting += run
        yield from self._mixed(waiting)

    def _mixed(self, forms: list[Form]) -> Iterator[Block]:
        """Yield the blocks of functions, which may have a few matrices between them."""
        for is_member, group in groupby(self._members(forms), lambda item: type(item) is _Member):
            run: list[Any] = list(group)
            yield from self._bisected(run) if is_member else map(self._alone, run)

    def _members(self, forms: list[Form]) -> Sequence[_Member | Form]:
        """Return the constraints, with members in place of those that can be stacked.

        Members share their parameters, since a copy for each would cost O(n). So none may write
        to them, and here each is called on parameters that show if it does.
        """
        steps, layout = self._objective.steps, self._objective.layout
        is_differenced = self._trace is None and steps is not None and steps.are_long
        if len(forms) <= HANDFUL or self._trace is False or is_differenced:
            return forms
        x = self._x0.copy()
        x.flags.writeable = False
        parameters = layout.build(x)
        containers = Monitor(parameters, None)
        with np.errstate(all="ignore"):
            members = [_as_member(form, parameters) or form for form in forms]
        return forms if containers.has_changed() else members

    def _bisected(self, members: list[_Member]) -> Iterator[Block]:
        forms, sizes = [member.form for member in members], [member.size for member in members]
        if len(members) <= HANDFUL:
            yield from map(self._alone, forms)
        elif (source := self._traced_together(members)) and source.size == sum(sizes):
            yield _stack(forms, sizes, source)
        else:
            yield from self._bisected(members[: len(members) // 2])
            yield from self._bisected(members[len(members) // 2 :])

    def _traced_together(self, members: list[_Member]) -> Evaluator | None:
        """Return the evaluator of a stack, if its trace is cheap and holds at all points."""
        calls = tuple([member.call for member in members])
        form = members[0].form._replace(fun=_all_values, args=(calls,))
        try:
            source = evaluator_of(form, self._objective, self._x0, self._trace)
            if not source.objective.traced or not _is_cheap(source, len(members)):
                return None
            entries = () if source.is_branchless else record(source.function, self._x0).entries
        except (Exception, Untraceable):  # Alone, the member at fault raises it under its own name.
            return None
        # Other guards only keep to a domain, such as that of `math.log`, and need no second trace.
        return None if any(entry[0] is GUARD for entry in entries) else source

    def _alone(self, form: Form) -> Block:
        return block_of(form, self._objective, self._x0, self._trace)


def _is_cheap(stack: Evaluator, count: int) -> bool:
    """Whether the members of a stack do little more work than they would waste alone, on O(n).

    Costlier ones are better apart, since a dense Jacobian takes many sweeps of the whole stack.
    """
    n = stack.function.layout.size
    return stack.work / count <= n + _SAVED_WORK / min(stack.size, n)


def _as_member(form: Form, parameters: Any) -> _Member | None:
    """Return a constraint as a member, unless it is large or needs an evaluator of its own."""
    if form.matrix is not None:
        return _linear_member(form) if type(parameters) is np.ndarray else None
    if form.jac is not None or form.step is not None or form.varying:
        return None
    try:
        values = np.ravel(form.fun(parameters, *form.args))
    except Exception:  # Alone, it may write to its parameters, and an error gets its name.
        return None
    # True and False are no margins, which is checked on the constraint's own evaluator.
    is_plain = type(values) is np.ndarray and values.dtype.kind in "fiu"
    is_small = 0 < len(values) <= LARGEST_ARRAY
    return _Member(form, len(values), (form.fun, form.args)) if is_plain and is_small else None


def _linear_member(form: Form) -> _Member | None:
    A, size = form.matrix, form.matrix.shape[0]
    entries = np.count_nonzero(A) if type(A) is np.ndarray else A.nnz
    if not (0 < size <= LARGEST_ARRAY and entries <= LARGEST_ARRAY):
        return None
    if type(A) is np.ndarray:
        rows = [(columns := np.flatnonzero(row), row[columns]) for row in A]
    else:
        rows = list(zip(*(np.split(part, A.indptr[1:-1]) for part in (A.indices, A.data))))
    terms = tuple(tuple(zip(columns.tolist(), factors.tolist())) for columns, factors in rows)
    return _Member(form, size, (_sparse_product, (terms,)))


def _sparse_product(x: Floats, rows: Sequence[Sequence[tuple[int, float]]]) -> list[Any]:
    flat = x if x.ndim == 1 else x.ravel()
    return [sum([factor * flat[column] for column, factor in row]) for row in rows]


def _all_values(parameters: Any, calls: Sequence[tuple[Any, tuple[Any, ...]]]) -> Floats:
    return np.concatenate([np.ravel(fun(parameters, *args)) for fun, args in calls])


def _stacked_matrix(forms: list[Form]) -> Any:
    matrices = [form.matrix for form in forms]
    if all(type(A) is np.ndarray for A in matrices):
        return np.concatenate(matrices)
    from scipy.sparse import csr_array, vstack

    return vstack([csr_array(A) if type(A) is np.ndarray else A for A in matrices], format="csr")


def _stack(forms: list[Form], sizes: list[int], source: Any) -> Block:
    lower, upper = joined_limits(list(map(read_limits, forms, sizes)), sum(sizes))
    parts = [(form.name, size) for form, size in zip(forms, sizes)]
    return Block(f"{forms[0].name} to {forms[-1].name}", source, len(lower), (lower, upper), parts)
