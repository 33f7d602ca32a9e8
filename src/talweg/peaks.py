"""The usual shapes of peaks, for models in Python and, by the same names, in formulas.

Each has the given area. The arguments and their order are those of lmfit, which calls the area the
amplitude. The sign of `sigma` is ignored, so that a negative area always means a dip.
"""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import voigt_profile

__all__ = ["gaussian", "lorentzian", "pseudo_voigt", "voigt"]

_ROOT_2PI = math.sqrt(2 * math.pi)
_HALF_WIDTH = math.sqrt(2 * math.log(2))  # Of a Gaussian at half its height, in its sigmas.


def gaussian(
    x: ArrayLike, area: ArrayLike, centre: ArrayLike, sigma: ArrayLike
) -> NDArray[np.float64]:
    """Return a Gaussian peak, `area / (sigma √(2π)) * exp(-(x - centre)² / (2 sigma²))`.

    Parameters
    ----------
    x : array_like
        Where to evaluate it.
    area, centre : float or array_like
        Its integral and its position.
    sigma : float or array_like
        Its standard deviation. The full width at half maximum is 2.3548 times that.

    Returns
    -------
    ndarray

    Examples
    --------
    >>> import talweg as tw
    >>> tw.peaks.gaussian([0, 1], 1, 0, 1).round(4)
    array([0.3989, 0.242 ])
    """
    z = np.subtract(x, centre) / sigma
    return np.divide(area, _ROOT_2PI * np.abs(sigma)) * np.exp(-0.5 * z**2)


def lorentzian(
    x: ArrayLike, area: ArrayLike, centre: ArrayLike, sigma: ArrayLike
) -> NDArray[np.float64]:
    """Return a Lorentzian peak, `area / π * sigma / ((x - centre)² + sigma²)`.

    Parameters
    ----------
    x : array_like
        Where to evaluate it.
    area, centre : float or array_like
        Its integral and its position.
    sigma : float or array_like
        Its half width at half maximum.

    Returns
    -------
    ndarray

    Examples
    --------
    >>> import talweg as tw
    >>> tw.peaks.lorentzian([0, 1], 1, 0, 1).round(4)
    array([0.3183, 0.1592])
    """
    z = np.subtract(x, centre) / sigma
    return np.divide(area, math.pi * np.abs(sigma) * (1 + z**2))


def voigt(
    x: ArrayLike,
    area: ArrayLike,
    centre: ArrayLike,
    sigma: ArrayLike,
    gamma: ArrayLike | None = None,
) -> NDArray[np.float64]:
    """Return a Voigt peak: the convolution of a Gaussian with a Lorentzian.

    Parameters
    ----------
    x : array_like
        Where to evaluate it.
    area, centre : float or array_like
        Its integral and its position.
    sigma : float or array_like
        The standard deviation of the Gaussian.
    gamma : float or array_like, optional
        The half width of the Lorentzian, by default equal to `sigma`. The formula goes on smoothly
        below zero, so give it a bound if the data may be those of a plain Gaussian.

    Returns
    -------
    ndarray

    Examples
    --------
    >>> import talweg as tw
    >>> tw.peaks.voigt([0, 1], 1, 0, 1, 0.5).round(4)
    array([0.279 , 0.2002])
    """
    width = np.abs(sigma)
    return area * voigt_profile(np.subtract(x, centre), width, width if gamma is None else gamma)


def pseudo_voigt(
    x: ArrayLike, area: ArrayLike, centre: ArrayLike, sigma: ArrayLike, fraction: ArrayLike
) -> NDArray[np.float64]:
    """Return a pseudo-Voigt peak: a mixture of a Gaussian and a Lorentzian of the same width.

    Parameters
    ----------
    x : array_like
        Where to evaluate it.
    area, centre : float or array_like
        Its integral and its position.
    sigma : float or array_like
        Its half width at half maximum.
    fraction : float or array_like
        The Lorentzian's share of the area.

    Returns
    -------
    ndarray

    Examples
    --------
    >>> import talweg as tw
    >>> tw.peaks.pseudo_voigt([0, 1], 1, 0, 1, 0.5).round(4)
    array([0.394, 0.197])
    """
    narrow = gaussian(x, area, centre, np.divide(sigma, _HALF_WIDTH))
    return narrow + np.multiply(fraction, lorentzian(x, area, centre, sigma) - narrow)
