"""Dask: batches and shards on a cluster of worker processes that these tests start."""

import importlib
import os
import signal
import sys
import threading
import time

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, get_worker
from scipy.interpolate import CubicSpline
from scipy.special import logsumexp

import talweg as tw
from talweg.batch import distributed as cluster
from talweg.cluster.probes import Prober
from talweg.lab.functions import himmelblau, rastrigin, rosenbrock
from talweg.problem.bounds import Box

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((3000, 3))
Y = X @ [1.0, -2.0, 0.5] + RANDOM.standard_normal(3000)
LABELS = (Y > 0).astype(int) + (Y > 2)
T = np.linspace(0, 5, 5000)
SIGMA = RANDOM.uniform(0.05, 0.2, 5000)
DECAY = 3 * np.exp(-0.7 * T) + 1 + SIGMA * RANDOM.standard_normal(5000)


def lazy(array, rows=1100):
    return da.from_array(array, chunks=(rows, 2)[: array.ndim])


def assert_same_fit(ours, plain):
    assert (ours.success, ours.derivatives, ours.names) == (True, "exact", plain.names)
    assert (ours.points, ours.omitted, ours.dof) == (plain.points, plain.omitted, plain.dof)
    np.testing.assert_allclose([*ours.params.values()], [*plain.params.values()], rtol=1e-7)
    np.testing.assert_allclose(ours.covariance, plain.covariance, rtol=1e-6)
    assert ours.r_squared == pytest.approx(plain.r_squared)


def gaussian_likelihood(p, X, y):
    return len(y) * p[3] + np.sum((X @ p[:3] - y) ** 2) * np.exp(-2 * p[3]) / 2


def softmax_loss(w, X, labels):
    scores = X @ w
    return np.mean(logsumexp(scores, axis=1) - scores[np.arange(len(labels)), labels]) + np.sum(
        w**2
    )


SUMS = {
    "ridge": (lambda w, X, y: np.sum((X @ w - y) ** 2) + 900 * (w @ w), np.zeros(3), Y),
    "mean": (lambda w, X, y: np.logaddexp(0, -np.sign(y) * (X @ w)).mean() + w @ w, [0, 0, 0], Y),
    "by length": (lambda w, X, y: (r := X @ w - y) @ r / (2 * len(y)) + w[0] ** 2, [0, 0, 0], Y),
    "likelihood": (gaussian_likelihood, np.zeros(4), Y),
    "softmax": (softmax_loss, np.zeros((3, 3)), LABELS),
}


