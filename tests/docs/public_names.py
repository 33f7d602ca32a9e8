"""The dotted names of all that Talweg exports, but for SciPy's own classes."""

from inspect import ismodule

import talweg
import talweg.estimators

PUBLIC_NAMES = [
    f"{module.__name__}.{name}"
    for module in (talweg, talweg.estimators, talweg.peaks)
    for name in module.__all__
    if not ismodule(item := getattr(module, name)) and not item.__module__.startswith("scipy")
]
