"""Batches on a device, by two modules: one of a fit and one of BFGS. See `models.py` for more."""

import gc
import pickle
import sys

import numpy as np
import pytest
from scipy import special

import talweg as tw
from talweg import progress
from talweg.batch.device import cuda, stream
from talweg.batch.device.host import HostDevice
from talweg.cli import main
from talweg.linking import link
from talweg.problem.budget import Budget
from tests.support.cuda_driver import CUresult, DLPackArray, GpuArray
from tests.support.devices import assert_same, real_gpu

RANDOM = np.random.default_rng(0)
X, START = np.arange(64.0), [3, 32, 6, 1]
BOX = [(-5, 5), (-5, 5)]


def peak(x, height, centre, width, base):
    return height * np.exp(-0.5 * ((x - centre) / width) ** 2) + base


def himmelblau(x):
    return (x[0] ** 2 + x[1] - 11) ** 2 + (x[0] + x[1] ** 2 - 7) ** 2


TRUTH = RANDOM.uniform([2, 26, 4, 0.5], [4, 38, 8, 1.5], (600, 4))
Y = peak(X, *TRUTH.T[..., None]) + RANDOM.normal(0, 0.1, (600, 64))


def fits(y=Y, p0=START, device="cuda", x=X, **keywords):
    return tw.fit_many(peak, x, y, p0, device=device, **keywords)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(stream, "CHUNK_BYTES", 50_000)


@pytest.mark.parametrize("where", ["host", "mock", "gpu"])
def test_fits_are_those_of_the_cpu(where, request, small_chunks):
    if where == "mock":
        request.getfixturevalue("driver")
    device = real_gpu() if where == "gpu" else HostDevice() if where == "host" else "cuda"
    y = Y.reshape(20, 30, 64).copy()
    y[3, 4, 5], y[7, 8] = np.nan, 1.0  # No fit, and no peak to be found.
    before, found = y.copy(), fits(y, device=device, threads=3)
    assert_same(found, fits(y, device="cpu"))
    assert found.on_device == 598 and "The GPU solved 598" in str(found)
    assert pickle.loads(pickle.dumps(found)).on_device == 598
    assert np.array_equal(y, before, equal_nan=True)


def test_a_batch_larger_than_the_memory_streams_through_it(driver, small_chunks):
    driver.capacity = Y.nbytes // 2
    assert np.array_equal(fits(threads=2).x, fits(device=HostDevice(), threads=1).x)
    assert len(driver.launches) > 5 and sum(driver.launches) == len(Y)
    assert not driver.contexts


def test_other_data_starts_and_limits_need_no_other_module(driver, monkeypatch):
    fits()
    monkeypatch.setattr(link, "_Linker", None)
    other = {"x": X + 0.5, "p0": TRUTH[::-1][::2], "y": Y[::-1][::2].astype(np.float32)}
    assert_same(fits(**other, options={"maxiter": 50}), fits(**other, device=None))
    assert fits(Y[:1]).on_device == 1 and fits(Y[:0]).on_device == 0 and driver.loads == 1
    assert fits(device=HostDevice()).success.all()  # A new device finds it on the disk.


def test_fits_without_a_start(driver):
    found = fits(Y[:40], None)
    assert found.on_device > 20
    np.testing.assert_allclose(found.chi_square, fits(Y[:40], device=None).chi_square, 1e-8)


@pytest.mark.parametrize("kind", [lambda array: array, DLPackArray])
def test_an_array_on_the_gpu_is_read_where_it_lies(driver, small_chunks, kind):
    y = np.tile(Y, (30, 1, 1))  # More than a result would copy.
    y[20, 7] = 1.0
    found = fits(kind(driver.array(y)))
    assert driver.sent + driver.read < y.nbytes / 10
    assert_same(found, expected := fits(y, device=None))
    np.testing.assert_allclose(found[3].residuals, expected[3].residuals, atol=1e-8)


def test_other_arrays_on_the_gpu_are_copied(driver):
    y = driver.array(Y)
    found = fits(
        y,
        {k: driver.array(v) for k, v in zip("height centre width base".split(), TRUTH.T)},
        x=driver.array(X),
    )
    y.memory[:] = 0  # The result of a small batch has its own copy.
    np.testing.assert_allclose(found.residuals, fits(device=None).residuals, atol=1e-7)
    assert_same(fits(driver.array(Y.astype(np.float16))), fits(Y.astype(np.float16), device=None))


def test_arrays_that_the_gpu_cannot_read(driver):
    y = driver.array(Y)
    with pytest.raises(ValueError, match="contiguous"):
        fits(GpuArray(y.memory[:, ::2]), x=X[::2])
    with pytest.raises(ValueError, match="contiguous"):
        fits(DLPackArray(GpuArray(y.memory.T)))
    driver.ordinals[y.memory.ctypes.data] = 1
    with pytest.raises(ValueError, match="lies on cuda:1, but device is cuda:0"):
        fits(y)
    with pytest.raises(ValueError, match="NaN"):
        fits(driver.array(Y * np.nan), nan_policy="raise")


def test_ctrl_c_keeps_the_chunks_that_are_done(driver, small_chunks):
    def interrupt():
        if len(driver.launches) == 3:
            raise KeyboardInterrupt

    driver.on_launch = interrupt
    with pytest.raises(KeyboardInterrupt) as raised:
        fits(threads=1)
    found, done = raised.value.result, sum(driver.launches[:2])
    assert found.counts == {"interrupted": len(Y) - done, "minimum": done}
    assert_same(found[:done], fits(Y[:done], device=None))
    assert not any(driver.streams.values()) and fits().success.all()


