"""The errors that Talweg raises, beside the built-in ValueError and TypeError."""

from collections.abc import Iterable
from difflib import get_close_matches


class DomainError(ValueError):
    """The objective is not a finite number at the starting point.

    Where the function can be traced, the message names the line and the operation at fault.

    Examples
    --------
    >>> import talweg as tw
    >>> try:
    ...     tw.minimize("log(x)", [-1.0])
    ... except tw.DomainError:
    ...     print("Start elsewhere.")
    Start elsewhere.
    """


class TraceError(ValueError):
    """Exact derivatives were demanded, by `trace=True`, of a function that cannot be traced.

    The message gives the reason. By default, such a function gets finite differences instead.
    """


class DeviceError(RuntimeError):
    """A batch cannot be solved on the `device` that was asked for.

    The message says why: the extra, the driver or a GPU is missing, there is too little memory,
    the GPU cannot run the function, or its results differ from the CPU's.
    """


def attach_result(interrupt: KeyboardInterrupt, result: object) -> None:
    """Attach the result so far to Ctrl-C. That of an outer call replaces that of an inner."""
    if not hasattr(interrupt, "result"):
        interrupt.add_note("The result so far is this exception's `result`.")
    interrupt.result = result  # type: ignore[attr-defined]


def unknown_name(kind: str, name: object, known: Iterable[str]) -> ValueError:
    """Return the error for a misspelt `name`, which offers the nearest of the `known` ones."""
    choices = sorted(known)
    nearest = get_close_matches(str(name).lower(), choices, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return ValueError(f"Unknown {kind} {name!r}.{hint} The choices are: {', '.join(choices)}.")
