"""How far a confidence region reaches, in standard errors or in the root of the deviance."""

import math
from functools import lru_cache
from statistics import NormalDist


@lru_cache(maxsize=64)
def half_width(level: float, dof: float) -> float:
    """Return that of an interval: Student's t, or the normal quantile if `dof` is infinite."""
    probability = (1 + _checked(level)) / 2
    if dof < 10_000 or probability == 1:  # Importing SciPy's takes longer than a large fit does.
        from scipy.special import stdtrit

        return float(stdtrit(dof, probability))
    z = NormalDist().inv_cdf(probability)  # Fisher's expansion is now exact but for rounding.
    terms = (
        (z**2 + 1) / 4,
        (5 * z**4 + 16 * z**2 + 3) / 96,
        (3 * z**6 + 19 * z**4 + 17 * z**2 - 15) / 384,
    )
    return z * (1 + sum(term / dof**power for power, term in enumerate(terms, 1)))


def joint_radius(level: float, dof: float) -> float:
    """Return that of a region of two parameters: the root of 2 F(2, dof), or of chi-square."""
    squared = -2 * math.log1p(-_checked(level))
    return math.sqrt(squared if dof == math.inf else dof * math.expm1(squared / dof))


def _checked(level: float) -> float:
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, as 0.95 does, not {level!r}.")
    return level
