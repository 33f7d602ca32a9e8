"""Curves of the value or the gradient norm against the work done, prepared for any renderer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Literal

import numpy as np

from talweg.errors import unknown_name
from talweg.lab.runs.benchmark import Benchmark
from talweg.lab.runs.theory import predicted_factor
from talweg.lab.runs.timed_runs import TimedRun, best_of
from talweg.native.kernel import Floats
from talweg.plotting.colours import MARKERS
from talweg.plotting.formatting import LARGEST, unit_of_time
from talweg.plotting.thinning import thin

Work = Literal["iterations", "evaluations", "time"]
WORK: dict[Work, str] = {"iterations": "nit", "evaluations": "nfev", "time": "seconds"}
"""What a curve can run against, and where a history keeps it."""

SPREAD_FOR_LOG = 30
MARGIN = 0.03  # Of an axis, at each end: room for a whole marker.
_THEORY_ABOVE = 4.0  # So that the line of a theory that holds is not hidden by the run's own.


@dataclass(frozen=True)
class ConvergenceCurve:
    """Points that are never clipped or rounded. A `marker` shows the last, which may be alone."""

    label: str
    colour: str
    x: Floats
    y: Floats
    is_theory: bool = False
    marker: str = ""
    run_label: str = ""
    """The label of the run that it belongs to."""


@dataclass(frozen=True)
class Axis:
    name: str
    limits: tuple[float, float]
    is_log: bool
    is_count: bool = False
    zero: float | None = None
    """Where a logarithmic axis shows the zeros that its data have, on a line of their own."""

    @classmethod
    def around(cls, name: str, low: float, high: float, is_log: bool, has_zero: bool) -> "Axis":
        """Return an axis with margins. If it `is_log`, `low` is the least positive number."""
        if not is_log:
            margin = MARGIN * (high - low) or abs(high) or 1.0
            margin = max(margin, math.ulp(low), math.ulp(high))
            return cls(name, (low - margin, high + margin), False)
        margin = max(math.exp(MARGIN * (math.log(high) - math.log(low))), 1.2)
        zero = low / max(margin**2, 2) if has_zero else None
        return cls(name, ((zero or low) / margin, high * margin), True, zero=zero)

    def placed(self, data: Floats) -> Floats:
        """Return the coordinates at which `data` are drawn."""
        return data if self.zero is None else np.where(data == 0, self.zero, data)

    def shares(self, data: Floats) -> Floats:
        """Return how far along the axis `data` lie, and at most one length beyond its ends."""
        scale = np.log if self.is_log else np.asarray
        low, high = scale(self.limits)
        with np.errstate(all="ignore"):
            return np.clip((scale(self.placed(data)) - low) / (high - low), -1, 2)


@dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    curves: Sequence[ConvergenceCurve]


def check_work(against: str) -> None:
    if against not in WORK:
        raise unknown_name("measure of work", against, WORK)


def convergence(
    benchmark: Benchmark,
    runs: list[TimedRun],
    quantity: str,
    against: Work,
    theory: bool = True,
    log: bool | None = None,
    most: int = 2000,
) -> Chart:
    """Return the chart of the "value" or the "gradient" of recorded runs.

    The work has a logarithmic axis if `log`, or by default if the runs differ widely in it.
    """
    check_work(against)
    if quantity == "gradient":
        runs = [run for run in runs if run.result.run.method.uses_gradient] or runs
    across, works = _work_axis(runs, against, log)
    gaps = _gaps(benchmark, runs) if quantity == "value" else None
    if quantity == "gradient":
        name, levels = "gradient norm", [run.result.history.gradient_norm for run in runs]
    else:
        name, levels = gaps or ("value", [run.result.history.fun for run in runs])
    up = _level_axis(name, runs, levels)

    curves = []
    for run, work, level, marker in zip(runs, works, levels, cycle(MARKERS)):
        label = run.label if run.result.success else f"{run.label}: {run.result.verdict}"
        curves.append(ConvergenceCurve(label, run.colour, work, level, False, marker, run.label))
        if theory and against == "iterations" and (gaps or quantity == "gradient"):
            if (line := _theory(benchmark, run, level, 2 if gaps else 1)) is not None:
                curves.append(replace(line, run_label=run.label))
    curves = [_thinned(curve, across, up, most) for curve in curves]
    return Chart(benchmark.title, across, up, [curve for curve in curves if len(curve.x)])


def _work_axis(runs: list[TimedRun], against: Work, log: bool | None) -> tuple[Axis, list[Floats]]:
    """Return the axis of the work, and that of each run in its unit."""
    works = [getattr(run.result.history, WORK[against]).astype(float) for run in runs]
    name, is_count = str(against), against != "time"
    if not is_count:
        unit, size = unit_of_time(max(work[-1] for work in works))
        name, works = f"time ({unit})", [work / size for work in works]
    totals = [work[-1] or 1.0 for work in works]
    if log is None:  # A method that never converges must not squeeze the others into a corner.
        log = max(totals) > SPREAD_FOR_LOG * min(totals)
    first = min(work[work > 0].min(initial=max(totals)) for work in works) if log else 0.0
    axis = Axis.around(name, first, max(totals), log, any(work[0] == 0 for work in works))
    return replace(axis, is_count=is_count), works


def _gaps(benchmark: Benchmark, runs: list[TimedRun]) -> tuple[str, list[Floats]] | None:
    """Return how far each value lies above the lowest, with a name for that, if there is one."""
    best, values = best_of(runs).result, [run.result.history.fun for run in runs]
    if not best.success:
        return None
    remaining = best.finding.remaining
    minimum = best.fun - (remaining if 0 < remaining < math.inf else 0.0)
    if benchmark.constraints:  # Infeasible points lie on either side.
        return "|value − best minimum found|", [np.abs(value - minimum) for value in values]
    lows = [np.nanmin(value, initial=minimum) for value in values]
    if any(run.has_diverged and low < minimum for run, low in zip(runs, lows)):
        return None
    name = "best minimum found" if min(lows) == minimum else "lowest seen"
    return f"value above the {name}", [value - min(lows) for value in values]


def _level_axis(name: str, runs: list[TimedRun], levels: list[Floats]) -> Axis:
    """Return an axis that holds all but what diverges or spikes, which is seen to leave."""
    known = [y[np.isfinite(y)] for y in levels]
    everything = np.concatenate(known)
    is_log = everything.min(initial=0) == 0 and bool(everything.any())
    seen = np.concatenate([y[:2] if run.has_diverged else y for run, y in zip(runs, known)])
    least = 1 / LARGEST if is_log else -LARGEST
    seen = np.clip(seen[seen > 0] if is_log else seen, least, LARGEST)
    low, high = (float(seen.min()), float(seen.max())) if len(seen) else (float(is_log),) * 2
    # Where each run starts and, unless it diverges, where it ends.
    ends = [y[[0, 0 if run.has_diverged else -1]] for run, y in zip(runs, known) if len(y)]
    if (top := float(np.max(ends, initial=low))) > low:
        high = min(high, 1e4 * top if is_log else top + 2 * (top - low))
    if is_log and any(run.has_diverged for run in runs):
        high *= 30
    return Axis.around(name, low, high, is_log, not everything.all())


def _theory(
    benchmark: Benchmark, run: TimedRun, level: Floats, power: int
) -> ConvergenceCurve | None:
    """Return the line that has the predicted slope, a little above the end of the run."""
    factor = predicted_factor(benchmark, run)
    has_converged = level[-1] < 1e-3 * level[0]  # Not so if it found a higher minimum.
    # Rounding can take a gap to zero, which has no slope.
    nit, level = run.result.history.nit[level > 0], level[level > 0]
    if factor is None or not has_converged or len(nit) < 2:
        return None
    last, factor = nit[-1], factor**power
    # A run that oscillates may stop in a trough, so the line follows its upper envelope.
    late = slice(len(level) * 3 // 4, None)
    end = np.max(level[late] * factor ** (last - nit[late]))
    decades = max(math.log10(level[0]) - math.log10(end), 1)
    reach = min(last, decades / -math.log10(factor))
    steps: Floats = np.unique(np.round([np.linspace(0, last, 80), np.geomspace(1, last, 80)]))
    places = min(12, 2 - math.floor(math.log10(1 - factor)))
    label = f"theory: × {factor:.{places}f} a step"
    if getattr(run.solver.method, "step", None) == "exact":  # A bound, and so from the start.
        start = _THEORY_ABOVE * level[0]
        return ConvergenceCurve(f"{label} or less", run.colour, steps, start * factor**steps, True)
    first = math.floor(last - reach)
    steps = np.union1d(first, steps[steps > first])
    line = _THEORY_ABOVE * np.exp(math.log(end) + math.log(factor) * (steps - last))
    return ConvergenceCurve(label, run.colour, steps, line, is_theory=True)


def _thinned(curve: ConvergenceCurve, across: Axis, up: Axis, most: int) -> ConvergenceCurve:
    """Return at `most` so many of the finite points of a curve."""
    rows = np.flatnonzero(np.isfinite(curve.y))
    if len(rows) > most:
        kept = thin(np.column_stack([across.shares(curve.x[rows]), up.shares(curve.y[rows])]), most)
        # A straight stretch needs no points for its shape, but does for the pointer to rest on.
        spread = np.linspace(0, len(rows) - 1, most - len(kept)).astype(int)
        rows = rows[np.union1d(kept, spread)]
    return replace(curve, x=curve.x[rows], y=curve.y[rows])
