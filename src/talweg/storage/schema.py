"""Schemas that map attributes to stored keys. The keys are fixed; attributes may be renamed."""

import pickle
from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

Data = dict[str, Any]


class Codec(NamedTuple):
    """Turns a value into plain data, and back. Neither function is given None."""

    store: Callable[[Any], Any]
    restore: Callable[[Any], Any]


class Schema:
    """The stored fields of a class.

    `fields` has a word for each: its key, or `key=attribute` where the two differ. A field whose
    value is not plain data has a codec, by its key.
    """

    def __init__(self, fields: str, **codecs: Codec) -> None:
        words = (word.split("=") for word in fields.split())
        self._fields, self._codecs = fields, codecs
        self.attributes = {word[-1]: word[0] for word in words}
        """The key of each attribute."""

    def extended(self, fields: str, **codecs: Codec) -> "Schema":
        return Schema(f"{self._fields} {fields}", **self._codecs | codecs)

    def store(self, state: Mapping[str, Any]) -> Data:
        """Return the data for those of the attributes that are in `state`."""
        data = {key: state[name] for name, key in self.attributes.items() if name in state}
        for key, codec in self._codecs.items():
            if data.get(key) is not None:
                data[key] = codec.store(data[key])
        return data

    def restore(self, data: Data) -> dict[str, Any]:
        """Return the attributes for those of the keys that are in `data`."""
        values = dict(data)
        for key, codec in self._codecs.items():
            if data.get(key) is not None:
                values[key] = codec.restore(data[key])
        return {name: values[key] for name, key in self.attributes.items() if key in values}


def record(make: Callable[..., Any], fields: str, **codecs: Codec) -> Codec:
    """Return the codec of a dataclass or named tuple, which `make` builds from keywords."""
    schema = Schema(fields, **codecs)
    return Codec(
        lambda item: schema.store({name: getattr(item, name) for name in schema.attributes}),
        lambda data: make(**schema.restore(data)),
    )


def can_pickle(item: Any) -> bool:
    try:
        pickle.dumps(item)
    except (pickle.PicklingError, AttributeError, TypeError):
        return False
    return True


def each(codec: Codec) -> Codec:
    """Return the codec of a sequence."""
    return Codec(
        lambda items: tuple(map(codec.store, items)), lambda data: tuple(map(codec.restore, data))
    )


@cache
def public_class(name: str) -> type:
    """Return what users know as `talweg.<name>`."""
    module, _, attribute = f"talweg.{name}".rpartition(".")
    return getattr(import_module(module), attribute)
