"""Tracing by operator overloading: calls a sandboxed copy of the user's function on tracers."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from talweg.trace.cpython import failed_assumption
from talweg.trace.record import arguments, operators, storage, tracers  # noqa: F401
from talweg.trace.record.tracers import Array, Scalar
from talweg.trace.sandbox.boundary import Sandbox, TraceAgain
from talweg.trace.tape import DATA, PARAMETERS, TAPE, Tape, Untraceable, refuse, refuse_error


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


def trace(call: Call, new_tape: Callable[[], Tape] = Tape) -> Tape:
    """Return a tape whose last entry is the result of `call`.

    Raises Untraceable, with no side effect, if the call cannot be traced.
    """
    if assumption := failed_assumption():
        raise Untraceable(f"runs on a Python that lacks {assumption}")
    may_predicate = True
    while True:
        tape = new_tape()
        sandbox = Sandbox(tape, may_predicate)
        _record(call, tape, sandbox)
        if tape.refusal is None:
            return tape
        if type(tape.refusal) is not TraceAgain:
            if not sandbox.has_predication or tape.is_full:
                raise tape.refusal.with_traceback(None)
            may_predicate = False  # The cause may lie in a branch that is not taken.


def _record(call: Call, tape: Tape, sandbox: Sandbox) -> None:
    fun, x, structure, args, varying = call
    token = TAPE.set(tape)
    try:
        try:
            parameters = structure(Array(tape, x.copy(), tape.add((PARAMETERS, len(x)))))
            live = {position: _varying(tape, args[position]) for position in varying}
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
