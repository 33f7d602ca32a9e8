"""Tells Dask's collections from other data, without importing Dask."""

import sys
from collections.abc import Iterable
from typing import Any


def is_lazy(item: Any) -> bool:
    """Whether `item` is a Dask array, series or table."""
    return hasattr(type(item), "__dask_graph__") and hasattr(item, "ndim")


def any_lazy(items: Iterable[Any]) -> bool:
    """Whether any of `items` is lazy."""
    return "dask" in sys.modules and any(map(is_lazy, items))


def holds_lazy(item: Any) -> bool:
    """Whether `item` is lazy, or a dict or a tuple that has such a part."""
    if "dask" not in sys.modules:
        return False
    parts = item.values() if isinstance(item, dict) else item if type(item) is tuple else ()
    return any_lazy((item, *parts))
