"""A global fit, in which the data sets share some parameters.

The usual strategy for least squares solves the reduced problem in those. A minimum of it, at which
each data set has a minimum in its own parameters, is a minimum of the whole.
"""

from copy import copy
from dataclasses import replace
from functools import partial

import numpy as np

from talweg.batch.engine import Engine
from talweg.batch.fitting.arrow import factorise
from talweg.batch.fitting.data_sets import derive
from talweg.batch.fitting.fits import CHI_SQUARE, DOF, FitProblems
from talweg.batch.fitting.linearizations import Linearizations, LinearModels
from talweg.batch.fitting.reduced import AtEdge, OwnFits, ReducedEvaluator
from talweg.batch.fitting.warm_starts import solve_with_warm_starts
from talweg.batch.outcomes import CODES, Outcomes, Pending
from talweg.batch.state import BatchState
from talweg.fitting.losses import RobustLoss, effective_squares
from talweg.fitting.poisson import BARRIER_COUNTS, HELD_AT_ZERO, PoissonLoss, with_barrier
from talweg.fitting.problem import STUCK
from talweg.fitting.uncertainty import scale_covariance
from talweg.methods.run import Run, Tolerances
from talweg.native.kernel import Floats
from talweg.problem.bounds import Box
from talweg.solve.policy import try_in_turn
from talweg.solve.result import Result
from talweg.solve.sizes import MAX_ROUNDS, SQUARES, squares_attempts
from talweg.solve.solving import Solve
from talweg.verdict.finding import Finding
from talweg.verdict.verdict import Verdict

_CANDIDATES = 8
"""How many separate fits offer their values as the start of the shared parameters."""
_MINIMUM, _PLATEAU = CODES[Verdict.MINIMUM], CODES[Verdict.PLATEAU]


