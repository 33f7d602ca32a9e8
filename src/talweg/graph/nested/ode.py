"""Initial value problems y' = f(t, y, p), differentiated by forward sensitivities.

The sensitivities S = dy/dp obey S' = f_y S + f_p. They join the state, so the integrator controls
their error too, and the derivative of an ODE is another ODE, to any order. Where a switching
function g crosses zero at the time τ, they jump (the saltation formula):

    dτ/dp = -(g_y S + g_p) / (g_y f⁻ + g_t),    S⁺ = S⁻ + (f⁻ - f⁺) dτ/dp.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from talweg.graph.elementwise import chain
from talweg.graph.forward import (
    Tangents,
    aligned,
    lanes_of,
    or_zero,
    pull_by_pushing,
    push_forward,
    unit_tangents,
)
from talweg.graph.movement import Place, flat, join, reshape, sliced, sum_to, transpose, view
from talweg.graph.nested.bodies import (
    ADAPTIVE_PRECISION,
    Body,
    Bound,
    close,
    extend,
    nest,
    report,
    substitute,
)
from talweg.graph.nested.scan import Item, scan
from talweg.graph.nested.switches import Switch, event_switch, with_modes
from talweg.graph.node import Node, Op, Shape, dependents

TOLERANCE = 1e-9
"""The loosest relative tolerance. It leaves room for the global error in gradients of 6 digits."""


class Event(NamedTuple):
    """Which zeros of an event function count, after how many to stop, and how many to keep."""

    direction: int
    terminal: int
    kept: int


class Arguments(NamedTuple):
    """Of the body. At a switch, `new_modes` follow, and `crossed` is 1 for its margin alone."""

    state: Node
    t: Node
    modes: Node
    new_modes: Node
    crossed: Node


class Functions(NamedTuple):
    """The results of the body."""

    status: Node
    slope: Node
    margins: Node  # The switching functions, those of events last.
    right_modes: Node
    jump: Node  # The state after a switch.
    jacobian: Node  # Transposed, and of the system without sensitivities.


class OdeSolution(NamedTuple):
    """The results of the node. It has a row for each time requested, and then for each event."""

    status: Node
    counts: Node  # Of the times reached, and of each event's occurrences.
    times: Node
    modes: Node
    states: Node


@dataclass(eq=False, frozen=True)
class Ode:
    """The node's operands are the first state, its time, the times requested, and the settings.

    Those are rtol, atol and the longest step. The last time requested ends the integration.
    """

    body: Body
    requests: int
    switches: int
    events: tuple[Event, ...]
    is_forced: bool
    """Whether the slope depends on time other than through its modes."""
    start_moves: bool = False
    """Whether sensitivities have been taken to a parameter that moves the first time."""

    @property
    def shapes(self) -> list[Shape]:
        rows = self.requests + sum(event.kept for event in self.events)
        state, _, modes, *_ = self.body.arguments
        return [(), (1 + len(self.events),), (rows,), (rows, modes.size), (rows, state.size)]


def integrate(
    t: Node,
    state: Node,
    status: Node,
    slope: Node,
    operands: Sequence[Node],
    events: Sequence[tuple[Node, Event]] = (),
) -> OdeSolution:
    """Solve state' = slope. The placeholders are t and `state`, and `operands` as in `Ode`."""
    graph = t.graph
    slope, status, switches = with_modes(slope, status, [t, state])
    switches += [event_switch(value, event.direction) for value, event in events]
    count = sum(switch.mode.size for switch in switches)
    arguments = Arguments(state, t, *(graph.placeholder((count or 1,)) for _ in range(3)))
    ends = np.cumsum([switch.mode.size for switch in switches]).tolist()
    in_vector = {
        mode: reshape(sliced(arguments.modes, 0, end - mode.size, end), mode.shape)
        for (mode, *_), end in zip(switches, ends)
    }
    _, values, margins = zip(*switches or [Switch(*[graph.constant(0.0)] * 3)])
    (jacobian,) = push_forward([slope], {state: unit_tangents([state])[0]})
    jacobian = or_zero(jacobian, slope, state.size)
    functions = Functions(status, slope, flat(*margins), flat(*values), state, jacobian)
    body, captured = close(arguments, functions, in_vector)
    kinds = tuple(event for _, event in events)
    ode = Ode(body, operands[2].size, count, kinds, bool(dependents([slope], [t])))
    solution = OdeSolution(*nest(ODE, [*operands, *captured], ode))
    report(solution.status)
    graph.precision = ADAPTIVE_PRECISION
    return solution


