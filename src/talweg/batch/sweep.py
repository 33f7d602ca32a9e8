"""The compiled loop that runs one program on the data and the point of each problem."""

import numpy as np

from talweg.native.kernel import Floats, Integers, kernel
from talweg.native.pointers import address_of, call, integers_at
from talweg.native.tables import Frame


@kernel
def sweep(
    entry: int, frame: int, pointers: Integers, x: Floats, out: Floats, is_left: np.ndarray
) -> None:
    """Fill the rows of `out` that are left, and clear `is_left` unless a guard fails.

    `pointers` has the address and the stride in bytes of each array of data.
    """
    words = integers_at(frame + 8 * Frame.DATA.value, len(pointers))
    for i in range(len(x)):
        if is_left[i]:
            for j in range(len(pointers)):
                words[j] = pointers[j, 0] + i * pointers[j, 1]
            point = address_of(x[i])
            is_left[i] = call(entry, (frame, point, point, address_of(out[i]))) == 0
