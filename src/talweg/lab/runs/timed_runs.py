"""One method's run in a study."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from talweg.lab.runs.entrants import Entrant
from talweg.lab.runs.terrain import Terrain
from talweg.lab.views.table import Column
from talweg.native.kernel import Floats
from talweg.plotting.formatting import count, digits, duration, spell_value
from talweg.solve.result import Result
from talweg.verdict.verdict import Verdict

RUNAWAY = (Verdict.DIVERGED, Verdict.UNBOUNDED)

_ASTRAY = 1e8  # Times the size of the start.
_COLUMNS = (
    Column("method", "method"),
    Column("rate", "rate", digits(6)),
    Column("tuned", "tuned"),
    Column("iterations", "iterations", count),
    Column("evaluations", "evaluations", count),
    Column("seconds", "time", duration),
    Column("value", "value", spell_value),
    Column("distance", "distance", digits(2)),
    Column("verdict", "verdict"),
)


@dataclass(frozen=True)
class Lap:
    """An entrant's result, the seconds that it took, and the colour in which it is drawn."""

    entrant: Entrant
    result: Result
    seconds: float
    colour: str

    @property
    def label(self) -> str:
        return self.entrant.label

    @property
    def ran_away(self) -> bool:
        """Whether it ended far away, if only because its budget ran out before it overflowed."""
        result, run = self.result, self.result.run
        is_far = np.abs(run.x).max() > _ASTRAY * max(np.abs(self.start).max(), 1.0)
        return result.verdict in RUNAWAY or bool(is_far and not result.success)

    @property
    def start(self) -> Floats:
        return self.result.run.x0 if self.result.history is None else self.result.history.x[0]

    @property
    def outcome(self) -> str:
        """A few words for a legend."""
        steps = f"{self.result.nit:,} step{'s' * (self.result.nit != 1)}"
        return steps if self.result.success else f"{self.result.verdict} after {steps}"

    def row(self, terrain: Terrain) -> dict[str, Any]:
        result = self.result
        return {
            "method": self.label,
            "rate": self.entrant.rate,
            "tuned": self.entrant.is_tuned,
            "iterations": result.nit,
            "evaluations": result.nfev,
            "seconds": self.seconds,
            "value": result.fun,
            "distance": terrain.distance(result.run.x),
            "verdict": str(result.verdict),
        }


def columns_for(rows: list[dict[str, Any]]) -> list[Column]:
    """Return the columns of `Lap.row`, without those that have nothing to say."""
    is_empty = {
        "rate": all(row["rate"] is None for row in rows),
        "tuned": not any(row["tuned"] for row in rows),
        "distance": all(row["distance"] != row["distance"] for row in rows),
    }
    return [column for column in _COLUMNS if not is_empty.get(column.key)]


def best_of(laps: list[Lap]) -> Lap:
    """Return the lowest success, or else the lowest of those that stayed near."""

    def key(lap: Lap) -> tuple[bool, bool, bool, float]:
        value = lap.result.fun
        return not lap.result.success, lap.ran_away, value != value, value

    return min(laps, key=key)
