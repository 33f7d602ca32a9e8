"""Recognises and names the objects of libraries, without importing any that the user has not."""

import inspect
import sys
from types import ModuleType
from typing import Any

import numpy as np


def _is_a(item: Any, module: str, *classes: str) -> bool:
    library = sys.modules.get(module)
    return library is not None and isinstance(item, tuple(getattr(library, c) for c in classes))


def is_sparse(item: Any) -> bool:
    return _is_a(item, "scipy.sparse", "sparray", "spmatrix")


def is_distribution(item: Any) -> bool:
    multivariate = type(item).__name__ in (
        "multivariate_normal_gen",
        "dirichlet_gen",
        "multinomial_gen",
    )
    return multivariate or is_univariate(item)


def is_univariate(item: Any) -> bool:
    return _is_a(item, "scipy.stats", "rv_continuous", "rv_discrete")


def name_of(item: Any) -> str:
    """Return what a message calls a function or an object."""
    if isinstance(item, str):
        return item
    kind = type(item).__name__
    is_named = isinstance(item, type | ModuleType | np.ufunc) or inspect.isroutine(item)
    if not (is_named and hasattr(item, "__name__")):
        return f"{'an' if kind[0] in 'AEIOUaeiou' else 'a'} {kind}"
    owner = getattr(item, "__self__", None)
    if isinstance(owner, np.ufunc):
        return f"{name_of(owner)}.{item.__name__}"
    if is_distribution(owner):
        family = getattr(owner, "name", type(owner).__name__.removesuffix("_gen"))
        return f"scipy.stats.{family}.{item.__name__}"
    module = getattr(item, "__module__", None) or type(owner).__module__
    public = module.split("._")[0].replace("numpy", "np").removesuffix(".mtrand")
    return item.__name__ if public in ("builtins", "__main__") else f"{public}.{item.__name__}"
