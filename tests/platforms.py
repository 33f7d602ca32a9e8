"""Runs tests on another platform or another Python, from Linux on x86-64.

    python3 -m tests.platforms arm
    python3 -m tests.platforms windows tests/fitting -x
    python3 -m tests.platforms linux --python 3.15

Further arguments go to pytest. Unless they name tests, those of the native code, the methods and
the command line run. Python comes from conda-forge, by micromamba, and the libraries are PyPI's
wheels. Both are kept in ~/.cache/talweg-platforms, which may be deleted.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "talweg-platforms"
TESTS = "tests/native tests/linking tests/methods tests/cli"
ARM_LIBRARIES = Path("/usr/aarch64-linux-gnu")


def start_natively(folder: Path) -> list[str | Path]:
    os.environ["PYTHONPATH"] = f"{ROOT / 'src'}:{folder / 'wheels'}"
    os.environ["PYTHONPYCACHEPREFIX"] = str(folder / "bytecode")
    return [folder / "python/bin/python"]


def start_in_qemu(folder: Path) -> list[str | Path]:
    """Return a script that becomes `sys.executable`, so that child processes are emulated too."""
    (python,) = start_natively(folder)
    script = folder / "python/bin/emulated-python"
    script.write_text(f'#!/bin/sh\nexec qemu-aarch64 -0 "$0" {shlex.quote(str(python))} "$@"\n')
    script.chmod(0o755)
    os.environ["QEMU_LD_PREFIX"] = str(ARM_LIBRARIES)
    # A real and common core. QEMU's default has every extension that it can emulate.
    os.environ.setdefault("QEMU_CPU", "neoverse-n1")
    return [script]


def start_in_wine(folder: Path) -> list[str | Path]:
    def on_windows(*paths: Path) -> str:
        return ";".join(str(PureWindowsPath("Z:", path)) for path in paths)

    os.environ["PYTHONPATH"] = on_windows(ROOT / "src", folder / "wheels")
    os.environ["PYTHONPYCACHEPREFIX"] = on_windows(folder / "bytecode")
    os.environ["WINEPATH"] = on_windows(folder / "python/Library/bin")
    os.environ["WINEPREFIX"] = str(folder / "wine")
    os.environ.setdefault("WINEDEBUG", "-all")
    # Microsoft's C runtime, which comes with Python, in place of Wine's. No WMI, and no offers to
    # download .NET and a browser or entries in the desktop's menus.
    os.environ["WINEDLLOVERRIDES"] = "ucrtbase=n,b;wbemprox,mscoree,mshtml,winemenubuilder.exe=d"
    if not (configured := folder / "wine/configured").exists():
        run("wine", "winecfg", "-v", "win10")
        configured.touch()
    # Under Wine, Python does not start if one of its standard streams is a file.
    piped = 'wine "$@" </dev/null 2>&1 | cat'
    return ["bash", "-o", "pipefail", "-c", piped, "wine", folder / "python/python.exe"]


class Platform(NamedTuple):
    """Its names for conda and for uv, how to start its Python, and the emulator that this needs.

    `packages` maps each Debian package to a program or a file that it provides.
    """

    conda: str
    wheels: str
    start: Callable[[Path], list[str | Path]]
    packages: dict[str, str | Path]


PLATFORMS = {
    "arm": Platform(
        "linux-aarch64",
        "aarch64-manylinux_2_28",
        start_in_qemu,
        {
            "qemu-user": "qemu-aarch64",
            "libstdc++6-arm64-cross": ARM_LIBRARIES / "lib/libstdc++.so.6",
        },
    ),
    "windows": Platform("win-64", "x86_64-pc-windows-msvc", start_in_wine, {"wine": "wine"}),
    "linux": Platform("linux-64", "x86_64-manylinux_2_28", start_natively, {}),
}


def run(*command: str | Path) -> None:
    if subprocess.run(command, cwd=ROOT).returncode:
        sys.exit(f"This step of the set-up failed: {shlex.join(map(str, command))}")


def install_emulator(packages: dict[str, str | Path]) -> None:
    missing = [
        package
        for package, provided in packages.items()
        if not (provided.exists() if isinstance(provided, Path) else shutil.which(provided))
    ]
    if not missing:
        return
    if os.geteuid() or not shutil.which("apt-get"):
        sys.exit(f"Install the emulator first. On Debian: sudo apt-get install {' '.join(missing)}")
    run("apt-get", "update", "-qq")
    run("apt-get", "install", "-y", "-qq", "--no-install-recommends", *missing)


def install_from_conda(prefix: Path, platform: str, package: str) -> None:
    if (installed := prefix / "installed").exists():
        return
    if not shutil.which("micromamba"):
        sys.exit("Install micromamba first, which fetches the other Python from conda-forge.")
    shutil.rmtree(prefix, ignore_errors=True)  # What an interrupted installation left.
    channel = ["--override-channels", "--channel", "conda-forge", "--platform", platform]
    run("micromamba", "create", "--quiet", "--yes", "--prefix", prefix, *channel, package)
    installed.touch()


def install_wheels(target: Path, platform: str, version: str) -> None:
    """Use uv, since pip would evaluate the markers of requirements for this machine."""
    install_from_conda(CACHE / "uv", "linux-64", "uv")
    run(
        *(CACHE / "uv/bin/uv", "pip", "install", "--quiet", "--python", sys.executable),
        *("--target", target, "--python-platform", platform, "--python-version", version),
        *("--only-binary", ":all:", "--requirements", "pyproject.toml", "--extra", "test"),
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        "python3 -m tests.platforms",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("platform", choices=PLATFORMS)
    parser.add_argument("--python", default="3.12", metavar="VERSION", help="default: %(default)s")
    options, for_pytest = parser.parse_known_args()
    platform, folder = PLATFORMS[options.platform], CACHE / f"{options.platform}-{options.python}"
    install_emulator(platform.packages)
    install_from_conda(folder / "python", platform.conda, f"python={options.python}")
    install_wheels(folder / "wheels", platform.wheels, options.python)
    os.environ.pop("OPENBLAS_CORETYPE", None)  # A choice for this machine can crash another build.
    command = [*platform.start(folder), "-m", "pytest", "-o", f"testpaths={TESTS}", *for_pytest]
    os.chdir(ROOT)
    os.execvp(command[0], command)


if __name__ == "__main__":
    main()
