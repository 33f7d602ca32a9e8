"""Build the release wheel into dist/, with the kernels in it. This takes some minutes.

Run it on Linux on x86-64, in an environment that has Talweg's requirements. The wheel serves every
platform and Python, but its kernels only the versions of Numba and llvmlite that are installed now.
"""

import argparse
import os
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import llvmlite.binding as llvm

from talweg.native.precompiled import AVX2, AVX512, FOLDER, baseline_for

ROOT = Path(__file__).resolve().parents[1]
WORK = ROOT / "build" / "release"
PROJECT = WORK / "project"


def copy_project() -> None:
    """Make the copy that the kernels are added to, so that the clone stays as it is."""
    shutil.rmtree(WORK, ignore_errors=True)
    shutil.copytree(ROOT / "src", PROJECT / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, PROJECT)
    (PROJECT / "src" / "talweg" / FOLDER.name).mkdir()  # With it, Talweg lists what it compiles.


def run_step(step: str, features: tuple[str, ...] = AVX2) -> None:
    """Run a step of `release.steps` on the copy, with empty caches and none of our settings."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("NUMBA_", "TALWEG_"))}
    environment |= {
        "PYTHONPATH": str(PROJECT / "src"),
        "NUMBA_CACHE_DIR": str(WORK / "kernels"),
        "NUMBA_CPU_NAME": "x86-64-v3",
        "NUMBA_CPU_FEATURES": ",".join(features),
        "NUMBA_DISABLE_INTEL_SVML": "1",  # A user's machine may not have that library.
        "TALWEG_CACHE_DIR": str(WORK / "linked"),
        "TALWEG_NUM_THREADS": "2",  # Some kernels run only if there is a second thread.
    }
    run("release.steps", step, environment=environment)


def run(*arguments: str | Path, environment: dict[str, str] | None = None) -> None:
    if subprocess.run([sys.executable, "-m", *arguments], cwd=ROOT, env=environment).returncode:
        sys.exit(f"No wheel was built, since this failed: {' '.join(map(str, arguments))}")


def main() -> None:
    argparse.ArgumentParser(prog="python -m release", description=__doc__).parse_args()
    triple = llvm.get_process_triple()
    is_linux_on_x86 = sys.platform == "linux" and triple.startswith("x86_64")
    if not (is_linux_on_x86 and baseline_for(triple, llvm.get_host_cpu_features().flatten())):
        sys.exit("The wheel can only be built on Linux, on an x86-64 processor with AVX2.")
    copy_project()
    run_step("lower")
    run_step("lower_wide_products", AVX512)
    run_step("finish")
    run("pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", ROOT / "dist", PROJECT)
    compilers = " and ".join(f"{name} {metadata.version(name)}" for name in ("numba", "llvmlite"))
    print(f"The wheel is in {ROOT / 'dist'}. Its kernels are for {compilers}.")


if __name__ == "__main__":
    main()
