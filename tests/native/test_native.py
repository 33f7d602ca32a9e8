"""Machine code against NumPy: single operations at their edges, large data, and other CPUs."""

import math
import os
import subprocess
import sys
import tracemalloc

import llvmlite.binding as llvm
import numpy as np
import pytest
import scipy.special as sp

import talweg as tw
from talweg.graph import special  # noqa: F401 - adds its rows
from talweg.graph.derivatives import gradient
from talweg.graph.movement import Part, Place, assemble, positions, sum_to
from talweg.graph.node import UFUNCS, Graph
from talweg.native import assembler
from talweg.native.compiler import module_of_steps
from talweg.native.interface import Interface
from talweg.native.program import Program
from talweg.problem.function import Function
from talweg.problem.objective import Request
from talweg.problem.parameters import read_start
from talweg.problem.traced.path import Path
from tests.support.tracing import assert_close, evaluator_of

rng = np.random.default_rng(0)
TINY, HUGE = 5e-324, np.finfo(float).max
EDGES = np.array([0.0, TINY, 1e-310, 1e-160, 1e-17, 0.5, 1, 2, 709.78, 745.2, 1e22, HUGE, np.inf])
EDGES = np.concatenate([EDGES, -EDGES, [np.nan]])
ALL = [ufunc for ufunc in UFUNCS if isinstance(ufunc, np.ufunc)]
OF_NUMPY = [ufunc for ufunc in ALL if getattr(np, ufunc.__name__, None) is ufunc]


def native(build, x, v=None, compiled=False):
    """Return `build(x, v)`, computed by a program."""
    graph, v = Graph(), x if v is None else v
    out = build(graph.input("x", x.shape), graph.input("v", v.shape))
    program = Program(graph.constant(0), graph.constant(0), out, Interface(0, [], x.dtype))
    if compiled:
        program.compile()
    result = np.empty(out.shape)
    program.bind([], [])(x, v, result.reshape(-1))
    return result


def ulps(ours, reference):
    with np.errstate(all="ignore"):
        error = np.abs(ours - reference) / np.spacing(np.abs(reference))
    return np.where((ours == reference) | (np.isnan(ours) & np.isnan(reference)), 0, error)


def spread(low, high, count=100_000):
    return np.exp(rng.uniform(math.log(low), math.log(high), count))


SIGNED = np.concatenate([spread(1e-20, 800), -spread(1e-20, 800), rng.uniform(-3, 3, 100_000)])
TURNS = np.arange(-20_000, 20_000) * 31 * (math.pi / 2)  # Where the reduction cancels most.
ANGLES = np.concatenate([SIGNED, TURNS, np.nextafter(TURNS, 0), spread(1e3, 1e300, 999)])
POSITIVE = np.concatenate([spread(1e-320, 1e308), rng.uniform(0.5, 2, 100_000), 1 + SIGNED / 1e3])


@pytest.mark.parametrize(
    ("ufunc", "points"),
    [
        (np.exp, SIGNED), (np.expm1, SIGNED), (np.tanh, SIGNED), (np.log, POSITIVE),
        (np.log1p, SIGNED), (np.sin, ANGLES), (np.cos, ANGLES),
    ],
    ids=lambda item: getattr(item, "__name__", ""),
)  # fmt: skip
def test_vector_functions_are_within_4_ulp(ufunc, points):
    points = np.concatenate([points, EDGES])
    with np.errstate(all="ignore"):
        reference = ufunc(points)
    ours = native(lambda x, v: ufunc(x), points, compiled=True)
    assert ulps(ours, reference).max() <= 4
    assert np.array_equal(np.signbit(ours[ours == 0]), np.signbit(reference[ours == 0]))
    assert np.array_equal(ours, native(lambda x, v: ufunc(x), points), equal_nan=True)


@pytest.mark.parametrize("ufunc", OF_NUMPY, ids=lambda ufunc: ufunc.__name__)
def test_values_at_the_edges(ufunc):
    a, b = (grid.ravel() for grid in np.meshgrid(EDGES, EDGES))
    if ufunc is np.logaddexp2:  # It is composed, by way of a factor that rounds the extremes.
        a, b = np.clip(a, -1e300, 1e300), np.clip(b, -1e300, 1e300)
    with np.errstate(all="ignore"):
        reference = ufunc(*(a, b)[: ufunc.nin]).astype(float)
    ours = native(lambda x, v: ufunc(*(x, v)[: ufunc.nin]), a, b)
    np.testing.assert_allclose(ours, reference, rtol=1e-13, atol=1e-300)
    for i in range(0, len(a), 50):  # One number alone takes the scalar instructions.
        alone = native(lambda x, v: ufunc(*(x, v)[: ufunc.nin]), a[i : i + 1], b[i : i + 1])
        np.testing.assert_allclose(alone, reference[i], rtol=1e-13, atol=1e-300)


