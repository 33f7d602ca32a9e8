"""Checks a device's outcomes against the CPU's, for a few problems of each call.

The two round differently, and a search can amplify that until it ends at another minimum. So where
they differ, the CPU solves the problem again from starts that differ far more than by rounding. It
is a disagreement only if those ends lie much closer together than to the device's.
"""

import numpy as np

from talweg.batch.engine import Engine, low_discrepancy
from talweg.batch.outcomes import CODES, VERDICTS, Outcomes, Pending
from talweg.batch.problems import ProblemSet
from talweg.batch.rows import BatchedArray
from talweg.batch.state import BatchState
from talweg.errors import DeviceError
from talweg.native.kernel import Floats
from talweg.solve.settings import Settings
from talweg.verdict.verdict import Verdict

CHECKED = 8
"""Problems in each call. A fault of the compiler or of a copy shows in most problems."""

_REPEATS, _PERTURBATION = 16, 1e-12  # Thousands of times the rounding.
_SPREADS = 100  # The range of the repeats is a rough estimate of what rounding can do.
_OF_VALUE, _OF_POINT, _OF_EXTRA = 1e-8, 1e-6, 1e-4
"""Relative tolerances. Values place a minimum only to about √ε, and errors are good to a few
digits. They are far from rounding, since a false alarm would cost the user the whole batch."""
_HAS_END = CODES[Verdict.MINIMUM], CODES[Verdict.BUDGET]  # Others may have run off anywhere.


def require_agreement(batch: ProblemSet, state: BatchState, is_complete: bool) -> None:
    """Raise a DeviceError if the CPU finds another answer to a problem that the device solved.

    Unless the search `is_complete`, the second pass that gives some fits their errors may be cut.
    """
    cpu, solved = Engine(1, Settings(progress=False)), np.flatnonzero(state.on_device)
    if not len(sample := np.unique(solved[low_discrepancy(len(solved), CHECKED)])):
        return
    expected = cpu.outcomes_of(batch.with_inputs(len(sample), batch.inputs_of(sample)))
    for i, problem in enumerate(sample.tolist()):
        found = _row(state.outcomes, problem)
        found = found if is_complete else found._replace(extra=expected.extra[i : i + 1])
        start = batch.starts_of(np.array([problem]))[0]
        if _difference(found, _row(expected, i), start) is None:
            continue
        repeats = cpu.outcomes_of(_perturbed(batch, problem, start))
        if (difference := _difference(found, repeats, start)) is not None:
            raise DeviceError(
                f"The GPU and the CPU disagree about problem {problem}: {difference}. None of the "
                "GPU's results can be trusted. Leave out device, and please report this."
            )


def _row(outcomes: Outcomes, i: int) -> Outcomes:
    return Outcomes._make(column[i : i + 1] for column in outcomes)


def _perturbed(batch: ProblemSet, problem: int, start: Floats) -> ProblemSet:
    noise = np.random.default_rng(0).uniform(-1, 1, (_REPEATS, len(start)))
    starts = start + _PERTURBATION * noise * np.where(start, start, 1.0)
    starts[0] = start
    own = np.array([problem])
    others = [rows and BatchedArray(rows.take(own), 1, (1,)) for rows in batch.inputs[1:]]
    return batch.with_inputs(_REPEATS, [BatchedArray(starts, 1, (_REPEATS,)), *others])


def _difference(found: Outcomes, expected: Outcomes, start: Floats) -> str | None:
    """Say how one outcome differs from the first of those `expected`, beyond their own spread."""
    code, usual = int(found.codes[0]), int(expected.codes[0])
    if (expected.codes != usual).any():
        return None
    if code != usual:
        verdict = VERDICTS[usual] if usual < Pending.WAITING else Verdict.UNVERIFIED
        return f"its verdict is '{VERDICTS[code]}' on the one, and '{verdict}' on the other"
    if code not in _HAS_END:
        return None
    with np.errstate(all="ignore"):
        x, fun, extra = (np.abs(column[0]) for column in (expected.x, expected.fun, expected.extra))
        largest = np.max(extra, initial=0.0, where=np.isfinite(extra))
        columns = {
            "its point": (found.x, expected.x, _OF_POINT * max(x.max(), np.abs(start).max())),
            "its value": (found.fun, expected.fun, _OF_VALUE * max(fun, 1.0)),
            "its covariance": (
                found.extra,
                expected.extra,
                _OF_EXTRA * extra + _OF_VALUE * largest,
            ),
        }
        for name, (ours, theirs, tolerance) in columns.items():
            is_steady = _are_same(theirs, theirs[0]).all(axis=0)
            spread = np.where(is_steady, 0.0, np.nan_to_num(np.ptp(theirs, axis=0), nan=np.inf))
            allowed = np.nan_to_num(tolerance, posinf=0.0) + _SPREADS * spread
            is_near = (np.abs(ours[0] - theirs[0]) <= allowed) | (allowed == np.inf)
            if not np.all(is_near | _are_same(ours[0], theirs[0])):
                return f"{name} is {ours[0]} on the one, and {theirs[0]} on the other"
    return None


def _are_same(a: Floats, b: Floats) -> np.ndarray:
    return (a == b) | (np.isnan(a) & np.isnan(b))
