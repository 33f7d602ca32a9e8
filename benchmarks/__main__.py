"""Run benchmarks and print their tables.

Each module in `benchmarks/suites` is a suite, and has `run()`, which yields tables.
"""

import argparse
import importlib
import os
import pkgutil
import platform
import re
from importlib import metadata
from pathlib import Path

import llvmlite.binding

from benchmarks import suites

MANUAL = Path(__file__).parents[1] / "docs" / "benchmarks.md"
PACKAGES = ("numpy", "numba", "scipy", "jax", "optimistix", "optax", "nlopt", "torch")


def machine() -> str:
    installed = {package.name.lower(): package.version for package in metadata.distributions()}
    versions = ", ".join(f"{name} {installed[name]}" for name in PACKAGES if name in installed)
    return (
        f"Measured on {os.cpu_count()} cores ({llvmlite.binding.get_host_cpu_name()}) under "
        f"{platform.system()}, with Python {platform.python_version()}, {versions}.\n"
    )


def write_section(name: str, text: str) -> None:
    """Replace the part of the manual that lies between the markers for `name`."""
    opening, closing = f"<!-- {name} -->", f"<!-- /{name} -->"
    section = f"{opening}\n{text}{closing}"
    page, found = re.subn(
        f"{opening}.*{closing}", lambda _: section, MANUAL.read_text("utf-8"), flags=re.DOTALL
    )
    draft = MANUAL.with_suffix(".tmp")
    draft.write_text(page if found else f"{page}\n{section}\n", "utf-8")
    draft.replace(MANUAL)


def main() -> None:
    known = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(known)}; by default all")
    parser.add_argument("--write", action="store_true", help="put the tables in the manual")
    arguments = parser.parse_args()
    print(machine())
    for name in arguments.suites or known:
        tables = []
        for table in importlib.import_module(f"benchmarks.suites.{name}").run():
            print(table, flush=True)
            tables.append(str(table))
        if arguments.write:
            write_section("machine", machine())
            write_section(name, "\n".join(tables))


if __name__ == "__main__":
    main()
