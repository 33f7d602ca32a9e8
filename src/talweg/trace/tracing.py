"""Runs a copy of the user's function on tracers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from talweg.trace.record import calls
from talweg.trace.record.tracers import Array, Scalar
from talweg.trace.sandbox.boundary import Sandbox
from talweg.trace.tape import PARAMETERS, TAPE, Tape, Untraceable, refuse, refuse_error


def trace(
    fun: Callable[..., Any],
    x: np.ndarray,
    structure: Callable[[Any], Any],
    args: tuple[Any, ...],
    tape: Tape,
) -> Any:
    """Record `fun(structure(x), *args)` on `tape`, whose last entry is then the result.

    Returns the real result. Raises Untraceable, having had no effect, if it cannot be recorded.
    """
    token, sandbox = TAPE.set(tape), Sandbox(tape)
    try:
        try:
            parameters = Array(tape, x.copy(), tape.add((PARAMETERS, len(x))))
            with np.errstate(all="ignore"):
                result = sandbox.admit(fun)(structure(parameters), *map(sandbox.admit, args))
            if type(result) is not Scalar or result.ref != len(tape.entries) - 1:
                result = _as_last_entry(tape, result)
        except Exception as error:
            refuse_error(error)
        finally:
            sandbox.close()
    except Untraceable:
        pass
    finally:
        TAPE.reset(token)
    if tape.refusal is not None:
        raise tape.refusal.with_traceback(None)
    return result.value


def _as_last_entry(tape: Tape, result: Any) -> Any:
    value = np.asarray(calls.real(result, []))
    if value.dtype.kind not in "fiub":
        refuse("does not return real numbers")
    return calls.record(tape, (np.positive, calls.operand(tape, result)), value[()])
