"""The `method`, `tol` and `options` of a call, checked and sorted out."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from talweg.errors import unknown_name
from talweg.methods.method import Method
from talweg.methods.registry import METHODS
from talweg.methods.run import Tolerances


@dataclass(frozen=True)
class Settings:
    """How to solve. Without a `method`, Talweg chooses."""

    method: Method | None = None
    tolerances: Tolerances = field(default_factory=Tolerances)
    maxfev: float = math.inf
    maxtime: float = math.inf
    record: bool = False
    progress: bool = True
    trace: bool | None = None


_DEFAULT = Settings()


def read_settings(
    method: str | Method | None, tol: float | None, options: Mapping[str, Any] | None
) -> Settings:
    if method is None and tol is None and not options:
        return _DEFAULT
    if isinstance(method, str):
        if method.lower() not in METHODS:
            raise unknown_name("method", method, METHODS)
        method = METHODS[method.lower()]()
    given: dict[str, Any] = ({} if tol is None else {"gtol": tol}) | dict(options or {})

    def taken_by(owner: Any) -> dict[str, Any]:
        return {f.name: given.pop(f.name) for f in fields(owner) if f.name in given}

    if method is not None:
        method = replace(method, **taken_by(method))
    return Settings(method, Tolerances(**taken_by(Tolerances)), **given)
