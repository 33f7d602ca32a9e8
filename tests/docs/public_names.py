"""The dotted names of all that Talweg exports."""

import talweg
import talweg.estimators

PUBLIC_NAMES = [
    f"{module.__name__}.{name}" for module in (talweg, talweg.estimators) for name in module.__all__
]
