"""Results and estimators as versioned plain data, which is what their pickles hold.

A pickle is one call of `restore`, so the name and the arguments of that function never change.
"""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import fields
from enum import Enum
from functools import cached_property
from importlib import import_module
from typing import Any, ClassVar, Self, SupportsIndex

from talweg.storage import legacy
from talweg.storage.schema import Data, Schema, public_class

VERSION = 1
"""The format version. To raise it, have `restore` convert the data of each earlier version."""


def restore(kind: str | type, version: int, data: Data) -> Any:
    """Return the object that a pickle describes.

    Parameters
    ----------
    kind : str or type
        The public name of its class, such as "Fit", or a subclass of the user's.
    version : int
        The version of the format of `data`.
    data : dict
        Its fields.
    """
    if version > VERSION:
        raise ValueError(
            f"This {getattr(kind, '__name__', kind)} was pickled by a newer Talweg, in version "
            f"{version} of the format. This one reads up to version {VERSION}: upgrade it."
        )
    cls = public_class(kind) if isinstance(kind, str) else kind
    if not hasattr(cls, "_restore"):
        return cls(**data)
    restored: Any = object.__new__(cls)
    restored._restore(data)
    return restored


def reduce_to_arguments(item: Any, protocol: SupportsIndex) -> Any:
    """Serve as `__reduce_ex__` of a public dataclass, named tuple or enumeration.

    The data are the arguments that make the object again. A subclass that is not public pickles
    in the usual way.
    """
    cls = type(item)
    if getattr(import_module("talweg"), cls.__name__, None) is not cls:
        return object.__reduce_ex__(item, protocol)
    if isinstance(item, Enum):
        names = ["value"]
    else:
        names = getattr(item, "_fields", None) or [field.name for field in fields(item)]
    return restore, (cls.__name__, VERSION, {name: getattr(item, name) for name in names})


class Stored:
    """An object that pickles as plain data. `copy` bypasses that, and loses nothing."""

    _kind: ClassVar[str]
    """The public name of the class."""
    _schema: ClassVar[Schema]
    """The attributes to store. One that an object has not set, or not yet computed, is left out."""
    _transient: ClassVar[tuple[str, ...]] = ()
    """Attributes to omit, as cached properties are. Any others are the user's, and are kept."""

    def _store(self) -> Data:
        cls, state = type(self), vars(self)
        others = {
            name: value
            for name, value in state.items()
            if not (name in cls._schema.attributes or name in cls._transient)
            and not isinstance(getattr(cls, name, None), cached_property)
        }
        return cls._schema.store(state) | {"attributes": others}

    def _restore(self, data: Data) -> None:
        vars(self).update(data["attributes"], **self._schema.restore(data))

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        kind = self._kind if type(self).__module__.startswith("talweg.") else type(self)
        return restore, (kind, VERSION, self._store())

    def __setstate__(self, state: Data) -> None:
        """Open a pickle of release 0.1. Later ones have no state."""
        self._restore(legacy.convert(self._kind, state))

    def __copy__(self) -> Self:
        duplicate = object.__new__(type(self))
        vars(duplicate).update(vars(self))
        return duplicate

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        duplicate = memo[id(self)] = object.__new__(type(self))
        vars(duplicate).update(deepcopy(vars(self), memo))
        return duplicate
