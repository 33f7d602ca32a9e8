"""Functions as users write them: traced when that is sound, and otherwise called as a black box."""

import copy
import dataclasses
import functools
import gc
import itertools
import math
import random
import sys
import time
import types
import weakref
from collections import defaultdict, namedtuple
from math import exp
from typing import NamedTuple

import numpy as np
import pytest
from scipy import special

import talweg as tw
from benchmarks import more_objectives, objectives
from talweg.problem.traced import translations
from talweg.trace import tape
from talweg.trace.record import storage
from talweg.trace.replay import translate
from tests.support import nested
from tests.support.tracing import check

T = np.linspace(0, 1, 20)
START = np.array([0.3, -0.4])


def bowl(x):
    return (x[0] - 1) ** 2 + (x[1] - 2) ** 2


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "make", objectives.FACTORIES + more_objectives.FACTORIES, ids=lambda make: make.__name__
)
def test_sample_objectives(make):
    objective = make()
    if objective.best is None:
        pytest.skip("The default's own tests cover the noisy one.")
    result = tw.minimize(objective.fun, objective.x0, objective.args)
    assert result.success
    assert result.fun == pytest.approx(objective.best, rel=1e-7)
    assert (result.derivatives == "exact") == objective.traceable
    x = objective.x0 + 0.003
    if "ode-solver" in objective.idioms:
        # Two integrators agree to about their tolerance, here 1e-10 a step, and not to rounding.
        nested.check(objective.fun, x)
    elif objective.traceable:
        check(objective.fun, x, objective.args, len(x) < 10)


class Base:
    scale = 2.0

    def __init__(self, centre):
        self.centre = centre

    def cost(self, x):
        return np.sum((x - self.centre) ** 2)


class Model(Base):
    def __init__(self, centre, weight):
        super().__init__(centre)
        self.weight = weight

    @property
    def strength(self):
        return self.scale * self.weight

    @staticmethod
    def bend(x):
        return math.cosh(x)

    @classmethod
    def around(cls, x):
        return cls(x[::-1], x[0])

    def __call__(self, x):
        return self.strength * super().cost(x) + self.bend(x[0])


@dataclasses.dataclass(frozen=True, slots=True)
class Vector:
    x: float
    y: float

    def __sub__(self, other):
        return Vector(self.x - other.x, self.y - other.y)

    def __abs__(self):
        return math.hypot(self.x, self.y)


class Line(NamedTuple):
    slope: float
    level: float = 1.0

    def at(self, t):
        return self.slope * t + self.level


Pair = namedtuple("Pair", "a b")
SETTINGS = {"weights": [1.0, 2.0], "data": {"t": T}, "verbose": False, "names": {"a"}}
elsewhere = types.ModuleType("elsewhere")
exec("import math\nRATE = 0.5\ndef decay(x): return math.exp(-RATE * float(x))", vars(elsewhere))


def decorated(function):
    @functools.wraps(function)
    def wrapper(*args, **keywords):
        return function(*args, **keywords)

    return wrapper


@decorated
def with_defaults(x, data=T, *, power=2):
    return np.sum((x[0] * data - x[1]) ** power)


def imports_inside(x):
    import numpy
    from scipy.special import gammaln

    return numpy.exp(x[0]) + gammaln(x[1] + 3)


def local_state(x):
    total = 0.0

    def add(term: float | None):
        nonlocal total
        total += term

    terms = defaultdict(float)
    for i, value in enumerate(x):
        add(value**2)
        terms[i % 2] += exp(value)
    if SETTINGS["verbose"]:
        print(total)
    return total + sum(terms.values())


def recursive(x, depth=3):
    return x[0] if depth == 0 else math.sin(recursive(x, depth - 1)) * x[1]


def checks_types(x):
    assert isinstance(x, np.ndarray) and type(x) is np.ndarray and x.dtype == float
    assert isinstance(x[0], (float, int)) and type(float(x[0])) is float and np.isscalar(x[1])
    assert isinstance(SETTINGS["weights"], list) and type(SETTINGS) is dict and len(x) == x.size
    assert hasattr(x, "__len__") and not hasattr(x[0], "__len__") and not hasattr(x, "values")
    return bowl(x)


