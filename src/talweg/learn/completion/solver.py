"""Low-rank factorisation of the observed entries, with a greedily increasing rank.

The rank starts at zero and grows by the leading singular vectors of the residuals, since small
components are hidden until the large ones have been fitted. Between short runs of the method, the
factors are balanced and the diagonal preconditioner is renewed, so that convergence hardly depends
on the condition number. Meanwhile a temporary L2 penalty, proportional to the residual norm and
driven to zero by continuation, keeps rows with few entries from diverging.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import linalg

from talweg.learn.completion.entries import Entries, products
from talweg.learn.completion.factors import Factors, balanced, curvatures, directions, extended
from talweg.learn.data.dataset import even_batch_size, read_data
from talweg.learn.full_batch import FullBatchRun, minimize_mean_loss
from talweg.learn.loss import Loss
from talweg.methods.method import Method
from talweg.methods.run import Run, Tolerances
from talweg.methods.search import Stop
from talweg.native.kernel import Floats
from talweg.native.lanes import WIDTH
from talweg.problem.function import Function
from talweg.problem.parameters import read_start
from talweg.progress import Bar
from talweg.verdict.verdict import Verdict

_RUN_STEPS = 6  # Between two attempts to raise the rank, and in the first run at the final rank.
_MAX_RUN_STEPS = 200
_SLOW = 0.7  # The rank grows once a run leaves more than this fraction of the residual norm.
_DAMPING = 0.3  # The initial weight of the temporary penalty.
_DAMPING_DECAY = 0.1  # Its factor after each slow run at the final rank.
_GAIN_RATIO = 0.75  # A direction is added with the leading one if its gain is this fraction of it.
_BLOCK = 1 << 19  # Entries times rank in a batch, unless the factors are larger.
_FTOL = 1e-8  # The relative decrease of the loss in a run, below which it has converged.
_ROUNDING = 1e-12  # Of the entries' norm. A smaller component is not worth a column.
_SLACK = 1e-3  # By this fraction, a singular value of the residuals may exceed the penalty.


class _FactorLoss:
    """Half the mean squared error of factors with `width` columns, as a traced loss.

    Narrow factors are stored by columns, so that SIMD vectors run along the entries.
    """

    def __init__(self, entries: Entries, unit: float, factors: Factors, width: int) -> None:
        self.width, self._is_narrow = width, width <= WIDTH
        is_narrow = self._is_narrow

        def loss(factors: Any, rows: Any, cols: Any, values: Any) -> Any:
            U, V = factors[0], factors[-1]
            if is_narrow:
                fitted = sum(u[rows] * v[cols] for u, v in zip(U, V))
            else:
                fitted = np.sum(U[rows] * V[cols], axis=1)
            return np.mean((fitted - values * (1 / unit)) ** 2) / 2

        self._layout, x = read_start(self._laid_out(factors))
        self.loss = Loss(Function(loss, self._layout), x, trace=True)
        self.data = read_data((entries.rows, entries.cols, entries.values))
        self.size = even_batch_size(self.data.size, max(_BLOCK, 2 * len(x)) // width)

    def flatten(self, factors: Factors, filling: float = 0.0) -> Floats:
        return self._layout.flatten(self._laid_out(factors, filling), "The factors")

    def factors(self, columns: int) -> Factors:
        parts = self._layout.build(self.loss.x)
        return [(part.T if self._is_narrow else part)[:, :columns].copy() for part in parts]

    def _laid_out(self, factors: Factors, filling: float = 0.0) -> tuple[Floats, ...]:
        more = [(0, 0), (0, self.width - factors[0].shape[1])]
        padded = [np.pad(factor, more, constant_values=filling) for factor in factors]
        return tuple(part.T if self._is_narrow else part for part in padded)


@dataclass
class LowRankSolver:
    """Finds the factors of `entries.values / unit`. `penalty` is in the same unit."""

    entries: Entries
    unit: float
    penalty: float
    method: Method
    tol: float
    maxiter: int
    random: np.random.Generator
    bar: Bar
    factors: Factors
    losses: list[float] = field(default_factory=list)
    """After each step."""
    stop: Stop = Stop.NOT_YET
    """CALLBACK once the residual is within `tol`, and VALUE once the loss converges above it."""
    _last: FullBatchRun | None = None
    _misfit: _FactorLoss | None = None

    def run(self, rank: int) -> None:
        """Minimise with at most `rank` columns, until `stop` is set."""
        count, misfit = len(self.entries.values), 1.0
        noise = math.sqrt(count / max(self.entries.shape))  # The norm of random unit residuals.
        steps, damping, is_slow, has_converged = _RUN_STEPS, _DAMPING, True, True
        while not self.stop:
            width = self.factors[0].shape[1]
            if is_slow and width < rank and self._grow(rank - width):
                steps, damping = _RUN_STEPS, _DAMPING
            elif has_converged:
                self.stop = Stop.VALUE
                return
            elif is_slow:
                steps = min(2 * steps, _MAX_RUN_STEPS)
                damping = damping * _DAMPING_DECAY if damping > 1e-3 else 0.0
            penalty = max(self.penalty, damping * noise * misfit)
            has_converged = self._descend(steps, penalty, rank) and penalty == self.penalty
            # NumPy's norm would wake the threads of BLAS, to compete with ours.
            before, misfit = misfit, linalg.norm(self.residuals(), check_finite=False) / count**0.5
            is_slow = has_converged or misfit > _SLOW * before
            if misfit <= self.tol:
                self.stop = Stop.CALLBACK

    def is_stationary(self) -> bool:
        """Whether the gradient vanishes, by the reduction that a diagonal Newton step predicts."""
        if self._last is None:  # There are no columns.
            return True
        run = self._last.run
        gradient = np.empty(run.n)
        value = self._last.evaluator.value_and_gradient(run.x, gradient)
        reduction = np.einsum("i,i", gradient, gradient) / 2  # The run's curvatures are about 1.
        return bool(reduction <= _SLACK**2 * value + _ROUNDING**2)

    def local_verdict(self) -> Verdict:
        """Return the verdict of the common tests on factors whose loss has converged."""
        assert self._last is not None
        self._last.run.progress.ftol = _FTOL
        return self._last.finding(Stop.VALUE).verdict

    def close(self) -> None:
        if self._misfit is not None:
            self._misfit.loss.close()

    def residuals(self) -> Any:
        entries = self.entries
        misfit = products(self.factors[0] * self.unit, self.factors[-1], entries.rows, entries.cols)
        np.subtract(entries.values, misfit, out=misfit)
        return np.divide(misfit, self.unit, out=misfit)

    def leading(self, count: int) -> tuple[Any, Factors]:
        return directions(
            self.entries.matrix_of(self.residuals()), self.factors, count, self.random
        )

    def _grow(self, most: int) -> bool:
        """Add the columns that lower the loss fastest, and return whether there are any."""
        sizes, vectors = self.leading(min(most, max(8, self.factors[0].shape[1])))
        gains = sizes - self.penalty
        least = _SLACK * self.penalty + _ROUNDING * math.sqrt(len(self.entries.values))
        is_taken = (gains >= _GAIN_RATIO * gains[0]) & (gains > least)
        if is_taken.any():
            chosen = [part[:, is_taken] for part in vectors]
            self.factors = extended(self.entries, self.factors, gains[is_taken], chosen)
        return bool(is_taken.any())

    def _descend(self, steps: int, penalty: float, rank: int) -> bool:
        """Run the method for so many steps, and return whether the loss has converged."""
        factors, count = balanced(self.factors), len(self.entries.values)
        found = factors[0].shape[1]
        # Columns of zeros stay zeros, and let one program serve several ranks.
        width = min(rank, max(1, math.ceil(found / WIDTH)) * WIDTH)
        if self._misfit is None or self._misfit.width != width:
            self.close()
            self._misfit = _FactorLoss(self.entries, self.unit, factors, width)
        misfit = self._misfit
        misfit.loss.x[:] = misfit.flatten(factors)
        diagonal = misfit.flatten(curvatures(self.entries, factors, penalty), count) / count
        done, seen = len(self.losses), [math.nan]

        def observe(run: Run) -> bool:
            seen[run.nit :] = [run.value]
            return 2 * run.value <= self.tol**2

        def show() -> None:
            if self.bar.is_due:
                self.bar.show(0, f"rank {found}, step {done + len(seen):,}")

        misfit.loss.on_chunk = show
        tolerances = Tolerances(maxiter=min(steps, self.maxiter - done))
        decay = penalty / count * 2 / len(factors)
        problem = misfit.loss, misfit.data, misfit.size
        self._last = minimize_mean_loss(*problem, self.method, tolerances, observe, diagonal, decay)
        observe(run := self._last.run)
        self.losses += seen[1:]
        self.factors = misfit.factors(found)
        if run.stop in (Stop.DIVERGED, Stop.UNDEFINED) or run.value > 2 * seen[0] + 1:
            self.stop = Stop.DIVERGED
        elif len(self.losses) >= self.maxiter:
            self.stop = Stop.ITERATIONS
        return abs(seen[0] - run.value) <= _FTOL * run.value or not run.nit