class TestWithoutACluster:
    @pytest.mark.parametrize(("fun", "x0", "y"), SUMS.values(), ids=SUMS)
    def test_a_sum_over_shards_is_the_sum_over_all_rows(self, fun, x0, y):
        ours, plain = tw.minimize(fun, x0, (lazy(X), lazy(y, 1500))), tw.minimize(fun, x0, (X, y))
        assert (ours.success, ours.derivatives) == (True, "exact")
        np.testing.assert_allclose(ours.x, plain.x, atol=1e-7)
        assert ours.fun == pytest.approx(plain.fun, rel=1e-12)

    def test_maximize_with_names_bounds_newton_and_unknown_chunks(self):
        def fun(p, weight, y):
            return -np.sum((y - p["mean"]) ** 2) - weight * (p["other"] - 2) ** 2

        y, start, bounds = lazy(Y), {"mean": 0, "other": 0}, {"other": (0, 1)}
        result = tw.maximize(fun, start, (3.0, y[y > 0]), "newton", bounds=bounds)
        assert result.x == pytest.approx({"mean": Y[Y > 0].mean(), "other": 1})
        assert result.fun == pytest.approx(fun(result.x, 3.0, Y[Y > 0]))

    @pytest.mark.parametrize(
        ("fun", "words"),
        [
            (lambda w, y: np.sqrt(np.sum((y - w) ** 2)), "total over the rows"),
            (lambda w, y: np.sum((y - y.mean() - w) ** 2), "total over the rows"),
            (lambda w, y: np.sum((np.diff(y) - w) ** 2), "several rows"),
            (lambda w, y: np.max((y - w) ** 2), "several rows"),
            # The penalty is zero near the start, so no values there could show it.
            (lambda w, y: np.sum((y - w) ** 2) + np.maximum(np.mean(y * w) - 99, 0), "total"),
            (lambda w, y: np.sum((y - w) ** 2) + np.mean(y * w), "mixes sums and means"),
            (lambda w, y: np.sum((y - w) ** 2) / (len(y) - 1), "number of rows"),
            (lambda w, y: np.sum((y[::2] - w) ** 2), r"some of the rows.*test_cluster.py:\d+"),
            (lambda w, y: np.sum((np.sort(y) - w) ** 2), "applies"),
            (lambda w, y: np.sum((y - w) ** 2) if y[0] < 99 else 0.0, "branches on the data"),
            (lambda w, y: np.sum((y - w * Y) ** 2), "cannot be shown.*broadcast"),
        ],
    )
    def test_what_is_no_sum_over_rows_is_refused(self, fun, words):
        with pytest.raises(ValueError, match=words):
            tw.minimize(fun, [1.0], (lazy(Y),))

    def test_arrays_of_unequal_lengths_are_refused(self):
        with pytest.raises(ValueError, match=r"args\[0\] has 3,000, args\[1\] has 2,999"):
            tw.minimize(SUMS["ridge"][0], np.zeros(3), (lazy(X), lazy(Y[1:])))

    def test_a_formula_on_a_table_with_missing_values_and_no_start(self):
        table = {"t": T, "y": np.where(np.arange(5000) % 97, DECAY, np.nan), "s": SIGMA}
        formula, how = "y ~ a*exp(-k*t) + c", {"sigma": "s", "nan_policy": "omit"}
        ours = tw.fit(formula, {name: lazy(column, 2000) for name, column in table.items()}, **how)
        assert_same_fit(ours, tw.fit(formula, table, **how))
        assert ours.predict([0.0]) == pytest.approx(4, abs=0.05)
        with pytest.raises(ValueError, match="in Dask arrays"):
            ours.predict()

    def test_several_predictors_and_a_fixed_parameter(self):
        def plane(x, a, b, c):
            return a * x[0] + b * x[1] + c

        how = {"p0": [0, 0, 0], "fixed": {"c": 0.1}}
        ours = tw.fit(plane, (lazy(X[:, 0]), lazy(X[:, 1])), Y, **how)
        assert_same_fit(ours, tw.fit(plane, X.T[:2], Y, **how))

    @pytest.mark.parametrize("masks", [False, True])
    @pytest.mark.parametrize("left", [np.r_[1300:1400], np.r_[7, 2100:2400, 4999], np.r_[:5000:9]])
    def test_whole_shards_may_be_omitted(self, masks, left):
        y = np.ma.array(DECAY, mask=~np.isin(np.arange(5000), left))
        y, how = y if masks else y.filled(np.nan), {"p0": [1, 1], "nan_policy": "omit"}
        ours = tw.fit("a + b*x", lazy(T, 250), lazy(y, 250), sigma=lazy(SIGMA), **how)
        assert_same_fit(ours, tw.fit("a + b*x", T, y, sigma=SIGMA, **how))

    def test_a_shard_with_as_many_points_left_as_predictors(self):
        def plane(x, a, b, c):
            return x[:, 0] * a + x[:, 1] * b + x[:, 2] * c

        y = np.where(np.arange(3000) < 1097, np.nan, Y)
        ours = tw.fit(plane, lazy(X), lazy(y), [0, 0, 0], nan_policy="omit")
        assert_same_fit(ours, tw.fit(plane, X, y, [0, 0, 0], nan_policy="omit"))

    def test_nothing_but_nan_and_masks_in_args_are_refused(self):
        with pytest.raises(ValueError, match="Every point holds NaN"):
            tw.fit("a + b*x", lazy(T), lazy(T * np.nan), [1, 1], nan_policy="omit")
        y = lazy(np.ma.array(Y, mask=np.arange(3000) == 1234))
        with pytest.raises(ValueError, match="masked values"):
            tw.minimize(lambda w, y: np.mean((y - w) ** 2), [1.0], (y,))

    @pytest.mark.parametrize("chunks", [(1,) * 200, (0, 1, 0, 130, 0, 68, 1, 0), (200,)])
    def test_chunks_of_one_row_or_none(self, chunks):
        def fun(w, X, y):
            return np.mean((np.squeeze(X * w).sum(axis=1) - y) ** 2) + 9 * (w @ w) / len(y)

        A, y = X[:200], Y[:200]
        args = da.from_array(A, (chunks, 3)), da.from_array(y, (chunks,))
        expected = np.linalg.solve(A.T @ A + 9 * np.eye(3), A.T @ y)
        np.testing.assert_allclose(tw.minimize(fun, np.zeros(3), args).x, expected, atol=1e-7)

    @pytest.mark.parametrize("trace", [None, False])
    def test_derivatives_that_assume_all_the_rows_do_no_harm(self, trace):
        def fun(w, X, y):
            return np.mean((X @ w - y) ** 2) + w @ w

        def jac(w, X, y):
            return 2 * X.T @ (X @ w - y) / 3000 + 2 * w

        args, options = (lazy(X), lazy(Y)), {"trace": trace}
        expected = np.linalg.solve(X.T @ X + 3000 * np.eye(3), X.T @ Y)
        for own, how in [(fun, jac), (fun, None), (lambda *a: (fun(*a), jac(*a)), True)]:
            result = tw.minimize(own, np.zeros(3), args, jac=how, options=options)
            np.testing.assert_allclose(result.x, expected, atol=1e-6)

    def test_each_branch_on_the_parameters_is_proved(self):
        def fun(w, y, beyond):
            squares = (y - 3 - w[0]) ** 2
            return np.sum(squares) / 3000 + 1e-3 * w[0] ** 2 if w[0] > -1 else beyond(squares)

        result = tw.minimize(fun, [1.0], (lazy(Y), np.mean))
        assert result.x == pytest.approx([Y.mean() - 3])
        with pytest.raises(ValueError, match="some of the rows"):
            tw.minimize(fun, [1.0], (lazy(Y), lambda squares: squares[:2000].mean()))

    def test_the_columns_of_a_data_frame(self):
        pytest.importorskip("pyarrow")
        frames = pytest.importorskip("dask.dataframe")
        table = pd.DataFrame({"t": T, "y": np.where(T < 2, np.nan, DECAY), "note": "text"})
        table = table.astype({"y": "Float64"})
        cut, how = frames.from_pandas(table, npartitions=4), {"p0": [1, 1], "nan_policy": "omit"}
        plain = tw.fit("y ~ a + b*t", table.astype({"y": float}), **how)
        assert_same_fit(tw.fit("y ~ a + b*t", cut, **how), plain)
        assert_same_fit(tw.fit(lambda t, a, b: a + b * t, cut.t, cut.y, **how), plain)
        mean = tw.minimize(lambda w, y: np.sum((y - w) ** 2), [0.0], (cut.y.dropna(),))
        assert mean.x == pytest.approx([table.y.mean()])

    def test_a_model_that_couples_the_points_is_refused(self):
        with pytest.raises(ValueError, match="total over the rows"):
            tw.fit(lambda t, a: a * (t - t.mean()), lazy(T), lazy(DECAY), [1])