@pytest.mark.parametrize("ufunc", [u for u in ALL if u is not sp.wofz], ids=lambda u: u.__name__)
def test_each_row_against_differences(ufunc):
    points = np.random.default_rng(1).permuted(
        np.tile([-2.3, -0.6, 0.21, 0.77, 1.4, 3.3], (3, 9)), axis=1
    )
    points = (points + np.array([[0], [0.013], [0.029]]))[: ufunc.nin]
    checked = 0
    for position in range(ufunc.nin):

        def apply(x, position=position):
            return ufunc(*points[:position], x, *points[position + 1 :])

        def slope(x, v=None):
            return gradient(sum_to(apply(x), ()), x)

        x, h = points[position], 1e-6
        value, first = native(lambda x, v: apply(x), x), native(slope, x)
        second = native(lambda x, v: gradient(sum_to(slope(x), ()), x), x)
        with np.errstate(all="ignore"):
            real, ahead, behind = (apply(x + step).astype(float) for step in (0, h, -h))
            defined = np.isfinite(ahead - behind)
            bend = (native(slope, x + 30 * h) - native(slope, x - 30 * h)) / (60 * h)
            np.testing.assert_allclose(value[defined], real[defined], rtol=1e-12)
            np.testing.assert_allclose(
                first[defined], (ahead - behind)[defined] / (2 * h), 1e-6, 1e-8
            )
            np.testing.assert_allclose(second[defined], bend[defined], 1e-5, 1e-7)
        checked += defined.sum()
    assert checked


@pytest.mark.parametrize(
    ("fun", "x", "expected"),
    [
        (np.linalg.norm, [0, 0], [0, 0]),
        (lambda x: np.sqrt(np.sum(x**2)), [0, 0], [0, 0]),
        (lambda x: np.sum(np.abs(x)) + np.hypot(*x), [0, 0], [0, 0]),
        (lambda x: np.sum(np.where(x > 0, x * np.log(x), 0)), [-1, 1], [0, 1]),
        (lambda x: np.sum(x ** np.array([2.5, 0.0])), [0, 0], [0, 0]),
        (lambda x: np.sum(np.array([0.0, 1.0]) ** x), [2, 2], [0, 0]),
        (lambda x: np.sum(np.logaddexp(0, x)), [1000, -1000], [1, 0]),
        (lambda x: np.sum(1 / (1 + np.exp(-x))), [1000, -1000], [0, 0]),
        (lambda x: np.sum(np.tanh(x)), [30, -800], [4 * math.exp(-60), 0]),
        (lambda x: np.sum(sp.log_ndtr(x)), [-1e4, 50], [1e4 + 1e-4, 0]),
        (lambda x: sp.logsumexp(x), [1e4, 1e4], [0.5, 0.5]),
        (np.max, [1, 1], [0.5, 0.5]),
        (np.prod, [0, 3], [3, 0]),
    ],
)
def test_gradients_at_kinks_and_extremes(fun, x, expected):
    assert tw.Problem(fun, x, trace=True).gradient(x) == pytest.approx(expected, rel=1e-11, abs=0)


X = rng.normal(size=(30_001, 37))
Y = np.sign(rng.normal(size=30_001))
GROUPS = rng.integers(0, 37, 30_001)


def logistic(w, X):
    return np.mean(np.logaddexp(0, -Y * (X @ w))) + w @ w


def logistic_gradient(w, X):
    return X.T @ (-Y * sp.expit(-Y * (X @ w))) / len(Y) + 2 * w


def stencil(x):
    return np.sum(np.sqrt(1 + np.diff(x) ** 2))


def stencil_gradient(x):
    return -np.diff(np.r_[0, np.diff(x) / np.sqrt(1 + np.diff(x) ** 2), 0])


def two_passes_gradient(w):
    z = X @ w
    return X.T @ (sp.softmax(z) + 2 * (z - z.mean()) / len(z))


