"""The module that solves one problem of a batch in each call of its root.

It links the batch's own loop, and the kernels with which `batch.linker` begins: the first attempt's
method, the quick optimality test and a fit's covariance. A problem that needs more, such as a
restart, an untraced branch or Python, is left without a verdict.
"""

import math
from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import from_dtype, types

from talweg.batch import loop, policy
from talweg.batch.outcomes import Outcomes, Pending
from talweg.batch.problems import NativeStrategy
from talweg.linking.functions import Array, Emitter, Function, kernel, routine
from talweg.linking.memory import Block, Image
from talweg.linking.objectives import LinkedPaths
from talweg.linking.solvers import FLOATS, INTEGER, linked_solver
from talweg.methods.least_squares.gauss_newton import GaussNewton
from talweg.native.lanes import BYTE, DOUBLE, SINGLE, WORD, Lanes, counted_loop
from talweg.problem.objective import Request
from talweg.problem.traced.path import Path
from talweg.solve import moves
from talweg.solve.solving import at_most
from talweg.verdict import quadratic, squares
from talweg.verdict.local_model import work_length

_OF_RUN = INTEGER, INTEGER, FLOATS, INTEGER  # The objective, the progress, the memory and n.


class Argument(IntEnum):
    """The words that a launch is given.

    They are followed by the address of each column of the outcomes, and then by the address and
    the stride of each input.
    """

    SHARED = 0  # the address of the image
    MAXITER = 1
    MAXFEV = 2  # A problem that would take more is left.
    COLUMNS = 3


class Input(NamedTuple):
    """An item has `size` elements, which are `stored` as one type and `read` as another."""

    size: int
    stored: np.dtype
    read: np.dtype