def converges(x):
    root = 1.0
    while abs(root * root - (2 + x[0])) > 1e-14:
        root = (root + (2 + x[0]) / root) / 2
    return root * x[1]


MODEL = Model(np.array([1.0, 2.0]), 3.0)


def changes_copies(x):
    shallow, deep = copy.copy(MODEL), copy.deepcopy(MODEL)
    shallow.weight = x[1]
    deep.centre *= x
    return shallow(x) + deep(x) + MODEL(x)


class Spring:
    def __init__(self, stiffness):
        self.stiffness = stiffness

    @property
    def stiffness(self):
        return np.exp(self._log)

    @stiffness.setter
    def stiffness(self, value):
        self._log = np.log(value)


TRACEABLE = [
    lambda x: Spring(1 + x[0]).stiffness * sum(Pair(*x)) * len(Pair(*x)),
    lambda x: T[int(9 * x[0])] * divmod(x[1], 0.3)[1] + round(x[0] + 0.01, 1) * (0.3 in T),
    lambda x: max(x) * min(x, key=abs) + any(x > 0) + np.poly1d([x[0], 1, x[1]])(2.0),
    changes_copies,
    lambda x: math.prod(dataclasses.astuple(dataclasses.replace(Vector(1, x[0]), x=x[1]))),
    lambda x: Line._make(x)._replace(**Line(x[1] ** 2, x[0])._asdict()).at(2.0),
    Model(np.array([1.0, 2.0]), 3.0),
    Base(T[:2]).cost,
    lambda x: Model.around(x)(x * x),
    lambda x: abs(Vector(*x) - Vector(1, 2)),
    lambda x: np.sum(Line(x[0], level=x[1]).at(T) ** 2) + Line(2.0).at(x[0]),
    lambda x: Pair(*x).a * Pair(*x)[1] + types.SimpleNamespace(k=x[0]).k ** 2,
    functools.partial(with_defaults, power=4),
    lambda x: elsewhere.decay(x[0]) * elsewhere.RATE * x[1],
    lambda x: np.dot(SETTINGS["weights"], x**2) + SETTINGS["data"]["t"].dot(T * x[0]),
    lambda x: functools.reduce(lambda a, b: a * b, map(float, x)),
    lambda x: sum(a * b for a, b in itertools.product(sorted(x), x)),
    lambda x: np.eye(2).dot(x) @ np.arange(2) ** 2 + np.float64(x[0]) ** 3,
    lambda x: np.apply_along_axis(lambda row: row @ x**2, 1, np.c_[T, T]).sum(),
    lambda x: np.array([bowl(x)]),
    imports_inside,
    local_state,
    recursive,
    checks_types,
    converges,
]


@pytest.mark.parametrize("fun", TRACEABLE)
def test_habits_that_are_traced(fun):
    check(fun, START)


def _keeping(store, read):
    def fun(x):
        store(x)
        return bowl(x)

    return fun, read


def with_list():
    seen = []
    return _keeping(lambda x: seen.append(x), lambda: len(seen))


def with_nested_dict():
    log = {"counts": {"calls": 0}}
    return _keeping(
        lambda x: log["counts"].update(calls=log["counts"]["calls"] + 1),
        lambda: log["counts"]["calls"],
    )


def with_array():
    calls = np.zeros(1)
    return _keeping(lambda x: np.add(calls, 1, out=calls), lambda: calls[0])


def with_nonlocal():
    calls = 0

    def count(x):
        nonlocal calls
        calls += 1

    return _keeping(count, lambda: calls)


def with_global():
    scope = {"calls": 0}
    exec("def count(x):\n    global calls\n    calls += 1", scope)
    return _keeping(scope["count"], lambda: scope["calls"])


def with_attribute():
    state = Base(0)
    return _keeping(lambda x: setattr(state, "centre", state.centre + 1), lambda: state.centre)


def with_class_attribute():
    class Counter:
        calls = 0

    return _keeping(lambda x: setattr(Counter, "calls", Counter.calls + 1), lambda: Counter.calls)


def with_function_attribute():
    def count(x):
        count.calls += 1

    count.calls = 0
    return _keeping(count, lambda: count.calls)


