"""A nonlinear program whose objective and constraints are traced together, as one function."""

import math
from collections import defaultdict
from collections.abc import Iterator
from ctypes import addressof
from typing import Any

import numpy as np

from talweg.graph import lifting
from talweg.graph.node import Unsupported
from talweg.native.kernel import Floats
from talweg.problem.constraints.blocks import Constraints
from talweg.problem.evaluator import Evaluator
from talweg.problem.function import Function
from talweg.problem.nlp.program import (
    HESSIAN,
    JACOBIAN,
    VALUES,
    Derivative,
    NonlinearProgram,
    Pattern,
)
from talweg.problem.nlp.structure import Formulation, Structure
from talweg.problem.objective import Request
from talweg.problem.parameters import array_layout
from talweg.problem.server import POLL_INTERVAL
from talweg.problem.traced import trace_cache
from talweg.problem.traced.path import Path, real_value, record
from talweg.problem.traced.paths import checked_near
from talweg.trace.strategy import LoopPlan, Strategy
from talweg.trace.tape import Untraceable

_ENTRY_COST = 100e-9  # Seconds that a step takes for each entry of the derivatives, roughly.


class OffPath(Exception):
    """The user's functions are defined at a point where they branch otherwise than their trace."""


def _stacked(x: Floats, functions: list[Any]) -> Floats:
    rows = []
    for fun, build, args, sign, gives_pair in functions:
        value = fun @ x if build is None else fun(build(x.copy()), *args)
        value = np.ravel(np.asarray(value[0] if gives_pair else value))
        rows.append(value if sign > 0 else -value)
    return np.concatenate(rows)


def trace_together(objective: Evaluator, constraints: Constraints, x: Floats) -> Path | None:
    """Return the path of all rows, or None if they cannot be traced.

    Loops are unrolled, since the pattern of a derivative is not known through a scan.
    """
    functions: list[Any] = []
    for source in (objective, *(block.source for block in constraints.blocks)):
        if isinstance(source, Evaluator):
            own = source.function
            functions.append((own.fun, own.layout.build, own.args, own.sign, own.jac is True))
        else:
            functions.append((source, None, (), 1.0, False))
    box, inner = objective.function.box, objective.function.fun
    function = Function(
        _stacked, array_layout(x.shape), (functions,), box=box, vector=True, inner=inner
    )
    if (path := trace_cache.cached_path(function, x, Path)) is not None:
        return path
    unrolled = Untraceable("is to be differentiated sparsely")
    strategy = Strategy(loops=defaultdict(lambda: LoopPlan(failure=unrolled)))
    try:
        path = checked_near(Path(function, x, record(function, x, strategy)), x)
    except Untraceable:
        return None
    trace_cache.keep_path(path, Path)
    return path


def traced_programs(
    path: Path, objective: Evaluator, bounds: Floats, limits: Floats, near: Floats
) -> Iterator["TracedProgram"]:
    """Yield the formulations worth trying: with all that can be lifted, and then with less.

    `near` is a point close to the start, at which nothing vanishes by chance.
    """
    translation = path.translation
    try:
        with translation.building():
            if "structure" not in translation.derived:
                translation.derived["structure"] = Structure(translation.y, path)
            structure = translation.derived["structure"].for_numbers(path)
            convex, mixed = structure.choose(path, near, limits)
            sums = structure.sums(convex + mixed)
    except Unsupported:
        return
    levels = [tail.level for tail in structure.tails if tail.kink in convex]
    kinks = convex + mixed + levels
    splits = [kink for kink in kinks if lifting.is_split(kink)]
    for chosen in dict.fromkeys(map(tuple, (kinks + sums, kinks, splits))):
        try:
            with translation.building():
                formulation = structure.formulation(path, chosen)
                program = TracedProgram(path, formulation, objective, bounds, limits, near)
        except Unsupported:
            continue
        program.has_ties = bool(levels)
        program.has_kinks = not set(chosen).isdisjoint(kinks)
        yield program


