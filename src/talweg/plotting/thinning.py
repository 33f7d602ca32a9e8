"""A few of the points of a long line, which keep its shape."""

import numpy as np

from talweg.native.kernel import Floats, Integers

TOLERANCE = 4e-4
"""How far the thinned line may stray, as a share of the picture: about a third of a pixel."""
SHORT = 300
"""A line of so few points keeps them all."""


def thin(points: Floats, most: int = 4000) -> Integers:
    """Return the rows to keep of a line through the unit square: the ends, and `most` at most.

    As in Douglas and Peucker (1973), each chord that strays is split where the line is farthest
    from it. A long one is also halved, which bounds the rounds by log n even for a zig-zag.

    >>> corner = np.array([[t, min(t, 0.5)] for t in np.linspace(0, 1, 100_001)])
    >>> thin(corner).tolist()
    [0, 50000, 100000]
    """
    n = len(points)
    if n <= min(SHORT, most):
        return np.arange(n)
    z = points[:, 0] + 1j * points[:, 1]
    kept, rows = np.array([0, n - 1]), np.arange(n)
    while (room := (most - len(kept)) // 2) > 0:
        chord = np.minimum(np.searchsorted(kept, rows, "right"), len(kept) - 1) - 1
        offset, along = z[rows] - z[kept][chord], np.diff(z[kept])[chord]
        share = (offset * along.conj()).real / np.maximum(np.abs(along) ** 2, 1e-300)
        gap = np.abs(offset - np.clip(share, 0, 1) * along)
        worst = np.zeros(len(kept) - 1)
        np.maximum.at(worst, chord, gap)
        split = np.argsort(-worst)[: min(room, np.count_nonzero(worst > TOLERANCE))]
        if not len(split):
            break
        farthest, is_peak = np.zeros(len(worst), np.int64), gap == worst[chord]
        farthest[chord[is_peak]] = rows[is_peak]
        first, last, peak = kept[split], kept[split + 1], farthest[split]
        is_lopsided = 4 * np.minimum(peak - first, last - peak) < last - first
        kept = np.unique(np.concatenate([kept, peak, (first + last)[is_lopsided] // 2]))
        rows = rows[worst[chord] > TOLERANCE]
    return kept
