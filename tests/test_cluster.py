"""Dask: batches and shards on a cluster of worker processes that these tests start."""

import os
import signal
import threading
import time

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from scipy.special import logsumexp

import talweg as tw
from talweg.lab.functions import himmelblau, rastrigin, rosenbrock
from talweg.many import cluster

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
            (lambda w, y: np.sum((y - w) ** 2) / (len(y) - 1), "number or the order"),
            (lambda w, y: np.sum((y[::2] - w) ** 2), "number or the order"),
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


class TestOnACluster:
    """The functions are local, since the workers cannot import this file."""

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

    def test_an_untraceable_function_runs_in_both_workers(self, client):
        batch = tw.minimize_many(
            lambda x: (x[0] - os.getpid()) ** 2, np.zeros((200, 1)), client=client
        )
        assert set(batch.x.round().ravel()) == set(client.run(os.getpid).values())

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
