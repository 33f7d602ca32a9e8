"""The methods and kernels that one thread of a batch works with, linked as they are needed."""

from ctypes import addressof

import numpy as np

from talweg.batch import triage
from talweg.batch.problems import Plan
from talweg.methods.least_squares.gauss_newton import GaussNewton
from talweg.methods.method import Method
from talweg.methods.run import Tolerances
from talweg.methods.runner import Runner
from talweg.native.internals.numba_calls import address_of_kernel
from talweg.problem.objective import Objective
from talweg.solve import moves, sizes
from talweg.solve.policy import address_of_quadratic
from talweg.solve.solving import at_most
from talweg.verdict import squares
from talweg.verdict.site import work_length

_FLOATS, _EXACTLY = np.empty(0), Tolerances()


class Toolbox:
    """Owns all that its `tools` point at. Each level of linking takes seconds to compile, once."""

    def __init__(self, plan: Plan, objective: Objective, n: int) -> None:
        self._plan, self._objective, self._x = plan, objective, np.zeros(n)
        self._runners: list[Runner] = []
        self._work = np.empty(work_length(n, n))
        self.tools = tools = triage.Tools(
            addressof(objective), plan.may_move, plan.tolerances.maxiter
        )
        tools.work, tools.work_length, tools.kept = (
            self._work.ctypes.data,
            len(self._work),
            self._x.ctypes.data,
        )
        are_squares = [type(method) is GaussNewton for method, _ in plan.attempts]
        tools.attempt_count, tools.first_squares = (
            len(are_squares),
            [*are_squares, True].index(True),
        )
        self._link_attempt(0)
        self.first = self._runners[0]
        if are_squares[0]:
            tools.squares = address_of_kernel(squares.run, 0, 0, _FLOATS, 0)
        else:
            self._link_quick_test()
        if plan.covariance is not None:
            tools.covariance = address_of_kernel(plan.covariance, 0, 0, _FLOATS, 0, _FLOATS)

    def link_more(self) -> None:
        """Link the thorough tests, or if those are there, the method for kinks."""
        from talweg.methods.nonsmooth.shor import Shor
        from talweg.verdict import profile, scales
        from talweg.verdict.valley import valley_length

        tools, plan, n = self.tools, self._plan, len(self._x)
        if tools.pursue:
            tools.shor = self._handle(Shor(), sizes.kink_steps(n, self._objective.cost))
            return
        for k in range(1, tools.attempt_count):
            self._link_attempt(k)
        if tools.first_squares < tools.attempt_count:
            tools.squares = address_of_kernel(squares.run, 0, 0, _FLOATS, 0)
        general, site = sizes.general_attempt(n, True), (0, *[_FLOATS] * 4)
        tools.resume, tools.ahead = self._handle(*general, plan.tolerances), self._handle(*general)
        tools.smooth = self._handle(sizes.profile_method(n, plan.is_squares), sizes.PROFILE_STEPS)
        if plan.covariance is not None:
            tools.standing = self._handle(sizes.STANDING, sizes.UNLIMITED)
        self._link_quick_test()
        self._valley = np.empty(valley_length(n))
        tools.valley, tools.valley_length = self._valley.ctypes.data, len(self._valley)
        tools.scales = address_of_kernel(scales.run, *site, 0)
        tools.profile = address_of_kernel(profile.run, *site, _FLOATS, 0)
        tools.pursue = address_of_kernel(triage.pursue, 0, _FLOATS, 0)

    def _link_attempt(self, k: int) -> None:
        self.tools.attempts[k] = self._handle(*self._plan.attempts[k], self._plan.tolerances)

    def _link_quick_test(self) -> None:
        self.tools.quadratic = address_of_quadratic()
        self.tools.settle = address_of_kernel(
            moves.settle, 0, 0, _FLOATS, _FLOATS, _FLOATS, 0, 0, 0, 0
        )

    def _handle(self, method: Method, steps: int, tolerances: Tolerances = _EXACTLY) -> int:
        self._runners.append(Runner(method, self._x, at_most(tolerances, steps)))
        return self._runners[-1].address
