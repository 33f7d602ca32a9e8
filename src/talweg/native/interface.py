"""The calling convention of a program: where its inputs lie."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from talweg.graph.node import Node, Unsupported
from talweg.native.instructions import FLOAT
from talweg.native.statements import Buffer
from talweg.native.tables import Frame, Slot


class Interface(NamedTuple):
    """How many `numbers` a program reads, and the `dtypes` of its arrays of data.

    The inputs of a graph are named "x" and "v", which are of `dtype`, `("numbers", first)` and
    `("data", i)`. `("x", first)` is a later part of a longer x.
    The placeholders of a subgraph are given `places` instead.
    """

    numbers: int
    dtypes: Sequence[np.dtype]
    dtype: np.dtype = FLOAT
    places: Mapping[Node, Buffer] = MappingProxyType({})
    more_outputs: Sequence[tuple[Node, Buffer]] = ()

    def buffer_of(self, node: Node) -> Buffer:
        if node in self.places:
            return self.places[node]
        if node.detail in ("x", "v"):
            return Buffer(node.size, Frame[node.detail.upper()], 0, self.dtype)
        kind, i = node.detail
        if kind == "numbers":
            return Buffer(node.size, Frame.WORK, Slot.NUMBERS + i)
        if kind == "x":
            return Buffer(node.size, Frame.X, i, self.dtype)
        if kind != "data":
            raise Unsupported("a value from within a loop or a callback is used outside it")
        return Buffer(node.size, Frame.DATA + i, 0, self.dtypes[i])