def with_default_argument():
    def count(x, seen=[]):  # noqa: B006
        seen += [x]

    return _keeping(count, lambda: len(count.__defaults__[0]))


def with_iterator():
    counter = itertools.count()
    return _keeping(lambda x: next(counter), lambda: next(counter))


def with_swallowed_error():
    seen = []

    def store(x):
        try:  # noqa: SIM105
            seen.append(x)
        except BaseException:
            pass

    return _keeping(store, lambda: len(seen))


@pytest.mark.parametrize(
    "make",
    [
        f
        for name, f in list(globals().items())
        if name.startswith("with_") and f is not with_defaults
    ],
)
def test_a_side_effect_happens_once_for_each_evaluation(make):
    fun, count = make()
    result = tw.minimize(fun, START)
    assert result.success and result.x == pytest.approx([1, 2], abs=1e-6)
    assert result.derivatives == "finite differences"
    assert count() == result.nfev
    assert "because the function" in result.message


def test_printing_shows_every_evaluation_as_plain_numbers(capsys):
    def fun(x):
        print(type(x).__name__, f"{bowl(x):.3f}")
        return bowl(x)

    result = tw.minimize(fun, START)
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == result.nfev and lines[0] == "ndarray 6.250"


GENERATOR = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("fun", "cause"),
    [
        (lambda x: bowl(x) + 0 * np.random.rand(), "rand"),
        (lambda x: bowl(x) + 0 * random.random(), "random"),
        (lambda x: bowl(x) + 0 * GENERATOR.normal(), "`normal` of a Generator"),
        (lambda x: bowl(x) + 0 * np.random.default_rng().normal(), "fresh random numbers"),
        (lambda x: bowl(x) + 0 * time.time(), "time.time"),
        (lambda x: bowl(x) + 0 * np.linalg.svd([x])[1][0], "np.linalg.svd"),
        (lambda x: bowl(x) + np.linalg.cholesky(np.eye(0) * x[0]).sum(), "an empty array"),
        (
            lambda x: bowl(x) + 0 * np.linalg.eigvalsh([np.diag(x)] * 2).sum(),
            "one matrix at a time",
        ),
        (lambda x: bowl([float(f"{value:.17g}") for value in x]), "text"),
        (lambda x: bowl(x) + 0 * special.struve(1, x[0] ** 2), "struve"),
        (lambda x: bowl(x) + 0 * np.linalg.norm(np.outer(x, x), "nuc"), "matrix norm 'nuc'"),
    ],
)
def test_the_message_names_the_operation_and_its_line(fun, cause):
    result = tw.minimize(fun, START)
    assert result.x == pytest.approx([1, 2], abs=1e-6)
    place = f"test_real_functions.py:{fun.__code__.co_firstlineno}"
    assert cause in result.message and place in result.message
    with pytest.raises(tw.TraceError, match=place):
        tw.minimize(fun, START, options={"trace": True})


@pytest.mark.parametrize(
    "extra",
    [
        lambda x: np.linalg.eigvalsh(np.eye(3) * (x[0] - 1)).sum(),
        lambda x: np.linalg.lstsq(np.ones((20, 2)), T * (x[0] - 1))[0][0],
        lambda x: np.linalg.pinv(np.diag([1, 1e-17]) * np.exp(x[0])).sum() - np.exp(-1),
        lambda x: np.fft.fft(np.full(6000, x[0] - 1))[0].real / 6000,
    ],
)
def test_where_a_rule_does_not_hold_the_users_function_is_minimised(extra):
    result = tw.minimize(lambda x: bowl(x) + extra(x) ** 2, START)
    assert result.x == pytest.approx([1, 2], abs=1e-6)
    assert result.derivatives == "finite differences"


def test_tracing_can_be_turned_off():
    assert tw.minimize(bowl, START, options={"trace": False}).derivatives == "finite differences"


def test_a_trace_that_loses_a_variable_is_caught():
    def fun(x):
        return (x[0] - 1) ** 2 + ((x[1] - 2) ** 2 if x.__class__ is np.ndarray else 2.4**2)

    result = tw.minimize(fun, START)
    assert result.x == pytest.approx([1, 2], abs=1e-6) and "differ from its trace" in result.message


