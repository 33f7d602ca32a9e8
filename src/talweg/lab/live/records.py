"""The memory in which a page runs a method: its records, and where the page finds their fields.

From the bottom, it holds the modules' constants, these records with the function's data, and the
stack. The page adds each method's own memory and history, and swaps the `records` of their runs.
"""

from ctypes import Structure, c_double, c_int64
from typing import Any

import numpy as np

from talweg.batch.policy import Workspace
from talweg.lab.live.modules import EVALUATE, verdict_kernels
from talweg.lab.live.session import Session
from talweg.linking.memory import Block, Image
from talweg.linking.objectives import LinkedPaths
from talweg.linking.solvers import solver_record
from talweg.methods.history import RecorderState, most_rows
from talweg.methods.nonsmooth.shor import Shor
from talweg.methods.quasi_newton.bfgs import BFGS
from talweg.methods.run import Tolerances
from talweg.methods.runner import CompiledSolver
from talweg.methods.search import Progress
from talweg.problem.bounds import Box
from talweg.problem.objective import Objective, Request
from talweg.solve import sizes
from talweg.verdict.continuation import profile_length
from talweg.verdict.local_model import work_length

_KERNELS_STACK = 1 << 20  # As much as Windows gives a thread, in which the same kernels run.


class Records:
    """The records of a session on n variables."""

    def __init__(
        self, linked: LinkedPaths, frames: dict[int, Block], n: int, box: Box | None
    ) -> None:
        self._named: dict[str, tuple[Block, type[Structure]]] = {}
        self._value_frame = frames[Request.VALUE]
        objective = linked.objective(EVALUATE, frames)
        if box is not None:
            for field, bound in ((Objective.lower, box.lower), (Objective.upper, box.upper)):
                objective.links[field.offset // 8] = Block(np.array(bound))
        progress = self._add("progress", Progress())
        solver = self._add(
            "solver", CompiledSolver(), progress=progress, blank=self._add("blank", Progress())
        )
        logbook = self._add("logbook", RecorderState(n=n), objective=objective, progress=progress)
        self._session = self._add(
            "session",
            Session(assess=verdict_kernels().assess.address, n=n, capacity=most_rows(n)),
            objective=objective,
            solver=solver,
            logbook=logbook,
            workspace=self._workspace(objective, solver, n, linked.cost),
            start=(start := Block.scratch(n)),
        )
        self._named["blank"][0].links[Progress.logbook.offset // 8] = logbook
        self._of_one_run = [objective, start, *(block for block, _ in self._named.values())]
        self._image = Image(self._session, has_one_thread=True)

    def _add(self, name: str, record: Structure, **links: Block) -> Block:
        self._named[name] = (block := Block.of_record(record, **links)), type(record)
        return block

    def _workspace(self, objective: Block, solver: Block, n: int, cost: float) -> Block:
        """Return what `batch.linker` has made once it has linked everything."""
        kernels = verdict_kernels()
        tests = ("continue_solve", "check_and_polish", "quadratic", "scales", "profile")
        record = Workspace(
            **{name: getattr(kernels, name).address for name in tests},
            attempt_count=1,
            first_squares=1,
            work_length=work_length(n, n),
            profile_length=profile_length(n),
        )
        searches = {
            "lookahead": (kernels.bfgs, BFGS(), Tolerances().maxiter),
            "profile_solver": (kernels.bfgs, BFGS(), sizes.PROFILE_STEPS),
            "shor": (kernels.shor, Shor(), sizes.kink_steps(n, cost)),
        }
        return Block.of_record(
            record,
            **{
                name: solver_record(kernel, method, n, Tolerances(maxiter=steps))
                for name, (kernel, method, steps) in searches.items()
            },
            objective=objective,
            attempts=solver,
            work=Block.scratch(record.work_length),
            profile_memory=Block.scratch(record.profile_length),
            start_copy=Block.scratch(n),
        )

    def layout(self, constants: int, stack: int) -> dict[str, Any]:
        """Return the image and its addresses, if the program needs so many bytes for these two."""
        base = _aligned(constants)
        fields = {
            f"{name}.{field}": (
                self._image.address(block, base) + getattr(kind, field).offset,
                of is c_double,
            )
            for name, (block, kind) in self._named.items()
            for field, of, *_ in kind._fields_
            if of in (c_double, c_int64)
        }
        return {
            "image": self._image.content(base).tobytes(),
            "base": base,
            "stackTop": _aligned(base + self._image.size + stack + _KERNELS_STACK),
            "session": self._image.address(self._session, base),
            "valueFrame": self._image.address(self._value_frame, base),
            "fields": fields,
            "records": [(self._image.address(own, base), 8 * own.size) for own in self._of_one_run],
        }


def _aligned(address: int) -> int:
    return address + -address % 64
