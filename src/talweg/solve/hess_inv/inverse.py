"""`Result.hess_inv`: the inverse Hessian at the end of a solve, measured when it is asked for."""

import math
import warnings
from contextlib import suppress
from typing import Any, NamedTuple, Self

import numpy as np

from talweg.methods.run import Run
from talweg.native.kernel import Floats
from talweg.native.vectors import EPS
from talweg.solve import sizes
from talweg.solve.hess_inv.sources import BlackBoxHessian, HessianSource, TracedHessian
from talweg.trace.tape import Untraceable
from talweg.verdict.finding import Finding
from talweg.verdict.thresholds import VISIBLE
from talweg.verdict.verdict import Verdict

_CHANGED = (
    "The objective or its data have changed since the solve, so hess_inv cannot be measured. "
    "Read it before changing them, or solve again."
)
_PICKLED = (
    "This result was pickled without its objective, or comes from AskTell, so hess_inv is only "
    "what the method had estimated, which is not fit for standard errors. Read hess_inv before "
    "pickling."
)


class InverseArray(np.ndarray):
    """An array that also serves code written for the operator of SciPy's L-BFGS-B."""

    def todense(self) -> Floats:
        return np.array(self)

    def matvec(self, v: Any) -> Floats:
        return np.asarray(self) @ v

    matmat = rmatvec = matvec

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)


class LazyInverseHessian:
    """Measures the inverse Hessian at the end of `run`, and then lets go of the function.

    Without the function, or if that has changed, it falls back to the second-order test's Hessian.
    """

    def __init__(
        self, source: HessianSource | None, run: Run, finding: Finding, sign: float
    ) -> None:
        self.run, self.finding, self.sign = run, finding, sign
        self.is_free = np.ones(run.n, bool)
        self.is_bounded, self._was_kept = False, source is not None
        self._matrix: Floats | None = None
        self._source: TracedHessian | BlackBoxHessian | None = None
        # Under constraints, a kink may be theirs, but differences could not tell.
        inner = getattr(finding, "inner", None) if source and source[0] is BlackBoxHessian else None
        seen = inner or finding
        self._is_smooth = math.isfinite(run.value) and not (
            seen.is_kinked or len(seen.stepped) or len(seen.wrong_slopes)
        )
        if source is not None and self._is_smooth:
            kind, box, *rest = source
            self._source = kind(run.x.copy(), box, *rest)
            if box is not None:
                self.is_free, self.is_bounded = box.lower < box.upper, True

    @property
    def is_measured(self) -> bool:
        return self._matrix is not None

    def read(self, is_operator: bool, may_be_slow: bool) -> Any:
        """Return `hess_inv`. Unless it `may_be_slow`, costly work waits until it is used."""
        if not self._is_smooth:
            return None
        source, matrix = self._source, self._matrix
        if matrix is None and source is None:
            if (matrix := self._from_verdict()) is None:
                return self.estimate() if may_be_slow or not self._was_kept else self._operator()
        elif matrix is None and not may_be_slow:
            if (matrix := self._if_cheap()) is None:
                return self._operator()
        elif matrix is None:
            if self.run.n > sizes.MAX_INVERTED and len(self.run.memory) < self.run.n**2:
                return self._operator()
            matrix = self.matrix()
        if np.isnan(matrix).any():
            return None
        if is_operator:
            return self._operator(matrix)
        has_todense = self.is_bounded or self.run.n > sizes.MAX_BFGS
        return matrix.copy().view(InverseArray) if has_todense else matrix.copy()

    def matrix(self) -> Floats:
        """Return the whole inverse, which is NaN if there is no Hessian."""
        source = self._source
        if self._matrix is not None:
            return self._matrix
        if source is None:
            return self._estimate_times(np.eye(self.run.n))
        is_noisy = self.finding.is_noisy and type(source) is BlackBoxHessian
        matrix = self._from_verdict() if is_noisy else None
        if matrix is None:
            with np.errstate(all="ignore"):
                matrix = self._measure(source)
        if matrix is None and (matrix := self._from_verdict()) is None:
            raise ValueError(_CHANGED)
        self._matrix, self._source = matrix, None
        return matrix

    def times(self, columns: Floats) -> Floats:
        """Return the inverse times `columns`, by conjugate gradients if it is too large to hold."""
        from talweg.solve.hess_inv.operator import solve

        source = self._source
        if self._matrix is not None or self.run.n <= sizes.MAX_INVERTED:
            return self.matrix() @ columns
        if source is None:
            return self._estimate_times(columns)
        with np.errstate(all="ignore"):
            if (opened := source.open(self._noise)) is None:
                raise ValueError(_CHANGED)
            return self.sign * solve(opened.hessian_times, columns, self.is_free, opened.accuracy)

    def estimate(self) -> Any:
        """Return the method's estimate, if it keeps one, and warn that it is no more."""
        run = self.run
        if not run.progress.started:
            return None
        with np.errstate(all="ignore"):
            estimate = run.method.inverse_hessian(run.state, run.n)
            if estimate is None or not np.isfinite(estimate @ np.ones(run.n)).all():
                return None
        warnings.warn(_PICKLED, RuntimeWarning, stacklevel=5)
        return estimate if self.sign > 0 else -estimate

    def _estimate_times(self, columns: Floats) -> Floats:
        if (estimate := self.estimate()) is None:
            raise ValueError("This result was pickled without its objective or its hess_inv.")
        return estimate @ columns

    @property
    def _noise(self) -> float:
        return VISIBLE * self.finding.noise if self.finding.noise < math.inf else 0.0

    def _operator(self, matrix: Floats | None = None) -> Any:
        from talweg.solve.hess_inv.operator import InverseOperator

        return InverseOperator(self, matrix)

    def _if_cheap(self) -> Floats | None:
        source = self._source
        if source is not None and source.cost + self.run.n**3 <= sizes.QUICK_WORK:
            with suppress(ValueError):
                return self.matrix()
        return self._from_verdict()

    def _measure(self, source: TracedHessian | BlackBoxHessian) -> Floats | None:
        """Return the inverse, or None if the function has changed."""
        n, free = self.run.n, np.ix_(self.is_free, self.is_free)
        try:
            if (opened := source.open(self._noise)) is None:
                return None
            source = opened
            H = source.hessian()[free]
        except Untraceable:  # Its program is too large to compile.
            H = np.array(math.nan)
        if not np.isfinite(H).all():
            matrix = self._from_verdict()
            return np.full((n, n), math.nan) if matrix is None else matrix
        is_valley, accuracy = len(self.finding.flat) > 0, source.accuracy
        if is_valley:  # The run leaves a gradient of about √ε, and a curvature in proportion.
            accuracy = max(accuracy, VISIBLE * math.sqrt(EPS))
        spectrum, matrix = Spectrum.of(H), np.zeros((n, n))
        matrix[free] = spectrum.inverse(accuracy)
        if not is_valley and spectrum.is_flat(math.sqrt(accuracy)).any():
            # Half the digits are lost. Along the eigenvectors, no curvature hides another.
            directions = np.zeros((n, len(H)))
            directions[self.is_free] = spectrum.V / spectrum.units[:, None]
            W, H = source.hessian_along(directions)
            if np.isfinite(H).all() and not (better := Spectrum.of(H)).is_flat(accuracy).any():
                refined = W @ better.inverse(accuracy) @ W.T
                # An error in an eigenvector gives it a curvature of that error's square.
                inflation = np.abs(refined[free].diagonal()) * spectrum.units**2
                matrix = refined if inflation.max() < accuracy**-2 else matrix
        return self.sign * (matrix + matrix.T) / 2 + 0.0

    def _from_verdict(self) -> Floats | None:
        """Return the inverse that the second-order test measured, if that covers every variable."""
        is_judged = self._was_kept and self.finding.verdict is Verdict.MINIMUM
        root = self.finding.root if is_judged else None
        if root is None or len(root) != self.is_free.sum() or not np.isfinite(root).all():
            return None
        return self.sign * (root.T @ root)

    def __getstate__(self) -> dict[str, Any]:
        matrix = self._if_cheap() if self._matrix is None else self._matrix
        return vars(self) | {"_matrix": matrix, "_source": None}

    def __deepcopy__(self, memo: Any) -> "LazyInverseHessian":
        return self


