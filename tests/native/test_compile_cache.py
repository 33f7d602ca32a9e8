"""The machine code on disk is only ever a saving: whatever befalls it, a kernel gives its value."""

import ast
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest

from talweg.native import kernel as kernels
from talweg.native.kernel import kernel

SOURCE = """
import ctypes
import sys

from numba import types

from talweg.native.kernel import address_of_function, helper, kernel


@helper
def up(x):
    return x + 0x1234567


@helper
def down(x):
    return x - 0x1234567


def following(rule):
    def run(x):
        return rule(x)

    run.__module__ = "talweg.errors"  # Only Talweg's kernels are kept.
    return run


def through_address(rule):
    def task(x):
        return rule(x)

    address = address_of_function(task, types.int64(types.int64))
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(address)


if __name__ == "__main__":
    for rule in map(globals().get, sys.argv[1:]):
        assert kernel(following(rule))(1) == through_address(rule)(1) == rule(1)
"""
STEP = 0x1234567


@pytest.fixture
def script(tmp_path):
    (tmp_path / "tiny.py").write_text(SOURCE)
    return tmp_path / "tiny.py"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def fresh(script, folder):
    """Makes the same kernel anew, as another process would."""
    tiny = runpy.run_path(str(script))
    return lambda rule="up": kernel(tiny["following"](tiny[rule]))


def is_loaded(compiled):
    """Check the kernel's value, and return whether it came from the disk."""
    assert compiled(1) == 1 + STEP
    return bool(compiled.stats.cache_hits)


def files_in(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def with_other_code(content):
    old, new = (number.to_bytes(4, "little") for number in (STEP, STEP + 1))
    assert old in content
    return content.replace(old, new)


DAMAGE = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "zeroed": lambda content: bytes(len(content)),
    "garbled": lambda content: content[::-1],
    "another constant in the machine code": with_other_code,
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_file_is_compiled_anew_and_mended(fresh, folder, damage):
    assert not is_loaded(fresh())
    (path,) = files_in(folder)
    path.write_bytes(damage(path.read_bytes()))
    assert not is_loaded(fresh())
    assert is_loaded(fresh()) and files_in(folder) == [path]


def test_the_sound_file_of_another_kernel_is_not_taken(fresh, folder):
    fresh("down")(1)
    (other,) = files_in(folder)
    fresh()(1)
    (own,) = set(files_in(folder)) - {other}
    shutil.copy(other, own)
    assert not is_loaded(fresh())


def test_each_signature_is_kept(fresh):
    fresh()(0.5)
    assert not is_loaded(fresh())
    again = fresh()
    assert again(0.5) == STEP + 0.5 and is_loaded(again) and not again.stats.cache_misses


def test_a_folder_in_place_of_the_file(fresh, folder):
    fresh()(1)
    (path,) = files_in(folder)
    path.unlink()
    path.mkdir()
    assert not is_loaded(fresh()) and not files_in(folder)


def test_a_folder_that_vanishes_or_becomes_a_file(fresh, folder):
    first, second = fresh(), fresh()
    shutil.rmtree(folder)
    assert not is_loaded(first) and files_in(folder)
    shutil.rmtree(folder)
    folder.touch()
    assert not is_loaded(second)


def test_no_place_to_write(fresh, script, folder, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_LOCATOR_CLASSES", "UserProvidedCacheLocator")
    folder.touch()
    compiled = fresh()
    assert compiled.stats.cache_path is None and not is_loaded(compiled)


@pytest.mark.skipif(os.name != "posix", reason="Only there can the size of files be limited.")
def test_a_write_that_fails_halfway_leaves_nothing(script, folder):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))\n"
    script.write_text(limit + SOURCE)
    subprocess.run([sys.executable, "-B", script, "up"], check=True, capture_output=True)
    assert folder.is_dir() and not files_in(folder)


def test_closures_from_concurrent_processes_stay_apart(script, folder):
    writers = [subprocess.Popen([sys.executable, script, rule]) for rule in ("up", "down", "up")]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    written = {path: path.stat().st_mtime_ns for path in files_in(folder)}
    subprocess.run([sys.executable, script, "up", "down"], check=True)
    assert len(written) == 4
    assert {path: path.stat().st_mtime_ns for path in files_in(folder)} == written


@pytest.mark.parametrize(
    "statement",
    [
        "from talweg.part import a, b",
        "from talweg.part import a as first, b as second",
        "from talweg.part import (\n    a,  # A remark.\n    b,\n)",
        "from talweg.part.b import name",
        "from talweg.part.a import name_from_b",
        "from talweg.part import name_from_b",
        "import talweg.part.b",
        "def closure():\n    from talweg.part.b import name",
    ],
)
def test_a_change_in_an_imported_module_changes_the_stamp(tmp_path, monkeypatch, statement):
    (part := tmp_path / "talweg" / "part").mkdir(parents=True)
    (part.parent / "user.py").write_text(statement)
    for module in ("a", "__init__"):
        passes_on = "from talweg.part.b import name as name_from_b" * ("from_b" in statement)
        (part / f"{module}.py").write_text(passes_on)
    monkeypatch.setattr(kernels, "_SOURCES", str(tmp_path))
    for name in ("_read", "_is_package"):
        monkeypatch.setattr(kernels, name, getattr(kernels, name).__wrapped__)
    stamps = set()
    for source in ("name = 1", "name = 2"):
        (part / "b.py").write_text(source)
        stamps.add(kernels.stamp.__wrapped__("talweg.user"))
    assert len(stamps) == 2


def test_the_search_for_imports_finds_all_that_python_parses():
    root = Path(kernels._SOURCES)
    paths = {
        ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): path
        for path in (root / "talweg").rglob("*.py")
    }
    for module, path in paths.items():
        parsed = set()
        for node in ast.parse(path.read_bytes()).body:
            if isinstance(node, ast.ImportFrom):
                assert not node.level, f"{module} has a relative import."
                parsed |= {node.module, *(f"{node.module}.{name.name}" for name in node.names)}
            elif isinstance(node, ast.Import):
                parsed |= {name.name for name in node.names}
        assert parsed & paths.keys() <= set(kernels._read(module).imports), module
