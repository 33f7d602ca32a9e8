"""All that a live page holds beyond its recording, as data for `page/script/live`."""

import zlib
from base64 import b64encode
from collections.abc import Sequence
from typing import Any

from talweg.batch.device.module import dispatched
from talweg.batch.outcomes import VERDICTS, Pending
from talweg.lab.live import session
from talweg.lab.live.modules import FOR_PROGRAM, linked_modules, search_kernel
from talweg.lab.live.records import Records
from talweg.lab.runs.benchmark import Benchmark
from talweg.lab.runs.solvers import Solver
from talweg.lab.runs.timed_runs import DIVERGENCE_RATIO, DIVERGENT
from talweg.linking.link import link
from talweg.linking.objectives import LinkedPaths
from talweg.linking.webassembly import IMPORTED
from talweg.methods.history import COLUMNS, most_rows
from talweg.plotting.formatting import one_line, shortened
from talweg.progress import ProgressLog

_SLICE_WORK = 5e5  # Nominal nanoseconds of steps between two looks at the clock.
_STEP_WORK = 30  # For the driver and the recorder.
_GRID_WORK = 3e7  # For the values of a zoomed map, which should take no more than two frames.
_SIDES = 15, 141  # The fewest and the most points along a side of that map.


def payload(
    benchmark: Benchmark, linked: LinkedPaths, solvers: Sequence[Solver], progress: ProgressLog
) -> dict[str, Any]:
    """Return the code and the memory that run the solvers on a function, or raise Unsupported."""
    n = benchmark.size
    entry, frames = dispatched(linked)
    program = link(entry, FOR_PROGRAM)
    searches = [search_kernel(solver.method) for solver in solvers if solver.method]
    modules = linked_modules(searches, progress) | {"program": program}
    # A module is longer than its constants with their padding.
    layout = Records(linked, frames, n, benchmark.bounds).layout(len(program), entry.stack)
    side = min(max(int((_GRID_WORK / (linked.cost + 100 * n)) ** 0.5), _SIDES[0]), _SIDES[1])
    return layout | {
        "image": _packed(layout["image"]),
        "modules": {name: _packed(code) for name, code in modules.items()},
        "imported": IMPORTED,
        "n": n,
        "rows": most_rows(n),
        "columns": COLUMNS,
        "slice": 1 + int(_SLICE_WORK / (linked.cost + n * n + _STEP_WORK)),
        "side": side,
        "verdicts": list(map(str, VERDICTS)),
        "failed": session.FAILED,
        "offPath": Pending.OFF_PATH.value,
        "divergence": {"ratio": DIVERGENCE_RATIO, "verdicts": list(map(str, DIVERGENT))},
        "title": one_line(benchmark.title),
        "variables": shortened(", ".join(benchmark.names), 80),
        "bounds": None if benchmark.bounds is None else list(benchmark.bounds),
        "minima": benchmark.minima,
    }


def _packed(content: bytes) -> str:
    return b64encode(zlib.compress(content)).decode()