def test_progress_is_shown_between_chunks(driver, small_chunks, monkeypatch):
    shown = set()
    monkeypatch.setattr(progress, "DELAY", 0.0)
    monkeypatch.setattr(Budget, "_show", lambda budget, nfev: shown.add(budget.describe()))
    fits(threads=1, options={"progress": True})
    assert f"{sum(driver.launches[:3])} of 600 problems" in shown


def test_a_problem_that_takes_too_many_evaluations_is_left_to_the_cpu(driver):
    with pytest.warns(RuntimeWarning, match="left 600 of 600 problems to the CPU"):
        found = fits(options={"maxfev": 3})
    assert found.on_device == 0 and found.counts == {"budget": 600}


@pytest.mark.parametrize(("place", "words"), [(0, "its point"), (-1, "its covariance")])
def test_results_that_differ_from_the_cpus_raise(driver, place, words):
    def damage(received):
        floats = received.view(float)
        (floats[:4] if place == 0 else floats[-18 - 14 :])[:] *= 1.001

    driver.on_receive = damage
    with pytest.raises(tw.DeviceError, match=f"disagree about problem 0: {words}"):
        fits(Y[:1])


def test_minimize_many_multistart_and_basins(driver):
    starts = RANDOM.uniform(-6, 6, (300, 2))
    starts[5] = np.nan
    found = tw.minimize_many(himmelblau, starts, bounds=BOX, device="cuda")
    assert_same(found, tw.minimize_many(himmelblau, starts, bounds=BOX))
    assert found.on_device > 290 and found.verdict[5] == "undefined"
    assert len(tw.multistart(himmelblau, BOX, device="cuda").minima) == 4
    maps = [tw.basins(himmelblau, size=12, bounds=BOX, device=device) for device in ("cuda", None)]
    assert np.array_equal(*(each.minima[each.labels].round(3) for each in maps))
    assert driver.launches == [300, 200, 144]


def test_the_commands_take_a_device(driver, tmp_path, capsys):
    def talweg(*words):
        with pytest.raises(SystemExit) as stopped:
            main([*words, "--device", "cuda:7"])
        assert stopped.value.code == 2
        return capsys.readouterr().err

    (table := tmp_path / "table.csv").write_text("g,t,y\na,0,1\na,1,2\nb,0,1\nb,1,3\n")
    for words in (
        ["fit", str(table), "y ~ k*t", "--by", "g"],
        ["minimize", "x^2", "--global", "--bounds", "-1:1"],
        ["basins", "himmelblau"],
    ):
        assert "There is no cuda:7" in talweg(*words)
    assert "needs --by" in talweg("fit", str(table), "y ~ k*t")
    assert "--device goes with --global" in talweg("minimize", "x^2", "--start", "1")


def noisy(x):
    return x[0] ** 2 + np.random.normal()


@pytest.mark.parametrize(
    ("fun", "keywords", "words"),
    [
        (lambda x: special.j0(x[0]) + x[1] ** 2, {}, "needs j[01], which only a loop of NumPy"),
        (lambda x: np.linalg.det(np.eye(9) + x[0] ** 2) + x[1] ** 2, {}, "LAPACK"),
        (noisy, {}, "the function|random"),
        (himmelblau, {"constraints": {"type": "eq", "fun": sum}}, "has constraints"),
        (himmelblau, {"method": "powell"}, "one at a time"),
    ],
)
def test_what_the_gpu_cannot_run_is_named(driver, fun, keywords, words):
    with pytest.raises(tw.DeviceError, match=f"The GPU cannot run this batch, because .*({words})"):
        tw.minimize_many(fun, [[1.0, 2.0], [2.0, 1.0]], device="cuda", **keywords)


def test_a_problem_too_large_for_a_thread(driver):
    with pytest.raises(tw.DeviceError, match="KiB of working memory, and a thread has 512 KiB"):
        tw.minimize_many(lambda x: np.sum(np.cosh(x)), np.ones((2, 200)), (), "bfgs", device="cuda")


def test_what_is_missing_is_named(driver, monkeypatch):
    def refusal(device="cuda"):
        cuda.open_gpu.cache_clear()
        with pytest.raises(tw.DeviceError) as raised:
            fits(device=device)
        return str(raised.value)

    def unloadable(flags):
        raise RuntimeError("libcuda.so.1 was not found")

    driver.capacity = 10_000
    assert "too little free memory" in refusal()
    gc.collect()
    assert not (driver.pinned or driver.memory or driver.streams)
    driver.capacity, driver.on_launch = 1 << 30, lambda: CUresult.CUDA_ERROR_ILLEGAL_ADDRESS
    assert "CUDA_ERROR_ILLEGAL_ADDRESS in cuStreamSynchronize" in refusal()
    assert "There is no cuda:1" in refusal("cuda:1")
    driver.capability = 5, 2
    assert "compute capability 5.2" in refusal()
    driver.gpus = 0
    assert "There is no NVIDIA GPU" in refusal()
    driver.cuInit = unloadable
    assert "driver is not installed" in refusal()
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", None)
    assert "talweg[cuda]" in refusal()


def test_bad_arguments():
    with pytest.raises(ValueError, match="device must be 'cpu', 'cuda' or"):
        fits(device="gpu")
    with pytest.raises(ValueError, match="either a device or a client"):
        fits(client=object())
    assert fits(Y[:2], device="cpu").on_device is None
