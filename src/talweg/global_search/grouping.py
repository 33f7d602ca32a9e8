"""Clusters the final points of many local searches, one coordinate at a time."""

import numpy as np

from talweg.native.kernel import Floats, Integers


def group(x: Floats, radius: Floats | float) -> Integers:
    """Return a label from 0 up for each row of x, which is finite.

    Points get different labels if a gap wider than `radius` parts them in some variable.

    >>> group(np.array([[0.0, 0.0], [0.0, 1.0], [1e-9, 0.0]]), 1e-6)
    array([0, 1, 0])
    """
    count, n = x.shape
    labels, radii = np.zeros(count, np.int64), np.broadcast_to(radius, n)
    is_first = np.ones(count, bool)
    for values, widest in zip(x.T, radii) if count else ():
        order = np.argsort(values)
        order = order[np.argsort(labels[order], kind="stable")]
        is_first[1:] = (np.diff(values[order]) > widest) | (np.diff(labels[order]) != 0)
        labels[order] = np.cumsum(is_first) - 1
    return labels
