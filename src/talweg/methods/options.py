"""Declaration and validation of the options of methods."""

import math
from collections.abc import Callable
from dataclasses import field, fields
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from talweg.errors import unknown_name


class Allowed(NamedTuple):
    """A set of values: its description, and a function that converts a member or raises."""

    words: str
    read: Callable[[Any], Any]

    def check(self, name: str, value: Any) -> Any:
        """Return `value` as a plain Python value, or raise an error that names the option."""
        try:
            return self.read(value)
        except LookupError as error:
            raise unknown_name(name, value, error.args) from None
        except (TypeError, ValueError, OverflowError):
            raise ValueError(
                f"The option {name} must be {self.words}, not {value!r:.80}."
            ) from None


def numbers(words: str, holds: Callable[[float], bool]) -> Allowed:
    """Return the real numbers for which a condition `holds`."""

    def read(value: Any) -> float:
        if isinstance(value, np.ndarray):
            value = value.item()
        if isinstance(value, bool) or not isinstance(value, Real) or not holds(float(value)):
            raise ValueError
        return float(value)

    return Allowed(words, read)


def whole(least: int, most: float = math.inf) -> Allowed:
    """Return the whole numbers from `least` on, which may be written like 1e5."""

    def read(value: Any) -> int:
        if isinstance(value, bool) or value != int(value) or not least <= value <= min(most, 2**53):
            raise ValueError
        return int(value)

    extent = "or more" if most == math.inf else f"to {most:,}"
    return Allowed(f"a whole number, {least} {extent}", read)


def one_of(*names: str) -> Allowed:
    """Return these names, in any letter case."""
    spelling = {name.lower(): name for name in names}

    def read(value: Any) -> str:
        if str(value).lower() not in spelling:
            raise LookupError(*names)
        return spelling[value.lower()]

    return Allowed(f"one of {', '.join(names)}", read)


def pair_of(allowed: Allowed) -> Allowed:
    def read(value: Any) -> tuple[Any, Any]:
        first, second = value
        return allowed.read(first), allowed.read(second)

    return Allowed(f"a pair, each {allowed.words}", read)


def _read_flag(value: Any) -> bool:
    if not isinstance(value, Integral | np.bool_):
        raise ValueError
    return bool(value)


def _read_seed(value: Any) -> int:
    """Return a whole number as it is, and otherwise draw one that a float can hold."""
    if isinstance(value, Real | str):
        return whole(0).read(value)
    return int(np.random.default_rng(value).integers(2**52))


RANDOM_SEED = Allowed("a whole number, 0 or more, a Generator or None", _read_seed)
FLAG = Allowed("True or False", _read_flag)
POSITIVE = numbers("a finite number above 0", lambda value: 0 < value < math.inf)
NOT_NEGATIVE = numbers("a finite number, 0 or more", lambda value: 0 <= value < math.inf)
BELOW_ONE = numbers("at least 0 and below 1", lambda value: 0 <= value < 1)
FRACTION = numbers("above 0 and below 1", lambda value: 0 < value < 1)


def option(default: Any, allowed: Allowed) -> Any:
    """Declare a field of a dataclass as an option. It may be None if that is its default."""
    return field(default=default, metadata={"allowed": allowed})


def check_options(owner: Any) -> None:
    """Validate and convert every `option` of a frozen dataclass."""
    for declared in fields(owner):
        value = getattr(owner, declared.name)
        if value is not declared.default and "allowed" in declared.metadata:
            value = declared.metadata["allowed"].check(declared.name, value)
            object.__setattr__(owner, declared.name, value)
