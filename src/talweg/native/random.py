"""A counter-based random number generator for kernels: a function of the index, with no state."""

import math

import numpy as np

from talweg.native.kernel import helper


@helper
def uniform(index: int, seed: int) -> float:
    """Return a number between -1 and 1, by the finaliser of the SplitMix64 generator."""
    z = np.uint64(index + (seed << 32) + 1) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(z ^ (z >> np.uint64(31))) / 2.0**63


@helper
def nonzero(index: int, seed: int) -> float:
    """Return a number of either sign, between a half and one in size."""
    half = uniform(index, seed) / 2
    return half + math.copysign(0.5, half)
