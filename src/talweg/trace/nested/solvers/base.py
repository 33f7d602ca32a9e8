"""What the substitutes for solvers share: results, and the call of the real solver as a check."""

import inspect
from collections.abc import Callable
from functools import wraps
from itertools import count
from typing import Any

from talweg.trace.libraries import name_of
from talweg.trace.record import tracers
from talweg.trace.strategy import Solvers
from talweg.trace.tape import TAPE, refuse

SUBSTITUTES: dict[tuple[str, str], Callable[..., Any]] = {}
"""By the package and the name of a solver, a function of that solver and its arguments."""
_MAX_CALLS = 100_000
"""Of a callback in a check. LSODA may go on for ever where a solution runs away or chatters."""


class Fields(tracers.Proxy):
    """A solver's result. It lacks the fields that describe SciPy's own steps, such as `nfev`."""

    def __init__(self, solver: str, **fields: Any) -> None:
        self.__real__ = f"the result of {solver}"
        vars(self).update(fields)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        refuse(f"reads `{name}` of {self.__real__}")

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)


def substitutes(package: str, *names: str, real: Callable[..., Any] | None = None) -> Any:
    """Register the decorated function, which takes the arguments of the solver by their names.

    `real(solver, arguments, is_tight)` calls the solver itself, for a check.
    """

    def register(substitute: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(substitute)
        def call(solver: Any, /, *args: Any, **keywords: Any) -> Any:
            tape, signature = TAPE.get(), _signature(solver)
            given = tracers.run(signature.bind, *args, **keywords).arguments
            if "options" in given and signature.parameters["options"].kind.name == "VAR_KEYWORD":
                given |= given.pop("options")
            if (solvers := tape.strategy.solvers) is not Solvers.TRACED:
                run = real or (lambda solver, given, _: solver(**given))
                return _inside(tracers.run(run, solver, _outside(given), solvers is Solvers.TIGHT))
            tape.sandbox.note_solver()
            return substitute(name_of(solver), **given)

        SUBSTITUTES.update({(package, name): call for name in names})
        return substitute

    return register


_signatures: dict[Any, inspect.Signature] = {}


def _signature(solver: Any) -> inspect.Signature:
    return _signatures.get(solver) or _signatures.setdefault(solver, inspect.signature(solver))


def as_tuple(args: Any) -> tuple[Any, ...]:
    return args if isinstance(args, tuple) else (args,)


def note_tolerance(*tolerances: Any) -> None:
    """Note how far the user's own solver may be from the exact result, relatively."""
    tape = TAPE.get()
    tape.tolerance = max(tape.tolerance, *(t or 0.0 for t in tracers.unwrap(tolerances, [])))


def _outside(item: Any) -> Any:
    """Return an argument as the real solver takes it. Callbacks stay in the sandbox."""
    if isinstance(item, dict):
        return {name: part if name == "args" else _outside(part) for name, part in item.items()}
    if isinstance(item, list | tuple):
        return [_outside(part) for part in item]
    if not callable(item) or isinstance(item, tracers.Tracer):
        return tracers.unwrap(item, [])

    calls = count()

    def callback(*args: Any) -> Any:
        if next(calls) > _MAX_CALLS:
            refuse("gives a solver more work than a check can wait for")
        return tracers.unwrap(item(*map(_inside, args)), [])

    flags = (name for name in ("terminal", "direction") if hasattr(item, name))
    vars(callback).update({name: getattr(item, name) for name in flags})
    return callback


def _inside(item: Any) -> Any:
    kind = type(item)
    if kind in (tuple, list):
        return kind(map(_inside, item))
    if kind.__name__ == "ndarray":
        return tracers.Array(TAPE.get(), item.copy())
    if not kind.__module__.startswith("scipy."):
        return item
    if isinstance(item, dict):
        return Fields(kind.__name__, **{name: _inside(part) for name, part in item.items()})
    return lambda *args: _inside(item(*tracers.unwrap(args, [])))
