"""The driver of an ODE: step-size control, the choice of method, outputs and events."""

import math
from typing import NamedTuple

from talweg.native.kernel import Floats, Integers, helper
from talweg.native.lanes import WIDTH
from talweg.native.nested.callees import open_callee, pointers_at
from talweg.native.nested.ode import dop853, radau, switching
from talweg.native.nested.ode.state import (
    NEW,
    PEAKS,
    POINT,
    ROWS,
    RUN_LENGTH,
    STAGES,
    Integration,
    Y,
    evaluate,
    interpolate,
    row,
    run_at,
)
from talweg.native.nested.records import BROKE_DOWN, DECLINED, OK, EventField, OdeRecord
from talweg.native.pointers import floats_at, integers_at, record_at
from talweg.native.vectors import EPS, add_scaled, copy, fill, largest

_record_at = record_at(OdeRecord)

MAX_STEPS = 100_000
"""Beyond one for each time requested. It bounds the time that a wild trial point can take."""
_SAFETY, _SHRINK, _GROW = 0.9, 0.1, 8.0
"""The step-size controller's safety factor, and its limits on the ratio of successive steps, since
the error estimate holds only near the present one."""
_WORTH_FACTORISING = 1.2
"""The growth of a step that pays for new factors."""
_STIFF = 3.0
"""|hλ| at which stability limits DOP853 more than accuracy does: half of its stability interval."""
_EVIDENCE = 12
"""Steps that must speak for the other method, net of those against it."""
_MAX_HALVINGS = MAX_STEPS // 10
"""Of steps that are too long for the margins. Noise in one must not use up all the steps."""
_MAX_CHATTER = 100
"""Switches in a row with no time between them, as on a sliding surface."""
_FORCED_STEPS = 50
"""At least, if the slope depends on time. Nothing else would make steps find a smooth pulse."""
_OVERRATED = 1e-3
"""The share of its expected size below which a solution is computed again, on its own scale."""
_PROBE = 1e-8
"""The share of the span after which an event that starts at zero has left it."""
_STOPPED = 2.0


class _Outputs(NamedTuple):
    """The results of `graph.nested.ode.OdeSolution` but the status, and what shapes them."""

    counts: Floats
    times: Floats
    modes: Floats
    states: Floats
    requests: Floats
    events: Integers


