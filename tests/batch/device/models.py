"""A range of models, each linked for the host and for a GPU. It takes minutes, so it runs by name:

    pytest -n0 -s tests/batch/device/models.py

With `ptxas` on the PATH (from the wheel nvidia-cuda-nvcc-cu12), it prints a row for each model.
"""

import re
import shutil
import subprocess
from functools import partial

import numpy as np
import pytest
from scipy import integrate, optimize, special

import talweg as tw
from talweg.batch.device.host import HostDevice
from talweg.linking.link import link
from talweg.linking.targets import Cuda
from tests.batch.device.test_device import START, X, Y, himmelblau, peak
from tests.support.cuda_driver import GpuArray
from tests.support.devices import assert_same, real_gpu

RANDOM, COUNT = np.random.default_rng(1), 200
T, PIXELS = np.linspace(0.2, 4, 20), np.indices((7, 7)).reshape(2, -1) - 3.0
STARTS = RANDOM.uniform(-2, 2, (COUNT, 2))


def data(model, x, truth, noise=0.01):
    truths = truth * RANDOM.uniform(0.9, 1.1, (COUNT, len(truth)))
    y = np.array([model(x, *own) for own in truths])
    return RANDOM.poisson(y) if noise is None else y + RANDOM.normal(0, noise, y.shape)


def fitting(model, x, truth, noise=0.01, **keywords):
    return partial(tw.fit_many, model, x, data(model, x, truth, noise), truth, **keywords)


def stored(values, device):
    """Return an array that is on the `device` already, if that is the host."""
    return GpuArray(values) if isinstance(device, HostDevice) else values


def spot(x, height, row, column, width, base):
    return height * np.exp(-0.5 * ((x[0] - row) ** 2 + (x[1] - column) ** 2) / width**2) + base


def edge(t, a, b, c):
    return a * special.erf((t - 2) / b) + t**c + np.arctan(c * t) * np.sin(3 * t)


def kinetics(t, k, start):
    def slope(_, y):
        return [-k * y[0], k * y[0] - y[1]]

    return integrate.solve_ivp(slope, (0, 4), [start, 0], t_eval=t, rtol=1e-9, atol=1e-12).y[1]


def branching(x, a):
    if a > 0:
        return (x[0] - a) ** 2 + np.cosh(x[1] - x[0])
    return (x[0] + a) ** 2 + 1 if x[1] > 9 else np.hypot(x[0], 1) + (x[1] - a) ** 2


def solvers(x):
    root = optimize.brentq(lambda r: r**3 + r - x[0], -10, 10, xtol=1e-14)
    return (root - 1) ** 2 + integrate.quad(lambda t: (x[1] - np.exp(t)) ** 2, 0, 1)[0]


def smoothing(x):
    level = total = 0.0
    for value in Y[0].tolist() * 10:
        level += special.expit(x[0]) * (value - level)
        total += (level - value - x[1]) ** 2
    return total / 640 + (x[0] + 1) ** 2


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def rastrigin(x):
    return np.sum(x**2 - 10 * np.cos(2 * np.pi * x))


GAPS = np.where(RANDOM.random((COUNT, 64)) < 0.1, np.nan, Y[:COUNT])
COUNTS = data(spot, PIXELS, [100, 0.2, -0.2, 1.2, 10], None).astype(np.uint16)
SIGNS = RANDOM.integers(-3, 4, COUNT).astype(np.int16)
MODELS = {
    "Gaussian, 64 points": partial(tw.fit_many, peak, X, Y, START),
    "Bounds, weights, gaps and starts for each": partial(
        tw.fit_many,
        *(peak, np.tile(X, (COUNT, 1)), GAPS, START * RANDOM.uniform(0.9, 1.1, (COUNT, 4))),
        RANDOM.uniform(0.1, 0.2, GAPS.shape),
        bounds={"height": (0, RANDOM.uniform(3, 4, COUNT))},
        fixed={"base": 1.0},
        nan_policy="omit",
    ),
    "Poisson spot, 7 x 7, uint16": lambda device: tw.fit_many(
        spot, PIXELS, stored(COUNTS, device), [80, 0, 0, 1, 12], loss="poisson", device=device
    ),
    "Gaussian, soft_l1": partial(tw.fit_many, peak, X, Y, START, loss="soft_l1", f_scale=0.1),
    "Gaussian, shared base": partial(tw.fit_many, peak, X, Y[:50], START, shared=["base"]),
    "erf, power, arctan, sin": fitting(edge, T, [2, 0.7, 1.3]),
    "ODE of 2 states": fitting(kinetics, T, [2.0, 3.0]),
    "BFGS, Rosenbrock in 10": partial(
        tw.minimize_many, rosenbrock, RANDOM.uniform(0.5, 1.5, (COUNT, 10)), method="bfgs"
    ),
    "BFGS, 2 branches": lambda device: tw.minimize_many(
        branching, STARTS, (tw.Each(stored(SIGNS, device)),), device=device
    ),
    "BFGS, root and integral": partial(tw.minimize_many, solvers, STARTS),
    "BFGS, long loop": partial(tw.minimize_many, smoothing, STARTS / 4),
    **{
        f"{name}, Himmelblau": partial(tw.minimize_many, himmelblau, STARTS + 3, method=method)
        for name, method in {
            "Newton": "newton",
            "L-BFGS": "l-bfgs",
            "Nelder-Mead": "nelder-mead",
            "Adam": tw.Adam(lr=0.05),
        }.items()
    },
}


class RecordingHost(HostDevice):
    def __init__(self):
        super().__init__()
        self.roots = []

    def kernel(self, root):
        self.roots.append(root)
        return super().kernel(root)


@pytest.mark.parametrize("where", ["host", "gpu"])
@pytest.mark.parametrize("name", MODELS)
def test_results_are_those_of_the_cpu(name, where):
    found = MODELS[name](device=HostDevice() if where == "host" else real_gpu())
    assert_same(found, MODELS[name](device=None), 1e-6 if "Nelder" in name else 1e-8)
    assert found.on_device >= 0.9 * found.fun.size and found.success.mean() > 0.9


def test_searches_that_part_ways_by_rounding_are_no_disagreement():
    device, parted = HostDevice(), 0
    for starts in np.random.default_rng(2).uniform(-500, 500, (30, 8, 10)):
        found = tw.minimize_many(rastrigin, starts, device=device)
        parted += np.count_nonzero(abs(found.fun - tw.minimize_many(rastrigin, starts).fun) > 0.1)
    assert parted


@pytest.mark.skipif(not shutil.which("ptxas"), reason="ptxas is not on the PATH.")
@pytest.mark.parametrize("name", MODELS)
def test_ptxas_assembles_the_module(name, tmp_path):
    MODELS[name](device=(device := RecordingHost()))
    (ptx := tmp_path / "module.ptx").write_bytes(link(device.roots[0], Cuda()))
    command = ["ptxas", "-v", "-arch=sm_90", ptx, "-o", tmp_path / "module.cubin"]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    # A warning would be of a stack without a known depth, as after an indirect call.
    assert "warning" not in report and ".extern" not in ptx.read_text()
    registers, stack = re.search(r"Used (\d+) registers.* (\d+) bytes cumulative", report).groups()
    spills = sum(map(int, re.findall(r"(\d+) bytes spill stores", report)))
    print(f"\n| {name} | {registers} | {int(stack):,} | {spills:,} |")
    assert spills < int(stack) / 2
