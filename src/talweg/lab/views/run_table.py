"""The table of timed runs, with a row for each."""

from typing import Any

from talweg.lab.runs.benchmark import Benchmark
from talweg.lab.runs.timed_runs import TimedRun
from talweg.lab.views.table import Column
from talweg.plotting.formatting import count, digits, duration, format_value

_COLUMNS = (
    Column("method", "method"),
    Column("rate", "rate", digits(6)),
    Column("tuned", "tuned"),
    Column("iterations", "iterations", count),
    Column("evaluations", "evaluations", count),
    Column("seconds", "time", duration),
    Column("value", "value", format_value),
    Column("distance", "distance", digits(2)),
    Column("verdict", "verdict"),
)


def run_row(benchmark: Benchmark, run: TimedRun) -> dict[str, Any]:
    result = run.result
    return {
        "method": run.label,
        "rate": run.solver.rate,
        "tuned": run.solver.is_tuned,
        "iterations": result.nit,
        "evaluations": result.nfev,
        "seconds": run.seconds,
        "value": result.fun,
        "distance": benchmark.distance(result.run.x),
        "verdict": str(result.verdict),
    }


def columns_for(rows: list[dict[str, Any]]) -> list[Column]:
    """Return the columns of `run_row`, without those that are empty in all `rows`."""
    is_empty = {
        "rate": all(row["rate"] is None for row in rows),
        "tuned": not any(row["tuned"] for row in rows),
        "distance": all(row["distance"] != row["distance"] for row in rows),
    }
    return [column for column in _COLUMNS if not is_empty.get(column.key)]
