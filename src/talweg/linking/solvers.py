"""A method's kernel and its `CompiledSolver`, for a linked module."""

from ctypes import sizeof

import numpy as np
from numba import types

from talweg.graph.node import Unsupported
from talweg.linking.functions import Function, kernel
from talweg.linking.memory import Block
from talweg.methods.first_order.user_rule import UpdateRule
from talweg.methods.method import Method
from talweg.methods.run import Run, Tolerances
from talweg.methods.runner import CompiledSolver
from talweg.methods.search import Progress

INTEGER, FLOATS = types.int64, types.float64[::1]
"""The usual types of a kernel's arguments."""


def linked_solver(
    method: Method, n: int, tolerances: Tolerances, entry: Function
) -> tuple[Function, Block]:
    """Return the kernel of a method that evaluates by `entry`, and the record of its runs.

    The options and the tolerances are data, so other values need no other code.
    """
    if isinstance(method, UpdateRule):
        raise Unsupported("an UpdateRule runs in Python")
    function = kernel(type(method), (INTEGER, INTEGER, FLOATS, INTEGER, FLOATS), [entry])
    run = Run(method, np.zeros(n), tolerances)
    return function, Block.of_record(
        CompiledSolver(function.address, option_count=len(method.packed), length=len(run.memory)),
        options=Block(method.packed),
        memory=Block.scratch(len(run.memory)),
        progress=Block.scratch(sizeof(Progress) // 8),
        blank=Block(run.progress),
    )