class Spectrum(NamedTuple):
    """The eigenvalues and eigenvectors of a Hessian, in `units` that give it a unit diagonal."""

    curvatures: Floats
    V: Floats
    units: Floats

    @classmethod
    def of(cls, H: Floats) -> Self:
        units = np.sqrt(np.abs(H.diagonal()))
        units[units == 0] = 1.0
        curvatures, V = np.linalg.eigh((H + H.T) / 2 / units / units[:, None])
        return cls(curvatures, V, units)

    def is_flat(self, accuracy: float) -> Any:
        """Return whether each eigenvalue is below this fraction of the largest."""
        return np.abs(self.curvatures) <= accuracy * np.abs(self.curvatures).max(initial=0.0)

    def inverse(self, accuracy: float) -> Floats:
        """Return the limit of the inverse as the flat eigenvalues fall to zero.

        That is infinite among the variables that take part in their eigenvectors.
        """
        is_flat = self.is_flat(accuracy)
        curved, flat = self.V[:, ~is_flat], self.V[:, is_flat]
        inverse = (curved / self.curvatures[~is_flat]) @ curved.T / self.units / self.units[:, None]
        projector = flat @ flat.T
        takes_part = projector.diagonal() > accuracy
        is_open = np.outer(takes_part, takes_part) & (np.abs(projector) > accuracy)
        inverse[is_open] = np.copysign(math.inf, projector[is_open])
        return inverse
