"""A file or a stream, which can be read from its start again and again."""

import io
import sys
from pathlib import Path
from typing import BinaryIO


class Source:
    """A file stays on its disk. What comes through a pipe, as for `-`, is kept in memory."""

    def __init__(self, path: str) -> None:
        self.name = "The standard input" if path == "-" else path
        self._path, self._content = Path(path).expanduser(), None
        if path == "-":
            self._content = sys.stdin.buffer.read()
        elif not self._path.is_file():
            self._content = self._path.read_bytes()
        self.size = self._path.stat().st_size if self._content is None else len(self._content)

    def open(self) -> BinaryIO:
        return self._path.open("rb") if self._content is None else io.BytesIO(self._content)
