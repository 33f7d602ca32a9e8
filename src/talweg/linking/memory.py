"""The records and arrays that a linked module works on, and the addresses between them."""

from collections.abc import Iterable
from ctypes import Structure
from typing import Any

import numpy as np

from talweg.linking.functions import Emitter
from talweg.native.kernel import Integers
from talweg.native.lanes import Lanes


class Block:
    """Some words, of which those in `links` hold the addresses of other blocks.

    A shared block is only read, and its content is data: the code depends on its size alone. Each
    thread has a copy of a private one on its stack, which the code itself fills in.
    """

    def __init__(self, content: Any, is_private: bool = False) -> None:
        raw = bytes(content)
        self.words: Integers = np.frombuffer(raw + bytes(-len(raw) % 8), np.int64)
        self.size, self.is_private = len(self.words), is_private
        self.links: dict[int, Block] = {}

    @staticmethod
    def scratch(size: int) -> "Block":
        """Return a private block of so many words, without a content."""
        block = Block(b"", is_private=True)
        block.size = size
        return block

    @staticmethod
    def of_words(words: Iterable["int | Block"], is_private: bool = False) -> "Block":
        items = list(words)
        links = {i: item for i, item in enumerate(items) if isinstance(item, Block)}
        numbers = [0 if i in links else item for i, item in enumerate(items)]
        block = Block(np.array(numbers, np.int64), is_private)
        block.links = links
        return block

    @staticmethod
    def of_record(record: Structure, **links: "Block") -> "Block":
        """Return a private copy of `record`, whose named fields point at these blocks."""
        block = Block(record, is_private=True)
        block.links = {getattr(type(record), name).offset // 8: to for name, to in links.items()}
        return block


class Image:
    """The blocks that can be reached from some `roots`, with the shared ones laid end to end.

    If it `has_one_thread`, the private blocks lie among those, and no code need set them up.
    """

    def __init__(self, *roots: Block, has_one_thread: bool = False) -> None:
        blocks, waiting = dict[Block, None](), list(roots)
        while waiting:
            if (block := waiting.pop()) not in blocks:
                blocks[block] = None
                waiting += block.links.values()
        self._private = [block for block in blocks if block.is_private and not has_one_thread]
        self._starts: dict[Block, int] = {}
        self.size = 0
        """The bytes of the shared blocks."""
        for block in blocks:
            if has_one_thread or not block.is_private:
                self._starts[block], self.size = self.size, self.size + 8 * max(block.size, 1)

    def address(self, block: Block, base: int) -> int:
        """Return the address of a shared block, if they lie at `base`."""
        return base + self._starts[block]

    def content(self, base: int) -> Integers:
        """Return the shared blocks as they must be if they lie at the address `base`."""
        words = np.zeros(self.size // 8, np.int64)
        for block, start in self._starts.items():
            words[start // 8 :][: len(block.words)] = block.words
            for i, linked in block.links.items():
                words[start // 8 + i] = base + self._starts[linked]
        return words

    def emit(self, emitter: Emitter, base: Lanes) -> dict[Block, Lanes]:
        """Emit the code that sets up the private blocks, and return the address of every block."""
        addresses = {block: base + start for block, start in self._starts.items()}
        addresses |= {block: emitter.scratch(block.size) for block in self._private}
        for block in self._private:
            for i, number in enumerate(block.words.tolist()):
                value = addresses[block.links[i]] if i in block.links else emitter.word(number)
                (addresses[block] + 8 * i).store(value)
        return addresses