@pytest.fixture(scope="class")
def client(tmp_path_factory):
    local = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    folder = tmp_path_factory.mktemp("dask")
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "5s"}),  # For a killed worker.
        LocalCluster(n_workers=2, threads_per_worker=1, local_directory=folder, **local) as own,
        Client(own) as client,
    ):
        yield client


HELPER = """
import abc, dataclasses, functools, threading, typing
import numpy as np
from scipy.interpolate import CubicSpline

k, calls, table, array, lock = 1.0, 0, {"k": 1.0, "of": abc}, np.ones(2), threading.Lock()

class Base(abc.ABC):
    k = 1.0
    @abc.abstractmethod
    def centre(self): ...

@dataclasses.dataclass(frozen=True, slots=True)
class Model(Base):
    factor: float = 1.0
    def centre(self):
        return self.factor * self.k

class Pair(typing.NamedTuple):
    a: float
    def centre(self):
        return self.a * k

def centre(depth=2):
    return centre(depth - 1) if depth else k

def counted():
    global calls
    calls += 1
    return k

def locked():
    with lock:
        return k

@functools.cache
def cached():
    return k

def imported():
    from NAME import k
    return k

curve = CubicSpline([0, 1, 2], [1.0, 1.0, 1.0])

@functools.cache
def level():
    return float(curve(1))

def imported_curve():
    import NAME
    return NAME.curve(1.0)

class Instrument:
    def __init__(self):
        self.lock, self.calls, self.history, self.gain = threading.Lock(), 0, [], None
    def read(self):
        self.calls += 1
        self.history.append(self.calls)
        self.gain = self.gain or 1.0
        return self.gain * k

instrument = Instrument()

@functools.cache
def unit():
    return 1.0
"""


