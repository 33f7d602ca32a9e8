"""Reads the argument `device`."""

import re
from typing import Any

from talweg.batch.device.base import Device
from talweg.batch.device.cuda import open_gpu


def open_device(given: Any) -> Device | None:
    """Return the device with this name, or None for the CPU's ordinary path."""
    if isinstance(given, Device):
        return given
    name = str(given)  # PyTorch's devices print as these names.
    if name == "cpu":
        return None
    if not (match := re.fullmatch(r"cuda(?::([0-9]{1,4}))?", name)):
        raise ValueError(
            f"device must be 'cpu', 'cuda' or the likes of 'cuda:1', not {given!r:.80}."
        )
    return open_gpu(int(match[1] or 0))
