"""Each assumption about a library's internals is broken here, to see what then happens."""

import ctypes
import os
import subprocess
import sys
import threading
import time

import numba
import numpy as np
import pytest
import scipy.special as sp

import talweg as tw
from talweg.native import pool
from talweg.native.internals import cpython, numpy_ufuncs

KERNELS = """
import ctypes
import sys

import numba
import numpy as np

exec(sys.argv[1])

from talweg.native.kernel import address_of_function, helper, kernel
from talweg.native.pointers import floats_at


@helper
def element(a, i):
    return a[i]


def run(a, i):
    return element(a, i)


def callback(address, i):
    return int(element(floats_at(address, 2), i))


run.__module__ = "talweg.errors"  # Only Talweg's kernels are kept on disk.
run, numbers, word = kernel(run), np.array([5.0, 6.0, 7.0]), numba.int64
address = address_of_function(callback, word(word, word))
callback = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 3)(address)


def test_within():
    assert run(numbers[:2], 1) == callback(numbers.ctypes.data, 1) == 6


def test_kernel_beyond():
    run(numbers[:2], 2)


def test_callback_beyond():
    callback(numbers.ctypes.data, 2)


test_within()
"""


def python(folder, *arguments, **variables):
    paths = os.pathsep.join(map(os.path.abspath, sys.path))
    variables |= {"NUMBA_CACHE_DIR": str(folder / "cache"), "PYTHONPATH": paths}
    command, environment = [sys.executable, *arguments], os.environ | variables
    return subprocess.run(command, cwd=folder, env=environment, text=True, capture_output=True)


@pytest.mark.parametrize(
    ("owner", "name", "status", "consequence"),
    [
        ("codegen.JITCPUCodegen", "_module_pass_manager", 0, "more slowly"),
        ("caching", "IndexDataCacheFile", 0, "compile in every process"),
        ("cpu.CPUTargetOptions", "_nrt", 1, "InternalsError"),
    ],
)
def test_another_numba(tmp_path, owner, name, status, consequence):
    # What Numba itself needs is put back once Talweg has looked for it.
    damage = f"""
import numba.core.caching
heir = numba.core.{owner}
owner = next(each for each in getattr(heir, "__mro__", [heir]) if {name!r} in vars(each))
kept = getattr(owner, {name!r})
delattr(owner, {name!r})
import talweg.native.kernel
setattr(owner, {name!r}, kept)
"""
    (tmp_path / "kernels.py").write_text(KERNELS)
    done = python(tmp_path, "kernels.py", damage)
    assert done.returncode == status, done.stderr
    assert all(part in done.stderr for part in (f"Numba {numba.__version__}", name, consequence))


def test_bounds_checks_fail_a_test_even_where_unchecked_code_is_cached(tmp_path):
    (tmp_path / "test_overruns.py").write_text(KERNELS.replace("exec(sys.argv[1])", ""))
    command = "-m pytest -q -W error::pytest.PytestUnraisableExceptionWarning".split()
    unchecked = python(tmp_path, *command, NUMBA_BOUNDSCHECK="0")
    checked = python(tmp_path, *command, NUMBA_BOUNDSCHECK="1")
    assert "3 passed" in unchecked.stdout
    assert "2 failed, 1 passed" in checked.stdout and "index is out of bounds" in checked.stdout


def test_another_layout_of_ufuncs_makes_a_black_box(monkeypatch):
    class Shifted(ctypes.Structure):
        _fields_ = (("new", ctypes.c_int64), *numpy_ufuncs._Ufunc._fields_)

    def objective(x):
        return np.sum((np.arcsinh(x) - sp.erf(0.3 * x) - 0.25) ** 2)

    monkeypatch.setattr(numpy_ufuncs, "_Ufunc", Shifted)
    numpy_ufuncs.ufunc_loop.cache_clear()
    result = tw.minimize(objective, np.ones(7))
    assert result.fun < 1e-12 and f"NumPy {np.__version__}" in str(result)
    with pytest.raises(tw.TraceError, match="the layout of the ufunc"):
        tw.minimize(objective, np.ones(7), options={"trace": True})


@pytest.mark.skipif(not cpython.CLOCK_RETURNS, reason="The clock is public from Python 3.13 on.")
@pytest.mark.parametrize("name", [cpython._CLOCK, "NoSuchClock", "PyThread_get_thread_ident"])
def test_a_clock_that_is_sound_or_missing_or_wrong(monkeypatch, name):
    monkeypatch.setattr(cpython, "_CLOCK", name)
    monkeypatch.setattr(
        "talweg.methods.history.address_of_clock", cpython.address_of_clock.__wrapped__
    )
    before = time.perf_counter()
    seconds = tw.minimize(lambda x: np.sum(x**4), [1, 2], options={"record": True}).history.seconds
    assert np.all(np.diff(seconds) > 0) and seconds[-1] < time.perf_counter() - before


def test_without_threads_the_caller_does_all_the_work(monkeypatch):
    monkeypatch.setattr(ctypes, "pythonapi", ctypes.PyDLL(numba._helperlib.__file__))
    monkeypatch.setattr(pool, "THREADS", 2)
    monkeypatch.setattr(pool, "POOL", pool.Pool())
    monkeypatch.setattr(pool, "_starting", threading.Lock())
    x = np.linspace(0, 1, 300_000)
    with pytest.warns(RuntimeWarning, match="Python 3.*PyThread_start_new_thread.*one thread"):
        gradient = tw.Problem(lambda x: np.sum(np.sin(x)), x).gradient(x)
    np.testing.assert_allclose(gradient, np.cos(x), rtol=1e-14)