class TracedProgram(NonlinearProgram):
    """Its evaluations count as those of the `evaluator` of the objective, within its budget."""

    has_kinks = False

    def __init__(
        self,
        path: Path,
        formulation: Formulation,
        evaluator: Evaluator,
        bounds: Floats,
        limits: Floats,
        x: Floats,
    ) -> None:
        self.path, self.formulation, self.evaluator, self._near = path, formulation, evaluator, x
        values = path.bindings[VALUES]
        if (lifted := formulation.lifted) is not None:
            is_signed = np.repeat(lifted.is_signed, [a.size for a in lifted.variables])
            more = np.array([np.where(is_signed, 0.0, -np.inf), np.full(len(is_signed), np.inf)])
            rows = np.zeros((2, lifted.y.size - 1 - limits.shape[1]))
            rows[1, rows.shape[1] - lifted.margins :] = np.inf
            bounds, limits = np.hstack([bounds, more]), np.hstack([limits, rows])
            self.parts = [slice(a.detail[1], a.detail[1] + a.size) for a in lifted.variables]
            pairs = [
                np.add.outer([p.detail[1], n.detail[1]], range(p.size)) for p, n in lifted.splits
            ]
            self.splits = np.hstack([self.splits, *pairs])
            self.radii = np.hstack(
                [self.radii, *(a.detail[1] + np.arange(a.size) for a in lifted.radii)]
            )
            values, self.is_lifted = path.bind(formulation.values), True
        super().__init__(len(x), bounds, limits)
        derivatives = formulation.derivatives(path, x)
        self.shared, self._bindings = derivatives.shared, {VALUES: values}
        self._kept: list[Any] = []
        patterns, addresses = [], []
        for request, (sweeps, program, count) in zip((JACOBIAN, HESSIAN), derivatives.parts):
            self._bindings[request] = path.bind(program)
            lengths = 2 * count, sweeps.record.vertex_count, len(sweeps.rows)
            arrays = [np.zeros(length) for length in lengths]
            derivative = Derivative(sweeps.address, count, *(a.ctypes.data for a in arrays))
            self._kept += [sweeps, arrays, derivative]
            patterns.append(Pattern(sweeps.rows, sweeps.columns))
            addresses.append(addressof(derivative))
        self.jacobian_pattern, self.hessian_pattern = patterns
        self.calls.jacobian, self.calls.hessian = addresses
        self.objective.entry = values.program.entry
        for request, binding in self._bindings.items():
            self.objective.frames[request] = binding.address
        entries = sum(len(pattern.rows) for pattern in patterns) + bounds.shape[1]
        self._credit = 1 + int(POLL_INTERVAL / (_ENTRY_COST * entries + 1e-9 * values.program.cost))

    def start_from(self, x: Floats) -> Floats:
        z = self._tight(x)
        if len(zeros := self.radii[z[self.radii] == 0]):
            beside = self._tight(self._near)[zeros]
            z[zeros] = np.where(beside > 0, beside, 1.0)
        return z

    def _tight(self, x: Floats) -> Floats:
        z = np.append(x, np.empty(self.bounds.shape[1] - len(x)))
        if self.is_lifted:
            self.path.bind(self.formulation.start)(x, x, z[len(x) :])
        return z

    def report_counts(self) -> None:
        answered, counts = self.objective.answered, self.evaluator.objective.answered
        # A gradient counts as a value too, and is taken where one has been.
        gradients = min(answered[JACOBIAN], answered[VALUES])
        counts[Request.VALUE] += answered[VALUES] - gradients
        counts[Request.GRADIENT] += gradients
        counts[Request.HESSIAN_TIMES] += answered[HESSIAN]
        answered[VALUES] = answered[JACOBIAN] = answered[HESSIAN] = self.objective.credit = 0

    def agrees(self, x: Floats, value: float, values: Floats) -> bool:
        ours = self.path.compiled(x)
        return ours is not None and self.path.agrees(x, ours, np.append(value, values))

    def __call__(self, request: int, x: memoryview, v: memoryview, out: memoryview) -> float:
        """Serve a kernel that polls, or that has met a guard which fails."""
        if request != Request.POLL:
            values = real_value(self.path.function, np.frombuffer(x)[: self.n])
            if np.isfinite(values).all():
                raise OffPath
            np.frombuffer(out)[:] = math.nan
            return math.nan
        self.report_counts()
        left = math.inf
        if (budget := self.evaluator.budget) is not None:
            budget.check(spent := self.evaluator.counts()[0])
            left = budget.maxfev - spent
        for binding in self._bindings.values():
            binding.program.compile_if_hot()
        self.objective.credit = int(min(self._credit, left))
        return 0.0
