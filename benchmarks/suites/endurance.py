"""Whether memory levels off in a process that keeps meeting new functions."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import talweg as tw
from benchmarks.harness import Table

FUNCTIONS = 10_000
COMPILE_EVERY = 20
UFUNCS = (np.sin, np.tanh, np.arctan, np.arcsinh, np.positive)


def function(number: int) -> Callable[[Any], Any]:
    """Return a function whose structure spells `number` in base 5. Its minimum is at ones."""

    def objective(x: Any) -> Any:
        z, rest = x - 1, number
        for _ in range(6):
            rest, digit = divmod(rest, len(UFUNCS))
            z = UFUNCS[digit](z)
        return np.sum(z**2 + (x - 1) ** 2)

    return objective


def resident_megabytes() -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmRSS")) / 1024


def main() -> None:
    for number in range(1, FUNCTIONS + 1):
        fun, start = function(number), np.zeros(3)
        is_compiled = number % COMPILE_EVERY == 0
        result = tw.Problem(fun, start).minimize() if is_compiled else tw.minimize(fun, start)
        assert result.success and result.derivatives == "exact"
        if number % (FUNCTIONS // 5) == 0:
            print(f"{number:,} {resident_megabytes():.0f}")


def run() -> Iterator[Table]:
    if sys.platform == "linux":
        lines = subprocess.check_output([sys.executable, "-m", __name__], text=True).splitlines()
        yield Table(
            "Memory over many functions",
            "One process solves functions that all differ in structure, and compiles every "
            f"{COMPILE_EVERY}th as a `Problem`.",
            ("Functions solved", "Resident memory, MB"),
            [line.split() for line in lines],
        )


if __name__ == "__main__":
    main()
