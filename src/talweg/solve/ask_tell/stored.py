"""The plain data of an `AskTell` as strict JSON, which keeps every bit of every number."""

import json
import math
from collections import namedtuple
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from talweg.files import FilePath, write_text
from talweg.problem.parameters import Layout
from talweg.storage import VERSION
from talweg.storage.schema import Data

_FORMAT = "talweg.AskTell"


def write(path: FilePath, data: Data) -> None:
    write_text(path, json.dumps(_strict({"format": _FORMAT, "version": VERSION, **data})) + "\n")


def read(path: FilePath) -> tuple[int, Data]:
    """Return the version and the data of a file."""
    try:
        data = json.loads(Path(path).expanduser().read_bytes(), object_hook=_from_strict)
    except ValueError as error:
        raise ValueError(f"{path} is not a file that AskTell has saved: {error}") from None
    if not isinstance(data, dict) or data.get("format") != _FORMAT:
        raise ValueError(f"{path} is not a file that AskTell has saved.")
    return data["version"], data


def _strict(item: Any) -> Any:
    """Return `item` in the types of JSON, which has no NaN or infinity."""
    if isinstance(item, np.ndarray | np.generic):
        item = item.tolist()
    if isinstance(item, Mapping):
        return {key: _strict(part) for key, part in item.items()}
    if isinstance(item, list | tuple):
        return [_strict(part) for part in item]
    if isinstance(item, float) and not math.isfinite(item):
        return {"float": str(item)}
    if item is None or isinstance(item, str | int | float):
        return item
    raise TypeError(f"JSON cannot hold {item!r:.80}. Pickle this search instead.")


def _from_strict(item: Data) -> Any:
    return float(item["float"]) if item.keys() == {"float"} else item


def store_layout(layout: Layout) -> Data:
    if layout.container is None:
        return {"shape": layout.shape}
    parts = [store_layout(part) for part in layout.parts]
    return {"type": layout.container.__name__, "keys": layout.keys, "parts": parts}


def restore_layout(data: Data) -> Layout:
    """Return the layout. A named tuple comes back as a new class with the same names."""
    if "shape" in data:
        return Layout(math.prod(data["shape"]), tuple(data["shape"]))
    parts, keys = tuple(map(restore_layout, data["parts"])), _hashable(data["keys"])
    container = {"dict": dict, "list": list, "tuple": tuple}.get(data["type"])
    if container is None:
        container = namedtuple(data["type"], keys) if isinstance(keys[0], str) else tuple
    return Layout(sum(part.size for part in parts), (), container, keys, parts)


def _hashable(key: Any) -> Any:
    return tuple(map(_hashable, key)) if isinstance(key, list | tuple) else key
