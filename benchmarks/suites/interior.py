"""Large nonlinear programs, against CasADi and Ipopt."""

import math
import tracemalloc
from collections.abc import Iterator, Mapping

from benchmarks import programs
from benchmarks.harness import Table, duration, forget_functions, geometric_mean, once, speed_up
from benchmarks.ipopt import by_ipopt

AS_LOW = 1e-7
"""Relative to Ipopt's value, whose own tolerance is 1e-8."""
COLUMNS = ("Program", "Sizes", "Solved", "By Ipopt", "Lower", "Higher", "First call", "Later call")


def compare(heading: str, chosen: Mapping[programs.Factory, tuple[int, ...]]) -> Table:
    rows, totals, firsts, laters = [], [0] * 4, [], []
    for factory, sizes in chosen.items():
        counts, first, later = [0] * 4, [], []
        for size in sizes:
            program = factory(size)
            peer = by_ipopt(program)
            forget_functions()
            cold, result, warm = once(program.solve), program.solve(), once(program.solve)
            if warm < 0.3:
                warm = min(warm, once(program.solve), once(program.solve))
            gap = (result.fun - peer.value) / max(abs(peer.value), 1e-3) if result.success else 0.0
            found = result.success, not math.isnan(peer.value), gap < -AS_LOW, gap > AS_LOW
            counts = [count + is_so for count, is_so in zip(counts, found)]
            if found[0] and found[1]:
                first.append((peer.building + peer.solving) / cold)
                later.append(peer.solving / warm)
        ratios = [", ".join(map(speed_up, each)) for each in (first, later)]
        rows.append(
            [factory.__name__, ", ".join(f"{n:,}" for n in sizes), *map(str, counts), *ratios]
        )
        totals, firsts, laters = (
            [a + b for a, b in zip(totals, counts)],
            firsts + first,
            laters + later,
        )
    means = [
        f"**{speed_up(mean)}** (target {target}x{'' if mean >= target else ', **missed**'})"
        for mean, target in ((geometric_mean(firsts), 3), (geometric_mean(laters), 2))
    ]
    rows.append(
        ["**All**, geometric mean", str(sum(map(len, chosen.values()))), *map(str, totals), *means]
    )
    return Table(
        heading,
        "Whole calls of `minimize` with the verdict. A first call is set against CasADi's building "
        "plus Ipopt's solving, and a later one against Ipopt's solving alone, where both succeed. "
        f"Lower and higher count the values that differ from Ipopt's by more than {AS_LOW:g} of it.",
        COLUMNS,
        rows,
    )


def growth() -> Table:
    rows = []
    for size in (200, 2000, 20_000):
        program = programs.cart_pole(size)
        forget_functions()
        tracemalloc.start()
        steps = program.solve().nit
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        n, taken = len(program.x0), once(program.solve)
        each = duration(taken / steps / n), f"{peak / n / 1000:.1f} kB"
        rows.append([f"{n:,}", str(steps), duration(taken), *each])
    return Table(
        "Growth of the interior-point method",
        "The cart and pole on finer meshes. Memory is the peak of a first call.",
        (
            "Variables",
            "Steps",
            "Later call",
            "For each step and variable",
            "Memory for each variable",
        ),
        rows,
    )


def run() -> Iterator[Table]:
    by_ipopt(programs.rocket(20))  # Each side loads its code.
    programs.rocket(50).solve()
    yield compare("Sparse programs", programs.TEXTBOOK)
    yield compare("More such programs, written after the method", programs.LATER)
    yield growth()