LARGE = {
    "rows": (logistic, logistic_gradient, 37, (X,)),
    "columns": (logistic, logistic_gradient, 37, (np.asfortranarray(X),)),
    "narrow": (logistic, logistic_gradient, 3, (X[:, :3],)),
    "stencil": (stencil, stencil_gradient, 200_003, ()),
    "two passes": (lambda w: sp.logsumexp(X @ w) + np.var(X @ w), two_passes_gradient, 37, ()),
    "groups": (
        lambda w: np.sum(np.exp(w[GROUPS] * Y)),
        lambda w: np.bincount(GROUPS, Y * np.exp(w[GROUPS] * Y)),
        37,
        (),
    ),
    "wide": (lambda w: np.sum(np.sin(w @ X.T)), lambda w: np.cos(X @ w) @ X, 37, ()),
    "mirrored": (
        lambda x: np.sum(np.sin(x * x[::-1])),
        lambda x: 2 * x[::-1] * np.cos(x * x[::-1]),
        99_999,
        (),
    ),
}


@pytest.mark.parametrize("name", LARGE)
def test_large_data(name):
    fun, exact, n, args = LARGE[name]
    x = np.cos(np.arange(n)) / 3
    value, ours = tw.Problem(fun, x, args, trace=True).value_and_gradient(x)
    assert_close(value, fun(x, *args), 1e-12)
    assert_close(ours, exact(x, *args), 1e-11)


@pytest.mark.parametrize("seed", range(24))
def test_overlapping_parts_are_added_up_whatever_was_in_the_result(seed):
    random = np.random.default_rng(seed)
    rows, width = int(random.integers(70_000, 200_000)), int(random.choice([1, 1, 3]))
    stride = width + int(random.integers(2))
    shifts = random.integers(0, random.choice([1, 4, 300, 30_000]), 3).tolist()
    size = (rows - 1) * stride + width + max(shifts) + int(random.choice([0, 5, 100_000]))
    x = random.normal(size=(rows, width)).astype(random.choice(["f8", "f8", "f4"]))
    places = [Place(shift, (stride, int(width > 1))) for shift in shifts]

    def terms(x):
        return np.sin(x), np.exp(x), x * x

    expected = np.zeros(size)
    for term, place in zip(terms(x.astype(float)), places):
        expected[positions(x.shape, place)] += term
    graph, result = Graph(), np.full(size, np.nan, x.dtype)
    out = assemble((size,), list(map(Part, terms(graph.input("x", x.shape)), places)))
    program = Program(graph.constant(0), graph.constant(0), out, Interface(0, [], x.dtype))
    program.bind([], [])(x.reshape(-1), x.reshape(-1), result)
    assert_close(result, expected, 100 * np.finfo(x.dtype).eps)


def test_results_do_not_depend_on_the_number_of_threads():
    script = """
import hashlib, numpy as np, talweg as tw, tests.native.test_native as t
for fun, _, n, args in t.LARGE.values():
    x = np.cos(np.arange(n)) / 3
    value, gradient = tw.Problem(fun, x, args).value_and_gradient(x)
    print(value.hex(), hashlib.sha1(gradient.tobytes()).hexdigest())
"""
    outputs = set()
    for threads in "13":
        environment = os.environ | {"TALWEG_NUM_THREADS": threads}
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
        command = [sys.executable, "-c", script]
        outputs.add(subprocess.check_output(command, env=environment, text=True))
    assert len(outputs) == 1 and len(outputs.pop().splitlines()) == len(LARGE)


def test_the_normal_equations_of_a_fit_take_one_loop_and_no_intermediate_array(monkeypatch):
    groups, form = [], assembler.form_groups
    monkeypatch.setattr(assembler, "form_groups", lambda s: groups.extend(new := form(s)) or new)
    t = np.linspace(0, 9, 54_321)

    def model(t, a, k, w, c):
        return a * np.exp(-t / k) * np.cos(w * t) + c

    tw.curve_fit(model, t, model(t, 2, 3, 1, 0) + np.sin(1e3 * t) / 9, [2.1, 2.9, 1.0, 0.1])
    tiled = [group for group in groups if group.rows == len(t)]
    assert tiled and all(len(group.statements) == 1 and not group.local for group in tiled)


