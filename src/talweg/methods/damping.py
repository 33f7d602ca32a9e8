"""The update of the Levenberg-Marquardt damping parameter by the gain ratio."""

from talweg.native.kernel import helper


@helper
def damping_factor(gain_ratio: float, least: float) -> float:
    """Return the factor on the damping after an accepted step, by the rule of Nielsen (1999).

    The gain ratio is the actual reduction over the predicted one. As it goes from 0 to 1, the
    factor falls from 2 to `least`.
    """
    return max(least, 1 - (2 * min(gain_ratio, 1.0) - 1) ** 3)