def write_helper(client, folder, name):
    """Return a new module, which the workers have imported too."""
    folder.mkdir(exist_ok=True)
    (folder / f"{name}.py").write_text(HELPER.replace("NAME", name))

    def load():
        sys.path.insert(0, str(folder))
        importlib.import_module(name)
        sys.path.remove(str(folder))

    client.run(load)
    load()
    return sys.modules[name]


def set_all(module, k):
    module.k = module.Base.k = module.table["k"] = module.array[1] = k


def centres_in(module):
    model, pair, centre, name = module.Model(), module.Pair(1.0), module.centre, "k"
    return [
        *(model.centre, pair.centre, centre, lambda: module.k, lambda: getattr(module, name)),
        *(lambda: module.table["k"], lambda: module.array[1], lambda: module.Model().centre()),
    ]


OTHER_FUNCTION = "A worker does not compute the function that this process has"


@pytest.mark.parametrize("box", [None, Box(np.array([0.0, 3.0]), np.array([1.0, 3.0]))])
def test_probes_allow_for_rounding_and_no_more(box):
    def prober(shift=0.0, dtype=float):
        return Prober(lambda x: np.sum((x.astype(dtype) - dtype(0.3 + shift)) ** 2), box)

    for probe in prober().around(np.array([1.0, 3.0])):
        prober(1e-15).require(probe, True)
        prober(dtype=np.float32).require(probe, True)
        with pytest.raises(ValueError, match=OTHER_FUNCTION):
            prober(1e-7).require(probe, True)