class GlobalFit:
    """Makes a global fit of `fits`. Solving its `batch` sets the `message`."""

    message = ""

    def __init__(self, fits: FitProblems, is_shared: np.ndarray, examine: int | None) -> None:
        self._given, self._is_shared, self._examine = fits.template, is_shared, examine
        self.names = tuple(np.array(fits.template.layout.labels)[is_shared].tolist())
        # The user's limits and tolerances are for the shared parameters. The others must be exact.
        settings = replace(fits.settings, tolerances=Tolerances(), maxfev=np.inf)
        exact = fits.template.settings._replace(common=settings, method=SQUARES)
        self._fits = own = copy(fits)
        own.template = replace(fits.template, settings=exact, absolute_sigma=True)
        own.settings, own.needs_errors = settings, False
        own.unknown, own.staged_solver = np.zeros_like(fits.unknown), None
        self._unknown, self.batch = fits.unknown, copy(own)
        self.batch.staged_solver = self._solve

    def _solve(self, engine: Engine, _: FitProblems, state: BatchState) -> None:
        own = OwnFits(engine, self._fits, self._is_shared, self._examine)
        origins, shared = self._start(own, self._shared_box(own.boxes))
        try:
            is_poisson = isinstance(self._given.loss, PoissonLoss)
            self._fit(own._replace(stops_at_edge=is_poisson), origins, shared, state)
        except AtEdge:
            self._fit_by_barrier(own, origins, shared, state)

    def _fit_by_barrier(
        self, own: OwnFits, starts: Floats, shared: Floats, state: BatchState
    ) -> None:
        """Follow the central path of a barrier that keeps the Poisson means positive."""
        fits, outcomes = own.fits, state.outcomes
        x, y, *weights = fits.function.args
        for count in BARRIER_COUNTS:
            inside, args = copy(fits), (x, derive(partial(with_barrier, count=count), y), *weights)
            inside.function, outcomes.codes[:] = replace(fits.function, args=args), Pending.WAITING
            self._fit(own._replace(fits=inside), starts, shared, state)
            if not len(kept := np.flatnonzero(np.isfinite(outcomes.fun))):
                return
            starts[kept], shared = outcomes.x[kept], outcomes.x[kept[0], self._is_shared]
        plain = Linearizations(
            fits.with_inputs(len(kept), fits.inputs_of(kept)), fits.loss, starts[kept]
        )
        deviances = own.engine.without_limit().outcomes_of(plain).fun
        outcomes.fun[kept] = outcomes.extra[kept, CHI_SQUARE] = deviances
        if own.any_at_edge(outcomes, True):
            self.message += HELD_AT_ZERO

    def _fit(self, own: OwnFits, origins: Floats, shared: Floats, state: BatchState) -> None:
        """Fit the data sets that are defined at the start, and put all outcomes in `state`."""
        fits, everyone, box = own.fits, np.arange(own.fits.count), self._shared_box(own.boxes)
        first = own.solve(shared, origins, check=True)
        is_kept = np.isfinite(first.outcomes.fun) & (first.outcomes.extra[:, DOF] >= 0)
        kept = np.flatnonzero(is_kept)
        state.merge(everyone, first)
        state.outcomes.fun[~is_kept] = state.outcomes.extra[~is_kept] = np.nan
        state.alone, state.outcomes.codes[kept] = 0, Pending.INCONCLUSIVE
        if not len(kept):
            return
        if len(kept) < fits.count:
            own = own._replace(fits=fits.with_inputs(len(kept), fits.inputs_of(kept)))
        free = int(np.count_nonzero(box.lower < box.upper))
        if (dof := int(first.outcomes.extra[kept, DOF].sum()) - free) < 0:
            raise ValueError(f"There are {-dof:,} fewer points than parameters in the global fit.")

        reduced = ReducedEvaluator(own, box, origins[kept], first.part(kept).outcomes)
        found = None
        try:
            result = self._minimise(reduced, origins[kept], own.engine)
            self.message = result.message
            own.require_inside(reduced.best, bool(result.finding.cliffs) or result.verdict in STUCK)
            end = reduced.outcomes_at(result.run.x) if result.success else reduced.best
            found = self._concluded(own, end, result, dof)
        finally:  # Even an interrupted fit gives its best point.
            if found is None:
                found = reduced.best._replace(codes=state.outcomes.codes[kept])
            found.extra[:, DOF] = dof
            for ours, theirs in zip(state.outcomes, found._replace(nfev=reduced.nfevs)):
                ours[kept] = theirs  # type: ignore[index]

    def _shared_box(self, boxes: Floats) -> Box:
        lower, upper = boxes[:, 0, self._is_shared].max(0), boxes[:, 1, self._is_shared].min(0)
        for name in np.array(self.names)[~(lower <= upper)]:
            raise ValueError(
                f"{name} is shared, but no one value meets its bounds or fixed values "
                "in all data sets."
            )
        return Box(lower, upper)

    def _start(self, own: OwnFits, box: Box) -> tuple[Floats, Floats]:
        """Return the starts of all data sets, and that of the shared parameters: their median."""
        is_shared, starts = self._is_shared, own.fits.starts_of(np.arange(own.fits.count)).copy()
        given = starts[np.isfinite(starts[:, is_shared]).all(axis=1)][:, is_shared]
        if not len(given):
            raise ValueError(f"p0 must be finite for the shared {', '.join(self.names)}.")
        starts[:, is_shared] = shared = np.clip(np.median(given, axis=0), *box)
        if not self._unknown.any():
            return starts, shared
        state = BatchState(separate := own.holding(is_shared & ~self._unknown, starts))
        separate.unknown, state.has_evaluated = self._unknown, True
        solve_with_warm_starts(own.engine, separate, state)
        x, codes = state.outcomes.x, state.outcomes.codes
        is_fitted = codes == _MINIMUM
        if not len(fitted := np.flatnonzero(is_fitted if is_fitted.any() else codes == _PLATEAU)):
            return starts, shared

        def trial(i: int) -> tuple[int, float, Floats, Floats]:
            """A median of the fits would mix up terms that some have found in another order."""
            values = np.clip(x[i, is_shared], *box)
            origins = np.where(is_fitted[:, None] | ~self._unknown, x, x[i])
            fun = own.solve(values, origins).outcomes.fun
            return int(np.sum(~np.isfinite(fun))), fun[np.isfinite(fun)].sum(), origins, values

        some = (
            fitted[:: len(fitted) // _CANDIDATES + 1]
            if self._unknown[is_shared].any()
            else fitted[:1]
        )
        return min(map(trial, some.tolist()), key=lambda tried: tried[:2])[2:]

    def _minimise(self, reduced: ReducedEvaluator, origins: Floats, engine: Engine) -> Result:
        """Solve the reduced problem, and again if other starts give a data set a lower minimum.

        On the way from poor shared values, its own parameters may have been trapped.
        """
        given = self._given.settings
        settings = replace(given.common, maxtime=engine.seconds_left, progress=False, workers=None)

        def strategy(solve: Solve, x0: Floats) -> tuple[Run, Finding]:
            start = x0
            for _ in range(MAX_ROUNDS):
                run, finding = try_in_turn(solve, squares_attempts(given.method), start, x0)
                start, others = run.x.copy(), [origins]
                if self._unknown.any():
                    typical = np.median(reduced.outcomes_at(start).x, axis=0)
                    others.append(np.where(self._unknown, typical, origins))
                if solve.is_spent or not any(reduced.try_starts(start, other) for other in others):
                    break
            return run, finding

        return Solve(reduced, settings, None).carry_out(strategy, reduced.best_point, False)

    def _concluded(self, own: OwnFits, found: Outcomes, result: Result, dof: int) -> Outcomes:
        """Return the outcomes with the verdicts and the errors of the whole fit."""
        found, given, fits = found.duplicate(), self._given, own.fits
        codes, extra, n = found.codes, found.extra, len(self._is_shared)
        found.nit[:], squares = result.nit, found.fun.sum()
        if not result.success:
            codes[:] = CODES[result.verdict]
        elif unsettled := np.count_nonzero((codes != _MINIMUM) & (codes != _PLATEAU)):
            codes[codes == _MINIMUM] = CODES[Verdict.UNVERIFIED]
            self.message = (
                f"The shared parameters are unverified, because {unsettled:,} of the data sets "
                "reached no minimum in their own."
            )
        extra[:, CHI_SQUARE] = found.fun
        if isinstance(given.loss, RobustLoss):
            extra[:, CHI_SQUARE], moments = fits.robust_sums(
                given.loss, np.arange(fits.count), found.x
            )
            free = moments[:, 0].sum() - dof
            squares = effective_squares(moments.sum(axis=0), free)
        if (codes == _MINIMUM).any():
            linearizations = Linearizations(fits, given.information, found.x)
            models = LinearModels.of(own.engine.without_limit().outcomes_of(linearizations))
            is_fixed = np.broadcast_to(own.boxes[:, 0] == own.boxes[:, 1], found.x.shape).copy()
            is_fixed[:, self._is_shared] = np.equal(*self._shared_box(own.boxes))
            factors = np.where(np.pad(is_fixed, ((0, 0), (0, 1)))[:, None], 0.0, models.factors)
            arrow = factorise(models._replace(factors=factors), self._is_shared, is_fixed)
            inverses = arrow.covariances(found.x, float(extra[:, CHI_SQUARE].sum()), is_fixed)
            scaled = scale_covariance(inverses, squares, dof, given.absolute_sigma)[0]
            extra[:, :DOF] = scaled.reshape(-1, n * n)
        return found