def test_an_evaluation_allocates_nothing_and_data_are_not_copied():
    evaluator, x = evaluator_of(logistic, np.zeros(37), (X,))
    evaluator.compile()
    out = np.empty(37)
    evaluator.value_and_gradient(x, out)
    tracemalloc.start()
    evaluator.value_and_gradient(x, out)
    in_evaluation = tracemalloc.get_traced_memory()[1]
    evaluator_of(logistic, np.zeros(37), (X,))
    in_all = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert in_evaluation < 2000 and in_all < X.nbytes / 4


def test_single_precision():
    rows, labels = X[:40].astype(np.float32), GROUPS[:40] % 7

    def loss(p):
        logits = np.tanh(rows @ p["hidden"] + p["bias"]) @ p["output"]
        return np.mean(sp.logsumexp(logits, axis=1) - logits[np.arange(40), labels]) + logits.max()

    shapes = {"hidden": (37, 21), "bias": (21,), "output": (21, 7)}
    layout, x = read_start({name: rng.normal(size=shape) / 5 for name, shape in shapes.items()})
    results = []
    for point in (x, x.astype(np.float32)):
        path = Path(Function(loss, layout, single=point.dtype == np.float32), point)
        assert path.agrees_near(point)
        results.append(np.empty_like(point))
        path.binding(Request.GRADIENT)(point, point, results[-1])
    assert_close(results[1], results[0], 1e-5)


@pytest.mark.parametrize(
    "triple", ["aarch64-unknown-linux-gnu", "arm64-apple-darwin", "x86_64-pc-windows-msvc"]
)
def test_the_code_is_valid_for_other_machines(triple):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        machine = llvm.Target.from_triple(triple).create_target_machine()
    except RuntimeError:
        pytest.skip("This build of LLVM has only its own machine's target.")
    evaluator, _ = evaluator_of(lambda w: logistic(w, X) + np.sum(np.sin(w[GROUPS])), np.zeros(37))
    codes = list(evaluator._paths[0].binding(Request.GRADIENT).program._assembly.codes)
    module = llvm.parse_assembly(str(module_of_steps(codes)))
    module.triple = triple
    module.verify()
    assert len(machine.emit_object(module)) > 1000


@pytest.mark.parametrize("rows", [9, 100, 30_001])
@pytest.mark.parametrize("columns", [5, 8, 13, 64, 65])
def test_sums_down_short_rows_keep_their_bits_when_compiled(rows, columns):
    X, v = rng.normal(size=(rows, columns)), rng.normal(size=(rows, 1))

    def build(X, v):
        return sum_to(X * v, (1, columns)) + sum_to(np.square(X), (1, columns))

    interpreted = native(build, X, v)
    assert np.array_equal(interpreted, native(build, X, v, compiled=True))
    np.testing.assert_allclose(interpreted[0], v[:, 0] @ X + np.sum(X * X, axis=0), rtol=1e-11)


@pytest.mark.parametrize("shape", [(256,), (287,), (3, 1001), (40_003,)])
def test_interleaved_vectors_keep_their_bits(shape, monkeypatch):
    monkeypatch.setattr(assembler, "_HEAVY", 0)
    monkeypatch.setattr(assembler, "target", lambda: ("", "", "+avx512f"))
    a, b = rng.normal(size=shape), rng.normal(size=(*shape[:-1], 1))
    a.flat[5] = 1e9  # Its sine is left to the C library.

    def build(a, b):
        waves = np.sin(a * b) * np.logaddexp(a, b)
        return waves + sum_to(np.tanh(waves), b.shape)

    interpreted = native(build, a, b)
    assert np.array_equal(interpreted, native(build, a, b, compiled=True))
    waves = np.sin(a * b) * np.logaddexp(a, b)
    expected = waves + np.tanh(waves).sum(axis=-1, keepdims=True)
    np.testing.assert_allclose(interpreted, expected, rtol=1e-10)


def test_loops_that_are_compiled_serve_data_of_another_length(monkeypatch):
    def prepared(rows):
        data = rng.normal(size=rows)
        return data, tw.Problem(lambda x: np.sum(np.cos(x[0] * data) * data), [1.0])

    _kept = prepared(100_000)
    monkeypatch.setattr("talweg.native.compiler.module_of_steps", None)
    data, problem = prepared(150_001)
    assert_close(problem.gradient([2.0]), [-np.sum(np.sin(2 * data) * data**2)], 1e-10)
