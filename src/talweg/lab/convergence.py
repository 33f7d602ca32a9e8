"""Curves of the value or the gradient norm against the work done, prepared for any renderer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from talweg.errors import unknown_name
from talweg.lab.laps import Lap, best_of
from talweg.lab.spelling import unit_of_time
from talweg.lab.terrain import Terrain
from talweg.lab.theory import predicted_factor
from talweg.lab.thinning import thin
from talweg.native.kernel import Floats

WORK = {"iterations": "nit", "evaluations": "nfev", "time": "seconds"}
"""What a curve can run against, and where a history keeps it."""

_SPREAD_FOR_LOG = 30
_THEORY_ABOVE = 4.0  # So that the line of a theory that holds is not hidden by the run's own.


@dataclass(frozen=True)
class Curve:
    label: str
    colour: str
    x: Floats
    y: Floats
    is_theory: bool = False


@dataclass(frozen=True)
class Chart:
    """Curves on axes, each of which has a name, limits, and a logarithmic scale or not."""

    title: str
    names: tuple[str, str]
    limits: tuple[tuple[float, float], tuple[float, float]]
    is_log: tuple[bool, bool]
    curves: Sequence[Curve]


def convergence(
    terrain: Terrain,
    laps: list[Lap],
    quantity: str,
    against: str,
    theory: bool = True,
    log: bool | None = None,
    most: int = 2000,
) -> Chart:
    """Return the chart of the "value" or the "gradient" of recorded laps.

    The work has a logarithmic axis if `log`, or by default if the laps differ widely in it.
    """
    if against not in WORK:
        raise unknown_name("measure of work", against, WORK)
    if quantity == "gradient":
        laps = [lap for lap in laps if lap.result.run.method.uses_gradient] or laps
    histories = [lap.result.history for lap in laps]
    works = [getattr(history, WORK[against]).astype(float) for history in histories]
    across = against
    if against == "time":
        across, size = unit_of_time(max(work[-1] for work in works))
        across, works = f"time ({across})", [work / size for work in works]
    has_gap = quantity == "value" and best_of(laps).result.success
    if quantity == "gradient":
        name, levels = "gradient norm", [history.gradient_norm for history in histories]
    elif has_gap:
        name, levels = "value above the best minimum found", _gaps(laps)
    else:
        name, levels = "value", [history.fun for history in histories]
    is_log = quantity == "gradient" or has_gap or all(np.all(y[np.isfinite(y)] > 0) for y in levels)
    limits = _vertical_limits(laps, levels, is_log)

    # A method that never arrives must not squeeze the others into a corner.
    totals = [max(work[-1], 1e-9 if against == "time" else 1) for work in works]
    log = max(totals) > _SPREAD_FOR_LOG * min(totals) if log is None else log
    first = min(work[work > 0].min(initial=max(totals)) for work in works)
    span = (first / 1.2, max(totals) * 1.3) if log else (0.0, max(totals) * 1.03)
    chart = Chart(terrain.title, (across, name), (span, limits), (log, is_log), ())

    curves = []
    for lap, work, level in zip(laps, works, levels):
        label = lap.label if lap.result.success else f"{lap.label}: {lap.result.verdict}"
        curves.append(_fitted(chart, Curve(label, lap.colour, work, level), most))
        if theory and against == "iterations" and (has_gap or quantity == "gradient"):
            if (line := _theory(terrain, lap, level, 2 if has_gap else 1)) is not None:
                curves.append(_fitted(chart, line, most))
    return replace(chart, curves=[curve for curve in curves if len(curve.x)])


def _gaps(laps: list[Lap]) -> list[Floats]:
    """Return how far each value lies from that of the best minimum."""
    best = best_of(laps).result
    remaining = best.finding.remaining
    lowest = best.fun - (remaining if 0 < remaining < math.inf else 0.0)
    gaps = [np.abs(lap.result.history.fun - lowest) for lap in laps]
    start = max(float(gap[0]) for gap in gaps) or 1.0
    floor = max(2e-16 * abs(lowest), 1e-20 * min(start, 1.0))
    return [np.maximum(gap, floor) for gap in gaps]


def _vertical_limits(laps: list[Lap], levels: list[Floats], is_log: bool) -> tuple[float, float]:
    """Return limits that hold all but what runs away, which is seen to leave."""
    seen = np.concatenate([y[:2] if lap.ran_away else y for lap, y in zip(laps, levels)])
    starts = np.array([y[0] for y in levels])
    seen = seen[(np.abs(seen) < 1e290) & ((seen > 0) | (not is_log))]
    if not len(seen):
        return 0.1, 10.0
    low, high = float(seen.min()), float(seen.max())
    if not is_log:
        high = min(high, starts.max() + 2 * (starts.max() - low)) if starts.max() > low else high
        margin = 0.05 * (high - low) or abs(high) or 1.0
        return low - margin, high + margin
    if (start := np.nan_to_num(starts, posinf=0).max()) > 0:
        low, high = max(low, 1e-22 * min(start, 1.0)), min(high, 1e4 * start)
    return low / 3, high * (100 if any(lap.ran_away for lap in laps) else 3)


def _theory(terrain: Terrain, lap: Lap, level: Floats, power: int) -> Curve | None:
    """Return the line that has the predicted slope, a little above the end of the run."""
    factor = predicted_factor(terrain, lap)
    has_arrived = level[-1] < 1e-3 * level[0]  # Not so if it found a higher minimum.
    if factor is None or not has_arrived or not level[-1] > 0:
        return None
    last, factor = lap.result.nit, factor**power
    # A run that swings may stop in a trough, so the line rests on the crests before it.
    late = slice(len(level) * 3 // 4, None)
    end = np.nanmax(level[late] * factor ** (last - lap.result.history.nit[late]))
    reach = min(last, math.log(max(level[0] / end, 10)) / -math.log(factor))
    steps = np.unique([np.linspace(last - reach, last, 80), np.geomspace(1, last, 80)])
    steps = steps[steps >= last - reach]
    places = min(12, 2 - math.floor(math.log10(1 - factor)))
    label = f"theory: × {factor:.{places}f} a step"
    if getattr(lap.entrant.method, "step", None) == "exact":  # A bound, and so from the start.
        steps, start = np.linspace(0, last, 80), _THEORY_ABOVE * level[0]
        return Curve(f"{label} or less", lap.colour, steps, start * factor**steps, True)
    line = _THEORY_ABOVE * end * factor ** (steps - last)
    return Curve(label, lap.colour, steps, line, is_theory=True)


def _fitted(chart: Chart, curve: Curve, most: int) -> Curve:
    """Return the part of a curve that can be drawn, thinned for the chart's axes."""
    known = ~np.isnan(curve.y)
    columns, places = [], []
    for data, (low, high), is_log in zip((curve.x, curve.y), chart.limits, chart.is_log):
        if is_log:
            column = np.clip(data[known], low, high * 1e6)  # A zero stands at the edge.
            places.append(np.log(column / low) / math.log(high / low))
        else:
            column = np.clip(data[known], low - 9 * (high - low), high + 9 * (high - low))
            places.append((column - low) / (high - low))
        columns.append(column)
    kept = thin(np.column_stack(places), most)
    return replace(curve, x=columns[0][kept], y=columns[1][kept])