@helper
def _padded(length: int) -> int:
    return -(-length // WIDTH) * WIDTH


@helper
def _offsets(size: int, switches: int) -> tuple[int, int, int, int, int]:
    """Return where the vectors, coefficients, samples, clock and matrices start, in floats."""
    coefficients = RUN_LENGTH + ROWS * _padded(size)
    samples = coefficients + 2 * STAGES + WIDTH
    clock = samples + switching.SAMPLE_ROWS * switches
    return RUN_LENGTH, coefficients, samples, clock, _padded(clock + 4 + 3 * switches)


def scratch_length(states: int, size: int, switches: int) -> int:
    return _offsets(size, switches)[-1] + radau.matrices_length(states)


def drive(arguments: int) -> int:
    pointers = pointers_at(arguments)
    ode = _record_at(pointers.record)
    m, rows, modes = ode.size, ode.rows, max(ode.switches, 1)
    inputs = floats_at(pointers.inputs, m + 1 + ode.requests + 3)
    outputs = floats_at(pointers.outputs, 2 + ode.events + rows * (1 + modes + m))
    times = pointers.outputs + 8 * (2 + ode.events)
    out = _Outputs(
        outputs[1 : 2 + ode.events],
        floats_at(times, rows),
        floats_at(times + 8 * rows, (rows, modes)),
        floats_at(times + 8 * rows * (1 + modes), (rows, m)),
        inputs[m + 1 : -3],
        integers_at(ode.event_table, (ode.events, 4)),
    )
    # States that start at zero have no scale yet. The ratio of the user's tolerances suggests one.
    expected = 0.0 if largest(inputs[: ode.states]) else inputs[-2] / inputs[-3]
    while True:
        run = _open(ode, arguments)
        copy(inputs[:m], row(run, Y))
        run.t, run.rtol, run.atol, run.expected = inputs[m], inputs[-3], inputs[-2], expected
        fill(outputs, 0.0)
        status = _integrate(ode, run, out, inputs[-1])
        peak = largest(row(run, PEAKS)[: ode.states])
        if not 0 < peak < _OVERRATED * expected:
            break
        expected = peak
    if status != OK and status != _STOPPED:
        fill(outputs, math.nan)
        outputs[0] = status
    return 0


@helper
def _open(ode: OdeRecord, arguments: int) -> Integration:
    scratch = pointers_at(arguments).scratch
    vectors, coefficients, samples, clock, matrices = _offsets(ode.size, ode.switches)
    fill(floats_at(scratch, matrices), 0.0)
    run = run_at(scratch)
    run.vectors, run.coefficients = scratch + 8 * vectors, scratch + 8 * coefficients
    run.samples, run.clock = scratch + 8 * samples, scratch + 8 * clock
    run.matrices, run.stride = scratch + 8 * matrices, _padded(ode.size)
    run.states, run.size, run.switches = ode.states, ode.size, ode.switches
    run.slope = open_callee(ode.slope, arguments)
    run.jacobian = open_callee(ode.jacobian, arguments)
    if ode.switches:
        run.margins = open_callee(ode.margins, arguments)
        run.jump = open_callee(ode.jump, arguments)
        run.right_modes = open_callee(ode.right_modes, arguments)
    return run


@helper
def _integrate(ode: OdeRecord, run: Integration, out: _Outputs, longest: float) -> float:
    end = out.requests[-1]
    direction = math.copysign(1.0, end - run.t)
    if not _is_in_order(run.t, out.requests, direction) or not longest > 0:
        return DECLINED
    if ode.is_forced and end != run.t:
        longest = min(longest, abs(end - run.t) / _FORCED_STEPS)
    if run.switches:
        evaluate(run, run.right_modes, run.t, row(run, Y), switching.modes(run)[0])
    _write_requests(run, out, run.t, direction)
    if run.switches and run.size > run.states and not ode.start_moves:
        switching.cross_at_start(run, end - run.t)
    _restart(run)
    _arm_events(run, out, _PROBE * (end - run.t))
    length, may_grow, halvings, chatter = _first_step(run, abs(end - run.t)), True, 0, 0
    for _ in range(MAX_STEPS + len(out.requests) + int(min(abs(end - run.t) / longest, 1e8))):
        remaining = direction * (end - run.t)
        if remaining <= 0:
            return OK
        shortest = 16 * EPS * abs(run.t) + 1e-300
        length = max(min(length, longest), shortest)
        target = end if length * (1 + _PROBE) >= remaining else run.t + direction * length
        run.h = target - run.t if target == end or not run.is_stiff else direction * length
        # A kink makes the sensitivities' slope jump, and no step across it is short enough.
        run.checks_sensitivities, run.status = length > shortest, OK
        error = radau.attempt(run) if run.is_stiff else dop853.attempt(run)
        factor = _SAFETY * error ** (-1 / (radau.ORDER if run.is_stiff else dop853.ORDER))
        if not error <= 1:
            is_undefined, cause = math.isnan(error), run.status
            if is_undefined and run.switches and _slips_across(run):
                status = _switch(run, out, target, run.t, row(run, Y))
                if status != OK:
                    return status
                continue
            if length <= shortest:
                return DECLINED if cause == DECLINED else BROKE_DOWN
            length = abs(run.h) * (2 * _SHRINK if is_undefined else max(_SHRINK, factor))
            may_grow = False
            continue
        speaks_for_other = _prepare_interpolant(run, out, target, direction)
        violation = switching.sample_margins(run) if run.switches else 0
        if run.switches and halvings < _MAX_HALVINGS and length > shortest:
            if switching.may_hide_crossings(run):
                length, halvings, may_grow = abs(run.h) / 2, halvings + 1, False
                continue
        if violation:
            crossing = switching.locate(run, violation)
            chatter = chatter + 1 if abs(crossing - run.t) <= run.rtol * abs(run.h) else 0
            _write_requests(run, out, crossing, direction)
            interpolate(run, crossing, run.size)
            status = _switch(run, out, crossing, crossing, row(run, POINT))
            if status != OK or chatter > _MAX_CHATTER + run.switches:
                return DECLINED if status == OK else status
        else:
            _write_requests(run, out, target, direction)
            _advance(run, target, speaks_for_other)
        factor = min(factor, (2.0 if halvings else _GROW) if may_grow else 1.0)
        keeps_factors = run.is_stiff and run.jacobian_age >= 0 and 1 <= factor < _WORTH_FACTORISING
        length, may_grow = abs(run.h) * (1.0 if keeps_factors else factor), True
    return BROKE_DOWN


@helper
def _is_in_order(t: float, requests: Floats, direction: float) -> bool:
    for request in requests:
        if not 0 <= direction * (request - t) < math.inf:
            return False
        t = request
    return True


@helper
def _arm_events(run: Integration, out: _Outputs, h: float) -> None:
    """Let an event with no direction that starts at zero occur there, whichever way it sets out."""
    if not len(out.events):
        return
    (now, ahead, _), margins = switching.modes(run), switching.samples(run)[0]
    evaluate(run, run.margins, run.t, row(run, Y), margins)
    add_scaled(row(run, Y), h, row(run, 0), row(run, POINT))
    evaluate(run, run.right_modes, run.t + h, row(run, POINT), ahead)
    for e in range(len(out.events)):
        j = run.switches - len(out.events) + e
        if margins[j] == 0 and out.events[e, EventField.DIRECTION.value] == 0:
            now[j] = 1 - ahead[j]


@helper
def _first_step(run: Integration, span: float) -> float:
    """Guess a step in which the states change by a tenth. The error control soon mends it."""
    size, speed = largest(row(run, Y)[: run.states]), largest(row(run, 0)[: run.states])
    return min(span, size / speed) / 10 if size > 0 and speed > 0 else span / 1000


@helper
def _restart(run: Integration) -> None:
    """Forget the steps so far, since the right-hand side or the method has changed."""
    evaluate(run, run.slope, run.t, row(run, Y), row(run, 0))
    run.previous, run.jacobian_age = 0.0, -1
    _note_peaks(run)


@helper
def _note_peaks(run: Integration) -> None:
    y, peaks = row(run, Y), row(run, PEAKS)
    for i in range(len(y)):
        peaks[i] = max(peaks[i], abs(y[i]))


@helper
def _prepare_interpolant(run: Integration, out: _Outputs, target: float, direction: float) -> bool:
    """Prepare it if it will be needed, and return whether the step speaks for the other method."""
    if run.is_stiff:
        return abs(run.h) * run.jacobian_norm < _STIFF
    is_stiff, following = dop853.stiffness(run) > _STIFF, out.requests[int(out.counts[0])]
    if run.switches or direction * (target - following) > 0:
        dop853.prepare_interpolant(run)
    return is_stiff


@helper
def _advance(run: Integration, t: float, speaks_for_other: bool) -> None:
    run.t = t
    copy(row(run, NEW), row(run, Y))
    _note_peaks(run)
    if run.is_stiff:
        radau.accept(run)
    else:
        copy(row(run, dop853.END), row(run, 0))
    run.evidence = run.evidence + 1 if speaks_for_other else max(run.evidence - 1, 0)
    if run.evidence >= _EVIDENCE:
        run.is_stiff, run.evidence = not run.is_stiff, 0
        _restart(run)


@helper
def _write(run: Integration, out: _Outputs, place: int, t: float, y: Floats) -> None:
    out.times[place] = t
    copy(switching.modes(run)[0], out.modes[place])
    copy(y, out.states[place])


@helper
def _write_requests(run: Integration, out: _Outputs, until: float, direction: float) -> None:
    place = int(out.counts[0])
    while place < len(out.requests) and direction * (until - out.requests[place]) >= 0:
        t = out.requests[place]
        if t == run.t or (t == until and not run.switches):
            _write(run, out, place, t, row(run, Y if t == run.t else NEW))
        else:
            interpolate(run, t, run.size)
            _write(run, out, place, t, row(run, POINT))
        place += 1
    out.counts[0] = place


@helper
def _slips_across(run: Integration) -> bool:
    """Whether an Euler step to POINT, too short to matter, crosses a switch.

    A mode's formula may be undefined past its switch, as `sqrt(y) if y > 0 else 0` is.
    """
    n, y, point, margins = run.states, row(run, Y), row(run, POINT), switching.samples(run)[0]
    evaluate(run, run.slope, run.t, y, point)
    if not abs(run.h) * largest(point[:n]) <= run.rtol**1.5 * largest(row(run, PEAKS)[:n]):
        return False
    add_scaled(y, run.h, point, point)
    evaluate(run, run.margins, run.t + run.h, point, margins)
    return switching.is_violated(margins)


@helper
def _switch(run: Integration, out: _Outputs, t: float, jump_time: float, y: Floats) -> float:
    """Go on from POINT, which lies just past a switch at t, unless an event ends the run there."""
    switching.read_switch(run, t)
    (now, following, _), status = switching.modes(run), OK
    for e in range(len(out.events)):
        event, j = out.events[e], run.switches - len(out.events) + e
        change = following[j] - now[j]
        if change != 0 and change * event[EventField.DIRECTION.value] >= 0:
            count = int(out.counts[1 + e])
            if count < event[EventField.KEPT.value]:
                _write(run, out, event[EventField.FIRST_ROW.value] + count, t, y)
            out.counts[1 + e] = count + 1
            if count + 1 == event[EventField.TERMINAL.value]:
                status = _STOPPED
    switching.cross(run, jump_time, y)
    run.t = t
    _restart(run)
    return status
