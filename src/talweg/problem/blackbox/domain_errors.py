"""Which errors of a user's function mean that it is undefined at a point."""

import re

import numpy as np

_OFF_DOMAIN = re.compile(
    r"^math domain error$|^expected a (positive|nonnegative|finite) input"  # `math`; Python 3.14
    r"|^expected a number (in range|between)|^expected argument value"
    r"|must not contain infs or NaNs|^cannot convert float NaN to integer"  # NaN from further up
    r"|f\(a\) and f\(b\) must have different signs|Failed to converge after \d+ iterations"
    r"|solver cannot continue|^Factor is exactly singular"  # SciPy's root finders and SuperLU
)


def is_domain_error(error: Exception) -> bool:
    """Whether arithmetic, `math`, LAPACK or a root finder gave up where a ufunc would give NaN."""
    if isinstance(error, np.linalg.LinAlgError | ArithmeticError):
        return True
    return type(error) in (ValueError, RuntimeError) and bool(_OFF_DOMAIN.search(str(error)))
