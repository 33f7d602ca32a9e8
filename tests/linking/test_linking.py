"""The mathematical functions of a linked module, its programs, and the cache."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import special

from talweg.linking import cache
from talweg.linking.functions import Emitter
from talweg.linking.host import HostModule
from talweg.linking.link import link
from talweg.linking.mathematics import BEYOND_RANGE, FUNCTIONS
from talweg.linking.memory import Image
from talweg.linking.objectives import LinkedPaths
from talweg.linking.targets import Cuda, Host
from talweg.linking.webassembly import WebAssembly
from talweg.native.lanes import DOUBLE, WORD, call_intrinsic
from talweg.problem.objective import Request
from talweg.problem.traced.path import Path
from talweg.solve.inputs import read_function

RANDOM = np.random.default_rng(0)
EDGES = np.array([0, 0.5, 1, 2, 3, 20, 26, 710.2, 1e-310, 1e-200, 1e200, 1.7e308, np.inf, np.nan])
EDGES = np.concatenate([EDGES, -EDGES])
USUAL = np.concatenate([RANDOM.uniform(-r, r, 2000) for r in (1e-5, 1, 6, 25)])
HUGE = RANDOM.uniform(-1, 1, 1000) * 2.0 ** np.arange(24, 1024)
PAIRS = np.hstack(
    [
        np.reshape(np.meshgrid(EDGES, EDGES), (2, -1)),
        [USUAL, USUAL[::-1]],
        [HUGE, USUAL[: len(HUGE)]],
        [USUAL, RANDOM.permutation(USUAL)],
    ]
)


@pytest.fixture(scope="module")
def root():
    """The function that takes a row (x, y), and puts the value of each function after it."""
    emitter = Emitter(2)
    i, table = emitter.arguments
    row = table + i * (8 * (2 + len(FUNCTIONS)))
    operands = [(row + 8 * k).load(DOUBLE).value for k in range(2)]
    for k, (name, function) in enumerate(FUNCTIONS.items(), 2):
        own = operands[: function.__code__.co_argcount]
        (row + 8 * k).store(i.wrap(call_intrinsic(emitter.builder, name, DOUBLE, *own)))
    return emitter.finish(i)


def allowed_ulps(name, x, y):
    """Those beyond ten are an ulp or two of an argument, times the function's condition number."""
    condition = {"power": y * np.log(abs(x)), "exp2": x, "ndtr": x * x, "log_ndtr": x * x * (x > 0)}
    return 10 + 2 * np.nan_to_num(np.abs(condition.get(name, 0.0)), posinf=0)


@np.errstate(all="ignore")
def test_the_functions_are_those_of_numpy_and_scipy(root):
    table = np.zeros((PAIRS.shape[1], 2 + len(FUNCTIONS)))
    table[:, :2], (x, y) = PAIRS.T, PAIRS
    HostModule(link(root, Host()))(len(table), table.ctypes.data)
    for name, found in zip(FUNCTIONS, table.T[2:]):
        ufunc = getattr(np, name, None) or getattr(special, name)
        expected, holds = ufunc(*PAIRS[: ufunc.nin]), np.full(len(x), True)
        if name in BEYOND_RANGE:
            holds = x > 1e-300
        if name in ("erfc", "erfcx"):  # SciPy's own rounds x².
            holds = ~(abs(x) > 2) | ~(abs(x) < 30) | ((x > 0) == (name == "erfcx"))
        size = abs(expected) + {"gammaln": 5.0, "psi": 1.0}.get(name, 1e-300)
        if name in ("sin", "cos", "tan"):  # A huge angle is reduced to an absolute accuracy.
            size = np.where(abs(x) > 1e6, 1 + expected**2, size)
        is_near = abs(found - expected) <= allowed_ulps(name, x, y) * np.finfo(float).eps * size
        is_same = (found == expected) | (np.isnan(found) & np.isnan(expected))
        is_wrong = holds & ~(is_same | (is_near & np.isfinite(expected)))
        assert not is_wrong.any(), (name, PAIRS.T[is_wrong][:3], found[is_wrong][:3])


def test_ptx_needs_nothing_outside_itself(root):
    ptx = link(root, Cuda()).decode()
    assert ".entry talweg_entry" in ptx and ".extern" not in ptx
    assert "ld.b8" not in ptx and "ld.u8" not in ptx


MATRIX, PICKS = RANDOM.normal(size=(7, 3)), np.array([2, 0, 2, 1])
CUBE, SINGLES = RANDOM.normal(size=(4, 3, 5)), RANDOM.normal(size=30_000).astype(np.float32)


def varied(x):
    if x[0] < 0:
        return x[1]
    total = np.sum((MATRIX @ x) ** 2) + np.max(CUBE * x[:, None]) + np.sum(x[PICKS] ** 3)
    total += np.sum(np.tanh(CUBE.T[::2] * x[:, None]).sum(axis=1) ** 2) + np.sin(x[2] ** 9)
    return total + np.sum(np.exp(SINGLES * x[1] / 9)) + np.interp(x[0], [0, 1, 2], [3, 1, 4])


@pytest.mark.parametrize("target", [Cuda(), WebAssembly()], ids=lambda target: target.triple)
def test_another_machine_keeps_its_triple_on_windows(target, monkeypatch):
    monkeypatch.setattr("llvmlite.binding.targets.os", SimpleNamespace(name="nt"))
    assert target.machine().triple == target.triple


def test_a_linked_program_computes_what_the_ordinary_one_does():
    function, start = read_function(varied, np.array([0.5, 0.7, 1.1]), (), 1.0, None)
    path = Path(function, start)
    linked = LinkedPaths([path], [Request.GRADIENT])
    (frame,) = linked.frames[Request.GRADIENT]
    image, emitter = Image(frame), Emitter(2)
    i, arguments = emitter.arguments
    row = (arguments + 8).load(WORD) + i * 56  # x, the gradient, and whether there is an answer
    at = image.emit(emitter, arguments.load(WORD))[frame]
    answer = emitter.call(linked.entry, at, row, row, row + 24)
    (row + 48).store(answer.differs(0).select(1.0, 0.0))
    shared, rows = np.empty(image.size // 8, np.int64), np.zeros((4, 7))
    shared[:] = image.content(shared.ctypes.data)
    rows[:, :3] = start, [1.5, -1, 0.2], [-1, 1, 1], [1, 1, 9]
    words = np.array([shared.ctypes.data, rows.ctypes.data])
    HostModule(link(emitter.finish(i), Host()))(len(rows), words.ctypes.data)
    assert rows[:, 6].tolist() == [1, 1, 0, 1]  # The third takes another branch.
    for own in rows[[0, 1, 3]]:
        path.binding(Request.GRADIENT)(own[:3], own[:3], gradient := np.empty(3))
        np.testing.assert_allclose(own[3:6], gradient, 1e-12)


def test_the_cache_survives_damage_and_keeps_to_its_size(tmp_path, monkeypatch):
    monkeypatch.setenv("TALWEG_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "MAX_BYTES", 250)
    (other := tmp_path / "notes.txt").write_text("mine" * 100)
    cache.write("a", bytes(80))
    assert cache.read("a") == bytes(80) and cache.read("b") is None
    (path,) = tmp_path.glob("a.*")
    path.write_bytes(path.read_bytes()[:-1])
    assert cache.read("a") is None
    for key in "bcd":
        cache.write(key, bytes(80))
    assert len(list(tmp_path.iterdir())) == 3 and other.exists()
    monkeypatch.setenv("TALWEG_CACHE_DIR", str(other / "below"))
    cache.write("a", b"lost")
    assert cache.read("a") is None
