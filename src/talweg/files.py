"""Atomic file writes: to a locked temporary file, the draft, which is then renamed."""

import os
import re
import shutil
import socket
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias

FilePath: TypeAlias = str | os.PathLike[str]
"""The path of a file."""

if sys.platform != "win32":
    import fcntl

PICTURES = (".png", ".svg", ".pdf")

_DRAFT = re.compile(r"\.talweg-draft-(?P<host>[0-9a-f]{8})-[0-9a-f]{16}\.tmp")
# Not `platform.node`, which on Windows first asks WMI or a shell for the system's version.
_HOST = f"{zlib.crc32(os.fsencode(socket.gethostname())):08x}"
_IDLE_ELSEWHERE = 24 * 3600
"""Seconds that another machine's draft must lie unwritten, since not all mounts share locks."""
_IDLE_ON_WINDOWS = 60
"""The same on Windows, where a draft is unprotected between being closed and being renamed."""
_PATIENCE, _PAUSE = 1.0, 0.01
"""Seconds to wait for a file on Windows, as long as pip does, and between attempts."""


def check_destination(path: FilePath) -> Path:
    """Return the file that writing to `path` would replace. Call it before any long work."""
    target = Path(os.path.realpath(Path(path).expanduser()))
    if target.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {target.parent}.")
    if not os.access(target if target.exists() else target.parent, os.W_OK):
        raise PermissionError(f"Cannot write {path}: permission is denied.")
    if sys.platform == "win32" and target.is_file():  # A spreadsheet lets no one else write.
        _once_free(path, lambda: target.open("r+b").close())
    return target


@contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """Open a binary file that takes the place of `path` only if the block ends without error."""
    target = check_destination(path)
    if target.exists() and not target.is_file():  # A device or a pipe must stay what it is.
        with target.open("wb") as file:
            yield file
        return
    _remove_abandoned_drafts(target.parent)
    with _new_draft(target.parent) as (draft, file):
        if target.exists():
            shutil.copymode(target, draft)
        yield file
        file.flush()
        os.fsync(file.fileno())
        if sys.platform == "win32":  # It renames no open file.
            file.close()
            _once_free(path, lambda: draft.replace(target))
        else:
            draft.replace(target)


def write_text(path: FilePath, text: str) -> None:
    """Replace the file at `path` with `text`, in UTF-8."""
    with replacing(path) as file:
        file.write(text.encode())


def _once_free(path: FilePath, action: Callable[[], object]) -> None:
    """Do what Windows refuses while a file is open, as it briefly is for a virus scanner."""
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            action()
            return
        except PermissionError as error:
            if time.monotonic() >= deadline:
                raise PermissionError(
                    f"Cannot write {path}: another program has it open, or permission is denied."
                ) from error
            time.sleep(_PAUSE)


@contextmanager
def _new_draft(folder: Path) -> Iterator[tuple[Path, BinaryIO]]:
    """Open a new file under a lock, which the system releases however this process ends."""
    while True:
        draft = folder / f".talweg-draft-{_HOST}-{os.urandom(8).hex()}.tmp"
        try:
            with draft.open("xb") as file:
                if sys.platform != "win32":
                    with suppress(OSError):  # Where there are no locks, no draft is removed.
                        fcntl.flock(file, fcntl.LOCK_EX)
                if draft.exists():  # Until it was locked, it looked abandoned.
                    yield draft, file
                    return
        finally:
            draft.unlink(missing_ok=True)


def _remove_abandoned_drafts(folder: Path) -> None:
    """Remove the drafts of writers that were killed. One that may have a writer stays."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if (name := _DRAFT.fullmatch(entry.name)) and entry.is_file(follow_symlinks=False):
                with suppress(OSError):
                    idle = time.time() - entry.stat().st_mtime
                    if name["host"] == _HOST or idle > _IDLE_ELSEWHERE:
                        _remove_unless_held(entry.path, idle)


def _remove_unless_held(draft: str, idle: float) -> None:
    """Remove a draft, or raise OSError if its writer holds it."""
    if sys.platform != "win32":
        with open(draft, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            os.unlink(draft)
    elif idle > _IDLE_ON_WINDOWS:
        os.unlink(draft)  # Windows removes no open file.