class TestSettingsOnACluster:
    def test_workers_compute_the_function_that_the_client_has(self, client, tmp_path):
        module = write_helper(client, tmp_path, "own_helper")
        del module.lock, module.locked, module.cached, module.imported  # These cannot be sent.
        del module.level, module.unit, module.imported_curve, module.instrument
        for k in (7.0, -2.0):
            set_all(module, k)
            module.counted()
            for centre in [*centres_in(module), module.counted]:
                batch = tw.minimize_many(
                    lambda x, c=centre: (x[0] - c()) ** 2, np.zeros((40, 1)), client=client
                )
                np.testing.assert_allclose(batch.x, k, rtol=1e-6)

    def test_every_front_door_sends_the_settings(self, client, tmp_path):
        module, close = write_helper(client, tmp_path, "other_helper"), np.testing.assert_allclose
        set_all(module, 4.0)

        def line(t, a):
            return a * module.centre() * t

        def of_item(x, item):
            return (x[0] - item.centre() * isinstance(item, module.Base)) ** 2

        close(tw.fit_many(line, T[:9], np.tile(T[:9], (40, 1)), [1], client=client).x, 0.25)
        close(tw.multistart(lambda x: (x[0] - module.k) ** 2, [(0, 9)], client=client).x, 4)
        close(tw.fit(line, lazy(T), lazy(T), [1]).x, 0.25)
        close(tw.minimize(lambda w, t: np.sum((line(t, w[0]) - t) ** 2), [1], (lazy(T),)).x, 0.25)
        items = tw.Each([module.Model(2.0)] * 40)
        close(tw.minimize_many(of_item, [0.0], (items,), client=client).x, 8)

    def test_what_cannot_be_sent_is_compared(self, client, tmp_path):
        own = write_helper(client, tmp_path, "third_helper")
        installed = write_helper(client, tmp_path / "site-packages", "installed_helper")
        centres = [own.locked, own.cached, own.imported, centres_in(own)[4], *centres_in(installed)]
        centres += [lambda: own.instrument.read()] * 2  # What it changes itself is no setting.

        def solve(centre):
            return tw.minimize_many(lambda x: (x[0] - centre()) ** 2, [[0.0]], client=client)

        for centre in centres:
            assert solve(centre).x[0] == pytest.approx([1])
        assert solve(installed.counted).x[0] == pytest.approx([installed.counted()])
        assert solve(installed.counted).success.all()
        set_all(own, 7.0)
        set_all(installed, 7.0)
        for centre in (own.locked, own.cached, own.imported, lambda: installed.k):
            with pytest.raises(ValueError, match=r"_helper\.k, which differs on a worker"):
                solve(centre)
        for centre in centres:
            with pytest.raises(ValueError, match=f"differs on a worker|{OTHER_FUNCTION}"):
                solve(centre)
        assert solve(lambda: own.k * own.unit()).x[0] == pytest.approx([7])

    def test_a_setting_that_no_inspection_finds_shows_in_the_values(
        self, client, tmp_path, monkeypatch
    ):
        module, name = write_helper(client, tmp_path, "hidden_helper"), "hidden_helper"
        module.k, module.curve = 7.0, CubicSpline([0, 1, 2], [7.0, 7.0, 7.0])
        monkeypatch.setenv("TALWEG_TEST_CENTRE", "7")

        def variable():
            return float(os.environ.get("TALWEG_TEST_CENTRE", 1))

        def by_name():
            return importlib.import_module(name).k

        for centre in (module.level, module.imported_curve, by_name, variable):
            with pytest.raises(ValueError, match=OTHER_FUNCTION):
                tw.minimize_many(lambda x, c=centre: (x[0] - c()) ** 2, [[4.0]], client=client)
        limit = {"type": "ineq", "fun": lambda x: x[0] - variable()}
        y, curve = np.tile(T[:9], (3, 1)), module.imported_curve
        for solve in (
            lambda: tw.minimize_many(lambda x: x @ x, [[9.0]], constraints=limit, client=client),
            lambda: tw.multistart(lambda x: (x[0] - variable()) ** 2, [(0, 9)], client=client),
            lambda: tw.fit_many(lambda t, a: a * variable() * t, T[:9], y, [0], client=client),
            lambda: tw.fit_many(lambda t, a: a * variable() * t, T[:9], y, client=client),
            lambda: tw.fit(lambda t, a: a * curve() * t, lazy(T), lazy(T), [0]),
            lambda: tw.minimize(lambda w, t: np.sum((w[0] * curve() - t) ** 2), [0], (lazy(T),)),
        ):
            with pytest.raises(ValueError, match=OTHER_FUNCTION):
                solve()

    def test_a_setting_that_matters_only_at_the_answer(self, client, tmp_path):
        module = write_helper(client, tmp_path, "late_helper")
        module.curve, limit = CubicSpline([0, 1, 2], [7.0, 7.0, 7.0]), module.imported_curve

        def fun(x, t=0.0):
            return np.sum((x[0] - 5 - 0 * t) ** 2) + 1e5 * np.maximum(x[0] - limit(), 0)

        with pytest.raises(ValueError, match=OTHER_FUNCTION):
            tw.minimize_many(fun, [[-3.0]], client=client)
        with pytest.raises(ValueError, match=OTHER_FUNCTION):
            tw.minimize(fun, [-3.0], (lazy(T),))

    def test_functions_that_are_random_or_run_only_on_workers(self, client):
        def noisy(x):
            return (x[0] - 2) ** 2 + 1e-6 * np.random.default_rng().standard_normal()

        def remote(x):
            return (x[0] - 2 * bool(get_worker())) ** 2

        for fun in (noisy, remote):
            batch = tw.minimize_many(fun, np.zeros((4, 1)), client=client)
            np.testing.assert_allclose(batch.x, 2, atol=0.05)

    def test_the_client_makes_few_calls_and_keeps_to_the_bounds(self, client):
        seen = []

        def fun(x):
            seen.append(float(x[0]))
            return (x[0] - 2) ** 2

        tw.minimize_many(fun, np.zeros((2, 1)), bounds=[(0, 1)], client=client)
        assert 4 <= len(seen) <= 7
        assert 0 <= min(seen) <= max(seen) <= 1

    def test_another_version_on_the_workers(self, client, tmp_path):
        own = write_helper(client, tmp_path, "edited_helper")
        installed = write_helper(client, tmp_path / "site-packages", "upgraded_helper")
        for module in (own, installed):
            exec("def centre(): return 3 * k", vars(module))
        batch = tw.minimize_many(lambda x: (x[0] - own.centre()) ** 2, [[0.0]], client=client)
        assert batch.x[0] == pytest.approx([3])
        exec("@functools.cache\ndef cached(): return 3 * k", vars(own))
        with pytest.raises(ValueError, match=r"edited_helper\.cached"):
            tw.minimize_many(lambda x: (x[0] - own.cached()) ** 2, [[0.0]], client=client)
        with pytest.raises(ValueError, match=OTHER_FUNCTION):
            tw.minimize_many(lambda x: (x[0] - installed.centre()) ** 2, [[0.0]], client=client)


