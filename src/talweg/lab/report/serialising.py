"""A report's data as JSON, which `revive` in `page/script/base/data.js` reads back unchanged."""

import json
import math
from base64 import b64encode
from typing import Any

import numpy as np


def serialise(data: Any) -> str:
    """Return JSON that can stand in a `script` element, or raise TypeError for an unknown type.

    >>> serialise({"log": np.False_, "steps": np.arange(2), "label": "<b>"})
    '{"log": false, "steps": [0, 1], "label": "\\\\u003cb>"}'
    """
    # Without a "<", no text can end the element that holds it.
    return json.dumps(_encoded(data), allow_nan=False).replace("<", "\\u003c")


def _encoded(item: Any) -> Any:
    match item:
        case float() | np.floating():
            return float(item) if math.isfinite(item) else _packed(np.array(item))
        case None | str() | int():
            return item
        case np.bool_() | np.integer() | np.ndarray() if item.dtype.kind in "biu":
            return item.tolist()
        case np.ndarray() if item.dtype.kind == "f" and item.ndim <= 2:
            return _packed(item)
        case list() | tuple():
            return list(map(_encoded, item))
        case dict() if all(isinstance(key, str) for key in item):
            return {key: _encoded(part) for key, part in item.items()}
    raise TypeError(f"A report cannot hold the {type(item).__name__} {item!r:.80}.")


def _packed(array: Any) -> dict[str, Any]:
    """Return floats as their bytes, which are shorter than digits and hold NaN and infinity."""
    size = 4 if array.dtype == np.float32 else 8
    packed = b64encode(array.astype(f"<f{size}").tobytes()).decode()
    return {"packed": packed, "size": size, "shape": array.shape}
