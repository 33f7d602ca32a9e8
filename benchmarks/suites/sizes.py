"""Every feature through every interface, at every size, beside its fastest peer."""

import math
import sys
from collections.abc import Iterator

from benchmarks.corners import batches, commands, estimates, rows, solving, variables
from benchmarks.corners.case import Case, Timing, measure
from benchmarks.harness import Table, duration, speed_up

PAGE = "sizes.md"
BEHIND = 0.05
"""The seconds by which a call may lose to SciPy or scikit-learn."""

GROUPS = (
    (variables, "By variables", "The function is a robust smoothing of a noisy signal."),
    (rows, "By rows", "Fits are of a damped wave with 4 parameters. Tables have 8 columns."),
    (
        batches,
        "Batches, global search and the lab",
        "A loop's time is scaled up from 100 problems.",
    ),
    (
        solving,
        "Equations, lines and solver models",
        "Sizes are numbers of unknowns, of points or of problems. Models have 3 parameters, and "
        "`fit_many` gives each data set 10 points. A loop's time is scaled up from a few problems.",
    ),
    (
        estimates,
        "Likelihoods, counts and errors in x",
        "Models have 3 parameters. Fits come with standard errors, and profiles are of all three.",
    ),
    (commands, "Commands", "Each time is that of a whole process, so every call is a first one."),
)
COLUMNS = ("Work", "Size", "First call", "Later calls", "Fastest peer", "Its time", "Speed-up")


def usual_time(timing: Timing) -> float:
    """Return the best time of what the user would call today."""
    times = [t for name, t in timing.peers.items() if name.startswith(("SciPy", "scikit-learn"))]
    return min(times, default=math.inf)


def row(case: Case, timing: Timing) -> list[str]:
    ours = [duration(t) if t < math.inf else "too slow" for t in (timing.first, timing.later)]
    ours[1] += "" if timing.is_accurate else ", **less accurate**"
    peer, theirs = min(timing.peers.items(), key=lambda item: item[1], default=("", math.inf))
    if theirs == math.inf:
        return [case.work, case.size, *ours, "none gets there" if peer else "", "", "", ""]
    ratio, usual = theirs / timing.later, usual_time(timing) / timing.later
    marked = speed_up(ratio) if ratio >= 1 else f"**{speed_up(ratio)}**"
    over_usual = speed_up(usual) if usual < math.inf else ""
    return [case.work, case.size, *ours, peer, duration(theirs), marked, over_usual]


def run() -> Iterator[Table]:
    tables, losses = [], []
    for module, heading, method in GROUPS:
        timed = {}
        for case in module.cases():
            timing = measure(case)
            timed.setdefault(case.work, []).append(row(case, timing))
            print(*timed[case.work][-1], sep=" | ", file=sys.stderr)
            if max(timing.first, timing.later) > (usual := usual_time(timing)) + BEHIND:
                losses.append([heading, *timed[case.work][-1][:4], duration(usual)])
        by_work = [line for lines in timed.values() for line in lines]
        tables.append(Table(heading, method, (*COLUMNS, "Over SciPy or scikit-learn"), by_work))
    yield Table(
        f"More than {duration(BEHIND)} behind",
        "Every case in which a first or a later call loses so much to SciPy or scikit-learn.",
        ("Table", *COLUMNS[:4], "Theirs"),
        losses,
    )
    yield from tables
