"""A wheel's kernels are used where they suit, and are otherwise only a compile lost."""

import ctypes
import re
import runpy
import shutil
import sys
from pathlib import Path

import llvmlite
import numba
import numpy as np
import pytest

import talweg
from talweg.linking import cache
from talweg.native import kernel as kernels
from talweg.native import precompiled
from talweg.native.internals import numba_precompiled as wheel
from talweg.native.internals.numba_core import has_fma, target
from talweg.native.precompiled import AVX2, AVX512, BASELINES, baseline_for

pytestmark = pytest.mark.skipif(not has_fma(), reason="No wheel is built on such a processor.")

SOURCE = """
from numba import types
from numba.extending import intrinsic

from talweg.native.kernel import address_of_function, kernel
from talweg.native.lanes import Lanes


@intrinsic
def fma(typing, a, b, c):
    def build(context, builder, signature, arguments):
        a, b, c = (Lanes(builder, argument) for argument in arguments)
        return a.fma(b, c).value

    return types.float64(a, b, c), build


def square_minus(offset):
    def run(x):
        return fma(x[0], x[0], -offset)

    run.__module__ = "talweg.errors"  # Only Talweg's kernels are kept.
    return kernel(run)


def address_of_double():
    def double(n):
        return 2 * n

    double.__module__ = "talweg.errors"
    return address_of_function(double, types.int64(types.int64))
"""
X = np.array([1 + 2.0**-30])
ROUNDED_TWICE, FUSED = 2.0**-29, 2.0**-29 + 2.0**-60
HERE = baseline_for(target()[0], target()[2])
LINUX = "x86_64-unknown-linux-gnu"


class Installation:
    """A wheel that has the module of one kernel, in an environment in which nothing has run."""

    def __init__(self, folder):
        self.script, self.disk = folder / "tiny.py", folder / "cache"
        self.script.write_text(SOURCE)
        self.tiny = runpy.run_path(str(self.script))
        assert self.origin() == "compiled"
        self.key = self.pack()

    def pack(self):
        key, code = wheel.COMPILED.popitem()
        wheel.write_module(key, code)
        shutil.rmtree(self.disk)
        return key

    def origin(self, offset=1.0, expected=FUSED):
        """Run the kernel as a new process would, and return where its code came from."""
        before = set(self.disk.rglob("*.nbc"))
        compiled = self.tiny["square_minus"](offset)
        assert compiled(X) == expected
        if compiled.stats.cache_misses:
            return "compiled"
        return "ready" if set(self.disk.rglob("*.nbc")) == before else "finished"


