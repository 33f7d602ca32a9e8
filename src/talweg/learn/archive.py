"""The file format of checkpoints and models: NumPy's .npz with a JSON header, and no pickle."""

import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from talweg.files import FilePath, replacing

_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, MemoryError)


def write_archive(
    path: FilePath, kind: str, version: int, header: Mapping[str, Any], arrays: Mapping[str, Any]
) -> None:
    """Write a file of this `kind` atomically."""
    text = json.dumps({"format": f"talweg {kind}", "version": version, **header})
    with replacing(path) as file:
        np.savez(file, allow_pickle=False, header=np.frombuffer(text.encode(), np.uint8), **arrays)


def read_archive(path: FilePath, kind: str, version: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the header and the arrays of a file of this `kind`, up to `version`, or refuse it."""
    with (
        Path(path).expanduser().open("rb") as file,
        refusing_damage(path, kind),
        np.lib.npyio.NpzFile(file, allow_pickle=False) as archive,
    ):
        header = json.loads(bytes(archive["header"]))
        found = header["format"], header["version"]
        is_ours = found[0] == f"talweg {kind}" and found[1] in range(1, version + 1)
        arrays = {name: archive[name] for name in archive.files if is_ours and name != "header"}
    if found[0] != f"talweg {kind}":
        raise ValueError(f"{path} is not a Talweg {kind}, but a file of the kind {found[0]!r:.40}.")
    if not is_ours:
        raise ValueError(
            f"{path} is a {kind} of version {found[1]!r:.20}, "
            f"and this Talweg reads none above {version}."
        )
    return header, arrays


@contextmanager
def refusing_damage(path: FilePath, kind: str) -> Iterator[None]:
    """Report any error in parsing the file as a `ValueError` that calls it damaged."""
    try:
        yield
    except (*_ERRORS, OSError, LookupError, TypeError, ValueError):
        raise ValueError(f"{path} is not a Talweg {kind}, or is truncated or damaged.") from None
