"""The disk cache of kernels, with checksums. Any fault in it only costs a recompile."""

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from talweg.native import precompiled
from talweg.native.internals import InternalsError, relying_on, require

with relying_on("Numba"):
    from numba.core.caching import FunctionCache, IndexDataCacheFile
    from numba.core.ccallback import CFunc

    require(FunctionCache, "load_overload", "save_overload", "_load_overload", "_save_overload")
    require(FunctionCache, "_index_key")
    require(IndexDataCacheFile, "load", "save", "_dump", "_open_for_write")
    require(IndexDataCacheFile, "_data_path", "_data_name")
    require(CFunc, "compile", "address")

_CHECKSUM_BYTES = hashlib.sha256().digest_size


@relying_on("Numba")
def keep_on_disk(compiled: Any, function: Callable[..., Any]) -> None:
    """Give Numba's `compiled` form of `function` a cache, and the code of a release wheel."""
    require(compiled, "_cache")
    with suppress(RuntimeError, OSError):  # There is no folder to write in.
        compiled._cache = _Cache(function)
    if precompiled.FOLDER.is_dir():
        with suppress(InternalsError):  # It only costs a compile.
            from talweg.native.internals.numba_precompiled import WheelCache

            compiled._cache = WheelCache(function, compiled._cache)


def cached_cfunc(function: Callable[..., Any], signature: Any, **options: Any) -> Any:
    """Like `numba.cfunc`, which compiles before it could be given our cache."""
    pipeline = [options.pop("pipeline_class")] if "pipeline_class" in options else []
    compiled = CFunc(function, (signature.args, signature.return_type), {}, options, *pipeline)
    keep_on_disk(compiled, function)
    compiled.compile()
    return compiled


class _Cache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, stamp)
        require(self._cache_file, "_index_name", "_source_stamp", "_version")

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Return the code, or None to have it compiled and saved again.

        Numba would first prepare itself to compile, which takes a quarter of a second. Kernels
        need nothing of that, as they do not use its runtime.
        """
        with suppress(Exception):  # Even a sound pickle raises anything if a library has changed.
            return self._load_overload(signature, context)

    def save_overload(self, signature: Any, code: Any) -> None:
        with suppress(OSError):
            self._save_overload(signature, code)

    def save_entry(self, signature: Any, context: Any, entry: tuple[Any, ...]) -> None:
        """Save code that is already in the form in which Numba pickles it."""
        with suppress(OSError):
            self._cache_file.save(self._index_key(signature, context.codegen()), entry)


class _CheckedFiles(IndexDataCacheFile):
    """A file for each key, which is named after it and holds a checksum and then a pickle.

    Numba's own files are numbered in an index. Two processes that add to it at once can take the
    same number, and so leave one key with the other's code.
    """

    def load(self, key: Any) -> Any:
        content = self._path(key).read_bytes()
        checksum, pickled = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        return pickle.loads(pickled) if checksum == self._checksum(key, pickled) else None

    def save(self, key: Any, data: Any) -> None:
        pickled = self._dump(data)
        with self._open_for_write(self._path(key)) as file:  # A draft, which is then renamed.
            file.write(self._checksum(key, pickled) + pickled)

    def _path(self, key: Any) -> Path:
        number = int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:4])
        return Path(self._data_path(self._data_name(number)))

    def _checksum(self, key: Any, pickled: bytes) -> bytes:
        """Return one that also fails for the code of another kernel, source, CPU or Numba."""
        origin = self._index_name, key, self._source_stamp, self._version
        return hashlib.sha256(repr(origin).encode() + pickled).digest()
