"""All that machine code relies on in Numba, NumPy and CPython beyond their Python interfaces.

Each module checks its assumptions when it is first used. If one fails, it falls back on a slower
way that is public, or else raises an `InternalsError`.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


class InternalsError(ImportError):
    """A library's internals differ from those of the versions that Talweg knows."""


def mismatch(library: str, cause: object) -> str:
    """Return a clause that names "Numba", "NumPy" or "Python", its version and the `cause`."""
    is_python = library == "Python"
    version = sys.version.split()[0] if is_python else sys.modules[library.lower()].__version__
    return f"{library} {version} differs inside from what Talweg expects ({cause})"


@contextmanager
def relying_on(library: str) -> Iterator[None]:
    """Turn a missing module or attribute into an `InternalsError`."""
    try:
        yield
    except InternalsError:
        raise
    except (ImportError, AttributeError) as error:
        raise InternalsError(f"{mismatch(library, error)}.") from error


def require(owner: object, *names: str) -> None:
    """Raise AttributeError unless `owner` has all `names`. A stale override would raise nothing."""
    for name in names:
        getattr(owner, name)
