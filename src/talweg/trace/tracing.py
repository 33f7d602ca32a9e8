"""Tracing by operator overloading: calls a sandboxed copy of the user's function on tracers."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from talweg.trace.cpython import failed_assumption
from talweg.trace.record import arguments, operators, storage, tracers  # noqa: F401
from talweg.trace.record.tracers import Array, Scalar
from talweg.trace.sandbox.boundary import Sandbox
from talweg.trace.strategy import Solvers, Strategy
from talweg.trace.tape import (
    DATA,
    LONG_TAPE,
    MAX_ENTRIES,
    PARAMETERS,
    TAPE,
    Tape,
    TraceAgain,
    Untraceable,
    refuse,
    refuse_error,
    too_long,
)


class Call(NamedTuple):
    """The call `fun(structure(x), *args)`, to be traced.

    The `varying` positions of `args` hold arrays that will be replaced without a new trace. They
    are active like the parameters, and come first in the tape's data.
    """

    fun: Callable[..., Any]
    x: np.ndarray
    structure: Callable[[Any], Any]
    args: tuple[Any, ...]
    varying: tuple[int, ...]


def trace(
    call: Call, new_tape: Callable[[], Tape] = Tape, strategy: Strategy | None = None
) -> Tape:
    """Return a tape whose last entry is the result of `call`.

    Raises Untraceable, with no side effect, if the call cannot be traced.
    """
    if assumption := failed_assumption():
        raise Untraceable(f"runs on a Python that lacks {assumption}")
    strategy = strategy or Strategy()
    while True:
        tape = attempt(call, new_tape(), strategy)
        if tape.refusal is None and not tape.needs_values:
            return tape
        if type(tape.refusal) is not TraceAgain and not _try_another_way(strategy, tape):
            raise _explained(tape, strategy).with_traceback(None)


def attempt(call: Call, tape: Tape, strategy: Strategy) -> Tape:
    """Trace once onto an empty tape, and return it. Its `refusal` says whether that has failed."""
    sandbox = Sandbox(tape, strategy.may_predicate)
    tape.strategy, tape.point = strategy, call.x
    if tape.limit == MAX_ENTRIES:
        tape.limit, tape.on_limit = LONG_TAPE, sandbox.note_length
    _record(call, tape, sandbox)
    tape.has_predication, tape.on_limit = sandbox.has_predication, too_long
    return tape


def _try_another_way(strategy: Strategy, tape: Tape) -> bool:
    """Change the strategy after a failed attempt, and return whether that was possible."""
    scans = [plan for plan in strategy.loops.values() if plan.is_wanted and not plan.failure]
    if tape.has_guesses and not tape.open_loops:  # A guess may have raised, or misled a branch.
        strategy.evaluates = True
    elif tape.has_predication and not tape.is_full:  # The cause may lie in a branch not taken.
        strategy.may_predicate = False
    elif tape.open_loops:
        if not tape.open_loops[-1].relax():
            tape.open_loops[-1].failure = tape.refusal
        strategy.may_predicate = True
    elif scans and tape.nodes and not tape.is_full:  # It may lie in what a scan leaves behind.
        for plan in scans:
            plan.failure = tape.refusal
    else:
        return False
    return True


def _explained(tape: Tape, strategy: Strategy) -> Untraceable:
    """Return the refusal of a tape. If it is too long, the cause is why a loop was unrolled."""
    assert tape.refusal is not None
    causes = [plan.failure for plan in strategy.loops.values() if plan.failure]
    if tape.is_full and causes:
        return Untraceable(f"has a loop too long to unroll, and {causes[0].reason}", causes[0].line)
    return tape.refusal


def _record(call: Call, tape: Tape, sandbox: Sandbox) -> None:
    fun, x, structure, args, varying = call
    token = TAPE.set(tape)
    try:
        try:
            is_plain = tape.strategy.solvers is not Solvers.TRACED
            first = tape.add((PARAMETERS, len(x)))
            parameters = structure(Array(tape, x.copy(), None if is_plain else first))
            live = {} if is_plain else {i: _varying(tape, args[i]) for i in varying}
            inside = [live[i] if i in live else sandbox.admit(arg) for i, arg in enumerate(args)]
            with np.errstate(all="ignore"):
                result = sandbox.admit(fun)(parameters, *inside)
            if type(result) is not Scalar or result.ref != len(tape.entries) - 1:
                result = _as_last_entry(tape, result)
            tape.result = result.value
        except Exception as error:
            refuse_error(error)
        finally:
            sandbox.close()
    except Untraceable:
        pass
    finally:
        TAPE.reset(token)


def _varying(tape: Tape, value: Any) -> Any:
    array = storage.read_only(np.asarray(value))
    tape.data.append(array.view(np.uint8) if array.dtype == bool else array)
    entry = (DATA, tape.data[-1].dtype, array.shape, array.strides, True)
    return tracers.record(tape, entry, array if array.ndim else array[()])


def _as_last_entry(tape: Tape, result: Any) -> Any:
    value = np.asarray(tracers.unwrap(result, []))
    if value.dtype.kind not in "fiub":
        refuse("does not return real numbers")
    return tracers.record(tape, (np.positive, arguments.operand(tape, result)), value[()])