def test_state_that_a_callback_changes_is_seen():
    target = [1.0]
    result = tw.minimize(
        lambda x: np.cosh(x[0] - target[0]), [5.0], callback=lambda x: target.__setitem__(0, 2.0)
    )
    assert result.x == pytest.approx([2], abs=1e-6)


def test_new_data_are_seen_and_need_no_new_code():
    data, level = np.arange(30.0), 0.0

    def fun(x):
        return np.sum((x[0] + level - data) ** 2)

    assert tw.minimize(fun, [0]).x == pytest.approx([14.5])
    known = set(translations._cache)
    data *= 2
    level = 4.0
    assert tw.minimize(fun, [0]).x == pytest.approx([25])
    assert set(translations._cache) == known


def test_a_repeated_solve_sees_every_kind_of_change():
    scope = {"np": np, "LEVEL": 1.0}
    exec("def shift(k=0.0): return LEVEL + k", scope)
    shift, data, box, model = scope["shift"], np.zeros(40), {"a": [0.0]}, Model(0.0, 0.0)

    def fun(x):
        return np.sum((x[0] - data - shift() - box["a"][0] - model.strength) ** 2)

    changes = [
        lambda: None,
        lambda: data.__iadd__(1),
        lambda: scope.update(LEVEL=2.0),
        lambda: setattr(shift, "__defaults__", (1.0,)),
        lambda: box["a"].__setitem__(0, 1.0),
        lambda: setattr(model, "weight", 0.5),
        lambda: setattr(model, "scale", 4.0),
    ]
    for expected, change in enumerate(changes, start=1):
        change()
        for start in (0, 9):
            result = tw.minimize(fun, [start], options={"trace": True})
            assert result.x == pytest.approx([expected])


def test_no_cache_keeps_the_users_data_alive():
    data = np.arange(100.0)
    alive = weakref.ref(data)
    result = tw.minimize(lambda x, data: np.sum(np.cosh(x[0] - data / 99)), [0], (data,))
    del data
    gc.collect()
    assert result.success and alive() is None


def test_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(translations, "MAX_STRUCTURES", 5)
    for n in range(1, 12):
        assert tw.minimize(lambda x: np.sum((x - 1) ** 2) * 3, np.zeros(n)).success
    assert len(translations._cache) == 5


def test_a_very_long_function_is_a_black_box(monkeypatch):
    monkeypatch.setattr(tape, "MAX_ENTRIES", 100)
    result = tw.minimize(lambda x: sum((x[0] - k) ** 2 for k in range(101)), [0])
    assert result.x == pytest.approx([50]) and "more than 100 operations" in result.message


def diffuses(p, cells, steps):
    u = p[1] * np.sin(np.linspace(0, 3, cells))
    for _ in range(steps):
        u[1:-1] += 0.1 * p[0] * (u[2:] - 2 * u[1:-1] + u[:-2])
    return np.sum((u - 0.5) ** 2)


def test_a_loop_over_short_arrays_is_one_listing():
    evaluator = check(diffuses, [1.0, 1.0], (40, 150), compiled=True)
    assert len(evaluator._paths[0].translation.replay.graph.nodes) < evaluator._paths[0].length


def test_a_loop_that_would_fill_the_memory_is_a_black_box(monkeypatch):
    monkeypatch.setattr(translate, "MAX_ELEMENTS", 10_000)
    with pytest.raises(tw.TraceError, match="10,000 elements in all"):
        tw.Problem(diffuses, [1, 1], (200, 150), trace=True)
    monkeypatch.setattr(storage, "MAX_RETAINED_BYTES", 1000)
    with pytest.raises(tw.TraceError, match="new data in a loop"):
        tw.Problem(lambda p: sum(np.sum(p * np.sin(k * T)) for k in range(60)), [1], trace=True)


def test_nothing_of_the_users_is_changed():
    before, modules = (
        dict(globals()),
        {name: dict(vars(sys.modules[name])) for name in ("math", "builtins")},
    )
    start = START.copy()
    tw.minimize(local_state, start)
    assert all(globals()[name] is value for name, value in before.items())
    assert all(vars(sys.modules[name]) == members for name, members in modules.items())
    assert T.flags.writeable and np.array_equal(start, START)


