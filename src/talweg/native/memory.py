"""Arrays that begin on a cache line, so that no vector load straddles two."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> Any:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return _aligned_bytes(np.zeros, size).view(dtype).reshape(shape)


def aligned_empty(length: int) -> Any:
    return _aligned_bytes(np.empty, 8 * length).view(np.float64)


def _aligned_bytes(allocate: Callable[..., Any], size: int) -> Any:
    spacious = allocate(size + 63, np.uint8)
    return spacious[-spacious.ctypes.data % 64 :][:size]
