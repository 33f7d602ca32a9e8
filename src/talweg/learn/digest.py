"""XXH3 hashes, which detect a change in data or in a trace without keeping a copy."""

from collections.abc import Iterable
from types import CodeType
from typing import Any

import numpy as np
from xxhash import xxh3_128

from talweg.trace.libraries import ATOMS, is_sparse
from talweg.trace.rules.table import Rule
from talweg.trace.tape import Tape

_BUFFER = 1 << 15  # Elements of a strided array that are gathered at a time, within the cache.


def digest(item: Any) -> str:
    """Return a digest of arrays, tape entries or a fingerprint, the same in every process."""
    hasher = xxh3_128()
    _update(hasher, item)
    return hasher.hexdigest()


def digest_of_constants(tape: Tape, varying: int) -> str:
    """Return a digest of the numbers and arrays that a trace read, apart from its batch."""
    return digest([np.array(tape.numbers, float), *tape.data[varying:]])


def digest_of_bytes(pieces: Iterable[Any]) -> str:
    """Return a digest of contiguous pieces, which does not depend on where they were cut."""
    hasher = xxh3_128()
    for piece in pieces:
        hasher.update(piece)
    return hasher.hexdigest()


def _update(hasher: Any, item: Any) -> None:
    if type(item) in ATOMS or isinstance(item, np.dtype):
        hasher.update(f"{item!r},".encode())
    elif isinstance(item, tuple | list):
        hasher.update(b"%d:" % len(item))
        for part in item:
            _update(hasher, part)
    elif isinstance(item, np.ndarray):
        hasher.update(repr((item.dtype.str, item.shape, item.strides)).encode())
        flags: Any = ["external_loop", "buffered", "grow_inner", "zerosize_ok"]
        access: Any = ["readonly", "contig"]
        for piece in np.nditer(item, flags, access, buffersize=_BUFFER):
            hasher.update(piece)
    else:
        _update(hasher, _parts(item))


def _parts(item: Any) -> Any:
    """Return what identifies an object, without its address. A function counts by its name."""
    if is_sparse(item):
        return item.shape, item.data, item.indices, item.indptr
    if isinstance(item, Rule):
        return item.function
    if isinstance(item, CodeType):
        return item.co_code, item.co_consts, item.co_names
    if isinstance(item, frozenset):
        return sorted(map(digest, item))
    if isinstance(item, slice):
        return item.start, item.stop, item.step
    if hasattr(item, "__name__"):
        return item.__name__
    return type(item).__name__, [getattr(item, name) for name in getattr(item, "__slots__", ())]
