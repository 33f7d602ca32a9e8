"""All that the code from `sandbox.loop_conversion` can name."""

from typing import Any

import numpy as np

from talweg.trace.nested.loops.lists import writable
from talweg.trace.nested.loops.loop import LoopTracer, collect
from talweg.trace.nested.loops.sequences import combined, endless, item

__all__ = [
    "Error",
    "LoopTracer",
    "collect",
    "combined",
    "counted",
    "endless",
    "item",
    "key",
    "writable",
]

Error = Exception
key = np.s_


def counted(first: Any, stop: Any, is_inclusive: bool) -> range | None:
    """Return the turns of `while first < stop`, where each adds 1, if both are plain integers."""
    return range(first, stop + is_inclusive) if type(first) is type(stop) is int else None
