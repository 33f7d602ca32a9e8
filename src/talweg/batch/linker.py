"""Links the methods and kernels for one thread of a batch, lazily, as problems need them."""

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

_FLOATS, _NO_TOLERANCES = np.empty(0), Tolerances()


class Linker:
    """Owns all that its `workspace` points at. Each level of linking compiles for seconds, once."""

    def __init__(self, strategy: NativeStrategy, objective: Objective, n: int) -> None:
        self._strategy, self._objective, self._x = strategy, objective, np.zeros(n)
        self._runners: list[Runner] = []
        self._work = np.empty(work_length(n, n))
        self.workspace = workspace = policy.Workspace(
            addressof(objective), strategy.may_move, strategy.tolerances.maxiter
        )
        workspace.work, workspace.work_length = self._work.ctypes.data, len(self._work)
        workspace.start_copy = self._x.ctypes.data
        are_squares = [type(method) is GaussNewton for method, _ in strategy.attempts]
        workspace.attempt_count = len(are_squares)
        workspace.first_squares = [*are_squares, True].index(True)
        self._link_attempt(0)
        self.first = self._runners[0]
        if are_squares[0]:
            workspace.squares = address_of_kernel(squares.run, 0, 0, _FLOATS, 0)
        else:
            self._link_quick_test()
        if strategy.covariance is not None:
            workspace.covariance = address_of_kernel(strategy.covariance, 0, 0, _FLOATS, 0, _FLOATS)

    def link_more(self) -> None:
        """Link the full optimality tests or, if they are linked, Shor's method for kinks."""
        from talweg.methods.nonsmooth.shor import Shor
        from talweg.verdict import profile, scales
        from talweg.verdict.continuation import profile_length

        workspace, strategy, n = self.workspace, self._strategy, len(self._x)
        if workspace.continue_solve:
            workspace.shor = self._solver(Shor(), sizes.kink_steps(n, self._objective.cost))
            return
        for k in range(1, workspace.attempt_count):
            self._link_attempt(k)
        if workspace.first_squares < workspace.attempt_count:
            workspace.squares = address_of_kernel(squares.run, 0, 0, _FLOATS, 0)
        general, example_args = sizes.general_attempt(n, True), (0, *[_FLOATS] * 4)
        workspace.resume = self._solver(*general, strategy.tolerances)
        workspace.lookahead = self._solver(*general)
        for_profiles = sizes.profile_method(n, strategy.is_squares)
        workspace.profile_solver = self._solver(for_profiles, sizes.PROFILE_STEPS)
        if strategy.covariance is not None:
            workspace.factorise = self._solver(sizes.FACTORISE_ONLY, sizes.UNLIMITED)
        self._link_quick_test()
        self._profile_memory = np.empty(profile_length(n))
        workspace.profile_memory = self._profile_memory.ctypes.data
        workspace.profile_length = len(self._profile_memory)
        workspace.scales = address_of_kernel(scales.run, *example_args, 0)
        workspace.profile = address_of_kernel(profile.run, *example_args, _FLOATS, 0)
        workspace.continue_solve = address_of_kernel(policy.continue_solve, 0, _FLOATS, 0)

    def _link_attempt(self, k: int) -> None:
        strategy = self._strategy
        self.workspace.attempts[k] = self._solver(*strategy.attempts[k], strategy.tolerances)

    def _link_quick_test(self) -> None:
        self.workspace.quadratic = address_of_quadratic()
        self.workspace.check_and_polish = address_of_kernel(
            moves.check_and_polish, 0, 0, _FLOATS, _FLOATS, _FLOATS, 0, 0, 0, 0
        )

    def _solver(self, method: Method, steps: int, tolerances: Tolerances = _NO_TOLERANCES) -> int:
        self._runners.append(Runner(method, self._x, at_most(tolerances, steps)))
        return self._runners[-1].address
