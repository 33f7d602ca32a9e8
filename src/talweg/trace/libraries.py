"""Recognises and names the objects of libraries, without importing any that the user has not."""

import inspect
import re
import sys
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

ATOMS = frozenset(
    [float, int, bool, complex, str, bytes, range, type(None), type(...)]
    + [kind for kind in np.sctypeDict.values() if kind not in (np.void, np.object_)]
)
"""Immutable types that hold no references to mutable objects."""

PACKAGES = frozenset(["numpy", "scipy", "pandas", *sys.stdlib_module_names])
"""The libraries whose functions the sandbox wraps, and does not copy."""

_DATA_MODULES = ("scipy.sparse._", "scipy.interpolate.", "numpy.polynomial.", "pandas.core.index")


def _is_a(item: Any, module: str, *classes: str) -> bool:
    library = sys.modules.get(module)
    return library is not None and isinstance(item, tuple(getattr(library, c) for c in classes))


def is_sparse(item: Any) -> bool:
    return _is_a(item, "scipy.sparse", "sparray", "spmatrix")


def is_labelled(value: Any) -> bool:
    """Whether `value` is a pandas Series or DataFrame, which this package calls a table."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and issubclass(type(value), pandas.Series | pandas.DataFrame)


def is_table_row(value: Any) -> bool:
    """Whether `value` is one of the named tuples that `DataFrame.itertuples` gives."""
    kind = type(value)
    return kind.__bases__ == (tuple,) and kind.__module__ == "pandas.core.frame"


def is_data(value: Any) -> bool:
    """Whether `value` is a pandas object, a sparse matrix, a polynomial or an interpolator."""
    module = str(type(value).__module__)
    return (
        is_labelled(value)
        or issubclass(type(value), np.poly1d | np.recarray)
        or module.startswith(_DATA_MODULES)
    )


def is_library(item: Any) -> bool:
    if type(item) is FunctionType:  # Its `__module__` may be borrowed from one that it wraps.
        module = item.__globals__.get("__name__")
    else:
        module = item.__name__ if isinstance(item, ModuleType) else getattr(item, "__module__", "")
    package = str(module).partition(".")[0]
    return package in PACKAGES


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
    public = re.sub("^numpy", "np", module.split("._")[0]).removesuffix(".mtrand")
    return item.__name__ if public in ("builtins", "__main__") else f"{public}.{item.__name__}"
