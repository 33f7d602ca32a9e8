"""Probes and steps along directions that are conjugate under a positive definite matrix B."""

import math

import numpy as np
from numpy.typing import NDArray

from talweg.native.kernel import Floats

LEAST_CURVATURE = 1e-13
"""Of the equilibrated B, which rounding would otherwise make indefinite."""


def conjugate_directions(B: Floats) -> Floats:
    """Return the rows S for which S B S' is the identity: B's eigenvectors, once equilibrated."""
    scales = 1 / np.sqrt(B.diagonal())
    curvatures, V = np.linalg.eigh(B * scales * scales[:, None])
    return (V / np.sqrt(np.maximum(curvatures, LEAST_CURVATURE))).T * scales


def probes(
    B: Floats, level: float, longest: Floats, below: Floats, above: Floats
) -> tuple[Floats, NDArray[np.bool_]]:
    """Return steps of about this second difference, as rows, and which have only one side.

    No variable moves by more than `longest`, or by more than its room `below` or `above`. One that
    a conjugate direction could take over a bound has its axis instead, and a fixed one has no row.
    """
    room = np.minimum(below, above)
    is_free = room > 0
    while True:
        D = np.diag(np.sqrt(1 / B.diagonal()))
        D[np.ix_(is_free, is_free)] = conjugate_directions(B[np.ix_(is_free, is_free)])
        D *= np.minimum(math.sqrt(level), 1 / np.max(np.abs(D) / longest, axis=1))[:, None]
        is_near = is_free & (np.abs(D).max(axis=0) > room)
        if not is_near.any():
            break
        is_free &= ~is_near
    is_inward = ~is_free & (D.diagonal() > room)
    inward = np.minimum(D.diagonal(), np.maximum(below, above)) * np.where(above > below, 1, -1)
    D[is_inward, is_inward] = inward[is_inward]
    return D[below + above > 0], is_inward[below + above > 0]


def newton_step(B: Floats, g: Floats, below: Floats, above: Floats) -> Floats:
    """Return the model's minimum within this room, by fixing the variables that hit a bound."""
    is_free = ~(((below == 0) & (g >= 0)) | ((above == 0) & (g <= 0)))
    d = np.zeros(len(g))
    while is_free.any():
        S = conjugate_directions(B[np.ix_(is_free, is_free)])
        move = np.zeros(len(d))
        move[is_free] = -(S @ (g + B @ d)[is_free]) @ S
        limits = np.where(move > 0, above, -below)
        with np.errstate(all="ignore"):
            room = np.where(move == 0, math.inf, (limits - d) / move)
        if (share := room.min()) >= 1:
            return d + move
        is_hit = room == share
        d = np.where(is_hit, limits, d + share * move)
        is_free &= ~is_hit
    return d
