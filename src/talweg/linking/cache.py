"""The disk cache of portable kernels and linked modules. Any fault in it only costs a recompile."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

import llvmlite
import numba
import platformdirs

from talweg.files import replacing
from talweg.native import precompiled

MAX_BYTES = 1 << 28
"""Room for several hundred modules. Beyond it, the least recently used are removed."""

_FORMAT = 1
_SUFFIX = ".linked"
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def digest(*parts: object) -> str:
    """Return a key for what is made from these parts, by this version of the compilers."""
    origin = _FORMAT, numba.__version__, llvmlite.__version__
    return hashlib.sha256(repr((origin, parts)).encode()).hexdigest()[:32]


def read(key: str) -> bytes | None:
    """Return what was written under `key`, here or for the wheel, unless it is damaged."""
    with suppress(OSError):
        stored = (path := _folder() / f"{key}{_SUFFIX}").read_bytes()
        checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if checksum == _checksum(key, content):
            with suppress(OSError):
                path.touch()
            return content
    return precompiled.read(precompiled.LINKED, key)


def stored_keys() -> list[str]:
    return [path.stem for path in _folder().glob(f"*{_SUFFIX}")]


def write(key: str, content: bytes) -> None:
    with suppress(OSError):
        (folder := _folder()).mkdir(parents=True, exist_ok=True)
        with replacing(folder / f"{key}{_SUFFIX}") as file:
            file.write(_checksum(key, content) + content)
        files, total = [(path.stat(), path) for path in folder.glob(f"*{_SUFFIX}")], 0
        for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
            if (total := total + status.st_size) > MAX_BYTES:
                path.unlink()


def _folder() -> Path:
    return Path(os.environ.get("TALWEG_CACHE_DIR") or platformdirs.user_cache_dir("talweg", False))


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()
