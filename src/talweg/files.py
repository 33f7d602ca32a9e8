"""Files that appear whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

FilePath = str | os.PathLike[str]

PICTURES = (".png", ".svg", ".pdf")


def check_destination(path: FilePath) -> Path:
    """Return the file that writing to `path` would replace. Call it before any long work."""
    target = Path(os.path.realpath(Path(path).expanduser()))
    if target.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {target.parent}.")
    if not os.access(target if target.exists() else target.parent, os.W_OK):
        raise PermissionError(f"Cannot write {path}: permission is denied.")
    return target


@contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """Open a binary file that takes the place of `path` only if the block ends without error."""
    target = check_destination(path)
    if target.exists() and not target.is_file():  # A device or a pipe must stay what it is.
        with target.open("wb") as file:
            yield file
        return
    draft = target.with_name(f".talweg-{os.urandom(8).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: FilePath, text: str) -> None:
    """Replace the file at `path` with `text`, in UTF-8."""
    with replacing(path) as file:
        file.write(text.encode())
