"""Whether our own matrix product, thread pool and sort earn their place beside the libraries'.

Each contender runs in a process of its own, since idle threads of BLAS or the pool spin for a
while on the cores that the other needs.
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_info

from benchmarks.harness import Table, duration, seconds, speed_up
from talweg.graph.linalg import MATMUL
from talweg.graph.movement import sum_to, transpose
from talweg.graph.node import Graph, Node, Shape
from talweg.graph.sorting import order_of, sorted_values
from talweg.native import products
from talweg.native.interface import Interface
from talweg.native.memory import aligned_zeros
from talweg.native.pool import THREADS
from talweg.native.program import Program

PRODUCTS = [
    (shape, dtype, is_transposed)
    for shape in [
        (8, 8, 8),
        (32, 64, 10),
        (64, 64, 64),
        (128, 784, 128),
        (20_000, 100, 10),
        (256, 256, 256),
        (512, 512, 512),
        (1024, 1024, 1024),
    ]
    for dtype, is_transposed in [("float64", False), ("float32", True)]
]
LOOPS = [20_000, 50_000, 200_000, 2_000_000]
SORTS = [100, 1000, 10_000, 100_000, 1_000_000]


def program(
    build: Callable[[Node, Node], Node], shapes: tuple[Shape, Shape], dtype: str = "float64"
) -> Callable[[], object]:
    """Return a call of the compiled `build(x, v)` on random arrays."""
    graph = Graph()
    inputs = [graph.input(name, shape) for name, shape in zip("xv", shapes)]
    out = build(*inputs)
    compiled = Program(graph.constant(0), graph.constant(0), out, Interface(0, [], np.dtype(dtype)))
    compiled.compile()
    arrays = [aligned_zeros((node.size,), dtype) for node in (*inputs, out)]
    for array in arrays:
        array[:] = np.random.default_rng(0).normal(size=len(array))
    return partial(compiled.bind([], []), *arrays)


def each(work: Callable[[], object]) -> float:
    """Return the seconds of one call, from runs of calls that last about a millisecond."""
    calls = range(1 + int(1e-3 / seconds(work, budget=0)))
    return seconds(lambda: [work() for _ in calls], budget=0.1) / len(calls)


def time_products(are_ours: bool) -> Iterator[float]:
    products.is_ours = lambda *shape: are_ours
    for (m, k, n), dtype, is_transposed in PRODUCTS:

        def build(a: Node, b: Node, shape: Shape = (m, n), flip: bool = is_transposed) -> Node:
            return a.graph.make(MATMUL, (a, transpose(b) if flip else b), shape)

        yield each(program(build, ((m, k), (n, k) if is_transposed else (k, n)), dtype))


def time_loops(parts: int) -> Iterator[float]:
    """Cut each loop into so many `parts`, of which an executor is given all but one."""

    def build(x: Node, v: Node) -> Node:
        return sum_to(np.logaddexp(0.0, x * v), ())

    with ThreadPoolExecutor(max(1, parts - 1)) as executor:
        for length in LOOPS:
            own, *others = [program(build, ((length // parts,),) * 2) for _ in range(parts)]

            def work(own: Any = own, others: Any = others) -> None:
                futures = [executor.submit(other) for other in others]
                own()
                for future in futures:
                    future.result()

            yield each(work)


def apart(job: Callable[..., Any], argument: Any, threads: int) -> list[float]:
    """Return the times of a job in a new process, where BLAS and the pool have so many threads."""
    names = "TALWEG_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"
    environment = os.environ | dict.fromkeys(names, str(threads))
    command = [sys.executable, "-m", __name__, job.__name__, json.dumps(argument)]
    return json.loads(subprocess.check_output(command, env=environment))


def product_table() -> Table:
    alone, together = (
        zip(apart(time_products, True, threads), apart(time_products, False, threads))
        for threads in (1, THREADS)
    )
    rows = [
        [
            " × ".join(f"{extent:,}" for extent in shape),
            dtype + ", B transposed" * is_transposed,
            "Talweg's" if products.is_ours(*shape) else "BLAS",
            *(cell for ours, blas in pairs for cell in (duration(ours), speed_up(blas / ours))),
        ]
        for (shape, dtype, is_transposed), *pairs in zip(PRODUCTS, alone, together)
    ]
    libraries = [each for each in threadpool_info() if each["user_api"] == "blas"]
    kernels = ", ".join({str(each.get("architecture", each["prefix"])) for each in libraries})
    return Table(
        "Matrix products against BLAS",
        "A @ B inside a program, by Talweg's tiles, with the speed-up over SciPy's BLAS "
        f"({kernels} kernels) in their place.",
        ["Shape", "Form", "In use", "One thread", "Speed-up", f"{THREADS} threads", "Speed-up"],
        rows,
    )


def pool_table() -> Table:
    times = apart(time_loops, 1, THREADS), apart(time_loops, 1, 1), apart(time_loops, THREADS, 1)
    return Table(
        "The thread pool",
        f"A sum of softplus terms on {THREADS} threads. The executor is a `ThreadPoolExecutor` "
        "that runs the same machine code on equal parts, while the caller runs one.",
        ["Terms", "The pool", "Speed-up over one thread", "Speed-up over the executor"],
        [
            [f"{length:,}", duration(ours), *(speed_up(other / ours) for other in others)]
            for length, ours, *others in zip(LOOPS, *times)
        ],
    )


def sort_table() -> Table:
    rows = []
    for length in SORTS:
        x, row = np.random.default_rng(0).normal(size=length), [f"{length:,}"]
        for operation, peer in [(sorted_values, np.sort), (order_of, np.argsort)]:
            ours = each(program(lambda x, v, apply=operation: apply(x), ((length,), (1,))))
            row += [duration(ours), speed_up(each(partial(peer, x)) / ours)]
        rows.append(row)
    return Table(
        "Sorting against NumPy",
        "Normal random numbers, by the sorting network inside a program.",
        ["Length", "Values", "Speed-up over `sort`", "Order", "Speed-up over `argsort`"],
        rows,
    )


def run() -> Iterator[Table]:
    yield product_table()
    yield pool_table()
    yield sort_table()


if __name__ == "__main__":
    print(json.dumps(list(globals()[sys.argv[1]](json.loads(sys.argv[2])))))
