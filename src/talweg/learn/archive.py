"""Talweg's own files: NumPy's .npz, with a header in JSON and nothing pickled."""

import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from talweg.files import FilePath, replacing

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, MemoryError)


def write_archive(
    path: FilePath, kind: str, version: int, header: Mapping[str, Any], arrays: Mapping[str, Any]
) -> None:
    """Write a file of this `kind`, whole or not at all."""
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
    """Blame the file for whatever goes wrong in taking it apart."""
    try:
        yield
    except (*_DAMAGE, OSError, LookupError, TypeError, ValueError):
        raise ValueError(f"{path} is not a Talweg {kind}, or is truncated or damaged.") from None