class BatchModule:
    """The `root` and the `image` for a strategy, and for problems with these `inputs`.

    Those are the inputs of a `ProblemSet`. `columns` are outcomes, of which only the form matters.
    """

    def __init__(
        self,
        strategy: NativeStrategy,
        paths: Sequence[Path],
        inputs: Sequence[Input | None],
        columns: Outcomes,
    ) -> None:
        self._n = n = columns.x.shape[1]
        method, steps = strategy.attempts[0]
        linked = LinkedPaths(paths, _requests(strategy, paths[0]))
        entry, frames_of = dispatched(linked)
        objective = linked.objective(entry, frames_of)
        search, solver = linked_solver(method, n, at_most(strategy.tolerances, steps), entry)
        assess, self._workspace = self._assessment(strategy, entry, objective, solver)
        job = loop.Slice(assess=assess.address, abort_code=Pending.WAITING)
        self._job = Block.of_record(
            job, method=solver, workspace=self._workspace, objective=objective
        )
        frames = [frame for own in linked.frames.values() for frame in own]
        self._frames = Block.of_words(frames, is_private=True)
        self.image, self.cost = Image(self._job, self._frames), linked.cost
        self.root = self._root([search, assess], strategy.extra_length, inputs, columns)

    def _assessment(
        self, strategy: NativeStrategy, entry: Function, objective: Block, solver: Block
    ) -> tuple[Function, Block]:
        record = policy.Workspace(may_move=strategy.may_move, attempt_count=len(strategy.attempts))
        links = {"objective": objective, "attempts": solver}
        if type(strategy.attempts[0].method) is GaussNewton:
            calls = [kernel(squares.run, _OF_RUN)]
            record.squares = calls[0].address
        else:
            test = kernel(quadratic.run, (INTEGER, *[FLOATS] * 4), [entry])
            arguments = *[INTEGER] * 2, *[FLOATS] * 3, *[INTEGER] * 4
            # It is the longest of the kernels, and is called from several places.
            calls = [kernel(moves.check_and_polish, arguments, [test, entry], is_apart=True)]
            record.check_and_polish, record.quadratic = calls[0].address, test.address
            record.first_squares, record.work_length = 1, work_length(self._n, self._n)
            links["work"] = Block.scratch(record.work_length)
        if strategy.covariance is not None:
            calls.append(kernel(strategy.covariance, (*_OF_RUN, FLOATS)))
            record.covariance = calls[-1].address
        assess = kernel(strategy.assess, (INTEGER, FLOATS, INTEGER, FLOATS), calls)
        return assess, Block.of_record(record, **links)

    def _root(
        self, calls: list[Function], spare: int, inputs: Sequence[Input | None], columns: Outcomes
    ) -> Function:
        """Return the function that has `loop.run` solve problem i, as a slice of its own."""
        emitter = Emitter(2)
        i, arguments = emitter.arguments

        def argument(place: int) -> Lanes:
            return (arguments + 8 * int(place)).load(WORD)

        addresses = self.image.emit(emitter, argument(Argument.SHARED))
        job = addresses[self._job]
        (addresses[self._workspace] + policy.Workspace.maxiter.offset).store(
            argument(Argument.MAXITER)
        )
        for field in (loop.Slice.maxfev, loop.Slice.poll_interval):
            (job + field.offset).store(argument(Argument.MAXFEV))

        which, pointers = emitter.scratch(1), emitter.scratch(2 * len(inputs))
        which.store(emitter.word(0))
        for k, own in enumerate(inputs):
            place = Argument.COLUMNS + len(columns) + 2 * k
            item = argument(place) + i * argument(place + 1)
            (pointers + 16 * k).store(_converted(emitter, item, own) if own else emitter.word(0))
            (pointers + 16 * k + 8).store(emitter.word(0))

        rows = []
        column: Any
        for k, column in enumerate(columns):
            item, size = column.shape[1:], column.itemsize
            address = argument(Argument.COLUMNS + k) + i * (size * math.prod(item))
            rows.append(Array(address, (1, *item), size))
        # If the kernel fails, this code stays.
        rows[columns._fields.index("codes")].address.store(i.like(Pending.WAITING.value, BYTE))

        integers = types.int64[::1]
        kinds = INTEGER, integers, types.int64[:, ::1], integers, FLOATS, FLOATS
        of_rows = (types.Array(from_dtype(column.dtype), column.ndim, "C") for column in columns)
        emitter.call_kernel(
            kernel(loop.run, (*kinds, *of_rows), calls),
            job,
            Array(which, (1,)),
            Array(pointers, (len(inputs), 2)),
            Array(addresses[self._frames], (self._frames.size,)),
            *(Array(emitter.scratch(size), (size,)) for size in (self._n, spare)),
            *rows,
        )
        return emitter.finish(emitter.word(0))


def _requests(strategy: NativeStrategy, path: Path) -> set[int]:
    """Return the requests to link, given a path on which some problems have been solved."""
    if strategy.first_request == Request.SQUARES:
        return {Request.SQUARES.value, Request.SQUARES_IN_BASIS.value}
    of_some_methods = {Request.VALUE.value, Request.HESSIAN_TIMES.value}
    return {strategy.first_request} | (of_some_methods & path.bindings.keys())


def dispatched(linked: LinkedPaths) -> tuple[Function, dict[int, Block]]:
    """Return the entry of an objective that tries each of the paths, and each request's frame."""
    entry, frames = linked.entry, {}
    for request, own in linked.frames.items():
        if len(own) == 1:
            frames[request] = own[0]
        else:
            frames[request] = Block.of_words([linked.entry.address, len(own), 0, *own], True)
            entry = routine(loop.dispatch_path, 4, [linked.entry])
    return entry, frames


def _converted(emitter: Emitter, item: Lanes, given: Input) -> Lanes:
    """Return the address of an item in the type that is read, which may be that of a copy."""
    if given.stored == given.read:
        return item
    kind, size, copy = given.stored.kind, given.stored.itemsize, emitter.scratch(given.size)
    element: Any = SINGLE if kind == "f" else ir.IntType(8 * size)
    if given.read.kind == "f":
        conversion = {"f": "fpext", "i": "sitofp"}.get(kind, "uitofp"), DOUBLE
    else:
        conversion = "sext" if kind == "i" else "zext", WORD
    with counted_loop(emitter.word(given.size)) as j:
        (copy + 8 * j).store((item + size * j).load(element).convert(*conversion))
    return copy
