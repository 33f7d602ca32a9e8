"""Run benchmarks and print their tables.

Each module in `benchmarks/suites` is a suite, and has `run()`, which yields tables. It may name
its own `PAGE` of the manual.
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

DOCS = Path(__file__).parents[1] / "docs"
PACKAGES = (
    "numpy",
    "numba",
    "scipy",
    "jax",
    "optimistix",
    "diffrax",
    "pydiffsol",
    "optax",
    "nlopt",
    "casadi",
    "cma",
    "iminuit",
    "lmfit",
    "odrpack",
    "torch",
    "scikit-learn",
    "pandas",
)


def machine() -> str:
    installed = {package.name.lower(): package.version for package in metadata.distributions()}
    versions = ", ".join(f"{name} {installed[name]}" for name in PACKAGES if name in installed)
    return (
        f"Measured on {os.cpu_count()} cores ({llvmlite.binding.get_host_cpu_name()}) under "
        f"{platform.system()}, with Python {platform.python_version()}, {versions}.\n"
    )


def write_section(path: Path, name: str, text: str) -> None:
    """Replace the part of a page that lies between the markers for `name`."""
    opening, closing = f"<!-- {name} -->", f"<!-- /{name} -->"
    section = f"{opening}\n{text}{closing}"
    page, found = re.subn(
        f"{opening}.*{closing}", lambda _: section, path.read_text("utf-8"), flags=re.DOTALL
    )
    draft = path.with_suffix(".tmp")
    draft.write_text(page if found else f"{page}\n{section}\n", "utf-8")
    draft.replace(path)


def main() -> None:
    known = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(known)}; by default all")
    parser.add_argument("--write", action="store_true", help="put the tables in the manual")
    arguments = parser.parse_args()
    print(machine())
    for name in arguments.suites or known:
        suite, tables = importlib.import_module(f"benchmarks.suites.{name}"), []
        for table in suite.run():
            print(table, flush=True)
            tables.append(str(table))
        if arguments.write:
            page = DOCS / getattr(suite, "PAGE", "benchmarks.md")
            write_section(page, "machine", machine())
            write_section(page, name, "\n".join(tables))


if __name__ == "__main__":
    main()
