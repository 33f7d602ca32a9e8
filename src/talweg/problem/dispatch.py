"""Dispatch among the traced control-flow paths of a function, with fallback to a black box.

The programs of one path are linked into the objective. Where one of its guards fails, the other
known paths are tried, then a new trace, and last the user's function with finite differences.

Retracing is free up to an allowance of tape entries, and after that is amortised over calls of
the user's function. So a function that keeps branching is never much slower than a black box.
"""

import math

from talweg.native.kernel import Floats
from talweg.problem.server import GRADIENT, NO_FRAMES, POLL_INTERVAL, VALUE, VALUES, Server
from talweg.problem.traced import trace_cache
from talweg.problem.traced.path import Path
from talweg.problem.traced.paths import checked_at, demanded_error
from talweg.trace.tape import Untraceable

MOST_PATHS = 4  # Control-flow paths that are kept. A further one evicts the least recently used.
_FREE_ENTRIES = 4000  # The allowance of one solve.
_LEAST_ENTRIES = 400  # What even the shortest trace is charged.
_CALLS_PER_TRACE = 150
"""Black-box calls that earn a trace beyond the allowance, which amortises the cost of tracing."""


class Dispatcher(Server):
    """A server that links, retraces and abandons paths."""

    residual_count = 0
    """How many residuals the trace shows, if it is a sum of squares that programs can serve."""
    is_branchless = False
    """Whether programs answer at every point, so that a probe never calls the user's function."""
    _demanded: bool  # Whether `trace=True` makes a failure to trace an error.
    _refusal: Untraceable | None = None  # Why the last trace failed.
    _takes_limits = False  # If so, derivative programs stay unlinked, for Python to correct.
    _is_off_path = False  # Whether derivatives are finite differences for now, as no path holds.
    _ended_off_path = False
    _resumes_left: int  # How often a run that ends off every path may yet be traced and resumed.

    @property
    def path(self) -> Path:
        """The linked path of a traced function."""
        return self._paths[0]

    def _path_at(self, x: Floats) -> Path:
        return Path(self.function, x)

    def _answer_on(
        self, path: Path, request: int, x: Floats, v: Floats, out: Floats
    ) -> float | None:
        """Answer by a program of `path` and link it, or return None if a guard fails."""
        try:
            binding = path.binding(request)
        except Untraceable:
            return None
        self._count(request)
        binding.program.compile_if_hot()
        value = binding(x, v, out)
        if value is None:
            self._answered[request] -= 1
        elif self._frames[request] != binding.address and not self._takes_limits:
            self._link(path)
        return value

    def _answer_off_path(self, request: int, x: Floats, v: Floats, out: Floats) -> float:
        """Answer at a point where a guard of the linked path fails."""
        for path in self._paths[not self._is_off_path :]:
            if (value := self._answer_on(path, request, x, v, out)) is not None:
                return value
        blackbox, is_derivative = self.blackbox, request not in (VALUE, VALUES)
        blackbox.tolerates_domain_errors, self.objective.credit = True, 0
        is_defined = request != GRADIENT or math.isfinite(blackbox.value(x))
        is_free = is_derivative and (self._demanded or self._allowance > self._paths[0].length)
        if is_defined and (is_free or blackbox.nfev + is_derivative * len(x) >= self._next_trace):
            if self._trace_at(x):
                if (value := self._answer_on(self._paths[0], request, x, v, out)) is not None:
                    return value
        value = self._answer_from_blackbox(request, x, v, out)
        if is_derivative and is_defined and self._paths:
            self._is_off_path, self.objective.traced, self.objective.frames = True, 0, NO_FRAMES
        return value

    def _trace_at(self, x: Floats) -> bool:
        """Trace, validate and link the path through x, and return whether that succeeded."""
        self._next_trace = self.blackbox.nfev + _CALLS_PER_TRACE
        self._allowance -= _LEAST_ENTRIES
        try:
            path = self._path_at(x)
        except Untraceable as refusal:
            self._refusal = Untraceable(refusal.reason, refusal.line)
            if self._demanded and not refusal.reason.startswith("raises"):
                self._fall_back(refusal)
            return False
        self._allowance -= max(0, path.length - _LEAST_ENTRIES)
        try:
            holds = checked_at(path, x) is not None
        except Untraceable as refusal:
            self._fall_back(refusal)
            return False
        if holds:
            self._link(path)
        return holds

    def _link(self, path: Path) -> None:
        """Link the programs of `path`, so that kernels run them without returning to Python."""
        self._paths.promote(path)
        objective = self.objective
        objective.frames = NO_FRAMES
        for request, binding in path.bindings.items():
            if not self._takes_limits or request in (VALUE, VALUES):
                self._frames[request] = binding.address
        program = next(iter(path.bindings.values())).program
        objective.entry, objective.traced, objective.differenced = program.entry, 1, 0
        objective.noise, objective.cost, n = 0.0, program.cost, self.function.layout.size
        objective.precision = path.translation.replay.graph.precision
        self._is_off_path = self._ended_off_path = False
        self.residual_count = path.translation.residual_count
        self.is_branchless = not path.translation.has_guards
        credit = max(1, int(POLL_INTERVAL * 1e9 / (program.cost + n * n)))
        self._credit_per_poll, self._first_credit, self._polled = credit, credit, 0.0

    def _fall_back(self, refusal: Untraceable) -> None:
        """Treat the function as a black box from now on, unless tracing was demanded."""
        trace_cache.drop_path(self.function)
        if self._demanded:
            raise demanded_error(refusal) from None
        self._paths.clear()
        self._is_off_path, self.objective.cost, self.objective.precision = False, math.inf, 0.0
        self.objective.traced, self.objective.frames, self.residual_count = 0, NO_FRAMES, 0
        self._refusal, self.is_branchless = Untraceable(refusal.reason, refusal.line), False

    def _reset_allowance(self) -> None:
        self._allowance, self._next_trace, self._resumes_left = _FREE_ENTRIES, _CALLS_PER_TRACE, 2
