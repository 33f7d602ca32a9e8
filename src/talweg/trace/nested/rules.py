"""The rules of the entries that end a body. Their arguments are placeholders and results."""

from typing import Any

import numpy as np

from talweg.graph.elementwise import where
from talweg.graph.movement import Place, flat, reshape, strides_of, view
from talweg.graph.nested import brackets, convergence, integrals, ode, roots
from talweg.graph.nested.bodies import UNBOUND, BodyStatus, report
from talweg.graph.nested.scan import Carry, Item, scan
from talweg.graph.node import CONSTANT, Node, ancestors
from talweg.trace.rules.table import Rule


def _rule(name: str) -> Any:
    return lambda build: Rule(name, build, stacks=False)


@_rule("a loop")
def ROWS(a: Node, axis: int, turns: int, step: int, along: int | range) -> Node:
    """Return `a` at the position or the range `along` an axis, moved by `step` for each turn."""
    shape, strides = list(a.shape), list(strides_of(a.shape))
    stride = strides[axis]
    if isinstance(along, range):
        first, shape[axis], strides[axis] = along.start, len(along), along.step * stride
    else:
        first = along
        del shape[axis], strides[axis]
    return view(a, (turns, *shape), Place(first * stride, (step * stride, *strides)))


@_rule("a loop")
def SCAN(
    turns: int,
    status: Node,
    carries: Any,
    items: Any,
    emitted: Any,
    has_left: Any,
    must_leave: bool,
) -> tuple[Node, ...]:
    """The first carry is the index. A loop stops at once where `has_left`, if that is given."""
    index, *others = [Carry(*carry) for carry in carries]
    results = [status, *emitted, *(carry.next for carry in others), has_left or status]
    reads_index = index.placeholder in ancestors(results, index.placeholder.index)
    kept, settles = [index] * reads_index + others, None
    if has_left and others and not (items or emitted):
        carried, status, has_left = convergence.with_one_turn(others, status, has_left)
        kept = [index] * reads_index + carried
        settles = convergence.until_settled if len(carried) > len(others) else None
    can_fail = status.op is not CONSTANT or status.detail != 0
    if has_left:
        status = where(np.equal(status, 0), BodyStatus.FINISHED.value * has_left, status)
    rows = [Item(*item) for item in items]
    kind = {"exits": bool(has_left), "settles": settles}
    status, finals, stacks = scan(turns, status, kept, rows, emitted, UNBOUND, **kind)
    if can_fail:
        report(status)
    if must_leave:
        status.graph.breakdowns.append(np.equal(status, BodyStatus.OK.value))
    finals = finals[reads_index : reads_index + len(others)]
    return (*(finals if rows or emitted else brackets.smoothed(others, finals)), *stacks)


@_rule("a root finder")
def ROOT(x: Node, status: Node, residual: Node, starts: Any, method: Any) -> tuple[Node]:
    return (roots.find_root(x, status, flat(residual), flat(*starts), method),)


@_rule("an integrator")
def INTEGRAL(x: Node, status: Node, integrand: Node, low: Node, high: Node) -> tuple[Node]:
    return (integrals.integrate(x, status, integrand, reshape(low, ()), reshape(high, ())),)


@_rule("an ODE solver")
def ODE(
    t: Node, y: Node, status: Node, slope: Node, operands: Any, values: Any, events: Any
) -> tuple[Node, Node, Node]:
    pairs = [(reshape(value, ()), ode.Event(*event)) for value, event in zip(values, events)]
    solution = ode.integrate(t, y, status, slope, [flat(a) for a in operands], pairs)
    return solution.counts, solution.times, solution.states