@pytest.fixture
def installed(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(precompiled, "FOLDER", tmp_path / "wheel")
    monkeypatch.setattr(wheel, "COMPILED", {})
    precompiled.FOLDER.mkdir()
    return Installation(tmp_path)


def truncate(subfolder):
    (path,) = (precompiled.FOLDER / subfolder).iterdir()
    path.write_bytes(path.read_bytes()[:-1])


def test_a_module_is_finished_once(installed):
    assert [installed.origin(), installed.origin()] == ["finished", "ready"]


@pytest.mark.skipif(HERE is None, reason="The wheel has no object code for this machine.")
def test_only_sound_object_code_of_this_baseline_is_loaded(installed):
    for baseline in BASELINES:
        wheel.write_object(installed.key, baseline)
    assert installed.origin() == "ready"
    truncate(HERE.name)
    assert installed.origin() == "finished"


def test_a_function_with_the_c_convention(installed):
    installed.tiny["address_of_double"]()
    installed.pack()
    double = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(installed.tiny["address_of_double"]())
    assert double(21) == 42 and not wheel.COMPILED


def test_compiled_code_can_call_a_kernel_from_the_wheel(installed):
    callee = installed.tiny["square_minus"](1.0)
    assert kernels.kernel(lambda x: 2 * callee(x))(X) == 2 * FUSED and callee.stats.cache_hits


def test_no_place_to_write(installed, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_LOCATOR_CLASSES", "UserProvidedCacheLocator")
    installed.disk.touch()
    assert installed.origin() == "ready"


def test_a_processor_without_fma_rounds_as_its_compiler_does(installed, monkeypatch):
    if not target()[0].startswith("x86_64"):
        pytest.skip("Every Arm processor has the instruction.")
    old = wheel._codegen_for(precompiled.Baseline(target()[0], "x86-64"))
    finish = wheel._finish
    monkeypatch.setattr(wheel, "has_fma", lambda: False)
    monkeypatch.setattr(wheel, "_finish", lambda lowered, _, *rest: finish(lowered, old, *rest))
    assert installed.origin(expected=ROUNDED_TWICE) == "finished"


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (kernels, "stamp", lambda module: "another"),
        (kernels, "CHECKS_BOUNDS", not kernels.CHECKS_BOUNDS),
        (numba, "__version__", "0.1"),
        (llvmlite, "__version__", "0.1"),
        (wheel, "_PYTHONS", [(3, sys.version_info.minor + 1)]),
        (wheel, "_impl_info", {"offsetof_env_body": 32}),
        (wheel, "target", lambda: ("s390x-unknown-linux-gnu", "z15", "")),
        (wheel.llvm, "address_of_symbol", lambda name: None),
    ],
    ids=lambda part: part if isinstance(part, str) else "",
)
def test_a_change_in_what_the_code_assumes(installed, monkeypatch, owner, name, value):
    monkeypatch.setattr(owner, name, value)
    assert installed.origin() == "compiled"


def test_another_closure_source_or_a_damaged_module(installed):
    assert installed.origin(0.0, X[0] ** 2) == "compiled"
    installed.script.write_text(SOURCE + "\n")
    wheel._digest_of_file.cache_clear()
    assert installed.origin() == "compiled"
    installed.script.write_text(SOURCE)
    wheel._digest_of_file.cache_clear()
    shutil.rmtree(installed.disk)
    truncate(precompiled.MODULES)
    assert installed.origin() == "compiled"


@pytest.mark.parametrize(
    ("triple", "features", "name"),
    [
        (LINUX, BASELINES[0].features, "x86_64-linux-gnu-znver4"),
        (LINUX, (*AVX512, "+gfni", "-sse4a"), "x86_64-linux-gnu-x86-64-v4"),
        ("x86_64-conda-linux-gnu", (*AVX2, "-avx512f"), "x86_64-linux-gnu-x86-64-v3"),
        ("x86_64-pc-windows-msvc", AVX2, "x86_64-windows-msvc-x86-64-v3"),
        ("aarch64-unknown-linux-gnu", (), "aarch64-linux-gnu-generic"),
        (LINUX, [feature.replace("+fma", "-fma") for feature in AVX512], None),
        ("x86_64-unknown-linux-musl", AVX2, None),
        ("arm64-apple-darwin24.1.0", (), None),
    ],
)
def test_the_choice_of_baseline(triple, features, name):
    assert getattr(baseline_for(triple, ",".join(features)), "name", None) == name


def test_linked_modules_come_from_the_wheel_too(tmp_path, monkeypatch):
    monkeypatch.setenv("TALWEG_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(precompiled, "FOLDER", tmp_path / "wheel")
    precompiled.write(precompiled.LINKED, "a", b"code")
    assert cache.read("a") == b"code" and cache.read("b") is None


def test_no_other_kernel_depends_on_the_machine_that_lowers_it():
    package = Path(talweg.__file__).parent
    asks = re.compile(rb"\b(target|has_fma)\(\)|CLOCK_RETURNS|sys\.(platform|version_info)")
    defines = re.compile(rb"@(kernel|helper|summing|inlined|intrinsic)\b")
    sources = [(path.name, path.read_bytes()) for path in package.rglob("*.py")]
    found = {name for name, text in sources if asks.search(text) and defines.search(text)}
    assert found == {"products.py", "cpython.py"}, (
        "A kernel that depends on the machine needs a name for each variant, as in products.py."
    )
