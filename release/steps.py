"""The steps that fill the wheel's folder. Each is a process, which fixes Numba's target."""

import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from itertools import repeat
from multiprocessing import get_context

from release import examples
from talweg.linking import cache
from talweg.native import precompiled
from talweg.native.internals.numba_precompiled import (
    COMPILED,
    WheelCache,
    write_module,
    write_object,
)


def lower() -> None:
    """Run the examples, and keep all that they have compiled and linked."""
    for example in examples.EXAMPLES:
        _keep_kernels_of(example)
    for key in cache.stored_keys():
        if content := cache.read(key):
            precompiled.write(precompiled.LINKED, key, content)
    if unreached := _unreached_kernels():
        print("No example reaches these, so they compile at their first use:", *unreached, sep="\n")


def lower_wide_products() -> None:
    """Add the only kernels whose source depends on the CPU. They are not run."""
    _keep_kernels_of(examples.matrix_products)


def finish() -> None:
    """Make the object code of every module, for every baseline."""
    keys = [path.name for path in (precompiled.FOLDER / precompiled.MODULES).iterdir()]
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        for baseline in precompiled.BASELINES:
            print(f"Finishing {len(keys)} kernels for {baseline.name}", flush=True)
            list(pool.map(write_object, keys, repeat(baseline)))


def _keep_kernels_of(example: Callable[[], None]) -> None:
    print(f"Lowering the kernels of {example.__name__.replace('_', ' ')}", flush=True)
    example()
    while COMPILED:
        write_module(*COMPILED.popitem())


def _unreached_kernels() -> list[str]:
    package, found = precompiled.FOLDER.parent, set()
    for path in package.rglob("*.py"):
        if b"\n@kernel" in path.read_bytes():
            module = import_module(".".join(path.relative_to(package.parent).with_suffix("").parts))
            for item in vars(module).values():
                if isinstance(getattr(item, "_cache", None), WheelCache) and not item.signatures:
                    found.add(f"  {item.__module__}.{item.__name__}")
    return sorted(found)


if __name__ == "__main__":
    {step.__name__: step for step in (lower, lower_wide_products, finish)}[sys.argv[1]]()