def _push(node: Node, tangents: Tangents) -> Tangents:
    ode, graph, lanes = node.detail, node.graph, lanes_of(tangents)
    given, f = Arguments(*ode.body.arguments), Functions(*ode.body.results)
    m, bound = given.state.size, ode.body.captures(node.operands)
    seeds = ode.body.captures(tangents)
    joint = graph.placeholder(((1 + lanes) * m,))
    S = reshape(sliced(joint, 0, m, None), (lanes, m))
    (rates,) = push_forward([f.slope], seeds | {given.state: S})
    functions = f._replace(
        slope=flat(f.slope, or_zero(rates, f.slope, lanes)),
        jump=flat(f.jump, _after_switch(given, f, seeds, S) if ode.switches else S),
    )
    in_joint = bound | {given.state: sliced(joint, 0, 0, m)}
    body, captured = close(given._replace(state=joint), functions, in_joint)

    first, start, *others = node.operands[:4]
    first_S = or_zero(tangents[0], first, lanes)
    if tangents[1] is not None:
        (slope,) = substitute([f.slope], {given.modes: f.right_modes})
        (slope,) = substitute([slope], bound | {given.state: first, given.t: reshape(start, ())})
        first_S -= _outer(reshape(tangents[1], (lanes,)), slope)
    operands = [flat(first, first_S), start, *others, *captured]
    start_moves = ode.start_moves or tangents[1] is not None
    both = OdeSolution(*nest(ODE, operands, replace(ode, body=body, start_moves=start_moves)))
    solution = both._replace(states=sliced(both.states, 1, 0, m))
    extend(node, both.status, solution)
    rows = both.times.size
    rows_S = view(both.states, (rows, lanes, m), Place(m, (joint.size, m, 1)))
    return _at_moving_times(ode, solution, rows_S, tangents[2], seeds, bound)


def _outer(shift: Node, slope: Node) -> Node:
    return chain(aligned(shift, 1), slope)


def _shift(given: Arguments, f: Functions, seeds: Bound, S: Node, margin: Node) -> Node | None:
    """Return dτ/dp, for the time τ at which `margin` is zero."""
    (by_parameters,) = push_forward([margin], {**seeds, given.state: S})
    in_time = {given.state: reshape(f.slope, (1, f.slope.size)), given.t: S.graph.constant(1, (1,))}
    rate = or_zero(push_forward([margin], in_time)[0], margin, 1)
    return by_parameters and chain(by_parameters, -1 / rate)


def _after_switch(given: Arguments, f: Functions, seeds: Bound, S: Node) -> Node:
    shift = _shift(given, f, seeds, S, sum_to(chain(given.crossed, f.margins), ()))
    before = S if shift is None else S + _outer(shift, f.slope)
    (after,) = push_forward([f.jump], {**seeds, given.state: before, given.t: shift})
    after = or_zero(after, f.jump, S.shape[0])
    (slope,) = substitute([f.slope], {given.state: f.jump, given.modes: given.new_modes})
    return after if shift is None else after - _outer(shift, slope)


def _at_moving_times(
    ode: Ode,
    solution: OdeSolution,
    rows_S: Node,
    of_requests: Node | None,
    seeds: Bound,
    bound: Bound,
) -> Tangents:
    """Return the tangents of a solution, whose rows lie at times that move with the parameters."""
    graph, (rows, lanes, m) = rows_S.graph, rows_S.shape
    given, f = Arguments(*ode.body.arguments), Functions(*ode.body.results)
    if of_requests is None and rows == ode.requests:
        return [None, None, None, None, transpose(rows_S, (1, 0, 2))]
    S = graph.placeholder((lanes, m))
    columns = {given.state: solution.states, given.t: solution.times, given.modes: solution.modes}

    def in_rows(first: int, count: int, value: Node) -> Node:
        arrays = (columns | {S: rows_S}).items()
        items = [Item(a, sliced(array, 0, first, first + count)) for a, array in arrays]
        return scan(count, graph.constant(0.0), [], items, [value], bound).stacks[0]

    shifts, first = [of_requests or graph.constant(0.0, (lanes, ode.requests))], ode.requests
    for place, event in enumerate(ode.events, ode.switches - len(ode.events)):
        if event.kept:
            margin = view(f.margins, (), Place(place, ()))
            shift = or_zero(_shift(given, f, seeds, S, margin), margin, lanes)
            shifts.append(transpose(in_rows(first, event.kept, shift)))
            first += event.kept
    shift = join(1, *shifts)
    drift = chain(reshape(shift, (lanes, rows, 1)), in_rows(0, rows, f.slope))
    return [None, None, shift, None, transpose(rows_S, (1, 0, 2)) + drift]


ODE = Op("ode", push=_push, pull=pull_by_pushing)
