"""The records that describe a nested node to its driver.

A driver gets one argument, the address of an array of `Pointers`. It keeps all its state in the
caller's workspace, so that any number of threads can run the same node.
"""

from ctypes import Structure, c_int64
from enum import IntEnum

from talweg.graph.nested.bodies import BodyStatus

OK, DECLINED, BROKE_DOWN = map(float, (BodyStatus.OK, BodyStatus.DECLINED, BodyStatus.BROKE_DOWN))


class Pointers(Structure):
    """The addresses of the subprograms' arrays follow these."""

    _fields_ = (
        ("record", c_int64),
        ("scratch", c_int64),  # the driver's own floats, and then the subprograms' workspaces
        ("numbers", c_int64),  # the captured scalars
        ("inputs", c_int64),  # the node's own operands, end to end
        ("outputs", c_int64),  # its results, end to end, starting with the status
    )


class Callee(Structure):
    """A subprogram. Its value is its `BodyStatus`."""

    _fields_ = (
        ("entry", c_int64),
        ("frame", c_int64),  # the address of a frame to copy
        ("words", c_int64),  # in that frame
        ("numbers", c_int64),
        ("arrays", c_int64),
        ("constants", c_int64),  # how many, of which the next two hold the slots and the values
        ("slots", c_int64),
        ("values", c_int64),
        ("place", c_int64),  # of its frame in the scratch, in bytes
        ("work", c_int64),  # and of its workspace
    )


class ScanRecord(Structure):
    _fields_ = (
        ("block", c_int64),  # a subprogram for several turns, and how often it runs first
        ("blocks", c_int64),
        ("body", c_int64),  # the same for one turn
        ("turns", c_int64),
        ("carried", c_int64),  # floats
        ("moving", c_int64),  # how many of the body's arrays, from the first, move on in each turn
        ("strides", c_int64),  # the address of their first offsets and their steps, for both
    )


class RootRecord(Structure):
    _fields_ = (
        ("residual", c_int64),
        ("jacobian", c_int64),
        ("size", c_int64),
        ("is_diagonal", c_int64),
        ("method", c_int64),
    )


class IntegralRecord(Structure):
    _fields_ = (("integrand", c_int64), ("size", c_int64), ("values", c_int64))


class OdeRecord(Structure):
    """See `graph.nested.ode` for the five subprograms."""

    _fields_ = (
        ("slope", c_int64),
        ("margins", c_int64),
        ("right_modes", c_int64),
        ("jump", c_int64),
        ("jacobian", c_int64),
        ("states", c_int64),
        ("size", c_int64),  # of the states with their sensitivities
        ("requests", c_int64),
        ("rows", c_int64),
        ("switches", c_int64),
        ("events", c_int64),
        ("is_forced", c_int64),
        ("start_moves", c_int64),
        ("event_table", c_int64),  # the address of a row of `EventField` for each
    )


class EventField(IntEnum):
    DIRECTION = 0
    TERMINAL = 1
    KEPT = 2
    FIRST_ROW = 3
