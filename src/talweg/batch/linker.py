"""The methods and kernels that one thread of a batch works with, linked as they are needed."""

from ctypes import addressof

import numpy as np

from talweg.batch import policy
from talweg.batch.problems import NativeStrategy
from talweg.methods.least_squares.gauss_newton import GaussNewton
from talweg.methods.method import Method
from talweg.methods.run import Tolerances
from talweg.methods.runner import Runner
from talweg.native.internals.numba_calls import address_of_kernel
from talweg.problem.objective import Objective
from talweg.solve import moves, sizes
from talweg.solve.assessment import address_of_quadratic
from talweg.solve.solving import at_most
from talweg.verdict import squares
from talweg.verdict.local_model import work_length

_FLOATS, _EXACTLY = np.empty(0), Tolerances()


class Linker:
    """Owns all that its `workspace` points at. Each level of linking compiles for seconds, once."""

    def __init__(self, strategy: NativeStrategy, objective: Objective, n: int) -> None:
        self._strategy, self._objective, self._x = strategy, objective, np.zeros(n)
        self._runners: list[Runner] = []
        self._work = np.empty(work_length(n, n))
        self.workspace = workspace = policy.Workspace(
            addressof(objective), strategy.may_move, strategy.tolerances.maxiter
        )
        workspace.work, workspace.work_length, workspace.kept = (
            self._work.ctypes.data,
            len(self._work),
            self._x.ctypes.data,
        )
        are_squares = [type(method) is GaussNewton for method, _ in strategy.attempts]
        workspace.attempt_count, workspace.first_squares = (
            len(are_squares),
            [*are_squares, True].index(True),
        )
        self._link_attempt(0)
        self.first = self._runners[0]
        if are_squares[0]:
            workspace.squares = address_of_kernel(squares.run, 0, 0, _FLOATS, 0)
        else:
            self._link_quick_test()
        if strategy.covariance is not None:
            workspace.covariance = address_of_kernel(strategy.covariance, 0, 0, _FLOATS, 0, _FLOATS)

    def link_more(self) -> None:
        """Link the thorough tests, or if those are there, the method for kinks."""
        from talweg.methods.nonsmooth.shor import Shor
        from talweg.verdict import profile, scales
        from talweg.verdict.valley import valley_length

        workspace, strategy, n = self.workspace, self._strategy, len(self._x)
        if workspace.pursue:
            workspace.shor = self._handle(Shor(), sizes.kink_steps(n, self._objective.cost))
            return
        for k in range(1, workspace.attempt_count):
            self._link_attempt(k)
        if workspace.first_squares < workspace.attempt_count:
            workspace.squares = address_of_kernel(squares.run, 0, 0, _FLOATS, 0)
        general, site = sizes.general_attempt(n, True), (0, *[_FLOATS] * 4)
        workspace.resume, workspace.ahead = (
            self._handle(*general, strategy.tolerances),
            self._handle(*general),
        )
        workspace.smooth = self._handle(
            sizes.profile_method(n, strategy.is_squares), sizes.PROFILE_STEPS
        )
        if strategy.covariance is not None:
            workspace.standing = self._handle(sizes.STANDING, sizes.UNLIMITED)
        self._link_quick_test()
        self._valley = np.empty(valley_length(n))
        workspace.valley, workspace.valley_length = self._valley.ctypes.data, len(self._valley)
        workspace.scales = address_of_kernel(scales.run, *site, 0)
        workspace.profile = address_of_kernel(profile.run, *site, _FLOATS, 0)
        workspace.pursue = address_of_kernel(policy.pursue, 0, _FLOATS, 0)

    def _link_attempt(self, k: int) -> None:
        self.workspace.attempts[k] = self._handle(
            *self._strategy.attempts[k], self._strategy.tolerances
        )

    def _link_quick_test(self) -> None:
        self.workspace.quadratic = address_of_quadratic()
        self.workspace.settle = address_of_kernel(
            moves.settle, 0, 0, _FLOATS, _FLOATS, _FLOATS, 0, 0, 0, 0
        )

    def _handle(self, method: Method, steps: int, tolerances: Tolerances = _EXACTLY) -> int:
        self._runners.append(Runner(method, self._x, at_most(tolerances, steps)))
        return self._runners[-1].address