def test_the_users_own_exception_comes_out_unchanged():
    error = KeyError("mine")

    def fun(x):
        if x[0] > 0.5:
            raise error
        return bowl(x)

    for start in (START, [0.9, 0]):
        with pytest.raises(KeyError) as caught:
            tw.minimize(fun, start)
        assert caught.value is error


def test_an_undefined_start_names_the_line_and_the_operation():
    def fun(p):
        harmless = np.where(p[0] > 0, np.sqrt(p[0]), 0)
        return harmless + 3 * np.log(p[1])

    with pytest.raises(tw.DomainError) as caught:
        tw.minimize(fun, [-1, -0.5])
    assert "return harmless + 3 * np.log(p[1])" in str(caught.value)
    assert "np.log(-0.5) gives nan: it needs a positive argument" in str(caught.value)
    data = np.where(np.arange(30) == 7, np.nan, 1.0)
    with pytest.raises(tw.DomainError, match=r"data used there hold nan at \[7\]"):
        tw.minimize(lambda p: np.sum((p[0] - data) ** 2), [0])


def nan_if_positive(p):
    return math.nan if p[0] > 0 else p[0]


def nan_by_mask(p):
    q = 2 * p
    q[q > 0] = np.nan
    return q.sum()


def nan_by_index(p):
    q = 2 * p
    q[0] = np.nan
    return q.sum()


@pytest.mark.parametrize(
    ("fun", "words"),
    [
        (lambda p: math.nan, "The nan is a constant in the function."),
        (lambda p: float("inf"), "The inf is a constant in the function."),
        (nan_if_positive, "The nan is a constant"),
        (nan_by_mask, "q[q > 0] = np.nan\nThe nan is a constant there."),
        (nan_by_index, "q[0] = np.nan\nThe nan is a constant there."),
        (lambda p: sum(8e307 * p), "That line gives inf."),
        (lambda p: p[p < 0].mean(), "That line gives nan."),
        (lambda p: np.log(-p[p > 0]).sum(), "np.log(-1) gives nan: it needs a positive argument."),
        (lambda p: float(np.sqrt(-p[0])), "it needs an argument that is not negative."),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_undefined_start_never_names_an_operation_that_the_tracer_added(fun, words):
    with pytest.raises(tw.DomainError) as caught:
        tw.minimize(fun, [1.0, 2.0])
    assert words in str(caught.value) and "np.positive" not in str(caught.value)


def kalman(p, observations):
    state, spread, total = np.zeros(2), np.eye(2), 0.0
    step, seen = np.array([[1, 1], [0, p[0]]]), np.array([1.0, 0.0])
    for y in observations:
        state, spread = step @ state, step @ spread @ step.T + np.diag(np.exp(p[1:3]))
        miss, variance = y - seen @ state, spread[0, 0] + np.exp(p[3])
        gain = spread @ seen / variance
        state, spread = state + gain * miss, spread - np.outer(gain, gain) * variance
        total += np.log(variance) + miss**2 / variance + np.logaddexp(0, np.linalg.norm(gain))
    return total


def two_loops(p, observations):
    levels = [p[0]]
    for y in observations:
        levels.append(max(0.9 * levels[-1] + math.tanh(p[1] * y), -5) + math.lgamma(2 + p[2] ** 2))
    centred = np.array(levels) - np.mean(levels)
    return sum(math.sqrt(1 + (c * p[3]) ** 2) for c in centred) + np.linalg.det(np.diag(p))


def sizes_of(fun, turns):
    """Check the derivatives, and return the length of the tape and the size of the graph."""
    observations = np.sin(np.arange(turns) / 5)
    path = check(fun, [0.8, -1.0, -2.0, 0.3], (observations,), compiled=True)._paths[0]
    return path.length, len(path.translation.replay.graph.nodes)


def test_long_loops_have_fewer_nodes_than_entries():
    entries, nodes = sizes_of(two_loops, 150)
    assert nodes < entries


def test_a_scan_does_not_grow_with_its_turns():
    assert sizes_of(kalman, 150) == sizes_of(kalman, 600)
