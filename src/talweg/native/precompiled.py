"""The folder of compiled code that a release wheel carries. A clone has none.

Each file is named after a hash of all that it was made from, so stale code is never found. Any
fault in a file only costs a compile.
"""

import zlib
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).parents[1] / "_precompiled"

MODULES = "modules"
"""The subfolder of the kernels' LLVM modules. Their object code is in that of each baseline."""
LINKED = "linked"
"""The subfolder of what `linking.cache` would hold."""


class Baseline(NamedTuple):
    """A system and a family of processors, by LLVM's names, and the features that it needs."""

    triple: str
    cpu: str
    features: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return f"{_without_vendor(self.triple)}-{self.cpu}"


# The levels of the x86-64 psABI.
AVX2 = (
    *"+cx16 +sahf +popcnt +crc32 +sse3 +ssse3 +sse4.1 +sse4.2".split(),
    *"+avx +avx2 +bmi +bmi2 +f16c +fma +lzcnt +movbe +xsave".split(),
)
AVX512 = (*AVX2, *"+avx512f +avx512bw +avx512cd +avx512dq +avx512vl".split())
# All else of Zen 4 that LLVM may use unasked. Its remaining features serve only intrinsics.
_ZEN4 = (
    *AVX512,
    *"+adx +prfchw +sse4a +gfni +pclmul +vpclmulqdq +avx512bf16 +avx512bitalg +avx512ifma".split(),
    *"+avx512vbmi +avx512vbmi2 +avx512vnni +avx512vpopcntdq".split(),
)
# LLVM vectorises by 512 bits for Zen 4, and by 256 for Intel's AVX-512. That decides both the speed
# and the order of a sum, so each has its own code.
_X86 = {"znver4": _ZEN4, "x86-64-v4": AVX512, "x86-64-v3": AVX2}

BASELINES = (
    *(Baseline("x86_64-unknown-linux-gnu", *family) for family in _X86.items()),
    *(Baseline("x86_64-pc-windows-msvc", *family) for family in _X86.items()),
    Baseline("aarch64-unknown-linux-gnu", "generic"),
)
"""Those for which the wheel has object code, each before any that needs less."""


def baseline_for(triple: str, features: str) -> Baseline | None:
    """Return the best baseline whose code runs on a system with these features, if any does."""
    system, present = _without_vendor(triple), set(features.split(","))
    for baseline in BASELINES:
        if _without_vendor(baseline.triple) == system and present.issuperset(baseline.features):
            return baseline
    return None


def _without_vendor(triple: str) -> str:
    architecture, _, *system = triple.split("-")
    return "-".join([architecture, *system])


def read(subfolder: str, key: str) -> bytes | None:
    """Return what was written under `key`, unless it is missing or fails zlib's checksum."""
    try:
        return zlib.decompress((FOLDER / subfolder / key).read_bytes())
    except (OSError, zlib.error):
        return None


def write(subfolder: str, key: str, content: bytes) -> None:
    from talweg.files import replacing  # At the top, it would count in every kernel's stamp.

    (FOLDER / subfolder).mkdir(parents=True, exist_ok=True)
    with replacing(FOLDER / subfolder / key) as file:
        file.write(zlib.compress(content, zlib.Z_BEST_COMPRESSION))