class TestOnACluster:
    @staticmethod
    def kill_a_worker(client):
        """End one of this cluster's own processes without warning, and return its id."""
        nanny = next(iter(client.cluster.workers.values()))
        os.kill(victim := nanny.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
        return victim

    def test_batches_give_the_local_answers(self, client):
        starts = RANDOM.uniform(-5, 5, (40, 50, 2))
        starts[3, 4] = np.nan
        ours = tw.minimize_many(himmelblau.formula, starts, client=client)
        assert ours.to_frame().equals(tw.minimize_many(himmelblau.formula, starts).to_frame())

        def decay(t, a, k):
            return a * np.exp(-k * t)

        y = decay(T[::250], 2, RANDOM.uniform(0.2, 1, (500, 1))) + RANDOM.normal(0, 0.01, (500, 20))
        y[7, 7] = np.nan
        how = {"sigma": SIGMA[::250], "nan_policy": "omit"}
        ours = tw.fit_many(decay, T[::250], y, [1, 1], client=client, **how)
        assert ours.to_frame().equals(tw.fit_many(decay, T[::250], y, [1, 1], **how).to_frame())

    def test_an_untraceable_function_runs_in_both_workers(self, client, tmp_path):
        def fun(x):
            (tmp_path / str(os.getpid())).touch()
            return (x[0] - 2) ** 2

        np.testing.assert_allclose(tw.minimize_many(fun, np.zeros((200, 1)), client=client).x, 2)
        assert {int(file.name) for file in tmp_path.iterdir()} > {*client.run(os.getpid).values()}

    def test_multistart_gives_the_local_minima(self, client):
        box = [(-4, 6)] * 2
        ours, local = tw.multistart(rastrigin, box, client=client), tw.multistart(rastrigin, box)
        assert ours.to_frame().equals(local.to_frame())

    def test_errors_and_the_limit_of_time_come_back(self, client):
        with pytest.raises(IndexError):
            tw.minimize_many(lambda x: x[7], np.zeros((3, 2)), client=client)
        lock = threading.Lock()
        with pytest.raises(TypeError, match="cannot be sent to workers"):
            tw.minimize_many(lambda x: lock.locked() + x @ x, np.zeros((3, 2)), client=client)
        slow = {
            "method": tw.GradientDescent(lr=1e-15),
            "options": {"maxtime": 0.2, "maxiter": 1e12},
        }
        batch = tw.minimize_many(rosenbrock, np.zeros((500, 2)), client=client, **slow)
        assert batch.counts == {"budget": 500}

    def test_a_batch_loses_nothing_with_a_worker(self, client, monkeypatch):
        received, killed, receive = [], [], cluster.Cluster._receive

        def receive_and_kill(*arguments):
            received.append(receive(*arguments))
            if len(received) == 5:
                killed.append(self.kill_a_worker(client))

        monkeypatch.setattr(cluster.Cluster, "_receive", receive_and_kill)
        monkeypatch.setattr(cluster, "_PART_BYTES", 50_000)
        starts = RANDOM.uniform(-2, 2, (20_000, 2))
        ours = tw.minimize_many(rosenbrock, starts, client=client)
        assert len(received) > 10
        assert killed[0] not in client.run(os.getpid).values()
        assert ours.to_frame().equals(tw.minimize_many(rosenbrock, starts).to_frame())

    def test_shards_stay_on_the_workers_and_survive_the_loss_of_one(self, client, tmp_path):
        home = os.getpid()

        def load(block):
            assert os.getpid() != home
            (tmp_path / f"{os.getpid()} {time.time_ns()}").touch()
            return block

        def decay(t, a, k, c):
            return a * np.exp(-k * t) + c

        client.wait_for_workers(2)
        y, killed = lazy(DECAY).map_blocks(load, meta=DECAY[:0]), []

        def kill_once(*_):
            killed.append(killed or self.kill_a_worker(client))

        ours = tw.fit(decay, lazy(T), y, [1, 1, 0], lazy(SIGMA), callback=kill_once)
        assert_same_fit(ours, tw.fit(decay, T, DECAY, [1, 1, 0], SIGMA))
        assert killed[0] not in client.run(os.getpid).values()
        # Each of the 5 blocks is loaded for the sample, for the search, and again if it is lost.
        assert len(list(tmp_path.iterdir())) <= 15 < 5 * ours.nfev

        fun = SUMS["ridge"][0]
        result = tw.minimize(fun, np.zeros(3), (lazy(X), lazy(Y)))
        np.testing.assert_allclose(result.x, np.linalg.solve(X.T @ X + 900 * np.eye(3), X.T @ Y))
